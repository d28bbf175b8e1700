//! The pods that KubeVirt renders for an instance, with the requests and limits of each container.

use itertools::Itertools;

use super::config::{BindingPlugin, Configuration};
use super::devices::{Binding, Interface, VolumeSource};
use super::fields::{Present, is_on, stated};
use super::launch::Launch;
use super::spec::Amounts;
use super::{ClusterContext, InstanceSpec};
use crate::cpu::{Arch, Behaviour};
use crate::k8s::node::keys;
use crate::k8s::{NewContainer, NewPod, Quantity};
use crate::vm::{Resource, Resources};

const MIB: u64 = 1 << 20;
const MB: u64 = 1_000_000;
const EVEN_PARITY: &str = "alpha.kubevirt.io/EmulatorThreadCompleteToEvenParity";
pub(super) const HOOK_SIDECARS: &str = "hooks.kubevirt.io/hookSidecars";

/// A kind of container beside `compute`. Its sizes are thousandths of a CPU and bytes.
struct Helper {
    /// Its type in `supportContainerResources`.
    r#type: &'static str,
    requests: [u64; 2],
    /// A pod with guaranteed QoS requests these.
    limits: [u64; 2],
}

const CONSOLE_LOG: Helper = Helper {
    r#type: "guest-console-log",
    requests: [5, 35 * MB],
    limits: [15, 60 * MB],
};
const CONTAINER_DISK: Helper = Helper {
    r#type: "container-disk",
    requests: [1, MB],
    limits: [10, 40 * MB],
};
const VIRTIOFS: Helper = Helper {
    r#type: "virtiofs",
    requests: [10, MB],
    limits: [100, 80 * MB],
};
const SIDECAR: Helper = Helper {
    r#type: "sidecar",
    requests: [0, 0],
    limits: [200, 64 * MB],
};

/// The init container that brings the program of the container disks.
const DISK_PROGRAM: Helper = Helper {
    r#type: "container-disk",
    requests: [10, MB],
    limits: [100, 40 * MB],
};
const HOTPLUG_DISK: Helper = Helper {
    r#type: "hotplug-disk",
    requests: [10, 2 * MB],
    limits: [100, 80 * MB],
};
/// The label of a Namespace that replaces the 2 by which an automatic memory limit exceeds the request.
const MEMORY_LIMIT_RATIO: &str = "alpha.kubevirt.io/auto-memory-limits-ratio";

impl ClusterContext {
    /// The CPU that the `compute` container of an [expanded](Self::expand) spec requests.
    pub fn cpu_request(&self, spec: &InstanceSpec) -> Quantity {
        let millis = compute_millis(spec, self.config(), self.kubevirt.aligns_cpus());
        Quantity::from_millis(millis)
    }
}

