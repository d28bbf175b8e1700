//! What the report and `check` say of VMs whose CPU is being changed.

use std::path::Path;

use serde_json::{Value, json};

use super::{assert_says, report_with, text_of};
use crate::support::{FLEET, class, hostcap, kubevirt, list};

const COMMON: &str = "Broadwell-noTSX-IBRS";
const V2_AES: &str = "qemu64,+aes,enforce,+pni,+popcnt,+sse4.1,+sse4.2,+ssse3";

/// Writes an input, and returns its path.
fn save(dir: &Path, name: &str, text: impl ToString) -> String {
    let file = dir.join(name);
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    std::fs::write(&file, text.to_string()).unwrap();
    file.display().to_string()
}

/// A collected Proxmox node. Each VM has the `cpu` of its file, and the one that it runs with.
fn node(dir: &Path, host: &str, cpus: &[(&str, &str)]) -> String {
    let vms = cpus.iter().zip(100..).map(|((defined, running), id)| {
        let definition = format!("cpu: {defined}\nmemory: 2048\nostype: l26\n");
        json!({"platform": "proxmox", "id": id.to_string(), "state": "running", "definition": definition, "runningCpu": running})
    });
    let inventory = json!({
        "apiVersion": "hostcap.io/v1", "kind": "VmInventory", "host": host, "vms": Vec::from_iter(vms),
        "proxmoxCpuModels": "cpu-model: old\n\treported-model Nehalem\n\tflags +aes\n",
    });
    save(dir, "vms.json", inventory)
}

/// Each warning of the first VM, with its remedy.
fn warnings(vms: &str) -> Vec<String> {
    let check = hostcap(["check", vms, "--nodes", FLEET, "-ojson"]).json();
    let all = check["vms"][0]["warnings"].as_array().unwrap().iter();
    all.map(|it| format!("{} {}", it["message"], it["remedy"]))
        .collect()
}

#[track_caller]
fn assert_warns(warnings: &[String], parts: [&str; 2]) {
    let has_all = |it: &String| parts.iter().all(|part| it.contains(part));
    assert!(
        warnings.iter().any(has_all),
        "no {parts:?} in {warnings:#?}"
    );
}

#[test]
fn proxmoxs_types_keep_their_own_names() {
    let dir = tempfile::tempdir().unwrap();
    let custom = ("custom-old", "Nehalem,+aes,enforce");
    let vms = node(
        dir.path(),
        "milan-1",
        &[("x86-64-v2-AES", V2_AES), ("x86-64-v3", V2_AES), custom],
    );
    let page = report_with(dir.path(), &format!("--vms {vms}"));
    let rows = [
        "x86-64-v2-AES 1 of 1",
        "custom-old 1 of 1",
        "x86-64-v3 0 of 1",
        "101 milan-1 x86-64-v2-AES",
    ];
    assert_says(&page, "rollout", &rows);
    let of_level = warnings(&vms);
    assert_warns(
        &of_level,
        ["with x86-64-v2-AES the guest is below", "baseline"],
    );
    assert_warns(
        &of_level,
        ["x86-64-v2-AES, which is based on qemu64", "family 15"],
    );
    let of_custom = warnings(&node(dir.path(), "milan-1", &[custom]));
    assert_warns(
        &of_custom,
        ["with custom-old the guest is below", "baseline"],
    );
}

#[test]
fn a_file_alone_does_not_show_the_running_cpu() {
    let dir = tempfile::tempdir().unwrap();
    let file = save(
        dir.path(),
        "nodes/milan-1/qemu-server/100.conf",
        "cpu: x86-64-v3\nmemory: 2048\n",
    );
    let page = report_with(dir.path(), &format!("--vms {file}"));
    assert_says(
        &page,
        "rollout",
        &["x86-64-v3 0 of 1", "Running CPU not seen: 1 VM"],
    );
}

#[test]
fn a_vm_that_would_stay_down_is_not_told_to_restart() {
    let dir = tempfile::tempdir().unwrap();
    // No host runs the first, and only other hosts than the VM's own run the second.
    for model in ["GraniteRapids", "Icelake-Server-noTSX"] {
        let vms = node(dir.path(), "broadwell-1", &[(model, V2_AES)]);
        let page = report_with(dir.path(), &format!("--vms {vms}"));
        assert_says(&page, "summary", &["1 VM must not be powered off"]);
        assert_says(&page, "rollout", &["Do not restart: 1 VM"]);
        assert!(
            !page.contains("qm shutdown") && !page.contains("ower each off"),
            "{model}"
        );
        assert_warns(&warnings(&vms), ["restart pending", "keep it running"]);
    }
}

