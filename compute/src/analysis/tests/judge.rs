//! The judge through `Fleet`: three answers, remedies, capacity, and the CPU that a guest gets.

use std::sync::Arc;

use serde_json::json;

use super::fleet::{as_node, with_clock, with_machines, with_width};
use super::set;
use crate::analysis::{CheckOptions, Checked, DiffOptions, Migration, Outcome};
use crate::baseline::tests::{kvm, pool, silicon};
use crate::baseline::{GuestSystem, Options};
use crate::class::{ClassStatus, ConditionStatus, ConditionType, VirtualMachineClass};
use crate::cpu::HypervisorCaps;
use crate::fleet::Fleet;
use crate::host::Host;
use crate::platform::Definitions;
use crate::vm::{Answer, Topic, Vm};

fn text(path: &str, text: &str) -> Vm {
    let mut definitions = Definitions::default();
    definitions.add_text(path, text).unwrap();
    definitions.into_workloads().unwrap().remove(0)
}

fn kubevirt(domain: serde_json::Value) -> Vm {
    let mut domain = domain;
    domain["devices"] = json!({"autoattachPodInterface": false});
    domain["memory"] = json!({"guest": "1Gi"});
    let vm = json!({"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine", "metadata": {"name": "vm"}, "spec": {"template": {"spec": {"domain": domain}}}});
    let mut definitions = Definitions::default();
    definitions
        .add_manifest("test", serde_json::from_value(vm).unwrap())
        .unwrap();
    definitions.into_workloads().unwrap().remove(0)
}

fn check<'a>(vm: &'a Vm, hosts: &'a [Host]) -> Checked<'a> {
    let check = Fleet::new(hosts).check(std::slice::from_ref(vm), &CheckOptions::default());
    check.unwrap().vms.remove(0)
}

fn moving(vm: &Vm, hosts: &[Host]) -> crate::vm::Verdict {
    let migration = Migration::from(&hosts[0]).to([&hosts[1]]);
    Fleet::new(hosts)
        .can_migrate(vm, &migration)
        .targets
        .remove(0)
        .verdict
}

fn warnings(vm: &Vm, hosts: &[Host], topic: Topic) -> String {
    let all = check(vm, hosts).warnings;
    let of_topic = all.iter().filter(|finding| finding.topic == topic);
    of_topic
        .map(|finding| format!("{finding} => {}\n", finding.remedy))
        .collect()
}

fn guest(host: &mut Host) -> &mut HypervisorCaps {
    Arc::make_mut(host.guest.as_mut().unwrap())
}

fn class(cpu: serde_json::Value) -> VirtualMachineClass {
    serde_json::from_value(json!({"metadata": {"name": "c"}, "spec": {"cpu": cpu}})).unwrap()
}

fn migration_safe(status: &ClassStatus) -> (ConditionStatus, &str) {
    let condition = status.condition(&ConditionType::MigrationSafe).unwrap();
    (condition.status, &condition.message)
}

#[test]
fn the_summary_keeps_unknown_apart_from_yes_and_no() {
    let hosts = [silicon("a", "EPYC-Rome", ""), silicon("b", "EPYC", "")];
    let vms = [
        Vm::builder("fine").model("EPYC").running_on("a").build(),
        Vm::builder("unknown").model("Future").build(),
        Vm::builder("no start").model("Icelake-Server").build(),
        Vm::builder("no move")
            .model("EPYC-Rome")
            .running_on("a")
            .build(),
    ];
    let fleet = Fleet::new(&hosts);
    let check = fleet.check(&vms, &CheckOptions::default()).unwrap();
    assert_eq!(
        serde_json::to_value(check.summary).unwrap(),
        json!({"vms": 4, "ok": 1, "unknown": 1, "cannotStart": 1, "cannotMove": 1})
    );
    let problems = check.problems();
    let order: Vec<_> = problems
        .iter()
        .map(|problem| problem.cause.vms[0])
        .collect();
    assert_eq!(order, ["no start", "no move", "unknown"]);
    assert!(
        problems
            .iter()
            .all(|problem| !problem.cause.finding.remedy.to_string().is_empty())
    );
    let strict = fleet
        .strict(true)
        .check(&vms[..1], &CheckOptions::default())
        .unwrap();
    assert_eq!(
        (strict.ok, strict.vms[0].outcome),
        (false, Outcome::Unknown)
    );
}

