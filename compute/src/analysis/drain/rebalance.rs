//! The moves after the last wave: they even out the load, and restore the reserve for a failed host.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use crate::analysis::capacity::{Capacity, CapacityOptions, CureKind};
use crate::analysis::simulation::{Simulation, VmMove};
use crate::fleet::Fleet;
use crate::host::Host;
use crate::judge::{HostId, VmId};
use crate::k8s::{Pod, Resource};
use crate::vm::{Answer, Vm};

/// A host gives VMs to another only while it is this much fuller, in millionths of their memory.
const LEAST_GAP: i128 = 250_000;

/// What `capacity` says of one failed host.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Reserve {
    /// The failures that are a no, and those that are no yes.
    failures: (u64, u64),
    pub(super) answer: Answer,
}

pub(super) struct Rebalancing {
    pub(super) moves: Vec<VmMove>,
    pub(super) before: Reserve,
    pub(super) after: Reserve,
}

impl Simulation<'_> {
    /// An even load can leave no hole for a large VM, and then the reserve comes first. The simulation
    /// is left as it was found.
    pub(super) fn rebalance(&mut self, fleet: &Fleet, memory_percent: u32) -> Rebalancing {
        let mark = self.mark();
        let (before, cure) = self.reserve(fleet, memory_percent);
        self.even_out();
        let (evened, cure_of_even) = self.reserve(fleet, memory_percent);
        let mut after = self.cured(fleet, memory_percent, evened, &cure_of_even);
        let mut moves = self.moves_since(mark);
        self.roll_back(mark);
        if after.answer != Answer::Yes {
            let only_cured = self.cured(fleet, memory_percent, before, &cure);
            if only_cured < after {
                (after, moves) = (only_cured, self.moves_since(mark));
            }
            self.roll_back(mark);
        }
        Rebalancing {
            moves,
            before,
            after,
        }
    }

    /// Gives each drained host, the emptiest first, VMs of the fullest hosts.
    fn even_out(&mut self) {
        let mut receivers = Vec::from_iter(self.scope.drained.iter());
        receivers.sort_by_cached_key(|host| self.load(*host));
        let mut moved = HashSet::default();
        for receiver in receivers {
            loop {
                let (made, least) = (moved.len(), self.load(receiver) + LEAST_GAP);
                let mut donors =
                    Vec::from_iter(self.scope.hosts.keys().filter(|it| self.load(*it) > least));
                donors.sort_by_cached_key(|host| Reverse(self.load(*host)));
                for donor in donors {
                    if let Some(vm) = self.gift(donor, receiver, &moved) {
                        self.migrate((vm, receiver));
                        moved.insert(vm);
                    }
                }
                if moved.len() == made {
                    break;
                }
            }
        }
    }

    /// The largest VM that a donor can give without ending emptier than the receiver.
    fn gift(&mut self, donor: HostId, receiver: HostId, moved: &HashSet<VmId>) -> Option<VmId> {
        let gap = self.load(donor) - self.load(receiver);
        if gap <= LEAST_GAP {
            return None;
        }
        let (room, mut vms) = (&self.ledger.room, self.on_host[donor].clone());
        vms.retain(|vm| {
            let shift = room.share_of(*vm, donor) + room.share_of(*vm, receiver);
            !moved.contains(vm) && (1..=gap).contains(&shift)
        });
        vms.sort_by_cached_key(|vm| (Reverse(room.share_of(*vm, donor)), *vm));
        vms.into_iter()
            .find(|vm| self.moves_freely((*vm, receiver)))
    }

    /// The share of a host's memory that is taken, in millionths.
    fn load(&self, host: HostId) -> i128 {
        let amounts = self.ledger.room.amounts(host, Resource::Memory);
        amounts.map_or(0, |(size, free)| {
            i128::from(size.saturating_sub(free)) * 1_000_000 / i128::from(size.max(1))
        })
    }

    /// Whether a move is allowed, and costs no downtime and no copy of a disk.
    fn moves_freely(&mut self, vm_move @ (vm, _): VmMove) -> bool {
        let (definition, Some(first)) = self.scope.vms[vm] else {
            return false;
        };
        self.is_movable(vm)
            && !definition.demands.guest.is_container
            && self.followers(vm).is_empty()
            && !self.routes.judge.copies_disks(vm, first)
            && self.allows(vm_move)
    }

    /// Makes the moves of a cure, unless the reserve is no better for them.
    fn cured(
        &mut self,
        fleet: &Fleet,
        memory_percent: u32,
        now: Reserve,
        cure: &[VmMove],
    ) -> Reserve {
        let mark = self.mark();
        for &vm_move in cure {
            if self.moves_freely(vm_move) {
                self.migrate(vm_move);
            }
        }
        let after = (self.mark() > mark).then(|| self.reserve(fleet, memory_percent).0);
        after.filter(|after| *after < now).unwrap_or_else(|| {
            self.roll_back(mark);
            now
        })
    }

    /// Asks `capacity` about a copy of the fleet as it is now, and for the moves that would help.
    fn reserve(&self, fleet: &Fleet, memory_percent: u32) -> (Reserve, Vec<VmMove>) {
        let (scope, mut vms, mut hosts) = (self.scope, Vec::<Vm>::new(), Vec::<Host>::new());
        let (mut places, mut arrived) = (HashMap::default(), HashMap::<_, i128>::default());
        for (id, &(vm, first)) in scope.vms.iter_enumerated() {
            vms.push(vm.clone());
            let (Some(first), now) = (first, self.host_of(id)) else {
                continue;
            };
            vms[id.0].host = Some(scope.name(now).to_owned());
            places.insert((&*vm.name, scope.name(first)), scope.name(now));
            let memory = i128::from(vm.live_demands().requests.get(&Resource::Memory));
            *arrived.entry(first).or_default() -= memory;
            *arrived.entry(now).or_default() += memory;
        }
        for id in scope.hosts.keys() {
            let mut host = self.routes.judge.hosts.host(self.as_now(id)).clone();
            let taken = arrived.get(&id).copied().unwrap_or(0);
            let left = |free: u64| u64::try_from(i128::from(free) - taken).unwrap_or(0);
            host.available_memory_bytes = host.available_memory_bytes.map(left);
            hosts.push(host);
        }
        let pods = Vec::from_iter(fleet.pods().iter().map(|&pod| {
            let launched = pod.launcher.as_ref().zip(pod.node.as_deref());
            let now = launched.and_then(|(it, node)| places.get(&(&*it.instance, node)));
            Pod {
                node: now
                    .map(|name| (*name).to_owned())
                    .or_else(|| pod.node.clone()),
                ..pod.clone()
            }
        }));
        let after: Fleet = fleet.clone();
        let after = after.with_only_hosts(&hosts).with_pods(&pods);
        let mut options = CapacityOptions::default();
        (options.memory_percent, options.cures_only_by_moves) = (memory_percent, true);
        let Ok(Capacity {
            answer,
            summary,
            cure,
            ..
        }) = after.capacity(&vms, &options)
        else {
            let (failures, answer) = ((u64::MAX, u64::MAX), Answer::Unknown);
            return (Reserve { failures, answer }, Vec::new());
        };
        let moves = match cure.map(|it| it.kind) {
            Some(CureKind::Moves { moves }) => moves,
            _ => Vec::new(),
        };
        let numbers = self.numbers();
        let numbered = moves
            .iter()
            .filter_map(|it| Some((*numbers.vms.get(it.vm)?, *numbers.hosts.get(it.to)?)));
        let failures = (summary.no, summary.no + summary.unknown);
        (Reserve { failures, answer }, numbered.collect())
    }
}
