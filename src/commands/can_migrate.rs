//! `hostcap can-migrate`.

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use hostcap_compute::Fleet;
use hostcap_compute::analysis::{Destinations, Matrix, Migration};
use hostcap_compute::host::Host;
use hostcap_compute::judge::{Judged, NEVER_CHECKED};
use hostcap_compute::platform::Workloads;
use hostcap_compute::text::{count, some_of};
use hostcap_compute::vm::{Answer, Topic, Verdict, Vm};
use schemars::JsonSchema;
use serde::Serialize;

use crate::Outcome;
use crate::context::Context;
use crate::input::{self, HostArgs, Input, Loader, Subject, VmArgs, VmChoice, VmForm};
use crate::output::verdict::{
    FAULTS, FREE_ROOM, HOSTS_SHOWN, assuming, write_findings, write_gaps, write_not_checked,
    write_obstacles,
};
use crate::output::{self, Format, Page};
use crate::pools::{ProfileArgs, StackArgs};

const EXAMPLES: &str = "\
Examples:
  hostcap can-migrate old.json new.json            a host-model VM, from one capture to another
  hostcap can-migrate --cluster node-1 node-2      the same between two nodes
  hostcap can-migrate node-1 --nodes captures/     to which of the other hosts
  virsh dumpxml db | hostcap can-migrate --vm - a.json b.json
  hostcap can-migrate --matrix captures/           between all groups of like hosts

Exit status: 0 if every TO says yes or, with no TO, if any other host does; 1 for no and for
unknown. --matrix exits 0.";

const VM_HELP: &str = "Judge the VM of this input, or the one that --name chooses. Repeat it to add \
    the instance's pod, or cpu-models.conf";

/// These describe the VM that is judged where none is given.
const PROFILE_FLAGS: [&str; 3] = ["profile", "keep", "drop"];

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("profile", |profile| profile.default_value("exact")))]
// FROM and TO may follow --vms.
#[command(mut_arg("vms", |flag| flag.num_args(1).conflicts_with_all(PROFILE_FLAGS).help(VM_HELP)))]
#[command(mut_arg("name", |flag| flag.conflicts_with_all(PROFILE_FLAGS)))]
pub(crate) struct Args {
    /// The source and then the targets: inputs or, with --cluster or --nodes, host names
    #[arg(value_name = "FROM TO")]
    hosts: Vec<PathBuf>,

    #[command(flatten)]
    fleet: HostArgs,

    #[command(flatten)]
    stack: StackArgs,

    #[command(flatten)]
    vms: VmArgs,

    #[command(flatten)]
    choice: VmChoice,

    /// The host whose CPU the VM started with, if that is not FROM
    #[arg(long, value_name = "HOST", conflicts_with = "matrix")]
    started_on: Option<PathBuf>,

    /// Judge all pairs of groups of like hosts, in all the inputs
    #[arg(long)]
    matrix: bool,

    #[command(flatten)]
    profile: ProfileArgs,

    /// Answer unknown wherever the evidence left something unchecked
    #[arg(long)]
    strict: bool,

    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct OneMove<'a> {
    #[serde(flatten)]
    result: Destinations<'a>,
    vm: Option<&'a str>,
    never_checked: &'static [&'static str],
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct AllPairs<'a> {
    #[serde(flatten)]
    matrix: Matrix<'a>,
    never_checked: &'static [&'static str],
}

