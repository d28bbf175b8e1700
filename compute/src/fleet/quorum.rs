//! Whether a cluster keeps its quorums while some of its hosts are down.
//!
//! This file counts votes. `members` finds who has them.

mod members;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Assumed, Fleet};
use crate::text::{count, some_of};

/// A service that stops when too many of its hosts are down.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub enum QuorumKind {
    /// The votes of a Proxmox VE cluster.
    Proxmox,
    /// The members of Kubernetes' etcd.
    Etcd,
    /// The nodes that serve Kubernetes' API, of which one must be left.
    ControlPlane,
    /// Ceph's monitors.
    CephMonitors,
    /// The hosts with Ceph's disks.
    CephOsds,
}

/// What taking some hosts down does to a quorum, ordered from best to worst.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub enum QuorumEffect {
    /// The hosts may go down, but there is something to know first.
    Caution,
    /// The quorum is not known to hold.
    Unknown,
    /// The quorum is lost.
    Lost,
}

/// A quorum that is in question while some hosts are down.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct QuorumFinding<'a> {
    /// Which quorum it is.
    pub kind: QuorumKind,
    /// What becomes of it. Only `caution` leaves a drain a yes.
    pub effect: QuorumEffect,
    /// The hosts whose going down it is about, sorted.
    #[serde(borrow)]
    pub hosts: Vec<&'a str>,
    /// The cause.
    pub message: String,
    /// What to do about it.
    pub remedy: String,
}

/// All quorums that a fleet's hosts have a part in.
pub(crate) struct Quorums<'a> {
    all: Vec<Quorum<'a>>,
    /// The user vouches that no rule of the cluster stands in the way.
    is_vouched_for: bool,
    is_strict: bool,
}

struct Quorum<'a> {
    kind: QuorumKind,
    /// By the name of the host, or for one that was not given by the cluster's name for it.
    voters: BTreeMap<&'a str, Votes>,
    /// The sum of `voters`.
    votes: Votes,
    /// The votes of a QDevice.
    device_votes: u64,
    needed: u64,
    basis: Basis,
}

#[derive(Clone, Copy, Debug, Default)]
struct Votes {
    up: u64,
    down: u64,
    /// Their host was not given, so nothing says that it is up.
    absent: u64,
}

/// Where the number of votes that a quorum needs comes from.
#[derive(Clone, Copy, PartialEq)]
enum Basis {
    /// The cluster's own configuration.
    Read,
    /// The usual setup, since nothing that hostcap reads shows the real one.
    Usual,
    /// The usual setup, since the reports lack the configuration. `collect` should have read it
    /// for a folder of its own.
    Unread { is_collected: bool },
}

const COLLECT_AGAIN: &str = "run `hostcap collect` on all of the cluster's nodes as root, or vouch \
    for the quorum with `--assume cluster`";

impl<'a> Fleet<'a> {
    /// The quorums of the whole cluster, whichever hosts a selector has left out.
    pub(crate) fn quorums(&self) -> Quorums<'a> {
        Quorums {
            all: members::find(self),
            is_vouched_for: self.assumes(Assumed::Cluster),
            is_strict: self.is_strict(),
        }
    }
}

impl<'a> Quorums<'a> {
    /// Whether the votes that are known to be up keep every quorum without these hosts.
    pub(crate) fn hold_without(&self, hosts: impl Iterator<Item = &'a str> + Clone) -> bool {
        self.all.iter().all(|quorum| {
            let leaving = quorum.votes_of(hosts.clone());
            leaving == 0 || quorum.left(leaving) >= quorum.needed
        })
    }

