//! `controller --watch-vms` with the chart's permissions, and KubeVirt's CRDs where the corpus is.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::cluster::{CRD, CRDS, Cluster, NODES};
use crate::support::installed::{Container, Installed, http_get};
use crate::support::instances::{self, PODS, instance, node_labels};
use crate::support::kubevirt::{self, INSTANCES};
use crate::support::wait::{eventually, eventually_eq};

const EVENTS: &str = "/apis/events.k8s.io/v1/namespaces/default/events";
const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
const CURRENT: &str = "hostcap_vm_watch_current";
const AVX: &str = "cpu-feature.node.kubevirt.io/avx";

#[test]
#[ignore = "needs etcd, kube-apiserver, kubectl and Helm"]
fn a_vm_that_loses_its_last_target_shows_and_clears() {
    let cluster = Installed::start(&["webhooks.enabled=false", "controller.watchVms=true"]);
    // As on Deckhouse, whose classes are not ours to keep.
    cluster.apply(cluster.hostcap(["crd"]).exits(0).stdout);
    cluster.patch(
        CRDS,
        CRD,
        json!({"metadata": {"labels": {"heritage": "deckhouse"}}}),
    );
    for (name, features) in [
        ("a", &["aes", "avx"][..]),
        ("b", &["aes", "avx"]),
        ("c", &["aes"]),
    ] {
        instances::create_node(&cluster, name, node_labels(name, features));
    }
    let controller = cluster.controller();
    let process = controller.start();
    eventually_eq(|| controller.metric(CURRENT), Some(0.0));
    assert_eq!(drainable(&controller, "a"), None);
    assert_eq!(lists(&cluster, "pods"), 0, "pods matter only beside VMs");

    kubevirt::install(&cluster);
    let stored = instances::run(&cluster, &instance("fussy", "a", "avx"));
    for name in ["plain-1", "plain-2"] {
        instances::run(&cluster, &instance(name, "a", "aes"));
    }
    let all = || ["fussy", "plain-1", "plain-2"].map(|vm| targets(&controller, vm));
    eventually_eq(all, [Some(1.0), Some(2.0), Some(2.0)]);
    eventually_eq(|| drainable(&controller, "a"), Some(1.0));

    the_last_target_goes_and_returns(&cluster, &controller, &stored);
    a_full_target_shows_in_the_node_and_not_in_the_vm(&cluster, &controller);
    heartbeats_cause_no_pass(&cluster, &controller);
    cluster.delete(INSTANCES, "plain-2");
    eventually_eq(|| targets(&controller, "plain-2"), None);
    assert_eq!(lists(&cluster, "virtualmachineclasses"), 0);

    drop(process);
    denied_pods_make_verdicts_unknown_and_vm_series_can_go(&cluster);
}

