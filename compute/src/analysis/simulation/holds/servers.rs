//! Hosts and guests that serve the disks of running VMs, which would lose those disks with them.

use std::collections::BTreeMap;

use super::super::unseen::Unseen;
use super::{Simulation, held};
use crate::analysis::simulation::DrainScope;
use crate::judge::{DiskServers, VmId};
use crate::vm::{Finding, Topic};

/// The drained hosts that serve disks, and their containers that do, since a move restarts those.
pub(super) fn going_down<'a>(scope: &DrainScope<'a>, simulation: &Simulation) -> Vec<Unseen<'a>> {
    let servers = &simulation.disk_servers;
    let of_hosts = scope.drained.iter().filter_map(|host| {
        let why =
            "the host serves the disks of VMs that run, and they would lose them while it is down";
        let finding = loss(scope, why, servers.hosts.get(&host)?);
        Some(held(scope.name(host), host, finding))
    });
    let of_containers = servers.guests.iter().filter_map(|(guest, clients)| {
        let (vm, host) = (scope.vms[*guest].0, scope.vms[*guest].1?);
        let why = "its move is a restart, and it serves the disks of VMs that run";
        (vm.demands.guest.is_container && scope.drained.contains(host))
            .then(|| held(&vm.name, host, loss(scope, why, clients)))
    });
    of_hosts.chain(of_containers).collect()
}

/// Why a plan may not stop a guest, if it serves disks.
pub(crate) fn refusal_to_stop(simulation: &Simulation, vm: VmId) -> Option<Finding> {
    let why = "it does not move, and cannot be shut down: it serves the disks of VMs that run";
    let clients = simulation.disk_servers.guests.get(&vm)?;
    Some(loss(simulation.scope, why, clients))
}

/// Names the servers that may be hosts.
pub(crate) fn unchecked_hosts(servers: &DiskServers) -> Option<Finding> {
    unchecked("among the hosts that go down", &servers.maybe_hosts)
}

/// Names the servers that may be guests, for a plan that stops some.
pub(crate) fn unchecked_guests(servers: &DiskServers) -> Option<Finding> {
    unchecked("among the guests that are stopped", &servers.maybe_guests)
}

fn unchecked(place: &str, servers: &BTreeMap<String, Vec<VmId>>) -> Option<Finding> {
    let gap = Finding::new(
        Topic::Storage,
        format!("whether the servers of these disks are {place}"),
        "see where they run, and vouch for them with --assume storage",
    );
    (!servers.is_empty()).then(|| servers.keys().fold(gap, |gap, name| gap.about(name)))
}

fn loss(scope: &DrainScope, why: &str, clients: &[VmId]) -> Finding {
    let remedy = "move their disks to other storage, or shut those VMs down first";
    let names = clients.iter().map(|vm| &*scope.vms[*vm].0.name);
    names.fold(Finding::new(Topic::Storage, why, remedy), Finding::about)
}