    /// What there is to say against these hosts being down together.
    pub(crate) fn findings(&self, hosts: &[&'a str]) -> Vec<QuorumFinding<'a>> {
        let of_quorum = |quorum| self.finding(quorum, hosts);
        self.all.iter().filter_map(of_quorum).collect()
    }

    /// The votes that some hosts have in each quorum.
    pub(crate) fn votes_of(&self, hosts: &[&str]) -> Vec<u64> {
        self.all
            .iter()
            .map(|it| it.votes_of(hosts.iter().copied()))
            .collect()
    }

    /// Whether every quorum holds without any `number` of these [votes](Self::votes_of).
    pub(crate) fn hold_without_any(&self, number: usize, votes: &[Vec<u64>]) -> bool {
        self.all.iter().enumerate().all(|(at, quorum)| {
            let leaving: u64 = votes.iter().map(|it| it[at]).k_largest(number).sum();
            leaving == 0 || quorum.left(leaving) >= quorum.needed
        })
    }

    /// Whether a Proxmox cluster has a node that was not given, and that might take VMs.
    pub(crate) fn have_absent_host(&self) -> bool {
        let mut all = self.all.iter();
        all.any(|quorum| quorum.kind == QuorumKind::Proxmox && quorum.votes.absent > 0)
    }

    fn finding(&self, quorum: &Quorum<'a>, hosts: &[&'a str]) -> Option<QuorumFinding<'a>> {
        let mut hosts = hosts.to_vec();
        hosts.retain(|host| quorum.votes_of([*host].into_iter()) > 0);
        hosts.sort_unstable();
        let leaving = quorum.votes_of(hosts.iter().copied());
        if leaving == 0 {
            return None;
        }
        let (effect, message, remedy) = if quorum.left(leaving) >= quorum.needed {
            self.doubt(quorum, leaving)?
        } else {
            self.loss(quorum, &hosts, leaving)?
        };
        Some(QuorumFinding {
            kind: quorum.kind,
            effect,
            hosts,
            message,
            remedy,
        })
    }

    /// What was not seen of a quorum that holds by the count.
    fn doubt(&self, quorum: &Quorum, leaving: u64) -> Option<(QuorumEffect, String, String)> {
        let (is_unknown, message, remedy) = match quorum.basis {
            Basis::Unread { .. } if self.is_vouched_for => return None,
            Basis::Unread { is_collected } => (
                is_collected,
                "the quorum of Proxmox was not read: its votes, the nodes that are online, and Ceph",
                COLLECT_AGAIN,
            ),
            _ if quorum.left(leaving) - quorum.device_votes < quorum.needed => (
                false,
                "the quorum of Proxmox then rests on its QDevice, and no file shows whether that is alive",
                "first make sure that `pvecm status` shows the QDevice with its votes",
            ),
            _ => return None,
        };
        let effect = if is_unknown || self.is_strict && !self.is_vouched_for {
            QuorumEffect::Unknown
        } else {
            QuorumEffect::Caution
        };
        Some((effect, message.to_owned(), remedy.to_owned()))
    }

    /// Why a quorum falls short by the count, unless the user vouches for the missing votes.
    fn loss(
        &self,
        quorum: &Quorum,
        hosts: &[&str],
        leaving: u64,
    ) -> Option<(QuorumEffect, String, String)> {
        let Quorum { kind, needed, .. } = *quorum;
        // No plan can keep a control plane of one node up, and the VMs run on without it.
        if quorum.voters.len() == 1 && matches!(kind, QuorumKind::Etcd | QuorumKind::ControlPlane) {
            return Some((
                QuorumEffect::Caution,
                "it is the only node of the control plane or of etcd: while it is down, VMs keep running, but none can start or move".to_owned(),
                "let all migrations end before it goes down".to_owned(),
            ));
        }
        // A pair of hosts often has a third vote elsewhere: a QDevice, or an etcd of its own.
        let may_have_third_vote = quorum.voters.len() == 2
            && quorum.basis != Basis::Read
            && matches!(kind, QuorumKind::Proxmox | QuorumKind::Etcd);
        let left = quorum.left(leaving);
        let may_hold = left + quorum.votes.absent + u64::from(may_have_third_vote) >= needed;
        if may_hold && self.is_vouched_for {
            return None;
        }
        let effect = if may_hold || quorum.basis != Basis::Read {
            QuorumEffect::Unknown
        } else {
            QuorumEffect::Lost
        };
        let Votes { up, down, absent } = quorum.votes;
        let all = up + down + absent + quorum.device_votes;
        let all = count(usize::try_from(all).unwrap_or(usize::MAX), kind.unit());
        let basis = if quorum.basis == Basis::Read {
            ""
        } else {
            kind.usual_setup()
        };
        let mut message = format!("{kind} needs {needed} of {all}{basis}, and would have {left}");
        let (down, absent) = (quorum.named(|it| it.down), quorum.named(|it| it.absent));
        for (names, state) in [(&down, "down already"), (&absent, "not given")] {
            if !names.is_empty() {
                message += &format!(" ({state}: {names})");
            }
        }
        message += &format!("; {}", kind.harm());
        let holds_alone = |host: &&str| quorum.left(quorum.votes_of([*host].into_iter())) >= needed;
        let remedy = if hosts.iter().all(holds_alone) {
            "take these hosts down one at a time".to_owned()
        } else if !down.is_empty() && left + quorum.votes.down >= needed {
            format!("first bring back {down}, or remove it from the cluster")
        } else if !absent.is_empty() {
            format!("give {absent} too, or vouch that it is up with `--assume cluster`")
        } else if may_hold {
            format!(
                "{}; if it has a vote elsewhere already, say so with `--assume cluster`",
                kind.cure()
            )
        } else {
            kind.cure().to_owned()
        };
        Some((effect, message, remedy))
    }
}

