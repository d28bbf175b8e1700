//! A host that is made up from a CPU model, for asking about a machine before buying it.

use std::sync::Arc;

use super::{Fact, Host, Note, NoteKind};
use crate::cpu::catalog::{Catalog, Feature, Model, Name};
use crate::cpu::{
    Arch, Component, Cpu, FeatureSet, Hazard, HostModel, HostStack, HypervisorCaps, Stack, Vendor,
};

/// What KVM gives on every x86 host, although most models do not name it.
const ON_EVERY_HOST: [&str; 6] = [
    "arat",
    "hypervisor",
    "tsc-deadline",
    "tsc_adjust",
    "vme",
    "x2apic",
];

impl Host {
    /// What a hypothetical host's name begins with. No real host name has a colon.
    pub const MODEL_PREFIX: &str = "model:";

    /// A hypothetical host with a CPU of `model`, named `model:NAME`. It offers what the versions
    /// of the model have. What no model tells, such as microcode's mitigation flags, is unknown.
    pub fn of_model(catalog: &Catalog, model: &Model) -> Self {
        let releases = releases_for(model);
        let catalog = &catalog.for_stack(releases);
        let features = features_of(catalog, model);
        let mut guest = HypervisorCaps {
            vendor: model.vendor.clone(),
            unknown: untold_features(catalog, model) - &features,
            host_model: Some(HostModel {
                name: model.name.clone(),
                require: &features - &model.libvirt,
                disable: (&model.libvirt | &model.removed) - &features,
            }),
            features,
            ..HypervisorCaps::default()
        };
        for other in catalog
            .models()
            .iter()
            .chain([model])
            .filter(|m| m.qemu.is_some())
        {
            let (name, blockers) = (other.name.clone(), catalog.demands(other) - &guest.features);
            if blockers.is_empty() {
                guest.models.insert(name);
            } else if blockers.is_subset(&guest.unknown) {
                guest.undecided_models.insert(name);
            } else {
                guest.unusable_models.insert(name, blockers);
            }
        }
        let signature = model.signatures.first();
        let mut host = Host {
            arch: Arch::X86_64,
            cpu: Arc::new(Cpu {
                vendor: model.vendor.clone(),
                brand: Some(format!("hypothetical {}", model.name)),
                family: signature.map(|signature| signature.family),
                model: signature.map(|signature| signature.model),
                stepping: signature.and_then(|signature| signature.steppings.last().copied()),
                ..Cpu::default()
            }),
            guest: Some(Arc::new(guest)),
            notes: vec![Note {
                kind: NoteKind::Missing,
                message: format!(
                    "this host is hypothetical: it is made up from the model {}",
                    model.name
                ),
                fix: Some("run `hostcap probe` on a real one".to_owned()),
            }],
            stack: Arc::new(HostStack {
                releases,
                ..HostStack::default()
            }),
            hypothetical: true,
            ..Host::named(format!("{}{}", Self::MODEL_PREFIX, model.name))
        };
        host.kvm.device = Fact::Present;
        host
    }
}

/// A host of a model that the default stack lacks is taken to run the first stack that has it.
fn releases_for(model: &Model) -> Stack {
    let components = [Component::Qemu, Component::Libvirt];
    let stack = components
        .into_iter()
        .fold(Stack::default(), |stack, component| {
            let since = component
                .lifetime(Name::Model(&model.name))
                .map(|life| life.since);
            let release = since.max(Stack::DEFAULT.release(component));
            release.map_or(stack, |release| stack.with(component, release))
        });
    if stack.is_newer_than_default() {
        stack
    } else {
        Stack::default()
    }
}

/// The features of which `model` does not say whether a real host has them.
fn untold_features(catalog: &Catalog, model: &Model) -> FeatureSet {
    let others_nesting = if model.vendor == Some(Vendor::Intel) {
        "svm"
    } else {
        "vmx"
    };
    let is_told = |feature: &Feature| {
        catalog.generation_features().contains(&feature.name)
            // A model without TSX stands for a host without it. `tsx-ctrl` comes with microcode.
            || Hazard::of(&feature.name, None) == Some(Hazard::Tsx) && feature.name != "tsx-ctrl"
            || feature.needs.iter().chain([&feature.name]).any(|name| name == others_nesting)
    };
    let untold = catalog
        .features()
        .iter()
        .filter(|f| f.qemu.is_some() && !is_told(f));
    untold.map(|f| &f.name).collect::<FeatureSet>()
        - &catalog.demands(first_version(catalog, model))
}

fn first_version<'a>(catalog: &'a Catalog, model: &'a Model) -> &'a Model {
    catalog.model(model.generation()).unwrap_or(model)
}

/// Later versions of a model add what the first forgot, so a real CPU has those features too. What
/// this version takes out of the first, as `noTSX` does, stays out.
fn features_of(catalog: &Catalog, model: &Model) -> FeatureSet {
    let own = catalog.demands(model);
    let taken_out = catalog.demands(first_version(catalog, model)) - &own;
    let versions = catalog
        .models()
        .iter()
        .filter(|m| m.generation() == model.generation());
    let mut features =
        versions.fold(own, |all, version| all | &catalog.demands(version)) - &taken_out;
    features.extend(ON_EVERY_HOST);
    features
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guest(model: &str) -> Arc<HypervisorCaps> {
        let catalog = Catalog::builtin();
        Host::of_model(catalog, catalog.model(model).unwrap())
            .guest
            .unwrap()
    }

    #[test]
    fn a_model_tells_instructions_but_not_microcode() {
        let turin = guest("EPYC-Turin");
        assert!(turin.models.contains("EPYC-Turin") && turin.models.contains("EPYC-Milan"));
        assert!(turin.features.contains("prefetchi") && turin.unknown.contains("virt-ssbd"));
        assert!(!turin.features.contains("amx-tile") && !turin.unknown.contains("amx-tile"));
        assert!(guest("GraniteRapids").unknown.contains("tsx-ctrl"));
    }

    #[test]
    fn a_version_keeps_out_what_it_takes_out() {
        assert!(guest("Icelake-Server").features.contains("rtm"));
        let without = guest("Icelake-Server-noTSX");
        assert!(
            without.features.contains("sha-ni")
                && without.unusable_models.contains_key("Icelake-Server")
        );
        assert!(
            guest("EPYC-Rome-v4")
                .unusable_models
                .contains_key("EPYC-Rome")
        );
    }
}
