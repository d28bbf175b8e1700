//! What a read shows of the jobs that have ended, and the starts that hostcap still owes.

use super::decide::{Decision, Hold, Situation, Step};
use super::progress::OpenJob;
use super::{Event, HostStage, Job, Task};
use crate::analysis::Tool;
use crate::analysis::simulation::unseen;
use crate::vm::Vm;

/// A start is tried this often before the run stops.
const STARTS_TRIED: usize = 2;

impl Situation<'_> {
    /// What the platform says of a job counts only as the cause of a failure.
    pub(super) fn confirm_jobs(&self) -> Decision {
        let ended = self.progress.jobs.values().filter(|it| it.end.is_some());
        let events = ended.map(|open| self.result_of(open));
        Ok(Step::record(events.collect::<Result<_, _>>()?))
    }

    fn result_of(&self, OpenJob { job, end, .. }: &OpenJob) -> Result<Event, Hold> {
        let (has_begun, failure) = end.clone().unwrap_or_default();
        let runs_on = self.sure_place_of(job)?;
        let has_worked = match job.task {
            Task::Migrate | Task::Restart | Task::Return => {
                runs_on.is_some_and(|it| it != job.from)
            }
            Task::Stop => runs_on.is_none(),
            Task::Start => runs_on.is_some() && failure.is_none(),
        };
        let (job, runs_on) = (job.clone(), runs_on.map(str::to_owned));
        Ok(match failure {
            _ if has_worked => Event::Done { job, runs_on },
            // A host that has crashed has forgotten its job, and its VM too.
            None if !has_begun && (runs_on.is_some() || job.task == Task::Start) => {
                Event::Dropped { job }
            }
            cause => {
                let cause = cause.unwrap_or_else(|| "its platform reported no error".to_owned());
                Event::Failed {
                    job,
                    runs_on,
                    cause,
                }
            }
        })
    }

    /// The host that a job's VM runs on, once the read leaves no doubt of that. If a host of the job
    /// shows the VM, the other hosts do not matter.
    fn sure_place_of(&self, job: &Job) -> Result<Option<&str>, Hold> {
        let name = &*job.vm;
        let is_of_job = |it: &str| it == name || it == job.from || Some(it) == job.to.as_deref();
        let is_shown = self
            .named(name)
            .any(|vm| vm.host.as_deref().is_some_and(is_of_job));
        let doubts = unseen::in_inputs(&self.fleet, |_| true);
        if let Some(doubt) = doubts.iter().find(|it| !is_shown || is_of_job(it.vm)) {
            return Err(Hold::Wait(format!(
                "it is not known where {name} runs: {}",
                doubt.finding
            )));
        }
        let is_between_hosts =
            |vm: &Vm| !vm.stopped && (vm.migrating_to.is_some() || vm.awaits_migration);
        if self.named(name).any(is_between_hosts) {
            return Err(Hold::Wait(format!("{name} is still migrating")));
        }
        Ok(self.running(name).map(|(_, host)| host))
    }

    /// Starts the VMs that were to restart elsewhere, and those whose hosts take VMs again.
    pub(super) fn start_owed_vms(&self) -> Decision {
        let is_back =
            |host: &str| self.progress.stage(host) == HostStage::Back && self.is_open(host);
        self.start(|stop| stop.to.is_some() || is_back(&stop.from))
    }

    pub(super) fn start_vms_of_open_hosts(&self) -> Decision {
        let is_stopping = |stop: &Job| self.progress.jobs.values().any(|it| it.job.vm == stop.vm);
        self.start(|stop| !is_stopping(stop) && (stop.to.is_some() || self.is_open(&stop.from)))
    }

    pub(super) fn is_open(&self, host: &str) -> bool {
        self.progress
            .hosts
            .get(host)
            .is_none_or(|it| it.closed.is_none())
    }

    fn start(&self, is_due: impl Fn(&Job) -> bool) -> Decision {
        let (mut found, mut jobs, mut given_up) = (Vec::new(), Vec::new(), None);
        for stop in self.progress.owed.values().filter(|stop| is_due(stop)) {
            let vm = stop.vm.clone();
            if let Some(host) = self.sure_place_of(stop)? {
                let may_yet_stop = self.progress.slow.contains(&vm)
                    && host == stop.from
                    && self.progress.stage(host) != HostStage::Back;
                found.extend((!may_yet_stop).then(|| Event::FoundRunning {
                    vm,
                    host: host.to_owned(),
                }));
                continue;
            }
            let failures = self.progress.failures.iter();
            let mut failed_starts =
                failures.filter(|(job, _)| job.task == Task::Start && job.vm == vm);
            // A restart that broke off has left the definition on one of its two hosts.
            let places = [Some(&stop.from), stop.to.as_ref(), None];
            let definition = places
                .iter()
                .find_map(|place| self.named(&vm).find(|it| it.host.as_ref() == *place));
            match (
                failed_starts.nth(STARTS_TRIED - 1),
                definition.or_else(|| self.named(&vm).next()),
            ) {
                (Some((_, cause)), _) => {
                    given_up = Some(format!("{vm} does not start again: {cause}"))
                }
                (None, None) => found.push(Event::Gone { vm }),
                (None, Some(definition)) => {
                    let host = definition.host.as_deref().unwrap_or(&stop.from);
                    let action = Tool::of(definition, &self.plan.saved.options.uri)
                        .power(definition, host, true)?;
                    jobs.push((Job::new(Task::Start, &vm, host, None), action));
                }
            }
        }
        match (
            Step::record(found).or_else(|| Step::ask(self.numbered(jobs))),
            given_up,
        ) {
            (None, Some(cause)) => Err(Hold::Stop(cause)),
            (step, _) => Ok(step),
        }
    }
}
