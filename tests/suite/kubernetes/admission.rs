//! The target pod as admission makes it, and as the scheduler ranks it.

use serde_json::{Value, json};

use super::{World, namespace, node, object, quota};
use crate::support::instances::pod;

fn limit_range(name: &str, item: Value) -> Value {
    object("LimitRange", name, json!({"spec": {"limits": [item]}}))
}

fn priority_class(name: &str, value: i32) -> Value {
    object("PriorityClass", name, json!({"value": value}))
}

#[test]
fn a_namespaces_selector_binds_the_next_pod() {
    let selecting = |key: &str| {
        World::new().with(namespace(
            json!({"annotations": {key: "pool=prod, disk=ssd"}}),
        ))
    };
    let labels = json!({"pool": "prod", "disk": "ssd"});
    let openshift = selecting("openshift.io/node-selector");
    openshift.drains("no", "pool=prod, which its Namespace adds");
    assert_eq!(openshift.clone().stopped().checked("")["canStart"], "no");
    openshift.labelled("b", labels.clone()).drains("yes", "");

    let plugin = selecting("scheduler.alpha.kubernetes.io/node-selector");
    plugin.drains("unknown", "PodNodeSelector");
    plugin
        .pod(json!({"spec": {"nodeSelector": labels}}))
        .drains("no", "pool=prod");
}

#[test]
fn a_selector_that_only_the_present_pod_has_is_doubtful_unless_a_migration_left_it() {
    let selecting = |key: &str| World::new().pod(json!({"spec": {"nodeSelector": {key: "a"}}}));
    selecting("rack").drains_with("--assume cluster", "unknown", "its present pod selects");
    selecting("kubernetes.io/hostname").drains("yes", "");
    let migration = json!({"spec": {"vmiName": "web", "addedNodeSelector": {"rack": "a"}}, "status": {"phase": "Succeeded"}});
    selecting("rack")
        .with(object("VirtualMachineInstanceMigration", "old", migration))
        .drains("yes", "");
}

#[test]
fn the_present_pod_shows_the_tolerations_that_admission_adds() {
    let tolerations = json!([{"key": "vms", "operator": "Exists"}]);
    let tainted = World::new().edit(
        "b",
        json!({"spec": {"taints": [{"key": "vms", "effect": "NoSchedule"}]}}),
    );
    tainted
        .clone()
        .pod(json!({"spec": {"tolerations": tolerations}}))
        .drains("yes", "");
    let annotations =
        json!({"scheduler.alpha.kubernetes.io/defaultTolerations": tolerations.to_string()});
    let annotated = tainted.with(namespace(json!({"annotations": annotations})));
    annotated.drains("no", "does not tolerate");
    annotated.without("Pod").drains("yes", "");
}

#[test]
fn the_next_pod_has_the_rules_and_labels_that_a_webhook_gave_the_present_one() {
    let avoiding = |key: &str| {
        let term = json!({"labelSelector": {"matchLabels": {key: "db"}}, "topologyKey": "kubernetes.io/hostname"});
        json!({"spec": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}})
    };
    let labelled = json!({"metadata": {"labels": {"app": "db"}}});
    let world = World::new().with(object("Pod", "other", pod("other", "b", "1Gi")));
    world
        .clone()
        .pod(avoiding("app"))
        .edit("other", labelled.clone())
        .drains("no", "app=db");
    world
        .pod(labelled)
        .edit("other", avoiding("app"))
        .drains("no", "app=db");
}

#[test]
fn a_limit_range_refuses_a_pod_by_each_of_its_bounds() {
    for (item, words) in [
        (
            json!({"type": "Container", "default": {"memory": "1Gi"}}),
            "default limit is below",
        ),
        (
            json!({"type": "Container", "min": {"cpu": "10m"}}),
            "guest-console-log does not reach its minimum of 10m",
        ),
        (
            json!({"type": "Container", "max": {"cpu": "1"}, "default": {"cpu": "2"}}),
            "maximum of 1 for cpu",
        ),
        (
            json!({"type": "Container", "maxLimitRequestRatio": {"cpu": "2"}}),
            "ratio",
        ),
        (
            json!({"type": "Pod", "max": {"memory": "4Gi"}}),
            "the pod does not stay within",
        ),
    ] {
        let world = World::new().with(limit_range("limits", item));
        world.drains("no", words);
        assert_eq!(world.stopped().checked("")["canStart"], "no");
    }
    let wide = limit_range(
        "wide",
        json!({"type": "Container", "default": {"memory": "16Gi", "cpu": "2"}}),
    );
    let narrow = limit_range(
        "narrow",
        json!({"type": "Container", "default": {"memory": "1Gi"}}),
    );
    World::new().with(wide.clone()).drains("yes", "");
    World::new()
        .with(wide)
        .with(narrow)
        .drains("unknown", "default/narrow");
}

#[test]
fn a_limit_ranges_default_request_takes_room() {
    let hooks = json!({"hooks.kubevirt.io/hookSidecars": "[{}]"});
    let world = World::new().edit("web", json!({"metadata": {"annotations": hooks}}));
    let item = json!({"type": "Container", "defaultRequest": {"memory": "60Gi"}});
    world
        .with(limit_range("limits", item))
        .drains("no", "of memory");
}

