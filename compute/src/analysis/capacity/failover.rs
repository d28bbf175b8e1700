//! A fleet in which hosts can be made to fail, with the hosts that could start each VM again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;
use typed_index_collections::ti_vec;

use super::CapacityOptions;
use super::domains::Domain;
use crate::analysis::simulation::DrainScope;
use crate::analysis::simulation::packing::{Mover, Steps};
use crate::fleet::{Fleet, Quorums};
use crate::judge::{
    ByHost, ByVm, FIND_SERVER, HostId, HostIndex, HostSet, Journey, Judge, Ledger, PodState, Role,
    VmId,
};
use crate::k8s::Pod;
use crate::vm::{Finding, Topic, Verdict, Vm};

/// All searches for places together may take this many steps, and those for a bad order that many.
const PACKING_STEPS: usize = 8_000_000;
const ORDER_STEPS: usize = 1_600_000;

pub(super) struct Failover<'s> {
    pub(super) scope: &'s DrainScope<'s>,
    pub(super) judge: Judge<'s>,
    pub(super) ledger: Ledger<'s>,
    pub(super) quorums: Quorums<'s>,
    pub(super) domains: &'s [Domain<'s>],
    /// How many domains fail together.
    pub(super) at_once: usize,
    pub(super) on_host: ByHost<Vec<VmId>>,
    /// The pods without a VM that a controller makes anew when their host has failed.
    pub(super) pods: ByHost<Vec<&'s Pod>>,
    /// The hosts that are down in every failure.
    pub(super) lost: Vec<HostId>,
    /// For each host that serves disks to VMs, itself or by a guest that cannot leave it, those VMs.
    pub(super) served: BTreeMap<HostId, Vec<VmId>>,
    /// The VMs with a server that may fail with one of the hosts.
    pub(super) served_by_unknown: Vec<(VmId, Finding)>,
    /// The votes of the quorums are not those that the cluster would have.
    pub(super) has_other_votes: bool,
    /// The hosts that are given up, by their names.
    pub(super) retired: Vec<&'s str>,
    /// The hosts of which something shows the size.
    pub(super) sized: HostSet,
    /// What the judge left unchecked of the hosts that take VMs.
    pub(super) gaps: BTreeSet<Finding>,
    /// Whether the ledger has every count that a proof rests on.
    pub(super) proves_room: bool,
    pub(super) proves_rules: bool,
    pub(super) steps: Steps,
    pub(super) order_steps: Steps,
    reaches: ByVm<Arc<Reach>>,
    /// For each size class of VM, hosts that are known to be too full.
    too_full: HashMap<usize, HostSet>,
}

/// Where a VM could start again, if the hosts had room.
#[derive(Default, PartialEq, Eq, Hash)]
pub(super) struct Reach {
    pub(super) takers: HostSet,
    /// The hosts that are not known to refuse it.
    pub(super) possible: HostSet,
    /// The hosts that its scheduler may choose, although they are not known to take it.
    pub(super) strays: HostSet,
}

/// Chooses one of a reach's sets.
pub(super) type HostsOf = fn(&Reach) -> &HostSet;

/// Some failed hosts, whose VMs and pods are off the ledger.
pub(super) struct Outage {
    pub(super) hosts: Vec<HostId>,
    pub(super) up: HostSet,
    /// Sorted.
    pub(super) vms: Vec<VmId>,
}

