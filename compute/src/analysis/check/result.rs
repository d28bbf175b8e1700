//! What a check says of each VM, and of all of them.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use crate::analysis::Cause;
use crate::fleet::{Assumed, QuorumFinding};
use crate::judge::{HostList, Judged};
use crate::vm::{Answer, Evicted, Eviction, EvictionEffect, Finding, Kind, Topic, Verdict};

/// The result of [`Fleet::check`](crate::Fleet::check).
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Check<'a> {
    /// No VM's outcome reaches `failOn`, and the hosts of a drain can be drained.
    pub ok: bool,
    /// The least outcome of a VM that fails the check.
    pub fail_on: FailOn,
    /// What the user vouched for.
    pub assumed: Vec<Assumed>,
    /// With a drain: whether every VM, chosen or not, leaves its hosts by a live migration, and
    /// every quorum holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drainable: Option<Answer>,
    /// The number of hosts in the fleet.
    pub hosts: usize,
    /// The hosts that are about to be emptied, sorted.
    pub drain: Vec<&'a str>,
    /// How many VMs have each outcome.
    pub summary: Summary,
    /// What is on the drained hosts and could not be judged, such as a pod without its instance.
    /// Without a drain, the reads of a collected folder that failed or disagree.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unjudged: Vec<Cause<'a>>,
    /// The quorums that are in question while the drained hosts are down together.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub quorums: Vec<QuorumFinding<'a>>,
    /// How many VMs the drain strands or shuts down, or may, beside those that were chosen.
    pub others_stranded: usize,
    /// In the order in which the VMs were given.
    pub vms: Vec<Checked<'a>>,
}

/// How many VMs have each [`Outcome`]. The last four add up to the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// All VMs.
    pub vms: usize,
    /// Those that are [`Outcome::Ok`].
    pub ok: usize,
    /// Those that are [`Outcome::Unknown`].
    pub unknown: usize,
    /// Those that are [`Outcome::CannotStart`].
    pub cannot_start: usize,
    /// Those that are [`Outcome::CannotMove`].
    pub cannot_move: usize,
}

/// A VM's verdicts in one word, ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    /// It starts somewhere and, unless it is stopped, can move.
    Ok,
    /// The evidence does not say whether it starts, or whether it moves.
    Unknown,
    /// No other host takes it while it runs, or none outside the drain.
    CannotMove,
    /// Every host is known to refuse it.
    CannotStart,
}

/// The least [`Outcome`] that fails a check, from the strictest on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum FailOn {
    /// Any VM that is not fine.
    #[default]
    Unknown,
    /// A VM that cannot move, or cannot start.
    CannotMove,
    /// A VM that cannot start.
    CannotStart,
}

/// Where one VM can start and move.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Checked<'a> {
    /// The VM's name.
    pub name: &'a str,
    /// What it was read from.
    pub kind: Kind,
    /// The host that it runs on, if that is known.
    pub host: Option<&'a str>,
    /// Whether it is known not to run.
    #[serde(skip)]
    pub stopped: bool,
    /// Its outcome is `ok`, and a drain would migrate it.
    pub ok: bool,
    /// Its verdicts in one word.
    pub outcome: Outcome,
    /// The best answer of any host to a start.
    pub can_start: Answer,
    /// The best answer of any other host to a move; `None` for a VM that does not run, or that
    /// was judged on a single host and is not known to run.
    pub can_move: Option<Answer>,
    /// Its next start would give it another CPU, or apply another change to its definition.
    pub restart_pending: bool,
    /// Whether it would start again once it is powered off: on its host, unless a scheduler places it.
    #[serde(skip)]
    pub can_restart: Answer,
    /// Whether its next start can only be on the hosts of another CPU vendor.
    #[serde(skip)]
    pub changes_vendor: bool,
    /// The hosts on which it would start if they were empty.
    pub starts_on: HostList<'a>,
    /// The other hosts, and why.
    pub refused: Arc<[Judged<'a>]>,
    /// Why it cannot be live-migrated, whatever the hosts.
    pub not_migratable: Vec<Finding>,
    /// From its host; where that is not known, from every host that it can start on.
    pub moves: Arc<[Move<'a>]>,
    /// For a VM whose host is known: the hosts that it cannot move to, and why.
    pub blocked: Option<Arc<[Judged<'a>]>>,
    /// The hosts that would suit it, but that pod affinity or topology spread closes to it now.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kept_off: Vec<KeptOff<'a>>,
    /// Present if the drain leaves it with no known target.
    pub stranded: Option<Stranded<'a>>,
    /// What the drain's eviction does to it, unless that is a migration.
    pub eviction: Option<Evicted>,
    /// Its eviction strategy, if the drain may evict it.
    #[serde(skip)]
    pub(crate) strategy: Option<Eviction>,
    /// Risks that do not stop it.
    pub warnings: Vec<Finding>,
    /// What the evidence gave no way to compare.
    pub not_checked: Vec<Finding>,
    #[serde(skip)]
    pub(super) why_no_start: Option<Arc<Finding>>,
    #[serde(skip)]
    pub(super) why_no_move: Option<Arc<Finding>>,
}

/// The targets of a VM on any of some hosts.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Move<'a> {
    /// The sources, sorted.
    pub from: Vec<&'a str>,
    /// The hosts that are known to take it.
    pub to: HostList<'a>,
    /// The best answer of any other host.
    pub answer: Answer,
}

/// The hosts that one rule between pods closes to a VM.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct KeptOff<'a> {
    /// The hosts.
    pub hosts: HostList<'a>,
    /// The rule, as its one finding.
    #[serde(flatten)]
    pub verdict: Verdict,
}

