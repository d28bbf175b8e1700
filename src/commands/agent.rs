use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use hostcap_compute::host::labels::reconcile::{Findings, LabelChange};
use hostcap_compute::text::count;
use hostcap_controller::agent::{Agent, AgentMetrics, Options, Pass, Probes};
use hostcap_controller::runtime::parse_duration;
use hostcap_probe::live;

use super::probe::{LabelArgs, SourceArgs};
use crate::context::{Context, block_on};
use crate::daemon::DaemonArgs;
use crate::output::{self, Format, Page};
use crate::{Outcome, input};

const EXAMPLES: &str = "\
Examples:
  hostcap agent --node-name n1                         keep n1's labels true for this host
  hostcap agent --node-name n1 --once --from n1.json   label n1 from a capture
  hostcap agent --node-name n1 --take-over --libvirt qemu:///system --dry-run
  hostcap agent --node-name n1 --cleanup               remove all that the agent wrote";

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, args_override_self = true)]
pub(crate) struct Args {
    /// The Node that this host is
    #[arg(long, value_name = "NAME", env = "NODE_NAME")]
    node_name: String,

    /// Label the Node and exit
    #[arg(long)]
    once: bool,

    /// Show what would change, and exit
    #[arg(long)]
    dry_run: bool,

    /// Read the host from a capture instead of probing this one
    #[arg(long, value_name = "INPUT", conflicts_with = "sources")]
    from: Option<PathBuf>,

    /// The time between probes
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = interval)]
    interval: Duration,

    /// Replace KubeVirt's labeller, and delete its labels that do not hold; needs libvirt
    #[arg(long)]
    take_over: bool,

    /// Remove all that the agent wrote, undo a take-over, and exit
    #[arg(long, conflicts_with_all = ["take_over", "from", "sources"])]
    cleanup: bool,

    /// With --take-over or --cleanup, remove labels even if running VMs select on them
    #[arg(long)]
    force: bool,

    /// The format of the changes that --once, --dry-run and --cleanup print
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    sources: SourceArgs,

    #[command(flatten)]
    labels: LabelArgs,

    #[command(flatten)]
    daemon: DaemonArgs,
}

fn interval(text: &str) -> Result<Duration> {
    let interval = parse_duration(text)?;
    ensure!(interval >= SHORTEST_INTERVAL, "it must be at least 100ms");
    Ok(interval)
}

pub(crate) fn run(args: Args, context: &Context) -> Result<Outcome> {
    if args.cleanup {
        let pass = block_on(async { Ok(args.agent(context).await?.clean_up().await?) })?;
        args.report(&pass)?;
    } else if args.once || args.dry_run {
        let findings = args.prober(context)()?;
        findings.warnings().iter().for_each(output::warn);
        let pass = block_on(async { Ok(args.agent(context).await?.label(&findings).await?) })?;
        args.report(&pass)?;
    } else {
        let reads_stdin = args.from.as_deref() == Some(Path::new("-"));
        ensure!(
            !reads_stdin,
            "standard input can be read only once: add --once"
        );
        args.keep(context)?;
    }
    Ok(Outcome::Yes)
}

impl Args {
    async fn agent(&self, context: &Context) -> Result<Agent> {
        let options = Options {
            take_over: self.take_over,
            force: self.force,
            dry_run: self.dry_run,
        };
        let client = context.cluster.connect().await?;
        Ok(Agent::new(client, &self.node_name, options))
    }

    fn prober(&self, context: &Context) -> impl Fn() -> Result<Findings> + Send + 'static {
        let (from, context) = (self.from.clone(), context.clone());
        let (sources, labels) = (self.sources.options(), self.labels.options());
        move || {
            let host = match &from {
                Some(capture) => input::host(capture, &context)?,
                None => live::probe_record(&sources, context.catalog())?,
            };
            Ok(Findings::new(&host, &labels))
        }
    }

    fn keep(&self, context: &Context) -> Result<()> {
        let probe = self.prober(context);
        let first = probe()?;
        self.daemon.run(async |process| {
            let ready = process.readiness.gate("labels");
            let metrics = AgentMetrics::new(&process.metrics);
            let probes = Probes::start(first, self.interval, metrics.clone(), probe)?;
            let agent = self.agent(context).await?;
            let keeping = agent.keep(probes, &metrics, &ready);
            let failure = process.shutdown.unless_requested(keeping).await;
            failure.map_or(Ok(()), |error| Err(error.into()))
        })
    }

    fn report(&self, pass: &Pass) -> Result<()> {
        pass.warnings().iter().for_each(output::warn);
        output::emit(self.output, pass, |page| self.describe(&pass.changes, page))
    }

    fn describe(&self, changes: &[LabelChange], page: &mut Page) {
        let node = &self.node_name;
        if changes.is_empty() {
            return page.line(format_args!("{node}: no label to change"));
        }
        let added = changes.iter().filter(|c| c.from.is_none()).count();
        let removed = changes.iter().filter(|c| c.to.is_none()).count();
        let changed = changes.len() - added - removed;
        let added = count(added, "label");
        let tense = if self.dry_run { " would be" } else { "" };
        page.line(format_args!(
            "{node}: {added}{tense} added, {changed} changed, {removed} removed"
        ));
        if !self.dry_run {
            return;
        }
        page.gap();
        for LabelChange { label, from, to } in changes {
            for (sign, value) in [('-', from), ('+', to)] {
                if let Some(value) = value {
                    page.line(format_args!("{sign} {label}={value}"));
                }
            }
        }
    }
}
