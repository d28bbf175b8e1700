//! VM definitions from files or from the cluster.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use hostcap_compute::platform::{Definitions, Workloads};
use hostcap_compute::text::some_of;
use hostcap_compute::vm::Vm;
use hostcap_controller::read;

use super::vm_files::{collected_folders, vm_definitions};
use crate::context::block_on;

/// The VMs of these files, folders and archives, sorted by name.
pub(crate) fn vms(paths: &[PathBuf]) -> Result<Vec<Vm>> {
    Ok(workloads(paths)?.vms)
}

/// As [`vms`], with the pods that take room beside them. Only collected hosts may have no VM.
pub(crate) fn workloads(paths: &[PathBuf]) -> Result<Workloads> {
    into_workloads(vm_definitions(paths)?, paths)
}

/// As [`workloads`], among the cluster's own pods, quotas, disruption budgets and migrations.
pub(crate) fn workloads_in_cluster(paths: &[PathBuf]) -> Result<Workloads> {
    let mut definitions = vm_definitions(paths)?;
    block_on(async {
        read::add_surroundings(&crate::cluster::connect().await?, &mut definitions).await;
        Ok(())
    })?;
    into_workloads(definitions, paths)
}

fn into_workloads(definitions: Definitions, paths: &[PathBuf]) -> Result<Workloads> {
    let may_be_empty = definitions.has_inventory();
    let workloads = definitions.into_workloads_and_pods()?;
    let names: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
    ensure!(
        may_be_empty || !workloads.vms.is_empty(),
        "{} holds no KubeVirt VM, libvirt domain, Proxmox VM, ProxmoxMachine or nova.conf",
        names.join(", ")
    );
    Ok(workloads)
}

/// The VMs of `files`. With none, they are the cluster's, or those that `hostcap collect` stored
/// among the inputs of the `hosts`; `None` if there are no such.
pub(super) fn workloads_beside(
    files: &[PathBuf],
    hosts: &[PathBuf],
    in_cluster: bool,
) -> Result<Option<Workloads>> {
    let files = match files {
        [] if in_cluster => return cluster_workloads(),
        files if in_cluster => return workloads_in_cluster(files).map(Some),
        [] => &collected_folders(hosts),
        files => files,
    };
    (!files.is_empty()).then(|| workloads(files)).transpose()
}

/// All that defines the cluster's VMs; `None` if it has neither KubeVirt nor Deckhouse's VMs.
fn cluster_definitions() -> Result<Option<Definitions>> {
    block_on(async { Ok(read::kubevirt::definitions(&crate::cluster::connect().await?).await?) })
}

/// As [`cluster_definitions`], for a command whose result has no place for VMs that were not seen.
pub(super) fn whole_cluster_definitions() -> Result<Option<Definitions>> {
    let definitions = cluster_definitions()?;
    let mut gaps = definitions.iter().flat_map(|it| it.context.gaps());
    if let Some(gap) = gaps.find(|gap| gap.filled_by.is_none()) {
        bail!("cannot see {}: {}; {}", gap.subject, gap.cause, gap.remedy);
    }
    Ok(definitions)
}

/// The cluster's VMs, sorted by name; `None` as for [`cluster_definitions`].
pub(crate) fn cluster_vms() -> Result<Option<Vec<Vm>>> {
    let definitions = whole_cluster_definitions()?;
    Ok(definitions.map(Definitions::into_workloads).transpose()?)
}

/// The cluster's VMs, with what runs beside them and what could not be read.
pub(crate) fn cluster_workloads() -> Result<Option<Workloads>> {
    Ok(cluster_definitions()?
        .map(Definitions::into_workloads_and_pods)
        .transpose()?)
}

/// The one VM of these files, with the pods beside it.
pub(crate) fn one_vm(paths: &[PathBuf]) -> Result<Workloads> {
    let workloads = workloads(paths)?;
    ensure!(
        !workloads.vms.is_empty(),
        "--vm: the collected hosts have no VM"
    );
    ensure!(
        workloads.vms.len() == 1,
        "--vm takes one VM, not {}; `hostcap check` judges several",
        some_of(workloads.vms.iter().map(|vm| &vm.name), 4)
    );
    Ok(workloads)
}
