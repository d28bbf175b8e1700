//! The loop that carries a plan out. Each intent is recorded before it is acted on.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use itertools::Itertools;

use super::decide::{Hold, Situation, Step, Work};
use super::progress::OpenJob;
use super::{Approved, Consent, Entry, Event, HostStage, Job, Progress, Snapshot, Task};
use crate::analysis::Action;
use crate::cpu::catalog::Catalog;
use crate::host::ReadTime;
use crate::text::some_of;

/// A migration that has found no target pod by then is withdrawn, so that another target is tried.
const LONGEST_QUEUE: Duration = Duration::from_mins(10);
/// A busy guest or a slow link can make a move take this many times its estimate.
const SLOWEST_MOVE: u64 = 5;
/// A run that stops early waits this long for the VMs that it starts again.
const LONGEST_WAY_OUT: Duration = Duration::from_mins(3);

/// The record cannot be written, so nothing more may be done.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fatal(pub String);

/// Why an action was not done.
#[derive(Debug, thiserror::Error)]
pub enum Setback {
    /// The cause may pass, and the run tries again.
    #[error("{0}")]
    Passing(String),
    /// The run lacks the right to do it, so it stops.
    #[error("{0}")]
    Denied(String),
}

/// What a platform says of a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobState {
    /// It has never heard of it, and will not start it any more.
    Unknown,
    /// Nothing has been done to the VM yet.
    Queued,
    /// It is being carried out.
    Running,
    /// It is over, with the cause if it has failed.
    Ended(Option<String>),
}

/// The world outside. An error of a `String` is a cause that may pass, and the run tries again.
pub trait Site {
    /// The present time.
    fn now(&self) -> ReadTime;
    /// Whether the operator has asked the run to stop.
    fn is_interrupted(&self) -> bool;
    /// Lets some time pass.
    fn pause(&mut self, waits_for: &str);
    /// Stores an event for good, before it returns. `progress` has it already.
    fn record(&mut self, entry: &Entry, progress: &Progress) -> Result<(), Fatal>;
    /// Reads the whole fleet.
    fn read(&mut self) -> Result<Snapshot, String>;
    /// Does something that is quick, and harmless to repeat.
    fn act(&mut self, action: &Action) -> Result<(), Setback>;
    /// Starts a job, which goes on if this process dies. No job of one name starts twice.
    fn launch(&mut self, job: &Job, action: &Action) -> Result<(), String>;
    /// Asks about a job, which an earlier process may have launched.
    fn poll(&mut self, job: &Job, action: &Action) -> Result<JobState, String>;
    /// Withdraws a queued job.
    fn cancel(&mut self, job: &Job, action: &Action) -> Result<(), String>;
    /// Starts the command for a host, or tells the operator to maintain it.
    fn hand_over(&mut self, host: &str);
    /// How the work on a host has ended, once it has.
    fn take_back(&mut self, host: &str) -> Option<Result<(), String>>;
}

/// One run of a plan.
pub struct Run<'r, S> {
    plan: &'r Approved<'r>,
    catalog: &'r Catalog,
    consent: Consent,
    site: &'r mut S,
    progress: &'r mut Progress,
    /// The last read, until something has been done or time has passed.
    snapshot: Option<Snapshot>,
    /// For each job that this run has launched: the cause, should its platform not know it.
    refusals: BTreeMap<String, String>,
    /// The hosts that this run has handed over.
    handed: BTreeSet<String>,
    /// When the window last got further.
    last_progress: ReadTime,
}

/// How one turn of the loop ends: with nothing, or with what held it up.
type Turn = Result<Result<(), Hold>, Fatal>;

impl<'r, S: Site> Run<'r, S> {
    /// `progress` is what earlier runs have recorded.
    pub fn new(
        plan: &'r Approved<'r>,
        catalog: &'r Catalog,
        consent: Consent,
        site: &'r mut S,
        progress: &'r mut Progress,
    ) -> Self {
        Self {
            last_progress: site.now(),
            plan,
            catalog,
            consent,
            site,
            progress,
            snapshot: None,
            refusals: BTreeMap::new(),
            handed: BTreeSet::new(),
        }
    }

    /// Goes on until the window is over or the run has to stop. `opening` is recorded first.
    pub fn go(mut self, opening: Vec<Event>) -> Result<(), Fatal> {
        opening
            .into_iter()
            .try_for_each(|event| self.record(event))?;
        while !self.progress.is_finished() {
            let turn = match self.site.is_interrupted() {
                // A command that has just succeeded must not count as cut off.
                true => self
                    .poll_hosts()
                    .map(|_| Err(Hold::Stop("the operator interrupted it".to_owned())))?,
                false => self.turn()?,
            };
            match turn {
                Ok(()) => {}
                Err(Hold::Wait(cause)) if self.has_waited(self.consent.timeout) => {
                    let seconds = self.consent.timeout.as_secs();
                    return self.back_out(format!(
                        "nothing changed in {seconds} s (--timeout): {cause}"
                    ));
                }
                Err(Hold::Wait(cause)) => self.pause(&cause),
                Err(Hold::Stop(cause)) => return self.back_out(cause),
            }
        }
        Ok(())
    }

