//! The order of the classes for VMs that are defined alike and run alike.

use std::cmp::Reverse;
use std::sync::Arc;

use itertools::Itertools;

use super::seating::Seat;
use super::trial::{AppliedClass, ClassAtBest, ClassTrial, ClassTrials};
use super::{NextStep, VmAdoption, vendors_of};
use crate::analysis::assign::review::{PlacementEffect, new_placement};
use crate::analysis::assign::vm_set::Member;
use crate::cpu::{FeatureSet, Vendor, defences};
use crate::judge::Outlook;
use crate::platform::kubevirt::{
    APPLIED_ANNOTATION, ClusterContext, CpuChange, InstanceSpec, NextSpec, Running,
};
use crate::vm::{Answer, Demands, Finding, Topic};

pub(super) struct Choice<'o> {
    trials: &'o ClassTrials<'o>,
    /// The VM's present vendor and features.
    vendor: Option<&'o Vendor>,
    has: Option<FeatureSet>,
    /// The best first.
    candidates: Vec<Candidate<'o>>,
    /// The classes that were not tried, each with the best rank that it could get. The best is last.
    untried: Vec<Standing>,
}

/// How well a class keeps a VM's CPU. The least is the best.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    leaves_vendor: bool,
    conflicts: bool,
    follows_host: bool,
    lost_defences: usize,
    lost_features: usize,
}

/// After the rank come the classes with the most nodes for the VM, and then the order of the classes.
type Standing = (Rank, Reverse<Option<usize>>, usize);

impl Rank {
    fn losing(lost: Option<&FeatureSet>) -> Self {
        Self {
            lost_defences: lost.map_or(usize::MAX, |lost| defences(lost).len()),
            lost_features: lost.map_or(usize::MAX, FeatureSet::len),
            ..Self::default()
        }
    }
}

struct Candidate<'o> {
    trial: &'o ClassTrial<'o>,
    rank: Standing,
    /// Where the VM could start with the class, if that can be applied.
    starts: Option<Outlook<'o>>,
    /// The VM's present vendor, if the class has no node of it for the VM.
    leaves_vendor: Option<&'o Vendor>,
    loses: Option<FeatureSet>,
    /// The instance's demands, worked out for the first VM that gets as far; `None` inside if its
    /// placement stays.
    placed: Option<Option<Arc<Demands>>>,
}

/// Why a class is passed over, and whether that is sure.
type Obstacle = (Answer, Finding);

impl<'o> Choice<'o> {
    pub(super) fn among(trials: &'o ClassTrials<'o>, member: Member) -> Self {
        let judge = &trials.context.judge.judge;
        let vendor = judge
            .host_of(member.id)
            .and_then(|id| judge.hosts.host(id).vendor());
        let has = member.present_features(judge);
        let own = &trials.present.guest;
        let at_stake = has
            .as_ref()
            .map(|has| has - &own.cpu.require - &own.optional);
        let best_rank = |trial: &ClassTrial| {
            let ClassAtBest { vendors, features } = trial.at_best?;
            let rank = features
                .as_ref()
                .map(|gets| Rank::losing(at_stake.as_ref().map(|it| it - gets).as_ref()));
            Some(Rank {
                leaves_vendor: vendor
                    .is_some_and(|it| !vendors.is_empty() && !vendors.contains(&it)),
                follows_host: features.is_none(),
                ..rank.unwrap_or_default()
            })
        };
        // A class takes away what an earlier one added, so only a VM without any keeps its placement.
        let placed_on = match member.vm.metadata.annotation(APPLIED_ANNOTATION) {
            None => judge.placed_on(&trials.present),
            Some(_) => judge.hosts.targets.clone(),
        };
        let at_best = |(number, trial): (_, &ClassTrial)| {
            let nodes = (&placed_on & &*trials.context.judge.members_of(trial.class)).len();
            (
                best_rank(trial).unwrap_or_default(),
                Reverse(Some(nodes)),
                number,
            )
        };
        let mut untried = Vec::from_iter(trials.trials.iter().enumerate().map(at_best));
        untried.sort_unstable_by(|a, b| b.cmp(a));
        Self {
            trials,
            vendor,
            has,
            candidates: Vec::new(),
            untried,
        }
    }

    /// Tries classes until it is sure which one has this place, and says whether one has. Trying is
    /// most of the work, and most classes cannot be the best.
    fn has_candidate_at(&mut self, place: usize, member: Member) -> bool {
        while let Some((.., number)) = self.untried.pop_if(|at_best| {
            self.candidates
                .get(place)
                .is_none_or(|it| *at_best < it.rank)
        }) {
            let tried = self.tried(number, member);
            let at = self.candidates.partition_point(|it| it.rank < tried.rank);
            self.candidates.insert(at.max(place), tried);
        }
        place < self.candidates.len()
    }

