//! From watch events to gauges and Events, with no cluster.

use std::collections::BTreeSet;
use std::time::Duration;

use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::fleet::Assumed;
use hostcap_compute::platform::ObjectKind;
use hostcap_compute::platform::kubevirt::ContextObject;
use kube::core::Status;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::metrics::{Shown, VmMetrics};
use super::report::Report;
use super::snapshot::{Sight, Stores};
use crate::cache::Cache;
use crate::client::{Error, fake};
use crate::read::{Store, WatchEvent};
use crate::runtime::Metrics;

fn node(name: &str, features: &[&str]) -> Value {
    let nehalem = ["cx16", "lahf_lm", "popcnt", "sse4.1", "sse4.2", "ssse3"];
    let mut node = fake::node(name, &[features, &nehalem].concat());
    node["metadata"]["labels"]["kubernetes.io/arch"] = json!("amd64");
    node["metadata"]["labels"]["machine-type.node.kubevirt.io/q35"] = json!("true");
    for device in ["kvm", "tun", "vhost-net"] {
        node["status"]["allocatable"][format!("devices.kubevirt.io/{device}")] = json!("1k");
    }
    node["status"]["allocatable"]["ephemeral-storage"] = json!("100Gi");
    node
}

fn instance(name: &str, feature: &str) -> Value {
    json!({
        "apiVersion": "kubevirt.io/v1",
        "metadata": {"name": name, "namespace": "prod", "uid": name, "resourceVersion": "1"},
        "spec": {
            "architecture": "amd64",
            "evictionStrategy": "LiveMigrate",
            "domain": {
                "cpu": {"cores": 1, "model": "Nehalem", "features": [{"name": feature}]},
                "memory": {"guest": "1Gi"},
                "machine": {"type": "q35"},
                "devices": {"interfaces": [{"name": "default", "masquerade": {}}]},
            },
            "networks": [{"name": "default", "pod": {}}],
        },
        "status": {
            "phase": "Running",
            "nodeName": "a",
            "conditions": [{"type": "LiveMigratable", "status": "True"}],
        },
    })
}

fn send<T: PartialEq + Send + Sync>(store: &Store<T>, event: WatchEvent<'_>) -> bool {
    store.apply(event).is_some()
}

fn apply<T: PartialEq + Send + Sync>(store: &Store<T>, object: &Value) -> bool {
    send(store, WatchEvent::Applied(&to_raw_value(object).unwrap()))
}

fn fail<T: PartialEq + Send + Sync>(store: &Store<T>, code: u16) {
    let status = Status::failure("no", "").with_code(code);
    let error = Error::from(kube::Error::Api(status.boxed()));
    send(store, WatchEvent::Failed(&error));
}

/// KubeVirt with these instances on node `a`, which alone has `avx2`. Only `c` lacks `avx`.
fn cluster(instances: &[Value]) -> (Stores, Cache) {
    let (stores, cache) = (Stores::new(), Cache::default());
    cache.put_nodes([
        node("a", &["aes", "avx", "avx2"]),
        node("b", &["aes", "avx"]),
        node("c", &["aes"]),
    ]);
    send(&stores.instances[0], WatchEvent::Watching);
    fail(&stores.instances[1], 404);
    send(&stores.pods, WatchEvent::Watching);
    for store in &stores.context {
        use ObjectKind::{DeckhouseConfig, DeckhouseMigration, Network, Replica};
        match store.kind {
            DeckhouseConfig | DeckhouseMigration | Replica | Network => fail(store, 404),
            _ => drop(send(store, WatchEvent::Watching)),
        }
    }
    for instance in instances {
        apply(&stores.instances[0], instance);
    }
    (stores, cache)
}

fn store_of(stores: &Stores, kind: ObjectKind) -> &Store<ContextObject> {
    stores.context.iter().find(|it| it.kind == kind).unwrap()
}

fn judge(stores: &Stores, cache: &Cache) -> Report {
    Report::of(
        &stores.snapshot(cache).unwrap(),
        Catalog::builtin(),
        &BTreeSet::new(),
    )
}