impl<'s> Failover<'s> {
    /// The `new_vms` do not run, and get the numbers after the scope's.
    pub(super) fn new<'a: 's>(
        fleet: &'s Fleet<'a>,
        scope: &'s DrainScope<'a>,
        new_vms: impl Iterator<Item = &'s Vm>,
        domains: &'s [Domain<'a>],
        options: &CapacityOptions,
    ) -> Self {
        let hosts = HostIndex::starting_with(
            fleet,
            scope.hosts.iter().map(|host| (*host, Role::Target)),
            [],
        );
        let vms = scope
            .vms
            .iter()
            .map(|&(vm, _)| (vm, vm.runs_on(scope.default_host)));
        let vms = vms.chain(new_vms.map(|vm| (vm, None)));
        let (judge, mut ledger) =
            Judge::with_ledger(fleet, hosts, vms, options.memory_percent, Journey::Restart);
        let mut on_host: ByHost<_> = ti_vec![Vec::new(); scope.hosts.len()];
        for (at, (_, host)) in scope.vms.iter_enumerated() {
            host.inspect(|host| on_host[*host].push(at));
            let along = Vec::from_iter(judge.companions(at));
            if along.first().is_some_and(|first| at < *first) {
                ledger.room.join(at, &along);
            }
        }
        let mut pods: ByHost<_> = ti_vec![Vec::new(); scope.hosts.len()];
        let priorities = scope.vms.iter().map(|(vm, _)| vm.priority);
        let highest = priorities
            .max_by_key(|it| (!it.never_preempts, it.value))
            .unwrap_or_default();
        for (pod, host) in ledger.other_pods.clone() {
            let pod = fleet.pods()[pod];
            if pod.may_give_way_to(highest) {
                ledger.doubt(pod, host);
            }
            if !pod.stays_on_node && !pod.is_terminating && pod.launcher.is_none() {
                pods[host].push(pod);
            }
        }
        let is_lost = |id: &HostId| {
            let host = scope.hosts[*id];
            options.retired.contains(&host.name)
                || host.node.as_ref().is_some_and(|node| !node.ready)
        };
        let quorums = fleet.quorums();
        let mut failover = Self {
            lost: scope.hosts.keys().filter(is_lost).collect(),
            served: BTreeMap::new(),
            served_by_unknown: Vec::new(),
            has_other_votes: options.has_other_votes,
            retired: scope
                .hosts
                .iter()
                .filter(|it| options.retired.contains(&it.name))
                .map(|it| &*it.name)
                .collect(),
            sized: judge
                .hosts
                .targets
                .filter(|host| ledger.room.knows_size_of(host)),
            proves_room: !ledger.room.overstates() && !quorums.have_absent_host(),
            proves_rules: !ledger.has_passing_pods && !ledger.inter_pod.is_doubtful(),
            at_once: options.failures.get().min(domains.len()),
            steps: Steps::new(PACKING_STEPS),
            order_steps: Steps::new(ORDER_STEPS),
            gaps: BTreeSet::new(),
            reaches: ByVm::new(),
            too_full: HashMap::default(),
            scope,
            judge,
            ledger,
            quorums,
            domains,
            on_host,
            pods,
        };
        failover.judge_all();
        failover.find_servers();
        failover
    }

    /// Comes after [`judge_all`](Self::judge_all), which shows whether a guest that serves disks
    /// can start again.
    fn find_servers(&mut self) {
        let servers = self.judge.disk_servers();
        // The VMs of hosts that a selector has left out are not asked about.
        let is_asked = |vm: &VmId| self.scope.vms[*vm].1.is_some();
        let mut serve = |host, vms: &[VmId]| {
            for vm in vms.iter().copied().filter(is_asked) {
                self.served.entry(host).or_default().push(vm);
            }
        };
        (servers.hosts.iter()).for_each(|(host, vms)| serve(*host, vms));
        let mut doubt = |name: &str, vms: &[VmId], why, remedy| {
            let doubt = Finding::new(Topic::Storage, why, remedy).about(name);
            (self.served_by_unknown).extend(
                vms.iter()
                    .copied()
                    .filter(is_asked)
                    .map(|vm| (vm, doubt.clone())),
            );
        };
        for (name, vms) in &servers.maybe_hosts {
            let remedy = "run `hostcap collect` on all hosts, with network disks and portals named by IP address; or vouch for it with --assume storage";
            doubt(
                name,
                vms,
                "one of the hosts may be the server of its disks",
                remedy,
            );
        }
        for (name, vms) in &servers.maybe_guests {
            let why = "a guest of these hosts may be the server of its disks, as no host's ARP table has that server";
            doubt(name, vms, why, FIND_SERVER);
        }
        for (&guest, vms) in &servers.guests {
            let (server, Some(home)) = self.scope.vms[guest] else {
                continue;
            };
            if self.reaches[guest].possible.iter().all(|it| it == home) {
                serve(home, vms);
            } else {
                let why =
                    "a guest serves its disks, so they are gone until that guest has restarted";
                doubt(
                    &server.name,
                    vms,
                    why,
                    "serve them from a machine outside these hosts",
                );
            }
        }
        self.ledger.gaps.extend(servers.has_unseen.then(|| Finding::new(
            Topic::Storage,
            "whether shared block devices, and storage with several servers, depend on the hosts that fail",
            "see where they are served from, and vouch for them with --assume storage",
        )));
    }

    fn judge_all(&mut self) {
        let mut distinct = HashSet::<Arc<Reach>>::default();
        // A reach is large until it is shared, so only some exist at a time.
        for vms in self.scope.vms.raw.chunks(1024) {
            let first = self.reaches.len();
            let judged = vms.par_iter().enumerate().map(|(at, (_, home))| {
                home.map(|home| self.judge_reach(VmId(first + at), home))
                    .unwrap_or_default()
            });
            for (reach, gaps) in Vec::from_par_iter(judged) {
                let known = distinct.get(&reach).cloned();
                let reach = known.unwrap_or_else(|| Arc::new(reach));
                distinct.insert(reach.clone());
                self.reaches.push(reach);
                self.gaps.extend(gaps);
            }
        }
    }

    /// Also gives what went unchecked.
    pub(super) fn judge_reach(&self, vm: VmId, home: HostId) -> (Reach, Vec<Finding>) {
        let (outlook, demands) = (self.judge.recovers(vm, home), &self.judge.vm(vm).demands);
        let (takers, possible) = (outlook.takers() & &self.sized, outlook.possible());
        let choices = match (&demands.supervision, demands.guest.runs_in_pod()) {
            // HA looks at its own rules alone.
            (Some(_), _) => {
                outlook.others() - &outlook.blocked_by(|it| it.topic == Topic::ClusterRule)
            }
            (None, true) => outlook.traps() | &possible,
            (None, false) => outlook.traps(),
        };
        let mut remarks = Verdict::default();
        outlook.add_remarks_to(&mut remarks);
        (
            Reach {
                strays: choices - &takers,
                takers,
                possible,
            },
            remarks.not_checked,
        )
    }

    pub(super) fn reach(&self, vm: VmId) -> &Arc<Reach> {
        &self.reaches[vm]
    }

    /// The virtualization hosts of a domain.
    pub(super) fn hosts_of(&self, domain: usize) -> impl Iterator<Item = HostId> {
        let hosts = self.domains[domain]
            .hosts
            .iter()
            .filter_map(|name| self.judge.hosts.find(name));
        hosts.filter(|host| self.judge.hosts.targets.contains(*host))
    }

    /// Asks something while these domains are down. Their Nodes stay, as unreachable ones.
    pub(super) fn during<R>(
        &mut self,
        failed: &[usize],
        ask: impl FnOnce(&mut Self, &Outage) -> R,
    ) -> R {
        let names = failed.iter().flat_map(|at| &self.domains[*at].hosts);
        let all = names
            .filter_map(|name| self.judge.hosts.find(name))
            .chain(self.lost.iter().copied());
        let all = BTreeSet::from_iter(all);
        let mut up = self.judge.hosts.targets.clone();
        let hosts = Vec::from_iter(all.iter().copied().filter(|host| up.contains(*host)));
        hosts.iter().for_each(|host| up.set(*host, false));
        let mut vms = Vec::from_iter(hosts.iter().flat_map(|host| &self.on_host[*host]).copied());
        vms.sort_unstable();
        let lift = |vm: &VmId| {
            self.ledger
                .reposition(*vm, PodState::Absent.on(self.ledger.position(*vm).host))
        };
        let positions = Vec::from_iter(vms.iter().map(lift));
        self.count_nodes(&all, true);
        let outage = Outage { hosts, up, vms };
        let answer = ask(self, &outage);
        self.count_nodes(&all, false);
        for (vm, position) in outage.vms.into_iter().zip(positions) {
            self.ledger.reposition(vm, position);
        }
        answer
    }

    fn count_nodes(&mut self, nodes: &BTreeSet<HostId>, are_down: bool) {
        for &id in nodes {
            let is_cordoned = self
                .judge
                .hosts
                .host(id)
                .node
                .as_ref()
                .is_some_and(|it| it.cordoned);
            self.ledger
                .inter_pod
                .set_cordoned(id, are_down || is_cordoned);
            self.ledger
                .inter_pod
                .count_pods_on(id, if are_down { -1 } else { 1 });
        }
    }

    /// The VMs of an outage, each with those of its `reach` that are up and that its manager would use.
    pub(super) fn movers(&self, outage: &Outage, reach: HostsOf) -> Vec<Mover> {
        let mover = |&vm: &VmId| {
            let along = Vec::from_iter(self.judge.companions(vm));
            let hosts = || self.usable_by(vm, outage) & reach(self.reach(vm));
            along
                .first()
                .is_none_or(|first| vm < *first)
                .then(|| Mover {
                    vm,
                    hosts: hosts(),
                    along,
                })
        };
        outage.vms.iter().filter_map(mover).collect()
    }

    pub(super) fn usable_by(&self, vm: VmId, outage: &Outage) -> HostSet {
        self.judge
            .preferred_for(vm, &outage.up)
            .unwrap_or_else(|| outage.up.clone())
    }

    /// As [`movers`](Self::movers) with their takers, but without most of the hosts that lack room.
    pub(super) fn movers_with_room(&mut self, outage: &Outage) -> Vec<Mover> {
        let mut movers = self.movers(outage, |reach| &reach.takers);
        for mover in &mut movers {
            mover.hosts -= self.too_full_for(mover.vm);
        }
        movers
    }

    pub(super) fn too_full_for(&mut self, vm: VmId) -> &HostSet {
        let (room, targets) = (&self.ledger.room, &self.judge.hosts.targets);
        let class = room.size_class(vm);
        self.too_full
            .entry(class)
            .or_insert_with(|| targets.filter(|host| room.is_full_for(class, host)))
    }

    /// Records that a host has gained room, or with `None` that any may have gained or lost some.
    pub(super) fn note_room_on(&mut self, host: Option<HostId>) {
        match host {
            Some(host) => self
                .too_full
                .values_mut()
                .for_each(|it| it.set(host, false)),
            None => self.too_full.clear(),
        }
    }
}