#[test]
fn pod_security_refuses_what_its_level_forbids() {
    let enforcing = |level: &str| {
        World::new().with(namespace(
            json!({"labels": {"pod-security.kubernetes.io/enforce": level}}),
        ))
    };
    let profile = json!({"virtualMachineInstanceProfile": {"customProfile": {"runtimeDefaultProfile": true}}});
    let shared_file =
        json!({"volumes": [{"name": "d", "hostDisk": {"path": "/d", "shared": true}}]});
    let has_profile =
        json!({"spec": {"securityContext": {"seccompProfile": {"type": "RuntimeDefault"}}}});
    enforcing("restricted").drains("no", "seccomp");
    enforcing("restricted")
        .pod(has_profile)
        .drains("unknown", "seccomp");
    enforcing("restricted")
        .configured(json!({"seccompConfiguration": profile}))
        .drains("yes", "");
    enforcing("restricted")
        .labelled(
            "default",
            json!({"pod-security.kubernetes.io/enforce-version": "v1.18"}),
        )
        .drains("yes", "");
    enforcing("baseline").drains("yes", "");
    enforcing("baseline")
        .spec(shared_file)
        .drains("no", "hostPath");
    enforcing("baseline")
        .configured(json!({"developerConfiguration": {"featureGates": ["Root"]}}))
        .drains("no", "root");
    enforcing("baseline")
        .configured(json!({"selinuxLauncherType": "spc_t"}))
        .drains("no", "SELinux");
}

#[test]
fn a_priority_class_must_exist_where_the_list_is_whole() {
    let world = World::new().spec(json!({"priorityClassName": "gold"}));
    world.drains("yes", "whether its PriorityClass exists");
    let listed = world.with(priority_class("system-node-critical", 2_000_001_000));
    listed.drains("no", "PriorityClass gold does not exist");
    listed.with(priority_class("gold", 10)).drains("yes", "");
}

#[test]
fn a_quota_on_limits_gives_the_pod_limits() {
    let limited = |entry: &str, hard: &str| {
        World::new()
            .without("Pod")
            .with(quota(json!({entry: hard}), json!({entry: "0"})))
    };
    limited("limits.memory", "17Gi").drains("yes", "");
    limited("limits.memory", "16Gi").drains("no", "limits.memory");
    let ratio = namespace(json!({"labels": {"alpha.kubevirt.io/auto-memory-limits-ratio": "1.5"}}));
    limited("limits.memory", "16Gi")
        .with(ratio)
        .drains("yes", "");
    limited("limits.cpu", "1015m").drains("yes", "");
    limited("limits.cpu", "1014m").drains("no", "limits.cpu");
    limited("limits.cpu", "8")
        .release("v1.4.1")
        .drains("no", "compute states none");
}

#[test]
fn a_full_quota_is_no_verdict_while_a_migration_uses_it() {
    let full = World::new().with(quota(json!({"pods": "3"}), json!({"pods": "3"})));
    assert_eq!(full.checked("")["canMove"], "no");
    let migration = object(
        "VirtualMachineInstanceMigration",
        "m",
        json!({"spec": {"vmiName": "other"}}),
    );
    assert_eq!(full.with(migration).checked("")["canMove"], "unknown");
}

#[test]
fn a_quota_can_hold_each_move_and_not_all_of_them() {
    let two = |hard: &str| {
        World::new().with_vm("db", "a").with(quota(
            json!({"limits.memory": hard}),
            json!({"limits.memory": "0"}),
        ))
    };
    two("20Gi").drains("unknown", "may run out of limits.memory");
    assert_eq!(
        two("20Gi").run("check FILE --drain a -o json").json()["drainable"],
        "unknown"
    );
    two("34Gi").drains("yes", "");
}

#[test]
fn no_migration_starts_under_a_parallel_limit_of_zero() {
    for limit in [
        "parallelMigrationsPerCluster",
        "parallelOutboundMigrationsPerNode",
    ] {
        World::new()
            .configured(json!({"migrations": {limit: 0}}))
            .drains("no", limit);
        World::new()
            .configured(json!({"migrations": {limit: 1}}))
            .drains("yes", "");
    }
}

#[test]
fn a_vm_of_a_higher_priority_preempts_where_no_node_has_room() {
    let world = World::new()
        .with_vm("db", "b")
        .offering("b", json!({"memory": "12Gi"}));
    let eviction = |world: &World| world.checked("--drain a")["eviction"].clone();
    assert_eq!(eviction(&world)["effect"], "hangs");

    let ranked = world
        .spec(json!({"priorityClassName": "gold"}))
        .with(priority_class("gold", 10));
    let evicted = eviction(&ranked);
    assert_eq!(
        (&evicted["effect"], &evicted["names"]),
        (&json!("preempts"), &json!(["default/db"]))
    );
    assert!(
        evicted["message"]
            .as_str()
            .unwrap()
            .contains("powers VMs off")
    );
    assert_eq!(ranked.run("check FILE --drain a").code, Some(1));
    assert_eq!(
        eviction(
            &ranked
                .clone()
                .edit("gold", json!({"preemptionPolicy": "Never"}))
        )["effect"],
        "hangs"
    );
    assert_eq!(eviction(&ranked.with(node("c"))), Value::Null);
}

