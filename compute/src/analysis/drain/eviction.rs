//! A drain without a plan: the VMs leave their hosts, and no other VM makes way for them.

use std::collections::BTreeSet;

use serde::Serialize;

use super::evacuate::Packing;
use super::search::Searched;
use super::site::{Site, Status};
use super::{Roster, quorum_answer, unseen};
use crate::fleet::Fleet;
use crate::vm::{Answer, Resource, Vm};

/// A host that the quick attempt does not settle gets a simulation of its own, as in a check. All
/// of those together may seat this many VMs and pods.
const MOST_SEATS: usize = 500_000;
/// Each such simulation may also search, which takes long even in a small fleet.
const MOST_SIMULATIONS: usize = 16;

/// One host as it is now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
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

impl Site<'_> {
    /// Empties all of the roster's drained hosts at once, and leaves the site so. Returns the VMs
    /// that could move but found no place, each with whether it is proven that not all can leave.
    pub(in crate::analysis) fn evict_all(&mut self) -> Vec<(usize, bool)> {
        let hosts: Vec<_> = self.roster.drained.clone().collect();
        let close = |site: &mut Self| {
            hosts
                .iter()
                .for_each(|host| site.set_status(*host, Status::Closed))
        };
        close(self);
        if self.evacuate(&hosts, Packing::Even).is_none() {
            return Vec::new();
        }
        let (left, mut hops) = (self.movable_on(&hosts), self.hops_since(0));
        self.reset();
        let mut is_proven = !self
            .prove(&Vec::from_iter(left.iter().map(|vm| (*vm, &hosts[..]))))
            .is_empty();
        if !is_proven {
            match self.search(std::slice::from_ref(&hosts), false) {
                Searched::Found(batches) => {
                    hops = batches.into_iter().flat_map(|batch| batch.hops).collect()
                }
                searched => is_proven = matches!(searched, Searched::Impossible),
            }
        }
        close(self);
        hops.into_iter().for_each(|hop| self.migrate(hop));
        self.movable_on(&hosts)
            .into_iter()
            .map(|vm| (vm, is_proven))
            .collect()
    }

    /// Yes for an empty host, and no for one with a VM that every other host is known to refuse.
    fn worst_left_on(&mut self, host: usize) -> Answer {
        let left = self.on_host[host].clone();
        if left.is_empty() {
            Answer::Yes
        } else if left.into_iter().any(|vm| self.is_proven_stuck(vm)) {
            Answer::No
        } else {
            Answer::Unknown
        }
    }
}

impl<'a> Fleet<'a> {
    /// For each host, sorted by name: whether it alone could be drained now, and its free memory.
    ///
    /// Yes rests on moves that the judge allows one after the other, and no on a proof. Where the
    /// evidence has a gap, or a short search found no moves, the answer is unknown.
    pub fn drainable(&self, vms: &'a [Vm]) -> Vec<HostRoom<'a>> {
        let all: BTreeSet<_> = self.hosts().map(|host| &*host.name).collect();
        let roster = Roster::new(self, vms, &all, None);
        let mut site = Site::new(self, &roster, &[], 100);
        site.find_stuck_vms();
        let with_targets = self.hosts_with_targets(vms, &mut site);
        let quorums = self.quorums();
        let room = |(host, has_targets): (usize, Answer)| {
            let residents = site.on_host[host].iter().map(|vm| roster.vms[*vm].0);
            let evicts_by_migration = residents.map(is_migrated).max().unwrap_or(Answer::Yes);
            let keeps_quorums = quorum_answer(&quorums.findings(&[roster.name(host)]));
            let (memory_bytes, free_memory_bytes) =
                site.ledger.room.amounts(host, Resource::Memory).unzip();
            HostRoom {
                host: roster.name(host),
                drainable: has_targets.max(evicts_by_migration).max(keeps_quorums),
                keeps_quorums,
                has_targets,
                evicts_by_migration,
                memory_bytes,
                free_memory_bytes,
            }
        };
        let mut rooms: Vec<_> = with_targets.into_iter().enumerate().map(room).collect();
        for unseen in unseen::find(self, &roster, &site) {
            let hosts = unseen.host.map_or(roster.drained.clone(), |it| it..it + 1);
            for room in &mut rooms[hosts] {
                room.drainable = room.drainable.max(Answer::Unknown);
            }
        }
        rooms.sort_unstable_by_key(|room| room.host);
        rooms
    }

    /// For each host of a site, whether its VMs all find a place. The site is left as it was found.
    fn hosts_with_targets(&self, vms: &'a [Vm], site: &mut Site) -> Vec<Answer> {
        let hosts: Vec<_> = site.roster.drained.clone().collect();
        let (mut answers, mut left) = (Vec::new(), Vec::new());
        for alone in hosts.chunks(1) {
            site.set_status(alone[0], Status::Closed);
            site.evacuate(alone, Packing::Even);
            left.extend(site.movable_on(alone).into_iter().map(|vm| (vm, alone)));
            answers.push(site.worst_left_on(alone[0]));
            site.roll_back(0);
            site.set_status(alone[0], Status::Outside);
        }
        let proven = site.prove(&left);
        for (_, alone) in left.iter().filter(|(vm, _)| proven.contains(vm)) {
            answers[alone[0]] = Answer::No;
        }
        let mut unsettled: Vec<_> = left.iter().map(|(_, alone)| alone[0]).collect();
        unsettled.dedup();
        unsettled.retain(|host| answers[*host] == Answer::Unknown);
        let affordable = MOST_SEATS / (vms.len() + self.pods().len()).max(1);
        unsettled.truncate(affordable.min(MOST_SIMULATIONS));
        for host in unsettled {
            let roster = Roster::new(self, vms, &[site.roster.name(host)].into(), None);
            let mut own = Site::new(self, &roster, &[], 100);
            own.find_stuck_vms();
            answers[host] = if own.evict_all().iter().any(|(_, is_proven)| *is_proven) {
                Answer::No
            } else {
                own.worst_left_on(roster.drained.start)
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
