//! The next step of a window, as a pure function of the plan, its progress and a fresh read.

use std::collections::HashMap;
use std::time::Duration;

use super::{Approved, Event, HostStage, Job, Progress};
use crate::analysis::Action;
use crate::cpu::catalog::Catalog;
use crate::fleet::Fleet;
use crate::host::{FailedRead, Host, ReadTime};
use crate::platform::Workloads;
use crate::vm::Vm;

/// One read of the whole fleet.
#[derive(Debug, Default)]
pub struct Snapshot {
    /// The hosts that answered.
    pub hosts: Vec<Host>,
    /// Those that did not.
    pub failed_reads: Vec<FailedRead>,
    /// Their VMs, and all that runs beside them.
    pub workloads: Workloads,
}

/// What the operator allows one run, beyond the plan.
#[derive(Clone, Copy, Debug, Default)]
pub struct Consent {
    /// A command maintains the hosts, and not the operator.
    pub has_command: bool,
    /// How long any one wait may last.
    pub timeout: Duration,
    /// How long a host that has not rebooted must stay up to count as back, and how long the fleet
    /// then gets to recover before an obstacle stops the run.
    pub settle: Duration,
    /// A host is back only once it has rebooted.
    pub needs_reboot: bool,
    /// Pods that nothing would make again may be evicted.
    pub evicts_bare_pods: bool,
    /// Pods may be evicted with the data of their `emptyDir` volumes.
    pub deletes_scratch_data: bool,
}

/// What to do next.
#[derive(Debug)]
pub(super) enum Step {
    Do(Work),
    /// Each host with a last test that it must pass, and the event that records it.
    HandOver(Vec<(Option<Action>, Event)>),
    Hold(Hold),
}

/// Why nothing can be done now.
#[derive(Debug)]
pub(super) enum Hold {
    /// It should pass by itself.
    Wait(String),
    /// It needs a person.
    Stop(String),
}

/// Its parts are carried out in this order.
#[derive(Debug, Default)]
pub(super) struct Work {
    pub(super) before: Vec<Event>,
    /// Each may be repeated without harm. Its event is recorded once it has succeeded.
    pub(super) actions: Vec<(Action, Option<Event>)>,
    pub(super) jobs: Vec<(Job, Action)>,
    pub(super) after: Vec<Event>,
}

/// `None` passes the question on to the next phase of a wave.
pub(super) type Decision = Result<Option<Step>, Hold>;

/// All that a decision rests on.
pub(super) struct Situation<'s> {
    pub(super) plan: &'s Approved<'s>,
    pub(super) progress: &'s Progress,
    pub(super) fleet: Fleet<'s>,
    pub(super) vms: &'s [Vm],
    /// A libvirt domain may be defined on several hosts.
    pub(super) by_name: HashMap<&'s str, Vec<&'s Vm>>,
    pub(super) consent: Consent,
    pub(super) now: ReadTime,
}

impl Step {
    pub(super) fn record(events: Vec<Event>) -> Option<Self> {
        let work = Work {
            before: events,
            ..Work::default()
        };
        (!work.before.is_empty()).then_some(Self::Do(work))
    }

    pub(super) fn ask(jobs: Vec<(Job, Action)>) -> Option<Self> {
        let work = Work {
            jobs,
            ..Work::default()
        };
        (!work.jobs.is_empty()).then_some(Self::Do(work))
    }
}

impl<E: std::error::Error> From<E> for Hold {
    fn from(error: E) -> Self {
        Self::Stop(error.to_string())
    }
}

impl Snapshot {
    pub(super) fn fleet<'s>(&'s self, plan: &Approved, catalog: &'s Catalog) -> Fleet<'s> {
        let options = &plan.saved.options;
        Fleet::new(&self.hosts)
            .with_catalog(catalog)
            .assuming(options.assumed.iter().copied())
            .strict(options.strict)
            .with_failed_reads(&self.failed_reads)
            .with_workloads(&self.workloads)
    }
}

impl<'s> Situation<'s> {
    /// No job may be running, and no host may be with the command or the operator.
    pub(super) fn next(&self) -> Step {
        let phases = [
            Self::raise_alarm,
            Self::empty_hosts,
            Self::await_homecomings,
            Self::rebalance,
        ];
        let step = self.next_for_returns().or_else(|| self.first_of(&phases));
        step.unwrap_or_else(|| self.end_wave())
    }

    /// Brings hosts and VMs back. It need not wait for the other hosts of their wave.
    pub(super) fn next_for_returns(&self) -> Option<Step> {
        self.first_of(&[
            Self::confirm_jobs,
            Self::note_returns,
            Self::reopen_hosts,
            Self::start_owed_vms,
            Self::await_hosts,
        ])
    }

    /// What a run that stops early still does: it starts the VMs that it has stopped in vain.
    pub(super) fn next_on_the_way_out(&self) -> Option<Step> {
        self.first_of(&[Self::confirm_jobs, Self::start_vms_of_open_hosts])
    }

    fn first_of(&self, phases: &[fn(&Self) -> Decision]) -> Option<Step> {
        let step = phases.iter().find_map(|phase| phase(self).transpose())?;
        Some(step.unwrap_or_else(Step::Hold))
    }

    fn raise_alarm(&self) -> Decision {
        self.progress
            .alarm
            .clone()
            .map_or(Ok(None), |it| Err(Hold::Stop(it)))
    }

    fn end_wave(&self) -> Step {
        let done = self.progress.waves_done;
        let event = match done < self.plan.drain.waves.len() {
            true => Event::WaveEnded { wave: done + 1 },
            false => Event::Finished {
                reserve: self.fleet.keeps_reserve(self.vms),
            },
        };
        Step::Do(Work {
            before: vec![event],
            ..Work::default()
        })
    }

    /// The hosts of the present wave that are at one of these stages.
    pub(super) fn hosts_at(&self, stages: &[HostStage]) -> Vec<&'s str> {
        let wave = self.plan.drain.waves.get(self.progress.waves_done);
        let hosts = wave.into_iter().flat_map(|wave| &wave.hosts).copied();
        hosts
            .filter(|host| stages.contains(&self.progress.stage(host)))
            .collect()
    }

    /// The VM of this name, if it runs, with its host.
    pub(super) fn running(&self, name: &str) -> Option<(&'s Vm, &'s str)> {
        self.named(name)
            .find_map(|vm| Some((vm, vm.runs_on(None)?)))
    }

    pub(super) fn named(&self, name: &str) -> impl Iterator<Item = &'s Vm> {
        self.by_name.get(name).into_iter().flatten().copied()
    }

    /// Gives jobs names that no earlier one has had.
    pub(super) fn numbered(&self, mut jobs: Vec<(Job, Action)>) -> Vec<(Job, Action)> {
        for ((job, _), number) in jobs.iter_mut().zip(self.progress.jobs_asked + 1..) {
            job.name = format!("hostcap-{}-{number}", self.progress.run);
        }
        jobs
    }
}
