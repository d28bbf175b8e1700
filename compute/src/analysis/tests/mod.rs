mod blame;
pub(crate) mod fleet;
mod migration;
mod properties;

use crate::catalog::Catalog;
use crate::feature::FeatureSet;

pub(crate) fn catalog() -> &'static Catalog {
    Catalog::builtin()
}

pub(crate) fn set(names: &str) -> FeatureSet {
    names.split_whitespace().collect()
}
