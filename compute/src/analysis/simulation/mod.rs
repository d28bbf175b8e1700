//! A fleet in the middle of a maintenance: where each VM is, and which hosts take VMs.
//!
//! | Module | Job |
//! |---|---|
//! | `scope`, `routes` | Number hosts and VMs, and keep the judge's verdicts on their moves |
//! | `evacuate`, `eviction` | Empty hosts quickly, in time that follows the number of moves |
//! | `packing` | Find places for VMs beside all that stays where it is, or prove that there are none |
//! | `restart` | Decide which VMs may be shut down, and where they start again |
//! | `search`, `proof` | Where a VM is left behind: find moves after all, or prove that there are none |
//! | `preemption` | Where a VM finds no room: which pods the scheduler would delete for it |
//! | `unseen`, `holds` | What else keeps a drain from a yes: gaps, migrations, quotas and budgets |

mod evacuate;
mod eviction;
pub(crate) mod holds;
pub(crate) mod packing;
mod preemption;
mod proof;
mod restart;
mod routes;
mod scope;
mod search;
pub(crate) mod unseen;

use std::sync::Arc;

pub(crate) use evacuate::{Leftovers, Packing};
use foldhash::HashMap;
use restart::ShutdownPolicy;
pub(crate) use restart::{Allowance, Downtimes};
use routes::{Route, Routes};
pub(crate) use scope::DrainScope;
pub(crate) use search::{Searched, WavePlan};
use typed_index_collections::ti_vec;

use crate::fleet::{Fleet, QuorumEffect, QuorumFinding};
use crate::host::Host;
use crate::judge::{
    ByHost, ByVm, Cache, ClosedHosts, HostId, HostIndex, HostSet, Journey, Judge, Ledger, PodState,
    Position, Refusals, Role, VmId,
};
use crate::k8s::{Pod, Priority};
use crate::vm::{Answer, Finding, Topic, Verdict};

/// All searches for direct moves together may take this many steps.
const DIRECT_STEPS: usize = 6_000_000;

/// The state that the planner changes as it tries moves, and can roll back.
pub(crate) struct Simulation<'s> {
    pub(crate) scope: &'s DrainScope<'s>,
    pub(crate) ledger: Ledger<'s>,
    pub(crate) routes: Routes<'s>,
    pub(crate) policies: ByVm<MovePolicy>,
    pub(crate) shutdowns: ByVm<ShutdownPolicy>,
    downtimes: Downtimes,
    /// The judge's answer on each VM's restart. A wave asks again for each host that joins it.
    cold_takers: Cache<VmId, Result<HostSet, Finding>>,
    /// The VMs that go wherever each of these goes.
    followers: HashMap<VmId, Vec<VmId>>,
    /// VMs on hosts that are not being emptied may move too, to make room.
    pub(crate) moves_aside: bool,
    /// How many more VMs may be tried elsewhere to make room. It bounds the work on a hopeless fleet.
    pub(crate) tries_aside: usize,
    /// What is left for searches of direct moves.
    steps: packing::Steps,
    pub(crate) on_host: ByHost<Vec<VmId>>,
    pub(crate) pending: HostSet,
    pub(crate) closed: HostSet,
    back: HostSet,
    /// For each size class of VM, the hosts that were found too full and have gained no room since.
    pub(crate) too_full: Vec<HostSet>,
    journal: Vec<Step>,
    /// By host, the pods without a VM that the scheduler may delete for some VM.
    preemptible: HashMap<HostId, Vec<&'s Pod>>,
    /// The lowest priority of any VM.
    lowest_priority: Priority,
}

/// What becomes of a VM when its host is emptied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum MovePolicy {
    Moves,
    /// It is shut down if it finds no place.
    MayShutDown,
    /// It is shut down rather than any VM of the policies above.
    GivesWay,
    /// It moves when the VM does that it belongs with.
    Follows,
    /// It never moves, so it keeps its room.
    Stays,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HostPhase {
    /// No wave will empty it.
    Outside,
    Pending,
    /// It is in the present wave.
    Closed,
    Back,
}

struct Step {
    vm: VmId,
    from: Position,
    to: HostId,
}

/// A VM and its target.
pub(crate) type VmMove = (VmId, HostId);

