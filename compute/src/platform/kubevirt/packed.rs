//! Instances and pods in the form in which a watch keeps tens of thousands of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::devices::Volume;
use super::wire::{Dialect, InstanceStatus};
use super::{InstanceSpec, VirtualMachineInstance};
use crate::k8s::{Interner, Labels, Metadata, Pod, Resources};

/// kubectl's copy of the whole object.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Deserializes from a whole instance. Two are equal unless something changed that the judge reads.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "VirtualMachineInstance")]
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

/// Makes like instances, and like pods, share what they have in common.
#[derive(Debug, Default)]
pub struct ObjectInterner {
    specs: Interner<InstanceSpec>,
    requests: Interner<Resources>,
    node_selectors: Interner<BTreeMap<String, String>>,
    /// How many values were left by the last sweep.
    kept: usize,
}

impl From<VirtualMachineInstance> for PackedInstance {
    fn from(instance: VirtualMachineInstance) -> Self {
        let VirtualMachineInstance {
            dialect,
            mut metadata,
            mut spec,
            status,
        } = instance;
        metadata.annotations.remove(LAST_APPLIED);
        Self {
            dialect,
            name: metadata.name,
            namespace: metadata.namespace,
            uid: metadata.uid,
            labels: metadata.labels.into_iter().collect(),
            annotations: metadata.annotations.into_iter().collect(),
            volumes: std::mem::take(&mut spec.volumes),
            spec: Arc::new(spec),
            status,
        }
    }
}

impl PackedInstance {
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

impl ObjectInterner {
    /// Replaces the instance's spec with an equal one that was seen before.
    pub fn intern_instance(&mut self, instance: &mut PackedInstance) {
        self.specs.share(&mut instance.spec);
        self.sweep_if_grown();
    }

    /// Replaces the pod's requests, limits and node selector with equal ones that were seen before.
    pub fn intern_pod(&mut self, pod: &mut Pod) {
        self.requests.share(&mut pod.requests);
        if let Some(launcher) = &mut pod.launcher {
            self.node_selectors.share(&mut launcher.node_selector);
            self.requests.share(&mut launcher.limits);
        }
        self.sweep_if_grown();
    }

    fn len(&self) -> usize {
        self.specs.iter().len() + self.requests.iter().len() + self.node_selectors.iter().len()
    }

    /// A sweep visits every value, so waiting until they have doubled keeps the cost of each constant.
    fn sweep_if_grown(&mut self) {
        if self.len() > 2 * self.kept {
            self.specs.forget_unused();
            self.requests.forget_unused();
            self.node_selectors.forget_unused();
            self.kept = self.len();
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

    fn packed(interner: &mut ObjectInterner, name: &str, cores: usize) -> PackedInstance {
        let mut packed = instance(name, cores).into();
        interner.intern_instance(&mut packed);
        packed
    }

    #[test]
    fn like_instances_share_a_spec_and_keep_their_own_volumes() {
        let mut interner = ObjectInterner::default();
        let all = [("a", 2), ("b", 2), ("c", 4)];
        let [a, b, c] = all.map(|(name, cores)| packed(&mut interner, name, cores));
        assert!(Arc::ptr_eq(&a.spec, &b.spec));
        let whole = all.map(|(name, cores)| instance(name, cores));
        assert_eq!([a, b, c].map(|packed| packed.unpack()), whole);
    }

    #[test]
    fn the_specs_of_instances_that_are_gone_are_forgotten() {
        let mut interner = ObjectInterner::default();
        let stays = packed(&mut interner, "a", 1);
        for cores in 2..200 {
            packed(&mut interner, "b", cores);
        }
        assert!(interner.len() <= 4, "{}", interner.len());
        let twin = packed(&mut interner, "c", 1);
        assert!(Arc::ptr_eq(&stays.spec, &twin.spec));
    }
}
