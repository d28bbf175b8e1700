//! Stand-ins for KubeVirt's CRDs. They keep any field, and no controller acts on them.

use serde_json::{Value, json};

use super::cluster::Cluster;

pub(crate) const VMS: &str = "/apis/kubevirt.io/v1/namespaces/default/virtualmachines";
pub(crate) const INSTANCES: &str =
    "/apis/kubevirt.io/v1/namespaces/default/virtualmachineinstances";

pub(crate) fn install(cluster: &Cluster) {
    let kinds = ["VirtualMachine", "VirtualMachineInstance"];
    install_stand_ins(cluster, "kubevirt.io", "v1", &kinds);
}

pub(crate) fn install_stand_ins(cluster: &Cluster, group: &str, version: &str, kinds: &[&str]) {
    let crds = kinds.iter().map(|kind| {
        let plural = format!("{}s", kind.to_lowercase());
        let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let parts = json!({"spec": anything, "status": anything});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{
                    "name": version, "served": true, "storage": true,
                    "schema": {"openAPIV3Schema": {"type": "object", "properties": parts}},
                }],
            },
        })
    });
    cluster.apply(super::list(crds));
    let wait = ["wait", "--for=condition=Established", "crd", "--all"];
    cluster.kubectl(wait).exits(0);
}

/// `template` is `spec.template.spec`.
pub(crate) fn vm(name: &str, class: Option<&str>, template: Value) -> Value {
    let mut vm = json!({
        "apiVersion": "kubevirt.io/v1",
        "kind": "VirtualMachine",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"runStrategy": "Always", "template": {"spec": template}},
    });
    if let Some(class) = class {
        vm["metadata"]["labels"] = json!({"hostcap.io/class": class});
    }
    vm
}

/// The instance that KubeVirt would start for the VM as it is now.
pub(crate) fn instance(vm: &Value, node: &str) -> Value {
    json!({
        "apiVersion": "kubevirt.io/v1",
        "kind": "VirtualMachineInstance",
        "metadata": {"name": vm["metadata"]["name"], "namespace": vm["metadata"]["namespace"]},
        "spec": vm["spec"]["template"]["spec"],
        "status": {"phase": "Running", "nodeName": node},
    })
}
