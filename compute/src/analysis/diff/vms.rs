//! What a change of hosts does to VMs.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;

use crate::analysis::Cause;
use crate::fleet::{Assumed, Fleet};
use crate::judge::{HostId, HostIndex, HostList, HostSet, Judge, Outlook, Role, VmId};
use crate::k8s::Interner;
use crate::vm::{Answer, Finding, Kind, Topic, Vm};

/// The worst that a change does to a VM. The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Harm {
    /// Every host refuses its start.
    CannotStart,
    /// Every other host refuses its move.
    CannotMigrate,
    /// No host is known to start it, but one may.
    MightNotStart,
    /// No other host is known to take its move, but one may.
    MightNotMigrate,
    /// It loses some hosts, and keeps others.
    FewerHosts,
}

/// A VM that has fewer hosts than it had.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HarmedVm<'a> {
    /// The VM's name.
    pub name: &'a str,
    /// What it was read from.
    pub kind: Kind,
    /// What it can no longer do.
    pub harm: Harm,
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

impl<'a> Fleet<'a> {
    /// The chosen VMs that can use fewer hosts of `after` than of this fleet. Each is given as it is
    /// now, and as it is then.
    pub(crate) fn harmed_vms(
        &self,
        after: &Self,
        [vms, later_vms]: [&'a [Vm]; 2],
        chosen: Option<&BTreeSet<usize>>,
    ) -> Vec<HarmedVm<'a>> {
        let [was, is] = [self, after].map(Fleet::for_comparison);
        let (before, after) =
            rayon::join(|| Judge::new(&was, vms), || was.judge_later(&is, later_vms));
        let (hosts, shared) = (HostList::of(self), Mutex::new(Interner::default()));
        let harm = |&id: &VmId| {
            let (vm, mut reasons) = (&vms[id.0], BTreeSet::new());
            let mut loss_of_hosts = None;
            // Gives the hosts that are lost and, if there are any, the best answer of the `rest`.
            let mut compare = |had: HostSet, has: &Outlook, rest: HostSet| {
                let lost = had - has.takers();
                let left = (!lost.is_empty()).then(|| has.best_of(&rest).unwrap_or(Answer::No));
                let refusals = has.refusals_in_brief(&(&lost & &after.hosts.targets));
                reasons.extend(refusals.iter().flat_map(|(_, it)| it.obstacles().cloned()));
                if !lost.is_subset(&after.hosts.targets) {
                    let is_last = left != Some(Answer::Yes) && refusals.is_empty();
                    let nearest = is_last.then(|| has.nearest_refusal(&rest)).flatten();
                    let known = loss_of_hosts.take().flatten();
                    loss_of_hosts = Some(known.or(nearest.map(|(_, cause)| cause)));
                }
                (lost, left)
            };
            let starts = after.starts(id);
            let (lost_starts, can_start) =
                compare(before.starts(id).takers().clone(), &starts, starts.others());
            let (mut lost_moves, mut can_move) = (HostSet::default(), None);
            if let Some(source) = before.host_of(id) {
                let mut moves = after.moves(id, self.as_it_was(source));
                if after
                    .hosts
                    .host(source)
                    .node
                    .as_ref()
                    .is_some_and(|it| !it.ready)
                {
                    moves = after.moves(id, source);
                }
                let (had, rest) = (before.moves(id, source), moves.others().without(source));
                (lost_moves, can_move) = compare(had.other_takers(), &moves, rest);
            }
            reasons.extend(loss_of_hosts.map(loss_of_host));
            let harm = match (can_start, can_move) {
                (Some(Answer::No), _) => Harm::CannotStart,
                (_, Some(Answer::No)) => Harm::CannotMigrate,
                (Some(Answer::Unknown), _) => Harm::MightNotStart,
                (_, Some(Answer::Unknown)) => Harm::MightNotMigrate,
                _ => Harm::FewerHosts,
            };
            let left = can_start.max(can_move);
            (!lost_starts.is_empty() || !lost_moves.is_empty()).then(|| {
                let mut reasons = Arc::from_iter(reasons);
                shared
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .share(&mut reasons);
                HarmedVm {
                    name: &vm.name,
                    kind: vm.kind,
                    harm,
                    broken: left == Some(Answer::No),
                    unknown: left == Some(Answer::Unknown),
                    no_longer_starts_on: hosts.only(&lost_starts),
                    no_longer_moves_to: hosts.only(&lost_moves),
                    reasons,
                }
            })
        };
        let ids = (0..vms.len()).map(VmId);
        let chosen = ids.filter(|id| chosen.is_none_or(|it| it.contains(&id.0)));
        Vec::from_iter(chosen).par_iter().filter_map(harm).collect()
    }

