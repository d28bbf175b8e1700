//! VMs that are shut down: which may be, and where they start again.

use std::collections::BTreeSet;

use super::{Leftovers, MovePolicy, Simulation};
use crate::judge::{HostId, HostSet, PodState, VmId};
use crate::vm::{Action, Answer, Finding, Topic, Verdict};

/// Whether a plan may shut a VM down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ShutdownPolicy {
    Forbidden,
    /// The options allow it, but it is proven that the VM would not start again.
    Futile,
    Allowed,
}

/// The VMs that may have one kind of downtime.
#[derive(Debug, Default)]
pub(crate) struct Allowance {
    /// They leave the room to the others.
    pub(crate) named: BTreeSet<VmId>,
    /// Every VM that finds no place.
    pub(crate) any: bool,
}

/// The downtime that a plan may cause.
#[derive(Debug, Default)]
pub(crate) struct Downtimes {
    /// To be off while their host is.
    pub(crate) shutdowns: Allowance,
    /// To restart on another host before their own goes down.
    pub(crate) restarts: Allowance,
}

/// Where a stopped VM starts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Start {
    pub(crate) host: HostId,
    /// It does not wait for its own host's return.
    pub(crate) is_at_once: bool,
}

/// An error says why a VM must not be stopped.
pub(crate) type Restart = Result<Start, Finding>;

impl Allowance {
    fn covers(&self, vm: VmId) -> bool {
        self.any || self.named.contains(&vm)
    }
}

