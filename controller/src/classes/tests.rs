//! The reconciler against a scripted API server: each test states the exact writes.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use hostcap_compute::class::{DEFAULT_ANNOTATION, FINALIZER, FROZEN_ANNOTATION};
use hostcap_compute::cpu::catalog::Catalog;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::reconcile::{Progress, Reconciler};
use super::{Controller, Settings};
use crate::cache::Cache;
use crate::client::fake::{FakeServer, Reply, Sent, class, list, node};
use crate::events::Recorder;
use crate::runtime::Metrics;

const NOTHING: [&str; 0] = [];

/// What the cluster does with a patch that holds the frozen record.
#[derive(Clone, Copy, PartialEq)]
enum Policy {
    Allow,
    Fail(u16),
    Strip,
}

/// One class named `a`, in a cluster of two Nodes.
struct Stage {
    server: FakeServer,
    stored: Arc<Mutex<Value>>,
    controller: Controller,
    metrics: Metrics,
    leading_since: Instant,
    progress: Option<Progress>,
}

impl Stage {
    fn new(class: Value, policy: Policy) -> Self {
        let (server, metrics) = (FakeServer::new(|_| Ok(list([]))), Metrics::default());
        let settings = Settings {
            catalog: Catalog::builtin(),
            settle: Duration::ZERO,
            instance: "us".into(),
            keeps_classes: true,
        };
        let stage = Self {
            controller: Controller::new(server.client(), Cache::default(), settings, &metrics),
            stored: Arc::new(Mutex::new(class)),
            leading_since: Instant::now(),
            progress: None,
            server,
            metrics,
        };
        stage.enforce(policy);
        stage.deliver_class();
        stage.list_nodes();
        stage
    }

    fn enforce(&self, policy: Policy) {
        let stored = self.stored.clone();
        let script = move |request: &Sent| serve(&mut stored.lock().unwrap(), request, policy);
        self.server.play(script);
    }

    fn deliver_class(&self) {
        self.controller.cache.put_class(self.class());
    }

    fn list_nodes(&self) {
        let nodes = [node("old", &["aes"]), node("new", &["aes", "avx"])];
        self.controller.cache.put_nodes(nodes);
    }

    fn class(&self) -> Value {
        self.stored.lock().unwrap().clone()
    }

    fn condition(&self, r#type: &str) -> Value {
        let conditions = self.class()["status"]["conditions"].take();
        let mut conditions = conditions.as_array().unwrap().iter();
        let found = conditions.find(|condition| condition["type"] == r#type);
        found.cloned().unwrap_or_default()
    }

    fn has_phase_metric(&self, phase: &str) -> bool {
        let series = format!("hostcap_class_phase{{class=\"a\",phase=\"{phase}\"}} 1");
        self.metrics.encode().contains(&series)
    }

    /// Reconciles once, with any pause over, and names what was asked of the server.
    async fn reconcile(&mut self) -> Vec<&'static str> {
        let reconciler = Reconciler {
            controller: &self.controller,
            client: &self.server.client(),
            leading_since: self.leading_since,
            events: Recorder::new("us"),
        };
        let relist = self.controller.nodes.relist.notified();
        let mut progress = self.progress.take();
        progress.iter_mut().for_each(|p| p.freezer.skip_pause());
        self.progress = reconciler.run("a", progress).await;
        let mut asked: Vec<_> = self.server.take_requests().iter().map(describe).collect();
        asked.extend(relist.now_or_never().map(|()| "list the nodes"));
        asked
    }

    /// Reconciles once, after the watch has brought the class.
    async fn step(&mut self) -> Vec<&'static str> {
        self.deliver_class();
        self.reconcile().await
    }
}

fn describe(request: &Sent) -> &'static str {
    match &request.body["metadata"] {
        _ if request.method == "GET" && request.query.is_empty() => "discovery",
        _ if request.method == "GET" => "list VMs",
        _ if request.path.ends_with("/status") => "status",
        _ if request.query.contains("dryRun") => "dry run",
        metadata if metadata["annotations"][FROZEN_ANNOTATION].is_string() => "record",
        _ => "finalizers",
    }
}

fn serve(stored: &mut Value, request: &Sent, policy: Policy) -> Reply {
    if request.method == "GET" {
        return Ok(list([]));
    }
    let mut patched = stored.clone();
    match serde_json::from_value::<json_patch::Patch>(request.body.clone()) {
        Ok(steps) => json_patch::patch(&mut patched, &steps).unwrap(),
        Err(_) => json_patch::merge(&mut patched, &request.body),
    }
    let version = patched["metadata"]["resourceVersion"].as_str().unwrap();
    let version: u32 = version.parse().unwrap();
    if stored["metadata"]["resourceVersion"] != version.to_string().as_str() {
        return Err((409, "the object has been modified"));
    }
    match policy {
        _ if request.body["metadata"]["annotations"].is_null() => {}
        Policy::Allow => {}
        Policy::Fail(code) => return Err((code, "annotations are managed by GitOps")),
        Policy::Strip => drop(
            patched["metadata"]
                .as_object_mut()
                .unwrap()
                .remove("annotations"),
        ),
    }
    if patched != *stored && !request.query.contains("dryRun") {
        patched["metadata"]["resourceVersion"] = json!((version + 1).to_string());
        *stored = patched.clone();
    }
    Ok(patched)
}

fn discovery() -> Value {
    class("a", json!({"type": "Discovery"}))
}

fn nehalem(name: &str) -> Value {
    class(name, json!({"type": "Model", "model": "Nehalem"}))
}

