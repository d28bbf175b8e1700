//! The KubeVirt object: the cluster's defaults, and the settings that change every launcher pod.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::devices::Binding;
use super::fields::{Present, stated};
use super::spec::{EvictionStrategy, Requirements};
use super::wire::Dialect;
use crate::cpu::{Arch, Distribution, KubeVirtRelease};
use crate::k8s::{Labels, Quantity, Selector, null_as_empty};

/// The object of kind `KubeVirt`, which configures a cluster. The default is one that sets nothing.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct KubeVirt {
    #[serde(rename = "apiVersion")]
    dialect: Dialect,
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) metadata: ConfigMetadata,
    #[serde(deserialize_with = "null_as_empty")]
    spec: Spec,
    #[serde(deserialize_with = "null_as_empty")]
    status: Status,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub(super) struct ConfigMetadata {
    pub(super) name: Option<String>,
    pub(super) namespace: Option<String>,
    labels: Option<Labels>,
    annotations: Option<Annotations>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct Annotations {
    #[serde(rename = "alpha.kubevirt.io/EmulatorThreadCompleteToEvenParity")]
    even_parity: Option<Present>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(deserialize_with = "null_as_empty")]
    configuration: Configuration,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    phase: Option<String>,
    observed_kube_virt_version: Option<String>,
    default_architecture: Option<String>,
}

