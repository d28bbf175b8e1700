//! How many hosts each running VM can move to: a check's answers without its lists of hosts.

use std::sync::Arc;

use super::check::why_stuck;
use super::{CheckOptions, Checked};
use crate::fleet::Fleet;
use crate::vm::{Answer, Finding, Remedy, Topic, Vm};

/// Each shape of VM has its own lists of hosts, so only this many shapes times hosts are checked
/// at once.
const BATCH: usize = 20_000;
/// Each VM has its own findings, so only this many are checked at once.
const MOST_VMS: usize = 4096;

/// The result of [`Fleet::migration_targets`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MigrationTargets {
    /// In the order in which the VMs were given.
    pub vms: Vec<TargetCount>,
    /// How many shapes of VM were judged. VMs of one shape ask the same of a host.
    pub shapes: usize,
}

/// The hosts, other than its own, that one VM could migrate to if they were empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TargetCount {
    /// Those that are known to take it.
    pub known: usize,
    /// Those that may take it.
    pub unknown: usize,
    /// If none is known: what keeps it from the hosts that come nearest.
    pub cause: Option<Box<Finding>>,
}

impl TargetCount {
    /// For a VM that could not be judged, and may fit any of so many `hosts`.
    pub fn unjudged(hosts: usize, why: impl Into<String>, remedy: impl Into<Remedy>) -> Self {
        Self {
            known: 0,
            unknown: hosts.max(1),
            cause: Some(Box::new(Finding::new(Topic::Evidence, why, remedy))),
        }
    }

    /// Whether the VM can migrate.
    pub fn answer(&self) -> Answer {
        match (self.known, self.unknown) {
            (0, 0) => Answer::No,
            (0, _) => Answer::Unknown,
            _ => Answer::Yes,
        }
    }

    fn of(vm: &Checked, fleet: &Fleet) -> Self {
        let Some((host, blocked)) = vm.host.zip(vm.blocked.as_ref()) else {
            let why = "it does not run on a virtualization host of the fleet";
            return Self::unjudged(fleet.hosts().len(), why, "check its host's labels");
        };
        let undecided = blocked
            .iter()
            .filter(|j| j.verdict.answer == Answer::Unknown);
        let others = |hosts: &[&str]| hosts.len() - usize::from(hosts.binary_search(&host).is_ok());
        let known = vm.moves.iter().map(|route| route.to.len()).sum();
        let cause = || Box::new(why_stuck(blocked, vm.host, &vm.not_migratable));
        Self {
            known,
            unknown: undecided.map(|judged| others(&judged.hosts)).sum(),
            cause: (known == 0).then(cause),
        }
    }
}

impl<'a> Fleet<'a> {
    /// Counts the migration targets that [`check`](Self::check) finds for running VMs, in memory
    /// that does not grow with their variety. Neighbouring VMs of one shape are judged once, and
    /// [`running_vms`](crate::platform::kubevirt::ClusterContext::running_vms) gives that order.
    pub fn migration_targets(&self, vms: &'a [Vm]) -> MigrationTargets {
        let shapes = vms.chunk_by(|a, b| Arc::ptr_eq(&a.demands, &b.demands));
        let sizes: Vec<_> = shapes.map(<[Vm]>::len).collect();
        let (mut counts, mut rest) = (Vec::with_capacity(vms.len()), vms);
        let batches = sizes
            .chunks(BATCH.div_ceil(self.hosts().len().max(1)))
            .flat_map(|sizes| {
                let of_shapes;
                (of_shapes, rest) = rest.split_at(sizes.iter().sum());
                of_shapes.chunks(MOST_VMS)
            });
        for batch in batches {
            match self.check(batch, &CheckOptions::default()) {
                Ok(check) => counts.extend(check.vms.iter().map(|vm| TargetCount::of(vm, self))),
                // Only a VM whose host is not known can cause this.
                Err(error) => counts.extend(batch.iter().map(|_| {
                    TargetCount::unjudged(
                        self.hosts().len(),
                        error.to_string(),
                        "give each VM's host",
                    )
                })),
            }
        }
        MigrationTargets {
            vms: counts,
            shapes: sizes.len(),
        }
    }
}
