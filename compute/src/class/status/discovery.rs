//! Finding a pool's features, and noticing when the pool moves away from them.

use super::frozen::Frozen;
use super::node_set::{NAMED, NodeSet, features_of, has_model};
use super::{EvalContext, Settled};
use crate::baseline::{Options, Profile, Selection};
use crate::class::ConditionType::{Discovered, Drifted};
use crate::class::{
    ClassSpec, Condition, ConditionReason, CpuType, PROFILE_ANNOTATION, VirtualMachineClass,
};
use crate::cpu::catalog::Catalog;
use crate::cpu::{Evidence, FeatureSet, HypervisorCaps, Withheld};
use crate::k8s::node::keys::CPU_VENDOR;
use crate::text::some_of;

const EMPTY_POOL: &str = "The discovery pool has no virtualization host with CPU labels.";

pub(super) struct Search {
    /// A new record, with its model still to be chosen.
    pub(super) found: Option<Frozen>,
    pub(super) candidate: Option<FeatureSet>,
    pub(super) finding: Condition,
}

/// Looks for a CPU to freeze, unless the class has one and is content with it.
pub(super) fn search(
    class: &VirtualMachineClass,
    spec: &ClassSpec,
    frozen: Option<&Frozen>,
    pool: &NodeSet<'_>,
    context: &EvalContext<'_>,
) -> Search {
    let is_wanted = frozen.is_none_or(|frozen| frozen.is_superseded(class));
    let mut search = Search {
        found: None,
        candidate: None,
        finding: Discovered.yes(ConditionReason::DiscoverySucceeded, ""),
    };
    if spec.cpu.r#type != CpuType::Discovery {
        search.finding = Discovered.no(ConditionReason::DiscoverySkip, skipped(spec));
        if spec.cpu.r#type == CpuType::Features && is_wanted {
            search.found = Some(Frozen::new(class, spec.cpu.features.iter().collect()));
        }
        return search;
    }
    if !is_wanted {
        return search;
    }
    let settled = discover(class, pool, context.catalog).and_then(|features| {
        search.candidate = Some(features.clone());
        match context.settled {
            Settled::Any => Ok(features),
            Settled::Only(held) if *held == features => Ok(features),
            _ => Err((
                ConditionReason::Settling,
                format!(
                    "The CPU is frozen once the pool's features have stayed the same for {:?}, \
                     so that nodes which are still joining count.",
                    context.settle_time
                ),
            )),
        }
    });
    match (settled, frozen) {
        (Ok(features), _) => search.found = Some(Frozen::new(class, features)),
        (Err((reason, why)), None) => search.finding = Discovered.no(reason, why),
        (Err((_, why)), Some(_)) => {
            let message = format!("The earlier result stays for now. {why}");
            search.finding = Discovered.yes(ConditionReason::RediscoveryPending, message);
        }
    }
    search
}

