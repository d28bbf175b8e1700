//! KubeVirt's own rules, and its words for remedies.

use crate::cpu::{Component, FeatureSet};
use crate::vm::{Change, Platform};

pub(super) const KUBEVIRT: Platform = Platform {
    name: "KubeVirt",
    // virt-controller labels a node for a frequency only if the node's own is no lower.
    scales_tsc_up: false,
    fixes_tsc: true,
    enforces_cpu: false,
    uses_libvirt: true,
    components: &[Component::Qemu, Component::Libvirt],
    runs_host_stack: false,
    allocates_hugepages: false,
    limits_vcpus: false,
    tags_vlans_on_uplinks: false,
    default_machine_type: None,
    gather_evidence: "run `hostcap agent` on the node, or give its `hostcap probe -o json` beside the Nodes",
    cold_start: "restart the VM with `virtctl restart`",
    word,
};

fn word(change: &Change) -> String {
    let features = |set: &FeatureSet, policy: &str| {
        let entries = Change::list(set, ", ", |name| {
            format!("{{name: {name}, policy: {policy}}}")
        });
        format!("add `{entries}` to domain.cpu.features")
    };
    match change {
        Change::CommonModel => "set domain.cpu as `hostcap baseline -o kubevirt` prints it, or give the VM a class".to_owned(),
        Change::FeaturesOn(set) => features(set, "require"),
        Change::FeaturesOff(set) => features(set, "disable"),
        Change::AddressBits(_) => {
            "keep the VM on nodes of one width with a nodeSelector on hostcap.io/physical-address-bits, as KubeVirt cannot pin it".to_owned()
        }
        Change::TscFrequency(hz) => {
            format!("set developerConfiguration.minimumClusterTSCFrequency in the KubeVirt object to {hz}")
        }
        Change::FreeTsc => {
            "take invtsc out of domain.cpu.features, and set domain.features.hyperv.reenlightenment.enabled to false".to_owned()
        }
        Change::MachineType => "set domain.machine.type to one that every node has".to_owned(),
        Change::Hyperv { name, on } => format!("set domain.features.hyperv.{name}.enabled to {on}"),
        Change::SmallerSize => "lower the VM's CPU and memory, or choose a smaller instancetype".to_owned(),
        Change::RemoveSelector(_) | Change::WidenAffinity | Change::Tolerate(_) => (Platform::QEMU.word)(change),
    }
}
