//! The features and models of a libvirt CPU map, joined with a running QEMU's view of them.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hostcap_compute::cpu::FeatureSet;
use hostcap_compute::cpu::catalog::{CatalogData, Difference, Feature, ModelData, Word};

use crate::qmp::Qemu;

/// Kernel spellings that differ from libvirt's in more than case and separators.
const KERNEL_ALIASES: [(&str, &str); 5] = [
    ("ds", "dts"),
    ("invtsc", "nonstop_tsc"),
    ("mbm_local", "cqm_mbm_local"),
    ("mbm_total", "cqm_mbm_total"),
    ("tsc-deadline", "tsc_deadline_timer"),
];

/// The instruction set whose registers or state a feature uses. QEMU does not enforce these.
fn builds_on(feature: &str) -> Option<&'static str> {
    Some(match feature {
        "avx" | "mpx" | "pku" | "xfd" | "xgetbv1" | "xsavec" | "xsaveopt" | "xsaves" => "xsave",
        "avx2" | "f16c" | "fma" | "fma4" | "sha512" | "sm3" | "sm4" | "xop" => "avx",
        "vaes" | "vpclmulqdq" => "avx",
        "avx512f" => "avx2",
        // As in Linux's `cpuid-deps.c`, by which a guest hides the one without the other.
        "avx512-bf16" | "avx512-vp2intersect" | "avx512bitalg" | "avx512vbmi2" | "avx512vnni" => {
            "avx512vl"
        }
        "avx512-fp16" => "avx512bw",
        "amx-tile" => "xfd",
        "tsx-ldtrk" => "rtm",
        "apxf" => "xsave",
        "avx10-vnni-int" => "avx10",
        "cet-ibt" | "cet-ss" => "xsaves",
        name if name.starts_with("avx-") => "avx",
        name if name.starts_with("avx512") || name == "avx10" => "avx512f",
        name if name.starts_with("amx-") => "amx-tile",
        _ => return None,
    })
}

/// The CPU map in `dir`, with what `qemu` makes of each of its features and models. Where `older`
/// is given, its names come first and in its order.
pub(crate) fn join(
    dir: &Path,
    libvirt: &str,
    qemu: &mut Qemu,
    older: Option<&CatalogData>,
) -> Result<CatalogData> {
    let mut data = hostcap_probe::cpu_map::read(dir)?;
    libvirt.clone_into(&mut data.libvirt);
    data.qemu = qemu.version()?;
    add_spellings(&mut data.features, qemu)?;
    add_dependencies(&mut data.features, qemu)?;
    if let Some(older) = older {
        let place = |name: &str| older.models.iter().position(|model| model.name == name);
        data.models
            .sort_by_key(|model| place(&model.name).unwrap_or(usize::MAX));
        add_qemu_only_models(&mut data, qemu)?;
    }
    add_qemu_definitions(&mut data, qemu)?;
    Ok(data)
}

/// What `newer` adds to `older`. The catalog has one definition of a model for all releases, so a
/// changed one is an error.
pub(crate) fn additions(older: &CatalogData, mut newer: CatalogData) -> Result<CatalogData> {
    for (old, new) in older.models.iter().zip(&newer.models) {
        ensure!(
            old == new,
            "the definition of {} has changed: {new:?}",
            old.name
        );
    }
    newer.models.drain(..older.models.len());
    newer
        .features
        .retain(|new| older.features.iter().all(|old| old.name != new.name));
    Ok(newer)
}

/// Adds the versions of a model that QEMU has and libvirt does not have yet.
fn add_qemu_only_models(data: &mut CatalogData, qemu: &mut Qemu) -> Result<()> {
    let mut names: Vec<_> = qemu.definitions()?.into_iter().map(|d| d.name).collect();
    names.sort();
    names.retain(|name| data.models.iter().all(|model| model.name != *name));
    for name in names {
        let Some((generation, _)) = name.rsplit_once("-v") else {
            continue;
        };
        let first = data.models.iter().find(|model| model.name == generation);
        let first = first.with_context(|| format!("libvirt has no version of {name}"))?;
        let mut members = expand(qemu, &data.features, &name, &BTreeMap::new())?;
        // libvirt's definitions differ from TCG's expansion in these.
        members -= &FeatureSet::from_iter(["hypervisor", "monitor", "topoext"]);
        members.insert("vme");
        data.models.push(ModelData {
            vendor: first.vendor.clone(),
            signatures: first.signatures.clone(),
            libvirt: Difference::between(&FeatureSet::new(), &members),
            name,
            ..ModelData::default()
        });
    }
    Ok(())
}

