//! The state of a window, as its events add up to it.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Serialize;

use super::plan::is_plain_id;
use super::{Approved, Entry, Event, Job, Task};
use crate::analysis::drain::WAS_STOPPED;
use crate::analysis::{Action, NamedMove};
use crate::cpu::FeatureSet;
use crate::host::ReadTime;
use crate::vm::Answer;

/// All that a decision needs to know of the past. The default is a window that has not begun.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub(super) run: String,
    /// The number of waves that are over.
    pub(super) waves_done: usize,
    pub(super) hosts: BTreeMap<String, HostProgress>,
    /// The jobs whose results no read has shown yet, by name.
    pub(super) jobs: BTreeMap<String, OpenJob>,
    pub(super) jobs_asked: usize,
    /// The present wave's moves, where they are not the approved ones.
    pub(super) replanned: Option<Vec<NamedMove>>,
    /// The jobs of the present wave that have failed since the last stop, each with its cause.
    pub(super) failures: Vec<(Job, String)>,
    /// How often each VM has moved or stopped in the present wave, since the last stop.
    pub(super) moved: BTreeMap<String, usize>,
    /// The VMs that hostcap may have stopped, and so must see running again, each with that job.
    pub(super) owed: BTreeMap<String, Job>,
    /// Those of them that still ran when their jobs ended. A slow guest may yet shut down.
    pub(super) slow: BTreeSet<String>,
    /// How much of its approved downtime each VM has had.
    pub(super) downtimes: BTreeMap<String, usize>,
    /// The guests that HA will bring back, each with its host.
    pub(super) away: BTreeMap<String, String>,
    /// A VM was found not to run, and the operator has not been told yet.
    pub(super) alarm: Option<String>,
    pub(super) warnings: BTreeSet<String>,
    pub(super) last_return: Option<ReadTime>,
    pub(super) reserve: Option<Answer>,
    halted: Option<String>,
    moves_done: usize,
    last_event: Option<ReadTime>,
    /// The seconds for which hostcap has worked on the waves that are over, and on the present one.
    seconds: [u64; 2],
}

#[derive(Clone, Debug, Default)]
pub(super) struct HostProgress {
    pub(super) stage: HostStage,
    /// While hostcap keeps VMs off the host: whether it is a Node, and so has a cordon.
    pub(super) closed: Option<bool>,
    /// Someone else had cordoned it.
    pub(super) was_cordoned: bool,
    /// Its name in Proxmox's HA, while hostcap has it in maintenance there.
    pub(super) marked: Option<String>,
    /// Its boot ID and its CPU features when it was first handed over.
    pub(super) before: Option<(Option<String>, FeatureSet)>,
    pub(super) maintained_at: Option<ReadTime>,
}

#[derive(Clone, Debug)]
pub(super) struct OpenJob {
    pub(super) job: Job,
    pub(super) action: Action,
    pub(super) asked_at: ReadTime,
    /// Once the platform is done with it: whether it began at all, and why it failed.
    pub(super) end: Option<(bool, Option<String>)>,
}

/// How far a host is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum HostStage {
    /// It has not been handed over, or is to be handed over again.
    #[default]
    Waiting,
    /// The operator has it.
    WithOperator,
    /// The command was started for it, and is not known to have ended.
    WithCommand,
    /// The command has failed.
    CommandFailed,
    /// The work on it is done, and it has not been seen since.
    Maintained,
    /// It has been maintained, and is up.
    Back,
}

/// What `maintain` reports of a window.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status<'s> {
    /// Every host has been maintained and is back, and every VM that was stopped runs again.
    pub ok: bool,
    /// The plan's waves.
    pub waves: usize,
    /// Those that are over.
    pub waves_done: usize,
    /// The moves that have been made.
    pub moves_done: usize,
    /// The estimate for what is left, corrected by how long the waves so far have taken.
    pub seconds_left: u64,
    /// Why the last run stopped, if it stopped early and none has begun since.
    pub stopped_by: Option<&'s str>,
    /// At the end: whether every VM could start again after any one host fails.
    pub reserve: Option<Answer>,
    /// In the order of the plan.
    pub hosts: Vec<HostStatus<'s>>,
    /// The jobs that go on by themselves, or whose results have not been read yet.
    pub open_jobs: Vec<&'s Job>,
    /// The VMs that hostcap has stopped or is stopping, and has not seen running since.
    pub vms_down: Vec<&'s str>,
    /// The VMs that it has asked to stop, and that still ran. The next run looks after them.
    pub vms_asked_to_stop: Vec<&'s str>,
}

/// One host of a [`Status`].
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct HostStatus<'s> {
    /// Its name.
    pub name: &'s str,
    /// The number of its wave, from 1.
    pub wave: usize,
    /// How far it is.
    pub stage: HostStage,
    /// hostcap has cordoned it, or has put it into HA's maintenance mode.
    pub closed: bool,
}

