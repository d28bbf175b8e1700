//! Asks the judge whether a VM still has somewhere to start, and its instance somewhere to move.

use std::sync::Arc;

use crate::class::VirtualMachineClass;
use crate::class::status::Membership;
use crate::fleet::Fleet;
use crate::judge::{Cache, HostId, HostSet, Judge, Outlook, VmId};
use crate::k8s::Pod;
use crate::platform::kubevirt::{ClusterContext, InstanceSpec, Refusal, Running, VirtualMachine};
use crate::text::count;
use crate::vm::{Answer, Demands, Finding, NodeRule, Topic, Vm};

/// The judge, for questions about VMs whose class changes.
pub(super) struct ClassJudge<'j> {
    pub(super) judge: Judge<'j>,
    pub(super) context: &'j ClusterContext,
    /// The nodes of each class, by its name.
    members: Cache<String, HostSet>,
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

impl Fleet<'_> {
    /// The webhook's warnings on a VM that has its `class`: that no node is known to take it, or
    /// that its preference confines it to a part of the class.
    pub fn review_start(
        &self,
        context: &ClusterContext,
        vm: &VirtualMachine,
        class: Option<&VirtualMachineClass>,
    ) -> Vec<Finding> {
        let mut defined = context.vm(vm);
        // Its own pod is gone by its next start.
        let is_own = |pod: &&&Pod| pod.launcher.iter().any(|it| it.instance == defined.name);
        let own = self.pods().iter().find(is_own);
        defined.host = own.and_then(|pod| pod.node.clone());
        ClassJudge::ask(self, context, &[defined], |judge| {
            judge.review_start(VmId::FIRST, vm, class)
        })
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
        if running.instance.node_name().is_none() {
            return Ok(Vec::new());
        }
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
        // The new placement may bring other rules between pods, so each has a judge of its own.
        let [present, placed] = [running.instance, &running.instance.placed_like(&placement)]
            .map(|instance| [context.running_vm(instance, None, running.pod)]);
        let before = |source| {
            let moves = |it: &ClassJudge| it.judge.moves(VmId::FIRST, source).answer();
            ClassJudge::ask(self, context, &present, moves)
        };
        let effect = |it: &ClassJudge| it.effect_of(VmId::FIRST, placed[0].live_demands(), before);
        match ClassJudge::ask(self, context, &placed, effect) {
            PlacementEffect::KeepsTarget => {}
            PlacementEffect::NoWorse(finding) | PlacementEffect::Unknown(finding) => {
                warnings.push(finding);
            }
            PlacementEffect::Strands(finding) => return Err(Refusal(finding.with_remedy())),
        }
        Ok(warnings)
    }
}

