//! What the commands that compute pools share: their flags, their text and their exports.

mod export;
mod flags;
mod text;

use anyhow::{Result, bail};
pub(crate) use export::{PoolFormat, print_exports, write_exports};
pub(crate) use flags::{ProfileArgs, known_features};
use hostcap_compute::baseline::{self, SkipReason, Split};
use hostcap_compute::host::Host;
use hostcap_compute::prose::{count, some_of};
pub(crate) use text::{headline, limits, write_pool};

use crate::output;

/// Splits hosts into pools and says which were left out. A host that may run VMs on an unknown CPU
/// would make any model unsafe, so it is an error unless `skip_invalid`.
pub(crate) fn split(hosts: &[Host], skip_invalid: bool) -> Result<Split<'_>> {
    let split = baseline::split(hosts);
    for reason in [SkipReason::NoEvidence, SkipReason::Emulated] {
        let skipped = split
            .skipped
            .iter()
            .filter(|skipped| skipped.reason == reason);
        let names: Vec<_> = skipped.map(|skipped| &skipped.host).collect();
        let which = format!("{} ({})", count(names.len(), "host"), some_of(&names, 5));
        match reason {
            _ if names.is_empty() => {}
            SkipReason::NoEvidence if !skip_invalid => {
                bail!("{reason} for {which}; capture or label them, or pass --skip-invalid")
            }
            _ => output::warn(format_args!("left out {which}: {reason}")),
        }
    }
    if split.pools.is_empty() {
        bail!("no host is left to compute a model for");
    }
    Ok(split)
}
