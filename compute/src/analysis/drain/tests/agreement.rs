//! `drainable`, which the VM watch serves, against a check of each host's drain.

use std::cell::Cell;
use std::sync::Arc;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use super::cluster::{
    budget, check_of, hosts, instance, launcher, migration, pod, quota, workloads,
};
use crate::fleet::{Assumed, Fleet};

fn node() -> impl Strategy<Value = &'static str> {
    select(vec!["a", "b", "c"])
}

/// The first is called `web`, like the VM of the other objects.
fn instances() -> impl Strategy<Value = Vec<Value>> {
    let others = ["None", "External", "LiveMigrateIfPossible"];
    let strategy = select([&["LiveMigrate"; 20][..], &others].concat());
    let one = (node(), 1..7_u8, strategy, proptest::bool::weighted(0.04));
    vec(one, 1..8).prop_map(|all| {
        let made = all.into_iter().enumerate().map(|(at, traits)| {
            let (node, size, strategy, is_pinned) = traits;
            let name = format!("web{}", "-".repeat(at));
            let mut vm = instance(&name, node, &format!("{size}Gi"));
            vm["spec"]["evictionStrategy"] = json!(strategy);
            if is_pinned {
                vm["status"]["conditions"][0]["status"] = json!("False");
            }
            vm
        });
        made.collect()
    })
}

fn surroundings() -> impl Strategy<Value = Vec<Value>> {
    let aimed = |to| migration("web", json!({"migrationState": {"targetNode": to}}));
    let one = prop_oneof![
        node().prop_map(move |to| vec![aimed(to)]),
        Just(vec![migration("web", json!({}))]),
        node().prop_map(|node| vec![launcher(node)]),
        (node(), 0..2_u8)
            .prop_map(|(node, spare)| vec![pod("queue", node), budget("queue", spare)]),
        select(vec!["4Gi", "40Gi"]).prop_map(|hard| vec![quota("memory", "1Gi", hard)]),
    ];
    vec(one, 0..2).prop_map(|all| all.concat())
}

#[test]
fn each_host_is_as_drainable_as_a_check_of_its_drain_says() {
    // Whether a node is ready, whether it is cordoned, and whether it runs etcd.
    let state = (
        proptest::bool::weighted(0.93),
        proptest::bool::weighted(0.07),
        proptest::bool::weighted(0.2),
    );
    let nodes = ([10..24_u64, 10..24, 10..24], vec(state, 3));
    let clusters = (nodes, instances(), surroundings(), any::<bool>());
    let met = Cell::new([0; 3]);
    let outcome = TestRunner::new(crate::seeded(300)).run(&clusters, |cluster| {
        let ((sizes, states), instances, surroundings, is_assumed) = cluster;
        let (mut hosts, workloads) = (hosts(sizes), workloads(&[instances, surroundings].concat()));
        for (record, (is_ready, is_cordoned, runs_etcd)) in hosts.iter_mut().zip(states) {
            let node = Arc::make_mut(record.node.as_mut().unwrap());
            (node.ready, node.cordoned) = (is_ready, is_cordoned);
            let role = runs_etcd.then(|| ("node-role.kubernetes.io/etcd".into(), "true".into()));
            node.labels = node.labels.to_map().into_iter().chain(role).collect();
        }
        let fleet = Fleet::new(&hosts).with_workloads(&workloads);
        let fleet = fleet.assuming(is_assumed.then_some(Assumed::Cluster));
        for room in fleet.drainable(&workloads.vms) {
            let check = fleet.check(&workloads.vms, &check_of(&[room.host]));
            prop_assert_eq!(
                Some(room.drainable),
                check.unwrap().drainable,
                "{}",
                room.host
            );
            let mut counts = met.get();
            counts[room.drainable as usize] += 1;
            met.set(counts);
        }
        Ok(())
    });
    outcome.unwrap();
    assert!(met.get().iter().all(|count| *count >= 50), "{met:?}");
}
