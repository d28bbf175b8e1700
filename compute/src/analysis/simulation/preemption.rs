//! What kube-scheduler does for a VM that finds no room: it deletes pods of a lower priority. That is
//! no eviction, so a VM among them is powered off.

use std::cmp::Reverse;

use super::Simulation;
use crate::judge::{HostId, VmId};
use crate::vm::{Finding, Topic};

/// A pod that the scheduler may delete.
struct Victim {
    name: String,
    priority: i32,
    is_vm: bool,
    /// What it takes of each thing that the VM needs.
    takes: Vec<i128>,
}

impl Simulation<'_> {
    /// Whether the scheduler would delete another VM, if this one found no room.
    pub(crate) fn may_preempt(&self, vm: VmId) -> bool {
        self.scope.vms[vm].0.priority.preempts(self.lowest_priority)
    }

    /// Names the pods that would be deleted for a VM, if that alone lets a host take it.
    pub(super) fn preemption(&mut self, vm: VmId) -> Option<Finding> {
        if !self.may_preempt(vm) && self.preemptible.is_empty() || !self.is_movable(vm) {
            return None;
        }
        let (route, closed) = (self.route(vm), self.ledger.closed_hosts(vm));
        let hosts = closed.open_among(self.targets(&route).without(self.host_of(vm)));
        let choices = hosts.iter().filter_map(|host| self.victims_on(vm, host));
        // The scheduler takes the node whose highest victim is the lowest, and then the fewest and lowest.
        let victims = choices.min_by_key(|victims| {
            let ranks = victims
                .iter()
                .map(|it| i64::from(it.priority) - i64::from(i32::MIN));
            (
                ranks.clone().max(),
                ranks.sum::<i64>(),
                !victims.iter().any(|it| it.is_vm),
            )
        })?;
        let harm = match victims.iter().any(|it| it.is_vm) {
            true => "which powers VMs off",
            false => "none of which runs a VM",
        };
        let finding = Finding::new(
            Topic::Preemption,
            format!(
                "no node has room for it, so the scheduler would preempt pods of a lower priority, {harm}"
            ),
            "make room for it first, or shut this VM down meanwhile",
        );
        (!victims.is_empty()).then(|| {
            victims
                .into_iter()
                .map(|it| it.name)
                .fold(finding, Finding::about)
        })
    }

    /// The scheduler takes every lower pod away, and puts back those that still fit, the highest first.
    fn victims_on(&self, vm: VmId, host: HostId) -> Option<Vec<Victim>> {
        let (own, room) = (self.scope.vms[vm].0.priority, &self.ledger.room);
        let columns = || room.needs(vm).iter().map(|(column, _)| *column);
        let pods = self.preemptible.get(&host).into_iter().flatten();
        let pods = pods
            .filter(|pod| own.preempts(pod.priority))
            .map(|pod| Victim {
                name: format!("{}/{}", pod.profile.namespace, pod.name),
                priority: pod.priority.value,
                is_vm: pod.launcher.is_some(),
                takes: columns()
                    .map(|column| room.taken_by_pod(pod, column))
                    .collect(),
            });
        let neighbours = self.on_host[host]
            .iter()
            .map(|id| (*id, self.scope.vms[*id].0));
        let vms = neighbours
            .filter(|(_, other)| own.preempts(other.priority))
            .map(|(id, other)| Victim {
                name: other.name.clone(),
                priority: other.priority.value,
                is_vm: true,
                takes: columns()
                    .map(|column| room.held(id, self.ledger.position(id).state, column))
                    .collect(),
            });
        let mut victims = Vec::from_iter(pods.chain(vms));
        // Among equals the oldest is spared first. No age is read, so the worst order is taken.
        victims.sort_by(|a, b| {
            (Reverse(a.priority), a.is_vm, &a.name).cmp(&(Reverse(b.priority), b.is_vm, &b.name))
        });
        let spare = room
            .needs(vm)
            .iter()
            .enumerate()
            .map(|(at, &(column, need))| {
                room.free(host, column) - need + victims.iter().map(|it| it.takes[at]).sum::<i128>()
            });
        let mut spare = Vec::from_iter(spare);
        if spare.iter().any(|amount| *amount < 0) {
            return None;
        }
        victims.retain(|victim| {
            let fits = spare
                .iter()
                .zip(&victim.takes)
                .all(|(spare, takes)| spare >= takes);
            if fits {
                spare
                    .iter_mut()
                    .zip(&victim.takes)
                    .for_each(|(spare, takes)| *spare -= takes);
            }
            !fits
        });
        Some(victims)
    }
}
