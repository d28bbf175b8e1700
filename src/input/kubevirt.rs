//! KubeVirt's VirtualMachines as they are written, for the commands that change their definitions.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use hostcap_compute::platform::kubevirt::VmManifest;
use hostcap_compute::platform::{Definitions, ObjectKind, Role, VmObject};
use hostcap_controller::read;
use hostcap_probe::input::walk;
use serde_json::Value;

use super::Manifest;
use crate::cluster::connect;
use crate::context::block_on;
use crate::output;

/// The VMs, instances, pods and cluster objects of these files, or with no files of the cluster.
/// With `in_cluster`, files are completed by the cluster's configuration and instancetypes.
pub(crate) fn kubevirt_vms(paths: &[PathBuf], in_cluster: bool) -> Result<Definitions> {
    let definitions = if paths.is_empty() {
        let found = super::vms::whole_cluster_definitions()?;
        found.context("the cluster has no KubeVirt VirtualMachine CRD")?
    } else {
        kubevirt_manifests(paths, in_cluster, |_, _| {})?
    };
    if !definitions.context.has_config() {
        output::note("no KubeVirt object was read, so KubeVirt's defaults were assumed");
    }
    Ok(definitions)
}

/// As [`kubevirt_vms`] for files. `visit` sees every object in order, and whether it is a VM.
pub(crate) fn kubevirt_manifests(
    paths: &[PathBuf],
    in_cluster: bool,
    mut visit: impl FnMut(&Manifest<Value>, bool),
) -> Result<Definitions> {
    let mut definitions = Definitions::default();
    if in_cluster {
        definitions.context =
            block_on(async { Ok(read::kubevirt::context(&connect().await?).await?) })?;
    }
    for path in paths {
        let mut is_empty = true;
        let skipped = walk(path, is_manifest, |file| {
            file.objects(|object: Manifest<Value>| {
                is_empty = false;
                visit(&object, VmManifest::is_vm(&object.value));
                add(object, &mut definitions)
            })
        })?;
        ensure!(!is_empty, "{}: it holds no object", path.display());
        if !skipped.is_empty() {
            output::note(skipped);
        }
    }
    ensure!(
        !definitions.vms.is_empty(),
        "the files hold no kubevirt.io VirtualMachine"
    );
    Ok(definitions)
}

/// Reads only the kinds that bear on a KubeVirt VM, so that `render` can pass any other through.
fn add(object: Manifest<Value>, definitions: &mut Definitions) -> Result<()> {
    let (place, kind) = (object.place, object.kind.unwrap_or_default());
    Definitions::check_kind(&place, &kind)?;
    if VmManifest::is_vm(&object.value) {
        let manifest = VmManifest::try_from(object.value).context(place)?;
        definitions.vms.push(manifest.into_vm());
    } else if ObjectKind::of("", &kind).is_some_and(completes_vm) {
        let object = VmObject::from_value(&object.value).with_context(|| place.clone())?;
        definitions.add_manifest(&place, object)?;
    }
    Ok(())
}

fn completes_vm(kind: ObjectKind) -> bool {
    use ObjectKind::{Instance, Migration, Pod};
    kind.role() == Role::Context || matches!(kind, Instance | Migration | Pod)
}

fn is_manifest(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    ["json", "yaml", "yml"]
        .iter()
        .any(|known| extension.eq_ignore_ascii_case(known))
}