    /// Classes that cannot take the VM are ranked too, since the first one's cause is the one told.
    fn tried(&self, number: usize, member: Member) -> Candidate<'o> {
        let (trial, classes) = (&self.trials.trials[number], self.trials.context.judge);
        let judge = &classes.judge;
        let applied = self.trials.applied(trial).as_ref().ok();
        let demands = applied.map(|it| &it.demands);
        let starts = demands.map(|demands| judge.starts_as(member.id, demands));
        let gets = demands
            .zip(starts.as_ref())
            .and_then(|(it, starts)| member.next_features(judge, it, starts));
        let usable = starts.as_ref().map(|it| vendors_of(judge, &it.possible()));
        let of_class = || vendors_of(judge, &classes.members_of(trial.class));
        let vendors = usable.filter(|it| !it.is_empty()).unwrap_or_else(of_class);
        let leaves_vendor = self
            .vendor
            .filter(|it| !vendors.is_empty() && !vendors.contains(it));
        let loses = self.has.as_ref().zip(gets).map(|(has, gets)| has - &gets);
        let rank = Rank {
            leaves_vendor: leaves_vendor.is_some(),
            conflicts: demands.is_none(),
            follows_host: demands.is_some_and(|it| it.guest.cpu.model.is_none()),
            ..Rank::losing(loses.as_ref())
        };
        let nodes = starts
            .as_ref()
            .map(|starts| (starts.takers() & &*classes.members_of(trial.class)).len());
        Candidate {
            trial,
            rank: (rank, Reverse(nodes), number),
            starts,
            leaves_vendor,
            loses,
            placed: None,
        }
    }

    pub(super) fn plan(
        &mut self,
        member: Member,
        has_room: &mut impl FnMut(Seat) -> bool,
    ) -> VmAdoption {
        let (metadata, label) = (&member.vm.metadata, member.vm.class_name());
        let mut plan = VmAdoption {
            namespace: metadata.namespace.clone().unwrap_or_default(),
            name: metadata.name.clone(),
            state: NextStep::Blocked,
            class: label.map(str::to_owned),
            loses: None,
            needs_restart: false,
            restart_reasons: Vec::new(),
            cpu_request: None,
            clear_cpu: false,
            cause: None,
            obstacles: Vec::new(),
            warnings: Vec::new(),
        };
        let mut place = 0;
        while self.has_candidate_at(place, member) {
            let candidate = &mut self.candidates[place];
            place += 1;
            let name = candidate.trial.class.name();
            match candidate.admit(self.trials, member, has_room) {
                Ok((applied, warnings)) => {
                    (plan.cause, plan.warnings) = (None, warnings);
                    (plan.class, plan.loses) = (Some(name.to_owned()), candidate.loses.clone());
                    plan.take_class(member, applied, self.trials.context.judge.context);
                    return plan;
                }
                Err((answer, finding)) => {
                    let message = format!("class {name}: {}", finding.message);
                    plan.obstacles.push(message.clone());
                    let is_first_doubt =
                        answer == Answer::Unknown && plan.state != NextStep::Unknown;
                    if is_first_doubt {
                        plan.state = NextStep::Unknown;
                    }
                    if is_first_doubt || plan.cause.is_none() {
                        plan.cause = Some(Finding { message, ..finding });
                    }
                }
            }
        }
        if self.candidates.is_empty() {
            let message = format!("there is no class {}", label.unwrap_or_default());
            let remedy = "`hostcap baseline -o vmclass` prints a class for each kind of node";
            plan.obstacles.push(message.trim_end().to_owned());
            plan.cause = Some(Finding::new(Topic::Definition, message.trim_end(), remedy));
        }
        plan
    }
}

impl<'o> Candidate<'o> {
    /// The applied class with its warnings, if this very VM can have it.
    fn admit(
        &mut self,
        trials: &'o ClassTrials<'o>,
        member: Member,
        has_room: &mut impl FnMut(Seat) -> bool,
    ) -> Result<(&'o AppliedClass, Vec<Finding>), Obstacle> {
        let applied = trials.applied(self.trial).as_ref().map_err(|conflicts| {
            let first = conflicts.findings.iter().take(3);
            let finding = Finding {
                message: first.map(|it| &it.message).join("; "),
                ..conflicts.findings[0].clone()
            };
            (conflicts.answer, finding)
        })?;
        let mut warnings = applied.edit.warnings.clone();
        // A VM that has its class was put there by its owner, wherever it can run just now.
        let is_chosen = member.vm.class_name().is_some();
        let judge = trials.context.judge;
        let starts = self
            .starts
            .get_or_insert_with(|| judge.judge.starts_as(member.id, &applied.demands))
            .clone();
        let confinement = judge.confinement(member.id, &applied.edit.vm, &starts);
        let starts = judge.judge.restarts(member.id, starts);
        if let Some(finding) = judge.why_no_start(&starts, Some(self.trial.class)) {
            if !is_chosen {
                return Err((starts.answer(), finding));
            }
            warnings.push(finding);
        }
        if let Some(vendor) = self.leaves_vendor {
            let message =
                format!("the VM runs on {vendor}, and the class has no {vendor} node for it");
            if !is_chosen && !trials.context.options.allow_vendor_change {
                let remedy =
                    format!("add a class for the {vendor} nodes, or pass --allow-vendor-change");
                return Err((Answer::No, Finding::new(Topic::Vendor, message, remedy)));
            }
            let remedy = "stop the VM, label it and start it; check that the guest boots on another vendor's CPU";
            warnings.push(Finding::new(Topic::Vendor, message, remedy));
        } else if let Some(running) = member.running {
            warnings.extend(self.check_instance(trials, member, running, applied)?);
            warnings.extend(widens_vendors(trials, member, &starts));
        }
        warnings.extend(confinement);
        if !Seat::of(&judge.judge, member.id, starts.takers(), &applied.demands)
            .is_none_or(has_room)
        {
            let why =
                "its nodes have no room left for the VM, beside the other VMs that get a class";
            let full = Finding::new(
                Topic::Capacity,
                why,
                "add nodes to the class, or add a class for more of the nodes",
            );
            if !is_chosen {
                return Err((Answer::No, full));
            }
            warnings.push(full);
        }
        Ok((applied, warnings))
    }

