//! The judge: whether a VM can start on a host, and move to it.
//!
//! Every command, webhook and condition that asks this makes a `Judge`, and gets an `Outlook` from
//! its `starts`, `moves` or `recovers`. The rules are private, so that no caller can apply only some of them.
//!
//! A VM's parts are judged apart. Each gives a `Ruling`: sets of hosts, each with a verdict.
//!
//! | Part | Judged once for each | Module |
//! |---|---|---|
//! | CPU, stack and encryption | Distinct guest, and kind of host | `guest`, `cpu_index` |
//! | Devices; a node's state | Distinct value, and kind of host | `guest` |
//! | Storages, networks and what libvirt has by name | Distinct part, and kind of host | `attached` |
//! | Files and copied disks; what HA does | VM and host | `attached`, `supervised` |
//! | What is lost with a failed host | VM | `failover` |
//! | The hosts and guests that serve disks | Fleet | `servers` |
//! | A planned restart on another host | VM | `cold_move` |
//! | Selectors and affinity; size | VM, from indexes of labels and amounts | `entry`, `host_index` |
//! | Rules between pods; free room | VM, from running counts | `ledger` |

mod attached;
mod cache;
mod cold_move;
mod cpu_index;
mod entry;
mod failover;
mod guest;
mod host_index;
mod host_list;
mod host_set;
mod ids;
mod ledger;
mod outlook;
mod restart;
mod rules;
mod ruling;
mod servers;
mod supervised;
#[cfg(test)]
mod tests;

pub(crate) use cache::Cache;
pub(crate) use entry::{Judge, Source};
pub(crate) use host_index::{HostIndex, Role};
pub use host_list::{HostList, Judged};
pub(crate) use host_set::HostSet;
pub(crate) use ids::{ByHost, ByVm, ColumnId, CounterId, HostId, VmId};
pub(crate) use ledger::{ClosedHosts, Dependency, Journey, Ledger, PodState, Position};
pub(crate) use outlook::{Outlook, Refusals};
pub(crate) use rules::capacity::cpus_for_vms;
pub(crate) use rules::copies::{bytes_to_copy, disks_to_copy};
pub(crate) use servers::FIND_SERVER;

/// What no evidence of hosts can settle, and so no verdict covers.
pub const NEVER_CHECKED: [&str; 4] = [
    "virtio features, and whether the rest of a definition is valid",
    "vCPU limits taken from the host",
    "faults of single QEMU, libvirt and firmware versions",
    "whether storage and networks work and, outside `drain` and `capacity`, free room",
];
