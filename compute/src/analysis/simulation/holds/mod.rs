//! What a cluster holds against a drain, although the VMs have targets: migrations that have not
//! ended, quotas, disruption budgets, and disks that a drained host serves. Each makes the drain unknown.

mod budgets;
mod migrations;
mod quotas;
pub(crate) mod servers;

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::unseen::Unseen;
use super::{DrainScope, Simulation, WavePlan};
use crate::fleet::{Assumed, Fleet};
use crate::judge::{HostId, VmId};
use crate::k8s::Pod;
use crate::vm::{Finding, Topic, Vm};

/// The launcher pods that have not ended and are not being deleted, by their instance's name.
struct Launchers<'a>(HashMap<&'a str, Vec<&'a Pod>>);

impl<'a> Launchers<'a> {
    fn of(fleet: &Fleet<'a>) -> Self {
        let mut by_instance = HashMap::<_, Vec<_>>::default();
        for &pod in fleet.pods().iter().filter(|pod| !pod.is_terminating) {
            if let Some(launcher) = pod.launcher.as_ref().filter(|it| !it.has_ended) {
                let pods = by_instance.entry(&*launcher.instance).or_default();
                pods.push(pod);
            }
        }
        Self(by_instance)
    }

    /// Any pod of a VM beside the one that it runs in.
    fn second_of(&self, vm: &Vm, host: &str) -> Option<&'a Pod> {
        let pods = self.0.get(&*vm.name)?;
        let own = pods.iter().position(|it| it.node.as_deref() == Some(host));
        (0..pods.len())
            .find(|at| Some(*at) != own)
            .map(|at| pods[at])
    }
}

/// What holds up the drained hosts. Those that are closed in the `simulation` go down together.
pub(crate) fn find<'a>(
    fleet: &Fleet<'a>,
    scope: &DrainScope<'a>,
    simulation: &Simulation,
) -> Vec<Unseen<'a>> {
    let is_drained = |vm: &VmId| {
        scope.vms[*vm]
            .1
            .is_some_and(|it| scope.drained.contains(it))
    };
    let leaving = || scope.vms.keys().filter(is_drained);
    let mut found = of_vms(fleet, scope, leaving());
    // A host that is not closed is asked about alone.
    let movers = leaving()
        .filter(|vm| simulation.is_movable(*vm))
        .filter_map(|vm| {
            let (vm, host) = (scope.vms[vm].0, scope.vms[vm].1?);
            Some((
                vm,
                host,
                if simulation.closed.contains(host) {
                    usize::MAX
                } else {
                    host.0
                },
            ))
        });
    found.extend(quotas::used_up(Vec::from_iter(movers).into_iter()));
    found.extend(migrations::arriving(scope));
    found.extend(servers::going_down(scope, &simulation.routes.judge));
    let wave_of = |host| simulation.closed.contains(host).then_some(1);
    found.extend(budgets::refusing(fleet, scope, wave_of));
    found
}

/// What only a plan shows: the holds on the VMs that it moves aside, and on hosts that share a wave.
/// The simulation must be as it was found.
pub(crate) fn in_plan<'a>(
    fleet: &Fleet<'a>,
    scope: &DrainScope<'a>,
    simulation: &Simulation,
    plans: &[WavePlan],
    wave_of: impl Fn(HostId) -> Option<usize>,
) -> Vec<Unseen<'a>> {
    let moves = plans.iter().flat_map(|plan| &plan.moves);
    let moved = moves.map(|(vm, _)| *vm);
    let moved = BTreeSet::from_iter(moved);
    let aside = moved
        .iter()
        .copied()
        .filter(|vm| !scope.drained.contains(simulation.host_of(*vm)));
    let mut found = of_vms(fleet, scope, aside);
    found.extend(quotas::used_up(
        moved
            .iter()
            .map(|vm| (scope.vms[*vm].0, simulation.host_of(*vm), 0)),
    ));
    found.extend(budgets::refusing(fleet, scope, wave_of));
    found
}

/// What keeps these VMs, given by their numbers, from leaving the hosts that they were found on.
fn of_vms<'a>(
    fleet: &Fleet<'a>,
    scope: &DrainScope<'a>,
    vms: impl Iterator<Item = VmId>,
) -> Vec<Unseen<'a>> {
    let launchers = Launchers::of(fleet);
    let held = vms.filter_map(|at| {
        let (vm, host) = (scope.vms[at].0, scope.vms[at].1?);
        let finding = migrations::unfinished(vm, launchers.second_of(vm, scope.name(host)))?;
        Some(held(&vm.name, host, finding))
    });
    held.collect()
}

fn held(subject: &str, host: HostId, finding: Finding) -> Unseen<'_> {
    Unseen {
        vm: subject,
        host: Some(host),
        finding,
        is_unplaced_vm: false,
    }
}

/// Names the kinds of object that files given by hand do not show.
pub(crate) fn not_checked(fleet: &Fleet, scope: &DrainScope) -> Option<Finding> {
    let policies = fleet.policies();
    let is_kubernetes = scope.vms.iter().any(|(vm, _)| vm.pod_eviction().is_some());
    if !is_kubernetes || policies.are_of_cluster || fleet.assumes(Assumed::Cluster) {
        return None;
    }
    let kinds = [
        (!policies.namespaces.is_empty(), "Namespaces", "namespaces"),
        (!policies.quotas.is_empty(), "ResourceQuotas", "quota"),
        (
            !policies.limit_ranges.is_empty(),
            "LimitRanges",
            "limitranges",
        ),
        (policies.storage.has_csi_nodes, "CSINodes", "csinodes"),
        (policies.has_budgets, "PodDisruptionBudgets", "pdb"),
        (policies.has_migrations, "queued migrations", "vmim"),
    ];
    let missing = kinds.into_iter().filter(|(is_given, ..)| !is_given);
    let (names, resources): (Vec<_>, Vec<_>) = missing.map(|(_, name, it)| (name, it)).unzip();
    (!names.is_empty()).then(|| {
        Finding::new(
            Topic::Evidence,
            format!("the cluster's {}: none was given", names.join(", ")),
            format!(
                "add the output of `kubectl get {} -A -o json` to the VMs' files, or use --cluster",
                resources.join(",")
            ),
        )
    })
}
