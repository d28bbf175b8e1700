//! KubeVirt's migrations, and Deckhouse's operations.

use std::time::Instant;

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::front::Answer;
use super::{Api, Delay, World, identity, name};
use crate::support::cluster::NODES;
use crate::support::instances::{remove_pod, target_pod};
use crate::support::text;

/// A deleted migration stays, and stands in the way of the next, until it has been aborted.
const FINALIZER: &str = "example.org/abort";

#[derive(Clone, Copy, PartialEq)]
pub(in super::super) enum Mishap {
    /// It gets no target pod, as when a quota refuses that.
    StaysPending,
    /// The scheduler finds no node for its target pod.
    StaysUnscheduled,
    BreaksOff,
}

pub(super) struct Migration {
    object: Value,
    /// Deckhouse's operation, for which the migration was made.
    operation: Option<Value>,
    vm: String,
    from: String,
    selector: Value,
    mishap: Option<Mishap>,
    pod: Option<Value>,
    /// The node that kube-scheduler has bound its pod to.
    target: Option<String>,
    asked_at: Instant,
    withdrawn_at: Option<Instant>,
}

impl World {
    pub(in super::super) fn unfinished_migrations(&self) -> usize {
        self.migrations.len()
    }

    /// Stores a migration or an operation, unless its VM has an unfinished one.
    pub(super) fn admit(&mut self, collection: &str, object: &Value) -> Answer {
        let (spec, namespace) = (&object["spec"], collection.rsplit('/').nth(1).unwrap());
        let vm_name = spec["vmiName"]
            .as_str()
            .unwrap_or_else(|| text(&spec["virtualMachineName"]));
        let vm = format!("{namespace}/{vm_name}");
        let guest = &self.guests[&vm];
        if guest.operation.is_some() || self.migrations.iter().any(|it| it.vm == vm) {
            let offence = format!("{vm} has a migration or an operation in flight");
            self.ledger.offences.push(offence.clone());
            return Err((StatusCode::UNPROCESSABLE_ENTITY, offence));
        }
        let (from, mut object) = (guest.node.clone(), object.clone());
        let kind = spec["type"].as_str();
        if kind.is_none_or(|it| it == "Migrate") {
            object["metadata"]["finalizers"] = json!([FINALIZER]);
        }
        let stored = identity(&self.api.cluster.create(collection, &object));
        let (object, operation, selector) = match kind {
            None => (stored, None, &spec["addedNodeSelector"]),
            Some("Migrate") => {
                let selector = &spec["migrate"]["nodeSelector"];
                let migration = json!({
                    "apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstanceMigration",
                    "metadata": {"name": format!("vmop-{}", name(&stored)), "namespace": namespace},
                    "spec": {"vmiName": vm_name, "addedNodeSelector": selector},
                });
                self.api.create(&migration);
                (migration, Some(stored), selector)
            }
            Some(kind) => {
                self.api.set_status(&stored, json!({"phase": "InProgress"}));
                self.guests.get_mut(&vm).unwrap().operation = Some(stored);
                return self.power(&vm, kind == "Start");
            }
        };
        let leaving = 1 + self.migrations.iter().filter(|it| it.from == from).count();
        self.migrations.push(Migration {
            mishap: self.mishaps.remove(&vm),
            selector: selector.clone(),
            object,
            operation,
            vm,
            from,
            pod: None,
            target: None,
            asked_at: Instant::now(),
            withdrawn_at: None,
        });
        let [in_all, from_one] = self.ledger.most_at_once;
        self.ledger.most_at_once = [in_all.max(self.migrations.len()), from_one.max(leaving)];
        Ok(())
    }

    pub(super) fn withdraw(&mut self, job: &str) {
        for migration in self
            .migrations
            .iter_mut()
            .filter(|it| name(it.asked()) == job)
        {
            migration.withdrawn_at = Some(Instant::now());
        }
    }

    pub(super) fn advance_migrations(&mut self) {
        for mut migration in std::mem::take(&mut self.migrations) {
            let Some(outcome) = self.advance(&mut migration) else {
                self.migrations.push(migration);
                continue;
            };
            let to = migration.selector["kubernetes.io/hostname"]
                .as_str()
                .unwrap_or_default();
            self.ledger
                .migrations
                .push((migration.vm, to.to_owned(), outcome));
        }
    }

