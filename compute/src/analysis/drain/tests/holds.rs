//! Each hold, as `check`, `drain` and `drainable` tell it.

use serde_json::{Value, json};

use super::cluster::{
    budget, check_of, hosts, instance, launcher, migration, object, plan, pod, quota, web,
    workloads,
};
use crate::fleet::{Assumed, Fleet};
use crate::vm::Answer;

/// What holds a host up, which is empty for a yes. All three questions must agree on it.
#[track_caller]
fn hold(objects: &[Value], host: &str, assumed: &[Assumed]) -> String {
    let (hosts, workloads) = (hosts([64; 3]), workloads(objects));
    let fleet = Fleet::new(&hosts).with_workloads(&workloads);
    let (fleet, vms) = (fleet.assuming(assumed.iter().copied()), &workloads.vms);
    let drain = fleet.drain(vms, &plan(host)).unwrap();
    let blocked = drain.blocked.iter();
    let told: String = blocked
        .map(|it| format!("{}: {}", it.vm, it.cause))
        .collect();
    let check = fleet.check(vms, &check_of(&[host])).unwrap();
    let room = fleet.drainable(vms).into_iter().find(|it| it.host == host);
    let answers = [
        drain.answer,
        check.drainable.unwrap(),
        room.unwrap().drainable,
    ];
    let yeses = answers.map(|answer| answer == Answer::Yes);
    assert_eq!(yeses, [told.is_empty(); 3], "{told}");
    let is_refused = told.contains("has too little");
    assert_eq!(drain.answer == Answer::No, is_refused, "{told}");
    told
}

/// Evidence holds a drain up whatever is assumed.
#[track_caller]
fn assert_held(objects: &[Value], host: &str, words: &str) {
    let told = hold(objects, host, &Assumed::ALL);
    assert!(told.contains(words), "{told:?}");
}

#[track_caller]
fn assert_free(objects: &[Value], host: &str) {
    assert_eq!(hold(objects, host, &[]), "");
}

#[track_caller]
fn assert_held_unless_assumed(objects: &[Value], host: &str, words: &str) {
    let told = hold(objects, host, &[]);
    assert!(told.contains(words), "{told:?}");
    assert_eq!(hold(objects, host, &[Assumed::Cluster]), "");
}

#[test]
fn each_sign_of_an_unfinished_migration_holds_its_source() {
    assert_free(&[web(), launcher("a")], "a");
    for status in [json!(null), json!({"phase": "Pending"})] {
        let objects = [web(), migration("web", status)];
        assert_held(&objects, "a", "is queued");
        assert_free(&objects, "b");
    }
    for phase in ["Succeeded", "Failed"] {
        assert_free(&[web(), migration("web", json!({"phase": phase}))], "a");
    }
    let mut unbound = launcher("");
    assert_held(&[web(), launcher("a"), unbound.clone()], "a", "second pod");
    unbound["status"]["phase"] = json!("Failed");
    assert_free(&[web(), launcher("a"), unbound], "a");

    let mut marked = web();
    marked["status"]["evacuationNodeName"] = json!("a");
    assert_held(std::slice::from_ref(&marked), "a", "is queued");
    marked["status"]["nodeName"] = json!("b");
    assert_free(&[marked], "b");
}

#[test]
fn a_migration_with_a_target_holds_both_ends() {
    let state = json!({"targetNode": "b"});
    let mut moving = web();
    moving["status"]["migrationState"] = state.clone();
    let mut aimed = migration("web", json!({}));
    aimed["spec"]["addedNodeSelector"] = json!({"kubernetes.io/hostname": "b"});
    for objects in [
        vec![moving],
        vec![web(), aimed],
        vec![web(), migration("web", json!({"migrationState": state}))],
        vec![web(), launcher("a"), launcher("b")],
    ] {
        assert_held(&objects, "a", "migrating");
        assert_held(&objects, "b", "migrating");
        assert_free(&objects, "c");
    }
}

#[test]
fn a_quota_must_have_room_for_a_second_pod() {
    let mut limited = launcher("a");
    limited["spec"]["containers"][0]["resources"]["limits"] = json!({"memory": "4Gi"});
    for (entry, used, enough, too_little) in [
        ("requests.memory", "2Gi", "4Gi", "4095Mi"),
        ("memory", "2Gi", "4Gi", "3Gi"),
        ("limits.memory", "4Gi", "8Gi", "7Gi"),
        ("requests.cpu", "1", "2", "1"),
        ("pods", "1", "2", "1"),
        ("count/pods", "1", "2", "1"),
        ("requests.devices.kubevirt.io/kvm", "1", "2", "1"),
    ] {
        let with = |hard| [web(), limited.clone(), quota(entry, used, hard)];
        assert_free(&with(enough), "a");
        assert_held(&with(too_little), "a", &format!("too little of {entry}"));
        assert_free(&with(too_little), "b");
    }
    for entry in [
        "services",
        "requests.storage",
        "hugepages-2Mi",
        "count/jobs.batch",
    ] {
        assert_free(&[web(), quota(entry, "2", "1")], "a");
    }
    let mut elsewhere = quota("pods", "1", "1");
    elsewhere["metadata"]["namespace"] = json!("other");
    assert_free(&[web(), elsewhere], "a");
}

#[test]
fn a_quota_that_does_not_show_its_room_can_be_vouched_for() {
    let mut unstored = quota("pods", "1", "9");
    unstored["status"].take();
    assert_held_unless_assumed(&[web(), unstored], "a", "has no status");
}

