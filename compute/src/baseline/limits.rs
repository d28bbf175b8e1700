//! What a pool has in common besides features. Each is `None` unless known for every host.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use crate::cpu::{Tsc, versioned_machine_types};
use crate::host::Host;

pub(super) fn physical_address_bits(hosts: &[&Host]) -> Option<u8> {
    // libvirt allows no more than the host's kernel shows, which memory encryption lowers.
    let width = |host: &&Host| {
        let of_kernel = host.cpu.physical_address_bits.unwrap_or(u8::MAX);
        Some(host.physical_address_bits()?.min(of_kernel))
    };
    // `None` sorts first, so one unknown width makes the minimum unknown.
    hosts.iter().map(width).min()?
}

/// The frequency nearest to the slowest host's that every host can run.
pub(super) fn tsc_frequency(hosts: &[&Host]) -> Option<u64> {
    let counters: Vec<Tsc> = hosts.iter().map(|host| host.tsc).collect::<Option<_>>()?;
    let slowest = counters.iter().map(|tsc| tsc.frequency_hz).min()?;
    let fixed = counters.iter().filter(|tsc| !tsc.scalable);
    let floor = fixed.map(|tsc| tsc.frequency_hz - tsc.tolerance_hz()).max();
    let frequency = slowest.max(floor.unwrap_or(0));
    Some(frequency).filter(|&hz| counters.iter().all(|tsc| tsc.can_run(hz)))
}

/// The versioned machine types that all hosts have. An alias such as `q35` does not count,
/// since each host resolves it to its own newest version.
pub(crate) fn machine_types<'a>(hosts: &[&'a Host]) -> Option<BTreeSet<&'a str>> {
    let mut seen = HashSet::new();
    let mut common: Option<BTreeSet<&str>> = None;
    for host in hosts {
        let types = host.machine_types.as_ref()?;
        if seen.insert(Arc::as_ptr(types)) {
            let names = versioned_machine_types(types, &host.arch);
            common = Some(common.map_or_else(|| names.clone(), |common| &common & &names));
        }
    }
    common
}

pub(super) fn hugepage_sizes(hosts: &[&Host]) -> Vec<u64> {
    let reserved = |host: &Host, size| {
        let mut pools = host.hugepages.iter();
        pools.any(|pool| pool.size_bytes == size && pool.total.is_some_and(|pages| pages > 0))
    };
    let candidates = hosts.iter().take(1).flat_map(|host| &host.hugepages);
    let mut sizes: Vec<_> = candidates.map(|pool| pool.size_bytes).collect();
    sizes.retain(|size| hosts.iter().all(|host| reserved(host, *size)));
    sizes.sort_unstable();
    sizes
}
