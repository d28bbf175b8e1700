//! QEMU's and libvirt's rules, on recordings and without the device.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::generated::Machine;
use super::{notes, probe, with_file};
use crate::support::{hostcap, names};

fn features(machine: &Machine) -> BTreeSet<String> {
    names(&machine.report()["guest"]["features"])
}

fn runs(report: &Value, model: &str) -> bool {
    names(&report["guest"]["models"]).contains(model)
}

#[test]
fn a_real_recording_gives_what_libvirt_said_on_that_machine() {
    let ours = probe(&["fixtures/kvm/epyc-milan-guest.json"]);
    let libvirts = probe(&["fixtures/kvm/epyc-milan-guest.xml"]);
    for part in ["features", "models", "hostModel", "physicalAddressBits"] {
        assert_eq!(ours["guest"][part], libvirts["guest"][part], "{part}");
    }
    assert_eq!(names(&ours["guest"]["features"]).len(), 69);
    assert_eq!(ours["guest"]["unusableModels"]["qemu64"], json!(["pni"]));
    assert_eq!(ours["tsc"]["frequencyHz"], 2_445_414_000_u64);
}

#[test]
fn a_host_runs_its_own_model_and_names_what_blocks_a_newer_one() {
    let report = Machine::intel("Skylake-Server-v4", 85, 4).report();
    assert!(runs(&report, "Skylake-Server-noTSX-IBRS") && runs(&report, "Nehalem"));
    let guest = &report["guest"];
    assert_eq!(
        guest["unusableModels"]["Skylake-Client"],
        json!(["hle", "rtm"])
    );
    assert!(
        guest["hostModel"]["name"]
            .as_str()
            .unwrap()
            .starts_with("Skylake-Server")
    );
    let labels = &report["labels"];
    assert_eq!(labels["cpu-model.node.kubevirt.io/Nehalem"], "true");
    assert_eq!(
        labels["cpu-model.node.kubevirt.io/Skylake-Server"],
        Value::Null
    );
    assert_eq!(
        labels["cpu-model-migration.node.kubevirt.io/Skylake-Server"],
        "true"
    );
    assert_eq!(labels["hostcap.io/x86-64-level"], "v4");
}

#[test]
fn a_kernel_without_steal_time_runs_no_named_model() {
    let mut machine = Machine::intel("Nehalem-v1", 26, 5);
    let before = machine.report()["guest"]["hostModel"].take();
    machine.cpuid.get_mut(&(0x4000_0001, 0)).unwrap()[0] &= !(1 << 5);
    let guest = machine.report()["guest"].take();
    assert_eq!(
        guest["unusableModels"]["Nehalem"],
        json!(["kvm-steal-time"])
    );
    assert_eq!(
        (&guest["models"], &guest["hostModel"]),
        (&json!([]), &before)
    );
}

#[test]
fn faulty_haswell_steppings_get_no_tsx() {
    for (number, stepping, has_tsx) in [
        (60, 3, false),
        (69, 1, false),
        (70, 1, false),
        (63, 3, false),
        (63, 4, true),
    ] {
        let report = Machine::intel("Haswell-v1", number, stepping).report();
        let features = names(&report["guest"]["features"]);
        assert_eq!(
            [features.contains("hle"), features.contains("rtm")],
            [has_tsx; 2]
        );
        assert_eq!(runs(&report, "Haswell"), has_tsx, "{number} {stepping}");
        assert!(runs(&report, "Haswell-noTSX"));
    }
}

#[test]
fn amx_needs_its_state_saved() {
    let machine = Machine::intel("SapphireRapids-v1", 143, 8);
    assert!(runs(&machine.report(), "SapphireRapids"));
    // Without the permission, kernels before 6.4 show the tile configuration but not its data.
    for tile_state in [0b11 << 17, 0b10 << 17] {
        let mut machine = machine.clone().without_state(tile_state);
        let report = machine.report();
        assert!(
            !features(&machine)
                .iter()
                .any(|name| name.starts_with("amx"))
        );
        assert_eq!(
            report["guest"]["unusableModels"]["SapphireRapids"],
            json!(["amx-tile"])
        );
        assert_eq!(notes(&report, "failed"), [""; 0]);

        machine.amx_refused = true;
        let report = machine.report();
        assert_eq!(
            report["guest"]["unknown"],
            json!(["amx-bf16", "amx-int8", "amx-tile"])
        );
        assert_eq!(notes(&report, "failed").len(), 1);
    }
}

