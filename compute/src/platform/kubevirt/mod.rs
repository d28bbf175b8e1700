//! KubeVirt's virtual machines: what they need of a node, and how a class is put on them.

mod class;
mod config;
pub(crate) mod config_export;
mod context;
mod deckhouse;
mod demands;
mod devices;
pub(crate) mod export;
mod instancetype;
mod launch;
mod levelling;
mod matcher;
mod migratable;
mod packed;
mod pairing;
mod preference;
mod read;
mod requests;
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

use class::APPLIED_ANNOTATION;
pub use class::{
    AdoptOptions, AdoptionPlan, AdoptionSummary, Assignment, CLASS_LABEL, Edit, NextStep, NodeRoom,
    Refusal, Rendered, RequestChange, VmAdoption, VmManifest, default_class,
};
pub use config::KubeVirt;
pub use context::{ClusterContext, ContextObject};
pub(crate) use deckhouse::DeckhouseVm;
pub use instancetype::{Instancetype, InstancetypeSpec};
pub use levelling::{Levelling, ModelCandidate, Rollout};
pub use matcher::{ExpandError, Revision};
pub use migratable::Migration;
pub use packed::PackedInstance;
pub(crate) use pairing::Objects;
pub use pairing::Running;
pub use preference::{Preference, PreferenceSpec};
use spec::CpuFeature;
pub use spec::InstanceSpec;
pub use unread::Unread;
pub use vm_set::VmSet;
pub use volumes::{DataSource, NetworkAttachment, PersistentVolume, VolumeClaim};
pub(crate) use wrappers::{OpenShiftTemplate, Pool, ReplicaSet, WrappedVm};

pub use wire::{VirtualMachine, VirtualMachineInstance};
