//! The flags that protect a guest from attacks on speculative execution.

use super::{FeatureSet, Vendor};

/// A flag that a guest needs to defend against speculative execution, or to know that it need not.
pub(crate) fn is_mitigation(feature: &str) -> bool {
    protects_against(feature).is_some()
}

/// The mitigations among `features` that a guest defends itself with. The other flags only tell it
/// that a defence is not needed, so without them it is slower and no less safe.
pub(crate) fn defences(features: &FeatureSet) -> FeatureSet {
    let is_hint = |flag: &str| {
        flag.ends_with("-no") || matches!(flag, "skip-l1dfl-vmentry" | "stibp-always-on")
    };
    features.filtered(|flag| is_mitigation(flag) && !is_hint(flag))
}

/// Whether a guest with `features` has the barrier against Spectre v2, in either vendor's spelling.
pub(crate) fn has_spectre_v2_defence(features: &FeatureSet) -> bool {
    features.contains("spec-ctrl") || features.contains("ibpb")
}

/// Whether a microcode and kernel update can give the mitigation `flag` to a CPU of this vendor
/// that has `features`.
pub fn is_patchable_on(flag: &str, vendor: Option<&Vendor>, features: &FeatureSet) -> bool {
    // A feature that came with a generation stands for that generation.
    let since = match (vendor, flag) {
        // Intel's microcode for MDS begins with Sandy Bridge, and the rest with Nehalem.
        (Some(Vendor::Intel), "md-clear") => "avx",
        // KVM offers AMD's spellings of these on Intel too.
        (Some(Vendor::Intel), "amd-ssbd" | "amd-stibp" | "ibpb" | "ibrs") => "sse4.2",
        (Some(Vendor::Intel), "flush-l1d" | "spec-ctrl" | "ssbd" | "stibp") => "sse4.2",
        // Bulldozer, Zen 2 and Zen 3.
        (Some(Vendor::Amd | Vendor::Hygon), "ibpb" | "virt-ssbd") => "avx",
        (Some(Vendor::Amd), "amd-ssbd" | "amd-stibp" | "ibrs" | "spec-ctrl" | "ssbd" | "stibp") => {
            "clwb"
        }
        (Some(Vendor::Amd), "ibpb-brtype" | "verw-clear") => "vaes",
        _ => return false,
    };
    features.contains(since)
}

/// What a mitigation flag protects against, by the name that advisories use; `None` for any other
/// feature. A flag that ends in `-no` tells the guest that the CPU does not have that flaw.
///
/// ```
/// use hostcap_compute::cpu::protects_against;
///
/// assert_eq!(protects_against("ssbd"), Some("Speculative Store Bypass (Spectre v4)"));
/// assert_eq!(protects_against("avx2"), None);
/// ```
pub fn protects_against(feature: &str) -> Option<&'static str> {
    Some(match feature {
        "amd-stibp" | "auto-ibrs" | "ibpb" | "ibrs" | "ibrs-all" | "spec-ctrl" | "stibp"
        | "stibp-always-on" => "Branch Target Injection (Spectre v2)",
        "amd-no-ssb" | "amd-ssbd" | "ssb-no" | "ssbd" | "virt-ssbd" => {
            "Speculative Store Bypass (Spectre v4)"
        }
        "amd-psfd" | "intel-psfd" => "Predictive Store Forwarding",
        "bhi-ctrl" | "bhi-no" | "ipred-ctrl" | "rrsba-ctrl" => "Branch History Injection",
        "eraps" | "ibpb-brtype" | "sbpb" | "srso-no" | "srso-user-kernel-no" => {
            "Speculative Return Stack Overflow (Inception)"
        }
        "fb-clear" | "fbsdp-no" | "psdp-no" | "sbdr-ssdp-no" => "Processor MMIO Stale Data",
        "flush-l1d" | "skip-l1dfl-vmentry" => "L1 Terminal Fault (Foreshadow)",
        "gds-no" => "Gather Data Sampling (Downfall)",
        "its-no" => "Indirect Target Selection",
        "mcdt-no" => "MXCSR-dependent timing",
        "md-clear" | "mds-no" => "Microarchitectural Data Sampling (ZombieLoad)",
        "pbrsb-no" => "Post-barrier Return Stack Buffer predictions",
        "pschange-mc-no" => "iTLB multihit",
        "rdctl-no" => "Meltdown",
        "rfds-clear" | "rfds-no" => "Register File Data Sampling",
        "taa-no" => "TSX Asynchronous Abort",
        "tsa-l1-no" | "tsa-sq-no" | "verw-clear" => "Transient Scheduler Attacks",
        other if other.ends_with("-no") => "another flaw of speculative execution",
        _ => return None,
    })
}
