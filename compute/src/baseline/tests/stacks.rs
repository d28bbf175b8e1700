//! Pools on stacks other than the default, and bases that need flags turned off.

use std::sync::Arc;

use super::*;
use crate::Fleet;
use crate::cpu::{HostModel, HostStack};
use crate::host::{Host, Source};

fn pool_on(stack: &str, hosts: &[Host]) -> Pool {
    let catalog = Catalog::builtin().for_stack(stack.parse().unwrap());
    Pool::of(
        &catalog,
        &hosts.iter().collect::<Vec<_>>(),
        &Options::default(),
    )
}

fn pool_of_records(records: &[Host]) -> Pool {
    let baseline = Fleet::new(records).baseline(&PoolRequest::default(), &Floor::default());
    baseline.unwrap().pools.remove(0).pool
}

fn running(host: Host, stack: &str) -> Host {
    let mut record = host;
    record.stack = Arc::new(HostStack {
        releases: stack.parse().unwrap(),
        ..HostStack::default()
    });
    record
}

fn base(pool: &Pool) -> &str {
    pool.model.as_deref().unwrap()
}

#[track_caller]
fn why_not(pool: &Pool, feature: &str) -> String {
    let left = pool.left_out.iter().find(|left| left.feature == feature);
    left.unwrap().reason.to_string()
}

#[test]
fn an_old_stack_gets_an_old_base_and_says_what_that_costs() {
    let pool = pool_on("qemu-7.2", &[silicon("a", "SapphireRapids", "")]);
    assert_eq!(base(&pool), "Icelake-Server-noTSX");
    assert_eq!(
        why_not(&pool, "fsrs"),
        "QEMU 7.2 does not know it; 8.0 does"
    );
    assert!(why_not(&pool, "amx-tile").contains("CPUID of Icelake-Server-noTSX"));
    assert!(
        pool.features.contains("avx512-fp16") && !pool.usable_models.contains("SapphireRapids")
    );
    assert_eq!(pool.accepted_by.to_string(), "QEMU 7.0, libvirt 9.0");
}

#[test]
fn newer_names_need_a_newer_stack() {
    let turin = [silicon("a", "EPYC-Turin", "")];
    assert_eq!(base(&pool(&turin)), "EPYC-Genoa");
    assert!(why_not(&pool(&turin), "prefetchi").starts_with("QEMU 10.0"));
    assert_eq!(base(&pool_on("qemu-10.1", &turin)), "EPYC-Turin");
    assert_eq!(
        base(&pool_on("qemu-10.1,libvirt-11.3", &turin)),
        "EPYC-Genoa"
    );
    let [host] = turin;
    assert_eq!(
        base(&pool_of_records(&[running(host, "debian-sid")])),
        "EPYC-Turin"
    );
}

#[test]
fn the_oldest_host_decides_and_its_lists_beat_its_release() {
    let genoa = |name| silicon(name, "EPYC-Genoa", "");
    let mut hosts = [
        running(genoa("new"), "qemu-10.0"),
        running(genoa("old"), "qemu-7.2"),
    ];
    let pool = pool_of_records(&hosts);
    assert_eq!(
        (base(&pool), pool.stack.to_string().as_str()),
        ("EPYC-Milan", "QEMU 7.2")
    );

    let backported = Arc::make_mut(&mut hosts[1].stack);
    backported.qemu_flags =
        Some(genoa("").cpu.features.clone() | &set("monitor svm npt nrip-save"));
    backported.qemu_models = Some(["EPYC-Genoa".to_owned()].into());
    assert_eq!(base(&pool_of_records(&hosts)), "EPYC-Genoa");
}

#[test]
fn machine_types_give_away_qemus_release() {
    let mut host = silicon("a", "EPYC-Genoa", "");
    let machine = |name: &str| MachineType {
        name: name.to_owned(),
        canonical: None,
    };
    host.machine_types = Some([machine("pc-q35-7.1"), machine("pc-q35-7.2")].into());
    let hosts = [host];
    assert_eq!(base(&pool(&hosts)), "EPYC-Milan");
    assert_eq!(
        pool_on("qemu-7.1", &hosts).machine_type.as_deref(),
        Some("pc-q35-7.1")
    );
}

#[test]
fn labels_vouch_for_newer_names_but_the_stack_still_counts() {
    let mut host = kvm("a", "EPYC-Turin", "");
    guest(&mut host).models.insert("EPYC-Turin".to_owned());
    assert_eq!(base(&pool(std::slice::from_ref(&host))), "EPYC-Genoa");
    host.sources.insert(Source::NodeLabels);
    let hosts = [host];
    assert_eq!(base(&pool(&hosts)), "EPYC-Turin");
    assert_eq!(base(&pool_on("debian-13", &hosts)), "EPYC-Genoa");
}

#[test]
fn a_missing_flag_costs_no_generation() {
    for missing in ["rdseed", "sse4a", "pcid", "sha-ni"] {
        let pool = pool(&[silicon("a", "EPYC-Genoa", &format!("-{missing}"))]);
        assert_eq!(base(&pool), "EPYC-Genoa");
        assert!(pool.disable.contains(missing) && !pool.disable.contains("topoext"));
        assert_ne!(pool.labelled_model, pool.model);
    }
    // One feature also tells two generations apart, and the newer one is no better for the rest.
    let skylake = silicon(
        "a",
        "Skylake-Server",
        "+ssbd +md-clear +arch-capabilities +stibp",
    );
    assert_eq!(base(&pool(&[skylake])), "Skylake-Server-noTSX-IBRS");
}

