//! Choosing `status.cpuModel` among the nodes' own `cpu-model` labels, and finding its flaws.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::frozen::Frozen;
use super::node_set::{NAMED, NodeSet};
use crate::baseline::{BaseTarget, BaseUse, Selection, least_base_for, s390x_age, unlisted_base};
use crate::class::{Condition, ConditionReason, ConditionType, CpuModel, CpuType};
use crate::cpu::catalog::{Catalog, Model, is_obsolete};
use crate::cpu::{FeatureSet, HypervisorCaps, INVTSC, Withheld, defences};
use crate::text::some_of;

/// Settles the record's model, if every available node says which models it runs.
pub(super) fn choose(
    frozen: &mut Frozen,
    r#type: CpuType,
    available: &NodeSet<'_>,
    pool: &NodeSet<'_>,
    catalog: &Catalog,
) {
    let is_silent = |guest: &HypervisorCaps| guest.models.is_empty();
    if available.is_empty()
        || available.has_node_without_guest()
        || available.guests().any(is_silent)
    {
        return;
    }
    let shared = shared_models(available.guests()).into_iter().collect();
    let shared = prefer(shared, |name| !is_obsolete(name));
    // Libraries take a generic model's family for an old Opteron's, whatever its features.
    let is_generic = |name: &str| catalog.model(name).is_some_and(|m| m.vendor.is_none());
    let shared = prefer(shared, |name| !is_generic(name));
    // KubeVirt turns each required feature into a node selector.
    let mut wanted = frozen.features.clone();
    wanted.remove(INVTSC);
    frozen.model_pending = false;
    frozen.cpu_model = if r#type == CpuType::Features {
        let needed = Catalog::builtin().prerequisites(&wanted, &wanted) & &available.common();
        least_demanding(&shared, wanted | &needed, catalog)
    } else {
        // A model that the pool runs too keeps its kind of node eligible.
        let in_pool = shared_models(pool.guests());
        let shared = prefer(shared, |name| in_pool.contains(name));
        closest(&shared, wanted, available, catalog)
    };
}

fn shared_models<'a>(mut guests: impl Iterator<Item = &'a HypervisorCaps>) -> BTreeSet<&'a str> {
    let first = guests.next().into_iter().flat_map(|guest| &guest.models);
    let mut shared: BTreeSet<_> = first.map(String::as_str).collect();
    guests.for_each(|guest| shared.retain(|name| guest.models.contains(*name)));
    shared
}

/// Those that pass `test`, or all of them if none does.
fn prefer(names: Vec<&str>, test: impl Fn(&str) -> bool) -> Vec<&str> {
    let passing: Vec<_> = names.iter().copied().filter(|name| test(name)).collect();
    if passing.is_empty() { names } else { passing }
}

/// The CPU of a `Discovery` class: exactly `wanted`, as far as the base can describe it.
fn closest(
    names: &[&str],
    wanted: FeatureSet,
    available: &NodeSet<'_>,
    catalog: &Catalog,
) -> Option<CpuModel> {
    let unlisted = unlisted_base(catalog, &wanted);
    let common = available.common();
    let unwanted = &common - &wanted;
    let mut avoided = BaseTarget::hazards_among(&unwanted);
    let vendor = available.vendors().first().copied();
    if unwanted.contains("xsaves") && Withheld::of("xsaves", vendor, None, &common).is_some() {
        avoided.insert("xsaves");
    }
    let target = BaseTarget {
        given: &unlisted | &wanted,
        by_design: &unlisted | &wanted,
        offered: common | &unlisted,
        avoided,
    };
    let Some(base) = target.choose(catalog, catalog.models_named(names), BaseUse::AsIs) else {
        let newest = names.iter().max_by_key(|name| s390x_age(name));
        return newest.map(|name| undescribed(name, wanted));
    };
    let wanted = Selection::within_reach(catalog, base, &wanted);
    let adjustment = catalog.adjust(base, &(unlisted | &wanted));
    Some(CpuModel {
        name: base.name.clone(),
        require: adjustment.require & &wanted,
        optional: Selection::within_reach(catalog, base, &vendors_own_defences(available))
            - &adjustment.disable,
        disable: adjustment.disable,
    })
}

/// The defences that all nodes of one vendor have and another vendor's lack, such as Intel's
/// `spec-ctrl` and `md-clear`. A guest stays on one vendor until it stops, so it can have them there.
fn vendors_own_defences(available: &NodeSet<'_>) -> FeatureSet {
    let each = available.by_vendor().map(|nodes| defences(&nodes.common()));
    each.fold(FeatureSet::new(), |all, own| all | &own) - &available.common()
}

