//! Node selectors that confine each pool's class to that pool, from labels that nodes have.

use std::collections::HashMap;

use itertools::Itertools;

use crate::baseline::Pool;
use crate::cpu::{FeatureSet, Hazard, INVTSC, is_mitigation};
use crate::fleet::Group;
use crate::host::Host;
use crate::k8s::node::keys;
use crate::k8s::{Operator, Requirement, Selector};

/// For each of `pools`, a selector that leaves a class with the pool's features exactly the pool's
/// hosts among `groups`. It uses CPU labels where those tell the pools apart, so that new hosts of
/// the same kind join by themselves, and host names otherwise.
pub(super) fn selectors(pools: &[Pool], groups: &[Group]) -> Vec<Selector> {
    let named = pools
        .iter()
        .zip(0..)
        .flat_map(|(pool, at)| pool.hosts.iter().map(move |name| (name, at)));
    let pool_of: HashMap<&String, usize> = named.collect();
    let parts: Vec<_> = groups
        .iter()
        .flat_map(|group| group.split_by(|host| pool_of.get(&host.name)))
        .map(|part| (pool_of.get(&part.first().name).copied(), part))
        .collect();
    let selector = |(at, pool): (usize, &Pool)| {
        let side = |inside: bool| -> Vec<_> {
            let parts = parts
                .iter()
                .filter(|(owner, _)| (*owner == Some(at)) == inside);
            parts.map(|(_, group)| group).collect()
        };
        let members = side(true);
        by_cpu(pool, &members, side(false)).unwrap_or_else(|| by_name(&members))
    };
    pools.iter().enumerate().map(selector).collect()
}

fn labelled<'a>(group: &Group<'a>) -> Option<&'a FeatureSet> {
    group.first().guest.as_ref().map(|guest| &guest.features)
}

fn by_cpu(pool: &Pool, members: &[&Group], mut rivals: Vec<&Group>) -> Option<Selector> {
    let vendor = pool.vendor.as_ref().filter(|_| !pool.features.is_empty())?;
    let ours: Option<Vec<_>> = members.iter().map(|group| labelled(group)).collect();
    let ours = FeatureSet::union(ours?);
    let host = members.first()?.first();
    if !is_labelled(host, vendor.as_str()) {
        return None;
    }

    // The class itself turns away those that lack one of its features.
    let mut demanded = pool.features.clone();
    demanded.remove(INVTSC);
    rivals.retain(|rival| {
        rival.vendor() == Some(vendor) && labelled(rival).is_some_and(|f| demanded.is_subset(f))
    });
    let mut rivals: Vec<_> = rivals
        .iter()
        .filter_map(|rival| Some(labelled(rival)? - &ours))
        .collect();
    let mut selector = Selector::default();
    selector
        .match_labels
        .insert(keys::CPU_VENDOR.key(vendor.as_str()), "true".to_owned());
    while !rivals.is_empty() {
        // An update can bring a mitigation flag or take a hazard away, and would then move the node.
        let is_lasting = |name: &&str| {
            !is_mitigation(name)
                && Hazard::of(name, Some(vendor)).is_none()
                && !name.starts_with("vmx-")
        };
        let candidates = FeatureSet::union(&rivals);
        let excludes = |name: &&str| rivals.iter().filter(|extra| extra.contains(name)).count();
        let feature = candidates
            .iter()
            .filter(is_lasting)
            .min_by_key(|name| std::cmp::Reverse(excludes(name)))?;
        rivals.retain(|extra| !extra.contains(feature));
        selector.match_expressions.push(Requirement {
            key: keys::CPU_FEATURE.key(feature),
            operator: Operator::DoesNotExist,
            values: Vec::new(),
        });
    }
    Some(selector)
}

/// Whether the host has the label of this vendor, or would have it as a Node.
fn is_labelled(host: &Host, vendor: &str) -> bool {
    match &host.node {
        Some(node) => keys::CPU_VENDOR.get(&node.labels, vendor).is_some(),
        None => host.guest.as_ref().is_some_and(|it| it.vendor.is_some()),
    }
}

fn by_name(members: &[&Group]) -> Selector {
    let name = |host: &&Host| {
        let label = || host.node.as_ref()?.labels.get(keys::HOSTNAME);
        label().unwrap_or(&host.name).to_owned()
    };
    let hosts = members.iter().flat_map(|group| group.hosts());
    Selector {
        match_expressions: vec![Requirement {
            key: keys::HOSTNAME.to_owned(),
            operator: Operator::In,
            values: hosts.map(name).sorted_unstable().dedup().collect(),
        }],
        ..Selector::default()
    }
}
