//! A plan's estimate, its restarts on other hosts, and its moves after the last wave.

use std::fs;

use serde_json::{Value, json};

use crate::support::instances::{instance, node_labels};
use crate::support::{Run, hostcap, list};

/// A ready Node with this much memory, in GiB.
fn node(name: &str, gib: u64, features: &[&str]) -> Value {
    let resources = json!({
        "cpu": "64", "memory": format!("{gib}Gi"), "pods": "110", "ephemeral-storage": "100Gi",
        "devices.kubevirt.io/kvm": "1k", "devices.kubevirt.io/tun": "1k", "devices.kubevirt.io/vhost-net": "1k",
    });
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "labels": node_labels(name, &[features, &["aes"]].concat())},
        "status": {"allocatable": resources, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

fn vm(name: &str, node: &str, gib: u64, feature: &str) -> Value {
    let mut vm = instance(name, node, feature);
    vm["spec"]["domain"]["memory"]["guest"] = json!(format!("{gib}Gi"));
    vm["metadata"]["ownerReferences"] = json!([{"kind": "VirtualMachine", "name": name}]);
    vm
}

fn pinned(mut vm: Value) -> Value {
    vm["status"]["conditions"] = json!([{"type": "LiveMigratable", "status": "False", "reason": "InterfaceNotLiveMigratable"}]);
    vm
}

fn run(objects: &[Value], line: &str) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, list(objects.iter().cloned()).to_string()).unwrap();
    hostcap(format!("{line} --nodes {}", file.path().display()).split(' '))
}

#[test]
fn the_estimate_follows_the_memory_the_link_the_limits_and_the_time_for_a_host() {
    let mut objects = vec![node("a", 200, &[]), node("b", 200, &[])];
    objects.extend((0..4).map(|at| vm(&format!("vm-{at}"), "a", 32, "aes")));
    let seconds = |objects: &[Value], flags: &str| {
        let plan = run(objects, &format!("drain a -o json --link-speed {flags}"))
            .exits(0)
            .json();
        assert_eq!(plan["estimate"]["seconds"], plan["waves"][0]["seconds"]);
        plan["estimate"]["seconds"].as_u64().unwrap()
    };
    // With its pod's overhead, a VM has 278 Gbit. Two share the link, and each batch takes 15 s more.
    assert_eq!(seconds(&objects, "10"), 2 * (56 + 15) + 900);
    assert_eq!(
        seconds(&objects, "2.5 --host-time 1h"),
        2 * (222 + 15) + 3600
    );
    assert_eq!(seconds(&objects, "10G --parallel 1"), 4 * (28 + 15) + 900);
    assert_eq!(
        seconds(&objects, "10 --parallel 4"),
        seconds(&objects, "10")
    );
    let migrations = json!({"parallelOutboundMigrationsPerNode": 4});
    objects.push(json!({"apiVersion": "kubevirt.io/v1", "kind": "KubeVirt", "metadata": {"name": "kubevirt"}, "spec": {"configuration": {"migrations": migrations}}}));
    assert_eq!(seconds(&objects, "10"), 111 + 15 + 900);
    let text = run(&objects, "drain a --link-speed 2.5").stdout;
    assert!(
        text.contains("links of 2.5") && text.contains("15 min for each host"),
        "{text}"
    );
    run(&objects, "drain a --host-time 15").fails_with("needs a unit, as in 15m");
    for speed in ["0", "fast", "-1", "inf"] {
        run(&objects, &format!("drain a --link-speed={speed}")).fails_with("a number of Gbit/s");
    }
}

