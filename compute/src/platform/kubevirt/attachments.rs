//! The objects that a VM attaches: networks, and the sources of its disks.

use serde::Deserialize;

use crate::k8s::ObjectName;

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
