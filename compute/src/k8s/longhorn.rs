//! Longhorn's replicas, which decide whether it lets a node be drained.

use serde::Deserialize;

use super::null_as_empty;

/// Deserializes from a whole Replica of `longhorn.io`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "WireReplica")]
pub struct LonghornReplica {
    /// Empty for another API's object of the kind `Replica`.
    pub(crate) volume: String,
    pub(crate) node: String,
    /// It has never been started, so it holds no data.
    pub(crate) is_unused: bool,
    pub(crate) is_healthy: bool,
}

#[derive(Deserialize)]
struct WireReplica {
    #[serde(default, deserialize_with = "null_as_empty")]
    spec: ReplicaSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReplicaSpec {
    #[serde(deserialize_with = "null_as_empty")]
    volume_name: String,
    #[serde(rename = "nodeID", deserialize_with = "null_as_empty")]
    node: String,
    #[serde(deserialize_with = "null_as_empty")]
    healthy_at: String,
    #[serde(deserialize_with = "null_as_empty")]
    failed_at: String,
}

impl From<WireReplica> for LonghornReplica {
    fn from(WireReplica { spec }: WireReplica) -> Self {
        let (was_healthy, has_failed) = (!spec.healthy_at.is_empty(), !spec.failed_at.is_empty());
        Self {
            volume: spec.volume_name,
            node: spec.node,
            is_unused: !was_healthy && !has_failed,
            is_healthy: was_healthy && !has_failed,
        }
    }
}
