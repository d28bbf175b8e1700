//! The real world of a run: the clock, the record, the terminal and the operator's command.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{stderr, stdin};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use hostcap_compute::analysis::Action;
use hostcap_compute::analysis::maintain::{
    Approved, Entry, Event, Fatal, Job, JobState, Progress, Setback, Site, Snapshot,
};
use hostcap_compute::host::ReadTime;
use hostcap_controller::runtime::Shutdown;

use super::platform::Platform;
use super::text;
use crate::output;
use crate::saved_plan::OpenRecord;

/// A pause grows with its wait, between these.
const PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(5)];
/// A wait is shown once it has lasted this long, and again at the second interval.
const NOTICES: [Duration; 2] = [Duration::from_secs(5), Duration::from_mins(5)];

pub(super) struct LiveSite<'s> {
    pub(super) platform: Platform,
    plan: &'s Approved<'s>,
    record: OpenRecord,
    interruption: Shutdown,
    command: Option<&'s str>,
    commands: BTreeMap<String, std::io::Result<Child>>,
    operator: Operator,
    last_event: Instant,
    /// The wait that was shown last, and when.
    notice: Option<(String, Instant)>,
}

/// The person who maintains hosts by hand. A stray Enter must not let VMs back, so a name is typed.
#[derive(Default)]
struct Operator {
    lines: Option<Receiver<String>>,
    asked: BTreeSet<String>,
    done: BTreeSet<String>,
}

impl<'s> LiveSite<'s> {
    pub(super) fn new(
        plan: &'s Approved<'s>,
        platform: Platform,
        record: OpenRecord,
        command: Option<&'s str>,
    ) -> Result<Self> {
        let (interruption, second_signal) = platform
            .runtime
            .block_on(async { Shutdown::on_signals() })?;
        platform.runtime.spawn(async {
            second_signal.await;
            output::note(
                "stopped at once by a second signal; --status shows the state that this left",
            );
            std::process::exit(1);
        });
        Ok(Self {
            platform,
            plan,
            record,
            interruption,
            command,
            commands: BTreeMap::new(),
            operator: Operator::default(),
            last_event: Instant::now(),
            notice: None,
        })
    }

    /// Records a run's first event.
    pub(super) fn begin(&mut self, event: Event, progress: &mut Progress) -> Result<(), Fatal> {
        let entry = Entry {
            at: self.now(),
            event,
        };
        progress.add(&entry);
        self.record(&entry, progress)
    }
}

impl Site for LiveSite<'_> {
    fn now(&self) -> ReadTime {
        SystemTime::now().into()
    }

    fn is_interrupted(&self) -> bool {
        self.interruption.is_requested()
    }

    fn pause(&mut self, waits_for: &str) {
        let waited = self.last_event.elapsed();
        let is_known = |(shown, at): &(String, Instant)| {
            at.elapsed() < NOTICES[usize::from(shown == waits_for)]
        };
        if waited >= NOTICES[0] && !self.notice.as_ref().is_some_and(is_known) {
            output::tell_line(format_args!("{}  Waiting: {waits_for}", self.now()));
            self.notice = Some((waits_for.to_owned(), Instant::now()));
        }
        let pause = (waited / 4).clamp(PAUSES[0], PAUSES[1]);
        if self.is_interrupted() {
            return thread::sleep(pause);
        }
        let sleep = async { tokio::time::sleep(pause).await };
        self.platform
            .runtime
            .block_on(self.interruption.unless_requested(sleep));
    }

    fn record(&mut self, entry: &Entry, progress: &Progress) -> Result<(), Fatal> {
        self.record
            .add(entry)
            .map_err(|cause| Fatal(format!("{cause:#}")))?;
        self.last_event = Instant::now();
        if entry.event.is_notable() {
            output::tell_line(text::progress_line(entry, || progress.status(self.plan)));
        }
        Ok(())
    }

    fn read(&mut self) -> Result<Snapshot, String> {
        self.platform.read().map_err(|cause| format!("{cause:#}"))
    }

    fn act(&mut self, action: &Action) -> Result<(), Setback> {
        self.platform.act(action)
    }

    fn launch(&mut self, job: &Job, action: &Action) -> Result<(), String> {
        self.platform.launch(&job.name, action)
    }

    fn poll(&mut self, job: &Job, action: &Action) -> Result<JobState, String> {
        self.platform.poll(&job.name, action)
    }

    fn cancel(&mut self, job: &Job, action: &Action) -> Result<(), String> {
        self.platform.cancel(&job.name, action)
    }

    /// The commands of a wave run together, so none gets the terminal's input.
    fn hand_over(&mut self, host: &str) {
        if let Some(command) = self.command {
            let mut shell = Command::new("sh");
            shell.args(["-c", command]).env("HOSTCAP_HOST", host);
            self.commands.insert(
                host.to_owned(),
                shell.stdin(Stdio::null()).stdout(stderr()).spawn(),
            );
        }
    }

    fn take_back(&mut self, host: &str) -> Option<Result<(), String>> {
        let ended = match self.commands.get_mut(host) {
            None => return self.operator.has_maintained(host),
            Some(Ok(child)) => child.try_wait().transpose()?.map_err(|it| it.to_string()),
            Some(Err(error)) => Err(format!("cannot run sh: {error}")),
        };
        Some(ended.and_then(|status| {
            status
                .success()
                .then_some(())
                .ok_or_else(|| format!("it ended with {status}"))
        }))
    }
}

impl Operator {
    fn has_maintained(&mut self, host: &str) -> Option<Result<(), String>> {
        if self.asked.insert(host.to_owned()) {
            output::tell_line(format_args!(
                "Maintain {host} now. When that is done, type its name and press Enter."
            ));
        }
        let lines = self.lines.get_or_insert_with(|| {
            let (sender, lines) = mpsc::channel();
            thread::spawn(move || {
                stdin()
                    .lines()
                    .map_while(Result::ok)
                    .try_for_each(|line| sender.send(line))
            });
            lines
        });
        while !self.done.remove(host) {
            match lines.try_recv() {
                Ok(line) => self
                    .done
                    .extend(line.split([' ', ',']).map(|it| it.trim().to_owned())),
                Err(TryRecvError::Empty) => return None,
                Err(TryRecvError::Disconnected) => {
                    return Some(Err(format!(
                        "{host} is empty; maintain it, and then run again with --done {host}"
                    )));
                }
            }
        }
        Some(Ok(()))
    }
}