#[test]
#[ignore = "needs etcd, kube-apiserver, kubectl and Helm"]
fn a_nodes_gauge_says_what_a_check_of_its_drain_says() {
    const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
    const QUOTAS: &str = "/api/v1/namespaces/default/resourcequotas";
    const MIGRATIONS: &str =
        "/apis/kubevirt.io/v1/namespaces/default/virtualmachineinstancemigrations";
    let cluster = Installed::start(&["webhooks.enabled=false", "controller.watchVms=true"]);
    kubevirt::install(&cluster);
    for name in ["a", "b", "c"] {
        instances::create_node(&cluster, name, node_labels(name, &["aes"]));
    }
    let stored = instances::run(&cluster, &instance("web", "a", "aes"));
    let controller = cluster.controller();
    let _process = controller.start();
    let agree = |gauges: [u8; 3], words: &str| {
        let nodes = ["a", "b", "c"];
        let served = || nodes.map(|node| drainable(&controller, node));
        eventually_eq(served, gauges.map(|gauge| Some(f64::from(gauge))));
        for (node, gauge) in nodes.into_iter().zip(gauges) {
            let check = cluster.hostcap([
                "check",
                "--cluster",
                "--fail-on=cannot-start",
                "--drain",
                node,
            ]);
            let text = check.exits(1 - i32::from(gauge)).stdout;
            let text = Vec::from_iter(text.split_whitespace()).join(" ");
            assert!(gauge == 1 || text.contains(words), "{text}");
        }
    };
    let change = |patch: Value| cluster.patch(INSTANCES, "web", patch);
    agree([1, 1, 1], "");

    change(json!({"spec": {"evictionStrategy": "None"}}));
    agree([0, 1, 1], "shut");
    change(json!({"spec": {"evictionStrategy": "LiveMigrate"}}));
    change(json!({"status": {"migrationState": {"targetNode": "b"}}}));
    agree([0, 0, 1], "migrating to b");
    change(json!({"status": {"migrationState": null, "evacuationNodeName": "a"}}));
    agree([0, 1, 1], "is queued");
    change(json!({"status": {"evacuationNodeName": null}}));
    agree([1, 1, 1], "");

    let migration = json!({
        "apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstanceMigration",
        "metadata": {"name": "queued"}, "spec": {"vmiName": "web"},
    });
    cluster.create(MIGRATIONS, &migration);
    agree([0, 1, 1], "is queued");
    cluster.delete(MIGRATIONS, "queued");
    agree([1, 1, 1], "");

    let mut target = instances::launcher(&stored);
    target["metadata"]["name"] = json!("target");
    target["spec"]["nodeName"].take();
    cluster.create(PODS, &target);
    agree([0, 1, 1], "second pod");
    instances::delete_pod(&cluster, "target");

    // The API server's own admission and eviction are the referees of quotas and budgets.
    let admits = |path: String, body: &Value| {
        let (path, file) = (
            format!("{path}?dryRun=All"),
            cluster.save(&body.to_string()),
        );
        let answer = cluster.kubectl(["create", "--raw", &path, "-f", file.to_str().unwrap()]);
        let is_refused =
            ["exceeded quota", "disruption budget"].map(|it| answer.stderr.contains(it));
        assert!(
            answer.stderr.is_empty() || is_refused.contains(&true),
            "{}",
            answer.stderr
        );
        u8::from(answer.stderr.is_empty())
    };
    cluster.create(QUOTAS, &json!({"metadata": {"name": "team"}}));
    for (hard, has_room) in [("16Gi", 0), ("17Gi", 1)] {
        let hard = json!({"requests.memory": hard});
        let status = json!({"hard": hard, "used": {"requests.memory": "8460Mi"}});
        cluster.patch(QUOTAS, "team", json!({"spec": {"hard": hard}}));
        cluster.patch(QUOTAS, "team/status", json!({"status": status}));
        eventually_eq(|| admits(PODS.to_owned(), &target), has_room);
        agree([has_room, 1, 1], "ResourceQuota default/team");
    }

    let mut queue = instances::pod("queue", "c", "1Mi");
    queue["metadata"]["labels"] = json!({"app": "queue"});
    cluster.create(PODS, &queue);
    let ready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    cluster.patch(PODS, "queue/status", json!({"status": ready}));
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "queue"}}});
    cluster.create(
        BUDGETS,
        &json!({"metadata": {"name": "queue"}, "spec": spec}),
    );
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "queue"}});
    for allowed in [1, 0, 1] {
        let status = json!({"observedGeneration": 1, "disruptionsAllowed": allowed});
        cluster.patch(BUDGETS, "queue/status", json!({"status": status}));
        assert_eq!(admits(format!("{PODS}/queue/eviction"), &eviction), allowed);
        agree([1, 1, allowed], "disruption budget default/queue");
    }

    let began = Instant::now();
    cluster.delete(CRDS, "virtualmachineinstances.kubevirt.io");
    eventually_eq(|| controller.metric(CURRENT), Some(0.0));
    assert!(began.elapsed() < Duration::from_secs(30));
    assert_eq!(drainable(&controller, "b"), None);
    let check = cluster.hostcap(["check", "--cluster", "--drain=b", "--assume=cluster"]);
    assert!(check.exits(1).stdout.contains("does not serve"));
}

fn the_last_target_goes_and_returns(cluster: &Cluster, controller: &Container, vm: &Value) {
    let event = |reason: &str| {
        let mut events = events(cluster).into_iter();
        events.find(|event| event["reason"] == reason)
    };
    let stuck = "hostcap_vms_without_target{state=\"stuck\",cause=\"features\"}";
    for (label, reason, left) in [
        (None, "NoMigrationTarget", 0.0),
        (Some("true"), "MigrationTargetFound", 1.0),
    ] {
        let began = Instant::now();
        cluster.patch(NODES, "b", json!({"metadata": {"labels": {AVX: label}}}));
        eventually_eq(|| targets(controller, "fussy"), Some(left));
        eventually(reason, || event(reason).is_some());
        println!("{reason} after {:?}", began.elapsed());
        assert_eq!(
            event(reason).unwrap()["regarding"]["uid"],
            vm["metadata"]["uid"]
        );
        assert_eq!(drainable(controller, "a"), Some(left));
        assert_eq!(controller.metric(stuck), label.is_none().then_some(1.0));
        assert_eq!(targets(controller, "plain-1"), Some(2.0));
    }
    let warning = event("NoMigrationTarget").unwrap();
    assert!(
        warning["note"].as_str().unwrap().contains("avx"),
        "{warning}"
    );
    assert_eq!(warning["type"], "Warning");
    assert_eq!(events(cluster).len(), 2);
}

