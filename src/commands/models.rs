//! `hostcap models`: the catalog's CPU models, and the releases that know them.

use anyhow::Result;
use hostcap_compute::cpu::catalog::{Lifetime, ModelSummary};
use hostcap_compute::cpu::{Component, Vendor};
use hostcap_compute::vm::Answer;
use schemars::JsonSchema;
use serde::Serialize;

use crate::Outcome;
use crate::context::Context;
use crate::output::{self, Format, Page, shown_or};
use crate::pools::StackArgs;

const EXAMPLES: &str = "\
Examples:
  hostcap models                               every x86 model, and its first releases
  hostcap models --stack debian-12             the models that Debian 12 can start
  hostcap models EPYC-Turin                    one model's features
  hostcap explain captures/ --add model:EPYC-Turin   what such a host would do to a fleet

Exit status: 1 if the stack does not know the model that is named.";

/// The components that have a list of models.
const COMPONENTS: [Component; 3] = [Component::Qemu, Component::Libvirt, Component::Proxmox];

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Show this model in full
    name: Option<String>,

    #[command(flatten)]
    stack: StackArgs,

    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Models<'a> {
    /// Sorted by name.
    models: Vec<ModelSummary<'a>>,
}

pub(crate) fn run(args: Args, context: &Context) -> Result<Outcome> {
    let catalog = args.stack.apply(context).catalog();
    let Some(name) = &args.name else {
        let all = catalog.every_model().iter().map(|it| catalog.summarize(it));
        let mut models: Vec<_> = all.filter(|model| model.gap.is_none()).collect();
        models.sort_by_key(|model| model.name);
        let result = Models { models };
        output::emit(args.output, &result, |page| list(page, &result.models))?;
        return Ok(Outcome::Yes);
    };
    let model = catalog.summarize(catalog.find_model(name)?);
    let result = Models {
        models: vec![model.clone()],
    };
    output::emit(args.output, &result, |page| {
        if let Some(gap) = model.gap {
            let headline = format!("The stack cannot use {}: {gap}.", model.name);
            page.verdict(Answer::No, headline);
            page.gap();
        }
        describe(page, &model);
    })?;
    Ok(model.gap.is_none().into())
}

fn list(page: &mut Page, models: &[ModelSummary]) {
    let row = |model: &ModelSummary| {
        let [qemu, libvirt, proxmox] =
            COMPONENTS.map(|it| shown_or(model.releases.get(&it).map(short_lifetime), "-"));
        let vendor = model.vendor.map_or("-", Vendor::as_str).to_owned();
        let level = shown_or(model.level, "32-bit");
        [model.name.to_owned(), vendor, level, qemu, libvirt, proxmox]
    };
    let header = ["MODEL", "VENDOR", "LEVEL", "QEMU", "LIBVIRT", "PROXMOX"];
    page.table(header, models.iter().map(row));
    page.gap();
    page.wrapped("", "Each release is the first that is known to have the model; an earlier one may have it too. `hostcap models NAME` says more.");
}

fn short_lifetime(lifetime: &Lifetime) -> String {
    match lifetime.removed {
        Some(removed) => format!("{}, gone in {removed}", lifetime.since),
        None => lifetime.since.to_string(),
    }
}

fn describe(page: &mut Page, model: &ModelSummary) {
    let vendor = model.vendor.map_or("generic", Vendor::as_str);
    let level = shown_or(model.level, "32-bit");
    page.line(format_args!("{}: {vendor}, {level}", model.name));
    page.list("alias of", model.alias_of);
    for component in COMPONENTS {
        let releases = model.releases.get(&component).map(long_lifetime);
        let releases = shown_or(releases, "in no catalogued release");
        page.field(&component.to_string(), releases);
    }
    page.field("features", &model.features);
    for former in &model.former_members {
        let (features, gone_by) = (&former.features, &former.gone_by);
        let text = format!("also {features}, in some libvirt before {gone_by}");
        page.field("formerly", text);
    }
}

fn long_lifetime(lifetime: &Lifetime) -> String {
    let inferred = if lifetime.inferred { " (inferred)" } else { "" };
    let mut text = match lifetime.absent_in {
        Some(absent) => format!("from {}{inferred}, not in {absent}", lifetime.since),
        None => format!("from {} or earlier{inferred}", lifetime.since),
    };
    if let Some(release) = lifetime.deprecated {
        text += &format!("; deprecated in {release}");
    }
    if let Some(release) = lifetime.removed {
        text += &format!("; removed in {release}");
    }
    text
}
