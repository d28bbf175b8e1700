//! Whether a host would have room for a VM if it were empty.

use crate::host::{Host, Hugepages, Source};
use crate::k8s::Quantity;
use crate::k8s::node::keys;
use crate::vm::{Change, Finding, GuestDemands, Remedy, Resource, Topic, Verdict};

/// The kubelet's default for `maxPods`.
const DEFAULT_MAX_PODS: u64 = 110;
/// How many of each of its devices virt-handler offers by default.
const VIRT_HANDLER_UNITS: u64 = 1000;
/// Any host that runs a kubelet has this much ephemeral storage, in bytes.
const LEAST_EPHEMERAL_STORAGE: u64 = 1 << 30;

/// How much of a resource an empty host has for VMs; `None` if the evidence does not say.
pub(in crate::judge) fn capacity(host: &Host, resource: &Resource) -> Option<u64> {
    let allocatable = host.node.as_ref().map(|node| &node.allocatable);
    // A Node without a status reports nothing, which is not the same as having nothing.
    let reported = allocatable.filter(|has| !has.cpu.is_zero() || !has.memory.is_zero());
    match resource {
        Resource::Cpu => match reported {
            Some(has) => u64::try_from(has.cpu.nanos() / 1_000_000).ok(),
            None => cpu_count(host).map(|cpus| u64::from(cpus) * 1000),
        },
        Resource::Memory => match reported {
            Some(has) => u64::try_from(has.memory.units()).ok(),
            None => {
                let reserved = host
                    .hugepages
                    .iter()
                    .map(|pool| pool.total.unwrap_or(0).saturating_mul(pool.size_bytes));
                Some(reserved.fold(host.memory_bytes?, u64::saturating_sub))
            }
        },
        Resource::Hugepages(size) => {
            if host.hugepages.is_empty() && allocatable.is_none() {
                return None;
            }
            let mut pools = host
                .hugepages
                .iter()
                .filter(|pool| size.is_none_or(|size| size == pool.size_bytes));
            pools.try_fold(0, |most, pool| {
                Some(pool.total?.saturating_mul(pool.size_bytes).max(most))
            })
        }
        Resource::NumaHugepages { nodes, page_bytes } => {
            numa_hugepages(host, nodes, *page_bytes, |pool| pool.total)
        }
        Resource::Pods => allocatable
            .and_then(|has| has.pods)
            .or(Some(DEFAULT_MAX_PODS)),
        Resource::EphemeralStorage => allocatable?.ephemeral_storage,
        // A CSINode states that, and no Node does.
        Resource::Volumes(_) => None,
        Resource::Extended(name) => match keys::DEVICES.strip(name) {
            Some(device) => virt_handler_device(host, device),
            None => u64::try_from(allocatable?.get(name).units()).ok(),
        },
    }
}

/// The units of one of virt-handler's own devices. A host that lists none of them counts as the
/// Node that it would be with virt-handler, which offers each one that the kernel has. Other checks
/// cover KVM and encryption.
fn virt_handler_device(host: &Host, device: &str) -> Option<u64> {
    if listed_devices(host).next().is_none() {
        let is_usual = !["iommufd", "pr-helper", "vhost-vsock"].contains(&device);
        return is_usual.then_some(VIRT_HANDLER_UNITS);
    }
    let listed = listed_devices(host).find(|(name, _)| *name == device);
    listed.map_or(Some(0), |(_, amount)| u64::try_from(amount.units()).ok())
}

fn listed_devices(host: &Host) -> impl Iterator<Item = (&str, Quantity)> {
    let resources = host.node.iter().flat_map(|node| node.allocatable.iter());
    resources.filter_map(|(name, amount)| Some((keys::DEVICES.strip(name)?, amount)))
}

