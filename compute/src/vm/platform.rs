//! What the judge has to know of the platform that runs a VM. Each platform fills one of these in.

use std::hash::{Hash, Hasher};

use crate::cpu::{Component, FeatureSet};

/// A platform's rules where platforms differ, and its words for remedies.
#[derive(Debug)]
pub(crate) struct Platform {
    pub(crate) name: &'static str,
    /// A host that scales its TSC also runs a guest whose TSC is faster than its own.
    pub(crate) scales_tsc_up: bool,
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
    /// The alias that a VM without a machine type gets; `None` for the host's newest type.
    pub(crate) default_machine_type: Option<&'static str>,
    /// How to get what the judge needs to know of a host.
    pub(crate) gather_evidence: &'static str,
    /// How to give a running VM a changed definition.
    pub(crate) cold_start: &'static str,
    /// The instruction that makes a setting, such as ``set `cpu: EPYC` ``.
    pub(crate) word: fn(Setting) -> String,
}

/// A change to a VM's definition that a remedy asks for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Setting<'a> {
    /// The model that `hostcap baseline` finds for the hosts.
    CommonModel,
    FeaturesOn(&'a FeatureSet),
    FeaturesOff(&'a FeatureSet),
    AddressBits(u8),
    /// A TSC frequency that every host can run.
    TscFrequency,
    /// A machine type that every host has.
    MachineType,
    /// A Hyper-V enlightenment, by QEMU's name without its `hv-`.
    Hyperv {
        name: &'a str,
        on: bool,
    },
    /// Less CPU or memory.
    SmallerSize,
}

impl Platform {
    /// Plain QEMU with `enforce`, for a VM that no platform defines.
    pub(crate) const QEMU: Self = Self {
        name: "QEMU",
        scales_tsc_up: false,
        enforces_cpu: true,
        uses_libvirt: false,
        components: &[Component::Qemu],
        runs_host_stack: true,
        allocates_hugepages: false,
        limits_vcpus: false,
        default_machine_type: None,
        gather_evidence: "capture the host with `hostcap collect`, or with `hostcap probe -o json`",
        cold_start: "stop the VM and start it again",
        word: |setting| match setting {
            Setting::CommonModel => {
                "give the VM the model that `hostcap baseline` finds".to_owned()
            }
            Setting::FeaturesOn(set) => {
                format!("turn on {}", Setting::list(set, ", ", str::to_owned))
            }
            Setting::FeaturesOff(set) => {
                format!("turn off {}", Setting::list(set, ", ", str::to_owned))
            }
            Setting::AddressBits(bits) => format!("pin `phys-bits={bits}`"),
            Setting::TscFrequency => {
                "pin the TSC frequency that `hostcap baseline` finds".to_owned()
            }
            Setting::MachineType => "pin the machine type that `hostcap baseline` finds".to_owned(),
            Setting::Hyperv { name, on } => {
                format!("turn {} hv-{name}", if on { "on" } else { "off" })
            }
            Setting::SmallerSize => "make the VM smaller".to_owned(),
        },
    };

    /// The instruction that makes a setting.
    pub(crate) fn set(&self, setting: Setting) -> String {
        (self.word)(setting)
    }
}

impl Setting<'_> {
    /// How many features a remedy spells out.
    pub(super) const MOST_FEATURES: usize = 6;

    /// Each feature as a platform spells its setting.
    pub(crate) fn list(
        features: &FeatureSet,
        separator: &str,
        each: impl Fn(&str) -> String,
    ) -> String {
        features
            .iter()
            .map(each)
            .collect::<Vec<_>>()
            .join(separator)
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

impl Hash for Platform {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
