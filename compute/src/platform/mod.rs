//! The platforms. Each reads its own VM definitions into a [`Vm`](crate::vm::Vm) and writes its own
//! exports. None imports another; all may use what is shared here, and QEMU, on which they all run.

mod collected;
mod definitions;
pub mod export;
mod kinds;
pub mod kubevirt;
pub(crate) mod libvirt;
mod libvirt_cpu;
mod nova;
mod object;
mod problem;
pub(crate) mod proxmox;
pub(crate) mod qemu;
mod qemu_arguments;
mod qemu_devices;
mod restart;
mod rollout;
pub(crate) mod writer;

pub use collected::{GuestPaths, paths_in};
pub use definitions::{Definitions, Workloads};
pub use kinds::{ObjectKind, Role};
pub use object::VmObject;
pub use problem::InvalidDefinition;
pub use proxmox::is_proxmox_rules_file;
pub use rollout::{Progress, Rollout};
