use serde_json::{Value, json};

use crate::analysis::Migration;
use crate::baseline::Options;
use crate::fleet::Fleet;
use crate::host::Host;
use crate::vm::{Answer, Verdict, Vm};

/// A Neoverse N1 host, with one fact of its KVM changed.
fn n1(name: &str, pointer: &str, value: Value) -> Host {
    let mut host = json!({
        "name": name,
        "arch": "aarch64",
        "cpu": {"vendor": "ARM", "model": 0xd0c},
        "armKvm": {
            "physicalAddressBits": 48,
            "sveVectorBits": [],
            "gicVersions": [3],
            "timerFrequencyHz": 25_000_000,
            "registers": {"MIDR_EL1": "0x414fd0c1", "ID_AA64ISAR1_EL1": "0x100001"},
        },
    });
    if let Some(fact) = host.pointer_mut(&format!("/armKvm{pointer}")) {
        *fact = value;
    }
    serde_json::from_value(host).unwrap()
}

/// The verdict on a move to the changed host. An unchanged one is in the fleet too, so that the
/// changed one must be told from it.
fn moving_to(pointer: &str, value: Value) -> Verdict {
    let plain = |name| n1(name, "/nothing", Value::Null);
    let hosts = [plain("a"), plain("b"), n1("c", pointer, value)];
    let migration = Migration::from(&hosts[0]).to([&hosts[2]]);
    let vm = Vm::like_its_host(&Options::default());
    let mut found = Fleet::new(&hosts).can_migrate(&vm, &migration);
    found.targets.remove(0).verdict
}

#[test]
fn identical_arm64_hosts_get_a_yes() {
    let verdict = moving_to("/gicVersions", json!([3]));
    assert!(verdict.is_yes(), "{verdict:?}");
    assert!(!format!("{verdict:?}").contains("ID registers"));
    assert!(moving_to("/gicVersions", json!([2, 3])).is_yes());
}

#[test]
fn unlike_arm64_hosts_get_the_fact_that_differs() {
    let isar1 = "/registers/ID_AA64ISAR1_EL1";
    for (pointer, value, answer, cause) in [
        (
            "/registers/MIDR_EL1",
            json!("0x414fd0c2"),
            Answer::No,
            "MIDR_EL1 (0x414fd0c1 to 0x414fd0c2)",
        ),
        (isar1, json!("0x200000"), Answer::No, "ID_AA64ISAR1_EL1"),
        (isar1, json!("0x10000f"), Answer::No, "ID_AA64ISAR1_EL1"),
        (
            isar1,
            json!("0x100002"),
            Answer::Unknown,
            "ID_AA64ISAR1_EL1",
        ),
        (
            "/sveVectorBits",
            json!([128, 256]),
            Answer::No,
            "SVE of 128, 256 bits",
        ),
        ("/gicVersions", json!([2]), Answer::No, "no GICv3"),
        (
            "/physicalAddressBits",
            json!(44),
            Answer::No,
            "48 physical address bits",
        ),
        (
            "/timerFrequencyHz",
            json!(50_000_000),
            Answer::No,
            "CNTFRQ_EL0",
        ),
    ] {
        let verdict = moving_to(pointer, value);
        assert_eq!(verdict.answer, answer, "{pointer}");
        let causes: Vec<_> = verdict
            .obstacles()
            .map(|finding| &finding.message)
            .collect();
        assert!(causes.len() == 1 && causes[0].contains(cause), "{causes:?}");
    }
}

#[test]
fn without_kvms_answers_the_registers_are_listed_as_not_checked() {
    let verdict = moving_to("", Value::Null);
    let mut gaps = verdict.not_checked.iter();
    assert!(gaps.any(|gap| gap.message.contains("ID registers")));
}
