use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use hostcap_compute::analysis::NodeRoom;
use hostcap_compute::class::sizing::{Rule, Size, Violation};
use hostcap_compute::class::{CoreFraction, VirtualMachineClass, sizing};
use hostcap_compute::k8s::Quantity;
use hostcap_compute::platform::{Definitions, ObjectKind};
use hostcap_compute::text::{count, some_of};
use hostcap_compute::vm::Answer;
use hostcap_controller::read;
use schemars::JsonSchema;
use serde::Serialize;

use crate::Outcome;
use crate::context::Context;
use crate::input::{ClassArgs, HostArgs, Hosts, Loader, Subject, VmArgs, VmForm};
use crate::output::{self, Format, Page};

const EXAMPLES: &str = "\
Examples:
  hostcap fit class.yaml --cores 4 --memory 8Gi
  hostcap fit classes.yaml --name intel --cores 2 --memory 3Gi --core-fraction 50% --nodes fleet/
  hostcap fit intel --cores 16 --memory 64Gi --cluster     which nodes have that much free now";

const NODES_SHOWN: usize = 20;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// An input that holds the class, and perhaps the hosts; with --cluster, also the name of one of
    /// the cluster's classes
    #[arg(value_name = "INPUT", required_unless_present_any = ["class", "nodes", "cluster"])]
    inputs: Vec<PathBuf>,

    #[command(flatten)]
    classes: ClassArgs,

    #[command(flatten)]
    vms: VmArgs,

    /// Which class, if there are several
    #[arg(long, value_name = "NAME")]
    name: Option<String>,

    /// The vCPUs: sockets times cores times threads
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    cores: u32,

    /// The guest's memory, as in 8Gi
    #[arg(long, value_name = "QUANTITY", value_parser = memory)]
    memory: Quantity,

    /// The share of each core to request, as in 50%, or Auto [default: the policy's]
    #[arg(long, value_name = "PERCENT", value_parser = fraction)]
    core_fraction: Option<CoreFraction>,

    /// The VM's dedicatedCpuPlacement, if it states one
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true")]
    dedicated_cores: Option<bool>,

    #[command(flatten)]
    hosts: HostArgs,

    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Fit<'a> {
    class: &'a str,
    allowed: bool,
    answer: Answer,
    #[serde(flatten)]
    size: Size,
    cpu_request: Option<Quantity>,
    violations: Vec<Violation>,
    nearest: Vec<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    nodes: Option<Vec<NodeRoom>>,
}

pub(crate) fn run(args: Args, context: &Context) -> Result<Outcome> {
    let mut input = Loader::new(Subject::Classes, &args.inputs, &args.hosts)
        .vms(&args.vms.vms, VmForm::Any)
        .classes(&args.classes.class)
        .surroundings()
        .load(context)?;
    let class = args.choose(input.classes()?)?;
    let name = class.name();
    let spec = (class.spec()).with_context(|| format!("class {name} is invalid"))?;
    let policies = &spec.sizing_policies;
    let asked = Size {
        cores: args.cores,
        memory: Some(args.memory),
        core_fraction: args.core_fraction,
        dedicated_cores: args.dedicated_cores,
    };
    let (size, nodes) = if let Some(hosts) = input.hosts_if_any()? {
        let (size, nodes) =
            args.room(&hosts, input.surroundings(), class.clone(), asked, context)?;
        (size, Some(nodes))
    } else {
        (asked.defaulted(policies), None)
    };
    let mut violations = size.violations(policies);
    let (mut answer, nearest) = if violations.is_empty() {
        (Answer::Yes, Vec::new())
    } else {
        (Answer::No, sizing::nearest(policies, asked))
    };
    if let Some(nodes) = &nodes {
        let best = nodes.iter().map(|node| node.answer).min();
        answer = answer.max(best.unwrap_or(Answer::No));
        let problem = match best {
            Some(Answer::Yes) => None,
            Some(Answer::Unknown) => Some((
                Rule::UnknownNode,
                "no node of the class is known to have room",
            )),
            Some(Answer::No) => Some((Rule::NoNode, "no node of the class has room")),
            None => Some((Rule::NoNode, "the class has no node")),
        };
        violations.extend(problem.map(|(rule, message)| rule.broken(message.to_owned())));
    }
    let fit = Fit {
        class: name,
        allowed: answer == Answer::Yes,
        answer,
        size,
        cpu_request: size.cpu_request(),
        violations,
        nearest,
        nodes,
    };
    output::emit(args.output, &fit, |page| fit.describe(page))?;
    Ok(fit.allowed.into())
}

