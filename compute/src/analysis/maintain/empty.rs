//! Empties the hosts of the present wave: moves, restarts, evictions, shutdowns, and the hand-over.

use std::collections::BTreeSet;

use super::decide::{Decision, Hold, Situation, Step, Work};
use super::{Event, HostStage, Job, Task};
use crate::analysis::drain::{FixedWave, FixedWaves};
use crate::analysis::{Action, Drain, DrainOptions, NamedMove, PlannedMove, Shutdown, Tool};
use crate::cpu::FeatureSet;
use crate::host::Host;
use crate::k8s::Pod;
use crate::text::some_of;
use crate::vm::Vm;

impl<'s> Situation<'s> {
    pub(super) fn empty_hosts(&self) -> Decision {
        let hosts = self.hosts_at(&[HostStage::Waiting]);
        if hosts.is_empty() {
            return Ok(None);
        }
        self.check_hosts(&hosts)?;
        let is_begun = hosts.iter().all(|host| self.is_closed(host));
        let drain = self.judged(&hosts, !is_begun)?;
        if !is_begun {
            return Ok(Some(self.close(&hosts, &drain)));
        }
        if let Some(step) = self.make_moves(&drain)? {
            return Ok(Some(step));
        }
        let wave = &drain.waves[0];
        let (restarted, off): (Vec<_>, Vec<_>) = wave.shut_down.iter().partition(|it| it.at_once);
        if !restarted.is_empty() {
            return self.shut_down(&restarted);
        }
        // A budget may hold an eviction up for long, and no VM should be off meanwhile.
        if let Some(step) = self.evict_pods(&hosts) {
            return Ok(Some(step));
        }
        if !off.is_empty() {
            self.check_against_losses(&hosts, &off)?;
            return self.shut_down(&off);
        }
        if !wave.ha_nodes.is_empty() {
            return self.mark_for_ha(&hosts, &drain);
        }
        self.hand_over(&hosts)
    }

    /// The moves that were approved for after the last wave. One that no longer holds is left out.
    pub(super) fn rebalance(&self) -> Decision {
        let drain = &self.plan.drain;
        if self.progress.waves_done < drain.waves.len() || drain.rebalance.is_none() {
            return Ok(None);
        }
        let drain = self.replan(&[], &self.failed_moves(), false, &FeatureSet::new())?;
        self.await_old_pods(drain.waves[0].moves.len() < self.moves_to_make().len())?;
        self.make_moves(&drain)
    }

    /// Someone may have uncordoned a Node since.
    fn is_closed(&self, name: &str) -> bool {
        let node = self.fleet.find(name).and_then(|it| it.node.as_ref());
        (self.progress.hosts.get(name)).is_some_and(|it| it.closed.is_some())
            && node.is_none_or(|it| it.cordoned)
    }

    fn has_foreign_cordon(&self, host: &Host) -> bool {
        let state = self.progress.hosts.get(&host.name);
        host.node.as_ref().is_some_and(|it| it.cordoned)
            && state.is_none_or(|it| it.closed.is_none() || it.was_cordoned)
    }

    fn close(&self, hosts: &[&str], drain: &Drain) -> Step {
        let mut work = Work::default();
        let warnings = self
            .later_obstacles(drain)
            .filter(|it| !self.progress.warnings.contains(it));
        work.before
            .extend(warnings.map(|warning| Event::Warned { warning }));
        for host in hosts.iter().filter_map(|name| self.fleet.find(name)) {
            let (was_cordoned, host, is_node) = (
                self.has_foreign_cordon(host),
                host.name.clone(),
                host.node.is_some(),
            );
            let (node, is_on) = (host.clone(), true);
            work.actions
                .extend(is_node.then_some((Action::Cordon { node, is_on }, None)));
            work.before.push(Event::Closed {
                host,
                is_node,
                was_cordoned,
            });
        }
        work.before.extend(self.change_of_targets(drain));
        Step::Do(work)
    }

    /// The moves that the present wave was last planned with, and that have not been made.
    pub(super) fn moves_to_make(&self) -> Vec<NamedMove> {
        let drain = &self.plan.drain;
        let approved = match drain.waves.get(self.progress.waves_done) {
            Some(wave) => &wave.moves[..],
            None => drain.rebalance.as_ref().map_or(&[][..], |it| &it.moves),
        };
        let mut moves = (self.progress.replanned.clone())
            .unwrap_or_else(|| approved.iter().map(Into::into).collect());
        // A VM that moves twice is at the source of its second move only after its first.
        let mut expected = BTreeSet::new();
        moves.retain(|it| {
            let is_due = expected.contains(&it.vm)
                || self
                    .running(&it.vm)
                    .is_some_and(|(_, host)| host == it.from);
            if is_due {
                expected.insert(it.vm.clone());
            }
            is_due
        });
        moves
    }

