//! What the agent writes to its Node, given what it found and what the Node has.

mod findings;
mod plan;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use findings::Findings;
pub use plan::{LabelChange, LabelPlan, LabelRefusal};

use crate::k8s::node::keys::{self, KUBEVIRT, Prefix};

/// A Node's labels and annotations, and whose they are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeMetadata {
    /// The Node's `metadata.labels`, with who holds each.
    pub labels: Entries,
    /// The Node's `metadata.annotations`, with who holds each.
    pub annotations: Entries,
}

/// Labels or annotations.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entries {
    /// Every key and its value, whoever wrote it.
    pub values: BTreeMap<String, String>,
    /// The keys that the agent applied, and that nobody has changed since.
    pub ours: BTreeSet<String>,
    /// The keys that another writer holds, alone or together with the agent.
    pub theirs: BTreeSet<String>,
}

impl Entries {
    fn get(&self, key: &str) -> Option<&String> {
        self.values.get(key)
    }

    fn our_values(&self) -> impl Iterator<Item = (&String, &String)> {
        let values = self.values.iter();
        values.filter(|(key, _)| self.ours.contains(*key))
    }

    /// Whether the key goes once the agent stops applying it.
    fn is_ours_alone(&self, key: &str) -> bool {
        self.ours.contains(key) && !self.theirs.contains(key)
    }
}

impl NodeMetadata {
    /// Whether the Node is annotated to say that the agent has replaced KubeVirt's labeller.
    pub fn is_taken_over(&self) -> bool {
        self.annotations.get(keys::TAKEN_OVER).is_some()
    }

    fn handler(&self) -> Option<Handler> {
        let marked = |prefix| self.labels.get(&format!("{prefix}schedulable")).is_some();
        if marked(KUBEVIRT.deckhouse) {
            Some(Handler::Deckhouse)
        } else {
            marked(KUBEVIRT.kubevirt).then_some(Handler::KubeVirt)
        }
    }
}

/// Whose virt-handler runs on a node.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Handler {
    KubeVirt,
    Deckhouse,
}

fn is_in(families: &[Prefix], key: &str) -> bool {
    families.iter().any(|f| key.starts_with(f.kubevirt))
}

fn is_hostcaps(key: &str) -> bool {
    key.starts_with(keys::HOSTCAP)
}
