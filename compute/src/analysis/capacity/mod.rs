//! Whether every VM starts again after hosts fail, and how many more VMs fit.
//!
//! | Module | Job |
//! |---|---|
//! | `domains` | What fails together: a host, or a zone or a rack |
//! | `failover`, `outage` | The fleet's VMs with the hosts that could start them, and the answer to one failure |
//! | `order` | Whether a yes holds wherever a scheduler puts each VM |
//! | `survey` | Every choice of so many domains, with like ones tried once |
//! | `shape`, `headroom` | A new VM, and how many of it fit |
//! | `cure` | What would turn a no into a yes |
//! | `change` | What more or fewer hosts do to the reserve and to drains |

mod change;
mod cure;
mod domains;
mod failover;
mod headroom;
mod order;
mod outage;
mod result;
mod shape;
mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;

pub use change::RoomChange;
use failover::Failover;
use rayon::prelude::*;
pub use result::{Capacity, CapacitySummary, Cure, CureKind, CureMove, DownVm, Failure, More};
pub use shape::{NewVms, Shape};
use survey::Survey;

use super::Cause;
use super::simulation::{DrainScope, unseen};
use crate::class::status::Membership;
use crate::class::{ClassCapacity, VirtualMachineClass};
use crate::fleet::{Fleet, UnknownHost};
use crate::judge::VmId;
use crate::platform::kubevirt::{CLASS_LABEL, Refusal};
use crate::vm::{Answer, Finding, Topic, Vm};

/// What [`Fleet::capacity`] supposes. The default is one failed host.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CapacityOptions<'o> {
    /// How many hosts, or values of `by`, fail together.
    pub failures: NonZeroUsize,
    /// A label whose hosts of one value fail together. The end of its key is enough, as in `zone`.
    pub by: Option<String>,
    /// The host that VMs run on, where their definitions do not say.
    pub on: Option<String>,
    /// The hosts that are given up. Their VMs need a place in every failure.
    pub retired: Vec<String>,
    /// How much of a host's memory its VMs may add up to. A Node is never overcommitted.
    pub memory_percent: u32,
    /// The VM to count more of.
    pub shape: Option<Shape<'o>>,
    /// What the shape and the largest VM are made with. Without it there is no largest VM.
    pub new_vms: Option<NewVms<'o>>,
    /// The classes whose own capacity is wanted, each with its status. That needs `new_vms`.
    pub classes: &'o [VirtualMachineClass],
    /// Whether to name the VMs that stay down, and to look for a cure.
    pub explains: bool,
    /// `false` spares an explanation the search for a cure, which is its slowest part.
    pub seeks_cure: bool,
    /// Hosts were added or retired, which changes the votes that a quorum needs.
    has_other_votes: bool,
    /// No other CPU model and no further host is tried as a cure.
    pub(crate) cures_only_by_moves: bool,
}

impl Default for CapacityOptions<'_> {
    fn default() -> Self {
        Self {
            failures: NonZeroUsize::MIN,
            by: None,
            on: None,
            retired: Vec::new(),
            memory_percent: 100,
            shape: None,
            new_vms: None,
            classes: &[],
            explains: true,
            seeks_cure: true,
            has_other_votes: false,
            cures_only_by_moves: false,
        }
    }
}

