//! What the commands that compute pools share: their flags, their text and their exports.

mod export;
mod flags;
pub(crate) mod levelling;
mod stack;
mod text;

use anyhow::{Result, anyhow};
pub(crate) use export::{PoolFormat, write_exports};
pub(crate) use flags::{PoolArgs, ProfileArgs, known_features};
use hostcap_compute::baseline::{PoolError, Pools, SkipReason, Skipped, Split};
use hostcap_compute::text::{count, some_of};
pub(crate) use stack::StackArgs;
pub(crate) use text::{headline, limits, write_pool};

use crate::output;

/// The pools, after a warning about the hosts that are in none.
pub(crate) fn split(pools: Result<Pools<'_>, PoolError>) -> Result<Split<'_>> {
    let pools = pools.map_err(with_advice)?;
    warn_of_left_out(&pools.split.skipped, &pools.of_unknown_vendor);
    Ok(pools.split)
}

/// The error, and the flag that gets past it.
pub(crate) fn with_advice(error: PoolError) -> anyhow::Error {
    match error {
        PoolError::NoEvidence(_) | PoolError::UnknownVendor(..) => {
            anyhow!("{error}; capture or label them, or pass --skip-invalid")
        }
        _ => error.into(),
    }
}

pub(crate) fn warn_of_left_out(skipped: &[Skipped], of_unknown_vendor: &[String]) {
    for reason in [SkipReason::NoEvidence, SkipReason::Emulated] {
        let hosts = skipped.iter().filter(|skipped| skipped.reason == reason);
        let names: Vec<_> = hosts.map(|skipped| &skipped.host).collect();
        if !names.is_empty() {
            let (hosts, names) = (count(names.len(), "host"), some_of(&names, 5));
            output::warn(format_args!("left out {hosts} ({names}): {reason}"));
        }
    }
    if !of_unknown_vendor.is_empty() {
        let hosts = some_of(of_unknown_vendor, 5);
        output::warn(format_args!("left out {hosts}: the CPU vendor is unknown"));
    }
}
