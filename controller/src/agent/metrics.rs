//! The agent's metrics.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use prometheus_client::metrics::counter::Counter;

use crate::runtime::lock;
use crate::runtime::metrics::{ErrorCounts, Metrics};

/// The metrics of probes and label writes. Clones share them.
#[derive(Clone, Debug)]
pub struct AgentMetrics {
    pub(super) probed: Arc<Mutex<Instant>>,
    pub(super) probe_failures: Counter,
    pub(super) label_writes: Counter,
    pub(super) label_errors: ErrorCounts,
}

impl AgentMetrics {
    /// Registers the agent's metrics.
    pub fn new(metrics: &Metrics) -> Self {
        let probed = Arc::new(Mutex::new(Instant::now()));
        let shared = probed.clone();
        metrics.add_reading(
            "probe_age_seconds",
            "Time since the last good probe, or since the start if there was none",
            move || lock(&shared).elapsed().as_secs_f64(),
        );
        Self {
            probed,
            probe_failures: metrics.add("probe_failures", "Failed probes"),
            label_writes: metrics.add("label_writes", "Writes to the Node"),
            label_errors: metrics.add("label_errors", "Failed reads and writes of the Node"),
        }
    }
}
