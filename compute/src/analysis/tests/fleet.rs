//! Generated fleets, for property tests.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::set;
use crate::baseline::tests::{kvm, silicon};
use crate::baseline::{Options, Profile};
use crate::cpu::{MachineType, Tsc};
use crate::host::Host;
use crate::k8s::node::Node;

const MODELS: [&str; 10] = [
    "Nehalem",
    "IvyBridge",
    "Haswell",
    "Skylake-Server",
    "Cascadelake-Server-v4",
    "Icelake-Server-v6",
    "Snowridge",
    "EPYC",
    "EPYC-Rome",
    "EPYC-Genoa",
];

const CHANGES: [&str; 12] = [
    "+md-clear",
    "+ssbd",
    "+invtsc",
    "+mpx",
    "+vmx +vmx-secondary-ctls +vmx-ept",
    "+arch-capabilities +mds-no",
    "+est +monitor",
    "+not-in-the-catalog",
    "-hle -rtm",
    "-aes",
    "-xsaves",
    "-avx",
];

pub(crate) fn with_machines(mut host: Host, names: &[&str]) -> Host {
    let machine = |name: &&str| MachineType {
        name: (*name).to_owned(),
        canonical: None,
    };
    host.machine_types = Some(names.iter().map(machine).collect());
    host
}

pub(crate) fn with_width(mut host: Host, bits: u8) -> Host {
    Arc::make_mut(&mut host.cpu).physical_address_bits = Some(bits);
    host
}

pub(crate) fn with_clock(mut host: Host, frequency_hz: u64, scalable: bool) -> Host {
    host.tsc = Some(Tsc {
        frequency_hz,
        scalable,
    });
    host
}

/// The host as its Node shows it, with these labels added.
pub(crate) fn as_node(host: &Host, more: &[(&str, &str)]) -> Node {
    let mut host = host.clone();
    let vendor = host.cpu.vendor.clone();
    host.guest
        .iter_mut()
        .for_each(|guest| Arc::make_mut(guest).vendor.clone_from(&vendor));
    let plain = Node::of_host(&host);
    let mut labels = plain.labels.to_map();
    labels.extend(
        more.iter()
            .map(|(key, value)| ((*key).to_owned(), (*value).to_owned())),
    );
    let mut node = Node::new(&host.name, labels.into_iter().collect());
    node.allocatable = plain.allocatable.clone();
    node
}

/// An x86 host of either vendor and either kind of evidence, without a name.
pub(crate) fn host() -> impl Strategy<Value = Host> {
    let cpu = (
        select(MODELS.to_vec()),
        subsequence(CHANGES.to_vec(), 0..4),
        0..4_u8,
    );
    let platform = (select(vec![39, 46, 52]), 2..5_usize, 2..4_u64);
    (cpu, platform).prop_map(|((model, changes, evidence), (bits, machines, ghz))| {
        let build = if evidence < 2 { kvm } else { silicon };
        let mut host = build("", model, &changes.join(" "));
        if evidence == 3 {
            let cpu = Arc::make_mut(&mut host.cpu);
            cpu.unknown = set("mds-no taa-no rdctl-no vmx-ept");
            cpu.features -= &cpu.unknown;
        }
        let all_machines = ["q35", "pc-q35-8.2", "pc-q35-9.2", "pc-q35-10.0"];
        let host = with_machines(with_width(host, bits), &all_machines[..machines]);
        with_clock(host, ghz * 1_000_000_000, true)
    })
}

/// Up to 24 hosts of up to 7 kinds, with distinct names and in no order.
pub(crate) fn fleet() -> impl Strategy<Value = Vec<Host>> {
    let kinds = prop::collection::vec(host(), 1..8);
    let picks = prop::collection::vec((any::<prop::sample::Index>(), 0..100_u8), 1..25);
    (kinds, picks).prop_map(|(kinds, picks)| {
        let named = |(at, (kind, prefix)): (usize, &(prop::sample::Index, u8))| Host {
            name: format!("h{prefix}-{at}"),
            ..kind.get(&kinds).clone()
        };
        picks.iter().enumerate().map(named).collect()
    })
}

pub(crate) fn options() -> impl Strategy<Value = Options> {
    let profile = select(vec![Profile::Safe, Profile::Exact]);
    let overrides = (select(vec!["", "vmx invtsc"]), select(vec!["", "", "avx"]));
    (profile, overrides).prop_map(|(profile, (keep, drop))| Options {
        profile,
        keep: set(keep),
        drop: set(drop),
    })
}
