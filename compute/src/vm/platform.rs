//! What the judge has to know of the platform that runs a VM. Each platform fills one of these in.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use super::Change;
use crate::cpu::Component;

/// A platform's rules where platforms differ, and its words for remedies.
#[derive(Debug)]
pub(crate) struct Platform {
    pub(crate) name: &'static str,
    /// A host that scales its TSC also runs a guest whose TSC is faster than its own.
    pub(crate) scales_tsc_up: bool,
    /// A definition can state the frequency of its guest's TSC.
    pub(crate) fixes_tsc: bool,
    /// QEMU runs with `enforce`, so it refuses a host that lacks one of a model's nesting bits.
    /// Otherwise the guest starts with those that its host has.
    pub(crate) enforces_cpu: bool,
    /// libvirt compares the guest's CPU on both sides of a migration.
    pub(crate) uses_libvirt: bool,
    /// The programs that must know the names of a VM's CPU.
    pub(crate) components: &'static [Component],
    /// Those programs are the host's own, and do not come with the VM in a container.
    pub(crate) runs_host_stack: bool,
    /// A start takes the hugepages that the host's pool lacks out of its ordinary memory.
    pub(crate) allocates_hugepages: bool,
    /// A VM with more vCPUs than its host has CPUs is refused.
    pub(crate) limits_vcpus: bool,
    /// A NIC can have a VLAN on a bridge that filters none, if that has an uplink.
    pub(crate) tags_vlans_on_uplinks: bool,
    /// The alias that a VM without a machine type gets; `None` for the host's newest type.
    pub(crate) default_machine_type: Option<&'static str>,
    /// How to get what the judge needs to know of a host.
    pub(crate) gather_evidence: &'static str,
    /// How to give a running VM a changed definition.
    pub(crate) cold_start: &'static str,
    /// The instruction that makes a change, such as ``set `cpu: EPYC` ``.
    pub(crate) word: fn(&Change) -> String,
}

impl Platform {
    /// Plain QEMU with `enforce`, for a VM that no platform defines.
    pub(crate) const QEMU: Self = Self {
        name: "QEMU",
        scales_tsc_up: false,
        fixes_tsc: true,
        enforces_cpu: true,
        uses_libvirt: false,
        components: &[Component::Qemu],
        runs_host_stack: true,
        allocates_hugepages: false,
        limits_vcpus: false,
        tags_vlans_on_uplinks: false,
        default_machine_type: None,
        gather_evidence: "capture the host with `hostcap collect`, or with `hostcap probe -o json`",
        cold_start: "stop the VM and start it again",
        word,
    };
}

fn word(change: &Change) -> String {
    match change {
        Change::CommonModel => "give the VM the model that `hostcap baseline` finds".to_owned(),
        Change::FeaturesOn(set) => format!("turn on {set}"),
        Change::FeaturesOff(set) => format!("turn off {set}"),
        Change::AddressBits(bits) => format!("pin `phys-bits={bits}`"),
        Change::TscFrequency(hz) => format!("pin `tsc-frequency={hz}`"),
        Change::FreeTsc => "turn off invtsc and hv-reenlightenment".to_owned(),
        Change::MachineType => "pin the machine type that `hostcap baseline` finds".to_owned(),
        Change::Hyperv { name, on } => format!("turn {} hv-{name}", if *on { "on" } else { "off" }),
        Change::SmallerSize => "make the VM smaller".to_owned(),
        Change::RemoveSelector(key) => format!("remove {key} from the VM's nodeSelector"),
        Change::WidenAffinity => "widen the VM's required node affinity".to_owned(),
        Change::Tolerate(key) => {
            format!("add `{{key: {key}, operator: Exists}}` to the VM's tolerations")
        }
    }
}

impl Default for &Platform {
    fn default() -> Self {
        &Platform::QEMU
    }
}

impl PartialEq for Platform {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Platform {}

impl Ord for Platform {
    fn cmp(&self, other: &Self) -> Ordering {
        self.name.cmp(other.name)
    }
}

impl PartialOrd for Platform {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Platform {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
