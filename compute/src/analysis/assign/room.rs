//! Whether the nodes of a class have room for a VM of some size, beside their pods.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use crate::class::sizing::{Size, state_no_fraction};
use crate::class::status::Membership;
use crate::class::{CoreFraction, Percent, Phase, SizingPolicy, VirtualMachineClass};
use crate::fleet::Fleet;
use crate::host::Host;
use crate::judge::{Judge, VmId};
use crate::k8s::node::Node;
use crate::k8s::{Quantity, Resource};
use crate::platform::kubevirt::{Additions, ClassCpu, ClusterContext, Refusal, read_vm};
use crate::vm::{Answer, Finding, Topic, Verdict, Vm};

/// One node's answer to a size.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeRoom {
    /// The node's name.
    pub name: String,
    /// Whether the answer is yes.
    pub fits: bool,
    /// Whether the VM could start there now.
    pub answer: Answer,
    /// The CPU that no pod requests.
    pub free_cpu: Quantity,
    /// The memory that no pod requests.
    pub free_memory: Quantity,
    /// Why the answer is not yes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
    /// What to do about the obstacle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
    /// Why a VM that fits would run badly there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

impl Fleet<'_> {
    /// The size with the fraction that a VM gets on these nodes. Where neither states one,
    /// Deckhouse requests whole cores, unlike our webhook.
    pub fn defaulted_size(&self, size: Size, policies: &[SizingPolicy]) -> Size {
        let mut nodes = self.hosts().filter_map(|host| host.node.as_ref());
        let is_whole =
            state_no_fraction(policies, size.cores) && nodes.any(|it| it.has_deckhouse_labels());
        let whole = is_whole.then_some(CoreFraction::Fixed(Percent::FULL));
        let size = Size {
            core_fraction: size.core_fraction.or(whole),
            ..size
        };
        size.defaulted(policies)
    }

    /// Says for each node of a class, which must have its status, whether a VM of this size could
    /// start there beside the `running` VMs and the [fleet's pods](Self::with_pods).
    pub fn room(
        &self,
        context: &ClusterContext,
        class: &VirtualMachineClass,
        size: Size,
        running: &[Vm],
    ) -> Result<Vec<NodeRoom>, Refusal> {
        let (membership, vm) = (
            Membership::of(class),
            self.sized_vm(context, Some(class), size)?,
        );
        let is_member = |host: &Host| membership.admits(&Node::of_host(host));
        let judge = Judge::new(self, [&vm].into_iter().chain(running));
        let (outlook, ledger) = judge.starts_now(VmId::FIRST);
        let index = &judge.hosts;
        let members = index.targets.filter(|id| is_member(index.host(id)));
        let mut rooms = Vec::new();
        for (hosts, verdict) in outlook.verdicts(&members) {
            rooms.extend(hosts.iter().map(|id| {
                let free = [Resource::Cpu, Resource::Memory]
                    .map(|it| Some(ledger.room.amounts(id, it)?.1));
                NodeRoom::of(index.host(id), &vm, verdict.clone(), free)
            }));
        }
        rooms.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(rooms)
    }

    /// A KubeVirt VM that asks for all that its launcher pod would, with KubeVirt's memory overhead.
    pub(in crate::analysis) fn sized_vm(
        &self,
        context: &ClusterContext,
        class: Option<&VirtualMachineClass>,
        size: Size,
    ) -> Result<Vm, Refusal> {
        let membership = class.map(Membership::of);
        let is_member = |host: &&Host| {
            membership
                .as_ref()
                .is_none_or(|it| it.admits(&Node::of_host(host)))
        };
        let is_mixed = !self.hosts().map(|it| &it.arch).all_equal();
        let mut arches = self
            .hosts()
            .filter(|it| !is_mixed || is_member(it))
            .map(|it| &it.arch);
        let arch = arches.all_equal_value().ok();
        let cpu = json!({"sockets": size.cores, "dedicatedCpuPlacement": size.dedicated_cores});
        let request = size
            .cpu_request()
            .filter(|_| size.dedicated_cores != Some(true));
        let own = read_vm(&json!({"metadata": {}, "spec": {"template": {"spec": {
            // Nodes of several architectures are tried with the cluster's default.
            "architecture": arch.map(|a| a.kubernetes_name()),
            "domain": {
                "cpu": cpu,
                "memory": {"guest": size.memory},
                "resources": {"requests": {"cpu": request}},
            },
        }}}}))?;
        let Some(class) = class else {
            return Ok(context.vm(&own));
        };
        let spec = class.spec().map_err(|cause| Refusal(cause.to_string()))?;
        let mut additions = Additions::new(&own, class.name(), context);
        additions.add_placement(spec);
        match ClassCpu::of(class, spec, self.catalog()) {
            Ok(cpu) => additions.add_cpu(cpu),
            Err(problem) => additions.conflicts.push(problem),
        }
        let phase = class.status.as_ref().map_or(Phase::Pending, |it| it.phase);
        let unready = (phase != Phase::Ready).then(|| {
            let remedy = "see its conditions with `hostcap class`";
            Finding::new(Topic::Definition, format!("the class is {phase}"), remedy)
        });
        let mut vm = context.vm(&own.edited(|json| additions.applied.add_to(json))?);
        for problem in unready.into_iter().chain(additions.conflicts) {
            vm.demands_mut().remarks.block(problem);
        }
        Ok(vm)
    }
}

impl NodeRoom {
    fn of(host: &Host, vm: &Vm, mut verdict: Verdict, [cpu, memory]: [Option<u64>; 2]) -> Self {
        if cpu.is_none() || memory.is_none() {
            let remedy = vm.demands.guest.platform.gather_evidence;
            let finding = Finding::new(Topic::Capacity, "size unknown", remedy);
            verdict.undecided.insert(0, finding);
            verdict.answer = verdict.answer.max(Answer::Unknown);
        }
        let blockers = verdict.blockers.iter();
        let blocker = blockers.min_by_key(|it| it.topic == Topic::Capacity);
        let obstacle = blocker.or(verdict.undecided.first());
        let mut warnings = verdict.warnings.iter().filter(|_| verdict.is_yes());
        Self {
            warning: warnings
                .find(|it| it.topic == Topic::Capacity)
                .map(Finding::to_string),
            name: host.name.clone(),
            fits: verdict.is_yes(),
            answer: verdict.answer,
            free_cpu: Quantity::from_millis(cpu.unwrap_or(0)),
            free_memory: Quantity::from_bytes(memory.unwrap_or(0)),
            obstacle: obstacle.map(|finding| finding.naming_up_to(3)),
            remedy: obstacle.map(|finding| finding.remedy.to_string()),
        }
    }
}
