mod text;

use std::path::PathBuf;

use anyhow::Result;
use hostcap_compute::analysis::AdoptOptions;
use hostcap_compute::class::status::status_of;

use crate::Outcome;
use crate::context::Context;
use crate::input::{ClassArgs, HostArgs, Loader, Subject, VmArgs, VmChoice, VmForm};
use crate::output::{self, Format};

const EXAMPLES: &str = "\
Examples:
  hostcap adopt --cluster
  hostcap adopt --cluster -n shop --all                    every VM of one namespace
  hostcap adopt --cluster --class planned.yaml             try classes before applying them
  kubectl get vm,vmi,pods -A -o yaml | hostcap adopt - --class classes.yaml --nodes fleet/";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// VMs, with their instances, pods, instancetypes, preferences and the KubeVirt object.
    /// They may hold the hosts and the classes too [default with --cluster: the cluster's]
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,

    #[command(flatten)]
    vms: VmArgs,

    #[command(flatten)]
    classes: ClassArgs,

    #[command(flatten)]
    choice: VmChoice,

    /// Let a running VM have a class of another CPU vendor, if no other suits it
    #[arg(long)]
    allow_vendor_change: bool,

    /// List every VM and every cause
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    hosts: HostArgs,

    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

pub(crate) fn run(args: Args, context: &Context) -> Result<Outcome> {
    let mut input = Loader::new(Subject::Vms, &args.inputs, &args.hosts)
        .vms(&args.vms.vms, VmForm::KubeVirt)
        .classes(&args.classes.class)
        .load(context)?;
    let hosts = input.hosts()?;
    let fleet = hosts.fleet(context)?;
    let index = fleet.node_index();
    let (mut classes, are_given) = (input.classes()?, !input.has_live_classes());
    // Without the controller a cluster's classes have no status, and the plan is no less useful.
    let pending = classes.iter_mut();
    for class in pending.filter(|class| are_given || class.status.is_none()) {
        class.status = Some(status_of(class, &index, context.catalog(), ""));
    }
    let mut definitions = input.kubevirt_vms()?;
    args.choice.narrow(&mut definitions)?;
    let mut options = AdoptOptions::default();
    options.allow_vendor_change = args.allow_vendor_change;
    let adopt = || fleet.adopt(&definitions.kubevirt_vms(), &classes, &options);
    let plan = output::working("Trying the classes", adopt);
    drop(definitions);
    output::emit(args.output, &plan, |page| {
        text::write(page, &plan, args.all, are_given);
    })?;
    Ok(Outcome::Yes)
}
