//! The text says what it means, and what to do.

use crate::support::{FLEET, hostcap};

/// The lines of the section "Not checked".
fn not_checked(text: &str) -> Vec<&str> {
    let lines = text.lines().skip_while(|line| *line != "Not checked");
    lines.skip(1).take_while(|line| !line.is_empty()).collect()
}

#[test]
fn all_that_was_not_checked_has_a_remedy() {
    for platform in ["kubevirt", "libvirt", "proxmox"] {
        let vms = format!("--vms=fixtures/demo/{platform}.yaml");
        for command in [&["check"][..], &["capacity"], &["drain", "--all"]] {
            let text = hostcap([command, &[&vms, "--nodes", FLEET]].concat()).stdout;
            let mut waiting = 0;
            for line in not_checked(&text) {
                waiting += usize::from(line.starts_with("  - "));
                if let Some(rest) = line.strip_prefix("    Remedy") {
                    let lead = match std::mem::take(&mut waiting) {
                        1 => ": ".to_owned(),
                        number => format!(" for these {number}: "),
                    };
                    assert!(rest.starts_with(&lead), "{text}");
                }
            }
            assert!(waiting == 0 && !not_checked(&text).is_empty(), "{text}");
        }
    }
}

#[test]
fn the_limits_of_a_yes_are_not_stated_where_there_is_none() {
    let host = format!("{FLEET}/skylake-1.json");
    let text = hostcap(["check", "fixtures/vms/db.xml", "--nodes", &host])
        .exits(1)
        .stdout;
    assert_eq!(not_checked(&text), [""; 0]);
}

#[test]
fn a_diff_says_what_was_lost_and_whom_that_concerns() {
    let text = hostcap(["diff", FLEET, "--lose=avx2"]).exits(1).stdout;
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    assert!(
        text.contains("12 hosts lost CPU features or CPU models"),
        "{text}"
    );
    assert!(
        text.contains("started with the pool's old CPU (Broadwell-noTSX-IBRS) can no longer"),
        "{text}"
    );
}

/// The output in one line.
fn said(command: &str) -> String {
    Vec::from_iter(hostcap(command.split(' ')).stdout.split_whitespace()).join(" ")
}

#[test]
fn a_vm_that_loses_its_last_target_is_told_from_one_that_cannot_start() {
    let vms = "--vms fixtures/demo/proxmox.yaml";
    let text = said(&format!("diff {FLEET} --lose avx2 {vms}"));
    let (headline, _) = text.split_once('.').unwrap();
    assert!(headline.contains("can no longer start"), "{text}");
    assert!(!text.contains("bridges") && !text.contains("shared file"));
}

#[test]
fn the_remedy_of_a_gap_suits_the_demos_reports() {
    let inputs = format!("fixtures/demo/kubevirt.yaml --nodes {FLEET}");
    assert!(said(&format!("check {inputs}")).contains("generated reports do not show it"));
    let text = said(&format!("capacity {inputs}"));
    assert!(text.contains("give the cluster's Nodes and pods"), "{text}");
}

#[test]
fn a_baseline_names_the_mitigations_that_its_evidence_cannot_show() {
    let run = hostcap(["baseline", "fixtures/captures/cpuinfo.txt", "-oproxmox"]).exits(0);
    let is_warning = |line: &&str| line.contains("go without these mitigations");
    let warning = run.stderr.lines().find(is_warning).unwrap();
    assert!(warning.contains("virt-ssbd") && !warning.contains("md-clear"));
    assert!(!said(&format!("baseline {FLEET}")).contains("go without"));
    hostcap(["baseline", FLEET, "--vms", "fixtures/demo/proxmox.yaml"])
        .fails_with("--vms is only for KubeVirt");
}

#[test]
fn a_capture_of_emulation_says_what_to_run() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("kvm-1.xml");
    let xml = "<domainCapabilities><domain>qemu</domain><arch>x86_64</arch></domainCapabilities>";
    std::fs::write(&file, xml).unwrap();
    hostcap(["baseline", file.to_str().unwrap()]).fails_with(
        "kvm-1 describes emulation, not KVM; run `virsh domcapabilities --virttype kvm`",
    );
}

#[test]
fn a_misspelt_model_is_one_obstacle() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("100.conf");
    std::fs::write(&file, "cpu: x86-64-v3-AES\nmemory: 2048\ncores: 2\n").unwrap();
    let text = hostcap(["check", file.to_str().unwrap(), "--nodes", FLEET])
        .exits(1)
        .stdout;
    assert!(
        text.contains("correct the name") && !text.contains("obstacle"),
        "{text}"
    );
}
