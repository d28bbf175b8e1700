//! ResourceQuotas, as far as their status tells whether one more pod is admitted.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::pod::Launcher;
use super::{ObjectName, Quantity, Resource, Resources, null_as_empty};

/// Deserializes from a whole ResourceQuota.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct ResourceQuota {
    pub(super) metadata: ObjectName,
    #[serde(default, deserialize_with = "null_as_empty")]
    spec: QuotaSpec,
    #[serde(default, deserialize_with = "null_as_empty")]
    status: QuotaStatus,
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
    operator: super::Operator,
    #[serde(default, deserialize_with = "null_as_empty")]
    values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
enum Scope {
    BestEffort,
    Terminating,
    PriorityClass,
    #[serde(other)]
    Other,
}

/// Why a quota is not known to admit a pod. Each names an entry of the quota, such as `limits.cpu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum QuotaDoubt<'q> {
    /// Less is left than the pod needs.
    Full(&'q str),
    /// The quota has no status that says how much is used.
    UsageUnknown(&'q str),
    /// Nothing shows which limit the pod would get.
    LimitUnknown(&'q str),
}

impl ResourceQuota {
    /// As `namespace/name`.
    pub(crate) fn name(&self) -> String {
        self.metadata.to_string()
    }

    /// What speaks against a second launcher pod with these `requests`, while the `first` still
    /// counts. A full entry comes before any other doubt.
    pub(crate) fn doubt(
        &self,
        requests: &Resources,
        first: Option<&Launcher>,
    ) -> Option<QuotaDoubt<'_>> {
        if !self.may_cover(first) {
            return None;
        }
        // After an edit, the status has the old limits until the quota's controller has run.
        let entries = self.spec.hard.iter().chain(&self.status.hard);
        let doubts = entries.filter_map(|(entry, hard)| {
            let (resource, is_limit) = counted_by(entry)?;
            let limit = first.map(|pod| pod.limits.get(&resource));
            let limit = limit.filter(|amount| is_limit && *amount > 0);
            let needed = match resource {
                Resource::Pods => 1,
                _ => requests.get(&resource).max(limit.unwrap_or(0)),
            };
            let used = self.status.used.get(entry).map(|it| resource.units_in(*it));
            // Admission refuses a pod without these limits, so KubeVirt or a LimitRange sets some.
            let gets_limit = is_limit && matches!(resource, Resource::Cpu | Resource::Memory);
            if needed == 0 && !gets_limit {
                None
            } else if used.unwrap_or(needed).saturating_add(needed) > resource.units_in(*hard) {
                Some(QuotaDoubt::Full(entry))
            } else if used.is_none() {
                Some(QuotaDoubt::UsageUnknown(entry))
            } else {
                (gets_limit && limit.is_none()).then_some(QuotaDoubt::LimitUnknown(entry))
            }
        });
        doubts.min()
    }

    /// A launcher pod always has requests, and never a deadline.
    fn may_cover(&self, pod: Option<&Launcher>) -> bool {
        use super::Operator::{DoesNotExist, Exists, In, NotIn};
        let listed = self.spec.scopes.iter().map(|it| (*it, &Exists, &[][..]));
        let selected = self.spec.scope_selector.match_expressions.iter();
        let selected = selected.map(|it| (it.scope_name, &it.operator, &it.values[..]));
        let mut scopes = listed.chain(selected);
        scopes.all(|(scope, operator, values)| match (scope, pod) {
            (Scope::BestEffort | Scope::Terminating, _) => false,
            (Scope::PriorityClass, Some(pod)) => {
                let class = pod.priority_class.as_ref();
                let is_listed = class.is_some_and(|class| values.contains(class));
                match operator {
                    In => is_listed,
                    NotIn => !is_listed,
                    Exists => class.is_some(),
                    DoesNotExist => class.is_none(),
                    _ => true,
                }
            }
            _ => true,
        })
    }
}

/// The resource of a pod that an entry counts, and whether by its limit rather than its request.
fn counted_by(entry: &str) -> Option<(Resource, bool)> {
    match entry.split_once('.') {
        Some(("requests", name)) => Some((Resource::named(name), false)),
        Some(("limits", name)) => Some((Resource::named(name), true)),
        _ if entry == "count/pods" => Some((Resource::Pods, false)),
        _ => match Resource::named(entry) {
            Resource::Extended(_) => None,
            resource => Some((resource, false)),
        },
    }
}
