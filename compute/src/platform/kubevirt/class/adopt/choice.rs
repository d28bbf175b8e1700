//! The order of the classes for VMs that are defined alike and run alike.

use std::cmp::Reverse;

use super::offer::{Offer, Offers, Terms};
use super::{NextStep, VmAdoption, vendors_of};
use crate::cpu::{FeatureSet, Vendor, defences};
use crate::host::Host;
use crate::platform::kubevirt::class::review::{
    PlacementChange, PlacementEffect, new_placement, unknown_source,
};
use crate::platform::kubevirt::restart::{CpuChange, NextSpec};
use crate::platform::kubevirt::vm_set::Member;
use crate::platform::kubevirt::{InstanceSpec, Running};
use crate::vm::{Answer, Finding, Topic};

pub(super) struct Choice<'o, 'a> {
    offers: &'o Offers<'o, 'a>,
    /// The best first.
    candidates: Vec<Candidate<'o, 'a>>,
}

struct Candidate<'o, 'a> {
    offer: &'o Offer<'o, 'a>,
    /// The VM's present vendor, if the class has no node of it for the VM.
    leaves_vendor: Option<&'a Vendor>,
    loses: Option<FeatureSet>,
    /// Worked out for the first VM that gets as far; `None` inside if the placement stays.
    placement: Option<Option<PlacementChange<'a>>>,
}

/// Why a class is passed over.
struct Obstacle {
    answer: Answer,
    finding: Finding,
}

