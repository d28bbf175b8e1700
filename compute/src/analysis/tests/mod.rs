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

pub(crate) fn catalog() -> &'static Catalog {
    Catalog::builtin()
}

pub(crate) fn set(names: &str) -> FeatureSet {
    names.split_whitespace().collect()
}
