//! Which of the common features a guest gets.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::evidence::HostKinds;
use super::stack_limits::StackLimits;
use crate::cpu::catalog::{Catalog, Gap, Model, Name};
use crate::cpu::{Arch, Evidence, FeatureSet, Hazard, Offer, Vendor, Withheld};
use crate::fleet::Group;

/// Which of the features that all hosts have a guest gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    /// Also leaves out what breaks migration, now or after an update.
    #[default]
    Safe,
    /// Leaves out only what no guest can be given.
    Exact,
}

/// How a guest's features are chosen.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    /// The rule that `keep` and `drop` override.
    pub profile: Profile,
    /// Given although the profile would leave them out.
    pub keep: FeatureSet,
    /// Left out although the profile would give them.
    pub drop: FeatureSet,
}

/// A feature that every host has and that the guest does not get.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct LeftOut {
    /// libvirt's name for it.
    pub feature: String,
    /// Why it is left out.
    pub reason: LeftOutReason,
}

/// Why a feature is left out. It is written as a clause.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(with = "String")]
pub enum LeftOutReason {
    /// It breaks migration, now or after an update.
    Hazard(Hazard),
    /// The user asked for that.
    Dropped,
    /// It is of no use without this other feature.
    Needs(String),
    /// It describes the host's own hardware.
    HostOnly,
    /// No release of QEMU can turn it on.
    NoQemuFlag,
    /// KVM or Linux keeps it from guests on such CPUs.
    Withheld(Withheld),
    /// The stack cannot name it.
    Stack(Gap),
    /// The loaded CPU map cannot name it.
    NotInCpuMap,
    /// An old Nova accepts only what the CPU has by itself.
    NotInSilicon,
    /// This base model's CPUID cannot describe it.
    BeyondBase(String),
}

/// `common`, divided into what the guest gets and what it does not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Selection {
    pub features: FeatureSet,
    /// Sorted by feature.
    pub left_out: Vec<LeftOut>,
}

impl Selection {
    /// What the profile and the user's choices leave of `common`.
    pub(crate) fn of(
        catalog: &Catalog,
        common: &FeatureSet,
        vendor: Option<&Vendor>,
        evidence: Evidence,
        options: &Options,
    ) -> Self {
        let reason_against = |feature: &str| {
            let is_kept = options.keep.contains(feature);
            let withheld = (evidence != Evidence::Hypervisor)
                .then(|| Withheld::of(feature, vendor, None, common));
            match withheld.flatten() {
                _ if catalog.feature(feature).is_some_and(|f| f.qemu.is_none()) => {
                    Some(LeftOutReason::NoQemuFlag)
                }
                Some(Withheld::HostOnly) => Some(LeftOutReason::HostOnly),
                _ if options.drop.contains(feature) && feature != "hypervisor" => {
                    Some(LeftOutReason::Dropped)
                }
                Some(Withheld::OnVendor) if !is_kept => {
                    Some(LeftOutReason::Withheld(Withheld::OnVendor))
                }
                _ if options.profile == Profile::Safe && !is_kept => {
                    Hazard::of(feature, vendor).map(LeftOutReason::Hazard)
                }
                _ => None,
            }
        };
        let mut selection = Self::all(common);
        selection.remove(common.iter().filter_map(|f| Some((f, reason_against(f)?))));
        selection.leave_out_dependants(catalog, common);
        selection
    }

    /// Those of `features` that a guest can use on `base`.
    pub(crate) fn within_reach(
        catalog: &Catalog,
        base: &Model,
        features: &FeatureSet,
    ) -> FeatureSet {
        let mut selection = Self::all(features);
        selection.leave_out_beyond(catalog, base);
        selection.features
    }

    fn all(features: &FeatureSet) -> Self {
        Self {
            features: features.clone(),
            left_out: Vec::new(),
        }
    }

    /// What was left out because an update may remove it. A base model is better without these.
    /// `rdseed` is not among them: only an Opteron lacks it.
    pub(crate) fn avoided(&self) -> FeatureSet {
        let avoided = self.left_out.iter().filter_map(|left| match left.reason {
            LeftOutReason::Hazard(_) | LeftOutReason::Withheld(Withheld::XsavesErratum) => {
                Some(&left.feature)
            }
            _ => None,
        });
        avoided.collect()
    }

    /// Leaves out what a kernel withholds, unless it is kept by name.
    pub(crate) fn leave_out_withheld(
        &mut self,
        catalog: &Catalog,
        withheld: Vec<(&str, Withheld)>,
        options: &Options,
    ) {
        let unkept = withheld
            .into_iter()
            .filter(|it| !options.keep.contains(it.0));
        let reasons = unkept.map(|(feature, why)| (feature, LeftOutReason::Withheld(why)));
        self.leave_out(catalog, reasons);
    }