impl<'a> Quorum<'a> {
    /// A quorum that needs more than half of all votes.
    fn majority(
        kind: QuorumKind,
        basis: Basis,
        members: impl IntoIterator<Item = (&'a str, Votes)>,
        device_votes: u64,
    ) -> Self {
        let (mut voters, mut votes) = (BTreeMap::<_, Votes>::new(), Votes::default());
        for (host, own) in members {
            for sum in [voters.entry(host).or_default(), &mut votes] {
                sum.up += own.up;
                sum.down += own.down;
                sum.absent += own.absent;
            }
        }
        Self {
            kind,
            voters,
            votes,
            device_votes,
            needed: (votes.up + votes.down + votes.absent + device_votes) / 2 + 1,
            basis,
        }
    }

    /// The votes that go down with these hosts, each of which is named once.
    fn votes_of<'h>(&self, hosts: impl Iterator<Item = &'h str>) -> u64 {
        let own = hosts.filter_map(|host| self.voters.get(host));
        own.map(|votes| votes.up).sum()
    }

    fn left(&self, leaving: u64) -> u64 {
        self.votes.up.saturating_sub(leaving) + self.device_votes
    }

    /// A few of the hosts that have votes of one sort.
    fn named(&self, sort: fn(&Votes) -> u64) -> String {
        let voters = self.voters.iter().filter(|(_, votes)| sort(votes) > 0);
        some_of(voters.map(|(host, _)| host), 3)
    }
}

impl QuorumKind {
    fn unit(self) -> &'static str {
        match self {
            Self::Proxmox => "vote",
            Self::Etcd | Self::ControlPlane => "node",
            Self::CephMonitors => "monitor",
            Self::CephOsds => "OSD host",
        }
    }

    fn usual_setup(self) -> &'static str {
        match self {
            Self::Proxmox => " if each node has one",
            Self::Etcd | Self::ControlPlane => " if etcd runs on the control-plane nodes",
            Self::CephMonitors | Self::CephOsds => " with the usual pools",
        }
    }

    fn harm(self) -> &'static str {
        match self {
            Self::Proxmox => "without it no VM starts or moves, and nodes with HA guests are reset",
            Self::Etcd | Self::ControlPlane => "without it the API server stops",
            Self::CephMonitors | Self::CephOsds => "without it the VMs' disks on Ceph hang",
        }
    }

    pub(crate) fn cure(self) -> &'static str {
        match self {
            Self::Proxmox => "add a node, or a QDevice with `pvecm qdevice setup ADDRESS`",
            Self::Etcd | Self::ControlPlane => "run the control plane and etcd on three nodes",
            Self::CephMonitors => "run Ceph's monitors on three hosts",
            Self::CephOsds => {
                "put OSDs on three hosts, and give each pool one copy more than its min_size"
            }
        }
    }
}

impl fmt::Display for QuorumKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Proxmox => "the quorum of Proxmox",
            Self::Etcd => "the quorum of etcd",
            Self::ControlPlane => "the control plane",
            Self::CephMonitors => "the quorum of Ceph's monitors",
            Self::CephOsds => "the quorum of Ceph's copies",
        })
    }
}

impl QuorumFinding<'_> {
    /// Whether the hosts must stay up until the remedy is applied.
    pub fn is_obstacle(&self) -> bool {
        self.effect > QuorumEffect::Caution
    }
}
