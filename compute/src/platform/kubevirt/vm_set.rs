//! A cluster's VirtualMachines with their instances, for questions that change their definitions.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use rayon::prelude::*;

use super::pairing::{Pairing, Running};
use super::spec::CpuFeature;
use super::{ClusterContext, InstanceSpec, VirtualMachine, VirtualMachineInstance};
use crate::cpu::FeatureSet;
use crate::fit::Outlook;
use crate::fleet::{Fleet, signature};
use crate::host::Host;
use crate::k8s::{Pod, Quantity};
use crate::vm::{Answer, Demands, Vm};

/// Models do not list these, and guests get them all the same. The accelerator's other features,
/// such as `svm`, are off unless asked for, so a guest can lose those.
const GIVEN_TO_ALL: [&str; 4] = ["hypervisor", "topoext", "vme", "x2apic"];

/// KubeVirt VMs, each with its running instance, and the cluster objects that complete them.
#[derive(Clone, Debug)]
pub struct VmSet<'v> {
    pub(super) context: &'v ClusterContext,
    pub(super) members: Vec<Member<'v>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Member<'v> {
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

impl<'v> VmSet<'v> {
    /// Pairs each VM with its instance and its launcher pod. Other instances and pods are ignored.
    pub fn new(
        context: &'v ClusterContext,
        vms: impl IntoIterator<Item = &'v VirtualMachine>,
        instances: impl IntoIterator<Item = &'v VirtualMachineInstance>,
        pods: impl IntoIterator<Item = &'v Pod>,
    ) -> Self {
        let pairing = Pairing::new(instances, pods);
        let member = |vm| Member {
            vm,
            running: pairing.running(vm),
        };
        Self {
            context,
            members: vms.into_iter().map(member).collect(),
        }
    }

    /// The places of the VMs, gathered by their definitions and in order.
    pub(super) fn alike(&self) -> Vec<Vec<usize>> {
        // The keys are large, so only a batch of them exists at a time.
        const BATCH: usize = 1024;
        let (mut known, mut alike) = (HashMap::new(), Vec::<Vec<usize>>::new());
        let mut places = 0..;
        for batch in self.members.chunks(BATCH) {
            let keys: Vec<_> = batch.par_iter().map(|member| self.key(member.vm)).collect();
            for (key, place) in keys.into_iter().zip(&mut places) {
                let at = *known.entry(key).or_insert_with(|| {
                    alike.push(Vec::new());
                    alike.len() - 1
                });
                alike[at].push(place);
            }
        }
        alike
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
    pub(super) fn node_name(&self) -> Option<&'v str> {
        self.running?.instance.node_name()
    }

    /// Equal for instances that run with the same CPU and demands, on hosts of one kind.
    pub(super) fn how_it_runs(
        &self,
        context: &ClusterContext,
        source_kinds: &HashMap<&str, usize>,
    ) -> impl Eq + Hash + use<> {
        self.running.map(|Running { instance, pod }| {
            let kind = instance.node_name().and_then(|name| source_kinds.get(name));
            let demands = context.running_vm(instance, None, pod).demands;
            (demands, CpuAndSize::of(&instance.spec), kind.copied())
        })
    }
}

impl<'a> Fleet<'a> {
    /// A number for each host, equal among those on which like VMs run with the same CPU.
    pub(super) fn source_kinds(&self) -> HashMap<&'a str, usize> {
        let parts = self
            .groups()
            .iter()
            .flat_map(|group| group.split_with_keys(signature));
        let mut kinds = HashMap::new();
        for (kind, (_, part)) in parts.enumerate() {
            kinds.extend(part.names().map(|name| (name, kind)));
        }
        kinds
    }

    /// The features that a guest could lose: those that its instance runs with, or for a stopped VM
    /// those that it gets wherever `defined` starts.
    pub(super) fn present_features(
        &self,
        context: &ClusterContext,
        member: Member,
        defined: &Vm,
        starts: &Outlook,
    ) -> Option<FeatureSet> {
        let features = match member.running {
            Some(Running { instance, pod }) => {
                let source = instance.node_name().and_then(|name| self.find(name));
                self.guest_features(&context.running_vm(instance, None, pod), source)
            }
            None => self.next_features(defined, starts, None),
        };
        Some(features? - &FeatureSet::from_iter(GIVEN_TO_ALL))
    }

    /// What the guest is sure to get at its next start. Where that depends on the host, it is one
    /// like `source` if the VM may start there, and otherwise the poorest that it could start on.
    pub(super) fn next_features(
        &self,
        vm: &Vm,
        starts: &Outlook,
        source: Option<&Host>,
    ) -> Option<FeatureSet> {
        let hosts = || starts.hosts(Answer::Unknown);
        let is_like = |a: &Host, b: &Host| {
            a.offer().map(|offer| offer.features) == b.offer().map(|offer| offer.features)
        };
        match source.filter(|source| hosts().any(|host| is_like(host, source))) {
            Some(source) => self.guest_features(vm, [source]),
            None => self.guest_features(vm, hosts()),
        }
    }
}
