//! What we make of KVM's answers, against what real QEMU and libvirt make of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use hostcap_compute::cpu::canonical;
use serde_json::{Value, json};

use super::generated::Machine;
use super::{notes, probe, text_of, write_script};
use crate::support::qemu::{Qemu, embedded_libvirt};
use crate::support::{Run, hostcap, names};

#[test]
#[ignore = "needs /dev/kvm, libvirt and QEMU"]
fn needs_kvm_alone_to_say_what_libvirt_and_qemu_say() {
    let scratch = tempfile::tempdir().unwrap();
    let uri = embedded_libvirt(scratch.path());
    let ours = probe(&[]);
    assert_eq!(notes(&ours, "failed"), [""; 0]);

    let both = probe(&["--libvirt", &uri, "--libvirt-timeout", "300"]);
    assert!(names(&both["sources"]).contains("libvirtDomainCapabilities"));
    // Linux hides `rdseed` on Zen 5 and `xsaves` on Zen 1 and 2. That is no dispute with libvirt.
    let errata = ["rdseed", "xsaves"]
        .map(|name| format!("CPUID shows CPU features that the kernel does not: {name}"));
    let mut disagreements = notes(&both, "disagreement");
    disagreements.retain(|it| !errata.contains(it));
    assert_eq!(disagreements, [""; 0]);
    assert!(names(&ours["guest"]["features"]).contains("lm"));
    assert_eq!(ours["guest"], both["guest"]);
    assert_eq!(ours["tsc"], both["tsc"]);
    let mut labels = both["labels"].as_object().unwrap().clone();
    assert_eq!(labels["machine-type.node.kubevirt.io/q35"], "true");
    labels.retain(|key, _| !key.starts_with("machine-type."));
    assert_eq!(ours["labels"], Value::Object(labels));

    let mut qemu = Qemu::start(&["-machine", "none", "-accel", "kvm"]).unwrap();
    let definitions = qemu.call("query-cpu-definitions", json!({}));
    let blockers = |model: &Value| {
        let blockers = names(&model["unavailable-features"]);
        let blockers = blockers.iter().map(|name| canonical(name).to_owned());
        (
            model["name"].as_str().unwrap().to_owned(),
            blockers.collect(),
        )
    };
    let qemus: BTreeMap<_, _> = definitions
        .as_array()
        .unwrap()
        .iter()
        .map(blockers)
        .collect();
    let unusable = ours["guest"]["unusableModels"].as_object().unwrap();
    let usable = names(&ours["guest"]["models"]);
    assert!(usable.len() + unusable.len() > 100);
    for model in usable.iter().chain(unusable.keys()) {
        let blockers = names(&ours["guest"]["unusableModels"][model]);
        assert_eq!(Some(&blockers), qemus.get(model), "{model}");
    }

    let recording = scratch.path().join("kvm.json");
    std::fs::write(&recording, hostcap(["probe", "-o", "kvm"]).exits(0).stdout).unwrap();
    assert_eq!(probe(&[text_of(&recording)])["guest"], ours["guest"]);
}

#[test]
#[ignore = "needs /dev/kvm, libvirt, QEMU and cc"]
fn needs_kvm_under_libvirt_to_judge_generated_machines() {
    let cascade_lake = Machine::intel("Cascadelake-Server-v4", 85, 7).nesting();
    let mut older_kernel = cascade_lake.clone();
    older_kernel.msrs.remove(&0x10a);
    older_kernel.msrs.remove(&0x48b);
    *older_kernel.feature_msrs.get_mut(&0x48b).unwrap() &= !(1 << 43 | 1 << 33);
    *older_kernel.feature_msrs.get_mut(&0x48e).unwrap() |= 1 << 7;
    older_kernel.cpuid.get_mut(&(0x4000_0001, 0)).unwrap()[0] &= !(1 << 5);
    let genoa = Machine::like("EPYC-Genoa-v1", "AuthenticAMD", [25, 17, 1]);
    let machines = [
        cascade_lake,
        older_kernel,
        Machine::intel("SapphireRapids-v2", 143, 8)
            .nesting()
            .with(["sgx", "sgxlc", "sgx1"]),
        // No model is named after this one, so the shortest list of differences decides.
        Machine::intel("Skylake-Client-v4", 151, 2).with(["gfni", "vaes", "clwb"]),
        genoa.with(["svm", "invtsc"]),
    ];
    let referee = Referee::new();
    for machine in machines {
        let (ours, libvirts) = referee.judge(machine);
        assert_eq!(differences(&ours, &libvirts, "guest"), [""; 0]);
    }

    // QEMU lists AMX although a guest could not turn its registers on. We offer less.
    let (ours, libvirts) =
        referee.judge(Machine::intel("SapphireRapids-v2", 143, 8).without_state(0b11 << 17));
    let amx = json!(["amx-bf16", "amx-int8", "amx-tile"]);
    assert_eq!(
        &names(&libvirts["features"]) - &names(&ours["features"]),
        names(&amx)
    );
    assert!(names(&ours["features"]).is_subset(&names(&libvirts["features"])));
    let (ours, libvirts) = (names(&ours["models"]), names(&libvirts["models"]));
    assert!(ours.is_subset(&libvirts) && (&libvirts - &ours).contains("SapphireRapids"));
}

