//! The mitigation flags that some hosts of a pool have and its guests do not get.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

use super::Pool;
use super::evidence::offer_address;
use crate::cpu::{FeatureSet, Offer, is_mitigation, is_patchable_on};
use crate::host::Host;

/// The result of [`Pool::mitigation_gaps`], by cause.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MitigationGaps<'a> {
    /// The flags that an update of microcode and kernel can bring, with the hosts that lack them.
    pub patchable: BTreeMap<FeatureSet, Vec<&'a str>>,
    /// The flags that come with newer silicon, or that a host's kind of evidence hides.
    pub on_some_hosts: FeatureSet,
    /// The flags that every host has, and that the profile or the stack leaves out.
    pub left_out: FeatureSet,
}

impl Pool {
    /// The protection that guests go without. `hosts` are those of this pool.
    pub fn mitigation_gaps<'a>(&self, hosts: &[&'a Host]) -> MitigationGaps<'a> {
        let offered = |host: &&'a Host| Some((offer_address(host), host.offer()?));
        let offers: HashMap<usize, Offer> = hosts.iter().filter_map(offered).collect();
        let on_some = FeatureSet::union(offers.values().map(|o| o.features)) - &self.common;
        let flags = on_some.filtered(is_mitigation);
        let lacks = |offer: &Offer| {
            let missing = &flags - offer.features - offer.unknown;
            missing.filtered(|flag| is_patchable_on(flag, self.vendor.as_ref(), offer.features))
        };
        let lacks: HashMap<_, _> = offers.iter().map(|(at, o)| (*at, lacks(o))).collect();
        let mut patchable = BTreeMap::<_, Vec<_>>::new();
        for host in hosts.iter().sorted_by_key(|host| &host.name) {
            if let Some(gap) = lacks.get(&offer_address(host))
                && !gap.is_empty()
            {
                patchable.entry(gap.clone()).or_default().push(&*host.name);
            }
        }
        let left_out = self.left_out.iter().map(|left| &left.feature);
        MitigationGaps {
            on_some_hosts: flags - &FeatureSet::union(patchable.keys()),
            left_out: left_out
                .filter(|f| is_mitigation(f) || *f == "rsba")
                .collect(),
            patchable,
        }
    }
}
