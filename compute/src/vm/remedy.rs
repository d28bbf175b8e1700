//! What to do about a finding. A remedy is a value, and becomes words only when it is shown.

use std::borrow::Cow;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Finding, Platform};
use crate::cpu::FeatureSet;
use crate::cpu::catalog::Catalog;

/// What to do about a finding. `Display` and JSON give it in the words of the VM's platform.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Remedy(pub(crate) Action);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Action {
    /// A change to the VM's definition that every platform has.
    Edit(Box<Edit>),
    /// Any other instruction: one about hosts or evidence, or about a setting of one platform.
    Instruction(Cow<'static, str>),
    /// The cause is a migration that has not ended, and so passes by itself.
    AwaitMigration,
    /// One of the two is enough.
    Either(Box<[Remedy; 2]>),
    /// The two together mend one cause.
    Both(Box<[Remedy; 2]>),
    /// The remedy of one cause, and the further causes that must be mended as well.
    FirstOf(Box<Remedy>, Vec<Finding>),
}

/// A change, with the place where it has to be made.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Edit {
    pub(crate) change: Change,
    pub(crate) origin: Origin,
    pub(crate) platform: &'static Platform,
}

/// A change to a VM's definition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Change {
    /// The model that `hostcap baseline` finds for the hosts.
    CommonModel,
    FeaturesOn(FeatureSet),
    FeaturesOff(FeatureSet),
    AddressBits(u8),
    /// A TSC frequency that every host can run, in Hz.
    TscFrequency(u64),
    /// Does without `invtsc` and Hyper-V's re-enlightenment, which tie a guest to one frequency.
    FreeTsc,
    /// A machine type that every host has.
    MachineType,
    /// A Hyper-V enlightenment, by QEMU's name without its `hv-`.
    Hyperv {
        name: String,
        on: bool,
    },
    /// Less CPU or memory.
    SmallerSize,
    /// Takes this key out of the node selector.
    RemoveSelector(String),
    /// Lets the required node affinity match more nodes.
    WidenAffinity,
    /// Tolerates the taint with this key.
    Tolerate(String),
}

/// Where a setting of a VM comes from. A remedy that is made elsewhere is overridden or refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Origin {
    #[default]
    Definition,
    /// The VM can still add features to the instancetype's model.
    Instancetype,
    /// A `-cpu` replaces the features too.
    QemuArguments,
    /// The class's webhook refuses a VM that contradicts it.
    Class,
    /// The platform's settings for all VMs.
    Cluster,
}

impl Change {
    /// How many features a remedy spells out.
    pub(crate) const MOST_FEATURES: usize = 6;

    /// Each feature as a platform spells its setting.
    pub(crate) fn list(
        features: &FeatureSet,
        separator: &str,
        each: impl Fn(&str) -> String,
    ) -> String {
        Vec::from_iter(features.iter().map(each)).join(separator)
    }
}

impl Remedy {
    pub(crate) const AWAIT_MIGRATION: Self = Self(Action::AwaitMigration);

    pub(crate) fn or(self, other: impl Into<Self>) -> Self {
        Self(Action::Either(Box::new([self, other.into()])))
    }

    pub(crate) fn and(self, other: impl Into<Self>) -> Self {
        Self(Action::Both(Box::new([self, other.into()])))
    }

    /// The change to the definition, if the remedy is that and nothing else.
    pub(crate) fn change(&self) -> Option<&Change> {
        match &self.0 {
            Action::Edit(edit) => Some(&edit.change),
            _ => None,
        }
    }

