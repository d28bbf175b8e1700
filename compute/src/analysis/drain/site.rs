//! A fleet in the middle of a maintenance: where each VM is, and which hosts take VMs.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Roster;
use super::host_set::{HostSet, descending};
use super::restart::Stop;
use super::routes::{Route, Routes, Stage};
use crate::fit::{Form, Ledger, Objections, Seat};
use crate::fleet::Fleet;
use crate::host::Host;
use crate::k8s::Pod;
use crate::vm::{Topic, Verdict};

/// The state that the planner changes as it tries moves, and can roll back.
pub(in crate::analysis) struct Site<'s, 'b> {
    pub(super) roster: &'s Roster<'s>,
    pub(in crate::analysis) ledger: Ledger<'s>,
    pub(super) routes: Routes<'s, 'b>,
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
    /// For each size of VM, the hosts that were found too full and have gained no room since.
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

impl<'s, 'b> Site<'s, 'b> {
    /// A site on which no host is to be drained yet. `with_returning` holds the hosts of `fleet`,
    /// and those of `returning`.
    pub(in crate::analysis) fn new<'a: 's>(
        fleet: &'s Fleet<'a>,
        roster: &'s Roster<'a>,
        with_returning: &'s Fleet<'b>,
        returning: &[(usize, &'s Host)],
        memory_percent: u32,
    ) -> Self {
        let mut ledger = Ledger::new(fleet, &roster.hosts, &roster.vms, memory_percent);
        ledger.gaps.extend(super::holds::not_checked(fleet, roster));
        ledger
            .gaps
            .extend(super::unseen::not_checked(fleet, roster));
        for &(host, after) in returning {
            ledger.room.expect_return(host, roster.hosts[host], after);
        }
        let mut on_host = vec![Vec::new(); roster.hosts.len()];
        let mut duties = vec![Duty::Stays; roster.vms.len()];
        for (at, (vm, host)) in roster.vms.iter().enumerate() {
            let Some(host) = host else { continue };
            on_host[*host].push(at);
            if vm.live_demands().pins.is_empty() {
                duties[at] = Duty::Moves;
            }
        }
        let mut site = Self {
            stops: vec![Stop::Forbidden; roster.vms.len()],
            routes: Routes::new(with_returning, roster, returning),
            too_full: vec![HostSet::default(); ledger.room.size_count()],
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
            if route.breadth == usize::from(takes_itself) || !route.has_final_home {
                self.duties[vm] = Duty::Stays;
            }
        }
    }

    /// Whether a VM has to move, and every other host is known to refuse it.
    pub(super) fn is_proven_stuck(&mut self, vm: usize) -> bool {
        let is_pinned = !self.roster.vms[vm].0.live_demands().pins.is_empty();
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

    pub(super) fn stage(&self, host: usize) -> Stage {
        Stage {
            host,
            is_back: self.back.contains(host),
        }
    }

    pub(super) fn route(&mut self, vm: usize) -> Arc<Route> {
        self.routes.of(vm, self.stage(self.host_of(vm)))
    }

    /// The open hosts on a route that `filter` gives piece by piece, the highest number first.
    pub(super) fn targets(
        &self,
        route: &Route,
        filter: impl Fn(usize) -> u64,
    ) -> impl Iterator<Item = usize> {
        descending(self.roster.hosts.len(), move |at| {
            let back = self.back.word(at);
            let takers = route.before.word(at) & !back | route.after.word(at) & back;
            takers & !self.closed.word(at) & filter(at)
        })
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
        !self.closed.contains(host)
            && self.route(vm).verdict(self.stage(host)).is_yes()
            && self
                .ledger
                .admits(vm, &self.ledger.inter_pod.fences(vm), host)
    }

    /// Why each open host but its own does not take a VM now: first the hosts that could run it but
    /// for what is there, and then the others.
    pub(in crate::analysis) fn refusals(&mut self, vm: usize) -> [Vec<(Verdict, Vec<usize>)>; 2] {
        let (route, fences) = (self.route(vm), self.ledger.inter_pod.fences(vm));
        let mut crowded = BTreeMap::<Objections, Vec<_>>::new();
        let mut unfit = BTreeMap::<_, (_, Vec<_>)>::new();
        let others = (0..self.roster.hosts.len())
            .filter(|host| !self.closed.contains(*host) && *host != self.host_of(vm));
        for host in others {
            let mut stage = self.stage(host);
            // A host that takes the VM only until its own maintenance is no way out.
            stage.is_back |= !route.has_final_home;
            let verdict = route.verdict(stage);
            if verdict.is_yes() {
                crowded
                    .entry(self.ledger.objections(vm, &fences, host))
                    .or_default()
                    .push(host);
            } else {
                let is_new = stage.is_back && route.before.contains(host);
                // A remedy for the VM frees it only if the host has room for it as well.
                let is_near_miss = verdict.blockers.iter().all(|finding| {
                    let is_of_size = [Topic::Capacity, Topic::Hugepages, Topic::Devices]
                        .contains(&finding.topic);
                    !(finding.binds_vm || finding.topic.is_make_of_cpu() || is_of_size)
                });
                let objections = is_near_miss.then(|| self.ledger.objections(vm, &fences, host));
                unfit
                    .entry((Arc::as_ptr(verdict), is_new, objections.unwrap_or_default()))
                    .or_insert((verdict, Vec::new()))
                    .1
                    .push(host);
            }
        }
        let unfit = unfit
            .into_iter()
            .map(|((_, is_new, objections), (verdict, hosts))| {
                let mut verdict = verdict.obstacles_only();
                for finding in verdict
                    .blockers
                    .iter_mut()
                    .chain(&mut verdict.undecided)
                    .filter(|_| is_new)
                {
                    finding.message.insert_str(0, "after its maintenance, ");
                }
                verdict.merge(&self.ledger.word(vm, &objections));
                (verdict, hosts)
            });
        let crowded = crowded
            .into_iter()
            .map(|(objections, hosts)| (self.ledger.word(vm, &objections), hosts));
        [
            crowded.filter(|(verdict, _)| !verdict.is_yes()).collect(),
            unfit.collect(),
        ]
    }

    /// A key that two VMs share if [`refusals`](Self::refusals) says the same of both now.
    pub(in crate::analysis) fn refusal_key(&mut self, vm: usize) -> (usize, usize, Option<usize>) {
        let route = Arc::as_ptr(&self.route(vm)).addr();
        (
            route,
            self.ledger.room.size_of(vm),
            self.ledger.inter_pod.has_rules(vm).then_some(vm),
        )
    }
}
