//! Empties hosts: the most constrained VMs first, with others moved aside where that makes room.

use std::cmp::Reverse;
use std::ops::AddAssign;

use super::packing::{Mover, Packed, Packer};
use super::routes::Route;
use super::{MovePolicy, Simulation, VmMove};
use crate::judge::{ClosedHosts, HostId, HostSet, VmId};

/// How many hosts that would take a VM are compared. Comparing all would cost VMs times hosts.
const TARGETS_COMPARED: usize = 16;
/// How many full hosts are looked at for a VM, and on how many of the best room is then sought.
const FULL_HOSTS_SEEN: usize = 64;
const FULL_HOSTS_TRIED: usize = 12;

/// So many quick attempts come before a search.
const QUICK_TRIES: usize = 3;

/// Which of the hosts that would take a VM gets it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Packing {
    /// The emptiest, which leaves the load even.
    Even,
    /// The fullest, which leaves large holes for large VMs.
    Tight,
}

/// How one attempt places VMs.
#[derive(Clone, Copy)]
struct Tactic {
    packing: Packing,
    /// How long a chain of VMs may move aside, each for the one before.
    chain: usize,
}

/// How many VMs stay that could move, by their policies. Less is better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Leftovers {
    pub(crate) must_move: usize,
    pub(super) may_shut_down: usize,
    give_way: usize,
}

impl Leftovers {
    pub(crate) fn is_none(self) -> bool {
        self == Self::default()
    }

    /// What it has beyond another count.
    pub(crate) fn beyond(self, other: Self) -> Self {
        Self {
            must_move: self.must_move.saturating_sub(other.must_move),
            may_shut_down: self.may_shut_down.saturating_sub(other.may_shut_down),
            give_way: self.give_way.saturating_sub(other.give_way),
        }
    }
}

impl AddAssign for Leftovers {
    fn add_assign(&mut self, other: Self) {
        self.must_move += other.must_move;
        self.may_shut_down += other.may_shut_down;
        self.give_way += other.give_way;
    }
}

