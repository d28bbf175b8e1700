//! What a class added to a VM. It edits the manifest as JSON, so that unknown fields stay.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::fields::plain;
use super::terms::{AddedExpression, follow_terms, term_keys};
use super::{APPLIED_ANNOTATION, CLASS_LABEL};
use crate::class::CoreFraction;
use crate::cpu::FeatureSet;
use crate::k8s::{NodeSelectorTerm, Quantity, Requirement, Toleration};
use crate::platform::kubevirt::spec::CpuFeature;
use crate::platform::kubevirt::{InstanceSpec, VirtualMachine};
use crate::vm::FeaturePolicy;

type Path<'a> = &'a [&'a str];

const TEMPLATE: &str = "/spec/template/spec";
const MODEL: Path = &["domain", "cpu", "model"];
const FEATURES: Path = &["domain", "cpu", "features"];
const CPU_REQUEST: Path = &["domain", "resources", "requests", "cpu"];
const TOLERATIONS: Path = &["tolerations"];
const TERMS: Path = &[
    "affinity",
    "nodeAffinity",
    "requiredDuringSchedulingIgnoredDuringExecution",
    "nodeSelectorTerms",
];
const EXPRESSIONS: Path = &["matchExpressions"];
const RECORD: Path = &["metadata", "annotations", APPLIED_ANNOTATION];

/// The value of [`APPLIED_ANNOTATION`]. What the VM had already is not in it. Users have stored
/// these, so a field may be added but never changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Applied {
    pub(super) class: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) core_fraction: Option<CoreFraction>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) cpu_request: Option<Quantity>,
    /// The request is still that of the size which the VM had before a CPU hotplug.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) request_held: bool,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) node_selector: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) expressions: Vec<AddedExpression>,
    /// The keys of the terms that the expressions' exceptions count.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) terms: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) tolerations: Vec<Toleration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) model: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) features: BTreeMap<FeaturePolicy, FeatureSet>,
}

impl VirtualMachine {
    /// The class of its label, if that class's CPU was written into it.
    pub(in crate::platform::kubevirt) fn applied_class(&self) -> Option<String> {
        let (name, record) = (self.class_name()?, Applied::recorded_in(self)?.ok()?);
        (record.class == name && record.has_cpu_in(self.template())).then_some(record.class)
    }
}

impl Applied {
    pub(super) fn recorded_in(vm: &VirtualMachine) -> Option<serde_json::Result<Self>> {
        let record = vm.metadata.annotation(APPLIED_ANNOTATION)?;
        Some(serde_json::from_str(record))
    }

    /// The record with its exceptions moved to where their terms are `now`. One that has no keys
    /// of its terms is taken to count those that the VM had `then`.
    pub(super) fn following_terms(mut self, then: &InstanceSpec, now: &InstanceSpec) -> Self {
        if self.terms.is_empty() {
            self.terms = term_keys(&self.expressions, then.affinity_terms());
        }
        let keys = term_keys(&self.expressions, now.affinity_terms());
        let places = follow_terms(&self.terms, &keys);
        for added in &mut self.expressions {
            let moved = added.except_terms.iter().filter_map(|at| *places.get(*at)?);
            added.except_terms = moved.collect();
        }
        self.terms = term_keys(&self.expressions, now.affinity_terms());
        self
    }

    fn has_cpu_in(&self, spec: &InstanceSpec) -> bool {
        let has_features = |(policy, names): (&FeaturePolicy, &FeatureSet)| {
            let features = spec.cpu_features().iter().filter(|f| f.policy == *policy);
            names.is_subset(&features.map(|feature| &feature.name).collect())
        };
        (self.model.is_none() || self.model.as_deref() == spec.cpu_model())
            && self.features.iter().all(has_features)
    }

    /// Whether the template holds everything that the record lists.
    pub(super) fn is_all_in(&self, spec: &InstanceSpec) -> bool {
        let has_expression = |added: &AddedExpression| {
            let mut terms = spec.affinity_terms().iter();
            terms.any(|term| term.match_expressions.contains(&added.expression))
        };
        let tolerations: HashSet<_> = spec.tolerations.iter().map(plain).collect();
        let mut selector = self.node_selector.iter();
        self.has_cpu_in(spec)
            && (self.cpu_request.is_none() || self.cpu_request == spec.cpu_request())
            && selector.all(|(key, value)| spec.node_selector.get(key) == Some(value))
            && self.expressions.iter().all(has_expression)
            && self.tolerations.iter().all(|t| tolerations.contains(t))
    }

    /// About how many bytes the expressions add to a VM with this many affinity terms.
    pub(super) fn growth(&self, terms: usize) -> usize {
        let added = self.expressions.iter().map(|added| json!(added.expression));
        let bytes: usize = added.map(|json| json.to_string().len()).sum();
        bytes.saturating_mul(terms)
    }

