//! PodDisruptionBudgets, by which the API server refuses evictions.

use std::fmt;

use serde::Deserialize;

use super::{ObjectName, Pod, Selector, null_as_empty};

/// Deserializes from a whole PodDisruptionBudget. Two are equal unless something changed that
/// decides an eviction.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "WireBudget")]
pub struct DisruptionBudget {
    pub(super) key: ObjectName,
    /// `None` selects no pod, and an empty one all of the namespace's.
    selector: Option<Selector>,
    /// `None` until the budget's controller has written its status.
    pub(crate) allows_disruption: Option<bool>,
    pub(crate) keeper: Keeper,
}

/// Who keeps a budget, and so when it goes away.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Keeper {
    /// Older releases of KubeVirt guard a VM's pod so until the VM has migrated.
    KubeVirt,
    /// Longhorn guards each instance manager so, and lets go once its node holds no last replica.
    Longhorn,
    Other,
}

#[derive(Deserialize)]
struct WireBudget {
    metadata: BudgetMetadata,
    #[serde(default, deserialize_with = "null_as_empty")]
    spec: BudgetSpec,
    #[serde(default, deserialize_with = "null_as_empty")]
    status: BudgetStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BudgetMetadata {
    #[serde(flatten)]
    key: ObjectName,
    generation: Option<i64>,
    #[serde(default, deserialize_with = "null_as_empty")]
    owner_references: Vec<Owner>,
}

#[derive(Deserialize)]
struct Owner {
    kind: String,
}

#[derive(Default, Deserialize)]
struct BudgetSpec {
    selector: Option<Selector>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct BudgetStatus {
    disruptions_allowed: Option<i64>,
    observed_generation: Option<i64>,
}

impl DisruptionBudget {
    /// Whether it selects a pod of its own namespace.
    pub(super) fn selects(&self, pod: &Pod) -> bool {
        let labels = &pod.profile.labels;
        self.selector.as_ref().is_some_and(|it| it.matches(labels))
    }
}

/// As in `the disruption budget shop/queue`.
impl fmt::Display for DisruptionBudget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the disruption budget {}", self.key)
    }
}

impl From<WireBudget> for DisruptionBudget {
    fn from(wire: WireBudget) -> Self {
        let (metadata, selector, status) = (wire.metadata, wire.spec.selector, wire.status);
        let component = selector
            .as_ref()
            .and_then(|it| it.match_labels.get("longhorn.io/component"));
        // Deckhouse's kind has a prefix.
        let is_instance = |owner: &Owner| owner.kind.ends_with("VirtualMachineInstance");
        let keeper = if metadata.owner_references.iter().any(is_instance) {
            Keeper::KubeVirt
        } else if component.is_some_and(|name| name == "instance-manager") {
            Keeper::Longhorn
        } else {
            Keeper::Other
        };
        let generations = status.observed_generation.zip(metadata.generation);
        let is_current = generations.is_none_or(|(observed, wanted)| observed >= wanted);
        let allowed = status.disruptions_allowed.filter(|_| is_current);
        Self {
            key: metadata.key,
            selector,
            allows_disruption: allowed.map(|number| number > 0),
            keeper,
        }
    }
}
