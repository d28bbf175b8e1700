//! Quotas that hold each migration alone, and not all of them one after the other.

use std::collections::BTreeMap;

use super::super::unseen::Unseen;
use super::held;
use crate::judge::HostId;
use crate::k8s::QuotaDraw;
use crate::vm::{Finding, Topic, Vm};

/// The VMs that may find a quota used up, since the new pods of others take more of it than their
/// old ones did. Those with one number move in the same maintenance.
pub(super) fn used_up<'a>(
    movers: impl Iterator<Item = (&'a Vm, HostId, usize)> + Clone,
) -> Vec<Unseen<'a>> {
    let mut growth = BTreeMap::<_, u64>::new();
    for (vm, _, number) in movers.clone() {
        for draw in vm.quota_draws.iter().filter(|it| it.growth > 0) {
            let sum = growth
                .entry((number, &draw.quota, &draw.entry))
                .or_default();
            *sum = sum.saturating_add(draw.growth);
        }
    }
    let found = movers.filter_map(|(vm, host, number)| {
        let is_used_up = |it: &&QuotaDraw| {
            let of_others = growth.get(&(number, &it.quota, &it.entry)).map_or(0, |all| all - it.growth);
            it.left.is_some_and(|left| it.needed.saturating_add(of_others) > left)
        };
        let QuotaDraw { quota, entry, .. } = vm.quota_draws.iter().find(is_used_up)?;
        let why = format!("the ResourceQuota {quota} may run out of {entry}, as the new pods of its VMs take more than their present ones");
        Some(held(&vm.name, host, Finding::new(Topic::Admission, why, format!("raise {entry} in that quota"))))
    });
    found.collect()
}
