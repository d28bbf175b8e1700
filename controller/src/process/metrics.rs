//! Prometheus metrics. A label holds a class's name or one of a few fixed words, never a node's.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{MetricType, info::Info};
use prometheus_client::registry::{Metric, Registry};

use crate::client;

const PHASES: [&str; 3] = ["Pending", "Ready", "Terminating"];

type Labels<const N: usize> = [(&'static str, String); N];

/// All that `/metrics` shows. Clones share it.
#[derive(Clone, Debug)]
pub struct Metrics(Arc<Mutex<Registry>>);

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("hostcap");
        let version = Info::new([("version", env!("CARGO_PKG_VERSION"))]);
        registry.register("build", "The running version", version);
        Self(Arc::new(Mutex::new(registry)))
    }
}

impl Metrics {
    pub(super) fn add<M: Metric + Clone>(&self, name: &str, help: &str, metric: M) -> M {
        lock(&self.0).register(name, help, metric.clone());
        metric
    }

    /// A gauge that is worked out at each scrape.
    pub(super) fn add_reading(
        &self,
        name: &str,
        help: &str,
        read: impl Fn() -> f64 + Send + Sync + 'static,
    ) {
        lock(&self.0).register(name, help, Reading(Box::new(read)));
    }

    pub(super) fn encode(&self) -> String {
        let mut page = String::new();
        // Writing to a string cannot fail.
        let _ = text::encode(&mut page, &lock(&self.0));
        page
    }
}

struct Reading(Box<dyn Fn() -> f64 + Send + Sync>);

impl fmt::Debug for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Reading")
    }
}

impl EncodeMetric for Reading {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        encoder.encode_gauge(&self.0())
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Gauge
    }
}

/// What the metrics show of one class.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ClassSample<'a> {
    /// As the status spells it.
    pub phase: &'a str,
    /// Counted for the host types too, whose status omits the list.
    pub available_nodes: usize,
    pub drifted: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct ControllerMetrics {
    phase: Family<Labels<2>, Gauge>,
    available_nodes: Family<Labels<1>, Gauge>,
    drifted: Family<Labels<1>, Gauge>,
    nodes: Gauge,
    stale_nodes: Gauge,
    duration: Histogram,
    errors: Family<Labels<1>, Counter>,
    status_writes: Counter,
}

impl ControllerMetrics {
    pub(crate) fn new(metrics: &Metrics) -> Self {
        Self {
            phase: metrics.add(
                "class_phase",
                "1 for the class's phase, 0 for the others",
                Family::default(),
            ),
            available_nodes: metrics.add(
                "class_available_nodes",
                "Nodes that can run the class's VMs",
                Family::default(),
            ),
            drifted: metrics.add(
                "class_drifted",
                "1 if the discovery pool no longer gives exactly the frozen features",
                Family::default(),
            ),
            nodes: metrics.add("nodes", "Nodes in the index", Gauge::default()),
            stale_nodes: metrics.add(
                "nodes_with_stale_labels",
                "Nodes whose labels predate their boot",
                Gauge::default(),
            ),
            duration: metrics.add(
                "reconcile_duration_seconds",
                "Time to evaluate a class and write what changed",
                Histogram::new(exponential_buckets(0.000_25, 4.0, 9)),
            ),
            errors: metrics.add(
                "reconcile_errors",
                "Failed writes and watches",
                Family::default(),
            ),
            status_writes: metrics.add("status_writes", "Statuses written", Counter::default()),
        }
    }

    pub(crate) fn set_class(&self, name: &str, sample: ClassSample) {
        for phase in PHASES {
            let series = self.phase.get_or_create(&phase_labels(name, phase));
            series.set((phase == sample.phase).into());
        }
        let class = [("class", name.to_owned())];
        let available = gauge_value(sample.available_nodes);
        self.available_nodes.get_or_create(&class).set(available);
        let drifted = sample.drifted.into();
        self.drifted.get_or_create(&class).set(drifted);
    }

    pub(crate) fn remove_class(&self, name: &str) {
        for phase in PHASES {
            self.phase.remove(&phase_labels(name, phase));
        }
        let class = [("class", name.to_owned())];
        self.available_nodes.remove(&class);
        self.drifted.remove(&class);
    }

    pub(crate) fn set_nodes(&self, total: usize, with_stale_labels: usize) {
        self.nodes.set(gauge_value(total));
        self.stale_nodes.set(gauge_value(with_stale_labels));
    }

    /// Records the time until it is dropped.
    pub(crate) fn time_reconcile(&self) -> ReconcileTimer {
        ReconcileTimer(self.duration.clone(), Instant::now())
    }

    pub(crate) fn reconcile_failed(&self, error: &client::Error) {
        let reason = [("reason", error.reason().to_owned())];
        self.errors.get_or_create(&reason).inc();
    }

    pub(crate) fn status_written(&self) {
        self.status_writes.inc();
    }
}

#[must_use]
pub(crate) struct ReconcileTimer(Histogram, Instant);

impl Drop for ReconcileTimer {
    fn drop(&mut self) {
        self.0.observe(self.1.elapsed().as_secs_f64());
    }
}

#[derive(Clone, Debug)]
pub struct AgentMetrics {
    probed: Arc<Mutex<Instant>>,
    probe_failures: Counter,
    label_writes: Counter,
    label_errors: Family<Labels<1>, Counter>,
}

impl AgentMetrics {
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
            probe_failures: metrics.add("probe_failures", "Failed probes", Counter::default()),
            label_writes: metrics.add("label_writes", "Writes to the Node", Counter::default()),
            label_errors: metrics.add(
                "label_errors",
                "Failed reads and writes of the Node",
                Family::default(),
            ),
        }
    }

    pub(crate) fn probe_succeeded(&self) {
        *lock(&self.probed) = Instant::now();
    }

    pub(crate) fn probe_failed(&self) {
        self.probe_failures.inc();
    }

    pub(crate) fn labels_written(&self) {
        self.label_writes.inc();
    }

    pub(crate) fn labelling_failed(&self, error: &client::Error) {
        let reason = [("reason", error.reason().to_owned())];
        self.label_errors.get_or_create(&reason).inc();
    }
}

fn phase_labels(class: &str, phase: &str) -> Labels<2> {
    [("class", class.to_owned()), ("phase", phase.to_owned())]
}

fn gauge_value(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
