//! How far the CPUs that VMs are defined with have reached the running VMs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hostcap_compute::platform::Rollout;
use hostcap_compute::platform::kubevirt::CLASS_LABEL;
use hostcap_compute::vm::Vm;

/// The CPU with the most VMs comes first.
pub(super) fn progress(vms: &[Vm]) -> Vec<Rollout> {
    let mut by_cpu = BTreeMap::new();
    for vm in vms {
        let rollout = by_cpu
            .entry(cpu_of(vm))
            .or_insert_with_key(|cpu| Rollout::of(cpu));
        rollout.add(vm.name.clone(), vm.progress());
    }
    let mut rows: Vec<_> = by_cpu.into_values().collect();
    rows.sort_by_cached_key(|row| Reverse(row.running() + row.stopped));
    rows
}

/// The CPU that a VM is defined with, in words.
pub(super) fn cpu_of(vm: &Vm) -> String {
    match (vm.labels.get(CLASS_LABEL), vm.cpu_model()) {
        (Some(class), _) => format!("Class {class}"),
        _ if vm.takes_host_cpu() => "The host's CPU".to_owned(),
        (None, model) => model.unwrap_or("Not known").to_owned(),
    }
}
