//! The node selectors and the tolerations that admission adds to a launcher pod.

use std::sync::Arc;

use super::super::InstanceSpec;
use super::Launch;
use crate::k8s::node::keys;
use crate::k8s::{Launcher, NodeSelectorTerm, Requirement, Toleration};
use crate::vm::{Demands, Imposer, NodeRule};

/// Kubernetes gives every pod these for five minutes. They let no pod onto such a node.
const TOLERATED_BY_ALL: [&str; 2] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
];

impl Launch<'_> {
    pub(super) fn add_imposed_selectors(&self, demands: &mut Demands, present: Option<&Launcher>) {
        let selected = present.map(|pod| &*pod.node_selector);
        let of_namespace = self.namespace_object().map_or(&[][..], |it| &it.selectors);
        let certain = of_namespace.iter().map(|it| {
            let is_shown = selected.is_some_and(|labels| labels.get(&it.key) == Some(&it.value));
            let by = if it.is_always_added || is_shown {
                Imposer::Namespace
            } else {
                Imposer::IdleNamespace
            };
            (&it.key, &it.value, by)
        });
        let of_migrations = self.context.added_keys.get(self.namespace, self.name);
        // A migration that named its target leaves the host's name behind, which the next pod loses.
        let is_explained = |key: &String| {
            keys::is_of_kubevirt(key)
                || [keys::ARCH, keys::HOSTNAME].contains(&key.as_str())
                || self.specs().any(|it| it.node_selector.contains_key(key))
                || self.config().developer.node_selectors.contains_key(key)
                || of_namespace.iter().any(|it| it.key == *key)
                || of_migrations.is_some_and(|keys| keys.contains(key))
        };
        let strange = selected
            .into_iter()
            .flatten()
            .filter(|(key, _)| !is_explained(key));
        for (key, value, by) in
            certain.chain(strange.map(|(key, value)| (key, value, Imposer::Unknown)))
        {
            let rule = NodeRule::Imposed {
                key: key.clone(),
                value: value.clone(),
                by,
            };
            demands.placement.start.push(rule.clone());
            demands.placement.target.push(rule);
        }
        if let Some(rule) = present.and_then(|pod| self.strange_affinity(pod)) {
            demands.placement.start.push(rule.clone());
            demands.placement.target.push(rule);
        }
    }

    /// The VM's own specs, from which the present pod may have its rules.
    fn specs(&self) -> impl Iterator<Item = &InstanceSpec> {
        [&self.spec].into_iter().chain(self.running)
    }

    /// What the present pod's node affinity requires beyond KubeVirt's labels and the VM's own terms.
    fn strange_affinity(&self, pod: &Launcher) -> Option<NodeRule> {
        let is_strange = |it: &&Requirement| {
            let mut own = self.specs().flat_map(InstanceSpec::affinity_terms);
            !keys::is_of_kubevirt(&it.key) && !own.any(|term| term.match_expressions.contains(it))
        };
        let strange = |term: &NodeSelectorTerm| {
            let rest = NodeSelectorTerm {
                match_expressions: term
                    .match_expressions
                    .iter()
                    .filter(is_strange)
                    .cloned()
                    .collect(),
                match_fields: Vec::new(),
            };
            (!rest.is_empty()).then_some(rest)
        };
        let terms: Arc<[_]> = pod
            .node_affinity
            .iter()
            .map(strange)
            .collect::<Option<_>>()?;
        (!terms.is_empty()).then_some(NodeRule::PodsAffinity(terms))
    }

    /// The present pod shows those of every webhook, and whether the Namespace's are really added.
    pub(super) fn add_imposed_tolerations(
        &self,
        demands: &mut Demands,
        present: Option<&Launcher>,
    ) {
        let of_namespace = self
            .namespace_object()
            .map(|it| &it.default_tolerations[..]);
        let added = present.map(|pod| &*pod.tolerations).or(of_namespace);
        let is_usual = |it: &Toleration| {
            it.toleration_seconds.is_some()
                && it
                    .key
                    .as_deref()
                    .is_some_and(|key| TOLERATED_BY_ALL.contains(&key))
        };
        let own = &mut demands.placement.tolerations;
        let was_own = |it| {
            self.running
                .is_some_and(|spec| spec.tolerations.contains(it))
        };
        for toleration in added
            .into_iter()
            .flatten()
            .filter(|it| !is_usual(it) && !was_own(it))
        {
            if !own.contains(toleration) {
                own.push(toleration.clone());
            }
        }
    }
}
