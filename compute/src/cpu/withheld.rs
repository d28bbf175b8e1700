//! Features that a CPU reports but that KVM or Linux keeps from its guests.
//!
//! `docs/contributing/testing.md` measures these lists against KVM's answers on real CPUs.

use std::fmt;

use super::{Cpu, FeatureSet, Vendor};

/// Why a guest may not get a feature that the silicon has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Withheld {
    /// The bit describes the host's own hardware, and no KVM passes it on.
    HostOnly,
    /// KVM withholds it on this vendor's CPUs.
    OnVendor,
    /// KVM withholds it on most kernels, or on all but the newest.
    ByKvm,
    /// Current Linux hides `xsaves` on Zen 1 and Zen 2, for AMD's erratum 1386.
    XsavesErratum,
    /// Current Linux hides `rdseed` on Zen 5 until the microcode is updated.
    RdseedErratum,
}

const HOST_ONLY: [&str; 28] = [
    "acpi",
    "avic",
    "cid",
    "core-capability",
    "dca",
    "decodeassists",
    "ds_cpl",
    "est",
    "extapic",
    "ia64",
    "ibs",
    "lwp",
    "monitor",
    "nodeid_msr",
    "pbe",
    "pcommit",
    "perfctr_nb",
    "pks",
    "pn",
    "skinit",
    "smx",
    "split-lock-detect",
    "svm-lock",
    "tce",
    "tm",
    "tm2",
    "wdt",
    "xtpr",
];

const BY_KVM: [&str; 5] = ["fred", "intel-pt-lip", "sgxlc", "taa-no", "wrmsrns"];

/// The first microcode of each Zen 5 CPU with which Linux shows `rdseed`. All but the last byte of
/// a revision names the CPU.
const RDSEED_FIXES: [u64; 9] = [
    0x0b00_215a,
    0x0b00_8121,
    0x0b10_1054,
    0x0b20_4037,
    0x0b40_4035,
    0x0b40_4108,
    0x0b60_0037,
    0x0b60_8038,
    0x0b70_0037,
];

impl Withheld {
    /// Why a guest may not get `feature` on a CPU of `vendor` that has `features`. Node labels and
    /// domain capabilities give no `family`; the features then tell the Zen generations apart.
    pub fn of(
        feature: &str,
        vendor: Option<&Vendor>,
        family: Option<u32>,
        features: &FeatureSet,
    ) -> Option<Self> {
        let is_amd = matches!(vendor, Some(Vendor::Amd | Vendor::Hygon));
        let is_zen_1_or_2 = || match family {
            Some(family) => matches!(family, 0x17 | 0x18),
            None => !["invpcid", "pku", "vaes"]
                .iter()
                .any(|f| features.contains(f)),
        };
        let is_zen_5 = || match family {
            Some(family) => family == 0x1a,
            None => features.contains("avx512-vp2intersect"),
        };
        Some(match feature {
            "xsaves" if is_amd && is_zen_1_or_2() => Self::XsavesErratum,
            "rdseed" if is_amd && is_zen_5() => Self::RdseedErratum,
            "bus-lock-detect" | "eraps" if is_amd => Self::OnVendor,
            _ if BY_KVM.contains(&feature) => Self::ByKvm,
            _ if is_host_only(feature) => Self::HostOnly,
            _ => return None,
        })
    }

    /// The features that such a CPU may lose to a kernel update although it offers them today.
    pub(crate) fn errata(
        vendor: Option<&Vendor>,
        family: Option<u32>,
        features: &FeatureSet,
    ) -> Vec<(&'static str, Self)> {
        let with_cause = |feature| Some((feature, Self::of(feature, vendor, family, features)?));
        ["rdseed", "xsaves"]
            .into_iter()
            .filter_map(with_cause)
            .collect()
    }

    /// The features that a guest gets or not depending on the kernel, whatever the CPU.
    pub(crate) fn by_kvm() -> [(&'static str, Self); 5] {
        BY_KVM.map(|feature| (feature, Self::ByKvm))
    }

    /// Whether a host that offers the feature today may lose it to a kernel update.
    pub fn is_erratum(self) -> bool {
        matches!(self, Self::XsavesErratum | Self::RdseedErratum)
    }
}

impl Cpu {
    /// Why this CPU's having `feature` is no proof that a guest can get it; `None` where it is.
    pub fn withholds(&self, feature: &str) -> Option<Withheld> {
        Withheld::of(feature, self.vendor.as_ref(), self.family, &self.features)
            .filter(|why| !self.has_fix_for(*why))
    }

    /// Whether this CPU's microcode is known to mend the erratum.
    pub(crate) fn has_fix_for(&self, erratum: Withheld) -> bool {
        let is_mended_by = |&fix: &u64| {
            self.microcode
                .is_some_and(|own| fix >> 8 == own >> 8 && fix <= own)
        };
        erratum == Withheld::RdseedErratum && RDSEED_FIXES.iter().any(is_mended_by)
    }
}

/// Whether no KVM passes the feature on.
pub(crate) fn is_host_only(feature: &str) -> bool {
    HOST_ONLY.contains(&feature)
}

impl fmt::Display for Withheld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::HostOnly => "KVM does not pass it to guests",
            Self::OnVendor => "KVM withholds it on this vendor's CPUs",
            Self::ByKvm => "KVM withholds it on most kernels",
            Self::XsavesErratum => "current Linux hides it on Zen 1 and Zen 2",
            Self::RdseedErratum => "current Linux hides it on Zen 5 without new microcode",
        })
    }
}
