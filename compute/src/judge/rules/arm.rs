//! What two arm64 hosts must have in common for a guest to move.
//!
//! A guest has its host's CPU. A migration writes the guest's ID registers to the target, whose KVM
//! refuses values that it cannot honour.

use std::collections::BTreeSet;

use crate::host::Host;
use crate::host::{ArmKvm, RegisterValue};
use crate::vm::{Finding, Topic, Verdict};

/// The registers that name a CPU's design and revision. QEMU cannot change them.
const IDENTITY: [&str; 3] = ["AIDR_EL1", "MIDR_EL1", "REVIDR_EL1"];
const SAME_CPU: &str = "use a host with the same CPU, or move the VM while it is stopped";

/// Compares what the KVM of two arm64 hosts gives a guest. Returns false, and says what that leaves
/// unchecked, if that is not known of both.
pub(in crate::judge) fn compare_kvm(from: &Host, to: &Host, verdict: &mut Verdict) -> bool {
    let [Some(source), Some(target)] = [from, to].map(|host| host.arm_kvm.as_deref()) else {
        verdict.add_not_checked(Finding::new(
            Topic::Model,
            "the ID registers, SVE and the GIC: they need KVM's answers of both hosts",
            "capture both hosts with `hostcap probe -o json`",
        ));
        return false;
    };
    compare_registers(source, target, verdict);
    let mut block = |topic, message: String| verdict.block(Finding::new(topic, message, SAME_CPU));
    if source.sve_vector_bits != target.sve_vector_bits {
        let [ours, theirs] = [source, target].map(|host| host.describe_sve());
        block(
            Topic::Features,
            format!("the guest has {ours}, and the host gives {theirs}"),
        );
    }
    // A guest gets the newest GIC of its host, unless its definition names one.
    if let Some(gic) = source
        .gic_versions
        .last()
        .filter(|gic| !target.gic_versions.contains(gic))
    {
        block(Topic::Model, format!("the host's KVM has no GICv{gic}"));
    }
    let (ours, theirs) = (source.physical_address_bits, target.physical_address_bits);
    if ours > theirs {
        block(
            Topic::AddressWidth,
            format!("the guest has {ours} physical address bits and the host {theirs}"),
        );
    }
    let (ours, theirs) = (source.timer_frequency_hz, target.timer_frequency_hz);
    if ours != theirs {
        block(
            Topic::Tsc,
            format!(
                "the guest's timer runs at {ours} Hz and the host's at {theirs} Hz (CNTFRQ_EL0)"
            ),
        );
    }
    if from
        .kernel_series()
        .zip(to.kernel_series())
        .is_some_and(|(ours, theirs)| ours != theirs)
    {
        verdict.add_not_checked(Finding::new(
            Topic::Kernel,
            "whether the host's KVM has every register that the source's saves: the kernels differ",
            "run one kernel series on both hosts",
        ));
    }
    true
}

fn compare_registers(source: &ArmKvm, target: &ArmKvm, verdict: &mut Verdict) {
    let names: BTreeSet<_> = source
        .registers
        .keys()
        .chain(target.registers.keys())
        .collect();
    let (mut differences, mut may_be_lowered) = (Vec::new(), true);
    for name in names {
        let [ours, theirs] =
            [source, target].map(|host| host.registers.get(name).copied().unwrap_or_default());
        if ours != theirs {
            differences.push(format!("{name} ({ours} to {theirs})"));
            may_be_lowered &= !IDENTITY.contains(&name.as_str()) && is_at_most(ours, theirs);
        }
    }
    if differences.is_empty() {
        return;
    }
    let differences = differences.join(", ");
    if may_be_lowered {
        // From Linux 6.7 KVM lets QEMU lower many fields of the feature registers, but not all.
        verdict.add_unknown(Finding::new(
            Topic::Model,
            format!("the host gives guests more, and its KVM may not be able to hide that: {differences}"),
            "run one kernel and firmware on both hosts, or try the move with a spare VM",
        ));
    } else {
        let message = format!("the host gives guests other ID registers: {differences}");
        verdict.block(Finding::new(Topic::Model, message, SAME_CPU));
    }
}

/// Each four bits of a feature register are the level of one feature. In the signed fields 0xf means
/// that the feature is absent, so a change to 0xf is never taken for a gain.
fn is_at_most(source: RegisterValue, target: RegisterValue) -> bool {
    (0..16).all(|field| {
        let [ours, theirs] = [source, target].map(|value| value.0 >> (4 * field) & 0xf);
        ours == theirs || (ours < theirs && theirs != 0xf)
    })
}
