//! The verdicts of one pass, and the Events that their changes call for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hostcap_compute::analysis::{CapacityOptions, NewVms, TargetCount};
use hostcap_compute::class::ClassCapacity;
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::fleet::{Assumed, Fleet};
use hostcap_compute::host::Host;
use hostcap_compute::platform::ObjectKind;
use hostcap_compute::text::count;
use hostcap_compute::vm::{Answer, Vm};

use super::gauges::Reserve;
use super::snapshot::Snapshot;
use crate::events::{Notice, Subject};

#[derive(Debug, Default)]
pub(super) struct Report {
    /// The running VMs, by `NAMESPACE/NAME`.
    pub(super) vms: BTreeMap<Arc<str>, VmReport>,
    /// Whether each virtualization host can be drained.
    pub(super) nodes: Vec<(String, Answer)>,
    pub(super) reserve: Option<Reserve>,
    /// For each class that is ready, by its name.
    pub(super) classes: BTreeMap<String, ClassCapacity>,
    /// How many shapes of VM the pass judged.
    pub(super) shapes: usize,
}

#[derive(Debug)]
pub(super) struct VmReport {
    /// The instance's kind and UID; `None` if it cannot be decoded.
    instance: Option<(ObjectKind, Option<String>)>,
    pub(super) targets: TargetCount,
}

impl Report {
    pub(super) fn of(snapshot: &Snapshot, catalog: &Catalog, assumed: &BTreeSet<Assumed>) -> Self {
        let hosts: Vec<_> = snapshot.nodes.iter().cloned().map(Host::of_node).collect();
        let pods = || snapshot.pods.readable.values().map(Arc::as_ref);
        let kinds = || snapshot.instances.iter();
        let instances = kinds().flat_map(|(_, objects)| objects.readable.values());
        let vms = snapshot
            .context
            .running_vms(instances.map(|packed| packed.unpack()), pods());
        let gaps = snapshot.context.gaps();
        let fleet = Fleet::new(&hosts)
            .assuming(assumed.iter().copied())
            .with_gaps(&gaps)
            .with_policies(&snapshot.context.policies)
            .with_catalog(catalog)
            .with_pods(pods());

        let mut report = Self::of_moves(&fleet, &vms);
        for (name, vm) in &mut report.vms {
            vm.instance = kinds().find_map(|(kind, objects)| {
                Some((*kind, objects.readable.get(name)?.uid().map(str::to_owned)))
            });
        }
        for key in kinds().flat_map(|(_, objects)| &objects.unreadable) {
            let (why, remedy) = ("its instance cannot be decoded", "see the controller's log");
            let targets = TargetCount::unjudged(fleet.hosts().len().saturating_sub(1), why, remedy);
            let instance = None;
            report
                .vms
                .insert(key.clone(), VmReport { instance, targets });
        }
        let mut options = CapacityOptions::default();
        options.new_vms = Some(NewVms {
            context: &snapshot.context,
            class: None,
        });
        (options.classes, options.explains) = (&snapshot.classes, false);
        match fleet.capacity(&vms, &options) {
            Ok(capacity) => {
                (report.reserve, report.classes) = (Some(Reserve::of(&capacity)), capacity.classes)
            }
            Err(cause) => tracing::error!(%cause, "cannot work out the capacity"),
        }
        report
    }

    /// The targets of the VMs that may run, and the drains.
    pub(super) fn of_moves<'a>(fleet: &Fleet<'a>, vms: &'a [Vm]) -> Self {
        let judged = fleet.migration_targets(vms);
        let running = vms
            .iter()
            .zip(judged.vms)
            .filter(|(vm, _)| !vm.stopped && vm.host.is_some());
        let entry = |(vm, targets): (&Vm, _)| {
            (
                vm.name.as_str().into(),
                VmReport {
                    instance: None,
                    targets,
                },
            )
        };
        Self {
            shapes: judged.shapes,
            vms: running.map(entry).collect(),
            nodes: fleet
                .drainable(vms)
                .iter()
                .map(|it| (it.host.to_owned(), it.drainable))
                .collect(),
            ..Self::default()
        }
    }

    /// The Events for the VMs whose answer has changed. A first verdict is no news.
    pub(super) fn changes_since(&self, old: &Self) -> impl Iterator<Item = Notice> {
        self.vms.iter().filter_map(|(key, vm)| {
            let before = old.vms.get(key).filter(|old| old.instance == vm.instance)?;
            let cause = || {
                let cause = vm.targets.cause.as_ref()?;
                let (message, remedy) = (cause.naming_up_to(8), &cause.remedy);
                Some(format!("{message}. To fix it: {remedy}."))
            };
            let (reason, note) = match (before.targets.answer(), vm.targets.answer()) {
                (Answer::Yes | Answer::Unknown, Answer::No) => (
                    "NoMigrationTarget",
                    format!("The VM can no longer migrate to any node: {}", cause()?),
                ),
                (Answer::Yes, Answer::Unknown) => (
                    "MigrationTargetUnknown",
                    format!(
                        "It is no longer known whether the VM can migrate: {}",
                        cause()?
                    ),
                ),
                (Answer::No | Answer::Unknown, Answer::Yes) => (
                    "MigrationTargetFound",
                    format!(
                        "The VM can migrate again, to {}.",
                        count(vm.targets.known, "node")
                    ),
                ),
                _ => return None,
            };
            let ((kind, uid), (namespace, name)) = (vm.instance.clone()?, split(key));
            Some(Notice {
                subject: Subject {
                    api_version: kind.api_version().to_owned(),
                    kind: kind.name(),
                    namespace: Some(namespace.to_owned()),
                    name: name.to_owned(),
                    uid,
                },
                reason,
                note,
                is_warning: vm.targets.known == 0,
            })
        })
    }
}

/// The namespace and the name in a key.
pub(super) fn split(key: &str) -> (&str, &str) {
    key.split_once('/').unwrap_or(("", key))
}
