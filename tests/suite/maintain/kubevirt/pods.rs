//! What kubelets, a ReplicaSet's controller and a budget's controller do, and a host's reboot.

use std::time::Instant;

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::front::Answer;
use super::{Api, Delay, StandIn, World, key, name};
use crate::support::cluster::NODES;
use crate::support::instances::{pod, remove_pod};

#[derive(Default)]
pub(super) struct Pods {
    made: usize,
    /// The pods that are about to end, and since when.
    ending: Vec<(Value, Instant)>,
    /// Those that replace evicted ones, and do not run yet.
    starting: Vec<Value>,
}

impl Pods {
    pub(super) fn new_name(&mut self, prefix: &str) -> String {
        self.made += 1;
        format!("{prefix}-{}", self.made)
    }

    pub(super) fn complete_later(&mut self, pod: Value) {
        self.ending.push((pod, Instant::now()));
    }
}

impl StandIn {
    /// Stores a running pod without a VM. `edit` may change it first.
    pub(in super::super) fn add_pod(&self, name: &str, node: &str, edit: impl FnOnce(&mut Value)) {
        let mut pod = pod(name, node, "64Mi");
        (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
        pod["metadata"]["namespace"] = json!("default");
        pod["metadata"]["ownerReferences"] = json!([
            {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": true},
        ]);
        edit(&mut pod);
        self.api.create(&pod);
        self.api.run_if_bound(&pod);
    }

    /// Stores a pod on each of these nodes, and a budget that lets one be away at a time.
    pub(in super::super) fn add_replicas(&self, app: &str, nodes: &[&str]) {
        for (node, letter) in nodes.iter().zip('a'..) {
            let label = |pod: &mut Value| pod["metadata"]["labels"] = json!({"app": app});
            self.add_pod(&format!("{app}-{letter}"), node, label);
        }
        self.api.create(&budget(app));
        self.api.allow_one_eviction(app);
    }
}

fn budget(app: &str) -> Value {
    json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget",
        "metadata": {"name": app, "namespace": "default"},
        "spec": {"maxUnavailable": 1, "selector": {"matchLabels": {"app": app}}},
    })
}

impl Api {
    /// The pod's node, once kube-scheduler has chosen one.
    pub(super) fn run_if_bound(&self, pod: &Value) -> Option<String> {
        let node = self.get(pod)["spec"]["nodeName"].as_str()?.to_owned();
        let conditions = json!([{"type": "Ready", "status": "True"}]);
        self.set_status(pod, json!({"phase": "Running", "conditions": conditions}));
        Some(node)
    }

    fn allow_one_eviction(&self, app: &str) {
        let status =
            json!({"observedGeneration": 1, "disruptionsAllowed": 1, "disruptedPods": null});
        self.set_status(&budget(app), status);
    }
}

impl World {
    /// The API server has answered an eviction with this code.
    pub(super) fn note_eviction(&mut self, namespace: &str, name: &str, code: StatusCode) {
        if name.starts_with("virt-launcher") {
            return self
                .ledger
                .offences
                .push(format!("{name} was to be evicted"));
        }
        if !code.is_success() {
            self.ledger.refused_evictions += usize::from(code == StatusCode::TOO_MANY_REQUESTS);
            return;
        }
        let evicted = self
            .api
            .cluster
            .get(&format!("/api/v1/namespaces/{namespace}/pods"), name);
        self.ledger.evicted.push(key(&evicted));
        if let Some(app) = evicted["metadata"]["labels"]["app"].as_str() {
            let mut replica = super::identity(&evicted);
            replica["metadata"]["name"] = json!(self.pods.new_name(app));
            for field in ["labels", "ownerReferences"] {
                replica["metadata"][field] = evicted["metadata"][field].clone();
            }
            replica["spec"] = json!({"containers": evicted["spec"]["containers"]});
            self.api.create(&replica);
            self.pods.starting.push(replica);
        }
        self.pods.ending.push((evicted, Instant::now()));
    }

    pub(super) fn advance_pods(&mut self) {
        let api = &self.api;
        for (pod, _) in self
            .pods
            .ending
            .extract_if(.., |(_, since)| *since < self.last_read)
        {
            match pod["metadata"]["deletionTimestamp"].is_null() {
                true => api.set_status(&pod, json!({"phase": "Succeeded"})),
                false => remove_pod(&api.cluster, &pod),
            }
        }
        if self.delay != Some(Delay::NewReplicas) {
            for pod in self
                .pods
                .starting
                .extract_if(.., |pod| api.run_if_bound(pod).is_some())
            {
                api.allow_one_eviction(pod["metadata"]["labels"]["app"].as_str().unwrap());
            }
        }
    }

    /// Only a cordoned node may go down, with no pods but those of DaemonSets.
    pub(super) fn reboot(&mut self, host: String) -> Answer {
        let cluster = &self.api.cluster;
        let fields = format!("spec.nodeName={host},status.phase!=Succeeded");
        let pods = cluster.try_send(
            "GET",
            &format!("/api/v1/pods?fieldSelector={fields}"),
            &Value::Null,
        );
        let pods = pods.unwrap()["items"].take();
        let left = pods
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["metadata"]["ownerReferences"][0]["kind"] != "DaemonSet");
        self.ledger
            .offences
            .extend(left.map(|pod| format!("{} went down with {host}", name(pod))));
        let status = json!({"status": {"nodeInfo": {"bootID": self.pods.new_name("boot")}}});
        if cluster.patch(NODES, &format!("{host}/status"), status)["spec"]["unschedulable"] != true
        {
            self.ledger
                .offences
                .push(format!("{host} went down without a cordon"));
        }
        self.ledger.maintained.push(host);
        Ok(())
    }
}
