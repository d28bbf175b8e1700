//! Instances in the form in which a watch keeps tens of thousands of them.

use std::sync::Arc;

use super::devices::Volume;
use super::wire::{Dialect, InstanceStatus};
use super::{InstanceSpec, VirtualMachineInstance};
use crate::k8s::{Interner, Labels, Metadata};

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
    /// Without its volumes, whose claims are all that differs between like VMs.
    spec: Arc<InstanceSpec>,
    volumes: Box<[Volume]>,
    status: InstanceStatus,
}

impl PackedInstance {
    /// Packs an instance, which shares its spec with like ones.
    pub fn new(instance: VirtualMachineInstance, interner: &mut Interner) -> Self {
        let VirtualMachineInstance {
            dialect,
            mut metadata,
            mut spec,
            status,
        } = instance;
        metadata.annotations.remove(LAST_APPLIED);
        let volumes = std::mem::take(&mut spec.volumes);
        let mut spec = Arc::new(spec);
        interner.share(&mut spec);
        Self {
            dialect,
            name: metadata.name,
            namespace: metadata.namespace,
            uid: metadata.uid,
            labels: metadata.labels.into_iter().collect(),
            annotations: metadata.annotations.into_iter().collect(),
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
            spec: InstanceSpec {
                volumes: self.volumes.clone(),
                ..InstanceSpec::clone(&self.spec)
            },
            status: self.status.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn instance(name: &str, cores: usize) -> VirtualMachineInstance {
        let instance = json!({
            "apiVersion": "kubevirt.io/v1",
            "metadata": {
                "name": name, "namespace": "a", "uid": name,
                "labels": {"app": name, "kubevirt.io/nodeName": "n"},
                "annotations": {"vm.kubevirt.io/os": "rhel9"},
            },
            "spec": {
                "domain": {"cpu": {"cores": cores}},
                "volumes": [{"name": "root", "dataVolume": {"name": name}}],
            },
            "status": {"phase": "Running", "nodeName": "n"},
        });
        serde_json::from_value(instance).unwrap()
    }

    #[test]
    fn like_instances_share_a_spec_and_keep_their_own_volumes() {
        let mut interner = Interner::default();
        let all = [("a", 2), ("b", 2), ("c", 4)];
        let [a, b, c] =
            all.map(|(name, cores)| PackedInstance::new(instance(name, cores), &mut interner));
        assert!(Arc::ptr_eq(&a.spec, &b.spec));
        let whole = all.map(|(name, cores)| instance(name, cores));
        assert_eq!([a, b, c].map(|packed| packed.unpack()), whole);
    }
}
