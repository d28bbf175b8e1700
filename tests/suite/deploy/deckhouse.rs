//! The chart's defaults on a cluster whose classes are Deckhouse's, applied with no Helm lookup.

use serde_json::{Value, json};

use crate::support::Run;
use crate::support::cluster::{CRD, CRDS, Cluster};
use crate::support::installed::Installed;
use crate::support::wait::{eventually, eventually_eq};

const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

#[test]
#[ignore = "needs kube-apiserver and Helm"]
fn deckhouses_classes_are_never_blocked_and_ours_fail_closed() {
    let cluster = Installed::by_hand(Cluster::start());
    cluster.apply(deckhouses_crd());
    eventually_eq(|| write_classes(&cluster, "first"), "");
    let theirs = cluster.get(CRDS, CRD)["spec"].take();

    // The manifest's Service has no pod, and nothing listens at the template's address yet.
    let manifest = ["apply", "--server-side", "-f", "deploy/hostcap.yaml"];
    cluster.kubectl(manifest).exits(0);
    assert_eq!(rules(&cluster), Value::Null);
    assert_eq!(write_classes(&cluster, "manifest"), "");
    apply_template(&cluster);
    assert_eq!(write_classes(&cluster, "template"), "");
    let controller = cluster.controller().with(&["--shutdown-delay=0"]);
    controller.run().fails_with("heritage=deckhouse");
    assert_eq!(rules(&cluster), Value::Null);
    assert_eq!(write_classes(&cluster, "refused"), "");
    assert_eq!(cluster.get(CRDS, CRD)["spec"], theirs);

    // With a CRD of our own the rule comes, and outlives both the replica and another apply.
    cluster.kubectl(["delete", "crd", CRD]).exits(0);
    drop(controller.start());
    apply_template(&cluster);
    eventually("our classes fail closed", || {
        let class = class("v1alpha3", "ours", "a");
        (cluster.try_apply(class).stderr).contains("classes.hostcap.io")
    });

    // Deckhouse takes the CRD over: first while no replica runs, then under a running one.
    let set_heritage = |owner: Option<&str>| {
        let patch = json!({"metadata": {"labels": {"heritage": owner}}});
        cluster.patch(CRDS, CRD, patch);
    };
    set_heritage(Some("deckhouse"));
    controller.run().fails_with("heritage=deckhouse");
    assert_eq!(rules(&cluster), Value::Null);
    set_heritage(None);
    let _running = controller.start();
    assert!(rules(&cluster).is_array());
    set_heritage(Some("deckhouse"));
    eventually_eq(|| rules(&cluster), Value::Null);
}

/// Deckhouse's labels and versions, with any spec allowed.
fn deckhouses_crd() -> Value {
    let version = |name: &str| {
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        json!({"name": name, "served": true, "storage": name == "v1alpha2", "schema": {"openAPIV3Schema": schema}})
    };
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": CRD, "labels": {"heritage": "deckhouse", "module": "virtualization"}},
        "spec": {
            "group": "virtualization.deckhouse.io",
            "scope": "Cluster",
            "names": {"kind": "VirtualMachineClass", "plural": "virtualmachineclasses"},
            "versions": [version("v1alpha2"), version("v1alpha3")],
        },
    })
}

fn class(version: &str, name: &str, zone: &str) -> Value {
    json!({
        "apiVersion": format!("virtualization.deckhouse.io/{version}"),
        "kind": "VirtualMachineClass",
        "metadata": {"name": format!("{name}-{version}")},
        "spec": {"cpu": {"type": "Host"}, "nodeSelector": {"matchLabels": {"zone": zone}}},
    })
}

/// Creates and then edits a class in each version, and returns what the server had against that.
fn write_classes(cluster: &Cluster, name: &str) -> String {
    let writes = ["v1alpha2", "v1alpha3"].map(|v| ["a", "b"].map(|zone| class(v, name, zone)));
    let errors = writes.iter().flatten().map(|c| cluster.try_apply(c).stderr);
    errors.collect()
}

fn rules(cluster: &Cluster) -> Value {
    let mut webhook = cluster.get(WEBHOOKS, "hostcap-webhooks")["webhooks"][0].take();
    assert_eq!(webhook["name"], "classes.hostcap.io");
    webhook["rules"].take()
}

/// The default values, but for webhooks on loopback.
fn apply_template(cluster: &Installed) {
    let url = format!("--set=webhooks.url=https://{}", cluster.webhooks);
    let template = ["template", "hostcap", "deploy/chart", "--no-hooks", &url];
    let file = cluster.save(&Run::of(cluster.helm().args(template)).exits(0).stdout);
    let apply = ["apply", "--server-side", "-f", file.to_str().unwrap()];
    cluster.kubectl(apply).exits(0);
}