#[tokio::test]
async fn the_record_is_stored_before_the_status_and_then_nothing_is_written() {
    let mut stage = Stage::new(discovery(), Policy::Allow);
    assert_eq!(stage.step().await, ["record"]);
    assert_eq!(stage.reconcile().await, NOTHING, "the watch is behind");
    assert!(!stage.has_phase_metric("Ready"));
    assert_eq!(stage.step().await, ["status"]);
    assert!(stage.has_phase_metric("Ready"));
    assert_eq!(stage.step().await, NOTHING);
    let class = stage.class();
    assert_eq!(class["metadata"]["finalizers"], json!([FINALIZER]));
    assert_eq!(class["status"]["cpuFeatures"]["enabled"], json!(["aes"]));
    assert_eq!(class["status"]["availableNodes"], json!(["new", "old"]));
}

#[tokio::test]
async fn a_new_leader_writes_only_after_a_list_in_its_own_term() {
    let mut stage = Stage::new(nehalem("a"), Policy::Allow);
    stage.leading_since = Instant::now();
    assert_eq!(stage.step().await, ["list the nodes"]);
    stage.list_nodes();
    assert_eq!(stage.step().await, ["finalizers"]);
    assert_eq!(stage.step().await, ["status"]);
}

#[tokio::test]
async fn a_write_from_an_old_version_changes_nothing() {
    let mut stage = Stage::new(discovery(), Policy::Allow);
    stage.stored.lock().unwrap()["metadata"]["resourceVersion"] = json!("7");
    assert_eq!(stage.reconcile().await, ["record"]);
    assert!(stage.class()["metadata"]["annotations"].is_null());
    assert_eq!(stage.step().await, ["record"]);
}

#[tokio::test]
async fn a_record_that_is_not_kept_makes_the_class_pending_until_it_is() {
    let features = class("a", json!({"type": "Features", "features": ["aes"]}));
    let policies = [
        (Policy::Fail(422), "managed by GitOps"),
        (Policy::Fail(500), "managed by GitOps"),
        (Policy::Strip, "removes or changes it"),
    ];
    for class in [discovery(), features] {
        for (policy, cause) in policies {
            let mut stage = Stage::new(class.clone(), policy);
            for _ in 0..7 {
                stage.step().await;
            }
            assert_eq!(stage.class()["status"]["phase"], "Pending");
            assert!(stage.class()["status"]["cpuFeatures"].is_null());
            let ready = stage.condition("Ready");
            assert_eq!(ready["reason"], "FrozenRecordRefused");
            assert!(
                ready["message"].as_str().unwrap().contains(cause),
                "{ready}"
            );
            assert!(stage.has_phase_metric("Pending"));

            stage.controller.cache.age_node_list(Duration::from_mins(1));
            assert_eq!(stage.step().await, ["dry run"]);
            stage.enforce(Policy::Allow);
            assert_eq!(stage.step().await, ["dry run", "list the nodes"]);
            stage.list_nodes();
            assert_eq!(stage.step().await, ["dry run", "record"]);
            assert_eq!(stage.step().await, ["status"]);
            assert_eq!(stage.class()["status"]["cpuModel"]["name"], "Nehalem");
            assert!(stage.has_phase_metric("Ready"));
        }
    }
}

#[tokio::test]
async fn a_record_that_keeps_being_removed_is_restored_without_a_list_and_then_reported() {
    let mut stage = Stage::new(discovery(), Policy::Allow);
    assert_eq!(stage.step().await, ["record"]);
    assert_eq!(stage.step().await, ["status"]);
    for expected in ["record", "record", "status"] {
        let change = json!({"metadata": {"annotations": null, "resourceVersion": fastrand::u16(9..).to_string()}});
        json_patch::merge(&mut stage.stored.lock().unwrap(), &change);
        assert_eq!(stage.step().await, [expected]);
    }
    assert_eq!(stage.class()["status"]["phase"], "Ready");
    let discovered = stage.condition("Discovered");
    assert_eq!(discovered["reason"], "FrozenRecordRefused");
}

#[tokio::test]
async fn two_default_classes_raise_a_condition_that_goes_with_the_second() {
    let default = |name| {
        let mut class = nehalem(name);
        class["metadata"]["annotations"] = json!({DEFAULT_ANNOTATION: "true"});
        class
    };
    let mut stage = Stage::new(default("a"), Policy::Allow);
    stage.controller.cache.put_class(default("b"));
    assert_eq!(stage.step().await, ["finalizers"]);
    assert_eq!(stage.step().await, ["status"]);
    let conflict = stage.condition("DefaultConflict");
    assert_eq!(conflict["status"], "True");
    assert!(conflict["message"].as_str().unwrap().contains("b "));
    assert_eq!(stage.step().await, NOTHING);
    stage.controller.cache.put_class(nehalem("b"));
    assert_eq!(stage.step().await, ["status"]);
    assert!(stage.condition("DefaultConflict").is_null());
}

#[tokio::test]
async fn a_deleted_class_is_released_only_once_its_vms_could_be_listed() {
    let mut class = nehalem("a");
    class["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
    class["metadata"]["finalizers"] = json!(["example.com/other", FINALIZER]);
    let mut stage = Stage::new(class, Policy::Allow);
    let stored = stage.stored.clone();
    stage
        .server
        .play(move |request| match request.method.as_str() {
            "GET" => Err((403, "no VMs for you")),
            _ => serve(&mut stored.lock().unwrap(), request, Policy::Allow),
        });
    assert_eq!(stage.step().await, ["list VMs", "discovery", "status"]);
    stage.enforce(Policy::Allow);
    assert_eq!(stage.step().await, ["list VMs", "list VMs", "finalizers"]);
    let left = &stage.class()["metadata"]["finalizers"];
    assert_eq!(*left, json!(["example.com/other"]));
}
