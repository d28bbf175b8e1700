//! `hostcap baseline`: the CPU model of each pool, and its exports.

use std::path::PathBuf;

use anyhow::{Result, bail};
use hostcap_compute::Fleet;
use hostcap_compute::baseline::{Baseline, BaselinePool, Floor, GuestSystem};
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::cpu::{Arch, Level, Vendor};
use hostcap_compute::platform::export::{Subject, Target, pool_names};
use hostcap_compute::platform::kubevirt::Installation;
use hostcap_compute::text::some_of;
use hostcap_controller::read;

use crate::context::Context;
use crate::input::VmForm;
use crate::pools::levelling::{WithLevelling, note_levelling, write_levelling};
use crate::pools::{self, PoolArgs, PoolFormat};
use crate::{Outcome, output};

const EXAMPLES: &str = "\
Examples:
  hostcap baseline captures/                          one model for each vendor
  hostcap baseline --cluster -l zone=a -o vmclass     classes for some of a cluster's nodes
  hostcap baseline --cluster --vms                    rank the models for KubeVirt's cpuModel
  hostcap baseline captures/ --vendor AMD -o libvirt  a <cpu> element
  hostcap baseline captures/ --stack debian-12        only names that QEMU 7.2 and libvirt 9.0 know
  hostcap baseline captures/ --keep vmx --drop pku    allow nesting, hide protection keys
  hostcap baseline captures/ --guest rhel10           exit 1 and name the hosts that are too old";

const NEXT: &str =
    "add -o kubevirt, vmclass, proxmox, libvirt or nova to print a model for your platform";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    fleet: PoolArgs,

    /// Rank the models that could be KubeVirt's cpuModel by their cost to these VMs, and show how
    /// far the present one has reached [with no INPUT: the cluster's, or those beside the hosts]
    #[arg(long, alias = "vm", value_name = "INPUT", num_args = 0..)]
    vms: Option<Vec<PathBuf>>,

    /// Only the hosts of this CPU vendor, such as Intel or AMD
    #[arg(long)]
    vendor: Option<String>,

    /// Only the hosts of this architecture, such as x86_64
    #[arg(long)]
    arch: Option<String>,

    /// Exit 1 unless guests get these features
    #[arg(long, value_name = "FEATURE", value_delimiter = ',')]
    require: Vec<String>,

    /// Exit 1 unless x86 pools reach this x86-64 level, v1 to v4
    #[arg(long, value_name = "LEVEL")]
    min_level: Option<Level>,

    /// Exit 1 unless x86 pools can boot this system
    #[arg(
        long,
        alias = "guests",
        value_name = "SYSTEM",
        value_delimiter = ',',
        ignore_case = true
    )]
    guest: Vec<Guest>,

    /// The name of an exported class, Proxmox model or template; a prefix when there are several
    #[arg(long)]
    name: Option<String>,

    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: PoolFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Guest {
    #[value(alias = "rhel-9")]
    Rhel9,
    #[value(alias = "rhel-10")]
    Rhel10,
    #[value(alias = "windows-11", alias = "win11")]
    Windows11,
}