fn full_quota(entry: &str, amount: &str) -> Value {
    let amounts = json!({entry: amount});
    object(
        "ResourceQuota",
        "team",
        json!({"spec": {"hard": amounts}, "status": {"hard": amounts, "used": amounts}}),
    )
}

#[test]
fn no_restart_is_advised_for_a_full_quota() {
    let world = World::new()
        .owned(json!({}))
        .with(full_quota("requests.memory", "9Gi"));
    let text = world.run("check FILE").exits(1).stdout;
    assert!(
        text.contains("raise requests.memory") && !text.contains("virtctl restart"),
        "{text}"
    );
}

#[test]
fn a_quota_on_migrations_or_a_namespace_that_ends_stops_a_move() {
    let entry = "count/virtualmachineinstancemigrations.kubevirt.io";
    World::new()
        .with(full_quota(entry, "5"))
        .drains("no", entry);
    let ending = namespace(json!({"deletionTimestamp": "2026-01-01T00:00:00Z"}));
    World::new().with(ending).drains("no", "is being deleted");
}

#[test]
fn an_affinity_that_only_the_present_pod_has_is_doubtful() {
    let requiring = |key: &str, operator: &str| {
        let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": operator}]}]});
        let affinity =
            json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
        World::new().pod(json!({"spec": {"affinity": affinity}}))
    };
    requiring("pool", "Exists").drains("unknown", "its present pod requires");
    requiring("pool", "Exists")
        .labelled("b", json!({"pool": "x"}))
        .drains("yes", "");
    requiring("node-labeller.kubevirt.io/obsolete-host-model", "Exists").drains("yes", "");
}

#[test]
fn the_next_start_loses_the_rules_that_the_template_has_lost() {
    let own = json!({"nodeSelector": {"pool": "x"}, "tolerations": [{"key": "gpu", "operator": "Exists"}]});
    let world = World::new().spec(own.clone()).pod(json!({"spec": own}));
    let world = world.edit(
        "a",
        json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}),
    );
    let world = world.owned(json!({"nodeSelector": null, "tolerations": null}));
    assert_eq!(world.checked("")["startsOn"], json!(["b"]));
}

#[test]
fn a_limit_range_counts_what_was_added_to_the_present_pod() {
    let limited = |most: &str| {
        let limits = json!({"domain": {"resources": {"limits": {"memory": "8Gi"}}}});
        let container = |name: &str, memory: &str| json!({"name": name, "resources": {"limits": {"memory": memory}}});
        let containers = json!([container("compute", "8460Mi"), container("proxy", "2Gi")]);
        let range = limit_range("pods", json!({"type": "Pod", "max": {"memory": most}}));
        World::new()
            .spec(limits)
            .pod(json!({"spec": {"containers": containers}}))
            .with(range)
    };
    limited("9Gi").drains("unknown", "all that its present pod has");
    limited("11Gi").drains("yes", "");
}

#[test]
fn a_vm_is_not_shut_down_where_a_taint_or_a_lost_network_would_keep_it_off() {
    let stuck = World::new().offering("b", json!({"memory": "4Gi"}));
    let stops = |world: World| {
        let run = world
            .owned(json!({}))
            .run("drain a --nodes FILE --shut-down-stuck --assume networks -o json");
        run.json()["summary"]["shutDown"] == 1
    };
    let tainted = |key: &str| {
        stuck.clone().edit(
            "a",
            json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}}),
        )
    };
    assert!(stops(tainted("node.kubernetes.io/unschedulable")));
    assert!(!stops(tainted("gpu")));
    let networks = json!({
        "networks": [{"name": "default", "multus": {"networkName": "vlan-20"}}],
        "domain": {"devices": {"interfaces": [{"name": "default", "bridge": {}}]}},
    });
    let defining = |name: &str| {
        let definition = object(
            "NetworkAttachmentDefinition",
            name,
            json!({"apiVersion": "k8s.cni.cncf.io/v1"}),
        );
        stuck.clone().spec(networks.clone()).with(definition)
    };
    assert!(stops(defining("vlan-20")));
    assert!(!stops(defining("vlan-30")));
}

#[test]
fn a_vm_that_could_preempt_moves_alone_where_the_scheduler_chooses() {
    let world = World::new()
        .with_vm("low", "a")
        .with(priority_class("high", 1000));
    let world = world.spec(json!({"priorityClassName": "high"}));
    let steps = |flags: &str| {
        let plan = world
            .run(&format!("drain a --nodes FILE -o json{flags}"))
            .json();
        [0, 1].map(|at| plan["waves"][0]["moves"][at]["step"].clone())
    };
    assert_eq!([steps(""), steps(" --any-target")], [[1, 1], [1, 2]]);
}
