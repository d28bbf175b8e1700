//! The objects by which a cluster can hold a drain up, whatever its nodes can run.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use serde::Deserialize;

use super::budget::Keeper;
use super::{DisruptionBudget, LonghornReplica, Pod, ResourceQuota};

/// A cluster's quotas and disruption budgets, as far as they were shown. The default shows none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policies {
    quotas: ByNamespace<ResourceQuota>,
    budgets: ByNamespace<DisruptionBudget>,
    /// `None` where nothing shows Longhorn's replicas.
    pub(crate) replicas: Option<Vec<LonghornReplica>>,
    /// A migration was among the objects, so the others are taken to be there too.
    pub(crate) has_migrations: bool,
    /// The cluster itself was asked, so what it did not show is a gap and not merely unchecked.
    pub(crate) are_of_cluster: bool,
}

/// Objects by their namespace, and then by their name.
type ByNamespace<T> = BTreeMap<String, BTreeMap<String, T>>;

/// The metadata of an object of which only the name matters.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct ObjectName {
    pub(crate) name: String,
    pub(crate) namespace: Option<String>,
}

impl ObjectName {
    fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }

    fn insert<T>(self, object: T, all: &mut ByNamespace<T>) {
        let neighbours = all.entry(self.namespace().to_owned()).or_default();
        neighbours.insert(self.name, object);
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace(), self.name)
    }
}

impl Policies {
    pub(crate) fn none() -> &'static Self {
        static NONE: LazyLock<Policies> = LazyLock::new(Policies::default);
        &NONE
    }

    pub(crate) fn add_quota(&mut self, quota: ResourceQuota) {
        quota.metadata.clone().insert(quota, &mut self.quotas);
    }

    /// KubeVirt's own budgets are not kept: the VM's eviction strategy tells all that they do.
    pub(crate) fn add_budget(&mut self, budget: DisruptionBudget) {
        let key = budget.key.clone();
        self.budgets.entry(key.namespace().to_owned()).or_default();
        if budget.keeper != Keeper::KubeVirt {
            key.insert(budget, &mut self.budgets);
        }
    }

    pub(crate) fn add_replica(&mut self, replica: LonghornReplica) {
        if !replica.volume.is_empty() {
            self.replicas.get_or_insert_default().push(replica);
        }
    }

    pub(crate) fn has_quotas(&self) -> bool {
        !self.quotas.is_empty()
    }

    pub(crate) fn has_budgets(&self) -> bool {
        !self.budgets.is_empty()
    }

    pub(crate) fn quotas_in(&self, namespace: &str) -> impl Iterator<Item = &ResourceQuota> {
        let quotas = self.quotas.get(namespace);
        quotas.into_iter().flat_map(BTreeMap::values)
    }

    /// The budgets that select a pod, sorted by name.
    pub(crate) fn budgets_of(&self, pod: &Pod) -> Vec<&DisruptionBudget> {
        let neighbours = self.budgets.get(&pod.profile.namespace);
        let neighbours = neighbours.into_iter().flat_map(BTreeMap::values);
        neighbours.filter(|budget| budget.selects(pod)).collect()
    }
}
