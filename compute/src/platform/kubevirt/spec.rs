//! The spec that a VM's template and an instance share.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::devices::{Devices, Network, Volume};
use super::fields::{Present, Switch, is_on, stated};
use super::strange_fields;
use crate::cpu::{Arch, INVTSC};
use crate::k8s::{
    NodeSelectorTerm, NodeTerms, PodTerm, PodTerms, Quantity, SpreadConstraint, Toleration,
    null_as_empty,
};
use crate::vm::{Encryption, FeaturePolicy};

pub(crate) const HOST_MODEL: &str = "host-model";
pub(super) const HOST_PASSTHROUGH: &str = "host-passthrough";

/// `spec` of a VirtualMachineInstance, which is also `spec.template.spec` of a VirtualMachine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InstanceSpec {
    pub(super) architecture: Option<String>,
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) domain: Domain,
    /// The labels that a node must have.
    #[serde(deserialize_with = "null_as_empty")]
    pub node_selector: BTreeMap<String, String>,
    pub(super) affinity: Option<Box<Affinity>>,
    /// The taints that do not keep it off a node.
    #[serde(deserialize_with = "null_as_empty")]
    pub tolerations: Vec<Toleration>,
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) topology_spread_constraints: Vec<SpreadConstraint>,
    pub(super) scheduler_name: Option<String>,
    pub(super) priority_class_name: Option<String>,
    pub(super) eviction_strategy: Option<EvictionStrategy>,
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) networks: Box<[Network]>,
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) volumes: Box<[Volume]>,
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) resource_claims: Vec<Present>,
    /// Those that a backup or a memory dump has attached for a while.
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) utility_volumes: Vec<Present>,
    pub(super) liveness_probe: Option<Probe>,
    pub(super) readiness_probe: Option<Probe>,
    #[serde(flatten, deserialize_with = "strange_fields::of_spec")]
    pub(super) strange: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Domain {
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) cpu: DomainCpu,
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) memory: Memory,
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) resources: Requirements,
    pub(super) machine: Option<Machine>,
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) firmware: Firmware,
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) features: DomainFeatures,
    pub(super) launch_security: Option<LaunchSecurity>,
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) devices: Devices,
    pub(super) io_threads: Option<IoThreads>,
    pub(super) io_threads_policy: Option<Present>,
    #[serde(flatten, deserialize_with = "strange_fields::of_domain")]
    pub(super) strange: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct DomainCpu {
    pub(super) sockets: Option<u32>,
    pub(super) max_sockets: Option<u32>,
    pub(super) cores: Option<u32>,
    pub(super) threads: Option<u32>,
    pub(super) model: Option<String>,
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) features: Vec<CpuFeature>,
    pub(super) dedicated_cpu_placement: Option<bool>,
    pub(super) isolate_emulator_thread: Option<bool>,
    pub(super) numa: Option<Present>,
    pub(super) realtime: Option<Present>,
    #[serde(flatten, deserialize_with = "strange_fields::all")]
    pub(super) strange: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct CpuFeature {
    pub name: String,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub policy: FeaturePolicy,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Memory {
    pub(super) guest: Option<Quantity>,
    pub(super) max_guest: Option<Present>,
    pub(super) hugepages: Option<Hugepages>,
    pub(super) reserved_overhead: Option<Box<ReservedOverhead>>,
    #[serde(flatten, deserialize_with = "strange_fields::all")]
    pub(super) strange: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Hugepages {
    page_size: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ReservedOverhead {
    pub(super) added_overhead: Option<Quantity>,
}

/// The requests and limits of a VM or a container.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Requirements {
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) requests: Amounts,
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) limits: Amounts,
    pub(super) overcommit_guest_overhead: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "BTreeMap<String, Option<Quantity>>")]
