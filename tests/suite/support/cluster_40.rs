//! The corpus's generated KubeVirt cluster of 40 Nodes and 600 VMs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde_json::{Value, json};

use super::cluster::{Cluster, NODES};
use super::{corpus, read_json, text};

const NAME: &str = "/metadata/name";

pub(crate) fn folder() -> PathBuf {
    corpus("../cases/cluster-40")
}

pub(crate) fn nodes() -> BTreeMap<String, Value> {
    by_name("nodes.json", NAME)
}

/// The objects of one of the files in `vms`, by `namespace/name`.
pub(crate) fn objects(kind: &str) -> BTreeMap<String, Value> {
    by_name(&format!("vms/{kind}.json"), NAME)
}

/// The pods, by the `namespace/name` of their instances.
pub(crate) fn launchers() -> BTreeMap<String, Value> {
    by_name("vms/pods.json", "/metadata/labels/kubevirt.io~1domain")
}

pub(crate) fn create_nodes_and_namespaces(cluster: &Cluster) {
    for (name, node) in nodes() {
        cluster.create(NODES, &node);
        cluster.drop_managed_fields(NODES, &name);
        // No controller here takes away the taint that a new Node gets.
        cluster.patch(
            NODES,
            &name,
            json!({"spec": {"taints": node["spec"]["taints"]}}),
        );
    }
    let vms = objects("vms");
    for name in BTreeSet::from_iter(vms.values().map(|vm| text(&vm["metadata"]["namespace"]))) {
        cluster.create("/api/v1/namespaces", &json!({"metadata": {"name": name}}));
    }
}

/// The objects of a List, by their namespace and the name that `name` points at.
fn by_name(file: &str, name: &str) -> BTreeMap<String, Value> {
    let items = read_json(folder().join(file))["items"].take();
    let keyed = items.as_array().unwrap().iter().map(|item| {
        let namespace = item["metadata"]["namespace"]
            .as_str()
            .map(|it| format!("{it}/"));
        (
            namespace.unwrap_or_default() + text(item.pointer(name).unwrap()),
            item.clone(),
        )
    });
    keyed.collect()
}
