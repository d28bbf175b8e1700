//! A plan for a maintenance.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Estimate;
use crate::analysis::Cause;
use crate::fleet::{Assumed, QuorumFinding};
use crate::vm::{Answer, Finding, Manager, Topic, Vm};

/// The result of [`Fleet::drain`](crate::Fleet::drain).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Drain<'a> {
    /// No wave leaves a VM behind, or costs a quorum.
    pub ok: bool,
    /// `No` if it is proven that every plan leaves a VM behind or costs a quorum. `Unknown` if no
    /// better plan was found, or if the evidence has a gap.
    pub answer: Answer,
    /// What the user vouched for.
    pub assumed: Vec<Assumed>,
    /// The size of the plan.
    pub summary: DrainSummary,
    /// How long the window takes, and what that figure assumes.
    pub estimate: Estimate,
    /// In order. Each drained host is in one of them, even if it has VMs that are blocked.
    #[serde(borrow)]
    pub waves: Vec<Wave<'a>>,
    /// The moves after the last wave, if the options ask for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rebalance: Option<Rebalance<'a>>,
    /// The VMs that the plan leaves behind, sorted by name.
    pub blocked: Vec<Blocked<'a>>,
    /// The risks of the plan's moves, with the most common first.
    pub warnings: Vec<Cause<'a>>,
    /// What the evidence gave no way to compare or to count.
    pub not_checked: Vec<Finding>,
    /// Why its migrations leave their targets to the scheduler, if they do.
    #[serde(skip)]
    pub(crate) unnamed_targets: Option<String>,
    /// It is strict, and some of what it did not check keeps it from a yes.
    #[serde(skip)]
    pub(crate) has_strict_gaps: bool,
}

/// The counts of a [`Drain`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DrainSummary {
    /// The hosts to empty.
    pub hosts: usize,
    /// The waves that they go down in.
    pub waves: usize,
    /// The moves, with those that restart a container.
    pub moves: usize,
    /// The VMs that move, once or more.
    pub moved: usize,
    /// The moves that restart a container.
    pub restarts: usize,
    /// The VMs that are shut down, with those that restart on another host at once.
    pub shut_down: usize,
    /// The VMs that are left behind.
    pub blocked: usize,
}

/// Hosts that are down together, and what has to happen first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Wave<'a> {
    /// Sorted.
    #[serde(borrow)]
    pub hosts: Vec<&'a str>,
    /// In an order in which the judge allows each.
    pub moves: Vec<PlannedMove<'a>>,
    /// The VMs to shut down after the moves. Each starts again once the hosts are back, or at once
    /// on another host.
    pub shut_down: Vec<Shutdown<'a>>,
    /// The quorums that are in question while these hosts are down.
    pub quorums: Vec<QuorumFinding<'a>>,
    /// How long it is estimated to take, from its first move until its VMs all run again.
    pub seconds: u64,
    /// The hosts as their cluster calls them, if that has guests under HA.
    #[serde(skip)]
    pub(crate) ha_nodes: Vec<&'a str>,
}

/// The moves that even out the load after the last wave, and restore the reserve for a failed host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rebalance<'a> {
    /// In an order in which the judge allows each.
    #[serde(borrow)]
    pub moves: Vec<PlannedMove<'a>>,
    /// Whether every VM could start again after any one host fails, without these moves.
    pub reserve_before: Answer,
    /// The same with them.
    pub reserve_after: Answer,
    /// How long they are estimated to take.
    pub seconds: u64,
}

/// One live migration, or the move of a container.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlannedMove<'a> {
    /// The VM's name.
    pub vm: &'a str,
    /// The host that it is on by then.
    pub from: &'a str,
    /// Its target.
    pub to: &'a str,
    /// From 1. The moves of one step may run together, once those of the step before have ended.
    pub step: usize,
    /// It leaves a host that stays up, to make room for another VM.
    pub aside: bool,
    /// It is a container, which is down from its stop until it has started on the target.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restart: bool,
    /// The VM whose move takes this one along, by a rule of HA.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub along_with: Option<&'a str>,
    /// HA makes the move once the host is in maintenance, and undoes it afterwards.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub returns: bool,
    /// The disks of a libvirt domain that are copied, as in `vda`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub copied_disks: Vec<&'a str>,
    /// The bytes of memory and disks that it copies; `None` if the size of a disk is not known.
    #[serde(skip)]
    pub(crate) bytes: Option<u64>,
    /// Both hosts can hand over the connections that Proxmox's firewall tracks.
    #[serde(skip)]
    pub(crate) keeps_connections: bool,
    /// It names no target, and the scheduler may choose one on which the guest cannot run.
    #[serde(skip)]
    pub(crate) may_go_astray: bool,
    #[serde(skip, default = "Vm::unsaved")]
    pub(crate) definition: &'a Vm,
    /// The target as the VM's platform knows it.
    #[serde(skip)]
    pub(crate) address: &'a str,
    /// The same for the host that it leaves.
    #[serde(skip)]
    pub(crate) source: &'a str,
}

