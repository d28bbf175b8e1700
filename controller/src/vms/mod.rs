//! The VM watch, which keeps saying whether each running VM can migrate, each node be drained,
//! and the VMs of a failed node start again.
//!
//! ```text
//! instances, pods, volumes… ─▶ Stores ─┐                         ┌─▶ gauges
//!                                      ├─▶ Snapshot ─▶ Report ───┤
//! Nodes ─────────────────────▶ Cache ──┘    (the judge)          └─▶ Events
//! ```
//!
//! Only the leader runs it, so a follower spends no memory on it.

pub mod gauges;
mod metrics;
mod report;
mod snapshot;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::fleet::Assumed;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use self::metrics::{Shown, VmMetrics};
use self::report::Report;
use self::snapshot::{Sight, Stores};
use crate::cache::Cache;
use crate::client::Client;
use crate::events::Recorder;
use crate::runtime::{Leadership, Metrics};

/// A change waits this long for those that come with it, such as an instance's pod.
const DEBOUNCE: Duration = Duration::from_millis(100);
/// A report outlives a broken watch by this much, so that a reconnection resets no alert. It
/// takes up to 18 s to notice a silent one, and no gauge may be 30 s old.
const GRACE: Duration = Duration::from_secs(10);
/// A report is withdrawn if a change has waited this long for its verdicts.
const LONGEST_LAG: Duration = Duration::from_secs(25);
/// Rests are cut short so that a change reaches the gauges within this time.
const INTENDED_LAG: Duration = Duration::from_secs(4);
/// After a pass, the watch rests for this many times its duration.
const REST: u32 = 2;
/// Pods come and go all the time in a large cluster, so their changes alone get a longer rest.
const REST_FOR_PODS: u32 = 20;

/// The settings of the VM watch.
#[derive(Clone, Debug)]
pub struct VmWatch {
    /// Serve a series for each VM, besides the totals.
    pub per_vm_metrics: bool,
    /// What the user vouches for, where nothing shows it.
    pub assumed: BTreeSet<Assumed>,
}

/// The changes that no pass has begun to judge.
#[derive(Clone, Copy, Default)]
struct Backlog {
    /// When a report without them has to be withdrawn; `None` if there are none.
    due: Option<Instant>,
    /// Not all of them are changes of pods.
    is_urgent: bool,
}

pub(crate) struct Watcher {
    client: Client,
    cache: Cache,
    catalog: &'static Catalog,
    assumed: BTreeSet<Assumed>,
    /// This replica's name in Events.
    instance: String,
    metrics: VmMetrics,
}

impl Watcher {
    pub(crate) fn new(
        settings: &VmWatch,
        client: Client,
        cache: Cache,
        catalog: &'static Catalog,
        instance: &str,
        metrics: &Metrics,
    ) -> Self {
        cache.set_capacities(None);
        Self {
            client,
            cache,
            catalog,
            assumed: settings.assumed.clone(),
            instance: instance.to_owned(),
            metrics: VmMetrics::new(metrics, settings.per_vm_metrics),
        }
    }

    /// Watches whenever this replica leads.
    pub(crate) async fn run(&self, leadership: &Leadership) -> Infallible {
        loop {
            leadership.acquired().await;
            self.metrics.show(Shown::NoReport);
            let (stores, events) = (Stores::new(), Recorder::new(&self.instance));
            let backlog = watch::Sender::default();
            let fenced = self.client.fenced(leadership.clone());
            tokio::select! {
                () = leadership.lost() => {
                    self.metrics.show(Shown::Nothing);
                    self.cache.set_capacities(None);
                }
                never = self.withdraw_capacities() => return never,
                never = stores.keep(&self.client, &self.metrics) => return never,
                never = self.note_changes(&stores, &backlog) => return never,
                never = self.keep_report(&stores, &backlog, &events) => return never,
                never = events.run(&fenced) => return never,
            }
        }
    }

