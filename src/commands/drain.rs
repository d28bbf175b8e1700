//! `hostcap drain`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context as _, Result, bail, ensure};
use hostcap_compute::Fleet;
use hostcap_compute::analysis::maintain::{Downtime, Reach, SavedOptions, SavedPlan};
use hostcap_compute::analysis::{Drain, DrainOptions, ScriptOptions, Tool};
use hostcap_compute::judge::NEVER_CHECKED;
use hostcap_compute::k8s::Selector;
use hostcap_compute::text::count;
use hostcap_compute::vm::{Kind, Vm};
use schemars::JsonSchema;
use serde::Serialize;

use crate::context::Context;
use crate::input::{self, HostArgs, Loader, Subject, VmArgs, VmForm};
use crate::output::drain::{Detail, headline, write_drain};
use crate::output::verdict::write_not_checked;
use crate::output::{self, Format, Page};
use crate::pace::PaceArgs;
use crate::pools::{StackArgs, known_features};
use crate::{Outcome, saved_plan};

const EXAMPLES: &str = "\
Examples:
  hostcap drain node-3 --cluster                         one node of a KubeVirt cluster
  hostcap drain --all --at-once 2 --cluster              all of them, two at a time
  hostcap drain --all --cluster --save plan.json         for `hostcap maintain plan.json`
  hostcap drain -l rack=a --cluster --wave 1 -o kubevirt   the migrations of the first wave
  hostcap drain pve2 --nodes fleet/ -o proxmox           from what `collect` gathered
  hostcap drain --all --cluster --loses hle,rtm          around a microcode update

The command changes nothing. Exit status: 1 if a wave leaves a VM behind or costs a quorum, or may.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("selector", |flag| flag.help("Drain the hosts whose labels match, as in `zone=a,!spot`; the others take VMs")))]
pub(crate) struct Args {
    /// The hosts to drain
    #[arg(value_name = "HOST", value_delimiter = ',', conflicts_with_all = ["all", "selector"])]
    hosts: Vec<String>,

    /// Drain every host
    #[arg(long, alias = "drain-all")]
    all: bool,

    /// The most hosts that may be down together; a wave has fewer where a quorum needs that
    #[arg(long, value_name = "K", default_value = "1")]
    at_once: NonZeroUsize,

    #[command(flatten)]
    fleet: HostArgs,

    #[command(flatten)]
    vms: VmArgs,

    #[command(flatten)]
    stack: StackArgs,

    /// The host that VMs run on, where their definitions do not say
    #[arg(long, value_name = "HOST")]
    on: Option<String>,

    /// Let these VMs be shut down for their wave if they cannot move
    #[arg(long, value_name = "VM", value_delimiter = ',')]
    shut_down: Vec<String>,

    /// Let every VM that cannot move be shut down for its wave
    #[arg(long)]
    shut_down_stuck: bool,

    /// Let these VMs restart on another host if they cannot move; that is tried before a shutdown
    #[arg(long, value_name = "VM", value_delimiter = ',')]
    restart: Vec<String>,

    /// Let every VM that cannot move restart on another host
    #[arg(long)]
    restart_stuck: bool,

    /// End with moves that even out the load, and restore the reserve for a failed host
    #[arg(long)]
    rebalance: bool,

    #[command(flatten)]
    pace: PaceArgs,

    /// Suppose that the drained hosts come back without these CPU features
    #[arg(long, alias = "lose", value_name = "FEATURE", value_delimiter = ',')]
    loses: Vec<String>,

    /// Suppose that hosts come back as these inputs describe the hosts of the same names
    #[arg(long, value_name = "INPUT", num_args = 1..)]
    returns_as: Vec<PathBuf>,

    /// Let the VMs of a libvirt or Proxmox host add up to this share of its memory
    #[arg(long, value_name = "PERCENT", default_value_t = 100, value_parser = clap::value_parser!(u32).range(100..=1000))]
    overcommit: u32,

    /// Use no target, and give no yes, where the evidence left something unchecked
    #[arg(long)]
    strict: bool,

    /// Leave the targets of migrations to Kubernetes' scheduler, as Deckhouse's Community Edition must
    #[arg(long)]
    any_target: bool,
    /// List every move in the text, however many there are
    #[arg(long, conflicts_with = "wave")]
    moves: bool,