/// A VM that is off while its host is, or until it has started on another host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Shutdown<'a> {
    /// The VM's name.
    pub vm: &'a str,
    /// The host that it stops on.
    pub host: &'a str,
    /// The host that the plan counts it on afterwards: its own, unless only another would take it.
    pub restarts_on: &'a str,
    /// It starts on another host before its own goes down.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub at_once: bool,
    /// How long it is estimated to be down.
    pub seconds: u64,
    /// Why it does not move.
    #[serde(flatten)]
    pub cause: Finding,
    /// Its host and the one that it restarts on, as its platform knows them.
    #[serde(skip)]
    pub(crate) addresses: [&'a str; 2],
    #[serde(skip, default = "Vm::unsaved")]
    pub(crate) definition: &'a Vm,
}

/// A VM that is still on its host when that is due to go down.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Blocked<'a> {
    /// The VM's name.
    pub vm: &'a str,
    /// `None` for a VM whose host is not known.
    pub host: Option<&'a str>,
    /// The number of that host's wave, from 1.
    pub wave: Option<usize>,
    /// `No` if it is proven that no plan leaves none of these VMs behind, and else `Unknown`.
    pub answer: Answer,
    /// What keeps it from the hosts that come nearest to taking it.
    #[serde(flatten)]
    pub cause: Finding,
    /// It is none of the given VMs, but something else that the plan cannot answer for, such as a host
    /// that was not read. `vm` names that, and the summary does not count it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unjudged: bool,
    /// Why each host that is up does not take it.
    pub refused: Vec<Refusers<'a>>,
}

/// Hosts that refuse a VM for the same reasons.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Refusers<'a> {
    /// How many they are.
    pub count: usize,
    /// The first few of their names.
    #[serde(borrow)]
    pub examples: Vec<&'a str>,
    /// `Unknown` if they may take the VM after all.
    pub answer: Answer,
    /// Their reasons.
    pub findings: Vec<Finding>,
}

impl Blocked<'_> {
    /// Whether it is a host that must stay up, however empty, because it may serve disks.
    pub fn serves_disks(&self) -> bool {
        self.unjudged && self.cause.topic == Topic::Storage
    }
}

impl Wave<'_> {
    /// Whether its hosts must stay up for the sake of a quorum.
    pub fn costs_quorum(&self) -> bool {
        self.quorums.iter().any(QuorumFinding::is_obstacle)
    }
}

impl<'a> Drain<'a> {
    /// Whether it moves a VM that belongs to Deckhouse.
    pub fn is_of_deckhouse(&self) -> bool {
        let mut moves = self.waves.iter().flat_map(|wave| &wave.moves);
        moves.any(|it| it.definition.manager == Some(Manager::Deckhouse))
    }

    /// The findings about quorums, the worst first. Like ones of several waves are given as one.
    pub fn quorums(&self) -> Vec<QuorumFinding<'a>> {
        let mut hosts = BTreeMap::<_, QuorumFinding>::new();
        for finding in self.waves.iter().flat_map(|wave| &wave.quorums) {
            let key = (Reverse(finding.effect), &finding.message, &finding.remedy);
            hosts
                .entry(key)
                .and_modify(|known| known.hosts.extend(&finding.hosts))
                .or_insert_with(|| finding.clone());
        }
        hosts.into_values().collect()
    }

    /// The blocked VMs that have an answer, by cause, with the most common first.
    pub fn blocked_by_cause(&self, answer: Answer) -> Vec<Cause<'a>> {
        let blocked = self
            .blocked
            .iter()
            .filter(|blocked| blocked.answer == answer && !blocked.unjudged);
        Cause::gather(blocked.map(|blocked| (blocked.vm, &blocked.cause)))
    }

    /// What else the plan cannot answer for, by cause.
    pub fn unjudged_by_cause(&self) -> Vec<Cause<'a>> {
        let unjudged = self.blocked.iter().filter(|blocked| blocked.unjudged);
        Cause::gather(unjudged.map(|blocked| (blocked.vm, &blocked.cause)))
    }

    /// The VMs that are off for their wave, by cause, with the most common first.
    pub fn shut_down_by_cause(&self) -> Vec<Cause<'a>> {
        let off = self.shutdowns().filter(|it| !it.at_once);
        Cause::gather(off.map(|shutdown| (shutdown.vm, &shutdown.cause)))
    }

    /// The same for the VMs that restart on another host at once.
    pub fn restarted_by_cause(&self) -> Vec<Cause<'a>> {
        let restarted = self.shutdowns().filter(|it| it.at_once);
        Cause::gather(restarted.map(|shutdown| (shutdown.vm, &shutdown.cause)))
    }

    /// The shutdowns of all waves.
    pub fn shutdowns(&self) -> impl Iterator<Item = &Shutdown<'a>> {
        self.waves.iter().flat_map(|wave| &wave.shut_down)
    }
}
