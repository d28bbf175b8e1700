//! The real kube-scheduler, given the pod that KubeVirt would make of a mutated VM.

use serde_json::{Value, json};

use super::{FRACTION, add_classes, class, items, sized, start, template, text};
use crate::support::cluster::{CLASSES, Cluster, NODES};
use crate::support::kubevirt::{VMS, vm};
use crate::support::names;
use crate::support::wait::{eventually, eventually_eq};

const PODS: &str = "/api/v1/namespaces/default/pods";

/// Written from KubeVirt's rules, and apart from the product's own reading of them.
fn launcher_pod(name: &str, vm: &Value) -> Value {
    let (spec, mut selector) = (template(vm), template(vm)["nodeSelector"].clone());
    selector["kubevirt.io/schedulable"] = json!("true");
    selector["kubernetes.io/arch"] = json!("amd64");
    let cpu = &spec["domain"]["cpu"];
    selector[format!("cpu-model.node.kubevirt.io/{}", text(&cpu["model"]))] = json!("true");
    for feature in items(&cpu["features"])
        .iter()
        .filter(|f| f["policy"] == "require")
    {
        selector[format!("cpu-feature.node.kubevirt.io/{}", text(&feature["name"]))] =
            json!("true");
    }
    let container =
        json!({"name": "compute", "image": "none", "resources": spec["domain"]["resources"]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {
        "nodeSelector": selector,
        "affinity": spec["affinity"],
        "tolerations": spec["tolerations"],
        "containers": [container],
    }})
}

#[test]
#[ignore = "needs a cluster"]
fn the_pod_of_a_mutated_vm_runs_on_the_nodes_of_its_class_alone() {
    let hosts = [
        "broadwell-1",
        "skylake-1",
        "skylake-2",
        "icelake-1",
        "milan-1",
        "milan-2",
    ];
    let (cluster, _controller) = start(Cluster::start_with(&["--scheduler"]), &[], &hosts);
    let named = |operator, hosts: &[&str]| json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": operator, "values": hosts}]});
    let taint = json!({"key": "vms", "effect": "NoSchedule"});
    cluster.patch(NODES, "milan-1", json!({"spec": {"taints": [taint]}}));
    let pool = json!({"nodeSelector": named("In", &["skylake-1", "icelake-1"])});
    add_classes(
        &cluster,
        &[
            class(
                "discovery",
                json!({"cpu": {"type": "Discovery", "discovery": pool}}),
            ),
            class(
                "features",
                json!({"cpu": {"type": "Features", "features": ["avx512vnni"]}}),
            ),
            class(
                "model",
                json!({
                    "cpu": {"type": "Model", "model": "EPYC-Milan"},
                    "nodeSelector": named("NotIn", &["milan-2"]),
                    "tolerations": [taint],
                }),
            ),
        ],
    );
    // This node keeps the label of the model, but loses a feature that the model implies.
    let lost = json!({"metadata": {"labels": {"cpu-feature.node.kubevirt.io/avx2": null}}});
    cluster.patch(NODES, "skylake-2", lost);

    for (class, members) in [
        ("discovery", json!(["icelake-1", "skylake-1"])),
        ("features", json!(["icelake-1"])),
        ("model", json!(["milan-1"])),
    ] {
        eventually_eq(
            || cluster.get(CLASSES, class)["status"]["availableNodes"].take(),
            members.clone(),
        );
        let mut vm = vm(class, Some(class), sized(4, "4Gi"));
        vm["metadata"]["annotations"] = json!({FRACTION: "50%"});
        let vm = cluster.create(VMS, &vm);
        let members = names(&members);
        let cordon = |cordoned: bool| {
            for node in &members {
                cluster.patch(NODES, node, json!({"spec": {"unschedulable": cordoned}}));
            }
        };
        cordon(true);
        wait_for_scheduler_to_see(&cluster, class, members.last().unwrap());
        cluster.create(PODS, &launcher_pod(class, &vm));
        eventually("the pod is found unschedulable", || {
            is_pending(&cluster, class)
        });
        cordon(false);
        let node = || cluster.get(PODS, class)["spec"]["nodeName"].take();
        eventually("the pod is bound", || !node().is_null());
        assert!(members.contains(text(&node())), "{class}: {}", node());
    }

    // The pod of the class `model` holds 2 of the 16 CPUs of its only node, and a launcher's console
    // container asks for a little beyond the VM's cores.
    let fit = |cores| {
        let size = ["--memory=1Gi", "--core-fraction=100%", cores];
        cluster.hostcap(["fit", "model", "--cluster", "-ojson"].iter().chain(&size))
    };
    assert_eq!(
        fit("--cores=13").exits(0).json()["nodes"][0]["freeCpu"],
        "14"
    );
    assert_eq!(
        fit("--cores=14").exits(1).json()["nodes"][0]["obstacle"],
        "too little CPU"
    );
}

fn is_pending(cluster: &Cluster, pod: &str) -> bool {
    cluster.get(PODS, pod)["status"]["conditions"][0]["reason"] == "Unschedulable"
}

/// The scheduler's cache lags. A pod that waits for a label shows when it has caught up with the
/// node's changes so far.
fn wait_for_scheduler_to_see(cluster: &Cluster, mark: &str, node: &str) {
    let name = format!("after-{mark}");
    cluster.patch(NODES, node, json!({"metadata": {"labels": {"mark": mark}}}));
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {
        "nodeSelector": {"mark": mark},
        "tolerations": [{"operator": "Exists"}],
        "containers": [{"name": "none", "image": "none"}],
    }});
    cluster.create(PODS, &pod);
    eventually("the scheduler has seen the cordons", || {
        cluster.get(PODS, &name)["spec"]["nodeName"] == node
    });
}
