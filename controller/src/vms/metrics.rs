//! The VM watch's metrics. A scrape shows one whole report, never a mix of two.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use hostcap_compute::vm::Answer;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::Histogram;
use tokio::time::Instant;

use super::report::{Report, split};
use crate::runtime::lock;
use crate::runtime::metrics::{ErrorCounts, Metrics, gauge_value};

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

    /// Withdraws the shown report at this moment, if not sooner.
    pub(super) fn withdraw_by(&self, moment: Instant) {
        if let Shown::Report(_, end) = &mut *lock(&self.shown) {
            *end = Some(end.map_or(moment, |sooner| sooner.min(moment)));
        }
    }
}

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let report = match lock(&self.shown).clone() {
            Shown::Nothing => return Ok(()),
            Shown::NoReport => None,
            Shown::Report(report, end) => {
                end.is_none_or(|end| Instant::now() < end).then_some(report)
            }
        };
        let help = "1 while the verdicts on VMs and nodes are being kept up to date.";
        let mut current =
            encoder.encode_descriptor("vm_watch_current", help, None, MetricType::Gauge)?;
        current.encode_gauge(&i64::from(report.is_some()))?;
        let Some(report) = report else {
            return Ok(());
        };
        totals(&mut encoder, &report)?;
        nodes(&mut encoder, &report)?;
        if self.per_vm {
            vms(&mut encoder, &report)?;
        }
        Ok(())
    }
}

fn totals(encoder: &mut DescriptorEncoder, report: &Report) -> fmt::Result {
    let state_of = |answer| match answer {
        Answer::Yes => "movable",
        Answer::Unknown => "unknown",
        Answer::No => "stuck",
    };
    let answers = [Answer::Yes, Answer::Unknown, Answer::No];
    let mut states = BTreeMap::from(answers.map(|answer| (state_of(answer), 0)));
    let mut causes = BTreeMap::new();
    for vm in report.vms.values() {
        let state = state_of(vm.targets.answer());
        *states.entry(state).or_default() += 1;
        if let Some(cause) = &vm.targets.cause {
            *causes.entry((state, cause.topic)).or_default() += 1;
        }
    }
    let help = "Running VMs that can migrate, that cannot, and of which that is not known.";
    let states = states.into_iter().map(|(state, n)| ([("state", state)], n));
    family(encoder, "vms", help, states)?;
    let help = "Running VMs with no known migration target, by the main cause.";
    let causes = causes.into_iter().map(|((state, cause), n)| {
        let labels = [("state", state.to_owned()), ("cause", cause.to_string())];
        (labels, n)
    });
    family(encoder, "vms_without_target", help, causes)
}

fn nodes(encoder: &mut DescriptorEncoder, report: &Report) -> fmt::Result {
    let series = |wanted: Answer| {
        let nodes = report.nodes.iter();
        nodes.map(move |(name, verdict)| {
            ([("node", name.as_str())], usize::from(*verdict == wanted))
        })
    };
    let help = "1 if `hostcap check --drain` finds nothing against a drain of the node.";
    family(encoder, "node_drainable", help, series(Answer::Yes))?;
    let help = "1 for a node of which it is not known whether it can be drained.";
    let unknown = series(Answer::Unknown).filter(|(_, value)| *value > 0);
    family(encoder, "node_drain_unknown", help, unknown)
}

fn vms(encoder: &mut DescriptorEncoder, report: &Report) -> fmt::Result {
    let series = || {
        report.vms.iter().map(|(key, vm)| {
            let (namespace, name) = split(key);
            ([("namespace", namespace), ("name", name)], &vm.targets)
        })
    };
    let help = "Other nodes that the running VM is known to be able to migrate to.";
    let known = series().map(|(labels, targets)| (labels, targets.known));
    family(encoder, "vm_migration_targets", help, known)?;
    let help = "Other nodes of which it is not known whether the running VM can migrate there.";
    let unknown = series().map(|(labels, targets)| (labels, targets.unknown));
    let unknown = unknown.filter(|(_, count)| *count > 0);
    family(encoder, "vm_unknown_migration_targets", help, unknown)
}

fn family<L: EncodeLabelSet>(
    encoder: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    series: impl Iterator<Item = (L, usize)>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
    for (labels, value) in series {
        let mut series = family.encode_family(&labels)?;
        series.encode_gauge(&gauge_value(value))?;
    }
    Ok(())
}
