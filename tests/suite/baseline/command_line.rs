use std::process::Command;

use serde_json::json;

use super::{FLEET, export, pool};
use crate::support::{Run, command, hostcap, names, repository};

#[test]
fn demo_shows_models_blame_and_classes_from_any_folder() {
    let dir = tempfile::tempdir().unwrap();
    let run = Run::of(command().current_dir(&dir).args(["demo", "--out", "play"])).exits(0);
    for expected in [
        "Intel x86_64: Broadwell-noTSX-IBRS (x86-64-v3) on 8 hosts",
        "AMD x86_64: EPYC-Rome-v4 (x86-64-v3) on 4 hosts",
        "AVX-512",
        "HostPassthrough",
    ] {
        assert!(
            run.stdout.contains(expected),
            "no {expected:?} in:\n{}",
            run.stdout
        );
    }
    assert!(dir.path().join("play/report.html").is_file());

    let in_play = |arguments: &[&str]| {
        Run::of(
            command()
                .current_dir(&dir)
                .args(arguments)
                .args(["-o", "json"]),
        )
        .exits(0)
        .json()
    };
    let demo = in_play(&["demo"]);
    let written = in_play(&["baseline", "play/fleet"]);
    let fixtures = hostcap(["baseline", FLEET, "-o", "json"]).json();
    assert_eq!(written, fixtures, "demo embeds every fixture");
    assert_eq!(
        demo["pools"][1]["features"],
        written["pools"][1]["features"]
    );
    let classes = in_play(&["class", "play/classes.yaml", "--nodes", "play/fleet"]);
    for (at, class) in classes["items"].as_array().unwrap().iter().enumerate() {
        assert_eq!(class["status"]["phase"], "Ready");
        assert_eq!(
            class["status"]["availableNodes"],
            demo["classes"][at]["status"]["availableNodes"]
        );
    }
}

#[test]
fn demo_overwrites_nothing_that_was_edited() {
    let dir = tempfile::tempdir().unwrap();
    let demo = || hostcap(["demo", "--out", dir.path().to_str().unwrap()]);
    demo().exits(0);
    demo().exits(0);
    std::fs::write(dir.path().join("classes.yaml"), "mine").unwrap();
    demo().fails_with("classes.yaml");
    assert_eq!(
        std::fs::read_to_string(dir.path().join("classes.yaml")).unwrap(),
        "mine"
    );
}

#[test]
fn features_and_left_out_make_up_common() {
    let pool = pool(&[FLEET, "--vendor", "intel"]);
    let left_out = pool["leftOut"]
        .as_array()
        .unwrap()
        .iter()
        .map(|left| left["feature"].clone());
    let left_out = names(&left_out.collect());
    assert!(left_out.contains("invtsc") && left_out.contains("vmx-ept"));
    assert_eq!(
        &names(&pool["common"]) - &names(&pool["features"]),
        left_out
    );
    assert_eq!(pool["evidence"], "hypervisor");
    assert_eq!(pool["physicalAddressBits"], 46);
    assert_eq!(pool["machineType"], "pc-q35-10.0");
}

#[test]
fn a_floor_that_is_not_met_exits_1_and_exports_nothing() {
    hostcap([
        "baseline",
        FLEET,
        "--guest",
        "rhel10,windows11",
        "--require",
        "AES",
    ])
    .exits(0);
    let too_high = ["baseline", FLEET, "--vendor", "Intel", "--min-level", "v4"];
    let text = hostcap(too_high).exits(1).stdout;
    assert!(
        text.starts_with("Not met: ") && text.contains("broadwell-1, broadwell-2"),
        "{text}"
    );
    let json = hostcap([&too_high[..], &["-o", "json"]].concat())
        .exits(1)
        .json();
    assert_eq!(
        json["pools"][0]["shortfalls"][0]["hosts"],
        json!(["broadwell-1", "broadwell-2"])
    );
    let qemu = hostcap([&too_high[..], &["-o", "qemu"]].concat()).exits(1);
    assert!(qemu.stdout.is_empty() && qemu.stderr.contains("broadwell-1"));
}

#[test]
fn a_format_for_one_model_refuses_a_mixed_fleet() {
    for format in ["libvirt", "qemu", "kubevirt", "nova"] {
        hostcap(["baseline", FLEET, "-o", format]).fails_with("--vendor");
    }
    assert_eq!(
        export("proxmox", &[FLEET])
            .matches("\ncpu-model: baseline-")
            .count(),
        2
    );
}

#[test]
fn mistaken_flags_are_errors() {
    hostcap(["baseline", FLEET, "--drop", "avx521f"]).fails_with("did you mean avx512f?");
    hostcap(["baseline", FLEET, "--keep", "rtm", "--drop", "RTM"]).fails_with("both");
    hostcap(["baseline", FLEET, "--vendor", "Via"]).fails_with("[AMD, Intel]");
    hostcap(["baseline", FLEET, "--name", "a b", "-o", "proxmox"]).fails_with("lower-case");
    hostcap(["baseline", FLEET, "--cpu-map", "fixtures"]).fails_with("index.xml");
}

