//! Whether a host has the devices, CPUs and NUMA nodes that a definition names.

use std::fmt;

use crate::host::{Fact, Host, MappingKind, ResourceMapping};
use crate::vm::{BoundTo, Device, Equipment, Finding, Platform, Topic, Verdict};

pub(in crate::judge) struct EquipmentCheck<'c> {
    pub(in crate::judge) equipment: &'c Equipment,
    pub(in crate::judge) platform: &'c Platform,
}

/// All that an [`EquipmentCheck`] reads of a host.
pub(in crate::judge) fn equipment_of(host: &Host) -> impl Eq + std::hash::Hash {
    let proxmox = host.proxmox.as_ref().map(|it| &it.mappings);
    let numbers = [BoundTo::Cpu, BoundTo::NumaNode].map(|it| last_number(host, it));
    (&host.devices, &host.nvidia_vgpu_types, proxmox, numbers)
}

impl EquipmentCheck<'_> {
    /// A running guest may be kept from a host on which it could start.
    pub(in crate::judge) fn arrival(&self, host: &Host, verdict: &mut Verdict) {
        self.start(host, verdict);
        for device in self.equipment.devices.keys() {
            if let Device::Mapped {
                kind: MappingKind::Pci,
                name,
            } = device
                && let Some(Some(mapping)) = mapping(host, MappingKind::Pci, name)
                && !mapping.live_migration_capable
            {
                verdict.block(Finding::new(
                    Topic::Devices,
                    format!("its device comes from the resource mapping {name}, which is not live-migration-capable"),
                    "shut the VM down for the maintenance, or set that option on the mapping if the device's driver can migrate",
                ).binding());
            }
        }
    }

    pub(in crate::judge) fn start(&self, host: &Host, verdict: &mut Verdict) {
        for device in self.equipment.devices.keys() {
            let holds = device.is_on(host);
            verdict.need(Topic::Devices, holds, device, device.remedy(holds));
        }
        self.check_bindings(host, verdict);
    }

    fn check_bindings(&self, host: &Host, verdict: &mut Verdict) {
        for binding in &self.equipment.bindings {
            let setting = binding.setting;
            let what = match binding.to {
                BoundTo::NumaNode => "NUMA node",
                BoundTo::Cpu => "CPU",
            };
            let finding = |number, last| {
                let message =
                    format!("{setting} names {what} {number}, and the host's last is {last}");
                let remedy = format!("change {setting} to numbers that every host has");
                Finding::new(Topic::Capacity, message, remedy)
            };
            match last_number(host, binding.to) {
                Some(last) if last >= binding.highest => {}
                Some(last) if last >= binding.needed => {
                    verdict.add_unknown(finding(binding.highest, last))
                }
                Some(last) => verdict.block(finding(binding.needed, last)),
                None => verdict.add_not_checked(Finding::new(
                    Topic::Capacity,
                    format!("whether the host has each {what} that {setting} names"),
                    self.platform.gather_evidence,
                )),
            }
        }
    }
}

fn last_number(host: &Host, of: BoundTo) -> Option<u32> {
    match of {
        BoundTo::NumaNode => host.numa.iter().map(|node| node.id).max(),
        BoundTo::Cpu => {
            let listed = host.numa.iter().flat_map(|node| node.cpus.iter().copied());
            let counted = super::capacity::cpu_count(host).and_then(|cpus| cpus.checked_sub(1));
            listed.max().or(counted)
        }
    }
}

/// The outer `None` means that the host's mappings are not known.
pub(in crate::judge) fn mapping<'r>(
    host: &'r Host,
    kind: MappingKind,
    name: &str,
) -> Option<Option<&'r ResourceMapping>> {
    let mut mappings = host.proxmox.as_ref()?.mappings.as_ref()?.iter();
    Some(mappings.find(|mapping| mapping.kind == kind && mapping.name == name))
}

impl Device {
    fn is_on(&self, host: &Host) -> Option<bool> {
        let devices = host.devices.as_deref();
        let lacks_iommu = devices.is_some_and(|devices| devices.iommu == Fact::Absent);
        match self {
            Self::Pci { .. } if lacks_iommu => Some(false),
            Self::Pci { address, managed } => {
                let mut bound = devices?.vfio.as_ref()?.iter();
                let is_bound = bound.any(|device| device.address.starts_with(address.as_str()));
                // A managed device is bound only when its VM starts.
                (is_bound || !managed).then_some(is_bound)
            }
            Self::Mediated(None) => devices?
                .mediated_types
                .as_ref()?
                .is_empty()
                .then_some(false),
            Self::Mediated(Some(id)) => {
                let of_kernel = devices.and_then(|devices| devices.mediated_types.as_ref());
                let of_nvidia = host.nvidia_vgpu_types.as_ref();
                if of_kernel
                    .into_iter()
                    .chain(of_nvidia)
                    .flatten()
                    .any(|found| found.id == *id)
                {
                    return Some(true);
                }
                // NVIDIA's own interface lists only the types that a free function can take now.
                let is_nvidia = |id: &str| id.starts_with("nvidia-");
                let is_complete =
                    !is_nvidia(id) || of_kernel?.iter().any(|found| is_nvidia(&found.id));
                of_kernel.filter(|_| is_complete).map(|_| false)
            }
            Self::Mapped { kind, name } => {
                let mapping = mapping(host, *kind, name)?;
                Some(mapping.is_some_and(|mapping| {
                    let needs_iommu = *kind == MappingKind::Pci && !mapping.mediated;
                    !(mapping.paths.is_empty() || needs_iommu && lacks_iommu)
                }))
            }
            Self::Unseen(_) => None,
        }
    }

    fn remedy(&self, holds: Option<bool>) -> &'static str {
        match self {
            Self::Pci { .. } => "turn on the host's IOMMU, and bind the device to vfio-pci there",
            Self::Mediated(_) => {
                "load the device's driver on the host; `mdevctl types`, or NVIDIA's creatable_vgpu_types in sysfs, lists what it offers"
            }
            Self::Mapped { .. } if holds.is_none() => "capture the node with `hostcap collect`",
            Self::Mapped { .. } => {
                "add the node under Datacenter, Resource Mappings; a PCI device also needs the node's IOMMU"
            }
            Self::Unseen(_) => "check on the host that it has the device; no capture shows it",
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pci { address, .. } => write!(f, "PCI device {address} for passthrough"),
            Self::Mediated(Some(id)) => write!(f, "mediated device type {id}"),
            Self::Mediated(None) => f.write_str("the mediated device"),
            Self::Mapped {
                kind: MappingKind::Directory,
                name,
            } => write!(f, "the directory of mapping {name}"),
            Self::Mapped { name, .. } => write!(f, "a device of mapping {name}"),
            Self::Unseen(description) => f.write_str(description),
        }
    }
}