impl Progress {
    /// The ID that names the jobs and the cordons; `None` before the first run.
    pub fn run(&self) -> Option<&str> {
        Some(&*self.run).filter(|it| is_plain_id(it))
    }

    /// Whether anything has been done to the fleet.
    pub fn has_begun(&self) -> bool {
        !self.hosts.is_empty()
    }

    /// Whether the window is over.
    pub fn is_finished(&self) -> bool {
        self.reserve.is_some()
    }

    /// Whether the fleet has a cordon, a mark, a job or a stopped VM that only this plan can undo.
    pub fn has_open_work(&self) -> bool {
        self.hosts.values().any(|it| it.closed.is_some())
            || !self.jobs.is_empty()
            || !self.owed.is_empty()
    }

    /// How far a host is.
    pub fn stage(&self, host: &str) -> HostStage {
        self.hosts.get(host).map(|it| it.stage).unwrap_or_default()
    }

    /// Whether a host has been handed over, and has not been seen back since.
    pub(super) fn is_in_doubt(&self, host: &str) -> bool {
        (self.hosts.get(host)).is_some_and(|it| it.before.is_some() && it.stage != HostStage::Back)
    }

    /// Adds the next event.
    pub fn add(&mut self, Entry { at, event }: &Entry) {
        if let Some(last) = self
            .last_event
            .replace(*at)
            .filter(|_| !matches!(event, Event::Began { .. }))
        {
            self.seconds[1] += at.since(last).as_secs();
        }
        match event.clone() {
            Event::Began { run } => {
                self.halted = None;
                if self.run.is_empty() {
                    self.run = run;
                }
            }
            Event::Closed {
                host,
                is_node,
                was_cordoned,
            } => {
                let host = self.host(host);
                (host.closed, host.was_cordoned) = (Some(is_node), was_cordoned);
            }
            Event::Marked { host, node } => self.host(host).marked = Some(node),
            Event::Replanned { moves } => self.replanned = Some(moves),
            Event::Warned { warning } => drop(self.warnings.insert(warning)),
            Event::Asked { job, action } => self.ask(job, action, *at),
            Event::Ended {
                name,
                has_begun,
                failure,
            } => {
                let end = Some((has_begun, failure));
                self.jobs.entry(name).and_modify(|it| it.end = end);
            }
            Event::Done { job, runs_on } => {
                self.moves_done += usize::from(matches!(job.task, Task::Migrate | Task::Restart));
                *self.moved.entry(job.vm.clone()).or_default() += 1;
                self.slow.remove(&job.vm);
                self.settle(&job, runs_on.is_some());
            }
            Event::Failed {
                job,
                runs_on,
                cause,
            } => {
                if runs_on.is_none() && !self.owed.contains_key(&job.vm) {
                    self.alarm = Some(format!(
                        "{} does not run after {job}; see whether it was stopped on purpose",
                        job.vm
                    ));
                }
                let is_slow = job.stops_vm()
                    && runs_on.as_ref() == Some(&job.from)
                    && !cause.contains(WAS_STOPPED);
                self.slow.extend(is_slow.then(|| job.vm.clone()));
                self.settle(&job, runs_on.is_some() && !self.slow.contains(&job.vm));
                self.failures.push((job, cause));
            }
            Event::Dropped { job } => self.drop_job(&job),
            Event::FoundRunning { vm, host } => {
                self.away
                    .retain(|guest, home| (guest, &*home) != (&vm, &host));
                self.release(&vm);
            }
            Event::Gone { vm } => {
                self.release(&vm);
                self.alarm = Some(format!(
                    "{vm} was shut down, and is gone; see whether it was deleted on purpose"
                ));
            }
            Event::Evicted { .. } => {}
            Event::HandedOver {
                host,
                to_command,
                boot_id,
                features,
            } => {
                let host = self.host(host);
                host.stage = if to_command {
                    HostStage::WithCommand
                } else {
                    HostStage::WithOperator
                };
                host.before.get_or_insert((boot_id, features));
            }
            Event::CommandFailed { host, .. } => self.host(host).stage = HostStage::CommandFailed,
            Event::Repeated { host } => self.host(host).stage = HostStage::Waiting,
            Event::Maintained { host } => {
                let host = self.host(host);
                (host.stage, host.maintained_at) = (HostStage::Maintained, Some(*at));
            }
            Event::Back { host, .. } => {
                (self.host(host).stage, self.last_return) = (HostStage::Back, Some(*at))
            }
            Event::Reopened { host } => {
                if self.stage(&host) != HostStage::Back {
                    self.away.retain(|_, home| *home != host);
                }
                let host = self.host(host);
                (host.closed, host.marked) = (None, None);
            }
            Event::WaveEnded { wave } => {
                (self.waves_done, self.replanned) = (wave, None);
                self.away.clear();
                self.seconds = [self.seconds[0] + self.seconds[1], 0];
                self.forget_tries();
            }
            Event::Halted { cause } => {
                (self.halted, self.alarm) = (Some(cause), None);
                self.forget_tries();
            }
            Event::Finished { reserve } => self.reserve = Some(reserve),
        }
    }

