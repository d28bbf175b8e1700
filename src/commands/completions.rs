use anyhow::Result;
use clap::CommandFactory;

use crate::cli::Cli;
use crate::context::Context;
use crate::{Outcome, output};

const EXAMPLES: &str = "\
Examples:
  hostcap completions bash > /etc/bash_completion.d/hostcap
  hostcap completions zsh > ~/.zfunc/_hostcap";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    shell: clap_complete::Shell,
}

pub(crate) fn run(args: Args, _: &Context) -> Result<Outcome> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "hostcap", &mut script);
    output::print(&String::from_utf8(script)?)?;
    Ok(Outcome::Yes)
}
