//! `hostcap check`.

mod text;

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use hostcap_compute::analysis::{Cause, Check, CheckOptions, Detail, FailOn, Problem, Summary};
use hostcap_compute::fleet::{Assumed, QuorumFinding};
use hostcap_compute::judge::NEVER_CHECKED;
use hostcap_compute::vm::Answer;
use hostcap_controller::vms::gauges;
use schemars::JsonSchema;
use serde::Serialize;
use text::write_check;

use crate::Outcome;
use crate::context::Context;
use crate::input::{HostArgs, Loader, Subject, VmArgs, VmChoice, VmForm};
use crate::output::{self, GaugedFormat};
use crate::pools::StackArgs;

const EXAMPLES: &str = "\
Examples:
  hostcap check fleet/                             a folder of hosts and VMs, as `collect` writes
  hostcap check vm.yaml db.xml --nodes captures/   where each can start and move
  hostcap check --cluster --drain node-3           which KubeVirt VMs a drain would strand
  hostcap check /etc/pve/nodes/*/qemu-server /etc/pve/virtual-guest/cpu-models.conf \\
    --nodes captures/ --drain pve2

Exit status: 1 unless every chosen VM is fine; --fail-on asks for less. With --drain, also 1
unless every VM on those hosts is known to leave by a live migration.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Files, folders or archives with KubeVirt VMs, libvirt domains, Proxmox VM files and
    /// cpu-models.conf, ProxmoxMachines or nova.conf. They may hold the hosts too [default with
    /// --cluster: the cluster's KubeVirt VMs]
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,

    #[command(flatten)]
    hosts: HostArgs,

    #[command(flatten)]
    vms: VmArgs,

    #[command(flatten)]
    stack: StackArgs,

    #[command(flatten)]
    choice: VmChoice,

    /// Find the VMs that could not leave these hosts
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    drain: Vec<String>,

    /// The host that VMs run on, where their definitions do not say
    #[arg(long, value_name = "HOST")]
    on: Option<String>,

    /// The least outcome of a VM that exits 1
    #[arg(long, value_name = "OUTCOME", default_value = "unknown")]
    fail_on: LeastFailure,

    /// Answer unknown wherever the evidence left something unchecked
    #[arg(long)]
    strict: bool,

    /// Give only the counts and the problems, without each VM's lists of hosts
    #[arg(long, conflicts_with = "all")]
    summary: bool,

    /// List every VM in the text, also those that are fine
    #[arg(long)]
    all: bool,

    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: GaugedFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LeastFailure {
    CannotStart,
    CannotMove,
    Unknown,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Full<'a> {
    #[serde(flatten)]
    check: &'a Check<'a>,
    problems: Vec<Problem<'a>>,
    never_checked: &'static [&'static str],
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Brief<'a> {
    ok: bool,
    fail_on: FailOn,
    assumed: &'a [Assumed],
    #[serde(skip_serializing_if = "Option::is_none")]
    drainable: Option<Answer>,
    hosts: usize,
    drain: &'a [&'a str],
    summary: Summary,
    problems: Vec<Problem<'a>>,
    unjudged: &'a [Cause<'a>],
    quorums: &'a [QuorumFinding<'a>],
    others_stranded: usize,
    evictions: Vec<Cause<'a>>,
    warnings: Vec<Cause<'a>>,
    not_checked: Vec<Cause<'a>>,
    never_checked: &'static [&'static str],
}

pub(crate) fn run(args: Args, context: &Context) -> Result<Outcome> {
    let context = &args.stack.apply(context);
    let mut input = Loader::new(Subject::Vms, &args.inputs, &args.hosts)
        .vms(&args.vms.vms, VmForm::Any)
        // A drain concerns the VMs of every namespace.
        .enough_namespace(
            args.choice
                .namespace
                .as_deref()
                .filter(|_| args.drain.is_empty()),
        )
        .load(context)?;
    let (workloads, hosts) = (input.workloads()?, input.hosts_for_moves()?);
    let fleet = hosts
        .fleet(context)?
        .strict(args.strict)
        .with_workloads(&workloads);
    let vms = &workloads.vms;
    let drained = args.drain.iter().map(|name| ("--drain", name));
    for (flag, name) in drained.chain(args.on.iter().map(|name| ("--on", name))) {
        fleet.host(name).context(flag)?;
    }
    let mut options = CheckOptions::default();
    (options.drain, options.on) = (args.drain, args.on);
    options.fail_on = match args.fail_on {
        LeastFailure::CannotStart => FailOn::CannotStart,
        LeastFailure::CannotMove => FailOn::CannotMove,
        LeastFailure::Unknown => FailOn::Unknown,
    };
    ensure!(
        args.output != GaugedFormat::Prometheus
            || !args.choice.is_given() && options.on.is_none() && options.drain.is_empty(),
        "-o prometheus gives the gauges of all VMs and hosts, so it takes no choice of VMs, --on or --drain"
    );
    let chosen = args.choice.among(vms)?;
    let detail = match (args.summary, args.all) {
        (true, _) => text::Detail::Causes,
        (_, true) => text::Detail::EveryVm,
        _ => text::Detail::for_vms(chosen.len()),
    };
    let is_text = args.output == GaugedFormat::Text;
    if args.summary
        || args.output == GaugedFormat::Prometheus
        || is_text && detail == text::Detail::Causes
    {
        options.detail = Detail::Causes;
    }
    options.chosen = Some(chosen);
    let check = output::working("Judging the VMs", || fleet.check(vms, &options))?;
    let Some(format) = args.output.format() else {
        output::print(&gauges::of_moves(&fleet, vms))?;
        return Ok(check.ok.into());
    };
    let describe = |page: &mut _| write_check(page, &check, detail, &workloads.places);
    if args.summary {
        let brief = Brief {
            ok: check.ok,
            fail_on: check.fail_on,
            assumed: &check.assumed,
            drainable: check.drainable,
            evictions: check.evictions(),
            hosts: check.hosts,
            drain: &check.drain,
            summary: check.summary,
            problems: check.problems(),
            unjudged: &check.unjudged,
            quorums: &check.quorums,
            others_stranded: check.others_stranded,
            warnings: check.warnings(),
            not_checked: check.not_checked(),
            never_checked: &NEVER_CHECKED,
        };
        output::emit(format, &brief, describe)?;
    } else {
        let full = Full {
            check: &check,
            problems: check.problems(),
            never_checked: &NEVER_CHECKED,
        };
        output::emit(format, &full, describe)?;
    }
    Ok(check.ok.into())
}
