//! What is worth an Event when one status replaces another.

use std::collections::HashSet;
use std::sync::Arc;

use super::node_set::NAMED;
use crate::class::{ClassStatus, Condition, ConditionReason, ConditionStatus, ConditionType};
use crate::text::{count, shortened, some_of};

/// Kubernetes' limit on an Event's note.
const LONGEST_NOTE: usize = 1024;

/// A change of status that is worth a Kubernetes Event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transition {
    /// Whether the Event is of type Warning.
    pub is_warning: bool,
    /// The Event's reason.
    pub reason: &'static str,
    /// The Event's text.
    pub note: String,
}

impl Transition {
    fn new(is_warning: bool, reason: &'static str, note: impl Into<String>) -> Self {
        Self {
            is_warning,
            reason,
            note: shortened(note.into(), LONGEST_NOTE),
        }
    }

    /// For a change of the spec, which no status shows.
    pub fn sizing_changed() -> Self {
        let note = "The sizing policies changed; existing VMs may no longer meet them.";
        Self::new(false, "SizingPoliciesWereChanged", note)
    }
}

/// The Events for a change from the `old` status, if there was one, to the `new`.
pub fn transitions(old: Option<&ClassStatus>, new: &ClassStatus) -> Vec<Transition> {
    let nothing = ClassStatus::default();
    let old = old.unwrap_or(&nothing);
    let conditions = new.conditions.iter();
    let conditions = conditions.filter_map(|new| condition(old.condition(&new.r#type), new));
    (discovered(old, new).into_iter())
        .chain(nodes(&old.available_nodes, &new.available_nodes))
        .chain(conditions)
        .collect()
}

fn discovered(old: &ClassStatus, new: &ClassStatus) -> Option<Transition> {
    let is_discovery = new.condition(&ConditionType::Discovered)?.status == ConditionStatus::True;
    let enabled = &new.cpu_features.enabled;
    let is_new = old.cpu_features.enabled != *enabled || old.cpu_model != new.cpu_model;
    let features = count(enabled.len(), "feature");
    let note = match &new.cpu_model {
        Some(model) => format!("Froze {features} on model {}.", model.name),
        None => format!("Froze {features}."),
    };
    (is_discovery && is_new).then(|| Transition::new(false, "Discovered", note))
}

fn nodes(old: &[Arc<str>], new: &[Arc<str>]) -> Option<Transition> {
    let missing = |verb: &str, names: &[Arc<str>], from: &[Arc<str>]| {
        let from: HashSet<_> = from.iter().collect();
        let names = some_of(names.iter().filter(|name| !from.contains(name)), NAMED);
        (!names.is_empty()).then(|| format!("{verb} {names}."))
    };
    if old == new {
        return None;
    }
    let changes = [missing("Added", new, old), missing("Removed", old, new)];
    let note = changes.into_iter().flatten().reduce(|a, b| a + " " + &b)?;
    Some(match new.is_empty() {
        true => Transition::new(true, "AvailableNodesListEmpty", note),
        false => Transition::new(false, "NodesWereUpdated", note),
    })
}

/// Trouble is announced when it starts or changes its cause, and again when it ends.
fn condition(old: Option<&Condition>, new: &Condition) -> Option<Transition> {
    use ConditionStatus::{False, True};
    let (bad, trouble, recovery) = match new.r#type {
        ConditionType::Ready => (False, "NotReady", Some("Ready")),
        ConditionType::Drifted => (True, "Drifted", Some("DriftEnded")),
        ConditionType::Schedulable => (False, "Unschedulable", Some("Schedulable")),
        ConditionType::MigrationSafe => (False, "MigrationUnsafe", Some("MigrationSafe")),
        ConditionType::InUse => (True, "InUse", None),
        ConditionType::DefaultConflict => (True, "DefaultConflict", None),
        ConditionType::Discovered | ConditionType::Other(_) => return None,
    };
    let old_trouble = old.filter(|old| old.status == bad);
    if new.status == bad {
        // Ready says as much about a class without nodes.
        let is_repeat = new.r#type != ConditionType::Ready
            && new.reason == ConditionReason::NoSuitableNodesFound
            || old_trouble.is_some_and(|old| old.reason == new.reason);
        return (!is_repeat).then(|| Transition::new(true, trouble, &new.message));
    }
    let note = format!("{} is now {}.", new.r#type, new.status);
    let has_ended = old_trouble.is_some() && new.status != ConditionStatus::Unknown;
    (recovery.filter(|_| has_ended)).map(|reason| Transition::new(false, reason, note))
}
