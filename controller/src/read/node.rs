//! A Node as the API server sends it.

use hostcap_compute::k8s::Interner;
use hostcap_compute::k8s::node::Node;
use hostcap_compute::platform::ObjectKind;
use hostcap_compute::text::fault::Fault;
use serde::de::Error;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Serialize, Deserialize)]
struct MetadataOnly<'a> {
    #[serde(borrow)]
    metadata: &'a RawValue,
}

/// A Node with an odd spec or status counts as not ready, but keeps its labels: to lose them
/// would make an intersection richer than the node can run.
pub(crate) fn decode(object: &RawValue, interner: &mut Interner) -> Result<Node, Fault> {
    // A Node is mostly labels, which are packed straight from the text.
    let node: serde_json::Result<Node> = serde_json::from_str(object.get()).or_else(|cause| {
        let metadata: MetadataOnly<'_> = serde_json::from_str(object.get())?;
        let node = serde_json::from_str(&serde_json::to_string(&metadata)?)?;
        let problem = super::unreadable(ObjectKind::Node, object, &cause);
        tracing::warn!("{problem}; only its labels are used");
        Ok(node)
    });
    let mut node = node.map_err(Fault::custom)?;
    node.intern(interner);
    Ok(node)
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
        let node = decode(
            serde_json::from_str(text).unwrap(),
            &mut Interner::default(),
        )
        .unwrap();
        assert!(!node.ready && node.guest().unwrap().features.contains("aes"));
    }
}
