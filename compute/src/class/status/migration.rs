//! The `MigrationSafe` condition.

use std::collections::HashSet;

use itertools::Itertools;

use super::conditions::NO_NODES;
use super::discovery::stale;
use super::node_set::{NAMED, NodeSet};
use crate::class::ConditionType::MigrationSafe;
use crate::class::{ClassSpec, ClassStatus, Condition, ConditionReason, CpuType};
use crate::cpu::catalog::Catalog;
use crate::cpu::{FeatureSet, Hazard, INVTSC};
use crate::fleet::Fleet;
use crate::host::Host;
use crate::judge::{Judge, VmId};
use crate::text::some_of;
use crate::vm::{Demands, Kind, Topic, Verdict, Vm};

/// The reason is that of the gravest risk, and the message lists them all.
pub(super) fn safety(
    spec: &ClassSpec,
    status: &ClassStatus,
    available: &NodeSet<'_>,
    catalog: &Catalog,
) -> Condition {
    if available.is_empty() {
        return MigrationSafe.unknown(ConditionReason::NoSuitableNodesFound, NO_NODES);
    }
    if spec.cpu.r#type == CpuType::Discovery && status.cpu_features.enabled.is_empty() {
        return MigrationSafe.unknown(ConditionReason::NotFrozen, "Nothing is frozen yet.");
    }
    let unlike = unlike_hosts(spec, available).or_else(|| uneven_defences(status, available));
    // Where the labels show such a difference already, the judge would only repeat it.
    let is_plain = unlike.is_some() || available.vendors().len() > 1;
    let verdict = if is_plain {
        Verdict::default()
    } else {
        judge_moves(spec, status, available, catalog)
    };
    let unlike = unlike.or_else(|| blocked_moves(&verdict));
    let hazards = hazardous(&guest_features(spec, status, available, catalog), available);
    let risks = [
        (ConditionReason::MixedVendors, mixed_vendors(available)),
        (ConditionReason::NoCommonModel, no_model(spec, status)),
        (ConditionReason::UnlikeHosts, unlike),
        (ConditionReason::UnverifiedLabels, unverified(available)),
        (ConditionReason::HazardousFeatures, hazards),
    ];
    let (reasons, messages): (Vec<_>, Vec<_>) = risks
        .into_iter()
        .filter_map(|(reason, message)| Some((reason, message?)))
        .unzip();
    match (reasons.into_iter().next(), undecided(available, &verdict)) {
        (Some(gravest), _) => MigrationSafe.no(gravest, messages.join(" ")),
        (None, Some(why)) => MigrationSafe.unknown(ConditionReason::UnknownCpus, why),
        (None, None) => MigrationSafe.yes(ConditionReason::NoKnownHazard, ""),
    }
}

fn mixed_vendors(available: &NodeSet<'_>) -> Option<String> {
    let vendors = available.vendors();
    let mut kinds: Vec<_> = vendors.iter().map(|vendor| vendor.as_str()).collect();
    if !kinds.is_empty() && !available.that(|entry| entry.is_arm64).is_empty() {
        kinds.push("arm64");
    }
    let message = || {
        let kinds = some_of(&kinds, NAMED);
        format!("VMs cannot migrate between vendors, and the nodes are {kinds}.")
    };
    (kinds.len() > 1).then(message)
}

fn no_model(spec: &ClassSpec, status: &ClassStatus) -> Option<String> {
    let has_one = matches!(spec.cpu.r#type, CpuType::Discovery | CpuType::Features);
    let message = "The class has no cpuModel, because its nodes shared no cpu-model label.";
    (has_one && status.cpu_model.is_none()).then(|| message.to_owned())
}

fn unlike_hosts(spec: &ClassSpec, available: &NodeSet<'_>) -> Option<String> {
    if !spec.cpu.r#type.follows_host() {
        return None;
    }
    let sets = || available.guests().map(|guest| &guest.features);
    let differing = FeatureSet::union(sets()) - &FeatureSet::intersection(sets())?;
    let message = || {
        let differing = some_of(differing.iter(), NAMED);
        format!("A VM takes its first node's CPU, and the nodes differ in {differing}.")
    };
    (!differing.is_empty()).then(message)
}

/// Optional features select no node, so one that lacks them can join the class after it is frozen.
fn uneven_defences(status: &ClassStatus, available: &NodeSet<'_>) -> Option<String> {
    let optional = &status.cpu_model.as_ref()?.optional;
    if optional.is_empty() {
        return None;
    }
    available.by_vendor().find_map(|nodes| {
        let given = FeatureSet::union(nodes.guests().map(|guest| &guest.features)) & optional;
        let lacking = nodes.with_cpu(|cpu| cpu.is_some_and(|g| !given.is_subset(&g.features)));
        let names = lacking.some_names()?;
        let uneven = given - &nodes.common();
        Some(format!("Guests that got {uneven} cannot move to {names}."))
    })
}

