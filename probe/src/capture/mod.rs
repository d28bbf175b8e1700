//! Files, read into hosts, VMs and classes.
//!
//! ```text
//! path ──folder──▶ file ──stream──▶ pieces ──one decoder a format──▶ hosts ──merge──▶ fleet
//!                                      └─────▶ VMs and classes
//! ```
//!
//! Each file is read once, and recognised by its content. A long file is cut into pieces, one for
//! each object or XML element, which are parsed in parallel, so memory does not grow with the file.

mod contents;
mod file;
mod folder;
mod found;
mod kustomize;
mod pieces;
#[cfg(test)]
mod tests;
mod tree;
mod visit;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

pub use contents::{Contents, Document, Ignored, Subject, VmForm, Wanted};
use found::Found;
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::host::{FailedRead, Host};
use hostcap_compute::platform::Definitions;
use rayon::prelude::*;
use visit::{Sink, Visit};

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

    /// The only host of the input at `path`.
    pub fn only(self, path: &Path) -> Result<Host, Error> {
        let [host] = <[Host; 1]>::try_from(self.complete()?).map_err(|hosts| {
            Error::at(
                path,
                format!("it holds {} hosts, where one is needed", hosts.len()),
            )
        })?;
        Ok(host)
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

    /// Reads files, folders and archives, each for what is wanted of it; `-` is standard input.
    /// The VMs are added to `definitions`. The error is the first fault that costs a VM or a class.
    pub fn contents(
        &self,
        inputs: &[(&Path, Wanted)],
        definitions: Definitions,
    ) -> Result<Contents, Error> {
        if inputs.iter().filter(|(path, _)| is_stdin(path)).count() > 1 {
            return Err(Error::new("-", "standard input can be read only once"));
        }
        let mut sink = Sink::default();
        sink.contents.definitions = definitions;
        let sink = Mutex::new(sink);
        let read = |&input: &(&Path, Wanted)| {
            Visit::input(self, &sink, input, |it| it.named(&Entry::on_disk(input.0)))
        };
        // Only hosts can be read in any order.
        let runs = inputs.chunk_by(|(_, a), (_, b)| !a.has_definitions() && !b.has_definitions());
        let found: Found = runs.flat_map(|run| in_parallel(run, read)).collect();
        let mut sink = sink.into_inner().unwrap_or_else(PoisonError::into_inner);
        sink.contents.records = found.merged();
        sink.fault.map_or(Ok(sink.contents), Err)
    }

    /// The hosts of files, folders and archives; `-` is standard input.
    pub fn records(&self, inputs: &[PathBuf]) -> Records {
        let inputs: Vec<_> = inputs.iter().map(|it| (&**it, Wanted::HOSTS)).collect();
        match self.contents(&inputs, Definitions::default()) {
            Ok(contents) => contents.records,
            Err(error) => Found::from(error).merged(),
        }
    }

    /// The hosts of files that are already in memory, each given as its name and its content.
    pub fn records_of_texts(
        &self,
        files: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<[u8]>)>,
    ) -> Records {
        let sink = Mutex::default();
        let found = files.into_iter().map(|(name, content)| {
            let path = name.as_ref();
            let opened = Entry::on_disk(path).open_content(content.as_ref().to_vec());
            Visit::input(self, &sink, (path, Wanted::HOSTS), |it| {
                it.named_file(path, opened)
            })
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
