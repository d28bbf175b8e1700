//! `hostcap diff`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use hostcap_compute::analysis::{Capabilities, Diff, DiffOptions, FleetDiff, HostChange, Update};
use hostcap_compute::cpu::Stack;
use hostcap_compute::text::{count, some_of};
use hostcap_compute::vm::Answer;

use crate::Outcome;
use crate::context::Context;
use crate::input::{self, FleetOptions, VmChoice};
use crate::output::verdict::{
    FEATURES_SHOWN, HOSTS_SHOWN, write_causes, write_class_change, write_pool_change,
};
use crate::output::{self, Format, Page};
use crate::pools::{ProfileArgs, known_features};

const CHANGES_SHOWN: usize = 8;
const CAUSES_SHOWN: usize = 6;

const EXAMPLES: &str = "\
Examples:
  hostcap diff before.json after.json                 one host, around an update
  hostcap diff monday/ today/ --class classes.yaml --vm vms/
  hostcap diff nodes-last-week.json --cluster         with the cluster's classes and VMs
  hostcap diff fleet/ patched.json --like --vm vms/   if all hosts like it get the same update
  hostcap diff --cluster --lose hle,rtm               if every node loses TSX
  hostcap diff fleet/ --stack qemu-11.1 --vm vms/     if every host gets that release

Exit status: 1 if a host, a pool, a class or a VM lost something.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The earlier snapshot: any input
    #[arg(required_unless_present = "cluster")]
    old: Option<PathBuf>,

    /// The later snapshot; with --cluster, the cluster's Nodes
    #[arg(required_unless_present_any = ["cluster", "lose", "stack"], conflicts_with = "cluster")]
    new: Option<PathBuf>,

    /// Take NEW as a sample of an update: all hosts like one of its hosts lose what that one did
    #[arg(long)]
    like: bool,

    /// Suppose that every host loses these features
    #[arg(long, value_name = "FEATURE", value_delimiter = ',')]
    lose: Vec<String>,

    /// Suppose that every host gets this stack, such as qemu-11.1, pve-9 or debian-13
    #[arg(long, value_name = "NAME[,NAME…]")]
    stack: Option<Stack>,

    #[command(flatten)]
    choice: VmChoice,

    #[command(flatten)]
    fleet: FleetOptions,

    /// Show what becomes of the classes in this file [default with --cluster: the cluster's]
    #[arg(long, value_name = "FILE")]
    class: Vec<PathBuf>,

    /// Show what becomes of these VMs, in any format that `check` reads [default with --cluster:
    /// the cluster's]
    #[arg(long, value_name = "FILE")]
    vm: Vec<PathBuf>,

    #[command(flatten)]
    profile: ProfileArgs,

    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

pub(crate) fn run(args: Args, context: &Context) -> Result<Outcome> {
    let catalog = context.catalog();
    let is_supposed = args.like || !args.lose.is_empty() || args.stack.is_some();
    let is_live = args.fleet.is_cluster();
    ensure!(
        args.old.is_some() || is_supposed && !args.like,
        "name the earlier snapshot, or suppose a change with --lose or --stack"
    );
    let mut old = match &args.old {
        Some(path) => args.fleet.read_files(std::slice::from_ref(path), context)?,
        None => args.fleet.read(&[], "an INPUT", context)?,
    };
    let has_new = args.old.is_some() && (is_live || args.new.is_some());
    let new = has_new
        .then(|| args.fleet.read(args.new.as_slice(), "an INPUT", context))
        .transpose()?;
    ensure!(
        new.is_some() || !args.like,
        "--like needs the updated hosts as NEW"
    );
    // Two captures of one host are usually named for their dates, but Nodes name themselves.
    if let ([before], Some([after])) = (
        &mut old.records[..],
        new.as_ref().map(|new| &new.records[..]),
    ) && before.node.is_none()
    {
        before.name.clone_from(&after.name);
    }
    let classes = match (args.class.is_empty(), is_live) {
        (false, _) => input::classes(&args.class)?,
        (true, true) => input::cluster_classes_if_any()?,
        (true, false) => Vec::new(),
    };
    let mut vms = match (args.vm.is_empty(), is_live) {
        (false, _) => input::vms(&args.vm)?,
        (true, true) => input::cluster_vms()?.unwrap_or_default(),
        (true, false) => Vec::new(),
    };
    let mut chosen = args.choice.among(&vms)?.into_iter();
    vms.retain(|_| chosen.next() == Some(true));

    let before = old.fleet(context)?;
    let mut after = new
        .as_ref()
        .map(|new| new.quiet_fleet(context))
        .transpose()?;
    let supposed;
    if is_supposed {
        let mut update = Update::default();
        update.lose = known_features("--lose", &args.lose, catalog, before.hosts())?;
        update.stack = args.stack.unwrap_or_default();
        if let Some(samples) = after.take_if(|_| args.like) {
            update.samples = samples.hosts().collect();
        }
        supposed = after.as_ref().unwrap_or(&before).after(&update)?;
        after = Some(context.fleet(&supposed).with_catalog(catalog));
    }
    let after = after.as_ref().unwrap_or(&before);
    let mut options = DiffOptions::default();
    options.baseline = args
        .profile
        .options(catalog, before.hosts().chain(after.hosts()))?;
    (options.classes, options.vms) = (&classes, &vms);
    let diff = output::working("Comparing", || before.diff(after, &options));
    output::emit(args.output, &diff, |page| {
        describe(page, &diff, !vms.is_empty())
    })?;
    Ok(diff.ok.into())
}