fn unverified(available: &NodeSet<'_>) -> Option<String> {
    let names = available.that(|entry| entry.node.unverified).some_names()?;
    Some(format!(
        "KubeVirt's labeller is told to skip {names}, so the labels there may be untrue."
    ))
}

fn guest_features(
    spec: &ClassSpec,
    status: &ClassStatus,
    available: &NodeSet<'_>,
    catalog: &Catalog,
) -> FeatureSet {
    let enabled = &status.cpu_features.enabled;
    let model = match spec.cpu.r#type {
        CpuType::Discovery => None,
        CpuType::Features => status.cpu_model.as_ref().map(|model| &model.name),
        CpuType::Model => spec.cpu.model.as_ref(),
        CpuType::Host | CpuType::HostPassthrough => {
            let mut any = FeatureSet::union(available.guests().map(|guest| &guest.features));
            // QEMU leaves it out of a host's CPU unless asked.
            any.remove(INVTSC);
            return any;
        }
    };
    let model = model.and_then(|name| catalog.model(name));
    model.map_or_else(|| enabled.clone(), |model| catalog.demands(model) | enabled)
}

fn hazardous(features: &FeatureSet, available: &NodeSet<'_>) -> Option<String> {
    let vendors = available
        .vendors()
        .into_iter()
        .map(Some)
        .chain([None])
        .collect_vec();
    let is_hazard = |name: &str| vendors.iter().any(|it| Hazard::of(name, *it).is_some());
    let names = features.filtered(is_hazard);
    let message = || {
        let names = some_of(names.iter(), 2 * NAMED);
        format!("Guests get features that can break migration: {names}.")
    };
    (!names.is_empty()).then(message)
}

fn undecided(available: &NodeSet<'_>, verdict: &Verdict) -> Option<String> {
    let unlabelled = available.with_cpu(|cpu| cpu.is_none_or(|guest| guest.vendor.is_none()));
    if let Some(names) = unlabelled.some_names() {
        return Some(format!("No CPU vendor is labelled on {names}."));
    }
    if let Some(why) = stale(available) {
        return Some(why);
    }
    let why = verdict.undecided.first()?.naming_up_to(NAMED);
    Some(format!(
        "Some moves between the nodes cannot be judged: {why}."
    ))
}

/// A narrower address width counts too: the move succeeds, and the guest can crash afterwards.
fn blocked_moves(verdict: &Verdict) -> Option<String> {
    let narrower = verdict
        .undecided
        .iter()
        .filter(|finding| finding.topic == Topic::AddressWidth);
    let finding = verdict.blockers.iter().chain(narrower).next()?;
    let why = finding.naming_up_to(NAMED);
    Some(format!("Some moves between the nodes fail: {why}."))
}

/// The judge's findings on every move of one of the class's VMs between two of its nodes.
fn judge_moves(
    spec: &ClassSpec,
    status: &ClassStatus,
    available: &NodeSet<'_>,
    catalog: &Catalog,
) -> Verdict {
    // Each node offers the class's whole CPU, so one stands for all with its width and machine types.
    let mut seen = HashSet::new();
    let kinds = available.one_of_each_cpu().filter(|entry| {
        let width = entry.cpu().map(|guest| guest.physical_address_bits);
        width.is_some() && seen.insert((width, entry.node.machine_types()))
    });
    let hosts: Vec<_> = kinds
        .map(|entry| Host::of_node(entry.node.clone()))
        .collect();
    let vm = Vm::new("", Kind::Described, demands_of(spec, status));
    let fleet = Fleet::of_chosen(catalog, &hosts);
    let (judge, mut all) = (Judge::new(&fleet, [&vm]), Verdict::default());
    for source in judge.hosts.targets.iter() {
        let moves = judge.moves(VmId::FIRST, source);
        for (_, verdict) in moves.refusals(&moves.others()) {
            all.merge(&verdict);
        }
    }
    all
}

/// What a VM asks for that has nothing but its class.
fn demands_of(spec: &ClassSpec, status: &ClassStatus) -> Demands {
    let mut demands = Demands::default();
    match (spec.cpu.r#type, &status.cpu_model) {
        (CpuType::Host, _) => demands.guest.follow_host(),
        (CpuType::HostPassthrough, _) => demands.guest.pass_host_through(),
        (_, None) => demands.guest.cpu.model.clone_from(&spec.cpu.model),
        (_, Some(model)) => {
            demands.guest.cpu.model = Some(model.name.clone());
            demands.guest.cpu.disable = model.disable.clone();
        }
    }
    demands.guest.cpu.require = status.cpu_features.enabled.clone();
    demands.guest.cpu.require.remove(INVTSC);
    demands
}
