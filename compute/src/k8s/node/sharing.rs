//! Shares what like nodes have in common.

use std::sync::Arc;

use super::Node;
use crate::k8s::node::keys;
use crate::k8s::{Interner, LazyMeaning};

/// The label families that a [`LazyMeaning`] is read from, besides hostcap's own.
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

impl Node {
    /// Shares its label families and their meaning with like nodes.
    pub fn intern(&mut self, interner: &mut Interner) {
        for family in self.labels.families_mut() {
            interner.share(family);
        }
        for (name, _) in &mut self.allocatable.others {
            interner.share(name);
        }
        let prefixes = CAPABILITY_PREFIXES
            .into_iter()
            .flat_map(keys::Prefix::spellings);
        let families = prefixes
            .chain([keys::HOSTCAP])
            .filter_map(|prefix| self.labels.family(prefix));
        let mut meaning = Arc::new(LazyMeaning {
            read_from: families.cloned().collect(),
            ..LazyMeaning::default()
        });
        interner.share(&mut meaning);
        self.labels.meaning.0 = meaning.into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(interner: &mut Interner, name: &str, feature: &str) -> Node {
        let labels = [
            (keys::HOSTNAME.to_owned(), name),
            (keys::CPU_FEATURE.key(feature), "true"),
        ];
        let mut node = Node::new(name, labels.into_iter().collect());
        node.intern(interner);
        node
    }

    #[test]
    fn a_node_that_is_given_other_labels_offers_what_they_say() {
        let mut interner = Interner::default();
        let mut changed = node(&mut interner, "a", "avx");
        changed.labels = node(&mut interner, "b", "aes").labels;
        assert_eq!(changed.guest().unwrap().features.to_string(), "aes");
    }

    #[test]
    fn like_nodes_share_one_guest_whatever_came_between_them() {
        let mut interner = Interner::default();
        let first = node(&mut interner, "a", "avx");
        for number in 0..50 {
            let other = node(&mut interner, &format!("n{number}"), "aes");
            assert_eq!(other.guest().unwrap().features.to_string(), "aes");
        }
        let last = node(&mut interner, "b", "avx");
        assert!(Arc::ptr_eq(first.guest().unwrap(), last.guest().unwrap()));
    }
}
