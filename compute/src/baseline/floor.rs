//! The least that a pool's model has to give.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::{LeftOutReason, Pool};
use crate::cpu::{FeatureSet, Level};
use crate::host::Host;

/// Operating systems that refuse to boot on too old a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GuestSystem {
    /// RHEL 9 and its rebuilds.
    Rhel9,
    /// RHEL 10 and its rebuilds.
    Rhel10,
    /// Windows 11, from 24H2 on.
    Windows11,
}

/// The features that a pool's guests must get.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Floor {
    features: FeatureSet,
    /// What a level or a guest system asks of x86 pools only.
    on_x86: FeatureSet,
}

/// Features that a pool's guests do not get, all for the same cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Shortfall {
    /// The required features that are missing.
    pub features: FeatureSet,
    /// The hosts that lack them.
    pub hosts: Vec<String>,
    /// The hosts whose evidence cannot show them.
    pub undecided_hosts: Vec<String>,
    /// Why they were left out although every host has them.
    pub left_out: Option<LeftOutReason>,
}

impl GuestSystem {
    /// The x86-64 level below which the system does not boot.
    pub(crate) fn level(self) -> Level {
        match self {
            // Windows 11 24H2 needs SSE4.2, POPCNT, CMPXCHG16B and LAHF, which is all of v2.
            Self::Rhel9 | Self::Windows11 => Level::V2,
            Self::Rhel10 => Level::V3,
        }
    }

    /// All that the system needs of an x86 CPU.
    pub(crate) fn features(self) -> FeatureSet {
        let mut features = self.level().features().clone();
        features.extend((self == Self::Windows11).then_some("nx"));
        features
    }

    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Rhel9 => "RHEL 9",
            Self::Rhel10 => "RHEL 10",
            Self::Windows11 => "Windows 11",
        }
    }

    /// The system that a platform's name for it stands for, such as `rhel.9`, `win11` or
    /// `http://centos.org/centos-stream/10`. RHEL's rebuilds count as RHEL.
    pub(crate) fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let mut numbers = name.split(|c: char| !c.is_ascii_digit());
        let major = numbers.find(|number| !number.is_empty())?;
        let is_rhel = ["rhel", "centos", "rocky", "almalinux"]
            .iter()
            .any(|make| name.contains(make));
        match major {
            "9" if is_rhel => Some(Self::Rhel9),
            "10" if is_rhel => Some(Self::Rhel10),
            "11" if name.contains("win") => Some(Self::Windows11),
            _ => None,
        }
    }
}

impl Floor {
    /// Requires `features` of every pool.
    pub fn require(&mut self, features: &FeatureSet) {
        self.features |= features;
    }

    /// Requires `level` of the x86 pools.
    pub fn require_level(&mut self, level: Level) {
        self.on_x86 |= level.features();
    }

    /// Requires that `system` boots in the x86 pools.
    pub fn require_guest(&mut self, system: GuestSystem) {
        self.on_x86 |= &system.features();
    }

    /// Empty when `pool`, the baseline of `hosts`, meets the floor.
    pub fn shortfalls(&self, pool: &Pool, hosts: &[&Host]) -> Vec<Shortfall> {
        let wanted = if pool.is_x86() {
            &self.features | &self.on_x86
        } else {
            self.features.clone()
        };
        let mut by_cause: BTreeMap<_, FeatureSet> = BTreeMap::new();
        for feature in (wanted - &pool.given()).iter() {
            let (mut lacking, mut undecided) = (Vec::new(), Vec::new());
            for host in hosts {
                match host.offer() {
                    Some(offer) if offer.features.contains(feature) => {}
                    Some(offer) if !offer.unknown.contains(feature) => {
                        lacking.push(host.name.clone())
                    }
                    _ => undecided.push(host.name.clone()),
                }
            }
            lacking.sort_unstable();
            undecided.sort_unstable();
            let left_out = pool.left_out.iter().find(|left| left.feature == feature);
            let cause = (lacking, undecided, left_out.map(|left| left.reason.clone()));
            by_cause.entry(cause).or_default().insert(feature);
        }
        let shortfall = |((hosts, undecided_hosts, left_out), features)| Shortfall {
            features,
            hosts,
            undecided_hosts,
            left_out,
        };
        by_cause.into_iter().map(shortfall).collect()
    }
}
