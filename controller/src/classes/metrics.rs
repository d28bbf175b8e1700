//! The class controller's metrics. A label holds a class's name or one of a few fixed words.

use std::time::Instant;

use hostcap_compute::class::{ClassStatus, ConditionStatus, ConditionType};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;

use crate::runtime::metrics::{ErrorCounts, Labels, Metrics, gauge_value};

const PHASES: [&str; 3] = ["Pending", "Ready", "Terminating"];

#[derive(Clone, Debug)]
pub(crate) struct ControllerMetrics {
    phase: Family<Labels<2>, Gauge>,
    available_nodes: Family<Labels<1>, Gauge>,
    drifted: Family<Labels<1>, Gauge>,
    nodes: Gauge,
    stale_nodes: Gauge,
    duration: Histogram,
    pub(super) errors: ErrorCounts,
    pub(super) status_writes: Counter,
}

impl ControllerMetrics {
    pub(crate) fn new(metrics: &Metrics) -> Self {
        Self {
            phase: metrics.add("class_phase", "1 for the class's phase, 0 for the others"),
            available_nodes: metrics.add(
                "class_available_nodes",
                "Nodes that can run the class's VMs",
            ),
            drifted: metrics.add(
                "class_drifted",
                "1 if the discovery pool no longer gives exactly the frozen features",
            ),
            nodes: metrics.add("nodes", "Nodes in the index"),
            stale_nodes: metrics.add(
                "nodes_with_stale_labels",
                "Nodes whose labels predate their boot",
            ),
            duration: metrics.add_durations(
                "reconcile_duration_seconds",
                "Time to evaluate a class and write what changed",
                0.000_25,
            ),
            errors: metrics.add("reconcile_errors", "Failed writes and watches"),
            status_writes: metrics.add("status_writes", "Statuses written"),
        }
    }

    /// The metrics follow the stored status, so that they never show one that was refused.
    /// `available` counts the nodes of the host types too, whose status omits the list.
    pub(crate) fn set_class(&self, name: &str, stored: &ClassStatus, available: usize) {
        for phase in PHASES {
            let series = self.phase.get_or_create(&phase_labels(name, phase));
            series.set((phase == stored.phase.to_string()).into());
        }
        let class = [("class", name.to_owned())];
        let available = gauge_value(available);
        self.available_nodes.get_or_create(&class).set(available);
        let drifted = stored.condition(&ConditionType::Drifted);
        let drifted = drifted.is_some_and(|drifted| drifted.status == ConditionStatus::True);
        self.drifted.get_or_create(&class).set(drifted.into());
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
}

#[must_use]
pub(crate) struct ReconcileTimer(Histogram, Instant);

impl Drop for ReconcileTimer {
    fn drop(&mut self) {
        self.0.observe(self.1.elapsed().as_secs_f64());
    }
}

fn phase_labels(class: &str, phase: &str) -> Labels<2> {
    [("class", class.to_owned()), ("phase", phase.to_owned())]
}