    /// Writes the class's label, this record and all that it lists.
    pub(crate) fn add_to(&self, vm: &mut Value) {
        *slot(vm, &["metadata", "labels", CLASS_LABEL]) = json!(self.class);
        *slot(vm, RECORD) = json!(self).to_string().into();
        let spec = slot(vm, &["spec", "template", "spec"]);
        if let Some(model) = &self.model {
            *slot(spec, MODEL) = json!(model);
        }
        for (policy, names) in &self.features {
            for name in names.iter() {
                list(spec, FEATURES).push(json!({"name": name, "policy": policy}));
            }
        }
        if let Some(request) = self.cpu_request {
            *slot(spec, CPU_REQUEST) = json!(request);
        }
        for (key, value) in &self.node_selector {
            *slot(spec, &["nodeSelector", key]) = json!(value);
        }
        for toleration in &self.tolerations {
            list(spec, TOLERATIONS).push(json!(toleration));
        }
        for added in &self.expressions {
            let terms = list(spec, TERMS);
            if terms.is_empty() {
                terms.push(json!({}));
            }
            for (at, term) in terms.iter_mut().enumerate() {
                if !added.except_terms.contains(&at) {
                    list(term, EXPRESSIONS).push(json!(added.expression));
                }
            }
        }
    }

    /// Removes this record and all that it lists. What has been changed since it was added is the
    /// VM's own, and stays.
    pub(super) fn take_from(&self, vm: &mut Value) {
        remove_if(vm, RECORD, &mut |_| true);
        let Some(spec) = vm.pointer_mut(TEMPLATE) else {
            return;
        };
        if let Some(model) = &self.model {
            remove_if(spec, MODEL, &mut |value| value == model);
        }
        remove_items(spec, FEATURES, |feature: CpuFeature| {
            let added = self.features.get(&feature.policy);
            added.is_some_and(|names| names.contains(&feature.name))
        });
        if let Some(request) = self.cpu_request {
            remove_if(spec, CPU_REQUEST, &mut |value| read(value) == Some(request));
        }
        for (key, added) in &self.node_selector {
            remove_if(spec, &["nodeSelector", key], &mut |value| value == added);
        }
        let tolerations: HashSet<_> = self.tolerations.iter().collect();
        remove_items(spec, TOLERATIONS, |toleration: Toleration| {
            tolerations.contains(&plain(&toleration))
        });
        let added = self.expressions.iter();
        let added = added.map(|a| (&a.expression, &a.except_terms)).collect();
        remove_if(spec, TERMS, &mut |terms| {
            let mut at = 0..;
            retain(terms, |term| {
                !take_expressions(&added, term, at.next().unwrap_or(0))
            })
        });
    }
}

/// Takes the added expressions from a term, and says whether they were all that it had.
fn take_expressions(
    added: &HashMap<&Requirement, &BTreeSet<usize>>,
    term: &mut Value,
    at: usize,
) -> bool {
    let is_empty = |term: &Value| read(term).is_some_and(|t: NodeSelectorTerm| t.is_empty());
    let was_empty = is_empty(term);
    remove_items(term, EXPRESSIONS, |found: Requirement| {
        let exceptions = added.get(&found);
        exceptions.is_some_and(|exceptions| !exceptions.contains(&at))
    });
    !was_empty && is_empty(term)
}

fn read<T: DeserializeOwned>(value: &Value) -> Option<T> {
    T::deserialize(value).ok()
}

/// The value at `path`, with objects made on the way to it.
fn slot<'a>(root: &'a mut Value, path: Path) -> &'a mut Value {
    path.iter().fold(root, |parent, key| {
        if !parent.is_object() {
            *parent = Map::new().into();
        }
        &mut parent[key]
    })
}

fn list<'a>(root: &'a mut Value, path: Path) -> &'a mut Vec<Value> {
    let value = slot(root, path);
    if !value.is_array() {
        *value = Value::Array(Vec::new());
    }
    value.as_array_mut().expect("it was just made an array")
}

/// Removes the value at `path` if `goes` says so, and with it the objects that this leaves empty.
fn remove_if(root: &mut Value, path: Path, goes: &mut dyn FnMut(&mut Value) -> bool) -> bool {
    let Some((key, rest)) = path.split_first() else {
        return goes(root);
    };
    let Some(fields) = root.as_object_mut() else {
        return false;
    };
    let child = fields.get_mut(*key);
    let gone = child.is_some_and(|child| remove_if(child, rest, goes));
    if gone {
        fields.remove(*key);
    }
    gone && fields.is_empty()
}

fn remove_items<T: DeserializeOwned>(root: &mut Value, path: Path, goes: impl Fn(T) -> bool) {
    remove_if(root, path, &mut |items| {
        retain(items, |item| !read(item).is_some_and(&goes))
    });
}

/// Keeps some items of a list, and says whether that emptied it.
fn retain(list: &mut Value, stays: impl FnMut(&mut Value) -> bool) -> bool {
    let items = list.as_array_mut().filter(|items| !items.is_empty());
    items.is_some_and(|items| {
        items.retain_mut(stays);
        items.is_empty()
    })
}
