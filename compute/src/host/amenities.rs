//! A host's networks, storage and device models as plain names, so that hosts can be compared.

use std::collections::BTreeMap;
use std::fmt;

use super::{Facility, Host};

/// A part of a host that is either read whole, or not at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum AmenityKind {
    Bridges,
    ProxmoxStorages,
    SharedMounts,
    Pools,
    Libvirt(Facility),
}

/// What a host has of one kind, as in `bridge vmbr0`, each with its MTU if it has one.
pub(crate) type Amenities = BTreeMap<String, Option<u32>>;

/// libvirt's lists of programs are not whole, and each VM may have secrets of its own.
const UNCOMPARED: [Facility; 3] = [Facility::Emulator, Facility::Firmware, Facility::Secret];

impl Host {
    /// A kind that is left out was not read.
    pub(crate) fn amenities(&self) -> BTreeMap<AmenityKind, Amenities> {
        fn plain(names: impl Iterator<Item = String>) -> Amenities {
            names.map(|name| (name, None)).collect()
        }
        let bridges = self.networks.as_ref().map(|links| {
            let bridges = || links.iter().filter(|(_, link)| link.is_bridge());
            let filters = bridges().filter(|(_, link)| link.filters_vlans);
            let filters = filters.map(|(name, _)| (format!("VLAN filtering on {name}"), None));
            bridges()
                .map(|(name, link)| (format!("bridge {name}"), link.mtu))
                .chain(filters)
                .collect()
        });
        let storages = self
            .proxmox
            .as_ref()
            .and_then(|node| node.storages.as_ref())
            .map(|all| {
                let usable = all
                    .iter()
                    .filter(|it| it.enabled && it.active != Some(false) && !it.is_dropped_on(self));
                plain(usable.map(|it| format!("{} storage {}", it.plugin, it.name)))
            });
        let mounts = self.storage.as_ref().map(|storage| {
            // Proxmox mounts its own storages there.
            let shared = storage
                .mounts
                .iter()
                .filter(|(path, it)| it.is_shared() && !path.starts_with("/mnt/pve/"));
            plain(shared.map(|(path, it)| {
                format!("{} on {path}", it.source.as_ref().unwrap_or(&it.r#type))
            }))
        });
        let pools = self.libvirt.as_ref().and_then(|it| it.pools.as_ref());
        let pools = pools.map(|all| plain(all.keys().map(|name| format!("storage pool {name}"))));
        let facilities = self
            .libvirt
            .iter()
            .flat_map(|it| &it.facilities)
            .filter(|(kind, _)| !UNCOMPARED.contains(kind));
        let facilities = facilities.map(|(kind, names)| {
            (
                AmenityKind::Libvirt(*kind),
                Some(plain(names.iter().map(|name| format!("{kind} {name}")))),
            )
        });
        let kinds = [
            (AmenityKind::Bridges, bridges),
            (AmenityKind::ProxmoxStorages, storages),
            (AmenityKind::SharedMounts, mounts),
            (AmenityKind::Pools, pools),
        ];
        kinds
            .into_iter()
            .chain(facilities)
            .filter_map(|(kind, found)| Some((kind, found?)))
            .collect()
    }
}

impl fmt::Display for AmenityKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bridges => f.write_str("bridges"),
            Self::ProxmoxStorages => f.write_str("Proxmox storages"),
            Self::SharedMounts => f.write_str("shared file systems"),
            Self::Pools => f.write_str("storage pools"),
            Self::Libvirt(kind) => write!(f, "{kind}s"),
        }
    }
}
