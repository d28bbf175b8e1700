//! Kubernetes as it is run: admission, a VM's companions, releases and distributions, and the client.

mod admission;
mod client;
mod companions;
mod corpus;
mod deckhouse;
mod referees;
mod releases;

use serde_json::{Value, json};

use crate::support::instances::{instance, launcher, node_labels};
use crate::support::{Run, command, list};

/// A generated cluster of the nodes `a` and `b`. The VM `default/web` of 8 GiB runs on `a`.
#[derive(Clone)]
struct World {
    objects: Vec<Value>,
}

impl World {
    fn new() -> Self {
        let web = instance("web", "a", "aes");
        let kubevirt = object(
            "KubeVirt",
            "kubevirt",
            json!({"status": {"observedKubeVirtVersion": "v1.9.0"}}),
        );
        let objects = vec![node("a"), node("b"), kubevirt, launcher_of(&web), web];
        Self { objects }
    }

    fn with(mut self, object: Value) -> Self {
        self.objects.push(object);
        self
    }

    /// Adds another running VM.
    fn with_vm(self, name: &str, node: &str) -> Self {
        let vm = instance(name, node, "aes");
        self.with(launcher_of(&vm)).with(vm)
    }

    fn without(mut self, kind: &str) -> Self {
        self.objects.retain(|it| it["kind"] != kind);
        self
    }

    /// Merges `changes` into the object of this name.
    fn edit(mut self, name: &str, changes: Value) -> Self {
        let found = self
            .objects
            .iter_mut()
            .find(|it| it["metadata"]["name"] == name);
        merge(found.unwrap(), changes);
        self
    }

    fn spec(self, changes: Value) -> Self {
        self.edit("web", json!({"spec": changes}))
    }

    fn pod(self, changes: Value) -> Self {
        self.edit("virt-launcher-web", changes)
    }

    fn configured(self, configuration: Value) -> Self {
        self.edit(
            "kubevirt",
            json!({"spec": {"configuration": configuration}}),
        )
    }

    fn release(self, version: &str) -> Self {
        self.edit(
            "kubevirt",
            json!({"status": {"observedKubeVirtVersion": version}}),
        )
    }

    fn labelled(self, node: &str, labels: Value) -> Self {
        self.edit(node, json!({"metadata": {"labels": labels}}))
    }

    fn offering(self, node: &str, allocatable: Value) -> Self {
        self.edit(node, json!({"status": {"allocatable": allocatable}}))
    }

    /// The same cluster, in which `web` is a VirtualMachine that has never run.
    fn stopped(self) -> Self {
        let instance = self
            .objects
            .iter()
            .find(|it| it["kind"] == "VirtualMachineInstance")
            .unwrap();
        let spec = json!({"runStrategy": "Halted", "template": {"spec": instance["spec"]}});
        let vm = object(
            "VirtualMachine",
            "web",
            json!({"apiVersion": "kubevirt.io/v1", "spec": spec}),
        );
        self.without("VirtualMachineInstance")
            .without("Pod")
            .with(vm)
    }

    /// Gives `web` a VirtualMachine, whose template differs from the instance by `changes`.
    fn owned(self, changes: Value) -> Self {
        let mut vm = self.clone().stopped().objects.pop().unwrap();
        merge(
            &mut vm,
            json!({"spec": {"runStrategy": "Always", "template": {"spec": changes}}}),
        );
        self.with(vm)
    }

    /// `FILE` in the line stands for the cluster's objects.
    fn run(&self, line: &str) -> Run {
        let file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
        std::fs::write(&file, list(self.objects.clone()).to_string()).unwrap();
        let line = line.replace("FILE", file.path().to_str().unwrap());
        Run::of(command().args(line.split(' ')))
    }

    /// What `check` says of `web`.
    #[track_caller]
    fn checked(&self, flags: &str) -> Value {
        self.run(format!("check FILE --name web -o json {flags}").trim())
            .json()["vms"][0]
            .take()
    }

    /// Asserts the answer to a drain of `a`, and that the plan has these words.
    #[track_caller]
    fn drains(&self, answer: &str, words: &str) {
        self.drains_with("", answer, words);
    }

    #[track_caller]
    fn drains_with(&self, flags: &str, answer: &str, words: &str) {
        let run = self.run(format!("drain a --nodes FILE -o json {flags}").trim());
        assert_eq!(run.json()["answer"], answer, "{}", run.stdout);
        assert!(run.stdout.contains(words), "no {words:?} in {}", run.stdout);
    }
}

/// Null removes a field.
fn merge(base: &mut Value, changes: Value) {
    match (base, changes) {
        (Value::Object(fields), Value::Object(changes)) => {
            for (key, change) in changes {
                match change {
                    Value::Null => drop(fields.remove(&key)),
                    change => merge(fields.entry(key).or_insert(Value::Null), change),
                }
            }
        }
        (base, changes) => *base = changes,
    }
}

fn object(kind: &str, name: &str, rest: Value) -> Value {
    let mut object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": "default"}});
    merge(&mut object, rest);
    object
}

fn node(name: &str) -> Value {
    let status = json!({
        "allocatable": {"cpu": "16", "memory": "64Gi", "pods": "110"},
        "conditions": [{"type": "Ready", "status": "True"}],
    });
    object(
        "Node",
        name,
        json!({"metadata": {"labels": node_labels(name, &["aes"])}, "status": status}),
    )
}

fn launcher_of(instance: &Value) -> Value {
    let mut pod = object("Pod", "", launcher(instance));
    merge(
        &mut pod,
        json!({"metadata": {"labels": {"kubevirt.io/created-by": null}}}),
    );
    pod
}

fn namespace(metadata: Value) -> Value {
    object("Namespace", "default", json!({"metadata": metadata}))
}

/// A bound claim and its volume, whose spec has the fields of `volume` too.
fn claim(name: &str, mode: &str, volume: Value) -> [Value; 2] {
    let spec = json!({"accessModes": [mode], "volumeName": format!("pv-{name}")});
    [
        object(
            "PersistentVolumeClaim",
            name,
            json!({"metadata": {"uid": format!("uid-{name}")}, "spec": spec}),
        ),
        object(
            "PersistentVolume",
            &format!("pv-{name}"),
            json!({"spec": volume}),
        ),
    ]
}

/// The spec of a volume that only one node reaches.
fn local_to(node: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}})
}

fn mounts(claims: &[&str]) -> Value {
    claims
        .iter()
        .map(|it| json!({"name": it, "persistentVolumeClaim": {"claimName": it}}))
        .collect()
}

fn quota(hard: Value, used: Value) -> Value {
    object(
        "ResourceQuota",
        "team",
        json!({"spec": {"hard": hard}, "status": {"hard": hard, "used": used}}),
    )
}
