//! From a VM to the instance that KubeVirt launches: its instancetype, its preference, the
//! cluster's defaults, and what KubeVirt refuses on the way.

use std::collections::BTreeMap;

use regex_lite::Regex;

use super::config::Configuration;
use super::context::ClusterContext;
use super::devices::{Binding, Interface, Network};
use super::fields::is_on;
use super::matcher::ExpandError;
use super::spec::{HOST_MODEL, HOST_PASSTHROUGH, Machine};
use super::wire::Dialect;
use super::{CpuFeature, InstanceSpec, PreferenceSpec, VirtualMachine, VirtualMachineInstance};
use crate::cpu::{Arch, Behaviour, KubeVirtRelease};
use crate::k8s::Metadata;
use crate::k8s::node::keys;
use crate::platform::ObjectKind;
use crate::text::some_of;
use crate::vm::{FeaturePolicy, Remedy};

/// Each Hyper-V enlightenment with one that KubeVirt turns on for it, in the order of the chain.
const HYPERV_NEEDS: [(&str, &str); 5] = [
    ("synictimer", "synic"),
    ("synic", "vpindex"),
    ("ipi", "vpindex"),
    ("tlbflush", "vpindex"),
    ("evmcs", "vapic"),
];

/// An instance with everything filled in, from which KubeVirt renders the launcher pod.
pub(super) struct Launch<'c> {
    pub(super) context: &'c ClusterContext,
    pub(super) namespace: Option<&'c str>,
    pub(super) name: &'c str,
    pub(super) dialect: Dialect,
    /// Deckhouse gives each disk that is not shared a new claim when the VM moves.
    pub(super) copies_local_disks: bool,
    pub(super) spec: InstanceSpec,
    /// For the next start of a running VM: the spec that its present pod was made from.
    pub(super) running: Option<&'c InstanceSpec>,
    pub(super) annotations: BTreeMap<String, String>,
    /// Neither the VM nor the cluster's configuration names its architecture.
    pub(super) assumes_arch: bool,
    /// An API server has accepted the object, so its fields are no slips.
    pub(super) is_stored: bool,
    /// What kept it from being filled in completely, or makes KubeVirt refuse it.
    pub(super) failures: Vec<ExpandError>,
}

impl ClusterContext {
    /// The spec of the instance that the VM's next start makes: its template with its instancetype,
    /// its preference and the cluster's defaults.
    pub fn expand(&self, vm: &VirtualMachine) -> Result<InstanceSpec, ExpandError> {
        let launch = Launch::expanded(self, vm, None);
        match launch.failures.into_iter().next() {
            Some(failure) => Err(failure),
            None => Ok(launch.spec),
        }
    }
}

impl<'c> Launch<'c> {
    fn new(
        context: &'c ClusterContext,
        dialect: Dialect,
        metadata: &'c Metadata,
        spec: &InstanceSpec,
    ) -> Self {
        Self {
            context,
            namespace: metadata.namespace.as_deref(),
            name: &metadata.name,
            dialect,
            copies_local_disks: false,
            spec: spec.clone(),
            running: None,
            annotations: BTreeMap::new(),
            assumes_arch: false,
            is_stored: metadata.uid.is_some(),
            failures: Vec::new(),
        }
    }

    /// The VM's next start. Where the KubeVirt object is not known, the VM's `running` instance
    /// shows its defaults.
    pub(super) fn of_vm(
        context: &'c ClusterContext,
        vm: &'c VirtualMachine,
        running: Option<&'c InstanceSpec>,
    ) -> Self {
        let mut launch = Self::expanded(context, vm, running);
        launch.admit();
        launch.check_permitted_devices();
        launch
    }

