//! `hostcap capacity`.

mod like;
mod text;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use hostcap_compute::analysis::{CapacityOptions, NewVms, Shape};
use hostcap_compute::k8s::Quantity;
use hostcap_controller::vms::gauges;
pub(crate) use text::headline;

use crate::Outcome;
use crate::context::Context;
use crate::input::{HostArgs, Loader, Subject, VmArgs, VmForm};
use crate::output::{self, GaugedFormat};
use crate::pools::StackArgs;

const EXAMPLES: &str = "\
Examples:
  hostcap capacity fleet/                            whether every VM survives any one failed host
  hostcap capacity --cluster --failures 2            or any two
  hostcap capacity --cluster --by zone               or a whole zone
  hostcap capacity fleet/ --cores 4 --memory 16Gi    how many more such VMs fit
  hostcap capacity --cluster --like shop/db          how many more like this one

Exit status: 0 only if every running VM can start again after each failure.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Files, folders or archives with the VMs and their pods. They may hold the hosts too [default
    /// with --cluster: the cluster's]
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,

    #[command(flatten)]
    hosts: HostArgs,

    #[command(flatten)]
    vms: VmArgs,

    #[command(flatten)]
    stack: StackArgs,

    /// How many hosts fail together, or with --by how many zones or racks
    #[arg(long, alias = "failure", value_name = "K", default_value = "1")]
    failures: NonZeroUsize,

    /// Let all Nodes with one value of this label fail together; `zone` is enough for
    /// topology.kubernetes.io/zone
    #[arg(long, value_name = "LABEL")]
    by: Option<String>,

    /// Count how many more VMs fit that are like the VM of this name, or the one in this file
    #[arg(long, value_name = "VM|FILE", group = "shape")]
    like: Option<PathBuf>,

    /// Count how many more VMs with this many vCPUs fit
    #[arg(long, value_name = "N", group = "shape", requires = "memory", value_parser = clap::value_parser!(u32).range(1..))]
    cores: Option<u32>,

    /// Their guests' memory, as in 8Gi
    #[arg(long, value_name = "QUANTITY", requires = "cores", value_parser = super::fit::memory)]
    memory: Option<Quantity>,

    /// Give the new VMs the class in this file, or that of this name in the inputs or the cluster
    #[arg(long, alias = "classes", value_name = "INPUT|NAME")]
    class: Option<PathBuf>,

    /// The host that VMs run on, where their definitions do not say
    #[arg(long, value_name = "HOST")]
    on: Option<String>,

    /// Let the VMs of a libvirt or Proxmox host add up to this share of its memory
    #[arg(long, value_name = "PERCENT", default_value_t = 100, value_parser = clap::value_parser!(u32).range(100..=1000))]
    overcommit: u32,

    /// Use no host, and give no yes, where the evidence left something unchecked
    #[arg(long)]
    strict: bool,

    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: GaugedFormat,
}

pub(crate) fn run(args: Args, context: &Context) -> Result<Outcome> {
    let context = &args.stack.apply(context);
    let is_among_inputs =
        |it: &&PathBuf| !args.hosts.cluster && !it.exists() && it.components().count() == 1;
    let class_name = args.class.as_ref().filter(is_among_inputs);
    let class_inputs = Vec::from_iter(args.class.clone().filter(|_| class_name.is_none()));
    let mut input = Loader::new(Subject::Vms, &args.inputs, &args.hosts)
        .vms(&args.vms.vms, VmForm::Any)
        .classes(args.class.is_some().then_some(&class_inputs))
        .load(context)?;
    let (workloads, manifests) =
        input.workloads_and_manifests(args.like.is_some() && args.class.is_some())?;
    let hosts = input.hosts_for_moves()?;
    let fleet = hosts
        .fleet(context)?
        .strict(args.strict)
        .with_workloads(&workloads);
    let mut class = None;
    if let Some(asked) = &args.class {
        let mut classes = input.classes()?;
        classes.retain(|it| class_name.is_none_or(|name| name.as_os_str() == it.name()));
        let asked = asked.display();
        ensure!(
            classes.len() < 2,
            "--class: {asked} has several classes; give it among the inputs, and name one"
        );
        ensure!(
            !classes.is_empty(),
            "--class: there is no file {asked}, and no class of that name in the inputs"
        );
        class = classes.pop();
        class
            .iter_mut()
            .for_each(|it| it.status = Some(fleet.class_status(it, "")));
    }
    let like = args
        .like
        .as_ref()
        .map(|it| like::find(it, &workloads, manifests, class.as_ref(), context));
    let like = like.transpose()?;

    let mut options = CapacityOptions::default();
    (options.failures, options.by, options.on) = (args.failures, args.by, args.on);
    options.memory_percent = args.overcommit;
    options.explains = args.output != GaugedFormat::Prometheus;
    options.new_vms = Some(NewVms {
        context: &workloads.context,
        class: class.as_ref(),
    });
    let size = args
        .cores
        .zip(args.memory)
        .map(|(cores, memory)| Shape::Size { cores, memory });
    options.shape = like.as_ref().map(Shape::Like).or(size);
    let capacity = output::working("Trying the failures", || {
        fleet.capacity(&workloads.vms, &options)
    })?;
    match args.output.format() {
        Some(format) => output::emit(format, &capacity, |page| {
            text::write(page, &capacity, options.shape)
        })?,
        None => output::print(&gauges::of_capacity(&capacity))?,
    }
    Ok(capacity.ok.into())
}
