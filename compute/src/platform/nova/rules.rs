//! Nova's own rules, and its words for remedies.

use crate::cpu::{Component, FeatureSet};
use crate::vm::{Change, Platform};

pub(super) const NOVA: Platform = Platform {
    name: "Nova",
    scales_tsc_up: true,
    fixes_tsc: false,
    enforces_cpu: false,
    uses_libvirt: true,
    components: &[Component::Qemu, Component::Libvirt],
    cold_start: "run `openstack server reboot --hard`",
    default_machine_type: Some("pc"),
    word,
    ..Platform::QEMU
};

fn word(change: &Change) -> String {
    let flags = |set: &FeatureSet, sign: char| {
        let flags = Change::list(set, ",", |name| format!("{sign}{name}"));
        format!("add `{flags}` to cpu_model_extra_flags")
    };
    match change {
        Change::CommonModel => "set what `hostcap baseline -o nova` prints in nova.conf".to_owned(),
        Change::FeaturesOn(set) => flags(set, '+'),
        Change::FeaturesOff(set) => flags(set, '-'),
        Change::AddressBits(bits) => {
            format!(
                "set hw:maxphysaddr_mode=emulate and hw:maxphysaddr_bits={bits} on flavors, which needs Nova 29"
            )
        }
        Change::FreeTsc => {
            "take invtsc out of cpu_model_extra_flags, as Nova cannot fix the TSC frequency"
                .to_owned()
        }
        Change::MachineType => {
            "set hw_machine_type to the machine type that `hostcap baseline` finds".to_owned()
        }
        Change::SmallerSize => "choose a smaller flavor".to_owned(),
        Change::Hyperv { .. } => {
            "change the image's os_type, from which Nova takes Hyper-V features".to_owned()
        }
        Change::RemoveSelector(_)
        | Change::WidenAffinity
        | Change::Tolerate(_)
        | Change::TscFrequency(_) => (Platform::QEMU.word)(change),
    }
}
