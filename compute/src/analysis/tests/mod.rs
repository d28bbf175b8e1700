mod blame;
mod class;
mod diff;
pub(crate) mod fleet;
mod migration;
mod plan;
mod properties;

use crate::catalog::Catalog;
use crate::feature::FeatureSet;

pub(crate) fn catalog() -> &'static Catalog {
    Catalog::builtin()
}

pub(crate) fn set(names: &str) -> FeatureSet {
    names.split_whitespace().collect()
}
