//! The agent's loop: probe on an interval, watch the Node, and correct its labels.

use std::fmt::Display;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use hostcap_compute::host::labels::reconcile::{Findings, LabelChange};
use hostcap_compute::text::some_of;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tracing::{error, info, warn};

use super::{Agent, AgentMetrics, Error, Pass};
use crate::client::{self, Backoff};
use crate::runtime::metrics::count_error;
use crate::runtime::{Gate, lock};

/// The pause after a write grows to this while another writer keeps undoing it.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The latest findings, from a thread of their own: a probe that hangs holds up nothing else.
pub struct Probes(watch::Receiver<Findings>);

impl Probes {
    /// Starts a thread that calls `probe` every `interval`. `first` stands until then.
    pub fn start<E: Display>(
        first: Findings,
        interval: Duration,
        metrics: AgentMetrics,
        mut probe: impl FnMut() -> Result<Findings, E> + Send + 'static,
    ) -> Result<Self, Error> {
        let mut warnings = WarningLog::default();
        report(Ok(&first), &metrics, &mut warnings);
        let (sender, receiver) = watch::channel(first);
        let work = move || {
            while !sender.is_closed() {
                std::thread::sleep(interval);
                let result = probe().map_err(|error| format!("{error:#}"));
                report(result.as_ref(), &metrics, &mut warnings);
                // Sent even if unchanged, which retries whatever was waiting for VMs to leave.
                sender.send_modify(|latest| match result {
                    Ok(new) if new.failures().is_empty() || !latest.failures().is_empty() => {
                        *latest = new
                    }
                    _ => {}
                });
            }
        };
        let thread = std::thread::Builder::new().name("probe".into());
        thread.spawn(work).map_err(Error::Thread)?;
        Ok(Self(receiver))
    }
}

fn report(result: Result<&Findings, &String>, metrics: &AgentMetrics, warnings: &mut WarningLog) {
    if result.is_ok_and(|findings| findings.failures().is_empty()) {
        *lock(&metrics.probed) = std::time::Instant::now();
    } else {
        metrics.probe_failures.inc();
    }
    let failed = |cause| format!("the probe failed, so the labels stay as they are: {cause}");
    warnings.warn(result.map_or_else(|cause| vec![failed(cause)], Findings::warnings));
}

/// Remembers the last warnings, so that one that lasts is logged once.
#[derive(Default)]
struct WarningLog(Vec<String>);

impl WarningLog {
    fn warn(&mut self, warnings: Vec<String>) {
        for warning in warnings.iter().filter(|warning| !self.0.contains(warning)) {
            warn!("{warning}");
        }
        self.0 = warnings;
    }
}

/// The outcome of the latest passes, which sets readiness and the pause before the next.
struct PassHistory<'a> {
    metrics: &'a AgentMetrics,
    ready: &'a Gate,
    warnings: WarningLog,
    backoff: Backoff,
    /// The earliest that the next pass may start.
    not_before: Instant,
    /// The error of the last pass.
    failure: Option<String>,
}

impl PassHistory<'_> {
    fn succeeded(&mut self, pass: &Pass) {
        self.ready.open();
        if self.failure.take().is_some() {
            info!("the Node's labels are true again");
        }
        self.warnings.warn(pass.warnings());
        if self.not_before.elapsed() > LONGEST_PAUSE / 2 {
            self.backoff.reset();
        }
        if pass.wrote {
            self.metrics.label_writes.inc();
            log(pass);
            self.not_before = Instant::now() + self.backoff.pause();
        }
    }

    fn failed(&mut self, error: &Error) {
        self.ready.close();
        let message = error.to_string();
        if self.failure.as_ref() != Some(&message) {
            error!("cannot label the Node: {message}");
        }
        let other = client::Error::Other(message.clone());
        let cause = cause_of(error).unwrap_or(&other);
        count_error(&self.metrics.label_errors, cause);
        self.not_before = Instant::now() + self.backoff.after(cause);
        self.failure = Some(message);
    }
}

impl Agent {
    /// Runs until it is dropped, which is safe at any moment. It returns only if the first pass
    /// fails in a way that waiting cannot fix. `ready` is open while the labels are true.
    pub async fn keep(
        &self,
        Probes(mut probes): Probes,
        metrics: &AgentMetrics,
        ready: &Gate,
    ) -> Error {
        let mut history = PassHistory {
            metrics,
            ready,
            warnings: WarningLog::default(),
            backoff: Backoff::new(Duration::from_millis(200), LONGEST_PAUSE),
            not_before: Instant::now(),
            failure: None,
        };
        let mut events = pin!(self.watch());
        let mut watch_errors = WarningLog::default();
        let mut watched = None;
        let (mut is_due, mut is_first) = (true, true);
        loop {
            tokio::select! {
                biased;
                () = sleep_until(history.not_before), if is_due => {
                    let findings = probes.borrow().clone();
                    is_due = false;
                    match self.label(&findings).await {
                        Ok(pass) => history.succeeded(&pass),
                        Err(error) if is_first && !is_worth_retrying(&error) => return error,
                        Err(error) => {
                            history.failed(&error);
                            // Other failures wait for the Node to change, or for the next probe.
                            is_due = cause_of(&error).is_some() || matches!(error, Error::Contended(_));
                        }
                    }
                    is_first = false;
                    continue;
                }
                Some(event) = events.next() => match event {
                    Ok(node) => {
                        watch_errors = WarningLog::default();
                        watched = node;
                    }
                    // The watch has expired, as a quiet one does, and starts again by itself.
                    Err(error) if error.code() == Some(410) => continue,
                    Err(error) => {
                        count_error(&metrics.label_errors, &error);
                        watch_errors.warn(vec![format!("cannot watch the Node: {error}")]);
                        watched = None;
                        continue;
                    }
                },
                Ok(()) = probes.changed() => {}
            }
            let is_met = |node| {
                self.plan(node, Some(&probes.borrow()))
                    .is_ok_and(|plan| plan.is_met_by(node))
            };
            is_due |= history.failure.is_some() || !watched.as_ref().is_some_and(is_met);
        }
    }
}

fn log(pass: &Pass) {
    let labels = |wanted: fn(&LabelChange) -> bool| {
        let changes = pass.changes.iter().filter(|change| wanted(change));
        Some(some_of(changes.map(|change| &change.label), 5)).filter(|list| !list.is_empty())
    };
    info!(
        added = labels(|change| change.from.is_none()),
        changed = labels(|change| change.from.is_some() && change.to.is_some()),
        removed = labels(|change| change.to.is_none()),
        "labelled the Node"
    );
}

fn cause_of(error: &Error) -> Option<&client::Error> {
    match error {
        Error::Client(cause) | Error::VmsUnknown(cause) => Some(cause),
        _ => None,
    }
}

/// Whether a first pass that failed so is worth waiting out. A server that cannot be reached at
/// all is more likely a wrong address, which deserves an exit.
fn is_worth_retrying(error: &Error) -> bool {
    match cause_of(error) {
        Some(client::Error::Unreachable { .. }) => false,
        Some(cause) => cause.is_transient(),
        None => matches!(error, Error::InUse(_) | Error::Contended(_)),
    }
}