impl<'s> Simulation<'s> {
    /// A simulation on which no host is to be drained yet. Some hosts come back as in `returning`.
    pub(crate) fn new<'a: 's>(
        fleet: &'s Fleet<'a>,
        scope: &'s DrainScope<'a>,
        returning: &'s [(HostId, Host)],
        memory_percent: u32,
    ) -> Self {
        let hosts = HostIndex::starting_with(
            fleet,
            scope.hosts.iter().map(|host| (*host, Role::Target)),
            returning.iter().map(|(_, host)| (host, Role::Returning)),
        );
        let vms = scope
            .vms
            .iter()
            .map(|&(vm, _)| (vm, vm.runs_on(scope.default_host)));
        let (judge, mut ledger) =
            Judge::with_ledger(fleet, hosts, vms, memory_percent, Journey::Migration);
        ledger.gaps.extend(holds::not_checked(fleet, scope));
        ledger.gaps.extend(unseen::not_checked(fleet, scope));
        (ledger.gaps).extend(holds::servers::not_checked(&judge));
        for &(host, ref after) in returning {
            ledger.room.expect_return(host, scope.hosts[host], after);
        }
        let mut on_host: ByHost<_> = ti_vec![Vec::new(); scope.hosts.len()];
        let mut policies: ByVm<_> = ti_vec![MovePolicy::Stays; scope.vms.len()];
        for (at, (vm, host)) in scope.vms.iter_enumerated() {
            let Some(host) = host else { continue };
            on_host[*host].push(at);
            if vm.live_demands().can_migrate() {
                policies[at] = MovePolicy::Moves;
            }
        }
        let mut followers = HashMap::default();
        for vm in scope.vms.keys() {
            let others = Vec::from_iter(judge.companions(vm));
            if !others.is_empty()
                && scope.vms[vm].1.is_some()
                && policies[vm] != MovePolicy::Follows
            {
                others
                    .iter()
                    .for_each(|other| policies[*other] = MovePolicy::Follows);
                ledger.room.join(vm, &others);
                followers.insert(vm, others);
            }
        }
        // The scheduler makes room for a VM by deleting pods of a lower priority.
        let priorities = scope.vms.iter().map(|(vm, _)| vm.priority);
        let highest = priorities
            .clone()
            .max_by_key(|it| (!it.never_preempts, it.value))
            .unwrap_or_default();
        let mut simulation = Self {
            followers,
            shutdowns: ti_vec![ShutdownPolicy::Forbidden; scope.vms.len()],
            downtimes: Downtimes::default(),
            cold_takers: Cache::default(),
            routes: Routes::new(
                judge,
                scope.hosts.len(),
                returning.iter().map(|(host, _)| *host),
            ),
            too_full: vec![HostSet::default(); ledger.room.size_classes()],
            scope,
            ledger,
            policies,
            moves_aside: false,
            tries_aside: 0,
            steps: packing::Steps::new(DIRECT_STEPS),
            on_host,
            pending: HostSet::default(),
            closed: HostSet::default(),
            back: HostSet::default(),
            journal: Vec::new(),
            preemptible: HashMap::default(),
            lowest_priority: priorities.min_by_key(|it| it.value).unwrap_or_default(),
        };
        for (pod, host) in simulation.other_pods(fleet) {
            if pod.may_give_way_to(highest) {
                simulation.ledger.doubt(pod, host);
            }
            if highest.preempts(pod.priority) {
                simulation.preemptible.entry(host).or_default().push(pod);
            }
        }
        simulation
    }

