//! The objects that a VM attaches: claims, volumes, their sources and networks.

use serde::Deserialize;

use super::spec::NodeTerms;
use crate::k8s::{NodeSelectorTerm, ObjectName, null_as_empty};

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct VolumeClaim {
    pub(super) metadata: ObjectName,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub(super) spec: ClaimSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ClaimSpec {
    #[serde(flatten)]
    pub(super) modes: AccessModes,
    pub(super) volume_name: Option<String>,
}

/// The `accessModes` of an object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "WireAccessModes")]
pub(super) struct AccessModes {
    /// Whether they include ReadWriteMany; `None` if none is stated.
    pub(super) is_shared: Option<bool>,
    pub(super) is_readable_by_many: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireAccessModes {
    #[serde(default, deserialize_with = "null_as_empty")]
    access_modes: Vec<String>,
}

/// A PersistentVolume.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct PersistentVolume {
    pub(super) metadata: ObjectName,
    spec: Option<VolumeSpec>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct VolumeSpec {
    node_affinity: Option<VolumeAffinity>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct VolumeAffinity {
    required: Option<NodeTerms>,
}

/// Multus's NetworkAttachmentDefinition.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct NetworkAttachment {
    metadata: AttachmentMetadata,
    spec: Option<AttachmentSpec>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct AttachmentSpec {
    config: Option<String>,
}

/// A CNI plugin's configuration, or a list of them.
#[derive(Deserialize)]
struct CniConfig {
    r#type: Option<String>,
    bridge: Option<String>,
    master: Option<String>,
    device: Option<String>,
    #[serde(default)]
    plugins: Vec<CniConfig>,
}

/// What a secondary network asks of a node.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum NetworkNeeds {
    /// One of this resource for each interface. Only nodes with the network offer it.
    Resource(String),
    /// A bridge or a NIC of this name, which no Node shows.
    Link(String),
    /// It is an overlay, or its plugin names no part of a node.
    Nothing,
    /// Its configuration is a file on each node, or cannot be read.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct AttachmentMetadata {
    #[serde(flatten)]
    name: ObjectName,
    annotations: Option<AttachmentAnnotations>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct AttachmentAnnotations {
    #[serde(rename = "k8s.v1.cni.cncf.io/resourceName")]
    resource_name: Option<String>,
}

/// CDI's DataSource.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct DataSource {
    metadata: DataSourceMetadata,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct DataSourceMetadata {
    #[serde(flatten)]
    name: ObjectName,
    labels: Option<DataSourceLabels>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct DataSourceLabels {
    #[serde(rename = "template.kubevirt.io/architecture")]
    architecture: Option<String>,
}

impl DataSource {
    /// Its name, and its architecture if that is one which KubeVirt takes from it.
    pub(super) fn into_parts(self) -> (ObjectName, Option<String>) {
        let DataSourceMetadata { name, labels } = self.metadata;
        let architecture = labels.and_then(|labels| labels.architecture);
        let is_taken = |name: &String| ["amd64", "arm64", "s390x"].contains(&name.as_str());
        (name, architecture.filter(is_taken))
    }
}

impl From<WireAccessModes> for AccessModes {
    fn from(wire: WireAccessModes) -> Self {
        let shared = wire.access_modes.iter().map(|mode| mode == "ReadWriteMany");
        Self {
            is_shared: shared.max(),
            is_readable_by_many: wire.access_modes.iter().any(|mode| mode.ends_with("Many")),
        }
    }
}

impl PersistentVolume {
    /// The terms of its node affinity, of which there are none if every node reaches it.
    pub(super) fn into_terms(self) -> Vec<NodeSelectorTerm> {
        let required = self.spec.and_then(|spec| spec.node_affinity?.required);
        required.unwrap_or_default().node_selector_terms
    }
}

impl NetworkAttachment {
    pub(super) fn into_parts(self) -> (ObjectName, NetworkNeeds) {
        let AttachmentMetadata { name, annotations } = self.metadata;
        let resource = annotations.and_then(|annotations| annotations.resource_name);
        let config = self
            .spec
            .and_then(|spec| serde_json::from_str(&spec.config?).ok());
        let needs = match (resource.filter(|name| !name.is_empty()), config) {
            (Some(resource), _) => NetworkNeeds::Resource(resource),
            (None, Some(config)) => {
                CniConfig::link(config).map_or(NetworkNeeds::Nothing, NetworkNeeds::Link)
            }
            (None, None) => NetworkNeeds::Unknown,
        };
        (name, needs)
    }
}

impl CniConfig {
    fn link(self) -> Option<String> {
        let default = (self.r#type.as_deref() == Some("bridge")).then(|| "cni0".to_owned());
        let own = self.bridge.or(self.master).or(self.device).or(default);
        own.or_else(|| self.plugins.into_iter().find_map(Self::link))
    }
}
