//! The little of a Kubernetes Node that hostcap needs.

mod interner;
mod obstacle;
mod taint;
mod wire;

use std::sync::{Arc, OnceLock};

pub use interner::NodeInterner;
pub(crate) use obstacle::Obstacle;
use serde::Deserialize;
pub use taint::{Effect, Taint, Toleration, TolerationOperator};

use crate::host::{Arch, Guest, Host, MachineType};
use crate::labels::{self, LabelOptions, Labels, keys};
use crate::quantity::Quantity;

/// Deserializes from a whole Node object. Two are equal unless something relevant changed.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "wire::WireNode")]
pub struct Node {
    pub name: String,
    pub labels: Labels,
    pub allocatable: Allocatable,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    pub ready: bool,
    pub kernel: Option<String>,
    pub boot_id: Option<String>,
    /// The boot ID under which the agent last probed.
    pub probed_boot_id: Option<String>,
    /// KubeVirt's labeller is told to skip the node and the agent has not taken over, so its
    /// labels may have been written by hand.
    pub unverified: bool,
    /// `status.nodeInfo.architecture`, for a Node without the label.
    reported_arch: Arch,
    derived: Derived,
}

/// What the labels say, read at first use or shared by an interner.
#[derive(Clone, Debug, Default)]
struct Derived(OnceLock<Capabilities>);

#[derive(Clone, Debug)]
struct Capabilities {
    guest: Option<Arc<Guest>>,
    machine_types: Option<Arc<[MachineType]>>,
}

impl Capabilities {
    fn of(labels: &Labels) -> Self {
        Self {
            guest: labels::guest_of(labels).map(Arc::new),
            machine_types: labels::machine_types_of(labels),
        }
    }
}

impl PartialEq for Derived {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// `status.allocatable`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Allocatable {
    pub cpu: Quantity,
    pub memory: Quantity,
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
                name if name.starts_with("hugepages-") || name.contains('/') => {
                    allocatable.others.push((name.into(), amount));
                }
                _ => {}
            }
        }
        allocatable.others.sort();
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

    /// The Node that `host` was read from, or the one it would be once the agent labelled it.
    pub fn of_host(host: &Host) -> Arc<Self> {
        if let Some(node) = &host.node {
            return node.clone();
        }
        let options = LabelOptions::default();
        let mut labels = labels::kubevirt_labels(host, host.guest.as_deref(), &options);
        labels.extend(labels::hostcap_labels(host));
        labels.insert(keys::HOSTNAME.to_owned(), host.name.clone());
        if host.arch != Arch::Unknown {
            labels.insert(
                keys::ARCH.to_owned(),
                host.arch.kubernetes_name().to_owned(),
            );
        }
        let mut resources = Vec::new();
        let mut memory = host.memory_bytes.unwrap_or(0);
        for pool in &host.hugepages {
            let bytes = pool.total.unwrap_or(0).saturating_mul(pool.size_bytes);
            let name = format!("hugepages-{}", Quantity::from_bytes(pool.size_bytes));
            resources.push((name, Quantity::from_bytes(bytes)));
            // The kubelet does not count hugepages as allocatable memory.
            memory = memory.saturating_sub(bytes);
        }
        let millis = i64::from(host.topology.online_cpus.unwrap_or(0)) * 1000;
        resources.push(("cpu".to_owned(), Quantity::from_millis(millis)));
        resources.push(("memory".to_owned(), Quantity::from_bytes(memory)));
        Arc::new(Self {
            allocatable: resources.into_iter().collect(),
            kernel: host.kernel.release.clone(),
            ..Self::new(&host.name, labels.into_iter().collect())
        })
    }

    /// The Node that a new host would become, with virt-handler on it if the cluster runs that.
    pub fn joining(host: &Host, cluster_has_virt_handler: bool) -> Self {
        let node = Self::of_host(host);
        let mut labels = node.labels.to_map();
        labels.insert(keys::HOSTNAME.to_owned(), host.name.clone());
        if cluster_has_virt_handler {
            labels.insert(keys::KUBEVIRT.key("schedulable"), "true".to_owned());
        } else {
            labels.retain(|key, _| keys::KUBEVIRT.strip(key) != Some("schedulable"));
        }
        Self {
            allocatable: node.allocatable.clone(),
            ..Self::new(&host.name, labels.into_iter().collect())
        }
    }

    /// The host that this node's labels describe.
    pub fn into_host(self) -> Host {
        labels::host_of(Arc::new(self))
    }

    /// What the labels say that a guest can get. It is read once, so a node with other labels
    /// has to be built anew.
    pub fn guest(&self) -> Option<&Arc<Guest>> {
        self.capabilities().guest.as_ref()
    }

    pub(crate) fn machine_types(&self) -> Option<&Arc<[MachineType]>> {
        self.capabilities().machine_types.as_ref()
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

    /// Whether the agent's labels predate the node's latest boot.
    pub(crate) fn has_stale_labels(&self) -> bool {
        matches!((&self.boot_id, &self.probed_boot_id), (Some(now), Some(then)) if now != then)
    }

    fn capabilities(&self) -> &Capabilities {
        self.derived
            .0
            .get_or_init(|| Capabilities::of(&self.labels))
    }
}
