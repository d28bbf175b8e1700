//! `hostcap maintain`.

mod platform;
mod site;
mod text;

use std::io::{Write, stderr, stdin};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use hostcap_compute::analysis::maintain::{
    Approved, Consent, Entry, Event, HostStage, Progress, Reach, Run, Status,
};
use hostcap_controller::runtime::parse_duration;
use platform::Platform;
use schemars::JsonSchema;
use serde::Serialize;
use site::LiveSite;

use crate::Outcome;
use crate::context::Context;
use crate::output::{self, Format, Page};
use crate::pools::StackArgs;
use crate::saved_plan::{self, Record};
use crate::ssh::SshArgs;

const EXAMPLES: &str = "\
Examples:
  hostcap drain --all --at-once 2 --cluster --save plan.json
  hostcap maintain plan.json                      you maintain each host when it is empty
  hostcap maintain plan.json --run './patch \"$HOSTCAP_HOST\"' --reboots
  hostcap maintain plan.json --status             how far it is, and what moved when

It may be interrupted or killed at any time; run it again to go on. Exit status: 0 once every host
has been maintained and is back, and 1 until then.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The file that `drain --save` wrote
    plan: PathBuf,

    /// Run this through the shell for each empty host, with HOSTCAP_HOST set [default: wait for you]
    #[arg(long, value_name = "COMMAND")]
    run: Option<String>,

    /// Do not ask before starting
    #[arg(short, long)]
    yes: bool,

    /// Only report how far the window is, and what has happened
    #[arg(long, conflicts_with_all = ["repeat", "done"])]
    status: bool,

    /// Count a host as back only once it has rebooted
    #[arg(long)]
    reboots: bool,

    /// How long a host that has not rebooted must stay up after its maintenance to count as back
    #[arg(long, value_name = "TIME", default_value = "90s", value_parser = parse_duration)]
    settle: Duration,

    /// Stop after waiting this long for one thing, such as a host's return or a disruption budget
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = parse_duration)]
    timeout: Duration,

    /// Run the command again for these hosts, where it failed or was cut off
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    repeat: Vec<String>,

    /// Say that these hosts, which were handed over, have been maintained
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    done: Vec<String>,

    /// Also evict the pods that no controller would make again
    #[arg(long)]
    force: bool,

    /// Also evict the pods that have emptyDir volumes, whose data is lost
    #[arg(long)]
    delete_emptydir_data: bool,

    #[command(flatten)]
    ssh: SshArgs,

    /// How to print the state at the end; progress goes to standard error
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
}

/// The JSON and YAML output.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Output<'a> {
    #[serde(flatten)]
    status: Status<'a>,
    /// Another process is carrying the plan out.
    is_running: bool,
    /// All that has happened, in order.
    record: &'a [Entry],
}

pub(crate) fn run(args: Args, context: &Context) -> Result<Outcome> {
    let saved = saved_plan::read(&args.plan)?;
    let plan = saved
        .approved()
        .with_context(|| args.plan.display().to_string())?;
    let (record, taken) = (
        Record::of(&args.plan, &saved)?,
        "another run of this plan is at work; --status shows how far it is",
    );
    let progress = record.read()?.1;
    if args.status || progress.is_finished() {
        return args.report(&plan, &record);
    }
    ensure!(!record.is_locked(), taken);
    ensure!(
        args.settle < args.timeout,
        "--timeout must be longer than --settle"
    );
    ensure!(
        args.run.as_ref().is_none_or(|it| !it.trim().is_empty()),
        "--run: the command is empty"
    );
    args.operators_word(&progress)?;
    let mut context = StackArgs::of_names(&saved.options.stack)?.apply(context);
    context.cluster = platform::cluster_of(&saved.reach, &context.cluster);

    if let Reach::Cluster { .. } = saved.reach {
        // A kubeconfig that is missing should show before the question.
        context.cluster.read(async |_| Ok(()))?;
    }

    let mut page = Page::default();
    text::write_intent(&mut page, &plan, &progress, &context, args.run.as_deref());
    output::tell(&page);
    if !args.yes && !is_confirmed()? {
        output::note("nothing was changed");
        return Ok(Outcome::No);
    }

    // Another run may have come and gone while this one asked.
    let (open, mut progress) = (record.open()?.context(taken)?, record.read()?.1);
    let run = progress
        .run()
        .map_or_else(saved_plan::new_id, str::to_owned);
    let (mut site, words) = {
        let mut ssh = args.ssh.options();
        // One read, or one quick command such as the wait for HA's maintenance mode, must leave time for more.
        ssh.timeout = ssh.timeout.max(args.timeout / 10);
        let platform = Platform::connect(&saved, &run, ssh, &context)?;
        (
            LiveSite::new(&plan, platform, open, args.run.as_deref())?,
            args.operators_word(&progress)?,
        )
    };
    // The ID is stored before the claim, so a run that dies in between does not lock itself out.
    site.begin(Event::Began { run }, &mut progress)?;
    site.platform.claim().inspect_err(|_| {
        // A copy that is refused must not keep the hosts on which a reboot has wiped the claim.
        if !progress.has_begun() {
            site.platform.release();
        }
    })?;
    let consent = Consent {
        has_command: args.run.is_some(),
        timeout: args.timeout,
        settle: args.settle,
        needs_reboot: args.reboots,
        evicts_bare_pods: args.force,
        deletes_scratch_data: args.delete_emptydir_data,
    };
    Run::new(&plan, context.catalog(), consent, &mut site, &mut progress).go(words)?;
    if progress.is_finished() || !progress.has_begun() {
        site.platform.release();
    }
    drop(site);
    args.report(&plan, &record)
}

impl Args {
    /// What `--repeat` and `--done` say, as events.
    fn operators_word(&self, progress: &Progress) -> Result<Vec<Event>> {
        let named = [("--repeat", &self.repeat), ("--done", &self.done)];
        for (flag, host) in named
            .iter()
            .flat_map(|(flag, hosts)| hosts.iter().map(move |it| (flag, it)))
        {
            use HostStage::{CommandFailed, WithCommand, WithOperator};
            let is_handed_over = matches!(
                progress.stage(host),
                WithCommand | CommandFailed | WithOperator
            );
            ensure!(
                is_handed_over,
                "{flag}: {host} is not a host whose maintenance is unfinished; --status lists the hosts"
            );
            ensure!(
                !(self.repeat.contains(host) && self.done.contains(host)),
                "{host} is given to both --repeat and --done"
            );
        }
        let repeated = self
            .repeat
            .iter()
            .cloned()
            .map(|host| Event::Repeated { host });
        Ok(repeated
            .chain(
                self.done
                    .iter()
                    .cloned()
                    .map(|host| Event::Maintained { host }),
            )
            .collect())
    }

    fn report(&self, plan: &Approved, record: &Record) -> Result<Outcome> {
        let (entries, progress) = record.read()?;
        let result = Output {
            status: progress.status(plan),
            is_running: record.is_locked(),
            record: &entries,
        };
        output::emit(self.output, &result, |page| {
            text::write_status(page, &result, record, self.status)
        })?;
        Ok(result.status.ok.into())
    }
}

fn is_confirmed() -> Result<bool> {
    write!(stderr(), "\nCarry this out? [y/N] ")?;
    let mut answer = String::new();
    if stdin().read_line(&mut answer)? == 0 {
        writeln!(stderr())?;
        bail!("no answer came, and nothing was changed; add --yes to start without the question");
    }
    Ok(["y", "yes"].contains(&&*answer.trim().to_lowercase()))
}
