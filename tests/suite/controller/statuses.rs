//! The main job, from the agent's labels to the controller's statuses.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    AT_ONCE, FROZEN, available, await_condition, await_event, await_nodes, class, condition,
    status, statuses, writes,
};
use crate::support::cluster::{CLASSES, Cluster, NODES};
use crate::support::installed::{Container, Installed, LEASE, LEASES};
use crate::support::process::Process;
use crate::support::wait::{eventually, eventually_eq};
use crate::support::{exact, names, read_json, repository};

const FEATURE: &str = "cpu-feature.node.kubevirt.io/";
const INTEL: &str = "broadwell-1 icelake-1";
const PHASES: [&str; 3] = ["Pending", "Ready", "Terminating"];

fn capture(host: &str) -> String {
    format!("fixtures/fleet/{host}.json")
}

fn offered(host: &str) -> BTreeSet<String> {
    names(&read_json(repository().join(capture(host)))["guest"]["features"])
}

fn classes() -> Vec<Value> {
    let fixtures = json!({"matchLabels": {"fixture": ""}});
    let intel =
        json!({"matchLabels": {"fixture": "", "cpu-vendor.node.kubevirt.io/Intel": "true"}});
    let here = json!({"matchExpressions": [{"key": "fixture", "operator": "DoesNotExist"}]});
    let discover = |pool: &Value| json!({"type": "Discovery", "discovery": {"nodeSelector": pool}});
    [
        ("discovery", discover(&intel), &intel),
        (
            "features",
            json!({"type": "Features", "features": ["avx512f"]}),
            &fixtures,
        ),
        ("here", discover(&here), &here),
        ("host", json!({"type": "Host"}), &fixtures),
        (
            "model",
            json!({"type": "Model", "model": "EPYC-Milan"}),
            &fixtures,
        ),
        ("passthrough", json!({"type": "HostPassthrough"}), &intel),
    ]
    .map(|(name, cpu, nodes)| class(name, json!({"cpu": cpu, "nodeSelector": nodes})))
    .map(exact)
    .into()
}

#[test]
#[ignore = "needs etcd, kube-apiserver, kubectl and Helm"]
fn every_type_follows_the_nodes_and_discovery_stays_frozen() {
    let cluster = Installed::start(&AT_ONCE);
    let controller = cluster.controller();
    let running = controller.start();
    cluster.create_node("this-machine", json!({}));
    cluster
        .live_agent("this-machine")
        .with(&["--once"])
        .run()
        .exits(0);
    for host in ["broadwell-1", "icelake-1", "milan-1"] {
        cluster.add_node(host, json!({"fixture": ""}), capture(host));
    }
    let sizes = json!({"allocatable": {"cpu": "95500m", "memory": "32Gi"}});
    cluster.patch(NODES, "milan-1/status", json!({"status": sizes}));
    classes()
        .iter()
        .for_each(|class| drop(cluster.create(CLASSES, class)));

    let frozen = all_types_are_right(&cluster);
    let unfrozen = json!({"apiVersion": "v1", "kind": "List", "items": classes()});
    agrees_with_the_command(&cluster, &cluster.save(&unfrozen.to_string()));
    for (class, nodes) in [("discovery", 2), ("features", 1), ("host", 3), ("model", 1)] {
        await_metrics(&controller, class, "Ready", nodes, false);
    }
    assert_eq!(controller.metric("hostcap_nodes"), Some(4.0));
    irrelevant_updates_write_and_log_nothing(&cluster, &running);
    nodes_come_change_and_go(&cluster);
    await_metrics(&controller, "model", "Pending", 0, false);
    await_metrics(&controller, "discovery", "Ready", 1, true);

    // From here on the pool gives more than was frozen, so a second discovery would show.
    let is_unmoved = || {
        await_condition(&cluster, "discovery", "Drifted", "True FeaturesGained");
        let status = status(&cluster, "discovery");
        assert_eq!(status["cpuModel"], frozen["cpuModel"]);
        assert_eq!(
            status["cpuFeatures"]["enabled"],
            frozen["cpuFeatures"]["enabled"]
        );
    };
    is_unmoved();
    drop(running);
    cluster.patch(CLASSES, "discovery/status", json!({"status": null}));
    assert!(status(&cluster, "discovery").is_null());
    // The killed replica's Lease would hold this one up.
    cluster.delete(LEASES, LEASE);
    let _running = controller.start();
    is_unmoved();

    let annotate = |pair| {
        cluster.patch(
            CLASSES,
            "discovery",
            json!({"metadata": {"annotations": pair}}),
        )
    };
    let record = || cluster.get(CLASSES, "discovery")["metadata"]["annotations"][FROZEN].take();
    let recorded = record();
    annotate(json!({FROZEN: null}));
    eventually_eq(record, recorded);
    is_unmoved();

    annotate(json!({"hostcap.io/rediscover": "now"}));
    await_condition(&cluster, "discovery", "Drifted", "False");
    let enabled = names(&status(&cluster, "discovery")["cpuFeatures"]["enabled"]);
    assert_eq!(enabled, offered("icelake-1"));
    let stored = cluster.kubectl(["get", "vmclass", "-o", "yaml"]).exits(0);
    agrees_with_the_command(&cluster, &cluster.save(&stored.stdout));

    await_metrics(&controller, "discovery", "Ready", 1, false);
    cluster.delete(CLASSES, "discovery");
    eventually_eq(|| class_metrics(&controller, "discovery"), [None; 5]);
}

