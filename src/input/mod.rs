//! What commands read: fleets, single hosts, manifests and text.

mod choice;
mod classes;
mod fleet;
mod kubevirt;
mod model;
mod progress;
mod vm_files;
mod vms;

use std::path::{Path, PathBuf};

use anyhow::Result;
pub(crate) use choice::VmChoice;
pub(crate) use classes::{
    as_class_name, classes, cluster_class, cluster_classes_if_any, with_status,
};
pub(crate) use fleet::{FleetArgs, FleetOptions, NodesArgs};
use hostcap_compute::host::Host;
use hostcap_probe::capture::Reader;
use hostcap_probe::input::manifest;
pub(crate) use hostcap_probe::input::manifest::Manifest;
pub(crate) use kubevirt::{kubevirt_manifests, kubevirt_vms};
use serde::de::DeserializeOwned;
pub(crate) use vms::{
    cluster_vms, cluster_workloads, one_vm, vms, workloads, workloads_in_cluster,
};

use crate::context::Context;

/// Every host of these inputs, sorted by name.
pub(crate) fn records(inputs: &[PathBuf], context: &Context) -> Result<Vec<Host>> {
    Ok(fleet::read(inputs, false, fleet::FailedReads::AreInvalid, context)?.0)
}

/// As [`host`], with all that is known of it.
pub(crate) fn record(input: &Path, context: &Context) -> Result<Host> {
    if let Some(name) = model::named_by(input) {
        return model::host(name, context);
    }
    let record = Reader::new(context.catalog()).record(input)?;
    crate::output::rest_on_reads(record.read_at.into_iter());
    Ok(record)
}

/// The objects of these kinds. A path that gives none is an error.
pub(crate) fn manifests_of_kind<T: DeserializeOwned>(
    paths: &[PathBuf],
    kinds: &[&str],
) -> Result<Vec<Manifest<T>>> {
    Ok(manifest::read(paths, kinds)?)
}

/// As [`manifests_of_kind`], for a file that is already read.
pub(crate) fn parse_manifests<T: DeserializeOwned>(
    file_name: &str,
    text: &str,
) -> Result<Vec<Manifest<T>>> {
    Ok(manifest::parse(file_name, text.as_bytes(), &[])?)
}
