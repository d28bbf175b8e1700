//! Captured files, read into hosts.
//!
//! ```text
//! path ──folder──▶ file ──stream──▶ pieces ──one decoder a format──▶ hosts ──merge──▶ fleet
//! ```
//!
//! A file's format is recognised by its content. A long file is cut into pieces, one for each
//! Node or XML element, which are parsed in parallel, so memory does not grow with the file.

mod file;
mod folder;
mod found;
#[cfg(test)]
mod tests;
mod tree;

use std::path::{Path, PathBuf};

use file::Elements;
use found::Found;
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::host::{FailedRead, Host};
use rayon::prelude::*;

use crate::decode::interner::LockedInterner;
pub use crate::input::Error;
use crate::input::entry::Entry;
use crate::input::is_stdin;
use crate::input::stream::Progress;

/// The hosts of a set of inputs, with all that is known of each.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Records {
    /// The hosts, sorted by name.
    pub hosts: Vec<Host>,
    /// What could not be read. Unless this is empty, `hosts` is not the whole fleet.
    pub invalid: Vec<Error>,
    /// The hosts that `hostcap collect` could not read. `hosts` has their earlier reports, if any.
    pub failed_reads: Vec<FailedRead>,
}

impl Records {
    /// The whole fleet, or the first reason why it is not whole.
    pub fn complete(self) -> Result<Vec<Host>, Error> {
        let first = self.faults().next();
        first.map_or(Ok(self.hosts), Err)
    }

    /// Every reason why `hosts` is not the whole fleet as it is.
    pub fn faults(&self) -> impl Iterator<Item = Error> {
        let failed = self.failed_reads.iter().map(|failed| {
            let cure = "collect it again, or delete its files if it is gone";
            Error::new(
                format_args!("failed/{}.json", failed.host),
                format_args!("{failed}; {cure}"),
            )
        });
        self.invalid.iter().cloned().chain(failed)
    }
}

/// Reads captures. Hosts with like CPUs share their large parts.
///
/// ```
/// use hostcap_compute::cpu::catalog::Catalog;
/// use hostcap_probe::capture::Reader;
///
/// let xml = "<cpu><arch>x86_64</arch><model>Nehalem</model><vendor>Intel</vendor></cpu>";
/// let reader = Reader::new(Catalog::builtin());
/// let hosts = reader.records_of_texts([("old.xml", xml)]).complete()?;
/// assert_eq!(hosts[0].name, "old");
/// assert!(hosts[0].cpu.features.contains("sse4.2"));
/// # Ok::<(), hostcap_probe::input::Error>(())
/// ```
pub struct Reader<'a> {
    catalog: &'a Catalog,
    interner: LockedInterner,
    progress: Progress<'a>,
}

impl<'a> Reader<'a> {
    /// A reader that expands CPU models and decodes registers through `catalog`.
    pub fn new(catalog: &'a Catalog) -> Self {
        Self {
            catalog,
            interner: LockedInterner::default(),
            progress: &|_| {},
        }
    }

    /// Calls `advance` with the number of bytes of each read.
    pub fn with_progress(mut self, advance: &'a (dyn Fn(u64) + Sync)) -> Self {
        self.progress = advance;
        self
    }

    /// Reads files, folders and archives; `-` is standard input.
    pub fn records(&self, inputs: &[PathBuf]) -> Records {
        if inputs.iter().filter(|path| is_stdin(path)).count() > 1 {
            return Found::from(Error::new("-", "standard input can be read only once")).merged();
        }
        let read = |input: &PathBuf| self.input(&Entry::on_disk(input), Elements::EachAHost);
        Found::from_iter(in_parallel(inputs, read)).merged()
    }

    /// Reads a file, folder or archive that describes exactly one host.
    pub fn record(&self, input: &Path) -> Result<Host, Error> {
        let found = self.input(&Entry::on_disk(input), Elements::OneHost);
        match <[Host; 1]>::try_from(found.merged().complete()?) {
            Ok([host]) => Ok(host),
            Err(hosts) => Err(Error::at(
                input,
                format!("it holds {} hosts, where one is needed", hosts.len()),
            )),
        }
    }

    /// Reads files that are already in memory, each given as its name and its content.
    pub fn records_of_texts(
        &self,
        files: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<[u8]>)>,
    ) -> Records {
        let found = files.into_iter().map(|(name, content)| {
            let opened = Entry::on_disk(name.as_ref()).open_content(content.as_ref().to_vec());
            self.named_file(name.as_ref(), opened, Elements::EachAHost)
        });
        found.collect::<Found>().merged()
    }
}

/// Maps in order. A single item starts no threads.
fn in_parallel<T: Sync, U: Send>(items: &[T], map: impl Fn(&T) -> U + Sync + Send) -> Vec<U> {
    match items {
        [] | [_] => items.iter().map(map).collect(),
        _ => items.par_iter().map(map).collect(),
    }
}
