//! Plans the moves of waves whose hosts are given, and keeps to their earlier targets where it can.

use std::collections::BTreeSet;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::PlannedMove;
use super::waves::Schedule;
use crate::analysis::simulation::{HostPhase, Packing, Simulation, WavePlan};
use crate::judge::{HostId, VmId};

/// A move by its names.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
pub struct NamedMove {
    /// The VM's name.
    pub vm: String,
    /// Its host.
    pub from: String,
    /// Its target.
    pub to: String,
}

impl From<&PlannedMove<'_>> for NamedMove {
    fn from(planned: &PlannedMove) -> Self {
        Self {
            vm: planned.vm.to_owned(),
            from: planned.from.to_owned(),
            to: planned.to.to_owned(),
        }
    }
}

/// Waves that were approved. Names that the fleet no longer has are passed over.
pub(crate) struct FixedWaves<'w> {
    pub(crate) waves: Vec<FixedWave<'w>>,
    /// The moves whose targets are not tried again.
    pub(crate) failed: &'w [NamedMove],
    /// The later waves are planned even if the first one holds as it is.
    pub(crate) looks_ahead: bool,
}

#[derive(Default)]
pub(crate) struct FixedWave<'w> {
    pub(crate) hosts: Vec<&'w str>,
    /// Some may have been made, and others may no longer hold.
    pub(crate) moves: Vec<NamedMove>,
    /// The VMs that need no target.
    pub(crate) shut_down: Vec<&'w str>,
}

struct NumberedWave {
    hosts: Vec<HostId>,
    /// Each VM with its source and its target.
    moves: Vec<(VmId, HostId, HostId)>,
    shut_down: BTreeSet<VmId>,
}

/// The hosts and the running VMs of a simulation, by name.
pub(super) struct Numbers<'s> {
    pub(super) hosts: HashMap<&'s str, HostId>,
    pub(super) vms: HashMap<&'s str, VmId>,
}

impl Numbers<'_> {
    fn of_move(&self, named: &NamedMove) -> Option<(VmId, HostId, HostId)> {
        let host = |name: &str| self.hosts.get(name).copied();
        Some((
            *self.vms.get(&*named.vm)?,
            host(&named.from)?,
            host(&named.to)?,
        ))
    }
}

/// The VMs that are left behind in the first wave, and in all. Less is better.
type Cost = (usize, usize);

impl<'s> Simulation<'s> {
    pub(super) fn numbers(&self) -> Numbers<'s> {
        let (hosts, vms) = (
            self.scope.hosts.iter_enumerated(),
            self.scope.vms.iter_enumerated(),
        );
        let running = vms.filter(|(_, (_, host))| host.is_some());
        Numbers {
            hosts: hosts.map(|(id, host)| (&*host.name, id)).collect(),
            vms: running.map(|(id, (vm, _))| (&*vm.name, id)).collect(),
        }
    }

    pub(super) fn avoid(&mut self, failed: &[NamedMove]) {
        let numbers = self.numbers();
        for (vm, _, target) in failed.iter().filter_map(|it| numbers.of_move(it)) {
            self.routes.avoided.entry(vm).or_default().push(target);
        }
    }

    /// Leaves the simulation as it was found.
    pub(super) fn schedule_fixed(&mut self, fixed: &FixedWaves) -> Schedule {
        let numbers = self.numbers();
        let numbered = |wave: &FixedWave| NumberedWave {
            hosts: wave
                .hosts
                .iter()
                .filter_map(|it| numbers.hosts.get(it).copied())
                .collect(),
            moves: wave
                .moves
                .iter()
                .filter_map(|it| numbers.of_move(it))
                .collect(),
            shut_down: wave
                .shut_down
                .iter()
                .filter_map(|it| numbers.vms.get(it).copied())
                .collect(),
        };
        let waves = Vec::from_iter(fixed.waves.iter().map(numbered));
        let mut best: Option<(Cost, Vec<WavePlan>)> = None;
        for keeps_targets in [true, false] {
            for packing in [Packing::Even, Packing::Tight] {
                if best.as_ref().is_none_or(|(cost, _)| *cost > (0, 0)) {
                    let looks_ahead = fixed.looks_ahead || best.is_some();
                    let tried = self.play_fixed(&waves, keeps_targets, packing, looks_ahead);
                    best = best
                        .into_iter()
                        .chain([tried])
                        .min_by_key(|(cost, _)| *cost);
                }
            }
        }
        self.reset();
        Schedule {
            plans: best.map(|(_, plans)| plans).unwrap_or_default(),
            is_proven_incomplete: false,
        }
    }

    fn play_fixed(
        &mut self,
        waves: &[NumberedWave],
        keeps_targets: bool,
        packing: Packing,
        mut looks_ahead: bool,
    ) -> (Cost, Vec<WavePlan>) {
        self.reset();
        self.renew_tries_aside();
        let (mut left, mut plans) = (Vec::new(), Vec::new());
        for wave in waves {
            let (hosts, mark) = (wave.hosts.clone(), self.mark());
            hosts
                .iter()
                .for_each(|host| self.set_phase(*host, HostPhase::Closed));
            for &(vm, from, to) in wave.moves.iter().filter(|_| keeps_targets) {
                let now = self.host_of(vm);
                let is_due = now == from || hosts.contains(&now) && hosts.contains(&from);
                if is_due && now != to && self.is_movable(vm) && self.allows((vm, to)) {
                    self.migrate((vm, to));
                }
            }
            if self
                .movable_on(&hosts)
                .iter()
                .any(|vm| !wave.shut_down.contains(vm))
            {
                self.evacuate(&hosts, packing);
                looks_ahead = true;
            }
            let moves = self.moves_since(mark);
            let stayers: usize = hosts.iter().map(|host| self.on_host[*host].len()).sum();
            let restarts = self.end_wave(&hosts);
            left.push(stayers - restarts.iter().filter(|(_, it)| it.is_ok()).count());
            plans.push(WavePlan { hosts, moves });
            if !looks_ahead {
                break;
            }
        }
        (
            (left.first().copied().unwrap_or(0), left.iter().sum()),
            plans,
        )
    }
}