/// The CPU of a `Features` class: at least `wanted`, on a base that suits those features.
fn least_demanding(names: &[&str], wanted: FeatureSet, catalog: &Catalog) -> Option<CpuModel> {
    let Some(base) = least_base_for(catalog, catalog.models_named(names), &wanted) else {
        let oldest = names.iter().min_by_key(|name| s390x_age(name));
        return oldest.map(|name| undescribed(name, wanted));
    };
    Some(CpuModel {
        name: base.name.clone(),
        require: catalog.adjust(base, &wanted).require,
        ..CpuModel::default()
    })
}

/// Nothing is known of a model that the catalog lacks, so every feature is asked for.
fn undescribed(name: &str, wanted: FeatureSet) -> CpuModel {
    CpuModel {
        name: name.to_owned(),
        require: wanted,
        ..CpuModel::default()
    }
}

/// The frozen base and its flags, if the catalog describes the base.
fn base_of<'a>(frozen: &'a Frozen, catalog: &'a Catalog) -> Option<(&'a Model, &'a CpuModel)> {
    let cpu = frozen.cpu_model.as_ref()?;
    Some((catalog.model(&cpu.name)?, cpu))
}

/// The sentences of the `Ready` condition about features that guests cannot use.
pub(super) fn caveats(frozen: &Frozen, r#type: CpuType, catalog: &Catalog) -> Vec<String> {
    let Some((base, cpu)) = base_of(frozen, catalog) else {
        return Vec::new();
    };
    let mut caveats = Vec::new();
    let given = catalog.demands(base) | &frozen.features | &cpu.require;
    if r#type == CpuType::Features {
        let missing = catalog.prerequisites(&frozen.features, &given);
        if !missing.is_empty() {
            let missing = some_of(missing.iter(), NAMED);
            caveats.push(format!(
                "Guests cannot use all of the listed features without {missing}."
            ));
        }
    }
    let beyond = catalog.beyond_reach(base, &given);
    if !beyond.is_empty() {
        let beyond = some_of(beyond.iter(), NAMED);
        caveats.push(format!(
            "Guests cannot use {beyond}, which the CPUID of {} does not describe.",
            base.name
        ));
    }
    caveats
}

/// What is wrong with a frozen CPU: each kind of flaw, with the features concerned.
fn flaws(frozen: &Frozen, r#type: CpuType, catalog: &Catalog) -> [(&'static str, FeatureSet); 3] {
    let (mut beyond, mut missing, mut turned_off) = Default::default();
    if let Some((base, cpu)) = base_of(frozen, catalog) {
        let given = (catalog.demands(base) - &cpu.disable) | &cpu.require;
        beyond = catalog.beyond_reach(base, &given);
        turned_off = &cpu.disable & &FeatureSet::from_iter(["topoext"]);
        if r#type == CpuType::Features {
            missing = catalog.expected_beside(&frozen.features) - &given - &cpu.disable;
        }
    }
    [
        ("has no CPUID leaf for", beyond),
        ("lacks", missing),
        ("has no SMT without", turned_off),
    ]
}

/// `Drifted`, for a frozen CPU that is ill formed where a new choice would be better. An earlier
/// release may have frozen it, and it never changes by itself.
pub(super) fn ill_formed_drift(
    frozen: &Frozen,
    r#type: CpuType,
    available: &NodeSet<'_>,
    pool: &NodeSet<'_>,
    catalog: &Catalog,
) -> Option<Condition> {
    let count = |flaws: &[(&str, FeatureSet)]| flaws.iter().map(|(_, of)| of.len()).sum::<usize>();
    let found = flaws(frozen, r#type, catalog);
    if count(&found) == 0 {
        return None;
    }
    let mut fresh = frozen.clone();
    choose(&mut fresh, r#type, available, pool, catalog);
    if count(&flaws(&fresh, r#type, catalog)) >= count(&found) {
        return None;
    }
    let clauses = found.iter().filter(|(_, features)| !features.is_empty());
    let mut clauses = clauses.map(|(flaw, of)| format!("{flaw} {}", some_of(of.iter(), NAMED)));
    let message = format!(
        "The frozen CPU, on {}, {}; rediscover to get a well-formed one on {}.",
        frozen.cpu_model.as_ref()?.name,
        clauses.join(", and "),
        fresh.cpu_model?.name
    );
    Some(ConditionType::Drifted.yes(ConditionReason::IllFormedCpu, message))
}