    /// Whether nothing is left of `other`'s cause once this remedy is applied.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        let is_common_model = self.change() == Some(&Change::CommonModel);
        match (&self.0, &other.0) {
            _ if self == other => true,
            (_, Action::Either(options)) => options.iter().any(|it| self.covers(it)),
            (Action::Both(steps), _) => steps.iter().any(|it| it.covers(other)),
            // Beside a change of the CPU, an instruction is about the same features.
            (_, Action::Both(steps)) => {
                is_common_model && self.covers(&steps[0]) && steps[1].change().is_none()
            }
            _ => is_common_model && matches!(other.change(), Some(Change::FeaturesOff(_))),
        }
    }

    /// The remedy of the first cause, and the further causes.
    pub(crate) fn parts(&self) -> (&Self, &[Finding]) {
        match &self.0 {
            Action::FirstOf(first, others) => (first, others),
            _ => (self, &[]),
        }
    }
}

impl From<&'static str> for Remedy {
    fn from(instruction: &'static str) -> Self {
        Self(Action::Instruction(instruction.into()))
    }
}

impl From<String> for Remedy {
    fn from(instruction: String) -> Self {
        Self(Action::Instruction(instruction.into()))
    }
}

impl From<Edit> for Remedy {
    fn from(edit: Edit) -> Self {
        Self(Action::Edit(Box::new(edit)))
    }
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Action::Edit(edit) => edit.fmt(f),
            Action::Instruction(text) => f.write_str(text),
            Action::AwaitMigration => {
                f.write_str("wait until the migration has ended, and ask again")
            }
            Action::Either(options) => write!(f, "{}, or {}", options[0], options[1]),
            Action::Both(steps) => write!(f, "{}, and {}", steps[0], steps[1]),
            Action::FirstOf(first, others) => {
                let more = match others.len() {
                    1 => "One more obstacle".to_owned(),
                    number => format!("{number} more obstacles"),
                };
                let others = Vec::from_iter(others.iter().map(Finding::with_remedy));
                write!(f, "{first}. {more} must be mended: {}", others.join("; "))
            }
        }
    }
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let own = (self.platform.word)(&self.change);
        let other_class = "give the VM another class";
        match (&self.change, self.origin) {
            (Change::CommonModel, Origin::Instancetype) => {
                write!(f, "{own}, after you remove the model of its instancetype")
            }
            (Change::CommonModel, Origin::QemuArguments) => {
                write!(f, "{own}, after you remove `-cpu` from its QEMU arguments")
            }
            (Change::CommonModel, Origin::Class) => write!(
                f,
                "{other_class}, one that more nodes run; `hostcap baseline -o vmclass` prints one"
            ),
            (Change::FeaturesOff(features), Origin::QemuArguments) => {
                let off = |name: &str| format!(",-{}", Catalog::builtin().qemu_name(name));
                let flags = Change::list(features, "", off);
                write!(f, "append `{flags}` to `-cpu` in its QEMU arguments")
            }
            (Change::FeaturesOff(features), Origin::Class) => write!(
                f,
                "{other_class}, one without {features}; `hostcap baseline -o vmclass --drop {}` prints one",
                Change::list(features, ",", str::to_owned)
            ),
            (Change::FeaturesOn(features), Origin::Class) => {
                write!(f, "{other_class}, one with {features}")
            }
            (Change::FreeTsc, Origin::Class) => {
                write!(f, "{own}; if its class has invtsc, {other_class}")
            }
            (Change::SmallerSize, Origin::Class) => {
                write!(f, "{own}, within the sizing policies of its class")
            }
            (Change::RemoveSelector(_) | Change::WidenAffinity, Origin::Class) => {
                write!(f, "{own}; if its class sets that, {other_class}")
            }
            (Change::RemoveSelector(key), Origin::Instancetype) => {
                write!(f, "give the VM an instancetype that does not select {key}")
            }
            (Change::RemoveSelector(key), Origin::Cluster) => write!(
                f,
                "remove {key} from developerConfiguration.nodeSelectors in the KubeVirt object, which frees all VMs of it"
            ),
            _ => f.write_str(&own),
        }
    }
}

impl Serialize for Remedy {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A stored remedy is its words.
impl<'de> Deserialize<'de> for Remedy {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}

impl JsonSchema for Remedy {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        String::schema_name()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        String::json_schema(generator)
    }
}
