//! KubeVirt's reader, from manifests to verdicts.

mod corpus;
mod expansion;
mod migration;
mod requests;
mod scheduling;
mod wrappers;

use std::sync::Arc;

use serde_json::{Value, from_value, json};

use crate::analysis::tests::fleet::as_node;
use crate::analysis::{CheckOptions, Checked};
use crate::baseline::tests::kvm;
use crate::cpu::HostModel;
use crate::fleet::Fleet;
use crate::host::Host;
use crate::platform::Definitions;
use crate::vm::{Finding, Verdict, Vm};

fn definitions(objects: &[Value]) -> Definitions {
    let mut definitions = Definitions::default();
    for object in objects {
        definitions
            .add_manifest("test", from_value(object.clone()).unwrap())
            .unwrap();
    }
    definitions
}

/// The one VM of these objects.
#[track_caller]
fn read(objects: &[Value]) -> Vm {
    let mut vms = definitions(objects).into_workloads().unwrap();
    assert_eq!(vms.len(), 1);
    vms.remove(0)
}

/// `base` with every field of `changes`, at any depth.
fn with(mut base: Value, changes: Value) -> Value {
    match (&mut base, changes) {
        (Value::Object(fields), Value::Object(changes)) => {
            for (key, change) in changes {
                let field = fields.entry(key).or_insert(Value::Null);
                *field = with(field.take(), change);
            }
            base
        }
        (_, changes) => changes,
    }
}

/// An instance's spec that is migratable unless `changes` say otherwise.
fn spec(changes: Value) -> Value {
    let devices = json!({"interfaces": [{"name": "default", "masquerade": {}}]});
    with(
        json!({"domain": {"devices": devices}, "networks": [{"name": "default", "pod": {}}]}),
        changes,
    )
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"kind": kind, "metadata": {"name": name, "namespace": "n"}, "spec": spec})
}

fn vm(changes: Value) -> Value {
    object(
        "VirtualMachine",
        "vm",
        json!({"template": {"spec": spec(changes)}}),
    )
}

fn instance(node: &str, changes: Value) -> Value {
    let status = json!({"status": {"phase": "Running", "nodeName": node}});
    with(
        object("VirtualMachineInstance", "vm", spec(changes)),
        status,
    )
}

fn config(configuration: Value) -> Value {
    object(
        "KubeVirt",
        "kubevirt",
        json!({"configuration": configuration}),
    )
}

fn gates(names: &[&str]) -> Value {
    json!({"developerConfiguration": {"featureGates": names}})
}

/// A capture whose host model is `model`.
fn capture(name: &str, model: &str, added: &str) -> Host {
    let mut host = kvm(name, model, added);
    Arc::make_mut(host.guest.as_mut().unwrap()).host_model = Some(HostModel {
        name: model.to_owned(),
        require: added
            .split_whitespace()
            .map(|name| name.trim_start_matches('+'))
            .collect(),
        ..HostModel::default()
    });
    host
}

fn node(name: &str, model: &str, labels: &[(&str, &str)]) -> Host {
    as_node(&capture(name, model, ""), labels).into_host()
}

fn check<'a>(vm: &'a Vm, hosts: &'a [Host], drain: &[&str]) -> Checked<'a> {
    let options = CheckOptions {
        drain: drain.iter().map(ToString::to_string).collect(),
        ..CheckOptions::default()
    };
    Fleet::new(hosts)
        .check(std::slice::from_ref(vm), &options)
        .unwrap()
        .vms
        .remove(0)
}

fn starts(objects: &[Value], hosts: &[Host]) -> String {
    Vec::from_iter(check(&read(objects), hosts, &[]).starts_on.iter()).join(" ")
}

fn messages<'f>(findings: impl IntoIterator<Item = &'f Finding>) -> String {
    Vec::from_iter(findings.into_iter().map(ToString::to_string)).join("; ")
}

/// As in `no: the cause`.
fn summary(verdict: &Verdict) -> String {
    format!(
        "{}: {}",
        verdict.answer.as_str(),
        messages(verdict.obstacles())
    )
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