    fn expanded(
        context: &'c ClusterContext,
        vm: &'c VirtualMachine,
        running: Option<&'c InstanceSpec>,
    ) -> Self {
        let mut launch = Self::new(context, vm.dialect, &vm.metadata, vm.template());
        launch.annotations = vm.spec.template.metadata.annotations.clone();
        launch.running = running;
        let no_preference = PreferenceSpec::default();
        let instancetype = context.instancetype_of(vm);
        let preference = context.find_preference(vm);
        launch.failures.extend(instancetype.clone().err());
        launch.failures.extend(preference.clone().err());
        let is_complete = launch.failures.is_empty();
        // What is missing may override a default, so a default must not decide the verdict then.
        if let Ok(preference) = &preference {
            launch.add_default_network(preference.and_then(PreferenceSpec::attaches_pod_interface));
        }
        if instancetype.is_err() && launch.spec.cpu_model().is_none() && launch.spec.is_host_model()
        {
            launch.spec.domain.cpu.model = Some(HOST_MODEL.to_owned());
        }
        let preference = preference.ok().flatten().unwrap_or(&no_preference);
        if let Ok(Some(instancetype)) = instancetype {
            let conflicts = instancetype.apply(&mut launch.spec, &mut launch.annotations);
            if !conflicts.is_empty() {
                let fields = some_of(conflicts, 8);
                launch.refuse(
                    format!("its template conflicts with its instancetype in {fields}"),
                    format!("remove {fields} from the template, or remove spec.instancetype"),
                );
            }
            match preference.topology(instancetype.vcpus()) {
                Ok(topology) => launch.set_topology(topology),
                Err(why) => launch.refuse(
                    why,
                    "choose an instancetype whose vCPUs divide evenly, or another preference",
                ),
            }
        }
        preference.apply(&mut launch.spec, &mut launch.annotations);
        if let Some(running) = running {
            launch.take_defaults_of(running);
        }
        if launch.spec.arch().is_none() {
            let mut sources = vm.data_sources();
            launch.spec.architecture = sources
                .find_map(|(namespace, name)| context.data_sources.get(namespace, name)?.clone());
        }
        launch.overcommit_as_harvester();
        launch.add_defaults();
        if is_complete && let Some(required) = preference.unmet_requirement(&launch.spec) {
            launch.refuse(
                format!("its preference requires {required}"),
                format!("give the VM {required}, or another preference"),
            );
        }
        launch
    }

    /// An instance as it runs or, if KubeVirt has not admitted it yet, as it would.
    pub(super) fn of_instance(
        context: &'c ClusterContext,
        instance: &'c VirtualMachineInstance,
    ) -> Self {
        let mut launch = Self::new(
            context,
            instance.dialect,
            &instance.metadata,
            &instance.spec,
        );
        launch.annotations = instance.metadata.annotations.clone();
        launch.is_stored = instance.is_admitted();
        launch.copies_local_disks = launch.deckhouse_copies_disks_of(instance);
        launch.add_defaults();
        if !instance.is_admitted() {
            launch.add_default_network(None);
            launch.admit();
        }
        // The target pod of a migration is rendered anew, from today's configuration.
        launch.check_permitted_devices();
        launch
    }