/// A VM that no host outside a drain is known to take.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Stranded<'a> {
    /// `No` if every remaining host refuses it, and `Unknown` if one may take it.
    pub answer: Answer,
    /// The drained hosts that it could not leave.
    pub on: Vec<&'a str>,
    /// Its definition does not say where it runs, but it could be there.
    pub assumed: bool,
    /// Why the remaining hosts do not take it.
    pub refused: Arc<[Judged<'a>]>,
    #[serde(skip)]
    pub(in crate::analysis) cause: Arc<Finding>,
}

impl Check<'_> {
    /// Works out `summary` and `ok`. No `fail_on` lets a drain pass that could lose a VM.
    pub(super) fn conclude(&mut self) {
        let least = match self.fail_on {
            FailOn::Unknown => Outcome::Unknown,
            FailOn::CannotMove => Outcome::CannotMove,
            FailOn::CannotStart => Outcome::CannotStart,
        };
        self.summary = Summary::of(&self.vms);
        self.ok = self.drainable.unwrap_or_default() == Answer::Yes
            && self.vms.iter().all(|vm| vm.outcome < least)
            && (self.unjudged.is_empty() || Outcome::Unknown < least);
    }
}

impl Summary {
    fn of(vms: &[Checked]) -> Self {
        let count = |outcome| vms.iter().filter(|vm| vm.outcome == outcome).count();
        Self {
            vms: vms.len(),
            ok: count(Outcome::Ok),
            unknown: count(Outcome::Unknown),
            cannot_start: count(Outcome::CannotStart),
            cannot_move: count(Outcome::CannotMove),
        }
    }
}

impl Checked<'_> {
    /// Works out `ok`, `outcome` and `eviction` from the other fields.
    pub(crate) fn conclude(&mut self) {
        let leaves = self.stranded.as_ref().map(|stranded| stranded.answer);
        let moves = leaves.max(self.can_move).unwrap_or(Answer::Yes);
        let is_pinned = !self.not_migratable.is_empty();
        self.eviction = self
            .strategy
            .and_then(|strategy| strategy.outcome(is_pinned, leaves.unwrap_or(Answer::Yes)));
        let preemption = self
            .stranded
            .as_ref()
            .filter(|it| it.cause.topic == Topic::Preemption);
        if let Some((evicted, stranded)) = self.eviction.as_mut().zip(preemption)
            && matches!(
                evicted.effect,
                EvictionEffect::Hangs | EvictionEffect::MayHang
            )
        {
            *evicted = Evicted {
                effect: EvictionEffect::Preempts,
                finding: Finding::clone(&stranded.cause),
            };
        }
        self.outcome = match (self.can_start, moves) {
            (Answer::No, _) => Outcome::CannotStart,
            (_, Answer::No) => Outcome::CannotMove,
            (Answer::Yes, Answer::Yes) => Outcome::Ok,
            _ => Outcome::Unknown,
        };
        self.ok = self.outcome == Outcome::Ok && self.leaves_drain() == Answer::Yes;
    }

    /// Whether the drain migrates it, or does not reach it.
    pub(super) fn leaves_drain(&self) -> Answer {
        let evicted = self.eviction.as_ref().map(|evicted| match self.host {
            Some(_) => evicted.effect.answer(),
            None => Answer::Unknown,
        });
        let stranded = self.stranded.as_ref().map(|stranded| stranded.answer);
        evicted.max(stranded).unwrap_or_default()
    }
}
