//! The required rules between pods: affinity, anti-affinity and topology spread.

use std::fmt;
use std::sync::Arc;

use serde::Deserialize;

use super::node::keys;
use super::{Interner, Labels, Operator, Requirement, Selector, null_as_empty};

/// What the scheduler compares between pods: what a pod is, and what it asks of the others.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct PodProfile {
    pub(crate) namespace: String,
    pub(crate) labels: Labels,
    pub(crate) affinity: Arc<[PodTerm]>,
    pub(crate) anti_affinity: Arc<[PodTerm]>,
    /// Only the constraints that forbid a node.
    pub(crate) spread: Arc<[SpreadConstraint]>,
}

/// A pod's `podAffinity` or `podAntiAffinity`. Preferred terms forbid no node, so they are not read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct PodTerms {
    #[serde(
        rename = "requiredDuringSchedulingIgnoredDuringExecution",
        deserialize_with = "null_as_empty"
    )]
    pub(crate) required: Vec<PodTerm>,
}

/// Some pods, and the node label whose value says whether two nodes count as the same place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodTerm {
    /// `None` matches no pod.
    pub(crate) label_selector: Option<Selector>,
    #[serde(deserialize_with = "null_as_empty")]
    pub(crate) namespaces: Vec<String>,
    pub(crate) namespace_selector: Option<Selector>,
    pub(crate) topology_key: String,
    #[serde(deserialize_with = "null_as_empty")]
    match_label_keys: Vec<String>,
    #[serde(deserialize_with = "null_as_empty")]
    mismatch_label_keys: Vec<String>,
    /// What another platform than Kubernetes calls the rule that the term stands for.
    #[serde(skip)]
    pub(crate) rule: Option<String>,
}

/// One of a pod's `topologySpreadConstraints`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SpreadConstraint {
    /// The pods that are counted, and the label that divides nodes into domains.
    #[serde(flatten)]
    pub(crate) term: PodTerm,
    pub(crate) max_skew: u32,
    pub(crate) min_domains: Option<u32>,
    when_unsatisfiable: WhenUnsatisfiable,
    node_affinity_policy: Option<InclusionPolicy>,
    node_taints_policy: Option<InclusionPolicy>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
enum WhenUnsatisfiable {
    #[default]
    DoNotSchedule,
    ScheduleAnyway,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
enum InclusionPolicy {
    Honor,
    Ignore,
}

impl PodProfile {
    /// Completes each term as Kubernetes does, with the pod's own namespace and label values.
    pub(crate) fn new(
        namespace: Option<&str>,
        labels: Labels,
        affinity: &PodTerms,
        anti_affinity: &PodTerms,
        spread: &[SpreadConstraint],
    ) -> Self {
        let namespace = namespace.unwrap_or("default").to_owned();
        let complete = |term: &PodTerm| term.completed(&namespace, &labels);
        let spread = spread
            .iter()
            .filter(|constraint| constraint.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule)
            .map(|constraint| SpreadConstraint {
                term: complete(&constraint.term),
                ..constraint.clone()
            });
        Self {
            affinity: affinity.required.iter().map(complete).collect(),
            anti_affinity: anti_affinity.required.iter().map(complete).collect(),
            spread: spread.collect(),
            namespace,
            labels,
        }
    }

    /// For a VM without a pod, which shares no host with another VM of any of these rules.
    pub(crate) fn kept_apart_by(rules: &[String]) -> Self {
        let term = |rule: &String| PodTerm {
            label_selector: Some(Selector {
                match_labels: [(rule.clone(), String::new())].into(),
                ..Selector::default()
            }),
            namespaces: vec![String::new()],
            topology_key: keys::HOSTNAME.to_owned(),
            rule: Some(rule.clone()),
            ..PodTerm::default()
        };
        Self {
            labels: rules.iter().map(|rule| (&**rule, "")).collect(),
            anti_affinity: rules.iter().map(term).collect(),
            ..Self::default()
        }
    }

