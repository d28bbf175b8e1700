//! A fleet in the middle of a maintenance: where each VM is, and which hosts take VMs.

use std::sync::Arc;

use super::Roster;
use super::restart::Stop;
use super::routes::{Route, Routes};
use crate::fleet::Fleet;
use crate::host::Host;
use crate::judge::{Form, HostId, HostIndex, HostSet, Judge, Ledger, Refusals, Role, Seat};
use crate::k8s::Pod;
use crate::vm::{Finding, Topic, Verdict};

/// The state that the planner changes as it tries moves, and can roll back.
pub(in crate::analysis) struct Site<'s> {
    pub(in crate::analysis) roster: &'s Roster<'s>,
    pub(in crate::analysis) ledger: Ledger<'s>,
    pub(super) routes: Routes<'s>,
    pub(in crate::analysis) duties: Vec<Duty>,
    pub(super) stops: Vec<Stop>,
    /// VMs on hosts that are not being emptied may move too, to make room.
    pub(super) moves_aside: bool,
    /// How many more VMs may be tried elsewhere to make room. It bounds the work on a hopeless fleet.
    pub(super) tries_aside: usize,
    pub(super) on_host: Vec<Vec<usize>>,
    pub(super) pending: HostSet,
    pub(super) closed: HostSet,
    back: HostSet,
    /// For each size class of VM, the hosts that were found too full and have gained no room since.
    pub(super) too_full: Vec<HostSet>,
    journal: Vec<Step>,
}

/// What becomes of a VM when its host is emptied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::analysis) enum Duty {
    Moves,
    /// It is shut down if it finds no place.
    MayShutDown,
    /// It is shut down rather than any VM of the duties above.
    GivesWay,
    /// It never moves, so it keeps its room.
    Stays,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    /// No wave will empty it.
    Outside,
    Pending,
    /// It is in the present wave.
    Closed,
    Back,
}

struct Step {
    vm: usize,
    from: Seat,
    to: usize,
}

/// A VM and its target.
pub(super) type Hop = (usize, usize);

impl<'s> Site<'s> {
    /// A site on which no host is to be drained yet. Some hosts come back as in `returning`.
    pub(in crate::analysis) fn new<'a: 's>(
        fleet: &'s Fleet<'a>,
        roster: &'s Roster<'a>,
        returning: &'s [(usize, Host)],
        memory_percent: u32,
    ) -> Self {
        let hosts = HostIndex::starting_with(
            fleet,
            roster.hosts.iter().map(|host| (*host, Role::Target)),
            returning.iter().map(|(_, host)| (host, Role::Returning)),
        );
        let vms = roster
            .vms
            .iter()
            .map(|&(vm, _)| (vm, vm.runs_on(roster.default_host)));
        let (judge, mut ledger) = Judge::with_ledger(fleet, hosts, vms, memory_percent);
        ledger.gaps.extend(super::holds::not_checked(fleet, roster));
        ledger
            .gaps
            .extend(super::unseen::not_checked(fleet, roster));
        for &(host, ref after) in returning {
            ledger.room.expect_return(host, roster.hosts[host], after);
        }
        let mut on_host = vec![Vec::new(); roster.hosts.len()];
        let mut duties = vec![Duty::Stays; roster.vms.len()];
        for (at, (vm, host)) in roster.vms.iter().enumerate() {
            let Some(host) = host else { continue };
            on_host[*host].push(at);
            if vm.live_demands().can_migrate() {
                duties[at] = Duty::Moves;
            }
        }
        let mut site = Self {
            stops: vec![Stop::Forbidden; roster.vms.len()],
            routes: Routes::new(
                judge,
                roster.hosts.len(),
                returning.iter().map(|(host, _)| *host),
            ),
            too_full: vec![HostSet::default(); ledger.room.size_classes()],
            roster,
            ledger,
            duties,
            moves_aside: false,
            tries_aside: 0,
            on_host,
            pending: HostSet::default(),
            closed: HostSet::default(),
            back: HostSet::default(),
            journal: Vec::new(),
        };
        // The scheduler makes room for a VM by deleting pods of a lower priority.
        let launchers = fleet.pods().iter().filter(|pod| pod.launcher.is_some());
        let priority = launchers.map(|pod| pod.priority).max().unwrap_or(0);
        for (pod, host) in site.other_pods(fleet) {
            if pod.is_terminating || pod.launcher.is_some() || pod.priority < priority {
                site.ledger.doubt(pod, host);
            }
        }
        site
    }

