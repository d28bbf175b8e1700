//! A fragment of a KubeVirt VirtualMachine, and a VirtualMachineClass.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Installation;
use crate::baseline::BaseUse;
use crate::class::status::pinned;
use crate::class::{
    ClassSpec, CpuModel, CpuSpec, CpuType, FROZEN_ANNOTATION, Version, VirtualMachineClass,
};
use crate::cpu::{Arch, Distribution};
use crate::k8s::node::keys;
use crate::k8s::{Requirement, Selector, SelectorKind, check_key};
use crate::platform::writer::{Definition, Spec, Template, Writer, Written, yaml};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Instance<'a> {
    domain: Domain<'a>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    node_selector: &'a BTreeMap<String, String>,
}

#[derive(Serialize)]
struct Domain<'a> {
    cpu: DomainCpu<'a>,
}

#[derive(Serialize)]
struct DomainCpu<'a> {
    model: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    features: Vec<Feature<'a>>,
}

#[derive(Serialize)]
struct Feature<'a> {
    name: &'a str,
    policy: &'a str,
}

pub(crate) fn write_vm(writer: &mut Writer, installation: Installation) -> Result<Written, String> {
    let definition = definition(writer)?;
    let selector = selector(writer)?;
    if !selector.match_expressions.is_empty() {
        writer.warn(format!(
            "a nodeSelector cannot carry all of {selector}: add node affinity"
        ));
    }
    let feature = |(name, on)| Feature {
        name,
        policy: if on { "require" } else { "disable" },
    };
    let cpu = DomainCpu {
        model: &definition.model,
        features: definition.flags().map(feature).collect(),
    };
    let spec = Template::of(Instance {
        domain: Domain { cpu },
        node_selector: &selector.match_labels,
    });
    Ok(Written {
        text: yaml(&Spec { spec })?,
        verify: verify(writer, &definition, selector, installation),
    })
}

pub(crate) fn write_class(
    writer: &mut Writer,
    installation: Installation,
) -> Result<Written, String> {
    let definition = definition(writer)?;
    let selector = selector(writer)?;
    let features = &definition.features;
    let cpu = match (writer.is_passthrough(), features.is_empty()) {
        (true, _) => CpuSpec::of_type(CpuType::HostPassthrough),
        (false, true) => CpuSpec {
            model: Some(definition.model.clone()),
            ..CpuSpec::of_type(CpuType::Model)
        },
        (false, false) => CpuSpec {
            features: features.iter().map(str::to_owned).collect(),
            ..CpuSpec::of_type(CpuType::Features)
        },
    };
    let is_features = cpu.r#type == CpuType::Features;
    let spec = ClassSpec {
        node_selector: selector.clone(),
        ..ClassSpec::new(cpu)
    };
    let mut class = VirtualMachineClass::new(writer.subject.name, spec);
    if is_features {
        let model = CpuModel {
            name: definition.model.clone(),
            require: definition.require.clone(),
            disable: definition.disable.clone(),
            ..CpuModel::default()
        };
        let annotations = &mut class.metadata.annotations;
        annotations.insert(FROZEN_ANNOTATION.into(), pinned(features.clone(), model));
    }
    let mut text = yaml(&class)?;
    // Without sizing policies, a class reads the same in both versions.
    if writer
        .catalog
        .stack()
        .kubevirt
        .is_some_and(|it| !it.serves_newer_classes())
    {
        let [newer, older] = [Version::V1alpha3, Version::V1alpha2].map(Version::api_version);
        text = text.replacen(&newer, &older, 1);
    }
    Ok(Written {
        text,
        verify: verify(writer, &definition, selector, installation),
    })
}

/// KubeVirt selects nodes by the model's label, so the base must run as it is on every host. It
/// gives the generic models no label.
fn definition(writer: &mut Writer) -> Result<Definition, String> {
    let pool = writer.pool();
    if let Some(bits) = pool.physical_address_bits.filter(|_| pool.is_x86()) {
        writer.warn(format!(
            "KubeVirt cannot pin the address width; the narrowest host has {bits} bits"
        ));
    }
    if !pool.is_x86() || pool.model.is_none() {
        return writer.definition();
    }
    let own = pool.labelled_base(writer.catalog, pool.vendor.as_ref());
    let base = own
        .or_else(|| pool.labelled_base(writer.catalog, None))
        .ok_or(
            "these hosts share no model that KubeVirt labels nodes with, so the VM would never be \
         scheduled; use host-passthrough on like hosts",
        )?;
    let nearest = pool.model.as_ref().and_then(|it| writer.catalog.model(it));
    if let Some(nearest) = nearest.filter(|nearest| nearest.generation() != base.generation()) {
        writer.warn(format!(
            "the base is {} and not {}, since KubeVirt needs a model that every host is sure to \
             run as it is",
            base.name, nearest.name
        ));
    }
    writer.warn_of_errata_in_label(base);
    let definition = writer.rebased(base, BaseUse::AsIs);
    Ok(writer.for_libvirt(definition))
}

fn selector(writer: &Writer) -> Result<Selector, String> {
    if let Some(selector) = writer.subject.selector {
        selector
            .validate(SelectorKind::Node)
            .map_err(|error| error.to_string())?;
        return Ok(selector.clone());
    }
    let pool = writer.pool();
    let vendor = pool
        .vendor
        .as_ref()
        .map(|vendor| keys::CPU_VENDOR.key(vendor.as_str()));
    let label = match vendor.filter(|key| !writer.is_passthrough() && check_key(key).is_ok()) {
        Some(key) => Some((key, "true".to_owned())),
        None if pool.arch == Arch::Unknown => None,
        None => Some((keys::ARCH.into(), pool.arch.kubernetes_name().into())),
    };
    Ok(Selector {
        match_labels: label.into_iter().collect(),
        ..Selector::default()
    })
}

/// Lists the nodes that KubeVirt would consider, and fails if there is none.
fn verify(
    writer: &Writer,
    definition: &Definition,
    mut selector: Selector,
    installation: Installation,
) -> String {
    if !writer.is_passthrough() {
        let features = definition
            .require
            .iter()
            .map(|name| keys::CPU_FEATURE.key(name));
        let keys = features.chain([keys::CPU_MODEL.key(&definition.model)]);
        selector
            .match_labels
            .extend(keys.map(|key| (key, "true".to_owned())));
    }
    // kubectl sees the labels as they are stored.
    if installation.distribution == Distribution::Deckhouse {
        let stored = |it: Requirement| Requirement {
            key: keys::as_deckhouse_stores(&it.key),
            ..it
        };
        selector = Selector {
            match_expressions: selector.requirements().map(stored).collect(),
            ..Selector::default()
        };
    }
    format!("kubectl get nodes -o name -l '{selector}' | grep .")
}
