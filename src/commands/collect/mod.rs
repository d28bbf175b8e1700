//! `hostcap collect`: a report and the VMs of each of many hosts, over SSH or on the host itself.

mod folder;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use folder::Folder;
use hostcap_compute::cpu::{Evidence, Stack};
use hostcap_compute::host::{Note, NoteKind, ProxmoxNode, VmState};
use hostcap_compute::text::{count, some_of};
use hostcap_probe::remote::{Collected, Destination, collect_fleet};
use indicatif::ProgressBar;
use schemars::JsonSchema;
use serde::Serialize;

use super::probe::{seconds, with_fix};
use crate::Outcome;
use crate::context::Context;
use crate::output::{self, Format, Page, emit};
use crate::ssh::SshArgs;

const EXAMPLES: &str = "\
Examples:
  hostcap collect root@pve{1..5} --out fleet/ && hostcap check fleet/
  hostcap collect root@pve1 --all-nodes --out fleet/
  hostcap collect $(cat hosts.txt) --sudo --out fleet/
  hostcap collect ssh://admin@10.0.0.7:2222 --ssh-option ProxyJump=bastion --out fleet/
  hostcap collect --local --out fleet/

Nothing is installed or written on the hosts. ssh must log in without a prompt.
Passwords, keys and notes are taken out of the VMs' definitions.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Each as ssh takes it: a name, USER@NAME, or a URI with a port
    #[arg(required_unless_present = "local", value_name = "HOST")]
    hosts: Vec<Destination>,

    /// Capture the host that this runs on, without ssh
    #[arg(long)]
    local: bool,

    /// Also capture the other nodes of each Proxmox node's cluster, at their addresses in the cluster
    #[arg(long)]
    all_nodes: bool,

    /// The directory for each host's report, HOST.json, and its VMs, vms/HOST.json
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    #[command(flatten)]
    ssh: SshArgs,

    /// Capture only the hosts
    #[arg(long)]
    no_vms: bool,

    /// The libvirt to ask on each host, in place of the system's
    #[arg(long, value_name = "URI")]
    libvirt: Option<String>,

    /// Where each host's file system is mounted, as in a container
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: String,

    /// How many hosts to capture at once
    // An sshd, such as a jump host's, starts to drop logins when ten are under way.
    #[arg(short, long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: u16,

    /// How long to wait for each host
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    timeout: Duration,

    /// How to print the summary
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Summary {
    hosts: Vec<Captured>,
}

#[derive(Serialize, JsonSchema)]
struct Captured {
    name: String,
    file: String,
    evidence: Option<Evidence>,
    /// The releases of QEMU, libvirt, Proxmox and Nova.
    stack: Stack,
    /// `None` if the VMs were not asked for, or the host has neither Proxmox nor libvirt.
    vms: Option<CapturedVms>,
    /// What could not be read.
    notes: Vec<Note>,
    #[serde(skip)]
    proxmox: Option<Box<ProxmoxNode>>,
}

#[derive(Serialize, JsonSchema)]
struct CapturedVms {
    file: String,
    count: usize,
    running: usize,
    /// A read failed, so a VM or a fact about one may be missing.
    partial: bool,
}

