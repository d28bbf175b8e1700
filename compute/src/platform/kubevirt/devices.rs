//! The devices, networks and volumes of an instance's spec.

use serde::Deserialize;

use super::fields::{Present, Switch, stated};
use super::strange_fields;
use crate::k8s::null_as_empty;

/// `domain.devices`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Devices {
    pub(super) host_devices: Option<Vec<HostDevice>>,
    pub(super) gpus: Option<Vec<HostDevice>>,
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) interfaces: Vec<Interface>,
    #[serde(deserialize_with = "null_as_empty")]
    disks: Box<[Disk]>,
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) filesystems: Vec<Present>,
    pub(super) tpm: Option<Switch>,
    pub(super) autoattach_pod_interface: Option<bool>,
    pub(super) autoattach_graphics_device: Option<bool>,
    pub(super) autoattach_serial_console: Option<bool>,
    #[serde(rename = "autoattachVSOCK")]
    pub(super) autoattach_vsock: Option<bool>,
    pub(super) log_serial_console: Option<bool>,
    #[serde(flatten, deserialize_with = "strange_fields::of_devices")]
    pub(super) strange: Vec<String>,
}

/// A GPU or another device that is passed through.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct HostDevice {
    device_name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "WireDisk")]
struct Disk {
    /// Its name, if it is a LUN with SCSI persistent reservations.
    reserved: Option<String>,
}

#[derive(Deserialize)]
struct WireDisk {
    #[serde(default)]
    name: String,
    lun: Option<Lun>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
struct Lun {
    reservation: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "WireInterface")]
pub(super) struct Interface {
    /// That of its network.
    pub(super) name: String,
    pub(super) model: Option<String>,
    pub(super) binding: Binding,
}

