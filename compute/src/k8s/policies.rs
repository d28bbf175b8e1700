//! The objects by which a cluster can refuse a pod or hold a drain up, whatever its nodes can run.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::budget::Keeper;
use super::{
    ByName, DisruptionBudget, LimitRange, LonghornReplica, Namespace, Pod, Priorities,
    ResourceQuota, Storage,
};
use crate::cpu::KubeVirtRelease;

/// A cluster's own rules, as far as they were shown. The default shows none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policies {
    pub(crate) release: KubeVirtRelease,
    /// How many migrations KubeVirt runs together, in the cluster and from one node.
    pub(crate) parallel_migrations: Option<[u32; 2]>,
    pub(crate) namespaces: BTreeMap<String, Namespace>,
    pub(crate) quotas: ByName<ResourceQuota>,
    pub(crate) limit_ranges: ByName<LimitRange>,
    pub(crate) priorities: Priorities,
    pub(crate) storage: Storage,
    budgets: ByName<DisruptionBudget>,
    /// `None` where nothing shows Longhorn's replicas.
    pub(crate) replicas: Option<Vec<LonghornReplica>>,
    /// A budget was among the objects, so the others are taken to be there too.
    pub(crate) has_budgets: bool,
    /// The same for migrations.
    pub(crate) has_migrations: bool,
    /// The cluster itself was asked, so what it did not show is a gap and not merely unchecked.
    pub(crate) are_of_cluster: bool,
}

impl Policies {
    pub(crate) fn none() -> &'static Self {
        static NONE: LazyLock<Policies> = LazyLock::new(Policies::default);
        &NONE
    }

    /// KubeVirt's own budgets are not kept: the VM's eviction strategy tells all that they do.
    pub(crate) fn add_budget(&mut self, budget: DisruptionBudget) {
        self.has_budgets = true;
        if budget.keeper != Keeper::KubeVirt {
            self.budgets.insert(budget.key.clone(), budget);
        }
    }

    pub(crate) fn add_replica(&mut self, replica: LonghornReplica) {
        if !replica.volume.is_empty() {
            self.replicas.get_or_insert_default().push(replica);
        }
    }

    /// The budgets that select a pod, sorted by name.
    pub(crate) fn budgets_of(&self, pod: &Pod) -> Vec<&DisruptionBudget> {
        let neighbours = self.budgets.within(Some(&pod.profile.namespace));
        neighbours.filter(|budget| budget.selects(pod)).collect()
    }
}
