use anyhow::{Context as _, Result, bail, ensure};
use hostcap_compute::analysis::{Plan, PlannedPool, PoolSummary, Request};
use hostcap_compute::cpu::Vendor;
use hostcap_compute::k8s::{Selector, check_key};
use hostcap_compute::platform::export::{Subject, Target};
use hostcap_compute::text::{count, some_of};

use crate::Outcome;
use crate::context::Context;
use crate::input::FleetArgs;
use crate::output::{self, Page};
use crate::pools::{self, PoolFormat, ProfileArgs, StackArgs};

const EXAMPLES: &str = "\
Examples:
  hostcap plan captures/ --max-pools 4 --min-hosts 3     pools that can each lose a host or two
  hostcap plan --cluster -o vmclass | kubectl apply -f - a class for each pool
  hostcap plan captures/ -o proxmox                      sections for cpu-models.conf
  hostcap plan captures/ --pool plan-amd -o qemu         one pool's -cpu value

Exit status: 1 if some hosts fit no pool.";

const DEFAULT_POOLS: usize = 3;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    fleet: FleetArgs,

    #[command(flatten)]
    profile: ProfileArgs,

    #[command(flatten)]
    stack: StackArgs,

    /// The most pools, over all vendors [default: 3, or one for each vendor if that is more]
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u16).range(1..=256))]
    max_pools: Option<u16>,

    /// The fewest hosts in a pool
    #[arg(long, value_name = "M", default_value = "1")]
    min_hosts: std::num::NonZeroUsize,

    /// Only the hosts of this CPU vendor, such as Intel or AMD
    #[arg(long)]
    vendor: Option<String>,

    /// What the names of the pools begin with
    #[arg(long, value_name = "PREFIX", default_value = "plan")]
    name: String,

    /// Print only the pool of this name
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,

    /// Select nodes by this label, and print the commands that set it [default: by CPU labels, or
    /// by host name where those cannot tell the pools apart]
    #[arg(long, value_name = "KEY")]
    pool_label: Option<String>,

    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: PoolFormat,
}

pub(crate) fn run(args: Args, context: &Context) -> Result<Outcome> {
    let context = &args.stack.apply(context);
    let catalog = context.catalog();
    if let Some(key) = &args.pool_label {
        check_key(key).context("--pool-label")?;
    }
    let hosts = args.fleet.loader().load(context)?.hosts()?;
    let fleet = hosts.fleet(context)?;
    let mut request =
        args.profile
            .request(catalog, fleet.hosts(), args.fleet.hosts.skip_invalid)?;
    request.vendor = args.vendor.as_deref().map(Vendor::from);
    let families = pools::split(fleet.pools(&request))?.pools;
    let limits = Request {
        max_pools: args
            .max_pools
            .map_or(DEFAULT_POOLS.max(families.len()), usize::from),
        min_hosts: args.min_hosts.get(),
        name: &args.name,
    };
    let mut plan = match fleet.plan(&request, limits) {
        Ok(plan) => plan,
        Err(error) => bail!("{error}; raise --max-pools, or choose hosts with --vendor or -l"),
    };
    plan.pools
        .iter_mut()
        .for_each(|planned| args.adjust_selector(planned));
    let pool_count = plan.pools.len();
    if let Some(name) = &args.pool {
        let names = some_of(plan.pools.iter().map(|planned| &planned.name), 20);
        plan.pools.retain(|planned| planned.name == *name);
        ensure!(
            !plan.pools.is_empty(),
            "--pool: the plan has no pool {name:?}, only {names}"
        );
    }
    let unplaced = (!plan.unplaced.is_empty()).then(|| {
        let hosts = some_of(&plan.unplaced, 12);
        format!(
            "{hosts}: too few of that architecture and vendor for a pool of {}",
            args.min_hosts
        )
    });
    match args.output.target() {
        Some(target) => {
            let subjects: Vec<_> = (plan.pools.iter())
                .map(
                    |PlannedPool {
                         name,
                         pool,
                         selector,
                         ..
                     }| Subject {
                        pool,
                        name,
                        selector: Some(selector),
                    },
                )
                .collect();
            pools::write_exports(catalog, target, &subjects, |subject| {
                args.heading(target, subject, subjects.len())
            })?;
            unplaced
                .iter()
                .for_each(|hosts| output::warn(format_args!("in no pool: {hosts}")));
        }
        None => output::emit(args.output.format(), &plan, |page| {
            describe(page, &plan, pool_count, unplaced.as_deref());
            page.next("add -o vmclass, kubevirt, proxmox or libvirt to print each pool's model");
        })?,
    }
    Ok(plan.unplaced.is_empty().into())
}

