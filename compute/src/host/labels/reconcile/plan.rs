//! The decision itself.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Findings, Handler, NodeMetadata, is_hostcaps, is_in};
use crate::host::labels::is_labeller_key;
use crate::k8s::node::keys;
use crate::k8s::node::keys::{PROBED_BOOT_ID, SKIP_NODE, TAKEN_OVER};

/// Annotation: a digest of the keys of KubeVirt's that the agent last meant to write. An edit makes
/// a label the editor's in `managedFields`; this tells it from one that was never ours.
const CLAIM: &str = "hostcap.io/claim";
/// Annotation: those of these keys that another writer had set first, to another value.
const YIELDED: &str = "hostcap.io/yielded";

/// The state that the agent is to bring its Node to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LabelPlan {
    /// All that the agent applies. What it applied before and is not here goes.
    pub labels: BTreeMap<String, String>,
    /// All the annotations that the agent applies. As with labels, its others go.
    pub annotations: BTreeMap<String, String>,
    /// Our labels that stay, as virt-handler's. It does not claim a label that it finds right.
    pub hand_over: BTreeSet<String>,
    /// Other writers' labels to delete.
    pub delete: BTreeSet<String>,
    /// Labels that the agent would write, but that another writer had set first.
    pub yielded: BTreeSet<String>,
}

/// Why the agent cannot replace KubeVirt's labeller.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LabelRefusal {
    /// The probe lacks libvirt's capabilities, or its domain capabilities for KVM.
    #[error(
        "--take-over needs libvirt's capabilities and its domain capabilities for KVM, since only \
         libvirt knows the machine types; give --libvirt or --libvirt-dir"
    )]
    NoLibvirt,
    /// A read failed, and the node is not yet taken over. It holds the first failure.
    #[error("--take-over needs a complete probe, but {0}")]
    PartialProbe(String),
    /// The node's virt-handler is Deckhouse's, whose labels have another spelling.
    #[error("--take-over cannot replace the labeller of Deckhouse, which runs on this node")]
    Deckhouse,
}

/// A label that is added, changed or removed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct LabelChange {
    /// The label's key.
    pub label: String,
    /// Its value on the Node now; `None` if it is added.
    pub from: Option<String>,
    /// Its value afterwards; `None` if it is removed.
    pub to: Option<String>,
}

impl LabelPlan {
    /// Withdraws all that the agent wrote.
    pub fn cleanup() -> Self {
        Self::default()
    }

    /// Writes hostcap's labels, and KubeVirt's where there is no virt-handler.
    pub fn beside(node: &NodeMetadata, findings: &Findings) -> Self {
        let handler = node.handler();
        let mut plan = Self::writing(node, findings, |key| is_hostcaps(key) || handler.is_none());
        plan.yield_to_earlier_writers(node);
        plan
    }

    /// Replaces KubeVirt's labeller.
    pub fn take_over(node: &NodeMetadata, findings: &Findings) -> Result<Self, LabelRefusal> {
        let handler = node.handler();
        match findings.failures().first() {
            _ if handler == Some(Handler::Deckhouse) => return Err(LabelRefusal::Deckhouse),
            Some(_) if node.is_taken_over() => {}
            Some(failure) => return Err(LabelRefusal::PartialProbe(failure.clone())),
            None if !findings.from_libvirt => return Err(LabelRefusal::NoLibvirt),
            None => {}
        }
        let writes = |key: &str| is_hostcaps(key) || is_labeller_key(key) || handler.is_none();
        let mut plan = Self::writing(node, findings, writes);
        plan.annotate(TAKEN_OVER, "true");
        // One that an admin set stays theirs, and outlives a cleanup.
        if node.annotations.get(SKIP_NODE).is_none() || node.annotations.ours.contains(SKIP_NODE) {
            plan.annotate(SKIP_NODE, "true");
        }
        if findings.failures().is_empty() {
            let keys = node.labels.values.keys();
            let stale = keys.filter(|key| is_labeller_key(key) && findings.refutes(key));
            let foreign = stale.filter(|key| !node.labels.is_ours_alone(key));
            plan.delete = foreign.cloned().collect();
        }
        Ok(plan)
    }

