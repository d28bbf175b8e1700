//! `hostcap demo`.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use hostcap_compute::Fleet;
use hostcap_compute::analysis::{
    self, Blame, Capacity, CapacityOptions, Check, CheckOptions, Drain, DrainOptions, More,
    Outcome, Shape,
};
use hostcap_compute::baseline::{self, Options, Pool};
use hostcap_compute::class::VirtualMachineClass;
use hostcap_compute::k8s::Quantity;
use hostcap_compute::platform::Definitions;
use hostcap_compute::text::count;
use hostcap_compute::vm::{Answer, Vm};
use hostcap_probe::capture::Reader;
use hostcap_probe::input::manifest;
use schemars::JsonSchema;
use serde::Serialize;

use crate::classes::{self, Evaluated};
use crate::context::Context;
use crate::output::{self, Format, Page, drain};
use crate::pools;
use crate::report::Report;

const EXAMPLES: &str = "\
Examples:
  hostcap demo
  hostcap demo --out play && hostcap check play";

const CLASSES: &str = include_str!("../../fixtures/classes.yaml");

macro_rules! embed {
    ($folder:literal, $extension:literal: $($name:literal)*) => {
        [$((
            concat!($name, $extension),
            include_str!(concat!("../../fixtures/", $folder, "/", $name, $extension)),
        )),*]
    };
}

const FLEET: [(&str, &str); 12] = embed!("fleet", ".json":
    "broadwell-1" "broadwell-2" "cascadelake-1" "genoa-1" "icelake-1" "icelake-2" "milan-1"
    "milan-2" "rome-1" "sapphirerapids-1" "skylake-1" "skylake-2"
);

/// The story is told with the first.
const VMS: [(&str, &str); 3] = embed!("demo", ".yaml": "kubevirt" "libvirt" "proxmox");

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Write the hosts, their VMs, their classes and the HTML report into this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Demo<'a> {
    pools: Vec<Pool>,
    /// The greatest gain for each pool.
    blame: Vec<Blame<'a>>,
    classes: Vec<&'a VirtualMachineClass>,
    /// The VMs as they run.
    check: Check<'a>,
    /// The plan for the stuck VM's host, once that VM has its pool's model.
    drain: Drain<'a>,
    /// The reserve for a failed host, and the room for more VMs of 4 cores and 16 GiB.
    capacity: Capacity<'a>,
}

pub(crate) fn run(args: Args, context: &Context) -> Result<crate::Outcome> {
    let (catalog, options) = (context.catalog(), Options::default());
    let hosts = Reader::new(catalog).records_of_texts(FLEET).complete()?;
    let fleet = Fleet::new(&hosts).with_catalog(catalog);
    let split = baseline::split(&hosts);
    let classes = manifest::parse("classes.yaml", CLASSES.as_bytes(), &[])?;
    let classes = classes.into_iter().map(|manifest| manifest.value).collect();
    let classes = classes::evaluate_all(classes, &fleet);
    let pools = Vec::from_iter(split.pools.iter().map(|it| Pool::of(catalog, it, &options)));
    let greatest_blame = |hosts: &Vec<_>| {
        let groups = hostcap_compute::fleet::groups(hosts.iter().copied());
        let blame = analysis::blame(catalog, &groups, &options);
        blame.into_iter().next()
    };

    let [(_, manifests), ..] = VMS;
    let vms = read_vms(manifests)?;
    let check = fleet.check(&vms, &CheckOptions::default())?;
    let stuck = check.vms.iter().find(|vm| vm.outcome != Outcome::Ok);
    let host = stuck.and_then(|vm| vm.host).context("no VM is stuck")?;
    let has_host = |pool: &&Pool| pool.hosts.iter().any(|own| own == host);
    let model = pools.iter().find(has_host).and_then(|it| it.model.clone());
    let model = model.context("no model is common")?;
    let restarted = read_vms(&manifests.replace("host-model", &model))?;
    let mut maintenance = DrainOptions::default();
    maintenance.hosts = vec![host.to_owned()];
    let mut growth = CapacityOptions::default();
    growth.shape = Some(Shape::Size {
        cores: 4,
        memory: Quantity::from_bytes(16 << 30),
    });
    let demo = Demo {
        capacity: fleet.capacity(&restarted, &growth)?,
        blame: split.pools.iter().filter_map(greatest_blame).collect(),
        classes: classes.iter().map(|evaluated| &evaluated.class).collect(),
        drain: fleet.drain(&restarted, &maintenance)?,
        pools,
        check,
    };

    if let Some(dir) = &args.out {
        for (folder, files) in [("fleet", &FLEET[..]), ("vms", &VMS[..])] {
            for (file, text) in files {
                write_new(&dir.join(folder).join(file), text)?;
            }
        }
        write_new(&dir.join("classes.yaml"), CLASSES)?;
        let report = Report {
            title: "Demo fleet",
            limits: Vec::new(),
            cluster: None,
            fleet: &fleet,
            split: &split,
            options: &options,
            vms: Some(&vms),
            classes: &classes,
            drain: Some(fleet.drain(&vms, &maintenance)?),
        };
        report.write(&dir.join("report.html"), &[])?;
    }
    output::emit(args.output, &demo, |page| {
        demo.tell(page, &model, &classes);
        match &args.out {
            Some(dir) => page.next(format_args!(
                "open {0}/report.html, or run `hostcap check {0}/vms/kubevirt.yaml --nodes {0}/fleet`",
                dir.display()
            )),
            None => page.next("`hostcap demo --out play` writes these hosts and VMs, and their HTML report"),
        }
    })?;
    Ok(crate::Outcome::Yes)
}

