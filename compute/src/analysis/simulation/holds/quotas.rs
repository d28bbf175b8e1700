//! Quotas, which must hold a VM's source pod and its target pod at once.

use crate::fleet::{Assumed, Fleet};
use crate::k8s::{Pod, QuotaDoubt};
use crate::vm::{Finding, Topic, Vm};

/// Names a quota that does not plainly have room for a second pod like the VM's own.
pub(super) fn without_room(fleet: &Fleet, vm: &Vm, pod: Option<&Pod>) -> Option<Finding> {
    let (demands, profile) = (vm.live_demands(), vm.pod.as_ref()?);
    let doubts = fleet.policies().quotas_in(&profile.namespace);
    let doubts = doubts.filter_map(|quota| {
        let mut requests = demands.requests.clone();
        pod.inspect(|pod| requests.raise_to(&pod.requests));
        let launcher = pod.and_then(|pod| pod.launcher.as_deref());
        Some((quota.doubt(&requests, launcher)?, quota.name()))
    });
    let (why, remedy) = match doubts.min()? {
        (QuotaDoubt::Full(entry), quota) => (
            format!(
                "the ResourceQuota {quota} has too little of {entry} left for the second pod that a migration needs"
            ),
            format!(
                "raise {entry} in that quota by what the VM's pod takes, until the VM has moved"
            ),
        ),
        _ if fleet.assumes(Assumed::Cluster) => return None,
        (QuotaDoubt::UsageUnknown(entry), quota) => (
            format!(
                "the ResourceQuota {quota} has no status that says how much of {entry} is left for the second pod that a migration needs"
            ),
            "give the output of `kubectl get quota -A -o json`, or use --assume cluster".to_owned(),
        ),
        (QuotaDoubt::LimitUnknown(entry), quota) => (
            format!(
                "the ResourceQuota {quota} counts {entry}, and no pod shows the limit that a migration's pod would get"
            ),
            "see that the quota has room for that limit, and use --assume cluster".to_owned(),
        ),
    };
    Some(Finding::new(Topic::Capacity, why, remedy))
}
