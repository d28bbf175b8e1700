//! `hostcap diff`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use hostcap_compute::analysis::{Capabilities, DiffOptions, FleetDiff, HostChange, Update};
use hostcap_compute::cpu::Stack;
use hostcap_compute::text::{count, some_of};
use hostcap_compute::vm::Answer;

use crate::Outcome;
use crate::context::Context;
use crate::input::{ClassArgs, HostArgs, Loader, Subject, VmArgs, VmChoice, VmForm};
use crate::output::verdict::{
    FEATURES_SHOWN, HOSTS_SHOWN, harms, write_causes, write_class_change, write_gaps,
    write_harmed_vms, write_pool_change, write_unjudged,
};
use crate::output::{self, Format, Page};
use crate::pools::{ProfileArgs, known_features};

const CHANGES_SHOWN: usize = 8;
const CAUSES_SHOWN: usize = 6;

const EXAMPLES: &str = "\
Examples:
  hostcap diff before.json after.json                 one host, around an update
  hostcap diff monday/ today/ --class classes.yaml --vms vms/
  hostcap diff nodes-last-week.json --cluster         with the cluster's classes and VMs
  hostcap diff fleet/ patched.json --like --vms vms/   if all hosts like it get the same update
  hostcap diff --cluster --lose hle,rtm               if every node loses TSX
  hostcap diff fleet/ --stack qemu-11.1 --vms vms/     if every host gets that release

Exit status: 1 if a host, a pool, a class or a VM lost something, or if some VMs could not be judged.";

#[derive(clap::Args)]
// The snapshots may follow --vms.
#[command(after_help = EXAMPLES, mut_arg("vms", |flag| flag.num_args(1)))]
pub(crate) struct Args {
    /// The earlier snapshot: any input
    #[arg(required_unless_present_any = ["cluster", "nodes"])]
    old: Option<PathBuf>,

    /// The later snapshot; --nodes and --cluster give it too
    #[arg(required_unless_present_any = ["cluster", "nodes", "lose", "stack"])]
    #[arg(conflicts_with_all = ["cluster", "nodes"])]
    new: Option<PathBuf>,

    /// Take NEW as a sample of an update: all hosts like one of its hosts lose what that one did
    #[arg(long)]
    like: bool,

    /// Suppose that every host loses these features
    #[arg(long, alias = "loses", value_name = "FEATURE", value_delimiter = ',')]
    lose: Vec<String>,

    /// Suppose that every older host gets this stack, such as qemu-11.1, pve-9, debian-13 or kubevirt-1.9
    #[arg(long, value_name = "NAME[,NAME…]")]
    stack: Option<Stack>,

    #[command(flatten)]
    choice: VmChoice,

    #[command(flatten)]
    hosts: HostArgs,

    #[command(flatten)]
    vms: VmArgs,

    #[command(flatten)]
    classes: ClassArgs,