    /// The pods without a VM that leave the drained hosts, each with its host.
    pub(super) fn evicted_pods<'a>(&self, fleet: &Fleet<'a>) -> Vec<(&'a Pod, usize)> {
        let mut pods = self.other_pods(fleet);
        pods.retain(|(pod, host)| {
            self.roster.drained.contains(host) && !pod.stays_on_node && pod.launcher.is_none()
        });
        pods
    }

    /// Judges the VMs of the drained hosts, and sets those aside that no other host would take even
    /// if it were empty, or that no host would take once all are back.
    pub(in crate::analysis) fn find_stuck_vms(&mut self) {
        let leaving = self
            .roster
            .drained
            .clone()
            .flat_map(|host| &self.on_host[host]);
        let leaving: Vec<_> = leaving.copied().filter(|vm| self.is_movable(*vm)).collect();
        self.routes.prepare(&leaving);
        for vm in leaving {
            let (route, home) = (self.route(vm), self.host_of(vm));
            let takes_itself = route.before.contains(home) || route.after.contains(home);
            if route.breadth == usize::from(takes_itself) || !route.has_final_home() {
                self.duties[vm] = Duty::Stays;
            }
        }
    }

    /// Whether a VM has to move, and every other host is known to refuse it.
    pub(super) fn is_proven_stuck(&mut self, vm: usize) -> bool {
        let is_pinned = !self.roster.vms[vm].0.live_demands().can_migrate();
        self.duties[vm] == Duty::Stays
            && self.is_bound(vm)
            && (is_pinned || !self.route(vm).has_doubt)
    }

    /// The pods of the site's fleet that run none of its VMs, each with its host.
    pub(super) fn other_pods<'a>(&self, fleet: &Fleet<'a>) -> Vec<(&'a Pod, usize)> {
        self.ledger
            .other_pods
            .iter()
            .map(|&(pod, host)| (fleet.pods()[pod], host))
            .collect()
    }

    pub(super) fn host_of(&self, vm: usize) -> usize {
        self.ledger.seat(vm).host
    }

    /// A restart gives a VM another CPU than its routes are for, so it stays where it is then.
    pub(super) fn is_movable(&self, vm: usize) -> bool {
        self.duties[vm] != Duty::Stays && self.ledger.seat(vm).form != Form::Restarted
    }

    /// The judge's number for a host as it is now.
    pub(super) fn as_now(&self, host: usize) -> HostId {
        self.routes.at_phase(host, self.back.contains(host))
    }

    pub(super) fn route(&mut self, vm: usize) -> Arc<Route> {
        self.routes.of(vm, self.as_now(self.host_of(vm)))
    }

    /// The open hosts on a route.
    pub(super) fn targets(&self, route: &Route) -> HostSet {
        ((&route.before - &self.back) | &(&route.after & &self.back)) - &self.closed
    }

    pub(super) fn set_status(&mut self, host: usize, status: Status) {
        let is_back = status == Status::Back;
        if self.back.contains(host) != is_back {
            self.ledger
                .room
                .count_return(host, if is_back { 1 } else { -1 });
        }
        self.pending.set(host, status == Status::Pending);
        self.closed.set(host, status == Status::Closed);
        self.back.set(host, is_back);
        let was_cordoned = self.roster.hosts[host]
            .node
            .as_ref()
            .is_some_and(|node| node.cordoned);
        self.ledger
            .inter_pod
            .set_cordoned(host, status == Status::Closed || was_cordoned && !is_back);
        self.note_room_on(host);
    }

    /// Ends a host's maintenance. The VMs that stayed on it have been restarted.
    pub(super) fn bring_back(&mut self, host: usize) {
        for vm in self.on_host[host].clone() {
            self.record(
                vm,
                Seat {
                    host,
                    form: Form::Restarted,
                },
            );
        }
        self.set_status(host, Status::Back);
    }

    /// Moves a VM without judging the move.
    pub(super) fn migrate(&mut self, (vm, host): Hop) {
        self.record(
            vm,
            Seat {
                host,
                form: Form::Migrated,
            },
        );
    }

    pub(super) fn record(&mut self, vm: usize, to: Seat) {
        let from = self.reseat(vm, to);
        self.journal.push(Step {
            vm,
            from,
            to: to.host,
        });
    }

    /// Changes a seat without a record by which to undo that.
    pub(super) fn reseat(&mut self, vm: usize, to: Seat) -> Seat {
        let from = self.ledger.reseat(vm, to);
        self.on_host[from.host].retain(|other| *other != vm);
        self.on_host[to.host].push(vm);
        if !self.closed.contains(from.host) {
            self.note_room_on(from.host);
        }
        from
    }

    fn note_room_on(&mut self, host: usize) {
        self.too_full
            .iter_mut()
            .for_each(|hosts| hosts.set(host, false));
    }

    /// A moment to [roll back](Self::roll_back) to.
    pub(super) fn mark(&self) -> usize {
        self.journal.len()
    }

    pub(super) fn hops_since(&self, mark: usize) -> Vec<Hop> {
        self.journal[mark..]
            .iter()
            .map(|step| (step.vm, step.to))
            .collect()
    }

    pub(super) fn roll_back(&mut self, mark: usize) {
        for step in self.journal.split_off(mark).into_iter().rev() {
            self.reseat(step.vm, step.from);
        }
    }

    /// Goes back to the fleet as it was found, with all of its drained hosts pending.
    pub(super) fn reset(&mut self) {
        self.roll_back(0);
        for host in self.roster.drained.clone() {
            self.set_status(host, Status::Pending);
        }
    }

    /// Whether the judge allows a move now.
    pub(super) fn allows(&mut self, (vm, host): Hop) -> bool {
        let route = self.route(vm);
        self.targets(&route).contains(host) && self.ledger.admits(vm, &self.ledger.fences(vm), host)
    }

    /// All that the judge says of a move, but for room and the rules between pods.
    pub(super) fn verdict(&self, (vm, host): Hop) -> Verdict {
        let source = self.routes.source(vm, self.as_now(self.host_of(vm)));
        self.routes
            .judge
            .moves(vm, source)
            .verdict_on(self.as_now(host))
    }

    /// The main reason why a VM has no target now, and the reasons of each open host but its own.
    pub(in crate::analysis) fn explain(&mut self, vm: usize) -> (Finding, Refusals) {
        let (route, routes, home) = (self.route(vm), &self.routes, self.host_of(vm));
        let all = HostSet::from_iter(0..self.roster.hosts.len());
        // A host that takes the VM only until its own maintenance is no way out.
        let back = if route.has_final_home() {
            &self.back
        } else {
            &all
        };
        let open = (&all - &self.closed).without(home);
        let asked = routes.all_at_phase(&open, back);
        let outlook = routes.judge.moves(vm, routes.source(vm, self.as_now(home)));
        // A remedy for the VM frees it only if the host has room for it as well.
        let far = outlook.blocked_by(|finding| {
            let is_of_size =
                [Topic::Capacity, Topic::Hugepages, Topic::Devices].contains(&finding.topic);
            finding.binds_vm || finding.topic.is_make_of_cpu() || is_of_size
        });
        let near = &asked - &far;
        let placeable = &near - &outlook.blocked_by(|finding| finding.topic == Topic::Placement);
        let near = routes.hosts_of(if placeable.is_empty() {
            &near
        } else {
            &placeable
        });
        let objections = self.ledger.objections(vm, &near);
        let outlook = outlook.with(
            objections
                .map_hosts(|hosts| routes.all_at_phase(hosts, back))
                .into(),
        );
        let changed = routes.all_at_phase(&((open & back & &route.before) - &route.after), back);
        let is_of_change = |host, finding: &Finding| {
            changed.contains(host)
                && ![Topic::PodAffinity, Topic::Capacity].contains(&finding.topic)
        };
        let note_change = |host, finding: &mut Finding| {
            if is_of_change(host, finding) {
                finding.message.insert_str(0, "after its maintenance, ");
            }
        };
        let cause = match outlook.nearest_refusal(&asked) {
            Some((host, mut cause)) => {
                note_change(host, &mut cause);
                cause
            }
            None => outlook.cause_among(&asked),
        };
        let parts = [&asked - &changed, changed.clone()];
        let refusals = parts
            .iter()
            .flat_map(|hosts| outlook.refusals_in_brief(hosts));
        let in_roster = |(hosts, mut verdict): (HostSet, Verdict)| {
            for finding in verdict.blockers.iter_mut().chain(&mut verdict.undecided) {
                hosts.first().inspect(|host| note_change(*host, finding));
            }
            (routes.hosts_of(&hosts), verdict)
        };
        (cause, refusals.map(in_roster).collect())
    }

    /// A key that two VMs share if [`explain`](Self::explain) says the same of both now.
    pub(in crate::analysis) fn refusal_key(&self, vm: usize) -> impl Eq + std::hash::Hash + use<> {
        (
            std::ptr::from_ref(self.roster.vms[vm].0.live_demands()),
            [self.roster.vms[vm].1, Some(self.host_of(vm))],
            self.ledger.room.size_of(vm),
            self.ledger.inter_pod.has_rules(vm).then_some(vm),
        )
    }
}
