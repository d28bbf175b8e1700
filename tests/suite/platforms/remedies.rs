//! A remedy must work on the definition that it is given for, and a slip must not pass as fine.

use super::*;

fn check_text(file: &str, text: &str, like: &str) -> Run {
    let folder = Folder::with(&[(file, text)]).with_hosts(&pair(like, json!({})));
    folder.run(&format!("check {file} --nodes hosts --summary -o json"))
}

fn remedy(file: &str, text: &str, like: &str) -> String {
    let problem = check_text(file, text, like).exits(1).json()["problems"][0].take();
    problem["remedy"].as_str().unwrap().to_owned()
}

fn kubevirt(more: &str, spec: &str) -> String {
    let migratable = "{annotations: {kubevirt.io/allow-pod-bridge-network-live-migration: ''}}";
    format!(
        "kind: VirtualMachine\nmetadata: {{name: a{more}}}\nspec: {{template: {{metadata: {migratable}, spec: {spec}}}}}\n"
    )
}

#[test]
fn a_remedy_covers_the_whole_cause() {
    let granite = "<cpu><model>GraniteRapids</model></cpu>";
    let both = remedy("a.xml", &domain(granite), "sapphirerapids-1");
    assert!(
        both.contains("amx-fp16") && both.contains("pbrsb-no"),
        "{both}"
    );
    let elements = both.split('`').nth(1).unwrap();
    let mended = domain(&granite.replace("</cpu>", &format!("{elements}</cpu>")));
    check_text("a.xml", &mended, "sapphirerapids-1").exits(0);

    let by_label = kubevirt("", "{domain: {cpu: {model: GraniteRapids}}}");
    assert!(remedy("a.yaml", &by_label, "sapphirerapids-1").starts_with("set domain.cpu as"));
    let own = domain("<cpu><model>Westmere</model><feature policy='require' name='sha-ni'/></cpu>");
    assert!(remedy("a.xml", &own, "skylake-1").ends_with("any other setting that asks for sha-ni"));
    let by_arguments = "cpu: kvm64\nargs: -cpu SapphireRapids,enforce\n";
    assert!(remedy("100.conf", by_arguments, "skylake-1").contains("after you remove `-cpu`"));
}

#[test]
fn a_field_that_kubevirt_lacks_is_unknown_unless_a_cluster_has_stored_it() {
    for (spec, path) in [
        ("{nodeselector: {zone: a}}", "nodeselector"),
        (
            "{domain: {cpu: {Model: GraniteRapids}}}",
            "domain.cpu.Model",
        ),
        ("{domain: {nodeSelector: {zone: a}}}", "domain.nodeSelector"),
        (
            "{domain: {devices: {warpDrives: []}}}",
            "domain.devices.warpDrives",
        ),
    ] {
        let written = check_text("a.yaml", &kubevirt("", spec), "icelake-1").exits(1);
        assert_eq!(written.json()["summary"]["cannotStart"], 0);
        let stored = check_text("a.yaml", &kubevirt(", uid: u", spec), "icelake-1").exits(0);
        assert!(stored.json()["notChecked"].to_string().contains(path));
    }
}

#[test]
fn nova_starts_only_where_all_of_its_models_run() {
    let both = "[libvirt]\ncpu_mode = custom\ncpu_models = Westmere, EPYC-Milan\n";
    let summary = check_text("nova.conf", both, "icelake-1").exits(1).json()["summary"].take();
    assert_eq!(summary["cannotStart"], 2);
    check_text("nova.conf", both, "milan-1").exits(0);
}