    #[command(flatten)]
    profile: ProfileArgs,

    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

pub(crate) fn run(args: Args, context: &Context) -> Result<Outcome> {
    let catalog = context.catalog();
    let is_supposed = args.like || !args.lose.is_empty() || args.stack.is_some();
    ensure!(
        args.old.is_some() || is_supposed && !args.like,
        "name the earlier snapshot, or suppose a change with --lose or --stack"
    );
    // The VMs and the classes are those of the later snapshot, if it has any and is no mere sample.
    let for_old = args.hosts.for_other_inputs();
    let loader = |input, flags| Loader::new(Subject::Hosts, input, flags);
    let has_new = args.new.is_some() || args.hosts.are_given();
    let mut loaders = [
        has_new.then(|| (true, loader(args.new.as_slice(), &args.hosts))),
        (args.old.is_some()).then(|| (false, loader(args.old.as_slice(), &for_old))),
    ];
    if args.like && !args.hosts.cluster {
        loaders.reverse();
    }
    let (mut old, mut new, mut workloads, mut classes) = (None, None, None, Vec::new());
    for (is_new, loader) in loaders.into_iter().flatten() {
        let mut input = loader
            .vms(workloads.is_none().then_some(&args.vms.vms), VmForm::Any)
            .upgrade(args.stack.and_then(|stack| stack.kubevirt))
            .classes(classes.is_empty().then_some(&args.classes.class))
            .load(context)?;
        *(if is_new { &mut new } else { &mut old }) = Some(input.hosts()?);
        if workloads.is_none() {
            workloads = input.whole_workloads_if_any()?;
        }
        if classes.is_empty() {
            classes = input.classes_if_any()?;
        }
    }
    let mut old = old
        .or_else(|| new.take())
        .context("name the earlier snapshot")?;
    ensure!(
        new.is_some() || !args.like,
        "--like needs the updated hosts as NEW"
    );
    // Two captures of one host are usually named for their dates, but Nodes name themselves.
    if let ([before], Some([after])) = (&mut old.all[..], new.as_ref().map(|new| &new.all[..]))
        && before.node.is_none()
    {
        before.name.clone_from(&after.name);
    }
    let workloads = workloads.unwrap_or_default();
    let (vms, mut options) = (&workloads.vms, DiffOptions::default());
    options.chosen = Some(args.choice.among(vms)?);

    let before = old.fleet(context)?.with_workloads(&workloads);
    let after = new.as_ref().map(|new| new.quiet_fleet(context));
    let mut after = after.transpose()?.map(|it| it.with_workloads(&workloads));
    let supposed;
    if is_supposed {
        let mut update = Update::default();
        update.lose = known_features("--lose", &args.lose, catalog, before.hosts())?;
        update.stack = args.stack.unwrap_or_default();
        if let Some(samples) = after.take_if(|_| args.like) {
            update.samples = samples.hosts().collect();
        }
        let latest = after.as_ref().unwrap_or(&before);
        options.is_supposed = after.is_none();
        options.already_newer = latest.hosts_newer_than(&update.stack);
        supposed = latest.after(&update)?;
        after = Some(context.fleet(&supposed).with_workloads(&workloads));
    }
    let after = after.as_ref().unwrap_or(&before);
    let every_host = before.hosts().chain(after.hosts());
    options.baseline = args.profile.options(catalog, every_host)?;
    (options.classes, options.vms) = (&classes, vms);
    options.upgraded_vms = workloads.upgraded_vms.as_deref();
    let diff = output::working("Comparing", || before.diff(after, &options));
    output::emit(args.output, &diff, |page| {
        describe(page, &diff, !vms.is_empty(), args.stack.unwrap_or_default())
    })?;
    Ok(diff.ok.into())
}

fn describe(page: &mut Page, diff: &FleetDiff, has_vms: bool, stack: Stack) {
    let (changes, removed, added) = (&diff.hosts.changes, &diff.hosts.removed, &diff.hosts.added);
    let hosts_that = |lost: bool| -> usize {
        let alike = changes.iter().filter(|it| it.delta.is_loss() == lost);
        alike.map(|change| change.hosts.len()).sum()
    };
    let poorer = diff.pools.iter().filter(|pool| !pool.lost.is_empty());
    let harmed = diff.classes.iter().filter(|class| class.is_harmed());
    let losses = losses_in_words(changes);
    let total =
        |number, noun, what| (number > 0).then(|| format!("{} {what}", count(number, noun)));
    let lost = [
        total(hosts_that(true), "host", &*losses),
        total(removed.len(), "host", "gone"),
        total(poorer.count(), "pool", "with fewer CPU features"),
        total(
            harmed.count(),
            "class",
            "with fewer nodes or no longer ready",
        ),
    ];
    let of_vms = harms(&diff.vms).into_iter().map(|(harm, _)| Some(harm));
    let kept = [
        total(hosts_that(false), "host", "changed without loss"),
        total(added.len(), "host", "new"),
        total(diff.hosts.unchanged, "host", "unchanged"),
    ];
    let totals = Vec::from_iter(lost.into_iter().chain(of_vms).chain(kept).flatten());
    let (answer, lead) = match (diff.is_loss(), diff.ok) {
        (true, _) => (Answer::No, "Losses"),
        (_, true) => (Answer::Yes, "Nothing was lost"),
        (_, false) => (
            Answer::Unknown,
            "No loss was seen, but not all VMs could be judged",
        ),
    };
    page.verdict(answer, format_args!("{lead}: {}.", totals.join(", ")));
    write_unjudged(page, &diff.unjudged, CAUSES_SHOWN);
    page.names("gone", removed, HOSTS_SHOWN);
    page.names("new", added, HOSTS_SHOWN);
    if !diff.already_newer.is_empty() {
        let hosts = some_of(&diff.already_newer, HOSTS_SHOWN);
        let kept = format!("{hosts}: a release later than the supposed {stack} is kept");
        page.field("already newer", kept);
    }
    for change in changes.iter().take(CHANGES_SHOWN) {
        write_host_change(page, change);
    }
    if changes.len() > CHANGES_SHOWN {
        let more = count(changes.len() - CHANGES_SHOWN, "other change");
        page.gap();
        page.line(format_args!("And {more}; -o yaml shows all."));
    }
    for change in diff.pools.iter().filter(|change| !change.is_none()) {
        write_pool_change(page, change);
    }
    for change in &diff.classes {
        write_class_change(page, change);
    }
    if !diff.vms.is_empty() {
        write_harmed_vms(page, &diff.vms);
        write_causes(page, "Why", &diff.causes, CAUSES_SHOWN);
    } else if has_vms && diff.unjudged.is_empty() {
        page.gap();
        page.line("No VM loses a host that it can run on.");
    }
    write_gaps(page, &diff.not_checked, &[]);
    page.next(if !diff.unjudged.is_empty() {
        "read what is missing, and compare again"
    } else if diff.ok || has_vms && diff.vms.is_empty() {
        "`hostcap drain --all` plans the maintenance window"
    } else if diff.vms.is_empty() {
        "add --vms with your VMs' definitions to see which of them this harms"
    } else {
        "apply the remedies and restart those VMs before the change reaches more hosts"
    });
}

/// As in `lost CPU features or CPU models`.
fn losses_in_words(changes: &[HostChange]) -> String {
    let words = |side: for<'c> fn(&'c HostChange) -> &'c Capabilities| {
        let sides = || changes.iter().map(side);
        let kinds = [
            ("CPU features", sides().any(|it| !it.features.is_empty())),
            ("CPU models", sides().any(|it| !it.models.is_empty())),
            (
                "machine types",
                sides().any(|it| !it.machine_types.is_empty()),
            ),
        ];
        let kinds = kinds
            .into_iter()
            .filter_map(|(kind, is_lost)| is_lost.then_some(kind));
        let others = BTreeSet::from_iter(sides().flat_map(|it| &it.others).map(String::as_str));
        let others = Some(some_of(others, 1)).filter(|it| !it.is_empty());
        Vec::from_iter(kinds.chain(others.as_deref())).join(" or ")
    };
    match (
        words(|it| &it.delta.lost),
        words(|it| &it.delta.unconfirmed),
    ) {
        (lost, unconfirmed) if unconfirmed.is_empty() => format!("lost {lost}"),
        (lost, unconfirmed) if lost.is_empty() => format!("may have lost {unconfirmed}"),
        (lost, unconfirmed) => format!("lost {lost} or may have lost {unconfirmed}"),
    }
}

fn write_host_change(page: &mut Page, HostChange { hosts, delta, .. }: &HostChange) {
    page.gap();
    page.wrapped("", some_of(hosts, HOSTS_SHOWN));
    page.list("lost", listed(&delta.lost));
    page.list("may have lost", listed(&delta.unconfirmed));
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
