//! A pool as text for people.

use std::collections::BTreeMap;

use hostcap_compute::baseline::Pool;
use hostcap_compute::cpu::Evidence;
use hostcap_compute::text::{count, some_of};

use crate::output::{Page, verdict::model_and_level};

/// The conclusion: `Intel x86_64: Haswell-noTSX (x86-64-v3) on 8 hosts`.
pub(crate) fn headline(pool: &Pool) -> String {
    let model = model_and_level(pool.model.as_deref(), pool.level);
    let hosts = count(pool.hosts.len(), "host");
    format!("{}: {model} on {hosts}", pool.title())
}

/// What all hosts meet besides features, as far as it is known.
pub(crate) fn limits(pool: &Pool) -> Vec<String> {
    let (bits, tsc) = (pool.physical_address_bits, pool.tsc_frequency_hz);
    let limits = [
        bits.map(|bits| format!("{bits} address bits")),
        tsc.map(|hz| format!("TSC {} MHz", hz / 1_000_000)),
        (pool.machine_type.as_ref()).map(|name| format!("machine type {name}")),
    ];
    limits.into_iter().flatten().collect()
}

pub(crate) fn write_pool(page: &mut Page, pool: &Pool) {
    page.line(headline(pool));
    page.field("hosts", some_of(&pool.hosts, 12));
    page.names("require", pool.require.iter(), 60);
    page.names("disable", pool.disable.iter(), 60);
    if let Some(model) = &pool.labelled_model
        && pool.labelled_model != pool.model
    {
        let base = format!("takes {model} as the base, which runs as it is on every host");
        page.field("KubeVirt", base);
    }
    let mut by_reason: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for left in &pool.left_out {
        let features = by_reason.entry(&left.reason).or_default();
        features.push(&left.feature);
    }
    let line = |(reason, features): (_, Vec<&str>)| format!("{}: {reason}", some_of(features, 4));
    page.list("left out", by_reason.into_iter().map(line));
    if !pool.undecided.is_empty() {
        let features = some_of(pool.undecided.iter(), 4);
        page.field(
            "undecided",
            format_args!(
                "{features}: left out, since the captures do not show whether every host has them"
            ),
        );
    }
    page.names("limits", limits(pool), usize::MAX);
    if !pool.accepted_by.is_empty() {
        page.field("needs", format_args!("{} or later", pool.accepted_by));
    }
    page.field(
        "evidence",
        match pool.evidence {
            Evidence::Hypervisor => "hypervisor: KVM or libvirt said what guests can get",
            Evidence::Silicon => "silicon alone: only the CPUs' own flags are known",
            Evidence::Mixed => "hypervisor on some hosts, silicon alone on others",
        },
    );
    for warning in &pool.warnings {
        page.field("warning", &warning.message);
    }
}