    /// Takes the capacities out of the classes' statuses when the gauges have been withdrawn.
    async fn withdraw_capacities(&self) -> Infallible {
        // The first report takes a while, and the last leader's stands until then.
        sleep(LONGEST_LAG).await;
        loop {
            if !self.metrics.has_report() {
                self.cache.set_capacities(Some(BTreeMap::new()));
            }
            sleep(INTENDED_LAG).await;
        }
    }

    /// Gives the shown report an end at each change, however long the passes take.
    async fn note_changes(&self, stores: &Stores, backlog: &watch::Sender<Backlog>) -> Infallible {
        let mut nodes = self.cache.node_changes();
        let (mut objects, mut pods) = (stores.changed.subscribe(), stores.pods_changed.subscribe());
        let (mut classes, mut is_urgent) = (self.cache.class_changes(), true);
        loop {
            let patience = match stores.sight() {
                Sight::Blind => Duration::ZERO,
                Sight::Current if *nodes.borrow() => LONGEST_LAG,
                Sight::Current | Sight::Interrupted => GRACE,
            };
            let due = Instant::now() + patience;
            self.metrics.withdraw_by(due);
            backlog.send_modify(|backlog| {
                backlog.due = Some(backlog.due.map_or(due, |sooner| sooner.min(due)));
                backlog.is_urgent |= is_urgent;
            });
            // No wait can fail: the cache and the stores hold the senders.
            is_urgent = tokio::select! {
                _ = nodes.changed() => true,
                _ = objects.changed() => true,
                _ = classes.changed() => true,
                _ = pods.changed() => false,
            };
        }
    }

    async fn keep_report(
        &self,
        stores: &Stores,
        backlog: &watch::Sender<Backlog>,
        events: &Recorder,
    ) -> Infallible {
        let until = async |is_met: fn(&Backlog) -> bool| {
            drop(backlog.subscribe().wait_for(is_met).await);
        };
        let mut last = Arc::new(Report::default());
        let mut pods_rest_until = Instant::now();
        loop {
            tokio::select! {
                () = until(|backlog| backlog.is_urgent) => {}
                () = async {
                    sleep_until(pods_rest_until).await;
                    until(|backlog| backlog.due.is_some()).await;
                } => {}
            }
            sleep(DEBOUNCE).await;
            backlog.send_replace(Backlog::default());
            let began = Instant::now();
            let Some(report) = self.pass(stores).await else {
                continue;
            };
            report.changes_since(&last).for_each(|e| events.record(e));
            self.cache.set_capacities(Some(report.classes.clone()));
            last = Arc::new(report);
            let due = backlog.borrow().due;
            self.metrics.show(Shown::Report(last.clone(), due));
            let took = began.elapsed();
            self.metrics.pass_duration.observe(took.as_secs_f64());
            pods_rest_until = Instant::now() + rest(took, REST_FOR_PODS);
            sleep(rest(took, REST)).await;
        }
    }

    /// Judges the cluster as it is now; `None` if some of it cannot be seen.
    async fn pass(&self, stores: &Stores) -> Option<Report> {
        if !*self.cache.node_changes().borrow() {
            return None;
        }
        let snapshot = stores.snapshot(&self.cache)?;
        let (catalog, assumed) = (self.catalog, self.assumed.clone());
        // On a thread of its own, a long pass holds up neither the Lease nor the webhooks.
        let judged =
            tokio::task::spawn_blocking(move || Report::of(&snapshot, catalog, &assumed)).await;
        let report = judged.inspect_err(|cause| tracing::error!(%cause, "cannot judge the VMs"));
        let report = report.ok()?;
        self.metrics.shapes_judged.inc_by(report.shapes as u64);
        Some(report)
    }
}

/// How long to rest after a pass. A change that just misses one waits for it, the rest and the next
/// pass. However slow the passes are, they leave a fifth of the time to the rest of the controller.
fn rest(took: Duration, factor: u32) -> Duration {
    let longest = INTENDED_LAG.saturating_sub(2 * took).max(took / 4);
    longest.min(took * factor)
}