fn read_vms(manifests: &str) -> Result<Vec<Vm>> {
    let mut definitions = Definitions::default();
    for manifest in manifest::parse("kubevirt.yaml", manifests.as_bytes(), &[])? {
        definitions.add_manifest(&manifest.place, manifest.value)?;
    }
    Ok(definitions.into_workloads()?)
}

impl Demo<'_> {
    fn tell(&self, page: &mut Page, model: &str, classes: &[Evaluated]) {
        let summary = self.check.summary;
        let (stuck, vms) = (summary.vms - summary.ok, count(summary.vms, "VM"));
        let hosts = count(self.check.hosts, "generated host");
        let headline = format!("{stuck} of {vms} on {hosts} cannot move.");
        page.verdict(Answer::No, headline);
        for vm in &self.check.vms {
            if let Some((cause, host)) = vm.cause().zip(vm.host) {
                page.section("1. `hostcap check` says why");
                page.wrapped(
                    "  ",
                    format_args!(
                        "{} took the whole CPU of {host}, and no other host can give it that.",
                        vm.name
                    ),
                );
                page.wrapped("  Even on the best target, ", cause.naming_up_to(4));
            }
        }

        page.section(
            "2. `hostcap baseline` finds the richest model that runs on all hosts of a vendor",
        );
        for pool in &self.pools {
            page.wrapped("  ", pools::headline(pool));
        }
        let is_chosen = |pool: &&Pool| pool.model.as_deref() == Some(model);
        let vendor = self.pools.iter().find(is_chosen).map(|pool| &pool.vendor);
        for blame in self.blame.iter().filter(|it| Some(&it.vendor) == vendor) {
            let hosts = blame.hosts.join(", ");
            page.field(
                "held back by",
                format_args!("{hosts}: {}", blame.sentence()),
            );
        }

        page.section(format_args!(
            "3. `hostcap drain` has a plan once the VM is restarted as {model}"
        ));
        page.wrapped("  ", drain::headline(&self.drain));
        for wave in &self.drain.waves {
            drain::write_moves(page, &wave.moves);
        }

        page.section(
            "4. `hostcap capacity` says what a failed host would cost, and how much more fits",
        );
        page.wrapped("  ", super::capacity::headline(&self.capacity));
        if let Some(More {
            now,
            with_reserve: Some(kept),
            ..
        }) = &self.capacity.more
        {
            page.wrapped(
                "  ",
                format_args!(
                    "{now} more VMs of 4 cores and 16Gi fit, or {kept} if room is kept for a failed host."
                ),
            );
        }
        page.section("5. On Kubernetes, `hostcap controller` keeps such models as classes");
        classes::write_table(page, classes);
    }
}

/// The files are there to be played with, so an edited one is never overwritten.
fn write_new(path: &Path, text: &str) -> Result<()> {
    let name = path.display();
    let prepared = match fs::read(path) {
        Ok(existing) if existing == text.as_bytes() => return Ok(()),
        Ok(_) => bail!("{name} exists and differs; remove it or choose another folder"),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        Err(_) => path.parent().map_or(Ok(()), fs::create_dir_all),
    };
    prepared.with_context(|| format!("cannot write {name}"))?;
    output::write_file(path, text.as_bytes(), output::Readers::Anyone, &[])
}
