//! Compares the reads of a fleet's hosts with each other. No clock is read, so only contradictions
//! and the time between reads count.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::census::{Census, VmIdentity};
use super::flaw::Flaw;
use crate::host::{FailedRead, Host, ProxmoxNode, ReadTime};

/// Reads that lie further apart do not show one state of the fleet.
const MOST_TIME_BETWEEN_READS: Duration = Duration::from_secs(15 * 60);

/// All that was read of a fleet, whichever hosts a selector keeps, and what is wrong with it.
#[derive(Debug, Default)]
pub(super) struct Reads<'a> {
    sources: Sources<'a>,
    flaws: Vec<Flaw<'a>>,
    /// The first flaw that puts each host in doubt.
    flaw_of: BTreeMap<&'a str, usize>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Sources<'a> {
    /// The captures of real machines, by name.
    records: BTreeMap<&'a str, &'a Host>,
    pub(super) failed_reads: &'a [FailedRead],
    pub(super) census: Option<&'a Census>,
}

impl<'a> Reads<'a> {
    pub(super) fn of(records: impl Iterator<Item = &'a Host>) -> Self {
        let captures = records.filter(|record| record.node.is_none() && !record.hypothetical);
        Self::default().with(|sources| {
            sources.records = captures.map(|it| (it.name.as_str(), it)).collect();
        })
    }

    /// These reads with more sources, compared anew.
    pub(super) fn with(&self, add: impl FnOnce(&mut Sources<'a>)) -> Self {
        let mut sources = self.sources.clone();
        add(&mut sources);
        let flaws = sources.flaws();
        let mut flaw_of = BTreeMap::new();
        for (at, flaw) in flaws.iter().enumerate() {
            for host in flaw.doubted_hosts() {
                flaw_of.entry(host).or_insert(at);
            }
        }
        Self {
            sources,
            flaws,
            flaw_of,
        }
    }

    pub(super) fn flaws(&self) -> &[Flaw<'a>] {
        &self.flaws
    }

    /// The place among the [`flaws`](Self::flaws) of the one that puts a host in doubt.
    pub(super) fn flaw_of(&self, host: &str) -> Option<usize> {
        self.flaw_of.get(host).copied()
    }

    pub(super) fn has_container_files(&self) -> bool {
        self.sources.census.is_some_and(|it| it.has_container_files)
    }

    /// `None` unless the VMs come from `hostcap collect`.
    pub(super) fn collected(&self) -> Option<&'a Census> {
        let census = self.sources.census;
        census.filter(|census| !census.collected.is_empty())
    }
}