#[test]
fn a_vmx_control_is_a_feature_only_if_the_guest_may_choose_it() {
    let mut machine = Machine::intel("Cascadelake-Server-v4", 85, 7).nesting();
    let all = features(&machine);
    assert!(all.contains("vmx-ept") && all.contains("vmx-eptad") && all.contains("vmx-hlt-exit"));
    // QEMU has no name for the first, and the second belongs to mpx.
    assert!(!all.contains("vmx-ept-wb") && !all.contains("vmx-exit-clear-bndcfgs"));
    assert_eq!(machine.report()["labels"]["hostcap.io/nested"], "true");

    *machine.feature_msrs.get_mut(&0x48e).unwrap() |= 1 << 7;
    *machine.feature_msrs.get_mut(&0x48b).unwrap() &= !(1 << 33);
    let lost = &all - &features(&machine);
    for name in [
        "vmx-hlt-exit",
        "vmx-ept",
        "vmx-eptad",
        "vmx-unrestricted-guest",
    ] {
        assert!(lost.contains(name), "{name}");
    }
    assert!(!lost.contains("vmx-invvpid"));

    machine.cpuid.get_mut(&(1, 0)).unwrap()[2] &= !(1 << 5);
    assert!(
        !features(&machine)
            .iter()
            .any(|name| name.starts_with("vmx"))
    );
}

#[test]
fn an_older_kernel_is_read_as_qemu_reads_it() {
    let mut machine = Machine::intel("Cascadelake-Server-v4", 85, 7).nesting();
    *machine.feature_msrs.get_mut(&0x48b).unwrap() &= !(1 << 43);
    let before = features(&machine);
    assert!(before.contains("mds-no") && !before.contains("vmx-rdrand-exit"));
    machine.msrs.clear();
    let after = features(&machine);
    assert!(after.contains("vmx-rdrand-exit"));
    assert!(!after.contains("arch-capabilities") && !after.contains("mds-no"));
}

#[test]
fn hyperv_and_tsc_labels_follow_capabilities_and_msrs() {
    let mut machine = Machine::intel("Nehalem-v1", 26, 5);
    machine.capabilities.extend([44, 60, 148, 161]);
    // The last two are those of vpindex and synic, which only their capabilities decide.
    machine
        .msrs
        .extend([0x4000_0022, 0x4000_00b0, 0x4000_0002, 0x4000_0080]);
    let report = machine.report();
    let expected = json!(["base", "frequencies", "ipi", "synic2", "synictimer"]);
    assert_eq!(report["guest"]["hyperv"], expected);
    let labels = &report["labels"];
    assert_eq!(labels["hyperv.node.kubevirt.io/synictimer"], "true");
    assert_eq!(
        labels["cpu-timer.node.kubevirt.io/tsc-frequency"],
        "2100000000"
    );
    assert_eq!(labels["cpu-timer.node.kubevirt.io/tsc-scalable"], "true");
}

#[test]
fn a_damaged_or_newer_recording_is_refused() {
    for (field, value, cause) in [
        ("kvmAnswers", json!(2), "needs a newer hostcap"),
        ("cpuid", json!([]), "CPUID leaf 0x0 is missing"),
        ("cpuid", json!(["0 0 1 2 3"]), "is not 6 hexadecimal words"),
        ("msrs", json!(["100000000"]), "hexadecimal words"),
    ] {
        let mut recording = Machine::intel("Nehalem-v1", 26, 5).recording();
        recording[field] = value;
        with_file(&recording, |file| {
            hostcap(["probe", file]).fails_with(cause)
        });
    }
}
