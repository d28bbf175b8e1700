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
mod levelling;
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
mod unread;
mod vm_set;
mod volumes;
mod wire;
mod wrappers;

pub use attachments::{DataSource, NetworkAttachment, PersistentVolume, VolumeClaim};
use class::APPLIED_ANNOTATION;
pub use class::{
    AdoptOptions, AdoptionPlan, AdoptionSummary, Assignment, CLASS_LABEL, Edit, NextStep, NodeRoom,
    Refusal, Rendered, RequestChange, VmAdoption, VmManifest, default_class,
};
pub use config::KubeVirt;
pub use context::{ClusterContext, ContextObject};
pub(crate) use deckhouse::DeckhouseVm;
pub use instancetype::{Instancetype, InstancetypeSpec};
pub use levelling::{Levelling, ModelCandidate};
pub use matcher::ExpandError;
pub use migration::Migration;
pub use packed::PackedInstance;
pub(crate) use pairing::Objects;
pub use pairing::Running;
pub use preference::{Preference, PreferenceSpec};
pub use revision::Revision;
use spec::CpuFeature;
pub use spec::InstanceSpec;
pub use unread::Unread;
pub use vm_set::VmSet;
pub(crate) use wrappers::{OpenShiftTemplate, Pool, ReplicaSet, WrappedVm};

pub use wire::{VirtualMachine, VirtualMachineInstance};
