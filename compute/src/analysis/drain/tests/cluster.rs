//! A small cluster, as the objects that its API server would give.

use std::sync::Arc;

use serde_json::{Value, from_value, json};

use crate::analysis::tests::fleet::as_node;
use crate::analysis::{CheckOptions, DrainOptions};
use crate::baseline::tests::kvm;
use crate::host::Host;
use crate::k8s::Quantity;
use crate::platform::{Definitions, Workloads};

pub(super) fn object(kind: &str, name: &str, spec: Value, status: Value) -> Value {
    let metadata = json!({"name": name, "namespace": "shop"});
    json!({"kind": kind, "metadata": metadata, "spec": spec, "status": status})
}

pub(super) fn instance(name: &str, node: &str, memory: &str) -> Value {
    let domain = json!({"cpu": {"model": "Nehalem"}, "memory": {"guest": memory}});
    let spec = json!({"evictionStrategy": "LiveMigrate", "domain": domain});
    let migratable = json!({"type": "LiveMigratable", "status": "True"});
    let status = json!({"phase": "Running", "nodeName": node, "conditions": [migratable]});
    object("VirtualMachineInstance", name, spec, status)
}

pub(super) fn web() -> Value {
    instance("web", "a", "1Gi")
}

pub(super) fn pod(app: &str, node: &str) -> Value {
    let mut pod = object("Pod", app, json!({"nodeName": node}), json!({}));
    pod["metadata"]["labels"] = json!({"app": app});
    pod
}

/// A pod of the VM `web` that requests 2Gi.
pub(super) fn launcher(node: &str) -> Value {
    let mut pod = pod("web", node);
    pod["metadata"]["annotations"] = json!({"kubevirt.io/domain": "web"});
    pod["spec"]["containers"] = json!([{"resources": {"requests": {"memory": "2Gi"}}}]);
    pod
}

pub(super) fn migration(vm: &str, status: Value) -> Value {
    object(
        "VirtualMachineInstanceMigration",
        "m",
        json!({"vmiName": vm}),
        status,
    )
}

pub(super) fn quota(entry: &str, used: &str, hard: &str) -> Value {
    let status = json!({"hard": {entry: hard}, "used": {entry: used}});
    object(
        "ResourceQuota",
        "team",
        json!({"hard": {entry: hard}}),
        status,
    )
}

pub(super) fn budget(app: &str, allowed: u8) -> Value {
    let spec = json!({"selector": {"matchLabels": {"app": app}}});
    object(
        "PodDisruptionBudget",
        app,
        spec,
        json!({"disruptionsAllowed": allowed}),
    )
}

/// Three like Nodes, `a`, `b` and `c`, with so many GiB.
pub(super) fn hosts(sizes: [u64; 3]) -> Vec<Host> {
    let record = |(name, size): (&str, u64)| {
        let mut host = kvm(name, "Nehalem", "");
        let mut node = as_node(&host, &[("machine-type.node.kubevirt.io/q35", "true")]);
        let plenty = [
            "cpu",
            "pods",
            "ephemeral-storage",
            "devices.kubevirt.io/kvm",
            "devices.kubevirt.io/tun",
            "devices.kubevirt.io/vhost-net",
        ];
        let amounts = plenty.map(|name| (name, 1 << 30)).into_iter();
        let amounts = amounts.chain([("memory", size << 30)]);
        node.allocatable = amounts
            .map(|(name, units)| (name, Quantity::from_bytes(units)))
            .collect();
        host.node = Some(Arc::new(node));
        host
    };
    ["a", "b", "c"].into_iter().zip(sizes).map(record).collect()
}

pub(super) fn workloads(objects: &[Value]) -> Workloads {
    let mut definitions = Definitions::default();
    for object in objects {
        let object = from_value(object.clone()).unwrap();
        definitions.add_manifest("test", object).unwrap();
    }
    definitions.into_workloads_and_pods().unwrap()
}

pub(super) fn plan(host: &str) -> DrainOptions {
    DrainOptions {
        hosts: vec![host.to_owned()],
        ..DrainOptions::default()
    }
}

pub(super) fn check_of(hosts: &[&str]) -> CheckOptions {
    CheckOptions {
        drain: hosts.iter().map(|name| (*name).to_owned()).collect(),
        ..CheckOptions::default()
    }
}
