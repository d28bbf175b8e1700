use std::sync::Arc;

use super::fleet::{as_node, with_clock, with_machines, with_width};
use super::{can_migrate, catalog, set};
use crate::analysis::Migration;
use crate::baseline::tests::{kvm, silicon};
use crate::baseline::{Options, Profile};
use crate::cpu::{Arch, Cpu, XsaveComponent};
use crate::fleet::{Fleet, groups};
use crate::host::Host;
use crate::vm::{Answer, Finding, GuestCpu, Topic, Verdict, Vm};

fn host_model(host: &Host, keep: &str) -> GuestCpu {
    let options = Options {
        profile: Profile::Exact,
        keep: set(keep),
        ..Options::default()
    };
    GuestCpu::of_host(catalog(), host, &options)
}

fn moving(from: &Host, to: &Host) -> Verdict {
    can_migrate(&host_model(from, ""), from, to)
}

fn topics(reasons: &[Finding]) -> Vec<Topic> {
    reasons.iter().map(|reason| reason.topic).collect()
}

fn skylake(changes: &str) -> Host {
    kvm("skylake", "Skylake-Server", changes)
}

#[test]
fn every_reason_is_given() {
    let from = with_machines(
        with_width(skylake("+invtsc +arch-capabilities +mds-no"), 46),
        &["pc-q35-10.0"],
    );
    let to = with_machines(with_width(kvm("to", "EPYC", ""), 43), &["pc-q35-9.2"]);
    let (from, to) = (
        with_clock(from, 2_000_000_000, true),
        with_clock(to, 3_000_000_000, false),
    );
    let mut found = topics(&can_migrate(&host_model(&from, "invtsc"), &from, &to).blockers);
    found.sort();
    use Topic::*;
    assert_eq!(
        found,
        [Vendor, Features, MsrBits, AddressWidth, Tsc, MachineType]
    );
}

#[test]
fn a_guest_is_judged_by_the_cpu_it_started_with() {
    let (old, new) = (kvm("old", "Haswell", ""), skylake(""));
    assert!(moving(&old, &new).is_yes());
    assert_eq!(moving(&new, &old).answer, Answer::No);
    assert!(can_migrate(&host_model(&old, ""), &new, &old).is_yes());
}

#[test]
fn equal_flags_at_other_xsave_offsets_block() {
    let at = |offset| {
        let mut host = skylake("");
        Arc::make_mut(&mut host.cpu).xsave_layout = vec![XsaveComponent {
            index: 5,
            offset,
            size: 64,
        }];
        host
    };
    assert!(moving(&at(1088), &at(1088)).is_yes());
    assert_eq!(
        moving(&at(1088), &at(832)).blockers[0].features,
        set("avx512f")
    );
    assert!(
        can_migrate(
            &host_model(&kvm("", "Haswell", ""), ""),
            &at(1088),
            &at(832)
        )
        .is_yes()
    );
}

#[test]
fn kernel_skew_is_a_warning_and_unknown_where_masked_pku_may_leak() {
    let on = |release: &str| {
        let mut host = skylake("+pku");
        host.kernel.release = Some(release.to_owned());
        host
    };
    let cpu = host_model(&kvm("", "Haswell", ""), "");
    let verdict = can_migrate(&cpu, &on("5.4.0-150-generic"), &on("6.8.0"));
    assert_eq!(verdict.answer, Answer::Unknown);
    assert!(
        verdict.undecided[0]
            .message
            .contains("(5.4 to 6.8): before 5.17")
    );
    for (from, to) in [("6.8.0", "5.4.0"), ("5.4.0", "5.15.0")] {
        let verdict = can_migrate(&cpu, &on(from), &on(to));
        assert!(verdict.is_yes() && verdict.warnings[0].message.contains("kernels differ"));
    }
    assert_eq!(can_migrate(&cpu, &on("6.8.0"), &on("6.8.12")).warnings, []);
}

#[test]
fn a_fixed_clock_needs_250_ppm_or_a_faster_host_that_scales() {
    let at = |hz, scalable| with_clock(skylake("+invtsc"), hz, scalable);
    let from = at(2_000_000_000, false);
    let cpu = host_model(&from, "invtsc");
    for (to, answer) in [
        (at(2_000_400_000, false), Answer::Yes),
        (at(2_000_600_000, false), Answer::No),
        (at(3_000_000_000, true), Answer::Yes),
        (at(1_900_000_000, true), Answer::No),
        (skylake("+invtsc"), Answer::Unknown),
    ] {
        assert_eq!(can_migrate(&cpu, &from, &to).answer, answer, "{:?}", to.tsc);
    }
    assert_eq!(
        can_migrate(&cpu, &skylake("+invtsc"), &from).answer,
        Answer::Unknown
    );
    let free = moving(&from, &at(3_000_000_000, false));
    assert_eq!(
        (free.answer, topics(&free.warnings)),
        (Answer::Yes, vec![Topic::Tsc])
    );
}

