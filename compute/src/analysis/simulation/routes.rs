//! The judge's answers on moves, as the sets that the planner intersects.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use crate::judge::{HostId, HostSet, Judge, Source, VmId};

pub(crate) struct Routes<'s> {
    pub(crate) judge: Arc<Judge<'s>>,
    /// The scope's hosts, as they are before their maintenance.
    hosts: HostSet,
    /// The hosts that come back changed, each with the number that the judge has for it then.
    returning: HashMap<HostId, HostId>,
    /// By a VM, and the host that it is on.
    of_vm: HashMap<(VmId, HostId), Arc<Route>>,
    distinct: HashSet<Arc<Route>>,
    /// The VMs that their manager holds on each host.
    pub(super) held: HashMap<HostId, Vec<VmId>>,
    /// The hosts to which a move of a VM has failed. It must be set before any route is asked for.
    pub(crate) avoided: HashMap<VmId, Vec<HostId>>,
}

/// Where a VM may go from one host, if the target has room.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Route {
    /// The hosts that are known to take it before their maintenance.
    pub(crate) before: HostSet,
    pub(crate) after: HostSet,
    /// The hosts that are not known to refuse it, at one time or the other.
    pub(crate) possible: HostSet,
    /// How many hosts are known to take it, at one time or the other.
    pub(crate) breadth: usize,
    /// A host may or may not take it.
    pub(crate) has_doubt: bool,
    /// It leaves this host only while that is in maintenance.
    pub(crate) held_on: Option<HostId>,
}

impl Route {
    /// Whether some host is known to take the VM once the whole maintenance is over.
    pub(crate) fn has_final_home(&self) -> bool {
        !self.after.is_empty()
    }
}

impl<'s> Routes<'s> {
    /// The judge has `count` hosts first, and then each of `returning` as it comes back.
    pub(crate) fn new(
        judge: Judge<'s>,
        count: usize,
        returning: impl Iterator<Item = HostId>,
    ) -> Self {
        let mut held = HashMap::<_, Vec<_>>::default();
        for (vm, host) in judge
            .running()
            .filter(|(vm, host)| judge.is_held_on(*vm, *host))
        {
            held.entry(host).or_default().push(vm);
        }
        Self {
            held,
            avoided: HashMap::default(),
            judge: Arc::new(judge),
            hosts: HostSet::all_of(count),
            returning: returning.zip((count..).map(HostId)).collect(),
            of_vm: HashMap::default(),
            distinct: HashSet::default(),
        }
    }

    /// The judge's number for a host, before its maintenance or with `is_back` after it.
    pub(crate) fn at_phase(&self, host: HostId, is_back: bool) -> HostId {
        let returned = self.returning.get(&host).filter(|_| is_back);
        returned.copied().unwrap_or(host)
    }

    /// As [`at_phase`](Self::at_phase) for many hosts, of which some are `back`.
    pub(crate) fn all_at_phase(&self, hosts: &HostSet, back: &HostSet) -> HostSet {
        let mut numbers = hosts.clone();
        for (&host, &returned) in &self.returning {
            if hosts.contains(host) && back.contains(host) {
                numbers.set(host, false);
                numbers.set(returned, true);
            }
        }
        numbers
    }

    /// The inverse of [`all_at_phase`](Self::all_at_phase).
    pub(crate) fn hosts_at_phase(&self, numbers: &HostSet, back: &HostSet) -> HostSet {
        let mut hosts = &self.hosts & numbers;
        for (&host, &returned) in self.returning.iter().filter(|(it, _)| back.contains(**it)) {
            hosts.set(host, numbers.contains(returned));
        }
        hosts
    }

    /// The scope's hosts that some of the judge's numbers stand for.
    pub(crate) fn hosts_of(&self, numbers: &HostSet) -> HostSet {
        let mut hosts = &self.hosts & numbers;
        let returned = self
            .returning
            .iter()
            .filter(|(_, it)| numbers.contains(**it));
        hosts.extend(returned.map(|(host, _)| *host));
        hosts
    }

    /// A VM keeps the CPU that it got on the host where it was found.
    pub(crate) fn source(&self, vm: VmId, now: HostId) -> Source {
        let first = self.judge.host_of(vm).unwrap_or(now);
        Source { first, now }
    }

    /// Judges the first moves of these VMs on all cores. Other moves are judged when asked for.
    pub(crate) fn prepare(&mut self, vms: &[VmId]) {
        // A route is large until it is shared, so only some exist at a time.
        for vms in vms.chunks(1024) {
            let first_route = |&vm| {
                self.judge
                    .host_of(vm)
                    .map(|on| ((vm, on), self.judge_route(vm, on)))
            };
            for (key, route) in Vec::from_par_iter(vms.par_iter().filter_map(first_route)) {
                self.keep(key, route);
            }
        }
    }

    /// The route of a VM that is on the host which the judge numbers `now`.
    pub(crate) fn of(&mut self, vm: VmId, now: HostId) -> Arc<Route> {
        match self.of_vm.get(&(vm, now)) {
            Some(route) => route.clone(),
            None => self.keep((vm, now), self.judge_route(vm, now)),
        }
    }

    /// Whether any route so far has a host that may or may not take its VM.
    pub(crate) fn has_doubt(&self) -> bool {
        self.distinct.iter().any(|route| route.has_doubt)
    }

    fn keep(&mut self, key: (VmId, HostId), route: Route) -> Arc<Route> {
        let route = self.distinct.get(&route).cloned().unwrap_or_else(|| {
            let route = Arc::new(route);
            self.distinct.insert(route.clone());
            route
        });
        self.of_vm.insert(key, route.clone());
        route
    }

    fn judge_route(&self, vm: VmId, now: HostId) -> Route {
        let outlook = self.judge.moves(vm, self.source(vm, now));
        let (takers, possible) = (outlook.takers(), outlook.possible());
        let mut before = &self.hosts & takers;
        let mut after = before.clone();
        for (&host, &returned) in &self.returning {
            after.set(host, takers.contains(returned));
        }
        for &host in self.avoided.get(&vm).into_iter().flatten() {
            before.set(host, false);
            after.set(host, false);
        }
        Route {
            breadth: (&before | &after).len(),
            held_on: self
                .judge
                .host_of(vm)
                .filter(|home| self.judge.is_held_on(vm, *home)),
            has_doubt: possible != *takers,
            possible: self.hosts_of(&possible),
            before,
            after,
        }
    }
}
