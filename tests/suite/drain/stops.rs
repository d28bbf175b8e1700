//! VMs that a plan must not stop, since they might not start again as they were.

use serde_json::{Value, json};

use super::doubts::run;

/// The causes that keep the VM on `milan-1` from both kinds of downtime, or nothing if it may have both.
fn refusal(objects: &[Value]) -> String {
    let [restart, shutdown] = ["--restart-stuck", "--shut-down-stuck"].map(|flag| {
        run(
            objects,
            &format!("drain milan-1 --vms FILE --assume storage -o json {flag}"),
        )
        .json()
    });
    assert_eq!(restart["ok"], shutdown["ok"], "{restart:#}{shutdown:#}");
    let blocked = shutdown["blocked"].as_array().unwrap().iter();
    String::from_iter(blocked.map(|it| it["message"].to_string()))
}

/// A VirtualMachine, its instance that cannot migrate, and its claim.
fn kubevirt_vm() -> [Value; 3] {
    let spec = json!({
        "domain": {"cpu": {"model": "EPYC"}, "memory": {"guest": "1Gi"}, "devices": {"autoattachPodInterface": false}},
        "volumes": [{"name": "root", "persistentVolumeClaim": {"claimName": "root"}}],
    });
    let metadata = json!({"name": "db", "namespace": "shop"});
    let pinned = json!([{"type": "LiveMigratable", "status": "False", "reason": "NotMigratable"}]);
    [
        json!({"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine", "metadata": metadata,
            "spec": {"runStrategy": "Always", "template": {"spec": spec}}}),
        json!({"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance", "metadata": metadata, "spec": spec,
            "status": {"phase": "Running", "nodeName": "milan-1", "conditions": pinned}}),
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "root", "namespace": "shop"},
            "spec": {"accessModes": ["ReadWriteMany"]}}),
    ]
}

#[test]
fn a_kubevirt_vm_that_would_not_come_back() {
    let after = |edit: fn(&mut [Value; 3])| {
        let mut objects = kubevirt_vm();
        edit(&mut objects);
        refusal(&objects)
    };
    const NOW: &str = "2026-01-01T00:00:00Z";
    assert_eq!(after(|_| {}), "");
    for (cause, words) in [
        (
            after(|it| it[0]["metadata"]["deletionTimestamp"] = json!(NOW)),
            "VirtualMachine is being deleted",
        ),
        (
            after(|it| it[2]["metadata"]["deletionTimestamp"] = json!(NOW)),
            "claim is being deleted",
        ),
        (
            after(|it| {
                it[0]["status"] =
                    json!({"conditions": [{"type": "ManualRecoveryRequired", "status": "True"}]})
            }),
            "refuses its next start",
        ),
        (
            after(|it| {
                it[0]["spec"]["template"]["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"] =
                    json!("gone")
            }),
            "needs a claim",
        ),
    ] {
        assert!(cause.contains(words), "no {words:?} in {cause:?}");
    }
}

#[test]
fn a_domain_that_would_start_without_a_disk() {
    let xml = |devices: &str| {
        format!(
            "<domain type='kvm'><name>db</name><cpu><model>EPYC</model></cpu>\
            <features><hyperv mode='passthrough'/></features><devices>{devices}</devices></domain>"
        )
    };
    let disk = |source, target| format!("<disk><source {source}/><target dev='{target}'/></disk>");
    let lacks_disk = |devices: &str, live: &str| {
        let vm = json!({"platform": "libvirt", "id": "db", "state": "running", "hasSnapshots": false,
            "definition": xml(devices), "liveDefinition": xml(live)});
        refusal(&[
            json!({"apiVersion": "hostcap.io/v1", "kind": "VmInventory", "host": "milan-1", "vms": [vm]}),
        ])
        .contains("stored definition lacks")
    };
    let served_by = |it| format!("<disk><source name='x'><host name='{it}'/></source></disk>");
    let (image, volume) = ("protocol='rbd' name='a/b'", "pool='p' volume='b'");
    for (stored, live, is_lacking) in [
        (disk(image, "vdb"), disk(image, "vdb"), false),
        (disk(image, "sda"), disk(image, "vdb"), false),
        (disk(volume, "vdb"), disk(image, "vdb"), false),
        (String::new(), disk(image, "vdb"), true),
        (disk(volume, "vdb"), disk("file='/p/c'", "vdb"), true),
        (served_by("a"), served_by("b"), true),
        (disk("file='/a'", "vdb"), disk("file='/b'", "vdb"), true),
        (
            disk(volume, "vdb"),
            disk("pool='p' volume='c'", "vdb"),
            true,
        ),
    ] {
        assert_eq!(lacks_disk(&stored, &live), is_lacking, "{stored} {live}");
    }
}
