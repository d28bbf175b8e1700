//! Joins a cluster's VMs, instances and pods, so that each VM is read once.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::sync::Arc;

use super::deckhouse::DeckhouseVm;
use super::wrappers::WrappedVm;
use super::{ClusterContext, VirtualMachine, VirtualMachineInstance};
use crate::k8s::Pod;
use crate::vm::{DemandsInterner, Vm};

/// Every object that defines one of KubeVirt's VMs, or completes one.
pub(crate) struct Objects<'d> {
    pub(crate) context: &'d ClusterContext,
    pub(crate) vms: &'d [VirtualMachine],
    pub(crate) instances: &'d [VirtualMachineInstance],
    pub(crate) pods: &'d [Pod],
    pub(crate) deckhouse_vms: &'d [DeckhouseVm],
    pub(crate) wrapped_vms: &'d [WrappedVm],
    /// A VM that has no node among these does not run.
    pub(crate) has_all_instances: bool,
}

/// The pods that run VMs, by their instance's name and their node.
struct Launchers<'d>(HashMap<(&'d str, &'d str), &'d Pod>);

impl<'d> Launchers<'d> {
    fn among(pods: impl IntoIterator<Item = &'d Pod>) -> Self {
        let keyed = |pod: &'d Pod| {
            let instance = pod.launcher.as_ref()?.instance.as_str();
            Some(((instance, pod.node.as_deref()?), pod))
        };
        Self(pods.into_iter().filter_map(keyed).collect())
    }

    fn of(&self, instance: &VirtualMachineInstance) -> Option<&'d Pod> {
        let name = instance.metadata.qualified_name();
        self.0.get(&(name.as_str(), instance.node_name()?)).copied()
    }
}

impl ClusterContext {
    /// The instances that run on a node, as VMs. Those that ask the same of a host are neighbours.
    pub fn running_vms<'d>(
        &self,
        instances: impl IntoIterator<Item: Borrow<VirtualMachineInstance>>,
        pods: impl IntoIterator<Item = &'d Pod>,
    ) -> Vec<Vm> {
        let (launchers, mut interner) = (Launchers::among(pods), DemandsInterner::default());
        let mut shapes = HashMap::new();
        let read = instances.into_iter().filter_map(|instance| {
            let instance = instance.borrow();
            instance.node_name()?;
            let mut vm = self.running_vm(instance, None, launchers.of(instance));
            interner.intern(&mut vm);
            Some(vm)
        });
        let mut vms: Vec<_> = read.collect();
        for vm in &vms {
            let next = shapes.len();
            shapes.entry(Arc::as_ptr(&vm.demands)).or_insert(next);
        }
        vms.sort_by_key(|vm| shapes.get(&Arc::as_ptr(&vm.demands)).copied());
        vms
    }
}

impl Objects<'_> {
    /// The VMs in no order. Like ones share their demands.
    pub(crate) fn read(&self) -> Vec<Vm> {
        let launchers = Launchers::among(self.pods);
        let mut owners: HashMap<_, _> = self
            .vms
            .iter()
            .map(|vm| (vm.metadata.qualified_name(), vm))
            .collect();
        let deckhouse = self
            .deckhouse_vms
            .iter()
            .map(|vm| (vm.metadata.qualified_name(), vm));
        let mut deckhouse: HashMap<_, _> = deckhouse.collect();
        let mut interner = DemandsInterner::default();
        let mut read = Vec::new();
        let mut add = |mut vm: Vm| {
            vm.stopped |= self.has_all_instances && vm.host.is_none();
            interner.intern(&mut vm);
            read.push(vm);
        };
        for instance in self.instances {
            let name = instance.metadata.qualified_name();
            let pod = launchers.of(instance);
            let vm = self.context.running_vm(instance, owners.remove(&name), pod);
            match deckhouse.remove(&name) {
                Some(outer) => add(outer.read(self.context, Some(vm))),
                None => add(vm),
            }
        }
        for vm in self.vms {
            let name = vm.metadata.qualified_name();
            if owners.contains_key(&name) && !deckhouse.contains_key(&name) {
                add(self.context.vm(vm));
            }
        }
        for vm in deckhouse.into_values() {
            add(vm.read(self.context, None));
        }
        let wrapped = self
            .wrapped_vms
            .iter()
            .map(|vm| vm.read(self.context, &read));
        let wrapped: Vec<_> = wrapped.collect();
        read.extend(wrapped);
        read
    }
}
