//! Follows the remedies of random VMs in their platforms' own formats, and asks again.

mod sketch;

use std::collections::BTreeSet;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::json;
use sketch::{Cpu, Format, QUIRKS, Sketch};

use super::fleet::{as_node, with_clock, with_machines, with_width};
use super::{catalog, set};
use crate::analysis::CheckOptions;
use crate::baseline::tests::kvm;
use crate::baseline::{Options, Pool};
use crate::cpu::{FeatureSet, HostModel, INVTSC};
use crate::fleet::{Assumed, Fleet};
use crate::host::Host;
use crate::k8s::Quantity;
use crate::platform::export::{Subject, Target};
use crate::vm::{Action, Answer, Change, Edit, Finding, Origin, Remedy};

const CASES_PER_FORMAT: usize = 600;
const SOURCE: &str = "h0";
const MODELS: [&[&str]; 2] = [
    &[
        "Haswell",
        "Broadwell",
        "Skylake-Server",
        "Cascadelake-Server",
        "Icelake-Server",
    ],
    &["EPYC", "EPYC-Rome", "EPYC-Milan"],
];

/// The starts of the instructions that change no definition, and so are not followed here.
const ABOUT_HOSTS: [&str; 9] = [
    "add a host",
    "capture the",
    "check the spelling",
    "keep the VM on",
    "run `hostcap agent`",
    "run the device plugin",
    "update the host",
    "use a host",
    "use a newer host",
];

struct Dice(TestRunner);

impl Dice {
    fn pick<T: Clone + std::fmt::Debug + 'static>(&mut self, options: &[T]) -> T {
        select(options.to_vec())
            .new_tree(&mut self.0)
            .unwrap()
            .current()
    }

    /// One of the options once in `times`.
    fn rarely<T: Clone + std::fmt::Debug + 'static>(
        &mut self,
        times: u32,
        options: &[T],
    ) -> Option<T> {
        let is_drawn = (0..times).boxed().new_tree(&mut self.0).unwrap().current() == 0;
        is_drawn.then(|| self.pick(options))
    }

    fn host(&mut self, number: usize, models: &[&'static str], format: Format) -> Host {
        let changes = self.pick(&["", "", "-aes", "-hle -rtm", "+sha-ni"]);
        let (name, model) = (format!("h{number}"), self.pick(models));
        let mut host = kvm(&name, model, &format!("+invtsc {changes}"));
        let guest = Arc::make_mut(host.guest.as_mut().unwrap());
        let of_model = catalog().demands(catalog().model(model).unwrap());
        guest.host_model = Some(HostModel {
            name: model.to_owned(),
            require: &guest.features - &of_model - &set(INVTSC),
            disable: of_model - &guest.features,
        });
        let machines = ["q35", "pc-q35-8.2", "pc-q35-9.2", "pc-q35-10.0"];
        host = with_machines(host, &machines[..self.pick(&[3, 4, 4])]);
        host = with_width(host, self.pick(&[43, 46, 46]));
        host = with_clock(
            host,
            self.pick(&[2, 3]) * 1_000_000_000,
            self.pick(&[true, false]),
        );
        host.memory_bytes = Some(self.pick(&[32, 256]) << 30);
        if format != Format::KubeVirt {
            return host;
        }
        let mut node = as_node(&host, &[]);
        let memory =
            Quantity::from_millis(i64::try_from(host.memory_bytes.unwrap()).unwrap() * 1000);
        let has = [
            ("cpu", Quantity::from_millis(8000)),
            ("memory", memory),
            ("a.io/gpu", Quantity::from_millis(1000)),
        ];
        node.allocatable = has.into_iter().collect();
        if number > 0 && self.rarely(4, &[()]).is_some() {
            let taint = json!({"key": "team", "effect": "NoSchedule"});
            node.taints.push(serde_json::from_value(taint).unwrap());
        }
        node.into_host()
    }

    fn sketch(&mut self, format: Format, models: &[&'static str]) -> Sketch {
        let named = Cpu::Named(self.pick(models).to_owned());
        let origins: &[_] = match format {
            Format::KubeVirt => &[Origin::Instancetype, Origin::Class],
            Format::Proxmox => &[Origin::QemuArguments],
            Format::Libvirt | Format::Nova => &[Origin::Definition],
        };
        let quirks = Vec::from_iter(QUIRKS.iter().filter(|quirk| quirk.format == format));
        let origin = self.rarely(3, origins).unwrap_or_default();
        let has_quirks = !quirks.is_empty() && origin != Origin::Instancetype;
        let hyperv = self.rarely(6, &["synic", "reenlightenment", "evmcs vapic"]);
        Sketch {
            format,
            cpu: self.pick(&[named.clone(), named, Cpu::HostModel, Cpu::Passthrough]),
            origin,
            on: set(self
                .rarely(3, &["aes", "sha-ni", INVTSC])
                .unwrap_or_default()),
            off: set(""),
            bits: self.rarely(6, &[46]),
            tsc_hz: self.rarely(6, &[3_000_000_000]),
            machine: self
                .rarely(3, &["pc-q35-9.2", "pc-q35-10.0"])
                .map(str::to_owned),
            memory_gib: self.rarely(6, &[64]).unwrap_or(4),
            hyperv: hyperv
                .iter()
                .flat_map(|names| names.split(' '))
                .map(str::to_owned)
                .collect(),
            selected: self.rarely(8, &[SOURCE.to_owned()]),
            affine: self.rarely(8, &[SOURCE.to_owned()]),
            tolerated: Vec::new(),
            quirk: has_quirks
                .then(|| self.rarely(3, &quirks))
                .flatten()
                .map(|quirk| (quirk, false)),
        }
    }
}

struct Asked {
    can_start: Answer,
    can_move: Answer,
    starts_on_source: bool,
    cause: Option<Finding>,
}

fn ask(sketch: &Sketch, hosts: &[Host]) -> Asked {
    let (vms, fleet) = (sketch.read(), Fleet::new(hosts).assuming(Assumed::ALL));
    let options = CheckOptions {
        on: Some(SOURCE.to_owned()),
        ..CheckOptions::default()
    };
    let vm = fleet.check(&vms, &options).unwrap().vms.remove(0);
    Asked {
        can_start: vm.can_start,
        can_move: vm.can_move.unwrap(),
        starts_on_source: vm.starts_on.contains(SOURCE),
        cause: vm.cause().cloned(),
    }
}

/// Follows remedies, and remembers which kinds it has met.
struct Admin<'h> {
    hosts: &'h [Host],
    followed: &'h mut BTreeSet<String>,
}

