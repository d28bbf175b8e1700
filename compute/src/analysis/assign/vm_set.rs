//! A cluster's VirtualMachines with their instances, for questions that change their definitions.

use std::hash::Hash;
use std::sync::Arc;

use indexmap::IndexMap;
use rayon::prelude::*;

use super::review::ClassJudge;
use crate::cpu::FeatureSet;
use crate::fleet::Fleet;
use crate::judge::{Judge, Outlook, VmId};
use crate::k8s::{Pod, Quantity};
use crate::platform::Definitions;
use crate::platform::kubevirt::{
    ClusterContext, CpuFeature, InstanceSpec, Pairing, Running, VirtualMachine,
    VirtualMachineInstance,
};
use crate::vm::{Demands, Vm};

/// Models do not list these, and guests get them all the same. The accelerator's other features,
/// such as `svm`, are off unless asked for, so a guest can lose those.
const GIVEN_TO_ALL: [&str; 4] = ["hypervisor", "topoext", "vme", "x2apic"];

/// KubeVirt VMs, each with its running instance, and the cluster objects that complete them.
#[derive(Clone, Debug)]
pub struct VmSet<'v> {
    pub(super) context: &'v ClusterContext,
    pub(super) members: Vec<Member<'v>>,
    /// The instances of no member. Like the pods, they can keep a member off a node.
    neighbours: Vec<Running<'v>>,
    pods: Vec<&'v Pod>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Member<'v> {
    /// Its place in its set, and its number for the set's judge.
    pub(super) id: VmId,
    pub(super) vm: &'v VirtualMachine,
    pub(super) running: Option<Running<'v>>,
}

/// All that a class and the judge read of a definition. VMs that agree in it get the same answers.
#[derive(PartialEq, Eq, Hash)]
struct DefinitionKey<'v> {
    class_fields: String,
    demands: Arc<Demands>,
    names: [Option<&'v str>; 2],
    /// The instancetype's model and whether it has a node selector.
    instancetype: Option<(Option<&'v str>, bool)>,
    expanded: Option<CpuAndSize>,
    template: CpuAndSize,
    is_halted: bool,
}

#[derive(PartialEq, Eq, Hash)]
struct CpuAndSize {
    model: Option<String>,
    features: Vec<CpuFeature>,
    cpus: [u32; 2],
    amounts: [Option<Quantity>; 3],
    dedicated: Option<bool>,
}

impl Definitions {
    /// KubeVirt's VirtualMachines with their instances, for classes and for levelling.
    pub fn kubevirt_vms(&self) -> VmSet<'_> {
        VmSet::new(&self.context, &self.vms, &self.instances, &self.pods)
    }
}

impl<'v> VmSet<'v> {
    /// Pairs each VM with its instance and its launcher pod.
    pub fn new(
        context: &'v ClusterContext,
        vms: impl IntoIterator<Item = &'v VirtualMachine>,
        instances: impl IntoIterator<Item = &'v VirtualMachineInstance>,
        pods: impl IntoIterator<Item = &'v Pod>,
    ) -> Self {
        let pods = Vec::from_iter(pods);
        let pairing = Pairing::new(instances, pods.iter().copied());
        let member = |(id, vm)| Member {
            id: VmId(id),
            vm,
            running: pairing.running(vm),
        };
        let members = Vec::from_iter(vms.into_iter().enumerate().map(member));
        let address = |running: &Running| std::ptr::from_ref(running.instance);
        let own =
            foldhash::HashSet::from_iter(members.iter().flat_map(|it| &it.running).map(address));
        let mut neighbours = pairing.all_running();
        neighbours.retain(|running| !own.contains(&address(running)));
        Self {
            context,
            members,
            neighbours,
            pods,
        }
    }

