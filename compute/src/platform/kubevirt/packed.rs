//! Instances in the form in which a watch keeps tens of thousands of them.

use std::mem::take;
use std::sync::Arc;

use super::devices::Volume;
use super::spec::{Affinity, Memory, Requirements};
use super::wire::{Dialect, InstanceStatus};
use super::{InstanceSpec, VirtualMachineInstance};
use crate::k8s::{Interner, Labels, Metadata, NodeSelectorTerm, SpreadConstraint};

/// kubectl's copy of the whole object.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Two are equal unless something changed that the judge reads.
#[derive(Clone, Debug, PartialEq)]
pub struct PackedInstance {
    dialect: Dialect,
    name: String,
    namespace: Option<String>,
    uid: Option<String>,
    labels: Labels,
    annotations: Labels,
    /// Without the parts below, in which VMs that are otherwise alike differ.
    spec: Arc<InstanceSpec>,
    size: Arc<(Memory, Requirements)>,
    node_terms: Arc<[NodeSelectorTerm]>,
    /// The rest of its affinity, and its topology spread.
    pod_rules: Arc<(Option<Box<Affinity>>, Vec<SpreadConstraint>)>,
    volumes: Box<[Volume]>,
    status: InstanceStatus,
}

impl PackedInstance {
    /// Packs an instance, which shares the parts of its spec with like ones.
    pub fn new(instance: VirtualMachineInstance, interner: &mut Interner) -> Self {
        let VirtualMachineInstance {
            dialect,
            mut metadata,
            mut spec,
            status,
        } = instance;
        metadata.annotations.remove(LAST_APPLIED);
        let volumes = take(&mut spec.volumes);
        let mut size = Arc::new((
            take(&mut spec.domain.memory),
            take(&mut spec.domain.resources),
        ));
        let mut node_terms: Arc<[_]> = match spec.affinity_terms() {
            [] => Arc::default(),
            _ => take(spec.affinity_terms_mut()).into(),
        };
        let mut pod_rules = Arc::new((
            spec.affinity.take(),
            take(&mut spec.topology_spread_constraints),
        ));
        let mut spec = Arc::new(spec);
        interner.share(&mut size);
        interner.share(&mut node_terms);
        interner.share(&mut pod_rules);
        interner.share(&mut spec);
        Self {
            dialect,
            name: metadata.name,
            namespace: metadata.namespace,
            uid: metadata.uid,
            labels: metadata.labels.into_iter().collect(),
            annotations: metadata.annotations.into_iter().collect(),
            size,
            node_terms,
            pod_rules,
            volumes,
            spec,
            status,
        }
    }

    /// The UID that tells it from an earlier instance of the same name.
    pub fn uid(&self) -> Option<&str> {
        self.uid.as_deref()
    }

    /// The instance, without the versions, times and finalizers of its metadata.
    pub fn unpack(&self) -> VirtualMachineInstance {
        let mut spec = InstanceSpec::clone(&self.spec);
        spec.volumes = self.volumes.clone();
        (spec.domain.memory, spec.domain.resources) = (*self.size).clone();
        (spec.affinity, spec.topology_spread_constraints) = (*self.pod_rules).clone();
        if !self.node_terms.is_empty() {
            *spec.affinity_terms_mut() = self.node_terms.to_vec();
        }
        VirtualMachineInstance {
            dialect: self.dialect,
            metadata: Metadata {
                name: self.name.clone(),
                namespace: self.namespace.clone(),
                uid: self.uid.clone(),
                labels: self.labels.to_map(),
                annotations: self.annotations.to_map(),
                ..Metadata::default()
            },
            spec,
            status: self.status.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

    fn instance(name: &str, cores: usize) -> VirtualMachineInstance {
        let instance = json!({
            "apiVersion": "kubevirt.io/v1",
            "metadata": {
                "name": name, "namespace": "a", "uid": name,
                "labels": {"app": name, "kubevirt.io/nodeName": "n"},
                "annotations": {"vm.kubevirt.io/os": "rhel9"},
            },
            "spec": {
                "domain": {"cpu": {"cores": cores}, "memory": {"guest": format!("{}Gi", name.len())}},
                "affinity": {
                    "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [
                        {"matchExpressions": [{"key": name, "operator": "Exists"}]},
                    ]}},
                    "podAntiAffinity": {REQUIRED: [{"topologyKey": "zone"}]},
                },
                "topologySpreadConstraints": [{"topologyKey": "zone", "maxSkew": 1}],
                "volumes": [{"name": "root", "dataVolume": {"name": name}}],
            },
            "status": {"phase": "Running", "nodeName": "n"},
        });
        serde_json::from_value(instance).unwrap()
    }

    #[test]
    fn like_instances_share_a_spec_and_keep_their_own_size_place_and_volumes() {
        let mut interner = Interner::default();
        let all = [("a", 2), ("bb", 2), ("c", 4)];
        let [a, b, c] =
            all.map(|(name, cores)| PackedInstance::new(instance(name, cores), &mut interner));
        assert!(Arc::ptr_eq(&a.spec, &b.spec) && Arc::ptr_eq(&a.pod_rules, &c.pod_rules));
        let whole = all.map(|(name, cores)| instance(name, cores));
        assert_eq!([a, b, c].map(|packed| packed.unpack()), whole);
    }
}
