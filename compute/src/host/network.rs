//! The bridges and other links of a host that a VM's NIC can be attached to.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One link. The ends of VMs' and containers' own NICs are not listed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Link {
    /// What a NIC can do with it.
    pub kind: LinkKind,
    /// Its largest packet, in bytes.
    pub mtu: Option<u32>,
    /// It is a bridge that keeps VLANs apart on its ports.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub filters_vlans: bool,
    /// The ports of a Linux bridge that lead to no guest.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub uplinks: BTreeSet<String>,
    /// The VLANs that those ports carry, as first and last IDs. `None` if they were not read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vlans: Option<Vec<[u16; 2]>>,
}

/// What a NIC can do with a [`Link`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum LinkKind {
    /// A Linux bridge. A vnet of Proxmox's SDN is one.
    Bridge,
    /// A bridge or an internal port of Open vSwitch.
    OpenVswitch,
    /// A physical port, a bond or a VLAN, which can be the parent of a macvtap.
    #[default]
    Interface,
}

impl Link {
    /// Whether a NIC can be plugged into it.
    pub fn is_bridge(&self) -> bool {
        self.kind != LinkKind::Interface
    }

    /// Whether its uplinks carry a VLAN; `None` if that was not read.
    pub(crate) fn carries(&self, vlan: u16) -> Option<bool> {
        let mut ranges = self.vlans.as_ref()?.iter();
        Some(ranges.any(|[first, last]| (*first..=*last).contains(&vlan)))
    }
}