impl<'a> Sources<'a> {
    fn flaws(&self) -> Vec<Flaw<'a>> {
        let failed = self.failed_reads();
        let mut flaws: Vec<_> = failed.values().map(|it| Flaw::FailedRead(it)).collect();
        flaws.extend(self.machines_with_several_names());
        flaws.extend(self.membership(&failed));
        if let Some(census) = self.census {
            flaws.extend(self.vms_on_several_hosts(census));
            flaws.extend(self.lost_vms(census));
            flaws.extend(self.reads_far_apart(census, &failed));
            let partial = (census.collected.iter()).filter(|(_, it)| !it.failures.is_empty());
            flaws.extend(partial.map(|(host, it)| Flaw::UnreadVms {
                host,
                causes: &it.failures,
            }));
        }
        flaws
    }

    /// The older of a host's report and its inventory.
    fn read_at(&self, host: &str) -> Option<ReadTime> {
        let of_report = self.records.get(host).map(|record| record.read_at);
        let of_vms = self.census.and_then(|census| census.collected.get(host));
        // A report of `hostcap probe` has no time, and says nothing of the VMs.
        let times = of_vms.map(|it| it.read_at).into_iter();
        times.chain(of_report.filter(Option::is_some)).min()?
    }

    fn failed_reads(&self) -> BTreeMap<&'a str, &'a FailedRead> {
        let beside_vms = self.census.into_iter().flat_map(|it| &it.failed_reads);
        let all = self.failed_reads.iter().chain(beside_vms);
        all.filter(|failed| !failed.is_mended_by(self.read_at(&failed.host)))
            .map(|failed| (failed.host.as_str(), failed))
            .collect()
    }

    fn proxmox_nodes(&self) -> impl Iterator<Item = (&'a str, &'a ProxmoxNode)> {
        let records = self.records.iter();
        let nodes = records.filter_map(|(name, record)| Some((*name, record.proxmox.as_deref()?)));
        nodes.filter(|(_, node)| !node.name.is_empty())
    }

    fn proxmox_node(&self, host: &str) -> Option<&'a ProxmoxNode> {
        self.records.get(host)?.proxmox.as_deref()
    }

    /// A boot ID lasts until the next boot, and a node's name as long as it is in its cluster.
    fn machines_with_several_names(&self) -> Vec<Flaw<'a>> {
        #[derive(PartialEq, Eq, PartialOrd, Ord)]
        enum Machine<'a> {
            Booted(&'a str),
            ClusterNode(&'a str, &'a [String]),
        }

        let booted = self.records.iter().filter_map(|(name, record)| {
            Some((Machine::Booted(record.kernel.boot_id.as_deref()?), *name))
        });
        // Nodes on their own often keep the installer's name.
        let clustered = (self.proxmox_nodes()).filter(|(_, node)| node.cluster_nodes.len() > 1);
        let clustered = clustered
            .map(|(name, node)| (Machine::ClusterNode(&node.name, &node.cluster_nodes), name));
        let mut names = BTreeMap::<_, Vec<_>>::new();
        for (machine, name) in booted.chain(clustered) {
            names.entry(machine).or_default().push(name);
        }
        let shared: BTreeSet<_> = names.into_values().filter(|it| it.len() > 1).collect();
        (shared.into_iter().map(|names| Flaw::OneMachine { names })).collect()
    }

    /// The Proxmox nodes that have left their cluster, and those that a collected folder lacks.
    fn membership(&self, failed: &BTreeMap<&str, &FailedRead>) -> Vec<Flaw<'a>> {
        let mut by_node_name = BTreeMap::<_, Vec<_>>::new();
        for (host, node) in self.proxmox_nodes() {
            by_node_name
                .entry(&node.name)
                .or_default()
                .push((host, node));
        }
        let (mut flaws, mut missing) = (Vec::new(), BTreeMap::new());
        for (host, node) in self.proxmox_nodes() {
            let is_collected = (self.census).is_some_and(|it| it.collected.contains_key(host));
            let mut denier = None;
            for name in &node.cluster_nodes {
                let is_named = |host: &&str| host.split('.').next() == Some(name);
                match by_node_name.get(name) {
                    Some(peers) => {
                        let mut lists = peers.iter().map(|(_, peer)| &peer.cluster_nodes);
                        if lists.all(|list| !list.is_empty() && !list.contains(&node.name)) {
                            denier = denier.or(peers.first());
                        }
                    }
                    None if self.records.keys().chain(failed.keys()).any(is_named) => {}
                    None if is_collected || self.read_at(host).is_some() => {
                        missing.entry(name.as_str()).or_insert(host);
                    }
                    None => {}
                }
            }
            flaws.extend(denier.map(|(peer, _)| Flaw::LeftCluster { host, peer }));
        }
        let missing = missing.into_iter();
        flaws.extend(missing.map(|(node, witness)| Flaw::MissingNode { node, witness }));
        flaws
    }

    /// Hosts are taken to be of one Proxmox cluster unless their reports say otherwise.
    fn may_share_cluster(&self, hosts: [&str; 2]) -> bool {
        let [Some(a), Some(b)] = hosts.map(|host| self.proxmox_node(host)) else {
            return true;
        };
        let lists = |a: &ProxmoxNode, b: &ProxmoxNode| {
            a.cluster_nodes.len() != 1
                && (a.cluster_nodes.is_empty() || a.cluster_nodes.contains(&b.name))
        };
        lists(a, b) || lists(b, a)
    }

    fn vms_on_several_hosts(&self, census: &'a Census) -> Vec<Flaw<'a>> {
        let repeated = census.sightings.iter().filter(|(_, seen)| seen.len() > 1);
        let flaws = repeated.filter_map(|(identity, seen)| {
            let is_vmid = matches!(identity, VmIdentity::Vmid(_));
            let clashing = seen.iter().filter(|one| {
                let mut others = seen.iter().filter(|other| other.host != one.host);
                others.any(|other| !is_vmid || self.may_share_cluster([&one.host, &other.host]))
            });
            Some(Flaw::VmOnSeveralHosts {
                vm: &clashing.clone().next()?.vm,
                hosts: clashing.map(|one| one.host.as_str()).collect(),
            })
        });
        flaws.collect()
    }

    fn lost_vms(&self, census: &'a Census) -> Vec<Flaw<'a>> {
        let mut lost = BTreeMap::new();
        for (witness, collected) in &census.collected {
            let peers = self.proxmox_nodes().filter(|(host, _)| {
                let inventory = census.collected.get(*host);
                inventory.is_some_and(|it| it.failures.is_empty())
                    && (host == witness || self.may_share_cluster([witness, host]))
            });
            let peers: BTreeMap<_, _> = peers.map(|(host, node)| (&node.name, host)).collect();
            for (vmid, node) in &collected.proxmox_cluster_vms {
                let seen = census.sightings.get(&VmIdentity::Vmid(vmid.clone()));
                if let Some(&host) = peers.get(node)
                    && seen.into_iter().flatten().all(|one| one.host != host)
                {
                    lost.entry((vmid, host)).or_insert(witness);
                }
            }
        }
        let lost = lost.into_iter();
        (lost.map(|((vmid, host), witness)| Flaw::LostVm {
            vmid,
            host,
            witness,
        }))
        .collect()
    }

    /// An inventory without a time is from an older hostcap than one that has it.
    fn reads_far_apart(
        &self,
        census: &'a Census,
        failed: &BTreeMap<&str, &FailedRead>,
    ) -> Option<Flaw<'a>> {
        let hosts = census.collected.keys().map(String::as_str);
        let hosts = hosts.filter(|host| !failed.contains_key(host));
        let mut times: Vec<_> = hosts.map(|host| (self.read_at(host), host)).collect();
        times.sort_unstable();
        let &(Some(last), newest) = times.last()? else {
            return None;
        };
        times.retain(|(time, _)| time.is_none_or(|it| last.since(it) > MOST_TIME_BETWEEN_READS));
        Some(Flaw::ReadsFarApart {
            lag: times.first()?.0.map(|first| last.since(first)),
            hosts: times.into_iter().map(|(_, host)| host).collect(),
            newest,
        })
    }
}