fn skipped(spec: &ClassSpec) -> String {
    format!("Type {} discovers nothing.", spec.cpu.r#type)
}

fn discover(
    class: &VirtualMachineClass,
    pool: &NodeSet<'_>,
    catalog: &Catalog,
) -> Result<FeatureSet, (ConditionReason, String)> {
    let profile = profile(class).map_err(|why| (ConditionReason::DiscoveryFailed, why))?;
    if pool.is_empty() {
        return Err((ConditionReason::DiscoveryFailed, EMPTY_POOL.to_owned()));
    }
    let waits: Vec<_> = itertools::chain(unlabelled(pool), stale(pool)).collect();
    if !waits.is_empty() {
        return Err((ConditionReason::WaitingForNodes, waits.join(" ")));
    }
    if let Some(why) = mixed_vendors(profile, pool) {
        return Err((ConditionReason::MixedVendors, why));
    }
    let features = select(&pool.common(), profile, pool, catalog);
    if features.is_empty() {
        let why = "The pool's nodes have no feature in common.".to_owned();
        return Err((ConditionReason::DiscoveryFailed, why));
    }
    Ok(features)
}

/// Why the safe profile has no CPU for this pool. The remedy is a new class, since `spec.cpu`
/// cannot be edited.
fn mixed_vendors(profile: Profile, pool: &NodeSet<'_>) -> Option<String> {
    let vendors = pool.vendors();
    if profile != Profile::Safe || vendors.len() < 2 {
        return None;
    }
    let label = CPU_VENDOR.key(vendors.last()?.as_str());
    let vendors = some_of(vendors.iter().map(|vendor| vendor.as_str()), NAMED);
    Some(format!(
        "VMs cannot migrate between vendors, and the pool has {vendors}. Create a class for each \
         vendor, with a label such as {label}=true in cpu.discovery.nodeSelector, or annotate \
         this one {PROFILE_ANNOTATION}=exact to span them."
    ))
}

fn unlabelled(pool: &NodeSet<'_>) -> Option<String> {
    let names = pool
        .with_cpu(|cpu| features_of(cpu).is_none())
        .some_names()?;
    Some(format!("No CPU features are labelled on {names}."))
}

pub(super) fn stale(pool: &NodeSet<'_>) -> Option<String> {
    let names = pool
        .that(|entry| entry.node.has_stale_labels())
        .some_names()?;
    Some(format!("The labels predate the last boot on {names}."))
}

fn profile(class: &VirtualMachineClass) -> Result<Profile, String> {
    let text = class.metadata.annotation(PROFILE_ANNOTATION);
    text.map_or(Ok(Profile::Safe), str::parse)
        .map_err(|cause| format!("Annotation {PROFILE_ANNOTATION}: {cause}."))
}

fn select(
    common: &FeatureSet,
    profile: Profile,
    pool: &NodeSet<'_>,
    catalog: &Catalog,
) -> FeatureSet {
    let options = Options {
        profile,
        ..Options::default()
    };
    let vendor = pool.vendors().first().copied();
    let mut selection = Selection::of(catalog, common, vendor, Evidence::Hypervisor, &options);
    if profile == Profile::Safe {
        let errata = |guest: &HypervisorCaps| Withheld::errata(vendor, None, &guest.features);
        selection.leave_out_withheld(catalog, pool.guests().flat_map(errata).collect(), &options);
    }
    selection.features
}

pub(super) fn drift(
    class: &VirtualMachineClass,
    spec: &ClassSpec,
    frozen: Option<&Frozen>,
    pool: &NodeSet<'_>,
    catalog: &Catalog,
) -> Condition {
    let frozen = match frozen {
        _ if spec.cpu.r#type != CpuType::Discovery => {
            return Drifted.no(ConditionReason::DiscoverySkip, skipped(spec));
        }
        None => return Drifted.no(ConditionReason::NotFrozen, "Nothing is frozen yet."),
        Some(frozen) => frozen,
    };
    if pool.is_empty() {
        return Drifted.yes(ConditionReason::PoolEmpty, EMPTY_POOL);
    }
    let labelled = pool.guests().map(|guest| &guest.features);
    let common = FeatureSet::intersection(labelled.filter(|features| !features.is_empty()));
    if let Some(loss) = (common.as_ref()).and_then(|common| loss(spec, frozen, common, pool)) {
        return loss;
    }
    if let Some(why) = unlabelled(pool) {
        return Drifted.unknown(ConditionReason::WaitingForNodes, why);
    }
    let profile = match profile(class) {
        Ok(profile) => profile,
        Err(why) => return Drifted.unknown(ConditionReason::DiscoveryFailed, why),
    };
    let offered = select(&common.unwrap_or_default(), profile, pool, catalog);
    let obstacle = mixed_vendors(profile, pool);
    let drifted = |reason, change: String, gain: &str| {
        let message = match &obstacle {
            Some(obstacle) => format!("{change}. {obstacle}"),
            None => format!("{change}; rediscover to {gain}."),
        };
        Drifted.yes(reason, message)
    };
    // A class that names no profile may have been frozen whole, as Deckhouse does it. That is no
    // drift, and `MigrationSafe` names its hazards.
    let names_profile = class.metadata.annotation(PROFILE_ANNOTATION).is_some();
    let differing = |from: &FeatureSet, less| Some(from - less).filter(|set| !set.is_empty());
    if let Some(unwanted) = differing(&frozen.features, &offered).filter(|_| names_profile) {
        let unwanted = some_of(unwanted.iter(), NAMED);
        let change = format!("The profile leaves out {unwanted}");
        drifted(ConditionReason::ProfileChanged, change, "apply it")
    } else if let Some(gained) = differing(&offered, &frozen.features) {
        let gained = some_of(gained.iter(), NAMED);
        let change = format!("The pool now also gives {gained}");
        drifted(ConditionReason::FeaturesGained, change, "enable that")
    } else {
        Drifted.no(ConditionReason::PoolUnchanged, "")
    }
}

fn loss(
    spec: &ClassSpec,
    frozen: &Frozen,
    common: &FeatureSet,
    pool: &NodeSet<'_>,
) -> Option<Condition> {
    let lost = &frozen.features - common;
    if !lost.is_empty() {
        let lacks =
            |cpu: Option<&HypervisorCaps>| features_of(cpu).is_some_and(|has| !lost.is_subset(has));
        let names = pool.with_cpu(lacks).some_names()?;
        let lost = some_of(lost.iter(), NAMED);
        let message = format!("The pool no longer gives {lost}, because of {names}.");
        return Some(Drifted.yes(ConditionReason::FeaturesLost, message));
    }
    let model = &frozen.cpu_model.as_ref()?.name;
    let lacking = pool.with_cpu(|cpu| features_of(cpu).is_some() && !has_model(cpu, model));
    // The model was chosen for the selected nodes; the rest of the pool may never have had it.
    let names = lacking.matching(&spec.node_selector).some_names()?;
    let message = format!("The pool no longer gives model {model}, because of {names}.");
    Some(Drifted.yes(ConditionReason::ModelLost, message))
}