impl Args {
    fn choose(&self, classes: Vec<VirtualMachineClass>) -> Result<VirtualMachineClass> {
        let names = some_of(classes.iter().map(VirtualMachineClass::name), 10);
        ensure!(!classes.is_empty(), "the cluster has no class");
        if self.name.is_none() && classes.len() > 1 {
            bail!("there are several classes; choose one with --name: {names}");
        }
        (classes.into_iter())
            .find(|class| self.name.as_ref().is_none_or(|name| name == class.name()))
            .ok_or_else(|| anyhow!("--name: there is no class of that name, only {names}"))
    }

    /// The size as it is defaulted on these nodes, and each node's answer to it.
    fn room(
        &self,
        hosts: &Hosts,
        given: Definitions,
        mut class: VirtualMachineClass,
        asked: Size,
        context: &Context,
    ) -> Result<(Size, Vec<NodeRoom>)> {
        let mut workloads = given.into_workloads_and_pods()?;
        if self.hosts.cluster {
            (workloads.pods, workloads.context) = context.cluster.read(async |client| {
                let pods = read::list(client, ObjectKind::Pod).await?;
                Ok((pods, read::kubevirt::configuration(client).await?))
            })?;
        }
        let fleet = hosts.quiet_fleet(context)?.with_workloads(&workloads);
        class.status = Some(fleet.class_status(&class, ""));
        let size = fleet.defaulted_size(asked, &class.spec()?.sizing_policies);
        Ok((
            size,
            fleet.room(&workloads.context, &class, size, &workloads.vms)?,
        ))
    }
}

impl Fit<'_> {
    fn describe(&self, page: &mut Page) {
        let verdict = match self.answer {
            Answer::Yes => "fits",
            Answer::Unknown => "is not known to fit",
            Answer::No => "does not fit",
        };
        let headline = format!("{} {verdict} class {}", self.size, self.class);
        page.verdict(self.answer, headline);
        page.list("Because", self.violations.iter().map(|v| &v.message));
        page.list("Nearest", &self.nearest);
        page.list("CPU request", self.cpu_request.filter(|_| self.allowed));
        // The room for a size that the class refuses would read as a yes.
        let is_refused = |it: &Violation| !matches!(it.rule, Rule::NoNode | Rule::UnknownNode);
        let is_shown =
            |nodes: &&Vec<_>| !nodes.is_empty() && !self.violations.iter().any(is_refused);
        let Some(nodes) = self.nodes.as_ref().filter(is_shown) else {
            return;
        };
        let mut nodes: Vec<_> = nodes.iter().collect();
        nodes.sort_by_key(|node| node.answer);
        let fitting = nodes.partition_point(|node| node.fits);
        let all = count(nodes.len(), "node");
        page.field("Room", format_args!("on {fitting} of {all}"));
        page.list("Remedy", &nodes[0].remedy);
        page.list(
            "Warning",
            nodes.iter().find_map(|node| node.warning.as_ref()),
        );
        page.gap();
        let rows = nodes.iter().take(NODES_SHOWN).map(|node| {
            [
                node.name.clone(),
                cpus(node.free_cpu),
                gibibytes(node.free_memory),
                match &node.obstacle {
                    Some(obstacle) => format!("{}: {obstacle}", node.answer.as_str()),
                    None => "yes".to_owned(),
                },
            ]
        });
        page.table(["NODE", "FREE CPU", "FREE MEMORY", "FITS"], rows);
        if nodes.len() > NODES_SHOWN {
            let more = nodes.len() - NODES_SHOWN;
            page.line(format_args!("  and {more} more; -o json lists all"));
        }
    }
}

/// Rounded down to a tenth.
fn cpus(amount: Quantity) -> String {
    let tenths = amount.millis() / 100;
    format!("{}.{}", tenths / 10, tenths % 10)
}

/// Rounded down to a tenth.
pub(super) fn gibibytes(amount: Quantity) -> String {
    let tenths = (i128::from(amount.units()) * 10) >> 30;
    format!("{}.{}Gi", tenths / 10, tenths % 10)
}

pub(super) fn memory(text: &str) -> Result<Quantity> {
    let amount: Quantity = text.parse()?;
    let byte = Quantity::from_bytes(1);
    ensure!(amount >= byte, "it is less than a byte; mebibytes are Mi");
    Ok(amount)
}

/// The percent sign may be left out.
fn fraction(text: &str) -> Result<CoreFraction> {
    Ok(format!("{text}%").parse().or_else(|_| text.parse())?)
}
