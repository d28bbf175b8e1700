//! A drain without a plan: the VMs leave their hosts, and no other VM makes way for them.

use super::{HostPhase, Packing, Searched, Simulation};
use crate::judge::{HostId, VmId};
use crate::vm::Answer;

impl Simulation<'_> {
    /// Empties all of the scope's drained hosts at once, and leaves the simulation so. Returns the VMs
    /// that could move but found no place, each with whether it is proven that not all can leave.
    pub(crate) fn evict_all(&mut self) -> Vec<(VmId, bool)> {
        let hosts: Vec<_> = self.scope.drained.iter().collect();
        let close = |simulation: &mut Self| {
            hosts
                .iter()
                .for_each(|host| simulation.set_phase(*host, HostPhase::Closed))
        };
        close(self);
        if self.evacuate(&hosts, Packing::Even).is_none() {
            return Vec::new();
        }
        let (left, mut moves) = (self.movable_on(&hosts), self.moves_since(0));
        self.reset();
        let mut is_proven = !self
            .prove(&Vec::from_iter(left.iter().map(|vm| (*vm, &hosts[..]))))
            .is_empty();
        if !is_proven {
            match self.search(std::slice::from_ref(&hosts), false) {
                Searched::Found(plans) => {
                    moves = plans.into_iter().flat_map(|plan| plan.moves).collect()
                }
                searched => is_proven = matches!(searched, Searched::Impossible),
            }
        }
        close(self);
        moves.into_iter().for_each(|vm_move| self.migrate(vm_move));
        self.movable_on(&hosts)
            .into_iter()
            .map(|vm| (vm, is_proven))
            .collect()
    }

    /// Yes for an empty host, and no for one with a VM that every other host is known to refuse.
    pub(crate) fn worst_left_on(&mut self, host: HostId) -> Answer {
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
