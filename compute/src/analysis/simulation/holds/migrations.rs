//! Migrations that have not ended. KubeVirt refuses a second one of the same VM.

use super::super::unseen::Unseen;
use super::{DrainScope, held};
use crate::k8s::Pod;
use crate::vm::{Finding, Remedy, Topic, Vm};

/// The sign that a VM's migration has not ended. `second_pod` is a launcher pod beside its own.
pub(super) fn unfinished(vm: &Vm, second_pod: Option<&Pod>) -> Option<Finding> {
    let why = match &vm.migrating_to {
        Some(target) => format!("it is migrating to {target} now"),
        None if vm.awaits_migration => "a migration of it is queued, or has not ended".to_owned(),
        None if second_pod.is_some() => "it has a second pod, so it is migrating now".to_owned(),
        None => return None,
    };
    Some(Finding::new(Topic::Evidence, why, Remedy::AWAIT_MIGRATION))
}

/// The VMs that are on their way to a drained host.
pub(super) fn arriving<'a>(scope: &DrainScope<'a>) -> impl Iterator<Item = Unseen<'a>> {
    scope.vms.iter().filter_map(|&(vm, _)| {
        let target = vm.migrating_to.as_deref()?;
        let mut drained = scope.drained.iter();
        let host = drained.find(|host| scope.name(*host) == target)?;
        Some(held(&vm.name, host, unfinished(vm, None)?))
    })
}
