//! PriorityClasses, by which the scheduler deletes one pod for another.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::ObjectName;

/// Every cluster has this class, so a list with it is taken to be whole.
const BUILT_IN: &str = "system-node-critical";

/// Deserializes from a whole PriorityClass.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PriorityClass {
    metadata: ObjectName,
    value: Option<i32>,
    global_default: Option<bool>,
    preemption_policy: Option<PreemptionPolicy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub(super) enum PreemptionPolicy {
    Never,
    #[serde(other)]
    PreemptLowerPriority,
}

/// A pod's rank with the scheduler.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Priority {
    pub(crate) value: i32,
    /// It waits for room, and has no other pod deleted.
    pub(crate) never_preempts: bool,
}

/// A cluster's PriorityClasses.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Priorities(BTreeMap<String, PriorityClass>);

impl Priority {
    pub(super) fn new(value: Option<i32>, policy: Option<PreemptionPolicy>) -> Self {
        Self {
            value: value.unwrap_or(0),
            never_preempts: policy == Some(PreemptionPolicy::Never),
        }
    }

    /// Whether the scheduler may delete a pod of the `other` priority for one of this.
    pub(crate) fn preempts(self, other: Self) -> bool {
        !self.never_preempts && self.value > other.value
    }
}

impl Priorities {
    pub(crate) fn add(&mut self, class: PriorityClass) {
        self.0.insert(class.metadata.name.clone(), class);
    }

    pub(crate) fn are_whole(&self) -> bool {
        self.0.contains_key(BUILT_IN)
    }

    pub(crate) fn of_class(&self, name: &str) -> Option<Priority> {
        self.0
            .get(name)
            .map(|it| Priority::new(it.value, it.preemption_policy))
    }

    /// The class that admission gives a pod which names none. Of several it takes the lowest.
    pub(crate) fn default_class(&self) -> Option<&str> {
        let defaults = self.0.values().filter(|it| it.global_default == Some(true));
        defaults
            .min_by_key(|it| it.value)
            .map(|it| &*it.metadata.name)
    }
}
