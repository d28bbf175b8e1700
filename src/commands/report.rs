//! `hostcap report`.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use hostcap_compute::Fleet;
use hostcap_compute::analysis::maintain::{Approved, SavedPlan};
use hostcap_compute::analysis::{CheckOptions, Detail, DrainOptions};
use hostcap_compute::class::VirtualMachineClass;
use hostcap_compute::platform::Workloads;
use hostcap_compute::text::{count, some_of};
use hostcap_compute::vm::Vm;

use crate::classes::evaluate_all;
use crate::context::Context;
use crate::input::{ClassArgs, Input, VmArgs, VmForm};
use crate::pace::PaceArgs;
use crate::pools::{self, PoolArgs};
use crate::report::Report;
use crate::{Outcome, output, saved_plan};

const EXAMPLES: &str = "\
Examples:
  hostcap report --cluster --out cluster.html        with the cluster's VMs and classes
  hostcap report fleet/ --out fleet.html             from what `collect` gathered
  hostcap report --cluster --plan plan.json --out change.html
  hostcap report nodes.json --vms vms/ --drain node-3,node-4 --out change.html";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_group("PaceArgs", |flags| flags.requires("maintenance")))]
pub(crate) struct Args {
    #[command(flatten)]
    fleet: PoolArgs,

    #[command(flatten)]
    vms: VmArgs,

    /// Report on the hosts alone
    #[arg(long, conflicts_with_all = ["vms", "maintenance"])]
    no_vms: bool,

    #[command(flatten)]
    classes: ClassArgs,

    /// Add a plan that drains these hosts
    #[arg(
        long,
        value_name = "HOST",
        value_delimiter = ',',
        group = "maintenance"
    )]
    drain: Vec<String>,

    /// Add a plan that drains every host
    #[arg(long, alias = "all", group = "maintenance")]
    drain_all: bool,

    /// Add the very plan that `drain --save` wrote
    #[arg(long, value_name = "FILE", conflicts_with_all = ["maintenance", "no_vms"])]
    plan: Option<PathBuf>,

    /// The most hosts that the plan takes down together
    #[arg(long, value_name = "K", default_value = "1", requires = "maintenance")]
    at_once: NonZeroUsize,

    /// Let the plan shut down every VM that cannot move, for its wave
    #[arg(long, requires = "maintenance")]
    shut_down_stuck: bool,

    #[command(flatten)]
    pace: PaceArgs,

    /// The heading [default: the kubeconfig context, or the name of the input]
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,

    /// The file to write
    #[arg(long, value_name = "FILE.html")]
    out: PathBuf,
}

pub(crate) fn run(args: Args, context: &Context) -> Result<Outcome> {
    let context = &args.fleet.stack.apply(context);
    let saved = args.plan.as_deref().map(saved_plan::read).transpose()?;
    let approved = saved
        .as_ref()
        .map(SavedPlan::approved)
        .transpose()
        .context("--plan")?;
    let mut input = (args.fleet.loader())
        .vms((!args.no_vms).then_some(&args.vms.vms), VmForm::Any)
        .classes(&args.classes.class)
        .load(context)?;
    let hosts = input.hosts()?;
    let mut fleet = hosts.fleet(context)?;
    let request = args.fleet.request(context.catalog(), fleet.hosts())?;
    let split = pools::split(fleet.pools(&request))?;
    let mut limits = args.limits(&fleet, hosts.all.len());
    let mut workloads = args.workloads(&mut input, &mut limits)?;
    if let Some(workloads) = workloads.as_mut().filter(|_| hosts.selector.is_some()) {
        limits.extend(keep_own_vms(&mut workloads.vms, &fleet)?);
    }
    let classes = evaluate_all(classes(&mut input, &mut limits)?, &fleet);
    if let Some(workloads) = &workloads {
        fleet = fleet.with_workloads(workloads);
    }
    let vms = workloads.as_ref().map(|workloads| &workloads.vms[..]);
    let plan = |options| {
        let vms = vms.context("a drain plan needs VMs: name --vms INPUT, or use --cluster")?;
        output::working("Planning the drain", || fleet.drain(vms, &options)).context("--drain")
    };
    let drain = match approved {
        Some(Approved { saved, drain }) => {
            for host in drain.waves.iter().flat_map(|wave| &wave.hosts) {
                fleet.host(host).context("--plan")?;
            }
            vms.context("--plan needs the VMs too: name --vms INPUT, or use --cluster")?;
            let (id, time) = (&saved.id, saved.saved_at);
            limits.push(format!("The drain plan is the saved plan {id} of {time}. It was not planned again for this page."));
            Some(drain)
        }
        None => args.drain_options(&fleet).map(plan).transpose()?,
    };
    let report = Report {
        title: &(args.title.clone()).unwrap_or_else(|| args.fleet_name(&input, context)),
        fleet: &fleet,
        split: &split,
        options: &request.options,
        vms,
        cluster: workloads.as_ref().map(|workloads| &workloads.context),
        classes: &classes,
        limits,
        drain,
    };
    let kubeconfigs = context.cluster.kubeconfigs();
    let mut inputs = input.paths(|_| true);
    let settings = kubeconfigs.iter().chain(&context.cpu_map).chain(&args.plan);
    inputs.extend(settings.map(PathBuf::as_path));
    let summary = output::working("Writing the report", || report.write(&args.out, &inputs))?;
    let counts = summary.map(|vms| {
        let (fine, stuck) = (count(vms.ok, "VM"), vms.cannot_start + vms.cannot_move);
        format!(
            ": {fine} can start and move; {} unknown; {stuck} stuck",
            vms.unknown
        )
    });
    let (file, counts) = (args.out.display(), counts.unwrap_or_default());
    output::note(format_args!("wrote {file}{counts}"));
    Ok(Outcome::Yes)
}

