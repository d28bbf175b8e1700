//! The little of a Kubernetes Node that hostcap needs.

mod decode;
pub mod keys;
mod obstacle;
mod sharing;
mod wire;

use std::sync::Arc;

pub(crate) use obstacle::Obstacle;
use serde::Deserialize;

use crate::cpu::{Arch, Cpu, HypervisorCaps, MachineType};
use crate::k8s::{self, LabelMeaning, Labels, Quantity};

/// Deserializes from a whole Node object. Two are equal unless something relevant changed.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "wire::WireNode")]
pub struct Node {
    /// The Node's name.
    pub name: String,
    /// All its labels.
    pub labels: Labels,
    /// What pods may request of it in all.
    pub allocatable: Allocatable,
    /// Its taints.
    pub taints: Vec<k8s::Taint>,
    /// `spec.unschedulable`.
    pub cordoned: bool,
    /// Its `Ready` condition is true.
    pub ready: bool,
    /// The kernel release that the kubelet reports.
    pub kernel: Option<String>,
    /// The boot ID that the kubelet reports.
    pub boot_id: Option<String>,
    /// The boot ID under which the agent last probed.
    pub probed_boot_id: Option<String>,
    /// KubeVirt's labeller is told to skip the node and the agent has not taken over, so its
    /// labels may have been written by hand.
    pub unverified: bool,
    /// `status.nodeInfo.architecture`, for a Node without the label.
    reported_arch: Arch,
    /// For the Node that a capture would be, if no hypervisor was asked: the capture's silicon.
    pub(crate) silicon_alone: Option<Arc<Cpu>>,
}

/// `status.allocatable`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Allocatable {
    /// In CPUs.
    pub cpu: Quantity,
    /// In bytes, without hugepages.
    pub memory: Quantity,
    /// How many pods the node takes; `None` if it does not say.
    pub(crate) pods: Option<u64>,
    /// In bytes; `None` if the node does not say.
    pub(crate) ephemeral_storage: Option<u64>,
    /// Hugepages and device plugins' resources, sorted by name.
    others: Vec<(Arc<str>, Quantity)>,
}

impl Allocatable {
    /// Hugepages and device plugins' resources.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Quantity)> {
        self.others.iter().map(|(name, amount)| (&**name, *amount))
    }

    /// The amount of any resource; zero if the node has none.
    pub fn get(&self, resource: &str) -> Quantity {
        match resource {
            "cpu" => self.cpu,
            "memory" => self.memory,
            _ => (self.iter().find(|(name, _)| *name == resource))
                .map_or_else(Quantity::default, |(_, amount)| amount),
        }
    }
}

impl<S: AsRef<str>> FromIterator<(S, Quantity)> for Allocatable {
    fn from_iter<I: IntoIterator<Item = (S, Quantity)>>(resources: I) -> Self {
        let mut allocatable = Self::default();
        for (name, amount) in resources {
            match name.as_ref() {
                "cpu" => allocatable.cpu = amount,
                "memory" => allocatable.memory = amount,
                "pods" => allocatable.pods = u64::try_from(amount.units()).ok(),
                "ephemeral-storage" => {
                    allocatable.ephemeral_storage = u64::try_from(amount.units()).ok();
                }
                name if name.starts_with("hugepages-") || name.contains('/') => {
                    allocatable.others.push((name.into(), amount));
                }
                _ => {}
            }
        }
        allocatable.others.sort_unstable();
        allocatable.others.shrink_to_fit();
        allocatable
    }
}

impl Node {
    /// A ready node with nothing but these labels.
    pub fn new(name: impl Into<String>, labels: Labels) -> Self {
        Self {
            name: name.into(),
            labels,
            ready: true,
            ..Self::default()
        }
    }

    /// What the labels say that a guest can get.
    pub fn guest(&self) -> Option<&Arc<HypervisorCaps>> {
        self.meaning().guest.as_ref()
    }

    pub(crate) fn machine_types(&self) -> Option<&Arc<[MachineType]>> {
        self.meaning().machine_types.as_ref()
    }

    fn meaning(&self) -> &LabelMeaning {
        let lazy = self.labels.meaning.0.get_or_init(Arc::default);
        lazy.decoded.get_or_init(|| LabelMeaning {
            guest: decode::guest_of(&self.labels).map(Arc::new),
            machine_types: decode::machine_types_of(&self.labels),
        })
    }

    pub(crate) fn arch(&self) -> Arch {
        let labelled = self.labels.get(keys::ARCH);
        labelled.map_or_else(|| self.reported_arch.clone(), Arch::from)
    }

    /// Whether virt-handler has marked the node, with any value.
    pub fn has_virt_handler(&self) -> bool {
        keys::KUBEVIRT.get(&self.labels, "schedulable").is_some()
    }

    /// Whether the node counts as a virtualization host, given whether any node of its cluster
    /// [has virt-handler](Self::has_virt_handler).
    pub fn takes_part(&self, cluster_has_virt_handler: bool) -> bool {
        if cluster_has_virt_handler {
            return self.has_virt_handler();
        }
        let prefixes = [keys::CPU_FEATURE, keys::CPU_MODEL].into_iter();
        let mut spellings = prefixes.flat_map(keys::Prefix::spellings);
        self.labels.get_under(keys::HOSTCAP, "kvm") == Some("true")
            || spellings.any(|prefix| self.labels.family(prefix).is_some())
    }

    /// Whether its CPU labels are in Deckhouse's spelling.
    pub(crate) fn has_deckhouse_labels(&self) -> bool {
        [keys::CPU_FEATURE, keys::CPU_MODEL]
            .iter()
            .any(|family| self.labels.family(family.deckhouse).is_some())
    }

    /// Whether the agent's labels predate the node's latest boot.
    pub(crate) fn has_stale_labels(&self) -> bool {
        matches!((&self.boot_id, &self.probed_boot_id), (Some(now), Some(then)) if now != then)
    }
}
