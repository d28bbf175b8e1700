//! VMs that are shut down for their wave: which may be, and where they start again.

use std::collections::BTreeSet;

use super::{MovePolicy, Simulation};
use crate::judge::{HostId, PodState, VmId};
use crate::vm::{Action, Answer, Finding, Topic, Verdict};

/// Whether a plan may shut a VM down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ShutdownPolicy {
    Forbidden,
    /// The options allow it, but it is proven that the VM would not start again.
    Futile,
    Allowed,
}

/// The host that a stopped VM starts on, or why it must not be stopped.
pub(crate) type Restart = Result<HostId, Finding>;

impl Simulation<'_> {
    /// Lets the `named` VMs be shut down, and with `any` all others too. A VM that is not known to
    /// start again on its host keeps its policy to move, so the others give way to it.
    pub(crate) fn allow_shutdowns(&mut self, named: &BTreeSet<VmId>, any: bool) {
        for vm in self.scope.vms.keys().filter(|vm| any || named.contains(vm)) {
            let (definition, Some(home)) = self.scope.vms[vm] else {
                continue;
            };
            self.shutdowns[vm] = ShutdownPolicy::Allowed;
            if definition.unstoppable.is_some() {
                self.shutdowns[vm] = ShutdownPolicy::Futile;
            } else if self.scope.drained.contains(home) {
                let policy = if named.contains(&vm) {
                    MovePolicy::GivesWay
                } else {
                    MovePolicy::MayShutDown
                };
                match self.obstacles_at_home(vm).answer {
                    Answer::Yes => self.policies[vm] = self.policies[vm].max(policy),
                    Answer::No if self.has_nowhere_to_restart(vm) => {
                        self.shutdowns[vm] = ShutdownPolicy::Futile
                    }
                    Answer::No | Answer::Unknown => {}
                }
            }
        }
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
        if self.is_bound(vm) || live.can_migrate() {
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
        hosts.iter().for_each(|host| self.bring_back(*host));
        left.into_iter().map(|vm| (vm, self.restart(vm))).collect()
    }

    fn restart(&mut self, vm: VmId) -> Restart {
        if let Some(unstoppable) = self.scope.vms[vm].0.unstoppable {
            return Err(unstoppable.finding());
        }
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
        let home = self.host_of(vm);
        self.record(vm, PodState::Absent.on(home));
        let closed = self.ledger.closed_hosts(vm);
        let takers = self.routes.judge.starts(vm).takers().clone();
        let found = self.scope.hosts.keys().rev().find(|&host| {
            !self.pending.contains(host)
                && self.ledger.room.fits_restarted(vm, host)
                && !closed.contains(host)
                && takers.contains(self.as_now(host))
        });
        self.record(vm, PodState::Restarted.on(found.unwrap_or(home)));
        found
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
        let is_changed = self.scope.vms[vm].0.restart_pending;
        for doubt in after.undecided.into_iter().filter(lasts) {
            if is_changed || !before.undecided.contains(&doubt) {
                obstacles.add_unknown(doubt);
            }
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