#[test]
fn a_drain_onto_a_host_that_is_not_known_to_fit_only_may_strand() {
    let hosts = [
        kvm("a", "EPYC", ""),
        Host {
            arch: "x86_64".into(),
            ..Host::named("blank")
        },
    ];
    let vms = [Vm::builder("vm").model("EPYC").running_on("a").build()];
    let mut options = CheckOptions::default();
    options.drain.push("a".to_owned());
    let check = Fleet::new(&hosts).check(&vms, &options).unwrap();
    assert_eq!(
        check.vms[0].stranded.as_ref().unwrap().answer,
        Answer::Unknown
    );
    assert_eq!((check.ok, check.summary.unknown), (false, 1));
}

#[test]
fn a_remedy_is_in_the_platforms_own_words() {
    let hosts = [kvm("a", "Haswell", "-rdrand")];
    for (vm, words) in [
        (
            text(
                "vm.xml",
                "<cpu><model>Nehalem</model><feature name='rdrand'/></cpu>",
            ),
            "<feature policy='disable' name='rdrand'/>",
        ),
        (
            text("1.conf", "cpu: Haswell"),
            "hostcap baseline -o proxmox",
        ),
        (
            kubevirt(json!({"cpu": {"model": "Nehalem", "features": [{"name": "rdrand"}]}})),
            "{name: rdrand, policy: disable}",
        ),
    ] {
        let checked = check(&vm, &hosts);
        assert!(
            checked.cause().unwrap().remedy.to_string().contains(words),
            "{:?}",
            checked.cause()
        );
    }
}

#[test]
fn a_vm_too_large_for_an_empty_host_does_not_start_there() {
    let sized = |name, gib: u64, cpus| {
        let mut host = kvm(name, "EPYC", "");
        (host.memory_bytes, host.topology.online_cpus) = (Some(gib << 30), Some(cpus));
        host
    };
    let hosts = [
        sized("big", 64, 32),
        sized("few cpus", 64, 4),
        sized("small", 8, 32),
    ];
    let starts = |vm: &Vm| {
        check(vm, &hosts)
            .starts_on
            .iter()
            .collect::<Vec<_>>()
            .join(", ")
    };
    assert_eq!(
        starts(&Vm::builder("vm").vcpus(8).memory_bytes(16 << 30).build()),
        "big, few cpus"
    );
    assert_eq!(
        starts(&text("1.conf", "cores: 4\nsockets: 2\nmemory: 16384")),
        "big"
    );
    assert_eq!(starts(&kubevirt(json!({"cpu": {"cores": 900}}))), "");
    let (vm, unmeasured) = (
        Vm::builder("vm").memory_bytes(512 << 30).build(),
        [kvm("a", "EPYC", "")],
    );
    assert!(
        check(&vm, &unmeasured)
            .not_checked
            .iter()
            .any(|gap| gap.topic == Topic::Capacity)
    );
}

#[test]
fn the_level_is_held_against_the_guests_system_and_its_hosts() {
    let hosts = [kvm("a", "Haswell-noTSX", "")];
    let on = |model| Vm::builder("vm").model(model);
    let default = warnings(&text("1.conf", "cores: 1"), &hosts, Topic::GuestCpu);
    assert!(
        default.contains(
            "with kvm64 the guest is below x86-64-v2, although all its hosts reach x86-64-v3"
        ),
        "{default}"
    );
    let rhel = warnings(
        &on("Nehalem").guest_system(GuestSystem::Rhel10).build(),
        &hosts,
        Topic::GuestCpu,
    );
    assert!(
        rhel.contains("below x86-64-v3, which RHEL 10 needs"),
        "{rhel}"
    );
    assert!(
        warnings(&text("1.conf", "ostype: win11"), &hosts, Topic::GuestCpu).contains("Windows 11")
    );
    assert_eq!(
        warnings(&on("Haswell-noTSX").build(), &hosts, Topic::GuestCpu),
        ""
    );
}

