use serde_json::json;

use super::*;
use crate::analysis::tests::fleet::with_width;
use crate::baseline::tests::{kvm, silicon};

fn vm(text: &str) -> Vec<Vm> {
    read(&[("100.conf", text)]).unwrap()
}

fn fleet() -> [Host; 3] {
    [
        kvm("pve1", "Nehalem", "+vmx"),
        kvm("pve10", "Haswell-noTSX", ""),
        kvm("pve2", "Skylake-Server", "+md-clear"),
    ]
}

#[test]
fn built_in_levels_ask_for_aes_above_plain_v2() {
    for (cpu, hosts) in [
        ("x86-64-v2", "pve1 pve10 pve2"),
        ("x86-64-v2-AES", "pve10 pve2"),
        ("cputype=x86-64-v4", "pve2"),
        ("x86-64-v3,flags=+md-clear;-hv-tlbflush", "pve2"),
        ("kvm64,flags=+nested-virt", "pve1"),
    ] {
        assert_eq!(
            starts(&vm(&format!("cpu: {cpu}")), &fleet()),
            hosts,
            "{cpu}"
        );
    }
    assert_eq!(
        starts(&vm("cpu: x86-64-v3"), &[silicon("a", "Haswell", "-aes")]),
        ""
    );
}

#[test]
fn the_vms_flags_win_over_its_custom_models() {
    let models = "# shared\ncpu-model: a\n\treported-model Haswell-noTSX\n\tflags +md-clear;-avx2\n\tphys-bits 46\n\ncpu-model: b\n";
    let hosts = [
        with_width(kvm("narrow", "Haswell", ""), 39),
        with_width(kvm("wide", "Haswell", "-avx2"), 46),
    ];
    let with = |text| read(&[("100.conf", text), ("cpu-models.conf", models)]).unwrap();
    assert_eq!(starts(&with("cpu: custom-a"), &hosts), "");
    assert_eq!(
        starts(&with("cpu: custom-a,flags=-md-clear"), &hosts),
        "wide"
    );
    assert_eq!(starts(&with("cpu: custom-b"), &hosts), "narrow wide");
}

#[test]
fn snapshots_are_ignored_and_the_path_names_the_host() {
    let text = "#notes%3A none\nname: db\ncpu: x86-64-v2\nparent: old\n\n[old]\ncpu: x86-64-v4\n";
    let vms = read(&[("/etc/pve/nodes/pve2/qemu-server/7.conf", text)]).unwrap();
    assert_eq!(
        (vms[0].name.as_str(), moves(&vms, &fleet()).as_str()),
        ("7 (db)", "pve2 > pve1 pve10")
    );
}

#[test]
fn a_host_name_that_no_capture_has_does_not_excuse_a_vm_from_a_drain() {
    let vms = read(&[("nodes/pve2.lan/qemu-server/7.conf", "cpu: x86-64-v4")]).unwrap();
    assert!(checked(&vms, &fleet(), &["pve2"]).stranded.unwrap().assumed);
}

#[test]
fn hugepages_need_numa_and_local_resources_pin() {
    let hosts = [with_gib_pages(kvm("a", "EPYC", ""), 4)];
    assert_eq!(
        starts(
            &vm("memory: current=4096\nhugepages: 1024\nnuma: 1\nnuma0: cpus=0,hostnodes=0"),
            &hosts
        ),
        "a"
    );
    assert_eq!(
        refusal(&vm("memory: 1024\nhugepages: 1024"), &hosts, "a"),
        "no: Proxmox refuses hugepages without numa (100.conf, line 2)"
    );
    assert_eq!(pins(&vm("cores: 1\nserial0: socket\nusb0: spice")), [""; 0]);
    assert_eq!(
        pins(&vm(
            "cores: 1\nhostpci0: 01:00,pcie=1\nusb1: host=046d:c52b\namd-sev: type=es"
        ))
        .len(),
        3
    );
}

#[test]
fn what_proxmox_would_misread_is_an_error() {
    for (text, error) in [
        (
            "cpu: custom-a",
            "f, line 1: its CPU type custom-a is not defined",
        ),
        (
            "cores: 2\ncpu: host,flags=aes",
            "f, line 2: \"aes\" is not a flag",
        ),
        ("memory: 4G", "f, line 1: memory is \"4G\""),
        ("just words", "f, line 1: expected `key: value`"),
        ("", "f, line 1: the file is empty"),
        (
            "cpu-model: a\n\treported_model EPYC",
            "f, line 2: \"reported_model\" is not an option",
        ),
        (
            "cpu-model: a\n\n\tflags +aes",
            "f, line 3: expected `cpu-model: NAME`",
        ),
        (
            "cpu-model: a\n\tflags +aes\n\tflags +avx",
            "f, line 3: flags is given twice",
        ),
    ] {
        let found = read(&[("f", text)]).unwrap_err().to_string();
        assert!(found.starts_with(error), "{found}");
    }
}

#[test]
fn a_templates_pattern_is_unanchored_and_limits_only_the_start() {
    let template = |pattern: &str, cpu: &str| {
        let machine = json!({"metadata": {"annotations": {"node.qemu-scheduler/regex": pattern}}, "spec": {"hardware": {"cpuType": cpu}}});
        objects(&[
            json!({"kind": "ProxmoxMachineTemplate", "metadata": {"name": "t"}, "spec": {"template": machine}}),
        ])
    };
    assert_eq!(starts(&template("pve1", ""), &fleet()), "pve1 pve10");
    assert_eq!(
        moves(&template("^(pve1)$", ""), &fleet()),
        "pve1 > pve10 pve2"
    );
    let (invalid, hosts) = (template("(", "x86-64-v4"), fleet());
    let warnings: Vec<_> = checked(&invalid, &hosts, &[])
        .warnings
        .iter()
        .map(ToString::to_string)
        .collect();
    assert!(
        warnings.iter().any(|w| w.contains("is invalid"))
            && warnings.iter().any(|w| w.contains("may choose pve1,")),
        "{warnings:?}"
    );
    let machine = objects(&[
        json!({"kind": "ProxmoxMachine", "metadata": {"name": "m"}, "spec": {"node": "pve2", "hardware": {"cpuType": "host"}}}),
    ]);
    assert!(
        !checked(&machine, &hosts, &["pve2"])
            .stranded
            .unwrap()
            .assumed
    );
}
