//! The input `model:NAME`: a hypothetical host of a catalogued CPU model.

use std::path::Path;

use anyhow::{Context as _, Result};
use hostcap_compute::host::Host;

use crate::context::Context;

/// The model that an input names. A file of that name wins.
pub(super) fn named_by(input: &Path) -> Option<&str> {
    let name = input.to_str()?.strip_prefix(Host::MODEL_PREFIX)?;
    (!input.exists()).then_some(name)
}

pub(super) fn host(name: &str, context: &Context) -> Result<Host> {
    let catalog = context.catalog();
    let model = catalog.find_model(name);
    let model = model.with_context(|| format!("{}{name}", Host::MODEL_PREFIX))?;
    Ok(Host::of_model(catalog, model))
}