#[test]
fn flags_without_prerequisites_family_15_and_hazards_are_warnings() {
    let (intel, amd) = ([kvm("a", "Haswell", "")], [kvm("a", "EPYC", "")]);
    let vector = Vm::builder("vm")
        .model("Nehalem")
        .feature("avx", true)
        .build();
    assert!(
        warnings(&vector, &intel, Topic::GuestCpu).contains("without xsave the guest cannot use")
    );
    let generic = text("1.conf", "cpu: x86-64-v3");
    assert!(warnings(&generic, &amd, Topic::GuestCpu).contains("family 15"));
    assert!(!warnings(&generic, &intel, Topic::GuestCpu).contains("family 15"));
    let tsx = warnings(
        &Vm::builder("vm").model("Haswell").build(),
        &intel,
        Topic::Hazard,
    );
    assert!(tsx.contains("hle, rtm => turn off hle, rtm"), "{tsx}");
}

#[test]
fn a_nested_guest_needs_the_vmx_bits_that_it_got_on_its_first_host() {
    let hosts = [
        kvm("all", "Skylake-Server", "+vmx +vmx-ept +vmx-vmfunc"),
        kvm("fewer", "Skylake-Server", "+vmx +vmx-ept"),
    ];
    let nested = text(
        "vm.xml",
        "<cpu><model>Skylake-Server</model><feature name='vmx'/></cpu>",
    );
    assert_eq!(check(&nested, &hosts).starts_on.len(), 2);
    assert_eq!(
        moving(&nested, &hosts).blockers[0].features,
        set("vmx-vmfunc")
    );
    assert!(moving(&nested, &[hosts[1].clone(), hosts[0].clone()]).is_yes());
    assert!(
        moving(
            &text("vm.xml", "<cpu><model>Skylake-Server</model></cpu>"),
            &hosts
        )
        .is_yes()
    );
    let blind = [
        hosts[0].clone(),
        kvm("old labels", "Skylake-Server", "+vmx"),
    ];
    assert_eq!(moving(&nested, &blind).answer, Answer::Unknown);
}

#[test]
fn qemu_accepts_topoext_and_warns_of_ht_across_release_10() {
    let live = text(
        "vm.xml",
        "<cpu><model>EPYC</model><feature name='topoext'/><feature name='ht'/></cpu>",
    );
    assert_eq!(
        check(&live, &[kvm("a", "EPYC", "+svm")]).can_start,
        Answer::Yes
    );
    let with = |name, machines: &[&str]| with_machines(kvm(name, "EPYC", ""), machines);
    let hosts = [
        with("old", &["q35", "pc-q35-9.2"]),
        with("new", &["q35", "pc-q35-9.2", "pc-q35-10.0"]),
    ];
    let warns = |cores: u32| {
        let vm = kubevirt(json!({"cpu": {"model": "EPYC", "cores": cores}}));
        moving(&vm, &hosts)
            .warnings
            .iter()
            .any(|finding| finding.message.contains("adds ht"))
    };
    assert_eq!((warns(2), warns(1)), (true, false));
}

#[test]
fn a_model_of_no_vendor_is_not_known_to_cross_vendors() {
    let hosts = [kvm("intel", "Haswell", ""), kvm("amd", "EPYC", "")];
    assert_eq!(
        moving(&text("1.conf", "cpu: kvm64"), &hosts).answer,
        Answer::Unknown
    );
    assert_eq!(
        moving(&text("1.conf", "cpu: Nehalem"), &hosts).answer,
        Answer::No
    );
}

#[test]
fn an_unpinned_width_names_the_line_that_pins_it() {
    let hosts = [46, 39].map(|bits| with_width(kvm(&bits.to_string(), "Haswell", ""), bits));
    let verdict = moving(&text("1.conf", "cpu: Haswell"), &hosts);
    assert!(
        verdict.undecided[0]
            .remedy
            .to_string()
            .contains("phys-bits=39")
    );
}

#[test]
fn the_lowest_tsc_is_that_of_the_whole_cluster_whatever_is_selected() {
    let at = |name, hz| with_clock(kvm(name, "Haswell", ""), hz, false);
    let hosts = [
        at("a", 2_400_000_000),
        at("b", 2_400_000_000),
        at("slow", 2_000_000_000),
    ];
    let windows = kubevirt(
        json!({"cpu": {"model": "Haswell"}, "features": {"hyperv": {"reenlightenment": {}}}}),
    );
    assert!(moving(&windows, &hosts[..2]).is_yes());
    assert_eq!(moving(&windows, &hosts).blockers[0].topic, Topic::Tsc);
    let chosen = Fleet::new(&hosts).retain(|host| host.name != "slow");
    assert_eq!(
        chosen
            .can_migrate(&windows, &Migration::from(&hosts[0]))
            .answer,
        Answer::No
    );
}