impl Admin<'_> {
    /// The definition after each way of following a remedy; none if that needs a change of hosts.
    fn follow(&mut self, remedy: &Remedy, sketch: &Sketch) -> Vec<Sketch> {
        let steps = match &remedy.0 {
            Action::Edit(edit) => return vec![self.edit(edit, sketch.clone())],
            Action::Instruction(text) => return Vec::from_iter(self.obey(text, sketch.clone())),
            Action::AwaitMigration => return Vec::new(),
            Action::Either(options) => {
                return options
                    .iter()
                    .flat_map(|it| self.follow(it, sketch))
                    .collect();
            }
            Action::Both(steps) => Vec::from_iter(steps.iter()),
            Action::FirstOf(first, others) => [&**first]
                .into_iter()
                .chain(others.iter().map(|it| &it.remedy))
                .collect(),
        };
        steps
            .into_iter()
            .fold(vec![sketch.clone()], |sketches, step| {
                sketches
                    .iter()
                    .flat_map(|sketch| self.follow(step, sketch))
                    .collect()
            })
    }

    fn obey(&mut self, text: &str, mut sketch: Sketch) -> Option<Sketch> {
        match &mut sketch.quirk {
            Some((quirk, is_mended)) if text.contains(quirk.remedy) => {
                self.followed.insert(quirk.remedy.to_owned());
                *is_mended = true;
            }
            // Turning a feature off has done that already.
            _ if text.starts_with("remove any other setting that asks for") => {}
            _ if ABOUT_HOSTS.iter().any(|start| text.starts_with(start)) => return None,
            _ => panic!("no one knows how to follow {text:?} for {sketch:#?}"),
        }
        Some(sketch)
    }

    fn edit(&mut self, edit: &Edit, mut sketch: Sketch) -> Sketch {
        let kind = format!("{:?}", edit.change);
        let kind = kind.split(['(', ' ']).next().unwrap();
        self.followed.insert(format!("{:?} {kind}", sketch.format));
        match &edit.change {
            Change::CommonModel => {
                assert_eq!(
                    edit.origin, sketch.origin,
                    "the model is set where it is overridden"
                );
                let pool = Pool::of(catalog(), &Vec::from_iter(self.hosts), &Options::default());
                let (model, on, off) = match sketch.format {
                    Format::KubeVirt => as_exported_for_kubevirt(&pool),
                    _ => (pool.model.unwrap(), pool.features, pool.disable),
                };
                (sketch.cpu, sketch.on, sketch.off) = (Cpu::Named(model), on, off);
                sketch.bits = pool.physical_address_bits;
                if sketch.origin != Origin::Class {
                    sketch.origin = Origin::Definition;
                }
            }
            Change::FeaturesOn(features) => sketch.on |= features,
            Change::FeaturesOff(features) => {
                assert_eq!(
                    edit.origin, sketch.origin,
                    "features are set where they are refused"
                );
                sketch.on -= features;
                sketch.off |= features;
            }
            Change::AddressBits(bits) => sketch.bits = Some(*bits),
            Change::TscFrequency(hz) => sketch.tsc_hz = Some(*hz),
            Change::FreeTsc => {
                sketch.on.remove(INVTSC);
                sketch.hyperv.remove("reenlightenment");
                sketch.tsc_hz = None;
            }
            Change::MachineType => sketch.machine = Some("pc-q35-8.2".to_owned()),
            Change::Hyperv { name, on: true } => drop(sketch.hyperv.insert(name.clone())),
            Change::Hyperv { name, on: false } => drop(sketch.hyperv.remove(name)),
            Change::SmallerSize => sketch.memory_gib = 1,
            Change::RemoveSelector(_) => sketch.selected = None,
            Change::WidenAffinity => sketch.affine = None,
            Change::Tolerate(key) => sketch.tolerated.push(key.clone()),
        }
        sketch
    }
}

