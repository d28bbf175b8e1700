//! A Node as the API server sends it.

use hostcap_compute::node::Node;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Kind;

#[derive(Serialize, Deserialize)]
struct MetadataOnly<'a> {
    #[serde(borrow)]
    metadata: &'a RawValue,
}

/// A Node with an odd spec or status counts as not ready, but keeps its labels: to lose them
/// would make an intersection richer than the node can run.
pub(crate) fn decode(object: &RawValue) -> serde_json::Result<Node> {
    super::decode(object).or_else(|cause| {
        let metadata: MetadataOnly<'_> = serde_json::from_str(object.get())?;
        let node = serde_json::from_str(&serde_json::to_string(&metadata)?)?;
        let problem = Kind::NODES.unreadable(object, &cause);
        tracing::warn!("{problem}; only its labels are used");
        Ok(node)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_odd_node_keeps_its_labels() {
        let text = r#"{
            "metadata": {"name": "a", "labels": {"cpu-feature.node.kubevirt.io/aes": "true"}},
            "status": {"allocatable": {"cpu": "many"}}
        }"#;
        let node = decode(serde_json::from_str(text).unwrap()).unwrap();
        assert!(!node.ready && node.guest().unwrap().features.contains("aes"));
    }
}
