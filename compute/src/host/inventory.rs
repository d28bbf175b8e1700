//! The VMs that `hostcap collect` found on one host, as it stores them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Note, NoteKind, ReadTime};

/// The VMs of one host. Each definition is the platform's own text, less its secrets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VmInventory {
    /// Always [`Self::API_VERSION`].
    #[serde(deserialize_with = "known_version")]
    api_version: String,
    /// Always [`Self::KIND`].
    #[serde(default)]
    kind: String,
    /// The host's name, as in its report.
    pub host: String,
    /// When the host had these VMs. An older folder does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub read_at: Option<ReadTime>,
    /// How the host was reached, so that `hostcap maintain` reaches it again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub login: Option<Login>,
    /// Sorted by platform and ID.
    pub vms: Vec<CollectedVm>,
    /// The text of Proxmox's `cpu-models.conf`, which all hosts of a cluster share.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxmox_cpu_models: Option<String>,
    /// The node of each VM of the whole Proxmox cluster, by VMID, as this host saw them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub proxmox_cluster_vms: BTreeMap<String, String>,
    /// The cluster's files about HA, replication and SDN, by their paths below `/etc/pve`. One that
    /// the cluster lacks is empty. With these, `vms` also has the containers.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub proxmox_rules: BTreeMap<String, String>,
    /// The settings of `nova.conf` that concern a guest's CPU and machine type.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nova_conf: Option<String>,
    /// What could not be read.
    #[serde(default)]
    pub notes: Vec<Note>,
}

/// The flags with which `hostcap collect` read a host. Those for ssh itself may hold secrets, and
/// are not kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Login {
    /// As ssh takes it; `None` for a host that read itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destination: Option<String>,
    /// Its commands ran through `sudo -n`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sudo: bool,
    /// The libvirt that was asked, if not the system's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub libvirt: Option<String>,
    /// Where its file system was mounted, if not at `/`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root: Option<String>,
}

/// One VM as its host has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CollectedVm {
    /// Whose format the definitions have.
    pub platform: VmPlatform,
    /// The Proxmox VMID, or the libvirt domain's name.
    pub id: String,
    /// What the VM was doing.
    pub state: VmState,
    /// What the VM starts with next: its Proxmox configuration, or libvirt's inactive XML. A
    /// transient domain has none, and neither has a VM whose definition could not be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub definition: Option<String>,
    /// libvirt's XML of the running domain, or of the state that a hibernated one resumes from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub live_definition: Option<String>,
    /// The last `-cpu` argument of a running Proxmox VM's QEMU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub running_cpu: Option<String>,
    /// The machine type of a running Proxmox VM's QEMU, as in `pc-q35-9.2+pve1` or `q35+pve0`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub running_machine: Option<String>,
    /// The MTU that each virtio NIC of a running Proxmox VM was told, as in `net0`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub running_mtus: BTreeMap<String, u32>,
    /// Whether libvirt has a snapshot of the domain; `None` if that was not read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub has_snapshots: Option<bool>,
    /// Whether libvirt starts the domain at boot; `None` if that was not read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub autostart: Option<bool>,
}

/// What manages a collected VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum VmPlatform {
    /// libvirt, also under Nova.
    Libvirt,
    /// Proxmox VE.
    Proxmox,
    /// A container of Proxmox VE.
    Lxc,
}

/// What a collected VM was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum VmState {
    /// It has a QEMU process. A paused VM has one too.
    Running,
    /// It is shut off.
    Stopped,
    /// Its memory is saved to disk, and it resumes with the CPU that it had.
    Hibernated,
    /// It is a Proxmox template, which never runs.
    Template,
    /// The state could not be read.
    Unknown,
}

impl VmInventory {
    /// The `apiVersion` of a stored inventory.
    pub const API_VERSION: &str = "hostcap.io/v1";
    /// The `kind` of a stored inventory.
    pub const KIND: &str = "VmInventory";

    /// The paths in [`proxmox_rules`](Self::proxmox_rules).
    pub const PROXMOX_RULES: [&str; 7] = [
        "datacenter.cfg",
        "ha/groups.cfg",
        "ha/manager_status",
        "ha/resources.cfg",
        "ha/rules.cfg",
        "replication.cfg",
        "sdn/.running-config",
    ];

    /// The inventory of a host without VMs.
    pub fn new(host: impl Into<String>) -> Self {
        Self {
            api_version: Self::API_VERSION.to_owned(),
            kind: Self::KIND.to_owned(),
            host: host.into(),
            read_at: None,
            login: None,
            vms: Vec::new(),
            proxmox_cluster_vms: BTreeMap::new(),
            proxmox_cpu_models: None,
            proxmox_rules: BTreeMap::new(),
            nova_conf: None,
            notes: Vec::new(),
        }
    }

    /// Whether a read failed, so that a VM or a fact about one may be missing.
    pub fn is_partial(&self) -> bool {
        self.notes.iter().any(|note| note.kind == NoteKind::Failed)
    }
}

impl CollectedVm {
    /// A VM of which only the state is known.
    pub fn new(platform: VmPlatform, id: impl Into<String>, state: VmState) -> Self {
        Self {
            platform,
            id: id.into(),
            state,
            definition: None,
            live_definition: None,
            running_cpu: None,
            running_machine: None,
            running_mtus: BTreeMap::new(),
            has_snapshots: None,
            autostart: None,
        }
    }
}

pub(super) fn known_version<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<String, D::Error> {
    let version = String::deserialize(deserializer)?;
    if version != VmInventory::API_VERSION {
        let cause = format_args!("a collected file of {version} needs a newer hostcap");
        return Err(serde::de::Error::custom(cause));
    }
    Ok(version)
}
