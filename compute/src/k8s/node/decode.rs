//! What a Node's labels say that a guest can get.

use std::sync::Arc;

use super::keys::{self, HOSTCAP, UNDECIDED_MODEL};
use crate::cpu::{FeatureSet, HostModel, HypervisorCaps, MachineType};
use crate::k8s::{LabelMeaning, Labels};

pub(super) fn meaning_of(labels: &Labels) -> LabelMeaning {
    LabelMeaning {
        guest: guest_of(labels).map(Arc::new),
        machine_types: machine_types_of(labels),
    }
}

/// `None` when the labels name no feature and no model.
fn guest_of(labels: &Labels) -> Option<HypervisorCaps> {
    let owned = |prefix: keys::Prefix| prefix.names(labels).map(str::to_owned);
    let mut guest = HypervisorCaps {
        vendor: keys::CPU_VENDOR.names(labels).next().map(Into::into),
        features: keys::CPU_FEATURE.names(labels).collect(),
        models: owned(keys::CPU_MODEL).collect(),
        host_model: owned(keys::HOST_MODEL).next().map(|name| HostModel {
            name,
            require: keys::HOST_MODEL_FEATURE.names(labels).collect(),
            disable: FeatureSet::new(),
        }),
        physical_address_bits: (labels.get_under(HOSTCAP, "physical-address-bits"))
            .and_then(|bits| bits.parse().ok()),
        hyperv: Some(owned(keys::HYPERV).collect()),
        ..HypervisorCaps::default()
    };
    guest.unusable_models = owned(keys::CPU_MODEL_MIGRATION)
        .filter(|model| !guest.models.contains(model))
        .map(|model| (model, FeatureSet::new()))
        .collect();
    // KubeVirt labels a model that libvirt is unsure of as if it were usable.
    let is_undecided = |model: &String| {
        labels
            .get_under(HOSTCAP, &format!("{UNDECIDED_MODEL}{model}"))
            .is_some()
    };
    guest.undecided_models = guest.models.extract_if(.., is_undecided).collect();
    // KubeVirt never deletes a vendor label, so after a change of hardware there can be two.
    if keys::CPU_VENDOR
        .names(labels)
        .any(|name| guest.vendor != Some(name.into()))
    {
        guest.vendor = None;
    }
    (!guest.features.is_empty() || !guest.models.is_empty()).then_some(guest)
}

fn machine_types_of(labels: &Labels) -> Option<Arc<[MachineType]>> {
    let machine_type = |name: &str| MachineType {
        name: name.to_owned(),
        canonical: None,
    };
    let mut types: Vec<_> = keys::MACHINE_TYPE.names(labels).map(machine_type).collect();
    types.sort_unstable();
    types.dedup();
    (!types.is_empty()).then(|| types.into())
}
