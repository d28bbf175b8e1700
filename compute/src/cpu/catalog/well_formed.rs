//! What makes a set of features a CPU that software can use: every feature has its prerequisites,
//! and CPUID reaches the leaves that describe it. QEMU checks neither, even with `enforce`.

use std::sync::LazyLock;

use super::releases::cpuid_levels;
use super::{Catalog, Feature, Model, Register, Word};
use crate::cpu::{FeatureSet, Hazard, Level, is_host_only, is_mitigation};

/// The first of CPUID's extended leaves.
const EXTENDED: u32 = 0x8000_0000;

impl Catalog {
    /// What `feature` is of no use without, directly or through another, and `given` lacks.
    ///
    /// ```
    /// use hostcap_compute::cpu::{FeatureSet, catalog::Catalog};
    ///
    /// let given = FeatureSet::from_iter(["xsave", "avx"]);
    /// let missing = Catalog::builtin().missing_prerequisites("avx512vl", &given);
    /// assert_eq!(missing.to_string(), "avx2, avx512f");
    /// ```
    pub fn missing_prerequisites(&self, feature: &str, given: &FeatureSet) -> FeatureSet {
        let mut prerequisites = FeatureSet::new();
        let mut unvisited: Vec<&Feature> = self.feature(feature).into_iter().collect();
        while let Some(feature) = unvisited.pop() {
            for name in feature.needs.iter().chain(&feature.builds_on) {
                if !prerequisites.contains(name) {
                    prerequisites.insert(name);
                    unvisited.extend(self.feature(name));
                }
            }
        }
        prerequisites.remove(feature);
        prerequisites - given
    }

    /// What a guest needs beside `given` before it can use all of `features`.
    pub(crate) fn prerequisites(&self, features: &FeatureSet, given: &FeatureSet) -> FeatureSet {
        let missing = |feature| self.missing_prerequisites(feature, given);
        features
            .iter()
            .fold(FeatureSet::new(), |all, it| all | &missing(it))
    }

    /// Those of `features` that a guest cannot use on `base`: a CPUID leaf that describes them
    /// lies above the highest that QEMU gives it, or they have a version that only a model sets.
    pub fn beyond_reach(&self, base: &Model, features: &FeatureSet) -> FeatureSet {
        let known = || features.iter().filter_map(|name| self.feature(name));
        // A model that only a loaded CPU map has is taken to reach its own features.
        let own = || {
            let members = base.libvirt.iter().filter_map(|name| self.feature(name));
            highest(members.map(last_leaf).chain([0xd, EXTENDED + 8]))
        };
        let levels = cpuid_levels(&base.name).unwrap_or_else(own);
        let [basic, extended] = highest(levels.into_iter().chain(known().filter_map(raises_to)));
        let is_beyond = |feature: &&Feature| match last_leaf(feature) {
            _ if feature.name.starts_with("avx10") => !base.libvirt.contains("avx10"),
            // Centaur's leaves have a level of their own, which QEMU always raises.
            0xc000_0000.. => false,
            leaf @ EXTENDED.. => leaf > extended,
            leaf => leaf > basic,
        };
        known().filter(is_beyond).map(|f| &f.name).collect()
    }

    /// What software expects beside `features`: their prerequisites, and the features of the x86-64
    /// levels that every real CPU with one of them has too. A program that finds AVX-512 does not
    /// go on to ask for SSE4.2.
    pub(crate) fn expected_beside(&self, features: &FeatureSet) -> FeatureSet {
        let expected = self.prerequisites(features, features) | features;
        let implied = IMPLIED_BY
            .iter()
            .filter(|(_, by)| !(by & &expected).is_empty());
        let companions: FeatureSet = implied.map(|(feature, _)| feature).collect();
        (expected | &companions) - features
    }

    /// The features that tell one CPU generation from another: those of the real models, less what
    /// microcode, the kernel or the hypervisor turn on and off.
    pub(crate) fn generation_features(&self) -> &'static FeatureSet {
        static FEATURES: LazyLock<FeatureSet> = LazyLock::new(|| {
            let is_setting = |name: &str| {
                Catalog::builtin().msr_bits.contains(name)
                    || is_mitigation(name)
                    || is_host_only(name)
                    || Hazard::of(name, None).is_some()
                    || SETTINGS.contains(&name)
            };
            FeatureSet::union(REAL_MODELS.iter()).filtered(|name| !is_setting(name))
        });
        &FEATURES
    }
}

