//! The VM watch's metrics. A scrape shows one whole report, never a mix of two.

use std::fmt;
use std::sync::{Arc, Mutex};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::Histogram;
use tokio::time::Instant;

use super::gauges;
use super::report::Report;
use crate::runtime::lock;
use crate::runtime::metrics::{ErrorCounts, Metrics};

#[derive(Debug)]
pub(super) struct VmMetrics {
    shown: Arc<Mutex<Shown>>,
    pub(super) errors: ErrorCounts,
    pub(super) shapes_judged: Counter,
    pub(super) pass_duration: Histogram,
}

/// What the gauges show.
#[derive(Clone, Debug, Default)]
pub(super) enum Shown {
    /// Another replica leads.
    #[default]
    Nothing,
    /// This replica leads, and cannot see the cluster well enough to judge.
    NoReport,
    /// With the moment at which it is withdrawn, if the cluster may have changed since.
    Report(Arc<Report>, Option<Instant>),
}

#[derive(Debug)]
struct Gauges {
    shown: Arc<Mutex<Shown>>,
    per_vm: bool,
}

impl Shown {
    fn report(&self) -> Option<Arc<Report>> {
        match self {
            Self::Report(report, end) if end.is_none_or(|end| Instant::now() < end) => {
                Some(report.clone())
            }
            _ => None,
        }
    }
}

impl VmMetrics {
    pub(super) fn new(metrics: &Metrics, per_vm: bool) -> Self {
        let shown = Arc::<Mutex<Shown>>::default();
        metrics.add_collector(Gauges {
            shown: shown.clone(),
            per_vm,
        });
        Self {
            shown,
            errors: metrics.add(
                "vm_watch_errors",
                "Failed lists and watches of what the VM watch needs",
            ),
            shapes_judged: metrics.add(
                "vm_shapes_judged",
                "Distinct VM shapes judged against the nodes",
            ),
            pass_duration: metrics.add_durations(
                "vm_pass_duration_seconds",
                "Time to bring the verdicts on VMs and nodes up to date",
                0.001,
            ),
        }
    }

    pub(super) fn show(&self, shown: Shown) {
        *lock(&self.shown) = shown;
    }

    pub(super) fn has_report(&self) -> bool {
        lock(&self.shown).report().is_some()
    }

    /// Withdraws the shown report at this moment, if not sooner.
    pub(super) fn withdraw_by(&self, moment: Instant) {
        if let Shown::Report(_, end) = &mut *lock(&self.shown) {
            *end = Some(end.map_or(moment, |sooner| sooner.min(moment)));
        }
    }
}

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let report = match &*lock(&self.shown) {
            Shown::Nothing => return Ok(()),
            shown => shown.report(),
        };
        let help = "1 while the verdicts on VMs and nodes are being kept up to date.";
        let mut current =
            encoder.encode_descriptor("vm_watch_current", help, None, MetricType::Gauge)?;
        current.encode_gauge(&i64::from(report.is_some()))?;
        let Some(report) = report else {
            return Ok(());
        };
        gauges::moves(&mut encoder, &report, self.per_vm)?;
        report
            .reserve
            .iter()
            .try_for_each(|it| it.encode(&mut encoder))
    }
}
