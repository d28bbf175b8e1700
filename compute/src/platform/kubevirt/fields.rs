//! The small shapes that fields of all KubeVirt's objects have.

use serde::Deserialize;
use serde::de::IgnoredAny;

/// A field of which it matters only that it is there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "IgnoredAny")]
pub(super) struct Present;

impl From<IgnoredAny> for Present {
    fn from(_: IgnoredAny) -> Self {
        Self
    }
}

/// A setting that is on unless it says otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub(super) struct Switch {
    enabled: Option<bool>,
    /// Only a TPM has this.
    persistent: Option<bool>,
}

impl Switch {
    pub(super) fn is_persistent(self) -> bool {
        is_on(Some(self)) && self.persistent == Some(true)
    }
}

/// Go's types do not tell an empty string from an absent one.
pub(super) fn stated(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

pub(super) fn is_on(switch: Option<Switch>) -> bool {
    switch.is_some_and(|switch| switch.enabled != Some(false))
}