impl Simulation<'_> {
    /// A VM that is not known to start again keeps its policy to move, so the others give way to it.
    pub(crate) fn allow(&mut self, downtimes: Downtimes) {
        for vm in self.scope.vms.keys() {
            let kinds = [&downtimes.shutdowns, &downtimes.restarts];
            let [stays_off, restarts] = kinds.map(|it| it.covers(vm));
            let (definition, Some(home)) = self.scope.vms[vm] else {
                continue;
            };
            if !stays_off && !restarts {
                continue;
            }
            self.shutdowns[vm] = ShutdownPolicy::Allowed;
            let cannot_restart = || {
                self.routes
                    .judge
                    .cold_move_blocker(vm)
                    .is_some_and(|it| it.binds_vm)
            };
            if definition.refusal_to_stop(self.scope.hosts[home]).is_some()
                || !stays_off && cannot_restart()
            {
                self.shutdowns[vm] = ShutdownPolicy::Futile;
            } else if self.scope.drained.contains(home) && !self.routes.judge.may_serve_disks(vm) {
                let policy = if kinds.iter().any(|it| it.named.contains(&vm)) {
                    MovePolicy::GivesWay
                } else {
                    MovePolicy::MayShutDown
                };
                let has_other_host = |hosts: HostSet| !hosts.without(home).is_empty();
                let answer = if restarts && self.cold_targets(vm).is_ok_and(has_other_host) {
                    Answer::Yes
                } else if stays_off {
                    self.obstacles_at_home(vm).answer
                } else {
                    Answer::Unknown
                };
                match answer {
                    Answer::Yes => self.policies[vm] = self.policies[vm].max(policy),
                    Answer::No if !restarts && self.has_nowhere_to_restart(vm) => {
                        self.shutdowns[vm] = ShutdownPolicy::Futile
                    }
                    Answer::No | Answer::Unknown => {}
                }
            }
        }
        self.downtimes = downtimes;
    }

    fn refusal_to_stop(&self, vm: VmId) -> Option<Finding> {
        let (definition, home) = self.scope.vms[vm];
        let own = definition.refusal_to_stop(self.scope.hosts[home?]);
        let lead = "it does not move, and cannot be shut down:";
        own.or_else(|| self.routes.judge.risk_to_clients(vm, lead))
    }

    /// Whether every plan has to keep a VM running. Proofs rest only on such VMs.
    pub(crate) fn is_bound(&self, vm: VmId) -> bool {
        self.shutdowns[vm] != ShutdownPolicy::Allowed
    }

    /// Whether a restart could take a VM to another host, or change the room that it takes. The
    /// planner does not try all that this allows, so no proof may count on the VM's position.
    pub(crate) fn may_restart_otherwise(&self, vm: VmId) -> bool {
        let (definition, home) = self.scope.vms[vm];
        let (live, next) = (definition.live_demands(), &definition.demands);
        if self.is_bound(vm) || live.can_migrate() || self.downtimes.restarts.covers(vm) {
            return !self.is_bound(vm);
        }
        home.is_some_and(|home| self.scope.drained.contains(home))
            && (self.is_scheduled(vm) || next.can_migrate() || next.requests != live.requests)
    }

    /// Brings the hosts of a wave back, and starts the VMs that were left on them and may be shut
    /// down.
    pub(crate) fn end_wave(&mut self, hosts: &[HostId]) -> Vec<(VmId, Restart)> {
        let left = hosts.iter().flat_map(|host| &self.on_host[*host]).copied();
        let mut left =
            Vec::from_iter(left.filter(|vm| self.shutdowns[*vm] != ShutdownPolicy::Forbidden));
        left.sort_unstable();
        let early = Vec::from_iter(left.into_iter().map(|vm| (vm, self.restart_at_once(vm))));
        hosts.iter().for_each(|host| self.bring_back(*host));
        let finish = |(vm, early): (VmId, Option<Restart>)| match early {
            Some(Ok(start)) => (vm, Ok(start)),
            Some(refusal) if !self.downtimes.shutdowns.covers(vm) => (vm, refusal),
            _ => {
                let is_at_once = false;
                (vm, self.restart(vm).map(|host| Start { host, is_at_once }))
            }
        };
        early.into_iter().map(finish).collect()
    }

    /// The VMs on these closed hosts that may restart on another, and would find none now.
    pub(crate) fn without_cold_target(&mut self, hosts: &[HostId]) -> Leftovers {
        let (mark, mut leftovers) = (self.mark(), Leftovers::default());
        let left = hosts.iter().flat_map(|host| &self.on_host[*host]).copied();
        let mut left = Vec::from_iter(left.filter(|vm| self.downtimes.restarts.covers(*vm)));
        left.sort_unstable();
        for vm in left {
            let targets = self.cold_targets(vm).unwrap_or_default();
            match self.start_on_open_host(vm, &targets) {
                None if self.downtimes.shutdowns.covers(vm) => leftovers.may_shut_down += 1,
                None => leftovers.must_move += 1,
                Some(_) => {}
            }
        }
        self.roll_back(mark);
        leftovers
    }

    /// Starts a VM on an open host, if it is allowed that.
    fn restart_at_once(&mut self, vm: VmId) -> Option<Restart> {
        if !self.downtimes.restarts.covers(vm) {
            return None;
        }
        let start = self.cold_targets(vm).and_then(|targets| {
            let host = (self.start_on_open_host(vm, &targets))
                .ok_or_else(|| self.why_no_cold_target(vm, &(targets - &self.closed)))?;
            let is_at_once = true;
            Ok(Start { host, is_at_once })
        });
        Some(start)
    }

    /// A host that is yet to be drained comes last, since the VM would have to restart again.
    fn start_on_open_host(&mut self, vm: VmId, targets: &HostSet) -> Option<HostId> {
        let open = targets - &self.closed;
        (self.start_among(vm, &(&open - &self.pending)))
            .or_else(|| self.start_among(vm, &(open & &self.pending)))
    }

    /// The hosts that would start a VM now with the very disks that it has, if they had room.
    fn cold_targets(&self, vm: VmId) -> Result<HostSet, Finding> {
        let judge = &self.routes.judge;
        let takers = self.cold_takers.get(&vm, || {
            self.refusal_to_stop(vm)
                .or_else(|| judge.cold_move_blocker(vm))
                .map_or(Ok(()), Err)?;
            let first = self.routes.source(vm, self.host_of(vm)).first;
            Ok(judge.moves_cold(vm, first).takers().clone())
        });
        let takers = takers.as_ref().as_ref().map_err(Finding::clone)?;
        Ok(self.routes.hosts_at_phase(takers, &self.back))
    }

    fn why_no_cold_target(&self, vm: VmId, open: &HostSet) -> Finding {
        let mut finding = if open.is_empty() {
            let all = HostSet::all_of(self.scope.hosts.len());
            let asked = self.routes.all_at_phase(&(all - &self.closed), &self.back);
            let first = self.routes.source(vm, self.host_of(vm)).first;
            self.routes.judge.moves_cold(vm, first).cause_among(&asked)
        } else {
            Finding::new(
                Topic::Capacity,
                "the hosts that could start it have no room, or its rules keep it from them",
                "make room there, or let it be off for its wave with --shut-down",
            )
        };
        let premise = "it does not move, and no other host is known to start it: ";
        finding.message.insert_str(0, premise);
        finding
    }

    /// Starts a VM on the last of these hosts that admits it. Without one it stays as it is.
    fn start_among(&mut self, vm: VmId, hosts: &HostSet) -> Option<HostId> {
        let mark = self.mark();
        self.record(vm, PodState::Absent.on(self.host_of(vm)));
        let closed = self.ledger.closed_hosts(vm);
        let admits =
            |&host: &HostId| self.ledger.room.fits_restarted(vm, host) && !closed.contains(host);
        let found = hosts.iter().rev().find(admits);
        match found {
            Some(host) => self.record(vm, PodState::Restarted.on(host)),
            None => self.roll_back(mark),
        }
        found
    }

    fn restart(&mut self, vm: VmId) -> Result<HostId, Finding> {
        self.refusal_to_stop(vm).map_or(Ok(()), Err)?;
        let home = self.host_of(vm);
        let mut obstacles = self.obstacles_at_home(vm);
        if self.ledger.room.has_outgrown(vm, home) {
            obstacles.block(Finding::new(
                Topic::Capacity,
                "the host has no room left for the size that its definition has by now",
                "make the VM smaller, or stop other VMs of the host",
            ));
        }
        let Some(mut finding) = obstacles.main_obstacle() else {
            return Ok(home);
        };
        let premise = "if it were shut down, it might not start again on its host: ";
        finding.message.insert_str(0, premise);
        if finding.binds_vm {
            return Err(finding);
        }
        self.start_elsewhere(vm).ok_or(finding)
    }

    /// A scheduler starts a VM on any host that takes it. Those that are yet to be drained are not
    /// counted on, since the VM would be in the way again.
    fn start_elsewhere(&mut self, vm: VmId) -> Option<HostId> {
        if !self.is_scheduled(vm) {
            return None;
        }
        let starts = self.routes.judge.starts(vm);
        let takers = self.routes.hosts_at_phase(starts.takers(), &self.back) - &self.pending;
        self.start_among(vm, &takers)
    }

    fn is_scheduled(&self, vm: VmId) -> bool {
        let definition = self.scope.vms[vm].0;
        definition.demands.guest.runs_in_pod()
    }

    /// What stands against a start on the VM's host once that is back. The VM runs there now, which
    /// answers the doubts that the maintenance does not add.
    fn obstacles_at_home(&self, vm: VmId) -> Verdict {
        let (host, starts) = (self.host_of(vm), self.routes.judge.starts(vm));
        let [before, after] =
            [false, true].map(|is_back| starts.verdict_on(self.routes.at_phase(host, is_back)));
        let mut obstacles = Verdict::default();
        for warning in after.warnings.into_iter().filter(|it| it.binds_vm) {
            obstacles.add_unknown(warning);
        }
        let lasts = outlasts_maintenance;
        for blocker in after.blockers.into_iter().filter(lasts) {
            obstacles.block(blocker);
        }
        let returned = self
            .routes
            .judge
            .hosts
            .host(self.routes.at_phase(host, true));
        if self.scope.drained.contains(host) && returned.node.as_ref().is_some_and(|it| it.cordoned)
        {
            let why =
                "the node was cordoned before its wave, and hostcap undoes only its own cordons";
            obstacles.block(Finding::new(
                Topic::NodeState,
                why,
                "uncordon it; hostcap cordons it when its wave begins",
            ));
        }
        let (definition, judge) = (self.scope.vms[vm].0, &self.routes.judge);
        // A pending change may add a device or a disk, of which the running VM shows nothing.
        let live = (definition.live.as_ref()).filter(|_| !after.undecided.is_empty());
        let as_it_runs = live.map(|live| judge.starts_as(vm, live).verdict_on(host));
        let is_answered = |doubt: &Finding| {
            let is_of_part = matches!(
                doubt.topic,
                Topic::Devices | Topic::Hugepages | Topic::Network | Topic::Storage
            );
            let known = as_it_runs
                .as_ref()
                .filter(|_| is_of_part)
                .unwrap_or(&before);
            !definition.restart_pending && known.undecided.contains(doubt)
        };
        let doubts = after
            .undecided
            .iter()
            .filter(|it| lasts(it) && !is_answered(it));
        for doubt in doubts.chain(definition.doubts_of_supervisor()) {
            obstacles.add_unknown(doubt.clone());
        }
        obstacles
    }

    /// For a VM that its own host would refuse: whether that holds wherever it could be stopped.
    fn has_nowhere_to_restart(&mut self, vm: VmId) -> bool {
        let home = self.host_of(vm);
        if !self.is_scheduled(vm) && self.route(vm).possible.iter().all(|host| host == home) {
            return true;
        }
        let starts = self.routes.judge.starts(vm);
        starts
            .others()
            .is_subset(&starts.blocked_by(outlasts_maintenance))
    }
}

/// A cordon or a node's bad state ends with the maintenance. A taint that the VM would have to
/// tolerate stays.
fn outlasts_maintenance(finding: &Finding) -> bool {
    finding.topic != Topic::NodeState || matches!(finding.remedy.0, Action::Edit(_))
}