fn a_full_target_shows_in_the_node_and_not_in_the_vm(cluster: &Cluster, controller: &Container) {
    cluster.create(PODS, &instances::pod("hog", "b", "60Gi"));
    eventually_eq(|| drainable(controller, "a"), Some(0.0));
    assert_eq!(targets(controller, "fussy"), Some(1.0));
    cluster.patch(
        PODS,
        "hog/status",
        json!({"status": {"phase": "Succeeded"}}),
    );
    eventually_eq(|| drainable(controller, "a"), Some(1.0));
}

fn heartbeats_cause_no_pass(cluster: &Cluster, controller: &Container) {
    let passes = || controller.metric("hostcap_vm_pass_duration_seconds_count");
    let before = passes();
    for second in 10..20 {
        let time = format!("2026-01-01T00:00:{second}Z");
        let annotated = json!({"metadata": {"annotations": {"kubevirt.io/heartbeat": time}}});
        cluster.patch(NODES, "a", annotated);
        let ready = json!({"type": "Ready", "status": "True", "lastProbeTime": time});
        cluster.patch(
            PODS,
            "virt-launcher-fussy/status",
            json!({"status": {"conditions": [ready]}}),
        );
        let migratable = json!({"type": "LiveMigratable", "status": "True"});
        let status = json!({"conditions": [ready, migratable], "guestOSInfo": {"version": time}});
        cluster.patch(INSTANCES, "fussy", json!({"status": status}));
    }
    std::thread::sleep(Duration::from_secs(2));
    assert_eq!(passes(), before);
}

fn denied_pods_make_verdicts_unknown_and_vm_series_can_go(cluster: &Installed) {
    let mut rules = cluster.get(ROLES, "hostcap-controller")["rules"].take();
    for rule in rules.as_array_mut().unwrap() {
        rule["resources"]
            .as_array_mut()
            .unwrap()
            .retain(|name| name != "pods");
    }
    cluster.patch(ROLES, "hostcap-controller", json!({"rules": rules}));
    // The last process was killed, and its Lease would hold this one up.
    let controller = cluster
        .controller()
        .with(&["--no-per-vm-metrics", "--lease-name=second"]);
    let process = controller.start();
    eventually_eq(
        || controller.metric("hostcap_vms{state=\"unknown\"}"),
        Some(2.0),
    );
    assert_eq!(controller.metric("hostcap_vms{state=\"stuck\"}"), Some(0.0));
    assert_eq!(drainable(&controller, "a"), Some(0.0));
    assert_eq!(
        controller.metric("hostcap_node_drain_unknown{node=\"a\"}"),
        Some(1.0)
    );
    assert!(!http_get(controller.health, "/metrics").contains("fussy"));
    process.wait_for_log("cannot list resource");
    assert_eq!(events(cluster).len(), 2, "a first verdict is no news");
}

/// The API server records Events of its own here too.
fn events(cluster: &Cluster) -> Vec<Value> {
    let mut events = cluster.list(EVENTS);
    events.retain(|event| event["regarding"]["kind"] == "VirtualMachineInstance");
    events
}

fn targets(controller: &Container, vm: &str) -> Option<f64> {
    controller.metric(&instances::targets_series(vm))
}

fn drainable(controller: &Container, node: &str) -> Option<f64> {
    controller.metric(&format!("hostcap_node_drainable{{node=\"{node}\"}}"))
}

fn lists(cluster: &Cluster, resource: &str) -> usize {
    let is_wanted = |request: &&Value| {
        request["verb"] == "list"
            && request["objectRef"]["resource"] == resource
            && request["user"]["username"] == "system:serviceaccount:hostcap:hostcap-controller"
    };
    cluster.requests().iter().filter(is_wanted).count()
}