    /// Give only this wave's moves. Only wave 1 can be printed for applying; its last line names
    /// the hosts to plan next
    #[arg(long, value_name = "N")]
    wave: Option<NonZeroUsize>,

    /// How `-o libvirt` reaches a target; {host} stands for its name
    #[arg(long, value_name = "URI", default_value = "qemu+ssh://{host}/system")]
    uri: String,

    /// Also save the plan, for review and for `hostcap maintain`
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,

    /// How to print the plan
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: PlanFormat,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum PlanFormat {
    Text,
    Json,
    Yaml,
    /// VirtualMachineInstanceMigrations that name their target
    Kubevirt,
    /// VirtualMachineOperations that name their target
    Deckhouse,
    /// `qm migrate` lines
    Proxmox,
    /// `virsh migrate` lines, or `openstack server migrate` for Nova's instances
    Libvirt,
}

/// The JSON and YAML output.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Output<'a> {
    #[serde(flatten)]
    drain: &'a Drain<'a>,
    never_checked: &'static [&'static str],
}

pub(crate) fn run(args: Args, context: &Context) -> Result<Outcome> {
    ensure!(
        args.uri.contains("{host}"),
        "--uri: write {{host}} where the target's name belongs"
    );
    ensure!(
        args.wave.is_none() || !matches!(args.output, PlanFormat::Json | PlanFormat::Yaml),
        "--wave is for the text and for what to apply; JSON and YAML have every wave"
    );
    ensure!(
        args.wave.is_none_or(|wave| wave.get() == 1) || args.output == PlanFormat::Text,
        "--wave: only wave 1 can be printed for applying. Each run plans afresh, so a later wave \
         would belong to another plan and hosts would be skipped. Carry out wave 1, then run again \
         with the hosts that its last line names, and --wave 1. Or leave --wave out, to print all \
         waves of one plan"
    );
    let context = &args.stack.apply(context);
    let mut input = Loader::new(Subject::Hosts, &[], &args.fleet)
        .vms(&args.vms.vms, VmForm::Any)
        .load(context)?;
    let (mut hosts, workloads) = (input.hosts_for_moves()?, input.workloads()?);
    let selector = hosts.selector.take();
    let fleet = hosts
        .fleet(context)?
        .strict(args.strict)
        .with_workloads(&workloads);
    let options = args.options(&fleet, selector.as_ref(), context)?;
    let drain = output::working("Planning the drain", || {
        fleet.drain(&workloads.vms, &options)
    })?;
    if let Some(path) = &args.save {
        let reach = match fleet.hosts().any(|host| host.node.is_some()) {
            true => Reach::Cluster {
                context: args
                    .fleet
                    .cluster
                    .then(|| context.cluster.context_name())
                    .flatten(),
            },
            false => {
                let login = |name| workloads.logins.get(name).cloned().unwrap_or_default();
                let hosts = fleet
                    .hosts()
                    .map(|host| (host.name.clone(), login(&host.name)));
                Reach::Ssh {
                    hosts: hosts.collect(),
                }
            }
        };
        let plan = SavedPlan::new(
            (saved_plan::new_id(), SystemTime::now().into()),
            reach,
            SavedOptions::new(&fleet, &options, args.stack.names(), args.uri.clone()),
            Downtime::of(&drain, &workloads.vms, &options),
            &drain,
        );
        let kubeconfigs = context.cluster.kubeconfigs();
        let mut inputs = input.paths(|_| true);
        inputs.extend(
            kubeconfigs
                .iter()
                .chain(&args.returns_as)
                .map(PathBuf::as_path),
        );
        saved_plan::write(path, &plan, &inputs)?;
    }
    args.print(&drain, &workloads.vms)?;
    Ok(drain.ok.into())
}

