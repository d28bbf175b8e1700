//! VM definitions of KubeVirt, libvirt and Proxmox, and where in a fleet each can run.
//!
//! Each reader turns its format into the same [`Workload`], so that one judge serves them all.

mod capi;
mod check;
mod definitions;
mod demands;
mod harm;
mod host_list;
mod judge;
mod kubevirt;
mod libvirt;
mod proxmox;
mod scheduling;
#[cfg(test)]
mod tests;

pub use check::{Checked, Move, Stranded, check};
pub use definitions::{Definitions, InvalidDefinition, Manifest};
use demands::Demands;
pub use harm::{VmChange, harmed_vms};
pub use host_list::HostList;
pub use kubevirt::LauncherPod;
use serde::Serialize;

/// One VM, and all that it asks of a host.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Workload {
    pub name: String,
    pub kind: Kind,
    /// The host that it runs on, where its definition says.
    pub host: Option<String>,
    /// It is known not to run, so no drain affects it.
    pub stopped: bool,
    demands: Demands,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub enum Kind {
    VirtualMachine,
    VirtualMachineInstance,
    LibvirtDomain,
    ProxmoxVm,
    ProxmoxMachine,
    ProxmoxMachineTemplate,
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Workload {
    fn new(name: impl Into<String>, kind: Kind, demands: Demands) -> Self {
        Self {
            name: name.into(),
            kind,
            host: None,
            stopped: false,
            demands,
        }
    }
}
