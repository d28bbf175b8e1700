//! What commands read. Any input may hold hosts, VMs and classes.
//!
//! A command gives its flags to a [`Loader`], which reads each input once. The [`Input`] that comes
//! back hands out the hosts, the VMs and the classes, from the files or from the cluster.

mod choice;
mod flags;
mod hosts;
mod loaded;
mod loader;
mod progress;

use std::path::{Path, PathBuf};

use anyhow::Result;
pub(crate) use choice::VmChoice;
pub(crate) use flags::{ClassArgs, HostArgs, VmArgs};
use hostcap_compute::host::Host;
pub(crate) use hostcap_probe::capture::{Subject, VmForm};
pub(crate) use hosts::Hosts;
pub(crate) use loaded::Input;
pub(crate) use loader::Loader;

use crate::context::Context;

/// Every host of some inputs that stand beside the fleet, sorted by name.
pub(crate) fn hosts(inputs: &[PathBuf], context: &Context) -> Result<Vec<Host>> {
    let flags = HostArgs::default();
    let mut input = Loader::new(Subject::Hosts, inputs, &flags).load(context)?;
    Ok(input.hosts()?.all)
}

/// The host of an input that describes exactly one.
pub(crate) fn host(path: &Path, context: &Context) -> Result<Host> {
    let (paths, flags) = ([path.to_owned()], HostArgs::default());
    let mut loader = Loader::new(Subject::Hosts, &paths, &flags);
    loader.is_one_host = true;
    Ok(loader.load(context)?.contents.records.only(path)?)
}
