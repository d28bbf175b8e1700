//! A cluster in memory, for tests that put several questions to the library.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::LazyLock;

use fastrand::Rng;
use hostcap_compute::Fleet;
use hostcap_compute::analysis::CheckOptions;
use hostcap_compute::analysis::{AdoptOptions, VmAdoption};
use hostcap_compute::class::VirtualMachineClass;
use hostcap_compute::class::status::{NodeIndex, status_of};
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::host::Host;
use hostcap_compute::k8s::node::Node;
use hostcap_compute::platform::Definitions;
use hostcap_compute::platform::kubevirt::{Assignment, Refusal, Running, VirtualMachine};
use hostcap_compute::vm::{Answer, Finding, Vm};
use hostcap_probe::capture::Reader;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::support::{FLEET, repository};

pub(super) static CAPTURES: LazyLock<Vec<Host>> = LazyLock::new(|| {
    let reader = Reader::new(Catalog::builtin());
    reader.records(&[repository().join(FLEET)]).hosts
});

pub(super) fn read<T: DeserializeOwned>(object: &Value) -> T {
    serde_json::from_value(object.clone()).unwrap()
}

/// The Node that a host becomes under KubeVirt.
pub(super) fn node_of(host: &Host) -> Value {
    let node = Node::joining(host, true);
    let has = &node.allocatable;
    let mut allocatable =
        json!({"cpu": has.cpu, "memory": has.memory, "pods": "110", "ephemeral-storage": "100Gi"});
    has.iter()
        .for_each(|(name, amount)| allocatable[name] = json!(amount));
    for device in ["kvm", "tun", "vhost-net"] {
        allocatable[format!("devices.kubevirt.io/{device}")] = json!("1k");
    }
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": host.name, "labels": node.labels.to_map()},
        "status": {"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// The Node of a host of the fixture fleet.
pub(super) fn node(name: &str) -> Value {
    node_of(CAPTURES.iter().find(|host| host.name == name).unwrap())
}

/// The launcher pod of an instance, with this node selector.
pub(super) fn launcher(instance: &Value, selector: Value) -> Value {
    let name = instance["metadata"]["name"].as_str().unwrap();
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "name": format!("virt-launcher-{name}"), "namespace": "default",
            "labels": {"kubevirt.io": "virt-launcher"}, "annotations": {"kubevirt.io/domain": name},
        },
        "spec": {
            "nodeName": instance["status"]["nodeName"], "nodeSelector": selector,
            "containers": [{"name": "compute", "image": "none"}],
        },
    })
}

/// A VM's template with the pod network attached so that it can migrate.
pub(super) fn migratable(mut template: Value) -> Value {
    template["domain"]["devices"]["interfaces"] = json!([{"name": "pod", "masquerade": {}}]);
    template["networks"] = json!([{"name": "pod", "pod": {}}]);
    template
}

pub(super) fn definitions<'o>(objects: impl IntoIterator<Item = &'o Value>) -> Definitions {
    let mut definitions = Definitions::default();
    for object in objects {
        assert!(definitions.add_manifest("test", read(object)).unwrap());
    }
    definitions
}

pub(super) struct World {
    pub(super) hosts: Vec<Host>,
    /// Instancetypes, preferences, instances and pods.
    pub(super) objects: Vec<Value>,
}

/// What the webhook makes of a VM.
pub(super) struct Admitted {
    pub(super) manifest: Value,
    pub(super) warnings: String,
}

impl World {
    pub(super) fn of(nodes: impl IntoIterator<Item = Value>) -> Self {
        let hosts = nodes
            .into_iter()
            .map(|node| read::<Node>(&node).into_host());
        Self {
            hosts: hosts.collect(),
            objects: Vec::new(),
        }
    }

