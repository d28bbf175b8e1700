//! The `hostcap` program: flags, wiring, and terminal and HTML output.

mod classes;
mod cli;
mod cluster;
mod commands;
mod context;
mod daemon;
mod input;
mod output;
mod pace;
mod pools;
mod report;
mod saved_plan;
mod ssh;

use std::process::ExitCode;

/// A command's answer when nothing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    Yes,
    No,
}

impl From<bool> for Outcome {
    fn from(yes: bool) -> Self {
        if yes { Self::Yes } else { Self::No }
    }
}

fn main() -> ExitCode {
    match cli::Cli::from_environment().run() {
        Ok(Outcome::Yes) => ExitCode::SUCCESS,
        Ok(Outcome::No) => ExitCode::from(1),
        Err(error) => {
            output::error(format_args!("{error:#}"));
            ExitCode::from(2)
        }
    }
}