fn add_spellings(features: &mut [Feature], qemu: &mut Qemu) -> Result<()> {
    let flags = qemu.expand("base", &BTreeMap::new())?;
    for feature in features {
        feature.qemu = std::iter::once(&feature.name)
            .chain(&feature.aliases)
            .find(|name| flags.contains_key(*name))
            .cloned();
        let kernel = KERNEL_ALIASES
            .iter()
            .filter(|(name, _)| *name == feature.name);
        feature
            .aliases
            .extend(kernel.map(|(_, alias)| (*alias).to_owned()));
    }
    Ok(())
}

/// Turns every flag on but one, and sees which others QEMU withholds.
fn add_dependencies(features: &mut [Feature], qemu: &mut Qemu) -> Result<()> {
    let known = features.to_vec();
    let all_on = known
        .iter()
        .filter_map(|f| Some((f.qemu.as_deref()?, true)));
    let all_on: BTreeMap<_, _> = all_on.collect();
    let everything = expand(qemu, &known, "base", &all_on)?;
    for parent in &known {
        let Some(flag) = &parent.qemu else { continue };
        let mut flags = all_on.clone();
        flags.insert(flag, false);
        let lost = &everything - &expand(qemu, &known, "base", &flags)?;
        for feature in features.iter_mut().filter(|f| f.name != parent.name) {
            if lost.contains(&feature.name) {
                feature.needs.push(parent.name.clone());
            }
        }
    }
    for feature in features {
        feature
            .builds_on
            .extend(builds_on(&feature.name).map(str::to_owned));
        // QEMU ties only some of these MSRs to vmx, but no guest sees any without it.
        let is_vmx_bit = matches!(feature.word, Word::Msr(0x480..=0x491));
        if is_vmx_bit && !feature.needs.iter().any(|need| need == "vmx") {
            feature.needs.push("vmx".to_owned());
        }
    }
    Ok(())
}

fn add_qemu_definitions(data: &mut CatalogData, qemu: &mut Qemu) -> Result<()> {
    let definitions = qemu.definitions()?;
    let names = data.features.iter().map(|feature| &feature.name);
    let vmx_bits: FeatureSet = names.filter(|name| name.starts_with("vmx-")).collect();
    let mut done: Vec<(String, FeatureSet, FeatureSet)> = Vec::new();
    let mut members: HashMap<String, FeatureSet> = HashMap::new();
    for model in &mut data.models {
        let inherited = match &model.base {
            Some(base) => members
                .get(base)
                .context("a base follows its heir")?
                .clone(),
            None => FeatureSet::new(),
        };
        let libvirt = model.libvirt.applied_to(&inherited);
        let mut nested = FeatureSet::new();
        if let Some(definition) = definitions.iter().find(|d| d.name == model.name) {
            let bare = expand(qemu, &data.features, &model.name, &BTreeMap::new())?;
            let with_vmx = [("vmx", true)].into();
            nested = expand(qemu, &data.features, &model.name, &with_vmx)? & &vmx_bits;
            model.qemu = Some(Difference::between(
                &(&libvirt - &vmx_bits),
                &(bare - &vmx_bits),
            ));
            model.alias_of.clone_from(&definition.alias_of);
        }
        // The nearest earlier model as the base keeps the file small and quick to load.
        let distance = |a: &FeatureSet, b: &FeatureSet| (a - b).len() + (b - a).len();
        let nearest = done
            .iter()
            .min_by_key(|(_, l, n)| distance(l, &libvirt) + distance(n, &nested));
        let none = FeatureSet::new();
        model.base = nearest.map(|(name, ..)| name.clone());
        model.libvirt = Difference::between(nearest.map_or(&none, |base| &base.1), &libvirt);
        model.qemu_nested = Difference::between(nearest.map_or(&none, |base| &base.2), &nested);
        members.insert(model.name.clone(), libvirt.clone());
        done.push((model.name.clone(), libvirt, nested));
    }
    Ok(())
}

/// The features that `model` with `flags` has on, under libvirt's names.
fn expand(
    qemu: &mut Qemu,
    features: &[Feature],
    model: &str,
    flags: &BTreeMap<&str, bool>,
) -> Result<FeatureSet> {
    let expanded = qemu.expand(model, flags)?;
    let is_on = |f: &&Feature| {
        f.qemu
            .as_ref()
            .is_some_and(|flag| expanded.get(flag) == Some(&true))
    };
    Ok(features.iter().filter(is_on).map(|f| &f.name).collect())
}