/// KubeVirt's export has a base model of its own, since nodes are selected by its label.
fn as_exported_for_kubevirt(pool: &Pool) -> (String, FeatureSet, FeatureSet) {
    let subject = Subject {
        pool,
        name: "pool",
        selector: None,
    };
    let text = Target::Kubevirt.export(catalog(), subject).unwrap().text;
    let words = Vec::from_iter(text.split_whitespace());
    let model = words.windows(2).find(|pair| pair[0] == "model:").unwrap()[1];
    let with = |policy| {
        words
            .windows(3)
            .filter(|it| it[1..] == ["policy:", policy])
            .map(|it| it[0])
            .collect()
    };
    (model.to_owned(), with("require"), with("disable"))
}

#[test]
fn a_remedy_that_changes_a_definition_improves_the_verdict_and_harms_no_start() {
    let (mut dice, mut followed) = (Dice(TestRunner::deterministic()), BTreeSet::new());
    let formats = [
        Format::KubeVirt,
        Format::Libvirt,
        Format::Proxmox,
        Format::Nova,
    ];
    let mut failures = Vec::new();
    for format in formats
        .iter()
        .flat_map(|format| [*format; CASES_PER_FORMAT])
    {
        let models = dice.pick(&MODELS);
        let hosts: Vec<_> = (0..dice.pick(&[2, 3]))
            .map(|at| dice.host(at, models, format))
            .collect();
        let sketch = dice.sketch(format, models);
        let before = ask(&sketch, &hosts);
        // A VM does not run on a host that cannot start it.
        let is_possible = before.starts_on_source || before.can_start == Answer::No;
        let Some(cause) = before.cause.filter(|_| is_possible) else {
            continue;
        };
        let mut admin = Admin {
            hosts: &hosts,
            followed: &mut followed,
        };
        for mended in admin.follow(&cause.remedy, &sketch) {
            let after = ask(&mended, &hosts);
            let is_better = match before.can_start {
                Answer::Yes => after.can_move < before.can_move && after.starts_on_source,
                _ => after.can_start < before.can_start,
            };
            if !is_better {
                let (was, is) = (cause.with_remedy(), after.cause.map(|it| it.with_remedy()));
                failures.push(format!("{sketch:?}\n  before: {was}\n  after: {is:?}"));
            }
        }
    }
    assert!(
        failures.is_empty(),
        "{}: {}",
        failures.len(),
        failures.join("\n")
    );

    let of_all = ["CommonModel", "FeaturesOff", "MachineType", "FreeTsc"];
    let mut expected = Vec::from_iter(QUIRKS.iter().map(|quirk| quirk.remedy.to_owned()));
    for (format, own) in formats.iter().zip([
        "Hyperv RemoveSelector SmallerSize Tolerate TscFrequency WidenAffinity",
        "AddressBits Hyperv SmallerSize TscFrequency",
        "AddressBits Hyperv SmallerSize",
        "",
    ]) {
        let kinds = of_all.into_iter().chain(own.split_whitespace());
        expected.extend(kinds.map(|kind| format!("{format:?} {kind}")));
    }
    expected.retain(|kind| !followed.contains(kind));
    assert_eq!(expected, [""; 0], "these remedies were never met");
}
