//! Conditions: how they are stamped, and the simpler ones.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::node_set::{NAMED, NodeSet};
use crate::class::ConditionType::{DefaultConflict, InUse, Ready, Schedulable};
use crate::class::{
    ClassSpec, Condition, ConditionReason, ConditionStatus, ConditionType, CpuType,
    DEFAULT_ANNOTATION, FROZEN_ANNOTATION, VirtualMachineClass,
};
use crate::cpu::FeatureSet;
use crate::k8s::node::Obstacle;
use crate::text::{shortened, some_of};

pub(super) const NO_NODES: &str = "The class has no available node.";
/// Messages quote what users wrote, which has no bound of its own.
const LONGEST_MESSAGE: usize = 4096;

/// These make conditions without a time or a generation, which [`stamp`] adds.
impl ConditionType {
    pub(super) fn yes(self, reason: ConditionReason, message: impl ToString) -> Condition {
        Condition {
            r#type: self,
            status: ConditionStatus::True,
            reason,
            message: shortened(message.to_string(), LONGEST_MESSAGE),
            last_transition_time: String::new(),
            observed_generation: None,
        }
    }

    pub(super) fn no(self, reason: ConditionReason, message: impl ToString) -> Condition {
        Condition {
            status: ConditionStatus::False,
            ..self.yes(reason, message)
        }
    }

    pub(super) fn unknown(self, reason: ConditionReason, message: impl ToString) -> Condition {
        Condition {
            status: ConditionStatus::Unknown,
            ..self.yes(reason, message)
        }
    }
}

/// A condition keeps its time unless its status or its reason changes.
pub(super) fn stamp(
    findings: impl IntoIterator<Item = Condition>,
    class: &VirtualMachineClass,
    now: &str,
) -> impl Iterator<Item = Condition> {
    findings.into_iter().map(move |finding| {
        let since = (class.status.as_ref())
            .and_then(|status| status.condition(&finding.r#type))
            .filter(|old| old.status == finding.status && old.reason == finding.reason)
            .map(|old| old.last_transition_time.as_str())
            .filter(|time| !time.is_empty());
        Condition {
            last_transition_time: since.unwrap_or(now).to_owned(),
            observed_generation: class.metadata.generation,
            ..finding
        }
    })
}

/// `listed` is how many of the available nodes the status has room for.
pub(super) fn ready(
    spec: &ClassSpec,
    enabled: &FeatureSet,
    mut caveats: Vec<String>,
    available: &NodeSet<'_>,
    listed: usize,
) -> Condition {
    if spec.cpu.r#type.follows_host() {
        Ready.yes(ConditionReason::SuitableNodesFound, "")
    } else if spec.cpu.r#type == CpuType::Discovery && enabled.is_empty() {
        let message = "Discovery has no result yet; the Discovered condition says why.";
        Ready.no(ConditionReason::NoCpuFeaturesEnabled, message)
    } else if available.is_empty() {
        Ready.no(ConditionReason::NoSuitableNodesFound, unmet(spec, enabled))
    } else {
        if listed < available.len() {
            caveats.push(format!(
                "availableNodes lists the first {listed} of {} nodes; more would not fit.",
                available.len()
            ));
        }
        Ready.yes(ConditionReason::SuitableNodesFound, caveats.join(" "))
    }
}

fn unmet(spec: &ClassSpec, enabled: &FeatureSet) -> String {
    let cpu = match (&spec.cpu.model, spec.cpu.r#type) {
        (Some(model), _) => format!("model {model}"),
        (None, CpuType::Features) => some_of(enabled.iter(), NAMED),
        (None, _) => "the frozen CPU".to_owned(),
    };
    match spec.node_selector.is_empty() {
        true => format!("No virtualization host offers {cpu}."),
        false => format!(
            "No virtualization host that matches {} offers {cpu}.",
            spec.node_selector
        ),
    }
}

pub(super) fn schedulable(spec: &ClassSpec, available: &NodeSet<'_>) -> Condition {
    let mut counts = BTreeMap::<Obstacle, usize>::new();
    for entry in available.entries() {
        match entry.obstacle(&spec.tolerations) {
            Some(obstacle) => *counts.entry(obstacle).or_default() += 1,
            // No count here, or every cordon would cost a write.
            None => return Schedulable.yes(ConditionReason::SchedulableNodesFound, ""),
        }
    }
    if counts.is_empty() {
        return Schedulable.no(ConditionReason::NoSuitableNodesFound, NO_NODES);
    }
    let describe = |(obstacle, count)| match obstacle {
        Obstacle::NotReady => format!("{count} not ready"),
        Obstacle::Cordoned => format!("{count} cordoned"),
        Obstacle::Tainted => format!("{count} with a taint that the class does not tolerate"),
        Obstacle::VirtHandler => format!("{count} marked unschedulable by virt-handler"),
    };
    let causes = counts.into_iter().map(describe).join(", ");
    let message = format!("No available node takes VMs now: {causes}.");
    Schedulable.no(ConditionReason::NoSchedulableNodes, message)
}

pub(super) fn in_use(users: &[String]) -> Option<Condition> {
    let message = format!("Deletion waits for these VMs: {}.", some_of(users, NAMED));
    (!users.is_empty()).then(|| InUse.yes(ConditionReason::VirtualMachineClassInUse, message))
}

pub(super) fn record_refused(cause: &str) -> String {
    format!(
        "The annotation {FROZEN_ANNOTATION} cannot be stored: {}. Allow the controller to set it, \
         or put the record from `hostcap class -o yaml` into the class's manifest.",
        cause.trim_end_matches('.')
    )
}

/// Admission refuses a second default, but not while the webhook is off or two come at once.
pub(super) fn default_conflict(
    class: &VirtualMachineClass,
    defaults: &[&str],
) -> Option<Condition> {
    let others = some_of(defaults.iter().filter(|name| **name != class.name()), NAMED);
    let message = format!(
        "This class and {others} are marked as the default, so VMs that need the default are \
         refused. Remove the annotation {DEFAULT_ANNOTATION} from all but one."
    );
    (class.is_default() && !others.is_empty())
        .then(|| DefaultConflict.yes(ConditionReason::SeveralDefaultClasses, message))
}
