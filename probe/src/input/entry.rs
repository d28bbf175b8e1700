//! A file or folder, whether it lies on disk or in an archive.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::read::MultiGzDecoder;

use super::archive::{Archive, Packing};
use super::stream::{Stream, check_file_size, read_failure};
use super::{Error, has_extension, is_stdin};

/// A path that can be listed or read. Inside an archive, it goes on from the archive's own path.
#[derive(Clone)]
pub(crate) struct Entry {
    path: PathBuf,
    archive: Option<Arc<Archive>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum EntryKind {
    File,
    Folder,
    /// A pipe, a socket or a device.
    Special,
}

/// What a file turns out to hold.
pub(crate) enum Opened {
    /// The file's bytes, decompressed if it is gzip.
    Bytes(Box<dyn Read>),
    /// The top folder of an archive.
    Archive(Entry),
}

impl Entry {
    pub(crate) fn on_disk(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            archive: None,
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn name(&self) -> Cow<'_, str> {
        self.path.file_name().unwrap_or_default().to_string_lossy()
    }

    pub(crate) fn is_hidden(&self) -> bool {
        self.name().starts_with('.')
    }

    pub(crate) fn error(&self, cause: impl ToString) -> Error {
        Error::at(&self.path, cause)
    }

    pub(crate) fn join(&self, path: impl AsRef<Path>) -> Self {
        Self {
            path: self.path.join(path),
            archive: self.archive.clone(),
        }
    }

    /// The kind of the entry, or of what it links to.
    pub(crate) fn kind(&self) -> io::Result<EntryKind> {
        if let Some(archive) = &self.archive {
            return archive.kind(&self.path);
        }
        Ok(match fs::metadata(&self.path)? {
            metadata if metadata.is_file() => EntryKind::File,
            metadata if metadata.is_dir() => EntryKind::Folder,
            _ => EntryKind::Special,
        })
    }

    pub(crate) fn is_folder(&self) -> bool {
        !is_stdin(&self.path) && matches!(self.kind(), Ok(EntryKind::Folder))
    }

    /// A broken link exists, so that reading it gives the error.
    pub(crate) fn exists(&self) -> bool {
        self.kind().is_ok() || self.link_target().is_ok()
    }

    pub(crate) fn link_target(&self) -> io::Result<PathBuf> {
        match &self.archive {
            Some(archive) => archive.link_target(&self.path),
            None => fs::read_link(&self.path),
        }
    }

    /// The path with every link resolved.
    pub(crate) fn real_path(&self) -> io::Result<PathBuf> {
        match &self.archive {
            Some(archive) => archive.real_path(&self.path),
            None => self.path.canonicalize(),
        }
    }

    /// A folder's entries, sorted by name.
    pub(crate) fn children(&self) -> io::Result<Vec<Self>> {
        let mut names = match &self.archive {
            Some(archive) => archive.list(&self.path)?,
            None => fs::read_dir(&self.path)?
                .map(|entry| Ok(entry?.file_name()))
                .collect::<io::Result<_>>()?,
        };
        names.sort_unstable();
        Ok(names.into_iter().map(|name| self.join(name)).collect())
    }

    /// Whether it is a dot-file, Markdown, a web page, or the folder of Proxmox's keys and passwords.
    pub(crate) fn is_never_read(&self) -> bool {
        (self.is_hidden() && !self.path.ends_with("sdn/.running-config"))
            || self.path.ends_with("pve/priv")
            || (has_extension(&self.path, &["html", "md"]) && !self.is_folder())
    }

    /// A folder's entries, less those that are never read.
    pub(crate) fn content_children(&self) -> Result<Vec<Self>, Error> {
        let mut children = self.children().map_err(|cause| self.error(cause))?;
        children.retain(|child| !child.is_never_read());
        Ok(children)
    }

    /// The file's bytes as they are stored.
    pub(crate) fn raw_bytes(&self) -> io::Result<Box<dyn Read>> {
        if let Some(archive) = &self.archive {
            return Ok(Box::new(Cursor::new(archive.content(&self.path)?)));
        }
        if is_stdin(&self.path) {
            return Ok(Box::new(io::stdin()));
        }
        let file = File::open(&self.path)?;
        check_file_size(file.metadata()?.len()).map_err(io::Error::other)?;
        Ok(Box::new(file))
    }

    /// Opens a file, and unpacks it if its content shows it to be gzip, tar or zip.
    pub(crate) fn open(&self) -> Result<Opened, Error> {
        let opened = self.raw_bytes().and_then(|bytes| self.unpack(bytes));
        opened.map_err(|error| self.error(read_failure(&error)))
    }

    /// As [`open`](Self::open), with the file's content given.
    pub(crate) fn open_content(&self, content: Vec<u8>) -> Result<Opened, Error> {
        let opened = self.unpack(Box::new(Cursor::new(content)));
        opened.map_err(|error| self.error(read_failure(&error)))
    }

    fn unpack(&self, bytes: Box<dyn Read>) -> io::Result<Opened> {
        let (mut packing, mut bytes) = sniff(bytes)?;
        if packing == Some(Packing::Gzip) {
            (packing, bytes) = sniff(Box::new(MultiGzDecoder::new(bytes)))?;
        }
        let archive = match packing {
            None => return Ok(Opened::Bytes(bytes)),
            Some(Packing::Tar) if self.archive.is_none() => Archive::of_tar(&self.path, bytes)?,
            Some(Packing::Zip) if self.archive.is_none() => Archive::of_zip(&self.path, bytes)?,
            Some(_) => {
                return Err(io::Error::other(
                    "it is an archive inside an archive; unpack the outer one first",
                ));
            }
        };
        Ok(Opened::Archive(Self {
            path: self.path.clone(),
            archive: Some(Arc::new(archive)),
        }))
    }

    /// The content of a file that is no archive.
    pub(crate) fn bytes(&self) -> Result<Box<dyn Read>, Error> {
        match self.open()? {
            Opened::Bytes(bytes) => Ok(bytes),
            Opened::Archive(_) => Err(self.error("it is an archive, where one file is needed")),
        }
    }

    /// The whole text of a file.
    pub(crate) fn text(&self) -> Result<String, Error> {
        let text = Stream::new(self.bytes()?, &|_| {}).and_then(Stream::into_text);
        text.map_err(|cause| self.error(cause))
    }
}

/// Looks at the first block, and gives back a reader of everything.
fn sniff(mut bytes: Box<dyn Read>) -> io::Result<(Option<Packing>, Box<dyn Read>)> {
    let mut start = Vec::with_capacity(512);
    (&mut bytes).take(512).read_to_end(&mut start)?;
    Ok((
        Packing::of(&start),
        Box::new(Cursor::new(start).chain(bytes)),
    ))
}
