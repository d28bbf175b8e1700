//! Whether the nodes of a class have room for a VM of some size, beside their pods.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::Refusal;
use super::additions::{Additions, ClassCpu};
use super::manifest::read_vm;
use crate::class::sizing::{Size, state_no_fraction};
use crate::class::status::Membership;
use crate::class::{CoreFraction, Percent, Phase, SizingPolicy, VirtualMachineClass};
use crate::fit::{Judge, capacity};
use crate::fleet::Fleet;
use crate::host::Host;
use crate::k8s::{Pod, Quantity, Resource, Resources};
use crate::platform::kubevirt::ClusterContext;
use crate::vm::{Answer, Demands, Finding, Topic, Verdict};

/// One node's answer to a size.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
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
}

impl Fleet<'_> {
    /// The size with the fraction that a VM gets on these nodes. Where neither states one,
    /// Deckhouse requests whole cores, unlike our webhook.
    pub fn defaulted_size(&self, size: Size, policies: &[SizingPolicy]) -> Size {
        let is_whole = state_no_fraction(policies, size.cores)
            && self
                .hosts()
                .any(|host| self.node(host).has_deckhouse_labels());
        let whole = is_whole.then_some(CoreFraction::Fixed(Percent::FULL));
        let size = Size {
            core_fraction: size.core_fraction.or(whole),
            ..size
        };
        size.defaulted(policies)
    }

    /// Says for each node of a class, which must have its status, whether a VM of this size could
    /// start there beside the [fleet's pods](Self::with_pods). The VM asks for all that its
    /// launcher pod would, with KubeVirt's memory overhead.
    pub fn room(
        &self,
        context: &ClusterContext,
        class: &VirtualMachineClass,
        size: Size,
    ) -> Result<Vec<NodeRoom>, Refusal> {
        let spec = class.spec().map_err(|cause| Refusal(cause.to_string()))?;
        let membership = Membership::of(class);
        let is_member = |host: &Host| membership.admits(&self.node(host));
        let mut arches: Vec<_> = self
            .hosts()
            .filter(|h| is_member(h))
            .map(|h| &h.arch)
            .collect();
        arches.dedup();
        let cpu = json!({"sockets": size.cores, "dedicatedCpuPlacement": size.dedicated_cores});
        let request = size
            .cpu_request()
            .filter(|_| size.dedicated_cores != Some(true));
        let own = read_vm(&json!({"metadata": {}, "spec": {"template": {"spec": {
            // A class of several architectures is tried with the cluster's default.
            "architecture": arches.first().filter(|_| arches.len() == 1).map(|a| a.kubernetes_name()),
            "domain": {
                "cpu": cpu,
                "memory": {"guest": size.memory},
                "resources": {"requests": {"cpu": request}},
            },
        }}}}))?;
        let mut additions = Additions::new(&own, class.name(), context);
        additions.add_placement(spec);
        match ClassCpu::of(class, spec, self.catalog()) {
            Ok(cpu) => additions.add_cpu(cpu),
            Err(problem) => additions.conflicts.push(problem),
        }
        let phase = class
            .status
            .as_ref()
            .map_or(Phase::Pending, |status| status.phase);
        let unready = (phase != Phase::Ready).then(|| {
            let remedy = "see its conditions with `hostcap class`";
            Finding::new(Topic::Definition, format!("the class is {phase}"), remedy)
        });
        let mut vm = context.vm(&own.edited(|json| additions.applied.add_to(json))?);
        for problem in unready.into_iter().chain(additions.conflicts) {
            vm.demands_mut().remarks.block(problem);
        }
        Ok(self.rooms(&vm.demands, self.pods().iter().copied(), is_member))
    }

    /// The judge's verdict on each wanted host, with what `pods` request taken off. Sorted by name.
    pub(crate) fn rooms<'p>(
        &self,
        demands: &Demands,
        pods: impl IntoIterator<Item = &'p Pod>,
        is_wanted: impl Fn(&Host) -> bool,
    ) -> Vec<NodeRoom> {
        let mut taken = HashMap::<_, Resources>::new();
        for pod in pods {
            taken
                .entry(pod.node.as_deref())
                .or_default()
                .add_all(&pod.requests);
        }
        let (judge, none, mut rooms) =
            (Judge::new(self, demands), Resources::default(), Vec::new());
        for cell in judge.cells() {
            for host in cell.hosts.hosts().iter().filter(|host| is_wanted(host)) {
                let taken = taken.get(&Some(&*host.name)).unwrap_or(&none);
                rooms.push(NodeRoom::of(host, demands, &cell.start, taken));
            }
        }
        rooms.sort_by(|a, b| a.name.cmp(&b.name));
        rooms
    }
}

impl NodeRoom {
    fn of(host: &Host, demands: &Demands, if_empty: &Verdict, taken: &Resources) -> Self {
        let free = |resource| Some(capacity(host, resource)?.saturating_sub(taken.get(resource)));
        let mut requests = demands.requests.iter();
        let short = requests.find(|(resource, amount)| free(resource).is_some_and(|f| f < *amount));
        let shortage = short.map(|(resource, amount)| {
            let message = match resource {
                Resource::Cpu => "too little CPU".to_owned(),
                Resource::Memory => "too little memory".to_owned(),
                other => format!("no room for {}", other.describe(amount)),
            };
            let remedy = if capacity(host, resource).is_some_and(|all| all < amount) {
                "make the VM smaller, or add a node that has enough when it is empty".to_owned()
            } else {
                format!(
                    "free {} there, or make the VM smaller",
                    resource.describe(amount)
                )
            };
            Finding::new(Topic::Capacity, message, remedy)
        });
        let [cpu, memory] = [&Resource::Cpu, &Resource::Memory].map(free);
        let unknown_size = (cpu.is_none() || memory.is_none()).then(|| {
            Finding::new(
                Topic::Capacity,
                "size unknown",
                demands.platform.gather_evidence,
            )
        });
        let blockers = &if_empty.blockers;
        let blocker = blockers
            .iter()
            .find(|finding| finding.topic != Topic::Capacity);
        let (answer, obstacle) = match blocker.or(shortage.as_ref()).or(blockers.first()) {
            Some(finding) => (Answer::No, Some(finding)),
            None => match unknown_size.as_ref().or(if_empty.undecided.first()) {
                Some(finding) => (Answer::Unknown, Some(finding)),
                None => (Answer::Yes, None),
            },
        };
        Self {
            name: host.name.clone(),
            fits: answer == Answer::Yes,
            answer,
            free_cpu: Quantity::from_millis(i64::try_from(cpu.unwrap_or(0)).unwrap_or(i64::MAX)),
            free_memory: Quantity::from_bytes(memory.unwrap_or(0)),
            obstacle: obstacle.map(|finding| finding.naming_up_to(3)),
            remedy: obstacle.map(|finding| finding.remedy.to_string()),
        }
    }
}
