//! Reading a fleet and computing its baseline, in one process. `scripts/compare` measures whole
//! processes against their peers.

#![allow(clippy::unwrap_used)]

use std::hint::black_box;
use std::path::Path;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use hostcap_compute::baseline::{Options, Pool, split};
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::host::Host;
use hostcap_compute::k8s::node::Node;
use hostcap_probe::capture::Reader;
use serde_json::{Value, json};

const HOSTS: usize = 1000;

fn fixture(path: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("fixtures")
        .join(path)
}

fn sample(name: &str) -> String {
    std::fs::read_to_string(fixture("captures").join(name)).unwrap()
}

fn read(text: &str) -> Vec<Host> {
    let reader = Reader::new(Catalog::builtin());
    reader
        .records_of_texts([("fleet", black_box(text))])
        .complete()
        .unwrap()
}

/// The fixture fleet, repeated, as a list of Nodes.
fn node_list() -> Value {
    let fleet = Reader::new(Catalog::builtin()).records(&[fixture("fleet")]);
    let hosts = fleet.complete().unwrap();
    let mut list: Value = serde_json::from_str(&sample("nodes.json")).unwrap();
    let node = |(number, host): (usize, &Host)| {
        let mut node = list["items"][1].clone();
        node["metadata"]["name"] = format!("node-{number}").into();
        node["metadata"]["labels"] = json!(Node::of_host(host).labels);
        node
    };
    list["items"] = (0..HOSTS).zip(hosts.iter().cycle()).map(node).collect();
    list
}

fn reading(criterion: &mut Criterion) {
    let nodes = node_list();
    let capabilities = sample("capabilities.xml");
    let cpu = &capabilities[capabilities.find("<cpu>").unwrap()..];
    let cpu = cpu.split_inclusive("</cpu>").next().unwrap();
    let mut group = criterion.benchmark_group("read");
    for (name, text) in [
        ("nodes as JSON", format!("{nodes:#}")),
        ("nodes as YAML", serde_saphyr::to_string(&nodes).unwrap()),
        ("cpu elements", cpu.repeat(HOSTS)),
        ("capabilities", capabilities.clone()),
        ("cpuid", sample("cpuid.txt")),
        ("cpuinfo", sample("cpuinfo.txt")),
    ] {
        group.throughput(Throughput::Bytes(text.len() as u64));
        group.bench_function(name, |bencher| bencher.iter(|| read(&text)));
    }
}

fn baselines(criterion: &mut Criterion) {
    let hosts = read(&node_list().to_string());
    criterion.bench_function("baseline", |bencher| {
        bencher.iter(|| {
            let pools = split(black_box(&hosts)).pools.into_iter();
            let pool = |hosts: Vec<_>| Pool::of(Catalog::builtin(), &hosts, &Options::default());
            pools.map(pool).collect::<Vec<_>>()
        });
    });
}

criterion_group!(benches, reading, baselines);
criterion_main!(benches);
