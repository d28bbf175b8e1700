//! The command line's top level.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches};
use hostcap_compute::fleet::{Assumed, UnknownAssumption};

use crate::cluster::ClusterArgs;
use crate::context::Context;
use crate::{Outcome, commands, output};

const EXAMPLES: &str = "\
Examples:
  hostcap demo                        a stuck VM and its cure, on a built-in fleet
  hostcap probe                       what this host can give a guest
  hostcap check fleet/                whether each VM of a folder can start and move
  hostcap check --cluster             the same in a KubeVirt cluster
  hostcap drain node-3 --cluster      where its VMs go during a maintenance
  hostcap capacity --cluster          whether every VM survives a failed host
  hostcap baseline --cluster          the CPU model that runs on every node
  hostcap report fleet/ --out r.html  all of it on one page

Exit status: 0 for success or yes, 1 for a clean no, 2 for an error.";

/// The headings of `--help`, each with its commands. clap itself can list them only under one.
const JOBS: [(&str, &str); 7] = [
    ("Look at hosts", "demo probe collect"),
    (
        "Judge VMs and changes",
        "check can-migrate drain capacity diff report",
    ),
    ("Carry a maintenance out", "maintain"),
    ("Choose a CPU model", "baseline explain plan models"),
    ("Put VMs on classes", "class fit render adopt"),
    ("Run in a cluster", "agent controller crd storage"),
    ("Get help", "schema completions man"),
];

/// Says whether VMs can start and move across unlike hosts, and finds a CPU model that runs on all
#[derive(clap::Parser)]
#[command(name = "hostcap", version, after_help = EXAMPLES, max_term_width = 100)]
pub(crate) struct Cli {
    /// Read CPU features and models from this libvirt CPU map instead of the built-in one
    #[arg(
        long,
        global = true,
        value_name = "DIR",
        env = "HOSTCAP_CPU_MAP",
        display_order = 900
    )]
    cpu_map: Option<PathBuf>,

    /// Vouch for what nothing shows: that the hosts reach the same disks (storage), have the same
    /// networks (networks), and that no rule of the cluster is in the way (cluster)
    #[arg(
        long,
        global = true,
        value_name = "FACTS",
        env = "HOSTCAP_ASSUME",
        value_parser = assumptions,
        display_order = 899
    )]
    assume: Vec<BTreeSet<Assumed>>,

    #[command(flatten)]
    cluster: ClusterArgs,

    #[command(subcommand)]
    command: Command,
}

// Only the chosen command's flags are built, so its description has to stand here.
#[derive(clap::Subcommand)]
#[command(defer = true)]
enum Command {
    /// Show a stuck VM, its cure and a drain plan on a built-in fleet; it needs no cluster
    Demo(Box<commands::demo::Args>),
    /// Show what one host can give a guest
    Probe(Box<commands::probe::Args>),
    /// Capture hosts and their VMs through your own ssh
    Collect(Box<commands::collect::Args>),
    /// Compute the richest CPU model that runs on every host of each pool
    Baseline(Box<commands::baseline::Args>),
    /// List the x86 CPU models, and the QEMU, libvirt and Proxmox releases that know them
    Models(Box<commands::models::Args>),
    /// Show which hosts cost which features, why nodes are in a class, and what would change
    Explain(Box<commands::explain::Args>),
    /// Divide hosts into pools with a CPU model each; `drain` is what plans a maintenance
    Plan(Box<commands::plan::Args>),
    /// Say whether a running VM can move from one host to others, and why not
    ///
    /// Without --vm, the VM has all that its first host offers, as with host-model, and that host's
    /// address width and newest machine type. It has invtsc only with --keep invtsc.
    CanMigrate(Box<commands::can_migrate::Args>),
    /// Say where VMs can start and move, and which a drain would strand
    Check(Box<commands::check::Args>),
    /// Plan a maintenance: which hosts go down together, and where each of their VMs goes
    Drain(Box<commands::drain::Args>),
    /// Carry out a plan that `drain --save` wrote, and go on where an earlier run stopped
    Maintain(Box<commands::maintain::Args>),
    /// Say whether every VM starts again after hosts fail, and how many more VMs fit
    Capacity(Box<commands::capacity::Args>),
    /// Compare two snapshots of a host or a fleet: what was lost, and what that breaks
    Diff(Box<commands::diff::Args>),
    /// Write one self-contained HTML page about hosts and their VMs
    Report(Box<commands::report::Args>),
    /// Print the status that the controller would give each VirtualMachineClass
    Class(Box<commands::class::Args>),
    /// Say whether a VM size meets a class's sizing policy, and fits one of its nodes
    ///
    /// The verdict is the admission webhook's. The VM asks a node for all that its launcher pod
    /// would. What the given VMs and pods take, or with --cluster the cluster's pods, is taken off.
    Fit(Box<commands::fit::Args>),
    /// Put a class on KubeVirt VM manifests, as the webhook would
    ///
    /// Given one class, every VM gets it. Given several, a VM gets the one that its hostcap.io/class
    /// label names, or else the default. Other objects pass through. If any VM is refused, nothing is
    /// printed and the exit status is 1.
    Render(Box<commands::render::Args>),
    /// Plan moving existing KubeVirt VMs onto classes; it changes nothing
    ///
    /// The best class for a VM keeps its CPU vendor; then it has a CPU of its own rather than the
    /// host's, so that the VM can migrate; then it loses the fewest features; then it has the most nodes.
    Adopt(Box<commands::adopt::Args>),
    /// Keep one Node's labels true
    Agent(Box<commands::agent::Args>),
    /// Keep every VirtualMachineClass's status true, and watch whether VMs can migrate
    ///
    /// It needs only a kubeconfig, or a pod's service account. Listeners, webhooks and leader election
    /// are off until a flag turns them on.
    Controller(Box<commands::controller::Args>),
    /// Print the VirtualMachineClass CustomResourceDefinition
    ///
    /// By itself it serves and stores v1alpha3, and needs no webhook. Told where the controller's
    /// conversion webhook is, it serves v1alpha2 as well.
    Crd(Box<commands::crd::Args>),
    /// Show and migrate the API version in which etcd keeps classes; it is not about disks
    Storage(Box<commands::storage::Args>),
    /// Print the JSON Schema of what a command prints with -o json
    Schema(Box<commands::schema::Args>),
    /// Print a shell's completion script
    Completions(Box<commands::completions::Args>),
    /// Print the manual page
    Man(Box<commands::man::Args>),
}