    fn has_waited(&self, time: Duration) -> bool {
        self.site.now().since(self.last_progress) >= time
    }

    fn pause(&mut self, cause: &str) {
        self.snapshot = None;
        self.site.pause(cause);
    }

    fn record(&mut self, event: Event) -> Result<(), Fatal> {
        let entry = Entry {
            at: self.site.now(),
            event,
        };
        // These can recur for ever, and must not keep a wait from its end.
        let recurs = matches!(
            entry.event,
            Event::Evicted { .. } | Event::Closed { .. } | Event::Marked { .. }
        );
        if !recurs {
            self.last_progress = entry.at;
        }
        self.progress.add(&entry);
        self.site.record(&entry, self.progress)
    }

    fn turn(&mut self) -> Turn {
        if let Err(hold) = self.poll_jobs(|_| true)? {
            return Ok(Err(hold));
        }
        let step = match self.poll_hosts()? {
            Ok(()) => self.decide(|it| Some(it.next())),
            Err(hold) => {
                let step = self
                    .progress
                    .has_returns_due()
                    .then(|| self.decide(|it| it.next_for_returns()));
                step.flatten().or(Some(Step::Hold(hold)))
            }
        };
        // A read takes long enough for an interruption to come meanwhile.
        step.filter(|_| !self.site.is_interrupted())
            .map_or(Ok(Ok(())), |step| self.take(step))
    }

    fn decide(&mut self, next: impl Fn(&Situation) -> Option<Step>) -> Option<Step> {
        let snapshot = match self.snapshot.take().map_or_else(|| self.site.read(), Ok) {
            Ok(snapshot) => &*self.snapshot.insert(snapshot),
            Err(cause) => {
                return Some(Step::Hold(Hold::Wait(format!(
                    "cannot read the fleet: {cause}"
                ))));
            }
        };
        next(&Situation {
            plan: self.plan,
            progress: self.progress,
            fleet: snapshot.fleet(self.plan, self.catalog),
            vms: &snapshot.workloads.vms,
            by_name: snapshot
                .workloads
                .vms
                .iter()
                .into_group_map_by(|vm| &*vm.name),
            consent: self.consent,
            now: self.site.now(),
        })
    }

    fn take(&mut self, step: Step) -> Turn {
        match step {
            Step::Hold(hold) => Ok(Err(hold)),
            Step::Do(work) => self.work(work),
            Step::HandOver(hosts) => {
                self.snapshot = None;
                let mut looks = hosts.iter().filter_map(|(look, _)| look.as_ref());
                if let Err(cause) = looks.try_for_each(|look| self.site.act(look)) {
                    return Ok(Err(Hold::Wait(format!(
                        "a host may not go down yet: {cause}"
                    ))));
                }
                for (_, event) in hosts {
                    if let Event::HandedOver { host, .. } = event.clone()
                        && !self.site.is_interrupted()
                    {
                        self.record(event)?;
                        self.site.hand_over(&host);
                        self.handed.insert(host);
                    }
                }
                Ok(Ok(()))
            }
        }
    }

    fn work(
        &mut self,
        Work {
            before,
            actions,
            jobs,
            after,
        }: Work,
    ) -> Turn {
        if !actions.is_empty() || !jobs.is_empty() {
            self.snapshot = None;
        }
        let is_repeated = |event: &Event| match event {
            Event::Marked { host, .. } => self
                .progress
                .hosts
                .get(host)
                .is_some_and(|it| it.marked.is_some()),
            _ => false,
        };
        // What is asked for again and again needs a pause, and a limit.
        let mut held = before
            .iter()
            .any(is_repeated)
            .then(|| "HA does not show its maintenance mode".to_owned());
        before
            .into_iter()
            .try_for_each(|event| self.record(event))?;
        let (mut has_failed, mut denial) = (false, None);
        for (action, event) in actions {
            match (self.site.act(&action), event) {
                (Ok(()), Some(event)) => {
                    held.get_or_insert_with(|| "the evicted pods are ending".to_owned());
                    self.record(event)?;
                }
                (Ok(()), None) => {}
                (Err(Setback::Passing(cause)), _) => (held, has_failed) = (Some(cause), true),
                (Err(Setback::Denied(cause)), _) => denial = Some(cause),
            }
        }
        if let Some(cause) = denial {
            return Ok(Err(Hold::Stop(cause)));
        }
        if !has_failed {
            for (job, action) in jobs {
                if job.task != Task::Start && self.site.is_interrupted() {
                    continue;
                }
                self.record(Event::Asked {
                    job: job.clone(),
                    action: action.clone(),
                })?;
                let refusal = self.site.launch(&job, &action).err();
                let cause = refusal.unwrap_or_else(|| "something has deleted its job".to_owned());
                self.refusals.insert(job.name, cause);
            }
            after.into_iter().try_for_each(|event| self.record(event))?;
        }
        Ok(held.map_or(Ok(()), |cause| Err(Hold::Wait(cause))))
    }

