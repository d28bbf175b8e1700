//! Hosts taken together: who takes part, and which hosts are alike.

mod assumed;
mod census;
mod flaw;
mod gap;
mod group;
mod hosts;
mod membership;
mod quorum;
mod reads;

pub use assumed::{Assumed, UnknownAssumption};
pub(crate) use census::{Census, CollectedHost, VmIdentity};
pub(crate) use flaw::Flaw;
pub use gap::Gap;
pub use group::{Group, GroupSummary, distinct_names, groups};
pub(crate) use group::{Numbering, names_in};
pub use hosts::{Fleet, UnknownHost};
pub(crate) use membership::LabelDoubt;
pub use membership::{is_virtualization_host, runs_virt_handler};
pub(crate) use quorum::Quorums;
pub use quorum::{QuorumEffect, QuorumFinding, QuorumKind};
