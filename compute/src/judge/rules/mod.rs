//! The rules. Each compares a part of one VM with one host, or with a source and a target.
//!
//! | Modules | Ask |
//! |---|---|
//! | `cpu`, `comparison`, `clock`, `address_space` | Can the hypervisor give this CPU? |
//! | `platform`, `names`, `hyperv`, `devices` | Does this stack accept the definition? |
//! | `networks`, `volumes`, `files`, `copies` | Does the host have what the VM is attached to? |
//! | `placement` | Will the scheduler put the VM there? |
//! | `capacity` | Would the empty host have room? |
//! | `migration`, `arm`, `peers`, `nova` | Do the source and the target have enough in common? |
//! | `review` | Does the CPU that runs serve its guest well? |

pub(super) mod address_space;
mod arm;
pub(super) mod capacity;
pub(super) mod clock;
pub(super) mod comparison;
pub(super) mod copies;
pub(super) mod cpu;
pub(super) mod devices;
pub(super) mod files;
mod guest_cpu;
pub(super) mod hyperv;
mod migration;
pub(super) mod names;
pub(super) mod networks;
mod nova;
pub(super) mod passage;
pub(super) mod peers;
pub(super) mod placement;
pub(super) mod platform;
pub(super) mod review;
pub(super) mod volumes;
