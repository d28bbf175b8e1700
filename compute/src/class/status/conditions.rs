//! Conditions: how they are stamped, and the simpler ones.

use std::collections::BTreeMap;

use super::node_set::{NAMED, NodeSet};
use crate::class::ConditionType::{InUse, Ready, Schedulable};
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

/// A condition without its time and generation.
pub(super) struct ConditionDraft {
    r#type: ConditionType,
    status: ConditionStatus,
    reason: ConditionReason,
    message: String,
}

impl ConditionDraft {
    pub(super) fn yes(
        r#type: ConditionType,
        reason: ConditionReason,
        message: impl ToString,
    ) -> Self {
        Self {
            r#type,
            status: ConditionStatus::True,
            reason,
            message: shortened(message.to_string(), LONGEST_MESSAGE),
        }
    }

    pub(super) fn no(
        r#type: ConditionType,
        reason: ConditionReason,
        message: impl ToString,
    ) -> Self {
        Self {
            status: ConditionStatus::False,
            ..Self::yes(r#type, reason, message)
        }
    }

    pub(super) fn unknown(
        r#type: ConditionType,
        reason: ConditionReason,
        message: impl ToString,
    ) -> Self {
        Self {
            status: ConditionStatus::Unknown,
            ..Self::yes(r#type, reason, message)
        }
    }

    pub(super) fn holds(&self) -> bool {
        self.status == ConditionStatus::True
    }
}

/// A condition keeps its time unless its status or its reason changes.
pub(super) fn stamp(
    findings: impl IntoIterator<Item = ConditionDraft>,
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
            r#type: finding.r#type,
            status: finding.status,
            reason: finding.reason,
            message: finding.message,
            last_transition_time: since.unwrap_or(now).to_owned(),
            observed_generation: class.metadata.generation,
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
) -> ConditionDraft {
    if spec.cpu.r#type.follows_host() {
        ConditionDraft::yes(Ready, ConditionReason::SuitableNodesFound, "")
    } else if spec.cpu.r#type == CpuType::Discovery && enabled.is_empty() {
        let message = "Discovery has no result yet; the Discovered condition says why.";
        ConditionDraft::no(Ready, ConditionReason::NoCpuFeaturesEnabled, message)
    } else if available.is_empty() {
        ConditionDraft::no(
            Ready,
            ConditionReason::NoSuitableNodesFound,
            unmet(spec, enabled),
        )
    } else {
        if listed < available.len() {
            caveats.push(format!(
                "availableNodes lists the first {listed} of {} nodes; more would not fit.",
                available.len()
            ));
        }
        ConditionDraft::yes(
            Ready,
            ConditionReason::SuitableNodesFound,
            caveats.join(" "),
        )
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

pub(super) fn schedulable(spec: &ClassSpec, available: &NodeSet<'_>) -> ConditionDraft {
    let mut counts = BTreeMap::<Obstacle, usize>::new();
    for entry in available.entries() {
        match entry.obstacle(&spec.tolerations) {
            Some(obstacle) => *counts.entry(obstacle).or_default() += 1,
            // No count here, or every cordon would cost a write.
            None => {
                return ConditionDraft::yes(
                    Schedulable,
                    ConditionReason::SchedulableNodesFound,
                    "",
                );
            }
        }
    }
    if counts.is_empty() {
        return ConditionDraft::no(Schedulable, ConditionReason::NoSuitableNodesFound, NO_NODES);
    }
    let describe = |(obstacle, count)| match obstacle {
        Obstacle::NotReady => format!("{count} not ready"),
        Obstacle::Cordoned => format!("{count} cordoned"),
        Obstacle::Tainted => format!("{count} with a taint that the class does not tolerate"),
        Obstacle::VirtHandler => format!("{count} marked unschedulable by virt-handler"),
    };
    let causes: Vec<_> = counts.into_iter().map(describe).collect();
    let message = format!("No available node takes VMs now: {}.", causes.join(", "));
    ConditionDraft::no(Schedulable, ConditionReason::NoSchedulableNodes, message)
}

pub(super) fn in_use(users: &[String]) -> Option<ConditionDraft> {
    let message = format!("Deletion waits for these VMs: {}.", some_of(users, NAMED));
    (!users.is_empty())
        .then(|| ConditionDraft::yes(InUse, ConditionReason::VirtualMachineClassInUse, message))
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
) -> Option<ConditionDraft> {
    let others = some_of(defaults.iter().filter(|name| **name != class.name()), NAMED);
    let message = format!(
        "This class and {others} are marked as the default, so VMs that need the default are \
         refused. Remove the annotation {DEFAULT_ANNOTATION} from all but one."
    );
    let reason = ConditionReason::Other("SeveralDefaultClasses".to_owned());
    (class.is_default() && !others.is_empty())
        .then(|| ConditionDraft::yes(ConditionType::default_conflict(), reason, message))
}
