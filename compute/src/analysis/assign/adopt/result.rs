//! What `adopt` says of each VM, and of all of them.

use schemars::JsonSchema;
use serde::Serialize;

use crate::cpu::FeatureSet;
use crate::platform::kubevirt::RequestChange;
use crate::vm::Finding;

/// The result of [`Fleet::adopt`](crate::Fleet::adopt).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct AdoptionPlan {
    /// The totals.
    pub summary: AdoptionSummary,
    /// Sorted by namespace and name.
    pub vms: Vec<VmAdoption>,
}

/// How many VMs have each [`NextStep`], and what the move costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdoptionSummary {
    /// All VMs. The next six numbers add up to this.
    pub vms: usize,
    /// Those that are [`NextStep::Moved`].
    pub moved: usize,
    /// Those that are [`NextStep::Restart`].
    pub restart: usize,
    /// Those that are [`NextStep::Outdated`].
    pub outdated: usize,
    /// Those that are [`NextStep::Movable`].
    pub movable: usize,
    /// Those that are [`NextStep::Unknown`].
    pub unknown: usize,
    /// Those that are [`NextStep::Blocked`].
    pub blocked: usize,
    /// Those that have to restart to get their class's CPU or request.
    pub needs_restart: usize,
    /// Those that are known to lose a feature.
    pub loses_features: usize,
    /// Those whose CPU request would change.
    pub changes_request: usize,
}

/// What it would take to move one VM onto a class.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VmAdoption {
    /// Empty if the VM names none.
    pub namespace: String,
    /// The VM's name.
    pub name: String,
    /// How far it has come.
    pub state: NextStep,
    /// The class that it has, or else the best one for it.
    pub class: Option<String>,
    /// What the guest has now and would not have; `None` if that cannot be known.
    pub loses: Option<FeatureSet>,
    /// Whether it runs, and gets the class's CPU or request only at a restart.
    pub needs_restart: bool,
    /// What the restart would change.
    pub restart_reasons: Vec<String>,
    /// Present if the class changes its CPU request.
    pub cpu_request: Option<RequestChange>,
    /// Its own model or features conflict with the class, and have to be removed.
    pub clear_cpu: bool,
    /// For a blocked or unknown VM: what keeps it from the class that comes nearest.
    pub cause: Option<Finding>,
    /// Why each class that was passed over cannot take it.
    pub obstacles: Vec<String>,
    /// Risks that do not stop the move.
    pub warnings: Vec<Finding>,
}

/// How far a VM has come on its way onto a class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum NextStep {
    /// It has its class, as the class is now.
    Moved,
    /// Its template has the class, but it still runs with its old CPU or request.
    Restart,
    /// It is labelled, but the class has changed since, or was never put on it.
    Outdated,
    /// It has no class, and one suits it.
    Movable,
    /// The input does not show whether a class can take it.
    Unknown,
    /// No class can take it.
    Blocked,
}

impl AdoptionSummary {
    pub(super) fn of(vms: &[VmAdoption]) -> Self {
        let count = |holds: fn(&&VmAdoption) -> bool| vms.iter().filter(holds).count();
        let in_state = |state| vms.iter().filter(|vm| vm.state == state).count();
        Self {
            vms: vms.len(),
            moved: in_state(NextStep::Moved),
            restart: in_state(NextStep::Restart),
            outdated: in_state(NextStep::Outdated),
            movable: in_state(NextStep::Movable),
            unknown: in_state(NextStep::Unknown),
            blocked: in_state(NextStep::Blocked),
            needs_restart: count(|vm| vm.needs_restart),
            loses_features: count(|vm| vm.loses.as_ref().is_some_and(|lost| !lost.is_empty())),
            changes_request: count(|vm| vm.cpu_request.is_some()),
        }
    }
}
