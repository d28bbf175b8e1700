//! The fields of a VM that a class reads and writes, as a small manifest of their own. An edit is
//! tried on that, so that no whole manifest has to be kept.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::manifest::read_vm;
use super::{APPLIED_ANNOTATION, CLASS_LABEL, FRACTION_ANNOTATION, Refusal};
use crate::k8s::{Effect, Toleration, TolerationOperator};
use crate::platform::kubevirt::fields::stated;
use crate::platform::kubevirt::spec::{HOST_MODEL, HOST_PASSTHROUGH};
use crate::platform::kubevirt::{InstanceSpec, VirtualMachine};

impl VirtualMachine {
    pub(crate) fn class_fields(&self) -> Value {
        let (spec, metadata) = (self.template(), &self.metadata);
        let annotations = [APPLIED_ANNOTATION, FRACTION_ANNOTATION].into_iter();
        let annotations = annotations.filter_map(|key| Some((key, metadata.annotation(key)?)));
        let label = self.class_name().map(|class| (CLASS_LABEL, class));
        let terms = json!({"nodeSelectorTerms": spec.affinity_terms()});
        json!({
            "metadata": {
                "labels": BTreeMap::from_iter(label),
                "annotations": BTreeMap::from_iter(annotations),
            },
            "spec": {"template": {"spec": {
                "domain": {
                    "cpu": {"model": spec.domain.cpu.model, "features": spec.cpu_features()},
                    "resources": {"requests": {"cpu": spec.cpu_request()}},
                },
                "nodeSelector": spec.node_selector,
                "tolerations": spec.tolerations,
                "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}},
            }}},
        })
    }

    /// The VM as it is after `edit` has changed its manifest.
    pub(crate) fn edited(&self, edit: impl FnOnce(&mut Value)) -> Result<Self, Refusal> {
        let mut fields = self.class_fields();
        edit(&mut fields);
        // An edit removes the objects that it leaves empty.
        let metadata = fields.get("metadata").cloned().unwrap_or_else(|| json!({}));
        let spec = fields.pointer_mut("/spec/template/spec").map(Value::take);
        let edited = read_vm(&json!({"metadata": metadata, "spec": {"template": {"spec": spec}}}))?;
        let mut vm = self.clone();
        vm.metadata.annotations.remove(APPLIED_ANNOTATION);
        vm.metadata.annotations.extend(edited.metadata.annotations);
        vm.metadata.labels.extend(edited.metadata.labels);
        let (spec, edited) = (&mut vm.spec.template.spec, edited.spec.template.spec);
        spec.set_affinity_terms(edited.affinity_terms().to_vec());
        spec.domain.cpu.model = edited.domain.cpu.model;
        spec.domain.cpu.features = edited.domain.cpu.features;
        spec.domain.resources.requests.cpu = edited.domain.resources.requests.cpu;
        (spec.node_selector, spec.tolerations) = (edited.node_selector, edited.tolerations);
        Ok(vm)
    }

    /// Without a model or features in its template.
    pub(crate) fn without_cpu(&self) -> Self {
        let mut vm = self.clone();
        let cpu = &mut vm.spec.template.spec.domain.cpu;
        (cpu.model, cpu.features) = Default::default();
        vm
    }

    pub(crate) fn without_preference(&self) -> Self {
        let mut vm = self.clone();
        vm.spec.preference = None;
        vm
    }

    pub(crate) fn instancetype_name(&self) -> Option<&str> {
        stated(&self.spec.instancetype.as_ref()?.name)
    }

    pub(crate) fn preference_name(&self) -> Option<&str> {
        stated(&self.spec.preference.as_ref()?.name)
    }

    /// Whether both name the same instancetype in the same way, or none.
    pub(crate) fn has_instancetype_of(&self, other: &Self) -> bool {
        self.spec.instancetype == other.spec.instancetype
    }
}

impl InstanceSpec {
    /// The model, or the one that KubeVirt gives in a cluster that configures none.
    pub(crate) fn effective_model(&self) -> &str {
        let default = if self.is_host_model() {
            HOST_MODEL
        } else {
            HOST_PASSTHROUGH
        };
        self.cpu_model().unwrap_or(default)
    }

    pub(crate) fn cpus_per_socket(&self) -> u32 {
        let counts = [self.domain.cpu.cores, self.domain.cpu.threads];
        let counts = counts.into_iter().flatten().filter(|&count| count > 0);
        counts.fold(1, u32::saturating_mul)
    }

    pub(crate) fn is_placed_like(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|spec| spec.tolerations.iter().map(plain));
        self.node_selector == other.node_selector
            && self.affinity_terms() == other.affinity_terms()
            && self.pod_terms().eq(other.pod_terms())
            && ours.eq(theirs)
    }
}

/// One spelling for each toleration, since Go clients drop empty fields when they write a VM back.
pub(super) fn plain(toleration: &Toleration) -> Toleration {
    let toleration = toleration.clone();
    Toleration {
        key: toleration.key.filter(|key| !key.is_empty()),
        operator: toleration.operator.or(Some(TolerationOperator::Equal)),
        value: toleration.value.filter(|value| !value.is_empty()),
        effect: toleration.effect.filter(|effect| *effect != Effect::Any),
        ..toleration
    }
}
