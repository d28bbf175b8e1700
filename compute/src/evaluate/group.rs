//! Some of the index's nodes, and what they have in common.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::index::Entry;
use crate::feature::FeatureSet;
use crate::host::{Guest, Vendor};
use crate::node::Node;
use crate::prose::some_of;

/// How many nodes or features a message names.
pub(super) const NAMED: usize = 10;

#[derive(Default)]
pub(super) struct Group<'a> {
    /// Sorted by name.
    entries: Vec<&'a Entry>,
    /// Each shared `Guest` once, in no particular order.
    guests: Vec<&'a Guest>,
    has_node_without_guest: bool,
}

impl<'a> FromIterator<&'a Entry> for Group<'a> {
    fn from_iter<I: IntoIterator<Item = &'a Entry>>(entries: I) -> Self {
        let mut group = Self::default();
        let address = |guest: &&Guest| std::ptr::from_ref(*guest).addr();
        let mut seen = BTreeSet::new();
        for entry in entries {
            group.entries.push(entry);
            match entry.node.guest().map(|guest| &**guest) {
                Some(guest) if seen.insert(address(&guest)) => group.guests.push(guest),
                Some(_) => {}
                None => group.has_node_without_guest = true,
            }
        }
        group
    }
}

impl<'a> Group<'a> {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &'a Entry> {
        self.entries.iter().copied()
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = &'a Node> {
        self.entries().map(|entry| &*entry.node)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &'a Arc<str>> {
        self.entries().map(|entry| &entry.name)
    }

    /// The first few nodes that pass `test`, for a message; `None` if none does.
    pub(super) fn name_some(&self, test: impl Fn(&Node) -> bool) -> Option<String> {
        let passing = self.nodes().filter(|node| test(node));
        Some(some_of(passing.map(|node| &node.name), NAMED)).filter(|names| !names.is_empty())
    }

    pub(super) fn guests(&self) -> impl Iterator<Item = &'a Guest> {
        self.guests.iter().copied()
    }

    pub(super) fn has_node_without_guest(&self) -> bool {
        self.has_node_without_guest
    }

    /// The features of every node.
    pub(super) fn common(&self) -> FeatureSet {
        let common = FeatureSet::intersection(self.guests().map(|guest| &guest.features));
        (common.filter(|_| !self.has_node_without_guest)).unwrap_or_default()
    }

    pub(super) fn vendors(&self) -> BTreeSet<&'a Vendor> {
        self.guests().filter_map(|g| g.vendor.as_ref()).collect()
    }
}

pub(super) fn features_of(node: &Node) -> Option<&FeatureSet> {
    let features = node.guest().map(|guest| &guest.features);
    features.filter(|features| !features.is_empty())
}

pub(super) fn has_model(node: &Node, model: &str) -> bool {
    node.guest().is_some_and(|g| g.models.contains(model))
}
