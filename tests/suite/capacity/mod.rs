//! `capacity`, and the room that other commands count, on generated KubeVirt clusters.

mod assigning;
mod exhaustive;
mod live;
mod rules;

use serde_json::{Value, json};

use crate::support::instances::{instance, node_labels};
use crate::support::{Run, command, list};

const ZONE: &str = "topology.kubernetes.io/zone";
const HOSTNAME: &str = "kubernetes.io/hostname";

/// A node with room for so many units of 8 GiB, and for the overhead of that many VMs.
fn node(name: &str, units: u64, features: &[&str]) -> Value {
    let allocatable = json!({
        "cpu": "16", "memory": format!("{}Gi", 8 * units + 4), "pods": "110", "ephemeral-storage": "100Gi",
        "devices.kubevirt.io/kvm": "1k", "devices.kubevirt.io/tun": "1k", "devices.kubevirt.io/vhost-net": "1k",
    });
    let status =
        json!({"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]});
    let metadata =
        json!({"name": name, "labels": node_labels(name, &[&["aes"], features].concat())});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})
}

/// A running instance of so many units.
fn vm(name: &str, node: &str, units: u64, feature: &str) -> Value {
    let mut vm = instance(name, node, feature);
    vm["spec"]["domain"]["memory"]["guest"] = format!("{}Gi", 8 * units).into();
    vm
}

/// The VirtualMachine of an instance.
fn owner(instance: &Value) -> Value {
    let spec = json!({"runStrategy": "Always", "template": {"spec": instance["spec"]}});
    json!({"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine", "metadata": instance["metadata"], "spec": spec})
}

/// Puts a VM into a group, with a `podAffinity` or a `podAntiAffinity` to it.
fn grouped(mut vm: Value, group: &str, rule: &str, key: &str) -> Value {
    let term = json!({"labelSelector": {"matchLabels": {"group": group}}, "topologyKey": key});
    vm["metadata"]["labels"] = json!({"group": group});
    vm["spec"]["affinity"] =
        json!({rule: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    vm
}

/// `FILE` in the line stands for the objects.
fn run(objects: &[Value], line: &str) -> Run {
    let file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
    std::fs::write(&file, list(objects.to_vec()).to_string()).unwrap();
    Run::of(
        command().args(
            line.replace("FILE", file.path().to_str().unwrap())
                .split_whitespace(),
        ),
    )
}

#[track_caller]
fn capacity(objects: &[Value], flags: &str) -> Value {
    let run = run(objects, &format!("capacity FILE -o json {flags}"));
    let result = run.json();
    run.exits(i32::from(result["answer"] != "yes"));
    assert_eq!(result["ok"], result["answer"] == "yes");
    result
}
