use anyhow::Result;
use hostcap_compute::text::{count, some_of};
use hostcap_controller::storage::{self, ClusterResource, Migration, Report, Status};

use crate::Outcome;
use crate::context::Context;
use crate::output::{Format, Page, emit};

const EXAMPLES: &str = "\
Examples:
  hostcap storage status              who encodes which version, and what is stored
  hostcap storage migrate --dry-run   what a migration would visit
  hostcap storage migrate             rewrite every class in the storage version";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,

    /// How to print the result
    #[arg(
        short,
        long,
        global = true,
        value_name = "FORMAT",
        default_value = "text"
    )]
    output: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the versions that each controller replica encodes and decodes; exit 1 if any disagrees
    #[command(after_help = EXAMPLES)]
    Status,
    /// Rewrite every class in the storage version, and trim the CRD's storedVersions
    ///
    /// It refuses, with exit status 1, while anyone disagrees on the version. It is safe to
    /// interrupt and to run again.
    #[command(after_help = EXAMPLES)]
    Migrate {
        /// Check and list, but write nothing
        #[arg(long)]
        dry_run: bool,
    },
}

pub(crate) fn run(args: Args, context: &Context) -> Result<Outcome> {
    match args.action {
        Action::Status => {
            let status = context.cluster.read(storage::status)?;
            emit(args.output, &status, |page| write_status(page, &status))?;
            Ok((!status.is_disputed()).into())
        }
        Action::Migrate { dry_run } => {
            let migrate = async |client: &_| storage::migrate(client, dry_run).await;
            let done = context.cluster.read(migrate)?;
            emit(args.output, &done, |page| write_migration(page, &done))?;
            Ok((done.outcome != storage::Outcome::Refused).into())
        }
    }
}

fn write_status(page: &mut Page, status: &Status) {
    let version = &status.storage_version;
    page.line(match (status.is_disputed(), status.needs_migration()) {
        (true, _) => format!("Not every replica encodes {version}, the storage version."),
        (false, false) => format!("Every class is stored as {version}."),
        (false, true) if status.obstacles.is_empty() => {
            format!("Some classes may not be stored as {version}: run `hostcap storage migrate`.")
        }
        (false, true) => format!("Some classes may not be stored as {version}."),
    });
    page.gap();
    page.field("storage", version);
    page.field("stored", status.stored_versions.join(", "));
    let common = status.common_encoding_version.as_deref();
    page.field("common", common.unwrap_or("none"));
    for condition in &status.conditions {
        let (kind, message) = (condition.type_, &condition.message);
        let holds = condition.status;
        page.field("condition", format!("{kind}={holds:?}: {message}"));
    }
    for obstacle in &status.obstacles {
        page.field("obstacle", obstacle);
    }
    if !status.replicas.is_empty() {
        page.gap();
        let rows = status.replicas.iter().map(columns);
        page.table(["REPLICA", "ENCODES", "DECODES"], rows);
    }
    page.gap();
    match &status.cluster {
        Some(resources) => write_cluster(page, resources),
        None => page.line("The cluster's StorageVersion API is off, or closed to this user."),
    }
}

fn columns(report: &Report) -> [String; 3] {
    let encodes = report.encoding_version.as_deref().unwrap_or("unknown");
    let decodes = some_of(&report.decodable_versions, usize::MAX);
    [report.id.clone(), encodes.to_owned(), decodes]
}

fn write_cluster(page: &mut Page, resources: &[ClusterResource]) {
    let disputed = resources.iter();
    let disputed: Vec<_> = disputed
        .filter(|r| r.common_encoding_version.is_none())
        .collect();
    page.line(format!(
        "The API servers agree on {} of {} of their own (-o yaml lists them).",
        resources.len() - disputed.len(),
        count(resources.len(), "resource"),
    ));
    if !disputed.is_empty() {
        let rows = disputed.iter().flat_map(|resource| {
            let servers = resource.servers.iter().map(columns);
            servers.map(|[id, encodes, _]| [resource.name.clone(), id, encodes])
        });
        page.table(["RESOURCE", "SERVER", "ENCODES"], rows);
    }
}

fn write_migration(page: &mut Page, migration: &Migration) {
    let version = &migration.storage_version;
    let classes = count(migration.classes.len(), "class");
    page.line(match migration.outcome {
        storage::Outcome::NotNeeded => format!("Every class is stored as {version} already."),
        storage::Outcome::Refused => format!("Cannot migrate to {version}."),
        storage::Outcome::DryRun => format!("Would store {classes} as {version}."),
        storage::Outcome::Migrated => {
            let rewritten = migration.rewritten;
            format!("Every class is now stored as {version}: rewrote {rewritten} of {classes}.")
        }
    });
    if migration.outcome == storage::Outcome::DryRun {
        page.names("classes", &migration.classes, 20);
    }
    for obstacle in &migration.obstacles {
        page.field("obstacle", obstacle);
    }
}