    /// The webhook's verdict on the running instance.
    fn check_instance(
        &mut self,
        trials: &'o ClassTrials<'o>,
        member: Member,
        running: Running,
        applied: &AppliedClass,
    ) -> Result<Option<Finding>, Obstacle> {
        let (judge, cluster) = (trials.context.judge, trials.context.judge.context);
        let placed = self.placed.get_or_insert_with(|| {
            let placement = new_placement(cluster, &applied.edit.vm, member.vm, running)?;
            let instance = running.instance.placed_like(&placement);
            Some(cluster.running_vm(&instance, None, running.pod).demands)
        });
        let before = |source| judge.judge.moves(member.id, source).answer();
        let effect = |placed| judge.effect_of(member.id, placed, before);
        match placed.as_deref().map(effect) {
            None | Some(PlacementEffect::KeepsTarget | PlacementEffect::NoWorse(_)) => Ok(None),
            Some(PlacementEffect::Unknown(finding)) => Ok(Some(finding)),
            Some(PlacementEffect::Strands(finding)) => Err((Answer::No, finding)),
        }
    }
}

/// The warning for a class that lets a VM restart on a vendor that it neither runs on nor can start
/// on today.
fn widens_vendors(trials: &ClassTrials, member: Member, starts: &Outlook) -> Option<Finding> {
    let judge = &trials.context.judge.judge;
    let starts_today = judge.starts_as(member.id, &trials.present);
    let today = vendors_of(judge, &starts_today.possible());
    let mut vendors = vendors_of(judge, &starts.possible()).into_iter();
    let own = (judge.host_of(member.id)).and_then(|id| judge.hosts.host(id).vendor());
    let new = vendors.find(|it| !today.is_empty() && !today.contains(it) && Some(*it) != own)?;
    Some(Finding::new(
        Topic::Vendor,
        format!("with the class, a restart may put the VM on {new}, where it cannot start today"),
        "give the VM a class whose nodeSelector selects only the vendor that it runs on",
    ))
}

impl VmAdoption {
    fn take_class(&mut self, member: Member, applied: &AppliedClass, cluster: &ClusterContext) {
        if let Some(running) = member.running {
            self.restart_reasons = restart_reasons(&running.instance.spec, applied, cluster);
        }
        self.needs_restart = !self.restart_reasons.is_empty();
        (self.cpu_request, self.clear_cpu) = (applied.edit.cpu_request, applied.clears_cpu);
        self.state = if member.vm.class_name().is_none() {
            NextStep::Movable
        } else if applied.clears_cpu || !applied.edit.is_idle() {
            NextStep::Outdated
        } else if self.needs_restart {
            NextStep::Restart
        } else {
            NextStep::Moved
        };
    }
}

/// What the instance has otherwise than the VM with its class, and only a restart changes.
fn restart_reasons(
    now: &InstanceSpec,
    applied: &AppliedClass,
    cluster: &ClusterContext,
) -> Vec<String> {
    let template = NextSpec::Template(applied.edit.vm.template());
    let expanded = cluster.expand(&applied.edit.vm);
    let next = expanded.as_ref().map_or(template, NextSpec::Expanded);
    let mut reasons = Vec::from_iter(match now.cpu_change(next) {
        Some(CpuChange::Model { from, to }) => {
            Some(format!("the CPU model changes from {from} to {to}"))
        }
        Some(CpuChange::Features) => Some("the CPU features change".to_owned()),
        // A class sets no machine type.
        Some(CpuChange::Machine) | None => None,
    });
    // KubeVirt raises the instance's own request in a hotplug.
    let request = applied.edit.vm.template().cpu_request();
    let is_new = request.is_some() && request != now.cpu_request();
    if !applied.edit.holds_request() && (is_new || applied.edit.cpu_request.is_some()) {
        reasons.push("the CPU request changes".to_owned());
    }
    reasons
}
