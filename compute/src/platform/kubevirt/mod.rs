//! KubeVirt's virtual machines: what they need of a node, and how a class is put on them.

mod attachments;
mod class;
mod config;
pub(crate) mod config_export;
mod context;
mod deckhouse;
mod demands;
mod devices;
pub(crate) mod export;
mod fields;
mod gaps;
mod instancetype;
mod launch;
mod matcher;
mod migratable;
mod migration;
mod packed;
mod pairing;
mod preference;
mod read;
mod requests;
mod restart;
mod revision;
mod rules;
mod selectors;
mod spec;
mod strange_fields;
#[cfg(test)]
mod tests;
mod volumes;
mod wire;
mod wrappers;

pub(crate) use class::APPLIED_ANNOTATION;
pub(crate) use class::{Additions, ClassCpu, Conflicts, read_vm};
pub use class::{Assignment, CLASS_LABEL, Edit, Refusal, RequestChange, VmManifest, default_class};
pub use config::KubeVirt;
pub use context::{ClusterContext, ContextObject};
pub(crate) use deckhouse::DeckhouseVm;
pub use gaps::Unread;
pub use instancetype::InstancetypeSpec;
pub use matcher::ExpandError;
pub use packed::PackedInstance;
pub use pairing::Running;
pub(crate) use pairing::{Objects, Pairing};
pub use preference::PreferenceSpec;
pub(crate) use restart::{CpuChange, NextSpec};
pub use spec::InstanceSpec;
pub(crate) use spec::{CpuFeature, HOST_MODEL};
pub(crate) use wrappers::{OpenShiftTemplate, Pool, ReplicaSet, WrappedVm};

pub use wire::{VirtualMachine, VirtualMachineInstance};
