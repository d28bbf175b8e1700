//! What one Node event costs the controller in memory, with 5,000 nodes and 100 classes.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::hint::black_box;

use criterion::{BatchSize, Criterion, criterion_group, criterion_main};
use hostcap_compute::catalog::Catalog;
use hostcap_compute::class::{ClassStatus, FROZEN_ANNOTATION, VirtualMachineClass};
use hostcap_compute::evaluate::{Circumstances, Membership, NodeIndex, evaluate, status_of};
use hostcap_compute::host::Report;
use hostcap_compute::labels::keys;
use hostcap_compute::node::Node;
use hostcap_compute::quantity::Quantity;
use serde_json::json;

const NODES: usize = 5000;
const CLASSES: usize = 100;
const CPU_TYPES: usize = 40;
const CHANGING: usize = NODES / 2;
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
    let mut node = Node::new(name, labels.into_iter().collect());
    let mut chance = fastrand::Rng::with_seed(number as u64);
    node.allocatable.cpu = Quantity::from_millis(1000 << chance.i64(4..8));
    node.allocatable.memory = Quantity::from_bytes(chance.u64(1 << 36..1 << 40));
    node
}

/// As the controller leaves it, and with a selector of its own that every node matches.
fn class(number: usize, nodes: &NodeIndex) -> VirtualMachineClass {
    let cpu = match number % 3 {
        0 => json!({"type": "Discovery"}),
        1 => json!({"type": "Features", "features": ["aes"]}),
        _ => json!({"type": "Model", "model": "Nehalem"}),
    };
    let name = format!("class-{number}");
    let selector =
        json!({"matchExpressions": [{"key": ZONE, "operator": "NotIn", "values": [name]}]});
    let class = json!({"metadata": {"name": name}, "spec": {"cpu": cpu, "nodeSelector": selector}});
    let mut class: VirtualMachineClass = serde_json::from_value(class).unwrap();
    let evaluation = evaluate(&class, nodes, &Circumstances::new(Catalog::builtin(), NOW));
    assert_eq!(evaluation.available, NODES);
    let record = evaluation
        .record
        .map(|text| (FROZEN_ANNOTATION.to_owned(), text));
    class.metadata.annotations.extend(record);
    class.status = Some(evaluation.status);
    class
}

struct Cluster {
    index: NodeIndex,
    classes: Vec<(VirtualMachineClass, Membership)>,
}

impl Cluster {
    fn new(types: &[Labels]) -> Self {
        let nodes = (0..NODES).map(|number| node(number, types[number % CPU_TYPES].clone()));
        let index: NodeIndex = nodes.collect();
        let classes = (0..CLASSES).map(|number| {
            let class = class(number, &index);
            let membership = Membership::of(&class);
            (class, membership)
        });
        Self {
            classes: classes.collect(),
            index,
        }
    }

    /// Applies an event, where `None` is a deletion, and returns the classes that it affects.
    fn handle(&mut self, event: Option<Node>) -> Vec<usize> {
        let change = match event {
            Some(node) => self.index.apply(node),
            None => self.index.remove(&format!("node-{CHANGING:05}")),
        };
        let is_affected = |at: &usize| change.iter().any(|c| self.classes[*at].1.is_affected_by(c));
        (0..CLASSES).filter(is_affected).collect()
    }

    fn status(&self, class: usize) -> ClassStatus {
        status_of(&self.classes[class].0, &self.index, Catalog::builtin(), NOW)
    }
}

/// Each event is undone by the next, and both are timed.
fn node_change(criterion: &mut Criterion) {
    let types = cpu_types();
    let mut cluster = Cluster::new(&types);
    let changed = |change: &dyn Fn(&mut Labels)| {
        let mut labels = types[CHANGING % CPU_TYPES].clone();
        change(&mut labels);
        Some(node(CHANGING, labels))
    };
    let usual = changed(&|_| {});
    let relabelled = changed(&|labels| drop(labels.insert("team".into(), "a".into())));
    let poorer = changed(&|labels| drop(labels.remove(&keys::CPU_FEATURE.key("aes"))));
    for (event, other, affected) in [
        ("a heartbeat", usual.clone(), 0),
        ("a label that no class selects", relabelled, 0),
        ("a lost feature", poorer, CLASSES),
        ("a node leaves", None, CLASSES),
    ] {
        let mut group = criterion.benchmark_group(event);
        let depths = [("update", 0), ("one status", 1), ("every status", CLASSES)];
        for (name, statuses) in depths.into_iter().filter(|(_, n)| *n <= affected) {
            cluster.handle(usual.clone());
            let mut events = [&other, &usual].into_iter().cycle().cloned();
            let mut work = |event| {
                let classes = cluster.handle(event);
                assert_eq!(classes.len(), affected);
                // The first class is a Discovery, the type with the most to work out.
                for class in classes.into_iter().take(statuses) {
                    black_box(cluster.status(class));
                }
            };
            group.bench_function(name, |bencher| {
                bencher.iter_batched(
                    || events.next().unwrap(),
                    &mut work,
                    BatchSize::PerIteration,
                );
            });
        }
    }
}

/// The least that keeping every status right could cost: one name out of each list, or back in.
fn floor(criterion: &mut Criterion) {
    let cluster = Cluster::new(&cpu_types());
    let lists = (0..CLASSES).map(|class| cluster.status(class).available_nodes);
    let mut lists: Vec<_> = lists.collect();
    let name = lists[0][CHANGING].clone();
    criterion.bench_function("edit every list in place", |bencher| {
        bencher.iter(|| {
            for list in black_box(&mut lists) {
                match list.len() {
                    NODES => drop(list.remove(CHANGING)),
                    _ => list.insert(CHANGING, name.clone()),
                }
            }
        });
    });
}

criterion_group!(benches, node_change, floor);
criterion_main!(benches);