impl Args {
    /// What people would call the fleet: its kubeconfig context, or its files.
    fn fleet_name(&self, input: &Input, context: &Context) -> String {
        if self.fleet.hosts.cluster {
            return (context.cluster.context_name()).unwrap_or_else(|| "This cluster".to_owned());
        }
        let names = input.paths(|it| it.hosts).into_iter().map(|path| {
            let whole = path.canonicalize().unwrap_or_else(|_| path.to_owned());
            whole.file_name().unwrap_or_default().display().to_string()
        });
        some_of(names, 2)
    }

    /// A sentence for each flag that narrows the report. `given` counts the hosts before the selector.
    fn limits(&self, fleet: &Fleet, given: usize) -> Vec<String> {
        let flags = &self.fleet.hosts;
        let selector = flags.selector.as_ref().map(|selector| {
            let (kept, given) = (fleet.hosts().len(), count(given, "host"));
            format!("Only the hosts that match `-l {selector}` are judged: {kept} of {given}. No other host counts as a place for a VM.")
        });
        let stack = Some(fleet.catalog().stack().to_string()).filter(|it| !it.is_empty());
        let stack = stack.map(|it| format!("With `--stack`, every answer must also hold on {it}."));
        let invalid = "With `--skip-invalid`, any host that could not be read is left out.";
        let invalid = flags.skip_invalid.then(|| invalid.to_owned());
        [selector, stack, invalid].into_iter().flatten().collect()
    }

    fn workloads(&self, input: &mut Input, limits: &mut Vec<String>) -> Result<Option<Workloads>> {
        if self.no_vms {
            return Ok(None);
        }
        match input.workloads_if_any() {
            // The right to list Nodes is enough for a report on hosts.
            Err(cause) if input.has_live_vms() => {
                limits.push(go_without("VMs", &cause));
                Ok(None)
            }
            workloads => workloads,
        }
    }

    fn drain_options(&self, fleet: &Fleet) -> Option<DrainOptions> {
        let mut options = DrainOptions::default();
        (options.at_once, options.shut_down_stuck) = (self.at_once, self.shut_down_stuck);
        options.pace = self.pace.pace();
        options.hosts = match self.drain_all {
            true => fleet.hosts().map(|host| host.name.clone()).collect(),
            false => self.drain.clone(),
        };
        (!options.hosts.is_empty()).then_some(options)
    }
}

/// Keeps the VMs that are on the fleet's hosts, or may run there. Says how many others there are.
fn keep_own_vms(vms: &mut Vec<Vm>, fleet: &Fleet) -> Result<Option<String>> {
    let given = vms.len();
    let unplaced = vms.iter().filter(|vm| vm.host.is_none() && !vm.stopped);
    let unplaced = Vec::from_iter(unplaced.cloned());
    let mut options = CheckOptions::default();
    options.detail = Detail::Causes;
    let check = fleet.check(&unplaced, &options)?;
    // A VM whose host is not known has moves from each host that it may be on.
    let may_be_here = check.vms.iter().filter(|vm| !vm.moves.is_empty());
    let may_be_here: HashSet<_> = may_be_here.map(|vm| vm.name).collect();
    vms.retain(|vm| match &vm.host {
        Some(host) => fleet.host(host).is_ok(),
        None => may_be_here.contains(&*vm.name),
    });
    let (kept, all) = (vms.len(), count(given, "VM"));
    Ok((kept < given).then(|| {
        format!("The report has {kept} of {all}. The others are on other hosts, or on none.")
    }))
}

fn classes(input: &mut Input, limits: &mut Vec<String>) -> Result<Vec<VirtualMachineClass>> {
    match input.classes_if_any() {
        Err(cause) if input.has_live_classes() => {
            limits.push(go_without("classes", &cause));
            Ok(Vec::new())
        }
        classes => classes,
    }
}

/// Warns that the cluster did not show something, and gives the same as a sentence for the page.
fn go_without(what: &str, cause: &anyhow::Error) -> String {
    let message = format!("the report has no {what}: {cause:#}");
    output::warn(&message);
    output::sentence(&message)
}
