//! Deckhouse's own VirtualMachine, read as the KubeVirt VM that Deckhouse makes of it and its class.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::super::context::ClusterContext;
use super::super::devices::{Binding, Interface, Named, Network, Volume, VolumeSource};
use super::super::fields::{Present, Switch, stated};
use super::super::spec::{Affinity, Machine};
use super::super::wire::{Dialect, Template, TemplateMetadata, VirtualMachineSpec};
use super::super::{InstanceSpec, VirtualMachine};
use super::class::apply_class;
use super::{DeckhouseState, DeckhouseStatus};
use crate::class::sizing::Size;
use crate::class::{CoreFraction, Percent, SizingPolicy, VirtualMachineClass};
use crate::k8s::{Metadata, ObjectName, Quantity, SpreadConstraint, Toleration, null_as_empty};
use crate::platform::ObjectKind;
use crate::vm::{Demands, Device, Finding, Kind, Manager, NodeRule, Topic, Unstoppable, Vm};

const MOST_CORES: u32 = 248;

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
    pub(in crate::platform) metadata: Metadata,
    spec: Spec,
    #[serde(default, deserialize_with = "null_as_empty")]
    status: DeckhouseStatus,
}

/// `virtualization.deckhouse.io`'s VirtualMachinePool.
#[derive(Debug, Deserialize)]
pub(crate) struct DeckhousePool {
    metadata: Metadata,
    spec: PoolSpec,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PoolSpec {
    virtual_machine_template: PoolTemplate,
}

#[derive(Debug, Deserialize)]
struct PoolTemplate {
    spec: Spec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    virtual_machine_class_name: Option<String>,
    os_type: Option<String>,
    run_policy: Option<String>,
    priority_class_name: Option<String>,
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

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cpu {
    cores: u32,
    core_fraction: Option<CoreFraction>,
}

#[derive(Clone, Debug, Deserialize)]
struct Memory {
    size: Quantity,
}

impl DeckhousePool {
    /// The VM of its template, under the pool's name.
    pub(crate) fn read(&self, context: &ClusterContext) -> Vm {
        let (metadata, spec) = (
            self.metadata.clone(),
            self.spec.virtual_machine_template.spec.clone(),
        );
        let vm = DeckhouseVm {
            metadata,
            spec,
            status: DeckhouseStatus::default(),
        };
        Vm {
            kind: Kind::VirtualMachinePool,
            ..vm.read(context, None)
        }
    }
}

impl DeckhouseVm {
    pub(crate) fn state(&self) -> DeckhouseState {
        let Metadata {
            name, namespace, ..
        } = self.metadata.clone();
        DeckhouseState {
            metadata: ObjectName { name, namespace },
            status: self.status.clone(),
        }
    }

    /// `running` was read from the instance that Deckhouse made for it, where that is given.
    pub(in crate::platform::kubevirt) fn read(
        &self,
        context: &ClusterContext,
        running: Option<Vm>,
    ) -> Vm {
        let needs_restart = self.status.conditions.needs_restart;
        let vm = match running {
            Some(running) if needs_restart => Vm {
                restart_pending: !running.stopped,
                live: Some(Arc::new(running.live_demands().clone())),
                demands: self.read_alone(context).demands,
                ..running
            },
            Some(running) => self.placed_by_class(context, running),
            None => self.read_alone(context),
        };
        let is_always_on = self.spec.run_policy.as_deref() == Some("AlwaysOn");
        Vm {
            manager: Some(Manager::Deckhouse),
            class: self
                .class(context)
                .ok()
                .map(|class| class.name().to_owned()),
            is_run_by_hand: self.spec.run_policy.as_deref() == Some("Manual"),
            unstoppable: is_always_on.then_some(Unstoppable::AlwaysOn),
            ..vm
        }
    }

    /// A class's selector may have changed since the instance was made, and binds the next start.
    fn placed_by_class(&self, context: &ClusterContext, mut running: Vm) -> Vm {
        if self.class(context).is_err() {
            return running;
        }
        let mut rules = self.read_alone(context).demands.placement.start.clone();
        rules.retain(|rule| {
            matches!(rule, NodeRule::Selector(..) | NodeRule::Affinity(_))
                && !running.demands.placement.start.contains(rule)
        });
        if !rules.is_empty() {
            running.live.get_or_insert(running.demands.clone());
            running.demands_mut().placement.start.extend(rules);
        }
        running
    }

