//! The CPU that a guest asks for or runs with.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::cpu::catalog::Catalog;
use crate::cpu::{Arch, FeatureSet, Vendor};

/// The CPU that a guest asks for or runs with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GuestCpu {
    /// Unknown for a definition that takes the host's.
    pub arch: Arch,
    /// The vendor that the definition insists on.
    pub vendor: Option<Vendor>,
    /// The named model; `None` for a guest that takes its host's CPU.
    pub model: Option<String>,
    /// What the guest has beyond its model.
    pub require: FeatureSet,
    /// What the guest goes without although its model has it.
    pub disable: FeatureSet,
    /// The host must not have these.
    pub forbid: FeatureSet,
    /// The guest may have these, but the evidence of its first host cannot show them.
    pub unknown: FeatureSet,
    /// The guest sees its first host's CPU as it is.
    pub passthrough: bool,
    /// `None` leaves the width to QEMU.
    pub physical_address_bits: Option<u8>,
    /// What the guest demands of the time-stamp counter.
    pub clock: Clock,
    /// `None` for the platform's default.
    pub machine_type: Option<String>,
}

/// What a guest demands of the time-stamp counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Clock {
    /// A change of frequency does not stop a migration.
    #[default]
    Free,
    /// Fixed at this frequency.
    FixedHz(u64),
    /// Fixed at the frequency of the host that it starts on.
    OfFirstHost,
}

impl GuestCpu {
    /// The features that a host must have.
    pub fn features(&self, catalog: &Catalog) -> FeatureSet {
        let model = self.model.as_deref().and_then(|name| catalog.model(name));
        let of_model = model
            .map(|model| catalog.demands(model))
            .unwrap_or_default();
        (of_model - &self.disable) | &self.require
    }
}

/// libvirt's policy for one feature of a guest's CPU. KubeVirt passes it through.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub(crate) enum FeaturePolicy {
    /// The same as `Require`, except that it does not make `invtsc` fix the TSC frequency.
    #[default]
    #[serde(rename = "")]
    Unset,
    Require,
    Force,
    Optional,
    Disable,
    Forbid,
}

impl FeaturePolicy {
    /// Whether the node must have the feature's label.
    pub(crate) fn requires(self) -> bool {
        matches!(self, Self::Require | Self::Unset)
    }

    /// Whether the guest certainly has the feature; `None` if that depends on the host.
    pub(crate) fn gives(self) -> Option<bool> {
        match self {
            Self::Unset | Self::Require | Self::Force => Some(true),
            Self::Optional => None,
            Self::Disable | Self::Forbid => Some(false),
        }
    }
}

impl fmt::Display for FeaturePolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unset => Self::Require.serialize(f),
            other => other.serialize(f),
        }
    }
}
