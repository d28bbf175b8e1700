//! Asks the judge whether a VM still has somewhere to start, and its instance somewhere to move.

use super::Refusal;
use crate::class::VirtualMachineClass;
use crate::class::status::Membership;
use crate::fit::Outlook;
use crate::fleet::Fleet;
use crate::host::Host;
use crate::platform::kubevirt::{ClusterContext, InstanceSpec, Running, VirtualMachine};
use crate::text::count;
use crate::vm::{Answer, Finding, NodeRule, Topic};

/// What a new placement does to the targets of instances that run alike, on like hosts.
pub(super) struct PlacementChange<'a> {
    before: Outlook<'a>,
    after: Outlook<'a>,
    /// The selectors and the affinity of the new placement.
    rules: Vec<NodeRule>,
}

/// What a new placement does to one instance.
pub(super) enum PlacementEffect {
    KeepsTarget,
    /// It is not known to have a target, and was not before.
    NoWorse(Finding),
    /// It had a target, and is not known to have one now.
    Unknown(Finding),
    Strands(Finding),
}

impl<'a> Fleet<'a> {
    /// The webhook's warnings on a VM that has its `class`: that no node is known to take it, or
    /// that its preference confines it to a part of the class.
    pub fn review_start(
        &self,
        context: &ClusterContext,
        vm: &VirtualMachine,
        class: Option<&VirtualMachineClass>,
    ) -> Vec<Finding> {
        let starts = self.starts(&context.vm(vm));
        let confinement = class.and_then(|_| self.confinement(context, vm, &starts));
        let findings = self.why_no_start(&starts, class).into_iter();
        findings.chain(confinement).collect()
    }

    /// Judges an update from `old` for the running instance, and returns warnings.
    ///
    /// KubeVirt gives a new placement to the instance at once, but a new CPU only at a restart. A
    /// target therefore has to suit the new placement and the old CPU. A placement that leaves no
    /// such target is refused, unless the instance had none and may stay where it is.
    pub fn review_update(
        &self,
        context: &ClusterContext,
        vm: &VirtualMachine,
        old: &VirtualMachine,
        running: Running,
    ) -> Result<Vec<Finding>, Refusal> {
        let Some(node) = running.instance.node_name() else {
            return Ok(Vec::new());
        };
        let mut warnings = Vec::new();
        if !vm.template().has_cpu_of(old.template()) {
            warnings.push(Finding::new(
                Topic::Model,
                "the running instance keeps its CPU until it restarts",
                "run `virtctl restart`",
            ));
        }
        let Some(placement) = new_placement(context, vm, old, running) else {
            return Ok(warnings);
        };
        let Some(source) = self.find(node) else {
            warnings.push(unknown_source(node));
            return Ok(warnings);
        };
        let change = PlacementChange::new(self, context, running, &placement, source);
        match change.effect(self, source) {
            PlacementEffect::KeepsTarget => {}
            PlacementEffect::NoWorse(finding) | PlacementEffect::Unknown(finding) => {
                warnings.push(finding);
            }
            PlacementEffect::Strands(finding) => return Err(Refusal(finding.with_remedy())),
        }
        Ok(warnings)
    }

    /// `None` if some node takes the VM. Otherwise the cause is told of a node of the class.
    pub(super) fn why_no_start(
        &self,
        starts: &Outlook,
        class: Option<&VirtualMachineClass>,
    ) -> Option<Finding> {
        let lead = match starts.answer(None) {
            Answer::Yes => return None,
            Answer::Unknown => "it is unknown whether the VM can start",
            Answer::No => "the VM cannot start",
        };
        let membership = class.map(Membership::of);
        let is_member = |host: &Host| {
            membership
                .as_ref()
                .is_some_and(|m| m.admits(&self.node(host)))
        };
        let why = starts.why_none(None, is_member)?;
        let message = format!("{lead}: of the nodes, {}", why.message);
        Some(Finding { message, ..why })
    }