impl Launch<'_> {
    /// The launcher pod without the devices of its secondary networks. `compute` is its first container.
    pub(super) fn launcher_pod(&self) -> NewPod {
        let requests = self.compute_requests();
        let compute = NewContainer {
            name: "compute",
            limits: self.compute_limits(&requests),
            requests,
            is_init: false,
        };
        let mut containers = vec![compute];
        self.add_helpers(&mut containers);
        NewPod {
            containers,
            ..NewPod::default()
        }
    }

    /// The pod that holds the hotplugged volumes, if there are any.
    pub(super) fn attachment_pod(&self) -> Option<NewPod> {
        self.has_hotplugged_volumes().then(|| NewPod {
            containers: vec![HOTPLUG_DISK.container(self.config(), false)],
            ..NewPod::default()
        })
    }

    fn compute_requests(&self) -> Resources {
        let mut requests = Resources::default();
        let wants_even =
            self.annotations.contains_key(EVEN_PARITY) || self.context.kubevirt.aligns_cpus();
        let millis = compute_millis(&self.spec, self.config(), wants_even);
        requests.add(Resource::Cpu, millis);
        requests.add(Resource::EphemeralStorage, 50 * MB);
        self.add_memory(&mut requests);
        self.add_devices(&mut requests);
        // Kubernetes takes a limit as the request where there is none.
        let resources = &self.spec.domain.resources;
        let mut others = resources.limits.others.clone();
        others.remove("ephemeral-storage");
        others.extend(resources.requests.others.clone());
        for (name, amount) in others {
            requests.add_quantity(&name, amount);
        }
        requests
    }

    /// The VM's own limits with the overhead, or those that KubeVirt sets where a quota needs some.
    fn compute_limits(&self, requests: &Resources) -> Resources {
        let (spec, mut limits) = (&self.spec, Resources::default());
        let (stated, is_dedicated) = (
            &spec.domain.resources.limits,
            spec.dedicated_cores() == Some(true),
        );
        let sets_limits = self.release().has(Behaviour::LimitsUnderQuota)
            || self.config().enables("AutoResourceLimitsGate");
        let is_counted = |entry| sets_limits && self.quotas().any(|quota| quota.has_entry(entry));
        let labels = self.namespace_object().map(|it| &it.labels);
        let is_selected = (self.config().limits_cpu_in.as_ref().zip(labels))
            .is_some_and(|(it, labels)| it.matches(labels));
        let cpu = match spec.cpu_limit() {
            _ if is_dedicated => requests.get(&Resource::Cpu),
            Some(limit) => limit.millis(),
            None if is_selected || is_counted("limits.cpu") => threads(spec) * 1000,
            None => 0,
        };
        let own = if is_dedicated {
            self.stated_memory()
        } else {
            bytes(stated.memory)
        };
        let memory = if own > 0 {
            let in_hugepages = self
                .hugepage_bytes()
                .map_or(0, |_| spec.domain.memory.guest.map_or(own, Quantity::bytes));
            own.saturating_sub(in_hugepages)
                .saturating_add(self.memory_overhead())
        } else if is_counted("limits.memory") {
            let ratio = labels.and_then(|it| it.get(MEMORY_LIMIT_RATIO)?.parse().ok());
            multiplied(
                requests.get(&Resource::Memory),
                ratio.filter(|it| *it >= 1.0).unwrap_or(2.0),
            )
        } else {
            0
        };
        limits.add(Resource::Cpu, cpu);
        limits.add(Resource::Memory, memory);
        if let Some(limit) = stated.others.get("ephemeral-storage") {
            limits.add(
                Resource::EphemeralStorage,
                limit.bytes().saturating_add(50 * MB),
            );
        }
        limits
    }

    /// The memory that QEMU and the launcher's own processes need beside the guest's.
    pub(super) fn memory_overhead(&self) -> u64 {
        let (spec, config) = (&self.spec, self.config());
        let (domain, devices) = (&spec.domain, &spec.domain.devices);
        let probes = [spec.liveness_probe, spec.readiness_probe];
        let exec_probes = probes.iter().flatten().filter_map(|it| it.exec).count() as u64;
        let uses_vfio =
            devices.passed_through().next().is_some() || devices.has_binding(&Binding::Sriov);
        let [processes, graphics] = self.release().overheads();
        let mebibytes = [
            // The launcher, its monitor, virtlogd, virtqemud and QEMU, and one IO thread.
            (true, processes + 8),
            (true, 8 * u64::from(spec.cores())),
            (devices.autoattach_graphics_device != Some(false), graphics),
            (self.arch() == Arch::Aarch64, 128),
            (uses_vfio, 1024),
            (spec.has_confidential_label("sev"), 256),
            (is_on(devices.tpm), 53),
            (self.has_guaranteed_qos(), 100),
            (self.volumes_from(&VolumeSource::DownwardMetrics) > 0, 1),
            (exec_probes > 0, 100 + 10 * exec_probes),
        ];
        let applying = mebibytes.iter().filter(|(applies, _)| *applies);
        let fixed: u64 = applying.map(|(_, size)| size * MIB).sum();
        // Only a request that the VM states counts for the page tables, not `memory.guest`.
        let page_tables = bytes(domain.resources.requests.memory).div_ceil(1000) * 1000 / 512;
        let reserved = domain.memory.reserved_overhead.as_ref();
        let reserved = bytes(reserved.and_then(|reserved| reserved.added_overhead));
        let overhead = (fixed + page_tables).saturating_add(reserved);
        let overhead = config
            .memory_overhead_ratio()
            .map_or(overhead, |ratio| scaled(overhead, ratio));
        let passt = u64::from(devices.has_binding(&Binding::Passt)) * 250 * MIB;
        let plugins = self
            .binding_plugins()
            .filter_map(|plugin| plugin.compute_resource_overhead.as_ref());
        let plugins = plugins.map(|resources| bytes(resources.requests.memory));
        plugins.fold(overhead.saturating_add(passt), u64::saturating_add)
    }

    /// The size of its hugepages, if it is written as a quantity.
    pub(super) fn hugepage_bytes(&self) -> Option<u64> {
        Some(bytes(self.spec.hugepage_size()?.parse().ok())).filter(|&size| size > 0)
    }

    fn guest_memory(&self) -> u64 {
        bytes(
            self.spec
                .memory()
                .or(self.hugepage_bytes().map(Quantity::from_bytes)),
        )
    }

    /// The request before hugepages are taken out of it, and before the overhead is added.
    fn stated_memory(&self) -> u64 {
        let resources = &self.spec.domain.resources;
        match [resources.requests.memory, resources.limits.memory].map(bytes) {
            [0, 0] => {
                self.guest_memory().saturating_mul(100)
                    / u64::from(self.config().memory_overcommit())
            }
            [0, stated] | [stated, _] => stated,
        }
    }

    fn add_memory(&self, requests: &mut Resources) {
        let (resources, page_bytes) = (&self.spec.domain.resources, self.hugepage_bytes());
        let (guest, mut request) = (self.guest_memory(), self.stated_memory());
        if page_bytes.is_some() {
            requests.add(Resource::Hugepages(page_bytes), request.min(guest));
            request = request.saturating_sub(guest);
        }
        requests.add(Resource::Memory, request);
        if page_bytes.is_some() || resources.overcommit_guest_overhead != Some(true) {
            requests.add(Resource::Memory, self.memory_overhead());
        }
    }

    fn add_devices(&self, requests: &mut Resources) {
        let (config, devices) = (self.config(), &self.spec.domain.devices);
        let uses_kvm = config.developer.use_emulation != Some(true);
        let uses_virtio = devices.interfaces.iter().any(Interface::is_virtio);
        let of_virt_handler = [
            ("kvm", uses_kvm),
            ("tun", !devices.interfaces.is_empty()),
            ("vhost-net", uses_kvm && uses_virtio),
            ("sev", self.spec.has_confidential_label("sev")),
            ("tdx", self.spec.has_confidential_label("tdx")),
            ("vhost-vsock", devices.autoattach_vsock == Some(true)),
            ("pr-helper", devices.reserved_luns().next().is_some()),
            ("iommufd", config.enables("IOMMUFD")),
        ];
        for (name, is_needed) in of_virt_handler {
            requests.add(
                Resource::Extended(keys::DEVICES.key(name)),
                is_needed.into(),
            );
        }
        for resource in devices.resources() {
            requests.add(Resource::Extended(resource.to_owned()), 1);
        }
    }

    fn add_helpers(&self, containers: &mut Vec<NewContainer>) {
        let (config, devices) = (self.config(), &self.spec.domain.devices);
        let logs_console = devices.autoattach_serial_console != Some(false)
            && devices
                .log_serial_console
                .unwrap_or(config.logs_serial_console());
        // With the feature gate ImageVolume, the kubelet mounts container disks itself.
        let container_disks = if !self.has_beta_gate("ImageVolume") {
            self.volumes_from(&VolumeSource::ContainerDisk)
        } else {
            0
        };
        let hooks = self.annotations.get(HOOK_SIDECARS);
        let hooks = hooks.and_then(|list| serde_json::from_str::<Vec<Present>>(list).ok());
        let plugins = self
            .binding_plugins()
            .filter(|plugin| stated(&plugin.sidecar_image).is_some());
        let sidecars = hooks.map_or(0, |hooks| hooks.len()) + plugins.count();
        let helpers = [
            (CONSOLE_LOG, usize::from(logs_console)),
            (CONTAINER_DISK, container_disks),
            (VIRTIOFS, devices.filesystems.len()),
            (SIDECAR, sidecars),
        ];
        let container = |helper: &Helper| helper.container(config, self.has_guaranteed_qos());
        for (helper, count) in &helpers {
            containers.extend((0..*count).map(|_| container(helper)));
        }
        if container_disks > 0 {
            let helper = if self.has_guaranteed_qos() {
                &CONTAINER_DISK
            } else {
                &DISK_PROGRAM
            };
            containers.push(NewContainer {
                is_init: true,
                ..container(helper)
            });
        }
    }

    fn has_guaranteed_qos(&self) -> bool {
        let resources = &self.spec.domain.resources;
        let size = |amounts: &Amounts| {
            [
                amounts.cpu.map_or(0, Quantity::millis),
                bytes(amounts.memory),
            ]
        };
        let requests = size(&resources.requests);
        self.spec.dedicated_cores() == Some(true)
            || !requests.contains(&0) && requests == size(&resources.limits)
    }

    fn volumes_from(&self, source: &VolumeSource) -> usize {
        let volumes = self.spec.volumes.iter();
        volumes.filter(|volume| volume.source == *source).count()
    }

    /// The binding plugins that its interfaces use, each once.
    fn binding_plugins(&self) -> impl Iterator<Item = &BindingPlugin> {
        let interfaces = self.spec.domain.devices.interfaces.iter();
        let names = interfaces.filter_map(|interface| match &interface.binding {
            Binding::Plugin(name) => Some(name),
            _ => None,
        });
        let plugins = &self.config().network.plugins;
        names.unique().filter_map(|name| plugins.get(name))
    }
}

