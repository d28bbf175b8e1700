//! libvirt's own rules, and its words for remedies.

use crate::cpu::{Component, FeatureSet};
use crate::vm::{Change, Platform};

pub(crate) const LIBVIRT: Platform = Platform {
    name: "libvirt",
    scales_tsc_up: true,
    fixes_tsc: true,
    enforces_cpu: false,
    uses_libvirt: true,
    components: &[Component::Qemu, Component::Libvirt],
    runs_host_stack: true,
    allocates_hugepages: false,
    limits_vcpus: false,
    tags_vlans_on_uplinks: false,
    default_machine_type: Some("pc"),
    gather_evidence: Platform::QEMU.gather_evidence,
    cold_start: "run `virsh shutdown` and then `virsh start`",
    word,
};

fn word(change: &Change) -> String {
    let features = |set: &FeatureSet, policy: &str| {
        let elements = Change::list(set, "", |name| {
            format!("<feature policy='{policy}' name='{name}'/>")
        });
        format!("add `{elements}` to <cpu>")
    };
    match change {
        Change::CommonModel => {
            "replace <cpu> with what `hostcap baseline -o libvirt` prints".to_owned()
        }
        Change::FeaturesOn(set) => features(set, "require"),
        Change::FeaturesOff(set) => features(set, "disable"),
        Change::AddressBits(bits) => {
            format!("add `<maxphysaddr mode='emulate' bits='{bits}'/>` to <cpu>")
        }
        Change::TscFrequency(hz) => format!("set `<timer name='tsc' frequency='{hz}'/>` in <clock>"),
        Change::FreeTsc => {
            "disable invtsc in <cpu>, and remove <reenlightenment> and the frequency of the tsc <timer>".to_owned()
        }
        Change::MachineType => {
            "set `<type machine=…>` to the machine type that `hostcap baseline` finds".to_owned()
        }
        Change::Hyperv { name, on } if name == "time" => {
            format!(
                "set `<timer name='hypervclock' present='{}'/>` in <clock>",
                if *on { "yes" } else { "no" }
            )
        }
        Change::Hyperv { name, on } => format!(
            "set `<{name} state='{}'/>` in <hyperv>",
            if *on { "on" } else { "off" }
        ),
        Change::SmallerSize => "lower <memory> or <vcpu>".to_owned(),
        Change::RemoveSelector(_) | Change::WidenAffinity | Change::Tolerate(_) => (Platform::QEMU.word)(change),
    }
}
