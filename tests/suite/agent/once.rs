use super::*;

pub(super) fn labels_this_machine(cluster: &Installed) {
    cluster.create_node("here", json!({}));
    cluster.live_agent("here").with(&["--once"]).run().exits(0);
    let report = hostcap(["probe", "-o", "json"]).exits(0).json();
    let written = labels(cluster, "here");
    assert!(written.keys().any(|key| key.starts_with("hostcap.io/")));
    for (key, value) in &written {
        assert_eq!(report["labels"][key], *value, "{key}");
    }
    for feature in crate::support::names(&report["guest"]["features"]) {
        assert!(written.contains_key(&format!("cpu-feature.node.kubevirt.io/{feature}")));
    }
    let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    assert_eq!(annotations(cluster, "here")[BOOT_ID], boot_id.trim());
}

pub(super) fn writes_once_and_removes_only_its_own(cluster: &Installed) {
    const SSE2: &str = "cpu-feature.node.kubevirt.io/sse2";
    const AES: &str = "cpu-feature.node.kubevirt.io/aes";
    let theirs = json!({"zone": "east", SSE2: "true", AES: "false", "cpu-feature.node.kubevirt.io/fake": "true"});
    let mut capture = Capture::of_icelake(cluster);
    capture.edit(|report| report["cpuManager"] = "present".into());
    cluster.create_node("a", theirs.clone());
    let agent = cluster.agent("a", &capture.path).with(&["--once"]);

    let preview = agent.clone().with(&["--dry-run"]).run().exits(0);
    assert!(preview.stdout.contains(&format!("+ {AVX2}=true")));
    assert_eq!(writes(cluster, "a"), 0);

    assert!(agent.run().exits(0).stderr.contains(AES));
    let first = labels(cluster, "a");
    for key in [
        AVX512F,
        "hostcap.io/kvm",
        "kubevirt.io/ksm-enabled",
        "kubevirt.io/cpumanager",
    ] {
        assert_eq!(first[key], "true", "{key}");
    }
    assert_eq!(first[AES], "false");
    assert!(!first.contains_key(SCHEDULABLE));
    assert_eq!(agent.run().exits(0).stdout, "a: no label to change\n");
    assert_eq!(writes(cluster, "a"), 1);

    set_labels(cluster, "a", json!({AVX2: "false", "hostcap.io/kvm": null}));
    agent.run().exits(0);
    assert_eq!(labels(cluster, "a"), first);

    capture.reboot_without("avx512f");
    let pass = agent.clone().with(&["-o", "json"]).run().exits(0).json();
    let removal = json!({"label": AVX512F, "from": "true", "to": null});
    assert!(pass["changes"].as_array().unwrap().contains(&removal));
    assert!(!labels(cluster, "a").contains_key(AVX512F));
    assert_eq!(annotations(cluster, "a")[BOOT_ID], "boot-2");

    cluster
        .hostcap(["agent", "--node-name=a", "--cleanup"])
        .exits(0);
    assert_eq!(json!(labels(cluster, "a")), theirs);
    assert_eq!(annotations(cluster, "a"), BTreeMap::new());
}

pub(super) fn refuses_a_missing_node(cluster: &Installed) {
    for name in ["mistyped", "../namespaces/default", ""] {
        let agent = [
            "agent",
            "--node-name",
            name,
            "--from=fixtures/fleet/rome-1.json",
        ];
        cluster.hostcap(agent).fails_with("there is no Node named");
    }
    let cleanup = cluster.hostcap(["agent", "--node-name=mistyped", "--cleanup"]);
    cleanup.fails_with("there is no Node named \"mistyped\"");
    assert!(cluster.get(NODES, "mistyped").is_null());
}

pub(super) fn survives_partial_probes_and_invalid_labels(cluster: &Installed) {
    let mut capture = Capture::of_icelake(cluster);
    capture.edit(|report| {
        let machines = report["machineTypes"].as_array_mut().unwrap();
        machines.push(json!({"name": "not a label"}));
    });
    cluster.create_node("b", json!({}));
    let agent = cluster.agent("b", &capture.path).with(&["--once"]);
    let warnings = agent.run().exits(0).stderr;
    assert!(warnings.contains("skipped a label") && warnings.contains("not a label"));
    let complete = labels(cluster, "b");
    assert_eq!(complete[AVX512F], "true");

    capture.reboot_without("avx512f");
    capture.edit(|report| report["notes"] = json!([{"kind": "failed", "message": "no MSRs"}]));
    assert!(agent.run().exits(0).stderr.contains("the probe is partial"));
    replace_file(&capture.path, "{");
    agent.run().exits(2);
    assert_eq!(labels(cluster, "b"), complete);
    assert_eq!(annotations(cluster, "b")[BOOT_ID], "boot-1");
}

pub(super) fn leaves_kubevirts_labels_to_virt_handler(cluster: &Installed) {
    let capture = Capture::of_icelake(cluster);
    cluster.add_node("handled", json!({SCHEDULABLE: "false"}), &capture.path);
    let written = labels(cluster, "handled");
    assert_eq!(written["hostcap.io/kvm"], "true");
    assert!(
        written
            .keys()
            .all(|key| key == SCHEDULABLE || key.starts_with("hostcap.io/"))
    );

    // virt-handler comes second. It finds our labels right, so it claims none of them.
    cluster.add_node("late", json!({}), &capture.path);
    set_labels(cluster, "late", json!({SCHEDULABLE: "true", AVX2: null}));
    let handlers = labels(cluster, "late");
    cluster
        .agent("late", &capture.path)
        .with(&["--once"])
        .run()
        .exits(0);
    assert_eq!(labels(cluster, "late"), handlers);
    cluster
        .hostcap(["agent", "--node-name=late", "--cleanup"])
        .exits(0);
    let left = labels(cluster, "late");
    assert!(left.contains_key(AVX512F) && !left.contains_key("hostcap.io/kvm"));
}
