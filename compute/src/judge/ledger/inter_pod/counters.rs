//! Counts of pods in each topology domain, and which pods each count is about.

use std::sync::Arc;

use foldhash::HashMap;

use crate::judge::host_index::LabelValues;
use crate::judge::{HostId, HostSet};
use crate::k8s::{Labels, Namespace, Operator, PodProfile, PodTerm};

/// The one label that every Namespace has.
const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// How many of certain pods are in each domain and on each node. Counts of zero are left out.
pub(super) struct Counter {
    /// The nodes by the rule's topology key.
    pub(super) domains: Arc<LabelValues>,
    pub(super) in_domain: HashMap<usize, i32>,
    pub(super) on_node: HashMap<HostId, i32>,
    pub(super) doubt: Option<Doubt>,
}

/// Why a count may be wrong.
#[derive(Clone, Copy)]
pub(super) enum Doubt {
    /// It is about namespaces with certain labels, and the labels of one were not given.
    NamespaceNotGiven,
    /// It is about pods that a VM seeks, and only the pods of VMs were given.
    PodsNotGiven,
}

impl Counter {
    pub(super) fn by(domains: Arc<LabelValues>) -> Self {
        Self {
            domains,
            in_domain: HashMap::default(),
            on_node: HashMap::default(),
            doubt: None,
        }
    }

    /// The nodes of some domains.
    pub(super) fn nodes_of(&self, domains: impl Iterator<Item = usize>) -> HostSet {
        domains.fold(HostSet::default(), |nodes, domain| {
            nodes | self.domains.hosts.class(domain)
        })
    }

    pub(super) fn add(&mut self, node: HostId, pods: i32) {
        if let Some(domain) = self.domains.domain_of(node) {
            add_to(&mut self.in_domain, domain, pods);
            add_to(&mut self.on_node, node, pods);
        }
    }
}

fn add_to<K: Copy + Eq + std::hash::Hash>(counts: &mut HashMap<K, i32>, key: K, pods: i32) {
    let count = counts.entry(key).or_default();
    *count += pods;
    if *count == 0 {
        counts.remove(&key);
    }
}

/// Finds which of many lists of terms select a pod, without trying each.
pub(super) struct Matcher<'l, T> {
    entries: Vec<(&'l [PodTerm], T)>,
    /// The entries that require a label, by its key and its value.
    by_label: HashMap<&'l str, HashMap<&'l str, Vec<usize>>>,
    unindexed: Vec<usize>,
    namespaces: HashMap<&'l str, &'l Labels>,
}

impl<'l, T: Copy> Matcher<'l, T> {
    pub(super) fn new(namespaces: impl Iterator<Item = &'l Namespace>) -> Self {
        Self {
            entries: Vec::new(),
            by_label: HashMap::default(),
            unindexed: Vec::new(),
            namespaces: namespaces.map(|it| (&*it.name, &it.labels)).collect(),
        }
    }

    /// Makes [`matches`](Self::matches) give `value` for the pods that all of `terms` select.
    pub(super) fn add(&mut self, terms: &'l [PodTerm], value: T) {
        let Some(selector) = terms.first().and_then(|term| term.label_selector.as_ref()) else {
            return;
        };
        let entry = self.entries.len();
        self.entries.push((terms, value));
        let labels = selector.match_labels.iter();
        let labels = labels.map(|(key, value)| (key, std::slice::from_ref(value)));
        let listed = selector
            .match_expressions
            .iter()
            .filter(|it| it.operator == Operator::In);
        let Some((key, values)) = labels
            .chain(listed.map(|it| (&it.key, &it.values[..])))
            .next()
        else {
            return self.unindexed.push(entry);
        };
        for value in values {
            let entries = self
                .by_label
                .entry(key)
                .or_default()
                .entry(value)
                .or_default();
            if entries.last() != Some(&entry) {
                entries.push(entry);
            }
        }
    }

    /// The values of the entries that select a pod, each with whether that is certain.
    pub(super) fn matches(&self, pod: &PodProfile) -> Vec<(T, bool)> {
        let indexed = self.by_label.iter();
        let indexed = indexed.filter_map(|(key, by_value)| by_value.get(pod.labels.get(key)?));
        let mut entries: Vec<_> = indexed.flatten().chain(&self.unindexed).copied().collect();
        entries.sort_unstable();
        let matching = entries.into_iter().filter_map(|entry| {
            let (terms, value) = self.entries[entry];
            let answer = self.select(terms, pod);
            (answer != Some(false)).then_some((value, answer.is_some()))
        });
        matching.collect()
    }

    /// Whether all of `terms` select a pod; `None` if that depends on labels of its namespace that
    /// were not given.
    pub(super) fn select(&self, terms: &[PodTerm], pod: &PodProfile) -> Option<bool> {
        let mut all = Some(true);
        for term in terms {
            let has_labels = term
                .label_selector
                .as_ref()
                .is_some_and(|it| it.matches(&pod.labels));
            if !has_labels {
                return Some(false);
            }
            match self.covers(term, &pod.namespace) {
                Some(false) => return Some(false),
                Some(true) => {}
                None => all = None,
            }
        }
        all
    }

    fn covers(&self, term: &PodTerm, namespace: &str) -> Option<bool> {
        if term.namespaces.iter().any(|name| name == namespace) {
            return Some(true);
        }
        let Some(selector) = &term.namespace_selector else {
            return Some(false);
        };
        let (name, labels) = (
            Labels::from_iter([(NAMESPACE_NAME, namespace)]),
            self.namespaces.get(namespace),
        );
        let mut all = Some(true);
        for requirement in selector.requirements() {
            let labels = if requirement.key == NAMESPACE_NAME {
                Some(&name)
            } else {
                labels.copied()
            };
            match labels.map(|labels| requirement.matches(labels)) {
                Some(false) => return Some(false),
                Some(true) => {}
                None => all = None,
            }
        }
        all
    }
}
