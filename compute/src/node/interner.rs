//! Shares what like nodes have in common.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Node;
use super::decode::meaning_of;
use crate::k8s::{Family, Interner, LabelMeaning};
use crate::node::keys;

/// The label families that a [`LabelMeaning`] is read from, besides hostcap's own.
const CAPABILITY_PREFIXES: [keys::Prefix; 8] = [
    keys::CPU_FEATURE,
    keys::CPU_MODEL,
    keys::CPU_MODEL_MIGRATION,
    keys::CPU_VENDOR,
    keys::HOST_MODEL,
    keys::HOST_MODEL_FEATURE,
    keys::HYPERV,
    keys::MACHINE_TYPE,
];

/// Makes like nodes share their labels, and one `Guest`.
#[derive(Debug, Default)]
pub struct NodeInterner {
    families: Interner<Family>,
    resource_names: Interner<str>,
    /// By the addresses of the families that they were read from, which `families` keeps alive.
    capabilities: HashMap<Vec<usize>, LabelMeaning>,
}

impl NodeInterner {
    /// Replaces the node's label families and their meaning with equal shared ones.
    pub fn intern(&mut self, node: &mut Node) {
        for family in node.labels.families_mut() {
            self.families.share(family);
        }
        for (name, _) in &mut node.allocatable.others {
            self.resource_names.share(name);
        }
        let prefixes = CAPABILITY_PREFIXES
            .into_iter()
            .flat_map(keys::Prefix::spellings);
        let families = prefixes
            .chain([keys::HOSTCAP])
            .filter_map(|p| node.labels.family(p));
        let capabilities = self.capabilities.entry(families.map(address).collect());
        let capabilities = capabilities.or_insert_with(|| meaning_of(&node.labels));
        node.labels.meaning.0 = capabilities.clone().into();
    }

    /// Forgets what no node uses any more.
    pub(crate) fn collect_garbage(&mut self) {
        self.families.forget_unused();
        self.resource_names.forget_unused();
        let alive: HashSet<_> = self.families.iter().map(address).collect();
        self.capabilities
            .retain(|families, _| families.iter().all(|f| alive.contains(f)));
    }
}

fn address(family: &Arc<Family>) -> usize {
    Arc::as_ptr(family).addr()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(interner: &mut NodeInterner, name: &str, feature: &str) -> Node {
        let labels = [
            (keys::HOSTNAME.to_owned(), name),
            (keys::CPU_FEATURE.key(feature), "true"),
        ];
        let mut node = Node::new(name, labels.into_iter().collect());
        interner.intern(&mut node);
        node
    }

    #[test]
    fn a_node_that_is_given_other_labels_offers_what_they_say() {
        let mut interner = NodeInterner::default();
        let mut changed = node(&mut interner, "a", "avx");
        changed.labels = node(&mut interner, "b", "aes").labels;
        assert_eq!(changed.guest().unwrap().features.to_string(), "aes");
    }

    #[test]
    fn like_nodes_share_one_guest_until_they_are_gone() {
        let mut interner = NodeInterner::default();
        let (a, b) = (
            node(&mut interner, "a", "avx"),
            node(&mut interner, "b", "avx"),
        );
        let other = node(&mut interner, "c", "aes");
        assert!(Arc::ptr_eq(a.guest().unwrap(), b.guest().unwrap()));
        assert_eq!(other.guest().unwrap().features.to_string(), "aes");

        drop((a, b));
        interner.collect_garbage();
        assert_eq!(
            (interner.families.iter().len(), interner.capabilities.len()),
            (2, 1)
        );
    }
}
