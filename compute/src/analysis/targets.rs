//! How many hosts each running VM can move to: a check's answers without its lists of hosts.

use rayon::prelude::*;

use crate::fleet::Fleet;
use crate::judge::{Judge, VmId};
use crate::vm::{Answer, Finding, Remedy, Topic, Vm};

/// The result of [`Fleet::migration_targets`].
#[derive(Clone, Debug, Default)]
pub struct MigrationTargets {
    /// In the order in which the VMs were given.
    pub vms: Vec<TargetCount>,
    /// How many shapes of VM were judged. VMs of one shape ask the same of a host.
    pub shapes: usize,
}

/// The hosts, other than its own, that one VM could migrate to if they were empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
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
}

impl Fleet<'_> {
    /// Counts the migration targets that [`check`](Self::check) finds for running VMs.
    pub fn migration_targets(&self, vms: &[Vm]) -> MigrationTargets {
        let judge = Judge::new(self, vms);
        let count = |vm| {
            let Some(source) = judge.host_of(vm) else {
                let why = "it does not run on a virtualization host of the fleet";
                return TargetCount::unjudged(self.hosts().len(), why, "check its host's labels");
            };
            let outlook = judge.moves(vm, source);
            let known = outlook.other_takers().len();
            TargetCount {
                known,
                unknown: outlook.possible().without(source).len() - known,
                cause: (known == 0).then(|| Box::new(outlook.cause_among(&outlook.others()))),
            }
        };
        let shapes = vms.iter().map(|vm| std::sync::Arc::as_ptr(&vm.demands));
        MigrationTargets {
            shapes: foldhash::HashSet::from_iter(shapes).len(),
            vms: (0..vms.len())
                .into_par_iter()
                .map(VmId)
                .map(count)
                .collect(),
        }
    }
}
