mod stacks;

use std::sync::Arc;

use super::*;
use crate::cpu::catalog::Catalog;
use crate::cpu::{
    Arch, Cpu, Evidence, FeatureSet, HypervisorCaps, Level, MachineType, Tsc, XsaveComponent,
};
use crate::host::{Fact, Host};

fn set(names: &str) -> FeatureSet {
    names.split_whitespace().collect()
}

/// A host whose CPU is `model`, with `+feature` added and `-feature` taken away.
pub(crate) fn silicon(name: &str, model: &str, changes: &str) -> Host {
    let model = Catalog::builtin().model(model).unwrap();
    let mut features = Catalog::builtin().demands(model) | &set("vme x2apic");
    for change in changes.split_whitespace() {
        match change.split_at(1) {
            ("+", feature) => features.insert(feature),
            (_, feature) => features.remove(feature),
        }
    }
    Host {
        arch: Arch::X86_64,
        cpu: Arc::new(Cpu {
            vendor: model.vendor.clone(),
            features,
            ..Cpu::default()
        }),
        ..Host::named(name)
    }
}

/// The same, with a hypervisor that offers it all.
pub(crate) fn kvm(name: &str, model: &str, changes: &str) -> Host {
    let catalog = Catalog::builtin();
    let mut host = silicon(name, model, changes);
    let fits = |m: &&crate::cpu::catalog::Model| catalog.demands(m).is_subset(&host.cpu.features);
    host.guest = Some(Arc::new(HypervisorCaps {
        features: host.cpu.features.clone(),
        models: catalog
            .models()
            .iter()
            .filter(fits)
            .map(|m| m.name.clone())
            .collect(),
        ..HypervisorCaps::default()
    }));
    host
}

pub(crate) fn pool_with(hosts: &[Host], options: &Options) -> Pool {
    Pool::of(
        Catalog::builtin(),
        &hosts.iter().collect::<Vec<_>>(),
        options,
    )
}

pub(crate) fn pool(hosts: &[Host]) -> Pool {
    pool_with(hosts, &Options::default())
}

fn overriding(keep: &str, drop: &str) -> Options {
    Options {
        keep: set(keep),
        drop: set(drop),
        ..Options::default()
    }
}

fn guest(host: &mut Host) -> &mut HypervisorCaps {
    Arc::make_mut(host.guest.as_mut().unwrap())
}

#[track_caller]
fn warning(pool: &Pool, kind: WarningKind) -> &str {
    let found = pool.warnings.iter().find(|warning| warning.kind == kind);
    &found
        .unwrap_or_else(|| panic!("no {kind:?} in {:?}", pool.warnings))
        .message
}

#[test]
fn the_hypervisor_wins_over_silicon() {
    let mut host = kvm("a", "Haswell-noTSX", "-avx2");
    host.cpu = silicon("a", "Haswell-noTSX", "").cpu;
    let pool = pool(&[host]);
    assert_eq!(
        (pool.evidence, pool.model.as_deref()),
        (Evidence::Hypervisor, Some("IvyBridge"))
    );
    assert!(!pool.common.contains("avx2"));
    assert_eq!(pool.warnings, []);
}

#[test]
fn safe_prefers_a_model_without_tsx_and_exact_keeps_it() {
    let hosts = [kvm(
        "a",
        "Cascadelake-Server-v2",
        "+mpx +invtsc +ht +pdcm +waitpkg +quantum",
    )];
    let safe = pool(&hosts);
    assert_eq!(safe.model.as_deref(), Some("Cascadelake-Server-noTSX"));
    assert_eq!(
        &safe.common - &safe.features,
        set("hle rtm mpx invtsc ht pdcm waitpkg")
    );
    assert_eq!(safe.left_out.len(), 7);

    let profile = Profile::Exact;
    let exact = pool_with(
        &hosts,
        &Options {
            profile,
            ..Options::default()
        },
    );
    assert_eq!(exact.features, exact.common);
    assert!(warning(&exact, WarningKind::HazardKept).contains("rtm"));
    assert!(warning(&exact, WarningKind::UnknownNames).contains("quantum"));
}

