//! The agent's loop: probe on an interval, watch the Node, and mend its labels.

use std::fmt::Display;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use hostcap_compute::labels::upkeep::{Change, Findings};
use hostcap_compute::prose::some_of;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tracing::{error, info, warn};

use super::{Agent, Error, Pass};
use crate::client::{self, Backoff};
use crate::process::{AgentMetrics, Gate};

/// The pause after a write grows to this while another writer keeps undoing it.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The latest findings, from a thread of their own: a probe that hangs holds up nothing else.
pub struct Probes(watch::Receiver<Findings>);

impl Probes {
    pub fn start<E: Display>(
        first: Findings,
        interval: Duration,
        metrics: AgentMetrics,
        mut probe: impl FnMut() -> Result<Findings, E> + Send + 'static,
    ) -> Result<Self, Error> {
        let mut said = Said::default();
        report(Ok(&first), &metrics, &mut said);
        let (sender, receiver) = watch::channel(first);
        let work = move || {
            while !sender.is_closed() {
                std::thread::sleep(interval);
                let result = probe().map_err(|error| format!("{error:#}"));
                report(result.as_ref(), &metrics, &mut said);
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

fn report(result: Result<&Findings, &String>, metrics: &AgentMetrics, said: &mut Said) {
    match result {
        Ok(findings) if findings.failures().is_empty() => metrics.probe_succeeded(),
        _ => metrics.probe_failed(),
    }
    let failed = |cause| {
        vec![format!(
            "the probe failed, so the labels stay as they are: {cause}"
        )]
    };
    said.warn(result.map_or_else(failed, Findings::warnings));
}

/// The warnings of last time, so that one that lasts is logged once.
#[derive(Default)]
struct Said(Vec<String>);

impl Said {
    fn warn(&mut self, warnings: Vec<String>) {
        for warning in warnings.iter().filter(|warning| !self.0.contains(warning)) {
            warn!("{warning}");
        }
        self.0 = warnings;
    }
}

impl Agent {
    /// Runs until it is dropped, which is safe at any moment. It returns only if the first pass
    /// fails in a way that waiting cannot mend. `ready` is open while the labels are true.
    pub async fn keep(
        &self,
        Probes(mut probes): Probes,
        metrics: &AgentMetrics,
        ready: &Gate,
    ) -> Error {
        let mut events = pin!(self.node.watch());
        let mut seen = None;
        let mut said = Said::default();
        let mut backoff = Backoff::new(Duration::from_millis(200), LONGEST_PAUSE);
        // When the next pass is due, if one is, and the earliest that any may start.
        let mut due = Some(Instant::now());
        let mut not_before = Instant::now();
        let mut is_first = true;
        loop {
            tokio::select! {
                biased;
                () = sleep_until(due.unwrap_or(not_before)), if due.is_some() => {
                    let findings = probes.borrow().clone();
                    let result = self.label(&findings).await;
                    due = None;
                    match result {
                        Ok(pass) => {
                            ready.open();
                            said.warn(pass.warnings());
                            if not_before.elapsed() > LONGEST_PAUSE / 2 {
                                backoff.reset();
                            }
                            if pass.wrote {
                                metrics.labels_written();
                                self.log(&pass);
                                not_before = Instant::now() + backoff.pause();
                            }
                        }
                        Err(error) if is_first && !may_pass(&error) => return error,
                        Err(error) => {
                            ready.close();
                            let cause = cause_of(&error);
                            let other = client::Error::Other(String::new());
                            metrics.labelling_failed(cause.unwrap_or(&other));
                            let message = vec![error.to_string()];
                            if said.0 != message {
                                error!(node = self.node.name(), "cannot label the Node: {error}");
                                said.0 = message;
                            }
                            not_before = Instant::now() + backoff.after(cause.unwrap_or(&other));
                            // The others wait for the Node or the probe to change.
                            if cause.is_some() || matches!(error, Error::Contended(_)) {
                                due = Some(not_before);
                            }
                        }
                    }
                    is_first = false;
                    continue;
                }
                Some(event) = events.next() => match event {
                    Ok(node) if node == seen => continue,
                    Ok(node) => seen = node,
                    Err(error) => {
                        metrics.labelling_failed(&error);
                        said.warn(vec![format!("cannot watch the Node: {error}")]);
                        // Without the watch, the next probe has to look for itself.
                        seen = None;
                        continue;
                    }
                },
                Ok(()) = probes.changed() => {}
            }
            let plan = seen
                .as_ref()
                .map(|node| (node, self.plan(node, Some(&probes.borrow()))));
            let is_met = matches!(plan, Some((node, Ok(plan))) if plan.is_met_by(node));
            // After a failure only a pass can tell that all is well again.
            if !is_met || !ready.is_open() {
                due = Some(not_before);
            }
        }
    }

    fn log(&self, pass: &Pass) {
        let labels = |wanted: fn(&Change) -> bool| {
            let changes = pass.changes.iter().filter(|change| wanted(change));
            some_of(changes.map(|change| &change.label), 5)
        };
        info!(
            node = self.node.name(),
            added = labels(|change| change.from.is_none()),
            changed = labels(|change| change.from.is_some() && change.to.is_some()),
            removed = labels(|change| change.to.is_none()),
            "labelled the Node"
        );
    }
}

fn cause_of(error: &Error) -> Option<&client::Error> {
    match error {
        Error::Client(cause) | Error::VmsUnknown(cause) => Some(cause),
        _ => None,
    }
}

/// Whether a first pass that failed so is worth waiting out. A server that cannot be reached at
/// all is more likely a wrong address, which deserves an exit.
fn may_pass(error: &Error) -> bool {
    match cause_of(error) {
        Some(client::Error::Unreachable { .. }) => false,
        Some(cause) => cause.is_transient(),
        None => matches!(error, Error::InUse(_) | Error::Contended(_)),
    }
}
