//! What one Node event costs the controller in memory, with 5,000 nodes and 100 classes.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::hint::black_box;

use criterion::{BatchSize, Criterion, criterion_group, criterion_main};
use hostcap_compute::catalog::Catalog;
use hostcap_compute::class::VirtualMachineClass;
use hostcap_compute::evaluate::{Membership, NodeIndex, status_of};
use hostcap_compute::host::Report;
use hostcap_compute::labels::keys;
use hostcap_compute::node::Node;
use serde_json::json;

const NODES: usize = 5000;
const CLASSES: usize = 100;
const CPU_TYPES: usize = 40;
const NOW: &str = "2026-01-01T00:00:00Z";
const ZONE: &str = "topology.kubernetes.io/zone";

type Labels = BTreeMap<String, String>;

/// The labels of each CPU type: the fixture hosts, some with a feature taken away.
fn cpu_types() -> Vec<Labels> {
    let fleet = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/fleet")).unwrap();
    let mut files: Vec<_> = fleet.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    let variants = ["", "arat", "stibp", "ssbd"].into_iter().flat_map(|lost| {
        files.iter().map(move |file| {
            let report: Report = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
            let mut labels = Node::of_host(&report.host).labels.to_map();
            labels.remove(&keys::CPU_FEATURE.key(lost));
            labels
        })
    });
    variants.take(CPU_TYPES).collect()
}

fn node(number: usize, mut labels: Labels) -> Node {
    let name = format!("node-{number:05}");
    labels.insert(keys::HOSTNAME.to_owned(), name.clone());
    labels.insert(ZONE.to_owned(), format!("zone-{}", number % 3));
    Node::new(name, labels.into_iter().collect())
}

/// Frozen, and with a selector that every node has to be tried against.
fn class(number: usize, nodes: &NodeIndex) -> VirtualMachineClass {
    let cpu = match number % 3 {
        0 => json!({"type": "Discovery"}),
        1 => json!({"type": "Features", "features": ["aes"]}),
        _ => json!({"type": "Model", "model": "Nehalem"}),
    };
    let selector = json!({"matchExpressions": [{"key": ZONE, "operator": "Exists"}]});
    let spec = json!({"cpu": cpu, "nodeSelector": selector});
    let class = json!({"metadata": {"name": format!("class-{number}")}, "spec": spec});
    let mut class = serde_json::from_value(class).unwrap();
    let status = status_of(&class, nodes, Catalog::builtin(), NOW);
    assert_eq!(status.available_nodes.len(), NODES);
    class.status = Some(status);
    class
}

fn node_change(criterion: &mut Criterion) {
    let types = cpu_types();
    let nodes = (0..NODES).map(|number| node(number, types[number % CPU_TYPES].clone()));
    let mut index: NodeIndex = nodes.collect();
    let classes: Vec<_> = (0..CLASSES).map(|number| class(number, &index)).collect();
    let memberships: Vec<_> = classes.iter().map(Membership::of).collect();

    criterion.bench_function("evaluate one class of 5,000 nodes", |bencher| {
        bencher.iter(|| status_of(black_box(&classes[0]), &index, Catalog::builtin(), NOW));
    });

    let changed = |change: &dyn Fn(&mut Labels)| {
        let mut labels = types[0].clone();
        change(&mut labels);
        node(0, labels)
    };
    let usual = changed(&|_| {});
    let relabelled = changed(&|labels| drop(labels.insert("team".into(), "a".into())));
    let poorer = changed(&|labels| drop(labels.remove(&keys::CPU_FEATURE.key("aes"))));
    for (name, other, affected) in [
        ("a heartbeat", usual.clone(), 0),
        ("a label that no class selects", relabelled, 0),
        ("a lost feature", poorer, CLASSES),
    ] {
        index.apply(usual.clone());
        let mut turns = [&other, &usual].into_iter().cycle().cloned();
        let mut update = |node| {
            let change = index.apply(node);
            let is_affected = |m: &&Membership| change.iter().any(|c| m.is_affected_by(c));
            assert_eq!(memberships.iter().filter(is_affected).count(), affected);
        };
        criterion.bench_function(&format!("update for {name}"), |bencher| {
            bencher.iter_batched(
                || turns.next().unwrap(),
                &mut update,
                BatchSize::PerIteration,
            );
        });
    }
}

criterion_group!(benches, node_change);
criterion_main!(benches);