#[test]
fn silicon_never_promises_what_kvm_withholds() {
    let profile = Profile::Exact;
    let hosts = [silicon("a", "Nehalem", "+est +osxsave")];
    let pool = pool_with(
        &hosts,
        &Options {
            profile,
            ..Options::default()
        },
    );
    assert_eq!(&pool.common - &pool.features, set("est osxsave"));
    assert!(warning(&pool, WarningKind::SiliconEvidence).contains("for a:"));
}

#[test]
fn x2apic_is_disabled_only_where_kvm_lacks_it() {
    assert!(
        !pool(&[silicon("a", "EPYC", "-x2apic")])
            .disable
            .contains("x2apic")
    );
    assert!(
        pool(&[kvm("a", "EPYC", "-x2apic")])
            .disable
            .contains("x2apic")
    );
}

#[test]
fn labels_that_start_beyond_penryn_disable_nothing_of_it() {
    let mut host = kvm("a", "Haswell-noTSX", "");
    guest(&mut host).features -= &Catalog::builtin().model("Penryn").unwrap().libvirt;
    let pool = pool(&[host]);
    assert_eq!(
        (pool.model.as_deref(), pool.level),
        (Some("Haswell-noTSX"), Some(Level::V3))
    );
    assert!(pool.disable.is_empty() && pool.require.is_subset(&pool.common));
    warning(&pool, WarningKind::PartialEvidence);
}

#[test]
fn models_alone_are_no_evidence_of_features() {
    let mut host = kvm("a", "Haswell", "");
    guest(&mut host).features = FeatureSet::new();
    assert_eq!(host.offer().unwrap().evidence, Evidence::Silicon);
    host.cpu = Arc::default();
    assert_eq!(split([&host]).skipped[0].reason, SkipReason::NoEvidence);
}

#[test]
fn one_cpu_under_two_lists_of_models_gets_a_model_of_both() {
    let mut newer = kvm("a", "Haswell-noTSX", "");
    guest(&mut newer).features = FeatureSet::new();
    let mut older = newer.clone();
    (guest(&mut older).models).retain(|model| !model.starts_with("Haswell"));
    assert_eq!(pool(&[newer, older]).model.as_deref(), Some("IvyBridge"));
}

#[test]
fn a_removal_takes_its_dependants_along() {
    let hosts = [kvm(
        "a",
        "EPYC-Genoa",
        "+svm +npt +arch-capabilities +mds-no",
    )];
    let pool = pool_with(&hosts, &overriding("", "avx"));
    for gone in ["npt", "mds-no", "avx2", "fma", "avx512f", "avx512vl"] {
        assert!(!pool.features.contains(gone), "{gone}");
    }
    assert_eq!(pool.level, Some(Level::V2));
    assert!(warning(&pool, WarningKind::MitigationLeftOut).ends_with("mds-no"));
}

#[test]
fn kept_nesting_intersects_the_vmx_bits() {
    let mut hosts = [
        kvm(
            "a",
            "Skylake-Server",
            "+vmx +vmx-secondary-ctls +vmx-ept +vmx-pml",
        ),
        kvm("b", "Skylake-Server", "+vmx +vmx-secondary-ctls +vmx-ept"),
    ];
    hosts[1].kvm.virtualized = Fact::Present;
    assert!(!pool(&hosts).features.contains("vmx-ept"));
    let pool = pool_with(&hosts, &overriding("vmx la57", ""));
    assert!(pool.features.contains("vmx-ept") && pool.disable.contains("vmx-pml"));
    assert!(warning(&pool, WarningKind::NestedHosts).contains("on b "));
    assert!(warning(&pool, WarningKind::CannotKeep).contains("la57"));
}

#[test]
fn a_usable_model_is_still_checked_feature_by_feature() {
    let mut host = kvm("a", "Haswell-noTSX", "-bmi2");
    guest(&mut host).models.insert("Haswell-noTSX".to_owned());
    assert_eq!(pool(&[host]).labelled_model.as_deref(), Some("IvyBridge"));
}

