use serde_json::{Value, json};

use super::catalog;
use super::fleet::as_node;
use crate::analysis::*;
use crate::baseline::tests::kvm;
use crate::class::status::{EvalContext, NodeIndex, evaluate};
use crate::class::{Phase, VirtualMachineClass};

fn class(spec: Value, status: Value) -> VirtualMachineClass {
    serde_json::from_value(json!({"metadata": {"name": "c"}, "spec": spec, "status": status}))
        .unwrap()
}

/// Haswell nodes, each with its changes.
fn nodes(nodes: &[(&str, &str)]) -> NodeIndex {
    nodes
        .iter()
        .map(|(name, changes)| as_node(&kvm(name, "Haswell", changes), &[]))
        .collect()
}

fn account(class: &VirtualMachineClass, nodes: &NodeIndex) -> ClassAccount {
    ClassAccount::of(class, nodes, &EvalContext::new(catalog(), ""))
}

#[test]
fn a_frozen_class_that_no_node_fits_is_reported_with_what_each_lacks() {
    let mut discovery = class(json!({"cpu": {"type": "Discovery"}}), Value::Null);
    (discovery.metadata.annotations).insert("hostcap.io/profile".into(), "exact".into());
    let (before, after) = (
        nodes(&[("a", ""), ("b", "")]),
        nodes(&[("a", "-hle -rtm"), ("b", "-rtm"), ("c", "-rtm")]),
    );
    let change = ClassChange::of(
        &discovery,
        &before,
        &after,
        &EvalContext::new(catalog(), ""),
    );
    assert_eq!(
        (change.phase_before, change.phase_after, change.is_harmed()),
        (Phase::Ready, Phase::Pending, true)
    );
    let lacking = |nodes: &[NodeMembership]| -> Vec<_> {
        nodes
            .iter()
            .map(|s| format!("{}: {}", s.hosts.join(" "), s.lacks_features))
            .collect()
    };
    assert_eq!(lacking(&change.lost), ["a: hle, rtm", "b: rtm"]);
    assert_eq!(lacking(&change.refused), ["c: rtm"]);
}

#[test]
fn a_stored_status_is_the_start_and_each_difference_has_a_cause() {
    let status = json!({"phase": "Ready", "cpuFeatures": {"enabled": ["avx2", "invtsc"]}, "availableNodes": ["downgraded", "fine", "gone"]});
    let stored = class(json!({"cpu": {"type": "Discovery"}}), status);
    let nodes = nodes(&[
        ("downgraded", "+invtsc -avx2"),
        ("fine", "+invtsc"),
        ("no-invtsc", ""),
    ]);
    let account = account(&stored, &nodes);
    assert_eq!(account.features.to_string(), "avx2, invtsc");
    let found: Vec<_> = account
        .differences
        .iter()
        .map(|d| (d.hosts.join(" "), d.listed, d.why.as_str()))
        .collect();
    let [unlisted, gone, downgraded] = &found[..] else {
        panic!("{found:?}")
    };
    assert!(
        unlisted.0 == "no-invtsc" && !unlisted.1 && unlisted.2.contains("Deckhouse demands invtsc")
    );
    assert!(gone.0 == "gone" && gone.1 && gone.2.contains("not among the nodes"));
    assert!(
        downgraded.0 == "downgraded"
            && downgraded.2.contains("avx2")
            && downgraded.2.contains("not caught up")
    );
}

#[test]
fn deckhouses_reading_of_an_empty_label_is_named() {
    let spec = json!({"cpu": {"type": "Host"}, "nodeSelector": {"matchLabels": {"node-role.kubernetes.io/vm": ""}}});
    let account = account(
        &class(spec, json!({"phase": "Ready", "availableNodes": ["a"]})),
        &nodes(&[("a", "")]),
    );
    assert!(
        account.differences[0]
            .why
            .ends_with("a missing label for an empty one, and Kubernetes does not")
    );
}

#[test]
fn the_nodes_that_a_status_had_no_room_for_are_no_difference() {
    let mut class = class(json!({"cpu": {"type": "Discovery"}}), Value::Null);
    let long: Vec<_> = (0..4200).map(|n| format!("{n:b<250}")).collect();
    let mut named: Vec<_> = long.iter().map(|name| (name.as_str(), "")).collect();
    let before = nodes(&named);
    let status = evaluate(&class, &before, &EvalContext::new(catalog(), "")).status;
    assert!(status.available_nodes.len() < named.len());
    class.status = Some(status);
    assert_eq!(account(&class, &before).differences, []);

    named.push(("0", ""));
    let after = nodes(&named);
    let [unlisted] = &account(&class, &after).differences[..] else {
        panic!("one difference")
    };
    assert_eq!(unlisted.hosts, ["0"]);
}