/// What KVM emulates or withholds whatever the CPU's generation.
const SETTINGS: [&str; 10] = [
    "arat",
    "arch-capabilities",
    "bus-lock-detect",
    "cmp_legacy",
    "lfence-always-serializing",
    "null-sel-clr-base",
    "ss",
    "tsc-deadline",
    "tsc_adjust",
    "umip",
];

/// What each built-in model of a real CPU demands.
static REAL_MODELS: LazyLock<Vec<FeatureSet>> = LazyLock::new(|| {
    let catalog = Catalog::builtin();
    let real = catalog
        .every_model()
        .iter()
        .filter(|model| model.vendor.is_some());
    real.map(|model| catalog.demands(model)).collect()
});

/// Each feature of the x86-64 levels, and the instruction sets that no real CPU has without it. It
/// stops at v3, since a base with AVX-512 would tie a class to one vendor.
static IMPLIED_BY: LazyLock<Vec<(&str, FeatureSet)>> = LazyLock::new(|| {
    let implied_by = |feature| {
        let without = REAL_MODELS.iter().filter(|model| !model.contains(feature));
        let telling = Catalog::builtin().generation_features();
        (feature, telling - &FeatureSet::union(without))
    };
    Level::V3.features().iter().map(implied_by).collect()
});

/// The highest basic and the highest extended leaf.
fn highest(leaves: impl Iterator<Item = u32>) -> [u32; 2] {
    leaves.fold([0, 0], |mut levels, leaf| {
        let level = &mut levels[usize::from(leaf >= EXTENDED)];
        *level = leaf.max(*level);
        levels
    })
}

/// The highest CPUID leaf that a guest reads to use the feature.
fn last_leaf(feature: &Feature) -> u32 {
    match (feature.name.as_str(), feature.word) {
        ("xsave", _) => 0xd,
        ("arch-lbr", _) => 0x1c,
        ("apxf", _) => 0x29,
        ("topoext", _) => EXTENDED + 0x1e,
        (name, _) if name.starts_with("amx-") => 0x1e,
        (_, Word::Cpuid(leaf, ..)) => leaf,
        (_, Word::Msr(_)) => 0,
    }
}

/// The leaf to which QEMU raises a guest's level when the feature is on, after
/// `x86_cpu_expand_features` in its `target/i386/cpu.c`.
fn raises_to(feature: &Feature) -> Option<u32> {
    match (feature.name.as_str(), feature.word) {
        ("sgx", _) => Some(0x12),
        ("intel-pt", _) => Some(0x14),
        ("svm", _) => Some(EXTENDED + 0xa),
        (_, Word::Cpuid(leaf @ (1 | 6 | 7 | 0xd | 0x8000_0001..=0x8000_000a), ..))
        | (_, Word::Cpuid(leaf @ 0x8000_0021, _, Register::Eax)) => Some(leaf),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn beyond(base: &str, features: &str) -> String {
        let catalog = Catalog::builtin();
        let features = features.split(' ').collect();
        catalog
            .beyond_reach(catalog.model(base).unwrap(), &features)
            .to_string()
    }

    #[test]
    fn a_flag_does_not_always_bring_its_leaves() {
        assert_eq!(beyond("Icelake-Server", "amx-tile avx512-fp16"), "amx-tile");
        assert_eq!(beyond("SapphireRapids", "amx-tile avx10"), "avx10");
        assert_eq!(beyond("GraniteRapids-v2", "amx-tile avx10"), "");
        assert_eq!(beyond("EPYC-Milan", "auto-ibrs perfmon-v2"), "perfmon-v2");
        assert_eq!(beyond("Westmere", "xsave avx2"), "xsave");
        assert_eq!(beyond("Westmere", "xsave xsaveopt"), "");
    }

    #[test]
    fn a_feature_has_the_companions_of_the_oldest_cpu_with_it() {
        let level = |feature| {
            let listed = FeatureSet::from_iter([feature]);
            Level::of(&(Catalog::builtin().expected_beside(&listed) | &listed))
        };
        assert_eq!(level("avx512vl"), Some(Level::V3));
        assert_eq!(level("avx2"), Some(Level::V3));
        assert_eq!(level("avx"), Some(Level::V2));
        assert_eq!(level("md-clear"), None);
    }
}