#[test]
fn usable_lists_decide_and_a_version_is_used_only_where_needed() {
    let pool = |hosts: &[Host]| pool_with(hosts, &overriding("xsaves", ""));
    let whole = kvm("a", "EPYC-Rome-v3", "");
    assert_eq!(
        pool(std::slice::from_ref(&whole)).model.as_deref(),
        Some("EPYC-Rome")
    );
    let without_xsaves = kvm("b", "EPYC-Rome-v4", "");
    assert_eq!(
        pool(&[whole.clone(), without_xsaves]).model.as_deref(),
        Some("EPYC-Rome-v4")
    );
    let mut older_libvirt = whole;
    guest(&mut older_libvirt)
        .models
        .retain(|model| !model.contains("Rome"));
    assert_eq!(pool(&[older_libvirt]).model.as_deref(), Some("EPYC-IBPB"));
}

#[test]
fn the_generic_base_is_a_last_resort_and_is_announced() {
    let pool = pool(&[kvm("a", "EPYC", "-pni -vme")]);
    assert_eq!(
        (pool.model.as_deref(), pool.model_kind),
        (Some("qemu64"), ModelKind::Generic)
    );
    assert_eq!(pool.disable, set("pni svm vme"));
    warning(&pool, WarningKind::NoNamedModel);
}

#[test]
fn the_unknown_is_neither_common_nor_absent() {
    let mut partial = silicon("a", "Nehalem", "");
    Arc::make_mut(&mut partial.cpu).unknown = set("mds-no taa-no");
    let pool = pool(&[partial, kvm("b", "Nehalem", "+mds-no")]);
    assert_eq!(
        (pool.evidence, &pool.undecided),
        (Evidence::Mixed, &set("mds-no"))
    );
    assert!(!pool.common.contains("mds-no"));
}

#[test]
fn an_unpatched_host_and_a_lone_rsba_are_named() {
    let hosts = [
        kvm("new", "Skylake-Server", "+md-clear +rsba"),
        kvm("old", "Skylake-Server", ""),
    ];
    let pool = pool(&hosts);
    let missing = warning(&pool, WarningKind::MitigationMissing);
    assert!(
        missing.contains("md-clear") && missing.ends_with("on old"),
        "{missing}"
    );
    assert!(warning(&pool, WarningKind::Rsba).contains("on new "));
}

#[test]
fn unlike_saved_state_is_a_warning() {
    let mut hosts = [
        kvm("a", "Skylake-Server", ""),
        kvm("b", "Skylake-Server", ""),
    ];
    for (host, (release, offset)) in hosts.iter_mut().zip([("5.4.0-1", 1088), ("6.8.0", 832)]) {
        host.kernel.release = Some(release.to_owned());
        Arc::make_mut(&mut host.cpu).xsave_layout = vec![XsaveComponent {
            index: 5,
            offset,
            size: 64,
        }];
    }
    assert!(warning(&pool(&hosts), WarningKind::XsaveLayout).contains("avx512f"));
    let masked = pool_with(&hosts, &overriding("", "pku avx512f"));
    assert!(warning(&masked, WarningKind::KernelSkew).contains("5.4, 6.8"));
    assert_eq!(masked.warnings.len(), 1);
}

