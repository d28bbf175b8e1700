//! The VM that `--like` names.

use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use hostcap_compute::class::VirtualMachineClass;
use hostcap_compute::platform::kubevirt::{Assignment, VirtualMachine};
use hostcap_compute::platform::{Definitions, Workloads};
use hostcap_compute::text::some_of;
use hostcap_compute::vm::Vm;
use hostcap_probe::capture::{Reader, Subject, VmForm, Wanted};

use crate::context::Context;

/// `manifests` are the fleet's VirtualMachines, which only a `class` needs.
pub(super) fn find(
    like: &Path,
    workloads: &Workloads,
    mut manifests: Vec<VirtualMachine>,
    class: Option<&VirtualMachineClass>,
    context: &Context,
) -> Result<Vm> {
    let name = like.to_string_lossy();
    let mut vms = if like.exists() {
        let wanted = Wanted {
            subject: Subject::Vms,
            vms: Some(VmForm::Any),
            ..Wanted::default()
        };
        let mut definitions = Definitions::default();
        definitions.context = workloads.context.clone();
        let definitions = Reader::new(context.catalog())
            .contents(&[(like, wanted)], definitions)?
            .definitions;
        manifests = definitions.vms.clone();
        definitions.into_workloads()?
    } else {
        let places = Vm::named(&workloads.vms, &name).context("--like")?;
        places
            .into_iter()
            .map(|at| workloads.vms[at].clone())
            .collect()
    };
    let names = some_of(vms.iter().map(|vm| &vm.name), 3);
    ensure!(
        vms.len() < 2,
        "--like: {name} may be any of {names}; give one VM"
    );
    let vm = vms
        .pop()
        .with_context(|| format!("--like: {name} holds no VM"))?;
    let Some(class) = class else {
        return Ok(vm);
    };
    let Some(manifest) = manifests
        .iter()
        .find(|it| it.metadata.qualified_name() == vm.name)
    else {
        bail!(
            "--like: only KubeVirt's VirtualMachine takes a class, and none is given for {}",
            vm.name
        );
    };
    let edit = Assignment::new(manifest, &workloads.context, context.catalog()).put(Ok(class));
    Ok(workloads.context.vm(&edit
        .with_context(|| format!("--class: {} cannot have it", vm.name))?
        .vm))
}