fn with_commands_by_job(program: clap::Command) -> clap::Command {
    let styles = program.get_styles();
    let (bold, literal) = (styles.get_header(), styles.get_literal());
    let mut page = "{about}\n\n{usage-heading} {usage}\n".to_owned();
    for (job, names) in JOBS {
        page += &format!("\n{bold}{job}:{bold:#}\n");
        for name in names.split(' ') {
            let about = program.find_subcommand(name).and_then(|it| it.get_about());
            let about = about.cloned().unwrap_or_default();
            page += &format!("  {literal}{name:11}{literal:#}  {about}\n");
        }
    }
    page += &format!("\n{bold}Options:{bold:#}\n{{options}}{{after-help}}");
    program.help_template(page)
}

/// A list with commas. An empty one assumes nothing, so that `--assume ''` undoes the variable.
fn assumptions(list: &str) -> Result<BTreeSet<Assumed>, UnknownAssumption> {
    let words = list.split(',').filter(|word| !word.trim().is_empty());
    words.map(str::parse).collect()
}

impl Cli {
    /// Parses the arguments, or exits with help or a usage error.
    pub(crate) fn from_environment() -> Self {
        let program = std::env::args_os().next().unwrap_or_default();
        let mut command = with_commands_by_job(Self::command());
        if Path::new(&program).file_stem() == Some("kubectl-hostcap".as_ref()) {
            command = command.bin_name("kubectl hostcap");
        }
        let parsed = command
            .try_get_matches()
            .and_then(|matches| Self::from_arg_matches(&matches));
        parsed.unwrap_or_else(|error| {
            // A usage error quotes the argument, which may be a file's name from a glob.
            let message = error.render().to_string();
            if error.use_stderr() && message.lines().any(|line| output::printable(line) != line) {
                output::error(message.trim_start_matches("error: "));
                std::process::exit(error.exit_code());
            }
            error.exit()
        })
    }

    pub(crate) fn run(self) -> Result<Outcome> {
        let assumed = self.assume.into_iter().flatten().collect();
        let context = Context::new(self.cpu_map.as_deref(), assumed, self.cluster)?;
        match self.command {
            Command::Demo(args) => commands::demo::run(*args, &context),
            Command::Probe(args) => commands::probe::run(*args, &context),
            Command::Collect(args) => commands::collect::run(*args, &context),
            Command::Baseline(args) => commands::baseline::run(*args, &context),
            Command::Models(args) => commands::models::run(*args, &context),
            Command::Explain(args) => commands::explain::run(*args, &context),
            Command::Plan(args) => commands::plan::run(*args, &context),
            Command::CanMigrate(args) => commands::can_migrate::run(*args, &context),
            Command::Check(args) => commands::check::run(*args, &context),
            Command::Drain(args) => commands::drain::run(*args, &context),
            Command::Maintain(args) => commands::maintain::run(*args, &context),
            Command::Capacity(args) => commands::capacity::run(*args, &context),
            Command::Diff(args) => commands::diff::run(*args, &context),
            Command::Report(args) => commands::report::run(*args, &context),
            Command::Class(args) => commands::class::run(*args, &context),
            Command::Fit(args) => commands::fit::run(*args, &context),
            Command::Render(args) => commands::render::run(*args, &context),
            Command::Adopt(args) => commands::adopt::run(*args, &context),
            Command::Agent(args) => commands::agent::run(*args, &context),
            Command::Controller(args) => commands::controller::run(*args, &context),
            Command::Crd(args) => commands::crd::run(*args, &context),
            Command::Storage(args) => commands::storage::run(*args, &context),
            Command::Schema(args) => commands::schema::run(*args, &context),
            Command::Completions(args) => commands::completions::run(*args, &context),
            Command::Man(args) => commands::man::run(*args, &context),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_help_lists_each_command_once() {
        let program = Cli::command();
        let mut all: Vec<_> = program.get_subcommands().map(|it| it.get_name()).collect();
        let mut listed: Vec<_> = JOBS.iter().flat_map(|(_, it)| it.split(' ')).collect();
        all.sort_unstable();
        listed.sort_unstable();
        assert_eq!(listed, all);
    }
}
