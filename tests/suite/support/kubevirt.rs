//! KubeVirt's CRDs: the real ones where the corpus is present, and otherwise stand-ins that keep
//! any field. No controller acts on either.

use std::process::Command;

use serde_json::{Value, json};

use super::Run;
use super::cluster::Cluster;

pub(crate) const VMS: &str = "/apis/kubevirt.io/v1/namespaces/default/virtualmachines";
pub(crate) const INSTANCES: &str =
    "/apis/kubevirt.io/v1/namespaces/default/virtualmachineinstances";

const KINDS: [(&str, &str, &[&str]); 2] = [
    (
        "kubevirt.io",
        "v1",
        &[
            "KubeVirt",
            "VirtualMachine",
            "VirtualMachineInstance",
            "VirtualMachineInstanceMigration",
        ],
    ),
    (
        "instancetype.kubevirt.io",
        "v1beta1",
        &[
            "VirtualMachineClusterInstancetype",
            "VirtualMachineClusterPreference",
            "VirtualMachineInstancetype",
            "VirtualMachinePreference",
        ],
    ),
];

pub(crate) fn install(cluster: &Cluster) {
    let has_corpus = std::env::var_os("HOSTCAP_CORPUS").is_some();
    let crds = KINDS.iter().flat_map(|(group, version, kinds)| {
        kinds.iter().map(move |kind| {
            if has_corpus {
                real_crd(group, kind)
            } else {
                stand_in(group, version, kind)
            }
        })
    });
    establish(cluster, crds);
}

pub(crate) fn install_stand_ins(cluster: &Cluster, group: &str, version: &str, kinds: &[&str]) {
    establish(
        cluster,
        kinds.iter().map(|kind| stand_in(group, version, kind)),
    );
}

fn establish(cluster: &Cluster, crds: impl Iterator<Item = Value>) {
    cluster.apply(super::list(crds));
    let wait = [
        "wait",
        "--for=condition=Established",
        "--timeout=120s",
        "crd",
        "--all",
    ];
    cluster.kubectl(wait).exits(0);
}

pub(crate) fn plural(kind: &str) -> String {
    let ending = if kind.ends_with('s') { "es" } else { "s" };
    kind.to_lowercase() + ending
}

fn real_crd(group: &str, kind: &str) -> Value {
    let file = super::corpus(&format!("kubevirt-crds/{}.{group}.json.gz", plural(kind)));
    Run::of(Command::new("gzip").arg("-dc").arg(file))
        .exits(0)
        .json()
}

fn stand_in(group: &str, version: &str, kind: &str) -> Value {
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let parts = json!({"spec": anything, "status": anything});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{group}", plural(kind))},
        "spec": {
            "group": group,
            "scope": if kind.contains("Cluster") || kind.ends_with("Class") { "Cluster" } else { "Namespaced" },
            "names": {"kind": kind, "plural": plural(kind)},
            "versions": [{
                "name": version, "served": true, "storage": true,
                "schema": {"openAPIV3Schema": {"type": "object", "properties": parts}},
            }],
        },
    })
}

/// `template` is `spec.template.spec`. It gets the `domain.devices` that the real CRD requires.
pub(crate) fn vm(name: &str, class: Option<&str>, mut template: Value) -> Value {
    if template["domain"]["devices"].is_null() {
        template["domain"]["devices"] = json!({});
    }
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

/// A VirtualMachineClusterInstancetype of this size.
pub(crate) fn instancetype(name: &str, cpus: u32, memory: &str) -> Value {
    json!({
        "apiVersion": "instancetype.kubevirt.io/v1beta1",
        "kind": "VirtualMachineClusterInstancetype",
        "metadata": {"name": name},
        "spec": {"cpu": {"guest": cpus}, "memory": {"guest": memory}},
    })
}

/// KubeVirt ignores its own object until its operator has taken that up.
pub(crate) fn mark_as_deployed(cluster: &Cluster) {
    let kubevirts = "/apis/kubevirt.io/v1/namespaces/default/kubevirts";
    set_status(cluster, kubevirts, "kubevirt", json!({"phase": "Deployed"}));
}

/// A real CRD may have a status subresource, and a stand-in has none.
pub(crate) fn set_status(cluster: &Cluster, collection: &str, name: &str, status: Value) {
    let patch = json!({"status": status});
    if cluster
        .try_patch(collection, &format!("{name}/status"), patch.clone())
        .is_err()
    {
        cluster.patch(collection, name, patch);
    }
}

/// An object of KubeVirt's, or a Node or a pod, in the spelling that Deckhouse stores.
pub(crate) fn as_in_deckhouse(object: &Value) -> Value {
    let spellings = [
        (".node.kubevirt.io/", ".node.virtualization.deckhouse.io/"),
        (
            "\"kubevirt.io/v1",
            "\"internal.virtualization.deckhouse.io/v1",
        ),
        (
            "\"kubevirt.io",
            "\"kubevirt.internal.virtualization.deckhouse.io",
        ),
        (
            "\"VirtualMachineInstance",
            "\"InternalVirtualizationVirtualMachineInstance",
        ),
    ];
    let text = spellings
        .iter()
        .fold(object.to_string(), |text, (from, to)| {
            text.replace(from, to)
        });
    serde_json::from_str(&text).unwrap()
}
