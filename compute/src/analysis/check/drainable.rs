//! Whether each host alone could be drained now.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::analysis::simulation::{
    DrainScope, HostPhase, Packing, Simulation, quorum_answer, unseen,
};
use crate::fleet::Fleet;
use crate::judge::{ByHost, HostId};
use crate::vm::{Answer, Resource, Vm};

/// A host that the quick attempt does not settle gets a simulation of its own, as in a check. All
/// of those together may position this many VMs and pods.
const MOST_POSITIONS: usize = 500_000;
/// Each such simulation may also search, which takes long even in a small fleet.
const MOST_SIMULATIONS: usize = 16;

/// One host as it is now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HostRoom<'a> {
    /// Its name.
    pub host: &'a str,
    /// What a [check](Fleet::check) says of a drain of this host alone.
    pub drainable: Answer,
    /// Whether all of its VMs have a place elsewhere, with no other VM moving aside.
    pub has_targets: Answer,
    /// Whether an eviction would migrate each of its VMs, given a target.
    pub evicts_by_migration: Answer,
    /// Whether every quorum holds without it.
    pub keeps_quorums: Answer,
    /// The memory that it has for VMs, without hugepages; `None` if that is not known.
    pub memory_bytes: Option<u64>,
    /// What the VMs and pods on it leave of that.
    pub free_memory_bytes: Option<u64>,
}

impl<'a> Fleet<'a> {
    /// For each host, sorted by name: whether it alone could be drained now, and its free memory.
    ///
    /// Yes rests on moves that the judge allows one after the other, and no on a proof. Where the
    /// evidence has a gap, or a short search found no moves, the answer is unknown.
    pub fn drainable(&self, vms: &'a [Vm]) -> Vec<HostRoom<'a>> {
        let all: BTreeSet<_> = self.hosts().map(|host| &*host.name).collect();
        let scope = DrainScope::new(self, vms, &all, None);
        let mut simulation = Simulation::new(self, &scope, &[], 100);
        simulation.find_stuck_vms();
        let with_targets = self.hosts_with_targets(vms, &mut simulation);
        let quorums = self.quorums();
        let room = |(host, has_targets): (HostId, Answer)| {
            let residents = simulation.on_host[host].iter().map(|vm| scope.vms[*vm].0);
            let evicts_by_migration = residents.map(is_migrated).max().unwrap_or(Answer::Yes);
            let keeps_quorums = quorum_answer(&quorums.findings(&[scope.name(host)]));
            let (memory_bytes, free_memory_bytes) = simulation
                .ledger
                .room
                .amounts(host, Resource::Memory)
                .unzip();
            HostRoom {
                host: scope.name(host),
                drainable: has_targets.max(evicts_by_migration).max(keeps_quorums),
                keeps_quorums,
                has_targets,
                evicts_by_migration,
                memory_bytes,
                free_memory_bytes,
            }
        };
        let mut rooms: ByHost<_> = with_targets.into_iter_enumerated().map(room).collect();
        for unseen in unseen::find(self, &scope, &simulation) {
            let doubted = match unseen.host {
                Some(host) => std::slice::from_mut(&mut rooms[host]),
                None => &mut rooms.raw,
            };
            for room in doubted {
                room.drainable = room.drainable.max(Answer::Unknown);
            }
        }
        rooms.sort_unstable_by_key(|room| room.host);
        rooms.raw
    }

    /// For each host of a simulation, whether its VMs all find a place. The simulation is left as it was found.
    fn hosts_with_targets(&self, vms: &'a [Vm], simulation: &mut Simulation) -> ByHost<Answer> {
        let hosts: Vec<_> = simulation.scope.drained.iter().collect();
        let (mut answers, mut left) = (ByHost::new(), Vec::new());
        for alone in hosts.chunks(1) {
            simulation.set_phase(alone[0], HostPhase::Closed);
            simulation.evacuate(alone, Packing::Even);
            left.extend(
                simulation
                    .movable_on(alone)
                    .into_iter()
                    .map(|vm| (vm, alone)),
            );
            answers.push(simulation.worst_left_on(alone[0]));
            simulation.roll_back(0);
            simulation.set_phase(alone[0], HostPhase::Outside);
        }
        let proven = simulation.prove(&left);
        for (_, alone) in left.iter().filter(|(vm, _)| proven.contains(vm)) {
            answers[alone[0]] = Answer::No;
        }
        let mut unsettled: Vec<_> = left.iter().map(|(_, alone)| alone[0]).collect();
        unsettled.dedup();
        unsettled.retain(|host| answers[*host] == Answer::Unknown);
        let affordable = MOST_POSITIONS / (vms.len() + self.pods().len()).max(1);
        unsettled.truncate(affordable.min(MOST_SIMULATIONS));
        for host in unsettled {
            let scope = DrainScope::new(self, vms, &[simulation.scope.name(host)].into(), None);
            let mut own = Simulation::new(self, &scope, &[], 100);
            own.find_stuck_vms();
            answers[host] = if own.evict_all().iter().any(|(_, is_proven)| *is_proven) {
                Answer::No
            } else {
                let own_number = scope.drained.first();
                own_number.map_or(Answer::Unknown, |it| own.worst_left_on(it))
            };
        }
        answers
    }
}

/// Whether an eviction ends in a migration, for a VM that has a target.
fn is_migrated(vm: &Vm) -> Answer {
    let evicted = vm.when_evicted(Answer::Yes);
    evicted.map_or(Answer::Yes, |evicted| evicted.effect.answer())
}
