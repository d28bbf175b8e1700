//! What a VM asks of a host's CPU and stack.

use std::collections::BTreeSet;

use super::{
    Change, Edit, FeaturePolicy, Finding, GuestCpu, LabelRules, NodeRule, Origin, Platform, Remedy,
    Scheduler, StackDemands, Topic,
};
use crate::baseline::{GuestSystem, Options, Profile};
use crate::cpu::catalog::Catalog;
use crate::cpu::{Arch, FeatureSet, INVTSC};
use crate::k8s::node::keys;

/// The part of a VM's demands in which a cluster's VMs differ least, and which takes longest to
/// judge.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct GuestDemands {
    pub(crate) platform: &'static Platform,
    /// What the definition states of the CPU.
    pub(crate) cpu: GuestCpu,
    /// What the definition calls the CPU, where that is not its model's name, as with `x86-64-v3`.
    pub(crate) type_name: Option<String>,
    pub(crate) origins: Origins,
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
    /// A socket has several cores or threads, so QEMU 10 reports `ht`.
    pub(crate) has_threaded_sockets: bool,
    pub(crate) guest_system: Option<GuestSystem>,
    pub(crate) encryption: BTreeSet<Encryption>,
    pub(crate) stack: StackDemands,
    pub(crate) scheduler: Scheduler,
    pub(crate) labels: LabelRules,
    /// It stands for any VM, so verdicts also warn of what would stop only some.
    pub(crate) is_generic_vm: bool,
    /// It has no CPU of its own, and a move restarts it.
    pub(crate) is_container: bool,
}

/// Where the settings come from that remedies change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Origins {
    pub(crate) cpu: Origin,
    pub(crate) placement: Origin,
    /// The keys of the node selector that the cluster gives every VM.
    pub(crate) cluster_selectors: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Encryption {
    Sev,
    SevEs,
    SevSnp,
    Tdx,
    SecureExecution,
}

impl Origins {
    /// Records that the VM has a class, which gives it its CPU and may place it.
    pub(crate) fn belong_to_class(&mut self) {
        (self.cpu, self.placement) = (Origin::Class, Origin::Class);
    }
}

impl GuestDemands {
    /// Whether a Kubernetes scheduler places it, so that a node's state can keep it away.
    pub(crate) fn runs_in_pod(&self) -> bool {
        self.scheduler == Scheduler::Kubernetes
    }

    /// The name by which its admin knows the CPU; `None` if it is its host's.
    pub(crate) fn cpu_name(&self) -> Option<&str> {
        self.type_name.as_deref().or(self.cpu.model.as_deref())
    }

    /// A model's name, with the type of the definition that builds on it.
    pub(crate) fn model_title(&self, model: &str) -> String {
        match &self.type_name {
            Some(own) if self.cpu.model.as_deref() == Some(model) => {
                format!("{model} (the base of {own})")
            }
            _ => model.to_owned(),
        }
    }

    /// The remedy that makes a change, in the place that the changed setting comes from.
    pub(crate) fn remedy(&self, change: Change) -> Remedy {
        let origins = &self.origins;
        let origin = match &change {
            Change::RemoveSelector(key) if origins.cluster_selectors.contains(key) => {
                Origin::Cluster
            }
            Change::RemoveSelector(_) | Change::WidenAffinity => origins.placement,
            _ => origins.cpu,
        };
        let platform = self.platform;
        Edit {
            change,
            origin,
            platform,
        }
        .into()
    }

    /// The remedy that gives the VM the model which its hosts have in common.
    pub(crate) fn common_model_remedy(&self) -> Remedy {
        self.remedy(Change::CommonModel)
    }

    /// How to do without features: by name if that is enough and they are few, and else by another
    /// model.
    pub(crate) fn remedy_without(&self, catalog: &Catalog, features: &FeatureSet) -> Remedy {
        let needs_them = |system: &GuestSystem| !(system.features() & features).is_empty();
        if let Some(system) = self.guest_system.filter(needs_them) {
            let system = system.title();
            return format!("use a newer host, as {system} does not boot without them").into();
        }
        // A scheduler selects the labels of a model, whatever the VM turns off.
        let selects_them = |rule: &NodeRule| match rule {
            NodeRule::Label(keys::CPU_MODEL, name) => (catalog.model(name))
                .is_some_and(|model| !(catalog.demands(model) & features).is_empty()),
            // A host-model pod has this rule, and its targets select the first node's whole model.
            NodeRule::NoLabel(keys::LABELLER, _) => self.host_cpu.is_some(),
            _ => false,
        };
        if features.len() > Change::MOST_FEATURES || self.labels.start.iter().any(selects_them) {
            return self.common_model_remedy();
        }
        let remedy = self.remedy(Change::FeaturesOff(features.clone()));
        let asked_for = features & &self.cpu.require;
        match self.origins.cpu {
            Origin::QemuArguments | Origin::Class => remedy,
            _ if asked_for.is_empty() => remedy,
            _ => remedy.and(format!(
                "remove any other setting that asks for {asked_for}"
            )),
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
        self.labels
            .start
            .retain(|rule| !matches!(rule, NodeRule::Label(keys::MACHINE_TYPE, _)));
        self.labels
            .copied_from_source
            .retain(|(family, _)| *family == keys::CPU_VENDOR);
    }

    /// The blocker of a guest that needs a fixed TSC frequency to migrate, and has none.
    pub(crate) fn lack_of_tsc_frequency(&self) -> Finding {
        let why = if self.cpu.require.contains(INVTSC) {
            "invtsc needs a TSC frequency, and none is known"
        } else {
            "NoTSCFrequencyNotLiveMigratable: Hyper-V re-enlightenment needs a TSC frequency, and none is known"
        };
        Finding::new(Topic::Tsc, why, self.remedy(Change::FreeTsc)).binding()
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
