//! Answers about a fleet: who costs what, how to divide it, what can move, and what changed.
//!
//! All of it works on [groups](groups) of like hosts, so its cost follows the number of distinct
//! CPUs rather than of hosts. No result depends on the order of hosts or on the thread count.

mod blame;
mod group;
mod guest_cpu;
mod migration;
#[cfg(test)]
pub(crate) mod tests;
mod verdict;

pub use blame::{Blame, Patch, blame, headline, patches};
pub use group::{Group, GroupSummary, groups};
pub use guest_cpu::{Clock, GuestCpu};
pub use migration::{Judged, Matrix, NEVER_CHECKED, can_migrate, destinations};
pub use verdict::{Answer, Reason, Topic, Verdict};