#[test]
fn a_model_that_awaits_its_restart_is_not_changed_again() {
    let dir = tempfile::tempdir().unwrap();
    let vms = node(dir.path(), "broadwell-1", &[(COMMON, V2_AES)]);
    assert_warns(
        &warnings(&vms),
        ["with x86-64-v2-AES the guest is below", "qm shutdown"],
    );

    let vms = node(dir.path(), "sapphirerapids-1", &[(COMMON, "host")]);
    let page = report_with(dir.path(), &format!("--vms {vms} --drain sapphirerapids-1"));
    for section in ["summary", "hosts", "plan"] {
        let text = text_of(&page, section);
        assert!(
            text.contains("qm shutdown") && !text.contains("hostcap baseline"),
            "{text}"
        );
    }
}

/// A VM that runs with its host's CPU, and is now defined with `model`.
fn awaiting(dir: &Path, host: &str, model: &str) -> String {
    let domain = |model| json!({"domain": {"cpu": {"model": model}, "memory": {"guest": "1Gi"}, "devices": {"autoattachPodInterface": false}}});
    let running = kubevirt::instance(&kubevirt::vm("web", None, domain("host-model")), host);
    let vms = list([kubevirt::vm("web", None, domain(model)), running]);
    format!("--vms {}", save(dir, "vms.json", vms))
}

fn said(command: String) -> String {
    Vec::from_iter(hostcap(command.split(' ')).stdout.split_whitespace()).join(" ")
}

#[test]
fn every_command_gives_the_restart_where_that_mends_the_cpu() {
    let dir = tempfile::tempdir().unwrap();
    let vms = awaiting(dir.path(), "icelake-1", "Skylake-Server-noTSX-IBRS");
    let to = |host| {
        said(format!(
            "can-migrate --nodes {FLEET} {vms} icelake-1 {host}"
        ))
    };
    let diff = said(format!("diff {FLEET} --lose gfni {vms}"));
    assert!(diff.contains("1 VM can no longer migrate"), "{diff}");
    for text in [to("skylake-1"), diff] {
        assert!(
            text.contains("`virtctl restart`, as its definition no longer has that obstacle")
                && !text.contains("set domain.cpu"),
            "{text}"
        );
    }
    // The new model is no help on this host.
    assert!(to("broadwell-1").contains("set domain.cpu"));
}

#[test]
fn a_restart_that_changes_the_vendor_says_so() {
    let dir = tempfile::tempdir().unwrap();
    let vms = awaiting(dir.path(), "milan-1", "Skylake-Server-noTSX-IBRS");
    for command in ["check --name web", "can-migrate milan-1 rome-1"] {
        let text = said(format!("{command} --nodes {FLEET} {vms}"));
        assert!(
            text.contains("which takes it from AMD to Intel hosts")
                && !text.contains("set domain.cpu"),
            "{text}"
        );
    }
    let page = report_with(dir.path(), &vms);
    assert_says(&page, "rollout", &["To restart on another vendor"]);
    assert_says(&page, "summary", &["takes 1 VM to another vendor"]);

    let text = said(format!("explain {FLEET} --remove milan-2,genoa-1 {vms}"));
    assert!(
        text.starts_with("The fleet without genoa-1, milan-2: 1 VM can no longer migrate.")
            && text.contains("even on the best of the others, the host lacks")
            && !text.contains("a host that could take it is gone"),
        "{text}"
    );
}

#[test]
fn a_label_alone_rolls_no_class_out() {
    let dir = tempfile::tempdir().unwrap();
    let class_of = |model| {
        let class = class("fleet", json!({"cpu": {"type": "Model", "model": model}}));
        save(dir.path(), "class.json", class)
    };
    let rollout = |vm: &Value, flags: &str| {
        let vms = list([vm.clone(), kubevirt::instance(vm, "icelake-1")]);
        let vms = save(dir.path(), "vms.json", vms);
        text_of(
            &report_with(dir.path(), &format!("--vms {vms} {flags}")),
            "rollout",
        )
    };
    let labelled = kubevirt::vm(
        "web",
        Some("fleet"),
        json!({"domain": {"memory": {"guest": "1Gi"}}}),
    );
    let (file, class) = (save(dir.path(), "vm.json", &labelled), class_of(COMMON));
    let rendered = hostcap(["render", &file, "--class", &class, "--nodes", FLEET]).exits(0);
    let rendered: Value = serde_saphyr::from_str(&rendered.stdout).unwrap();
    let is_only_labelled =
        |text: String| text.contains("class fleet 0 of 1") && text.contains("Only labelled: 1 VM");
    let with_class = format!("--class {class}");
    for flags in ["", &with_class] {
        assert!(is_only_labelled(rollout(&labelled, flags)), "{flags}");
        assert!(
            rollout(&rendered, flags).contains("class fleet 1 of 1"),
            "{flags}"
        );
    }
    class_of("Skylake-Server-IBRS");
    assert!(is_only_labelled(rollout(&rendered, &with_class)));
}