    /// The warning for a VM that would start on more nodes without its preference.
    pub(super) fn confinement(
        &self,
        context: &ClusterContext,
        vm: &VirtualMachine,
        starts: &Outlook,
    ) -> Option<Finding> {
        let preference = vm.preference_name()?;
        let wider = self.starts(&context.vm(&vm.without_preference()));
        let left = starts.count(Answer::Yes) + starts.count(Answer::Unknown);
        let all = wider.count(Answer::Yes) + wider.count(Answer::Unknown);
        let cause = starts.why_fewer_than(&wider).filter(|_| left < all)?;
        let message = format!(
            "preference {preference} confines the VM to {left} of the {} that its class gives it: elsewhere {}",
            count(all, "node"),
            cause.naming_up_to(3),
        );
        let remedy = "use a class whose nodes all meet the preference, or another preference";
        Some(Finding::new(Topic::Placement, message, remedy))
    }
}

impl VirtualMachine {
    /// Whether an update from `old` could matter to a running instance.
    pub fn may_disturb(&self, old: &Self) -> bool {
        let (is, was) = (self.template(), old.template());
        let is_same = is.is_placed_like(was) && is.has_cpu_of(was) && self.has_instancetype_of(old);
        !self.is_halted() && !is_same
    }
}

/// The placement that KubeVirt would hand to the running instance, if the update changes it.
pub(super) fn new_placement(
    context: &ClusterContext,
    vm: &VirtualMachine,
    old: &VirtualMachine,
    running: Running,
) -> Option<InstanceSpec> {
    let [new, old] = [vm, old].map(|vm| {
        context.expand(vm).unwrap_or_else(|_| {
            let mut template = vm.template().clone();
            // The instance shows the selector of an instancetype that is not at hand.
            if vm.has_instancetype() && template.node_selector.is_empty() {
                template
                    .node_selector
                    .clone_from(&running.instance.spec.node_selector);
            }
            template
        })
    });
    (!new.is_placed_like(&old)).then_some(new)
}

pub(super) fn unknown_source(node: &str) -> Finding {
    Finding::new(
        Topic::Evidence,
        format!(
            "it is unknown whether the running instance keeps a migration target: its node {node} is not among the virtualization hosts"
        ),
        "give that node too",
    )
}

impl<'a> PlacementChange<'a> {
    pub(super) fn new(
        fleet: &Fleet<'a>,
        context: &ClusterContext,
        running: Running,
        placement: &InstanceSpec,
        source: &Host,
    ) -> Self {
        let placed = running.instance.placed_like(placement);
        let [before, after] = [running.instance, &placed]
            .map(|instance| context.running_vm(instance, None, running.pod));
        let mut rules = after.live_demands().placement.target.clone();
        rules.retain(|rule| matches!(rule, NodeRule::Selector(..) | NodeRule::Affinity(_)));
        let fleet = fleet.for_comparison();
        Self {
            before: fleet.targets(&before, source),
            after: fleet.targets(&after, source),
            rules,
        }
    }

    pub(super) fn effect(&self, fleet: &Fleet, source: &Host) -> PlacementEffect {
        let Some(why) = self.after.why_none(Some(source), |_| false) else {
            return PlacementEffect::KeepsTarget;
        };
        let told = |lead: &str| Finding {
            message: format!("{lead}: of the other nodes, {}", why.message),
            ..why.clone()
        };
        let [before, after] = [&self.before, &self.after].map(|to| to.answer(Some(source)));
        let may_stay = || {
            self.rules
                .iter()
                .all(|rule| rule.is_met_by(&fleet.node(source)))
        };
        let unknown = "it is unknown whether the running instance keeps a migration target";
        match (before, after) {
            (Answer::Yes, Answer::Unknown) => PlacementEffect::Unknown(told(unknown)),
            (_, Answer::Unknown) => PlacementEffect::NoWorse(told(unknown)),
            (Answer::No, _) if may_stay() => {
                PlacementEffect::NoWorse(told("the running instance still has no migration target"))
            }
            _ => PlacementEffect::Strands(Finding {
                remedy: "stop the VM to change it".into(),
                ..told("this placement would leave the running instance with no migration target")
            }),
        }
    }
}