    /// The findings whose keys are the agent's to write.
    fn writing(node: &NodeMetadata, findings: &Findings, writes: impl Fn(&str) -> bool) -> Self {
        let mut plan = Self {
            labels: findings.labels.clone(),
            ..Self::default()
        };
        let describes_cpu = |key: &String| is_in(&[keys::CPU_FEATURE, keys::CPU_MODEL], key);
        let lost_evidence = !findings.decides_cpu && node.labels.ours.iter().any(describes_cpu);
        if lost_evidence || !findings.failures().is_empty() {
            plan.only_add(node);
        }
        plan.labels.retain(|key, _| writes(key));
        // Deckhouse's handler would never mend labels in KubeVirt's spelling, so there they go.
        if node.handler() == Some(Handler::KubeVirt) {
            let ours = node.labels.ours.iter();
            plan.hand_over = ours.filter(|key| !writes(key)).cloned().collect();
        }

        let all_probed =
            (plan.labels.iter()).all(|(key, value)| findings.labels.get(key) == Some(value));
        let boot_id = match all_probed {
            true => findings.boot_id.as_ref(),
            false => node.annotations.get(PROBED_BOOT_ID),
        };
        if let Some(boot_id) = boot_id {
            plan.annotate(PROBED_BOOT_ID, boot_id);
        }
        plan
    }

    /// What a partial probe may do: it neither removes nor changes a label.
    fn only_add(&mut self, node: &NodeMetadata) {
        // Each of these families gives one answer, which a second must not join.
        let single = [keys::HOST_MODEL, keys::HOST_MODEL_FEATURE, keys::CPU_VENDOR];
        if node.labels.values.keys().any(|key| is_in(&single, key)) {
            self.labels.retain(|key, _| !is_in(&single, key));
        }
        for (key, value) in node.labels.our_values() {
            self.labels.insert(key.clone(), value.clone());
        }
    }

    fn yield_to_earlier_writers(&mut self, node: &NodeMetadata) {
        let kubevirts = || self.labels.iter().filter(|(key, _)| !is_hostcaps(key));
        if kubevirts().next().is_none() {
            return;
        }
        let claim = digest(kubevirts().map(|(key, _)| key));
        let yielded_before = node.annotations.get(YIELDED).map_or("", String::as_str);
        let was_ours = |key: &str| {
            node.labels.ours.contains(key)
                || (node.annotations.get(CLAIM) == Some(&claim)
                    && !yielded_before.split(',').any(|yielded| yielded == key))
        };
        let differs = |key, value| node.labels.get(key).is_some_and(|found| found != value);
        let contested = kubevirts().filter(|(key, value)| differs(key, *value) && !was_ours(key));
        let yielded: Vec<_> = contested.map(|(key, _)| key.clone()).collect();

        self.annotate(CLAIM, &claim);
        if !yielded.is_empty() {
            self.annotate(YIELDED, &yielded.join(","));
        }
        self.yielded = yielded.into_iter().collect();
        self.labels.retain(|key, _| !self.yielded.contains(key));
    }

    fn annotate(&mut self, key: &str, value: &str) {
        self.annotations.insert(key.to_owned(), value.to_owned());
    }

    /// Leaves one label as it is.
    pub fn spare(&mut self, node: &NodeMetadata, key: &str) {
        self.delete.remove(key);
        match node.labels.get(key) {
            Some(value) if node.labels.ours.contains(key) => {
                self.labels.insert(key.to_owned(), value.clone())
            }
            _ => self.labels.remove(key),
        };
    }

    /// Whether there is nothing to write.
    pub fn is_met_by(&self, node: &NodeMetadata) -> bool {
        self.delete.is_empty() && self.is_applied_to(node)
    }

    /// Whether an apply would change nothing.
    pub fn is_applied_to(&self, node: &NodeMetadata) -> bool {
        node.labels.our_values().eq(&self.labels)
            && node.annotations.our_values().eq(&self.annotations)
    }

    /// What happens to the labels, sorted by key.
    pub fn changes(&self, node: &NodeMetadata) -> Vec<LabelChange> {
        let withdrawn = |key: &str| node.labels.is_ours_alone(key) && !self.hand_over.contains(key);
        let keys = node.labels.values.keys().merge(self.labels.keys()).dedup();
        let change = |key: &String| {
            let from = node.labels.get(key);
            let stays = from.filter(|_| !withdrawn(key) && !self.delete.contains(key));
            let to = self.labels.get(key).or(stays);
            (from != to).then(|| LabelChange {
                label: key.clone(),
                from: from.cloned(),
                to: to.cloned(),
            })
        };
        keys.filter_map(change).collect()
    }
}

/// FNV-1a, which unlike the standard library's hashes is the same in every release.
fn digest<'a>(keys: impl Iterator<Item = &'a String>) -> String {
    let bytes = keys.flat_map(|key| key.bytes().chain([b',']));
    let hash = bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    format!("{hash:016x}")
}
