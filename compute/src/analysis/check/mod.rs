//! Where VMs can start, where they can move, and which a drain would strand.

mod drainable;
mod each_vm;
mod eviction;
mod problems;
mod result;

use std::collections::BTreeSet;

pub use drainable::HostRoom;
use each_vm::Checker;
pub use problems::Problem;
use rayon::prelude::*;
pub use result::{Check, Checked, FailOn, KeptOff, Move, Outcome, Stranded, Summary};

use super::simulation::{quorum_answer, unseen};
use crate::fleet::{Fleet, UnknownHost};
use crate::judge::{HostIndex, HostList, Judge, VmId};
use crate::vm::{Answer, Vm};

/// What a check supposes. The default is a fleet that stays as it is.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CheckOptions {
    /// The least outcome of a VM that fails the check.
    pub fail_on: FailOn,
    /// The hosts that are about to be emptied.
    pub drain: Vec<String>,
    /// The host that VMs run on, where their definitions do not say.
    pub on: Option<String>,
    /// The places of the VMs to tell of; `None` for all. The others still take their room, and a
    /// drain that strands one of them is not `ok`.
    pub chosen: Option<BTreeSet<usize>>,
    /// How much to say of the hosts that do not take a VM.
    pub detail: Detail,
}

/// How much a check says of the hosts that do not take a VM. Outcomes and causes stay the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Detail {
    /// Nothing: those lists are empty, and so are the moves of stopped VMs.
    Causes,
    /// For each VM, some obstacle of every host: to a move if it runs, and else to a start.
    Brief,
    /// Every obstacle of every host.
    #[default]
    Full,
}

impl<'a> Fleet<'a> {
    /// Says where each VM can start and move, and which a drain would strand.
    pub fn check(&self, vms: &'a [Vm], options: &CheckOptions) -> Result<Check<'a>, UnknownHost> {
        let name_of = |name: &String| self.host(name).map(|host| host.name.as_str());
        let drained = options
            .drain
            .iter()
            .map(name_of)
            .collect::<Result<BTreeSet<_>, _>>()?;
        let on = options.on.as_ref().map(name_of).transpose()?;
        let is_chosen = |at: &usize| options.chosen.as_ref().is_none_or(|it| it.contains(at));
        let mut checked = {
            let placed = vms.iter().map(|vm| (vm, vm.runs_on(on)));
            let mut judge = Judge::with_hosts(self, HostIndex::of(self), placed);
            judge.in_maintenance = drained
                .iter()
                .filter_map(|name| judge.hosts.find(name))
                .collect();
            let checker = |detail| {
                Checker::new(
                    &judge,
                    HostList::of(self),
                    judge.in_maintenance.clone(),
                    detail,
                )
            };
            let (of_chosen, of_others) = (checker(options.detail), checker(Detail::Causes));
            let needed = vms
                .par_iter()
                .enumerate()
                .filter(|(at, _)| is_chosen(at) || !drained.is_empty());
            Vec::from_par_iter(needed.map(|(at, vm)| {
                let checker = if is_chosen(&at) {
                    &of_chosen
                } else {
                    &of_others
                };
                checker.check(VmId(at), vm, vm.host.as_deref().or(vm.runs_on(on)))
            }))
        };
        let unjudged = if drained.is_empty() {
            unseen::causes(unseen::in_inputs(self, |_| true))
        } else {
            eviction::apply(self, vms, &drained, on, options.detail, &mut checked)
        };
        let of_vms = checked.iter().map(Checked::leaves_drain);
        let of_others = (!unjudged.is_empty()).then_some(Answer::Unknown);
        let quorums = self
            .quorums()
            .findings(&Vec::from_iter(drained.iter().copied()));
        let drainable = of_vms
            .chain(of_others)
            .fold(quorum_answer(&quorums), Answer::max);
        let mut places = 0..;
        let is_other =
            |_: &mut _| !drained.is_empty() && !places.next().is_some_and(|at| is_chosen(&at));
        let others = checked.extract_if(.., is_other);
        let others_stranded = others.filter(|vm| vm.leaves_drain() != Answer::Yes).count();
        let mut check = Check {
            ok: false,
            fail_on: options.fail_on,
            assumed: self.assumed(),
            drainable: (!drained.is_empty()).then_some(drainable),
            unjudged,
            quorums,
            others_stranded,
            hosts: self.hosts().len(),
            drain: drained.into_iter().collect(),
            summary: Summary::default(),
            vms: checked,
        };
        check.conclude();
        Ok(check)
    }
}
