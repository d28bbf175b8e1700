//! A check's findings, gathered by their cause.

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Check, Checked, Outcome};
use crate::fit::Judged;
use crate::vm::{Answer, Finding, Topic};

/// VMs that have the same finding.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Cause<'a> {
    /// The finding, with the features and the names of all the VMs.
    #[serde(flatten)]
    pub finding: Finding,
    /// The names of the VMs, in the order in which they were given.
    pub vms: Vec<&'a str>,
}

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

impl<'a> Cause<'a> {
    /// Gathers VMs by topic, message and remedy, with the most common cause first.
    pub fn gather(
        findings: impl IntoIterator<Item = (&'a str, impl Borrow<Finding>)>,
    ) -> Vec<Self> {
        let findings = Vec::from_iter(findings);
        let mut causes = BTreeMap::new();
        for (vm, finding) in &findings {
            let finding = finding.borrow();
            let cause = causes.entry(finding.kind()).or_insert_with(|| Self {
                finding: finding.clone(),
                vms: Vec::new(),
            });
            cause.finding.absorb(finding);
            if cause.vms.last() != Some(vm) {
                cause.vms.push(vm);
            }
        }
        let mut causes: Vec<_> = causes.into_values().collect();
        causes.sort_by_key(|cause| Reverse(cause.vms.len()));
        causes
    }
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
        Cause::gather(vms.filter_map(|vm| Some((vm.name, nearest_miss(&vm.refused, None)?))))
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
    pub fn cause(&self) -> Option<Finding> {
        let is_about_start = match self.outcome {
            Outcome::Ok => return None,
            Outcome::CannotStart => true,
            Outcome::CannotMove => false,
            Outcome::Unknown => self.can_start != Answer::Yes,
        };
        if is_about_start {
            return nearest_miss(&self.refused, None);
        }
        let stranded = self.stranded.as_ref().map(|stranded| &stranded.refused);
        if let Some(cause) = self
            .move_cause
            .as_deref()
            .filter(|_| stranded.is_none() || self.host.is_some())
        {
            return Some(cause.clone());
        }
        // Refusals come with the best answer first, and an unknown one explains no "cannot".
        let is_weaker =
            |it: &Judged| self.outcome == Outcome::CannotMove && it.verdict.answer < Answer::No;
        let refusals = stranded
            .or(self.blocked.as_ref())
            .map_or(&[][..], |all| all);
        let refusals = &refusals[refusals.partition_point(is_weaker)..];
        Some(why_stuck(refusals, self.host, &self.not_migratable))
    }
}

/// Why a VM with these `pins` cannot leave its host for one of `refusals`.
pub(crate) fn why_stuck(refusals: &[Judged], own_host: Option<&str>, pins: &[Finding]) -> Finding {
    let of_pins = || pins.first().cloned();
    (nearest_miss(refusals, own_host).or_else(of_pins)).unwrap_or_else(|| NO_OTHER_HOST.clone())
}

pub(crate) static NO_OTHER_HOST: LazyLock<Finding> = LazyLock::new(|| {
    Finding::new(
        Topic::Placement,
        "no other host is left",
        "add a host, or drain fewer hosts at once",
    )
});

/// The first obstacle of the hosts that are easiest to make suitable. Another vendor is no near
/// miss, and neither is a host that the VM's own placement rules out.
pub(crate) fn nearest_miss(refusals: &[Judged], own_host: Option<&str>) -> Option<Finding> {
    let others = refusals
        .iter()
        .filter(|judged| judged.hosts.iter().any(|host| Some(*host) != own_host));
    let nearest = others.min_by_key(|Judged { hosts, verdict }| {
        let has =
            |test: fn(Topic) -> bool| verdict.blockers.iter().any(|finding| test(finding.topic));
        let features: usize = verdict
            .obstacles()
            .map(|finding| finding.features.len())
            .sum();
        (
            verdict.answer,
            has(Topic::is_make_of_cpu),
            has(|topic| topic == Topic::Placement),
            verdict.obstacles().count(),
            features,
            Reverse(hosts.len()),
        )
    })?;
    nearest.verdict.main_obstacle()
}
