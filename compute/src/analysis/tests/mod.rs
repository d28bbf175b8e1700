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

use super::Migration;
use crate::cpu::FeatureSet;
use crate::cpu::catalog::Catalog;
use crate::fleet::Fleet;
use crate::host::Host;
use crate::vm::{Demands, GuestCpu, Kind, Verdict, Vm};

pub(crate) fn catalog() -> &'static Catalog {
    Catalog::builtin()
}

pub(crate) fn set(names: &str) -> FeatureSet {
    names.split_whitespace().collect()
}

/// The verdict on a move of a guest that has this CPU, and asks for nothing else.
fn can_migrate(cpu: &GuestCpu, from: &Host, to: &Host) -> Verdict {
    let mut demands = Demands::default();
    (demands.guest.cpu, demands.guest.is_generic_vm) = (cpu.clone(), true);
    let vm = Vm::new("", Kind::Described, demands);
    let mut found =
        Fleet::of_chosen(catalog(), [to]).can_migrate(&vm, &Migration::from(from).to([to]));
    found.targets.remove(0).verdict
}
