//! The class controller, which keeps every VirtualMachineClass's status true.
//!
//! ```text
//! Nodes ────┐           ┌─▶ Cache ─────────────────┬─▶ webhooks
//!           ├─ watches ─┤                          ▼
//! classes ──┘           └─▶ WorkQueue ─▶ worker ─▶ reconcile ─▶ finalizer, record, status, Events
//! VMs (during a deletion) ────▲
//! ```
//!
//! Every replica runs the watches. Only the leader runs the worker.

mod capacity;
mod freeze;
mod metrics;
mod patches;
mod queue;
mod reconcile;
#[cfg(test)]
mod tests;
mod users;
mod watches;
mod worker;

use std::time::Duration;

use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::k8s::node::Node;
use hostcap_compute::platform::ObjectKind;
use k8s_openapi::jiff::Timestamp;
use tokio::sync::watch;

use self::metrics::ControllerMetrics;
use self::queue::WorkQueue;
pub(crate) use self::watches::keep_cache;
use crate::cache::Cache;
use crate::client::Client;
use crate::read::{self, Store};
use crate::runtime::{Leadership, Metrics, Shutdown};

pub(crate) struct Settings {
    pub(crate) catalog: &'static Catalog,
    /// How long a discovery's result must hold before it is frozen.
    pub(crate) settle: Duration,
    /// This replica's name in events.
    pub(crate) instance: String,
    /// Without this only the Nodes are cached, for the VM watch.
    pub(crate) keeps_classes: bool,
}

pub(crate) struct Controller {
    client: Client,
    cache: Cache,
    settings: Settings,
    metrics: ControllerMetrics,
    queue: WorkQueue,
    nodes: Store<Node>,
    has_terminating_class: watch::Sender<bool>,
}

impl Controller {
    pub(crate) fn new(client: Client, cache: Cache, settings: Settings, metrics: &Metrics) -> Self {
        Self {
            client,
            cache,
            settings,
            metrics: ControllerMetrics::new(metrics),
            queue: WorkQueue::default(),
            nodes: Store::new(ObjectKind::Node, |_, json, interner| {
                read::node::decode(json, interner)
            }),
            has_terminating_class: watch::Sender::new(false),
        }
    }

    /// Writes whenever this replica leads. After a shutdown, it finishes the writes in hand.
    pub(crate) async fn keep_statuses(&self, leadership: &Leadership, shutdown: &Shutdown) {
        while let Some(()) = shutdown.unless_requested(leadership.acquired()).await {
            let client = self.client.fenced(leadership.clone());
            tokio::select! {
                () = leadership.lost() => {}
                () = worker::run(self, &client, shutdown) => return,
                never = capacity::follow(self) => match never {},
                never = users::follow_during_deletions(self) => match never {},
            }
        }
    }
}

/// The present time, as a condition writes it.
pub fn now() -> String {
    format!("{:.0}", Timestamp::now())
}