    /// Takes on the labels and the rules that admission gave an earlier pod of the same VM.
    pub(crate) fn inherit_from(&mut self, earlier: &Self) {
        // KubeVirt's own labels name one pod, and so does the rule that a migration adds.
        let is_of_one_pod = |key: &str| keys::KUBEVIRT.strip(key).is_some();
        let mut added = earlier.labels.to_map();
        added.retain(|key, _| !is_of_one_pod(key) && self.labels.get(key).is_none());
        if !added.is_empty() {
            self.labels = added.into_iter().chain(self.labels.to_map()).collect();
        }
        let lasts = |term: &PodTerm| {
            let mut required = term.label_selector.iter().flat_map(Selector::requirements);
            !required.any(|it| is_of_one_pod(&it.key))
        };
        add_missing(&mut self.affinity, &earlier.affinity, lasts);
        add_missing(&mut self.anti_affinity, &earlier.anti_affinity, lasts);
        add_missing(&mut self.spread, &earlier.spread, |it| lasts(&it.term));
    }

    /// Shares its rules with the other pods of its app.
    pub(crate) fn intern(&mut self, interner: &mut Interner) {
        interner.share(&mut self.affinity);
        interner.share(&mut self.anti_affinity);
        interner.share(&mut self.spread);
    }

    /// Whether the pod asks anything of other pods.
    pub(crate) fn has_rules(&self) -> bool {
        !(self.affinity.is_empty() && self.anti_affinity.is_empty() && self.spread.is_empty())
    }
}

fn add_missing<T: Clone + PartialEq>(own: &mut Arc<[T]>, others: &[T], keep: impl Fn(&T) -> bool) {
    let missing = Vec::from_iter(others.iter().filter(|it| !own.contains(it) && keep(it)));
    if !missing.is_empty() {
        *own = own.iter().chain(missing).cloned().collect();
    }
}

impl PodTerm {
    /// The pods that have a label, on the same node.
    pub(crate) fn on_node_with(key: String) -> Self {
        let has_label = Requirement {
            key,
            operator: Operator::Exists,
            values: Vec::new(),
        };
        Self {
            label_selector: Some(Selector {
                match_expressions: vec![has_label],
                ..Selector::default()
            }),
            topology_key: keys::HOSTNAME.to_owned(),
            ..Self::default()
        }
    }

    fn completed(&self, namespace: &str, labels: &Labels) -> Self {
        let mut term = self.clone();
        if term.namespaces.is_empty() && term.namespace_selector.is_none() {
            term.namespaces.push(namespace.to_owned());
        }
        for (keys, operator) in [
            (&mut term.match_label_keys, Operator::In),
            (&mut term.mismatch_label_keys, Operator::NotIn),
        ] {
            for key in std::mem::take(keys) {
                let (Some(selector), Some(value)) = (&mut term.label_selector, labels.get(&key))
                else {
                    continue;
                };
                let requirement = Requirement {
                    key,
                    operator: operator.clone(),
                    values: vec![value.to_owned()],
                };
                // The API server has already done this to a stored Pod.
                if !selector.match_expressions.contains(&requirement) {
                    selector.match_expressions.push(requirement);
                }
            }
        }
        term
    }
}

/// The pods that the term selects, as in `app=pg`.
impl fmt::Display for PodTerm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.label_selector {
            Some(selector) if selector.is_empty() => f.write_str("any labels"),
            Some(selector) => selector.fmt(f),
            None => f.write_str("a missing labelSelector"),
        }
    }
}

impl SpreadConstraint {
    /// Whether only the nodes that match the pod's selectors and node affinity are counted.
    pub(crate) fn honors_node_affinity(&self) -> bool {
        self.node_affinity_policy != Some(InclusionPolicy::Ignore)
    }

    /// Whether only the nodes whose taints the pod tolerates are counted.
    pub(crate) fn honors_taints(&self) -> bool {
        self.node_taints_policy == Some(InclusionPolicy::Honor)
    }
}
