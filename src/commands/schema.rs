//! `hostcap schema`.

use anyhow::{Context as _, Result};
use clap::ValueEnum;
use hostcap_compute::analysis::{AdoptionPlan, Capacity, FleetDiff, Plan};
use hostcap_compute::baseline::Baseline;
use hostcap_compute::host::HostReport;
use hostcap_controller::{agent, storage};
use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator, json_schema};

use super::{can_migrate, check, class, collect, demo, drain, explain, fit, maintain, models};
use crate::Outcome;
use crate::context::Context;
use crate::output::{self, Format};
use crate::pools::levelling::WithLevelling;

const EXAMPLES: &str = "\
Examples:
  hostcap schema check > check.schema.json

A later release may add fields, and values to a list of names. `render` and `crd` print Kubernetes
objects, whose schemas are those of their kinds.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The command
    command: Command,
}

#[derive(Clone, Copy, ValueEnum)]
enum Command {
    Adopt,
    Agent,
    Baseline,
    CanMigrate,
    Capacity,
    Check,
    Class,
    Collect,
    Demo,
    Diff,
    Drain,
    Explain,
    Fit,
    Maintain,
    Models,
    Plan,
    Probe,
    Storage,
}

pub(crate) fn run(Args { command }: Args, _: &Context) -> Result<Outcome> {
    let name = command.to_possible_value().context("unknown command")?;
    let settings = SchemaSettings::draft2020_12().for_serialize();
    let mut generator = settings.clone().into_generator();
    let forms = command.forms(&mut generator);
    let schema = json_schema!({
        "$schema": settings.meta_schema,
        "title": format!("hostcap {} -o json", name.get_name()),
        "anyOf": forms,
        "$defs": generator.take_definitions(true),
    });
    output::emit(Format::Json, &schema, |_| {})?;
    Ok(Outcome::Yes)
}

impl Command {
    /// A schema for each form that the command's flags can choose.
    fn forms(self, generator: &mut SchemaGenerator) -> Vec<Schema> {
        macro_rules! of {
            ($($form:ty),*) => { vec![$(generator.subschema_for::<$form>()),*] };
        }
        match self {
            Self::Adopt => of!(AdoptionPlan),
            Self::Agent => of!(agent::Pass),
            Self::Baseline => of!(WithLevelling<Baseline>),
            Self::CanMigrate => of!(can_migrate::OneMove, can_migrate::AllPairs),
            Self::Capacity => of!(Capacity),
            Self::Check => of!(check::Full, check::Brief),
            Self::Class => of!(class::List),
            Self::Collect => of!(collect::Summary),
            Self::Demo => of!(demo::Demo),
            Self::Diff => of!(FleetDiff),
            Self::Drain => of!(drain::Output),
            Self::Explain => of!(explain::Explanation),
            Self::Fit => of!(fit::Fit),
            Self::Maintain => of!(maintain::Output),
            Self::Models => of!(models::Models),
            Self::Plan => of!(Plan),
            Self::Probe => of!(HostReport),
            Self::Storage => of!(storage::Status, storage::Migration),
        }
    }
}
