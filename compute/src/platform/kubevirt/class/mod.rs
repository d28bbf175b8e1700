//! Classes on KubeVirt's VMs, for the webhook, `render`, `adopt` and `fit` alike.
//!
//! ```text
//! Assignment ──additions──▶ Edit ──applied──▶ the VM's manifest
//!                            └──review──▶ the judge: can it start, and can its instance move?
//! ```

mod additions;
mod adopt;
mod applied;
mod assignment;
mod fields;
mod hotplug;
mod manifest;
mod render;
mod review;
mod room;
mod terms;

pub use adopt::{AdoptOptions, AdoptionPlan, AdoptionSummary, NextStep, VmAdoption};
pub use assignment::{Assignment, Edit, Refusal, RequestChange, default_class};
pub use manifest::VmManifest;
pub use render::Rendered;
pub(super) use review::ClassJudge;
pub use room::NodeRoom;

pub use super::wire::CLASS_LABEL;
/// Annotation: the share of each core that a VM requests, or `Auto`.
pub(crate) const FRACTION_ANNOTATION: &str = "hostcap.io/core-fraction";
/// Annotation: what the class added to a VM, so that it can be taken away again.
pub(crate) const APPLIED_ANNOTATION: &str = "hostcap.io/applied";
