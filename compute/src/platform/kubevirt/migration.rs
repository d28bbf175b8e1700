//! A migration that has been asked for.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::wire::MigrationState;
use crate::k8s::node::keys;
use crate::k8s::{ObjectName, null_as_empty};

/// A VirtualMachineInstanceMigration.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Migration {
    #[serde(default)]
    metadata: ObjectName,
    spec: MigrationSpec,
    status: Option<MigrationStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MigrationSpec {
    vmi_name: String,
    #[serde(deserialize_with = "null_as_empty")]
    added_node_selector: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct MigrationStatus {
    phase: Option<String>,
    migration_state: Option<MigrationState>,
}

/// A migration that is neither Succeeded nor Failed.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct UnfinishedMigration {
    /// Its `addedNodeSelector`, which does not outlast it.
    pub(super) selector: BTreeMap<String, String>,
    /// The node that it has chosen, or else the one that it asks for.
    pub(super) target: Option<String>,
}

impl Migration {
    /// Its instance, and the keys of its `addedNodeSelector`, which its pod keeps.
    pub(super) fn instance_and_keys(&self) -> (ObjectName, Vec<String>) {
        let instance = ObjectName {
            name: self.spec.vmi_name.clone(),
            namespace: self.metadata.namespace.clone(),
        };
        (
            instance,
            self.spec.added_node_selector.keys().cloned().collect(),
        )
    }

    /// Where its instance is to go, unless it has ended.
    pub(super) fn into_unfinished(self) -> Option<UnfinishedMigration> {
        let status = self.status.unwrap_or_default();
        let selector = self.spec.added_node_selector;
        let chosen = status.migration_state.and_then(|state| state.target_node);
        let target = chosen.filter(|name| !name.is_empty());
        let target = target.or_else(|| selector.get(keys::HOSTNAME).cloned());
        let has_ended = matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
        (!has_ended).then_some(UnfinishedMigration { selector, target })
    }
}
