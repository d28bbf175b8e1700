//! A check's findings, gathered by their cause.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Check, Checked, Outcome, Stranded};
use crate::analysis::Cause;
use crate::vm::{Answer, Finding};

/// VMs that are not fine for the same reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Problem<'a> {
    /// What is wrong with them.
    pub outcome: Outcome,
    /// The drain would strand them.
    pub stranded: bool,
    /// Why.
    #[serde(flatten)]
    pub cause: Cause<'a>,
}

impl<'a> Check<'a> {
    /// Each VM that is not fine, under the one finding that matters most. The worst come first.
    pub fn problems(&self) -> Vec<Problem<'a>> {
        let mut kinds = BTreeMap::<_, Vec<_>>::new();
        for vm in &self.vms {
            if let Some(cause) = vm.cause() {
                let kind = Reverse((vm.outcome, vm.stranded.is_some()));
                kinds.entry(kind).or_default().push((vm.name, cause));
            }
        }
        let problems = kinds
            .into_iter()
            .flat_map(|(Reverse((outcome, stranded)), findings)| {
                Cause::gather(findings)
                    .into_iter()
                    .map(move |cause| Problem {
                        outcome,
                        stranded,
                        cause,
                    })
            });
        problems.collect()
    }

    /// Why VMs that cannot move are not known to start either. [`Self::problems`] has only the worse.
    pub fn unknown_starts_of_stuck_vms(&self) -> Vec<Cause<'a>> {
        let is_both =
            |vm: &&Checked| (vm.outcome, vm.can_start) == (Outcome::CannotMove, Answer::Unknown);
        let vms = self.vms.iter().filter(is_both);
        Cause::gather(vms.filter_map(|vm| Some((vm.name, vm.why_no_start.as_deref()?))))
    }

    /// The warnings of all VMs, with the most common first.
    pub fn warnings(&self) -> Vec<Cause<'a>> {
        Cause::gather(
            self.vms
                .iter()
                .flat_map(|vm| vm.warnings.iter().map(|finding| (vm.name, finding))),
        )
    }

    /// The evictions that do not end in a migration, with the most common first.
    pub fn evictions(&self) -> Vec<Cause<'a>> {
        Cause::gather(
            self.vms
                .iter()
                .filter_map(|vm| Some((vm.name, &vm.eviction.as_ref()?.finding))),
        )
    }

    /// What was not checked for any of the VMs, with the most common first.
    pub fn not_checked(&self) -> Vec<Cause<'a>> {
        Cause::gather(
            self.vms
                .iter()
                .flat_map(|vm| vm.not_checked.iter().map(|finding| (vm.name, finding))),
        )
    }
}

impl Checked<'_> {
    /// The one finding that explains an outcome other than `Ok`: what keeps the VM from the hosts
    /// that come nearest to taking it.
    pub fn cause(&self) -> Option<&Finding> {
        let is_about_start = match self.outcome {
            Outcome::Ok => return None,
            Outcome::CannotStart => true,
            Outcome::CannotMove => false,
            Outcome::Unknown => self.can_start != Answer::Yes,
        };
        if is_about_start {
            return self.why_no_start.as_deref();
        }
        let is_worst =
            |it: &&Stranded| self.why_no_move.is_none() || Some(it.answer) >= self.can_move;
        let stranded = self.stranded.as_ref().filter(is_worst);
        stranded
            .map(|it| &*it.cause)
            .or(self.why_no_move.as_deref())
    }
}