/// One value for each of [`PHASES`], then the available nodes and the drift.
fn class_metrics(controller: &Container, class: &str) -> [Option<f64>; 5] {
    let read = |name: &str, more: &str| {
        controller.metric(&format!("hostcap_class_{name}{{class=\"{class}\"{more}}}"))
    };
    let [pending, ready, terminating] =
        PHASES.map(|phase| read("phase", &format!(",phase=\"{phase}\"")));
    let (nodes, drifted) = (read("available_nodes", ""), read("drifted", ""));
    [pending, ready, terminating, nodes, drifted]
}

#[track_caller]
fn await_metrics(controller: &Container, class: &str, phase: &str, nodes: u8, drifted: bool) {
    let [pending, ready, terminating] = PHASES.map(|each| u8::from(each == phase));
    let expected = [pending, ready, terminating, nodes, drifted.into()];
    let expected = expected.map(|value| Some(f64::from(value)));
    eventually_eq(|| class_metrics(controller, class), expected);
}

/// Returns the Discovery class's status.
fn all_types_are_right(cluster: &Cluster) -> Value {
    let has_status = |class: &Value| class["status"].is_object();
    eventually("all have a status", || {
        cluster.list(CLASSES).iter().all(has_status)
    });
    let listed = cluster
        .kubectl(["get", "vmclass", "-o", "json"])
        .exits(0)
        .json();
    let [discovery, features, here, host, model, passthrough] =
        std::array::from_fn(|at| &listed["items"][at]["status"]);
    for (status, nodes, cpu) in [
        (discovery, INTEL, "16"),
        (features, "icelake-1", "16"),
        (host, "", "95500m"),
        (model, "milan-1", "95500m"),
        (passthrough, "", "16"),
    ] {
        assert_eq!(
            (&*available(status), &status["phase"]),
            (nodes, &json!("Ready"))
        );
        assert_eq!(status["maxAllocatableResources"]["cpu"], cpu);
        assert_eq!(status["observedGeneration"], 1);
        assert!(condition(status, "Schedulable").starts_with("True"));
    }
    assert_eq!(host["maxAllocatableResources"]["memory"], "64Gi");
    assert!(condition(host, "MigrationSafe").starts_with("False MixedVendors"));

    let common = &offered("broadwell-1") & &offered("icelake-1");
    assert_eq!(names(&discovery["cpuFeatures"]["enabled"]), common);
    assert!(
        discovery["cpuModel"]["name"]
            .as_str()
            .unwrap()
            .starts_with("Broadwell")
    );
    assert_eq!(
        writes(cluster, "discovery"),
        ["", "status"],
        "the record comes first"
    );
    let mut unlisted = offered("icelake-1");
    unlisted.remove("avx512f");
    assert_eq!(
        names(&features["cpuFeatures"]["notEnabledCommon"]),
        unlisted
    );

    // Without KVM this machine gets hostcap's own labels alone, and the class waits.
    let labels = cluster.get(NODES, "this-machine")["metadata"]["labels"].take();
    let keys = || labels.as_object().unwrap().keys();
    assert!(keys().any(|key| key.starts_with("hostcap.io/")));
    let own = keys().filter_map(|key| Some(key.strip_prefix(FEATURE)?.to_owned()));
    assert_eq!(names(&here["cpuFeatures"]["enabled"]), own.collect());
    discovery.clone()
}