#[test]
fn a_host_without_evidence_is_not_lost_silently() {
    let dir = tempfile::tempdir().unwrap();
    let blank = dir.path().join("blank.json");
    std::fs::write(
        &blank,
        r#"{"schemaVersion": 1, "name": "blank", "arch": "x86_64"}"#,
    )
    .unwrap();
    let arguments = ["baseline", FLEET, blank.to_str().unwrap()];
    hostcap(arguments).fails_with("blank");
    let run = hostcap([&arguments[..], &["--skip-invalid"]].concat()).exits(0);
    assert!(run.stderr.contains("blank"));
}

#[test]
fn choosing_a_vendor_does_not_lose_a_host_of_unknown_make() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("unbranded.json");
    let report = json!({"schemaVersion": 1, "name": "unbranded", "arch": "x86_64", "cpu": {"features": ["fpu"]}});
    std::fs::write(&file, report.to_string()).unwrap();
    for command in ["baseline", "plan"] {
        hostcap([command, FLEET, file.to_str().unwrap(), "--vendor", "Intel"])
            .fails_with("unbranded");
    }
}

#[test]
fn an_exported_class_keeps_its_model_on_richer_nodes() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("class.yaml");
    let intel = [FLEET, "--vendor", "Intel", "--drop", "aes"];
    std::fs::write(&file, export("vmclass", &intel)).unwrap();
    let pool = pool(&intel);
    for (nodes, available) in [(FLEET, 8), ("fixtures/fleet/icelake-1.json", 1)] {
        let classes = hostcap([
            "class",
            file.to_str().unwrap(),
            "--nodes",
            nodes,
            "-o",
            "json",
        ])
        .json();
        let status = &classes["items"][0]["status"];
        assert_eq!(names(&status["availableNodes"]).len(), available);
        assert_eq!(status["cpuFeatures"]["enabled"], pool["features"]);
        assert_eq!(status["cpuModel"]["name"], pool["model"]);
        assert_eq!(status["cpuModel"]["disable"], pool["disable"]);
    }
}

#[test]
fn every_command_has_examples_completions_and_a_manual_page() {
    let help = hostcap(["--help"]).exits(0).stdout;
    let listed = help.split("Options:\n").next().unwrap();
    assert!(
        listed.contains("\nJudge VMs and changes:\n  check  "),
        "{help}"
    );
    assert!(listed.lines().all(|line| line.len() <= 100), "{help}");
    let commands = listed
        .lines()
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let commands: Vec<_> = commands.collect();
    assert!(commands.len() >= 20, "{commands:?}");

    let pages = tempfile::tempdir().unwrap();
    hostcap(["man", "--out", pages.path().to_str().unwrap()]).exits(0);
    assert!(hostcap(["man"]).exits(0).stdout.contains(".TH hostcap 1"));
    let completions = hostcap(["completions", "bash"]).exits(0).stdout;
    for name in commands {
        assert!(
            hostcap([name, "--help"]).stdout.contains("\nExamples:\n"),
            "{name}"
        );
        assert!(
            pages.path().join(format!("hostcap-{name}.1")).is_file(),
            "{name}"
        );
        assert!(completions.contains(&format!("hostcap,{name})")), "{name}");
    }
}

#[test]
#[ignore = "needs kubectl"]
fn works_as_a_kubectl_plugin() {
    let dir = tempfile::tempdir().unwrap();
    let plugin = dir.path().join("kubectl-hostcap");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_hostcap"), plugin).unwrap();
    let kubectl = |argument| {
        let mut kubectl = Command::new(crate::support::process::tool("kubectl").get_program());
        let path = format!(
            "{}:{}",
            dir.path().display(),
            std::env::var("PATH").unwrap()
        );
        Run::of(kubectl.env("PATH", path).args(["hostcap", argument]))
            .exits(0)
            .stdout
    };
    assert!(kubectl("demo").contains("EPYC-Rome"));
    assert!(kubectl("--help").contains("Usage: kubectl hostcap"));
}

#[test]
fn a_host_model_beyond_the_catalog_is_named_as_the_cause_of_a_poor_result() {
    let capture = repository().join("fixtures/captures/domcapabilities.xml");
    let capture = std::fs::read_to_string(capture).unwrap();
    for (model, is_warned) in [("EPYC-Future", true), ("EPYC-Milan", false)] {
        let text = capture.replace("'forbid'>EPYC-Milan<", &format!("'forbid'>{model}<"));
        let file = tempfile::Builder::new().suffix(".xml").tempfile().unwrap();
        std::fs::write(&file, text).unwrap();
        let warnings = pool(&[file.path().to_str().unwrap()])["warnings"].to_string();
        let cause = "by a model that the catalog lacks";
        assert_eq!(warnings.contains(cause), is_warned, "{warnings}");
    }
}