#[track_caller]
fn assert_shows(report: Report, series: &[&str]) -> String {
    let metrics = Metrics::default();
    VmMetrics::new(&metrics, true).show(Shown::Report(report.into(), None));
    let page = metrics.encode().replace('"', "");
    for series in series {
        assert!(
            page.contains(&format!("\nhostcap_{series}\n")),
            "no {series} in {page}"
        );
    }
    page
}

#[test]
fn vms_of_one_shape_are_judged_once_and_each_has_its_gauge() {
    let features = ["aes", "avx", "avx2"];
    let instances = (0..30).map(|n| instance(&format!("vm-{n}"), features[n % 3]));
    let mut instances: Vec<_> = instances.collect();
    instances.push(instance("ended", "aes"));
    instances[30]["status"]["phase"] = json!("Succeeded");
    let (stores, cache) = cluster(&instances);
    let report = judge(&stores, &cache);
    assert_eq!(report.shapes, 3);
    let page = assert_shows(
        report,
        &[
            "vm_migration_targets{namespace=prod,name=vm-0} 2",
            "vm_migration_targets{namespace=prod,name=vm-1} 1",
            "vm_migration_targets{namespace=prod,name=vm-2} 0",
            "vms{state=movable} 20",
            "vms{state=unknown} 0",
            "vms_without_target{state=stuck,cause=features} 10",
            "node_drainable{node=a} 0",
            "node_drainable{node=b} 1",
            "vm_watch_current 1",
        ],
    );
    assert!(
        !page.contains("ended") && !page.contains("_unknown{"),
        "{page}"
    );
}

#[test]
fn only_a_changed_answer_of_the_same_instance_is_an_event() {
    let (stores, cache) = cluster(&[instance("fussy", "avx"), instance("plain", "aes")]);
    let reasons = |new: &Report, old: &Report| -> Vec<_> {
        let notices = new.changes_since(old);
        notices
            .map(|n| format!("{} {}", n.subject.name, n.reason))
            .collect()
    };
    let before = judge(&stores, &cache);
    cache.put_nodes([node("a", &["aes", "avx"]), node("b", &["aes"])]);
    let after = judge(&stores, &cache);
    assert_eq!(reasons(&after, &before), ["fussy NoMigrationTarget"]);
    assert_eq!(reasons(&before, &after), ["fussy MigrationTargetFound"]);
    assert!(reasons(&after, &Report::default()).is_empty());
    let lost = after.changes_since(&before).next().unwrap();
    assert_eq!(lost.subject.api_version, "kubevirt.io/v1");
    assert!(
        lost.is_warning && lost.note.contains("avx"),
        "{}",
        lost.note
    );

    let mut restarted = instance("fussy", "avx");
    restarted["metadata"]["uid"] = json!("another");
    apply(&stores.instances[0], &restarted);
    assert!(reasons(&judge(&stores, &cache), &before).is_empty());
}

#[test]
fn a_heartbeat_is_no_change() {
    let mut vm = instance("vm", "aes");
    let (stores, _) = cluster(&[vm.clone()]);
    vm["metadata"]["resourceVersion"] = json!("2");
    vm["metadata"]["generation"] = json!(2);
    vm["status"]["conditions"][0]["lastProbeTime"] = json!("2026-01-01T00:00:00Z");
    vm["status"]["interfaces"] = json!([{"ipAddress": "192.0.2.1"}]);
    vm["status"]["guestOSInfo"] = json!({"kernelRelease": "6.1"});
    assert!(!apply(&stores.instances[0], &vm));
    vm["status"]["nodeName"] = json!("b");
    assert!(apply(&stores.instances[0], &vm));
}

#[test]
fn what_cannot_be_seen_is_never_a_yes() {
    let unknown = [
        "vm_migration_targets{namespace=prod,name=vm} 0",
        "vm_unknown_migration_targets{namespace=prod,name=vm} 2",
        "vms_without_target{state=unknown,cause=evidence} 1",
        "node_drainable{node=a} 0",
        "node_drain_unknown{node=a} 1",
    ];
    let mut vm = instance("vm", "aes");
    let (stores, cache) = cluster(&[vm.clone()]);
    assert_shows(judge(&stores, &cache), &["node_drainable{node=a} 1"]);
    fail(&stores.pods, 403);
    assert_shows(judge(&stores, &cache), &unknown);
    fail(&stores.pods, 500);
    assert!(stores.snapshot(&cache).is_none());

    send(&stores.pods, WatchEvent::Watching);
    vm["spec"]["domain"] = json!("odd");
    apply(&stores.instances[0], &vm);
    assert_shows(judge(&stores, &cache), &unknown);
    fail(&stores.instances[0], 403);
    assert!(stores.snapshot(&cache).is_none());
}

