//! A copy of a host's `proc/` and `sys/`, read with nothing of this machine mixed in.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::host::Host;

use crate::decode::sort_notes;
use crate::decode::system::{self, Files, Known, read_file};
use crate::input::Error;
use crate::input::entry::{Entry, EntryKind};

pub(super) fn read(root: &Entry, catalog: &Catalog) -> Result<Host, Error> {
    let real_root = root.real_path().map_err(|cause| root.error(cause))?;
    let files = CapturedFiles { root, real_root };
    let (mut host, _) =
        system::read(&files, Known::default(), catalog).map_err(|cause| root.error(cause))?;
    sort_notes(&mut host.notes);
    Ok(host)
}

struct CapturedFiles<'a> {
    root: &'a Entry,
    real_root: PathBuf,
}

impl CapturedFiles<'_> {
    /// A copied link can point into this machine's `/sys`, which is not part of the capture.
    fn entry(&self, path: &str) -> io::Result<Entry> {
        let entry = self.root.join(path);
        if !entry.real_path()?.starts_with(&self.real_root) {
            return Err(ErrorKind::NotFound.into());
        }
        Ok(entry)
    }
}

impl Files for CapturedFiles<'_> {
    fn read(&self, path: &str) -> io::Result<String> {
        let file = self.entry(path)?;
        if file.kind()? != EntryKind::File {
            return Err(io::Error::other("it is not a regular file"));
        }
        // People add this one to a capture by hand, in any encoding and with their prompt.
        if path.ends_with("cpuinfo") {
            return file.text().map_err(io::Error::other);
        }
        read_file(file.raw_bytes()?)
    }

    fn list(&self, path: &str) -> io::Result<Vec<String>> {
        let children = self.entry(path)?.children()?;
        Ok(children.iter().map(|child| child.name().into()).collect())
    }

    fn link(&self, path: &str) -> io::Result<PathBuf> {
        self.root.join(path).link_target()
    }

    fn find(&self, path: &str) -> io::Result<()> {
        self.entry(path).map(drop)
    }

    fn display(&self, path: &str) -> String {
        self.root.path().join(path).display().to_string()
    }

    fn is_whole(&self) -> bool {
        false
    }
}