pub(crate) fn run(args: Args, context: &Context) -> Result<Outcome> {
    let context = &args.stack.apply(context);
    // Without a fleet to look them up in, the hosts are inputs, and TO or all pairs are the fleet.
    let inputs = match args.hosts.split_first() {
        _ if args.fleet.are_given() => &[],
        _ if args.matrix => &args.hosts[..],
        Some((_, to)) if !to.is_empty() => to,
        Some(_) => bail!("name at least one target after the source"),
        None => bail!("name the source and the targets, or use --matrix"),
    };
    let mut input = Loader::new(Subject::Hosts, inputs, &args.fleet)
        .vms(args.has_vm().then_some(&args.vms.vms), VmForm::Any)
        .load(context)?;
    let workloads = args.has_vm().then(|| input.workloads());
    let workloads = workloads.transpose()?.unwrap_or_default();
    let vm = args.has_vm().then(|| args.one_vm(&workloads)).transpose()?;
    // A running VM has the CPU of its own host, wherever FROM supposes it to be.
    let own_host = vm.and_then(|vm| vm.host.as_deref());
    let own_host = own_host.filter(|_| args.started_on.is_none());
    if args.matrix {
        return args.all_pairs(vm, &mut input, context);
    }
    let Some((from, to)) = args.hosts.split_first() else {
        bail!("name the source and the targets, or use --matrix");
    };
    if args.fleet.are_given() {
        let hosts = input.hosts_for_moves()?;
        let fleet = hosts.fleet(context)?.with_workloads(&workloads);
        let named = |name: &PathBuf| fleet.host(&name.to_string_lossy());
        let from = named(from)?;
        let own = own_host.and_then(|name| fleet.host(name).ok());
        warn_of_other_host(own_host.filter(|_| own.is_none()), from);
        let first = args.started_on.as_ref().map(named).transpose()?;
        let mut migration = Migration::from(from)
            .started_on(first.or(own).unwrap_or(from))
            .beside(&workloads.vms);
        if to.is_empty() {
            ensure!(fleet.hosts().len() > 1, "{} is the only host", from.name);
        } else {
            migration = migration.to(to.iter().map(named).collect::<Result<Vec<_>, _>>()?);
        }
        return args.one_move(vm, fleet, &migration);
    }
    let from = input::host(from, context)?;
    warn_of_other_host(own_host, &from);
    let first = args.started_on.as_ref().map(|it| input::host(it, context));
    let first = first.transpose()?;
    let targets = input.hosts()?;
    let chosen: Vec<&Host> = targets.fleet(context)?.hosts().collect();
    let fleet = context
        .fleet(targets.all.iter().chain([&from]).chain(&first))
        .with_workloads(&workloads);
    let migration = Migration::from(&from)
        .started_on(first.as_ref().unwrap_or(&from))
        .beside(&workloads.vms)
        .to(chosen);
    args.one_move(vm, fleet, &migration)
}

fn warn_of_other_host(own_host: Option<&str>, from: &Host) {
    if let Some(own) = own_host.filter(|own| *own != from.name) {
        output::warn(format_args!(
            "the VM runs on {own}, and is judged as if it had started on {}; --started-on names another host",
            from.name
        ));
    }
}

impl Args {
    fn has_vm(&self) -> bool {
        !self.vms.vms.is_empty() || self.choice.is_given()
    }

    fn one_vm<'w>(&self, Workloads { vms, .. }: &'w Workloads) -> Result<&'w Vm> {
        match Vec::from_iter(self.choice.among(vms)?.into_iter().map(|at| &vms[at]))[..] {
            [] => bail!("--vm: the hosts have no VM"),
            [vm] => Ok(vm),
            ref several => bail!(
                "--vm takes one VM, not {}; choose it with --name, or judge all with `hostcap check`",
                some_of(several.iter().map(|vm| &vm.name), 4)
            ),
        }
    }

    fn one_move<'a>(
        &self,
        vm: Option<&Vm>,
        fleet: Fleet<'a>,
        migration: &Migration<'a>,
    ) -> Result<Outcome> {
        let fleet = fleet.strict(self.strict);
        let vm = self.vm_to_judge(vm, &fleet)?;
        let result = OneMove {
            result: fleet.can_migrate(&vm, migration),
            vm: self.has_vm().then_some(&vm.name),
            never_checked: &NEVER_CHECKED,
        };
        output::emit(self.output, &result, |page| result.describe(page))?;
        Ok((result.result.answer == Answer::Yes).into())
    }

    fn all_pairs(&self, vm: Option<&Vm>, input: &mut Input, context: &Context) -> Result<Outcome> {
        ensure!(
            self.hosts.is_empty() || !self.fleet.are_given(),
            "--matrix judges every host; choose some with -l"
        );
        let hosts = input.hosts()?;
        let fleet = hosts.fleet(context)?.strict(self.strict);
        let vm = self.vm_to_judge(vm, &fleet)?;
        let result = AllPairs {
            matrix: fleet.migration_matrix(&vm)?,
            never_checked: &NEVER_CHECKED,
        };
        output::emit(self.output, &result, |page| {
            describe_matrix(page, &result.matrix)
        })?;
        Ok(Outcome::Yes)
    }

    /// Without a given VM, it is one that has all that its first host offers.
    fn vm_to_judge(&self, given: Option<&Vm>, fleet: &Fleet) -> Result<Vm> {
        Ok(match given {
            Some(vm) => vm.clone(),
            None => Vm::like_its_host(&self.profile.options(fleet.catalog(), fleet.hosts())?),
        })
    }
}

