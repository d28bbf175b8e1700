//! Answers about a fleet, with a folder for each question.
//!
//! No result depends on the order of hosts or on the thread count.

mod assign;
mod capacity;
mod cause;
mod check;
mod diff;
mod drain;
mod explain;
pub mod maintain;
mod migration;
mod plan;
mod simulation;
mod targets;
#[cfg(test)]
pub(crate) mod tests;

pub use assign::{
    AdoptOptions, AdoptionPlan, AdoptionSummary, Levelling, ModelCandidate, NextStep, NodeRoom,
    Rendered, VmAdoption, VmSet,
};
pub use capacity::{
    Capacity, CapacityError, CapacityOptions, CapacitySummary, Cure, CureKind, CureMove, DownVm,
    Failure, More, NewVms, RoomChange, Shape,
};
pub use cause::Cause;
pub use check::{
    Check, CheckOptions, Checked, Detail, FailOn, HostRoom, KeptOff, Move, Outcome, Problem,
    Stranded, Summary,
};
pub use diff::{
    Capabilities, Delta, Diff, DiffOptions, FleetDiff, Harm, HarmedVm, HostChange, PoolChange,
    PoolState, Tally, Update, UpdateError, Uptake,
};
pub use drain::{
    Action, Blocked, Drain, DrainError, DrainOptions, DrainSummary, Estimate, NamedMove, Pace,
    PlannedMove, Rebalance, Refusers, ScriptOptions, Shutdown, Tool, Wave, WrongTool,
};
pub use explain::{
    Blame, ClassAccount, ClassChange, Difference, Lack, NodeMembership, Patch, blame, lacks,
    ladder, patches,
};
pub use migration::{Destinations, Matrix, Migration, TooManyGroups};
pub use plan::{Plan, PlanError, PlannedPool, PoolRoom, PoolSummary, Request, Step, plan};
pub use targets::{MigrationTargets, TargetCount};
