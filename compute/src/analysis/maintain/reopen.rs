//! The return of maintained hosts.

use super::decide::{Decision, Hold, Situation, Step, Work};
use super::progress::HostProgress;
use super::{Event, HostStage, Job, Progress, Task};
use crate::analysis::{Action, Tool};
use crate::cpu::FeatureSet;
use crate::host::Host;
use crate::judge::Judge;
use crate::judge::VmId;
use crate::text::some_of;

impl Progress {
    /// Undoes hostcap's own cordons and marks on these hosts.
    pub(super) fn reopening(&self, is_chosen: impl Fn(&str) -> bool) -> Option<Step> {
        let mut work = Work::default();
        for (host, state) in self
            .hosts
            .iter()
            .filter(|(host, it)| it.closed.is_some() && is_chosen(host))
        {
            let (node, is_on) = (host.clone(), false);
            let uncordon = (state.closed == Some(true)).then_some(Action::Cordon { node, is_on });
            let unmark = state
                .marked
                .as_ref()
                .map(|node| Action::ha_maintenance(host, node, false));
            work.actions
                .extend(uncordon.into_iter().chain(unmark).map(|it| (it, None)));
            work.after.push(Event::Reopened { host: host.clone() });
        }
        (!work.after.is_empty()).then_some(Step::Do(work))
    }
}

impl<'s> Situation<'s> {
    pub(super) fn note_returns(&self) -> Decision {
        let hosts = self.hosts_at(&[HostStage::Maintained]).into_iter();
        Ok(Step::record(
            hosts.filter_map(|name| self.return_of(name).ok()).collect(),
        ))
    }

    pub(super) fn await_hosts(&self) -> Decision {
        let mut hosts = self.hosts_at(&[HostStage::Maintained]).into_iter();
        hosts.try_for_each(|name| self.return_of(name).map(drop))?;
        Ok(None)
    }

    /// A command that asks for a reboot ends before its host goes down. So a host that has not
    /// rebooted is back only if it is still up some time later.
    fn return_of(&self, name: &str) -> Result<Event, Hold> {
        let (host, state) = (self.if_up(name)?, &self.progress.hosts[name]);
        let before = state
            .before
            .as_ref()
            .and_then(|(boot_id, _)| boot_id.as_ref());
        let has_rebooted = before
            .zip(host.kernel.boot_id.as_ref())
            .is_some_and(|(old, new)| old != new);
        let is_early = state
            .maintained_at
            .is_some_and(|at| self.now.since(at) < self.consent.settle);
        if !has_rebooted && self.consent.needs_reboot {
            return Err(Hold::Wait(format!("{name} has not rebooted yet")));
        }
        if !has_rebooted && is_early {
            let seconds = self.consent.settle.as_secs();
            return Err(Hold::Wait(format!(
                "{name} has not rebooted, so it must stay up for {seconds} s (--settle)"
            )));
        }
        let (host, lost) = (name.to_owned(), lost_by(host, state));
        Ok(Event::Back {
            host,
            has_rebooted,
            lost,
        })
    }

    fn if_up(&self, name: &str) -> Result<&'s Host, Hold> {
        let down = |why: &str| Hold::Wait(format!("{name} is not back: {why}"));
        let host = self
            .fleet
            .find(name)
            .ok_or_else(|| down("it does not answer as a host of VMs"))?;
        let collected = self.fleet.collected().map(|it| it.collected.get(name));
        let quorum = host.proxmox.as_ref().and_then(|it| it.quorum.as_ref());
        match (&host.node, collected) {
            (Some(node), _) if !node.ready => Err(down("its Node is not ready")),
            (Some(node), _) if node.is_marked_unschedulable() => {
                Err(down("virt-handler says that it takes no VMs"))
            }
            (Some(node), _) if node.has_stale_labels() => {
                Err(down("its labels are from before its boot"))
            }
            (None, Some(read)) if read.is_none_or(|it| !it.failures.is_empty()) => {
                Err(down("its VMs cannot be read"))
            }
            _ if quorum.is_some_and(|it| it.lost) => Err(down("it has not joined its cluster")),
            _ => Ok(host),
        }
    }

    /// The maintained hosts that have fewer CPU features than they had, each with those.
    pub(super) fn poorer_hosts(&self) -> impl Iterator<Item = (&'s str, FeatureSet)> {
        let back = self
            .progress
            .hosts
            .iter()
            .filter(|(_, it)| it.stage == HostStage::Back);
        let losses = back
            .filter_map(|(name, state)| Some((&**name, lost_by(self.fleet.find(name)?, state))));
        losses.filter(|(_, lost)| !lost.is_empty())
    }

    pub(super) fn reopen_hosts(&self) -> Decision {
        let hosts = self.hosts_at(&[HostStage::Back]);
        let Some(step) = self.progress.reopening(|host| hosts.contains(&host)) else {
            return Ok(None);
        };
        for host in hosts.into_iter().filter(|host| !self.is_open(host)) {
            self.if_up(host)?;
        }
        self.check_homecomings()?;
        Ok(Some(step))
    }

    /// HA brings its guests back without a look at the CPU.
    fn check_homecomings(&self) -> Result<(), Hold> {
        for (host, lost) in self.poorer_hosts() {
            let away = self.progress.away.iter().filter(|(_, home)| *home == host);
            for (vm, _) in away.filter_map(|(name, _)| self.running(name)) {
                let judge = Judge::new(&self.fleet, [vm]);
                let hosts = judge.host_of(VmId(0)).zip(judge.hosts.find(host));
                let verdict = hosts.map(|(from, home)| judge.moves(VmId(0), from).verdict_on(home));
                let preference = vm
                    .demands
                    .supervision
                    .as_ref()
                    .and_then(|it| it.preference.as_ref());
                if preference.is_some()
                    && verdict.is_none_or(|it| {
                        it.obstacles()
                            .any(|finding| finding.topic.is_instruction_set())
                    })
                {
                    return Err(Hold::Stop(format!(
                        "{host} came back without {}, and HA would move {} back there; mend the host, or turn the guest's failback off",
                        some_of(lost.iter(), 8),
                        vm.name
                    )));
                }
            }
        }
        Ok(())
    }

    pub(super) fn await_homecomings(&self) -> Decision {
        let mut jobs = Vec::new();
        for (name, home) in &self.progress.away {
            let Some(((vm, now), home)) = self.running(name).zip(self.fleet.find(home)) else {
                continue;
            };
            let preference = vm
                .demands
                .supervision
                .as_ref()
                .and_then(|it| it.preference.as_ref());
            if now == home.name {
                let (vm, host) = (name.clone(), home.name.clone());
                return Ok(Step::record(vec![Event::FoundRunning { vm, host }]));
            }
            if preference.is_some() {
                let job = Job::new(Task::Return, name, now, Some(&home.name));
                jobs.push((job, Tool::Proxmox.homecoming(vm, home)?));
            }
        }
        Ok(Step::ask(self.numbered(jobs)))
    }
}

fn lost_by(host: &Host, state: &HostProgress) -> FeatureSet {
    let both = state.before.as_ref().zip(host.offer());
    both.map(|((_, before), now)| before - now.features)
        .unwrap_or_default()
}