/// Why a fleet's capacity could not be worked out.
#[derive(Debug, thiserror::Error)]
pub enum CapacityError {
    /// The options name a host that the fleet does not have.
    #[error(transparent)]
    UnknownHost(#[from] UnknownHost),
    /// No host has the label by which hosts are to fail.
    #[error("no host has the label {0}")]
    UnknownLabel(String),
    /// The new VM cannot be made.
    #[error("cannot make the new VM: {0}")]
    Shape(#[from] Refusal),
}

impl<'a> Fleet<'a> {
    /// Says whether every running VM could start again after some hosts fail, beside what runs
    /// elsewhere. A yes rests on a place for each VM, and a no on a proof.
    pub fn capacity(
        &self,
        vms: &'a [Vm],
        options: &CapacityOptions,
    ) -> Result<Capacity<'a>, CapacityError> {
        let (domains, unlabelled) = domains::of(self, options)?;
        let on = options
            .on
            .as_ref()
            .map(|name| self.host(name))
            .transpose()?;
        let all = BTreeSet::from_iter(self.hosts().map(|host| &*host.name));
        let scope = DrainScope::new(self, vms, &all, on.map(|host| &*host.name));
        let shape = options
            .shape
            .map(|it| self.shaped_vm(vms, it, options.new_vms))
            .transpose()?;
        let of_classes = options.classes.iter().filter_map(|class| {
            Some(NewVms {
                class: Some(class),
                ..options.new_vms?
            })
        });
        let makers = Vec::from_iter(options.new_vms.into_iter().chain(of_classes));
        let smallest = makers
            .iter()
            .map(|it| self.smallest_vm(vms, *it))
            .collect::<Result<Vec<_>, _>>()?;
        let mut failover = Failover::new(
            self,
            &scope,
            smallest.iter().chain(&shape),
            &domains,
            options,
        );
        let other_pods = failover
            .ledger
            .other_pods
            .iter()
            .map(|&(pod, host)| (self.pods()[pod], host));
        let mut unjudged = unseen::causes(unseen::on_any_host(
            self,
            &scope,
            &Vec::from_iter(other_pods),
        ));
        unjudged.extend(unlabelled);
        let doubts = std::mem::take(&mut failover.served_by_unknown).into_iter();
        unjudged.extend(Cause::gather(
            doubts.map(|(vm, it)| (&*scope.vms[vm].0.name, it)),
        ));
        let survey = failover.survey(options.explains);
        unjudged.extend(survey.lack_of_tries());
        let not_checked = failover.not_checked(shape.is_some());
        let is_doubted =
            !unjudged.is_empty() || self.is_strict() && !failover.ledger.gaps.is_empty();
        let doubt = if is_doubted {
            Answer::Unknown
        } else {
            Answer::Yes
        };
        let answer = survey.answer().max(doubt);
        let largest = makers
            .par_iter()
            .enumerate()
            .map(|(at, it)| failover.largest_vm(self, vms, VmId(vms.len() + at), *it));
        let largest = Vec::from_par_iter(largest);
        let classes =
            options
                .classes
                .iter()
                .zip(largest.iter().skip(1))
                .map(|(class, largest_vm)| {
                    let survives = failover.answer_of_class(&survey, class).max(doubt);
                    let survives_node_failure =
                        (survives != Answer::Unknown).then_some(survives == Answer::Yes);
                    (
                        class.name().to_owned(),
                        ClassCapacity {
                            largest_vm: *largest_vm,
                            survives_node_failure,
                        },
                    )
                });
        let classes = BTreeMap::from_iter(classes);
        let is_plain = matches!(options.shape, Some(Shape::Size { .. }))
            && options.new_vms.is_none_or(|it| it.class.is_none());
        let more = shape.as_ref().map(|vm| {
            let default_model = vm.demands.guest.cpu.model.as_deref().filter(|_| is_plain);
            failover.more(VmId(vms.len() + smallest.len()), default_model, answer)
        });
        let cure = (options.explains && options.seeks_cure && answer == Answer::No)
            .then(|| self.cure(vms, &mut failover, &survey, options));
        let running = || {
            scope
                .vms
                .iter_enumerated()
                .filter_map(|(at, &(vm, host))| Some((at, vm, host?)))
        };
        let by_hand = running().filter_map(|(at, vm, home)| {
            let has_taker = failover.reach(at).takers.iter().any(|host| host != home);
            Some((&*vm.name, vm.lack_of_restart(has_taker)?))
        });
        let of_domains = domains
            .iter()
            .zip(&survey.of_domains)
            .map(|(it, answer)| (it.name, doubt.max(*answer)));
        Ok(Capacity {
            ok: answer == Answer::Yes,
            answer,
            in_any_order: (answer == Answer::Yes).then_some(survey.in_any_order),
            assumed: self.assumed(),
            failures_at_once: failover.at_once,
            by: domains.first().and_then(|it| it.key.clone()),
            summary: CapacitySummary {
                hosts: all.len(),
                vms: running().count(),
                ..survey.summary
            },
            of_domains: of_domains.collect(),
            order_matters: survey
                .order_matters
                .iter()
                .map(|it| domains::names(&domains, it))
                .collect(),
            failures: survey
                .failures
                .into_iter()
                .map(|it| it.worded(&scope, &domains))
                .collect(),
            not_restarted: Cause::gather(by_hand.filter(|_| options.explains)),
            unjudged,
            more,
            largest_vm: largest.first().copied().flatten(),
            classes,
            cure: cure.flatten(),
            not_checked,
        })
    }
}

impl Failover<'_> {
    /// An instance does not show its class, so one without the label counts for every class that
    /// has its node.
    fn answer_of_class(&self, survey: &Survey, class: &VirtualMachineClass) -> Answer {
        let membership = Membership::of(class);
        let is_of_class = |vm: &VmId| match self.judge.vm(*vm).labels.get(CLASS_LABEL) {
            Some(name) => name == class.name(),
            None => (self.judge.host_of(*vm))
                .is_some_and(|host| membership.admits(self.judge.hosts.node(host))),
        };
        let failures = survey
            .failures
            .iter()
            .filter(|it| it.outcome.at_risk.iter().any(is_of_class));
        failures
            .map(|it| it.outcome.answer)
            .max()
            .unwrap_or_default()
    }

    fn not_checked(&self, has_shape: bool) -> Vec<Finding> {
        let mut gaps = BTreeSet::from_iter(self.ledger.gaps.iter().chain(&self.gaps).cloned());
        if self.scope.hosts.iter().any(|host| host.node.is_some()) {
            gaps.insert(Finding::new(
                Topic::NodeState,
                "whether a failed Node is fenced: until it is deleted or marked out of service, its VMs stay down",
                "run a node health check that fences it",
            ));
        }
        if has_shape {
            let what = "the room on storage for the disks of new VMs";
            gaps.insert(Finding::new(
                Topic::Storage,
                what,
                "see the free space of that storage",
            ));
        }
        gaps.into_iter().collect()
    }
}
