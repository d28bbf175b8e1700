mod arm;
mod blame;
mod class;
mod diff;
pub(crate) mod fleet;
mod future;
mod judge;
mod migration;
mod plan;
mod properties;
mod remedies;
mod vms;

use crate::cpu::FeatureSet;
use crate::cpu::catalog::Catalog;
use crate::fit::CpuCheck;
use crate::fleet::Group;
use crate::vm::{Demands, GuestCpu, Verdict};

pub(crate) fn catalog() -> &'static Catalog {
    Catalog::builtin()
}

pub(crate) fn set(names: &str) -> FeatureSet {
    names.split_whitespace().collect()
}

/// The verdict of the CPU rules alone on a move.
fn can_migrate(cpu: &GuestCpu, from: &Group, to: &Group) -> Verdict {
    let check = CpuCheck {
        catalog: catalog(),
        cpu,
        demands: &Demands::default(),
    };
    let mut verdict = check.migration(from, to);
    check.warn_of_clock(from, to, &mut verdict);
    verdict
}
