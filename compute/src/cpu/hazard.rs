//! Features that break migration.
//!
//! `docs/baseline.md` explains each hazard.

use std::fmt;

use crate::cpu::{FeatureSet, Release, Vendor};

/// The invariant TSC flag. It ties a guest to one TSC frequency, so classes ask for it as optional.
pub(crate) const INVTSC: &str = "invtsc";

/// Why a feature breaks migration, now or after an update.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hazard {
    /// `invtsc` ties the VM to one TSC frequency.
    InvariantTsc,
    /// Transactional memory, such as `hle` and `rtm`, which microcode and kernel updates remove.
    Tsx,
    /// Memory protection extensions, which newer CPUs and QEMU have dropped.
    Mpx,
    /// `vmx` and `svm`: nested virtualization differs between hosts.
    Nesting,
    /// `ht`, `pdcm` and `waitpkg` have broken migration across QEMU and libvirt updates.
    Unstable,
    /// Features that depend on the host's KVM and QEMU settings, such as `intel-pt` and `monitor`.
    HostSetting,
    /// `sgx`: enclave memory cannot migrate.
    Enclaves,
    /// `cet-ibt` and `cet-ss` stop Windows from booting with virtualization-based security.
    Cet,
    /// `arch-capabilities` is emulated on AMD and Hygon, and hidden from QEMU 10.1 on.
    EmulatedOnAmd,
}

impl Hazard {
    /// The QEMU that stopped giving new guests on AMD what KVM only emulates there.
    pub(crate) const HIDDEN_ON_AMD_SINCE: Release = Release::new(10, 1);

    /// The hazard of a feature, in libvirt's spelling, on `vendor`'s CPUs; `None` if none is known.
    pub fn of(feature: &str, vendor: Option<&Vendor>) -> Option<Self> {
        Some(match feature {
            "invtsc" => Self::InvariantTsc,
            "hle" | "rtm" | "tsx-ctrl" | "tsx-ldtrk" => Self::Tsx,
            "mpx" => Self::Mpx,
            "svm" | "vmx" => Self::Nesting,
            "ht" | "pdcm" | "waitpkg" => Self::Unstable,
            "arch-lbr" | "ds" | "dtes64" | "intel-pt" | "monitor" => Self::HostSetting,
            "sgx" => Self::Enclaves,
            "cet-ibt" | "cet-ss" => Self::Cet,
            "arch-capabilities" if matches!(vendor, Some(Vendor::Amd | Vendor::Hygon)) => {
                Self::EmulatedOnAmd
            }
            _ => return None,
        })
    }
}

impl fmt::Display for Hazard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InvariantTsc => "ties the VM to one TSC frequency",
            Self::Tsx => "microcode and kernel updates remove TSX",
            Self::Mpx => "newer CPUs and QEMU have dropped MPX",
            Self::Nesting => "nested virtualization differs between hosts",
            Self::Unstable => "updates of QEMU and libvirt have broken its migration before",
            Self::HostSetting => "depends on the host's KVM and QEMU settings",
            Self::Enclaves => "enclave memory cannot migrate",
            Self::Cet => "stops Windows from booting with virtualization-based security",
            Self::EmulatedOnAmd => "AMD hosts only emulate it, and QEMU 10.1 and later do not",
        })
    }
}

/// The migration hazards among `features`, sorted by feature.
pub(crate) fn hazards<'a>(
    features: &'a FeatureSet,
    vendor: Option<&Vendor>,
) -> Vec<(&'a str, Hazard)> {
    let with_hazard = |feature| Some((feature, Hazard::of(feature, vendor)?));
    features.iter().filter_map(with_hazard).collect()
}
