//! A VM in terms that no platform owns, and the words of a verdict on it.
//!
//! Each platform reads its own definitions into a [`Vm`], so that one judge serves them all.

mod attachments;
mod builder;
mod control;
mod cpu;
mod definition;
mod demands;
mod disk;
mod equipment;
mod eviction;
mod guest;
mod placement;
mod platform;
mod remedy;
mod stack;
mod supervision;
mod unshown;
mod verdict;

pub(crate) use crate::k8s::{Resource, Resources};
pub(crate) use attachments::{
    Attachment, Attachments, FileRole, HostFile, HostLimit, IfHostFails, IfLocal, Mtu, Nic,
    Occasion, Volume,
};
pub use builder::VmBuilder;
pub(crate) use control::{Manager, Unstoppable};
pub(crate) use cpu::FeaturePolicy;
pub use cpu::{Clock, GuestCpu};
pub use definition::{Kind, UnknownVm, Vm};
pub(crate) use demands::Demands;
pub(crate) use disk::Disk;
pub(crate) use equipment::{BoundTo, Device, Equipment};
pub use eviction::{Evicted, Eviction, EvictionEffect};
pub(crate) use guest::{Encryption, GuestDemands};
pub(crate) use placement::{HostPattern, Imposer, LabelRules, NodeRule, Placement, Scheduler};
pub(crate) use platform::Platform;
pub use remedy::Remedy;
pub(crate) use remedy::{Action, Change, Edit, Origin};
pub(crate) use stack::{
    CpuComparison, NovaCpuCheck, NovaModel, NovaRules, SiliconRule, StackDemands,
};
pub(crate) use supervision::{Preference, Supervision};
pub(crate) use unshown::Unshown;
pub(crate) use verdict::Prevents;
pub use verdict::{Answer, Finding, Topic, Verdict};