impl Args {
    fn adjust_selector(&self, planned: &mut PlannedPool) {
        if let Some(key) = &self.pool_label {
            planned.selector = Selector {
                match_labels: [(key.clone(), planned.name.clone())].into(),
                ..Selector::default()
            };
        } else if let Some(chosen) = self.fleet.hosts.selector.as_ref() {
            // Nodes that -l left out of the plan may have the same CPUs.
            planned
                .selector
                .match_expressions
                .extend(chosen.requirements());
        }
    }

    /// A comment that names the pool's hosts.
    fn heading(&self, target: Target, subject: &Subject, pools: usize) -> String {
        let names: Vec<_> = subject
            .pool
            .hosts
            .iter()
            .map(|name| name.escape_debug().to_string())
            .collect();
        let mut lines = vec![format!("{}: {}", subject.name, names.join(", "))];
        if let Some(key) = self
            .pool_label
            .as_ref()
            .filter(|_| matches!(target, Target::Vmclass | Target::Kubevirt))
        {
            let is_plain = |name: &str| {
                name.chars()
                    .all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c))
            };
            let quoted = |name: &String| {
                if is_plain(name) {
                    name.clone()
                } else {
                    format!("'{}'", name.replace('\'', r"'\''"))
                }
            };
            let nodes: Vec<_> = names.iter().map(quoted).collect();
            lines.push(format!(
                "kubectl label nodes --overwrite -- {} {key}={}",
                nodes.join(" "),
                subject.name
            ));
        }
        let comment = |line: &String| match target {
            Target::Libvirt => format!(
                "<!-- {} -->\n",
                line.replace("--", r"-\u{2d}").replace("--", r"-\u{2d}")
            ),
            // Alone, the value is meant for a command line.
            Target::Qemu if pools == 1 => String::new(),
            _ => format!("# {line}\n"),
        };
        lines.iter().map(comment).collect()
    }
}

fn describe(page: &mut Page, plan: &Plan, pool_count: usize, unplaced: Option<&str>) {
    let share = |score: usize| {
        (score * 1000)
            .checked_div(plan.ideal_score)
            .map_or("-".to_owned(), |part| {
                format!("{}.{}%", part / 10, part % 10)
            })
    };
    let keep = if pool_count == 1 { "keeps" } else { "keep" };
    page.line(format_args!(
        "{} {keep} {} of the features that the hosts could give alone.",
        count(pool_count, "pool"),
        share(plan.score)
    ));
    page.field("objective", plan.objective);
    let types = count(plan.cpu_types, "CPU type");
    page.field(
        "search",
        match plan.exact {
            true => format!("exact, over {types}"),
            false => format!(
                "a heuristic, since a vendor has over 12 of the {types}; a better plan may exist"
            ),
        },
    );
    unplaced
        .iter()
        .for_each(|hosts| page.field("in no pool", hosts));
    if plan.pools.is_empty() {
        return;
    }
    let outline = |pool: &PoolSummary| {
        format!(
            "{} ×{}",
            pool.model.as_deref().unwrap_or("no model"),
            pool.hosts
        )
    };
    page.gap();
    page.table(
        ["POOLS", "KEPT", "GAIN", "NEW POOLS"],
        plan.steps.iter().map(|step| {
            [
                format!(
                    "{}{}",
                    step.pools,
                    if step.pools == pool_count {
                        " (this plan)"
                    } else {
                        ""
                    }
                ),
                share(step.score),
                if step.gain == 0 {
                    String::new()
                } else {
                    format!("+{}", share(step.gain))
                },
                some_of(step.new_pools.iter().map(outline), 4),
            ]
        }),
    );
    for PlannedPool { name, pool, .. } in &plan.pools {
        page.gap();
        page.line(format_args!("{name}, {}", pools::headline(pool)));
        page.field("hosts", some_of(&pool.hosts, 12));
        page.field("features", pool.features.len());
        page.list(
            "warning",
            pool.warnings.iter().map(|warning| &warning.message),
        );
    }
}
