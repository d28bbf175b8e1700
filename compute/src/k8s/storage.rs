//! Claims, their volumes, the classes that make them, and how many volumes a node can attach.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::Deserialize;

use super::{
    ByName, NodeSelectorTerm, NodeTerms, ObjectName, Operator, Requirement, null_as_empty,
};

/// A cluster's storage, as far as it was shown.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Storage {
    pub(crate) claims: ByName<Claim>,
    /// By the name of a VM, that of the claim which keeps its TPM and its EFI variables.
    state_claims: ByName<String>,
    volumes: HashMap<String, Volume>,
    pub(crate) classes: BTreeMap<String, StorageClass>,
    /// By the name of a CSI driver.
    limits: HashMap<String, VolumeLimits>,
    /// A CSINode was among the objects, so the others are taken to be there too.
    pub(crate) has_csi_nodes: bool,
}

/// The most volumes that one driver attaches to a node.
#[derive(Clone, Debug, PartialEq)]
struct VolumeLimits {
    by_node: HashMap<String, u64>,
    least: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Claim {
    pub(crate) modes: AccessModes,
    pub(crate) uid: Option<String>,
    /// Only the pods that use it keep it.
    pub(crate) is_being_deleted: bool,
    /// `None` until it is bound.
    pub(crate) volume_name: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Volume {
    /// The terms of its node affinity, of which there are none if every node reaches it.
    pub(crate) terms: Vec<NodeSelectorTerm>,
    driver: Option<String>,
}

/// The `accessModes` of an object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Vec<String>")]
pub(crate) struct AccessModes {
    /// Whether they include ReadWriteMany; `None` if none is stated.
    pub(crate) is_shared: Option<bool>,
    pub(crate) is_readable_by_many: bool,
}

/// Deserializes from a whole PersistentVolumeClaim.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct VolumeClaim {
    metadata: ClaimMetadata,
    #[serde(default, deserialize_with = "null_as_empty")]
    spec: ClaimSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimMetadata {
    name: String,
    namespace: Option<String>,
    uid: Option<String>,
    deletion_timestamp: Option<String>,
    labels: Option<ClaimLabels>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct ClaimLabels {
    #[serde(rename = "persistent-state-for")]
    state_of: Option<String>,
}

/// The spec of a claim, or another account of one.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClaimSpec {
    #[serde(deserialize_with = "null_as_empty")]
    pub(crate) access_modes: AccessModes,
    volume_name: Option<String>,
}

/// Deserializes from a whole PersistentVolume.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct PersistentVolume {
    metadata: ObjectName,
    #[serde(default, deserialize_with = "null_as_empty")]
    spec: VolumeSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct VolumeSpec {
    node_affinity: Option<VolumeAffinity>,
    csi: Option<CsiSource>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct VolumeAffinity {
    required: Option<NodeTerms>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct CsiSource {
    driver: Option<String>,
}

/// Deserializes from a whole StorageClass.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StorageClass {
    metadata: ClassMetadata,
    #[serde(default, deserialize_with = "null_as_empty")]
    allowed_topologies: Vec<Topology>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct ClassMetadata {
    name: String,
    #[serde(default, deserialize_with = "null_as_empty")]
    annotations: ClassAnnotations,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
struct ClassAnnotations {
    #[serde(rename = "storageclass.kubevirt.io/is-default-virt-class")]
    is_default_for_vms: Option<String>,
    #[serde(rename = "storageclass.kubernetes.io/is-default-class")]
    is_default: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Topology {
    #[serde(default, deserialize_with = "null_as_empty")]
    match_label_expressions: Vec<TopologyLabel>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct TopologyLabel {
    key: String,
    values: Vec<String>,
}

/// Deserializes from a whole CSINode.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct CsiNode {
    metadata: ObjectName,
    #[serde(default, deserialize_with = "null_as_empty")]
    spec: CsiNodeSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
struct CsiNodeSpec {
    #[serde(default, deserialize_with = "null_as_empty")]
    drivers: Vec<CsiDriver>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct CsiDriver {
    name: String,
    allocatable: Option<VolumeCount>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct VolumeCount {
    count: Option<u64>,
}

impl Storage {
    pub(crate) fn add_claim(&mut self, VolumeClaim { metadata, spec }: VolumeClaim) {
        let (name, namespace) = (metadata.name, metadata.namespace);
        let owner = metadata.labels.and_then(|labels| labels.state_of);
        if let Some(owner) = owner.filter(|_| metadata.deletion_timestamp.is_none()) {
            let key = ObjectName {
                name: owner,
                namespace: namespace.clone(),
            };
            self.state_claims.insert(key, name.clone());
        }
        let claim = Claim {
            modes: spec.access_modes,
            is_being_deleted: metadata.deletion_timestamp.is_some(),
            uid: metadata.uid,
            volume_name: spec.volume_name.filter(|name| !name.is_empty()),
        };
        self.claims.insert(ObjectName { name, namespace }, claim);
    }

    pub(crate) fn add_volume(&mut self, PersistentVolume { metadata, spec }: PersistentVolume) {
        let required = spec.node_affinity.and_then(|affinity| affinity.required);
        let terms = required.unwrap_or_default().node_selector_terms;
        let driver = spec.csi.and_then(|source| source.driver);
        self.volumes.insert(metadata.name, Volume { terms, driver });
    }

    pub(crate) fn add_class(&mut self, class: StorageClass) {
        self.classes.insert(class.metadata.name.clone(), class);
    }

    pub(crate) fn add_node(&mut self, node: CsiNode) {
        self.has_csi_nodes = true;
        for driver in node.spec.drivers {
            if let Some(count) = driver.allocatable.and_then(|it| it.count) {
                let none = VolumeLimits {
                    by_node: HashMap::default(),
                    least: count,
                };
                let limits = self.limits.entry(driver.name).or_insert(none);
                limits.by_node.insert(node.metadata.name.clone(), count);
                limits.least = limits.least.min(count);
            }
        }
    }

    /// The volume that a claim is bound to.
    pub(crate) fn volume_of(&self, namespace: Option<&str>, claim: &str) -> Option<&Volume> {
        self.volumes
            .get(self.claims.get(namespace, claim)?.volume_name.as_ref()?)
    }

    /// The claim that keeps a VM's TPM and EFI variables. Older releases found it by its name.
    pub(crate) fn state_claim_of(&self, namespace: Option<&str>, vm: &str) -> Option<String> {
        self.state_claims.get(namespace, vm).cloned().or_else(|| {
            Some(format!("persistent-state-for-{vm}"))
                .filter(|it| self.claims.get(namespace, it).is_some())
        })
    }

    /// The class that KubeVirt takes where its configuration names none.
    pub(crate) fn default_class(&self) -> Option<&str> {
        let marked = |mark: fn(&ClassAnnotations) -> &Option<String>| {
            let mut all = self.classes.iter();
            all.find(|(_, it)| mark(&it.metadata.annotations).as_deref() == Some("true"))
        };
        let (name, _) = marked(|it| &it.is_default_for_vms).or(marked(|it| &it.is_default))?;
        Some(name)
    }

    /// The CSI driver of a claim's volume, if some node limits how many of those it attaches.
    pub(crate) fn limited_driver(&self, namespace: Option<&str>, claim: &str) -> Option<&str> {
        if self.limits.is_empty() {
            return None;
        }
        let driver = self.volume_of(namespace, claim)?.driver.as_deref()?;
        self.limits.contains_key(driver).then_some(driver)
    }

    /// The most volumes of a driver that a node attaches; `None` if it states no limit.
    pub(crate) fn limit(&self, driver: &str, node: &str) -> Option<u64> {
        self.limits.get(driver)?.by_node.get(node).copied()
    }

    /// So many volumes of a driver fit every empty node.
    pub(crate) fn least_limit(&self, driver: &str) -> u64 {
        self.limits.get(driver).map_or(u64::MAX, |it| it.least)
    }
}

impl StorageClass {
    /// The nodes for which it makes volumes, as terms of which there are none if that is all.
    pub(crate) fn terms(&self) -> Vec<NodeSelectorTerm> {
        let requirement = |it: &TopologyLabel| Requirement {
            key: it.key.clone(),
            operator: Operator::In,
            values: it.values.clone(),
        };
        let terms = self
            .allowed_topologies
            .iter()
            .map(|topology| NodeSelectorTerm {
                match_expressions: topology
                    .match_label_expressions
                    .iter()
                    .map(requirement)
                    .collect(),
                match_fields: Vec::new(),
            });
        terms.collect()
    }
}

impl From<Vec<String>> for AccessModes {
    fn from(modes: Vec<String>) -> Self {
        Self {
            is_shared: modes.iter().map(|mode| mode == "ReadWriteMany").max(),
            is_readable_by_many: modes.iter().any(|mode| mode.ends_with("Many")),
        }
    }
}
