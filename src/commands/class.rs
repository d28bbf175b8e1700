use std::path::PathBuf;

use anyhow::{Result, ensure};
use hostcap_compute::Fleet;
use hostcap_compute::class::{ClassStatus, Phase, VirtualMachineClass};
use hostcap_compute::text::{count, some_of};
use schemars::JsonSchema;
use serde::Serialize;

use crate::Outcome;
use crate::classes::{Evaluated, SHOWN, evaluate_all, write_table};
use crate::context::Context;
use crate::input::{ClassArgs, HostArgs, Loader, Subject};
use crate::output::{self, Format, Page};

const EXAMPLES: &str = "\
Examples:
  hostcap class classes.yaml --nodes fleet/     try classes on captured hosts
  hostcap class new-class.yaml --cluster        try a class before you apply it
  hostcap class --cluster                       the cluster's own classes
  hostcap class c.yaml --nodes nodes.json -o json | jq '.items[].status'

Exit status: 1 if a class is invalid; its Ready condition says why. A Pending class is no failure.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Classes as YAML or JSON, or - for standard input. They may hold the hosts too [default with
    /// --cluster: the cluster's]
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,

    #[command(flatten)]
    hosts: HostArgs,

    #[command(flatten)]
    classes: ClassArgs,

    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct List<'a> {
    api_version: &'static str,
    kind: &'static str,
    items: Vec<&'a VirtualMachineClass>,
}

pub(crate) fn run(args: Args, context: &Context) -> Result<Outcome> {
    let mut input = Loader::new(Subject::Classes, &args.inputs, &args.hosts)
        .classes(&args.classes.class)
        .load(context)?;
    let (classes, hosts) = (input.classes()?, input.hosts()?);
    let fleet = hosts.quiet_fleet(context)?;
    ensure!(
        fleet.hosts().len() > 0 || !fleet.has_virt_handler(),
        "the selector matches only Nodes with no virt-handler"
    );
    warn_of_weak_evidence(&fleet);
    let evaluated = evaluate_all(classes, &fleet);
    let mut all_valid = true;
    for one in &evaluated {
        if let Some(problem) = one.evaluation.membership.problem() {
            output::warn(format_args!("class {}: {problem}", one.class.name()));
            all_valid = false;
        }
    }
    let list = List {
        api_version: "v1",
        kind: "List",
        items: evaluated.iter().map(|one| &one.class).collect(),
    };
    output::emit(args.output, &list, |page| describe(page, &evaluated))?;
    Ok(all_valid.into())
}

fn warn_of_weak_evidence(fleet: &Fleet) {
    let captured = fleet.hosts().filter(|host| host.node.is_none());
    let silent: Vec<_> = captured.filter(|host| host.guest.is_none()).collect();
    if !silent.is_empty() {
        output::warn(format_args!(
            "only hypervisor evidence becomes CPU labels, and there is none for {}; \
             capture `hostcap probe -o json` or `virsh domcapabilities` there",
            some_of(silent.iter().map(|host| &host.name), SHOWN)
        ));
    }
}

/// A table of the classes, then the particulars of each.
fn describe(page: &mut Page, classes: &[Evaluated]) {
    let phases = classes.iter().map(|one| one.evaluation.status.phase);
    let ready = phases.filter(|phase| *phase == Phase::Ready).count();
    let all = count(classes.len(), "class");
    page.line(format_args!("{all}, {ready} ready"));
    if !classes.is_empty() {
        page.gap();
        write_table(page, classes);
    }
    for evaluated in classes {
        page.gap();
        particulars(page, evaluated);
    }
    page.next("`hostcap explain --class` says why each node is in a class or not");
}

fn particulars(page: &mut Page, evaluated: &Evaluated) {
    let status = &evaluated.evaluation.status;
    page.line(format_args!("{}: {}", evaluated.class.name(), status.phase));
    if !evaluated.nodes.is_empty() {
        page.field("Nodes", &evaluated.nodes);
    }
    cpu(page, status);
    let most = status.max_allocatable_resources.iter();
    let most = most.map(|(name, most)| format!("{name} {most}"));
    page.names("Most per node", most, usize::MAX);
    for condition in status.conditions.iter().filter(|c| c.is_problem()) {
        let (kind, status) = (&condition.r#type, &condition.status);
        page.field(
            "Problem",
            format_args!("{} ({kind} is {status})", condition.message),
        );
    }
}

fn cpu(page: &mut Page, status: &ClassStatus) {
    match &status.cpu_model {
        Some(model) => {
            page.field("Model", &model.name);
            page.names("Require", model.require.iter(), SHOWN);
            page.names("Optional", model.optional.iter(), SHOWN);
            page.names("Disable", model.disable.iter(), SHOWN);
        }
        None => page.names("Enabled", status.cpu_features.enabled.iter(), SHOWN),
    }
    let common = &status.cpu_features.not_enabled_common;
    page.names("Not enabled", common.iter(), SHOWN);
}