    fn read_alone(&self, context: &ClusterContext) -> Vm {
        let class = self.class(context);
        let given = class.as_ref().ok().and_then(|class| class.spec().ok());
        let policies = given.map_or(&[][..], |it| &it.sizing_policies);
        let mut spec = self.instance_spec(policies);
        if !self.spec.block_device_refs.is_empty()
            && self.spec.enable_paravirtualization != Some(false)
        {
            let is_hotplugged = context.policies.release.hotplugs_every_disk();
            spec.volumes = [Volume {
                name: String::new(),
                source: VolumeSource::Other,
                is_hotplugged,
            }]
            .into();
        }
        let applied = class.and_then(|class| apply_class(class, &mut spec));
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
        self.status.add_to(demands);
        // The webhook judges only what is new or changed.
        if self.metadata.uid.is_none() && self.status.phase.is_none() {
            self.check_size(policies, demands);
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

    /// A VM that states no fraction gets that of its policy, and else whole cores.
    fn size(&self, policies: &[SizingPolicy]) -> Option<Size> {
        let cpu = self.spec.cpu.as_ref()?;
        let of_policy = crate::class::sizing::policy_for(policies, cpu.cores)
            .and_then(|it| it.default_core_fraction);
        Some(Size {
            cores: cpu.cores,
            memory: self.spec.memory.as_ref().map(|memory| memory.size),
            core_fraction: cpu
                .core_fraction
                .or(of_policy)
                .or(Some(CoreFraction::Fixed(Percent::FULL))),
            dedicated_cores: None,
        })
    }

    fn check_size(&self, policies: &[SizingPolicy], demands: &mut Demands) {
        let Some(size) = self.size(policies) else {
            return;
        };
        let sockets = match size.cores {
            ..=16 => 1,
            17..=32 => 2,
            33..=64 => 4,
            _ => 8,
        };
        if size.cores > MOST_CORES {
            demands.refuse(
                format!("Deckhouse allows at most {MOST_CORES} cores"),
                "lower spec.cpu.cores",
            );
        } else if size.cores % sockets != 0 {
            let why = format!(
                "Deckhouse spreads its cores over {sockets} sockets, and they do not divide evenly"
            );
            demands.refuse(why, format!("make spec.cpu.cores a multiple of {sockets}"));
        }
        for violation in size.violations(policies) {
            let why = format!(
                "the sizing policies of its class refuse it: {}",
                violation.message
            );
            demands.refuse(
                why,
                "give it a size that `hostcap fit` finds, or another class",
            );
        }
    }

    /// All of the instance that does not come from the class's CPU and placement.
    fn instance_spec(&self, policies: &[SizingPolicy]) -> InstanceSpec {
        let own = &self.spec;
        let mut spec = InstanceSpec {
            architecture: Some("amd64".to_owned()),
            priority_class_name: own.priority_class_name.clone(),
            node_selector: own.node_selector.clone(),
            affinity: own.affinity.clone(),
            tolerations: own.tolerations.clone(),
            topology_spread_constraints: own.topology_spread_constraints.clone(),
            networks: [Network::of_pod()].into(),
            ..InstanceSpec::default()
        };
        let domain = &mut spec.domain;
        domain.machine = Some(Machine {
            r#type: Some(
                if own.os_type.as_deref() == Some("Legacy") {
                    "pc"
                } else {
                    "q35"
                }
                .to_owned(),
            ),
        });
        domain.devices.interfaces.push(Interface {
            name: spec.networks[0].name.clone(),
            model: (own.enable_paravirtualization == Some(false)).then(|| "e1000".to_owned()),
            binding: Binding::Bridge,
        });
        let resources = &mut domain.resources;
        if let Some(cpu) = self.size(policies) {
            let percent = match cpu.core_fraction {
                Some(CoreFraction::Fixed(percent)) => percent.get(),
                // An autoscaler chooses, and may choose the least.
                _ => 1,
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
