//! Start-up, settling, odd objects, size and deletion.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{FROZEN, available, await_condition, await_event, await_nodes, class, status, writes};
use crate::support::cluster::{CLASSES, CRD, CRDS, Cluster, NODES};
use crate::support::installed::Installed;
use crate::support::wait::{eventually, eventually_eq};
use crate::support::{kubevirt, names};

const SETTLE: Duration = Duration::from_secs(2);

fn labels(features: &[&str]) -> Value {
    let features = features
        .iter()
        .map(|f| format!("cpu-feature.node.kubevirt.io/{f}"));
    let keys = features.chain(["cpu-model.node.kubevirt.io/Nehalem".to_owned()]);
    keys.map(|key| (key, "true")).collect()
}

fn nehalem(name: &str) -> Value {
    class(name, json!({"cpu": {"type": "Model", "model": "Nehalem"}}))
}

#[test]
#[ignore = "needs etcd, kube-apiserver, kubectl and Helm"]
fn a_class_is_kept_true_from_start_up_to_deletion() {
    let cluster = Cluster::start();
    start_up_refuses_a_missing_or_foreign_crd(&cluster);
    let cluster = Installed::on(cluster, &["controller.settle=2s", "webhooks.enabled=false"]);
    let _controller = cluster.controller().start();
    discovery_waits_for_nodes_and_then_settles(&cluster);
    odd_objects_affect_only_themselves(&cluster);
    deletion_waits_for_both_kinds_of_vm(&cluster);
    a_burst_is_coalesced_and_a_long_list_is_cut(&cluster);
}

fn start_up_refuses_a_missing_or_foreign_crd(cluster: &Cluster) {
    for command in [&["controller"][..], &["class", "--cluster"]] {
        cluster
            .hostcap(command)
            .fails_with("hostcap crd | kubectl apply");
    }
    cluster.apply(cluster.hostcap(["crd"]).exits(0).stdout);
    let heritage = |owner| json!({"metadata": {"labels": {"heritage": owner}}});
    cluster.patch(CRDS, CRD, heritage(Some("deckhouse")));
    cluster.hostcap(["controller"]).fails_with("--force");
    let forced = cluster.spawn(["controller", "--force"]);
    forced.wait_for_log("the caches are complete");
    cluster.patch(CRDS, CRD, heritage(None));
}

fn discovery_waits_for_nodes_and_then_settles(cluster: &Cluster) {
    cluster.create_node("rich", labels(&["aes", "avx", "popcnt"]));
    cluster.create_node("joining", json!({"hostcap.io/kvm": "true"}));
    cluster.create(
        CLASSES,
        &class("found", json!({"cpu": {"type": "Discovery"}})),
    );
    await_condition(cluster, "found", "Discovered", "labelled on joining");
    assert_eq!(status(cluster, "found")["phase"], "Pending");
    assert!(cluster.get(CLASSES, "found")["metadata"]["annotations"][FROZEN].is_null());

    let labelled = Instant::now();
    let poorer = labels(&["aes", "popcnt"]);
    cluster.patch(NODES, "joining", json!({"metadata": {"labels": poorer}}));
    await_condition(cluster, "found", "Discovered", "stayed the same for 2s");
    await_condition(cluster, "found", "Discovered", "True");
    assert!(labelled.elapsed() >= SETTLE);
    let enabled = &status(cluster, "found")["cpuFeatures"]["enabled"];
    assert_eq!(*enabled, json!(["aes", "popcnt"]));
    await_event(
        cluster,
        "found",
        "Discovered",
        "2 features on model Nehalem",
    );
}

