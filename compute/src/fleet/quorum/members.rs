//! Finds the quorums of a cluster, and the hosts that vote in them.

use std::collections::{BTreeMap, BTreeSet};

use super::{Basis, Quorum, QuorumKind, Votes};
use crate::fleet::Fleet;
use crate::host::ProxmoxNode;
use crate::k8s::CephRole;
use crate::k8s::node::Node;

/// The `min_size` of a Ceph pool with the usual three copies.
const USUAL_MIN_SIZE: u64 = 2;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Up,
    Absent,
    Down,
}

impl State {
    fn of(is_up: bool) -> Self {
        if is_up { Self::Up } else { Self::Down }
    }

    fn with(self, number: u64) -> Votes {
        let of = |state| if self == state { number } else { 0 };
        Votes {
            up: of(Self::Up),
            down: of(Self::Down),
            absent: of(Self::Absent),
        }
    }
}

pub(super) fn find<'a>(fleet: &Fleet<'a>) -> Vec<Quorum<'a>> {
    let (mut nodes, mut clusters) = (BTreeMap::new(), BTreeMap::<_, ProxmoxCluster>::new());
    for host in fleet.whole_cluster() {
        nodes.extend(host.node.as_deref().map(|node| (&*host.name, node)));
        if let Some(node) = host.proxmox.as_deref() {
            let cluster = clusters.entry(&node.cluster_nodes).or_default();
            cluster.given.insert(&node.name, (&host.name, node));
        }
    }
    let mut all = of_control_plane(&nodes);
    all.extend(of_rook(fleet, &nodes));
    for (names, cluster) in clusters {
        all.extend(cluster.quorums(names, fleet.collected().is_some()));
    }
    all.retain(|quorum| !quorum.voters.is_empty());
    all
}

/// Ceph's pools are not read. Whatever their size, one host may be down if enough copies are left.
fn of_osd_hosts<'a>(hosts: Vec<(&'a str, Votes)>, min_size: u64) -> Quorum<'a> {
    let mut quorum = Quorum::majority(QuorumKind::CephOsds, Basis::Usual, hosts, 0);
    let hosts = quorum.voters.len() as u64;
    quorum.needed = hosts.saturating_sub(1).max(min_size.min(hosts));
    quorum
}

/// Where no Node has the role `etcd`, etcd usually runs on the control plane.
fn of_control_plane<'a>(nodes: &BTreeMap<&'a str, &Node>) -> Vec<Quorum<'a>> {
    let with_role = |roles: &[&str]| {
        let has_role = |node: &Node| {
            let label = |role: &&str| node.labels.get_under("node-role.kubernetes.io/", role);
            roles.iter().filter_map(label).any(|value| value != "false")
        };
        let members = nodes.iter().filter(|(_, node)| has_role(node));
        Vec::from_iter(members.map(|(name, node)| (*name, State::of(node.ready).with(1))))
    };
    let servers = with_role(&["control-plane", "controlplane", "master"]);
    let members = with_role(&["etcd"]);
    if members.is_empty() {
        return vec![Quorum::majority(QuorumKind::Etcd, Basis::Usual, servers, 0)];
    }
    let etcd = Quorum::majority(QuorumKind::Etcd, Basis::Read, members, 0);
    let mut api = Quorum::majority(QuorumKind::ControlPlane, Basis::Read, servers, 0);
    api.needed = 1;
    if api.voters.keys().eq(etcd.voters.keys()) {
        vec![etcd]
    } else {
        vec![etcd, api]
    }
}