    pub(super) fn failed_moves(&self) -> Vec<NamedMove> {
        let jobs = self.progress.failures.iter().map(|(job, _)| job.clone());
        jobs.filter_map(|Job { vm, from, to, .. }| Some(NamedMove { vm, from, to: to? }))
            .collect()
    }

    /// Plans what is left of the window. The first wave has these hosts.
    pub(super) fn replan(
        &self,
        hosts: &[&'s str],
        failed: &[NamedMove],
        looks_ahead: bool,
        also_loses: &FeatureSet,
    ) -> Result<Drain<'s>, Hold> {
        let approved = self.plan.drain.waves.iter().skip(self.progress.waves_done);
        let mut waves = Vec::from_iter(approved.map(|wave| {
            FixedWave {
                hosts: wave
                    .hosts
                    .iter()
                    .copied()
                    .filter(|it| self.fleet.find(it).is_some())
                    .collect(),
                moves: wave.moves.iter().map(Into::into).collect(),
                shut_down: wave.shut_down.iter().map(|it| it.vm).collect(),
            }
        }));
        if waves.is_empty() {
            waves.push(FixedWave::default());
        }
        (waves[0].hosts, waves[0].moves) = (hosts.to_vec(), self.moves_to_make());
        let all = waves
            .iter()
            .flat_map(|wave| &wave.hosts)
            .map(|it| (*it).to_owned());
        let mut options = self.plan.saved.options.for_hosts(all.collect());
        options.loses |= also_loses;
        let cordoned = self
            .fleet
            .hosts()
            .filter(|host| self.has_foreign_cordon(host));
        options.stay_cordoned = cordoned.map(|host| host.name.clone()).collect();
        self.allow_downtime(&mut options);
        let fixed = FixedWaves {
            waves,
            failed,
            looks_ahead,
        };
        Ok(self.fleet.drain_in(Some(&fixed), self.vms, &options)?)
    }

    fn allow_downtime(&self, options: &mut DrainOptions) {
        for downtime in &self.plan.saved.downtime {
            let is_vm = |(vm, _): (&Vm, _)| !vm.demands.guest.is_container;
            let vm = || downtime.vm.clone();
            if self.may_be_down(&downtime.vm) && self.running(&downtime.vm).is_some_and(is_vm) {
                options.shut_down.extend(downtime.may_stay_off.then(vm));
                options.restart.extend(downtime.may_restart.then(vm));
            }
        }
    }

    /// Whether a VM has some of its approved downtime left.
    pub(super) fn may_be_down(&self, vm: &str) -> bool {
        let had = self.progress.downtimes.get(vm).copied().unwrap_or(0);
        let mut approved = self.plan.saved.downtime.iter().filter(|it| it.vm == vm);
        approved.any(|it| had < it.times || self.progress.owed.contains_key(vm))
    }

    pub(super) fn change_of_targets(&self, drain: &Drain) -> Option<Event> {
        let moves = Vec::from_iter(drain.waves[0].moves.iter().map(NamedMove::from));
        let is_same = BTreeSet::from_iter(&moves) == BTreeSet::from_iter(&self.moves_to_make());
        (!is_same).then_some(Event::Replanned { moves })
    }

    /// Asks for the next moves that may run together.
    fn make_moves(&self, drain: &Drain<'s>) -> Decision {
        let busy = self.busy_vms(drain);
        let mut moves = drain.waves[0].moves.clone();
        let first_step = moves.first().map(|it| it.step);
        moves.retain(|it| !it.returns && Some(it.step) == first_step);
        let needs_source = !moves.is_empty()
            || drain.waves[0]
                .shut_down
                .iter()
                .any(|it| busy.contains(it.vm));
        moves.retain(|it| !busy.contains(it.along_with.unwrap_or(it.vm)));
        let Some(batch) = drain.estimate.batches(&moves).into_iter().next() else {
            let wait = || {
                Hold::Wait(format!(
                    "a migration of {} has not ended",
                    some_of(&busy, 3)
                ))
            };
            return if needs_source { Err(wait()) } else { Ok(None) };
        };
        let jobs = batch.into_iter().map(|planned| self.job_of(planned, drain));
        Ok(Some(Step::Do(Work {
            before: self.change_of_targets(drain).into_iter().collect(),
            jobs: self.numbered(jobs.collect::<Result<_, _>>()?),
            ..Work::default()
        })))
    }

    pub(super) fn job_of(
        &self,
        planned: &PlannedMove,
        drain: &Drain,
    ) -> Result<(Job, Action), Hold> {
        let task = if planned.restart {
            Task::Restart
        } else {
            Task::Migrate
        };
        let job = Job {
            returns: planned.returns,
            seconds: drain
                .estimate
                .seconds_of(planned, drain.estimate.parallel_moves),
            copied_disks: planned
                .copied_disks
                .iter()
                .map(|it| (*it).to_owned())
                .collect(),
            ..Job::new(task, planned.vm, planned.from, Some(planned.to))
        };
        let names_target = drain.unnamed_targets.is_none();
        Ok((
            job,
            self.tool_of(planned.definition)?
                .migration(planned, names_target)?,
        ))
    }