fn odd_objects_affect_only_themselves(cluster: &Cluster) {
    let selector = json!({"matchExpressions": [{"key": "zone", "operator": "Near"}]});
    let mut bad_selector = nehalem("bad-selector");
    bad_selector["spec"]["nodeSelector"] = selector;
    let mut bad_record = class("bad-record", json!({"cpu": {"type": "Discovery"}}));
    bad_record["metadata"]["annotations"] = json!({FROZEN: "{"});
    for class in [bad_selector, bad_record, nehalem("good")] {
        cluster.create(CLASSES, &class);
    }
    let nonsense = json!({
        "cpu-feature.node.kubevirt.io/aes": "maybe",
        "cpu-model.node.kubevirt.io/Z80": "true",
        "cpu-timer.node.kubevirt.io/tsc-frequency": "fast",
        "hostcap.io/physical-address-bits": "99999",
        "kubernetes.io/arch": "",
    });
    let huge = json!({"allocatable": {"cpu": "1e300", "memory": "9999999999999Ei"}});
    cluster.create(
        NODES,
        &json!({"metadata": {"name": "odd", "labels": nonsense}, "status": huge}),
    );
    cluster.create_node("later", labels(&["aes", "popcnt"]));

    await_nodes(cluster, "good", "joining later rich");
    await_nodes(cluster, "found", "joining later rich");
    await_condition(
        cluster,
        "bad-selector",
        "Ready",
        "\"Near\" is not an operator",
    );
    await_condition(cluster, "bad-record", "Ready", FROZEN);
    assert_eq!(
        status(cluster, "good")["maxAllocatableResources"]["cpu"],
        "16"
    );

    let policies = json!([{"cores": {"min": 1, "max": 4}}]);
    let mended = json!({"spec": {"nodeSelector": null, "sizingPolicies": policies}});
    cluster.patch(CLASSES, "bad-selector", mended);
    await_nodes(cluster, "bad-selector", "joining later rich");
    assert_eq!(status(cluster, "bad-selector")["observedGeneration"], 2);
    await_event(cluster, "bad-selector", "SizingPoliciesWereChanged", "");

    // Neither kind of VM has a CRD yet.
    for class in ["bad-selector", "bad-record", "found"] {
        cluster.delete(CLASSES, class);
    }
    eventually_eq(|| cluster.list(CLASSES).len(), 1);
}

fn deletion_waits_for_both_kinds_of_vm(cluster: &Cluster) {
    kubevirt::install(cluster);
    for (name, class) in [("web", "good"), ("unrelated", "other")] {
        cluster.create(kubevirt::VMS, &kubevirt::vm(name, Some(class), json!({})));
    }
    cluster.delete(CLASSES, "good");
    await_condition(cluster, "good", "InUse", "VMs: default/web.");
    let terminating = status(cluster, "good");
    assert_eq!(terminating["phase"], "Terminating");
    assert_eq!(available(&terminating), "joining later rich");

    let group = "virtualization.deckhouse.io";
    kubevirt::install_stand_ins(cluster, group, "v1alpha2", &["VirtualMachine"]);
    let deckhouse = format!("/apis/{group}/v1alpha2/namespaces/default/virtualmachines");
    let vm = json!({
        "apiVersion": "virtualization.deckhouse.io/v1alpha2",
        "kind": "VirtualMachine",
        "metadata": {"name": "db"},
        "spec": {"virtualMachineClassName": "good"},
    });
    cluster.create(&deckhouse, &vm);
    cluster.delete(kubevirt::VMS, "web");
    await_condition(cluster, "good", "InUse", "VMs: default/db.");
    cluster.patch(
        &deckhouse,
        "db",
        json!({"spec": {"virtualMachineClassName": "other"}}),
    );
    eventually("the class is gone", || {
        cluster.get(CLASSES, "good").is_null()
    });
}

fn a_burst_is_coalesced_and_a_long_list_is_cut(cluster: &Cluster) {
    const JOINING: usize = 100;
    cluster.create(CLASSES, &nehalem("roomy"));
    await_nodes(cluster, "roomy", "joining later rich");
    let burst = Instant::now();
    for number in 0..JOINING {
        cluster.create_node(&format!("{number:0253}"), labels(&["aes"]));
    }
    // On a slow machine the burst has pauses, and each may cost a write.
    let allowed = 20 + 2 * usize::try_from(burst.elapsed().as_secs()).unwrap();
    let listed = |class| names(&status(cluster, class)["availableNodes"]).len();
    eventually_eq(|| listed("roomy"), JOINING + 3);
    assert!(writes(cluster, "roomy").len() < allowed);

    // This leaves room under etcd's limit for about half of the names.
    let mut cramped = nehalem("cramped");
    cramped["spec"]["tolerations"] = json!([{"key": "a", "value": "x".repeat((3 << 19) - 16_000)}]);
    cluster.create(CLASSES, &cramped);
    await_condition(cluster, "cramped", "Ready", "of 103 nodes");
    assert!((1..JOINING).contains(&listed("cramped")));

    cluster.patch(CLASSES, "cramped", json!({"spec": {"tolerations": null}}));
    eventually_eq(|| listed("cramped"), JOINING + 3);
}