    /// The pods without a VM that leave the drained hosts, each with its host.
    pub(crate) fn evicted_pods<'a>(&self, fleet: &Fleet<'a>) -> Vec<(&'a Pod, HostId)> {
        let mut pods = self.other_pods(fleet);
        pods.retain(|(pod, host)| {
            self.scope.drained.contains(*host) && !pod.stays_on_node && pod.launcher.is_none()
        });
        pods
    }

    /// Judges the VMs of the drained hosts, and sets those aside that no other host would take even
    /// if it were empty, or that no host would take once all are back.
    pub(crate) fn find_stuck_vms(&mut self) {
        let leaving = self
            .scope
            .drained
            .iter()
            .flat_map(|host| &self.on_host[host]);
        let leaving: Vec<_> = leaving.copied().filter(|vm| self.is_movable(*vm)).collect();
        self.routes.prepare(&leaving);
        for vm in leaving {
            let (route, home) = (self.route(vm), self.host_of(vm));
            let takes_itself = route.before.contains(home) || route.after.contains(home);
            let cannot_return = route.held_on.is_some() && !route.after.contains(home);
            if route.breadth == usize::from(takes_itself)
                || !route.has_final_home()
                || cannot_return
            {
                self.policies[vm] = MovePolicy::Stays;
            }
        }
    }

    /// Whether a VM has to move, and every other host is known to refuse it.
    pub(crate) fn is_proven_stuck(&mut self, vm: VmId) -> bool {
        let is_pinned = !self.scope.vms[vm].0.live_demands().can_migrate();
        self.policies[vm] == MovePolicy::Stays
            && self.is_bound(vm)
            && (is_pinned || self.followers(vm).iter().all(|other| self.is_bound(*other)))
            && (is_pinned || !self.route(vm).has_doubt)
    }

    /// The pods of the simulation's fleet that run none of its VMs, each with its host.
    pub(crate) fn other_pods<'a>(&self, fleet: &Fleet<'a>) -> Vec<(&'a Pod, HostId)> {
        self.ledger
            .other_pods
            .iter()
            .map(|&(pod, host)| (fleet.pods()[pod], host))
            .collect()
    }

    pub(crate) fn host_of(&self, vm: VmId) -> HostId {
        self.ledger.position(vm).host
    }

    /// A restart gives a VM another CPU than its routes are for, so it stays where it is then.
    pub(crate) fn is_movable(&self, vm: VmId) -> bool {
        self.policies[vm] < MovePolicy::Follows
            && self.ledger.position(vm).state != PodState::Restarted
    }

    /// The judge's number for a host as it is now.
    pub(crate) fn as_now(&self, host: HostId) -> HostId {
        self.routes.at_phase(host, self.back.contains(host))
    }

    pub(crate) fn route(&mut self, vm: VmId) -> Arc<Route> {
        self.routes.of(vm, self.as_now(self.host_of(vm)))
    }

    /// The open hosts on a route.
    pub(crate) fn targets(&self, route: &Route) -> HostSet {
        if route
            .held_on
            .is_some_and(|home| !self.closed.contains(home))
        {
            return HostSet::default();
        }
        ((&route.before - &self.back) | &(&route.after & &self.back)) - &self.closed
    }

    pub(crate) fn set_phase(&mut self, host: HostId, phase: HostPhase) {
        let is_back = phase == HostPhase::Back;
        if self.back.contains(host) != is_back {
            self.ledger
                .room
                .count_return(host, if is_back { 1 } else { -1 });
        }
        self.pending.set(host, phase == HostPhase::Pending);
        self.closed.set(host, phase == HostPhase::Closed);
        self.back.set(host, is_back);
        let was_cordoned = self.scope.hosts[host]
            .node
            .as_ref()
            .is_some_and(|node| node.cordoned);
        self.ledger
            .inter_pod
            .set_cordoned(host, phase == HostPhase::Closed || was_cordoned && !is_back);
        self.note_room_on(host);
    }

    /// Ends a host's maintenance. The VMs that stayed on it have been restarted.
    pub(crate) fn bring_back(&mut self, host: HostId) {
        for vm in self.on_host[host].clone() {
            self.record(vm, PodState::Restarted.on(host));
        }
        self.set_phase(host, HostPhase::Back);
        for vm in self.held_away_from(host) {
            self.migrate((vm, host));
        }
    }

    /// The VMs that have left a host, and that their manager takes back there after its maintenance.
    pub(crate) fn held_away_from(&self, host: HostId) -> Vec<VmId> {
        let held = self.routes.held.get(&host).into_iter().flatten().copied();
        held.filter(|vm| self.is_movable(*vm) && self.host_of(*vm) != host)
            .collect()
    }

    /// The hosts without room for a VM that its manager may send it to, once `home` is in maintenance.
    pub(crate) fn full_choices(&mut self, vm: VmId, home: HostId) -> HostSet {
        let (route, planned) = (self.routes.of(vm, self.as_now(home)), self.host_of(vm));
        let others = self.targets(&route).without(planned);
        others.filter(|host| !self.ledger.admits(vm, &ClosedHosts::default(), host))
    }

    pub(crate) fn followers(&self, vm: VmId) -> &[VmId] {
        self.followers.get(&vm).map_or(&[], |others| others)
    }

    /// Moves a VM without judging the move.
    pub(crate) fn migrate(&mut self, (vm, host): VmMove) {
        self.record(vm, PodState::Migrated.on(host));
    }

    pub(crate) fn record(&mut self, vm: VmId, to: Position) {
        let from = self.reposition(vm, to);
        if from.host != to.host {
            self.ledger.room.count_stale_copies(vm, from, 1);
        }
        self.journal.push(Step {
            vm,
            from,
            to: to.host,
        });
    }

    /// Changes a position without a record by which to undo that.
    pub(crate) fn reposition(&mut self, vm: VmId, to: Position) -> Position {
        for at in 0..self.followers(vm).len() {
            self.reposition(self.followers(vm)[at], to);
        }
        let from = self.ledger.reposition(vm, to);
        self.on_host[from.host].retain(|other| *other != vm);
        self.on_host[to.host].push(vm);
        if !self.closed.contains(from.host) {
            self.note_room_on(from.host);
        }
        from
    }

    fn note_room_on(&mut self, host: HostId) {
        self.too_full
            .iter_mut()
            .for_each(|hosts| hosts.set(host, false));
    }

    /// A moment to [roll back](Self::roll_back) to.
    pub(crate) fn mark(&self) -> usize {
        self.journal.len()
    }

    pub(crate) fn moves_since(&self, mark: usize) -> Vec<VmMove> {
        self.journal[mark..]
            .iter()
            .map(|step| (step.vm, step.to))
            .collect()
    }

    pub(crate) fn roll_back(&mut self, mark: usize) {
        for step in self.journal.split_off(mark).into_iter().rev() {
            self.reposition(step.vm, step.from);
            if step.from.host != step.to {
                self.ledger.room.count_stale_copies(step.vm, step.from, -1);
            }
        }
    }

    /// Goes back to the fleet as it was found, with all of its drained hosts pending.
    pub(crate) fn reset(&mut self) {
        self.roll_back(0);
        for host in self.scope.drained.iter() {
            self.set_phase(host, HostPhase::Pending);
        }
    }

    /// Whether the judge allows a move now.
    pub(crate) fn allows(&mut self, (vm, host): VmMove) -> bool {
        let route = self.route(vm);
        self.targets(&route).contains(host) && self.ledger.admits_now(vm, host)
    }

    /// All that the judge says of a move, but for room and the rules between pods.
    pub(crate) fn verdict(&self, (vm, host): VmMove) -> Verdict {
        let source = self.routes.source(vm, self.as_now(self.host_of(vm)));
        self.routes
            .judge
            .moves(vm, source)
            .verdict_on(self.as_now(host))
    }

    /// The open hosts that a scheduler may choose for a VM, although the guest cannot run there.
    pub(crate) fn traps(&self, vm: VmId) -> HostSet {
        let (routes, home) = (&self.routes, self.host_of(vm));
        let outlook = routes.judge.moves(vm, routes.source(vm, self.as_now(home)));
        let open = (HostSet::all_of(self.scope.hosts.len()) - &self.closed).without(home);
        routes.hosts_of(&(routes.all_at_phase(&open, &self.back) & &outlook.traps()))
    }

    /// The main reason why a VM has no target now, and the reasons of each open host but its own.
    pub(crate) fn explain(&mut self, vm: VmId) -> (Finding, Refusals) {
        let preemption = self.preemption(vm);
        let (route, routes, home) = (self.route(vm), &self.routes, self.host_of(vm));
        let all = HostSet::all_of(self.scope.hosts.len());
        // A host that takes the VM only until its own maintenance is no way out.
        let back = if route.has_final_home() {
            &self.back
        } else {
            &all
        };
        let open = (&all - &self.closed).without(home);
        let asked = routes.all_at_phase(&open, back);
        let source = routes.source(vm, self.as_now(home));
        let outlook = routes.judge.moves(vm, source);
        let is_refused = outlook.best_of(&asked) == Some(Answer::No);
        let restart = is_refused.then(|| routes.judge.freeing_restart(vm, source.now, &asked));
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
        let mut cause = match outlook.nearest_refusal(&asked) {
            Some((host, mut cause)) => {
                note_change(host, &mut cause);
                cause
            }
            None => outlook.cause_among(&asked),
        };
        if let Some(remedy) = restart.flatten() {
            cause.remedy = remedy;
        }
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
        (
            preemption.unwrap_or(cause),
            refusals.map(in_roster).collect(),
        )
    }

    /// A key that two VMs share if [`explain`](Self::explain) says the same of both now.
    pub(crate) fn refusal_key(&self, vm: VmId) -> impl Eq + std::hash::Hash + use<> {
        (
            std::ptr::from_ref(self.scope.vms[vm].0.live_demands()),
            Arc::as_ptr(&self.scope.vms[vm].0.demands),
            [self.scope.vms[vm].1, Some(self.host_of(vm))],
            (self.ledger.room.size_of(vm), self.scope.vms[vm].0.priority),
            (self.ledger.inter_pod.has_rules(vm) || self.routes.judge.may_serve_disks(vm))
                .then_some(vm),
        )
    }
}

/// What the findings about quorums make of a drain's answer.
pub(crate) fn quorum_answer<'f>(
    findings: impl IntoIterator<Item = &'f QuorumFinding<'f>>,
) -> Answer {
    match findings.into_iter().map(|finding| finding.effect).max() {
        None | Some(QuorumEffect::Caution) => Answer::Yes,
        Some(QuorumEffect::Unknown) => Answer::Unknown,
        Some(QuorumEffect::Lost) => Answer::No,
    }
}