/// The bytes that `pages` counts in the pools of one page size on some of a host's NUMA nodes.
pub(in crate::judge) fn numa_hugepages(
    host: &Host,
    nodes: &[u32],
    page_bytes: u64,
    pages: fn(&Hugepages) -> Option<u64>,
) -> Option<u64> {
    if host.numa.iter().all(|node| node.hugepages.is_empty()) {
        return None;
    }
    let chosen = host.numa.iter().filter(|node| nodes.contains(&node.id));
    let mut pools = chosen
        .flat_map(|node| &node.hugepages)
        .filter(|pool| pool.size_bytes == page_bytes);
    pools.try_fold(0, |sum: u64, pool| {
        Some(sum.saturating_add(pages(pool)?.saturating_mul(page_bytes)))
    })
}

/// People cut `/proc/cpuinfo` down to its first CPU, so that file alone gives no count.
pub(in crate::judge) fn cpu_count(host: &Host) -> Option<u32> {
    let is_whole = host
        .sources
        .iter()
        .any(|source| *source != Source::Cpuinfo && *source != Source::Cpuid);
    host.topology
        .online_cpus
        .filter(|cpus| is_whole || *cpus > 1)
}

pub(in crate::judge) fn check_resource(
    demands: &GuestDemands,
    host: &Host,
    resource: &Resource,
    amount: u64,
    verdict: &mut Verdict,
) {
    match capacity(host, resource) {
        Some(has) if has >= amount => {}
        pool if demands.platform.allocates_hugepages && can_grow(host, resource) => {
            check_allocation(demands, host, resource, amount - pool.unwrap_or(0), verdict);
        }
        Some(_) => verdict.need(
            topic_of(resource),
            Some(false),
            resource.describe(amount),
            remedy_for(demands, resource),
        ),
        None => note_unknown(demands, resource, amount, verdict),
    }
}

pub(in crate::judge) fn block_for_volumes(
    demands: &GuestDemands,
    resource: &Resource,
    amount: u64,
    verdict: &mut Verdict,
) {
    let what = format!("room for {}", resource.describe(amount));
    verdict.need(
        topic_of(resource),
        Some(false),
        what,
        remedy_for(demands, resource),
    );
}

/// Whether the hosts that have too little of a resource can still differ in their verdicts.
pub(in crate::judge) fn may_grow(demands: &GuestDemands, resource: &Resource) -> bool {
    demands.platform.allocates_hugepages && matches!(resource, Resource::Hugepages(_))
}

/// Whether a Node has virt-handler, and lists none of its devices.
pub(in crate::judge) fn hides_devices(host: &Host) -> bool {
    let node = host.node.as_ref();
    node.is_some_and(|node| node.has_virt_handler()) && listed_devices(host).next().is_none()
}

pub(in crate::judge) fn check_handler_devices(host: &Host, verdict: &mut Verdict) {
    if hides_devices(host) {
        verdict.add_not_checked(Finding::new(
            Topic::Devices,
            "virt-handler's devices, such as devices.kubevirt.io/kvm: a Node lists none of them",
            "give the whole Node with its status, or see the log of virt-handler's pod there",
        ));
    }
}

/// The CPUs that a VM's vCPUs are held against. A Node shows only those that it gives to pods.
pub(crate) fn cpus_for_vms(host: &Host) -> Option<u64> {
    let of_node = || Some(capacity(host, &Resource::Cpu)?.div_ceil(1000));
    cpu_count(host).map(u64::from).or_else(of_node)
}