pub(crate) fn run(args: Args, context: &Context) -> Result<Outcome> {
    let context = &args.fleet.stack.apply(context);
    let catalog = context.catalog();
    let mut input = (args.fleet.loader())
        .vms(args.vms.as_ref(), VmForm::KubeVirt)
        .load(context)?;
    let hosts = input.hosts()?;
    let fleet = hosts.fleet(context)?;
    let mut request = args.fleet.request(catalog, fleet.hosts())?;
    request.vendor = args.vendor.as_deref().map(Vendor::from);
    request.arch = args.arch.as_deref().map(Arch::from);
    let baseline = fleet
        .baseline(&request, &args.floor(&fleet)?)
        .map_err(pools::with_advice)?;
    pools::warn_of_left_out(&baseline.skipped, &baseline.of_unknown_vendor);
    let mut failures: Vec<_> = baseline.pools.iter().flat_map(failures).collect();
    let missing = some_of(fleet.missing_nodes(), 20);
    // A model for a collected cluster must run on all of its nodes, unless the user chose some.
    let is_collected = fleet.hosts().any(|host| host.read_at.is_some());
    let is_partial = hosts.selector.is_some() || args.fleet.hosts.skip_invalid;
    if !missing.is_empty() && is_collected && !is_partial {
        failures.push(format!(
            "the Proxmox cluster also has {missing}, where the model may not run; collect all of \
             its nodes, or pass --skip-invalid for a model of these alone"
        ));
    }
    let definitions = args
        .vms
        .is_some()
        .then(|| input.kubevirt_vms())
        .transpose()?;
    let needs_config = definitions.is_none()
        && args.fleet.hosts.cluster
        && args.output == PoolFormat::KubevirtConfig;
    let config = needs_config
        .then(|| context.cluster.read(read::kubevirt::configuration))
        .transpose()?;
    let cluster = definitions
        .as_ref()
        .map(|it| &it.context)
        .or(config.as_ref());
    let installation = Installation::of(cluster, fleet.hosts());
    let levelling = definitions.as_ref().map(|definitions| {
        let rank = || fleet.levelling(&definitions.kubevirt_vms(), &request.options);
        output::working("Ranking the models", rank)
    });
    let (result, levelling) = (&baseline, levelling.as_ref());
    match args.output.target() {
        Some(_) if !failures.is_empty() => failures.iter().for_each(output::error),
        Some(target) => {
            args.export(catalog, (target, installation), &baseline)?;
            levelling.into_iter().for_each(note_levelling);
        }
        None => {
            let result = WithLevelling { result, levelling };
            output::emit(args.output.format(), &result, |page| {
                for failure in &failures {
                    page.wrapped("Not met: ", failure);
                }
                for judged in &baseline.pools {
                    page.gap();
                    pools::write_pool(page, &judged.pool);
                }
                match levelling {
                    Some(levelling) => write_levelling(page, levelling, installation),
                    None => page.next(NEXT),
                }
            })?;
        }
    }
    Ok(failures.is_empty().into())
}

impl Args {
    fn export(
        &self,
        catalog: &Catalog,
        (target, installation): (Target, Installation),
        baseline: &Baseline,
    ) -> Result<()> {
        let pools = || baseline.pools.iter().map(|judged| &judged.pool);
        if pools().len() > 1 && target.separator().is_none() {
            bail!(
                "-o {target} holds one model, but these hosts form {} pools; choose one with \
                 --vendor, --arch or -l\n{}",
                pools().len(),
                Vec::from_iter(pools().map(pools::headline)).join("\n")
            );
        }
        let names = match &self.name {
            Some(name) if pools().len() == 1 => vec![name.clone()],
            prefix => pool_names(prefix.as_deref().unwrap_or("baseline"), pools()),
        };
        let subjects = pools().zip(&names).map(|(pool, name)| Subject {
            pool,
            name,
            selector: None,
        });
        pools::write_exports(
            catalog,
            (target, installation),
            &Vec::from_iter(subjects),
            |_| String::new(),
        )
    }

    fn floor(&self, fleet: &Fleet) -> Result<Floor> {
        let mut floor = Floor::default();
        let required =
            pools::known_features("--require", &self.require, fleet.catalog(), fleet.hosts());
        floor.require(&required?);
        self.min_level.inspect(|level| floor.require_level(*level));
        for guest in &self.guest {
            floor.require_guest(match guest {
                Guest::Rhel9 => GuestSystem::Rhel9,
                Guest::Rhel10 => GuestSystem::Rhel10,
                Guest::Windows11 => GuestSystem::Windows11,
            });
        }
        Ok(floor)
    }
}

/// A sentence for each way in which a pool falls short of the floor.
fn failures(judged: &BaselinePool) -> impl Iterator<Item = String> {
    judged.shortfalls.iter().map(|shortfall| {
        let hosts = |lead, hosts: &[String]| {
            (!hosts.is_empty()).then(|| format!("{lead} {}", some_of(hosts, 20)))
        };
        let left_out = shortfall.left_out.as_ref();
        let causes = [
            hosts("missing on", &shortfall.hosts),
            hosts("unknown on", &shortfall.undecided_hosts),
            left_out.map(|reason| format!("left out ({reason})")),
        ];
        let causes = Vec::from_iter(causes.into_iter().flatten()).join("; ");
        let (pool, features) = (judged.pool.title(), &shortfall.features);
        format!("{pool} lacks {features}: {causes}")
    })
}
