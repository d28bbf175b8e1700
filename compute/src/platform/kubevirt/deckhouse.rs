//! Deckhouse's own VirtualMachine, read as the KubeVirt VM that Deckhouse makes of it and its class.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::context::ClusterContext;
use super::demands::DECKHOUSE_BASE_MODEL;
use super::devices::{Binding, Interface, Named, Network};
use super::fields::{Present, Switch, stated};
use super::migratable::block_as_reported;
use super::spec::{Affinity, HOST_MODEL, HOST_PASSTHROUGH, Machine};
use super::wire::{Conditions, Dialect, Template, TemplateMetadata, VirtualMachineSpec};
use super::{CpuFeature, InstanceSpec, VirtualMachine};
use crate::class::{CoreFraction, CpuType, VirtualMachineClass};
use crate::cpu::{FeatureSet, INVTSC};
use crate::k8s::{
    Metadata, NodeSelectorTerm, Quantity, SpreadConstraint, Toleration, null_as_empty,
};
use crate::platform::ObjectKind;
use crate::vm::{Device, FeaturePolicy, Finding, Manager, Topic, Unstoppable, Vm};

/// The enlightenments of `osType: Windows`. Re-enlightenment fixes the guest's TSC frequency.
const WINDOWS_HYPERV: [&str; 12] = [
    "frequencies",
    "ipi",
    "reenlightenment",
    "relaxed",
    "reset",
    "runtime",
    "spinlocks",
    "synic",
    "synictimer",
    "tlbflush",
    "vapic",
    "vpindex",
];

/// `virtualization.deckhouse.io`'s VirtualMachine.
#[derive(Debug, Deserialize)]
pub(crate) struct DeckhouseVm {
    pub(super) metadata: Metadata,
    spec: Spec,
    #[serde(default, deserialize_with = "null_as_empty")]
    status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    virtual_machine_class_name: Option<String>,
    os_type: Option<String>,
    run_policy: Option<String>,
    enable_paravirtualization: Option<bool>,
    cpu: Option<Cpu>,
    memory: Option<Memory>,
    #[serde(deserialize_with = "null_as_empty")]
    node_selector: BTreeMap<String, String>,
    affinity: Option<Box<Affinity>>,
    #[serde(deserialize_with = "null_as_empty")]
    tolerations: Vec<Toleration>,
    #[serde(deserialize_with = "null_as_empty")]
    topology_spread_constraints: Vec<SpreadConstraint>,
    #[serde(deserialize_with = "null_as_empty")]
    block_device_refs: Vec<Named>,
    #[serde(deserialize_with = "null_as_empty")]
    usb_devices: Vec<Present>,
    #[serde(deserialize_with = "null_as_empty")]
    gpus: Vec<Present>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cpu {
    cores: u32,
    core_fraction: Option<CoreFraction>,
}

#[derive(Debug, Deserialize)]
struct Memory {
    size: Quantity,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: Option<String>,
    node_name: Option<String>,
    #[serde(deserialize_with = "null_as_empty")]
    conditions: Conditions,
}

impl DeckhouseVm {
    /// `running` was read from the instance that Deckhouse made for it, where that is given.
    pub(super) fn read(&self, context: &ClusterContext, running: Option<Vm>) -> Vm {
        let needs_restart = self.status.conditions.needs_restart;
        let vm = match running {
            Some(running) if needs_restart => Vm {
                restart_pending: !running.stopped,
                live: Some(Arc::new(running.live_demands().clone())),
                demands: self.read_alone(context).demands,
                ..running
            },
            Some(running) => running,
            None => self.read_alone(context),
        };
        let is_always_on = self.spec.run_policy.as_deref() == Some("AlwaysOn");
        Vm {
            manager: Some(Manager::Deckhouse),
            unstoppable: is_always_on.then_some(Unstoppable::AlwaysOn),
            ..vm
        }
    }

    fn read_alone(&self, context: &ClusterContext) -> Vm {
        let mut spec = self.instance_spec();
        let applied = self
            .class(context)
            .and_then(|class| apply_class(class, &mut spec));
        let allow_bridge = "kubevirt.io/allow-pod-bridge-network-live-migration";
        let metadata = TemplateMetadata {
            labels: self.metadata.labels.iter().collect(),
            annotations: [(allow_bridge.to_owned(), "true".to_owned())].into(),
        };
        let mut vm = context.vm(&VirtualMachine {
            dialect: Dialect::Deckhouse,
            metadata: self.metadata.clone(),
            spec: VirtualMachineSpec {
                template: Template { metadata, spec },
                ..VirtualMachineSpec::default()
            },
            status: Default::default(),
        });
        let is_off = self.status.phase.as_deref() == Some("Stopped");
        vm.host = stated(&self.status.node_name)
            .filter(|_| !is_off)
            .map(str::to_owned);
        vm.stopped =
            is_off || vm.host.is_none() && self.spec.run_policy.as_deref() == Some("AlwaysOff");
        vm.restart_pending = self.status.conditions.needs_restart && !vm.stopped;
        let is_running = vm.host.is_some();
        let demands = vm.demands_mut();
        if let Err(finding) = applied {
            demands.remarks.add_unknown(finding);
        }
        if let Some(Err(reason)) = &self.status.conditions.migratable {
            block_as_reported(demands, reason, &[]);
        }
        if !self.spec.usb_devices.is_empty() || !self.spec.gpus.is_empty() {
            demands.add_device(Device::Unseen("its USB devices and GPUs".to_owned()));
        }
        let remedy = "also give the VM's InternalVirtualizationVirtualMachineInstance, its Pod and its volumes";
        // Deckhouse's own yes has seen the disks.
        if self.status.conditions.migratable != Some(Ok(())) {
            for disk in &self.spec.block_device_refs {
                let doubt = "other nodes reach its virtual disks";
                demands.unshown.add_storage(doubt, &disk.name, remedy);
            }
        }
        if is_running {
            let gap = Finding::new(
                Topic::Evidence,
                "the CPU and the TSC frequency that it started with",
                remedy,
            );
            demands.migration_remarks.add_not_checked(gap);
        }
        vm
    }

