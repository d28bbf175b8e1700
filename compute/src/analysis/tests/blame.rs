use std::sync::Arc;

use super::{catalog, set};
use crate::analysis::*;
use crate::baseline::Options;
use crate::baseline::tests::{kvm, silicon};
use crate::fleet::groups;
use crate::host::Host;

fn blamed(hosts: &[Host]) -> Vec<Blame<'_>> {
    blame(catalog(), &groups(hosts), &Options::default())
}

fn patched(hosts: &[Host]) -> Vec<String> {
    let patches = patches(&groups(hosts)).into_iter();
    patches
        .map(|p| format!("{}: {}", p.hosts.join(" "), p.features))
        .collect()
}

#[test]
fn two_old_hosts_cost_forty_their_avx512() {
    let new = kvm("", "Skylake-Server", "");
    let mut hosts: Vec<_> = (0..38)
        .map(|n| Host {
            name: format!("new{n}"),
            ..new.clone()
        })
        .collect();
    hosts.extend(["old1", "old2"].map(|name| kvm(name, "Broadwell", "")));
    let [only] = &blamed(&hosts)[..] else {
        panic!("one entry")
    };
    assert_eq!(only.hosts, ["old1", "old2"]);
    let sentence = only.sentence();
    assert!(
        sentence.starts_with("without these 2 of 40 hosts the pool gains AVX-512, "),
        "{sentence}"
    );
    assert!(sentence.ends_with(", and reaches x86-64-v4"), "{sentence}");
}

#[test]
fn a_feature_that_several_groups_lack_is_blamed_on_them_together() {
    let hosts = [
        kvm("a", "Haswell", "-aes -bmi2"),
        kvm("b", "Haswell", "-aes -fma"),
        kvm("c", "Haswell", ""),
    ];
    let found: Vec<_> = blamed(&hosts)
        .iter()
        .map(|b| format!("{}: {}", b.hosts.join(" "), b.features))
        .collect();
    assert_eq!(found, ["a: bmi2", "b: fma", "a b: aes, bmi2, fma"]);
}

#[test]
fn hosts_that_keep_a_level_out_of_reach_only_together_are_found() {
    let hosts = [
        kvm("a", "Haswell", "-bmi2"),
        kvm("b", "Haswell", "-fma"),
        kvm("c", "Haswell", ""),
    ];
    let reaching: Vec<_> = blamed(&hosts)
        .into_iter()
        .filter(|b| b.level.is_some())
        .collect();
    assert_eq!(
        reaching
            .iter()
            .map(|b| b.hosts.join(" "))
            .collect::<Vec<_>>(),
        ["a b"]
    );
}

#[test]
fn a_host_whose_evidence_is_blind_is_not_said_to_lack() {
    let mut blind = silicon("blind", "Haswell", "-aes");
    Arc::make_mut(&mut blind.cpu).unknown = set("md-clear");
    let hosts = [blind, kvm("full", "Haswell", "+md-clear")];
    let entry = &blamed(&hosts)[0];
    assert_eq!(
        (&entry.features, &entry.unproven),
        (&set("aes md-clear"), &set("md-clear"))
    );
    assert_eq!(patched(&hosts), [""; 0]);
}

#[test]
fn a_lone_host_without_a_mitigation_needs_a_patch() {
    let patched_host = |name| kvm(name, "Icelake-Server", "+md-clear +mds-no");
    let hosts = [
        patched_host("a"),
        patched_host("b"),
        kvm("lone", "Skylake-Server-IBRS", "+ssbd"),
    ];
    assert_eq!(patched(&hosts), ["lone: md-clear"]);
}

#[test]
fn several_hosts_need_a_patch_only_if_their_own_cpu_has_one() {
    let old = |name| kvm(name, "Haswell", "");
    let mut hosts = vec![
        old("a"),
        old("b"),
        kvm("new", "Skylake-Server", "+md-clear"),
    ];
    assert_eq!(patched(&hosts), [""; 0]);
    hosts.push(kvm("twin", "Haswell", "+md-clear -hle -rtm"));
    assert_eq!(patched(&hosts), ["a b: md-clear"]);
}

#[test]
fn hosts_whose_hypervisor_lists_only_models_differ_by_their_silicon() {
    let hosts = [("a", "+md-clear"), ("b", "")].map(|(name, changes)| {
        let mut host = kvm(name, "Haswell", changes);
        Arc::make_mut(host.guest.as_mut().unwrap()).features = set("");
        host
    });
    assert_eq!(patched(&hosts), ["b: md-clear"]);
}

#[test]
fn a_patch_is_advised_only_where_that_cpu_can_have_the_flag() {
    let new = |name| kvm(name, "Icelake-Server", "+md-clear +ssbd");
    assert_eq!(
        patched(&[new("a"), new("b"), kvm("old", "Westmere-IBRS", "")]),
        ["old: ssbd"]
    );
    let zen = |name| kvm(name, "EPYC-Milan", "+amd-ssbd");
    assert_eq!(
        patched(&[zen("a"), zen("b"), kvm("naples", "EPYC-IBPB", "")]),
        [""; 0]
    );
}

#[test]
fn the_ladder_climbs_from_the_oldest_hosts_and_keeps_the_newest() {
    let hosts = [
        kvm("ivy", "IvyBridge", "+md-clear"),
        kvm("haswell", "Haswell", ""),
        kvm("patched", "Haswell", "+md-clear"),
        kvm("skylake", "Skylake-Server", "+md-clear"),
        kvm("newest", "Icelake-Server", "+md-clear -aes"),
    ];
    let rungs = ladder(catalog(), &groups(&hosts), &Options::default());
    let rungs: Vec<_> = rungs.iter().map(|rung| rung.hosts.join(" ")).collect();
    assert_eq!(
        rungs,
        ["ivy", "haswell ivy patched", "haswell ivy patched skylake"]
    );
}

#[test]
fn groups_with_one_cpu_get_names_that_tell_them_apart() {
    let host = |name, changes, bits| super::fleet::with_width(kvm(name, "Haswell", changes), bits);
    let hosts = [
        host("a", "", 46),
        host("b", "+md-clear", 39),
        host("c", "+md-clear", 46),
    ];
    assert_eq!(
        crate::fleet::distinct_names(&groups(&hosts)),
        [
            "Intel x86-64-v3 without md-clear",
            "Intel x86-64-v3 with 39 address bits",
            "Intel x86-64-v3"
        ]
    );
}
