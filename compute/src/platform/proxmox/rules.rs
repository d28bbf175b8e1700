//! Proxmox VE's own rules, and its words for remedies.

use crate::cpu::catalog::Catalog;
use crate::cpu::{Component, FeatureSet};
use crate::vm::{Change, Platform};

pub(crate) const PROXMOX: Platform = Platform {
    name: "Proxmox",
    scales_tsc_up: true,
    fixes_tsc: false,
    enforces_cpu: true,
    uses_libvirt: false,
    components: &[Component::Qemu, Component::Proxmox],
    runs_host_stack: true,
    allocates_hugepages: true,
    limits_vcpus: true,
    tags_vlans_on_uplinks: true,
    default_machine_type: Some("pc"),
    gather_evidence: "capture the node with `hostcap collect`, and fix what that warns of",
    cold_start: "run `qm shutdown` and then `qm start`",
    word,
};

fn word(change: &Change) -> String {
    let flags = |set: &FeatureSet, sign: char| {
        let flags = Change::list(set, ";", |name| {
            format!("{sign}{}", Catalog::builtin().qemu_name(name))
        });
        format!("add `{flags}` to the flags of a custom model in cpu-models.conf")
    };
    match change {
        Change::CommonModel => {
            "add what `hostcap baseline -o proxmox` prints to cpu-models.conf, and set `cpu: custom-NAME`".to_owned()
        }
        Change::FeaturesOn(set) => flags(set, '+'),
        Change::FeaturesOff(set) => flags(set, '-'),
        Change::AddressBits(bits) => format!("add `phys-bits={bits}` to the VM's `cpu:` line"),
        Change::FreeTsc => "remove invtsc and hv-reenlightenment from the flags, as Proxmox cannot fix the TSC frequency".to_owned(),
        Change::MachineType => "set `machine:` to a version that the oldest node has".to_owned(),
        Change::Hyperv { name, on: true } => {
            format!("set `ostype:` to the guest's Windows version, or add `+hv-{name}` to the flags of a custom model")
        }
        Change::Hyperv { name, on: false } => format!("take `+hv-{name}` out of the flags, or put `-hv-{name}` into a custom model"),
        Change::SmallerSize => "lower `memory:`, `cores:` or `sockets:`".to_owned(),
        Change::RemoveSelector(_) | Change::WidenAffinity | Change::Tolerate(_) | Change::TscFrequency(_) => (Platform::QEMU.word)(change),
    }
}
