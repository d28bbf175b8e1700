//! The registry of Prometheus metrics.

use std::fmt;
use std::sync::{Arc, Mutex};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{EncodeMetric, MetricEncoder, text};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{MetricType, counter::Counter, family::Family, info::Info};
use prometheus_client::registry::{Metric, Registry};

use super::lock;
use crate::error::api::Error;

/// The names and values of a series' labels.
pub(crate) type Labels<const N: usize> = [(&'static str, String); N];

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
    pub(crate) fn add<M: Metric + Clone + Default>(&self, name: &str, help: &str) -> M {
        let metric = M::default();
        lock(&self.0).register(name, help, metric.clone());
        metric
    }

    /// A histogram of durations, whose first bucket ends at `shortest` seconds.
    pub(crate) fn add_durations(&self, name: &str, help: &str, shortest: f64) -> Histogram {
        let histogram = Histogram::new(exponential_buckets(shortest, 4.0, 9));
        lock(&self.0).register(name, help, histogram.clone());
        histogram
    }

    /// A gauge that is worked out at each scrape.
    pub(crate) fn add_reading(
        &self,
        name: &str,
        help: &str,
        read: impl Fn() -> f64 + Send + Sync + 'static,
    ) {
        lock(&self.0).register(name, help, Reading(Box::new(read)));
    }

    /// Metrics whose series are worked out at each scrape.
    pub(crate) fn add_collector(&self, collector: impl Collector) {
        lock(&self.0).register_collector(Box::new(collector));
    }

    pub(crate) fn encode(&self) -> String {
        let mut page = String::new();
        // Writing to a string cannot fail.
        let _ = text::encode(&mut page, &lock(&self.0));
        page
    }
}

/// Counts failed calls by their reason.
pub(crate) type ErrorCounts = Family<Labels<1>, Counter>;

pub(crate) fn count_error(counts: &ErrorCounts, error: &Error) {
    let reason = [("reason", error.reason().to_owned())];
    counts.get_or_create(&reason).inc();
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

pub(crate) fn gauge_value(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