impl OneMove<'_> {
    fn describe(&self, page: &mut Page) {
        let Destinations {
            answer, targets, ..
        } = &self.result;
        let total: usize = targets.iter().map(|judged| judged.hosts.len()).sum();
        let alike = targets.iter().filter(|it| it.verdict.answer == *answer);
        let alike: usize = alike.map(|judged| judged.hosts.len()).sum();
        let any_vm = format!("a VM with the CPU of {}", self.result.started_on);
        let (vm, from) = (self.vm.unwrap_or(&any_vm), &self.result.from);
        let gaps = || targets.iter().flat_map(|it| &it.verdict.not_checked);
        let of_cpu = [Topic::Features, Topic::MsrBits, Topic::Evidence];
        let is_partial = gaps().any(|gap| of_cpu.contains(&gap.topic));
        let (word, can) = match answer {
            Answer::Yes if is_partial => ("Yes, as far as the evidence goes", "can move"),
            Answer::Yes => ("Yes", "can move"),
            Answer::Unknown => ("Unknown", "is not known to move"),
            Answer::No => ("No", "cannot move"),
        };
        let destination = match total {
            1 => targets[0].hosts.some(1),
            _ => format!("{alike} of {}", count(total, "host")),
        };
        let headline = format!("{word}: {vm} {can} from {from} to {destination}.");
        page.verdict(*answer, assuming(headline, &self.result.assumed));
        for Judged { hosts, verdict, .. } in targets {
            if total > 1 {
                let lead = format!("{}: ", verdict.answer.as_str());
                page.gap();
                page.wrapped(&lead, hosts.some(HOSTS_SHOWN));
            }
            write_obstacles(page, verdict);
            write_findings(page, "warning", &verdict.warnings);
        }
        if !self.result.warnings.is_empty() {
            page.section("The guest's CPU");
            write_findings(page, "warning", &self.result.warnings);
        }
        let has_yes = targets.iter().any(|it| it.verdict.is_yes());
        let caveats: &[_] = if has_yes { &[FREE_ROOM, FAULTS] } else { &[] };
        write_gaps(page, gaps(), caveats);
        let mut blockers = targets.iter().flat_map(|it| &it.verdict.blockers);
        let of_model = [Topic::Model, Topic::Features, Topic::MsrBits];
        page.next(match answer {
            Answer::Yes => "`hostcap drain HOST` plans the moves of all VMs of a host",
            Answer::No if blockers.any(|it| of_model.contains(&it.topic)) => {
                "apply a remedy, or let `hostcap baseline` find a CPU model that runs on all these hosts"
            }
            Answer::No | Answer::Unknown => "apply a remedy, and ask again",
        });
    }
}

fn describe_matrix(page: &mut Page, matrix: &Matrix) {
    let verdicts = || matrix.verdicts.iter().flatten();
    let yes = verdicts().filter(|verdict| verdict.is_yes()).count();
    let groups = count(matrix.groups.len(), "group");
    let all = count(verdicts().count(), "direction");
    let headline = format!("{yes} of {all} between {groups} of like hosts can migrate.");
    page.wrapped("", assuming(headline, &matrix.assumed));
    page.line("From the row to the column: y yes, ! yes with a warning, ? unknown, - no.");
    page.gap();
    let width = matrix.groups.len().to_string().len();
    let aligned = |cell: &dyn Display| format!("{cell:>width$}");
    let mark = |verdict: &Verdict| match verdict.answer {
        Answer::Yes if verdict.warnings.is_empty() => 'y',
        Answer::Yes => '!',
        Answer::Unknown => '?',
        Answer::No => '-',
    };
    let numbers = Vec::from_iter((1..=matrix.groups.len()).map(|number| aligned(&number)));
    let rows = matrix.groups.iter().zip(&matrix.verdicts).zip(&numbers);
    let rows = rows.map(|((group, row), number)| {
        let marks = Vec::from_iter(row.iter().map(|verdict| aligned(&mark(verdict))));
        let hosts = some_of(&group.hosts, 2);
        [number.clone(), marks.join(" "), group.cpu.clone(), hosts]
    });
    page.table(["", &numbers.join(" "), "CPU", "HOSTS"], rows);
    write_not_checked(page, verdicts().flat_map(|verdict| &verdict.not_checked));
    page.next(
        "`hostcap baseline` finds a CPU model with which VMs move among all hosts of a vendor",
    );
}