/// Rook runs each daemon in a pod, and each Ceph cluster in a namespace.
fn of_rook<'a>(fleet: &Fleet<'a>, nodes: &BTreeMap<&'a str, &Node>) -> Vec<Quorum<'a>> {
    let mut clusters = BTreeMap::<_, BTreeMap<_, (State, &str)>>::new();
    for &pod in fleet.pods() {
        let Some(daemon) = pod.ceph else { continue };
        let state = match pod.node.as_deref().map(|name| nodes.get(name)) {
            _ if !daemon.is_ready || pod.is_terminating => State::Down,
            Some(Some(node)) => State::of(node.ready),
            Some(None) => State::Absent,
            None => State::Down,
        };
        let labels = &pod.profile.labels;
        let host = pod.node.as_deref().or(labels.get("topology-location-host"));
        let found = (state, host.unwrap_or(&pod.name));
        // A daemon that was restarted may still have its old pod.
        let daemons = clusters.entry((&pod.profile.namespace, daemon.role));
        let id = labels.get("ceph_daemon_id").unwrap_or(&pod.name);
        let best = daemons.or_default().entry(id).or_insert(found);
        *best = found.min(*best);
    }
    let quorum = |((_, role), daemons): (_, BTreeMap<_, (State, &'a str)>)| match role {
        CephRole::Monitor => {
            let monitors = daemons.values().map(|(state, host)| (*host, state.with(1)));
            Quorum::majority(QuorumKind::CephMonitors, Basis::Read, monitors, 0)
        }
        CephRole::Osd => {
            // One OSD that is down takes a copy of some data away, as its whole host would.
            let mut hosts = BTreeMap::new();
            for (state, host) in daemons.into_values() {
                let worst = hosts.entry(host).or_insert(state);
                *worst = state.max(*worst);
            }
            let hosts = hosts.into_iter().map(|(host, state)| (host, state.with(1)));
            of_osd_hosts(hosts.collect(), USUAL_MIN_SIZE)
        }
    };
    clusters.into_iter().map(quorum).collect()
}

#[derive(Default)]
struct ProxmoxCluster<'a> {
    /// By the cluster's name for a node: the name of its host, and its report.
    given: BTreeMap<&'a str, (&'a str, &'a ProxmoxNode)>,
}

impl<'a> ProxmoxCluster<'a> {
    fn quorums(&self, names: &'a [String], is_collected: bool) -> Vec<Quorum<'a>> {
        let reports = || self.given.values().map(|(_, node)| *node);
        let read = || reports().filter_map(|node| node.quorum.as_ref());
        // A node on its own has no other node to leave without a quorum.
        if names.len() < 2 && (read().next().is_some() || !is_collected) {
            return Vec::new();
        }
        let offline = BTreeSet::from_iter(read().flat_map(|it| &it.offline).map(String::as_str));
        let voter = |name: &'a str, votes: u32| {
            let host = self.given.get(name).map(|(host, _)| *host);
            let state = match host {
                _ if offline.contains(name) => State::Down,
                Some(_) => State::Up,
                None => State::Absent,
            };
            (host.unwrap_or(name), state.with(votes.into()))
        };
        let Some(config) = read().next() else {
            let voters = || names.iter().map(|name| voter(name, 1));
            let basis = Basis::Unread { is_collected };
            let mut votes = Quorum::majority(QuorumKind::Proxmox, basis, voters(), 0);
            votes.needed = votes.needed.min(if names.len() < 2 { 0 } else { u64::MAX });
            let mut storages = reports().flat_map(|node| node.storages.iter().flatten());
            let may_run_ceph = names.len() > 2
                && storages.any(|storage| ["rbd", "cephfs"].contains(&&*storage.plugin));
            let osds = may_run_ceph.then(|| of_osd_hosts(voters().collect(), USUAL_MIN_SIZE));
            return [votes].into_iter().chain(osds).collect();
        };
        let voters = names
            .iter()
            .map(|name| voter(name, config.votes.get(name).copied().unwrap_or(1)));
        let device_votes = config.device_votes.into();
        let mut votes = Quorum::majority(QuorumKind::Proxmox, Basis::Read, voters, device_votes);
        votes.needed = if config.two_node && names.len() == 2 && device_votes == 0 {
            1
        } else {
            let expected = config.expected_votes.map_or(0, u64::from);
            votes.needed.max(expected / 2 + 1)
        };
        let mut all = vec![votes];
        if let Some(ceph) = read().find_map(|it| it.ceph.as_ref()) {
            let monitors = ceph.monitors.iter().map(|name| voter(name, 1));
            let kind = QuorumKind::CephMonitors;
            all.push(Quorum::majority(kind, Basis::Read, monitors, 0));
            let may_have_osds = |name: &&String| {
                let report = self.given.get(name.as_str());
                let ceph = report.and_then(|(_, node)| node.quorum.as_ref()?.ceph.as_ref());
                ceph.is_none_or(|ceph| ceph.has_osds != Some(false))
            };
            let hosts = names.iter().filter(may_have_osds);
            let min_size = ceph.min_size.map_or(USUAL_MIN_SIZE, u64::from);
            let mut osds = of_osd_hosts(hosts.map(|name| voter(name, 1)).collect(), min_size);
            if ceph.size.is_some_and(|size| u64::from(size) <= min_size) {
                osds.needed = osds.voters.len() as u64;
            }
            all.push(osds);
        }
        all
    }
}
