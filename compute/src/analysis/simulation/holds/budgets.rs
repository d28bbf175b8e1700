//! Disruption budgets, on which `kubectl drain` hangs.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;

use super::super::unseen::Unseen;
use super::{DrainScope, held};
use crate::fleet::{Assumed, Fleet};
use crate::judge::HostId;
use crate::k8s::{DisruptionBudget, Keeper, LonghornReplica, Pod};
use crate::text::some_of;
use crate::vm::{Answer, Finding, Topic};

/// The pods on drained hosts whose eviction a budget refuses. Hosts go down together where `wave_of`
/// gives them the same number.
pub(super) fn refusing<'a>(
    fleet: &Fleet<'a>,
    scope: &DrainScope<'a>,
    wave_of: impl Fn(HostId) -> Option<usize>,
) -> Vec<Unseen<'a>> {
    let policies = fleet.policies();
    if !policies.has_budgets {
        return Vec::new();
    }
    let drained: BTreeMap<_, _> = (scope.drained.iter())
        .map(|host| (scope.name(host), host))
        .collect();
    // KubeVirt answers the eviction of such a VM itself, and no budget guards a pod that has ended.
    let vms = scope.vms.iter().map(|(vm, _)| vm);
    let migrating: HashSet<_> = vms
        .filter(|vm| vm.when_evicted(Answer::Yes).is_none())
        .map(|vm| &*vm.name)
        .collect();
    let is_evicted = |pod: &Pod| {
        let migrates = (pod.launcher.as_ref()).is_some_and(|it| migrating.contains(&*it.instance));
        !pod.stays_on_node && !pod.is_terminating && !migrates
    };
    let (mut found, mut longhorn) = (Vec::new(), BTreeMap::new());
    for pod in fleet.pods().iter().filter(|pod| is_evicted(pod)) {
        let Some(node) = pod.node.as_deref() else {
            continue;
        };
        match (&policies.budgets_of(pod)[..], drained.get(node)) {
            (&[budget], _) if budget.keeper == Keeper::Longhorn => {
                longhorn.insert(node, (pod, budget));
            }
            (budgets @ [_, ..], Some(&host)) => {
                let finding = refusal(fleet, budgets);
                found.extend(finding.map(|finding| held(&pod.name, host, finding)));
            }
            _ => {}
        }
    }

    let nodes = fleet.hosts().chain(fleet.left_out().iter().copied());
    let unready = nodes.filter(|host| host.node.as_ref().is_some_and(|node| !node.ready));
    let unready: HashSet<_> = unready.map(|host| &*host.name).collect();
    let wave = |node: &str| wave_of(*drained.get(node)?);
    let outlasts = |other: &str, node: &str| {
        let goes_too = other == node || wave(other).is_some_and(|it| Some(it) == wave(node));
        !goes_too && longhorn.contains_key(other) && !unready.contains(other)
    };
    let last = (policies.replicas.as_deref()).map(|all| last_replicas(all, outlasts));
    for (node, (pod, budget)) in &longhorn {
        let Some(&host) = drained.get(node) else {
            continue;
        };
        let (why, remedy) = match last.as_ref().map(|last| last.get(node)) {
            Some(Some(volumes)) => (
                format!(
                    "Longhorn keeps {budget} on this pod while the node has the last healthy replica of {}",
                    some_of(volumes, 3)
                ),
                "give each such volume a healthy replica on a node that stays up",
            ),
            None if !fleet.assumes(Assumed::Cluster) => (
                format!(
                    "Longhorn keeps {budget} on this pod while the node has a volume's last healthy replica, and its replicas were not read"
                ),
                "give or allow `kubectl get replicas.longhorn.io -A -o json`, or use --assume cluster",
            ),
            _ => continue,
        };
        let finding = Finding::new(Topic::Eviction, why, remedy);
        found.push(held(&pod.name, host, finding));
    }
    found
}

/// Why the API server would not evict a pod that these budgets select.
fn refusal(fleet: &Fleet, budgets: &[&DisruptionBudget]) -> Option<Finding> {
    let (why, remedy) = match budgets {
        [budget] => match budget.allows_disruption {
            Some(false) => (
                format!("{budget} allows no eviction of this pod, so `kubectl drain` would hang"),
                "run one more healthy replica of the pod on another node, or relax the budget",
            ),
            None if !fleet.assumes(Assumed::Cluster) => (
                format!("{budget} has no current status that says whether this pod may be evicted"),
                "give the output of `kubectl get pdb -A -o json`, or use --assume cluster",
            ),
            _ => return None,
        },
        several => (
            format!(
                "no pod with several disruption budgets can be evicted, and this one has {}",
                some_of(several.iter().map(ToString::to_string), 3)
            ),
            "change their selectors so that only one selects the pod",
        ),
    };
    Some(Finding::new(Topic::Eviction, why, remedy))
}

/// By node, the volumes that have data there, and no healthy replica on a node that `outlasts` it.
fn last_replicas(
    replicas: &[LonghornReplica],
    outlasts: impl Fn(&str, &str) -> bool,
) -> BTreeMap<&str, BTreeSet<&str>> {
    let mut healthy_on = BTreeMap::<_, Vec<_>>::new();
    for replica in replicas.iter().filter(|replica| replica.is_healthy) {
        let nodes = healthy_on.entry(&replica.volume).or_default();
        nodes.push(&replica.node);
    }
    let mut last = BTreeMap::<_, BTreeSet<_>>::new();
    for replica in replicas.iter().filter(|replica| !replica.is_unused) {
        let mut others = healthy_on.get(&replica.volume).into_iter().flatten();
        if !others.any(|other| outlasts(other, &replica.node)) {
            let volumes = last.entry(&*replica.node).or_default();
            volumes.insert(&*replica.volume);
        }
    }
    last
}