pub(crate) fn run(args: Args, context: &Context) -> Result<Outcome> {
    // `None` stands for this host.
    let mut destinations: Vec<_> = by_name(&args.hosts)?.into_iter().map(Some).collect();
    destinations.extend(args.local.then_some(None));
    let mut options = args.ssh.options();
    options.timeout = args.timeout;
    options.root = args.root;
    options.libvirt_uri = args.libvirt;
    options.vms = !args.no_vms;
    options.all_nodes = args.all_nodes;
    let folder = Folder::create(&args.out, options.config.as_deref())?;

    let progress = ProgressBar::new(destinations.len() as u64);
    let most = if args.all_nodes {
        usize::MAX
    } else {
        destinations.len()
    };
    let threads = most.min(args.jobs.into());
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .build()?;
    let catalog = context.catalog();
    let results =
        pool.install(|| collect_fleet(&destinations, &options, catalog, || progress.inc(1)));
    progress.finish_and_clear();

    let marked = results.iter().try_for_each(|result| match result {
        Ok(collected) => folder.mark_as_unwritten(&collected.host.name),
        Err(error) => folder.mark(&error.to_failed_read()),
    });
    marked.inspect_err(|_| folder.remove_empty_folders())?;
    let (mut hosts, mut failures) = (Vec::new(), Vec::new());
    for result in results {
        let stored = result.map_err(Into::into).and_then(|collected| {
            folder
                .store(&collected)
                .map(|()| Captured::of(collected, &folder))
        });
        match stored {
            Ok(captured) => hosts.push(captured),
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    folder.remove_empty_folders();
    if !failures.is_empty() {
        bail!(
            "could not capture {} of {}, so {} does not describe the whole fleet\n{}",
            failures.len(),
            count(hosts.len() + failures.len(), "host"),
            args.out.display(),
            failures.join("\n")
        );
    }
    for host in &hosts {
        for note in &host.notes {
            output::warn(format_args!("{}: {}", host.name, with_fix(note)));
        }
    }
    warn_of_missing_nodes(&hosts, &folder);
    hosts.sort_by_key(|host| host.name.to_ascii_lowercase());
    let summary = Summary { hosts };
    emit(args.output, &summary, |page| {
        write(page, &summary, &args.out)
    })?;
    Ok(Outcome::Yes)
}

/// The destinations, sorted and each once. Some file systems ignore letter case, as host names do.
fn by_name(destinations: &[Destination]) -> Result<Vec<&Destination>> {
    let mut named = BTreeMap::new();
    for destination in destinations {
        let earlier = named.insert(destination.name().to_ascii_lowercase(), destination);
        if let Some(earlier) = earlier.filter(|earlier| *earlier != destination) {
            bail!("{earlier} and {destination} would be written to the same file; give one");
        }
    }
    Ok(named.into_values().collect())
}

/// Warns of the Proxmox nodes that the folder lacks, since their VMs would go unjudged.
fn warn_of_missing_nodes(hosts: &[Captured], folder: &Folder) {
    let nodes = || hosts.iter().filter_map(|host| host.proxmox.as_deref());
    let mut missing: BTreeSet<_> = nodes().flat_map(|node| &node.cluster_nodes).collect();
    missing
        .retain(|name| nodes().all(|node| node.name != **name) && !folder.report_of(name).exists());
    if !missing.is_empty() {
        output::warn(format_args!(
            "the Proxmox cluster also has {}; collect every node, as --all-nodes does, or its VMs go unjudged",
            some_of(missing, 8)
        ));
    }
}

impl Captured {
    fn of(collected: Collected, folder: &Folder) -> Self {
        let Collected {
            host: record, vms, ..
        } = collected;
        let host_notes = record
            .notes
            .iter()
            .filter(|note| note.kind != NoteKind::Disagreement || record.guest.is_none());
        Self {
            name: record.name.clone(),
            file: folder.report_of(&record.name).display().to_string(),
            evidence: record.offer().map(|offer| offer.evidence),
            stack: record.stack.releases,
            notes: host_notes
                .chain(vms.iter().flat_map(|inventory| &inventory.notes))
                .cloned()
                .collect(),
            vms: vms.map(|inventory| CapturedVms {
                file: folder.vms_of(&record.name).display().to_string(),
                count: inventory.vms.len(),
                running: inventory
                    .vms
                    .iter()
                    .filter(|vm| vm.state == VmState::Running)
                    .count(),
                partial: inventory.is_partial(),
            }),
            proxmox: record.proxmox,
        }
    }
}

fn write(page: &mut Page, summary: &Summary, directory: &Path) {
    let hosts = count(summary.hosts.len(), "host");
    page.line(format_args!("Captured {hosts} in {}", directory.display()));
    page.gap();
    let row = |host: &Captured| {
        let evidence = match host.evidence {
            Some(Evidence::Hypervisor) => "KVM",
            _ => "/proc only",
        };
        let vms = host.vms.as_ref().map_or("-".to_owned(), |vms| {
            let doubt = if vms.partial { ", not all read" } else { "" };
            format!("{} ({} running{doubt})", vms.count, vms.running)
        });
        [
            host.name.clone(),
            evidence.to_owned(),
            host.stack.to_string(),
            vms,
            host.file.clone(),
        ]
    };
    page.table(
        ["HOST", "EVIDENCE", "STACK", "VMS", "FILE"],
        summary.hosts.iter().map(row),
    );
}