    /// For each host that `after` has beyond this fleet: how many of the VMs could start on it, and
    /// how many could move to it.
    pub fn uptake(&self, after: &Self, vms: &'a [Vm]) -> Vec<Uptake<'a>> {
        let (before, judge) = (HostIndex::of(self), self.judge_later(after, vms));
        let added = after.hosts().filter(|host| self.find(&host.name).is_none());
        let uptake = added.filter_map(|host| {
            let target = HostSet::from_iter([judge.hosts.find(&host.name)?]);
            let answers = Vec::from_par_iter(vms.par_iter().enumerate().map(|(id, vm)| {
                let source = vm.runs_on(None).and_then(|name| before.find_vm_host(name));
                let starts = judge.starts(VmId(id));
                let moves = source.map(|it| judge.moves(VmId(id), self.as_it_was(it)));
                let outlooks = [Some(&starts), moves.as_ref()];
                let cause = |it: &Option<&Outlook>| Some((*it)?.nearest_refusal(&target)?.1);
                (
                    outlooks.map(|it| it?.best_of(&target)),
                    outlooks.iter().find_map(cause),
                )
            }));
            let causes = vms.iter().zip(&answers);
            let mut causes =
                Cause::gather(causes.filter_map(|(vm, (_, it))| Some((&*vm.name, it.as_ref()?))));
            for cause in causes
                .iter_mut()
                .filter(|it| host.hypothetical && it.finding.wants_host_evidence)
            {
                cause.finding.remedy = "add a capture of a real machine of this kind".into();
            }
            let [start, moves] =
                [0, 1].map(|side| Tally::of(answers.iter().filter_map(|it| it.0[side])));
            Some(Uptake {
                host: &host.name,
                assumed: after.assumed(),
                start,
                moves,
                causes,
            })
        });
        uptake.collect()
    }

    /// A judge of a later fleet, in which this fleet's hosts keep their numbers. They also follow
    /// [as they were](Self::as_it_was), since a running VM keeps the CPU that it got then.
    fn judge_later<'j>(&'j self, later: &'j Self, vms: &'j [Vm]) -> Judge<'j> {
        let kept = self.hosts().map(|was| match later.find(&was.name) {
            Some(is) => (is, Role::Target),
            None => (was, Role::Earlier),
        });
        let earlier = self.hosts().chain(self.unselected());
        let earlier = earlier.map(|was| (was, Role::Earlier));
        let added = later.hosts().filter(|is| self.find(&is.name).is_none());
        let others = earlier.chain(added.map(|is| (is, Role::Target)));
        let hosts = HostIndex::starting_with(later, kept, others);
        Judge::with_hosts(later, hosts, vms.iter().map(|vm| (vm, vm.runs_on(None))))
    }

    fn as_it_was(&self, host: HostId) -> HostId {
        HostId(self.hosts().len() + host.0)
    }
}

/// `nearest` is the obstacle on the best of the other hosts, if none of them takes the VM.
fn loss_of_host(nearest: Option<Finding>) -> Finding {
    let Some(mut cause) = nearest else {
        let remedy = "bring the host back, or capture it too";
        return Finding::new(Topic::Evidence, "a host that could take it is gone", remedy);
    };
    let lead = "every host that could take it is gone, and even on the best of the others, ";
    cause.message.insert_str(0, lead);
    cause
}

impl Tally {
    fn of(answers: impl Iterator<Item = Answer>) -> Self {
        let mut tally = Self::default();
        for answer in answers {
            match answer {
                Answer::Yes => tally.yes += 1,
                Answer::Unknown => tally.unknown += 1,
                Answer::No => tally.no += 1,
            }
        }
        tally
    }
}
