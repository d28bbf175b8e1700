//! Carries a saved plan out. No I/O is here: a [`Site`] reads the fleet and acts on it.
//!
//! | Module | Job |
//! |---|---|
//! | `plan` | The stored form of an approved plan |
//! | `record`, `progress` | What has happened, as events, and the state that they add up to |
//! | `decide`, `confirm`, `empty`, `obstacle`, `reopen` | The next step, from the plan, the progress and a fresh read |
//! | `run` | The loop: it records each intent before it acts, so it may die at any point |

mod confirm;
mod decide;
mod empty;
mod obstacle;
mod plan;
mod progress;
mod record;
mod reopen;
mod run;
#[cfg(test)]
mod tests;

pub use decide::{Consent, Snapshot};
pub use plan::{Approved, Downtime, InvalidPlan, Reach, SavedOptions, SavedPlan};
pub use progress::{HostStage, HostStatus, Progress, Status};
pub use record::{Entry, Event, Job, Task};
pub use run::{Fatal, JobState, Run, Setback, Site};
