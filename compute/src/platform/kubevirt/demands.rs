//! What a launched instance asks of a node, in the judge's terms.

use super::fields::stated;
use super::launch::Launch;
use super::matcher::ExpandError;
use super::requests::HOOK_SIDECARS;
use super::rules::KUBEVIRT;
use super::selectors::{copied_from_source, node_rules};
use super::wire::Dialect;
use crate::cpu::{Behaviour, INVTSC};
use crate::k8s::node::keys;
use crate::platform::ObjectKind;
use crate::text::some_of;
use crate::vm::{
    Clock, Demands, Device, FeaturePolicy, Finding, LabelRules, NodeRule, Placement, Scheduler,
    Topic,
};

impl Launch<'_> {
    /// All demands but those of its pods and the reasons against a migration, which a running
    /// instance shows better than its spec does.
    pub(super) fn demands(&self, machine_type: Option<&str>) -> Demands {
        let mut demands = Demands::on(&KUBEVIRT);
        demands.guest.cpu.machine_type = machine_type.map(str::to_owned);
        demands.guest.stack.brings_machine_types =
            !self.has_label_of(Behaviour::SelectsMachineType);
        let machine_type = machine_type.filter(|_| !demands.guest.stack.brings_machine_types);
        self.read_cpu(&mut demands);
        self.read_clock(&mut demands);
        demands
            .guest
            .encryption
            .extend(self.spec.confidential().map(|(kind, _)| kind));
        self.read_placement(machine_type, &mut demands);
        let of_cluster = self.config().developer.node_selectors.keys();
        let of_cluster = of_cluster.filter(|key| !self.spec.node_selector.contains_key(*key));
        demands.guest.origins.cluster_selectors = of_cluster.cloned().collect();
        if self.dialect == Dialect::Deckhouse {
            demands.guest.origins.belong_to_class();
        }
        self.add_volume_affinity(&mut demands);
        self.add_remarks(&mut demands);
        self.check_parallel_limits(&mut demands);
        demands
    }

    fn read_cpu(&self, demands: &mut Demands) {
        let spec = &self.spec;
        (demands.guest.cpu.arch, demands.guest.assumes_arch) = (self.arch(), self.assumes_arch);
        match spec.named_model() {
            Some(model) => demands.guest.cpu.model = Some(model.to_owned()),
            None if spec.is_host_model() => demands.guest.follow_host(),
            None => demands.guest.pass_host_through(),
        }
        for feature in spec.cpu_features() {
            // An optional feature is dropped from the model on a host that lacks it.
            if feature.policy == FeaturePolicy::Optional && self.has_deckhouse_base() {
                demands.guest.set_feature(&feature.name, false);
            }
            demands.guest.apply_policy(&feature.name, feature.policy);
        }
        demands.guest.has_vmx_for_evmcs = spec.has_hyperv("evmcs");
        demands.vcpus = Some(spec.cores());
        if demands.needs_extended_interrupts() {
            demands.need_automatic_iommu();
        }
        demands.guest.has_threaded_sockets = spec.has_threaded_sockets();
    }

    fn read_clock(&self, demands: &mut Demands) {
        let configured = self.config().developer.tsc_frequency.filter(|&hz| hz > 0);
        if !self.spec.needs_fixed_tsc() {
            if demands.guest.cpu.require.contains(INVTSC) {
                demands.block_migration(
                    Topic::Tsc,
                    "invtsc without policy require gets no TSC frequency, and QEMU then refuses to migrate",
                    "write `policy: require` for invtsc in domain.cpu.features",
                );
            }
        } else if let Some(hz) = configured {
            demands.guest.cpu.clock = Clock::FixedHz(hz);
            demands.guest.clock_origin = Some(
                "minimumClusterTSCFrequency in the KubeVirt object sets that frequency".to_owned(),
            );
        } else {
            demands.guest.takes_lowest_tsc = true;
        }
    }

    fn read_placement(&self, machine_type: Option<&str>, demands: &mut Demands) {
        let (spec, config) = (&self.spec, self.config());
        let mut start = node_rules(spec, config, machine_type);
        start.retain(|rule| match rule {
            // The judge reads encryption from the host's own facts, which a Node has from these labels.
            NodeRule::Label(keys::KUBEVIRT, name) => !spec.has_confidential_label(name),
            NodeRule::Label(keys::CPU_MODEL, _) => !self.has_deckhouse_base(),
            _ => true,
        });
        self.choose_cpu_manager_label(&mut start);
        let copied_from_source = copied_from_source(&start, self);
        let (start, own): (Vec<_>, Vec<_>) = start.into_iter().partition(NodeRule::is_of_platform);
        // A target pod selects the versioned type that the guest got, which the judge works out.
        let mut target = start.clone();
        target.retain(|rule| !matches!(rule, NodeRule::Label(keys::MACHINE_TYPE, _)));
        demands.guest.scheduler = Scheduler::Kubernetes;
        demands.guest.labels = LabelRules {
            start,
            target,
            copied_from_source,
            obsolete_models: config.obsolete_models.keys().cloned().collect(),
            source_warnings: Vec::from_iter(self.harvester_upgrade_warning()),
        };
        demands.placement = Placement {
            tolerations: spec.tolerations.clone(),
            start: own.clone(),
            target: own,
        };
    }

    /// Records what KubeVirt refuses, and what hostcap cannot see or does not follow.
    fn add_remarks(&self, demands: &mut Demands) {
        let (spec, config) = (&self.spec, self.config());
        for failure in self.failures.iter().cloned() {
            match failure {
                ExpandError::Absent(finding) | ExpandError::Denied(finding) => {
                    demands.remarks.add_unknown(finding)
                }
                ExpandError::Refused(finding) => demands.remarks.block(finding),
            }
        }
        let strange = some_of(spec.strange_fields(), 4);
        if !strange.is_empty() && self.is_stored {
            demands.remarks.add_not_checked(Finding::new(
                Topic::Definition,
                format!("what these fields mean, which KubeVirt 1.9 does not have: {strange}"),
                "see whether your KubeVirt places or migrates VMs by them",
            ));
        } else if !strange.is_empty() {
            demands.add_unknown(
                format!("KubeVirt 1.9 has no such field: {strange}"),
                "check its spelling and its indentation",
            );
        }
        if let (Some(size), None) = (spec.hugepage_size(), self.hugepage_bytes()) {
            demands.add_unknown(
                format!("its hugepage size {size:?} is not a quantity"),
                "set domain.memory.hugepages.pageSize to 2Mi or 1Gi",
            );
        }
        let mut devices = spec.domain.devices.passed_through();
        if !spec.resource_claims.is_empty()
            || devices.any(|device| device.resource_name().is_none())
        {
            demands.add_device(Device::Unseen("the device of a resource claim".to_owned()));
        }
        if let Some(name) = stated(&spec.scheduler_name).filter(|name| *name != "default-scheduler")
        {
            demands.remarks.add_not_checked(Finding::new(
                Topic::Placement,
                format!("the rules that the scheduler {name} adds to kube-scheduler's"),
                "see that scheduler's configuration",
            ));
        }
        if self.annotations.contains_key(HOOK_SIDECARS) {
            demands.remarks.add_not_checked(Finding::new(
                Topic::Definition,
                "what its hook sidecars change in the libvirt domain",
                "give the output of `virsh dumpxml` from its launcher pod",
            ));
        }
        if spec.domain.cpu.numa.is_some() {
            demands.remarks.add_not_checked(Finding::new(
                Topic::Capacity,
                "whether the kubelet finds its CPUs and hugepages on the same NUMA nodes",
                "see the kubelet's topologyManagerPolicy, and the free hugepages in `hostcap probe`",
            ));
        }
        if let Some(name) = stated(&config.default_runtime_class) {
            demands.remarks.add_not_checked(Finding::new(
                Topic::Placement,
                format!("the selectors and the overhead of the RuntimeClass {name}"),
                format!("see `kubectl describe runtimeclass {name}`"),
            ));
        }
        if config.enables("CrossArchitectureVirtualization") {
            demands.remarks.add_not_checked(Finding::new(
                Topic::Architecture,
                "nodes of another architecture, on which CrossArchitectureVirtualization may emulate the guest",
                "add kubernetes.io/arch to the VM's nodeSelector to keep it off them",
            ));
        }
        if let Some(namespace) = &self.context.only_namespace {
            demands.remarks.add_not_checked(Finding::new(
                Topic::Evidence,
                format!("the pods, volumes and rules of the cluster outside the namespace {namespace}, which may not be read"),
                "ask an administrator to run the check for the whole cluster",
            ));
        }
        if !self.context.has_config() {
            let gap = Finding::new(
                Topic::Evidence,
                "the cluster's configuration: there is no KubeVirt object, so its defaults were assumed",
                "also give the output of `kubectl get kubevirt -A -o yaml`",
            );
            self.context
                .add_gap(ObjectKind::Config, gap, &mut demands.remarks);
        } else if !spec.domain.devices.host_devices().is_empty() && !config.enables("HostDevices") {
            demands.remarks.warn(Finding::new(
                Topic::Devices,
                "KubeVirt may refuse its host devices, as the feature gate HostDevices is not listed",
                "add HostDevices to developerConfiguration.featureGates in the KubeVirt object",
            ));
        }
    }
}