    /// Takes one step, and says how the migration has ended if it has.
    fn advance(&mut self, migration: &mut Migration) -> Option<&'static str> {
        let (api, guest) = (&self.api, self.guests.get_mut(&migration.vm).unwrap());
        if let Some(since) = migration.withdrawn_at {
            return (since < self.last_read).then(|| {
                migration
                    .pod
                    .iter()
                    .for_each(|pod| remove_pod(&api.cluster, pod));
                migration
                    .operation
                    .iter()
                    .for_each(|_| api.delete(&migration.object));
                api.patch(
                    migration.asked(),
                    &json!({"metadata": {"finalizers": null}}),
                );
                "withdrawn"
            });
        }
        match (migration.pod.clone(), migration.target.clone()) {
            (None, _) if migration.mishap == Some(Mishap::StaysPending) => {
                migration.report(api, "Pending", None);
            }
            (None, _) => {
                let is_host_model =
                    guest.instance["spec"]["domain"]["cpu"]["model"] == "host-model";
                let first = is_host_model.then(|| api.cluster.get(NODES, &guest.first_node));
                let pod_name = self.pods.new_name(name(&guest.template));
                let mut pod = target_pod(
                    &guest.template,
                    first.as_ref(),
                    &migration.selector,
                    &pod_name,
                );
                if migration.mishap == Some(Mishap::StaysUnscheduled) {
                    pod["spec"]["nodeSelector"]["example.org/nowhere"] = json!("true");
                }
                api.create(&pod);
                migration.pod = Some(identity(&pod));
                migration.report(api, "Scheduling", None);
            }
            (Some(pod), None) => {
                let target = api.run_if_bound(&pod)?;
                let state = json!({"sourceNode": guest.node, "targetNode": target, "completed": null, "failed": null});
                api.patch(
                    &guest.instance,
                    &json!({"status": {"migrationState": state}}),
                );
                guest.report(api, "Migrating");
                migration.target = Some(target);
                migration.report(api, "Running", None);
            }
            (Some(_), Some(_)) if self.delay == Some(Delay::EndOfMigrations) => {}
            (Some(_), Some(_)) if self.last_poll < migration.asked_at => {}
            (Some(mut pod), Some(target)) => {
                let has_failed = migration.mishap == Some(Mishap::BreaksOff);
                if !has_failed {
                    std::mem::swap(&mut guest.pod, &mut pod);
                    guest.node = target;
                }
                let state = json!({"completed": true, "failed": has_failed});
                api.patch(
                    &guest.instance,
                    &json!({"status": {"nodeName": guest.node, "migrationState": state}}),
                );
                guest.report(api, "Running");
                let phase = if has_failed { "Failed" } else { "Succeeded" };
                migration.report(api, phase, has_failed.then_some("the connection broke"));
                self.pods.complete_later(pod);
                return Some(phase);
            }
        }
        None
    }
}

impl Migration {
    /// The object that hostcap has made.
    fn asked(&self) -> &Value {
        self.operation.as_ref().unwrap_or(&self.object)
    }

    /// Deckhouse calls an operation `InProgress` as soon as there is a target pod, bound or not.
    fn report(&self, api: &Api, phase: &str, failure: Option<&str>) {
        let state = failure.map(|it| json!({"failureReason": it}));
        api.set_status(
            &self.object,
            json!({"phase": phase, "migrationState": state}),
        );
        let Some(operation) = &self.operation else {
            return;
        };
        let (phase, reason) = match phase {
            "Pending" => ("Pending", "MigrationPending"),
            "Scheduling" => ("InProgress", "TargetUnschedulable"),
            "Running" => ("InProgress", "Syncing"),
            "Succeeded" => ("Completed", "OperationCompleted"),
            _ => ("Failed", "OperationFailed"),
        };
        let conditions = json!([
            {"type": "SignalSent", "reason": "SignalSentSuccess", "message": ""},
            {"type": "Completed", "reason": reason, "message": failure.unwrap_or_default()},
        ]);
        api.set_status(operation, json!({"phase": phase, "conditions": conditions}));
    }
}
