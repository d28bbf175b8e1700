//! What fails together: one host, or all hosts with one value of a label.

use std::collections::{BTreeMap, BTreeSet};

use super::{CapacityError, CapacityOptions};
use crate::analysis::Cause;
use crate::fleet::Fleet;
use crate::host::Host;
use crate::k8s::Labels;
use crate::vm::{Finding, Topic};

pub(super) struct Domain<'a> {
    /// The label's value, or the host's name.
    pub(super) name: &'a str,
    /// The label that the hosts share.
    pub(super) key: Option<String>,
    /// Also those that run no VMs, since they may vote.
    pub(super) hosts: Vec<&'a str>,
}

/// The domains by name, and the hosts that may be in any of them.
pub(super) fn of<'a>(
    fleet: &Fleet<'a>,
    options: &CapacityOptions,
) -> Result<(Vec<Domain<'a>>, Option<Cause<'a>>), CapacityError> {
    let stays = |host: &&Host| !options.retired.contains(&host.name);
    let Some(by) = &options.by else {
        let is_up = |host: &&Host| host.node.as_ref().is_none_or(|node| node.ready);
        let alone = |host: &'a Host| Domain {
            name: &host.name,
            key: None,
            hosts: vec![&host.name],
        };
        return Ok((
            fleet
                .hosts()
                .filter(stays)
                .filter(is_up)
                .map(alone)
                .collect(),
            None,
        ));
    };
    let key = whole_key(fleet, by).ok_or_else(|| CapacityError::UnknownLabel(by.clone()))?;
    let value_of = |host: &'a Host| labels_of(host)?.get(&key);
    let mut domains = BTreeMap::<_, Vec<_>>::new();
    for host in fleet
        .hosts()
        .chain(fleet.unselected())
        .chain(fleet.without_vms())
        .filter(stays)
    {
        value_of(host).inspect(|value| domains.entry(*value).or_default().push(&*host.name));
    }
    let unlabelled = fleet
        .hosts()
        .filter(stays)
        .filter(|host| value_of(host).is_none());
    let finding = Finding::new(
        Topic::Evidence,
        format!("the host has no label {key}, so nothing says with which others it fails"),
        "label the host, or leave it out with -l",
    );
    let unlabelled = Cause::gather(unlabelled.map(|host| (&*host.name, &finding))).pop();
    let domain = |(name, hosts)| Domain {
        name,
        key: Some(key.clone()),
        hosts,
    };
    Ok((domains.into_iter().map(domain).collect(), unlabelled))
}

fn labels_of(host: &Host) -> Option<&Labels> {
    Some(&host.node.as_ref()?.labels)
}

/// The key itself if a host has it, and else the only one that ends so.
fn whole_key(fleet: &Fleet, by: &str) -> Option<String> {
    if fleet
        .hosts()
        .filter_map(labels_of)
        .any(|it| it.get(by).is_some())
    {
        return Some(by.to_owned());
    }
    let keys = fleet
        .hosts()
        .filter_map(labels_of)
        .flat_map(|it| it.to_map().into_keys());
    let mut keys = BTreeSet::from_iter(keys.filter(|key| key.rsplit('/').next() == Some(by)));
    keys.pop_last().filter(|_| keys.is_empty())
}

/// The hosts of some domains, sorted.
pub(super) fn names<'a>(domains: &[Domain<'a>], chosen: &[usize]) -> Vec<&'a str> {
    let mut names = Vec::from_iter(chosen.iter().flat_map(|at| &domains[*at].hosts).copied());
    names.sort_unstable();
    names
}
