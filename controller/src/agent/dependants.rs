//! The running VMs that depend on a Node's labels.

use std::collections::{BTreeMap, BTreeSet};

use hostcap_compute::k8s::node::keys::KUBEVIRT;
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use schemars::JsonSchema;
use serde::Serialize;

use crate::client::{Client, Error};

const PAGE: u32 = 100;

/// Some labels, and the pods of the VMs that select on them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Dependants {
    /// The keys of the labels.
    pub labels: BTreeSet<String>,
    /// The launcher pods, as `namespace/name`.
    pub pods: BTreeSet<String>,
}

/// Where to look for VMs that depend on the labels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    ThisNode,
    /// Also the VMs elsewhere that could migrate here. The search stops soon after the first,
    /// since every agent of a large cluster may be asking.
    Cluster,
}

/// The running VMs that select on any of the `lost` labels of `node`.
pub(super) async fn find(
    client: &Client,
    node: &str,
    node_labels: &BTreeMap<String, String>,
    lost: &BTreeSet<String>,
    reach: Reach,
) -> Result<Dependants, Error> {
    let mut found = Dependants::default();
    if lost.is_empty() {
        return Ok(found);
    }
    let pods = Api::<Pod>::all(client.kube());
    let mut fields = String::from("status.phase!=Succeeded,status.phase!=Failed");
    if reach == Reach::ThisNode {
        fields.push_str(&format!(",spec.nodeName={node}"));
    }
    let could_run_here = |pod: &PodSpec| {
        let mut selector = pod.node_selector.iter().flatten();
        pod.node_name.as_deref() == Some(node)
            || selector.all(|(key, value)| node_labels.get(key) == Some(value))
    };
    for prefix in KUBEVIRT.spellings() {
        let launchers = format!("{}=virt-launcher", prefix.trim_end_matches('/'));
        let mut query = ListParams::default()
            .labels(&launchers)
            .fields(&fields)
            .limit(PAGE);
        loop {
            let page = pods.list(&query).await?;
            for pod in &page.items {
                let spec = pod.spec.iter().filter(|spec| could_run_here(spec));
                for key in spec
                    .flat_map(required_labels)
                    .filter(|key| lost.contains(*key))
                {
                    found.labels.insert(key.clone());
                    let namespace = pod.namespace().unwrap_or_default();
                    found.pods.insert(format!("{namespace}/{}", pod.name_any()));
                }
            }
            query.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if query.continue_token.is_none() || (reach == Reach::Cluster && !found.pods.is_empty())
            {
                break;
            }
        }
    }
    Ok(found)
}

/// The keys that a pod needs a node to have.
fn required_labels(pod: &PodSpec) -> impl Iterator<Item = &String> {
    let affinity = pod
        .affinity
        .iter()
        .flat_map(|affinity| &affinity.node_affinity);
    let required =
        affinity.flat_map(|node| &node.required_during_scheduling_ignored_during_execution);
    let terms = required.flat_map(|selector| &selector.node_selector_terms);
    let expressions = terms.flat_map(|term| term.match_expressions.iter().flatten());
    let positive = expressions.filter(|e| !matches!(e.operator.as_str(), "NotIn" | "DoesNotExist"));
    let selected = pod.node_selector.iter().flat_map(BTreeMap::keys);
    selected.chain(positive.map(|expression| &expression.key))
}
