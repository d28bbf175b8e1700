//! The flags that name a fleet.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use hostcap_compute::Fleet;
use hostcap_compute::host::{FailedRead, Host};
use hostcap_compute::k8s::Selector;
use hostcap_compute::platform::Workloads;
use hostcap_compute::text::{count, some_of};
use hostcap_controller::read;
use hostcap_probe::capture::{Reader, Records};

use super::model;
use super::progress::Progress;
use super::vms::workloads_beside;
use crate::context::{Context, block_on};
use crate::{cluster, output};

const INPUT_HELP: &str = "Files, directories or archives of hosts, or - for standard input: hostcap reports, \
    Nodes from kubectl, libvirt XML, cpuid -r, lscpu or /proc/cpuinfo. \
    model:NAME is a hypothetical host of that CPU model";

/// How many unreadable hosts an error lists.
const ERRORS_SHOWN: usize = 10;

// A fleet given as positional arguments. A doc comment here would become the command's help.
#[derive(clap::Args)]
pub(crate) struct FleetArgs {
    #[arg(value_name = "INPUT", help = INPUT_HELP, conflicts_with = "cluster")]
    inputs: Vec<PathBuf>,

    #[command(flatten)]
    options: FleetOptions,
}

// A fleet given after `--nodes`.
#[derive(clap::Args)]
pub(crate) struct NodesArgs {
    #[arg(long, value_name = "INPUT", num_args = 1.., help = INPUT_HELP, conflicts_with = "cluster")]
    nodes: Vec<PathBuf>,

    #[command(flatten)]
    options: FleetOptions,
}

#[derive(Clone, clap::Args)]
pub(crate) struct FleetOptions {
    /// Read the Nodes of the current kubeconfig context instead of files
    #[arg(long)]
    cluster: bool,

    /// Keep only the hosts whose labels match, as in `zone=a,!spot`
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<Selector>,

    /// Go on without the hosts that cannot be read; the result may not hold for them
    #[arg(long)]
    skip_invalid: bool,
}

impl FleetArgs {
    /// Every host that the flags name, for [`Hosts::fleet`].
    pub(crate) fn read(&self, context: &Context) -> Result<Hosts> {
        self.options.read(&self.inputs, "an INPUT", context)
    }

    pub(crate) fn is_cluster(&self) -> bool {
        self.options.cluster
    }

    /// The VMs of `files`, or with none those that come with the hosts.
    pub(crate) fn workloads(&self, files: &[PathBuf]) -> Result<Option<Workloads>> {
        workloads_beside(files, &self.inputs, self.options.cluster)
    }

    pub(crate) fn inputs(&self) -> &[PathBuf] {
        &self.inputs
    }

    /// What people would call the fleet: its kubeconfig context, or its files.
    pub(crate) fn name(&self) -> String {
        if self.options.cluster {
            return cluster::context_name().unwrap_or_else(|| "This cluster".to_owned());
        }
        let names = self.inputs.iter().map(|path| {
            let whole = path.canonicalize().unwrap_or_else(|_| path.clone());
            whole.file_name().unwrap_or_default().display().to_string()
        });
        some_of(names, 2)
    }

    pub(crate) fn skips_invalid(&self) -> bool {
        self.options.skip_invalid
    }

    pub(crate) fn selector(&self) -> Option<&Selector> {
        self.options.selector.as_ref()
    }
}

impl NodesArgs {
    /// Every host that the flags name, for [`Hosts::fleet`].
    pub(crate) fn read(&self, context: &Context) -> Result<Hosts> {
        self.options.read(&self.nodes, "--nodes INPUT", context)
    }

    /// As [`read`](Self::read), for a question about moves. A host that `hostcap collect` could not
    /// read is no error here, since the answer names it.
    pub(crate) fn read_for_moves(&self, context: &Context) -> Result<Hosts> {
        (self.options).read_as(
            &self.nodes,
            "--nodes INPUT",
            FailedReads::AreJudged,
            context,
        )
    }

    pub(crate) fn is_cluster(&self) -> bool {
        self.options.cluster
    }

    /// Where the flags name no hosts, takes those that `hostcap collect` stored beside these VMs.
    pub(crate) fn default_to_collected(&mut self, vm_paths: &[PathBuf]) {
        if !self.names_hosts() {
            self.nodes = super::vm_files::collected_folders(vm_paths);
        }
    }

    /// The VMs of `files`, or with none those that come with the hosts.
    pub(crate) fn workloads(&self, files: &[PathBuf]) -> Result<Option<Workloads>> {
        workloads_beside(files, &self.nodes, self.options.cluster)
    }

    /// Whether any of the flags is given.
    pub(crate) fn is_given(&self) -> bool {
        self.names_hosts() || self.options.selector.is_some()
    }

    /// Whether there is a fleet in which to look hosts up by name.
    pub(crate) fn names_hosts(&self) -> bool {
        self.options.cluster || !self.nodes.is_empty()
    }

    pub(crate) fn options(&self) -> &FleetOptions {
        &self.options
    }
}

impl FleetOptions {
    pub(crate) fn is_cluster(&self) -> bool {
        self.cluster
    }

    /// Every host of these inputs, even with `--cluster`.
    pub(crate) fn read_files(&self, paths: &[PathBuf], context: &Context) -> Result<Hosts> {
        let offline = Self {
            cluster: false,
            ..self.clone()
        };
        offline.read(paths, "an INPUT", context)
    }

