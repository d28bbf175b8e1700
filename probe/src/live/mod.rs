//! A running host: its CPU, its kernel's files, its KVM and, on request, its libvirt.
//!
//! A read that fails leaves its fact unknown or denied, and adds a note of kind
//! [`NoteKind::Failed`]. Only a host that cannot be described at all is an [`Error`].

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod cpuid;
mod devices;
mod encryption;
pub(crate) mod kvm;
pub(crate) mod libvirt;
#[cfg(target_os = "linux")]
mod machine;
mod memory;
pub(crate) mod subprocess;
pub(crate) mod system;
mod topology;
pub(crate) mod tree;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) use encryption::sev_of_cpuid;
use hostcap_compute::catalog::Catalog;
use hostcap_compute::host::{Arch, Host, Note, NoteKind};
pub use kvm::KvmAnswers;
use tree::Directory;

/// Where to look.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The parent of the host's `proc`, `sys` and `dev`.
    pub root: PathBuf,
    /// A directory with the XML files that KubeVirt's labeller reads.
    pub libvirt_dir: Option<PathBuf>,
    /// A libvirt to ask through `virsh`. One on another host describes that host alone.
    pub libvirt_uri: Option<String>,
    /// For all of libvirt's answers together.
    pub timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            root: "/".into(),
            libvirt_dir: None,
            libvirt_uri: None,
            timeout: Duration::from_secs(30),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot read {path}: {cause}")]
    File { path: String, cause: String },
    #[error("cannot ask libvirt at {uri}: {cause}")]
    Libvirt { uri: String, cause: String },
    #[error("cannot read libvirt's files: {0}")]
    LibvirtFiles(String),
    #[error("KVM gave no answers to record: {0}")]
    NoKvm(String),
    #[error("only a Linux host can be probed; give a capture, or use `hostcap collect`")]
    NotLinux,
}

/// Describes the host that this process runs on. It blocks.
pub fn probe(options: &Options, catalog: &Catalog) -> Result<Host, Error> {
    let uri = options.libvirt_uri.as_deref();
    let ask = |uri| libvirt::ask(uri, options.timeout, catalog);
    if let Some((uri, name)) = uri.and_then(|uri| Some((uri, libvirt::remote_host(uri)?))) {
        let name = name.to_owned();
        return ask(uri).map(|host| Host { name, ..host });
    }
    let mut host = machine::probe(&options.root, catalog)?;
    if let Some(directory) = &options.libvirt_dir {
        libvirt::add(&mut host, libvirt::read_directory(directory, catalog)?);
    }
    if let Some(uri) = uri {
        libvirt::add(&mut host, ask(uri)?);
    }
    Ok(finish(host))
}

/// Asks the KVM under `root`, and makes nothing of its answers.
pub fn record_kvm(root: &Path, catalog: &Catalog) -> Result<KvmAnswers, Error> {
    machine::record_kvm(root, catalog)
}

/// Reads a copy of a host's `proc/` and `sys/`, with nothing of this machine mixed in.
pub(crate) fn read_tree(root: &Path, catalog: &Catalog) -> Result<Host, Error> {
    let files = Directory::captured(root).map_err(|error| Error::File {
        path: root.display().to_string(),
        cause: error.to_string(),
    })?;
    let (mut host, _) = system::read(&files, system::Known::default(), catalog)?;
    tidy(&mut host.notes);
    Ok(host)
}

/// Says what a running host's report lacks for want of libvirt.
pub(crate) fn finish(mut host: Host) -> Host {
    if host.kvm.device.is_present() && host.machine_types.is_none() {
        let message = match host.guest.is_some() || host.arch == Arch::X86_64 {
            true => "only libvirt knows the machine types",
            false => "on this architecture, only libvirt knows a guest's CPU and the machine types",
        };
        let fix = "use hostcap probe --libvirt URI";
        host.notes.push(note(NoteKind::Missing, message, Some(fix)));
    }
    tidy(&mut host.notes);
    host
}

fn tidy(notes: &mut Vec<Note>) {
    notes.sort();
    notes.dedup();
}

pub(crate) fn note(kind: NoteKind, message: impl Into<String>, fix: Option<&str>) -> Note {
    Note {
        kind,
        message: message.into(),
        fix: fix.map(str::to_owned),
    }
}

#[cfg(not(target_os = "linux"))]
mod machine {
    use super::{Catalog, Error, Host, KvmAnswers, Path};

    pub(super) fn probe(_: &Path, _: &Catalog) -> Result<Host, Error> {
        Err(Error::NotLinux)
    }

    pub(super) fn record_kvm(_: &Path, _: &Catalog) -> Result<KvmAnswers, Error> {
        Err(Error::NotLinux)
    }
}
