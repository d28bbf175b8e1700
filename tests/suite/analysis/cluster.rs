//! The commands against a real API server.

use serde_json::json;

use super::*;
use crate::support::cluster::{CLASSES, Cluster, NODES};
use crate::support::{kubevirt, labels_of};

#[test]
#[ignore = "needs kube-apiserver, etcd and kubectl"]
fn a_live_cluster_is_planned_explained_drained_and_compared() {
    let cluster = Cluster::start();
    let live = |line: &str| cluster.hostcap(line.split(' ').chain(["--cluster"]));
    for name in ["broadwell-1", "icelake-1", "icelake-2"] {
        let mut labels = labels_of(name);
        labels["kubevirt.io/schedulable"] = "true".into();
        cluster.create_node(name, labels);
    }
    cluster.create_node("control-plane", json!({}));
    live("check").fails_with("no KubeVirt VirtualMachine CRD");
    live("explain --remove broadwell-1").exits(0);

    cluster.apply(run("crd").exits(0).stdout);
    kubevirt::install(&cluster);
    cluster.apply(live("plan -o vmclass").exits(0).stdout);
    // As another controller might have left it.
    let status =
        json!({"status": {"phase": "Ready", "availableNodes": ["broadwell-1", "icelake-1"]}});
    cluster.patch(CLASSES, "plan-intel-2/status", status);
    let account = live("explain --class plan-intel-2 -o json").exits(0).json()["classes"][0].take();
    assert_eq!(words(&account["nodes"][0]["hosts"]), "icelake-1 icelake-2");
    let differing = account["differences"].as_array().unwrap().iter();
    let differing: Vec<_> = differing
        .map(|d| format!("{} {}", words(&d["hosts"]), d["listed"]))
        .collect();
    assert_eq!(differing, ["icelake-2 false", "broadwell-1 true"]);
    let bought = live(&format!("explain --add {FLEET}/icelake-2.json -o json"))
        .exits(0)
        .json();
    assert_eq!(
        words(&named(&bought["whatIf"]["classes"], "plan-intel-2")["gained"]),
        "icelake-2-new"
    );

    cluster.apply(json!({
        "apiVersion": "kubevirt.io/v1",
        "kind": "VirtualMachineInstance",
        "metadata": {"name": "db", "namespace": "default"},
        "spec": {"evictionStrategy": "LiveMigrate", "domain": {"cpu": {"model": "host-model"}, "devices": {}}},
        "status": {"phase": "Running", "nodeName": "icelake-1"},
    }));
    live("can-migrate icelake-1 icelake-2").exits(0);
    live("check --drain icelake-1").exits(0);

    let before = cluster.save(
        &cluster
            .kubectl(["get", "nodes", "-o", "yaml"])
            .exits(0)
            .stdout,
    );
    let diff = format!("diff {} -o json", before.display());
    live(&diff).exits(0);
    cluster.patch(
        NODES,
        "icelake-2",
        json!({"metadata": {"labels": {"cpu-feature.node.kubevirt.io/md-clear": null}}}),
    );
    let drift = live(&diff).exits(1).json();
    assert_eq!(
        words(&named(&drift["classes"], "plan-intel-2")["lost"][0]["hosts"]),
        "icelake-2"
    );
    assert_eq!(
        words(&named(&drift["vms"], "default/db")["noLongerMovesTo"]),
        "icelake-2"
    );
    live("check --drain icelake-1").exits(1);
}

#[test]
#[ignore = "needs kube-apiserver, etcd and kubectl"]
fn files_beside_a_cluster_are_judged_with_its_instancetypes_and_settings() {
    let cluster = Cluster::start();
    kubevirt::install(&cluster);
    for name in ["icelake-1", "icelake-2"] {
        let mut labels = labels_of(name);
        labels["kubevirt.io/schedulable"] = "true".into();
        cluster.create_node(name, labels);
    }
    let settings = |model: &str| {
        json!({
            "apiVersion": "kubevirt.io/v1", "kind": "KubeVirt",
            "metadata": {"name": "kubevirt", "namespace": "default"},
            "spec": {"configuration": {"cpuModel": model, "evictionStrategy": "LiveMigrate"}},
        })
    };
    cluster.apply(kubevirt::instancetype("small", 1, "1Gi"));
    let devices = json!({"autoattachPodInterface": false});
    let mut vm = kubevirt::vm("web", None, json!({"domain": {"devices": devices}}));
    vm["spec"]["instancetype"] = json!({"name": "small"});
    let file = cluster.save(&vm.to_string());
    let live = |line: &str| {
        let line = format!("{line} {} --cluster", file.display());
        cluster.hostcap(line.split(' '))
    };
    for (model, code) in [("Icelake-Server-noTSX", 0), ("EPYC-Rome", 1)] {
        cluster.apply(settings(model));
        kubevirt::mark_as_deployed(&cluster);
        live("check").exits(code);
        live("can-migrate icelake-1 icelake-2 --vm").exits(code);
        let diff = live("diff --lose avx512f -o json --vms").json();
        assert_eq!(diff["vms"][0]["broken"] == true, code == 0, "{diff:#}");
        let drain = live("drain icelake-1 --on icelake-1 -o json --vms").json();
        assert_eq!(drain["ok"], code == 0, "{drain:#}");
    }
    let own = cluster.save(&settings("Westmere").to_string());
    live(&format!("check {}", own.display())).exits(0);
}
