//! Claims, volumes, their sources and network attachments, which can tie a VM to some nodes.

use serde::Deserialize;

use super::context::ObjectName;
use super::devices::{Binding, VolumeSource};
use super::launch::Launch;
use super::spec::{NodeTerms, stated};
use crate::k8s::{NodeSelectorTerm, null_as_empty};
use crate::platform::ObjectKind;
use crate::vm::{Demands, Finding, NodeRule, Resource, Topic};

pub(super) const GIVE_VOLUMES: &str = "also give the output of `kubectl get pvc,pv -A -o yaml`";
const GIVE_NETWORKS: &str =
    "also give the output of `kubectl get network-attachment-definitions -A -o yaml`";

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
    volume_name: Option<String>,
}

/// The `accessModes` of an object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "WireAccessModes")]
pub(super) struct AccessModes {
    is_shared: Option<bool>,
    is_readable_by_many: bool,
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
        (
            name,
            architecture.filter(|name| ["amd64", "arm64", "s390x"].contains(&name.as_str())),
        )
    }
}

impl AccessModes {
    /// Whether they include ReadWriteMany; `None` if none is stated.
    pub(super) fn is_shared(self) -> Option<bool> {
        self.is_shared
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

impl Launch<'_> {
    /// Keeps the VM to the nodes that reach its volumes.
    pub(super) fn add_volume_affinity(&self, demands: &mut Demands) {
        let context = self.context;
        for volume in &self.spec.volumes {
            let (name, is_only_read) = match &volume.source {
                VolumeSource::Claim(name) => (name, false),
                VolumeSource::EphemeralClaim(name) => (name, true),
                VolumeSource::SharedHostDisk(path) => {
                    let look = "compare `findmnt -T PATH` on the nodes";
                    demands
                        .unshown
                        .add_storage("the nodes share its hostDisk", path, look);
                    continue;
                }
                _ => continue,
            };
            let claim = context.claims.get(self.namespace, name);
            // KubeVirt's own condition passes over such a claim, although both pods mount it.
            if is_only_read && !claim.is_some_and(|claim| claim.modes.is_readable_by_many) {
                let look = match claim {
                    Some(_) => "use a claim that is ReadOnlyMany or ReadWriteMany".to_owned(),
                    None => context.how_to_show(ObjectKind::Claim, GIVE_VOLUMES),
                };
                demands
                    .unshown
                    .add_storage("other nodes can mount its claims", name, &look);
            }
            let bound = claim.and_then(|claim| stated(&claim.volume_name));
            match bound.and_then(|name| context.volumes.get(None, name)) {
                Some(terms) if terms.is_empty() => {}
                Some(terms) => {
                    let rule = NodeRule::VolumeAffinity(terms.clone());
                    if !demands.placement.start.contains(&rule) {
                        demands.placement.start.push(rule.clone());
                        demands.placement.target.push(rule);
                    }
                }
                None => {
                    let kind = if bound.is_some() {
                        ObjectKind::Volume
                    } else {
                        ObjectKind::Claim
                    };
                    let gap = Finding::new(
                        Topic::Placement,
                        "the node affinity of its volumes: no bound PersistentVolume is known for a claim",
                        GIVE_VOLUMES,
                    );
                    context.add_gap(kind, gap, &mut demands.remarks);
                }
            }
        }
    }

    /// Adds the device that each secondary network asks of a node, such as a virtual function.
    pub(super) fn add_network_resources(&self, demands: &mut Demands) {
        for (reference, needs, is_sriov) in self.attachments() {
            match needs {
                Some(NetworkNeeds::Resource(resource)) => {
                    demands
                        .requests
                        .add(Resource::Extended(resource.clone()), 1);
                }
                None if is_sriov => {
                    let message = format!(
                        "the devices that its network needs: the NetworkAttachmentDefinition {reference} is not known"
                    );
                    let remedy = self.context.how_to_show(ObjectKind::Network, GIVE_NETWORKS);
                    demands
                        .remarks
                        .add_unknown(Finding::new(Topic::Devices, message, remedy));
                }
                _ => {}
            }
        }
    }

    /// Records the secondary networks of which nothing shows that other nodes have them. The
    /// device of an SR-IOV interface stands for its network.
    pub(super) fn add_unshown_networks(&self, demands: &mut Demands) {
        let (unshown, doubt) = (&mut demands.unshown, "other nodes have its networks");
        for (reference, needs, is_sriov) in self.attachments() {
            match needs {
                None if !is_sriov => {
                    let look = self.context.how_to_show(ObjectKind::Network, GIVE_NETWORKS);
                    unshown.add_network(doubt, reference, &look);
                }
                Some(NetworkNeeds::Link(link)) => {
                    let look = "compare `ip link show NAME` on the nodes";
                    unshown.add_network("other nodes have its bridges", link, look);
                }
                Some(NetworkNeeds::Unknown) => {
                    let doubt = "other nodes have the CNI configuration of its networks";
                    unshown.add_network(doubt, reference, "compare Multus's files on the nodes");
                }
                _ => {}
            }
        }
    }

    /// Each secondary network's name, its needs if its definition is known, and whether its
    /// interface is an SR-IOV one.
    fn attachments(&self) -> impl Iterator<Item = (&str, Option<&NetworkNeeds>, bool)> {
        self.spec.networks.iter().filter_map(|network| {
            let reference = network.attachment()?;
            let (namespace, name) = match reference.split_once('/') {
                Some((namespace, name)) => (Some(namespace), name),
                None => (self.namespace, reference),
            };
            let mut interfaces = self.spec.domain.devices.interfaces.iter();
            let is_sriov =
                interfaces.any(|own| own.name == network.name && own.binding == Binding::Sriov);
            Some((
                reference,
                self.context.networks.get(namespace, name),
                is_sriov,
            ))
        })
    }
}
