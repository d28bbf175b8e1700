//! The Linux machine that this process runs on.

use std::path::Path;

use hostcap_compute::cpu::Arch;
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::host::Host;

use super::Error;
use super::kvm;
use super::mounted::Mounted;
use crate::decode::kvm::{KvmAnswers, Reply};
use crate::decode::system::{self, Files, Known};

pub(super) fn probe(root: &Path, catalog: &Catalog) -> Result<Host, Error> {
    let files = Mounted(root);
    let mut record = without_kvm(&files, catalog)?;
    ask_kvm(root, &record).add_to(&mut record, &files.display("dev/kvm"), catalog);
    #[cfg(target_arch = "aarch64")]
    if record.kvm.device.is_present() {
        super::kvm_arm64::add_to(&mut record, root);
    }
    Ok(record)
}

pub(super) fn record_kvm(root: &Path, catalog: &Catalog) -> Result<KvmAnswers, Error> {
    let files = Mounted(root);
    let host = without_kvm(&files, catalog)?;
    match ask_kvm(root, &host) {
        Reply::Answered(mut answers, _) => {
            answers.add_silicon_features(&host.cpu);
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

/// Asks KVM. Like libvirt, it reads no frequency for a counter that changes speed.
fn ask_kvm(root: &Path, host: &Host) -> Reply {
    kvm::ask(root, host.cpu.features.contains("invtsc"))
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
fn without_kvm(files: &Mounted, catalog: &Catalog) -> Result<Host, Error> {
    use super::cpuid::{self, Core};

    let core = Core::default();
    let sev = system::sev_of_cpuid(|leaf, subleaf| core.read(leaf, subleaf));
    let (from_kernel, layout) = system::read(files, Known { sev, ..known() }, catalog)?;
    let tree = system::Tree::new(files);
    let mut host = cpuid::read(&core, &tree, &layout, catalog);
    host.notes.extend(tree.into_notes());
    let mut record = host;
    crate::decode::merge::overlay(&mut record, from_kernel);
    Ok(record)
}

#[cfg(not(target_arch = "x86_64"))]
fn without_kvm(files: &Mounted, catalog: &Catalog) -> Result<Host, Error> {
    Ok(system::read(files, known(), catalog)?.0)
}