/// `spec.configuration`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Configuration {
    pub(super) cpu_model: Option<String>,
    cpu_request: Option<Quantity>,
    /// The older place of the machine settings, which wins for every architecture.
    machine_type: Option<String>,
    #[serde(deserialize_with = "null_as_empty")]
    emulated_machines: Vec<String>,
    #[serde(deserialize_with = "null_as_empty")]
    architecture_configuration: Architectures,
    #[serde(rename = "obsoleteCPUModels", deserialize_with = "null_as_empty")]
    pub(super) obsolete_models: BTreeMap<String, Present>,
    #[serde(rename = "developerConfiguration", deserialize_with = "null_as_empty")]
    pub(super) developer: DeveloperConfiguration,
    additional_guest_memory_overhead_ratio: Option<String>,
    #[serde(deserialize_with = "null_as_empty")]
    support_container_resources: Vec<SupportContainer>,
    permitted_host_devices: Option<PermittedDevices>,
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) network: NetworkConfiguration,
    pub(super) eviction_strategy: Option<EvictionStrategy>,
    #[serde(deserialize_with = "null_as_empty")]
    virtual_machine_options: Option<VmOptions>,
    pub(super) default_runtime_class: Option<String>,
    #[serde(deserialize_with = "null_as_empty")]
    migrations: MigrationLimits,
    pub(super) vm_state_storage_class: Option<String>,
    seccomp_configuration: Option<Seccomp>,
    pub(super) selinux_launcher_type: Option<String>,
    /// The namespaces in which every launcher gets a CPU limit.
    #[serde(rename = "autoCPULimitNamespaceLabelSelector")]
    pub(super) limits_cpu_in: Option<Selector>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct MigrationLimits {
    parallel_migrations_per_cluster: Option<u32>,
    parallel_outbound_migrations_per_node: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Seccomp {
    virtual_machine_instance_profile: Option<InstanceProfile>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct InstanceProfile {
    custom_profile: Option<CustomProfile>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct CustomProfile {
    localhost_profile: Option<Present>,
    runtime_default_profile: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Architectures {
    default_architecture: Option<String>,
    amd64: Option<Machines>,
    arm64: Option<Machines>,
    ppc64le: Option<Machines>,
    s390x: Option<Machines>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Machines {
    machine_type: Option<String>,
    #[serde(deserialize_with = "null_as_empty")]
    emulated_machines: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct DeveloperConfiguration {
    #[serde(deserialize_with = "null_as_empty")]
    feature_gates: Vec<String>,
    #[serde(deserialize_with = "null_as_empty")]
    disabled_feature_gates: Vec<String>,
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) node_selectors: BTreeMap<String, String>,
    cpu_allocation_ratio: Option<u32>,
    memory_overcommit: Option<u32>,
    #[serde(rename = "minimumClusterTSCFrequency")]
    pub(super) tsc_frequency: Option<u64>,
    pub(super) use_emulation: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct SupportContainer {
    r#type: String,
    #[serde(deserialize_with = "null_as_empty")]
    resources: Requirements,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PermittedDevices {
    #[serde(deserialize_with = "null_as_empty")]
    pci_host_devices: Vec<PermittedDevice>,
    #[serde(deserialize_with = "null_as_empty")]
    mediated_devices: Vec<PermittedDevice>,
    #[serde(deserialize_with = "null_as_empty")]
    usb: Vec<PermittedDevice>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PermittedDevice {
    resource_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct NetworkConfiguration {
    default_network_interface: Option<String>,
    pub(super) permit_bridge_interface_on_pod_network: Option<bool>,
    #[serde(rename = "binding", deserialize_with = "null_as_empty")]
    pub(super) plugins: BTreeMap<String, BindingPlugin>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct BindingPlugin {
    pub(super) migration: Option<Present>,
    pub(super) sidecar_image: Option<String>,
    pub(super) compute_resource_overhead: Option<Requirements>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct VmOptions {
    disable_serial_console_log: Option<Present>,
}

impl KubeVirt {
    /// Whether the operator has taken it up. In a cluster, KubeVirt ignores it until then.
    pub fn is_in_effect(&self) -> bool {
        stated(&self.status.phase).is_some()
    }

    /// The release that its status reports, and the distribution that its metadata gives away.
    pub(super) fn release(&self) -> KubeVirtRelease {
        let manager =
            (self.metadata.labels.as_ref()).and_then(|it| it.get("app.kubernetes.io/managed-by"));
        let distribution = match (self.dialect, manager, self.metadata.namespace.as_deref()) {
            (Dialect::Deckhouse, ..) => Distribution::Deckhouse,
            (_, Some("hco-operator"), _) => Distribution::OpenShift,
            (_, _, Some("harvester-system")) => Distribution::Harvester,
            _ => Distribution::KubeVirt,
        };
        KubeVirtRelease::observed(
            distribution,
            self.status.observed_kube_virt_version.as_deref(),
        )
    }

    pub(crate) fn set_cpu_model(&mut self, model: &str) {
        self.spec.configuration.cpu_model = Some(model.to_owned());
    }

    pub(super) fn configuration(&self) -> &Configuration {
        &self.spec.configuration
    }

    /// `None` where it is that of the operator's own node, which only the status shows.
    pub(super) fn default_architecture(&self) -> Option<&str> {
        let architectures = &self.configuration().architecture_configuration;
        stated(&architectures.default_architecture).or(stated(&self.status.default_architecture))
    }

    /// Whether every VM with an isolated emulator thread gets an even number of CPUs.
    pub(super) fn aligns_cpus(&self) -> bool {
        let annotations = self.metadata.annotations.as_ref();
        annotations.is_some_and(|annotations| annotations.even_parity.is_some())
            && self.configuration().enables("AlignCPUs")
    }
}

impl Configuration {
    /// Whether a feature gate that is off by default is on.
    pub(super) fn enables(&self, gate: &str) -> bool {
        self.developer.feature_gates.iter().any(|name| name == gate)
    }

    /// Whether a feature gate that is on by default is off.
    pub(super) fn disables(&self, gate: &str) -> bool {
        let mut disabled = self.developer.disabled_feature_gates.iter();
        disabled.any(|name| name == gate) && !self.enables(gate)
    }

    /// Each limit on parallel migrations, by its field's name.
    pub(super) fn parallel_limits(&self) -> [(&'static str, u32); 2] {
        let limits = &self.migrations;
        [
            (
                "parallelMigrationsPerCluster",
                limits.parallel_migrations_per_cluster.unwrap_or(5),
            ),
            (
                "parallelOutboundMigrationsPerNode",
                limits.parallel_outbound_migrations_per_node.unwrap_or(2),
            ),
        ]
    }

    pub(super) fn gives_seccomp_profile(&self) -> bool {
        let of_instances = (self.seccomp_configuration.as_ref())
            .and_then(|it| it.virtual_machine_instance_profile.as_ref());
        let custom = of_instances.and_then(|it| it.custom_profile.as_ref());
        custom.is_some_and(|it| {
            it.localhost_profile.is_some() || it.runtime_default_profile == Some(true)
        })
    }

    pub(super) fn machine_type(&self, arch: &Arch) -> &str {
        let (configured, built_in, _) = self.machines(arch);
        let of_arch = configured.and_then(|machines| stated(&machines.machine_type));
        stated(&self.machine_type).or(of_arch).unwrap_or(built_in)
    }

    /// The shell patterns of the machine types that KubeVirt admits.
    pub(super) fn emulated_machines(&self, arch: &Arch) -> Vec<&str> {
        let (configured, _, built_in) = self.machines(arch);
        let of_arch = configured.map(|machines| &machines.emulated_machines);
        let mut lists = [&self.emulated_machines].into_iter().chain(of_arch);
        match lists.find(|list| !list.is_empty()) {
            Some(list) => list.iter().map(String::as_str).collect(),
            None => built_in.to_vec(),
        }
    }

    /// An architecture's settings, with its built-in machine type and patterns.
    fn machines(&self, arch: &Arch) -> (Option<&Machines>, &'static str, &'static [&'static str]) {
        let all = &self.architecture_configuration;
        match arch {
            Arch::Aarch64 => (all.arm64.as_ref(), "virt", &["virt*"]),
            Arch::S390x => (all.s390x.as_ref(), "s390-ccw-virtio", &["s390-ccw-virtio*"]),
            Arch::Ppc64le => (all.ppc64le.as_ref(), "pseries", &["pseries*"]),
            _ => (all.amd64.as_ref(), "q35", &["q35*", "pc-q35*"]),
        }
    }

    /// The CPU request that KubeVirt writes into an instance without one. It writes none for the
    /// default of 100m.
    pub(super) fn written_cpu_request(&self) -> Option<Quantity> {
        self.cpu_request
            .filter(|request| *request != Quantity::from_millis(100))
    }

    /// How many vCPUs share one requested CPU.
    pub(super) fn cpu_allocation_ratio(&self) -> u32 {
        let ratio = self.developer.cpu_allocation_ratio;
        ratio.filter(|&ratio| ratio > 0).unwrap_or(10)
    }

    /// The guest's memory as a percentage of its request.
    pub(super) fn memory_overcommit(&self) -> u32 {
        let percent = self.developer.memory_overcommit;
        percent.filter(|&percent| percent > 0).unwrap_or(100)
    }

    pub(super) fn memory_overhead_ratio(&self) -> Option<f64> {
        stated(&self.additional_guest_memory_overhead_ratio)?
            .parse()
            .ok()
    }

    /// The size that is configured for a kind of helper container, such as `guest-console-log`.
    pub(super) fn support_container(&self, r#type: &str) -> Option<&Requirements> {
        let mut containers = self.support_container_resources.iter();
        Some(&containers.find(|it| it.r#type == r#type)?.resources)
    }

    pub(super) fn logs_serial_console(&self) -> bool {
        let options = self.virtual_machine_options.as_ref();
        options.is_none_or(|options| options.disable_serial_console_log.is_none())
    }

    /// Without a list, every device is permitted.
    pub(super) fn permits_device(&self, resource: &str) -> bool {
        self.permitted_host_devices.as_ref().is_none_or(|it| {
            let mut devices =
                itertools::chain!(&it.pci_host_devices, &it.mediated_devices, &it.usb);
            devices.any(|device| device.resource_name == resource)
        })
    }

    pub(super) fn is_mediated_device(&self, resource: &str) -> bool {
        let permitted = self.permitted_host_devices.iter();
        let mut mediated = permitted.flat_map(|permitted| &permitted.mediated_devices);
        mediated.any(|device| device.resource_name == resource)
    }

    /// The binding of the interface that a VM without any gets.
    pub(super) fn default_binding(&self) -> Binding {
        match self.network.default_network_interface.as_deref() {
            Some("masquerade") => Binding::Masquerade,
            _ => Binding::Bridge,
        }
    }
}
