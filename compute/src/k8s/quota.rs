//! ResourceQuotas, as far as their status tells whether more pods or a claim are admitted.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Bound, Labels, NewPod, ObjectName, Operator, Quantity, Resource, null_as_empty};

/// Deserializes from a whole ResourceQuota.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct ResourceQuota {
    metadata: QuotaMetadata,
    #[serde(default, deserialize_with = "null_as_empty")]
    spec: QuotaSpec,
    #[serde(default, deserialize_with = "null_as_empty")]
    status: QuotaStatus,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct QuotaMetadata {
    #[serde(flatten)]
    name: ObjectName,
    #[serde(default, deserialize_with = "null_as_empty")]
    labels: Labels,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct QuotaSpec {
    #[serde(deserialize_with = "null_as_empty")]
    hard: BTreeMap<String, Quantity>,
    #[serde(deserialize_with = "null_as_empty")]
    scopes: Vec<Scope>,
    #[serde(deserialize_with = "null_as_empty")]
    scope_selector: ScopeSelector,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct QuotaStatus {
    #[serde(deserialize_with = "null_as_empty")]
    hard: BTreeMap<String, Quantity>,
    #[serde(deserialize_with = "null_as_empty")]
    used: BTreeMap<String, Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    #[serde(deserialize_with = "null_as_empty")]
    match_expressions: Vec<ScopeRequirement>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ScopeRequirement {
    scope_name: Scope,
    operator: Operator,
    #[serde(default, deserialize_with = "null_as_empty")]
    values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
enum Scope {
    BestEffort,
    Terminating,
    PriorityClass,
    CrossNamespacePodAffinity,
    VolumeAttributesClass,
    #[serde(other)]
    Other,
}

/// What new objects take of one entry of a quota.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct QuotaDraw {
    /// As `namespace/name`.
    pub(crate) quota: String,
    /// As in `limits.cpu`.
    pub(crate) entry: String,
    pub(crate) needed: u64,
    /// `None` if the quota has no status that says how much is used.
    pub(crate) left: Option<u64>,
    /// What is used beyond the limit, which has then been lowered.
    pub(crate) overdrawn: u64,
    /// What stays taken once the pod that the new ones replace has ended.
    pub(crate) growth: u64,
}

impl QuotaDraw {
    /// Whether the quota could refuse a pod even once the one that it replaces has gone.
    pub(crate) fn may_refuse_restart(&self) -> bool {
        self.growth > 0 || self.overdrawn > 0
    }

    pub(crate) fn is_too_much(&self) -> bool {
        self.left.is_some_and(|left| self.needed > left)
    }
}

impl ResourceQuota {
    pub(crate) fn name(&self) -> &ObjectName {
        &self.metadata.name
    }

    /// Whether it is the quota that Rancher keeps for the namespace of a project.
    pub(crate) fn is_of_rancher(&self) -> bool {
        self.metadata
            .labels
            .get("resourcequota.management.cattle.io/default-resource-quota")
            .is_some()
    }

    /// Whether its spec has an entry such as `limits.cpu`, whatever its scopes.
    pub(crate) fn has_entry(&self, entry: &str) -> bool {
        self.spec.hard.contains_key(entry)
    }

    /// An entry for CPU or memory that a container states no amount for, with that container.
    /// Admission refuses such a pod, however much is left.
    pub(crate) fn unstated_in(&self, pod: &NewPod) -> Option<(&str, &'static str)> {
        self.entries()
            .into_keys()
            .filter(|_| self.covers(pod))
            .find_map(|entry| {
                let (resource, bound) = counted_by(entry)
                    .filter(|it| matches!(it.0, Resource::Cpu | Resource::Memory))?;
                let container = pod
                    .containers
                    .iter()
                    .find(|it| it.amounts(bound).get(&resource) == 0)?;
                Some((entry, container.name))
            })
    }

    /// What `pods` take, the first of which replaces the `earlier` pod where that is known.
    pub(crate) fn draws_of_pods(
        &self,
        pods: &[NewPod],
        earlier: Option<&NewPod>,
    ) -> Vec<QuotaDraw> {
        self.draws(|entry| {
            let (resource, bound) = counted_by(entry)?;
            let taken = |pod: &NewPod| match self.covers(pod) {
                true => pod.total(bound).get(&resource),
                false => 0,
            };
            let growth = earlier
                .zip(pods.first())
                .map(|(was, is)| taken(is).saturating_sub(taken(was)));
            let needed = pods.iter().map(taken).fold(0, u64::saturating_add);
            Some((needed, growth.unwrap_or(0), resource))
        })
    }

    /// What the object of a migration takes. That stays once the migration has ended.
    pub(crate) fn draws_of_migration(&self) -> Vec<QuotaDraw> {
        self.draws(|entry| {
            let is_counted = entry == "count/virtualmachineinstancemigrations.kubevirt.io";
            is_counted.then_some((1, 1, Resource::Pods))
        })
    }

    /// What one more claim takes. A quota with scopes counts only pods.
    pub(crate) fn draws_of_claim(&self, class: &str, size: Quantity) -> Vec<QuotaDraw> {
        let of_class = format!("{class}.storageclass.storage.k8s.io/");
        self.draws(|entry| {
            let needed = match entry.strip_prefix(&of_class).unwrap_or(entry) {
                _ if self.scopes().next().is_some() => return None,
                "persistentvolumeclaims" | "count/persistentvolumeclaims" => 1,
                "requests.storage" => size.bytes(),
                _ => return None,
            };
            Some((needed, 0, Resource::EphemeralStorage))
        })
    }

    /// `taken` gives what is needed of an entry, the growth, and a resource that has the same unit.
    fn draws(&self, taken: impl Fn(&str) -> Option<(u64, u64, Resource)>) -> Vec<QuotaDraw> {
        let draws = self.entries().into_iter().filter_map(|(entry, hard)| {
            let (needed, growth, unit) = taken(entry).filter(|it| it.0 > 0)?;
            let hard = unit.units_in(hard);
            let used = self.status.used.get(entry).map(|it| unit.units_in(*it));
            // Without a status, the pod that runs is known to count.
            let least = (needed.saturating_mul(2) > hard).then_some(needed);
            Some(QuotaDraw {
                quota: self.name().to_string(),
                entry: entry.to_owned(),
                needed,
                left: used.or(least).map(|used| hard.saturating_sub(used)),
                overdrawn: used.unwrap_or(0).saturating_sub(hard),
                growth,
            })
        });
        draws.collect()
    }

    /// After an edit, the status has the old limits until the quota's controller has run.
    fn entries(&self) -> BTreeMap<&str, Quantity> {
        let mut entries = BTreeMap::new();
        for (entry, hard) in self.spec.hard.iter().chain(&self.status.hard) {
            let least = entries.entry(&**entry).or_insert(*hard);
            *least = *hard.min(least);
        }
        entries
    }

    fn scopes(&self) -> impl Iterator<Item = (Scope, &Operator, &[String])> {
        let listed = self
            .spec
            .scopes
            .iter()
            .map(|it| (*it, &Operator::Exists, &[][..]));
        let selected = self.spec.scope_selector.match_expressions.iter();
        listed.chain(selected.map(|it| (it.scope_name, &it.operator, &it.values[..])))
    }

    /// A VM's pods always have requests, and never a deadline.
    fn covers(&self, pod: &NewPod) -> bool {
        self.scopes().all(|(scope, operator, values)| match scope {
            Scope::BestEffort | Scope::Terminating | Scope::VolumeAttributesClass => false,
            Scope::CrossNamespacePodAffinity => pod.looks_across_namespaces,
            Scope::PriorityClass => {
                let class = pod.priority_class.as_ref();
                let is_listed = class.is_some_and(|class| values.contains(class));
                match operator {
                    Operator::In => is_listed,
                    Operator::NotIn => !is_listed,
                    Operator::DoesNotExist => class.is_none(),
                    _ => class.is_some(),
                }
            }
            Scope::Other => true,
        })
    }
}

/// The amount of a pod that an entry counts.
fn counted_by(entry: &str) -> Option<(Resource, Bound)> {
    let (resource, bound) = match entry.split_once('.') {
        Some(("requests", name)) => return Some((Resource::named(name), Bound::Request)),
        Some(("limits", name)) => (Resource::named(name), Bound::Limit),
        _ if entry == "count/pods" => (Resource::Pods, Bound::Request),
        _ => (Resource::named(entry), Bound::Request),
    };
    match (&resource, bound) {
        (Resource::Extended(_), _) | (Resource::Hugepages(_), Bound::Limit) => None,
        _ => Some((resource, bound)),
    }
}
