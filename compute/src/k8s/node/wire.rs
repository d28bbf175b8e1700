//! A Node as the API server writes it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Node;
use crate::cpu::Arch;
use crate::k8s::{Labels, Quantity, Taint};

#[derive(Deserialize)]
pub(super) struct WireNode {
    /// Absent in the items of the API server's own lists.
    #[serde(rename = "kind")]
    _kind: Option<Kind>,
    metadata: Metadata,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Kind;

impl TryFrom<String> for Kind {
    type Error = String;

    fn try_from(kind: String) -> Result<Self, String> {
        match kind.as_str() {
            "Node" | "" => Ok(Self),
            _ => Err(format!("a {kind} is not a Node")),
        }
    }
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
    labels: Option<Labels>,
    annotations: Option<Annotations>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "hostcap.io/boot-id")]
    probed_boot_id: Option<String>,
    #[serde(rename = "hostcap.io/taken-over")]
    taken_over: Option<IgnoredAny>,
    #[serde(rename = "node-labeller.kubevirt.io/skip-node")]
    skip: Option<IgnoredAny>,
    #[serde(rename = "node-labeller.virtualization.deckhouse.io/skip-node")]
    deckhouse_skip: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
struct Spec {
    unschedulable: Option<bool>,
    taints: Option<Vec<Taint>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    allocatable: Option<BTreeMap<String, Quantity>>,
    conditions: Option<Vec<Condition>>,
    node_info: Option<NodeInfo>,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
    status: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct NodeInfo {
    architecture: Option<Arch>,
    #[serde(rename = "bootID")]
    boot_id: Option<String>,
    kernel_version: Option<String>,
}

impl From<WireNode> for Node {
    fn from(wire: WireNode) -> Self {
        let annotations = wire.metadata.annotations.unwrap_or_default();
        let spec = wire.spec.unwrap_or_default();
        let status = wire.status.unwrap_or_default();
        let info = status.node_info.unwrap_or_default();
        let mut conditions = status.conditions.iter().flatten();
        let skipped = annotations.skip.or(annotations.deckhouse_skip).is_some();
        // The API server writes "" for what the kubelet has not reported.
        let reported = |text: Option<String>| text.filter(|text| !text.is_empty());
        Self {
            name: wire.metadata.name,
            labels: wire.metadata.labels.unwrap_or_default(),
            allocatable: status.allocatable.into_iter().flatten().collect(),
            taints: spec.taints.unwrap_or_default(),
            cordoned: spec.unschedulable.unwrap_or(false),
            ready: conditions.any(|c| c.r#type == "Ready" && c.status == "True"),
            kernel: reported(info.kernel_version),
            boot_id: reported(info.boot_id),
            probed_boot_id: reported(annotations.probed_boot_id),
            unverified: skipped && annotations.taken_over.is_none(),
            reported_arch: info.architecture.unwrap_or_default(),
            silicon_alone: None,
        }
    }
}
