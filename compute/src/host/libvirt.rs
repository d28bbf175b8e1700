//! What a host's libvirt has for domains, beyond a CPU.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A host as libvirt runs it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LibvirtHost {
    /// A checksum of the UUID by which libvirt tells hosts apart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<u32>,
    /// The names that it has of each kind. A kind that is left out was not read.
    pub facilities: BTreeMap<Facility, BTreeSet<String>>,
    /// The folder of each active storage pool that has one, by the pool's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pools: Option<BTreeMap<String, String>>,
    /// The local folders that `shared_filesystems` in `qemu.conf` declares to be shared.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub shared_folders: BTreeSet<String>,
    /// The third number of QEMU's version, which Nova compares too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qemu_patch: Option<u16>,
}

/// A kind of thing that a domain asks for by name.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub enum Facility {
    /// The active networks.
    Network,
    /// The network filters.
    NetworkFilter,
    /// The secrets, by their UUIDs and by their usages.
    Secret,
    /// The paths of the emulators that libvirt found by itself.
    Emulator,
    /// The paths of the firmware that libvirt found by itself.
    Firmware,
    /// The types of `<graphics>`.
    Graphics,
    /// The models of `<video>`.
    Video,
    /// The types of `<channel>`.
    Channel,
    /// The backends of `<tpm>`.
    TpmBackend,
    /// The security drivers.
    SecurityModel,
}

impl fmt::Display for Facility {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Network => "active libvirt network",
            Self::NetworkFilter => "network filter",
            Self::Secret => "libvirt secret",
            Self::Emulator => "emulator",
            Self::Firmware => "firmware",
            Self::Graphics => "graphics type",
            Self::Video => "video model",
            Self::Channel => "channel type",
            Self::TpmBackend => "TPM backend",
            Self::SecurityModel => "security driver",
        })
    }
}

impl super::Host {
    /// Whether its libvirt has something; `None` if that kind was not read.
    pub(crate) fn has_facility(&self, kind: Facility, name: &str) -> Option<bool> {
        Some(self.libvirt.as_ref()?.facilities.get(&kind)?.contains(name))
    }
}
