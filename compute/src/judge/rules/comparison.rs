//! Stacks that compare a guest's CPU with its host's more loosely or more strictly than QEMU's
//! `enforce` does.

use super::cpu::ALWAYS_ACCEPTED;
use super::names::Names;
use crate::cpu::catalog::Catalog;
use crate::cpu::{FeatureSet, Stack, Vendor};
use crate::host::{Fact, Host, Source};
use crate::vm::{Change, Finding, GuestCpu, GuestDemands, SiliconRule, Topic, Verdict};

/// The most address bits that AMD's memory encryption is known to take from the kernel's count.
const BITS_TAKEN_BY_SME: u8 = 6;

impl GuestDemands {
    /// Takes out of `cpu` what the host does not offer and no comparison insists on, and returns it.
    pub(in crate::judge) fn drop_unenforced(
        &self,
        catalog: &Catalog,
        host: &Host,
        cpu: &mut GuestCpu,
    ) -> FeatureSet {
        let (Some(enforced), Some(offer)) = (&self.stack.comparison.enforced, host.offer()) else {
            return FeatureSet::new();
        };
        // A name that no catalogued release has is an error of its own, not a missing feature.
        let features = cpu.features(catalog);
        let mut wanted: FeatureSet = features
            .iter()
            .filter(|name| catalog.feature(name).is_some())
            .collect();
        let listing = host.guest.as_ref().zip(cpu.model.as_ref());
        if let Some(blockers) = listing.and_then(|(guest, model)| guest.unusable_models.get(model))
        {
            wanted |= &(blockers - &cpu.disable);
        }
        let dropped = wanted - enforced - offer.features - &FeatureSet::from_iter(ALWAYS_ACCEPTED);
        cpu.require -= &dropped;
        cpu.disable |= &dropped;
        dropped
    }
}

/// Warns of what a guest starts without, as far as the evidence shows that the host lacks it.
pub(in crate::judge) fn warn_of_dropped(names: &Names, dropped: FeatureSet, verdict: &mut Verdict) {
    let possible = names
        .host
        .offer()
        .map(|offer| offer.possible(names.catalog));
    let dropped = dropped - &possible.unwrap_or_default();
    if !dropped.is_empty() {
        let message = "it starts without features that the host lacks, as nothing enforces them";
        let remedy = names.demands.remedy_without(names.catalog, &dropped);
        verdict.warn(Finding::new(Topic::Features, message, remedy).naming(dropped));
    }
}

/// Checks the comparisons that read the host's own CPU, in which like hosts can differ.
pub(in crate::judge) fn check_host(names: &Names, host: &Host, verdict: &mut Verdict) {
    let comparison = &names.demands.stack.comparison;
    if let (Some(at_most), Some(offer)) = (&comparison.at_most, host.offer()) {
        let extra = (offer.features | &host.cpu.features) - at_most;
        if !extra.is_empty() {
            let message = "the VM asks for a strict match, and the host has more features";
            verdict.block(
                Finding::new(Topic::Features, message, "set match='exact' in <cpu>").naming(extra),
            );
        }
    }
    for rule in &comparison.silicon {
        check_silicon(names, rule, host, verdict);
    }
    check_kernel_width(names.demands, host, verdict);
}

fn check_silicon(names: &Names, rule: &SiliconRule, host: &Host, verdict: &mut Verdict) {
    let component = rule.component;
    let release = names
        .release(component)
        .or(Stack::DEFAULT.release(component));
    let applies = rule
        .until
        .map_or(Some(true), |until| Some(release?.major <= until.major));
    if applies == Some(false) {
        return;
    }
    let program = rule
        .until
        .map_or(component.to_string(), |until| component.titled(until));
    let silicon = &host.cpu;
    let lacking = if silicon.features.is_empty() {
        let message = format!(
            "{program}'s comparison with the host's own CPU: only what KVM offers is known"
        );
        verdict.add_not_checked(Finding::new(
            Topic::Evidence,
            message,
            names.demands.platform.gather_evidence,
        ));
        let is_intel = host.vendor() == Some(&Vendor::Intel);
        &rule.features & &is_intel.then_some("svm").into_iter().collect()
    } else {
        &rule.features - &silicon.features - &silicon.unknown
    };
    if lacking.is_empty() {
        return;
    }
    let message = format!("{program} compares with the host's own CPU, which lacks features");
    let without = || names.demands.remedy_without(names.catalog, &lacking);
    let remedy = rule.workaround.map_or_else(without, Into::into);
    let finding = Finding::new(Topic::Features, message, remedy).naming(lacking);
    if applies.is_some() {
        verdict.block(finding);
    } else {
        verdict.add_unknown(finding);
    }
}

/// libvirt holds a pinned width to that of `/proc/cpuinfo`, which AMD's memory encryption lowers.
fn check_kernel_width(demands: &GuestDemands, host: &Host, verdict: &mut Verdict) {
    let is_compared = demands.platform.uses_libvirt && !demands.stack.comparison.is_given_to_qemu;
    let pinned = demands.cpu.physical_address_bits.filter(|_| is_compared);
    let (Some(pinned), Some(width)) = (pinned, host.cpu.physical_address_bits) else {
        return;
    };
    let may_be_lowered = host.sev.cpu.sev == Fact::Present && host.sources.contains(&Source::Cpuid);
    if width < pinned && host.physical_address_bits() >= Some(pinned) {
        verdict.block(Finding::new(
            Topic::AddressWidth,
            format!("the guest has {pinned} physical address bits, and libvirt allows only the {width} that the host's kernel shows"),
            demands.remedy(Change::AddressBits(width)),
        ));
    } else if may_be_lowered && pinned.saturating_add(BITS_TAKEN_BY_SME) > width {
        verdict.add_not_checked(Finding::new(
            Topic::AddressWidth,
            "the address width that libvirt allows: with memory encryption on, it is below the CPU's",
            "compare the pinned width with `address sizes` in the host's /proc/cpuinfo",
        ));
    }
}
