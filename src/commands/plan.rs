use anyhow::{Context as _, Result, bail, ensure};
use hostcap_compute::analysis::{Plan, PlannedPool, PoolRoom, PoolSummary, Request};
use hostcap_compute::cpu::Vendor;
use hostcap_compute::k8s::{Selector, check_key};
use hostcap_compute::platform::export::{Subject, Target};
use hostcap_compute::platform::kubevirt::Installation;
use hostcap_compute::text::{count, some_of};

use hostcap_compute::vm::Answer;

use crate::Outcome;
use crate::context::Context;
use crate::input::{VmArgs, VmForm};
use crate::output::{self, Page, shown_or};
use crate::pools::{self, PoolArgs, PoolFormat};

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
    fleet: PoolArgs,

    #[command(flatten)]
    vms: VmArgs,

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
    let context = &args.fleet.stack.apply(context);
    let catalog = context.catalog();
    if let Some(key) = &args.pool_label {
        check_key(key).context("--pool-label")?;
    }
    let mut input = args
        .fleet
        .loader()
        .vms(&args.vms.vms, VmForm::Any)
        .load(context)?;
    let (hosts, workloads) = (
        input.hosts()?,
        input.workloads_if_any()?.unwrap_or_default(),
    );
    let fleet = hosts.fleet(context)?.with_workloads(&workloads);
    let mut request = args.fleet.request(catalog, fleet.hosts())?;
    request.vendor = args.vendor.as_deref().map(Vendor::from);
    let families = pools::split(fleet.pools(&request))?.pools;
    let usual = DEFAULT_POOLS.max(families.len());
    let limits = Request {
        max_pools: args.max_pools.map_or(usual, usize::from),
        min_hosts: args.min_hosts.get(),
        name: &args.name,
    };
    let mut plan = match fleet.plan(&request, limits) {
        Ok(plan) => plan,
        Err(error) => bail!("{error}; raise --max-pools, or choose hosts with --vendor or -l"),
    };
    for planned in &mut plan.pools {
        args.adjust_selector(planned);
        planned.judge_room(&fleet, &workloads.vms);
    }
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
        let (hosts, least) = (some_of(&plan.unplaced, 12), args.min_hosts);
        format!("{hosts}: too few of that architecture and vendor for a pool of {least}")
    });
    match args.output.target() {
        Some(target) => {
            let subjects = plan.pools.iter().map(|planned| Subject {
                pool: &planned.pool,
                name: &planned.name,
                selector: Some(&planned.selector),
            });
            let heading = |subject: &Subject| args.heading(target, subject, plan.pools.len());
            pools::write_exports(
                catalog,
                (target, Installation::of(None, fleet.hosts())),
                &Vec::from_iter(subjects),
                heading,
            )?;
            for (name, room) in plan
                .pools
                .iter()
                .filter_map(|it| Some((&it.name, it.room?)))
            {
                if room.keeps_reserve != Answer::Yes {
                    output::warn(format_args!("{name}: {}", reserve_in_words(room)));
                }
            }
            if let Some(hosts) = unplaced {
                output::warn(format_args!("in no pool: {hosts}"));
            }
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
            let expressions = &mut planned.selector.match_expressions;
            expressions.extend(chosen.requirements());
        }
    }

    /// A comment that names the pool's hosts.
    fn heading(&self, target: Target, subject: &Subject, pools: usize) -> String {
        let hosts = subject.pool.hosts.iter();
        let names: Vec<_> = hosts.map(|name| name.escape_debug().to_string()).collect();
        let mut lines = vec![format!("{}: {}", subject.name, names.join(", "))];
        if let (Some(key), Target::Vmclass | Target::Kubevirt) = (&self.pool_label, target) {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
            let quoted = |name: &String| match name.chars().all(is_plain) {
                true => name.clone(),
                false => format!("'{}'", name.replace('\'', r"'\''")),
            };
            let nodes = Vec::from_iter(names.iter().map(quoted)).join(" ");
            let label = format!("{key}={}", subject.name);
            lines.push(format!(
                "kubectl label nodes --overwrite -- {nodes} {label}"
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
    let share = |score: usize| match (score * 1000).checked_div(plan.ideal_score) {
        Some(part) => format!("{}.{}%", part / 10, part % 10),
        None => "-".to_owned(),
    };
    page.line(format_args!(
        "With {}, guests get {} of the CPU features that their hosts could give them.",
        count(pool_count, "pool"),
        share(plan.score)
    ));
    page.field("objective", plan.objective);
    let types = count(plan.cpu_types, "CPU type");
    page.field(
        "search",
        match plan.exact {
            true => format!("exact: no better plan exists for these {types}"),
            false => format!(
                "a heuristic, since a vendor has over 12 of the {types}; a better plan may exist"
            ),
        },
    );
    page.list("in no pool", unplaced);
    if plan.pools.is_empty() {
        return;
    }
    let outline = |pool: &PoolSummary| {
        let model = pool.model.as_deref().unwrap_or("no model");
        format!("{model} ×{}", pool.hosts)
    };
    let rows = plan.steps.iter().map(|step| {
        let pools = match step.pools == pool_count {
            true => format!("{pool_count} (this plan)"),
            false => step.pools.to_string(),
        };
        let gain = (step.gain > 0).then(|| format!("+{}", share(step.gain)));
        let new_pools = some_of(step.new_pools.iter().map(outline), 4);
        [pools, share(step.score), shown_or(gain, ""), new_pools]
    });
    page.gap();
    page.table(["POOLS", "KEPT", "GAIN", "NEW POOLS"], rows);
    for PlannedPool {
        name, pool, room, ..
    } in &plan.pools
    {
        page.gap();
        page.line(format_args!("{name}, {}", pools::headline(pool)));
        page.field("hosts", some_of(&pool.hosts, 12));
        page.field("features", pool.features.len());
        page.list("room", room.map(reserve_in_words));
        page.list("warning", pool.warnings.iter().map(|it| &it.message));
    }
}

fn reserve_in_words(room: PoolRoom) -> String {
    let share = match room.keeps_reserve {
        Answer::Yes => "all",
        Answer::Unknown => "it is unknown whether all",
        Answer::No => "not all",
    };
    format!(
        "if one of its hosts fails, {share} of its VMs ({}) can start again within the pool",
        room.vms
    )
}
