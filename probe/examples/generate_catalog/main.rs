//! Prints the catalog, derived from an installed libvirt CPU map and QEMU.
//!
//! Usage: `generate_catalog CPU_MAP_DIR LIBVIRT_VERSION`

mod qmp;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Context, Result, bail};
use hostcap_compute::catalog::{CatalogData, Difference, Feature, Word};
use hostcap_compute::feature::FeatureSet;
use qmp::Qemu;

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
        "amx-tile" => "xfd",
        "tsx-ldtrk" => "rtm",
        name if name.starts_with("avx-") => "avx",
        name if name.starts_with("avx512") || name == "avx10" => "avx512f",
        name if name.starts_with("amx-") => "amx-tile",
        _ => return None,
    })
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [dir, libvirt_version] = arguments.as_slice() else {
        bail!("usage: generate_catalog CPU_MAP_DIR LIBVIRT_VERSION");
    };
    let mut data = hostcap_probe::cpu_map::read(Path::new(dir))?;
    let mut qemu = Qemu::start()?;
    data.libvirt.clone_from(libvirt_version);
    data.qemu = qemu.version()?;
    add_spellings(&mut data.features, &mut qemu)?;
    add_dependencies(&mut data.features, &mut qemu)?;
    add_qemu_definitions(&mut data, &mut qemu)?;

    println!("{{\"libvirt\":{:?},\"qemu\":{:?},", data.libvirt, data.qemu);
    println!("\"features\":[\n{}\n],", one_per_line(&data.features)?);
    println!("\"models\":[\n{}\n]}}", one_per_line(&data.models)?);
    Ok(())
}

fn one_per_line(items: &[impl serde::Serialize]) -> Result<String> {
    let lines: Result<Vec<_>, _> = items.iter().map(serde_json::to_string).collect();
    Ok(lines?.join(",\n"))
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
