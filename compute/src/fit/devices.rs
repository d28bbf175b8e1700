//! Whether a host has the devices, storages, CPUs and NUMA nodes that a definition names.

use std::fmt;

use crate::fleet::Fleet;
use crate::host::{Fact, Host, MappingKind, ResourceMapping};
use crate::vm::{BoundTo, Demands, Device, Finding, Topic, Unshown, Verdict};

/// Checks what a start and an incoming migration both need.
pub(super) fn check_host(demands: &Demands, host: &Host, verdict: &mut Verdict) {
    for device in demands.devices.keys() {
        let holds = device.is_on(host);
        if holds != Some(true) {
            verdict.need(Topic::Devices, holds, device, device.remedy(holds));
        }
    }
    if let Some(storages) = host
        .proxmox
        .as_ref()
        .and_then(|node| node.storages.as_ref())
    {
        for volume in &demands.stack.volumes {
            let has_it = storages
                .iter()
                .any(|storage| storage.name == volume.storage && storage.enabled);
            let mut lack = Verdict::default();
            lack.need(
                Topic::Storage,
                Some(has_it),
                format_args!("storage {}", volume.storage),
                volume.remedy_if_missing,
            );
            verdict.merge(&lack);
        }
    }
    check_bindings(demands, host, verdict);
}

/// Checks what keeps a running guest from arriving, although it could start on the host.
pub(super) fn check_arrival(fleet: &Fleet, demands: &Demands, host: &Host) -> Verdict {
    let mut verdict = Verdict::default();
    for device in demands.devices.keys() {
        if let Device::Mapped {
            kind: MappingKind::Pci,
            name,
        } = device
            && let Some(Some(mapping)) = mapping(host, MappingKind::Pci, name)
            && !mapping.live_migration_capable
        {
            verdict.block(Finding::new(
                Topic::Devices,
                format!("mapping {name} is not live-migration-capable"),
                "shut the VM down for the maintenance, or set that option on the mapping if the device's driver can migrate",
            ).binding());
        }
    }
    let storages = host
        .proxmox
        .as_ref()
        .and_then(|node| node.storages.as_ref());
    let mut unshown = unshown_storages(demands, host);
    for volume in &demands.stack.volumes {
        let name = &volume.storage;
        let storage = storages.and_then(|all| all.iter().find(|storage| storage.name == *name));
        let is_local = storage.map_or(storages.is_none() && volume.seems_local, |it| !it.shared);
        if is_local {
            verdict.merge(&volume.if_local);
            unshown.extend(&volume.unshown_if_local);
        }
    }
    verdict.merge(&unshown.on_move(|kind| fleet.assumes(kind)));
    verdict
}

/// The VM's storages, if nothing shows which ones the host has.
pub(super) fn unshown_storages(demands: &Demands, host: &Host) -> Unshown {
    let mut unshown = Unshown::default();
    if host
        .proxmox
        .as_ref()
        .is_none_or(|node| node.storages.is_none())
    {
        for volume in &demands.stack.volumes {
            let look = demands.platform.gather_evidence;
            unshown.add_storage("the host has its storages", &volume.storage, look);
        }
    }
    unshown
}

fn check_bindings(demands: &Demands, host: &Host, verdict: &mut Verdict) {
    for binding in &demands.stack.bindings {
        let (what, last) = match binding.to {
            BoundTo::NumaNode => ("NUMA node", host.numa.iter().map(|node| node.id).max()),
            BoundTo::Cpu => {
                let listed = host.numa.iter().flat_map(|node| node.cpus.iter().copied());
                let counted = super::capacity::cpu_count(host).and_then(|cpus| cpus.checked_sub(1));
                ("CPU", listed.max().or(counted))
            }
        };
        let setting = binding.setting;
        let finding = |number, last| {
            let message = format!("{setting} names {what} {number}, and the host's last is {last}");
            Finding::new(
                Topic::Capacity,
                message,
                format!("change {setting} to numbers that every host has"),
            )
        };
        match last {
            Some(last) if last >= binding.highest => {}
            Some(last) if last >= binding.needed => {
                verdict.add_unknown(finding(binding.highest, last))
            }
            Some(last) => verdict.block(finding(binding.needed, last)),
            None => verdict.add_not_checked(Finding::new(
                Topic::Capacity,
                format!("whether the host has each {what} that {setting} names"),
                demands.platform.gather_evidence,
            )),
        }
    }
}

/// The outer `None` means that the host's mappings are not known.
fn mapping<'r>(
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
