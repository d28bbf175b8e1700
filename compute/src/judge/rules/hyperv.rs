//! Whether QEMU and KVM can give a guest its Hyper-V enlightenments.

use crate::cpu::Vendor;
use crate::host::Host;
use crate::vm::{Change, Finding, GuestDemands, Remedy, Topic, Verdict};

/// Each enlightenment without its `hv-`, the name under which a host's evidence lists it, and the
/// enlightenments that QEMU refuses it without.
const ENLIGHTENMENTS: [(&str, Option<&str>, &[&str]); 19] = [
    ("crash", Some("base"), &[]),
    ("evmcs", Some("base"), &["vapic"]),
    ("frequencies", Some("frequencies"), &[]),
    ("ipi", Some("ipi"), &["vpindex"]),
    ("reenlightenment", Some("reenlightenment"), &[]),
    ("relaxed", Some("base"), &[]),
    ("reset", Some("reset"), &[]),
    ("runtime", Some("runtime"), &[]),
    ("spinlocks", Some("base"), &[]),
    ("stimer", Some("synictimer"), &["synic", "time"]),
    ("stimer-direct", None, &["stimer"]),
    ("syndbg", None, &["synic", "relaxed"]),
    ("synic", Some("synic"), &["vpindex"]),
    ("time", Some("time"), &[]),
    ("tlbflush", Some("tlbflush"), &["vpindex"]),
    ("tlbflush-direct", None, &["vapic"]),
    ("tlbflush-ext", None, &["tlbflush"]),
    ("vapic", Some("base"), &[]),
    ("vpindex", Some("vpindex"), &[]),
];

/// Checks the enlightenments that the definition turns on. Like hosts have the same.
pub(in crate::judge) fn check(demands: &GuestDemands, host: &Host, verdict: &mut Verdict) {
    let flags = demands.stack.paravirtual.iter();
    let wanted: Vec<_> = flags.filter_map(|flag| flag.strip_prefix("hv-")).collect();
    let offered = host.guest.as_ref().and_then(|guest| guest.hyperv.as_ref());
    let set = |name: &str, on| {
        let name = name.to_owned();
        demands.remedy(Change::Hyperv { name, on })
    };
    let mut unchecked = Vec::new();
    for &name in &wanted {
        let known = ENLIGHTENMENTS.iter().find(|(known, ..)| *known == name);
        let (listed_as, needs) = known.map_or((None, &[][..]), |(_, listed_as, needs)| {
            (*listed_as, *needs)
        });
        for need in needs.iter().filter(|need| !wanted.contains(need)) {
            let message = format!("QEMU refuses hv-{name} without hv-{need}");
            verdict.block(Finding::new(Topic::Definition, message, set(need, true)));
        }
        if name == "evmcs" {
            let is_intel = host.vendor().map(|vendor| *vendor == Vendor::Intel);
            verdict.need(
                Topic::Features,
                is_intel,
                "an Intel CPU, which hv-evmcs needs",
                set(name, false),
            );
        }
        match offered.zip(listed_as) {
            Some((offered, listed_as)) if offered.contains(listed_as) => {}
            Some(_) => {
                let remedy = Remedy::from("update the host's kernel").or(set(name, false));
                verdict.need(
                    Topic::Features,
                    Some(false),
                    format_args!("hv-{name}"),
                    remedy,
                );
            }
            None => unchecked.push(format!("hv-{name}")),
        }
    }
    if !unchecked.is_empty() {
        let message = "whether the host's KVM has the Hyper-V features that the VM uses";
        let remedy = if offered.is_some() {
            "look for them under <hyperv> in the host's `virsh domcapabilities`, or start the VM there once"
        } else {
            demands.platform.gather_evidence
        };
        let gap = Finding::new(Topic::Evidence, message, remedy);
        verdict.add_not_checked(unchecked.into_iter().fold(gap, Finding::about));
    }
}
