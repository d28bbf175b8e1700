use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use clap::CommandFactory;

use crate::cli::Cli;
use crate::context::Context;
use crate::{Outcome, output};

const EXAMPLES: &str = "\
Examples:
  hostcap man | man -l -
  hostcap man --out /usr/local/share/man/man1";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Write a page for every command into this folder instead
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub(crate) fn run(args: Args, _: &Context) -> Result<Outcome> {
    if let Some(dir) = &args.out {
        fs::create_dir_all(dir).with_context(|| format!("cannot write to {}", dir.display()))?;
        let mut top = Cli::command().disable_help_subcommand(true);
        top.build();
        write_pages(&top, dir)?;
    } else {
        let mut page = Vec::new();
        clap_mangen::Man::new(Cli::command()).render(&mut page)?;
        output::print(&String::from_utf8(page)?)?;
    }
    Ok(Outcome::Yes)
}

/// Writes the page of a command, and of each below it.
fn write_pages(command: &clap::Command, dir: &Path) -> Result<()> {
    let (man, mut page) = (clap_mangen::Man::new(command.clone()), Vec::new());
    man.render(&mut page)?;
    let path = dir.join(man.get_filename());
    output::write_file(&path, &page, output::Readers::Anyone, &[])?;
    let mut shown = command.get_subcommands().filter(|it| !it.is_hide_set());
    shown.try_for_each(|below| write_pages(below, dir))
}