#[test]
fn a_quota_counts_only_within_its_scopes() {
    let mut gold = launcher("a");
    gold["spec"]["priorityClassName"] = json!("gold");
    let of_class =
        |class| json!({"scopeName": "PriorityClass", "operator": "In", "values": [class]});
    for (scope, covers) in [
        (
            json!({"scopeName": "NotTerminating", "operator": "Exists"}),
            true,
        ),
        (
            json!({"scopeName": "Terminating", "operator": "Exists"}),
            false,
        ),
        (
            json!({"scopeName": "BestEffort", "operator": "Exists"}),
            false,
        ),
        (of_class("gold"), true),
        (of_class("tin"), false),
    ] {
        let mut full = quota("pods", "1", "1");
        full["spec"]["scopeSelector"] = json!({"matchExpressions": [scope]});
        let told = hold(&[web(), gold.clone(), full], "a", &[]);
        assert_eq!(!told.is_empty(), covers, "{scope}");
    }
}

#[test]
fn a_vm_that_has_to_move_aside_is_held_too() {
    let mut objects = vec![instance("big", "a", "8Gi"), instance("web", "b", "3Gi")];
    let hosts = hosts([10, 10, 5]);
    for is_queued in [false, true] {
        objects.extend(is_queued.then(|| migration("web", json!({}))));
        let workloads = workloads(&objects);
        let fleet = Fleet::new(&hosts).with_workloads(&workloads);
        let drain = fleet.drain(&workloads.vms, &plan("a")).unwrap();
        assert_eq!((drain.summary.moves, drain.ok), (2, !is_queued));
    }
}

#[test]
fn a_budget_holds_the_nodes_of_the_pods_that_it_guards() {
    let queue = pod("queue", "a");
    let guarded = [web(), queue.clone(), budget("queue", 0)];
    assert_held(&guarded, "a", "queue: the disruption budget shop/queue");
    assert_free(&guarded, "b");
    assert_free(&[web(), queue.clone(), budget("queue", 1)], "a");
    assert_free(&[web(), queue.clone(), budget("other", 0)], "a");

    let mut of_all = budget("all", 1);
    of_all["spec"]["selector"] = json!({});
    assert_held(
        &[web(), queue.clone(), budget("queue", 1), of_all],
        "a",
        "several",
    );
    let mut edited = budget("queue", 1);
    edited["metadata"]["generation"] = json!(2);
    edited["status"]["observedGeneration"] = json!(1);
    assert_held_unless_assumed(&[web(), queue.clone(), edited], "a", "no current status");
    let mut daemon = queue;
    daemon["metadata"]["ownerReferences"] = json!([{"kind": "DaemonSet"}]);
    assert_free(&[web(), daemon, budget("queue", 0)], "a");
}

#[test]
fn a_budget_on_a_launcher_counts_unless_the_vm_migrates() {
    let mut own = budget("web", 0);
    own["metadata"]["ownerReferences"] = json!([{"kind": "VirtualMachineInstance"}]);
    assert_free(&[web(), launcher("a"), own], "a");
    assert_free(&[web(), launcher("a"), budget("web", 0)], "a");
    let mut plain = web();
    plain["spec"]["evictionStrategy"] = json!("None");
    assert_held(&[plain, launcher("a"), budget("web", 0)], "a", "shop/web");
}

#[test]
fn longhorns_budget_holds_a_node_with_a_last_replica() {
    let mut objects = vec![instance("web", "c", "1Gi")];
    for node in ["a", "b"] {
        let labels = json!({"longhorn.io/component": "instance-manager", "longhorn.io/node": node});
        let (mut manager, mut guard) = (pod(node, node), budget(node, 0));
        manager["metadata"]["labels"] = labels.clone();
        guard["spec"]["selector"]["matchLabels"] = labels;
        objects.extend([manager, guard]);
    }
    assert_held_unless_assumed(&objects, "a", "replicas were not read");
    let replica = |node: &str, failed_at: &str| {
        let spec = json!({"volumeName": "disk", "nodeID": node, "healthyAt": "then", "failedAt": failed_at});
        object("Replica", node, spec, json!({}))
    };
    objects.extend([replica("a", ""), replica("b", "later")]);
    assert_held(&objects, "a", "last healthy replica of disk");
    objects.push(replica("b", ""));
    assert_free(&objects, "a");

    let (hosts, workloads) = (hosts([64; 3]), workloads(&objects));
    let fleet = Fleet::new(&hosts).with_workloads(&workloads);
    let both = fleet.check(&workloads.vms, &check_of(&["a", "b"]));
    assert!(!both.unwrap().ok);
    let mut options = plan("a");
    options.hosts.push("b".to_owned());
    for at_once in [1, 2] {
        options.at_once = at_once.try_into().unwrap();
        let drain = fleet.drain(&workloads.vms, &options).unwrap();
        assert_eq!(drain.ok, drain.waves.len() == 2);
        assert_eq!(drain.waves.len(), 2 / at_once);
    }
}

#[test]
fn kinds_that_were_not_given_are_listed_by_name() {
    let unchecked = |objects: &[Value], assumed: Option<Assumed>| {
        let (hosts, workloads) = (hosts([64; 3]), workloads(objects));
        let fleet = Fleet::new(&hosts).with_workloads(&workloads);
        let drain = fleet.assuming(assumed).drain(&workloads.vms, &plan("a"));
        let gaps = drain.unwrap().not_checked.into_iter();
        let mut messages = gaps.map(|gap| gap.message);
        messages.find(|message| message.contains("ResourceQuotas"))
    };
    let all = "the cluster's Namespaces, ResourceQuotas, LimitRanges, CSINodes, \
               PodDisruptionBudgets, queued migrations: none was given";
    assert_eq!(unchecked(&[web()], None).unwrap(), all);
    assert_eq!(unchecked(&[web()], Some(Assumed::Cluster)), None);
    let some = unchecked(&[web(), budget("queue", 1)], None).unwrap();
    assert_eq!(some, all.replace("PodDisruptionBudgets, ", ""));
}
