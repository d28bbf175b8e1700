//! Answers about a fleet: who costs what, how to divide it, what can move, and what changed.
//!
//! All of it works on [groups](groups) of like hosts, so its cost follows the number of distinct
//! CPUs rather than of hosts. No result depends on the order of hosts or on the thread count.

mod blame;
mod change;
mod class;
mod diff;
mod group;
mod guest_cpu;
mod migration;
mod plan;
#[cfg(test)]
pub(crate) mod tests;
mod verdict;

pub use blame::{Blame, Patch, blame, patches};
pub use change::{PoolChange, PoolState, pool_changes};
pub use class::{ClassAccount, ClassChange, Difference, Standing};
pub use diff::{Capabilities, Delta, Diff, HostChange};
pub use group::{Group, GroupSummary, groups};
pub(crate) use group::{names_in, signature};
pub use guest_cpu::{Clock, GuestCpu};
pub(crate) use guest_cpu::{newest_machine_type, resolve_machine_type};
pub use migration::{Judged, Matrix, NEVER_CHECKED, can_migrate, destinations};
pub(crate) use migration::{MACHINE_TYPE_UNCHECKED, by_verdict, split_for};
pub use plan::{Outline, Plan, PlannedPool, Request, Step, TooFewPools, plan};
pub use verdict::{Answer, Reason, Topic, Verdict};
