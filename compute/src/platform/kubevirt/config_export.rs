//! A patch of the KubeVirt object that sets the model of every VM that names none.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::Installation;
use crate::cpu::catalog::{Catalog, Model};
use crate::cpu::{FeatureSet, defences, protects_against};
use crate::k8s::node::keys;
use crate::platform::writer::{Definition, Writer, Written, yaml};
use crate::text::some_of;

/// How many features it takes to make up for one that should have been left out.
const COST_OF_UNWANTED: usize = 4;

/// The best of `models` to be used bare, with no feature added or turned off: of those that
/// defend against the most attacks, the richest, less a cost for its `unwanted` features. Of equals
/// it is one whose name has no version.
pub(crate) fn best_default<'a>(
    catalog: &Catalog,
    models: impl IntoIterator<Item = &'a Model>,
    unwanted: impl Fn(&Model) -> FeatureSet,
) -> Option<&'a Model> {
    models.into_iter().min_by_key(|model| {
        let (features, unwanted) = (catalog.demands(model), unwanted(model));
        let worth = (features.len()).saturating_sub(COST_OF_UNWANTED * unwanted.len());
        let flags = defences(&(features - &unwanted));
        let attacks: BTreeSet<_> = flags.iter().filter_map(protects_against).collect();
        (
            Reverse((attacks.len(), worth)),
            model.is_versioned(),
            &model.name,
        )
    })
}

pub(crate) fn write(writer: &mut Writer, installation: Installation) -> Result<Written, String> {
    let name = if writer.is_passthrough() {
        return Err("KubeVirt ignores cpuModel on arm64, and always passes the CPU through".into());
    } else if writer.pool().is_x86() {
        x86_model(writer)?
    } else {
        writer.definition()?.model
    };
    writer.warn(format!(
        "the default holds for the whole cluster: a VM that names no model will start only on nodes \
         that have {name}, and a running one keeps its CPU until a cold restart"
    ));
    let label = keys::CPU_MODEL.key(&name);
    let (command, patch) = installation.default_model_patch(&name)?;
    let patch = yaml(&patch)?;
    Ok(Written {
        text: format!("# {command} --patch-file FILE\n{patch}"),
        verify: format!("kubectl get nodes -o name -l '{label}=true' | grep ."),
    })
}

fn x86_model(writer: &mut Writer) -> Result<String, String> {
    let (pool, catalog) = (writer.pool(), writer.catalog);
    let left_out: FeatureSet = pool.left_out.iter().map(|left| &left.feature).collect();
    let unwanted = |model: &Model| catalog.demands(model) & &left_out;
    let model = best_default(catalog, catalog.models_named(&pool.usable_models), unwanted).ok_or(
        "these hosts share no model that KubeVirt labels nodes with, so no VM would be scheduled",
    )?;
    writer.warn_of_errata_in_label(model);
    let bare = Definition {
        model: model.name.clone(),
        require: FeatureSet::new(),
        disable: FeatureSet::new(),
        features: catalog.demands(model),
    };
    writer.for_libvirt(bare);
    let (name, kept) = (&model.name, unwanted(model));
    if !kept.is_empty() {
        writer.warn(format!(
            "{name} has {kept}, which cpuModel cannot turn off; a class can"
        ));
    }
    let lost = &pool.features - &catalog.demands(model) - catalog.accelerator_features();
    let undefended = defences(&lost);
    if !undefended.is_empty() {
        writer.warn(format!(
            "no bare model has the mitigations {undefended}; `-o vmclass` keeps them"
        ));
    }
    let lost = lost - &undefended;
    if !lost.is_empty() {
        writer.warn(format!(
            "cpuModel carries no features, so guests go without {}; a class gives those too",
            some_of(lost.iter(), 6)
        ));
    }
    Ok(name.clone())
}
