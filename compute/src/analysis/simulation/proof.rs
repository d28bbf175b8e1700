//! Short proofs that no plan empties a host, for fleets that are too large to search.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::{MovePolicy, Simulation};
use crate::judge::{ColumnId, CounterId, HostId, HostSet, PodState, VmId};

impl Simulation<'_> {
    /// Which of these VMs are proven to be on hosts that no plan empties. Each comes with the
    /// hosts that go down with its own. The simulation must be as it was found, and is left so.
    pub(crate) fn prove(&mut self, vms: &[(VmId, &[HostId])]) -> BTreeSet<VmId> {
        let vms = Vec::from_iter(vms.iter().copied().filter(|(vm, hosts)| {
            self.policies[*vm] == MovePolicy::Moves
                && self.is_bound(*vm)
                && hosts.contains(&self.host_of(*vm))
        }));
        if vms.is_empty() {
            return BTreeSet::new();
        }
        let mut proven = self.without_any_place(&vms);
        proven.extend(self.deadlocked_by_anti_affinity(&vms));
        let (mut slack, mut verdicts) = (HashMap::default(), HashMap::default());
        for (vm, hosts) in vms {
            let route = self.route(vm);
            let key = (
                hosts[0],
                route.possible.clone(),
                self.ledger.room.size_of(vm),
            );
            if *verdicts
                .entry(key)
                .or_insert_with(|| self.lacks_room_in_all(vm, hosts, &route.possible, &mut slack))
            {
                proven.insert(vm);
            }
        }
        proven
    }

    /// Whether some plan could move a VM, if the evidence that is missing turned out well.
    fn might_move(&mut self, vm: VmId, down: &[HostId]) -> bool {
        let has_host = self.scope.vms[vm].1.is_some();
        has_host
            && (self.moves_aside || down.contains(&self.host_of(vm)))
            && (self.is_movable(vm)
                || self.policies[vm] == MovePolicy::Follows
                || self.may_restart_otherwise(vm)
                || self.scope.vms[vm].0.live_demands().can_migrate() && self.route(vm).has_doubt)
    }

    /// The VMs that no host would take even if every VM that can move had gone.
    fn without_any_place(&mut self, vms: &[(VmId, &[HostId])]) -> BTreeSet<VmId> {
        let down: BTreeSet<_> = vms
            .iter()
            .flat_map(|(_, hosts)| hosts.first().map(|first| (*first, *hosts)))
            .collect();
        let down: Vec<_> = down
            .into_iter()
            .flat_map(|(_, hosts)| hosts)
            .copied()
            .collect();
        let lifted: Vec<_> = self
            .scope
            .vms
            .keys()
            .filter(|vm| self.might_move(*vm, &down))
            .collect();
        let mut movers = BTreeMap::<CounterId, usize>::new();
        for &vm in &lifted {
            self.ledger
                .reposition(vm, PodState::Absent.on(self.host_of(vm)));
            for counter in self.ledger.inter_pod.counters_of(vm) {
                *movers.entry(counter).or_default() += 1;
            }
        }
        let mut proven = BTreeSet::new();
        for &(vm, hosts) in vms {
            let route = self.route(vm);
            let absent = self
                .ledger
                .reposition(vm, PodState::AsFound.on(self.host_of(vm)));
            let (room, rules) = (&self.ledger.room, &self.ledger.inter_pod);
            let own = rules.counters_of(vm);
            let is_changed = |counter| {
                movers
                    .get(&counter)
                    .is_some_and(|count| *count > usize::from(own.contains(&counter)))
            };
            let mut closed = self.ledger.closed_hosts(vm);
            let are_pods_fixed = !self.ledger.has_passing_pods;
            closed.retain(|rule| are_pods_fixed && rules.always_holds(vm, rule, is_changed));
            let takes = |host: HostId| {
                !hosts.contains(&host)
                    && room
                        .needs(vm)
                        .iter()
                        .all(|&(column, need)| room.most_free(host, column) >= need)
                    && !closed.contains(host)
            };
            if !route.possible.iter().any(takes) {
                proven.insert(vm);
            }
            self.ledger.reposition(vm, absent);
        }
        for vm in lifted {
            self.ledger
                .reposition(vm, PodState::AsFound.on(self.host_of(vm)));
        }
        proven
    }

    /// The VMs that avoid each other and already fill every domain that any of them could go to.
    fn deadlocked_by_anti_affinity(&mut self, vms: &[(VmId, &[HostId])]) -> BTreeSet<VmId> {
        let wanted = vms
            .iter()
            .flat_map(|(vm, _)| self.ledger.inter_pod.mutually_avoided_counters(*vm));
        let mut cliques: BTreeMap<_, _> = wanted.map(|counter| (counter, Vec::new())).collect();
        for vm in self
            .scope
            .vms
            .keys()
            .filter(|vm| self.scope.vms[*vm].1.is_some())
        {
            for counter in self.ledger.inter_pod.mutually_avoided_counters(vm) {
                cliques
                    .entry(counter)
                    .and_modify(|members| members.push(vm));
            }
        }
        let mut frozen = BTreeSet::new();
        for (counter, members) in cliques {
            if members.iter().any(|vm| self.may_restart_otherwise(*vm)) {
                continue;
            }
            let routes: Vec<_> = members.iter().map(|vm| self.route(*vm)).collect();
            let domain = |host| self.ledger.inter_pod.domain_of(counter, host);
            let taken: BTreeSet<_> = members
                .iter()
                .filter_map(|vm| domain(self.host_of(*vm)))
                .collect();
            let mut targets = routes.iter().flat_map(|route| route.possible.iter());
            if targets.all(|host| domain(host).is_some_and(|domain| taken.contains(&domain))) {
                frozen.extend(members);
            }
        }
        frozen
    }

    /// Whether the VMs on `down` that can run only within `area` need more of something than all
    /// the rest of the area has, once every VM that can leave the area has left it.
    fn lacks_room_in_all(
        &mut self,
        vm: VmId,
        down: &[HostId],
        area: &HostSet,
        slack: &mut HashMap<(HostSet, ColumnId), i128>,
    ) -> bool {
        let mut confined = self.movable_on(down);
        confined.retain(|vm| self.is_confined(*vm, area));
        self.ledger
            .room
            .needs(vm)
            .to_vec()
            .into_iter()
            .any(|(column, _)| {
                let needs = confined.iter().flat_map(|vm| self.ledger.room.needs(*vm));
                let needed: i128 = needs
                    .filter(|(at, _)| *at == column)
                    .map(|(_, amount)| amount)
                    .sum();
                let in_area = *slack.entry((area.clone(), column)).or_insert_with(|| {
                    area.iter()
                        .map(|host| self.most_room(host, column, area))
                        .sum()
                });
                let lost: i128 = down
                    .iter()
                    .filter(|host| area.contains(**host))
                    .map(|host| self.most_room(*host, column, area))
                    .sum();
                needed > in_area - lost
            })
    }

    fn is_confined(&mut self, vm: VmId, area: &HostSet) -> bool {
        self.is_bound(vm) && self.route(vm).possible.is_subset(area)
    }

    /// What a host could have free for the VMs that are confined to `area`.
    fn most_room(&mut self, host: HostId, column: ColumnId, area: &HostSet) -> i128 {
        let mut leaving = self.on_host[host].clone();
        leaving.retain(|vm| self.might_move(*vm, &[]) && !self.is_confined(*vm, area));
        let room = &self.ledger.room;
        let freed: i128 = leaving
            .iter()
            .map(|vm| room.held(*vm, PodState::AsFound, column))
            .sum();
        (room.most_free(host, column) + freed).max(0)
    }
}
