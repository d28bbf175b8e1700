//! A Namespace, and what admission does to the pods that are made in it.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Labels, Toleration, null_as_empty};

/// OpenShift always adds this selector.
const OPENSHIFT_SELECTOR: &str = "openshift.io/node-selector";
/// Only the admission plugin `PodNodeSelector` adds this one, and that is off by default.
const PLUGIN_SELECTOR: &str = "scheduler.alpha.kubernetes.io/node-selector";
const DEFAULT_TOLERATIONS: &str = "scheduler.alpha.kubernetes.io/defaultTolerations";

/// Deserializes from a whole Namespace. Two are equal unless something changed that bears on pods.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "WireNamespace")]
pub struct Namespace {
    pub(crate) name: String,
    pub(crate) labels: Labels,
    /// It is being deleted, and admits no new pod.
    pub(crate) is_terminating: bool,
    pub(crate) selectors: Vec<NamespaceSelector>,
    pub(crate) default_tolerations: Vec<Toleration>,
}

/// A label that an annotation of a Namespace makes its pods select.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NamespaceSelector {
    pub(crate) key: String,
    pub(crate) value: String,
    /// It is added whichever admission plugins the cluster has turned on.
    pub(crate) is_always_added: bool,
}

/// The levels of the Pod Security Standards, from the most lenient.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SecurityLevel {
    Privileged,
    Baseline,
    Restricted,
}

#[derive(Deserialize)]
struct WireNamespace {
    metadata: NamespaceMetadata,
}

#[derive(Deserialize)]
struct NamespaceMetadata {
    name: String,
    #[serde(rename = "deletionTimestamp")]
    deleted_at: Option<String>,
    #[serde(default, deserialize_with = "null_as_empty")]
    labels: Labels,
    #[serde(default, deserialize_with = "null_as_empty")]
    annotations: BTreeMap<String, String>,
}

impl Namespace {
    /// The level that its label enforces. Kubernetes takes a misspelt one for the strictest.
    pub(crate) fn security_level(&self) -> SecurityLevel {
        match self.labels.get("pod-security.kubernetes.io/enforce") {
            None | Some("privileged") => SecurityLevel::Privileged,
            Some("baseline") => SecurityLevel::Baseline,
            Some(_) => SecurityLevel::Restricted,
        }
    }

    /// The restricted level has asked for a seccomp profile since Kubernetes 1.19.
    pub(crate) fn requires_seccomp(&self) -> bool {
        let pinned = self
            .labels
            .get("pod-security.kubernetes.io/enforce-version");
        let minor = pinned.and_then(|it| it.strip_prefix("v1.")?.parse::<u16>().ok());
        self.security_level() == SecurityLevel::Restricted && minor.is_none_or(|it| it >= 19)
    }
}

impl From<WireNamespace> for Namespace {
    fn from(WireNamespace { metadata }: WireNamespace) -> Self {
        let annotation = |key| metadata.annotations.get(key).map_or("", String::as_str);
        let selectors = [OPENSHIFT_SELECTOR, PLUGIN_SELECTOR]
            .into_iter()
            .flat_map(|name| {
                let pairs = annotation(name)
                    .split(',')
                    .filter_map(|it| it.split_once('='));
                pairs.map(move |(key, value)| NamespaceSelector {
                    key: key.trim().to_owned(),
                    value: value.trim_start_matches('=').trim().to_owned(),
                    is_always_added: name == OPENSHIFT_SELECTOR,
                })
            });
        Self {
            selectors: selectors.collect(),
            default_tolerations: serde_json::from_str(annotation(DEFAULT_TOLERATIONS))
                .unwrap_or_default(),
            is_terminating: metadata.deleted_at.is_some(),
            name: metadata.name,
            labels: metadata.labels,
        }
    }
}