#[test]
fn a_restart_on_another_host_is_short_and_keeps_its_targets_out_of_its_wave() {
    let mut objects = vec![
        node("a", 64, &["avx"]),
        node("b", 64, &["avx"]),
        node("c", 64, &[]),
        node("d", 64, &[]),
    ];
    objects.extend([
        pinned(vm("gpu-1", "a", 8, "avx")),
        pinned(vm("gpu-2", "b", 8, "avx")),
    ]);
    let plan = run(&objects, "drain --all --at-once 2 --restart-stuck -o json")
        .exits(0)
        .json();
    for wave in plan["waves"].as_array().unwrap() {
        for shutdown in wave["shutDown"].as_array().unwrap() {
            assert_eq!(
                (&shutdown["atOnce"], &shutdown["seconds"]),
                (&json!(true), &json!(120))
            );
            assert!(
                !wave["hosts"]
                    .as_array()
                    .unwrap()
                    .contains(&shutdown["restartsOn"])
            );
        }
    }
    assert_eq!(plan["summary"]["shutDown"], 3);
    let script = run(&objects, "drain a --restart gpu-1 -o kubevirt")
        .exits(0)
        .stdout;
    assert!(script.find("virtctl start gpu-1").unwrap() < script.find("kubectl drain").unwrap());

    // Only a VM that may also be off for its wave stays off, where no other host would start it.
    let plan = run(&objects, "drain a,b --restart gpu-1 -o json")
        .exits(1)
        .json();
    assert!(
        plan["blocked"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["vm"] == "default/gpu-2")
    );
    objects.remove(1);
    objects.pop();
    let text = run(&objects, "drain a --restart-stuck").exits(1).stdout;
    assert!(
        text.contains("no other host is known to start it"),
        "{text}"
    );
    let plan = run(
        &objects,
        "drain a --restart-stuck --shut-down-stuck -o json",
    )
    .exits(0)
    .json();
    assert_eq!(plan["estimate"]["longestDowntimeSeconds"], 900 + 120);
}

/// The objects once a plan's moves have been made.
fn after(objects: &[Value], plan: &Value) -> Vec<Value> {
    let (mut objects, waves) = (objects.to_vec(), plan["waves"].as_array().unwrap().iter());
    for planned in waves
        .chain([&plan["rebalance"]])
        .filter_map(|it| it["moves"].as_array())
        .flatten()
    {
        let is_moved = |it: &&mut Value| {
            planned["vm"] == format!("default/{}", it["metadata"]["name"].as_str().unwrap())
        };
        let place = &mut objects.iter_mut().find(is_moved).unwrap()["status"]["nodeName"];
        assert_eq!(*place, planned["from"]);
        *place = planned["to"].clone();
    }
    objects
}

#[test]
fn rebalancing_leaves_no_host_empty_beside_full_ones() {
    let mut objects = Vec::from(["a", "b", "c"].map(|name| node(name, 64, &[])));
    objects.extend((0..12).map(|at| vm(&format!("vm-{at}"), ["a", "b", "c"][at % 3], 8, "aes")));
    let fewest = |flags: &str| {
        let objects = after(
            &objects,
            &run(&objects, &format!("drain --all -o json{flags}"))
                .exits(0)
                .json(),
        );
        let on = |name: &str| {
            objects
                .iter()
                .filter(|it| it["status"]["nodeName"] == name)
                .count()
        };
        ["a", "b", "c"].map(on).into_iter().min().unwrap()
    };
    assert!(fewest("") == 0 && fewest(" --rebalance") >= 3);
    let script = run(&objects, "drain --all --rebalance -o kubevirt").stdout;
    assert!(script.contains("hostcap.io/step: 4-1"), "{script}");
}

#[test]
fn rebalancing_restores_the_reserve_as_capacity_sees_it() {
    // Only b can start the large VM, once the small ones have left it.
    let mut objects = vec![
        node("a", 40, &["avx"]),
        node("b", 40, &["avx"]),
        node("c", 40, &[]),
        node("d", 40, &[]),
    ];
    objects.extend([
        vm("large", "a", 34, "avx"),
        vm("small", "b", 8, "aes"),
        vm("other", "c", 8, "aes"),
    ]);
    let plan = run(&objects, "drain d --rebalance -o json").exits(0).json();
    assert_eq!(
        [
            &plan["rebalance"]["reserveBefore"],
            &plan["rebalance"]["reserveAfter"]
        ],
        ["no", "yes"]
    );
    run(&objects, "capacity").exits(1);
    run(&after(&objects, &plan), "capacity").exits(0);
}