    /// Nova's scheduler would go on sending instances to a host, and its client needs credentials.
    pub(super) fn tool_of(&self, vm: &Vm) -> Result<Tool<'s>, Hold> {
        match (Tool::of(vm, &self.plan.saved.options.uri), &vm.manager) {
            (Tool::Libvirt { .. }, Some(manager)) => Err(Hold::Stop(format!(
                "{} belongs to {manager}, which `hostcap maintain` does not drive; make the plan's moves there",
                vm.name
            ))),
            (tool, _) => Ok(tool),
        }
    }

    fn shut_down(&self, shutdowns: &[&Shutdown]) -> Decision {
        let mut jobs = Vec::new();
        for shutdown in shutdowns {
            let (vm, tool) = (shutdown.definition, self.tool_of(shutdown.definition)?);
            let to = shutdown.at_once.then_some(shutdown.restarts_on);
            let cold_move = to
                .and_then(|_| tool.cold_move(shutdown).transpose())
                .transpose()?;
            let (task, action) = match cold_move {
                Some(action) => (Task::Restart, action),
                None => (Task::Stop, tool.power(vm, shutdown.host, false)?),
            };
            jobs.push((Job::new(task, shutdown.vm, shutdown.host, to), action));
        }
        Ok(Step::ask(self.numbered(jobs)))
    }

    /// The pods on some hosts that must be gone before those go down.
    pub(super) fn pods_on(&self, hosts: &[&str]) -> impl Iterator<Item = (&'s Pod, &'s str)> {
        let leaving = self
            .fleet
            .pods()
            .iter()
            .filter(|pod| !pod.stays_on_node || pod.attached_to.is_some());
        leaving.filter_map(|&pod| {
            Some((
                pod,
                pod.node.as_deref().filter(|node| hosts.contains(node))?,
            ))
        })
    }

    /// The pods of VMs are never evicted, since that could shut a VM down.
    pub(super) fn pods_to_evict(&self, hosts: &[&str]) -> impl Iterator<Item = (&'s Pod, &'s str)> {
        let pods = self.pods_on(hosts);
        pods.filter(|(pod, _)| {
            pod.launcher.is_none() && pod.attached_to.is_none() && !pod.is_terminating
        })
    }

    fn evict_pods(&self, hosts: &[&str]) -> Option<Step> {
        let actions = Vec::from_iter(self.pods_to_evict(hosts).map(|(pod, host)| {
            let (namespace, name) = (pod.key().0.to_owned(), pod.name.clone());
            let (host, pod) = (host.to_owned(), pod.qualified_name());
            (
                Action::Evict { namespace, name },
                Some(Event::Evicted { host, pod }),
            )
        }));
        (!actions.is_empty()).then(|| {
            Step::Do(Work {
                actions,
                ..Work::default()
            })
        })
    }

    /// In maintenance, HA sends every guest that is left to a node of its own choice. So the mark
    /// comes last, when only those are left that leave in no other way.
    fn mark_for_ha(&self, hosts: &[&str], drain: &Drain) -> Decision {
        let (wave, mut work) = (&drain.waves[0], Work::default());
        for host in hosts.iter().filter_map(|name| self.fleet.find(name)) {
            let node = host.name_in_cluster();
            if wave.ha_nodes.contains(&node) {
                work.actions
                    .push((Action::ha_maintenance(&host.name, node, true), None));
                let (host, node) = (host.name.clone(), node.to_owned());
                work.before.push(Event::Marked { host, node });
            }
        }
        let jobs = wave.moves.iter().map(|planned| self.job_of(planned, drain));
        work.jobs = self.numbered(jobs.collect::<Result<_, _>>()?);
        Ok(Some(Step::Do(work)))
    }

    fn hand_over(&self, hosts: &[&str]) -> Decision {
        let is_there = |host: Option<&str>| host.is_some_and(|it| hosts.contains(&it));
        let vms = self
            .vms
            .iter()
            .filter(|vm| is_there(vm.runs_on(None)) || is_there(vm.migrating_to.as_deref()));
        let left = vms
            .map(|vm| &vm.name)
            .chain(self.pods_on(hosts).map(|(pod, _)| &pod.name));
        let left = some_of(left, 3);
        if !left.is_empty() {
            return Err(Hold::Wait(format!("still on {}: {left}", hosts.join(", "))));
        }
        let handed = hosts
            .iter()
            .filter_map(|name| self.fleet.find(name))
            .map(|host| {
                let event = Event::HandedOver {
                    host: host.name.clone(),
                    to_command: self.consent.has_command,
                    boot_id: host.kernel.boot_id.clone(),
                    features: host
                        .offer()
                        .map(|it| it.features.clone())
                        .unwrap_or_default(),
                };
                (Action::last_look(host), event)
            });
        Ok(Some(Step::HandOver(handed.collect())))
    }
}
