//! kube-scheduler referees the answers, and the controller keeps them in a class's status.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{HOSTNAME, capacity, grouped, node, vm};
use crate::support::cluster::{CLASSES, Cluster, NODES};
use crate::support::installed::Installed;
use crate::support::instances::{self, PODS, launcher, node_labels};
use crate::support::wait::{eventually, eventually_eq};
use crate::support::{class, kubevirt};

/// The pod of an instance, with the request that KubeVirt 1.9 gives one of its size.
fn pod_of(instance: &Value, name: &str, is_bound: bool) -> Value {
    let guest = instance["spec"]["domain"]["memory"]["guest"]
        .as_str()
        .unwrap();
    let gib: u64 = guest.trim_end_matches("Gi").parse().unwrap();
    let mut pod = launcher(instance);
    pod["metadata"] = json!({"name": name, "labels": instance["metadata"]["labels"]});
    pod["spec"]["affinity"] = instance["spec"]["affinity"].clone();
    pod["spec"]["containers"][0]["resources"]["requests"]["memory"] =
        format!("{}Mi", gib * 1026 + 268).into();
    if !is_bound {
        pod["spec"]["nodeName"].take();
    }
    pod
}

/// Creates the pods, waits until the scheduler has decided on each, and returns how many it bound.
fn bound(cluster: &Cluster, pods: &[Value]) -> usize {
    pods.iter().for_each(|pod| drop(cluster.create(PODS, pod)));
    let stored = || {
        Vec::from_iter(cluster.list(PODS).into_iter().filter(|it| {
            pods.iter()
                .any(|pod| pod["metadata"]["name"] == it["metadata"]["name"])
        }))
    };
    eventually("the scheduler decides", || {
        stored()
            .iter()
            .all(|it| it["status"]["conditions"][0]["type"] == "PodScheduled")
    });
    let bound = stored()
        .iter()
        .filter(|it| it["spec"]["nodeName"].is_string())
        .count();
    // Those that wait go first, or they would take the room of the others.
    let mut all = stored();
    all.sort_by_key(|it| it["spec"]["nodeName"].is_string());
    all.iter()
        .for_each(|it| instances::delete_pod(cluster, it["metadata"]["name"].as_str().unwrap()));
    bound
}

#[test]
#[ignore = "needs etcd, kube-apiserver and kube-scheduler"]
fn the_scheduler_binds_every_pod_of_a_deleted_node_and_exactly_the_counted_ones_more() {
    let cluster = Cluster::start_with(&["--scheduler"]);
    let create = |node: &Value| {
        cluster.create(NODES, node);
        cluster.patch(
            NODES,
            node["metadata"]["name"].as_str().unwrap(),
            json!({"spec": {"taints": null}}),
        );
    };
    let mut random = fastrand::Rng::with_seed(1);
    let mut refereed = 0;
    while refereed < 3 {
        let names = Vec::from_iter((0..5).map(|at| format!("n{refereed}-{at}")));
        let nodes = names
            .iter()
            .enumerate()
            .map(|(at, name)| node(name, random.u64(5..=9), if at < 3 { &["avx"] } else { &[] }));
        let nodes = Vec::from_iter(nodes);
        let vms = Vec::from_iter((0..10).map(|at| {
            let vm = vm(
                &format!("v{at}"),
                &names[at % 5],
                random.u64(1..=2),
                if at < 2 { "avx" } else { "aes" },
            );
            if at >= 7 {
                grouped(vm, "trio", "podAntiAffinity", HOSTNAME)
            } else {
                vm
            }
        }));
        let result = capacity(&[&nodes[..], &vms].concat(), "--like v0");
        if result["inAnyOrder"] != "yes" {
            continue;
        }
        let name_of = |vm: &Value| vm["metadata"]["name"].as_str().unwrap().to_owned();
        nodes.iter().for_each(create);
        vms.iter()
            .for_each(|vm| drop(cluster.create(PODS, &pod_of(vm, &name_of(vm), true))));
        let now = usize::try_from(result["more"]["now"].as_u64().unwrap()).unwrap();
        let copies =
            Vec::from_iter((0..now + 2).map(|at| pod_of(&vms[0], &format!("copy-{at}"), false)));
        assert_eq!(bound(&cluster, &copies), now);
        for (name, node) in names.iter().zip(&nodes) {
            let own = Vec::from_iter(vms.iter().filter(|vm| vm["status"]["nodeName"] == *name));
            cluster.delete(NODES, name);
            own.iter()
                .for_each(|vm| instances::delete_pod(&cluster, &name_of(vm)));
            let pods = Vec::from_iter(own.iter().map(|vm| pod_of(vm, &name_of(vm), false)));
            assert_eq!(bound(&cluster, &pods), pods.len(), "without {name}");
            create(node);
            own.iter()
                .for_each(|vm| drop(cluster.create(PODS, &pod_of(vm, &name_of(vm), true))));
        }
        vms.iter()
            .for_each(|vm| instances::delete_pod(&cluster, &name_of(vm)));
        names.iter().for_each(|name| cluster.delete(NODES, name));
        refereed += 1;
    }
}

#[test]
#[ignore = "needs etcd, kube-apiserver, kubectl and Helm"]
fn a_class_shows_its_capacity_and_changes_it_at_most_once_a_minute() {
    let cluster = Installed::start(&["webhooks.enabled=false", "controller.watchVms=true"]);
    cluster.apply(cluster.hostcap(["crd"]).exits(0).stdout);
    kubevirt::install(&cluster);
    for name in ["a", "b"] {
        instances::create_node(&cluster, name, node_labels(name, &["aes"]));
    }
    instances::run(&cluster, &vm("web", "a", 1, "aes"));
    let controller = cluster.controller();
    let _process = controller.start();
    cluster.apply(class(
        "old",
        json!({"cpu": {"type": "Model", "model": "Nehalem"}}),
    ));
    let shown = || cluster.get(CLASSES, "old")["status"]["capacity"].take();
    eventually_eq(|| shown()["survivesNodeFailure"].take(), true);
    let (first, written) = (shown(), Instant::now());
    assert_eq!(first["largestVm"]["cpu"], "16");

    cluster.create(PODS, &instances::pod("big", "b", "60Gi"));
    eventually_eq(|| controller.metric("hostcap_reserve_kept"), Some(0.0));
    while shown() == first {
        assert!(written.elapsed() < Duration::from_secs(90));
        std::thread::sleep(Duration::from_secs(1));
    }
    assert!(written.elapsed() > Duration::from_secs(50));
    assert_eq!(shown()["survivesNodeFailure"], false);
    assert_ne!(shown()["largestVm"], first["largestVm"]);

    cluster.delete(
        crate::support::cluster::CRDS,
        "virtualmachineinstances.kubevirt.io",
    );
    eventually_eq(shown, Value::Null);
}