    /// Waits for the chosen jobs. The timeout of a move begins once it has taken far longer than estimated.
    fn poll_jobs(&mut self, is_chosen: fn(&Job) -> bool) -> Turn {
        let open = self
            .progress
            .jobs
            .values()
            .filter(|it| it.end.is_none() && is_chosen(&it.job));
        let mut running = Vec::new();
        for OpenJob {
            job,
            action,
            asked_at,
            ..
        } in Vec::from_iter(open.cloned())
        {
            let is_overdue =
                self.site.now().since(asked_at) >= LONGEST_QUEUE.min(self.consent.timeout / 2);
            let (has_begun, failure) = match self.site.poll(&job, &action) {
                Ok(JobState::Unknown) => (false, self.refusals.remove(&job.name)),
                Ok(JobState::Ended(failure)) => (true, failure),
                Ok(JobState::Queued)
                    if is_overdue
                        && job.task == Task::Migrate
                        && self.site.cancel(&job, &action).is_ok() =>
                {
                    (
                        true,
                        Some("it did not begin in time, and was withdrawn".to_owned()),
                    )
                }
                Ok(state) => {
                    let expected = Duration::from_secs(job.seconds.saturating_mul(SLOWEST_MOVE));
                    if state == JobState::Running && self.site.now().since(asked_at) < expected {
                        self.last_progress = self.site.now();
                    }
                    running.push(job.to_string());
                    continue;
                }
                Err(cause) => {
                    running.push(format!("{job} ({cause})"));
                    continue;
                }
            };
            self.snapshot = None;
            self.record(Event::Ended {
                name: job.name,
                has_begun,
                failure,
            })?;
        }
        let wait = || Hold::Wait(format!("still under way: {}", some_of(&running, 2)));
        Ok(if running.is_empty() {
            Ok(())
        } else {
            Err(wait())
        })
    }

    /// Waits for the command or the operator, for as long as that takes.
    fn poll_hosts(&mut self) -> Turn {
        let (mut busy, mut stop) = (Vec::new(), None);
        let stages = self
            .progress
            .hosts
            .iter()
            .map(|(host, it)| (host.clone(), it.stage));
        for (host, stage) in Vec::from_iter(stages) {
            let choice = format!(
                "run again with --repeat {host} to run it again, or with --done {host} if the host has been maintained"
            );
            match stage {
                HostStage::CommandFailed => {
                    stop = Some(format!("the command for {host} has failed; {choice}"))
                }
                HostStage::WithCommand if !self.handed.contains(&host) => {
                    stop = Some(format!(
                        "the command for {host} was cut off, or still runs; once it has ended, {choice}"
                    ));
                }
                HostStage::WithOperator if self.consent.has_command => {
                    stop = Some(format!("the operator has {host}; {choice}"));
                }
                HostStage::WithOperator | HostStage::WithCommand => {
                    match self.site.take_back(&host) {
                        None => busy.push(host),
                        Some(Ok(())) => {
                            self.snapshot = None;
                            self.record(Event::Maintained { host })?;
                        }
                        Some(Err(cause)) if stage == HostStage::WithOperator => stop = Some(cause),
                        Some(Err(cause)) => {
                            stop = Some(format!(
                                "the command for {host} has failed: {cause}; {choice}"
                            ));
                            self.record(Event::CommandFailed { host, cause })?;
                        }
                    }
                }
                HostStage::Waiting | HostStage::Maintained | HostStage::Back => {}
            }
        }
        if busy.is_empty() {
            return Ok(stop.map_or(Ok(()), |cause| Err(Hold::Stop(cause))));
        }
        self.last_progress = self.site.now();
        Ok(Err(Hold::Wait(format!(
            "{} in maintenance",
            busy.join(", ")
        ))))
    }

    /// Reopens the hosts that nobody has touched, and starts the VMs that were stopped for them.
    /// Migrations go on by themselves.
    fn back_out(mut self, cause: String) -> Result<(), Fatal> {
        self.record(Event::Halted { cause })?;
        let is_untouched = |host: &str| {
            self.progress.stage(host) == HostStage::Waiting && !self.progress.is_in_doubt(host)
        };
        if let Some(step) = self.progress.reopening(is_untouched) {
            // What cannot be undone now stays in the record, and in the description of the state.
            let _ = self.take(step)?;
        }
        let is_off_in_vain = |progress: &Progress| {
            let mut stops = progress.owed.values();
            stops.any(|it| {
                it.to.is_some()
                    || progress
                        .hosts
                        .get(&it.from)
                        .is_none_or(|host| host.closed.is_none())
            })
        };
        let began = self.site.now();
        while is_off_in_vain(self.progress)
            && self.site.now().since(began) < LONGEST_WAY_OUT.min(self.consent.timeout)
        {
            let polled = self.poll_jobs(|job| !matches!(job.task, Task::Migrate | Task::Return))?;
            let turn = match (self.decide(|it| it.next_on_the_way_out()), polled) {
                (Some(step), _) => self.take(step)?,
                (None, Ok(())) => break,
                (None, hold) => hold,
            };
            match turn {
                Ok(()) => {}
                Err(Hold::Wait(cause)) => self.pause(&cause),
                Err(Hold::Stop(_)) => break,
            }
        }
        Ok(())
    }
}
