//! Joins a cluster's VMs, instances and pods, so that each VM is read once.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;

use super::deckhouse::DeckhouseVm;
use super::wrappers::WrappedVm;
use super::{ClusterContext, VirtualMachine, VirtualMachineInstance};
use crate::k8s::{Interner, Launchers, Metadata, Pod};
use crate::vm::Vm;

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

/// A VM's running instance.
#[derive(Clone, Copy, Debug)]
pub struct Running<'d> {
    /// The instance.
    pub instance: &'d VirtualMachineInstance,
    /// Its launcher pod, which alone remembers the CPU of a `host-model` guest that has moved.
    pub pod: Option<&'d Pod>,
}

/// Which instance and which pod belong to a VM. Objects of one VM have one name.
pub(crate) struct Pairing<'d> {
    instances: HashMap<String, &'d VirtualMachineInstance>,
    launchers: Launchers<'d>,
}

impl<'d> Running<'d> {
    /// Finds the instance's launcher among `pods`.
    pub fn new(
        instance: &'d VirtualMachineInstance,
        pods: impl IntoIterator<Item = &'d Pod>,
    ) -> Self {
        let pod = instance.launcher(&Launchers::among(pods));
        Self { instance, pod }
    }
}

impl VirtualMachineInstance {
    fn launcher<'d>(&self, launchers: &Launchers<'d>) -> Option<&'d Pod> {
        launchers.of(&self.metadata.qualified_name(), self.node_name()?)
    }
}

impl<'d> Pairing<'d> {
    /// Of two instances with one name, one that is on a node counts.
    pub(crate) fn new(
        instances: impl IntoIterator<Item = &'d VirtualMachineInstance>,
        pods: impl IntoIterator<Item = &'d Pod>,
    ) -> Self {
        let mut by_name = HashMap::new();
        for instance in instances {
            let name = instance.metadata.qualified_name();
            let chosen = by_name.entry(name).or_insert(instance);
            *chosen = std::cmp::max_by_key(*chosen, instance, |it| it.node_name());
        }
        Self {
            instances: by_name,
            launchers: Launchers::among(pods),
        }
    }

    /// The VM's instance, if that is on a node.
    pub(crate) fn running(&self, vm: &VirtualMachine) -> Option<Running<'d>> {
        self.on_its_node(self.instances.get(&vm.metadata.qualified_name())?)
    }

    /// The instances that are on a node, sorted by name.
    pub(crate) fn all_running(&self) -> Vec<Running<'d>> {
        let sorted = self.instances.iter().sorted_by_key(|(name, _)| *name);
        sorted.filter_map(|(_, it)| self.on_its_node(it)).collect()
    }

    fn on_its_node(&self, instance: &'d VirtualMachineInstance) -> Option<Running<'d>> {
        let pod = instance.launcher(&self.launchers);
        instance.node_name().map(|_| Running { instance, pod })
    }
}

impl ClusterContext {
    /// The instances that run on a node, as VMs. Those that ask the same of a host are neighbours.
    pub fn running_vms<'d>(
        &self,
        instances: impl IntoIterator<Item: Borrow<VirtualMachineInstance>>,
        pods: impl IntoIterator<Item = &'d Pod>,
    ) -> Vec<Vm> {
        let (launchers, mut interner) = (Launchers::among(pods), Interner::default());
        let mut shapes = HashMap::new();
        let read = instances.into_iter().filter_map(|instance| {
            let instance = instance.borrow();
            instance.node_name()?;
            let mut vm = self.running_vm(instance, None, instance.launcher(&launchers));
            vm.intern(&mut interner);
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

fn by_name<T>(objects: &[T], metadata: fn(&T) -> &Metadata) -> HashMap<String, &T> {
    let named = |object| (metadata(object).qualified_name(), object);
    objects.iter().map(named).collect()
}

impl Objects<'_> {
    /// The VMs in no order. Like ones share their demands.
    pub(crate) fn read(&self) -> Vec<Vm> {
        let (context, pairing) = (self.context, Pairing::new(self.instances, self.pods));
        let mut owners = by_name(self.vms, |vm| &vm.metadata);
        let mut deckhouse = by_name(self.deckhouse_vms, |vm| &vm.metadata);
        let paired = Vec::from_iter(self.instances.iter().map(|instance| {
            let name = instance.metadata.qualified_name();
            match std::ptr::eq(pairing.instances[&name], instance) {
                true => (instance, owners.remove(&name), deckhouse.remove(&name)),
                false => (instance, None, None),
            }
        }));
        let running = paired.into_par_iter().map(|(instance, owner, outer)| {
            let pod = instance.launcher(&pairing.launchers);
            let vm = context.running_vm(instance, owner, pod);
            match outer {
                Some(outer) => outer.read(context, Some(vm)),
                None => vm,
            }
        });
        let is_alone = |vm: &&VirtualMachine| {
            let name = vm.metadata.qualified_name();
            owners.contains_key(&name) && !deckhouse.contains_key(&name)
        };
        let others = self
            .vms
            .par_iter()
            .filter(is_alone)
            .map(|vm| context.vm(vm));
        let of_deckhouse = deckhouse.par_iter().map(|(_, vm)| vm.read(context, None));
        let mut read = Vm::collect_shared(running.chain(others).chain(of_deckhouse));
        for vm in &mut read {
            vm.stopped |= self.has_all_instances && vm.host.is_none();
        }
        let wrapped = self.wrapped_vms.iter().map(|vm| vm.read(context, &read));
        read.extend(wrapped.collect_vec());
        read
    }
}