impl<'o, 'a> Choice<'o, 'a> {
    pub(super) fn among(offers: &'o Offers<'o, 'a>, member: Member) -> Self {
        let (fleet, context) = (offers.setting.fleet, offers.setting.context);
        let source = member.node_name().and_then(|name| fleet.find(name));
        let (present, present_starts) = &offers.present;
        let has = fleet.present_features(context, member, present, present_starts);
        let candidate = |offer: &'o Offer<'o, 'a>| {
            let terms = offer.terms.as_ref().ok();
            let gets = terms.and_then(|t| fleet.next_features(&t.vm, &t.starts, source));
            let usable = terms.map(|terms| vendors_of(terms.starts.hosts(Answer::Unknown)));
            let usable = usable.filter(|vendors| !vendors.is_empty());
            let vendors = usable.as_deref().unwrap_or(offer.vendors);
            Candidate {
                offer,
                leaves_vendor: source
                    .and_then(Host::vendor)
                    .filter(|vendor| !vendors.is_empty() && !vendors.contains(vendor)),
                loses: has.as_ref().zip(gets).map(|(has, gets)| has - &gets),
                placement: None,
            }
        };
        let mut candidates: Vec<_> = offers.offers.iter().map(candidate).collect();
        candidates.sort_by_cached_key(Candidate::rank);
        Self { offers, candidates }
    }

    pub(super) fn plan(&mut self, member: Member) -> VmAdoption {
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
        for candidate in &mut self.candidates {
            let name = candidate.offer.class.name();
            match candidate.admit(self.offers, member) {
                Ok((terms, warnings)) => {
                    (plan.cause, plan.warnings) = (None, warnings);
                    (plan.class, plan.loses) = (Some(name.to_owned()), candidate.loses.clone());
                    plan.take_terms(member, terms);
                    return plan;
                }
                Err(Obstacle { answer, finding }) => {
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

impl<'o, 'a> Candidate<'o, 'a> {
    /// Classes that cannot take the VM are ranked too, since the first one's cause is the one told.
    fn rank(&self) -> impl Ord + use<> {
        let terms = self.offer.terms.as_ref().ok();
        let follows_host = terms.is_some_and(|terms| terms.vm.demands.cpu.model.is_none());
        (
            self.leaves_vendor.is_some(),
            terms.is_none(),
            follows_host,
            (self.loses.as_ref()).map_or(usize::MAX, |lost| defences(lost).len()),
            self.loses.as_ref().map_or(usize::MAX, FeatureSet::len),
            Reverse(terms.map(|terms| terms.starts.count(Answer::Yes))),
        )
    }

    /// The class's terms with their warnings, if this very VM can have them.
    fn admit(
        &mut self,
        offers: &Offers<'_, 'a>,
        member: Member,
    ) -> Result<(&'o Terms<'a>, Vec<Finding>), Obstacle> {
        let terms = self.offer.terms.as_ref().map_err(|conflicts| {
            let messages: Vec<_> = conflicts
                .findings
                .iter()
                .map(|f| &*f.message)
                .take(3)
                .collect();
            let finding = Finding {
                message: messages.join("; "),
                ..conflicts.findings[0].clone()
            };
            let answer = conflicts.answer;
            Obstacle { answer, finding }
        })?;
        let mut warnings = terms.edit.warnings.clone();
        // A VM that has its class was put there by its owner, wherever it can run just now.
        let is_chosen = member.vm.class_name().is_some();
        if let Some(finding) = terms.why_no_start.clone() {
            if !is_chosen {
                let answer = terms.starts.answer(None);
                return Err(Obstacle { answer, finding });
            }
            warnings.push(finding);
        }
        if let Some(vendor) = self.leaves_vendor {
            let message =
                format!("the VM runs on {vendor}, and the class has no {vendor} node for it");
            if !is_chosen && !offers.setting.options.allow_vendor_change {
                let remedy =
                    format!("add a class for the {vendor} nodes, or pass --allow-vendor-change");
                let finding = Finding::new(Topic::Vendor, message, remedy);
                let answer = Answer::No;
                return Err(Obstacle { answer, finding });
            }
            let remedy = "stop the VM, label it and start it; check that the guest boots on another vendor's CPU";
            warnings.push(Finding::new(Topic::Vendor, message, remedy));
        } else if let Some(running) = member.running {
            warnings.extend(self.check_instance(offers, member, running, terms)?);
            warnings.extend(widens_vendors(offers, terms));
        }
        warnings.extend(terms.confinement.clone());
        Ok((terms, warnings))
    }

    /// The webhook's verdict on the running instance.
    fn check_instance(
        &mut self,
        offers: &Offers<'_, 'a>,
        member: Member,
        running: Running,
        terms: &Terms,
    ) -> Result<Option<Finding>, Obstacle> {
        let (fleet, context) = (offers.setting.fleet, offers.setting.context);
        let placement = || new_placement(context, &terms.edit.vm, member.vm, running);
        let node = member.node_name().unwrap_or_default();
        let Some(source) = fleet.find(node) else {
            return Ok(placement().map(|_| unknown_source(node)));
        };
        let change = self.placement.get_or_insert_with(|| {
            Some(PlacementChange::new(
                fleet,
                context,
                running,
                &placement()?,
                source,
            ))
        });
        match change.as_ref().map(|change| change.effect(fleet, source)) {
            None | Some(PlacementEffect::KeepsTarget | PlacementEffect::NoWorse(_)) => Ok(None),
            Some(PlacementEffect::Unknown(finding)) => Ok(Some(finding)),
            Some(PlacementEffect::Strands(finding)) => {
                let answer = Answer::No;
                Err(Obstacle { answer, finding })
            }
        }
    }
}

/// The warning for a class that lets a VM restart on a vendor that it cannot start on today.
fn widens_vendors(offers: &Offers, terms: &Terms) -> Option<Finding> {
    let today = vendors_of(offers.present.1.hosts(Answer::Unknown));
    let mut vendors = vendors_of(terms.starts.hosts(Answer::Unknown)).into_iter();
    let new = vendors.find(|vendor| !today.is_empty() && !today.contains(vendor))?;
    Some(Finding::new(
        Topic::Vendor,
        format!("with the class, a restart may put the VM on {new}, where it cannot start today"),
        "select one vendor in the class's nodeSelector",
    ))
}

impl VmAdoption {
    fn take_terms(&mut self, member: Member, terms: &Terms) {
        if let Some(running) = member.running {
            self.restart_reasons = restart_reasons(&running.instance.spec, terms);
        }
        self.needs_restart = !self.restart_reasons.is_empty();
        (self.cpu_request, self.clear_cpu) = (terms.edit.cpu_request, terms.clears_cpu);
        self.state = if member.vm.class_name().is_none() {
            NextStep::Movable
        } else if terms.clears_cpu || !terms.edit.is_idle() {
            NextStep::Outdated
        } else if self.needs_restart {
            NextStep::Restart
        } else {
            NextStep::Moved
        };
    }
}

/// What the instance has otherwise than the VM with its class, and only a restart changes.
fn restart_reasons(now: &InstanceSpec, terms: &Terms) -> Vec<String> {
    let template = NextSpec::Template(terms.edit.vm.template());
    let next = terms.expanded.as_ref().map_or(template, NextSpec::Expanded);
    let mut reasons = Vec::from_iter(match now.cpu_change(next) {
        Some(CpuChange::Model { from, to }) => {
            Some(format!("the CPU model changes from {from} to {to}"))
        }
        Some(CpuChange::Features) => Some("the CPU features change".to_owned()),
        // A class sets no machine type.
        Some(CpuChange::Machine) | None => None,
    });
    // KubeVirt raises the instance's own request in a hotplug.
    let request = terms.edit.vm.template().cpu_request();
    let is_new = request.is_some() && request != now.cpu_request();
    if !terms.edit.holds_request() && (is_new || terms.edit.cpu_request.is_some()) {
        reasons.push("the CPU request changes".to_owned());
    }
    reasons
}
