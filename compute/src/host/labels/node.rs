//! The Node that a host would be, and the host that a Node describes.

use std::sync::Arc;

use super::{LabelOptions, hostcap_labels, kubevirt_labels};
use crate::cpu::Arch;
use crate::host::Host;
use crate::k8s::Quantity;
use crate::k8s::node::{Node, keys};

impl Node {
    /// The Node that `host` was read from, or the one it would be once the agent labelled it.
    pub fn of_host(host: &Host) -> Arc<Self> {
        if let Some(node) = &host.node {
            return node.clone();
        }
        let options = LabelOptions::default();
        let mut labels = kubevirt_labels(host, host.guest.as_deref(), &options);
        labels.extend(hostcap_labels(host));
        labels.insert(keys::HOSTNAME.to_owned(), host.name.clone());
        if host.arch != Arch::Unknown {
            labels.insert(keys::ARCH.into(), host.arch.kubernetes_name().into());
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
        let mut node = Self::new(&host.name, labels.into_iter().collect());
        node.allocatable = resources.into_iter().collect();
        node.kernel.clone_from(&host.kernel.release);
        node.silicon_alone = host.guest.is_none().then(|| host.cpu.clone());
        Arc::new(node)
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
        let mut joined = Self::new(&host.name, labels.into_iter().collect());
        joined.allocatable = node.allocatable.clone();
        joined.silicon_alone.clone_from(&node.silicon_alone);
        joined
    }

    /// The host that this node's labels describe.
    pub fn into_host(self) -> Host {
        Host::of_node(Arc::new(self))
    }
}
