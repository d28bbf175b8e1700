//! Numbers the hosts and the VMs of a drain.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::fleet::Fleet;
use crate::host::Host;
use crate::judge::{ByHost, ByVm, HostId, HostSet};
use crate::vm::{Resource, Vm};

/// The numbers carry the planner's preferences. Hosts are drained from the lowest number up, and
/// targets are sought from the highest down, which finds those that came back last.
pub(crate) struct DrainScope<'a> {
    /// The hosts that stay, the fullest first, and then those to drain.
    pub(crate) hosts: ByHost<&'a Host>,
    pub(crate) drained: HostSet,
    /// Every VM in the order given, with the host that it runs on if that is one of the fleet's.
    pub(crate) vms: ByVm<(&'a Vm, Option<HostId>)>,
    /// The host of the VMs whose definitions name none.
    pub(crate) default_host: Option<&'a str>,
}

impl<'a> DrainScope<'a> {
    pub(crate) fn new(
        fleet: &Fleet<'a>,
        vms: &'a [Vm],
        drained: &BTreeSet<&str>,
        default_host: Option<&'a str>,
    ) -> Self {
        let host_of = |vm: &'a Vm| vm.runs_on(default_host);
        let mut loads = HashMap::<_, (usize, u64)>::default();
        for vm in vms {
            let (count, memory) = loads.entry(host_of(vm)).or_default();
            *count += 1;
            *memory = memory.saturating_add(vm.live_demands().requests.get(&Resource::Memory));
        }
        let load = |host: &Host| loads.get(&Some(&*host.name)).copied().unwrap_or_default();
        // The richest CPUs go first: once they are back, they can take the VMs of all the others.
        let groups = fleet.groups();
        let groups = groups.iter().rev().enumerate();
        let ranked =
            groups.flat_map(|(rank, group)| group.hosts().iter().map(move |host| (rank, *host)));
        let (mut leaving, mut staying): (Vec<_>, Vec<_>) =
            ranked.partition(|(_, host)| drained.contains(&*host.name));
        staying.sort_by_cached_key(|&(_, host)| Reverse((load(host).1, &host.name)));
        // The VMs of a first wave move twice, so it had better have few.
        leaving
            .sort_by_cached_key(|&(rank, host)| (load(host).0 > 0, rank, load(host), &host.name));
        let hosts: ByHost<_> = staying
            .iter()
            .chain(&leaving)
            .map(|(_, host)| *host)
            .collect();
        let numbers: HashMap<_, _> = hosts
            .iter()
            .map(|host| &*host.name)
            .zip(hosts.keys())
            .collect();
        let seated = vms
            .iter()
            .map(|vm| (vm, host_of(vm).and_then(|name| numbers.get(name).copied())));
        Self {
            vms: seated.collect(),
            default_host,
            drained: hosts.keys().skip(staying.len()).collect(),
            hosts,
        }
    }

    pub(crate) fn name(&self, host: HostId) -> &'a str {
        &self.hosts[host].name
    }

    /// The names of some hosts, sorted.
    pub(crate) fn names(&self, hosts: &[HostId]) -> Vec<&'a str> {
        let mut names: Vec<_> = hosts.iter().map(|host| self.name(*host)).collect();
        names.sort_unstable();
        names
    }
}