    fn class<'c>(&self, context: &'c ClusterContext) -> Result<&'c VirtualMachineClass, Finding> {
        let name = stated(&self.spec.virtual_machine_class_name);
        let class = match name {
            Some(name) => context.classes.get(name),
            None => context.classes.values().find(|class| class.is_default()),
        };
        class.ok_or_else(|| {
            context.denial(ObjectKind::Class).unwrap_or_else(|| {
                let which = name.map_or("the default class".to_owned(), |name| {
                    format!("its class {name}")
                });
                let remedy = "also give the output of `kubectl get virtualmachineclasses -o yaml`";
                Finding::new(Topic::Definition, format!("{which} is missing"), remedy)
            })
        })
    }

    /// All of the instance that does not come from the class.
    fn instance_spec(&self) -> InstanceSpec {
        let own = &self.spec;
        let mut spec = InstanceSpec {
            architecture: Some("amd64".to_owned()),
            node_selector: own.node_selector.clone(),
            affinity: own.affinity.clone(),
            tolerations: own.tolerations.clone(),
            topology_spread_constraints: own.topology_spread_constraints.clone(),
            networks: [Network::of_pod()].into(),
            ..InstanceSpec::default()
        };
        let domain = &mut spec.domain;
        domain.machine = Some(Machine {
            r#type: Some("q35".to_owned()),
        });
        domain.devices.interfaces.push(Interface {
            name: spec.networks[0].name.clone(),
            model: (own.enable_paravirtualization == Some(false)).then(|| "e1000".to_owned()),
            binding: Binding::Bridge,
        });
        let resources = &mut domain.resources;
        if let Some(cpu) = &own.cpu {
            let percent = match cpu.core_fraction {
                Some(CoreFraction::Fixed(percent)) => percent.get(),
                // An autoscaler chooses, and may choose the least.
                Some(CoreFraction::Auto) => 1,
                None => 100,
            };
            let millis =
                |percent: u8| Quantity::from_millis(i64::from(cpu.cores) * 10 * i64::from(percent));
            domain.cpu.cores = Some(cpu.cores);
            (resources.requests.cpu, resources.limits.cpu) =
                (Some(millis(percent)), Some(millis(100)));
        }
        let size = own.memory.as_ref().map(|memory| memory.size);
        (resources.requests.memory, resources.limits.memory) = (size, size);
        if own.os_type.as_deref() == Some("Windows") {
            domain.devices.tpm = Some(Switch::default());
            domain.features.hyperv = WINDOWS_HYPERV
                .map(|name| (name.to_owned(), Some(Switch::default())))
                .into();
        }
        spec
    }
}

/// Gives the instance its class's CPU and placement, as Deckhouse does.
fn apply_class(class: &VirtualMachineClass, spec: &mut InstanceSpec) -> Result<(), Finding> {
    let unusable = |why: String| {
        let remedy = "give the class as the cluster stores it, with its status";
        Finding::new(
            Topic::Definition,
            format!("its class {} {why}", class.name()),
            remedy,
        )
    };
    let given = class
        .spec()
        .map_err(|cause| unusable(format!("is invalid: {cause}")))?;
    spec.node_selector
        .extend(given.node_selector.match_labels.clone());
    spec.tolerations.extend(given.tolerations.iter().cloned());
    let expressions = &given.node_selector.match_expressions;
    if !expressions.is_empty() {
        let terms = spec.affinity_terms_mut();
        if terms.is_empty() {
            terms.push(NodeSelectorTerm::default());
        }
        for term in terms {
            term.match_expressions.extend(expressions.iter().cloned());
        }
    }
    let cpu = &mut spec.domain.cpu;
    let model = match given.cpu.r#type {
        CpuType::Host => HOST_MODEL,
        CpuType::HostPassthrough => HOST_PASSTHROUGH,
        CpuType::Model => given.cpu.model.as_deref().unwrap_or_default(),
        CpuType::Discovery | CpuType::Features => {
            let mut enabled: FeatureSet = given.cpu.features.iter().collect();
            if let Some(status) = &class.status {
                enabled |= &status.cpu_features.enabled;
            }
            if enabled.is_empty() {
                return Err(unusable("has discovered no features yet".to_owned()));
            }
            cpu.features = features_over_base(&enabled);
            DECKHOUSE_BASE_MODEL
        }
    };
    cpu.model = Some(model.to_owned());
    Ok(())
}

/// The base model has `svm`, which Intel's CPUs lack, so that is optional unless it is enabled.
fn features_over_base(enabled: &FeatureSet) -> Vec<CpuFeature> {
    let names = enabled
        .iter()
        .chain((!enabled.contains("svm")).then_some("svm"));
    let feature = |name: &str| CpuFeature {
        name: name.to_owned(),
        policy: if name != INVTSC && enabled.contains(name) {
            FeaturePolicy::Require
        } else {
            FeaturePolicy::Optional
        },
    };
    names.map(feature).collect()
}