    /// Leaves out each feature whose foundation is absent, as AVX2 is without AVX. Only complete
    /// evidence can show that, and labels without `fpu` are not complete.
    pub(super) fn leave_out_unfounded(&mut self, catalog: &Catalog) {
        if !self.features.contains("fpu") {
            return;
        }
        let given = self.features.clone();
        let unfounded = given.iter().filter_map(|name| {
            let foundations = &catalog.feature(name)?.builds_on;
            let missing = foundations.iter().find(|f| !given.contains(f))?;
            Some((name, LeftOutReason::Needs(missing.clone())))
        });
        self.leave_out(catalog, unfounded);
    }

    /// Leaves out what the CPUID of `base` cannot describe.
    pub(super) fn leave_out_beyond(&mut self, catalog: &Catalog, base: &Model) {
        let beyond = catalog.beyond_reach(base, &self.features);
        let reason = LeftOutReason::BeyondBase(base.name.clone());
        self.leave_out_all(catalog, &beyond, &reason);
    }

    pub(super) fn leave_out_all(
        &mut self,
        catalog: &Catalog,
        all: &FeatureSet,
        why: &LeftOutReason,
    ) {
        self.leave_out(catalog, all.iter().map(|name| (name, why.clone())));
    }

    /// Leaves out those of `features` that are still given, and then all that need them.
    pub(super) fn leave_out<'a>(
        &mut self,
        catalog: &Catalog,
        features: impl IntoIterator<Item = (&'a str, LeftOutReason)>,
    ) {
        let before = self.features.clone();
        self.remove(features);
        if self.features != before {
            self.leave_out_dependants(catalog, &before);
        }
    }

    /// Leaves out all that need something that is not given, or build on what `before` had.
    fn leave_out_dependants(&mut self, catalog: &Catalog, before: &FeatureSet) {
        loop {
            let given = self.features.clone();
            self.remove(given.iter().filter_map(|name| {
                let feature = catalog.feature(name)?;
                // Evidence may be partial, so a mere foundation counts only once we removed it.
                let foundations = feature.builds_on.iter().filter(|f| before.contains(f));
                let lost =
                    itertools::chain(&feature.needs, foundations).find(|f| !given.contains(f))?;
                Some((name, LeftOutReason::Needs(lost.clone())))
            }));
            if self.features == given {
                return self.left_out.sort_by(|a, b| a.feature.cmp(&b.feature));
            }
        }
    }

    fn remove<'a>(&mut self, features: impl IntoIterator<Item = (&'a str, LeftOutReason)>) {
        for (feature, reason) in features {
            if self.features.contains(feature) {
                self.features.remove(feature);
                let feature = feature.to_owned();
                self.left_out.push(LeftOut { feature, reason });
            }
        }
    }
}

impl Group<'_> {
    /// What `options` leave of these hosts' offer.
    pub(crate) fn gives(&self, catalog: &Catalog, options: &Options) -> FeatureSet {
        self.selection(catalog, options).features
    }

    /// What guests would get in a pool of these hosts alone, whatever its base model.
    pub(crate) fn gives_as_pool(&self, catalog: &Catalog, options: &Options) -> FeatureSet {
        let mut selection = self.selection(catalog, options);
        if matches!(self.first().arch, Arch::X86_64 | Arch::Unknown) {
            let withheld = HostKinds::of(self.hosts()).withheld(options.profile);
            selection.leave_out_withheld(catalog, withheld, options);
            selection.leave_out_unfounded(catalog);
            let limits = StackLimits::of(catalog, self.hosts());
            // A base model may bring `vmx-*` bits that the stack cannot name.
            let nameable = selection
                .features
                .filtered(|name| !name.starts_with("vmx-"));
            let unnamed = nameable
                .iter()
                .filter_map(|name| Some((name, limits.reason_against(Name::Feature(name))?)));
            selection.leave_out(catalog, unnamed);
        }
        selection.features
    }

    fn selection(&self, catalog: &Catalog, options: &Options) -> Selection {
        let of =
            |it: Offer| Selection::of(catalog, it.features, self.vendor(), it.evidence, options);
        self.offer().map(of).unwrap_or_default()
    }
}

impl fmt::Display for LeftOutReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hazard(hazard) => hazard.fmt(f),
            Self::Dropped => f.write_str("dropped on request"),
            Self::Needs(feature) => write!(f, "needs {feature}"),
            Self::HostOnly => Withheld::HostOnly.fmt(f),
            Self::Withheld(why) => why.fmt(f),
            Self::Stack(gap) => gap.fmt(f),
            Self::NotInCpuMap => f.write_str("the loaded CPU map does not know it"),
            Self::NotInSilicon => f.write_str("Nova before 27 refuses what KVM may only emulate"),
            Self::BeyondBase(model) => write!(f, "the CPUID of {model} cannot describe it"),
            Self::NoQemuFlag => f.write_str("QEMU has no flag for it"),
        }
    }
}

impl Serialize for LeftOutReason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Safe => "safe",
            Self::Exact => "exact",
        })
    }
}

impl FromStr for Profile {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "safe" => Ok(Self::Safe),
            "exact" => Ok(Self::Exact),
            _ => Err(format!("{text:?} is not a profile; use safe or exact")),
        }
    }
}
