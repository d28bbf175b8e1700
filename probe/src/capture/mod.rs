//! Captured files, read into hosts.
//!
//! ```text
//! path ──directory──▶ file ──stream──▶ pieces ──one module a format──▶ hosts ──merge──▶ fleet
//! ```
//!
//! A file's format is recognised by its content. A long file is cut into pieces, one for each
//! Node or XML element, which are parsed in parallel, so memory does not grow with the file.

pub(crate) mod cpuid;
pub(crate) mod cpuinfo;
mod directory;
mod file;
mod interner;
mod kernel_flags;
pub(crate) mod libvirt;
pub(crate) mod lscpu;
pub mod manifest;
pub(crate) mod merge;
mod object;
mod stream;
#[cfg(test)]
mod tests;
mod unknown;

use std::path::{Path, PathBuf};

use hostcap_compute::catalog::Catalog;
use hostcap_compute::host::Host;
use interner::Interner;
use rayon::prelude::*;

/// Why a file, or one host in it, could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Error {
    place: String,
    cause: String,
}

impl Error {
    fn new(place: impl ToString, cause: impl ToString) -> Self {
        Self {
            place: place.to_string(),
            cause: cause.to_string(),
        }
    }

    fn at(path: &Path, cause: impl ToString) -> Self {
        Self::new(stream::place_of(path), cause)
    }
}

/// What a set of inputs holds.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Capture {
    /// Sorted by name.
    pub hosts: Vec<Host>,
    /// What could not be read. Unless this is empty, `hosts` is not the whole fleet.
    pub invalid: Vec<Error>,
}

impl Capture {
    /// The whole fleet, or the first reason why it is not whole.
    pub fn complete(self) -> Result<Vec<Host>, Error> {
        self.invalid.into_iter().next().map_or(Ok(self.hosts), Err)
    }
}

/// Reads captures. Hosts with like CPUs share their large parts.
///
/// ```
/// use hostcap_compute::catalog::Catalog;
/// use hostcap_probe::capture::Reader;
///
/// let xml = "<cpu><arch>x86_64</arch><model>Nehalem</model><vendor>Intel</vendor></cpu>";
/// let hosts = Reader::new(Catalog::builtin()).read_texts([("old.xml", xml)])?;
/// assert_eq!(hosts[0].name, "old");
/// assert!(hosts[0].cpu.features.contains("sse4.2"));
/// # Ok::<(), hostcap_probe::capture::Error>(())
/// ```
pub struct Reader<'a> {
    catalog: &'a Catalog,
    interner: Interner,
    progress: stream::Progress<'a>,
}

/// Hosts as they were found, before those of one name merge.
#[derive(Default)]
struct Found {
    hosts: Vec<Host>,
    /// Each input, with the number of `hosts` that it and those before it gave.
    places: Vec<(usize, String)>,
    invalid: Vec<Error>,
}

impl<'a> Reader<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        Self {
            catalog,
            interner: Interner::default(),
            progress: &|_| {},
        }
    }

    /// Calls `advance` with the number of bytes of each read.
    pub fn with_progress(mut self, advance: &'a (dyn Fn(u64) + Sync)) -> Self {
        self.progress = advance;
        self
    }

    /// Reads files and directories; `-` is standard input.
    pub fn read(&self, inputs: &[PathBuf]) -> Capture {
        self.find(inputs).merged()
    }

    /// Reads a file or directory that describes exactly one host.
    pub fn read_one(&self, input: &Path) -> Result<Host, Error> {
        let found = match input.is_dir() {
            true => self.input(input),
            false => self.file(input, file::Elements::OneHost),
        };
        match <[Host; 1]>::try_from(found.merged().complete()?) {
            Ok([host]) => Ok(host),
            Err(hosts) => Err(Error::at(
                input,
                format!("it holds {} hosts, where one is needed", hosts.len()),
            )),
        }
    }

    /// Reads files that are already in memory, each given as its name and its content.
    pub fn read_texts(
        &self,
        files: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<[u8]>)>,
    ) -> Result<Vec<Host>, Error> {
        let found = files.into_iter().map(|(name, content)| {
            self.content(name.as_ref(), content.as_ref(), file::Elements::EachAHost)
        });
        found.collect::<Found>().merged().complete()
    }

    fn find(&self, inputs: &[PathBuf]) -> Found {
        if inputs.iter().filter(|path| stream::is_stdin(path)).count() > 1 {
            return Error::new("-", "standard input can be read only once").into();
        }
        Found::from_iter(in_parallel(inputs, |input| self.input(input)))
    }
}

/// Maps in order. A single item starts no threads.
fn in_parallel<T: Sync, U: Send>(items: &[T], map: impl Fn(&T) -> U + Sync + Send) -> Vec<U> {
    match items {
        [] | [_] => items.iter().map(map).collect(),
        _ => items.par_iter().map(map).collect(),
    }
}

impl Found {
    fn of(path: &Path, hosts: Vec<Host>) -> Self {
        Self {
            places: vec![(hosts.len(), stream::place_of(path))],
            hosts,
            invalid: Vec::new(),
        }
    }

    /// Merges the hosts of each name. Where they conflict, the host is invalid.
    fn merged(self) -> Capture {
        let Self {
            mut hosts,
            places,
            mut invalid,
        } = self;
        let place = |at: usize| &places[places.partition_point(|(end, _)| *end <= at)].1;
        let mut order: Vec<_> = (0..hosts.len()).collect();
        order.sort_by_key(|&at| &hosts[at].name);
        let repeats: Vec<_> = (order.chunk_by(|&a, &b| hosts[a].name == hosts[b].name))
            .filter(|group| group.len() > 1)
            .collect();
        let mut gone = vec![false; hosts.len()];
        for group in repeats {
            let name = hosts[group[0]].name.clone();
            let parts = group.iter().map(|&at| {
                gone[at] = true;
                (place(at).clone(), std::mem::take(&mut hosts[at]))
            });
            match merge::all(&name, parts.collect()) {
                Ok(host) => (hosts[group[0]], gone[group[0]]) = (host, false),
                Err(error) => invalid.push(error),
            }
        }
        let mut gone = gone.into_iter();
        hosts.retain(|_| gone.next() == Some(false));
        // Hosts are large, and this sort moves each only once.
        hosts.sort_by_cached_key(|host| host.name.clone());
        Capture { hosts, invalid }
    }
}

impl From<Error> for Found {
    fn from(error: Error) -> Self {
        Self {
            invalid: vec![error],
            ..Self::default()
        }
    }
}

impl FromIterator<Self> for Found {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let mut parts = parts.into_iter();
        let mut all = parts.next().unwrap_or_default();
        for part in parts {
            let before = all.hosts.len();
            let places = part.places.into_iter();
            all.places
                .extend(places.map(|(end, place)| (before + end, place)));
            all.hosts.extend(part.hosts);
            all.invalid.extend(part.invalid);
        }
        all
    }
}
