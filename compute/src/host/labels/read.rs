//! A Node's labels, read back into a host.

use std::sync::Arc;

use itertools::Itertools;

use crate::cpu::{Arch, Cpu, HypervisorCaps, Tsc};
use crate::host::{Devices, Fact, Host, Hugepages, Source};
use crate::k8s::node::Node;
use crate::k8s::node::keys::{self, HOSTCAP, KUBEVIRT};
use crate::k8s::{Labels, Quantity, Resource};

impl Host {
    /// The host that a Node's labels describe. It shares the Node rather than copying it.
    pub fn of_node(node: Arc<Node>) -> Self {
        let labels = &node.labels;
        let guest = node.guest().cloned();
        let own = |name| match labels.get_under(HOSTCAP, name) {
            Some("true") => Fact::Present,
            Some("false") => Fact::Absent,
            _ => Fact::Unknown,
        };
        // KubeVirt's labeller leaves out what does not hold.
        let labelled = |name| match KUBEVIRT.get(labels, name) {
            Some(value) => (value != "false").into(),
            None if own(name) != Fact::Unknown => own(name),
            None if guest.is_some() => Fact::Absent,
            None => Fact::Unknown,
        };
        let mut host = Host {
            name: node.name.clone(),
            arch: match (node.arch(), &guest) {
                (Arch::Unknown, Some(guest)) => arch_of(guest),
                (arch, _) => arch,
            },
            sources: [Source::NodeLabels].into(),
            cpu: Arc::new(Cpu {
                vendor: guest.as_ref().and_then(|guest| guest.vendor.clone()),
                ..Cpu::default()
            }),
            tsc: tsc_of(labels),
            machine_types: node.machine_types().cloned(),
            hugepages: hugepages_of(&node),
            tdx: labelled("tdx"),
            secure_execution: labelled("s390-pv"),
            devices: own("iommu").known().map(|iommu| {
                Box::new(Devices {
                    iommu: iommu.into(),
                    ..Devices::default()
                })
            }),
            ..Host::default()
        };
        host.kernel.release.clone_from(&node.kernel);
        host.kernel.boot_id.clone_from(&node.boot_id);
        host.kernel.realtime = labelled("realtime");
        host.kvm.device = own("kvm");
        host.kvm.nested = own("nested");
        host.kvm.virtualized = own("virtualized");
        host.sev.sev = labelled("sev");
        host.sev.es = labelled("sev-es");
        host.sev.snp = labelled("sev-snp");
        host.ksm.available = own("ksm");
        host.cpu_manager = match crate::k8s::node::keys::cpu_manager(labels) {
            Some(value) => (value == "true").into(),
            None => Fact::Unknown,
        };
        host.guest = guest;
        host.node = Some(node);
        host
    }
}

/// For Nodes without the usual architecture label. KubeVirt labels CPUs only on these two.
fn arch_of(guest: &HypervisorCaps) -> Arch {
    let is_ibm = guest.vendor.as_ref().is_some_and(|v| v.as_str() == "IBM");
    if is_ibm { Arch::S390x } else { Arch::X86_64 }
}

fn tsc_of(labels: &Labels) -> Option<Tsc> {
    Some(Tsc {
        frequency_hz: keys::CPU_TIMER.get(labels, "tsc-frequency")?.parse().ok()?,
        scalable: keys::CPU_TIMER.get(labels, "tsc-scalable") == Some("true"),
    })
}

fn hugepages_of(node: &Node) -> Vec<Hugepages> {
    let pool = |(resource, amount): (&str, Quantity)| {
        let Resource::Hugepages(Some(size_bytes)) = Resource::named(resource) else {
            return None;
        };
        Some(Hugepages {
            size_bytes,
            total: u64::try_from(amount.units()).ok()?.checked_div(size_bytes),
            free: None,
        })
    };
    let pools = node.allocatable.iter().filter_map(pool);
    pools.sorted_by_key(|pool| pool.size_bytes).collect()
}
