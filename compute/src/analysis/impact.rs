//! What a change of hosts does to VMs.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Cause, Checked, HostList};
use crate::fit::Judged;
use crate::fleet::{Assumed, Fleet};
use crate::host::Host;
use crate::vm::{Answer, Finding, Kind, Topic, Vm};

/// A VM that has fewer hosts than it had.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HarmedVm<'a> {
    /// The VM's name.
    pub name: &'a str,
    /// What it was read from.
    pub kind: Kind,
    /// Every host is known to refuse its start, or its move.
    pub broken: bool,
    /// No host is known to take it any more, but one may.
    pub unknown: bool,
    /// The hosts that are no longer known to start it.
    pub no_longer_starts_on: HostList<'a>,
    /// For a VM that runs: those no longer known to take it, with the CPU that it got before.
    pub no_longer_moves_to: HostList<'a>,
    /// Why it lost those hosts.
    pub reasons: Arc<[Finding]>,
}

/// How many VMs an added host would take.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Uptake<'a> {
    /// The added host.
    pub host: &'a str,
    /// What the user vouched for.
    pub assumed: Vec<Assumed>,
    /// The answers of all VMs to a start there.
    pub start: Tally,
    /// The answers of the VMs that run on a known host to a move there.
    #[serde(rename = "move")]
    pub moves: Tally,
    /// Why VMs are not known to start or move there, with the most common cause first.
    pub causes: Vec<Cause<'a>>,
}

/// How many VMs got each answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Tally {
    /// The number with yes.
    pub yes: usize,
    /// The number with unknown.
    pub unknown: usize,
    /// The number with no.
    pub no: usize,
}

/// The hosts that a list lost, and why.
type Loss<'a> = (HostList<'a>, BTreeSet<Finding>);

impl<'a> Fleet<'a> {
    /// The VMs that can use fewer hosts of `after` than of this fleet.
    pub(crate) fn harmed_vms(&self, after: &Self, vms: &'a [Vm]) -> Vec<HarmedVm<'a>> {
        let [before, after] = [self, after].map(|fleet| {
            fleet
                .for_comparison()
                .check_since(self, vms, &BTreeSet::new(), None)
        });
        // Like VMs share their lists, so each pair of lists is compared once.
        let mut losses = HashMap::new();
        let mut harmed = Vec::new();
        for (before, after) in before.iter().zip(&after) {
            let routes = before
                .moves
                .first()
                .zip(after.moves.first())
                .zip(after.blocked.as_ref());
            let key = (
                before.starts_on.address(),
                routes.map(|((was, _), _)| was.to.address()),
            );
            let (starts, moves, reasons) = losses.entry(key).or_insert_with(|| {
                let (starts, mut reasons) =
                    loss(&before.starts_on, &after.starts_on, &after.refused);
                let (moves, more) = routes
                    .map(|((was, is), blocked)| loss(&was.to, &is.to, blocked))
                    .unwrap_or_default();
                reasons.extend(more);
                (starts, moves, reasons.into_iter().collect::<Arc<[_]>>())
            });
            let moves = moves.leaving(after.host.as_slice());
            if starts.is_empty() && moves.is_empty() {
                continue;
            }
            let is_stuck = !moves.is_empty() && routes.is_some_and(|((_, is), _)| is.to.is_empty());
            let left = is_stuck
                .then(|| after.can_move.unwrap_or(Answer::No))
                .max(Some(after.can_start));
            harmed.push(HarmedVm {
                name: after.name,
                kind: after.kind,
                broken: left == Some(Answer::No),
                unknown: left == Some(Answer::Unknown),
                no_longer_starts_on: starts.clone(),
                no_longer_moves_to: moves,
                reasons: reasons.clone(),
            });
        }
        harmed
    }

    /// For each host that `after` has beyond this fleet: how many of the VMs could start on it, and
    /// how many could move to it.
    pub fn uptake(&self, after: &Self, vms: &'a [Vm]) -> Vec<Uptake<'a>> {
        let checked = after.check_since(self, vms, &BTreeSet::new(), None);
        let added = after.hosts().filter(|host| self.find(&host.name).is_none());
        let of_host = |host: &'a Host| {
            let mut uptake = Uptake::of(&host.name, &checked);
            uptake.assumed = after.assumed();
            if host.hypothetical {
                let is_open = |cause: &&mut Cause| cause.finding.wants_host_evidence;
                for cause in uptake.causes.iter_mut().filter(is_open) {
                    cause.finding.remedy = "add a capture of a real machine of this kind".into();
                }
            }
            uptake
        };
        added.map(of_host).collect()
    }
}

impl<'a> Uptake<'a> {
    fn of(host: &'a str, vms: &[Checked<'a>]) -> Self {
        let (mut start, mut moves, mut causes) = (Tally::default(), Tally::default(), Vec::new());
        for vm in vms {
            let refusal = start.count(refusal_of(host, &vm.refused));
            let blocked = vm.blocked.as_ref().filter(|_| vm.can_move.is_some());
            let obstacle = blocked.and_then(|blocked| moves.count(refusal_of(host, blocked)));
            let refusal = refusal.or(obstacle);
            causes.extend(refusal.map(|finding| (vm.name, finding)));
        }
        Self {
            host,
            assumed: Vec::new(),
            start,
            moves,
            causes: Cause::gather(causes),
        }
    }
}

impl Tally {
    /// Counts one VM, and returns the main cause of its refusal.
    fn count(&mut self, refusal: Option<&Judged>) -> Option<Finding> {
        match refusal.map_or(Answer::Yes, |judged| judged.verdict.answer) {
            Answer::Yes => self.yes += 1,
            Answer::Unknown => self.unknown += 1,
            Answer::No => self.no += 1,
        }
        refusal?.verdict.main_obstacle()
    }
}

fn refusal_of<'j, 'a>(host: &str, refusals: &'j [Judged<'a>]) -> Option<&'j Judged<'a>> {
    refusals
        .iter()
        .find(|judged| judged.hosts.binary_search(&host).is_ok())
}

fn loss<'a>(was: &HostList<'a>, is: &HostList<'a>, refusals: &[Judged]) -> Loss<'a> {
    // The whole lists count here, since each VM leaves another host out of them.
    let lost: Vec<_> = was
        .names
        .iter()
        .copied()
        .filter(|name| is.names.binary_search(name).is_err())
        .collect();
    let mut reasons = BTreeSet::new();
    let mut explained = 0;
    for judged in refusals {
        let hosts = judged
            .hosts
            .iter()
            .filter(|host| lost.binary_search(host).is_ok())
            .count();
        explained += hosts;
        reasons.extend(judged.verdict.obstacles().filter(|_| hosts > 0).cloned());
    }
    if explained < lost.len() {
        reasons.insert(Finding::new(
            Topic::Evidence,
            "the host is gone",
            "bring the host back, or capture it too",
        ));
    }
    (HostList::new(lost), reasons)
}
