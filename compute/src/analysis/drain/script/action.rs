//! The few things that each platform is asked to do. Printed scripts and `maintain` share them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kubernetes::{self, Request};
use super::{PlannedMove, Shutdown, Tool, WrongTool, libvirt, proxmox};
use crate::host::Host;
use crate::vm::{Kind, Manager, Vm};

/// One request to a host or a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(
    tag = "kind",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
pub enum Action {
    /// Lines for a host's shell. They end when the work has, and fail if it has failed.
    Shell {
        /// The host's name in the fleet.
        host: String,
        /// Every name in them is quoted.
        lines: String,
    },
    /// A migration of KubeVirt's or an operation of Deckhouse's.
    Create {
        /// The path of its collection in the API.
        collection: String,
        /// It has no name yet.
        object: serde_json::Value,
    },
    /// What `virtctl stop` and `virtctl start` ask of KubeVirt.
    Power {
        /// The VirtualMachine's namespace.
        namespace: String,
        /// Its name.
        name: String,
        /// Whether it is to run.
        is_on: bool,
    },
    /// Cordons a Node, or undoes the cordon if it is hostcap's own.
    Cordon {
        /// The Node's name.
        node: String,
        /// Whether it is to be cordoned.
        is_on: bool,
    },
    /// Evicts a pod within its disruption budget.
    Evict {
        /// The pod's namespace.
        namespace: String,
        /// Its name.
        name: String,
    },
}

impl Action {
    fn shell(host: &str, lines: String) -> Self {
        let host = host.to_owned();
        Self::Shell { host, lines }
    }

    /// Puts a node, which its cluster calls `node`, into the maintenance mode of Proxmox's HA, or ends that.
    pub(crate) fn ha_maintenance(host: &str, node: &str, is_on: bool) -> Self {
        Self::shell(host, proxmox::maintenance(node, is_on))
    }

    /// Fails unless a host may go down this very moment. A Node's cordon does that job.
    pub(crate) fn last_look(host: &Host) -> Option<Self> {
        let lines = match &host.proxmox {
            _ if host.node.is_some() => return None,
            Some(node) => proxmox::last_look(node),
            None => libvirt::IS_EMPTY.to_owned(),
        };
        Some(Self::shell(&host.name, lines))
    }
}

impl<'t> Tool<'t> {
    /// The tool that owns a VM. `uri` is for libvirt.
    pub fn of(vm: &Vm, uri: &'t str) -> Self {
        match vm.kind {
            kind if kind.is_of_proxmox() => Self::Proxmox,
            _ if vm.manager == Some(Manager::Deckhouse) => Self::Deckhouse,
            Kind::LibvirtDomain => Self::Libvirt { uri },
            _ if vm.demands.guest.runs_in_pod() => Self::KubeVirt,
            _ => Self::Libvirt { uri },
        }
    }

    pub(crate) fn migration(
        self,
        planned: &PlannedMove,
        names_target: bool,
    ) -> Result<Action, WrongTool> {
        let (vm, id) = (planned.definition, self.id_of(planned.definition)?);
        let lines = match self {
            Self::Proxmox => proxmox::migrate(planned, id)?,
            Self::Libvirt { uri } => libvirt::migrate(planned, id, uri)?,
            Self::KubeVirt | Self::Deckhouse => {
                let target = names_target.then_some(planned.address);
                return Ok(kubernetes::action(self, vm, Request::Migrate(target)));
            }
        };
        Ok(Action::shell(planned.from, lines))
    }

    /// Stops a VM on a host, or starts it there.
    pub(crate) fn power(self, vm: &Vm, host: &str, is_on: bool) -> Result<Action, WrongTool> {
        let id = self.id_of(vm)?;
        let lines = match self {
            Self::Proxmox => proxmox::power(vm, id, is_on)?,
            Self::Libvirt { .. } => libvirt::power(vm, id, is_on)?,
            Self::KubeVirt | Self::Deckhouse => {
                return Ok(kubernetes::action(self, vm, Request::Power(is_on)));
            }
        };
        Ok(Action::shell(host, lines))
    }

    /// Restarts a VM on another host, or on its own if that fails. In a pod, a stop and a start do it.
    pub(crate) fn cold_move(self, shutdown: &Shutdown) -> Result<Option<Action>, WrongTool> {
        let id = self.id_of(shutdown.definition)?;
        let lines = match self {
            Self::Proxmox => proxmox::cold_move(shutdown, id)?,
            Self::Libvirt { uri } => libvirt::cold_move(shutdown, id, uri)?,
            Self::KubeVirt | Self::Deckhouse => return Ok(None),
        };
        Ok(Some(Action::shell(shutdown.host, lines)))
    }

    /// Waits until Proxmox's HA has brought a guest back to its host.
    pub(crate) fn homecoming(self, vm: &Vm, home: &Host) -> Result<Action, WrongTool> {
        let lines = proxmox::wait(vm, self.id_of(vm)?, home.name_in_cluster())?;
        Ok(Action::shell(&home.name, lines))
    }

    /// What the tool calls a VM.
    pub(super) fn id_of(self, vm: &Vm) -> Result<&str, WrongTool> {
        let id = vm.id.as_deref().unwrap_or(&vm.name);
        match (self, vm.kind) {
            (Self::KubeVirt, _) if vm.manager == Some(Manager::Deckhouse) => Err(WrongTool::of(
                vm,
                "belongs to Deckhouse, which must move it itself; use -o deckhouse".to_owned(),
            )),
            (Self::Proxmox, Kind::ProxmoxVm | Kind::ProxmoxContainer | Kind::Described)
                if id.parse::<u32>().is_err() =>
            {
                Err(WrongTool::of(
                    vm,
                    "has no known VMID; name its file VMID.conf".to_owned(),
                ))
            }
            (
                Self::KubeVirt | Self::Deckhouse,
                Kind::VirtualMachine | Kind::VirtualMachineInstance,
            )
            | (Self::Proxmox, Kind::ProxmoxVm | Kind::ProxmoxContainer)
            | (Self::Libvirt { .. }, Kind::LibvirtDomain)
            | (_, Kind::Described) => Ok(id),
            (_, kind) => Err(WrongTool::of(
                vm,
                format!("is a {kind}, which this format does not migrate"),
            )),
        }
    }
}