impl ClassJudge<'_> {
    /// A disk or a network that nothing shows is the same with any class, so those are assumed.
    pub(super) fn ask<R>(
        fleet: &Fleet,
        context: &ClusterContext,
        vms: &[Vm],
        ask: impl FnOnce(&ClassJudge) -> R,
    ) -> R {
        let fleet = fleet.for_comparison();
        ask(&ClassJudge {
            judge: Judge::new(&fleet, vms),
            context,
            members: Cache::default(),
        })
    }

    pub(super) fn members_of(&self, class: &VirtualMachineClass) -> Arc<HostSet> {
        self.members.get(class.name(), || {
            let (membership, hosts) = (Membership::of(class), &self.judge.hosts);
            hosts.targets.filter(|id| membership.admits(hosts.node(id)))
        })
    }

    /// As [`Fleet::review_start`], for one of the judge's VMs with a changed definition.
    pub(super) fn review_start(
        &self,
        id: VmId,
        vm: &VirtualMachine,
        class: Option<&VirtualMachineClass>,
    ) -> Vec<Finding> {
        let starts = self.judge.starts_as(id, &self.context.vm(vm).demands);
        let confinement = class.and_then(|_| self.confinement(id, vm, &starts));
        let findings = self.why_no_start(&starts, class).into_iter();
        findings.chain(confinement).collect()
    }

    /// `None` if some node takes the VM. Otherwise the cause is told of a node of the class.
    pub(super) fn why_no_start(
        &self,
        starts: &Outlook,
        class: Option<&VirtualMachineClass>,
    ) -> Option<Finding> {
        let (lead, best) = match starts.answer() {
            Answer::Yes => return None,
            Answer::Unknown => ("it is unknown whether the VM can start", starts.possible()),
            Answer::No => ("the VM cannot start", starts.others()),
        };
        let of_class = class.map(|class| &best & &*self.members_of(class));
        let hosts = of_class.filter(|it| !it.is_empty()).unwrap_or(best);
        Some(self.nearest_refusal(starts, &hosts, &format!("{lead}: of the nodes")))
    }

    /// Why none of some hosts is known to take a VM, told of the one that comes nearest.
    fn nearest_refusal(&self, outlook: &Outlook, hosts: &HostSet, lead: &str) -> Finding {
        let Some((host, cause)) = outlook.nearest_refusal(hosts) else {
            let message = format!("{lead}, there is none");
            return Finding::new(Topic::Placement, message, "add a node");
        };
        let answer = match outlook.best_of(hosts) {
            Some(Answer::No) => "none takes it",
            _ => "none is known to take it",
        };
        let (host, why) = (&self.judge.hosts.host(host).name, cause.naming_up_to(3));
        let message = format!("{lead}, {answer}: on {host}, {why}");
        Finding::new(cause.topic, message, cause.remedy)
    }

    /// The warning for a VM that would start on more nodes without its preference.
    pub(super) fn confinement(
        &self,
        id: VmId,
        vm: &VirtualMachine,
        starts: &Outlook,
    ) -> Option<Finding> {
        let preference = vm.preference_name()?;
        let without = self.context.vm(&vm.without_preference());
        let wider = self.judge.starts_as(id, &without.demands).possible();
        let left = starts.possible();
        let (_, cause) = starts
            .nearest_refusal(&(&wider - &left))
            .filter(|_| left.len() < wider.len())?;
        let message = format!(
            "preference {preference} confines the VM to {} of the {} that its class gives it: elsewhere {}",
            left.len(),
            count(wider.len(), "node"),
            cause.naming_up_to(3),
        );
        let remedy = "use a class whose nodes all meet the preference, or another preference";
        Some(Finding::new(Topic::Placement, message, remedy))
    }

    /// What it does to a running instance if its demands become `placed`. `before` says whether it
    /// could move from a host until now.
    pub(super) fn effect_of(
        &self,
        id: VmId,
        placed: &Demands,
        before: impl Fn(HostId) -> Answer,
    ) -> PlacementEffect {
        let unknown = "it is unknown whether the running instance keeps a migration target";
        let Some(source) = self.judge.host_of(id) else {
            let node = self.judge.vm(id).host.as_deref().unwrap_or_default();
            let message =
                format!("{unknown}: its node {node} is not among the virtualization hosts");
            let finding = Finding::new(Topic::Evidence, message, "give that node too");
            return PlacementEffect::Unknown(finding);
        };
        let after = self.judge.moves_as(id, placed, source);
        let told = |lead| {
            let lead = format!("{lead}: of the other nodes");
            let allowed = after.others() & &self.judge.placed_on(placed);
            let hosts = if allowed.is_empty() {
                after.others()
            } else {
                allowed
            };
            self.nearest_refusal(&after, &hosts, &lead)
        };
        match after.answer() {
            Answer::Yes => PlacementEffect::KeepsTarget,
            Answer::Unknown if before(source) == Answer::Yes => {
                PlacementEffect::Unknown(told(unknown))
            }
            Answer::Unknown => PlacementEffect::NoWorse(told(unknown)),
            Answer::No if before(source) == Answer::No && self.may_stay(placed, source) => {
                PlacementEffect::NoWorse(told("the running instance still has no migration target"))
            }
            Answer::No => PlacementEffect::Strands(Finding {
                remedy: "stop the VM to change it".into(),
                ..told("this placement would leave the running instance with no migration target")
            }),
        }
    }

    fn may_stay(&self, placed: &Demands, host: HostId) -> bool {
        let own = placed.placement.target.iter();
        let mut own =
            own.filter(|rule| matches!(rule, NodeRule::Selector(..) | NodeRule::Affinity(_)));
        own.all(|rule| rule.is_met_by(self.judge.hosts.node(host)))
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
                template.node_selector = running.instance.spec.node_selector.clone();
            }
            template
        })
    });
    (!new.is_placed_like(&old)).then_some(new)
}
