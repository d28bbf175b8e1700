//! Classes on KubeVirt's VMs, for the webhook, `render`, `adopt` and `fit` alike.
//!
//! An `Assignment` works out a class's additions, and gives an `Edit` of the VM's manifest.

mod additions;
mod applied;
mod assignment;
mod fields;
mod hotplug;
mod manifest;
mod terms;

pub(crate) use additions::{Additions, ClassCpu};
pub(crate) use assignment::Conflicts;
pub use assignment::{Assignment, Edit, Refusal, RequestChange, default_class};
pub use manifest::VmManifest;
pub(crate) use manifest::read_vm;

pub use super::wire::CLASS_LABEL;
/// Annotation: the share of each core that a VM requests, or `Auto`.
pub(crate) const FRACTION_ANNOTATION: &str = "hostcap.io/core-fraction";
/// Annotation: what the class added to a VM, so that it can be taken away again.
pub(crate) const APPLIED_ANNOTATION: &str = "hostcap.io/applied";