#[test]
fn values_that_the_platform_would_refuse_are_named() {
    let config =
        |model| format!("kind: KubeVirt\nspec: {{configuration: {{cpuModel: {model}}}}}\n---\n");
    let two = config("EPYC") + &config("Nehalem") + &kubevirt("", "{}");
    let policy = kubevirt(
        "",
        "{domain: {cpu: {features: [{name: aes, policy: Require}]}}}",
    );
    let cores = kubevirt("", "{domain: {cpu: {cores: two}}}");
    for (file, text, cause) in [
        ("100.conf", "cpu: host,guest-phys-bits=99\n", "not 32 to 64"),
        ("100.conf", "cpu: host,hidden=7\n", "not 0 or 1"),
        (
            "100.conf",
            "cpu: host,hv-vendor-id=a-b\n",
            "not 1 to 12 letters",
        ),
        (
            "a.yaml",
            &two,
            "an earlier KubeVirt object has another configuration",
        ),
        (
            "a.yaml",
            &policy,
            "policy: Require is not one of require, force",
        ),
        (
            "a.yaml",
            &cores,
            "cpu.cores: the value must be a whole number",
        ),
    ] {
        check_text(file, text, "icelake-1").fails_with(cause);
    }
}

#[test]
fn every_reader_of_vms_refuses_a_misspelt_kind_and_two_configurations() {
    let vm = |kind: &str, name: &str| {
        let head = format!("apiVersion: kubevirt.io/v1\nkind: {kind}\nmetadata: {{name: {name}}}");
        format!("{head}\nspec: {{template: {{spec: {{}}}}}}\n---\n")
    };
    let config =
        |model| format!("kind: KubeVirt\nspec: {{configuration: {{cpuModel: {model}}}}}\n---\n");
    let class = "kind: VirtualMachineClass\nmetadata: {name: c}\nspec: {cpu: {type: Host}}\n";
    let slip = |kind| (vm(kind, "b"), "did you mean VirtualMachine?");
    for (more, cause) in [
        slip("VirtualMachin"),
        slip("virtualmachine"),
        slip("VirtualMachines"),
        slip("VirtaulMachine"),
        (vm("VMINVENTORY", "b"), "did you mean VmInventory?"),
        (vm("VmInventory.", "b"), "did you mean VmInventory?"),
        (vm("FailedReed", "b"), "did you mean FailedRead?"),
        (vm("template", "b"), "did you mean Template?"),
        (config("EPYC") + &config("Nehalem"), "another configuration"),
    ] {
        let vms = vm("VirtualMachine", "a") + &more;
        let folder = Folder::with(&[("vms.yaml", &vms), ("class.yaml", class)])
            .with_hosts(&pair("icelake-1", json!({})));
        for command in [
            "check vms.yaml --nodes hosts",
            "adopt vms.yaml --class class.yaml --nodes hosts",
            "render vms.yaml --class class.yaml --nodes hosts",
            "baseline hosts --vms vms.yaml",
        ] {
            folder.run(command).fails_with(cause);
        }
    }
}

#[test]
fn a_kind_that_only_resembles_a_vms_is_passed_over() {
    let snapshot = "---\nkind: VirtualMachineSnapshot\nmetadata: {name: s}\n";
    let vm = kubevirt("", "{domain: {memory: {guest: 1Gi}}}");
    let run = check_text("a.yaml", &(vm + snapshot), "icelake-1");
    assert_eq!(run.exits(0).json()["summary"]["vms"], 1);
}

#[test]
fn a_remedy_names_the_setting_that_would_override_any_other() {
    let by_arguments = "cpu: kvm64\nargs: -cpu Skylake-Server,enforce\n";
    let flags = remedy("100.conf", by_arguments, "icelake-1");
    assert_eq!(flags, "append `,-hle,-rtm` to `-cpu` in its QEMU arguments");
    let mended = by_arguments.replace("enforce", "enforce,-hle,-rtm");
    check_text("100.conf", &mended, "icelake-1").exits(0);

    let evmcs = "{domain: {cpu: {model: EPYC}, features: {hyperv: {evmcs: {}}}}}";
    let setting = remedy("a.yaml", &kubevirt("", evmcs), "milan-1");
    assert!(
        setting.starts_with("set domain.features.hyperv.evmcs.enabled to false"),
        "{setting}"
    );
    let mended = evmcs.replace("{}", "{enabled: false}");
    check_text("a.yaml", &kubevirt("", &mended), "milan-1").exits(0);
}