fn describe(page: &mut Page, diff: &FleetDiff, has_vms: bool) {
    let Diff {
        changes,
        unchanged,
        removed,
        added,
        ..
    } = &diff.hosts;
    let hosts_that = |lost: bool| {
        changes
            .iter()
            .filter(|c| c.delta.is_loss() == lost)
            .map(|c| c.hosts.len())
            .sum::<usize>()
    };
    let totals = [
        (hosts_that(true), "host", "lost something"),
        (removed.len(), "host", "gone"),
        (
            diff.pools
                .iter()
                .filter(|pool| !pool.lost.is_empty())
                .count(),
            "pool",
            "poorer",
        ),
        (
            diff.classes
                .iter()
                .filter(|class| class.is_harmed())
                .count(),
            "class",
            "harmed",
        ),
        (diff.vms.len(), "VM", "harmed"),
        (hosts_that(false), "host", "changed without loss"),
        (added.len(), "host", "new"),
        (*unchanged, "host", "unchanged"),
    ];
    let totals = totals.iter().filter(|(number, ..)| *number > 0);
    let totals: Vec<_> = totals
        .map(|(number, noun, what)| format!("{} {what}", count(*number, noun)))
        .collect();
    page.verdict(
        if diff.ok { Answer::Yes } else { Answer::No },
        format_args!(
            "{}: {}.",
            if diff.ok {
                "Nothing was lost"
            } else {
                "Losses"
            },
            totals.join(", ")
        ),
    );
    for (label, hosts) in [("gone", removed), ("new", added)]
        .iter()
        .filter(|(_, hosts)| !hosts.is_empty())
    {
        page.field(label, some_of(*hosts, HOSTS_SHOWN));
    }
    changes
        .iter()
        .take(CHANGES_SHOWN)
        .for_each(|change| write_host_change(page, change));
    if changes.len() > CHANGES_SHOWN {
        page.gap();
        page.line(format_args!(
            "And {}; -o yaml shows all.",
            count(changes.len() - CHANGES_SHOWN, "other change")
        ));
    }
    for change in diff.pools.iter().filter(|change| !change.is_none()) {
        write_pool_change(page, change);
    }
    diff.classes
        .iter()
        .for_each(|change| write_class_change(page, change));
    if !diff.vms.is_empty() {
        write_harmed_vms(page, diff);
    } else if has_vms {
        page.gap();
        page.line("No VM is harmed.");
    }
    page.next(if diff.ok || has_vms && diff.vms.is_empty() {
        "`hostcap drain --all` plans the maintenance window"
    } else if diff.vms.is_empty() {
        "add --vm with your VMs' definitions to see which of them this harms"
    } else {
        "apply the remedies and restart those VMs before the change reaches more hosts"
    });
}

fn write_harmed_vms(page: &mut Page, diff: &FleetDiff) {
    page.gap();
    page.heading("VMs");
    for (label, state) in [
        ("broken", (true, false)),
        ("unknown", (false, true)),
        ("fewer hosts", (false, false)),
    ] {
        let vms: Vec<_> = diff
            .vms
            .iter()
            .filter(|vm| (vm.broken, vm.unknown) == state)
            .map(|vm| vm.name)
            .collect();
        page.list(label, (!vms.is_empty()).then(|| some_of(&vms, HOSTS_SHOWN)));
    }
    write_causes(page, "Why", diff.causes.iter(), CAUSES_SHOWN);
}

fn write_host_change(page: &mut Page, HostChange { hosts, delta, .. }: &HostChange) {
    page.gap();
    page.wrapped("", some_of(hosts, HOSTS_SHOWN));
    page.list("lost", listed(&delta.lost));
    page.list("unconfirmed", listed(&delta.unconfirmed));
    page.list("gained", listed(&delta.gained));
    page.list("updated", &delta.updates);
}

fn listed(capabilities: &Capabilities) -> impl Iterator<Item = String> {
    let lists = [
        ("", some_of(capabilities.features.iter(), FEATURES_SHOWN)),
        ("models ", some_of(&capabilities.models, 6)),
        ("machine types ", some_of(&capabilities.machine_types, 6)),
        ("", some_of(&capabilities.others, 12)),
    ];
    lists
        .into_iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(kind, names)| format!("{kind}{names}"))
}
