//! The things that a VM needs room in: how much of each a VM takes, and how much a host has.

use std::collections::BTreeSet;

use crate::host::{Host, Hugepages, MappingKind};
use crate::judge::rules::capacity::{capacity, numa_hugepages};
use crate::judge::rules::copies::DiskSpace;
use crate::judge::rules::devices::mapping;
use crate::vm::{Demands, Device, Resource, Resources};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Column {
    Resource(Resource),
    /// Memory and all hugepage pools together, for a platform that grows a pool as it needs to.
    MemoryAndPools,
    Device(Device),
    /// The space for copied disks. Folders that share a file system on some host count as one.
    Disks(Vec<DiskSpace>),
}

/// How much of a column a request counts for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Share {
    Certain,
    Possible,
}

impl Column {
    /// The columns in which a VM needs room.
    pub(super) fn all_of(demands: &Demands, requests: &Resources) -> Vec<Self> {
        let grows_pools = demands.guest.platform.allocates_hugepages;
        let resources = requests.iter().map(|(resource, _)| resource);
        let resources = resources.filter(|resource| !(grows_pools && is_hugepages(resource)));
        let devices = demands.equipment.devices.keys();
        let devices = devices.filter(|device| {
            matches!(
                device,
                Device::Pci { .. }
                    | Device::Mediated(Some(_))
                    | Device::Mapped {
                        kind: MappingKind::Pci,
                        ..
                    }
            )
        });
        resources
            .cloned()
            .map(Self::Resource)
            .chain(devices.cloned().map(Self::Device))
            .chain(grows_pools.then_some(Self::MemoryAndPools))
            .collect()
    }

