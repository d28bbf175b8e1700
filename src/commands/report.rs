//! `hostcap report`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use hostcap_compute::Fleet;
use hostcap_compute::analysis::DrainOptions;
use hostcap_compute::class::VirtualMachineClass;
use hostcap_compute::platform::Workloads;
use hostcap_compute::text::count;

use crate::classes::evaluate_all;
use crate::context::Context;
use crate::input::{self, FleetArgs};
use crate::pools::{self, ProfileArgs, StackArgs};
use crate::report::Report;
use crate::{Outcome, output};

const EXAMPLES: &str = "\
Examples:
  hostcap report --cluster --out cluster.html        with the cluster's VMs and classes
  hostcap report fleet/ --out fleet.html             from what `collect` gathered
  hostcap report nodes.json --vms vms/ --drain node-3,node-4 --out change.html";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    fleet: FleetArgs,

    #[command(flatten)]
    profile: ProfileArgs,

    #[command(flatten)]
    stack: StackArgs,

    /// The VMs, in any format that `check` reads [default: the cluster's, or those that `hostcap
    /// collect` stored beside the hosts]
    #[arg(long, value_name = "FILE", num_args = 1..)]
    vms: Vec<PathBuf>,

    /// Report on the hosts alone
    #[arg(long, conflicts_with_all = ["vms", "maintenance"])]
    no_vms: bool,

    /// Show the classes of this file [default with --cluster: the cluster's]
    #[arg(long, value_name = "FILE")]
    class: Vec<PathBuf>,

    /// Add a plan that drains these hosts
    #[arg(
        long,
        value_name = "HOST",
        value_delimiter = ',',
        group = "maintenance"
    )]
    drain: Vec<String>,

    /// Add a plan that drains every host
    #[arg(long, group = "maintenance")]
    drain_all: bool,

    /// The most hosts that the plan takes down together
    #[arg(long, value_name = "K", default_value = "1", requires = "maintenance")]
    at_once: NonZeroUsize,

    /// Let the plan shut down every VM that cannot move, for its wave
    #[arg(long, requires = "maintenance")]
    shut_down_stuck: bool,

    /// The heading [default: the kubeconfig context, or the name of the input]
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,

    /// The file to write
    #[arg(long, value_name = "FILE.html")]
    out: PathBuf,
}

pub(crate) fn run(args: Args, context: &Context) -> Result<Outcome> {
    let context = &args.stack.apply(context);
    args.check_out()?;
    let hosts = args.fleet.read(context)?;
    let mut fleet = hosts.fleet(context)?;
    let skips_invalid = args.fleet.skips_invalid();
    let request = (args.profile).request(context.catalog(), fleet.hosts(), skips_invalid)?;
    let split = pools::split(fleet.pools(&request))?;
    let workloads = args.workloads(&fleet)?;
    if let Some(workloads) = &workloads {
        fleet = fleet.with_workloads(workloads);
    }
    let vms = workloads.as_ref().map(|workloads| &workloads.vms[..]);
    let plan = |options| {
        let vms = vms.context("a drain plan needs VMs: name --vms FILE, or use --cluster")?;
        output::working("Planning the drain", || fleet.drain(vms, &options)).context("--drain")
    };
    let report = Report {
        title: &args.title.clone().unwrap_or_else(|| args.fleet.name()),
        fleet: &fleet,
        split: &split,
        options: &request.options,
        vms,
        classes: &evaluate_all(args.classes()?, &fleet),
        drain: args.drain_options(&fleet).map(plan).transpose()?,
    };
    let kubeconfigs = crate::cluster::kubeconfigs();
    let inputs = [args.fleet.inputs(), &args.vms, &args.class, &kubeconfigs];
    let inputs = inputs.into_iter().flatten().map(PathBuf::as_path);
    let inputs: Vec<_> = inputs.chain(context.cpu_map.as_deref()).collect();
    let summary = output::working("Writing the report", || report.write(&args.out, &inputs))?;
    let counts = summary.map(|vms| {
        let stuck = vms.cannot_start + vms.cannot_move;
        format!(
            ": {} safe, {} unknown and {stuck} stuck",
            count(vms.ok, "VM"),
            vms.unknown
        )
    });
    output::note(format_args!(
        "wrote {}{}",
        args.out.display(),
        counts.unwrap_or_default()
    ));
    Ok(Outcome::Yes)
}

impl Args {
    /// Every file in a folder of hosts is read as a host, so a report there would spoil the folder.
    fn check_out(&self) -> Result<()> {
        let real = |path: &Path| path.canonicalize().ok();
        let out = std::path::absolute(&self.out).context("--out")?;
        let Some(place) = out.parent().and_then(real) else {
            return Ok(());
        };
        for input in self.fleet.inputs() {
            ensure!(
                real(input).is_none_or(|folder| !place.starts_with(folder)),
                "--out: {} lies in the input {}, where every file is read as a host; write it elsewhere",
                self.out.display(),
                input.display()
            );
        }
        Ok(())
    }

    /// With a selector, the VMs that run on other hosts are left out.
    fn workloads(&self, fleet: &Fleet) -> Result<Option<Workloads>> {
        if self.no_vms {
            return Ok(None);
        }
        let mut workloads = match self.fleet.workloads(&self.vms) {
            // The right to list Nodes is enough for a report on hosts.
            Err(cause) if self.vms.is_empty() && self.fleet.is_cluster() => {
                output::warn(format_args!("the report has no VMs: {cause:#}"));
                None
            }
            workloads => workloads?,
        };
        if let Some(Workloads { vms, .. }) = &mut workloads
            && self.fleet.selector().is_some()
        {
            vms.retain(|vm| vm.host.as_ref().is_none_or(|host| fleet.host(host).is_ok()));
        }
        Ok(workloads)
    }

    fn classes(&self) -> Result<Vec<VirtualMachineClass>> {
        if !self.class.is_empty() {
            return input::classes(&self.class);
        }
        let live = self.fleet.is_cluster().then(input::cluster_classes_if_any);
        Ok(live.transpose().map_or_else(
            |cause| {
                output::warn(format_args!("the report has no classes: {cause:#}"));
                Vec::new()
            },
            Option::unwrap_or_default,
        ))
    }

    fn drain_options(&self, fleet: &Fleet) -> Option<DrainOptions> {
        let mut options = DrainOptions::default();
        (options.at_once, options.shut_down_stuck) = (self.at_once, self.shut_down_stuck);
        options.hosts = match self.drain_all {
            true => fleet.hosts().map(|host| host.name.clone()).collect(),
            false => self.drain.clone(),
        };
        (!options.hosts.is_empty()).then_some(options)
    }
}
