//! The class controller, which keeps every VirtualMachineClass's status true.
//!
//! ```text
//! Nodes ────┐         ┌─▶ Cache ──────────────┬─▶ webhooks
//!           ├─ feeds ─┤                       ▼
//! classes ──┘         └─▶ Agenda ─▶ writer ─▶ reconcile ─▶ finalizer, record, status, events
//! VMs (during a deletion) ──▲
//! ```
//!
//! Every replica runs the feeds. Only the leader runs the writer.

mod agenda;
mod cache;
mod events;
mod feeds;
mod reconcile;
mod users;
mod writer;
mod writes;

use std::convert::Infallible;
use std::time::Duration;

use agenda::Agenda;
pub(crate) use cache::Cache;
use hostcap_compute::catalog::Catalog;
use k8s_openapi::jiff::Timestamp;
use tokio::sync::{Notify, watch};

use crate::client::Client;
use crate::process::{ControllerMetrics, Gate, Leadership, Shutdown};

pub(crate) struct Settings {
    pub(crate) catalog: &'static Catalog,
    /// How long a discovery's result must hold before it is frozen.
    pub(crate) settle: Duration,
    /// This replica's name in events.
    pub(crate) instance: String,
}

pub(crate) struct Controller {
    client: Client,
    cache: Cache,
    settings: Settings,
    metrics: ControllerMetrics,
    agenda: Agenda,
    relist_nodes: Notify,
    has_terminating_class: watch::Sender<bool>,
}

impl Controller {
    pub(crate) fn new(
        client: Client,
        cache: Cache,
        settings: Settings,
        metrics: ControllerMetrics,
    ) -> Self {
        Self {
            client,
            cache,
            settings,
            metrics,
            agenda: Agenda::default(),
            relist_nodes: Notify::new(),
            has_terminating_class: watch::Sender::new(false),
        }
    }

    /// Keeps the cache current, and opens `complete` once it has been filled.
    pub(crate) async fn keep_cache(&self, complete: Gate) -> Infallible {
        feeds::run(self, &complete).await
    }

    /// Writes whenever this replica leads. After a shutdown, it finishes the writes in hand.
    pub(crate) async fn keep_statuses(&self, leadership: &Leadership, shutdown: &Shutdown) {
        while let Some(()) = shutdown.unless_requested(leadership.acquired()).await {
            let client = self.client.fenced(leadership.clone());
            tokio::select! {
                () = leadership.lost() => {}
                () = writer::run(self, &client, shutdown) => return,
                never = users::follow_during_deletions(self) => match never {},
            }
        }
    }
}

/// The present time, as a condition writes it.
pub fn now() -> String {
    format!("{:.0}", Timestamp::now())
}