#[test]
fn a_list_replaces_the_objects_only_when_it_is_complete() {
    let (stores, cache) = cluster(&[instance("old", "aes")]);
    let store = &stores.instances[0];
    let names = || Vec::from_iter(judge(&stores, &cache).vms.keys().map(ToString::to_string));
    let new = to_raw_value(&instance("new", "aes")).unwrap();
    let lost = to_raw_value(&instance("lost", "aes")).unwrap();
    send(store, WatchEvent::ListBegun);
    send(store, WatchEvent::Listed(&lost));
    send(store, WatchEvent::ListBegun);
    send(store, WatchEvent::Listed(&new));
    assert_eq!(names(), ["prod/old"]);
    send(store, WatchEvent::ListDone);
    assert_eq!(names(), ["prod/new"]);
}

#[test]
fn instances_that_are_denied_or_gone_withdraw_the_gauges() {
    // Deckhouse's instances count as denied only where the cluster has that kind.
    for (kind, code) in [(0, 403), (0, 404), (1, 403)] {
        let (stores, cache) = cluster(&[instance("vm", "aes")]);
        fail(&stores.instances[kind], code);
        assert_eq!(stores.sight(), Sight::Blind);
        assert!(stores.snapshot(&cache).is_none());
    }
}

#[test]
fn a_denied_rule_of_the_cluster_is_unknown_unless_it_is_vouched_for() {
    let denials: [fn(&Stores); 6] = [
        |stores| fail(&stores.pods, 403),
        |stores| fail(store_of(stores, ObjectKind::Namespace), 403),
        |stores| fail(store_of(stores, ObjectKind::LimitRange), 403),
        |stores| fail(store_of(stores, ObjectKind::Quota), 403),
        |stores| fail(store_of(stores, ObjectKind::Budget), 403),
        |stores| fail(store_of(stores, ObjectKind::Migration), 403),
    ];
    for deny in denials {
        let (stores, cache) = cluster(&[instance("vm", "aes")]);
        deny(&stores);
        let unknown = [
            "node_drain_unknown{node=a} 1",
            "node_drain_unknown{node=b} 1",
        ];
        assert_shows(judge(&stores, &cache), &unknown);
        let (snapshot, assumed) = (stores.snapshot(&cache).unwrap(), [Assumed::Cluster].into());
        let vouched = Report::of(&snapshot, Catalog::builtin(), &assumed);
        assert_shows(vouched, &["node_drainable{node=a} 1"]);
    }
}

#[test]
fn a_report_is_withdrawn_at_the_soonest_end_that_it_was_given() {
    let (stores, cache) = cluster(&[instance("vm", "aes")]);
    let metrics = Metrics::default();
    let gauges = VmMetrics::new(&metrics, true);
    gauges.show(Shown::Report(judge(&stores, &cache).into(), None));
    let later = Instant::now() + Duration::from_hours(1);
    gauges.withdraw_by(later);
    assert!(metrics.encode().contains("hostcap_node_drainable{"));
    gauges.withdraw_by(Instant::now());
    gauges.withdraw_by(later);
    let page = metrics.encode();
    assert!(page.contains("\nhostcap_vm_watch_current 0\n"), "{page}");
    for gauge in ["node_drainable", "vm_migration_targets", "vms"] {
        assert!(!page.contains(&format!("hostcap_{gauge}{{")), "{page}");
    }
}

#[test]
fn no_rest_keeps_a_change_from_the_gauges_for_five_seconds() {
    for took in [1, 100, 500, 1000, 2000].map(Duration::from_millis) {
        let rest = super::rest(took, super::REST_FOR_PODS);
        assert!(rest >= took / 4);
        assert!(took + rest + super::DEBOUNCE + took < Duration::from_secs(5));
    }
}
