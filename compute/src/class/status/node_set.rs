//! Some of the index's nodes, and what they have in common.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::index::Entry;
use crate::cpu::{FeatureSet, HypervisorCaps, Vendor};
use crate::k8s::{Quantity, Selector};
use crate::text::some_of;

/// How many nodes or features a message names.
pub(super) const NAMED: usize = 10;

#[derive(Default)]
pub(super) struct NodeSet<'a> {
    /// Sorted by name.
    entries: Vec<&'a Entry>,
    /// The first node with each distinct CPU.
    one_of_each_cpu: OnceCell<Vec<&'a Entry>>,
}

impl<'a> FromIterator<&'a Entry> for NodeSet<'a> {
    fn from_iter<I: IntoIterator<Item = &'a Entry>>(entries: I) -> Self {
        Self {
            entries: entries.into_iter().collect(),
            one_of_each_cpu: OnceCell::new(),
        }
    }
}

impl<'a> NodeSet<'a> {
    pub(super) fn that(&self, mut test: impl FnMut(&Entry) -> bool) -> Self {
        self.entries().filter(|entry| test(entry)).collect()
    }

    pub(super) fn matching(&self, selector: &Selector) -> Self {
        self.that(|entry| selector.matches_node(&entry.node.labels))
    }

    /// `test` is asked once for each CPU, however many nodes have it.
    pub(super) fn with_cpu(&self, test: impl Fn(Option<&HypervisorCaps>) -> bool) -> Self {
        let mut answers = HashMap::default();
        self.that(|entry| {
            *answers
                .entry(entry.cpu_address())
                .or_insert_with(|| test(entry.cpu()))
        })
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Sorted by name.
    pub(super) fn entries(&self) -> impl Iterator<Item = &'a Entry> {
        self.entries.iter().copied()
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &'a Arc<str>> {
        self.entries().map(|entry| &entry.name)
    }

    /// The first few names, for a message; `None` if there is none.
    pub(super) fn some_names(&self) -> Option<String> {
        (!self.is_empty()).then(|| some_of(self.names(), NAMED))
    }

    /// The most allocatable CPU and the most memory, each as its node writes it.
    pub(super) fn largest(&self) -> Option<[Quantity; 2]> {
        let sizes = || self.entries().map(|entry| &entry.node.allocatable);
        Some([
            sizes().map(|size| size.cpu).max()?,
            sizes().map(|size| size.memory).max()?,
        ])
    }

    /// The first node with each distinct CPU. Nodes that share one also share their machine types.
    pub(super) fn one_of_each_cpu(&self) -> impl Iterator<Item = &'a Entry> {
        let distinct = self.one_of_each_cpu.get_or_init(|| {
            let mut seen = HashSet::default();
            self.entries()
                .filter(|entry| seen.insert(entry.cpu_address()))
                .collect()
        });
        distinct.iter().copied()
    }

    pub(super) fn guests(&self) -> impl Iterator<Item = &'a HypervisorCaps> {
        self.one_of_each_cpu().filter_map(Entry::cpu)
    }

    pub(super) fn has_node_without_guest(&self) -> bool {
        self.one_of_each_cpu().any(|entry| entry.cpu().is_none())
    }

    /// The features of every node.
    pub(super) fn common(&self) -> FeatureSet {
        let common = FeatureSet::intersection(self.guests().map(|guest| &guest.features));
        common
            .filter(|_| !self.has_node_without_guest())
            .unwrap_or_default()
    }

    /// The nodes of each vendor. VMs migrate only within one of these.
    pub(super) fn by_vendor(&self) -> impl Iterator<Item = Self> {
        self.vendors().into_iter().map(|vendor| {
            self.with_cpu(|cpu| cpu.is_some_and(|guest| guest.vendor.as_ref() == Some(vendor)))
        })
    }

    pub(super) fn vendors(&self) -> BTreeSet<&'a Vendor> {
        self.guests()
            .filter_map(|guest| guest.vendor.as_ref())
            .collect()
    }
}

pub(super) fn features_of(cpu: Option<&HypervisorCaps>) -> Option<&FeatureSet> {
    let features = cpu.map(|guest| &guest.features);
    features.filter(|features| !features.is_empty())
}

pub(super) fn has_model(cpu: Option<&HypervisorCaps>, model: &str) -> bool {
    cpu.is_some_and(|guest| guest.models.contains(model))
}
