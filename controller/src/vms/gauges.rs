//! The gauges of the VM watch, which `check` and `capacity` also print for node_exporter.

use std::collections::BTreeMap;
use std::fmt;

use hostcap_compute::Fleet;
use hostcap_compute::analysis::Capacity;
use hostcap_compute::class::LargestVm;
use hostcap_compute::vm::{Answer, Vm};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::report::{Report, split};
use crate::runtime::metrics::gauge_value;

/// What the gauges show of a [`Capacity`].
#[derive(Debug)]
pub(super) struct Reserve {
    answer: Answer,
    in_any_order: Option<Answer>,
    /// The label of the series of `domains`.
    label: &'static str,
    domains: Vec<(String, Answer)>,
    largest_vm: Option<LargestVm>,
    more: Vec<(&'static str, u64)>,
}

#[derive(Debug)]
enum Printed {
    Moves(Report),
    Reserve(Reserve),
}

/// The gauges of where VMs can move and which hosts can be drained, as Prometheus' text.
pub fn of_moves<'a>(fleet: &Fleet<'a>, vms: &'a [Vm]) -> String {
    Printed::Moves(Report::of_moves(fleet, vms)).into_text()
}

/// The gauges of the reserve for failed hosts, as Prometheus' text.
pub fn of_capacity(capacity: &Capacity) -> String {
    Printed::Reserve(Reserve::of(capacity)).into_text()
}

impl Printed {
    fn into_text(self) -> String {
        let (mut registry, mut page) = (Registry::with_prefix("hostcap"), String::new());
        registry.register_collector(Box::new(self));
        // Writing to a string cannot fail.
        let _ = text::encode_registry(&mut page, &registry);
        page
    }
}

impl Collector for Printed {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        match self {
            Self::Moves(report) => moves(&mut encoder, report, true),
            Self::Reserve(reserve) => reserve.encode(&mut encoder),
        }
    }
}

impl Reserve {
    pub(super) fn of(capacity: &Capacity) -> Self {
        let counts = capacity
            .more
            .iter()
            .flat_map(|it| [("none", Some(it.now)), ("kept", it.with_reserve)]);
        Self {
            answer: capacity.answer,
            in_any_order: capacity.in_any_order,
            label: if capacity.by.is_some() {
                "domain"
            } else {
                "node"
            },
            domains: capacity
                .of_domains
                .iter()
                .map(|(name, answer)| ((*name).to_owned(), *answer))
                .collect(),
            largest_vm: capacity.largest_vm,
            more: counts
                .filter_map(|(reserve, number)| Some((reserve, number?)))
                .collect(),
        }
    }

    pub(super) fn encode(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let largest = self.largest_vm.unwrap_or_default();
        let is_any_order = self.in_any_order == Some(Answer::Yes);
        for (name, help, value) in [
            (
                "reserve_kept",
                "1 if every running VM can start again after any node fails.",
                (self.answer == Answer::Yes).into(),
            ),
            (
                "reserve_unknown",
                "1 if it is not known whether the reserve is kept.",
                (self.answer == Answer::Unknown).into(),
            ),
            (
                "reserve_in_any_order",
                "1 if the reserve is kept in any order of restarts.",
                is_any_order.into(),
            ),
            (
                "largest_vm_cores",
                "The cores of the largest VM that one node has room for.",
                largest.cpu.units(),
            ),
            (
                "largest_vm_memory_bytes",
                "The memory of the largest VM that one node has room for.",
                largest.memory.units(),
            ),
        ] {
            encoder
                .encode_descriptor(name, help, None, MetricType::Gauge)?
                .encode_gauge(&value)?;
        }
        let series = |wanted: Answer| {
            self.domains.iter().map(move |(name, answer)| {
                (
                    [(self.label, name.as_str())],
                    usize::from(*answer == wanted),
                )
            })
        };
        let help = "1 if every running VM can start again after the node fails.";
        family(encoder, "node_failure_survived", help, series(Answer::Yes))?;
        let help = "1 for a node of which it is not known whether its failure is survived.";
        family(
            encoder,
            "node_failure_unknown",
            help,
            series(Answer::Unknown).filter(|(_, value)| *value > 0),
        )?;
        if self.more.is_empty() {
            return Ok(());
        }
        let more = self.more.iter().map(|(reserve, number)| {
            (
                [("reserve", *reserve)],
                usize::try_from(*number).unwrap_or(usize::MAX),
            )
        });
        family(
            encoder,
            "more_vms",
            "How many more VMs of the given shape fit.",
            more,
        )
    }
}

pub(super) fn moves(encoder: &mut DescriptorEncoder, report: &Report, per_vm: bool) -> fmt::Result {
    totals(encoder, report)?;
    nodes(encoder, report)?;
    if per_vm { vms(encoder, report) } else { Ok(()) }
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
