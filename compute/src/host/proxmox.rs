//! What a Proxmox VE cluster's configuration says about one of its nodes.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Host;
use crate::cpu::Release;

/// A host as a node of Proxmox VE.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ProxmoxNode {
    /// The node's name in its cluster, which may differ from the name that it was reached by.
    pub name: String,
    /// Every node of the cluster, this one included, sorted.
    pub cluster_nodes: Vec<String>,
    /// The version of the package `qemu-server`, which decides the revisions of machine types.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qemu_server: Option<[u16; 3]>,
    /// The cluster's resource mappings; `None` if they could not be read.
    pub mappings: Option<Vec<ResourceMapping>>,
    /// The cluster's storages; `None` if they could not be read.
    pub storages: Option<Vec<ProxmoxStorage>>,
    /// What decides how many nodes may be down; `None` if it was not read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quorum: Option<ProxmoxQuorum>,
}

/// The votes of a Proxmox cluster, as one of its nodes saw them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ProxmoxQuorum {
    /// Each node's votes in corosync. A node that is not listed has one.
    pub votes: BTreeMap<String, u32>,
    /// The votes of the cluster's QDevice, or 0 without one.
    pub device_votes: u32,
    /// corosync's `two_node`, with which either of two nodes is enough.
    pub two_node: bool,
    /// corosync's `expected_votes`, where it is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_votes: Option<u32>,
    /// The node was cut off from the quorum.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lost: bool,
    /// The nodes that were not online, sorted.
    pub offline: Vec<String>,
    /// The Ceph that runs on the cluster's own nodes, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ceph: Option<ProxmoxCeph>,
}

/// Ceph on the nodes of a Proxmox cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ProxmoxCeph {
    /// The node of each monitor, or its address if no node is known to have that. Sorted.
    pub monitors: Vec<String>,
    /// Whether this node has OSDs; `None` if that could not be read.
    pub has_osds: Option<bool>,
    /// The copies that a pool has by default.
    pub size: Option<u32>,
    /// The copies that a pool needs by default in order to work.
    pub min_size: Option<u32>,
}

/// A name under which VMs ask for a device or a directory on whichever node they run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ResourceMapping {
    /// What is mapped.
    pub kind: MappingKind,
    /// As in a VM's `hostpci0: mapping=NAME`.
    pub name: String,
    /// The PCI addresses, USB ports or IDs, or directories on this node. Empty if it has none.
    pub paths: Vec<String>,
    /// The devices are handed out as mediated devices.
    pub mediated: bool,
    /// The administrator declares that a VM with this device can migrate live.
    pub live_migration_capable: bool,
}

/// What a [`ResourceMapping`] maps.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum MappingKind {
    /// PCI devices.
    #[default]
    Pci,
    /// USB devices.
    Usb,
    /// Directories for virtiofs.
    Directory,
}

/// A storage of `storage.cfg`, without its credentials.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ProxmoxStorage {
    /// As in a VM's `scsi0: NAME:vm-100-disk-0`.
    pub name: String,
    /// The storage's plugin, as in `lvmthin` or `rbd`.
    pub plugin: String,
    /// Every node that has the storage sees the same content, so disks on it need no copy.
    pub shared: bool,
    /// The storage is enabled on this node.
    pub enabled: bool,
    /// Its `server` or `portal`, or that of the storage that it is based on; `None` unless it has just one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// The folder of a shared one, where `storage.cfg` gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The types of content that it allows; `None` if its plugin's default holds, or if they were not read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<BTreeSet<String>>,
    /// Whether the node reached it; `None` if that was not asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active: Option<bool>,
    /// The node was asked whether it reaches it, and gave no answer.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unanswered: bool,
    /// The ZFS pool, volume group or thin pool whose room it shares with other storages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// What was free on it; `None` if that was not asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub free_bytes: Option<u64>,
    /// The files in its `snippets/`, each with whether it can be run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snippets: Option<BTreeMap<String, bool>>,
}

impl ProxmoxStorage {
    /// Whether the host's release of Proxmox no longer has its plugin.
    pub(crate) fn is_dropped_on(&self, host: &Host) -> bool {
        self.plugin == "glusterfs" && host.stack.releases.proxmox >= Some(Release::new(9, 0))
    }

    /// Whether it is known that a move can copy its volumes to another node.
    pub(crate) fn can_send_volumes(&self) -> bool {
        ["btrfs", "dir", "lvm", "lvmthin", "zfspool"].contains(&&*self.plugin)
    }
}

impl Host {
    /// Whether its cluster calls it by one of these names. A capture's name may also have a domain.
    pub(crate) fn is_among(&self, names: &BTreeSet<String>) -> bool {
        names.contains(&self.name) || names.contains(self.name_in_cluster())
    }

    /// Its Proxmox storage of this name. The outer `None` means that its storages were not read.
    pub(crate) fn proxmox_storage(&self, name: &str) -> Option<Option<&ProxmoxStorage>> {
        let mut storages = self.proxmox.as_ref()?.storages.as_ref()?.iter();
        Some(storages.find(|storage| storage.name == name))
    }
}
