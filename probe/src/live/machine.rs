//! The Linux machine that this process runs on.

use std::path::Path;

use hostcap_compute::cpu::Arch;
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::host::{Host, HostRecord};

use super::Error;
use super::kvm;
use super::mounted::Mounted;
use crate::decode::kvm::{KvmAnswers, Reply};
use crate::decode::system::{self, Files, Known};

pub(super) fn probe(root: &Path, catalog: &Catalog) -> Result<HostRecord, Error> {
    let files = Mounted(root);
    let (mut record, reply) = read_and_ask_kvm(&files, catalog)?;
    reply.add_to(&mut record.host, &files.display("dev/kvm"), catalog);
    #[cfg(target_arch = "aarch64")]
    if record.kvm.device.is_present() {
        super::kvm_arm64::add_to(&mut record, root);
    }
    Ok(record)
}

pub(super) fn record_kvm(root: &Path, catalog: &Catalog) -> Result<KvmAnswers, Error> {
    let files = Mounted(root);
    let (host, reply) = read_and_ask_kvm(&files, catalog)?;
    match reply {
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

/// KVM is asked while the files are read, since making and closing a VM takes about as long.
fn read_and_ask_kvm(files: &Mounted, catalog: &Catalog) -> Result<(HostRecord, Reply), Error> {
    std::thread::scope(|scope| {
        let ask = || kvm::ask(files.0);
        let asking = std::thread::Builder::new().spawn_scoped(scope, ask);
        let record = without_kvm(files, catalog)?;
        let answered = asking.ok().and_then(|thread| thread.join().ok());
        let mut reply = answered.unwrap_or_else(ask);
        // Like libvirt, the probe gives no frequency for a counter that changes speed.
        if let Reply::Answered(answers, tsc_failure) = &mut reply
            && !record.cpu.features.contains("invtsc")
        {
            (answers.tsc_khz, *tsc_failure) = (None, None);
        }
        Ok((record, reply))
    })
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
fn without_kvm(files: &Mounted, catalog: &Catalog) -> Result<HostRecord, Error> {
    use super::cpuid::{self, Core};

    let core = Core::default();
    let sev = system::sev_of_cpuid(|leaf, subleaf| core.read(leaf, subleaf));
    let (from_kernel, layout) = system::read(files, Known { sev, ..known() }, catalog)?;
    let tree = system::Tree::new(files);
    let mut host = cpuid::read(&core, &tree, &layout, catalog);
    host.notes.extend(tree.into_notes());
    let mut record = host.into();
    crate::decode::merge::overlay_record(&mut record, from_kernel);
    Ok(record)
}

#[cfg(not(target_arch = "x86_64"))]
fn without_kvm(files: &Mounted, catalog: &Catalog) -> Result<HostRecord, Error> {
    Ok(system::read(files, known(), catalog)?.0)
}
