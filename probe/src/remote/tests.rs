//! Transcripts in which reads failed.

use hostcap_compute::host::{Fact, VmState};

use super::*;

const START: &str =
    "Welcome\n@ answer arch\nx86_64\n@ file proc/cpuinfo\nprocessor : 0\nflags : lm\n";

/// `records` are written with ` | ` for the line break before a mark.
fn read(records: &str) -> Collected {
    let output = format!("{START} | {records} | end \n").replace(" | ", "\n@ ");
    Collected::of_transcript(&output, "@", Some("a"), Catalog::builtin()).unwrap()
}

#[test]
fn what_was_denied_or_failed_is_not_a_no() {
    let collected = read(
        "denied sys/kernel/mm/ksm/run | entry sys/module | file sys/module/kvm_intel/parameters/tdx\nN \
         | failed sys/module/kvm_intel/parameters/tdx | answer kvm-state\ndenied",
    );
    let host = collected.host;
    assert_eq!([host.ksm.available, host.kvm.device], [Fact::Denied; 2]);
    assert_eq!((host.tdx, host.sev.sev), (Fact::Unknown, Fact::Absent));
    assert!(host.is_partial() && collected.vms.is_none());
}

#[test]
fn a_programs_complaint_becomes_a_note_and_costs_only_its_fact() {
    let host = read(
        "refusal kvm\nioctl 0xae01: Device busy | answer qemu-version\nQEMU emulator version 7.2.5 \
         | answer qemu-machines\nSupported machines are:\nq35 | refusal qemu-machines\nKilled",
    )
    .host;
    assert!(
        host.guest.is_none() && host.kvm.device == Fact::Unknown && host.machine_types.is_none()
    );
    assert_eq!(host.stack.releases.to_string(), "QEMU 7.2");
    for end in ["Device busy", "machine types: Killed"] {
        assert!(
            host.notes.iter().any(|note| note.message.ends_with(end)),
            "{end}"
        );
    }
}

#[test]
fn a_cut_answer_is_no_host() {
    let error = Collected::of_transcript(START, "@", None, Catalog::builtin()).unwrap_err();
    assert!(error.contains("its end"));
}

#[test]
fn an_unreadable_proxmox_vm_is_listed_and_the_others_are_whole() {
    let inventory = read(
        "file etc/pve/local\nnodes/a | denied etc/pve/local/qemu-server/100.conf \
         | file etc/pve/local/qemu-server/101.conf\ncores: 1 | denied run/qemu-server/101.pid \
         | file etc/pve/local/qemu-server/1000.conf\ncores: 1 | file run/qemu-server/1000.pid\n7 \
         | file proc/7/cmdline\nkvm\0-pidfile\0/run/qemu-server/1000.pid\0-machine\0hpet=off,type=q35+pve0\0 \
         | file proc/7/exe\n/usr/bin/kvm (deleted) \
         | answer qemu-machines\nSupported machines are:\nq35 PC (alias of pc-q35-10.0)",
    )
    .vms
    .unwrap();
    let vms: Vec<_> = inventory
        .vms
        .iter()
        .map(|vm| (&*vm.id, vm.state, vm.definition.is_some()))
        .collect();
    assert_eq!(
        vms,
        [
            ("100", VmState::Unknown, false),
            ("101", VmState::Unknown, true),
            ("1000", VmState::Running, true)
        ]
    );
    // The QEMU that runs is older than the installed one, whose alias therefore does not apply.
    assert_eq!(
        inventory.vms[2].running_machine.as_deref(),
        Some("q35+pve0")
    );
    assert_eq!(inventory.notes.len(), 2);
}

#[test]
fn a_platform_that_does_not_answer_is_not_one_without_vms() {
    for (records, cause) in [
        (
            "refusal domains-all\nerror: Permission denied",
            "cannot list libvirt's domains: Permission denied",
        ),
        (
            "answer domains-all\n1 | answer domain-inactive-1\n<domain><na",
            "inactive XML of libvirt's domain 1",
        ),
        (
            "file etc/nova/nova.conf\n[libvirt]",
            "its instances were not read",
        ),
        (
            "file usr/share/perl5/PVE/pvecfg.pm\n | failed etc/pve",
            "/etc/pve cannot be read",
        ),
    ] {
        let inventory = read(records).vms.unwrap();
        assert!(
            inventory.is_partial() && inventory.notes[0].message.ends_with(cause),
            "{inventory:?}"
        );
    }
}

#[test]
fn the_xsave_layout_comes_from_kvms_table() {
    let answers = r#"{"kvmAnswers": 1, "featureMsrs": [], "msrs": [], "capabilities": [], "cpuid": [
        "0 0 d 68747541 444d4163 69746e65", "1 0 a00f11 0 14000000 1", "d 0 207 0 0 0",
        "d 2 100 240 0 0", "d 9 8 980 0 0", "80000000 0 80000001 0 0 0", "80000001 0 0 0 0 0"]}"#;
    let host = read(&format!("answer kvm\n{answers}")).host;
    let layout = host
        .cpu
        .xsave_layout
        .iter()
        .map(|part| (part.index, part.offset, part.size));
    assert_eq!(Vec::from_iter(layout), [(2, 576, 256), (9, 2432, 8)]);
}