fn differences(ours: &Value, theirs: &Value, place: &str) -> Vec<String> {
    match (ours, theirs) {
        _ if ours == theirs => Vec::new(),
        (Value::Object(a), Value::Object(b)) => {
            let keys = BTreeSet::from_iter(a.keys().chain(b.keys())).into_iter();
            let below =
                |key: &String| differences(&ours[key], &theirs[key], &format!("{place}.{key}"));
            keys.flat_map(below).collect()
        }
        (Value::Array(_), Value::Array(_)) => {
            let (a, b) = (names(ours), names(theirs));
            vec![format!(
                "{place}: only ours {:?}, only theirs {:?}",
                &a - &b,
                &b - &a
            )]
        }
        _ => vec![format!("{place}: ours {ours}, theirs {theirs}")],
    }
}

/// Real libvirt and QEMU, with another machine's answers in place of this KVM's.
struct Referee {
    scratch: tempfile::TempDir,
    /// QEMU reads these from the real CPU.
    silicon: Vec<String>,
}

impl Referee {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/suite/live/other_kvm.c");
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-o"])
            .arg(scratch.path().join("other_kvm.so"));
        Run::of(cc.arg(source)).exits(0);
        let recording = hostcap(["probe", "-o", "kvm"]).exits(0).json();
        let silicon = names(&recording["silicon"]).into_iter().collect();
        Self { scratch, silicon }
    }

    /// Our account of a guest on the machine, and libvirt's.
    fn judge(&self, mut machine: Machine) -> (Value, Value) {
        machine.silicon.clone_from(&self.silicon);
        let root = tempfile::tempdir().unwrap();
        let (answers, emulator) = (root.path().join("answers"), root.path().join("qemu"));
        std::fs::write(&answers, rows_of(&machine)).unwrap();
        let [family, model, stepping] = machine.signature;
        let identity = format!(
            "vendor={} family={family} model={model} stepping={stepping}",
            machine.vendor
        );
        let globals = identity
            .split(' ')
            .map(|p| format!("-global host-x86_64-cpu.{p}"));
        let script = format!(
            "LD_PRELOAD='{}/other_kvm.so' OTHER_KVM='{}' exec qemu-system-x86_64 {} \"$@\"",
            self.scratch.path().display(),
            answers.display(),
            Vec::from_iter(globals).join(" ")
        );
        write_script(&emulator, &script);

        let mut virsh = Command::new("virsh");
        virsh.args(["-c", &embedded_libvirt(root.path()), "domcapabilities"]);
        virsh.args(["--virttype", "kvm", "--machine", "q35", "--emulatorbin"]);
        let xml = root.path().join("domain.xml");
        std::fs::write(&xml, Run::of(virsh.arg(emulator)).exits(0).stdout).unwrap();
        let verdict = |report: Value| {
            let parts = [
                "vendor",
                "features",
                "models",
                "unusableModels",
                "hostModel",
            ];
            Value::from_iter(parts.map(|part| (part, report["guest"][part].clone())))
        };
        (verdict(machine.report()), verdict(probe(&[text_of(&xml)])))
    }
}

fn rows_of(machine: &Machine) -> String {
    let recording = machine.recording();
    let mut rows = String::new();
    for (kind, list, padding) in [('c', "cpuid", 0), ('f', "featureMsrs", 4), ('m', "msrs", 5)] {
        for row in names(&recording[list]) {
            writeln!(rows, "{kind} {row}{}", " 0".repeat(padding)).unwrap();
        }
    }
    rows
}