#[test]
fn migration_safe_agrees_with_the_judge_on_stale_labels_widths_and_machine_types() {
    let class = class(json!({"type": "Model", "model": "Haswell-noTSX"}));
    let node = |name, bits, machines: &[&str]| {
        as_node(
            &with_machines(with_width(kvm(name, "Haswell-noTSX", ""), bits), machines),
            &[],
        )
    };
    let mut stale = node("b", 46, &["pc-q35-9.2"]);
    (stale.boot_id, stale.probed_boot_id) = (Some("2".into()), Some("1".into()));
    for (other, condition, words, answer) in [
        (
            node("b", 46, &["pc-q35-9.2"]),
            ConditionStatus::True,
            "",
            Answer::Yes,
        ),
        (
            stale,
            ConditionStatus::Unknown,
            "predate the last boot on b",
            Answer::Unknown,
        ),
        (
            node("b", 39, &["pc-q35-9.2"]),
            ConditionStatus::False,
            "46 bits to one of 39",
            Answer::No,
        ),
        (
            node("b", 46, &["pc-q35-8.2"]),
            ConditionStatus::False,
            "machine type",
            Answer::No,
        ),
    ] {
        let hosts = [
            node("a", 46, &["pc-q35-9.2"]).into_host(),
            other.into_host(),
        ];
        let status = Fleet::new(&hosts).class_status(&class, "");
        let (found, message) = migration_safe(&status);
        assert!(
            found == condition && message.contains(words),
            "{found}: {message}"
        );
        assert_eq!(
            moving(&Vm::like_its_host(&Options::default()), &hosts).answer,
            answer,
            "{words}"
        );
    }
}

#[test]
fn a_model_that_libvirt_is_unsure_of_is_no_yes_for_a_class_either() {
    let mut unsure = kvm("a", "Haswell", "");
    guest(&mut unsure).models.remove("Haswell");
    guest(&mut unsure)
        .undecided_models
        .insert("Haswell".to_owned());
    let (vm, class) = (
        kubevirt(json!({"cpu": {"model": "Haswell"}})),
        class(json!({"type": "Model", "model": "Haswell"})),
    );
    for hosts in [[as_node(&unsure, &[]).into_host()], [unsure]] {
        assert_eq!(check(&vm, &hosts).can_start, Answer::Unknown);
        assert!(
            Fleet::new(&hosts)
                .class_status(&class, "")
                .available_nodes
                .is_empty()
        );
    }
}

#[test]
fn a_host_known_by_its_silicon_is_not_known_to_offer_what_kvm_adds() {
    let hosts = [
        kvm("a", "Haswell-noTSX", "+hypervisor +ssbd"),
        silicon("new", "Icelake-Server", "-ssbd"),
        silicon("old", "IvyBridge", ""),
    ];
    let mut options = DiffOptions::default();
    let classes = [class(json!({"type": "Discovery"}))];
    options.classes = &classes;
    let before = Fleet::new(&hosts[..1]);
    let newer = before.diff(&Fleet::new(&hosts[..2]), &options);
    assert_eq!(
        (&newer.pools[0].lost, &newer.pools[0].unconfirmed),
        (&set(""), &set("hypervisor ssbd"))
    );
    assert_eq!(newer.pools[0].old_model.answer, Answer::Unknown);
    assert!(newer.classes[0].refused[0].unknown);
    let older = before.diff(&Fleet::new([&hosts[0], &hosts[2]]), &options);
    assert_eq!(older.pools[0].old_model.answer, Answer::No);
    assert!(older.classes[0].refused[0].lacks_features.contains("avx2"));
}

#[test]
fn the_machine_types_of_another_architectures_emulator_do_not_count() {
    let host = with_machines(kvm("a", "Haswell", ""), &["pc-q35-6.1", "virt-6.2"]);
    assert_eq!(pool(&[host]).machine_type.as_deref(), Some("pc-q35-6.1"));
}
