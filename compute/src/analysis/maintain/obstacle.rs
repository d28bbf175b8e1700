//! What keeps the present wave from going on, and whether that should pass by itself.

use std::collections::BTreeSet;

use super::decide::{Hold, Situation};
use super::{HostStage, Task};
use crate::analysis::{Blocked, Drain, Shutdown};
use crate::cpu::FeatureSet;
use crate::fleet::Flaw;
use crate::text::some_of;
use crate::vm::{Answer, Remedy, Topic};

/// The run stops once a VM has had this many failed jobs in one wave, or has moved more often.
const MOST_TRIES: usize = 3;

impl<'s> Situation<'s> {
    /// What can be said against these hosts before any move is planned.
    pub(super) fn check_hosts(&self, hosts: &[&'s str]) -> Result<(), Hold> {
        if let Some(failed) = self
            .fleet
            .flaws()
            .iter()
            .find(|it| matches!(it, Flaw::FailedRead(_)))
        {
            return Err(self.doubt(failed.to_string()));
        }
        for host in hosts {
            self.fleet
                .host(host)
                .map_err(|unknown| self.doubt(unknown.to_string()))?;
        }
        let on_hosts = self
            .vms
            .iter()
            .filter_map(|vm| Some((vm, self.fleet.find(vm.runs_on(None)?)?)));
        for (vm, host) in on_hosts.filter(|(_, host)| hosts.contains(&&*host.name)) {
            self.tool_of(vm)?;
            if (vm.demands.supervision.as_ref()).is_some_and(|it| host.is_among(&it.unavailable)) {
                return Err(Hold::Wait(format!(
                    "HA has not moved {} off {} yet",
                    vm.name, host.name
                )));
            }
        }
        if self.progress.has_begun() {
            return self.check_pods(hosts);
        }
        let waves = &self.plan.drain.waves;
        let mut planned = waves.iter().flat_map(|wave| &wave.moves).peekable();
        if planned.peek().is_some() && planned.all(|it| self.named(it.vm).next().is_none()) {
            return Err(Hold::Stop(
                "the fleet has none of the plan's VMs, so it may not be the plan's fleet"
                    .to_owned(),
            ));
        }
        self.check_pods(&Vec::from_iter(
            waves.iter().flat_map(|wave| &wave.hosts).copied(),
        ))
    }

    /// `kubectl drain` refuses the same pods.
    fn check_pods(&self, hosts: &[&str]) -> Result<(), Hold> {
        let (mut bare, mut with_data) = (Vec::new(), Vec::new());
        for (pod, _) in self.pods_to_evict(hosts) {
            let name = || pod.qualified_name();
            bare.extend((pod.is_bare && !self.consent.evicts_bare_pods).then(name));
            with_data
                .extend((pod.has_scratch_data && !self.consent.deletes_scratch_data).then(name));
        }
        let refusals = [
            (bare, "nothing would make these pods again", "--force"),
            (
                with_data,
                "these pods would lose the data of their emptyDir volumes",
                "--delete-emptydir-data",
            ),
        ];
        let refusals = refusals.iter().filter(|(pods, ..)| !pods.is_empty());
        let causes = refusals.map(|(pods, why, flag)| {
            format!("{why}: {} (add {flag} to evict them)", some_of(pods, 5))
        });
        match Vec::from_iter(causes).join("; ") {
            causes if causes.is_empty() => Ok(()),
            causes => Err(Hold::Stop(causes)),
        }
    }

    /// Plans the wave anew, and refuses a plan that goes beyond what was approved. A target that has
    /// failed is tried again only if there is no other.
    pub(super) fn judged(&self, hosts: &[&'s str], looks_ahead: bool) -> Result<Drain<'s>, Hold> {
        let (failed, no_loss) = (self.failed_moves(), FeatureSet::new());
        let mut drain = self.replan(hosts, &failed, looks_ahead, &no_loss)?;
        if !failed.is_empty() && self.check(&drain).is_err() {
            drain = self.replan(hosts, &[], looks_ahead, &no_loss)?;
        }
        let checked = self.check(&drain);
        self.await_old_pods(checked.is_err() || self.change_of_targets(&drain).is_some())?;
        checked.map(|()| drain)
    }

    /// A source pod outlives its migration, and holds room and quota that the plan counts on.
    pub(super) fn await_old_pods(&self, is_plan_affected: bool) -> Result<(), Hold> {
        let mut old = self.fleet.pods().iter().filter(|pod| {
            let launcher = pod
                .launcher
                .as_ref()
                .filter(|it| self.progress.moved.contains_key(&it.instance));
            launcher.zip(pod.node.as_deref()).is_some_and(|(it, node)| {
                self.running(&it.instance)
                    .is_none_or(|(_, host)| host != node)
            })
        });
        match is_plan_affected.then(|| old.next()).flatten() {
            Some(pod) => Err(Hold::Wait(format!(
                "the old pod {} has not ended",
                pod.name
            ))),
            None => Ok(()),
        }
    }

    /// What the plan holds against its first wave.
    fn in_first_wave<'d>(drain: &'d Drain<'s>) -> impl Iterator<Item = &'d Blocked<'s>> {
        let wave = &drain.waves[0];
        drain.blocked.iter().filter(|it| {
            it.host.is_none_or(|host| wave.hosts.contains(&host))
                || it.wave.is_none_or(|_| it.refused.is_empty())
                    && wave.moves.iter().any(|planned| planned.vm == it.vm)
        })
    }

    /// The VMs of which a migration has not ended.
    pub(super) fn busy_vms(&self, drain: &Drain<'s>) -> BTreeSet<&'s str> {
        let busy = drain
            .blocked
            .iter()
            .filter(|it| it.cause.remedy == Remedy::AWAIT_MIGRATION)
            .map(|it| it.vm);
        let migrating = self
            .vms
            .iter()
            .filter(|vm| vm.awaits_migration || vm.migrating_to.is_some());
        busy.chain(migrating.map(|vm| &*vm.name)).collect()
    }

    fn check(&self, drain: &Drain<'s>) -> Result<(), Hold> {
        let (wave, words) = (&drain.waves[0], |it: &Blocked| {
            format!("{}: {}", it.vm, it.cause.with_remedy())
        });
        let (busy, blocked): (Vec<_>, Vec<_>) =
            Self::in_first_wave(drain).partition(|it| it.cause.remedy == Remedy::AWAIT_MIGRATION);
        // A budget allows an eviction again once the pods of the wave before are ready.
        if let Some(budget) = blocked
            .iter()
            .find(|it| it.unjudged && it.cause.topic == Topic::Eviction)
        {
            return Err(self.doubt(words(budget)));
        }
        if let Some(quorum) = wave.quorums.iter().find(|it| it.is_obstacle()) {
            let hosts = quorum.hosts.join(", ");
            return Err(self.refusal(format!(
                "without {hosts}, {} ({})",
                quorum.message, quorum.remedy
            )));
        }
        if let Some(server) = blocked.iter().find(|it| it.serves_disks()) {
            return Err(self.refusal(words(server)));
        }
        let is_gap =
            |it: &&&Blocked| it.answer == Answer::Unknown && it.cause.topic == Topic::Evidence;
        if let Some(gap) = blocked.iter().find(is_gap) {
            return Err(self.doubt(words(gap)));
        }
        match (blocked.first(), busy.first()) {
            (Some(_), Some(busy)) => return Err(Hold::Wait(words(busy))),
            (Some(first), None) => return Err(self.refusal(self.why_stuck(first, blocked.len()))),
            (None, _) => {}
        }
        if let Some(gap) = drain.not_checked.first().filter(|_| drain.has_strict_gaps) {
            return Err(self.refusal(format!(
                "the plan is strict, and this was not checked: {}",
                gap.with_remedy()
            )));
        }
        if let Some(container) = wave
            .moves
            .iter()
            .find(|it| it.restart && !self.may_be_down(it.vm))
        {
            let cause = format!(
                "the container {} would have to restart, and the plan approves no further downtime of it",
                container.vm
            );
            return Err(self.refusal(cause));
        }
        let due = wave
            .moves
            .iter()
            .map(|it| it.vm)
            .chain(wave.shut_down.iter().map(|it| it.vm));
        due.into_iter().try_for_each(|vm| self.check_tries(vm))
    }

    fn check_tries(&self, vm: &str) -> Result<(), Hold> {
        let mut failures = self
            .progress
            .failures
            .iter()
            .filter(|(job, _)| job.vm == vm && job.task != Task::Return);
        if let Some((job, cause)) = failures.nth(MOST_TRIES - 1) {
            return Err(Hold::Stop(format!(
                "{vm} has not left {} in {MOST_TRIES} tries; the last was {job}: {cause}",
                job.from
            )));
        }
        match self
            .progress
            .moved
            .get(vm)
            .is_some_and(|moves| *moves > MOST_TRIES)
        {
            true => Err(Hold::Stop(format!(
                "something keeps putting {vm} back in the way"
            ))),
            false => Ok(()),
        }
    }

    fn why_stuck(&self, first: &Blocked, all: usize) -> String {
        let host = first.host.unwrap_or("its host");
        let mut cause = format!(
            "{} cannot leave {host} within what the plan approves: {}",
            first.vm,
            first.cause.with_remedy()
        );
        if self
            .progress
            .downtimes
            .get(first.vm)
            .is_some_and(|had| *had > 0)
            && !self.may_be_down(first.vm)
        {
            cause +=
                ". It has had all the downtime that was approved for it, so it needs a new plan";
        }
        if all > 1 {
            cause += &format!(". Neither can {} more", all - 1);
        }
        let poorer = self
            .poorer_hosts()
            .map(|(host, lost)| format!("{host} came back without {}", some_of(lost.iter(), 8)));
        poorer
            .take(3)
            .fold(cause, |cause, loss| format!("{cause}. {loss}"))
    }

    /// The next hosts may lose what earlier ones did, and then a VM that is shut down would stay down.
    pub(super) fn check_against_losses(
        &self,
        hosts: &[&'s str],
        off: &[&Shutdown],
    ) -> Result<(), Hold> {
        let lost = self
            .poorer_hosts()
            .fold(FeatureSet::new(), |all, (_, lost)| &all | &lost);
        if lost.is_empty() {
            return Ok(());
        }
        let drain = self.replan(hosts, &[], false, &lost)?;
        let mut at_risk = drain
            .blocked
            .iter()
            .filter(|it| off.iter().any(|shutdown| shutdown.vm == it.vm));
        at_risk
            .next()
            .map_or(Ok(()), |it| Err(Hold::Stop(self.why_stuck(it, 1))))
    }

    /// What later waves will stop at, as things are now.
    pub(super) fn later_obstacles(&self, drain: &Drain) -> impl Iterator<Item = String> {
        let stuck = drain
            .blocked
            .iter()
            .filter(|it| !it.refused.is_empty() || it.answer == Answer::No);
        let first = stuck
            .filter_map(|it| Some((it.wave.filter(|wave| *wave > 1)?, it)))
            .min_by_key(|(wave, _)| *wave);
        let warning = first.map(|(wave, it)| {
            format!(
                "wave {} will stop, unless this is mended: {}",
                self.progress.waves_done + wave,
                self.why_stuck(it, 1)
            )
        });
        warning.into_iter()
    }

    /// A gap in what was read may close by itself, once the window has disturbed the fleet.
    fn doubt(&self, cause: String) -> Hold {
        match self
            .progress
            .hosts
            .values()
            .any(|it| it.closed.is_some() || it.stage != HostStage::Waiting)
        {
            true => Hold::Wait(cause),
            false => Hold::Stop(cause),
        }
    }

    /// The services of a host that has just come back need a moment.
    fn refusal(&self, cause: String) -> Hold {
        match self
            .progress
            .last_return
            .is_some_and(|at| self.now.since(at) < self.consent.settle)
        {
            true => Hold::Wait(cause),
            false => Hold::Stop(cause),
        }
    }
}
