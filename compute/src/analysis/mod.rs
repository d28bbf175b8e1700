//! Answers about a fleet: who costs what, how to divide it, what can move, and what changed.
//!
//! All of it works on groups of like hosts, so its cost follows the number of distinct
//! CPUs rather than of hosts. No result depends on the order of hosts or on the thread count.

mod blame;
mod change;
mod check;
mod class;
mod diff;
mod drain;
mod fleet_diff;
mod future;
mod impact;
mod migration;
mod plan;
mod targets;
#[cfg(test)]
pub(crate) mod tests;

pub use blame::{Blame, Patch, blame, ladder, patches};
pub use change::{PoolChange, PoolState};
pub use class::{ClassAccount, ClassChange, Difference, NodeMembership};
pub use diff::{Capabilities, Delta, Diff, HostChange};
pub use plan::{Plan, PlanError, PlannedPool, PoolSummary, Request, Step, TooFewPools, plan};

pub use check::{
    Cause, Check, CheckOptions, Checked, Detail, FailOn, KeptOff, Move, Outcome, Problem, Stranded,
    Summary,
};
pub use drain::{
    Blocked, Drain, DrainError, DrainOptions, DrainSummary, HostRoom, PlannedMove, Refusers,
    Shutdown, Tool, Wave, WrongTool,
};
pub use fleet_diff::{DiffOptions, FleetDiff};
pub use future::{Update, UpdateError};
pub use impact::{HarmedVm, Tally, Uptake};
pub use migration::{Destinations, Matrix, Migration, TooManyGroups};
pub use targets::{MigrationTargets, TargetCount};