    fn host(&mut self, name: String) -> &mut HostProgress {
        self.hosts.entry(name).or_default()
    }

    fn forget_tries(&mut self) {
        self.failures.clear();
        self.moved.clear();
    }

    fn ask(&mut self, job: Job, action: Action, asked_at: ReadTime) {
        self.jobs_asked += 1;
        if job.stops_vm() && self.owed.insert(job.vm.clone(), job.clone()).is_none() {
            *self.downtimes.entry(job.vm.clone()).or_default() += 1;
        }
        if job.returns {
            self.away.insert(job.vm.clone(), job.from.clone());
        }
        let end = None;
        self.jobs.insert(
            job.name.clone(),
            OpenJob {
                job,
                action,
                asked_at,
                end,
            },
        );
    }

    fn settle(&mut self, job: &Job, runs: bool) {
        self.jobs.remove(&job.name);
        if job.task == Task::Return {
            self.away.remove(&job.vm);
        }
        if runs {
            self.release(&job.vm);
        }
    }

    /// Nothing shows whether KubeVirt has taken a request for a stop.
    fn drop_job(&mut self, job: &Job) {
        let action = self.jobs.remove(&job.name).map(|it| it.action);
        if job.stops_vm() && matches!(action, Some(Action::Power { .. })) {
            self.slow.insert(job.vm.clone());
        } else if job.stops_vm() && !self.slow.contains(&job.vm) {
            self.owed.remove(&job.vm);
            self.refund(&job.vm);
        }
    }

    /// A VM that is back on its host before the host's turn has come needs its downtime once more.
    fn release(&mut self, vm: &str) {
        self.slow.remove(vm);
        let stop = self.owed.remove(vm);
        if stop.is_some_and(|it| it.to.is_none() && self.stage(&it.from) != HostStage::Back) {
            self.refund(vm);
        }
    }

    fn refund(&mut self, vm: &str) {
        let had = self.downtimes.entry(vm.to_owned()).or_default();
        *had = had.saturating_sub(1);
    }

    /// Whether a host or a VM is on its way back.
    pub(super) fn has_returns_due(&self) -> bool {
        let is_returning = |it: &HostProgress| {
            it.stage == HostStage::Maintained || it.stage == HostStage::Back && it.closed.is_some()
        };
        self.hosts.values().any(is_returning)
            || self
                .owed
                .values()
                .any(|it| self.stage(&it.from) == HostStage::Back)
    }

    /// The state of the window, for people and for scripts.
    pub fn status<'s>(&'s self, plan: &'s Approved) -> Status<'s> {
        let waves = &plan.drain.waves;
        let hosts = waves.iter().zip(1..).flat_map(|(wave, number)| {
            wave.hosts.iter().map(move |&name| HostStatus {
                name,
                wave: number,
                stage: self.stage(name),
                closed: (self.hosts.get(name))
                    .is_some_and(|it| it.closed == Some(true) || it.marked.is_some()),
            })
        });
        Status {
            ok: self.is_finished(),
            waves: waves.len(),
            waves_done: self.waves_done,
            moves_done: self.moves_done,
            seconds_left: if self.is_finished() {
                0
            } else {
                self.seconds_left(plan)
            },
            stopped_by: self.halted.as_deref(),
            reserve: self.reserve,
            hosts: hosts.collect(),
            open_jobs: self.jobs.values().map(|it| &it.job).collect(),
            vms_down: self
                .owed
                .keys()
                .filter(|it| !self.slow.contains(*it))
                .map(String::as_str)
                .collect(),
            vms_asked_to_stop: self.slow.iter().map(String::as_str).collect(),
        }
    }

    fn seconds_left(&self, plan: &Approved) -> u64 {
        let of_waves = plan.drain.waves.iter().map(|wave| wave.seconds);
        let estimates =
            Vec::from_iter(of_waves.chain(plan.drain.rebalance.as_ref().map(|it| it.seconds)));
        let (over, to_come) = estimates.split_at(self.waves_done.min(estimates.len()));
        let estimated = over.iter().fold(0, |sum: u64, it| sum.saturating_add(*it));
        let corrected = |seconds: &u64| {
            seconds
                .saturating_mul(self.seconds[0])
                .checked_div(estimated)
                .unwrap_or(*seconds)
        };
        let mut left = to_come.iter().map(corrected);
        let present = left.next().unwrap_or(0).saturating_sub(self.seconds[1]);
        left.fold(present, u64::saturating_add)
    }
}