fn agrees_with_the_command(cluster: &Cluster, classes: &std::path::Path) {
    let nodes = cluster.kubectl(["get", "nodes", "-o", "json"]).exits(0);
    let nodes = cluster.save(&nodes.stdout);
    let [classes, nodes] = [classes, &nodes].map(|path| path.to_str().unwrap());
    for arguments in [&[classes, "--nodes", nodes][..], &["--cluster"]] {
        let run = cluster.hostcap(["class", "-o", "json"].iter().chain(arguments));
        let mut printed = statuses(run.exits(0).json()["items"].as_array().unwrap());
        // A manifest that was never stored has no generation.
        for status in &mut printed {
            status["observedGeneration"] = 1.into();
            for condition in status["conditions"].as_array_mut().unwrap() {
                condition["observedGeneration"] = 1.into();
            }
        }
        eventually_eq(|| statuses(&cluster.list(CLASSES)), printed);
    }
}

fn await_renewal(cluster: &Cluster) {
    let renewed = || cluster.get(LEASES, LEASE)["spec"]["renewTime"].take();
    let before = renewed();
    eventually("the Lease is renewed", || renewed() != before);
}

fn irrelevant_updates_write_and_log_nothing(cluster: &Cluster, controller: &Process) {
    let counts = || ["discovery", "features", "host"].map(|class| writes(cluster, class).len());
    await_renewal(cluster);
    let (before, log) = (counts(), controller.log());
    for beat in 0..20 {
        let noise =
            json!({"annotations": {"beat": beat.to_string()}, "labels": {"n": beat.to_string()}});
        cluster.patch(NODES, "icelake-1", json!({"metadata": noise}));
    }
    await_renewal(cluster);
    assert_eq!(controller.log(), log);

    // Events arrive in order, so once this one shows, the others have been handled.
    let cordon = |on: bool| cluster.patch(NODES, "milan-1", json!({"spec": {"unschedulable": on}}));
    cordon(true);
    await_condition(cluster, "model", "Schedulable", "1 cordoned");
    assert_eq!(available(&status(cluster, "model")), "milan-1");
    cordon(false);
    await_condition(cluster, "model", "Schedulable", "True");
    assert_eq!(counts(), before);
}

fn nodes_come_change_and_go(cluster: &Installed) {
    cluster.add_node("genoa-1", json!({"fixture": ""}), capture("genoa-1"));
    await_nodes(cluster, "model", "genoa-1 milan-1");
    await_nodes(cluster, "features", "genoa-1 icelake-1");
    await_event(cluster, "model", "NodesWereUpdated", "Added genoa-1.");

    let before = status(cluster, "discovery");
    let aes = |value: Value| json!({"metadata": {"labels": {format!("{FEATURE}aes"): value}}});
    cluster.patch(NODES, "icelake-1", aes(Value::Null));
    await_nodes(cluster, "discovery", "broadwell-1");
    let after = status(cluster, "discovery");
    assert!(condition(&after, "Drifted").starts_with("True FeaturesLost"));
    assert_eq!(after["cpuModel"], before["cpuModel"]);
    await_event(cluster, "discovery", "Drifted", "aes, because of icelake-1");
    cluster.patch(NODES, "icelake-1", aes("true".into()));
    await_nodes(cluster, "discovery", INTEL);

    for node in ["genoa-1", "milan-1", "broadwell-1"] {
        cluster.delete(NODES, node);
    }
    await_nodes(cluster, "discovery", "icelake-1");
    await_condition(cluster, "model", "Ready", "False NoSuitableNodesFound");
    await_event(cluster, "model", "AvailableNodesListEmpty", "milan-1");
}
