//! What a Node's labels say that a guest can get.

use std::sync::Arc;

use itertools::Itertools;

use super::keys::{self, HOSTCAP, UNDECIDED_MODEL};
use crate::cpu::{FeatureSet, HostModel, HypervisorCaps, MachineType, Vendor};
use crate::k8s::Labels;

/// `None` when the labels name no feature and no model.
pub(super) fn guest_of(labels: &Labels) -> Option<HypervisorCaps> {
    let owned = |prefix: keys::Prefix| prefix.names(labels).map(str::to_owned);
    let mut guest = HypervisorCaps {
        // KubeVirt never deletes a vendor label, so after a change of hardware there can be two.
        vendor: keys::CPU_VENDOR
            .names(labels)
            .map(Vendor::from)
            .all_equal_value()
            .ok(),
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
    (!guest.features.is_empty() || !guest.models.is_empty()).then_some(guest)
}

pub(super) fn machine_types_of(labels: &Labels) -> Option<Arc<[MachineType]>> {
    let machine_type = |name: &str| MachineType {
        name: name.to_owned(),
        canonical: None,
    };
    let names = keys::MACHINE_TYPE.names(labels).sorted_unstable().dedup();
    let types = names.map(machine_type).collect_vec();
    (!types.is_empty()).then(|| types.into())
}
