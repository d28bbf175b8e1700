//! CPUs as plain values: features, models, what the silicon reports and what a hypervisor offers.
//!
//! A feature is identified by its libvirt name. Kernel and QEMU spellings, in any letter
//! case, are accepted wherever a name comes in.

pub mod catalog;
mod feature_names;
mod feature_set;
mod hazard;
mod hypervisor;
mod identity;
mod kubevirt_release;
mod level;
mod machine_type;
mod mitigation;
mod silicon;
mod stack;
mod withheld;

pub use feature_names::canonical;
pub use feature_set::FeatureSet;
pub use hazard::Hazard;
pub(crate) use hazard::{INVTSC, hazards};
pub use hypervisor::{Evidence, HostModel, HypervisorCaps, Offer};
pub(crate) use identity::has_models;
pub use identity::{Arch, Vendor};
pub(crate) use kubevirt_release::Behaviour;
pub use kubevirt_release::{Distribution, KubeVirtRelease};
pub use level::Level;
pub use machine_type::MachineType;
pub(crate) use machine_type::{newest_machine_type, versioned_machine_types};
pub(crate) use mitigation::{defences, has_spectre_v2_defence, is_mitigation};
pub use mitigation::{is_patchable_on, protects_against};
pub use silicon::{Cpu, Tsc, XsaveComponent};
pub use stack::{Component, HostStack, InvalidStack, Release, Stack};
pub use withheld::Withheld;
pub(crate) use withheld::is_host_only;
