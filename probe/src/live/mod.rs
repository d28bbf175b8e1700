//! A running host: its CPU, its kernel's files, its KVM and, on request, its libvirt.
//!
//! A read that fails leaves its fact unknown or denied, and adds a note of kind
//! [`NoteKind::Failed`]. Only a host that cannot be described at all is an [`Error`].

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod cpuid;
#[cfg(target_os = "linux")]
mod kvm;
#[cfg(all(target_os = "linux", target_arch = "aarch64"))]
mod kvm_arm64;
pub(crate) mod libvirt;
#[cfg(target_os = "linux")]
mod machine;
#[cfg(target_os = "linux")]
mod mounted;
pub(crate) mod subprocess;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hostcap_compute::cpu::Arch;
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::host::{Host, NoteKind};

pub use crate::decode::kvm::KvmAnswers;
use crate::decode::system::NoCpuinfo;
use crate::decode::{note, sort_notes};

/// Where a live probe looks.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The parent of the host's `proc`, `sys` and `dev`.
    pub root: PathBuf,
    /// A directory with the XML files that KubeVirt's labeller reads.
    pub libvirt_dir: Option<PathBuf>,
    /// A libvirt to ask through `virsh`. One on another host describes that host alone.
    pub libvirt_uri: Option<String>,
    /// How long to wait for all of libvirt's answers together.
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

/// Why a host could not be described at all.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file that the probe cannot do without is unreadable.
    #[error("cannot read {path}: {cause}")]
    File {
        /// The file.
        path: String,
        /// Why it is unreadable.
        cause: String,
    },
    /// The libvirt of [`Options::libvirt_uri`] gave no answer.
    #[error("cannot ask libvirt at {uri}: {cause}")]
    Libvirt {
        /// The libvirt that was asked.
        uri: String,
        /// What went wrong, in virsh's words where it gave any.
        cause: String,
    },
    /// The files in [`Options::libvirt_dir`] are unreadable.
    #[error("cannot read libvirt's files: {0}")]
    LibvirtFiles(String),
    /// [`record_kvm`] found no x86 KVM to ask.
    #[error("KVM gave no answers to record: {0}")]
    NoKvm(String),
    /// This process does not run on Linux.
    #[error("only a Linux host can be probed; give a capture, or use `hostcap collect`")]
    NotLinux,
}

impl From<NoCpuinfo> for Error {
    fn from(NoCpuinfo { path, cause }: NoCpuinfo) -> Self {
        Self::File { path, cause }
    }
}

/// Describes the host that this process runs on. It blocks.
pub fn probe_record(options: &Options, catalog: &Catalog) -> Result<Host, Error> {
    let uri = options.libvirt_uri.as_deref();
    let ask = |uri| libvirt::ask(uri, options.timeout, catalog);
    if let Some((uri, name)) = uri.and_then(|uri| Some((uri, libvirt::remote_host(uri)?))) {
        let mut host = ask(uri)?;
        host.name = name.to_owned();
        return Ok(host);
    }
    let mut host = machine::probe(&options.root, catalog)?;
    if let Some(directory) = &options.libvirt_dir {
        libvirt::add(&mut host, libvirt::read_directory(directory, catalog)?);
    }
    if let Some(uri) = uri {
        let answer = ask(uri)?;
        let (ours, theirs) = (
            &mut Arc::make_mut(&mut host.stack).releases,
            answer.stack.releases,
        );
        (ours.qemu, ours.libvirt) = (theirs.qemu.or(ours.qemu), theirs.libvirt);
        libvirt::add(&mut host, answer);
    }
    note_missing_libvirt(&mut host);
    Ok(host)
}

/// Asks the KVM under `root`, and makes nothing of its answers.
pub fn record_kvm(root: &Path, catalog: &Catalog) -> Result<KvmAnswers, Error> {
    machine::record_kvm(root, catalog)
}

/// Says what a running host's report lacks for want of libvirt.
pub(crate) fn note_missing_libvirt(host: &mut Host) {
    if host.kvm.device.is_present() && host.machine_types.is_none() {
        let message = if host.guest.is_some() || host.arch == Arch::X86_64 {
            "only libvirt knows the machine types"
        } else {
            "on this architecture, only libvirt knows the CPU models and the machine types"
        };
        let fix = "use hostcap probe --libvirt URI";
        host.notes.push(note(NoteKind::Missing, message, Some(fix)));
    }
    sort_notes(&mut host.notes);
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