#[test]
fn like_hosts_with_unlike_clocks_get_their_own_verdicts() {
    let at = |name: &str, hz| Host {
        name: name.to_owned(),
        ..with_clock(skylake("+invtsc"), hz, false)
    };
    let hosts = [
        at("a", 2_000_000_000),
        at("b", 2_000_001_000),
        at("c", 2_400_000_000),
    ];
    let groups = groups(&hosts);
    let options = Options {
        keep: set("invtsc"),
        ..Options::default()
    };
    let migration = Migration::from(&hosts[0]).to(&hosts);
    let found = Fleet::new(&hosts)
        .can_migrate(&Vm::like_its_host(&options), &migration)
        .targets;
    let found: Vec<_> = found
        .iter()
        .map(|j| (j.hosts.to_vec().join(" "), j.verdict.answer))
        .collect();
    assert_eq!(
        (groups.len(), found),
        (
            1,
            vec![
                ("a b".to_owned(), Answer::Yes),
                ("c".to_owned(), Answer::No)
            ]
        )
    );
}

#[test]
fn a_machine_alias_means_the_sources_newest_version() {
    let old = with_machines(skylake(""), &["q35", "pc-q35-9.2"]);
    let new = with_machines(skylake(""), &["q35", "pc-q35-9.2", "pc-q35-10.0"]);
    let cpu = GuestCpu {
        machine_type: Some("q35".to_owned()),
        ..GuestCpu::default()
    };
    assert!(can_migrate(&cpu, &old, &new).is_yes());
    assert_eq!(
        can_migrate(&cpu, &new, &old).blockers[0].message,
        "the host lacks machine type pc-q35-10.0"
    );
    assert_eq!(
        can_migrate(&cpu, &new, &skylake("")).answer,
        Answer::Unknown
    );
}

#[test]
fn a_need_that_the_evidence_cannot_confirm_is_never_a_yes() {
    let mut blind = silicon("blind", "Skylake-Server", "+arch-capabilities");
    Arc::make_mut(&mut blind.cpu).unknown = set("taa-no");
    let with_bit = skylake("+arch-capabilities +taa-no");
    assert_eq!(
        topics(&moving(&with_bit, &blind).undecided),
        [Topic::MsrBits]
    );
    assert_eq!(
        topics(&moving(&blind, &skylake("+arch-capabilities")).undecided),
        [Topic::MsrBits]
    );
    assert!(moving(&blind, &with_bit).is_yes());
    assert_eq!(
        moving(&with_width(skylake(""), 46), &skylake("")).answer,
        Answer::Unknown
    );
    let blank = Host {
        arch: Arch::X86_64,
        ..Host::named("blank")
    };
    assert_eq!(moving(&with_bit, &blank).answer, Answer::Unknown);
    assert_eq!(moving(&blank, &with_bit).answer, Answer::Unknown);
}

#[test]
fn a_verdict_lists_what_it_could_not_check() {
    let host = silicon("a", "Skylake-Server", "");
    let verdict = moving(&host, &host);
    use Topic::*;
    assert_eq!(
        topics(&verdict.not_checked),
        [
            Evidence,
            MachineType,
            XsaveLayout,
            AddressWidth,
            Kernel,
            Tsc
        ]
    );
    assert_eq!(
        (verdict.answer, verdict.strict_if(true).answer),
        (Answer::Yes, Answer::Unknown)
    );
}

#[test]
fn labels_that_may_be_faked_give_no_yes() {
    let honest = as_node(&skylake(""), &[]);
    let mut skipped = honest.clone();
    skipped.unverified = true;
    let (honest, skipped) = (honest.into_host(), skipped.into_host());
    assert!(moving(&honest, &honest).is_yes());
    assert_eq!(
        topics(&moving(&honest, &skipped).undecided),
        [Topic::Evidence]
    );
    assert_eq!(groups([&honest, &skipped]).len(), 2);
}

#[test]
fn arm_guests_move_only_between_equal_parts() {
    let arm = |model| Host {
        arch: Arch::Aarch64,
        cpu: Arc::new(Cpu {
            vendor: Some("ARM".into()),
            model,
            ..Cpu::default()
        }),
        ..Host::default()
    };
    assert!(moving(&arm(Some(0xd0c)), &arm(Some(0xd0c))).is_yes());
    assert_eq!(
        moving(&arm(Some(0xd0c)), &arm(Some(0xd40))).answer,
        Answer::No
    );
    assert_eq!(moving(&arm(None), &arm(None)).answer, Answer::Unknown);
    assert_eq!(
        topics(&moving(&arm(None), &skylake("")).blockers),
        [Topic::Architecture]
    );
}

#[test]
fn a_matrix_is_decided_by_the_slowest_and_the_fastest_clock_of_a_group() {
    let options = Options {
        keep: set("invtsc"),
        ..Options::default()
    };
    // The first host is within 250 ppm of each of the others.
    for (offsets, answer) in [
        ([0, -200, 100, 200], Answer::Yes),
        ([0, -300, 100, 300], Answer::No),
    ] {
        let hosts = offsets.map(|khz: i64| {
            let host = kvm(&format!("at{khz}"), "Skylake-Server", "+invtsc");
            with_clock(host, (2_000_000 + khz).unsigned_abs() * 1000, false)
        });
        let matrix = Fleet::new(&hosts).matrix_of(&Vm::like_its_host(&options), &groups(&hosts));
        let answers = Vec::from_iter(matrix.verdicts.concat().iter().map(|it| it.answer));
        assert_eq!(answers, [answer], "{offsets:?}");
    }
}