    pub(super) fn config(&self) -> &'c Configuration {
        self.context.config()
    }

    /// The release whose rules apply.
    pub(super) fn release(&self) -> KubeVirtRelease {
        match (self.context.policies.release, self.dialect) {
            (release, Dialect::Deckhouse) if !release.is_known() => {
                super::deckhouse::usual_release()
            }
            (release, _) => release,
        }
    }

    /// Whether a pod selects a label that only some releases write. An upgrade that is only
    /// supposed has not written it yet.
    pub(super) fn has_label_of(&self, behaviour: Behaviour) -> bool {
        self.release().has(behaviour) && self.context.observed.has(behaviour)
    }

    pub(super) fn has_beta_gate(&self, gate: &str) -> bool {
        match self.release().has(Behaviour::EnablesBetaGates) {
            true => !self.config().disables(gate),
            false => self.config().enables(gate),
        }
    }

    pub(super) fn arch(&self) -> Arch {
        self.spec.arch().unwrap_or_default()
    }

    /// One of the instance's `kubevirt.io/` annotations, in KubeVirt's or Deckhouse's spelling.
    pub(super) fn annotation(&self, name: &str) -> Option<&str> {
        let mut annotations = self.annotations.iter();
        annotations
            .find_map(|(key, value)| (keys::KUBEVIRT.strip(key)? == name).then_some(&**value))
    }

    fn refuse(&mut self, why: impl Into<String>, remedy: impl Into<Remedy>) {
        self.failures.push(ExpandError::refused(why, remedy));
    }

    fn set_topology(&mut self, topology: [u32; 3]) {
        let cpu = &mut self.spec.domain.cpu;
        [cpu.sockets, cpu.cores, cpu.threads] = topology.map(Some);
    }

    fn add_default_network(&mut self, preferred: Option<bool>) {
        let binding = self.config().default_binding();
        let devices = &mut self.spec.domain.devices;
        let is_wanted = devices.autoattach_pod_interface.or(preferred) != Some(false);
        if is_wanted && devices.interfaces.is_empty() && self.spec.networks.is_empty() {
            let network = Network::of_pod();
            devices.interfaces.push(Interface {
                name: network.name.clone(),
                model: None,
                binding,
            });
            self.spec.networks = [network].into();
        }
    }

    /// KubeVirt stores the architecture and the machine type in a VM when it admits it, so those of
    /// the instance hold. The default model applies anew at each start.
    fn take_defaults_of(&mut self, running: &InstanceSpec) {
        if self.spec.arch().is_none() {
            self.spec.architecture.clone_from(&running.architecture);
        }
        if self.spec.machine_type().is_none() {
            self.spec.domain.machine.clone_from(&running.domain.machine);
        }
        if self.spec.cpu_model().is_none() && !self.context.has_config() {
            self.spec.domain.cpu.model = running.domain.cpu.model.clone();
        }
    }

    /// What KubeVirt's admission writes into every instance.
    fn add_defaults(&mut self) {
        let config = self.config();
        if self.spec.arch().is_none() {
            let configured = self.context.kubevirt.default_architecture();
            self.assumes_arch = configured.is_none();
            self.spec.architecture = Some(configured.unwrap_or("amd64").to_owned());
        }
        let arch = self.arch();
        if self.spec.machine_type().is_none() {
            let r#type = Some(config.machine_type(&arch).to_owned());
            self.spec.domain.machine = Some(Machine { r#type });
        }
        if self.spec.cpu_model().is_none() {
            let model = match arch {
                Arch::Aarch64 => HOST_PASSTHROUGH,
                _ => self.context.default_model().unwrap_or(HOST_MODEL),
            };
            self.spec.domain.cpu.model = Some(model.to_owned());
        }
        let stated = self
            .spec
            .cpu_request()
            .or_else(|| self.request_by_core_fraction());
        self.spec.domain.resources.requests.cpu = stated;
        if stated.is_none_or(|request| request.is_zero()) {
            let is_shared = self.spec.dedicated_cores() != Some(true);
            let written = config.written_cpu_request().filter(|_| is_shared);
            self.spec.domain.resources.requests.cpu = self.spec.cpu_limit().or(stated).or(written);
        }
        if self.spec.topology_size().is_none() {
            self.set_topology([self.spec.cores(), 1, 1]);
        }
        self.spec.eviction_strategy = self.spec.eviction_strategy.or(config.eviction_strategy);
        for (name, needed) in HYPERV_NEEDS {
            if self.spec.has_hyperv(name) {
                let switch = self.spec.domain.features.hyperv.entry(needed.to_owned());
                switch.or_default().get_or_insert_default();
            }
        }
        if self.spec.has_hyperv("evmcs") {
            let features = &mut self.spec.domain.cpu.features;
            features.retain(|feature| feature.name != "vmx");
            features.push(CpuFeature {
                name: "vmx".to_owned(),
                policy: FeaturePolicy::Require,
            });
        }
    }

    /// The checks of KubeVirt's admission that depend on the CPU or on the cluster.
    fn admit(&mut self) {
        let (config, arch) = (self.config(), self.arch());
        if arch == Arch::Aarch64 && self.spec.cpu_model() != Some(HOST_PASSTHROUGH) {
            self.refuse(
                "on arm64 the only CPU model is host-passthrough",
                "remove domain.cpu.model, or set it to host-passthrough",
            );
        }
        let domain = &self.spec.domain;
        let most_sockets = domain.cpu.max_sockets.filter(|most| *most > 0);
        let has_too_many = most_sockets.is_some() && domain.cpu.sockets > most_sockets;
        // A missing preference may turn SMM on, and a confidential guest has firmware of its own.
        let lacks_smm = self.spec.has_secure_boot()
            && !is_on(domain.features.smm)
            && arch == Arch::X86_64
            && domain.launch_security.is_none()
            && self.failures.is_empty();
        if has_too_many {
            self.refuse(
                "it has more sockets than its maxSockets",
                "raise domain.cpu.maxSockets, or remove it",
            );
        }
        if lacks_smm {
            self.refuse(
                "its EFI has Secure Boot, which needs SMM",
                "add `smm: {}` to domain.features, or set domain.firmware.bootloader.efi.secureBoot to false",
            );
        }
        // The rest rests on the configuration, whose own finding names the missing permission.
        if self.context.is_denied(ObjectKind::Config) {
            return;
        }
        let patterns = config.emulated_machines(&arch);
        let machine = self.spec.machine_type().unwrap_or_default();
        // Such a machine type shows that the assumed architecture is not the cluster's.
        let is_of_other_arch = self.assumes_arch
            && ["virt", "s390", "pseries"]
                .iter()
                .any(|family| machine.starts_with(family));
        // Deckhouse admits the machine types that it gives its VMs.
        if !is_of_other_arch
            && self.dialect != Dialect::Deckhouse
            && !patterns.iter().any(|it| matches_glob(it, machine))
        {
            self.refuse(
                format!("the machine type {machine} is not among the emulatedMachines ({})", patterns.join(", ")),
                "change domain.machine.type, or add it to emulatedMachines under architectureConfiguration in the KubeVirt object",
            );
        }
        let pod_interface = self.pod_interface();
        if config.network.permit_bridge_interface_on_pod_network == Some(false)
            && pod_interface.is_some_and(|interface| interface.binding == Binding::Bridge)
        {
            self.refuse(
                "permitBridgeInterfaceOnPodNetwork forbids its bridge on the pod network",
                "give its interface on the pod network `masquerade: {}`",
            );
        }
    }

    fn check_permitted_devices(&mut self) {
        let config = self.config();
        let unlisted = self
            .spec
            .domain
            .devices
            .resources()
            .find(|it| !config.permits_device(it));
        if let Some(resource) = unlisted.map(str::to_owned) {
            self.refuse(
                format!("the device {resource} is not permitted"),
                format!("list {resource} under permittedHostDevices in the KubeVirt object"),
            );
        }
    }

    /// The interface on the pod network.
    pub(super) fn pod_interface(&self) -> Option<&Interface> {
        let mut interfaces = self.spec.domain.devices.interfaces.iter();
        interfaces.find(|interface| interface.is_on_pod_network(&self.spec.networks))
    }
}

/// Matches a shell pattern with `*`, `?` and `[…]`.
fn matches_glob(pattern: &str, name: &str) -> bool {
    let fixed = pattern.trim_end_matches('*');
    if !fixed.contains(['*', '?', '[']) {
        return name == fixed || fixed != pattern && name.starts_with(fixed);
    }
    let expression = pattern.chars().map(|symbol| match symbol {
        '*' => ".*".to_owned(),
        '?' => ".".to_owned(),
        '[' | ']' | '-' | '^' => symbol.to_string(),
        _ => regex_lite::escape(&symbol.to_string()),
    });
    Regex::new(&format!("^{}$", expression.collect::<String>()))
        .is_ok_and(|regex| regex.is_match(name))
}
