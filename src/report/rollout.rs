//! How far the CPUs that VMs are defined with have reached the running VMs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hostcap_compute::analysis::{Check, Checked};
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::platform::kubevirt::CLASS_LABEL;
use hostcap_compute::vm::{Answer, Kind, Vm};

use crate::classes::Evaluated;

const OF_HOST: &str = "the host's CPU";

/// Where a VM stands. Those that need attention come first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// It needs a restart, and is not known to start again.
    Unstartable,
    /// It needs a restart, which takes it to the hosts of another vendor.
    OtherVendor,
    Restart,
    /// It has a class's label, and its definition lacks that class's CPU.
    OnlyLabelled,
    /// Only its definition was read.
    Unseen,
    Done,
    Stopped,
}

/// The VMs of one class, or those without a class that name one CPU.
pub(super) struct Row<'a> {
    pub(super) cpu: String,
    pub(super) stages: BTreeMap<Stage, Vec<&'a Vm>>,
}

/// The CPU with the most VMs comes first. `check` is that of `vms`.
pub(super) fn rows<'a>(
    vms: &'a [Vm],
    check: &Check,
    classes: &[Evaluated],
    catalog: &Catalog,
) -> Vec<Row<'a>> {
    let tests = classes.iter().map(|it| &it.class);
    let tests = tests.filter_map(|class| Some((class.name(), class.cpu_test(catalog)?)));
    let tests = BTreeMap::from_iter(tests);
    let mut by_cpu = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for (vm, checked) in vms.iter().zip(&check.vms) {
        let label = vm.labels.get(CLASS_LABEL);
        // A class may have changed since it was written into the VM.
        let lacks_class = label.is_some_and(|name| match tests.get(name) {
            Some(has_cpu) => !has_cpu(vm),
            None => vm.class.is_none(),
        });
        let mut add = |cpu, stage| {
            by_cpu
                .entry(cpu)
                .or_default()
                .entry(stage)
                .or_default()
                .push(vm)
        };
        let class = label
            .or(vm.class.as_deref())
            .map(|name| format!("class {name}"));
        let own = || model_of(vm).to_owned();
        match class {
            _ if vm.kind == Kind::ProxmoxContainer => {}
            Some(class) if lacks_class => {
                add(class, Stage::OnlyLabelled);
                if vm.restart_pending {
                    add(own(), stage_of(vm, checked));
                }
            }
            class => add(class.unwrap_or_else(own), stage_of(vm, checked)),
        }
    }
    let mut rows = Vec::from_iter(by_cpu.into_iter().map(|(cpu, stages)| Row { cpu, stages }));
    rows.sort_by_key(|row| Reverse(row.stages.values().map(Vec::len).sum::<usize>()));
    rows
}

fn stage_of(vm: &Vm, checked: &Checked) -> Stage {
    match checked.can_restart {
        _ if vm.stopped => Stage::Stopped,
        Answer::Yes if checked.changes_vendor => Stage::OtherVendor,
        Answer::Yes if vm.restart_pending => Stage::Restart,
        _ if vm.restart_pending => Stage::Unstartable,
        _ if vm.shows_running_cpu => Stage::Done,
        _ => Stage::Unseen,
    }
}

/// The names of the VMs at one stage.
pub(super) fn names_at<'a>(rows: &[Row<'a>], stage: Stage) -> Vec<&'a str> {
    let vms = rows
        .iter()
        .filter_map(|row| row.stages.get(&stage))
        .flatten();
    vms.map(|vm| &*vm.name).collect()
}

/// The CPU that a VM's definition names, in words.
fn model_of(vm: &Vm) -> &str {
    let unnamed = if vm.takes_host_cpu() {
        OF_HOST
    } else {
        "a CPU that is not known"
    };
    vm.cpu_model().unwrap_or(unnamed)
}

/// What a VM runs with, as far as that can be told from its definition's CPU.
pub(super) fn runs_with(vm: &Vm) -> &str {
    match vm.running_cpu_model() {
        same if vm.restart_pending && same == vm.cpu_model() => "its earlier settings",
        _ if !vm.restart_pending => model_of(vm),
        other => other.unwrap_or(OF_HOST),
    }
}

/// A sentence or two about a VM's CPU.
pub(super) fn cpu_in_words(vm: &Vm) -> String {
    let model = model_of(vm);
    let defined = match &vm.class {
        _ if vm.kind == Kind::ProxmoxContainer => return "It is a container.".to_owned(),
        Some(class) => format!("It is defined with class {class}."),
        None => format!("It is defined with {model}."),
    };
    match vm.restart_pending {
        true => format!("{defined} Until a restart it runs with {}.", runs_with(vm)),
        false => defined,
    }
}

impl Row<'_> {
    pub(super) fn done(&self) -> usize {
        self.stages.get(&Stage::Done).map_or(0, Vec::len)
    }

    /// How many of its VMs may be running.
    pub(super) fn not_stopped(&self) -> usize {
        let stages = self
            .stages
            .iter()
            .filter(|(stage, _)| **stage != Stage::Stopped);
        stages
            .map(|(_, vms)| vms.iter().filter(|vm| !vm.stopped).count())
            .sum()
    }
}

impl Stage {
    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Unstartable => "Do not restart",
            Self::OtherVendor => "To restart on another vendor's hosts",
            Self::Restart => "To restart",
            Self::OnlyLabelled => "Only labelled",
            Self::Unseen => "Running CPU not seen",
            Self::Done => "Running with it",
            Self::Stopped => "Stopped",
        }
    }

    pub(super) fn advice(self) -> &'static str {
        match self {
            Self::Unstartable => {
                "These are not known to start again as they are now defined. Keep them running, and see why with `hostcap check --name VM`."
            }
            Self::OtherVendor => {
                "As they are now defined, these start only on hosts of another CPU vendor. If that is meant and those hosts have room, power each off and start it again. If not, give them a model of their own vendor first."
            }
            Self::Restart => {
                "Power each off and start it again. A reboot inside the guest is not enough."
            }
            Self::OnlyLabelled => {
                "These have the class's label, but no definition with its present CPU was read. Apply the class with `hostcap render` or the webhook before you restart them."
            }
            Self::Unseen => {
                "Only their definitions were read. `hostcap collect` and `--cluster` also read what they run with."
            }
            Self::Done => "No restart is pending for these.",
            Self::Stopped => "These get the CPU at their next start.",
        }
    }

    /// Whether its VMs are work to be done, and so belong on paper.
    pub(super) fn is_work(self) -> bool {
        self <= Self::OnlyLabelled
    }
}