pub(super) struct Amounts {
    pub(super) cpu: Option<Quantity>,
    pub(super) memory: Option<Quantity>,
    /// Ephemeral storage and device plugins' resources.
    pub(super) others: BTreeMap<String, Quantity>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub(super) struct Machine {
    pub(super) r#type: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub(super) struct Firmware {
    bootloader: Option<Bootloader>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
struct Bootloader {
    efi: Option<Efi>,
    bios: Option<Present>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Efi {
    secure_boot: Option<bool>,
    persistent: Option<bool>,
}

/// The enlightenments, by their names in a VM.
pub(super) type Hyperv = BTreeMap<String, Option<Switch>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct DomainFeatures {
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) hyperv: Hyperv,
    hyperv_passthrough: Option<Switch>,
    pub(super) smm: Option<Switch>,
    #[serde(flatten, deserialize_with = "strange_fields::of_features")]
    pub(super) strange: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub(super) struct LaunchSecurity {
    sev: Option<Sev>,
    snp: Option<Present>,
    tdx: Option<Present>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
struct Sev {
    policy: Option<SevPolicy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SevPolicy {
    encrypted_state: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct IoThreads {
    pub(super) supplemental_pool_thread_count: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub(super) struct Probe {
    pub(super) exec: Option<Present>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub(super) enum EvictionStrategy {
    LiveMigrate,
    LiveMigrateIfPossible,
    External,
    #[serde(other)]
    None,
}

/// The aliases are the names in Deckhouse's VirtualMachine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Affinity {
    node_affinity: Option<NodeAffinity>,
    #[serde(
        alias = "virtualMachineAndPodAffinity",
        deserialize_with = "null_as_empty"
    )]
    pub(super) pod_affinity: PodTerms,
    #[serde(
        alias = "virtualMachineAndPodAntiAffinity",
        deserialize_with = "null_as_empty"
    )]
    pub(super) pod_anti_affinity: PodTerms,
    #[serde(flatten, deserialize_with = "strange_fields::all")]
    pub(super) strange: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeTerms>,
}

impl InstanceSpec {
    /// The paths of the fields that hostcap knows nothing of.
    pub(super) fn strange_fields(&self) -> Vec<String> {
        let domain = &self.domain;
        let affinity = self.affinity.as_ref().map(|it| ("affinity.", &it.strange));
        let parts = [
            ("", &self.strange),
            ("domain.", &domain.strange),
            ("domain.cpu.", &domain.cpu.strange),
            ("domain.devices.", &domain.devices.strange),
            ("domain.features.", &domain.features.strange),
            ("domain.memory.", &domain.memory.strange),
        ];
        let paths = (parts.into_iter().chain(affinity))
            .flat_map(|(part, names)| names.iter().map(move |name| format!("{part}{name}")));
        paths.collect()
    }

    /// Unset, it is the cluster's default.
    pub(crate) fn arch(&self) -> Option<Arch> {
        stated(&self.architecture).map(Arch::from)
    }

    /// As written. Unset, it is the cluster's default, which is `host-model` unless configured.
    pub(crate) fn cpu_model(&self) -> Option<&str> {
        stated(&self.domain.cpu.model)
    }

    /// The model, unless the CPU follows the host's.
    pub(crate) fn named_model(&self) -> Option<&str> {
        self.cpu_model()
            .filter(|model| ![HOST_MODEL, HOST_PASSTHROUGH].contains(model))
    }

    /// A spec without a model counts as one in a cluster that configures no default.
    pub(crate) fn is_host_model(&self) -> bool {
        match self.cpu_model() {
            Some(model) => model == HOST_MODEL,
            None => self.arch() != Some(Arch::Aarch64),
        }
    }

    pub(crate) fn cpu_features(&self) -> &[CpuFeature] {
        &self.domain.cpu.features
    }

    /// The vCPUs. Without a topology KubeVirt counts the CPU limit, or else the request.
    pub(crate) fn cores(&self) -> u32 {
        let counted = || {
            let amount = self.cpu_limit().or(self.cpu_request())?;
            Some(u32::try_from(amount.units().max(1)).unwrap_or(u32::MAX))
        };
        self.topology_size().or_else(counted).unwrap_or(1)
    }

    /// The product of sockets, cores and threads, if any of them is stated.
    pub(super) fn topology_size(&self) -> Option<u32> {
        let cpu = &self.domain.cpu;
        let counts = [cpu.sockets, cpu.cores, cpu.threads].into_iter().flatten();
        counts
            .filter(|&count| count > 0)
            .reduce(u32::saturating_mul)
    }

    /// Whether a socket has several cores or threads.
    pub(super) fn has_threaded_sockets(&self) -> bool {
        self.domain.cpu.cores > Some(1) || self.domain.cpu.threads > Some(1)
    }

    /// What the guest sees: `memory.guest`, or else the request, or else the limit.
    pub(crate) fn memory(&self) -> Option<Quantity> {
        let Requirements {
            requests, limits, ..
        } = &self.domain.resources;
        let stated = [self.domain.memory.guest, requests.memory, limits.memory];
        stated.into_iter().flatten().find(|size| !size.is_zero())
    }

    pub(crate) fn cpu_request(&self) -> Option<Quantity> {
        self.domain.resources.requests.cpu
    }

    pub(crate) fn cpu_limit(&self) -> Option<Quantity> {
        self.domain.resources.limits.cpu.filter(|it| !it.is_zero())
    }

    /// `dedicatedCpuPlacement`, if it is stated.
    pub(crate) fn dedicated_cores(&self) -> Option<bool> {
        self.domain.cpu.dedicated_cpu_placement
    }

    pub(crate) fn machine_type(&self) -> Option<&str> {
        self.domain.machine.as_ref().and_then(Machine::name)
    }

    /// As written, since KubeVirt appends it to `hugepages-` to name the resource.
    pub(crate) fn hugepage_size(&self) -> Option<&str> {
        stated(&self.domain.memory.hugepages.as_ref()?.page_size)
    }

    /// Whether a Hyper-V enlightenment is on, by its name in the VM.
    pub(crate) fn has_hyperv(&self, name: &str) -> bool {
        is_on(self.domain.features.hyperv.get(name).copied().flatten())
    }

    pub(crate) fn has_hyperv_passthrough(&self) -> bool {
        is_on(self.domain.features.hyperv_passthrough)
    }

    /// EFI has Secure Boot unless it says otherwise.
    pub(super) fn has_secure_boot(&self) -> bool {
        let efi = self.domain.firmware.bootloader.and_then(|it| it.efi);
        efi.is_some_and(|efi| efi.secure_boot != Some(false))
    }

    /// Whether its TPM or its EFI variables are kept in a claim that KubeVirt makes.
    pub(super) fn keeps_state(&self) -> bool {
        let efi = self.domain.firmware.bootloader.and_then(|it| it.efi);
        efi.is_some_and(|efi| efi.persistent == Some(true))
            || self.domain.devices.tpm.is_some_and(Switch::is_persistent)
    }

    /// Whether KubeVirt fixes the TSC frequency when the VM starts.
    pub(crate) fn needs_fixed_tsc(&self) -> bool {
        use FeaturePolicy::{Force, Require};
        let pins = |it: &CpuFeature| it.name == INVTSC && matches!(it.policy, Require | Force);
        self.arch().is_none_or(|arch| arch == Arch::X86_64)
            && (self.cpu_features().iter().any(pins) || self.has_hyperv("reenlightenment"))
    }

    /// The confidential computing that it asks for, each kind with its `kubevirt.io/` label.
    pub(super) fn confidential(&self) -> impl Iterator<Item = (Encryption, &'static str)> + use<> {
        let security = self.domain.launch_security;
        let LaunchSecurity { sev, snp, tdx } = security.unwrap_or_default();
        let encrypts_state = sev.and_then(|sev| sev.policy?.encrypted_state) == Some(true);
        let is_s390x = security.is_some() && self.arch() == Some(Arch::S390x);
        let kinds = [
            (sev.is_some() || snp.is_some()).then_some((Encryption::Sev, "sev")),
            encrypts_state.then_some((Encryption::SevEs, "sev-es")),
            snp.map(|_| (Encryption::SevSnp, "sev-snp")),
            tdx.map(|_| (Encryption::Tdx, "tdx")),
            is_s390x.then_some((Encryption::SecureExecution, "s390-pv")),
        ];
        kinds.into_iter().flatten()
    }

    pub(super) fn has_confidential_label(&self, name: &str) -> bool {
        self.confidential().any(|(_, label)| label == name)
    }

    /// The terms of the required pod affinity and anti-affinity, each with whether it attracts.
    pub(super) fn pod_terms(&self) -> impl Iterator<Item = (bool, &PodTerm)> {
        let affinity = self.affinity.iter();
        let sides =
            affinity.flat_map(|it| [(true, &it.pod_affinity), (false, &it.pod_anti_affinity)]);
        sides.flat_map(|(attracts, terms)| terms.required.iter().map(move |term| (attracts, term)))
    }

    /// Whether it asks anything of other pods.
    pub fn has_pod_rules(&self) -> bool {
        self.pod_terms().next().is_some() || !self.topology_spread_constraints.is_empty()
    }

    /// The terms of the required node affinity.
    pub(crate) fn affinity_terms(&self) -> &[NodeSelectorTerm] {
        let required = || {
            self.affinity
                .as_ref()?
                .node_affinity
                .as_ref()?
                .required
                .as_ref()
        };
        required().map_or(&[], |required| &required.node_selector_terms)
    }

    /// The terms of the required node affinity, which is made if there is none.
    pub(super) fn affinity_terms_mut(&mut self) -> &mut Vec<NodeSelectorTerm> {
        let affinity = self.affinity.get_or_insert_default();
        let node = affinity.node_affinity.get_or_insert_default();
        &mut node.required.get_or_insert_default().node_selector_terms
    }

    /// Replaces the terms of the required node affinity, which goes if there are none.
    pub(super) fn set_affinity_terms(&mut self, terms: Vec<NodeSelectorTerm>) {
        if !terms.is_empty() {
            *self.affinity_terms_mut() = terms;
        } else if let Some(affinity) = &mut self.affinity {
            affinity.node_affinity = None;
            self.affinity.take_if(|rest| **rest == Affinity::default());
        }
    }

    pub(crate) fn has_cpu_of(&self, other: &Self) -> bool {
        self.cpu_model() == other.cpu_model() && self.cpu_features() == other.cpu_features()
    }
}

impl Firmware {
    /// Takes a preference's EFI, unless the VM has chosen its firmware.
    pub(super) fn prefer(&mut self, efi: Option<Efi>) {
        if efi.is_some()
            && self
                .bootloader
                .is_none_or(|own| own.efi.is_none() && own.bios.is_none())
        {
            self.bootloader = Some(Bootloader { efi, bios: None });
        }
    }
}

impl Machine {
    pub(super) fn name(&self) -> Option<&str> {
        stated(&self.r#type)
    }
}

impl From<BTreeMap<String, Option<Quantity>>> for Amounts {
    fn from(mut all: BTreeMap<String, Option<Quantity>>) -> Self {
        let (cpu, memory) = (all.remove("cpu").flatten(), all.remove("memory").flatten());
        let others = all
            .into_iter()
            .filter_map(|(name, amount)| Some((name, amount?)));
        Self {
            cpu,
            memory,
            others: others.collect(),
        }
    }
}