impl Simulation<'_> {
    /// Moves as many VMs off these closed hosts as it can.
    pub(crate) fn evacuate(&mut self, hosts: &[HostId], packing: Packing) -> Leftovers {
        let mut order = self.movable_on(hosts);
        order.sort_by_cached_key(|&vm| {
            let share = self.ledger.room.share_of(vm, self.host_of(vm));
            (
                self.policies[vm],
                self.route(vm).breadth,
                !self.ledger.inter_pod.has_rules(vm),
                Reverse(share),
                vm,
            )
        });
        let chains: &[usize] = if self.moves_aside {
            &[0, 0, 1, 1, 2]
        } else {
            &[0, 0, 0]
        };
        let retries = chains.iter().map(|&chain| Tactic {
            packing: Packing::Tight,
            chain,
        });
        let mark = self.mark();
        let mut best: Option<(Leftovers, Vec<VmMove>)> = None;
        for (tried, tactic) in [Tactic { packing, chain: 0 }]
            .into_iter()
            .chain(retries)
            .enumerate()
        {
            // No VM moves aside while the VMs may yet fit as they are.
            if tried == QUICK_TRIES && self.moves_directly(&order) {
                return self.leftovers_on(hosts);
            }
            let left = self.place_all(&order, tactic);
            let leftovers = self.leftovers_on(hosts);
            if left.is_empty() {
                return leftovers;
            }
            if best.as_ref().is_none_or(|(fewest, _)| leftovers < *fewest) {
                best = Some((leftovers, self.moves_since(mark)));
            }
            self.roll_back(mark);
            // A VM that found no place is more constrained than it looked.
            order.sort_by_key(|vm| (self.policies[*vm], left.binary_search(vm).is_err()));
        }
        let (leftovers, moves) = best.unwrap_or_default();
        moves.into_iter().for_each(|vm_move| self.migrate(vm_move));
        leftovers
    }

    /// Searches for a target for each of these VMs, and makes those moves if it finds them all.
    fn moves_directly(&mut self, vms: &[VmId]) -> bool {
        let movers = Vec::from_iter(vms.iter().map(|&vm| {
            let route = self.route(vm);
            let hosts = self.open_targets(vm, &route, &[])
                - &self.too_full[self.ledger.room.size_class(vm)];
            Mover {
                vm,
                along: self.followers(vm).to_vec(),
                hosts,
            }
        }));
        let Packed::Found(places) =
            Packer::new(&mut self.ledger).search(&movers, None, &mut self.steps)
        else {
            return false;
        };
        let mark = self.mark();
        // The search leaves each VM on its source too, which a rule between pods may mind.
        let holds = places.into_iter().all(|vm_move| {
            let is_allowed = self.allows(vm_move);
            self.migrate(vm_move);
            is_allowed
        });
        if !holds {
            self.roll_back(mark);
        }
        holds
    }

    pub(crate) fn movable_on(&self, hosts: &[HostId]) -> Vec<VmId> {
        let vms = hosts.iter().flat_map(|host| &self.on_host[*host]);
        let mut vms: Vec<_> = vms.copied().filter(|vm| self.is_movable(*vm)).collect();
        vms.sort_unstable();
        vms
    }

    pub(crate) fn leftovers_on(&self, hosts: &[HostId]) -> Leftovers {
        let left = self.movable_on(hosts);
        let with = |policy| {
            left.iter()
                .filter(|vm| self.policies[**vm] == policy)
                .count()
        };
        Leftovers {
            must_move: with(MovePolicy::Moves),
            may_shut_down: with(MovePolicy::MayShutDown),
            give_way: with(MovePolicy::GivesWay),
        }
    }

    /// Returns the VMs that found no place, sorted.
    fn place_all(&mut self, order: &[VmId], tactic: Tactic) -> Vec<VmId> {
        let mut waiting = order.to_vec();
        loop {
            let before = waiting.len();
            waiting.retain(|vm| !self.place(*vm, tactic, &[]));
            // One move can satisfy another VM's affinity or spread, or leave room behind.
            let may_follow = tactic.chain > 0
                || waiting
                    .iter()
                    .any(|vm| self.ledger.inter_pod.has_rules(*vm));
            if waiting.len() == before || !may_follow {
                waiting.sort_unstable();
                return waiting;
            }
        }
    }

    /// Moves a VM to any host but those in `clearing`, and says whether it found one.
    fn place(&mut self, vm: VmId, tactic: Tactic, clearing: &[HostId]) -> bool {
        let closed = self.ledger.closed_hosts(vm);
        // A VM that goes to a pending host will have to move again.
        let target = self
            .choose(vm, &closed, tactic.packing, clearing, false)
            .or_else(|| self.choose(vm, &closed, tactic.packing, clearing, true));
        match target {
            Some(host) => self.migrate((vm, host)),
            None => return tactic.chain > 0 && self.make_room(vm, &closed, tactic, clearing),
        }
        true
    }

    /// The best of the first few targets with room, among the pending hosts or among the others.
    fn choose(
        &mut self,
        vm: VmId,
        closed: &ClosedHosts,
        packing: Packing,
        clearing: &[HostId],
        is_pending: bool,
    ) -> Option<HostId> {
        let (route, size) = (self.route(vm), self.ledger.room.size_class(vm));
        let targets = self.open_targets(vm, &route, clearing) - &self.too_full[size];
        let targets = if is_pending {
            targets & &self.pending
        } else {
            targets - &self.pending
        };
        let (targets, room, mut found_full) =
            (closed.open_among(targets), &self.ledger.room, Vec::new());
        let open = targets.iter().rev().filter(|&host| {
            let fits = room.fits(vm, host);
            found_full.extend((!fits && room.is_full_for(size, host)).then_some(host));
            fits
        });
        // A pending host that gets a VM cannot join this wave, so a large wave touches few of them.
        let compared = if is_pending {
            self.pending.len() / (4 * self.closed.len().max(1))
        } else {
            usize::MAX
        };
        let target =
            open.take(compared.clamp(1, TARGETS_COMPARED))
                .min_by_key(|&host| match packing {
                    Packing::Even => room.fullness_with(vm, host),
                    Packing::Tight => -room.fullness_with(vm, host),
                });
        found_full
            .into_iter()
            .for_each(|host| self.too_full[size].set(host, true));
        target
    }

    /// The hosts on a VM's route, without its own and those in `clearing`.
    fn open_targets(&self, vm: VmId, route: &Route, clearing: &[HostId]) -> HostSet {
        let targets = self.targets(route).without(self.host_of(vm));
        clearing.iter().copied().fold(targets, HostSet::without)
    }

    /// Moves a VM to a host from which others first move aside.
    fn make_room(
        &mut self,
        vm: VmId,
        closed: &ClosedHosts,
        tactic: Tactic,
        clearing: &[HostId],
    ) -> bool {
        if self.tries_aside == 0 {
            return false;
        }
        let route = self.route(vm);
        let others = self.open_targets(vm, &route, clearing);
        let mut hosts: Vec<_> = others.iter().rev().take(FULL_HOSTS_SEEN).collect();
        hosts.sort_by_cached_key(|&host| {
            (
                self.pending.contains(host),
                self.ledger.room.fullness_with(vm, host),
            )
        });
        hosts.truncate(FULL_HOSTS_TRIED);
        let mark = self.mark();
        for host in hosts {
            let clearing = [clearing, &[host]].concat();
            let mut closed = closed.clone();
            while self.move_one_aside(vm, &closed, host, tactic, &clearing) {
                closed = self.ledger.closed_hosts(vm);
                if self.ledger.admits(vm, &closed, host) {
                    self.migrate((vm, host));
                    return true;
                }
            }
            self.roll_back(mark);
        }
        false
    }

    /// Moves one of the VMs that keep `vm` off a host: the smallest that frees enough, or else the
    /// largest.
    fn move_one_aside(
        &mut self,
        vm: VmId,
        closed: &ClosedHosts,
        host: HostId,
        tactic: Tactic,
        clearing: &[HostId],
    ) -> bool {
        let (ledger, room) = (&self.ledger, &self.ledger.room);
        let mut others = self.movable_on(&[host]);
        others.retain(|other| ledger.is_in_the_way(*other, vm, closed));
        let freed = |other: VmId, column| room.held(other, ledger.position(other).state, column);
        let is_enough = |others: &[VmId]| {
            let mut needs = room.needs(vm).iter();
            needs.all(|&(column, need)| {
                room.free(host, column) + others.iter().map(|it| freed(*it, column)).sum::<i128>()
                    >= need
            })
        };
        if !is_enough(&self.movable_on(&[host])) {
            return false;
        }
        others.sort_by_cached_key(|&other| {
            let share = room.share_of(other, host);
            if is_enough(&[other]) {
                (false, share)
            } else {
                (true, -share)
            }
        });
        let shorter = Tactic {
            chain: tactic.chain - 1,
            ..tactic
        };
        others.into_iter().any(|other| {
            self.tries_aside = self.tries_aside.saturating_sub(1);
            self.place(other, shorter, clearing)
        })
    }
}
