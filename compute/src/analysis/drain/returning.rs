//! The drained hosts as they come back.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{DrainOptions, DrainScope};
use crate::fleet::{Fleet, UnknownHost};
use crate::host::Host;
use crate::judge::HostId;
use crate::k8s::node::Node;
use crate::k8s::node::keys::{self, Prefix};

/// The hosts that come back otherwise than they are now, each with its number.
pub(super) fn changed_hosts<'a>(
    fleet: &Fleet<'a>,
    scope: &DrainScope<'a>,
    options: &DrainOptions,
) -> Result<Vec<(HostId, Host)>, UnknownHost> {
    let named = options
        .returns_as
        .iter()
        .map(|record| Ok((&*fleet.host(&record.name)?.name, record)));
    let given: BTreeMap<_, _> = named.collect::<Result<_, _>>()?;
    let changed = scope.drained.iter().filter_map(|at| {
        let host = scope.hosts[at];
        let is_cordoned = host.node.as_ref().is_some_and(|node| node.cordoned)
            && !options.stay_cordoned.contains(&host.name);
        let mut record = match given.get(&*host.name) {
            Some(record) => in_place_of(host, record),
            None if options.loses.is_empty() && !is_cordoned => return None,
            None => host.clone(),
        };
        if !options.loses.is_empty() {
            record = record.without(&options.loses, fleet.catalog());
        }
        if let Some(node) = record
            .node
            .as_mut()
            .filter(|node| node.cordoned && !options.stay_cordoned.contains(&host.name))
        {
            let node = Arc::make_mut(node);
            node.cordoned = false;
            node.taints.retain(|taint| !taint.is_of_cordon());
        }
        Some((at, record))
    });
    Ok(changed.collect())
}

/// A capture that stands for a Node changes only the labels that follow from the CPU. The Node
/// keeps its size, its taints and the labels that people gave it.
fn in_place_of(host: &Host, given: &Host) -> Host {
    let mut record = given.clone();
    let (Some(was), None) = (&host.node, &given.node) else {
        return record;
    };
    let mut families: Vec<Prefix> = vec![
        keys::CPU_FEATURE,
        keys::CPU_MODEL,
        keys::CPU_MODEL_MIGRATION,
        keys::CPU_VENDOR,
        keys::HOST_MODEL,
        keys::HOST_MODEL_FEATURE,
    ];
    if given.machine_types.is_some() {
        families.push(keys::MACHINE_TYPE);
    } else {
        record.machine_types.clone_from(&host.machine_types);
    }
    let is_of_cpu = |key: &String| families.iter().any(|family| family.strip(key).is_some());
    let kept = was
        .labels
        .to_map()
        .into_iter()
        .filter(|(key, _)| !is_of_cpu(key));
    let new = Node::of_host(given)
        .labels
        .to_map()
        .into_iter()
        .filter(|(key, _)| is_of_cpu(key));
    let mut node = Node::new(&host.name, kept.chain(new).collect());
    (node.allocatable, node.taints, node.cordoned) =
        (was.allocatable.clone(), was.taints.clone(), was.cordoned);
    record.hugepages.clone_from(&host.hugepages);
    record.node = Some(Arc::new(node));
    record
}