    /// Every host of the cluster, or else of these inputs.
    pub(crate) fn read(&self, paths: &[PathBuf], usage: &str, context: &Context) -> Result<Hosts> {
        self.read_as(paths, usage, FailedReads::AreInvalid, context)
    }

    fn read_as(
        &self,
        paths: &[PathBuf],
        usage: &str,
        failed_reads: FailedReads,
        context: &Context,
    ) -> Result<Hosts> {
        ensure!(
            self.cluster || !paths.is_empty(),
            "no hosts are given: name {usage}, or use --cluster"
        );
        let (records, failed_reads) = if self.cluster {
            (read_cluster()?, Vec::new())
        } else {
            read(paths, self.skip_invalid, failed_reads, context)?
        };
        let selector = self.selector.clone();
        Ok(Hosts {
            records,
            failed_reads,
            selector,
        })
    }
}

/// What becomes of the hosts that a collected folder marks as not read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FailedReads {
    AreInvalid,
    AreJudged,
}

/// The hosts that were read, before the selector narrows them.
pub(crate) struct Hosts {
    /// Sorted by name.
    pub(crate) records: Vec<Host>,
    failed_reads: Vec<FailedRead>,
    selector: Option<Selector>,
}

impl Hosts {
    /// Takes the selector, for a command that gives it another meaning than to narrow the fleet.
    pub(crate) fn take_selector(&mut self) -> Option<Selector> {
        self.selector.take()
    }

    /// The selected virtualization hosts, with a note about the Nodes that are none.
    pub(crate) fn fleet(&self, context: &Context) -> Result<Fleet<'_>> {
        let fleet = self.quiet_fleet(context)?;
        let names: Vec<_> = fleet.left_out().iter().map(|host| &host.name).collect();
        note_left_out(&names, fleet.hosts().len(), fleet.has_virt_handler())?;
        Ok(fleet)
    }

    /// As `fleet`, for a command that reports on the other Nodes too.
    pub(crate) fn quiet_fleet(&self, context: &Context) -> Result<Fleet<'_>> {
        let fleet = context
            .fleet(&self.records)
            .with_failed_reads(&self.failed_reads);
        let Some(selector) = &self.selector else {
            return Ok(fleet);
        };
        let (fleet, total) = (fleet.select(selector), count(self.records.len(), "host"));
        ensure!(
            fleet.hosts().len() + fleet.left_out().len() > 0,
            "the selector matches none of {total}"
        );
        Ok(fleet)
    }
}

fn note_left_out(
    names: &[impl AsRef<str>],
    remaining: usize,
    has_virt_handler: bool,
) -> Result<()> {
    let reason = if has_virt_handler {
        "no virt-handler"
    } else {
        "no CPU labels from KubeVirt or `hostcap agent`"
    };
    let left_out = format!("{} with {reason}", count(names.len(), "Node"));
    ensure!(
        remaining > 0,
        "there is no virtualization host, only {left_out}"
    );
    if !names.is_empty() {
        output::note(format_args!("left out {left_out}: {}", some_of(names, 3)));
    }
    Ok(())
}

/// The hosts of these inputs, sorted by name, and those that `hostcap collect` could not read.
pub(super) fn read(
    paths: &[PathBuf],
    skip_invalid: bool,
    failed_reads: FailedReads,
    context: &Context,
) -> Result<(Vec<Host>, Vec<FailedRead>)> {
    let (mut models, mut files) = (Vec::new(), Vec::new());
    for path in paths {
        match model::named_by(path) {
            Some(name) => models.push(model::host(name, context)?),
            None => files.push(path.clone()),
        }
    }
    let mut capture = {
        let progress = Progress::of(&files);
        let advance = |bytes| progress.advance(bytes);
        Reader::new(context.catalog())
            .with_progress(&advance)
            .records(&files)
    };
    check_whole(&capture, skip_invalid, failed_reads)?;
    output::rest_on_reads(capture.hosts.iter().filter_map(|host| host.read_at));
    if !models.is_empty() {
        capture.hosts.extend(models);
        capture.hosts.sort_by(|a, b| a.name.cmp(&b.name));
        capture.hosts.dedup();
    }
    Ok((capture.hosts, capture.failed_reads))
}

fn check_whole(capture: &Records, skip_invalid: bool, failed_reads: FailedReads) -> Result<()> {
    let invalid = match failed_reads {
        FailedReads::AreJudged if !capture.hosts.is_empty() => capture.invalid.clone(),
        _ => capture.faults().collect(),
    };
    if invalid.is_empty() || (skip_invalid && !capture.hosts.is_empty()) {
        for error in invalid {
            output::warn(format_args!("skipped {error}"));
        }
        return Ok(());
    }
    let mut lines: Vec<_> = invalid
        .iter()
        .take(ERRORS_SHOWN)
        .map(ToString::to_string)
        .collect();
    if invalid.len() > ERRORS_SHOWN {
        lines.push(format!("and {} more", invalid.len() - ERRORS_SHOWN));
    }
    bail!(lines.join("\n"))
}

fn read_cluster() -> Result<Vec<Host>> {
    let nodes = block_on(async { Ok(read::nodes(&cluster::connect().await?).await?) })?;
    ensure!(!nodes.is_empty(), "the cluster has no Nodes");
    Ok(nodes
        .into_iter()
        .map(|node| node.into_host().into())
        .collect())
}
