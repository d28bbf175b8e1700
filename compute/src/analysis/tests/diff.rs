use std::slice::from_ref;
use std::sync::Arc;

use proptest::prelude::*;

use super::fleet::{fleet, with_clock, with_machines, with_width};
use super::{catalog, set};
use crate::analysis::*;
use crate::baseline::Options;
use crate::baseline::tests::{kvm, silicon};
use crate::host::{Fact, Host, Hugepages};

fn all(hosts: &[Host]) -> Vec<&Host> {
    hosts.iter().collect()
}

fn delta(old: &Host, new: &Host) -> Delta {
    let mut changes = Diff::of(&[old], &[new]).changes;
    changes.pop().map(|change| change.delta).unwrap_or_default()
}

#[test]
fn a_microcode_update_that_removes_tsx_is_a_loss_and_a_gain() {
    let on = |microcode, changes| {
        let mut host = kvm("a", "Haswell", changes);
        Arc::make_mut(&mut host.cpu).microcode = Some(microcode);
        host
    };
    let (old, new) = (on(0x2b, ""), on(0x2d, "-hle -rtm +md-clear"));
    let delta = delta(&old, &new);
    assert_eq!(
        (delta.lost.features, delta.gained.features),
        (set("hle rtm"), set("md-clear"))
    );
    assert!(delta.lost.models.contains("Haswell"));
    assert_eq!(delta.updates, ["microcode 0x2b → 0x2d"]);
    let safe =
        &crate::analysis::diff::pool_changes([catalog(); 2], &[&old], &[&new], &Options::default())
            [0];
    assert!(safe.lost.is_empty() && safe.old_model_fits);
}

#[test]
fn what_the_new_snapshot_cannot_show_is_neither_lost_nor_fine() {
    let mut blind = silicon("a", "Haswell", "");
    Arc::make_mut(&mut blind.cpu).unknown = set("mds-no");
    let delta = delta(&silicon("a", "Haswell", "+mds-no"), &blind);
    assert!(delta.lost.is_empty() && delta.is_loss());
    assert_eq!(delta.unconfirmed.features, set("mds-no"));
}

#[test]
fn better_evidence_of_the_same_host_is_no_loss() {
    let mut probed = kvm("a", "Haswell", "");
    probed.cpu = silicon("a", "Haswell", "+est").cpu;
    assert_eq!(
        delta(&silicon("a", "Haswell", "+est"), &probed),
        Delta::default()
    );
    assert!(delta(&probed, &silicon("a", "Haswell", "+est")).is_loss());
}

#[test]
fn losses_beyond_the_cpu_count() {
    let host = |bits, machines: &[&str], hz, pages, sev: bool| {
        let mut host = with_clock(
            with_machines(with_width(kvm("a", "EPYC", ""), bits), machines),
            hz,
            false,
        );
        host.hugepages = vec![Hugepages {
            size_bytes: 1 << 30,
            total: Some(pages),
            free: None,
        }];
        host.sev.sev = Fact::from(sev);
        host
    };
    let old = host(48, &["pc-q35-6.2", "pc-q35-9.2"], 2_000_000_000, 8, true);
    let lost = delta(&old, &host(43, &["pc-q35-9.2"], 2_100_000_000, 0, false)).lost;
    assert!(lost.machine_types.iter().eq(["pc-q35-6.2"]));
    assert!(lost.others.iter().eq([
        "1Gi hugepages (8 → 0)",
        "48 physical address bits",
        "SEV",
        "a TSC of 2000 MHz"
    ]));
    assert_eq!(
        delta(&old, &with_clock(old.clone(), 2_000_003_000, false)),
        Delta::default()
    );
}

#[test]
fn an_absurd_clock_is_still_worded() {
    let at = |hz| with_clock(kvm("a", "EPYC", ""), hz, false);
    let lost = delta(&at(u64::MAX), &at(1)).lost;
    assert!(lost.others.iter().eq(["a TSC of 18446744073709 MHz"]));
}

#[test]
fn a_poorer_new_host_breaks_the_earlier_model() {
    let hosts = [kvm("a", "Skylake-Server", ""), kvm("b", "Haswell", "")];
    let change = &crate::analysis::diff::pool_changes(
        [catalog(); 2],
        &all(from_ref(&hosts[0])),
        &all(&hosts),
        &Options::default(),
    )[0];
    assert!(change.lost.contains("avx512f") && !change.old_model_fits);
}

proptest! {
    #![proptest_config(crate::seeded(48))]
    #[test]
    fn each_host_is_told_exactly_what_it_lost(old in fleet(), others in fleet()) {
        prop_assert_eq!(Diff::of(&all(&old), &all(&old)).unchanged, old.len());
        let renamed = |(before, after): (&Host, &Host)| Host { name: before.name.clone(), ..after.clone() };
        let new: Vec<_> = old.iter().zip(&others).map(renamed).collect();
        let diff = Diff::of(&all(&old), &all(&new));
        prop_assert_eq!(diff.removed.len(), old.len() - new.len());
        for (before, after) in old.iter().zip(&new) {
            let change = diff.changes.iter().find(|change| change.hosts.contains(&before.name.as_str()));
            let told = change.map(|c| &c.delta.lost.features | &c.delta.unconfirmed.features);
            prop_assert_eq!(told.unwrap_or_default(), &before.cpu.features - &after.cpu.features);
        }
    }
}