#[test]
fn limits_are_those_that_every_host_meets() {
    let host = |bits, frequency_hz, scalable, machines: &[&str]| {
        let mut host = kvm("a", "Nehalem", "+invtsc");
        guest(&mut host).physical_address_bits = bits;
        host.tsc = Some(Tsc {
            frequency_hz,
            scalable,
        });
        let machine = |name: &&str| MachineType {
            name: (*name).to_owned(),
            canonical: None,
        };
        host.machine_types = Some(machines.iter().map(machine).collect());
        host
    };
    let a = host(
        Some(48),
        2_000_000_000,
        false,
        &["q35", "pc-q35-9.2", "pc-q35-10.0", "pc-i440fx-10.1"],
    );
    let b = host(
        Some(39),
        2_000_800_000,
        false,
        &["q35", "pc-q35-9.2", "pc-q35-10.0", "pc-i440fx-10.1"],
    );
    let near = pool(&[a.clone(), b]);
    assert_eq!(near.physical_address_bits, Some(39));
    assert_eq!(near.tsc_frequency_hz, Some(2_000_299_800));
    assert_eq!(near.machine_type.as_deref(), Some("pc-q35-10.0"));

    let scaling = host(None, 3_000_000_000, true, &["q35", "pc-q35-rhel9.6.0"]);
    let far = pool(&[a.clone(), scaling]);
    assert_eq!(
        (far.physical_address_bits, far.tsc_frequency_hz),
        (None, Some(2_000_000_000))
    );
    warning(&far, WarningKind::NoCommonMachineType);

    let fixed = host(None, 3_000_000_000, false, &[]);
    warning(
        &pool_with(&[a, fixed], &overriding("invtsc", "")),
        WarningKind::NoCommonTsc,
    );
}

#[test]
fn a_floor_names_the_hosts_at_fault() {
    let hosts = [kvm("new", "Haswell", ""), kvm("old", "IvyBridge", "+hle")];
    let mut floor = Floor::default();
    floor.require_guest(GuestSystem::Rhel9);
    floor.require_guest(GuestSystem::Windows11);
    assert_eq!(floor.shortfalls(&pool(&hosts), &[&hosts[0], &hosts[1]]), []);
    floor.require_guest(GuestSystem::Rhel10);
    floor.require(&set("hle"));
    let [by_profile, by_host] = &floor.shortfalls(&pool(&hosts), &[&hosts[0], &hosts[1]])[..]
    else {
        panic!("two causes");
    };
    assert_eq!(
        by_profile.left_out,
        Some(LeftOutReason::Hazard(crate::cpu::Hazard::Tsx))
    );
    assert_eq!(by_host.features, set("abm avx2 bmi1 bmi2 fma movbe"));
    assert_eq!(by_host.hosts, ["old"]);
}

#[test]
fn vendors_and_arm_cpus_split_and_emulation_stays_out() {
    let arm = |name: &str, part| Host {
        arch: Arch::Aarch64,
        cpu: Arc::new(Cpu {
            model: Some(part),
            ..Cpu::default()
        }),
        ..Host::named(name)
    };
    let mut tcg = kvm("tcg", "EPYC", "");
    tcg.emulated = tcg.guest.take();
    let hosts = [
        kvm("i", "Nehalem", ""),
        kvm("a", "EPYC", ""),
        tcg,
        Host::named("blank"),
        arm("n1-b", 0xd0c),
        arm("v1", 0xd40),
        arm("n1-a", 0xd0c),
    ];
    let split = split(&hosts);
    let pools: Vec<_> = (split.pools.iter())
        .map(|hosts| Pool::of(Catalog::builtin(), hosts, &Options::default()))
        .map(|pool| format!("{}: {}", pool.hosts.join(" "), pool.model.unwrap()))
        .collect();
    assert_eq!(
        pools,
        [
            "n1-a n1-b: host-passthrough",
            "v1: host-passthrough",
            "a: EPYC",
            "i: Nehalem"
        ]
    );
    let skipped: Vec<_> = split.skipped.iter().map(|s| s.reason).collect();
    assert_eq!(skipped, [SkipReason::NoEvidence, SkipReason::Emulated]);
}

#[test]
fn s390x_intersects_models_and_features() {
    let host = |features, models: &str| Host {
        arch: Arch::S390x,
        guest: Some(Arc::new(HypervisorCaps {
            features: set(features),
            models: models.split(' ').map(str::to_owned).collect(),
            ..HypervisorCaps::default()
        })),
        ..Host::default()
    };
    let older = "max z13 z13-base z14 z14-base z14.2 z14.2-base z900";
    let pool = pool(&[
        host("vx gs", older),
        host("vx gs msa9", &format!("{older} gen15a-base")),
    ]);
    assert_eq!(
        (pool.model.as_deref(), pool.require),
        (Some("z14.2-base"), set("gs vx"))
    );
}
