//! The Linux machine that this process runs on.

use std::path::Path;

use hostcap_compute::catalog::Catalog;
use hostcap_compute::host::{Arch, Host};

use super::Error;
use super::kvm::{KvmAnswers, Reply, device};
use super::system::{self, Known};
use super::tree::{Directory, Files};

pub(super) fn probe(root: &Path, catalog: &Catalog) -> Result<Host, Error> {
    let files = Directory::mounted(root);
    let mut host = without_kvm(&files, catalog)?;
    ask_kvm(root, &host).add_to(&mut host, &files.display("dev/kvm"), catalog);
    Ok(host)
}

pub(super) fn record_kvm(root: &Path, catalog: &Catalog) -> Result<KvmAnswers, Error> {
    let files = Directory::mounted(root);
    let host = without_kvm(&files, catalog)?;
    match ask_kvm(root, &host) {
        Reply::Answered(mut answers, _) => {
            answers.consult(&host.cpu);
            Ok(*answers)
        }
        other => {
            let mut blank = Host::default();
            other.add_to(&mut blank, &files.display("dev/kvm"), catalog);
            let cause = blank.notes.pop().map(|note| note.message);
            Err(Error::NoKvm(
                cause.unwrap_or_else(|| "this is not an x86 host".to_owned()),
            ))
        }
    }
}

/// Like libvirt, gives no frequency for a counter that changes speed.
fn ask_kvm(root: &Path, host: &Host) -> Reply {
    device::ask(root, host.cpu.features.contains("invtsc"))
}

fn known() -> Known {
    Known {
        arch: match std::env::consts::ARCH {
            "powerpc64" if cfg!(target_endian = "little") => Arch::Ppc64le,
            name => name.into(),
        },
        page_bytes: Some(procfs::page_size()),
        ..Known::default()
    }
}

#[cfg(target_arch = "x86_64")]
fn without_kvm(files: &Directory, catalog: &Catalog) -> Result<Host, Error> {
    use super::cpuid::{self, Core};

    let core = Core::default();
    let sev = super::sev_of_cpuid(|leaf, subleaf| core.read(leaf, subleaf));
    let (from_kernel, layout) = system::read(files, Known { sev, ..known() }, catalog)?;
    let tree = super::tree::Tree::new(files);
    let mut host = cpuid::read(&core, &tree, &layout, catalog);
    host.notes.extend(tree.into_notes());
    crate::capture::merge::overlay(&mut host, from_kernel);
    Ok(host)
}

#[cfg(not(target_arch = "x86_64"))]
fn without_kvm(files: &Directory, catalog: &Catalog) -> Result<Host, Error> {
    Ok(system::read(files, known(), catalog)?.0)
}
