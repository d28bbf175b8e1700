//! Hosts gathered by their verdict.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::vm::Verdict;

/// What no evidence of hosts can settle, and so no verdict covers.
pub const NEVER_CHECKED: [&str; 4] = [
    "virtio features, device models, the paths of emulators and firmware, and whether the rest of a definition is valid",
    "vCPU limits taken from the host",
    "faults of single QEMU, libvirt and firmware versions",
    "whether storage and networks work and, outside a drain, free capacity",
];

/// Hosts that share a verdict.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Judged<'a> {
    /// Their names, sorted.
    pub hosts: Vec<&'a str>,
    /// The verdict of each of them.
    #[serde(flatten)]
    pub verdict: Verdict,
}

/// Gathers hosts by their verdict, the best first.
pub(crate) fn by_verdict<'a>(
    verdicts: impl IntoIterator<Item = (Verdict, Vec<&'a str>)>,
) -> Vec<Judged<'a>> {
    let mut gathered = BTreeMap::<_, Vec<_>>::new();
    for (verdict, hosts) in verdicts {
        gathered.entry(verdict).or_default().extend(hosts);
    }
    let mut judged: Vec<_> = gathered
        .into_iter()
        .filter(|(_, hosts)| !hosts.is_empty())
        .map(|(verdict, mut hosts)| {
            hosts.sort();
            Judged { hosts, verdict }
        })
        .collect();
    judged.sort_by_key(|judged| (judged.verdict.answer, judged.hosts[0]));
    judged
}