#[test]
fn an_unusable_model_is_a_base_only_where_a_flag_removes_the_cause() {
    let blocked_by = |blockers: &str| {
        let mut host = kvm("a", "Haswell-noTSX", "-bmi2");
        guest(&mut host)
            .unusable_models
            .insert("Haswell-noTSX".to_owned(), set(blockers));
        pool(&[host]).model.unwrap()
    };
    assert_eq!(blocked_by("bmi2"), "Haswell-noTSX");
    assert_eq!(blocked_by("bmi2 kvm-asyncpf"), "IvyBridge");

    let mut labelled = kvm("a", "Haswell-noTSX", "-bmi2");
    guest(&mut labelled).host_model = Some(HostModel {
        name: "Haswell-noTSX".to_owned(),
        ..HostModel::default()
    });
    assert_eq!(base(&pool(&[labelled])), "Haswell-noTSX");
}

#[test]
fn a_feature_needs_its_foundation_and_proves_an_unseen_one() {
    let without_avx = pool(&[silicon("a", "Haswell-noTSX", "-avx")]);
    assert_eq!(why_not(&without_avx, "avx2"), "needs avx");

    let mut cpuinfo = silicon("a", "SapphireRapids", "-xfd");
    Arc::make_mut(&mut cpuinfo.cpu).unknown = set("xfd");
    let pool = pool(&[cpuinfo]);
    assert!(pool.features.contains("amx-tile") && !pool.disable.contains("xfd"));
}

#[test]
fn errata_are_left_out_until_microcode_or_the_user_says_otherwise() {
    let rome = [kvm("a", "EPYC-Rome-v3", "")];
    assert!(why_not(&pool(&rome), "xsaves").contains("Zen 1 and Zen 2"));
    assert!(
        pool_with(&rome, &overriding("xsaves", ""))
            .features
            .contains("xsaves")
    );
    assert!(
        pool(&[kvm("a", "EPYC-Milan", "")])
            .features
            .contains("xsaves")
    );

    let has_rdseed = |microcode| {
        let mut zen5 = silicon("a", "EPYC-Turin", "+bus-lock-detect");
        Arc::make_mut(&mut zen5.cpu).microcode = microcode;
        let pool = pool(&[zen5, silicon("b", "EPYC-Genoa", "+bus-lock-detect")]);
        assert!(!pool.features.contains("bus-lock-detect"));
        pool.features.contains("rdseed")
    };
    assert_eq!(
        [None, Some(0x0b00_2151), Some(0x0b00_215a)].map(has_rdseed),
        [false, false, true]
    );
}

#[test]
fn an_old_nova_gets_nothing_that_the_silicon_lacks() {
    let mut host = kvm("a", "EPYC-Milan", "+virt-ssbd +hypervisor");
    host.cpu = silicon("a", "EPYC-Milan", "").cpu;
    let hosts = [host];
    assert!(why_not(&pool_on("nova-26", &hosts), "virt-ssbd").contains("Nova"));
    assert!(pool_on("nova-31", &hosts).features.contains("virt-ssbd"));
}

#[test]
fn mixed_vendors_get_no_model() {
    let pool = pool(&[kvm("a", "EPYC", ""), kvm("b", "Haswell", "")]);
    assert_eq!((&pool.model, &pool.vendor), (&None, &None));
    warning(&pool, WarningKind::MixedVendors);
}

#[test]
fn the_library_refuses_what_the_command_line_does() {
    let hosts = [kvm("a", "EPYC", ""), Host::named("blank")];
    let error = |request: &PoolRequest| Fleet::new(&hosts).pools(request).unwrap_err().to_string();
    let mut request = PoolRequest::default();
    assert!(error(&request).contains("(blank)"));
    request.options.keep = set("avx521f");
    assert!(error(&request).contains("did you mean avx512f?"));
}

#[test]
fn an_old_nova_keeps_the_speculation_controls_of_the_hosts_own_vendor() {
    for (model, own, others) in [
        ("Cascadelake-Server", "spec-ctrl", "ibpb"),
        ("EPYC-Milan", "ibpb", "spec-ctrl"),
    ] {
        let mut host = kvm("a", model, &format!("+{own} +{others}"));
        Arc::make_mut(&mut host.cpu).features = FeatureSet::new();
        let features = pool_on("nova-26", &[host]).features;
        assert!(
            features.contains(own) && !features.contains(others),
            "{model}"
        );
    }
}

#[test]
fn avx512_extensions_go_with_the_vector_lengths_and_widths_that_they_need() {
    let hosts = [kvm("a", "SapphireRapids", "")];
    for (dropped, lost, kept) in [
        ("avx512vl", "avx512vnni", "avx512dq"),
        ("avx512bw", "avx512-fp16", "avx512vl"),
    ] {
        let features = pool_with(&hosts, &overriding("", dropped)).features;
        assert!(
            !features.contains(lost) && features.contains(kept),
            "{dropped}"
        );
    }
}
