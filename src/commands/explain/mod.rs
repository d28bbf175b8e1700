//! `hostcap explain`.

mod text;
mod what_if;

use std::path::PathBuf;

use anyhow::Result;
use hostcap_compute::analysis::{Blame, ClassAccount, DiffOptions, Lack, Patch};
use hostcap_compute::baseline::{Options, Pool, Skipped, Split};
use hostcap_compute::class::status::EvalContext;
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::fleet::{Group, GroupSummary, groups};
use hostcap_compute::{analysis, baseline};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;
use what_if::WhatIf;

use crate::Outcome;
use crate::context::Context;
use crate::input::{self, ClassArgs, VmArgs, VmForm};
use crate::output::{self, Format};
use crate::pools::{self, PoolArgs};

const EXAMPLES: &str = "\
Examples:
  hostcap explain captures/                        which hosts cost which features
  hostcap explain --cluster --class generic        why each node is in a live class or out
  hostcap explain captures/ --remove old-1,old-2   what retiring two hosts gains
  hostcap explain --cluster --add offer.json       what a new host does to the model and classes
  hostcap explain fleet/ --add model:EPYC-Turin --vms vms/  how many VMs a purchase would take";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("vms", |flag| flag.requires("change")))]
#[command(group = clap::ArgGroup::new("change").args(["add", "remove"]).multiple(true))]
pub(crate) struct Args {
    #[command(flatten)]
    fleet: PoolArgs,

    #[command(flatten)]
    vms: VmArgs,

    #[command(flatten)]
    classes: ClassArgs,

    /// Suppose that the hosts of this input join, and count the VMs that each would take
    #[arg(long, value_name = "INPUT")]
    add: Vec<PathBuf>,

    /// Suppose that these hosts leave, and find the VMs that then have no place
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    remove: Vec<String>,

    /// How many entries of blame the text shows for each pool
    #[arg(long, value_name = "N", default_value_t = 5)]
    top: usize,

    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

/// Of the fleet as it would be after `--add` and `--remove`.
#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Explanation<'a> {
    pools: Vec<ExplainedPool<'a>>,
    blame: Vec<Blame<'a>>,
    patches: Vec<Patch<'a>>,
    /// The networks, storage and device models that some hosts lack, and most have.
    lacks: Vec<Lack<'a>>,
    skipped: Vec<Skipped>,
    classes: Vec<ClassAccount>,
    what_if: Option<WhatIf<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct ExplainedPool<'a> {
    #[serde(flatten)]
    pool: Pool,
    groups: Vec<GroupSummary<'a>>,
}

pub(crate) fn run(args: Args, context: &Context) -> Result<Outcome> {
    let context = &args.fleet.stack.apply(context);
    let catalog = context.catalog();
    let is_what_if = !args.add.is_empty() || !args.remove.is_empty();
    let is_about_classes = !args.classes.class.is_empty();
    let needs_classes = is_about_classes || is_what_if;
    let mut input = (args.fleet.loader())
        .vms(is_what_if.then_some(&args.vms.vms), VmForm::Any)
        .classes(needs_classes.then_some(&args.classes.class))
        .load(context)?;
    let classes = match needs_classes {
        true => input.classes_if_any()?,
        false => Vec::new(),
    };
    let hosts = input.hosts()?;
    // A class's account also covers the nodes that a baseline would leave out or refuse.
    let before = if !is_about_classes {
        hosts.fleet(context)?
    } else {
        hosts.quiet_fleet(context)?
    };
    let mut added = Vec::new();
    for path in &args.add {
        added.extend(input::hosts(std::slice::from_ref(path), context)?);
    }
    let added = what_if::newcomers(&before, added, &args.remove)?;
    let workloads = is_what_if.then(|| input.workloads_if_any());
    let workloads = workloads.transpose()?.flatten().unwrap_or_default();
    let before = before.with_workloads(&workloads);
    let after = before
        .clone()
        .retain(|host| !args.remove.contains(&host.name))
        .with_hosts(&added);
    let mut options = DiffOptions::default();
    let every_host = before.hosts().chain(after.hosts());
    let request = args.fleet.request(catalog, every_host)?;
    options.baseline = request.options.clone();
    (options.classes, options.vms) = (&classes, &workloads.vms);
    let split = if !is_about_classes {
        pools::split(request.pools_of(after.hosts()))?
    } else {
        // An added host is what was asked about, so it is never passed over in silence.
        if !added.is_empty() {
            pools::split(request.pools_of(&added))?;
        }
        baseline::split(after.hosts())
    };
    let mut explanation = Explanation::of(after.catalog(), split, &options.baseline);
    explanation.lacks = analysis::lacks(after.hosts());
    if is_what_if {
        let what_if = WhatIf::of([&before, &after], &added, &args.remove, &options);
        explanation.what_if = Some(what_if);
    } else if !classes.is_empty() {
        let (nodes, evaluation) = (after.node_index(), EvalContext::new(catalog, ""));
        let account = |class| ClassAccount::of(class, &nodes, &evaluation);
        explanation.classes = classes.iter().map(account).collect();
    }
    output::emit(args.output, &explanation, |page| {
        explanation.describe(page, args.top);
        page.next(match is_what_if {
            true => "after the change, `hostcap check` says whether each VM can start and move",
            false => "add --remove HOST or --add INPUT to see what a change of hosts would do",
        });
    })?;
    Ok(Outcome::Yes)
}

impl<'a> Explanation<'a> {
    fn of(catalog: &Catalog, split: Split<'a>, options: &Options) -> Self {
        let explain = |hosts: &Vec<_>| {
            let groups = groups(hosts.iter().copied());
            let (pool, blame) = rayon::join(
                || Pool::of(catalog, hosts, options),
                || analysis::blame(catalog, &groups, options),
            );
            let patches = analysis::patches(&groups);
            let groups = groups.iter().map(Group::summary).collect();
            (ExplainedPool { pool, groups }, blame, patches)
        };
        let mut explanation = Self {
            skipped: split.skipped,
            ..Self::default()
        };
        for (pool, blame, patches) in split.pools.par_iter().map(explain).collect::<Vec<_>>() {
            explanation.pools.push(pool);
            explanation.blame.extend(blame);
            explanation.patches.extend(patches);
        }
        explanation
    }
}
