//! Generated KubeVirt nodes and running instances, with the launcher pods that KubeVirt would make.

use serde_json::{Value, json};

use super::cluster::{Cluster, NODES};
use super::kubevirt::INSTANCES;
use super::text;

pub(crate) const PODS: &str = "/api/v1/namespaces/default/pods";

/// The labels of a KubeVirt node whose CPU is a Nehalem with these features too.
pub(crate) fn node_labels(name: &str, features: &[&str]) -> Value {
    let mut labels = json!({
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/hostname": name,
        "kubevirt.io/schedulable": "true",
        "cpu-model.node.kubevirt.io/Nehalem": "true",
        "cpu-model-migration.node.kubevirt.io/Nehalem": "true",
        "cpu-vendor.node.kubevirt.io/Intel": "true",
        "host-model-cpu.node.kubevirt.io/Nehalem": "true",
        "machine-type.node.kubevirt.io/q35": "true",
    });
    let nehalem = ["cx16", "lahf_lm", "popcnt", "sse4.1", "sse4.2", "ssse3"];
    for feature in nehalem.iter().chain(features) {
        labels[format!("cpu-feature.node.kubevirt.io/{feature}")] = json!("true");
    }
    labels
}

/// Creates a ready node with 64 GiB and KubeVirt's devices.
pub(crate) fn create_node(cluster: &Cluster, name: &str, labels: Value) {
    let resources = json!({
        "cpu": "16", "memory": "64Gi", "pods": "110", "ephemeral-storage": "100Gi",
        "devices.kubevirt.io/kvm": "1k", "devices.kubevirt.io/tun": "1k",
        "devices.kubevirt.io/vhost-net": "1k",
    });
    let status = json!({
        "capacity": resources,
        "allocatable": resources,
        "conditions": [{"type": "Ready", "status": "True"}],
        "nodeInfo": {"architecture": "amd64"},
    });
    let metadata = json!({"name": name, "labels": labels});
    cluster.create(NODES, &json!({"metadata": metadata, "status": status}));
}

/// A running, migratable Nehalem guest of 8 GiB that also requires `feature`.
pub(crate) fn instance(name: &str, node: &str, feature: &str) -> Value {
    json!({
        "apiVersion": "kubevirt.io/v1",
        "kind": "VirtualMachineInstance",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {
            "architecture": "amd64",
            "evictionStrategy": "LiveMigrate",
            "domain": {
                "cpu": {"cores": 1, "model": "Nehalem", "features": [{"name": feature, "policy": "require"}]},
                "memory": {"guest": "8Gi"},
                "machine": {"type": "q35"},
                "devices": {"interfaces": [{"name": "default", "masquerade": {}}]},
            },
            "networks": [{"name": "default", "pod": {}}],
        },
        "status": {
            "phase": "Running",
            "nodeName": node,
            "machine": {"type": "q35"},
            "conditions": [{"type": "LiveMigratable", "status": "True"}],
        },
    })
}

/// The launcher pod of a stored instance.
pub(crate) fn launcher(instance: &Value) -> Value {
    let (name, uid) = (&instance["metadata"]["name"], &instance["metadata"]["uid"]);
    let feature = instance["spec"]["domain"]["cpu"]["features"][0]["name"].as_str();
    let mut pod = pod(
        &format!("virt-launcher-{}", name.as_str().unwrap()),
        instance["status"]["nodeName"].as_str().unwrap(),
        "8460Mi",
    );
    pod["metadata"]["labels"] = json!({"kubevirt.io": "virt-launcher", "kubevirt.io/created-by": uid, "vm.kubevirt.io/name": name});
    pod["metadata"]["annotations"] = json!({"kubevirt.io/domain": name});
    pod["spec"]["nodeSelector"] = json!({
        "kubernetes.io/arch": "amd64",
        "kubevirt.io/schedulable": "true",
        "cpu-model.node.kubevirt.io/Nehalem": "true",
        "machine-type.node.kubevirt.io/q35": "true",
        format!("cpu-feature.node.kubevirt.io/{}", feature.unwrap()): "true",
    });
    pod
}

/// What KubeVirt makes the pod of a `host-model` guest select, once it has left `first`.
pub(crate) fn host_model_selector(first: &Value) -> Value {
    let labels = first["metadata"]["labels"].as_object().unwrap().keys();
    let copied = labels.filter_map(|key| match key.split_once(".node.kubevirt.io/")? {
        ("host-model-cpu", name) => Some(format!("cpu-model-migration.node.kubevirt.io/{name}")),
        ("host-model-required-features", name) => {
            Some(format!("cpu-feature.node.kubevirt.io/{name}"))
        }
        _ => None,
    });
    copied.map(|key| (key, "true")).collect()
}

/// The pod that KubeVirt makes for a migration with this `addedNodeSelector`. A `host-model` guest's
/// pod selects the CPU of its `first` node.
pub(crate) fn target_pod(
    source: &Value,
    first: Option<&Value>,
    added: &Value,
    name: &str,
) -> Value {
    let mut pod = source.clone();
    pod["metadata"]["name"] = json!(name);
    pod["spec"]["nodeName"].take();
    let selector = pod["spec"]["nodeSelector"].as_object_mut().unwrap();
    let has_moved = selector
        .keys()
        .any(|key| key.starts_with("cpu-model-migration"));
    let of_cpu = first.filter(|_| !has_moved).map(host_model_selector);
    for more in of_cpu.iter().chain([added]) {
        selector.extend(more.as_object().cloned().unwrap_or_default());
    }
    pod
}

/// Any pod that takes memory on a node.
pub(crate) fn pod(name: &str, node: &str, memory: &str) -> Value {
    let resources = json!({"requests": {"cpu": "100m", "memory": memory}});
    let container = json!({"name": "compute", "image": "none", "resources": resources});
    json!({"metadata": {"name": name}, "spec": {"nodeName": node, "containers": [container]}})
}

/// Creates an instance and its launcher pod, and returns the instance.
pub(crate) fn run(cluster: &Cluster, instance: &Value) -> Value {
    let stored = cluster.create(INSTANCES, instance);
    let pod = cluster.create(PODS, &launcher(&stored));
    let status = format!("{}/status", pod["metadata"]["name"].as_str().unwrap());
    cluster.patch(PODS, &status, json!({"status": {"phase": "Running"}}));
    stored
}

/// The collection that a pod belongs to.
pub(crate) fn pods_beside(pod: &Value) -> String {
    let namespace = pod["metadata"]["namespace"].as_str().unwrap_or("default");
    format!("/api/v1/namespaces/{namespace}/pods")
}

/// Deletes a pod at once: no kubelet would end its grace period.
pub(crate) fn remove_pod(cluster: &Cluster, pod: &Value) {
    let (pods, name) = (pods_beside(pod), text(&pod["metadata"]["name"]));
    let path = format!("{pods}/{name}?gracePeriodSeconds=0");
    cluster.try_send("DELETE", &path, &Value::Null).unwrap();
}

/// As [`remove_pod`], in the default namespace.
pub(crate) fn delete_pod(cluster: &Cluster, name: &str) {
    remove_pod(cluster, &json!({"metadata": {"name": name}}));
}

/// The gauge of a VM's migration targets.
pub(crate) fn targets_series(vm: &str) -> String {
    format!("hostcap_vm_migration_targets{{namespace=\"default\",name=\"{vm}\"}}")
}
