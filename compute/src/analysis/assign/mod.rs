//! What classes, or one default model, would do to KubeVirt's VMs.

mod adopt;
mod levelling;
mod render;
mod review;
mod room;
mod vm_set;

pub use adopt::{AdoptOptions, AdoptionPlan, AdoptionSummary, NextStep, VmAdoption};
pub use levelling::{Levelling, ModelCandidate};
pub use render::Rendered;
pub use room::NodeRoom;
pub use vm_set::VmSet;
