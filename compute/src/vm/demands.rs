//! What a VM asks of a host, in terms that no format owns. VMs with equal demands are judged once.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    FeaturePolicy, Finding, GuestCpu, NodeRule, Placement, Platform, Resources, Setting,
    StackDemands, Topic, Verdict,
};
use crate::baseline::{GuestSystem, Options, Profile};
use crate::cpu::catalog::Catalog;
use crate::cpu::{Arch, FeatureSet, INVTSC};
use crate::host::MappingKind;
use crate::node::keys;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Demands {
    pub(crate) platform: &'static Platform,
    /// What the definition states of the CPU.
    pub(crate) cpu: GuestCpu,
    /// The setting that decides the model, and wins over the place where a remedy would set one.
    pub(crate) model_override: Option<ModelOverride>,
    /// The platform requires `vmx` because Hyper-V's `evmcs` is on.
    pub(crate) has_vmx_for_evmcs: bool,
    /// Other CPUs that a host must be able to run as well.
    pub(crate) companions: Vec<GuestCpu>,
    /// The architecture is only the platform's usual one. A fleet without such a host has another.
    pub(crate) assumes_arch: bool,
    /// The guest also takes what these options leave of its first host's CPU.
    pub(crate) host_cpu: Option<Options>,
    /// Features that the guest takes if its first host has them.
    pub(crate) optional: FeatureSet,
    /// The guest takes its first host's address width, up to this.
    pub(crate) host_width_limit: Option<u8>,
    /// The model and the features that a guest which follows its host is known to have started with.
    pub(crate) first_cpu: Option<(String, FeatureSet)>,
    /// The platform fixes the guest's TSC at the fleet's lowest frequency.
    pub(crate) takes_lowest_tsc: bool,
    /// Where a fixed TSC frequency came from, if not from the definition.
    pub(crate) clock_origin: Option<String>,
    /// `vmx` or `svm`, whichever the host has.
    pub(crate) nesting: bool,
    pub(crate) vcpus: Option<u32>,
    /// A socket has several cores or threads, so QEMU 10 reports `ht`.
    pub(crate) has_threaded_sockets: bool,
    pub(crate) guest_system: Option<GuestSystem>,
    /// What it takes of its host.
    pub(crate) requests: Resources,
    pub(crate) encryption: BTreeSet<Encryption>,
    /// How many of each passthrough device it needs.
    pub(crate) devices: BTreeMap<Device, u32>,
    pub(crate) stack: StackDemands,
    pub(crate) placement: Placement,
    /// Why it cannot be live-migrated, whatever the hosts.
    pub(crate) pins: Vec<Finding>,
    /// What the definition itself adds to every verdict.
    pub(crate) remarks: Verdict,
    /// What the definition adds to the verdict on every migration.
    pub(crate) migration_remarks: Verdict,
    /// It stands for any VM, so verdicts also warn of what would stop only some.
    pub(crate) stands_for_any: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ModelOverride {
    /// The VM can still add features to the instancetype's model.
    Instancetype,
    /// A `-cpu` replaces the features too.
    QemuArguments,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Encryption {
    Sev,
    SevEs,
    SevSnp,
    Tdx,
    SecureExecution,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Device {
    /// By its address, or without a function for all of a slot. An unmanaged one must already be
    /// bound to `vfio-pci`.
    Pci { address: String, managed: bool },
    /// Of this type, or of one that the definition does not name.
    Mediated(Option<String>),
    /// Whichever the cluster's mapping of this name gives each host.
    Mapped { kind: MappingKind, name: String },
    /// One that no evidence of a host shows, by its description.
    Unseen(String),
}

impl Demands {
    pub(crate) fn on(platform: &'static Platform) -> Self {
        Self {
            platform,
            ..Self::default()
        }
    }

    /// The instruction that gives the VM the model which its hosts have in common.
    pub(crate) fn common_model_remedy(&self) -> String {
        let remedy = self.platform.set(Setting::CommonModel);
        let setting = match self.model_override {
            Some(ModelOverride::Instancetype) => "the model of its instancetype",
            Some(ModelOverride::QemuArguments) => "`-cpu` from its QEMU arguments",
            None => return remedy,
        };
        format!("{remedy}, after you remove {setting}")
    }

    /// How to do without features: by name if they are few, and else by another model.
    pub(crate) fn remedy_without(&self, features: &FeatureSet) -> String {
        if features.len() > Setting::MOST_FEATURES {
            self.common_model_remedy()
        } else if self.model_override == Some(ModelOverride::QemuArguments) {
            let off = |name: &str| format!(",-{}", Catalog::builtin().qemu_name(name));
            let flags = Setting::list(features, "", off);
            format!("append `{flags}` to `-cpu` in its QEMU arguments")
        } else {
            self.platform.set(Setting::FeaturesOff(features))
        }
    }

    /// The guest takes all that its first host offers, as with `host-model`.
    pub(crate) fn follow_host(&mut self) {
        self.host_cpu = Some(Options {
            profile: Profile::Exact,
            ..Options::default()
        });
    }

    /// The guest sees its first host's CPU as it is, with its address width.
    pub(crate) fn pass_host_through(&mut self) {
        self.follow_host();
        self.cpu.passthrough = true;
        self.host_width_limit = Some(u8::MAX);
    }

    /// Leaves the architecture to the host, and drops what followed from the assumed one.
    pub(crate) fn forget_arch(&mut self) {
        (self.cpu.arch, self.cpu.machine_type) = (Arch::Unknown, None);
        let placement = &mut self.placement;
        placement
            .start
            .retain(|rule| !matches!(rule, NodeRule::Label(keys::MACHINE_TYPE, _)));
        placement
            .copied_from_source
            .retain(|(family, _)| *family == keys::CPU_VENDOR);
    }

    /// Records why the VM cannot be live-migrated.
    pub(crate) fn pin(&mut self, topic: Topic, why: impl Into<String>, remedy: impl Into<String>) {
        let finding = Finding::new(topic, why, remedy);
        if !self.pins.contains(&finding) {
            self.pins.push(finding);
        }
    }

    /// Records that the guest needs a fixed TSC frequency to migrate, and has none.
    pub(crate) fn pin_without_tsc_frequency(&mut self) {
        let why = if self.cpu.require.contains(INVTSC) {
            "invtsc needs a TSC frequency, and none is known"
        } else {
            "NoTSCFrequencyNotLiveMigratable: Hyper-V re-enlightenment needs a TSC frequency, and none is known"
        };
        self.pin(Topic::Tsc, why, self.platform.set(Setting::TscFrequency));
    }

    /// Records why the platform refuses the definition on any host.
    pub(crate) fn refuse(&mut self, why: impl Into<String>, remedy: impl Into<String>) {
        self.remarks
            .block(Finding::new(Topic::Definition, why, remedy));
    }

    /// Records something that the definition asks for and hostcap does not understand.
    pub(crate) fn add_unknown(&mut self, why: impl Into<String>, remedy: impl Into<String>) {
        self.remarks
            .add_unknown(Finding::new(Topic::Definition, why, remedy));
    }

    pub(crate) fn add_device(&mut self, device: Device) {
        *self.devices.entry(device).or_default() += 1;
    }

    /// Turns a feature on or off; the last word on it wins.
    pub(crate) fn set_feature(&mut self, name: &str, on: bool) {
        let GuestCpu {
            require, disable, ..
        } = &mut self.cpu;
        let (into, out_of) = if on {
            (require, disable)
        } else {
            (disable, require)
        };
        into.insert(name);
        out_of.remove(name);
    }

    pub(crate) fn apply_policy(&mut self, name: &str, policy: FeaturePolicy) {
        match policy {
            FeaturePolicy::Unset | FeaturePolicy::Require => self.set_feature(name, true),
            // A forced feature starts anywhere, but works only where the host has it.
            FeaturePolicy::Force | FeaturePolicy::Optional => self.optional.insert(name),
            FeaturePolicy::Disable => self.set_feature(name, false),
            FeaturePolicy::Forbid => self.cpu.forbid.insert(name),
        }
    }
}