/// KVM runs more vCPUs than the host has CPUs, but they wait for each other. So hostcap warns of
/// such a VM where its platform allows it.
pub(in crate::judge) fn check_vcpus(
    guest: &GuestDemands,
    host: &Host,
    vcpus: u32,
    verdict: &mut Verdict,
) {
    let platform = guest.platform;
    let finding =
        |message: String| Finding::new(Topic::Capacity, message, guest.remedy(Change::SmallerSize));
    match cpus_for_vms(host).map(|cpus| cpus < vcpus.into()) {
        Some(true) if platform.limits_vcpus => verdict.block(finding(format!(
            "the VM has {vcpus} vCPUs, and {} allows no more than the host has CPUs",
            platform.name
        ))),
        Some(true) => verdict.warn(finding(format!(
            "a host that takes the VM has fewer CPUs than its {vcpus} vCPUs, so it may run slowly there"
        ))),
        None if platform.limits_vcpus => note_unknown(guest, &Resource::Cpu, 0, verdict),
        _ => {}
    }
}

/// Whether a resource is a pool of hugepages that the host's kernel may enlarge.
fn can_grow(host: &Host, resource: &Resource) -> bool {
    let Resource::Hugepages(size) = resource else {
        return false;
    };
    let has_size = |pool: &Hugepages| size.is_none_or(|size| size == pool.size_bytes);
    host.hugepages.is_empty() || host.hugepages.iter().any(has_size)
}

/// Checks hugepages that a start makes out of ordinary memory.
fn check_allocation(
    demands: &GuestDemands,
    host: &Host,
    resource: &Resource,
    bytes: u64,
    verdict: &mut Verdict,
) {
    if capacity(host, &Resource::Memory).is_some_and(|memory| memory < bytes) {
        let what = format!("the memory to make {}", resource.describe(bytes));
        let remedy = demands.remedy(Change::SmallerSize);
        return verdict.need(Topic::Hugepages, Some(false), what, remedy);
    }
    verdict.add_not_checked(Finding::new(
        Topic::Hugepages,
        "whether the host can make its hugepages at the start, which fails if memory is fragmented",
        remedy_for(demands, resource),
    ));
}

/// Every host has some CPU and memory, so an unknown amount is only a gap in the evidence. Whether
/// it has hugepages or a device at all is an open question.
fn note_unknown(demands: &GuestDemands, resource: &Resource, amount: u64, verdict: &mut Verdict) {
    let remedy = demands.platform.gather_evidence;
    match resource {
        Resource::EphemeralStorage if amount <= LEAST_EPHEMERAL_STORAGE => {}
        Resource::Hugepages(_) | Resource::NumaHugepages { .. } | Resource::Extended(_) => {
            verdict.need(topic_of(resource), None, resource.describe(amount), remedy);
        }
        // A kubelet's defaults leave room for one pod.
        Resource::Pods | Resource::EphemeralStorage => {}
        _ => {
            let gap = Finding::new(
                Topic::Capacity,
                "whether the host is large enough for the VM: its CPUs or memory are not known",
                remedy,
            );
            verdict.add_not_checked(gap);
        }
    }
}

pub(in crate::judge) fn topic_of(resource: &Resource) -> Topic {
    match resource {
        Resource::Hugepages(_) | Resource::NumaHugepages { .. } => Topic::Hugepages,
        Resource::Extended(_) => Topic::Devices,
        Resource::Volumes(_) => Topic::Storage,
        _ => Topic::Capacity,
    }
}

fn remedy_for(demands: &GuestDemands, resource: &Resource) -> Remedy {
    match resource {
        Resource::Cpu | Resource::Memory => demands.remedy(Change::SmallerSize),
        Resource::Hugepages(_) | Resource::NumaHugepages { .. } => {
            "reserve more with hugepagesz= and hugepages= on the host's kernel command line"
                .into()
        }
        Resource::Volumes(_) => "give the VM fewer disks, or raise the limit of the CSI driver on the node".into(),
        Resource::Pods => "raise the kubelet's maxPods".into(),
        Resource::EphemeralStorage => "give the kubelet a larger disk".into(),
        Resource::Extended(name) if keys::DEVICES.strip(name).is_some() => {
            "load the device's kernel module on the node, and see the log of virt-handler's pod there".into()
        }
        Resource::Extended(name) => format!("run the device plugin that offers {name} on the node").into(),
    }
}
