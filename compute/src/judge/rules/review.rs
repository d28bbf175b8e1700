//! Warnings about a CPU that runs, but serves its guest badly.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::platform::newest_machine_type;
use crate::cpu::catalog::Catalog;
use crate::cpu::{FeatureSet, Hazard, Level, Vendor, hazards};
use crate::host::Host;
use crate::vm::{Change, Finding, GuestCpu, GuestDemands, Topic};

/// QEMU's generic 64-bit models, which report CPU family 15.
const FAMILY_15: [&str; 2] = ["kvm64", "qemu64"];

/// Reviews the CPU that a guest gets on each of its `sources`. All the hosts on which it can start
/// reach `common_level`.
pub(in crate::judge) fn review(
    catalog: &Catalog,
    demands: &GuestDemands,
    sources: &[(&Host, Arc<GuestCpu>)],
    common_level: Option<Level>,
) -> Vec<Finding> {
    let features = Vec::from_iter(sources.iter().map(|(_, cpu)| cpu.features(catalog)));
    let mut findings = Vec::new();
    // Without a known model or a host's features, nothing says what the guest has.
    let is_described = demands
        .cpu
        .model
        .as_deref()
        .is_none_or(|name| catalog.model(name).is_some());
    let certain =
        FeatureSet::intersection(&features).filter(|set| is_described && set.contains("fpu"));
    if let Some(certain) = certain {
        findings.extend(level_too_low(
            demands,
            &sources[0].1,
            &certain,
            common_level,
        ));
        findings.extend(missing_prerequisites(catalog, demands, &certain));
    }
    findings.extend(family_15(demands, sources.iter().map(|(host, _)| *host)));
    let mut by_hazard = BTreeMap::<Hazard, FeatureSet>::new();
    for ((source, _), features) in sources.iter().zip(&features) {
        let features = &(features - &left_off_by_qemu(catalog, demands, source, features));
        for (name, hazard) in hazards(features, source.vendor()) {
            by_hazard.entry(hazard).or_default().insert(name);
        }
    }
    findings.extend(by_hazard.into_iter().map(|(hazard, names)| {
        let message = format!("the guest has features that can break migration ({hazard})");
        Finding::new(
            Topic::Hazard,
            message,
            demands.remedy_without(catalog, &names),
        )
        .naming(names)
    }));
    findings
}

/// libvirt's host-model leaves `svm` to the base model, and QEMU turns it off in a named model. A
/// move is still judged as if the guest had it, since that was seen with one libvirt alone.
fn left_off_by_qemu(
    catalog: &Catalog,
    demands: &GuestDemands,
    source: &Host,
    features: &FeatureSet,
) -> FeatureSet {
    let host_model = source.guest.as_ref().and_then(|it| it.host_model.as_ref());
    let is_left_to_base = host_model.is_some_and(|it| !it.require.contains("svm"))
        && !(&demands.cpu.require | &demands.optional).contains("svm");
    let is_host_model =
        demands.platform.uses_libvirt && demands.host_cpu.is_some() && !demands.cpu.passthrough;
    let others = features.filtered(|name| name != "svm");
    features.filtered(|name| {
        is_host_model
            && is_left_to_base
            && (name == "svm" || catalog.missing_prerequisites(name, &others).contains("svm"))
    })
}

fn level_too_low(
    demands: &GuestDemands,
    running: &GuestCpu,
    features: &FeatureSet,
    common_level: Option<Level>,
) -> Option<Finding> {
    // Proxmox may have put another model in the place of a custom one.
    let own = demands
        .cpu_name()
        .filter(|_| running.model == demands.cpu.model);
    let cpu = own.or(running.model.as_deref()).unwrap_or("its host's CPU");
    let level = Level::of(features);
    let remedy = demands.common_model_remedy();
    if let Some(system) = demands
        .guest_system
        .filter(|system| !system.features().is_subset(features))
    {
        let message = format!(
            "with {cpu} the guest is below {}, which {} needs to boot; it lacks",
            system.level(),
            system.title()
        );
        return Some(
            Finding::new(Topic::GuestCpu, message, remedy).naming(system.features() - features),
        );
    }
    let of_hosts = common_level?;
    let next = Level::ALL.into_iter().find(|next| Some(*next) > level)?;
    (Some(of_hosts) > level && demands.cpu.model.is_some()).then(|| {
        let message = format!(
            "with {cpu} the guest is below {next}, although all its hosts reach {of_hosts}"
        );
        Finding::new(Topic::GuestCpu, message, remedy)
    })
}

/// Flags that the definition turns on, and that a guest cannot use without others.
fn missing_prerequisites(
    catalog: &Catalog,
    demands: &GuestDemands,
    features: &FeatureSet,
) -> Option<Finding> {
    demands.cpu.model.as_ref()?;
    // QEMU adds these by itself, so no model lists them.
    let given = features | &(catalog.accelerator_features() - &FeatureSet::from_iter(["svm"]));
    let (mut useless, mut missing) = (FeatureSet::new(), FeatureSet::new());
    for name in features.iter() {
        let lacking = catalog.missing_prerequisites(name, &given);
        if !lacking.is_empty()
            && (demands.cpu.require.contains(name) || !(&lacking & &demands.cpu.disable).is_empty())
        {
            useless.insert(name);
            missing |= &lacking;
        }
    }
    (!missing.is_empty()).then(|| {
        let message = format!("without {missing} the guest cannot use features that it is given");
        Finding::new(
            Topic::GuestCpu,
            message,
            demands.remedy(Change::FeaturesOn(missing)),
        )
        .naming(useless)
    })
}

fn family_15<'h>(
    demands: &GuestDemands,
    mut sources: impl Iterator<Item = &'h Host>,
) -> Option<Finding> {
    let model = demands.cpu.model.as_deref()?;
    let is_generic = FAMILY_15.contains(&model.strip_suffix("-v1").unwrap_or(model));
    (is_generic && sources.any(|host| host.vendor() == Some(&Vendor::Amd))).then(|| {
        let cpu = match &demands.type_name {
            Some(own) => format!("{own}, which is based on {model},"),
            None => format!("a CPU based on {model}"),
        };
        let message = format!(
            "on AMD, {cpu} reports family 15, so software may take it for an old Opteron and use instructions that it lacks"
        );
        Finding::new(Topic::GuestCpu, message, demands.common_model_remedy())
    })
}

/// QEMU 10 began to report `ht` for a socket with several threads. libvirt then finds a feature on
/// the target that a guest which started under an older QEMU does not have, and refuses the move.
pub(in crate::judge) fn ht_after_qemu_10(
    demands: &GuestDemands,
    cpu: &GuestCpu,
    target: &Host,
) -> Option<Finding> {
    let major = |name: &str| {
        let version = name
            .strip_prefix("pc-q35-")
            .or_else(|| name.strip_prefix("pc-i440fx-"))?;
        version.split('.').next()?.parse::<u32>().ok()
    };
    let may_matter = demands.platform.uses_libvirt
        && demands.has_threaded_sockets
        && !cpu.require.contains("ht");
    let began_before = may_matter && major(cpu.machine_type.as_deref()?)? < 10;
    (began_before && major(&newest_machine_type(target, "pc-")?)? >= 10).then(|| {
        Finding::new(
            Topic::Hazard,
            "if the guest started before QEMU 10, a target with QEMU 10 adds ht to it, and libvirt refuses the move unless it has the fix for that",
            format!("update libvirt on the target, or {}", demands.platform.cold_start),
        )
    })
}