    pub(super) fn fleet(&self) -> Fleet<'_> {
        Fleet::new(&self.hosts)
    }

    /// The class with the status that the controller would give it.
    pub(super) fn class(&self, class: &Value) -> VirtualMachineClass {
        let (mut class, index): (VirtualMachineClass, NodeIndex) =
            (read(class), self.hosts.iter().collect());
        class.status = Some(status_of(&class, &index, Catalog::builtin(), ""));
        class
    }

    /// The steps of the webhook, without its server.
    pub(super) fn admit(
        &self,
        manifest: &Value,
        old: Option<&Value>,
        class: Option<&VirtualMachineClass>,
    ) -> Result<Admitted, Refusal> {
        let (known, fleet) = (definitions(&self.objects), self.fleet());
        let (vm, old): (VirtualMachine, Option<VirtualMachine>) = (read(manifest), old.map(read));
        let instance = known
            .instances
            .iter()
            .find(|i| i.metadata.name == vm.metadata.name);
        let assignment = Assignment::new(&vm, &known.context, Catalog::builtin())
            .replacing(old.as_ref())
            .running(instance.is_some());
        let edit = class.map_or_else(|| assignment.release(), |class| assignment.put(Ok(class)))?;
        let mut warnings = edit.all_warnings();
        if let Some((old, instance)) = old.filter(|old| edit.vm.may_disturb(old)).zip(instance) {
            let running = Running::new(instance, &known.pods);
            let fleet = fleet.clone().with_pods(&known.pods);
            warnings.extend(fleet.review_update(&known.context, &edit.vm, &old, running)?);
        }
        warnings.extend(fleet.review_start(&known.context, &edit.vm, class));
        let mut manifest = manifest.clone();
        edit.apply_to(&mut manifest);
        assert_eq!(
            read::<VirtualMachine>(&manifest),
            edit.vm,
            "the edit of the typed VM"
        );
        let warnings = warnings
            .iter()
            .map(Finding::with_remedy)
            .collect::<Vec<_>>()
            .join("\n");
        Ok(Admitted { manifest, warnings })
    }

    /// What the webhook said of the running instance's move.
    pub(super) fn move_answer(update: &Result<Admitted, Refusal>) -> Answer {
        match update.as_ref().map(|it| &it.warnings) {
            Ok(warnings) if warnings.contains("still has no migration target") => Answer::No,
            Ok(warnings) if warnings.contains("keeps a migration target") => Answer::Unknown,
            Ok(_) => Answer::Yes,
            Err(_) => Answer::No,
        }
    }

    pub(super) fn adopt(&self, vm: &Value, classes: &[VirtualMachineClass]) -> VmAdoption {
        let known = definitions(self.objects.iter().chain([vm]));
        let plan = self
            .fleet()
            .adopt(&known.kubevirt_vms(), classes, &AdoptOptions::default());
        plan.vms.into_iter().next().unwrap()
    }

    /// A VM or an instance alone, as `check` reads it beside the world's other objects.
    pub(super) fn vm(&self, object: &Value) -> Vec<Vm> {
        let others = self
            .objects
            .iter()
            .filter(|o| o["kind"] != "VirtualMachineInstance");
        definitions(others.chain([object]))
            .into_workloads()
            .unwrap()
    }

    /// What `check` says of a VM's start, and of an instance's move.
    pub(super) fn check(&self, object: &Value) -> (Answer, Option<Answer>) {
        let vms = self.vm(object);
        let check = self.fleet().check(&vms, &CheckOptions::default()).unwrap();
        (check.vms[0].can_start, check.vms[0].can_move)
    }
}

/// The instance once KubeVirt has handed it the VM's placement.
pub(super) fn placed_like(instance: &Value, vm: &Value) -> Value {
    let mut instance = instance.clone();
    for field in ["nodeSelector", "affinity", "tolerations"] {
        instance["spec"][field] = vm["spec"]["template"]["spec"][field].clone();
    }
    instance
}

pub(super) fn pick<T: Clone>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())].clone()
}

/// What the cases of a property reached, so that it cannot hold for want of any.
#[derive(Default)]
pub(super) struct Seen(BTreeSet<String>);

impl Seen {
    pub(super) fn add(&mut self, what: impl Debug) {
        self.0.insert(format!("{what:?}"));
    }

    #[track_caller]
    pub(super) fn expect(&self, what: impl Debug) {
        let what = format!("{what:?}");
        assert!(self.0.contains(&what), "no case was {what}: {:?}", self.0);
    }
}
