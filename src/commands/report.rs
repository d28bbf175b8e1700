use std::path::PathBuf;

use anyhow::Result;

use crate::context::Context;
use crate::input::FleetArgs;
use crate::pools::{self, ProfileArgs};
use crate::{Outcome, output, report};

const EXAMPLES: &str = "\
Examples:
  hostcap report captures/ --out fleet.html
  hostcap report --cluster -l zone=a --out zone-a.html";

/// Write one self-contained HTML page about a fleet
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    fleet: FleetArgs,

    #[command(flatten)]
    profile: ProfileArgs,

    /// The file to write
    #[arg(long, value_name = "FILE.html")]
    out: PathBuf,
}

pub(crate) fn run(args: Args, context: &Context) -> Result<Outcome> {
    let hosts = args.fleet.load_taking_part(context)?;
    let options = args.profile.options(context.catalog(), &hosts)?;
    let split = pools::split(&hosts, args.fleet.skips_invalid())?;
    report::write(&args.out, context.catalog(), &split, &options)?;
    output::note(format_args!("wrote {}", args.out.display()));
    Ok(Outcome::Yes)
}
