//! Answers about a fleet, with a folder for each question.
//!
//! No result depends on the order of hosts or on the thread count.

mod assign;
mod cause;
mod check;
mod diff;
mod drain;
mod explain;
mod migration;
mod plan;
mod simulation;
mod targets;
#[cfg(test)]
pub(crate) mod tests;

pub use assign::*;
pub use cause::Cause;
pub use check::*;
pub use diff::*;
pub use drain::*;
pub use explain::*;
pub use migration::{Destinations, Matrix, Migration, TooManyGroups};
pub use plan::{Plan, PlanError, PlannedPool, PoolSummary, Request, Step, TooFewPools, plan};
pub use targets::{MigrationTargets, TargetCount};
