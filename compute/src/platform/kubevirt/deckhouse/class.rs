//! What Deckhouse makes of a VM's class.

use super::super::spec::{HOST_MODEL, HOST_PASSTHROUGH};
use super::super::{CpuFeature, InstanceSpec};
use super::BASE_MODELS;
use crate::class::{CpuType, VirtualMachineClass};
use crate::cpu::{FeatureSet, INVTSC};
use crate::k8s::NodeSelectorTerm;
use crate::vm::{FeaturePolicy, Finding, Topic};

/// Gives the instance its class's CPU and placement, as Deckhouse does.
pub(super) fn apply_class(
    class: &VirtualMachineClass,
    spec: &mut InstanceSpec,
) -> Result<(), Finding> {
    let unusable = |why: String| {
        let remedy = "give the class as the cluster stores it, with its status";
        Finding::new(
            Topic::Definition,
            format!("its class {} {why}", class.name()),
            remedy,
        )
    };
    let given = class
        .spec()
        .map_err(|cause| unusable(format!("is invalid: {cause}")))?;
    spec.node_selector
        .extend(given.node_selector.match_labels.clone());
    spec.tolerations.extend(given.tolerations.iter().cloned());
    let expressions = &given.node_selector.match_expressions;
    if !expressions.is_empty() {
        let terms = spec.affinity_terms_mut();
        if terms.is_empty() {
            terms.push(NodeSelectorTerm::default());
        }
        for term in terms {
            term.match_expressions.extend(expressions.iter().cloned());
        }
    }
    let cpu = &mut spec.domain.cpu;
    let model = match given.cpu.r#type {
        CpuType::Host => HOST_MODEL,
        CpuType::HostPassthrough => HOST_PASSTHROUGH,
        CpuType::Model => given.cpu.model.as_deref().unwrap_or_default(),
        CpuType::Discovery | CpuType::Features => {
            let mut enabled: FeatureSet = given.cpu.features.iter().collect();
            if let Some(status) = &class.status {
                enabled |= &status.cpu_features.enabled;
            }
            if enabled.is_empty() {
                return Err(unusable("has discovered no features yet".to_owned()));
            }
            cpu.features = features_over_base(&enabled);
            BASE_MODELS[0]
        }
    };
    cpu.model = Some(model.to_owned());
    Ok(())
}

/// The base model has `svm`, which Intel's CPUs lack, so that is optional unless it is enabled.
fn features_over_base(enabled: &FeatureSet) -> Vec<CpuFeature> {
    let names = enabled
        .iter()
        .chain((!enabled.contains("svm")).then_some("svm"));
    let feature = |name: &str| CpuFeature {
        name: name.to_owned(),
        policy: if name != INVTSC && enabled.contains(name) {
            FeaturePolicy::Require
        } else {
            FeaturePolicy::Optional
        },
    };
    names.map(feature).collect()
}
