mod discovery;
mod index;
mod profiles;
mod properties;
mod status;
mod well_formed;

use serde_json::{Value, json};

use super::*;
use crate::baseline::tests::kvm;
use crate::class::{FROZEN_ANNOTATION, PROFILE_ANNOTATION};
use crate::host::labels::{LabelOptions, kubevirt_labels};
use crate::k8s::node::{Node, keys};

const NOW: &str = "2026-01-01T00:00:00Z";

/// A ready node whose CPU is `model`, with `+feature` added and `-feature` taken away.
fn node(name: &str, model: &str, changes: &str) -> Node {
    let host = kvm(name, model, changes);
    let mut labels = kubevirt_labels(&host, host.guest.as_deref(), &LabelOptions::default());
    labels.extend((host.vendor()).map(|v| (keys::CPU_VENDOR.key(v.as_str()), "true".to_owned())));
    Node::new(name, labels.into_iter().collect())
}

fn bare(name: &str, labels: &[(&str, &str)]) -> Node {
    Node::new(name, labels.iter().copied().collect())
}

fn labelled(node: Node, key: &str, value: &str) -> Node {
    let mut labels = node.labels.to_map();
    labels.insert(key.to_owned(), value.to_owned());
    Node::new(node.name, labels.into_iter().collect())
}

fn without(node: Node, prefix: &str) -> Node {
    let labels = node.labels.to_map().into_iter();
    let kept = labels.filter(|(key, _)| !key.starts_with(prefix));
    Node::new(node.name, kept.collect())
}

fn index(nodes: impl IntoIterator<Item = Node>) -> NodeIndex {
    nodes.into_iter().collect()
}

fn class(spec: Value) -> VirtualMachineClass {
    let metadata = json!({"name": "c", "generation": 3});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn discovery() -> VirtualMachineClass {
    class(json!({"cpu": {"type": "Discovery"}}))
}

fn exact_discovery() -> VirtualMachineClass {
    let mut class = discovery();
    annotate(&mut class, PROFILE_ANNOTATION, "exact");
    class
}

fn annotate(class: &mut VirtualMachineClass, key: &str, value: &str) {
    (class.metadata.annotations).insert(key.to_owned(), value.to_owned());
}

fn context() -> EvalContext<'static> {
    EvalContext::new(Catalog::builtin(), NOW)
}

/// Stores the record and the status as the controller would, and checks that this is final.
fn reconcile(class: &mut VirtualMachineClass, nodes: &NodeIndex) -> ClassStatus {
    let evaluation = evaluate(class, nodes, &context());
    if let Some(record) = &evaluation.record {
        annotate(class, FROZEN_ANNOTATION, record);
    }
    class.status = Some(evaluation.status.clone());
    let again = evaluate(class, nodes, &EvalContext::new(Catalog::builtin(), "later"));
    assert_eq!((&again.status, again.record), (&evaluation.status, None));
    evaluation.status
}

fn names(status: &ClassStatus) -> String {
    status.available_nodes.join(" ")
}

fn model(status: &ClassStatus) -> &str {
    status.cpu_model.as_ref().map_or("", |model| &model.name)
}

/// `STATUS REASON: MESSAGE` must start with `start` and contain `words`.
#[track_caller]
fn assert_condition(status: &ClassStatus, r#type: ConditionType, start: &str, words: &str) {
    let found = status.condition(&r#type).unwrap();
    let text = format!("{} {}: {}", found.status, found.reason, found.message);
    assert!(text.starts_with(start) && text.contains(words), "{text}");
}
