//! Reading, watching and writing the metadata of one Node.

use std::collections::{BTreeMap, BTreeSet};

use futures::{Stream, StreamExt};
use hostcap_compute::host::labels::reconcile::{Entries, LabelPlan, NodeMetadata};
use k8s_openapi::api::core::v1::Node;
use kube::api::{ObjectMeta, PartialObjectMetaExt, Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{Agent, Error};
use crate::client::{self, Backoff};
use crate::read::is_name;

const MANAGER: &str = "hostcap-agent";
/// Holds the labels that were left to virt-handler, so that they stay when the agent lets go.
const HANDOVER_MANAGER: &str = "hostcap-handover";

/// The Node at one moment.
pub(super) struct NodeSnapshot {
    pub(super) node: NodeMetadata,
    handed_over: BTreeSet<String>,
    /// With the `uid`, an apply cannot create a Node. With the `resourceVersion`, a write that was
    /// decided on an old view fails.
    guard: ObjectMeta,
}

impl Agent {
    pub(super) async fn read(&self) -> Result<NodeSnapshot, Error> {
        let node = if is_name(&self.name) {
            self.nodes.get_opt(&self.name).await?
        } else {
            None
        };
        let node = node.ok_or_else(|| Error::MissingNode(self.name.clone()))?;
        Ok(NodeSnapshot::of(node.metadata))
    }

    /// The Node each time it changes; `None` when it is deleted.
    pub(super) fn watch(&self) -> impl Stream<Item = Result<Option<NodeMetadata>, client::Error>> {
        let config = watcher::Config::default().fields(&format!("metadata.name={}", self.name));
        let events = watcher(self.nodes.clone(), config.any_semantic()).backoff(Backoff::default());
        events.filter_map(async |event| match event {
            Ok(watcher::Event::Apply(node) | watcher::Event::InitApply(node)) => {
                Some(Ok(Some(NodeSnapshot::of(node.metadata).node)))
            }
            Ok(watcher::Event::Delete(_)) => Some(Ok(None)),
            Ok(watcher::Event::Init | watcher::Event::InitDone) => None,
            Err(error) => Some(Err(error.into())),
        })
    }

    /// One apply, after whatever has to come before it.
    pub(super) async fn write(
        &self,
        mut view: NodeSnapshot,
        plan: &LabelPlan,
    ) -> Result<NodeSnapshot, client::Error> {
        if !plan.hand_over.is_subset(&view.handed_over) {
            let mut labels = view.node.labels.values.clone();
            labels.retain(|key, _| plan.hand_over.contains(key) || view.handed_over.contains(key));
            view = self
                .apply(view, HANDOVER_MANAGER, labels, BTreeMap::new())
                .await?;
        }
        // Deleted first, since the apply is what marks the Node's labels as trustworthy.
        if !plan.delete.is_empty() {
            let nulls = BTreeMap::from_iter(plan.delete.iter().map(|key| (key, ())));
            let mut patch = json!({"metadata": view.guard});
            patch["metadata"]["labels"] = json!(nulls);
            let (options, patch) = (PatchParams::default(), Patch::Merge(patch));
            let written = self.nodes.patch(&self.name, &options, &patch).await?;
            view = NodeSnapshot::of(written.metadata);
        }
        if plan.is_applied_to(&view.node) {
            return Ok(view);
        }
        self.apply(view, MANAGER, plan.labels.clone(), plan.annotations.clone())
            .await
    }

    async fn apply(
        &self,
        view: NodeSnapshot,
        manager: &str,
        labels: BTreeMap<String, String>,
        annotations: BTreeMap<String, String>,
    ) -> Result<NodeSnapshot, client::Error> {
        let metadata = ObjectMeta {
            // An empty map would be owned itself, and outlive a cleanup in `managedFields`.
            labels: Some(labels).filter(|map| !map.is_empty()),
            annotations: Some(annotations).filter(|map| !map.is_empty()),
            ..view.guard
        };
        let patch = Patch::Apply(metadata.into_request_partial::<Node>());
        let options = PatchParams::apply(manager).force();
        let written = self.nodes.patch(&self.name, &options, &patch).await?;
        Ok(NodeSnapshot::of(written.metadata))
    }
}

/// The part of a `managedFields` entry that names labels and annotations.
#[derive(Default, Deserialize)]
struct Managed {
    #[serde(default, rename = "f:metadata")]
    metadata: ManagedMetadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ManagedMetadata {
    #[serde(rename = "f:labels")]
    labels: BTreeMap<String, IgnoredAny>,
    #[serde(rename = "f:annotations")]
    annotations: BTreeMap<String, IgnoredAny>,
}

impl NodeSnapshot {
    fn of(metadata: ObjectMeta) -> Self {
        let entries = |values: Option<_>| Entries {
            values: values.unwrap_or_default(),
            ..Entries::default()
        };
        let mut labels = entries(metadata.labels);
        let mut annotations = entries(metadata.annotations);
        let mut handed_over = BTreeSet::new();
        for entry in metadata.managed_fields.into_iter().flatten() {
            let managed = entry
                .fields_v1
                .and_then(|fields| Managed::deserialize(fields.0).ok());
            let managed = managed.unwrap_or_default().metadata;
            let applier = entry
                .manager
                .filter(|_| entry.operation.as_deref() == Some("Apply"));
            if applier.as_deref() == Some(HANDOVER_MANAGER) {
                handed_over.extend(keys(&managed.labels));
            }
            for (entries, fields) in [
                (&mut labels, managed.labels),
                (&mut annotations, managed.annotations),
            ] {
                match applier.as_deref() {
                    Some(MANAGER) => entries.ours.extend(keys(&fields)),
                    _ => entries.theirs.extend(keys(&fields)),
                }
            }
        }
        let guard = ObjectMeta {
            name: metadata.name,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            ..ObjectMeta::default()
        };
        Self {
            node: NodeMetadata {
                labels,
                annotations,
            },
            handed_over,
            guard,
        }
    }
}

fn keys(fields: &BTreeMap<String, IgnoredAny>) -> impl Iterator<Item = String> {
    fields
        .keys()
        .filter_map(|field| field.strip_prefix("f:"))
        .map(str::to_owned)
}
