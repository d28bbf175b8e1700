//! Visits the files under a path, at any depth.

use std::collections::{HashSet, VecDeque};
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};

use hostcap_compute::text::{count, some_of};
use serde::de::DeserializeOwned;

use super::entry::{Entry, EntryKind, Opened};
use super::manifest::{Manifest, ObjectKey, ObjectReader};
use super::stream::Stream;
use super::{Error, bundle, place_of};

/// One file that [`walk`] found, opened and decompressed.
pub struct InputFile<'a> {
    path: &'a Path,
    is_named: bool,
    stream: Stream<'a, Box<dyn Read>>,
    /// In a support bundle, the objects that earlier files gave.
    seen: Option<&'a mut HashSet<ObjectKey>>,
}

/// The files and folders that [`walk`] did not read. It displays as a sentence for a note.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// Each file that was not wanted, each hidden file or folder, and each broken link.
    pub paths: Vec<PathBuf>,
}

/// Calls `visit` with each file under `path`, in the order of their names.
///
/// - `path` is a file, a folder, a tar or zip archive, or `-` for standard input. Any file may be
///   compressed with gzip.
/// - Of the files in a folder or archive, `wanted` chooses by their paths, less any `.gz`.
/// - A file that several links lead to is visited once, by its real path if that lies under `path`.
/// - In a cluster's support bundle, only the files of VMs and of the objects that VMs refer to are
///   visited, and an object that the bundle holds twice is given once.
///
/// ```no_run
/// # use hostcap_probe::input::{Error, walk};
/// let is_yaml = |path: &std::path::Path| path.extension().is_some_and(|e| e == "yaml");
/// let skipped = walk("gitops".as_ref(), is_yaml, |file| {
///     file.objects(|object: hostcap_probe::input::manifest::Manifest<serde_json::Value>| {
///         println!("{}: {}", object.place, object.value["kind"]);
///         Ok::<_, Error>(())
///     })
/// })?;
/// eprintln!("{skipped}");
/// # Ok::<(), Error>(())
/// ```
pub fn walk<E: From<Error>>(
    path: &Path,
    wanted: impl Fn(&Path) -> bool,
    visit: impl FnMut(InputFile<'_>) -> Result<(), E>,
) -> Result<Skipped, E> {
    let mut walker = Walker {
        wanted,
        visit,
        visited: HashSet::new(),
        links: VecDeque::new(),
        seen: HashSet::new(),
        skipped: Skipped::default(),
    };
    let entry = Entry::on_disk(path);
    if entry.is_folder() {
        walker.entry(&entry, None)?;
    } else {
        walker.file(&entry, None, true)?;
    }
    while let Some((link, bundle)) = walker.links.pop_front() {
        walker.entry(&link, bundle.as_deref())?;
    }
    Ok(walker.skipped)
}

struct Walker<W, V> {
    wanted: W,
    visit: V,
    /// The real paths of the files and folders that were read.
    visited: HashSet<PathBuf>,
    /// Links wait until the end, each with the bundle that it lies in.
    links: VecDeque<(Entry, Option<PathBuf>)>,
    seen: HashSet<ObjectKey>,
    skipped: Skipped,
}

impl<W, V, E> Walker<W, V>
where
    W: Fn(&Path) -> bool,
    V: FnMut(InputFile<'_>) -> Result<(), E>,
    E: From<Error>,
{
    fn entry(&mut self, entry: &Entry, bundle: Option<&Path>) -> Result<(), E> {
        let kind = match entry.kind() {
            Err(_) if entry.link_target().is_ok() => EntryKind::Special,
            kind => kind.map_err(|cause| entry.error(cause))?,
        };
        if kind == EntryKind::Special || (kind == EntryKind::File && !self.wants(entry, bundle)) {
            self.skipped.paths.push(entry.path().to_owned());
            return Ok(());
        }
        let real_path = entry.real_path().map_err(|cause| entry.error(cause))?;
        match (self.visited.insert(real_path), kind) {
            (false, _) => Ok(()),
            (true, EntryKind::Folder) => self.folder(entry, bundle),
            (true, _) => self.file(entry, bundle, false),
        }
    }

    fn wants(&self, file: &Entry, bundle: Option<&Path>) -> bool {
        let mut path = file.path().to_owned();
        if path.extension().is_some_and(|extension| extension == "gz") {
            path.set_extension("");
        }
        let within = bundle.and_then(|bundle| path.strip_prefix(bundle).ok());
        (self.wanted)(&path) && within.is_none_or(bundle::may_describe_vms)
    }

    fn folder(&mut self, folder: &Entry, bundle: Option<&Path>) -> Result<(), E> {
        let bundle = bundle.or_else(|| bundle::nodes(folder).map(|_| folder.path()));
        for child in folder.children().map_err(|cause| folder.error(cause))? {
            if child.is_hidden() {
                self.skipped.paths.push(child.path().to_owned());
            } else if child.link_target().is_ok() {
                self.links.push_back((child, bundle.map(Path::to_owned)));
            } else {
                self.entry(&child, bundle)?;
            }
        }
        Ok(())
    }

    fn file(&mut self, file: &Entry, bundle: Option<&Path>, is_named: bool) -> Result<(), E> {
        let bytes = match file.open()? {
            Opened::Archive(top) => return self.folder(&top, None),
            Opened::Bytes(bytes) => bytes,
        };
        let stream = Stream::new(bytes, &|_| {}).map_err(|cause| file.error(cause))?;
        // A bundle has an empty file where a command of its script printed nothing.
        if bundle.is_some() && stream.start().is_empty() {
            self.skipped.paths.push(file.path().to_owned());
            return Ok(());
        }
        (self.visit)(InputFile {
            path: file.path(),
            is_named,
            stream,
            seen: bundle.map(|_| &mut self.seen),
        })
    }
}

impl<'a> InputFile<'a> {
    pub(super) fn into_stream(self) -> Stream<'a, Box<dyn Read>> {
        self.stream
    }

    /// The file's path. That of a file in an archive goes on from the archive's own path.
    pub fn path(&self) -> &Path {
        self.path
    }

    /// The file as a message names it.
    pub fn place(&self) -> String {
        place_of(self.path)
    }

    /// Whether the user named this very file, and not a folder or archive around it.
    pub fn is_named(&self) -> bool {
        self.is_named
    }

    /// Up to the first mebibyte of the text, past any blank lines, comments and prompts, by which
    /// to tell its format.
    pub fn start(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(self.stream.start())
    }

    /// The whole text, as UTF-8 with LF line ends and with a pasted prompt blanked, up to 64 MiB.
    pub fn text(self) -> Result<String, Error> {
        self.stream
            .into_text()
            .map_err(|cause| Error::at(self.path, cause))
    }

    /// Calls `visit` with each object of a JSON or YAML file. Lists are opened and streamed, so
    /// memory does not grow with the file.
    pub fn objects<T: DeserializeOwned, E: From<Error>>(
        self,
        visit: impl FnMut(Manifest<T>) -> Result<(), E>,
    ) -> Result<(), E> {
        ObjectReader::new(&[], self.seen).read(&place_of(self.path), self.stream, visit)
    }
}

impl Skipped {
    /// Whether everything was read.
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.paths.iter().map(|path| path.to_string_lossy());
        write!(
            f,
            "skipped {}: {}",
            count(self.paths.len(), "file"),
            some_of(names, 3)
        )
    }
}