/// How an interface is connected to its network.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Binding {
    Unset,
    Bridge,
    Masquerade,
    Sriov,
    Passt,
    /// A binding plugin, by its name in the KubeVirt object.
    Plugin(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireInterface {
    #[serde(default)]
    name: String,
    model: Option<String>,
    bridge: Option<Present>,
    masquerade: Option<Present>,
    sriov: Option<Present>,
    passt: Option<Present>,
    passt_binding: Option<Present>,
    binding: Option<Named>,
}

/// A reference to an object by its name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(super) struct Named {
    pub(super) name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(super) struct Network {
    pub(super) name: String,
    pub(super) pod: Option<Present>,
    multus: Option<Multus>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Multus {
    network_name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "WireVolume")]
pub(super) struct Volume {
    pub(super) name: String,
    pub(super) source: VolumeSource,
    /// A pod of its own attaches it.
    pub(super) is_hotplugged: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum VolumeSource {
    /// A PersistentVolumeClaim, or the DataVolume that makes the claim of its own name.
    Claim(String),
    /// A claim that is only read, under an overlay that migrates with the guest.
    EphemeralClaim(String),
    UnsharedHostDisk,
    /// A file of the node, by its path, which the definition says that all nodes share.
    SharedHostDisk(String),
    ContainerDisk,
    DownwardMetrics,
    /// One that changes neither the pod's place nor its size.
    Other,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireVolume {
    #[serde(default)]
    name: String,
    persistent_volume_claim: Option<ClaimSource>,
    data_volume: Option<ClaimSource>,
    ephemeral: Option<Ephemeral>,
    host_disk: Option<HostDisk>,
    container_disk: Option<Present>,
    downward_metrics: Option<Present>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSource {
    /// A DataVolume's field is `name`.
    #[serde(alias = "name")]
    claim_name: String,
    hotpluggable: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ephemeral {
    persistent_volume_claim: Option<ClaimSource>,
}

#[derive(Deserialize)]
struct HostDisk {
    #[serde(default)]
    path: String,
    shared: Option<bool>,
}

impl Devices {
    pub(super) fn gpus(&self) -> &[HostDevice] {
        self.gpus.as_deref().unwrap_or_default()
    }

    pub(super) fn host_devices(&self) -> &[HostDevice] {
        self.host_devices.as_deref().unwrap_or_default()
    }

    /// The GPUs and the other host devices.
    pub(super) fn passed_through(&self) -> impl Iterator<Item = &HostDevice> {
        self.gpus().iter().chain(self.host_devices())
    }

    /// The device plugins' resources of the devices that are passed through.
    pub(super) fn resources(&self) -> impl Iterator<Item = &str> {
        self.passed_through().filter_map(HostDevice::resource_name)
    }

    pub(super) fn has_binding(&self, binding: &Binding) -> bool {
        let mut interfaces = self.interfaces.iter();
        interfaces.any(|interface| interface.binding == *binding)
    }

    /// The names of the disks that use SCSI persistent reservations.
    pub(super) fn reserved_luns(&self) -> impl Iterator<Item = &str> {
        self.disks
            .iter()
            .filter_map(|disk| disk.reserved.as_deref())
    }
}

impl From<WireDisk> for Disk {
    fn from(WireDisk { name, lun }: WireDisk) -> Self {
        Self {
            reserved: lun
                .is_some_and(|lun| lun.reservation == Some(true))
                .then_some(name),
        }
    }
}

impl HostDevice {
    /// The resource of its device plugin; `None` for a device that comes from a resource claim.
    pub(super) fn resource_name(&self) -> Option<&str> {
        stated(&self.device_name)
    }
}

impl Interface {
    pub(super) fn is_virtio(&self) -> bool {
        stated(&self.model).is_none_or(|model| model == "virtio")
    }

    pub(super) fn is_on_pod_network(&self, networks: &[Network]) -> bool {
        let mut networks = networks.iter();
        networks.any(|network| network.name == self.name && network.pod.is_some())
    }
}

impl Network {
    /// The pod network, as KubeVirt adds it to a VM that names none.
    pub(super) fn of_pod() -> Self {
        Self {
            name: "default".to_owned(),
            pod: Some(Present),
            multus: None,
        }
    }

    /// Its NetworkAttachmentDefinition, as `NAME` or `NAMESPACE/NAME`.
    pub(super) fn attachment(&self) -> Option<&str> {
        Some(&self.multus.as_ref()?.network_name)
    }
}

impl From<WireInterface> for Interface {
    fn from(wire: WireInterface) -> Self {
        let built_in = [
            wire.bridge.map(|_| Binding::Bridge),
            wire.masquerade.map(|_| Binding::Masquerade),
            wire.sriov.map(|_| Binding::Sriov),
            wire.passt_binding.or(wire.passt).map(|_| Binding::Passt),
        ];
        let plugin = wire.binding.map(|plugin| Binding::Plugin(plugin.name));
        let binding = built_in.into_iter().flatten().next().or(plugin);
        Self {
            name: wire.name,
            model: wire.model,
            binding: binding.unwrap_or(Binding::Unset),
        }
    }
}

impl From<WireVolume> for Volume {
    fn from(wire: WireVolume) -> Self {
        let claim = wire.persistent_volume_claim.or(wire.data_volume);
        let is_hotplugged = claim
            .as_ref()
            .is_some_and(|it| it.hotpluggable == Some(true));
        let backing = wire.ephemeral.and_then(|base| base.persistent_volume_claim);
        let sources = [
            claim.map(|claim| VolumeSource::Claim(claim.claim_name)),
            backing.map(|claim| VolumeSource::EphemeralClaim(claim.claim_name)),
            wire.host_disk.map(|disk| match disk.shared {
                Some(true) => VolumeSource::SharedHostDisk(disk.path),
                _ => VolumeSource::UnsharedHostDisk,
            }),
            wire.container_disk.map(|_| VolumeSource::ContainerDisk),
            wire.downward_metrics.map(|_| VolumeSource::DownwardMetrics),
        ];
        let source = sources.into_iter().flatten().next();
        Self {
            name: wire.name,
            source: source.unwrap_or(VolumeSource::Other),
            is_hotplugged,
        }
    }
}