impl Helper {
    fn container(&self, config: &Configuration, is_guaranteed: bool) -> NewContainer {
        let configured = config.support_container(self.r#type);
        let size = |amounts: Option<&Amounts>, [cpu, memory]: [u64; 2]| {
            let cpu = amounts.and_then(|it| it.cpu).map_or(cpu, Quantity::millis);
            [
                cpu,
                amounts
                    .and_then(|it| it.memory)
                    .map_or(memory, Quantity::bytes),
            ]
        };
        // A sidecar has no size of its own, unless the pod's QoS needs one.
        let is_unsized = self.requests == [0, 0] && !is_guaranteed;
        let limits = size(
            configured.map(|it| &it.limits),
            if is_unsized { [0, 0] } else { self.limits },
        );
        let requests = match is_guaranteed {
            true => limits,
            false => size(
                configured.map(|it| &it.requests),
                if is_unsized { limits } else { self.requests },
            ),
        };
        let [requests, limits] = [requests, limits].map(|[cpu, memory]| {
            let mut amounts = Resources::default();
            amounts.add(Resource::Cpu, cpu);
            amounts.add(Resource::Memory, memory);
            amounts
        });
        NewContainer {
            name: self.r#type,
            requests,
            limits,
            is_init: false,
        }
    }
}

/// The vCPUs and the supplemental IO threads.
fn threads(spec: &InstanceSpec) -> u64 {
    let io_threads = spec
        .domain
        .io_threads
        .and_then(|it| it.supplemental_pool_thread_count);
    u64::from(spec.cores()) + u64::from(io_threads.unwrap_or(0))
}

/// The CPU request of the `compute` container, in thousandths.
fn compute_millis(spec: &InstanceSpec, config: &Configuration, wants_even: bool) -> u64 {
    let threads = threads(spec);
    if spec.dedicated_cores() == Some(true) {
        let cpus = match spec.domain.cpu.isolate_emulator_thread {
            Some(true) if wants_even => (threads + 1).next_multiple_of(2),
            Some(true) => threads + 1,
            _ => threads,
        };
        return cpus * 1000;
    }
    match spec.cpu_request().or(spec.cpu_limit()) {
        None => (threads * 1000).div_ceil(u64::from(config.cpu_allocation_ratio())),
        Some(stated) => stated.millis(),
    }
}

#[allow(
    clippy::cast_possible_truncation,
    clippy::cast_precision_loss,
    clippy::cast_sign_loss,
    reason = "KubeVirt multiplies in float64, and the result must equal its own"
)]
fn multiplied(amount: u64, ratio: f64) -> u64 {
    (amount as f64 * ratio) as u64
}

/// KubeVirt scales the overhead in whole kilobytes.
fn scaled(overhead: u64, ratio: f64) -> u64 {
    let added_kilobytes = multiplied(overhead.div_ceil(1000), ratio - 1.0);
    overhead.saturating_add(added_kilobytes.saturating_mul(1000))
}

fn bytes(amount: Option<Quantity>) -> u64 {
    amount.map_or(0, Quantity::bytes)
}
