use anyhow::{Result, bail};

use crate::Outcome;
use crate::context::Context;

#[derive(clap::Args)]
pub(crate) struct Args {}

pub(crate) fn run(_: Args, _: &Context) -> Result<Outcome> {
    bail!("this command is not built yet")
}
