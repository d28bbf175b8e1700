//! The judge: whether a VM can start on a host, and move to it.
//!
//! Every command, webhook and condition that asks this goes through the judge, which answers from
//! four parts:
//!
//! | Part | Asks |
//! |---|---|
//! | `cpu`, `comparison`, `clock`, `address_space` | Can the hypervisor give this CPU? |
//! | `platform`, `names`, `hyperv`, `devices` | Does this stack accept the definition: its names, machine type, encryption, devices? |
//! | `placement` | Will the scheduler put the VM there? |
//! | `capacity` | Would the empty host have room? |
//!
//! `ledger` adds what depends on the other VMs and pods: free room, and the rules between pods.
//! `migration` adds what a source and a target must have in common, and `review` warns of a CPU
//! that runs but serves its guest badly.

mod address_space;
mod arm;
mod capacity;
mod clock;
mod comparison;
mod cpu;
mod devices;
mod guest;
mod hyperv;
mod judge;
mod judged;
mod ledger;
mod migration;
mod names;
mod outlook;
mod placement;
mod platform;
mod review;

pub(crate) use capacity::capacity;
pub(crate) use cpu::CpuCheck;
pub(crate) use judge::{Cell, Judge};
pub(crate) use judged::by_verdict;
pub use judged::{Judged, NEVER_CHECKED};
pub(crate) use ledger::{Fence, Fences, Form, Ledger, Objections, Seat, Tie};
pub(crate) use outlook::Outlook;
