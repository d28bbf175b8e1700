mod text;

use std::path::PathBuf;

use anyhow::Result;
use hostcap_compute::platform::kubevirt::AdoptOptions;

use crate::Outcome;
use crate::context::Context;
use crate::input::{self, NodesArgs, VmChoice};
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
    /// VMs, with their instances, pods, instancetypes, preferences and the KubeVirt object
    /// [default with --cluster: the cluster's]
    #[arg(value_name = "FILE", required_unless_present = "cluster")]
    files: Vec<PathBuf>,

    /// The classes to choose from; may be repeated [default with --cluster: the cluster's]
    #[arg(long, value_name = "FILE", required_unless_present = "cluster")]
    class: Vec<PathBuf>,

    #[command(flatten)]
    choice: VmChoice,

    /// Let a running VM have a class of another CPU vendor, if no other suits it
    #[arg(long)]
    allow_vendor_change: bool,

    /// List every VM and every cause
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    nodes: NodesArgs,

    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

pub(crate) fn run(args: Args, context: &Context) -> Result<Outcome> {
    let hosts = args.nodes.read(context)?;
    let fleet = hosts.fleet(context)?;
    let index = fleet.node_index();
    let mut classes = input::classes(&args.class)?;
    // Without the controller a cluster's classes have no status, and the plan is no less useful.
    let pending = classes.iter_mut();
    for class in pending.filter(|class| !args.class.is_empty() || class.status.is_none()) {
        input::with_status(class, &index, context);
    }
    let mut definitions = input::kubevirt_vms(&args.files, args.nodes.is_cluster())?;
    args.choice.narrow(&mut definitions)?;
    let mut options = AdoptOptions::default();
    options.allow_vendor_change = args.allow_vendor_change;
    let adopt = || fleet.adopt(&definitions.kubevirt_vms(), &classes, &options);
    let plan = output::working("Trying the classes", adopt);
    drop(definitions);
    output::emit(args.output, &plan, |page| {
        text::write(page, &plan, args.all, !args.class.is_empty());
    })?;
    Ok(Outcome::Yes)
}