    /// Asks a judge that knows each member as it runs, or else as it is defined.
    pub(super) fn judged<R>(&self, fleet: &Fleet, ask: impl FnOnce(&ClassJudge) -> R) -> R {
        let context = self.context;
        let as_it_runs = |it: &Running| context.running_vm(it.instance, None, it.pod);
        let members = self.members.par_iter().map(|member| match &member.running {
            Some(running) => as_it_runs(running),
            None => context.vm(member.vm),
        });
        let vms = Vm::collect_shared(members.chain(self.neighbours.par_iter().map(as_it_runs)));
        let fleet = fleet
            .clone()
            .with_pods(self.pods.iter().copied())
            .with_policies(&context.policies);
        ClassJudge::ask(&fleet, context, &vms, ask)
    }

    /// The places of the VMs, gathered by their definitions and in order.
    pub(super) fn alike(&self) -> Vec<Vec<usize>> {
        // The keys are large, so only a batch of them exists at a time.
        const BATCH: usize = 1024;
        let mut alike = IndexMap::<_, Vec<usize>>::new();
        for batch in self.members.chunks(BATCH) {
            let keys: Vec<_> = batch.par_iter().map(|member| self.key(member.vm)).collect();
            for (key, member) in keys.into_iter().zip(batch) {
                alike.entry(key).or_default().push(member.id.0);
            }
        }
        alike.into_values().collect()
    }

    fn key(&self, vm: &'v VirtualMachine) -> DefinitionKey<'v> {
        let context = self.context;
        let instancetype = context.instancetype_of(vm).ok().flatten();
        DefinitionKey {
            class_fields: vm.class_fields().to_string(),
            demands: context.vm(vm).demands,
            names: [vm.instancetype_name(), vm.preference_name()],
            instancetype: instancetype.map(|found| (found.model(), found.has_node_selector())),
            expanded: context.expand(vm).ok().as_ref().map(CpuAndSize::of),
            template: CpuAndSize::of(vm.template()),
            is_halted: vm.is_halted(),
        }
    }
}

impl CpuAndSize {
    fn of(spec: &InstanceSpec) -> Self {
        Self {
            model: spec.cpu_model().map(str::to_owned),
            features: spec.cpu_features().to_vec(),
            cpus: [spec.cores(), spec.cpus_per_socket()],
            amounts: [spec.memory(), spec.cpu_request(), spec.cpu_limit()],
            dedicated: spec.dedicated_cores(),
        }
    }
}

impl<'v> Member<'v> {
    /// Equal for VMs of one definition that get the same verdicts: they run with the same CPU and
    /// demands on hosts of one kind, or do not run and have no rule about other pods.
    pub(super) fn how_it_runs(&self, judge: &Judge) -> impl Eq + Hash + use<> {
        let how = |running: Running| {
            let demands = &judge.vm(self.id).demands;
            let kind = judge
                .host_of(self.id)
                .map(|it| judge.like_sources(demands).class_of(it));
            let cpu = CpuAndSize::of(&running.instance.spec);
            (Arc::as_ptr(demands).addr(), cpu, kind)
        };
        self.running
            .map(how)
            .ok_or_else(|| judge.has_pod_rules(self.id).then_some(self.id))
    }

    /// The features that the guest could lose: those that its instance runs with, or for a stopped
    /// VM those that it gets wherever it starts.
    pub(super) fn present_features(&self, judge: &Judge) -> Option<FeatureSet> {
        let sources = match self.running {
            Some(_) => judge.host_of(self.id).into_iter().collect(),
            None => judge.starts(self.id).possible(),
        };
        let features = judge.guest_features(judge.vm(self.id).live_demands(), &sources);
        Some(features? - &FeatureSet::from_iter(GIVEN_TO_ALL))
    }

    /// What the guest is sure to get at its next start. Where that depends on the host, it is one
    /// like its own if the VM may start there, and otherwise the poorest that it could start on.
    pub(super) fn next_features(
        &self,
        judge: &Judge,
        demands: &Demands,
        starts: &Outlook,
    ) -> Option<FeatureSet> {
        let possible = starts.possible();
        let like_own = judge
            .host_of(self.id)
            .map(|own| judge.like_cpu(own) & &possible);
        let hosts = like_own.filter(|it| !it.is_empty()).unwrap_or(possible);
        judge.guest_features(demands, &hosts)
    }
}
