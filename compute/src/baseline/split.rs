//! Which hosts can share a model at all.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use crate::cpu::has_models;
use crate::host::Host;

/// Hosts, divided into the pools within which VMs can migrate.
#[derive(Debug, Default)]
pub struct Split<'a> {
    /// By architecture and vendor; the hosts of each by name.
    pub pools: Vec<Vec<&'a Host>>,
    /// The hosts that are in no pool, sorted by name.
    pub skipped: Vec<Skipped>,
}

/// A host that is in no pool.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Skipped {
    /// The host's name.
    pub host: String,
    /// Why it is left out.
    pub reason: SkipReason,
}

/// Why a host is in no pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum SkipReason {
    /// libvirt found no KVM there.
    Emulated,
    /// It may run VMs, but nothing says on what CPU. A baseline without it is unsafe.
    NoEvidence,
}

impl fmt::Display for SkipReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Emulated => "libvirt describes emulation there, not KVM",
            Self::NoEvidence => "no CPU features are known",
        })
    }
}

/// Splits hosts by architecture and vendor and, where guests get the host's own CPU, by CPU.
pub fn split<'a>(hosts: impl IntoIterator<Item = &'a Host>) -> Split<'a> {
    let mut pools: BTreeMap<_, Vec<&Host>> = BTreeMap::new();
    let mut skipped = Vec::new();
    for host in hosts {
        if let Some(reason) = reason_to_skip(host) {
            let host = host.name.clone();
            skipped.push(Skipped { host, reason });
            continue;
        }
        pools.entry(pool_key(host)).or_default().push(host);
    }
    skipped.sort_unstable();
    let mut pools: Vec<_> = pools.into_values().collect();
    for pool in &mut pools {
        pool.sort_by_key(|host| &host.name);
    }
    Split { pools, skipped }
}

/// Equal for the hosts of one pool, and in the order of the pools.
pub(crate) fn pool_key(host: &Host) -> impl Ord {
    let cpu = &host.cpu;
    let kind = (!has_models(&host.arch)).then_some((cpu.model, &cpu.brand, &cpu.features));
    (&host.arch, host.vendor(), kind)
}

fn reason_to_skip(host: &Host) -> Option<SkipReason> {
    if host.guest.is_none() && host.emulated.is_some() {
        Some(SkipReason::Emulated)
    } else if host.offer().is_none() && has_models(&host.arch) {
        Some(SkipReason::NoEvidence)
    } else {
        None
    }
}