impl Args {
    fn options(
        &self,
        fleet: &Fleet,
        selector: Option<&Selector>,
        context: &Context,
    ) -> Result<DrainOptions> {
        let names = |fleet: &Fleet| Vec::from_iter(fleet.hosts().map(|host| host.name.clone()));
        let mut options = DrainOptions::default();
        options.hosts = match selector {
            Some(selector) => names(&fleet.clone().select(selector)),
            None if self.all => names(fleet),
            None if self.hosts.is_empty() => {
                bail!("no host is chosen: name a HOST, or use -l SELECTOR or --all")
            }
            None => self.hosts.clone(),
        };
        ensure!(
            !options.hosts.is_empty(),
            "the selector matches none of {}",
            count(fleet.hosts().len(), "host")
        );
        if !self.returns_as.is_empty() {
            options.returns_as = input::hosts(&self.returns_as, context)?;
        }
        let returning = options.returns_as.iter();
        let returning = returning.map(|host| ("--returns-as", &host.name));
        for (flag, name) in returning.chain(self.on.iter().map(|name| ("--on", name))) {
            fleet.host(name).context(flag)?;
        }
        options.loses = known_features("--loses", &self.loses, fleet.catalog(), fleet.hosts())?;
        (options.at_once, options.memory_percent) = (self.at_once, self.overcommit);
        (options.shut_down, options.shut_down_stuck) =
            (self.shut_down.clone(), self.shut_down_stuck);
        options.on.clone_from(&self.on);
        (options.restart, options.restart_stuck) = (self.restart.clone(), self.restart_stuck);
        (options.any_target, options.rebalance) = (self.any_target, self.rebalance);
        options.pace = self.pace.pace();
        Ok(options)
    }

    fn print(&self, drain: &Drain, vms: &[Vm]) -> Result<()> {
        let wave = self.wave.map(NonZeroUsize::get);
        ensure!(
            wave <= Some(drain.waves.len()),
            "--wave: the plan has only {}",
            count(drain.waves.len(), "wave")
        );
        let emit = |format| {
            let detail = match wave {
                Some(number) => Detail::OneWave(number),
                None if self.moves => Detail::EveryMove,
                None => Detail::for_plan(drain),
            };
            let result = Output {
                drain,
                never_checked: &NEVER_CHECKED,
            };
            output::emit(format, &result, |page| {
                write_drain(page, drain, detail);
                write_not_checked(page, &drain.not_checked);
                write_next(page, drain, detail, vms, self);
            })
        };
        let tool = match self.output {
            PlanFormat::Text => return emit(Format::Text),
            PlanFormat::Json => return emit(Format::Json),
            PlanFormat::Yaml => return emit(Format::Yaml),
            PlanFormat::Kubevirt => Tool::KubeVirt,
            PlanFormat::Deckhouse => Tool::Deckhouse,
            PlanFormat::Proxmox => Tool::Proxmox,
            PlanFormat::Libvirt => Tool::Libvirt { uri: &self.uri },
        };
        let plan = &format!(
            "p{:x}",
            SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis()
        );
        output::print(&drain.script(
            tool,
            ScriptOptions {
                first_only: wave.is_some(),
                plan,
            },
        )?)?;
        if !drain.ok {
            output::warn(format_args!("{} Leave -o out to see why.", headline(drain)));
        }
        Ok(())
    }
}

fn write_next(page: &mut Page, drain: &Drain, detail: Detail, vms: &[Vm], args: &Args) {
    let format = match vms.first().map(|vm| vm.kind) {
        Some(Kind::LibvirtDomain) => "libvirt",
        Some(kind) if kind.is_of_proxmox() => "proxmox",
        _ if drain.is_of_deckhouse() => "deckhouse",
        _ => "kubevirt",
    };
    let mut blocked = drain.blocked.iter();
    let could_shut_down = blocked.any(|blocked| blocked.wave.is_some() && !blocked.unjudged);
    match detail {
        _ if !drain.ok && could_shut_down && !args.shut_down_stuck => {
            let restart = if args.restart_stuck { "" } else { "--restart-stuck starts blocked VMs on another host, and " };
            page.next(format_args!(
                "apply the remedies and plan again, or allow downtime: {restart}--shut-down-stuck leaves them off for their wave"
            ));
        }
        _ if !drain.ok => page.next("apply the remedies and plan again"),
        _ if let Some(path) = &args.save => {
            let path = path.to_string_lossy();
            let path = shlex::try_quote(&path).unwrap_or_default();
            page.next(format_args!("`hostcap maintain {path}` carries this plan out"));
        }
        Detail::Waves => page.next(format_args!(
            "add --save FILE to keep the plan for `hostcap maintain`; or add --wave 1 to see that wave's moves, and -o {format} to print them as what to apply"
        )),
        Detail::OneWave(2..) => {
            page.next("carry out wave 1, and then plan again for the hosts that are left")
        }
        Detail::EveryMove | Detail::OneWave(_) => page.next(format_args!(
            "add --save FILE to keep the plan for `hostcap maintain`, or -o {format} to print the moves as what to apply"
        )),
    }
}