    pub(super) fn of_disks<'s>(
        spaces: impl Iterator<Item = &'s DiskSpace>,
        hosts: &[&Host],
    ) -> Vec<Self> {
        let mut columns = Vec::<Vec<DiskSpace>>::new();
        for space in BTreeSet::from_iter(spaces) {
            let is_one = |other| hosts.iter().any(|host| space.is_one_with(other, host));
            match columns.iter().position(|known| known.iter().any(is_one)) {
                Some(at) => columns[at].push(space.clone()),
                None => columns.push(vec![space.clone()]),
            }
        }
        columns.into_iter().map(Self::Disks).collect()
    }

    pub(super) fn taken_by(&self, copies: &[(DiskSpace, Option<u64>)]) -> i128 {
        let is_here = |space| matches!(self, Self::Disks(spaces) if spaces.contains(space));
        let here = copies.iter().filter(|(space, _)| is_here(space));
        here.filter_map(|(_, bytes)| bytes.map(i128::from)).sum()
    }

    /// How much of this column a VM, or without `demands` another pod, takes.
    pub(super) fn drawn_by(
        &self,
        demands: Option<&Demands>,
        requests: &Resources,
        share: Share,
    ) -> i128 {
        use Resource::{Hugepages, Memory, NumaHugepages};
        let may_be = |size: Option<u64>, other: Option<u64>| {
            size == other || share == Share::Possible && (size.is_none() || other.is_none())
        };
        match self {
            Self::Device(device) => demands
                .and_then(|it| it.equipment.devices.get(device))
                .map_or(0, |units| i128::from(*units)),
            Self::Disks(_) => 0,
            Self::MemoryAndPools => sum(requests, |it| matches!(it, Memory | Hugepages(_))),
            Self::Resource(Hugepages(size)) => sum(
                requests,
                |it| matches!(it, Hugepages(other) if may_be(*size, *other)),
            ),
            Self::Resource(NumaHugepages { nodes, page_bytes }) => {
                let bound = |counts: &dyn Fn(&[u32]) -> bool| {
                    sum(
                        requests,
                        |it| matches!(it, NumaHugepages { nodes, page_bytes: size } if size == page_bytes && counts(nodes)),
                    )
                };
                let within = bound(&|theirs| theirs.iter().all(|node| nodes.contains(node)));
                if share == Share::Certain {
                    return within;
                }
                let elsewhere = bound(&|theirs| !theirs.iter().any(|node| nodes.contains(node)));
                let all = sum(
                    requests,
                    |it| matches!(it, Hugepages(size) if may_be(*size, Some(*page_bytes))),
                );
                within.max(all - elsewhere)
            }
            Self::Resource(resource) => requests.get(resource).into(),
        }
    }

    /// What an empty host has.
    pub(super) fn capacity(&self, host: &Host) -> Option<i128> {
        let bytes = match self {
            Self::Resource(resource) => capacity(host, resource),
            Self::MemoryAndPools => host.memory_bytes,
            Self::Device(Device::Pci { .. }) => Some(1),
            // A mediated device is divided, and its own column counts the parts.
            Self::Device(Device::Mapped { kind, name }) => (mapping(host, *kind, name).flatten())
                .filter(|it| !it.mediated)
                .map(|it| it.paths.len() as u64),
            Self::Device(_) | Self::Disks(_) => None,
        };
        bytes.map(i128::from)
    }

    /// What was free when the host was read. A scheduler goes by requests alone.
    pub(super) fn measured_free(&self, host: &Host) -> Option<i128> {
        let cache = i128::from(host.zfs_cache_bytes.unwrap_or(0));
        let memory = host
            .available_memory_bytes
            .map(|bytes| i128::from(bytes) + cache);
        let pools = |size: Option<u64>| {
            let pools = host.hugepages.iter();
            let pools = pools.filter(move |pool| size.is_none_or(|size| size == pool.size_bytes));
            pools
                .map(|pool| Some(i128::from(pool.free?) * i128::from(pool.size_bytes.min(1 << 40))))
        };
        match self {
            Self::Resource(Resource::NumaHugepages { nodes, page_bytes }) => {
                numa_hugepages(host, nodes, *page_bytes, |pool| pool.free).map(i128::from)
            }
            _ if host.node.is_some() => None,
            Self::Resource(Resource::Memory) => memory,
            Self::Disks(spaces) => spaces
                .iter()
                .filter_map(|it| it.free_on(host))
                .min()
                .map(i128::from),
            Self::Resource(Resource::Hugepages(size)) => {
                pools(*size).try_fold(0, |most, free| Some(free?.max(most)))
            }
            Self::MemoryAndPools => Some(memory? + pools(None).flatten().sum::<i128>()),
            Self::Device(Device::Mediated(Some(name))) => {
                let of_kernel = host
                    .devices
                    .as_ref()
                    .and_then(|it| it.mediated_types.as_ref());
                let of_nvidia = host.nvidia_vgpu_types.as_ref();
                let types = of_kernel.into_iter().chain(of_nvidia).flatten();
                let instances = types
                    .filter(|it| it.id == *name)
                    .map(|it| it.available_instances.map(i128::from));
                instances
                    .sum::<Option<i128>>()
                    .filter(|_| of_kernel.or(of_nvidia).is_some())
            }
            Self::Resource(_) | Self::Device(_) => None,
        }
    }

    /// For a fleet whose VMs grow pools of these page sizes: how much of the column lies idle in
    /// pools that some of them cannot use, and how much a host's pools may give back to it.
    pub(super) fn in_pools(&self, host: &Host, sizes: &BTreeSet<Option<u64>>) -> (i128, i128) {
        let bytes = |pages: Option<u64>, pool: &Hugepages| {
            i128::from(pages.unwrap_or(0).saturating_mul(pool.size_bytes))
        };
        let pools = host.hugepages.iter();
        match self {
            Self::MemoryAndPools => {
                let is_foreign =
                    |pool: &&Hugepages| sizes.iter().flatten().any(|it| *it != pool.size_bytes);
                let idle = pools
                    .filter(is_foreign)
                    .map(|it| bytes(it.free.or(it.total), it));
                let idle = idle.sum();
                (idle, idle)
            }
            // A pool shrinks again when the VM that it grew for has left.
            Self::Resource(Resource::Memory) => (0, pools.map(|it| bytes(it.total, it)).sum()),
            _ => (0, 0),
        }
    }

    pub(super) fn is_memory(&self) -> bool {
        matches!(
            self,
            Self::Resource(Resource::Memory) | Self::MemoryAndPools
        )
    }

    /// Whether a capture of a host can show how much of it is free.
    pub(super) fn is_measurable(&self) -> bool {
        match self {
            Self::Resource(resource) => *resource == Resource::Memory || is_hugepages(resource),
            Self::MemoryAndPools | Self::Device(Device::Mediated(_)) => true,
            Self::Device(_) | Self::Disks(_) => false,
        }
    }

    /// Whether a VM can draw on it without its definition saying so.
    pub(super) fn has_uncertain_users(&self) -> bool {
        matches!(self, Self::Resource(resource) if is_hugepages(resource))
    }
}

fn is_hugepages(resource: &Resource) -> bool {
    matches!(
        resource,
        Resource::Hugepages(_) | Resource::NumaHugepages { .. }
    )
}

fn sum(requests: &Resources, counts: impl Fn(&Resource) -> bool) -> i128 {
    let counted = requests.iter().filter(|(resource, _)| counts(resource));
    counted.map(|(_, amount)| i128::from(amount)).sum()
}
