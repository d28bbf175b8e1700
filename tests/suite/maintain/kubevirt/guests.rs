//! The VMs: their instances and pods, and their stops and starts.

use std::collections::BTreeMap;
use std::time::Instant;

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::front::Answer;
use super::{Api, Delay, Flavour, StandIn, World, identity, key, name};
use crate::support::instances::{remove_pod, target_pod};
use crate::support::text;

pub(super) struct Guest {
    /// Finds the VirtualMachine.
    pub(super) vm: Value,
    /// The instance and its pod as they were first, from which later ones are made.
    pub(super) instance: Value,
    pub(super) template: Value,
    /// Its present pod and node, or its last.
    pub(super) pod: Value,
    pub(super) node: String,
    /// The node that it started on, whose CPU a `host-model` guest has.
    pub(super) first_node: String,
    pub(super) life: Life,
    is_wanted: bool,
    /// Deckhouse's stop or start that has not completed.
    pub(super) operation: Option<Value>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Life {
    Running,
    /// The guest has been off since then, and its instance and its pod are still there.
    Ending(Instant),
    Off,
    Starting,
}

impl StandIn {
    /// Stores a VM that runs already.
    pub(in super::super) fn add_guest(&self, vm: &Value, instance: &Value, pod: &Value) {
        let (api, node) = (&self.api, text(&instance["status"]["nodeName"]).to_owned());
        api.create(vm);
        api.create(instance);
        api.create(pod);
        api.set_status(pod, json!({"phase": "Running"}));
        let guest = Guest {
            vm: identity(vm),
            instance: instance.clone(),
            template: pod.clone(),
            pod: identity(pod),
            first_node: node.clone(),
            node,
            life: Life::Running,
            is_wanted: true,
            operation: None,
        };
        guest.report(api, "Running");
        self.world().guests.insert(key(vm), guest);
    }
}

impl Guest {
    /// Only Deckhouse's VM says where it runs.
    pub(super) fn report(&self, api: &Api, phase: &str) {
        if api.flavour == Flavour::Deckhouse {
            let node = Some(&self.node).filter(|_| matches!(phase, "Running" | "Migrating"));
            api.set_status(&self.vm, json!({"phase": phase, "nodeName": node}));
        }
    }

    fn complete_operation(&mut self, api: &Api, phase: &str) {
        self.report(api, phase);
        if let Some(operation) = self.operation.take() {
            api.set_status(&operation, json!({"phase": "Completed"}));
        }
    }
}

impl World {
    pub(in super::super) fn node_of(&self, vm: &str) -> Option<String> {
        let guest = &self.guests[vm];
        (guest.life == Life::Running).then(|| guest.node.clone())
    }

    /// virt-api sets the `runStrategy`, and refuses where that is set already.
    pub(super) fn power(&mut self, vm: &str, is_on: bool) -> Answer {
        if is_on && self.delay == Some(Delay::Starts) {
            return Err((
                StatusCode::CONFLICT,
                "its volumes need a recovery".to_owned(),
            ));
        }
        let guest = self.guests.get_mut(vm).unwrap();
        if guest.is_wanted == is_on {
            let state = if is_on { "is started" } else { "is halted" };
            return Err((StatusCode::CONFLICT, format!("{vm} {state} already")));
        }
        guest.is_wanted = is_on;
        let (strategy, list) = match is_on {
            true => ("Always", &mut self.ledger.started),
            false => ("Halted", &mut self.ledger.stopped),
        };
        list.push(vm.to_owned());
        if self.api.flavour == Flavour::KubeVirt {
            self.api
                .patch(&guest.vm, &json!({"spec": {"runStrategy": strategy}}));
        }
        Ok(())
    }

    pub(super) fn advance_guests(&mut self) {
        let (api, is_delayed) = (&self.api, self.delay == Some(Delay::EndOfStoppedVmsPods));
        for guest in self.guests.values_mut() {
            match guest.life {
                Life::Running if !guest.is_wanted => {
                    api.delete(&guest.pod);
                    api.patch(&guest.instance, &json!({"status": {"phase": "Succeeded"}}));
                    guest.complete_operation(api, "Stopped");
                    guest.life = Life::Ending(Instant::now());
                }
                Life::Ending(since) if since < self.last_read && !is_delayed => {
                    remove_pod(&api.cluster, &guest.pod);
                    api.delete(&guest.instance);
                    guest.life = Life::Off;
                }
                Life::Off if guest.is_wanted => {
                    let mut instance = guest.instance.clone();
                    instance["status"] = json!({"phase": "Scheduling"});
                    api.create(&instance);
                    guest.report(api, "Starting");
                    let pod_name = self.pods.new_name(name(&guest.template));
                    guest.pod = target_pod(&guest.template, None, &Value::Null, &pod_name);
                    api.create(&guest.pod);
                    guest.life = Life::Starting;
                }
                Life::Starting => {
                    if let Some(node) = api.run_if_bound(&guest.pod) {
                        let mut status = guest.instance["status"].clone();
                        status["nodeName"] = json!(node);
                        api.patch(&guest.instance, &json!({"status": status}));
                        (guest.first_node, guest.node) = (node.clone(), node);
                        guest.complete_operation(api, "Running");
                        guest.life = Life::Running;
                    }
                }
                Life::Running | Life::Ending(_) | Life::Off => {}
            }
        }
    }

    /// By the API server's objects, and not by the stand-in's own memory.
    #[track_caller]
    pub(super) fn assert_all_guests_run(&self) {
        let mut lists = BTreeMap::new();
        let mut stored = |object: &Value| {
            let list = lists
                .entry(self.api.collection(object))
                .or_insert_with_key(|path| self.api.cluster.list(path));
            list.iter()
                .find(|it| name(it) == name(object))
                .cloned()
                .unwrap_or_default()
        };
        for (vm, guest) in &self.guests {
            let (instance, pod) = (stored(&guest.instance), stored(&guest.pod));
            assert!(guest.is_wanted, "{vm} was not started again");
            assert_eq!(instance["status"]["phase"], "Running", "{vm}");
            assert_eq!(pod["status"]["phase"], "Running", "{vm}");
            assert_eq!(pod["metadata"]["deletionTimestamp"], Value::Null, "{vm}");
            assert_eq!(
                pod["spec"]["nodeName"], instance["status"]["nodeName"],
                "{vm}"
            );
        }
    }
}
