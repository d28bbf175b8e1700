//! What is on a host without being a plain running VM. No command may call that host drainable.

use serde_json::{Value, json};

use crate::support::instances::{instance, launcher};
use crate::support::{FLEET, Run, hostcap, list};

pub(super) fn run(objects: &[Value], line: &str) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, list(objects.iter().cloned()).to_string()).unwrap();
    let line = line.replace("FILE", file.path().to_str().unwrap());
    hostcap(line.split(' ').chain(["--nodes", FLEET]))
}

fn pod_of(instance: &Value) -> Value {
    let mut pod = launcher(instance);
    (pod["kind"], pod["metadata"]["namespace"]) = (json!("Pod"), json!("default"));
    pod
}

#[track_caller]
fn assert_in_doubt(objects: &[Value], why: &str) {
    for line in ["drain milan-1 --vms FILE", "check FILE --drain milan-1"] {
        let text = run(objects, line).exits(1).stdout;
        assert!(text.contains(why), "{line}: {text}");
    }
}

fn inventory(host: &str, domains: &[&str]) -> Value {
    let vms = domains.iter().map(|name| {
        let xml = format!(
            "<domain type='kvm'><name>{name}</name><cpu><model>EPYC</model></cpu></domain>"
        );
        json!({"platform": "libvirt", "id": name, "state": "running", "liveDefinition": xml, "hasSnapshots": false})
    });
    json!({"apiVersion": "hostcap.io/v1", "kind": "VmInventory", "host": host, "vms": Vec::from_iter(vms)})
}

#[test]
fn a_launcher_pod_without_its_instance() {
    let other = instance("other", "rome-1", "aes");
    run(std::slice::from_ref(&other), "drain milan-1 --vms FILE").exits(0);
    let stray = pod_of(&instance("db", "milan-1", "aes"));
    assert_in_doubt(&[other, stray], "its instance was not given");
}

#[test]
fn a_migration_that_has_not_ended() {
    let mut arriving = instance("db", "milan-2", "aes");
    arriving["status"]["migrationState"] = json!({"targetNode": "milan-1"});
    assert_in_doubt(std::slice::from_ref(&arriving), "migrating to milan-1");
    arriving["status"]["migrationState"]["failed"] = json!(true);
    run(&[arriving], "drain milan-1 --vms FILE").exits(0);
}

#[test]
fn a_host_whose_vms_were_not_collected() {
    let other = inventory("milan-2", &["web"]);
    assert_in_doubt(std::slice::from_ref(&other), "but not those of milan-1");
    run(
        &[other, inventory("milan-1", &[])],
        "drain milan-1 --vms FILE",
    )
    .exits(0);
}

#[test]
fn a_domain_whose_name_another_host_uses() {
    let twins = [
        inventory("milan-1", &["web"]),
        inventory("milan-2", &["web"]),
    ];
    assert_in_doubt(&twins, "a domain of the same name");
}

#[test]
fn a_vm_that_is_said_to_run_needs_its_instance() {
    let other = instance("other", "rome-1", "aes");
    let mut vm =
        json!({"kind": "VirtualMachine", "metadata": {"name": "db"}, "spec": {"template": {}}});
    run(&[other.clone(), vm.clone()], "drain milan-1 --vms FILE").exits(0);
    vm["status"] = json!({"printableStatus": "Running"});
    run(&[other, vm], "drain milan-1 --vms FILE").exits(1);
}

#[test]
fn choosing_vms_does_not_hide_that_another_is_stranded() {
    let vms = [
        instance("db", "sapphirerapids-1", "amx-tile"),
        instance("web", "rome-1", "aes"),
    ];
    let text = run(&vms, "check FILE --name web --drain sapphirerapids-1")
        .exits(1)
        .stdout;
    assert!(text.contains("1 VM outside your choice"), "{text}");
    run(&vms, "check FILE --name web").exits(0);
}

#[test]
fn can_migrate_follows_pod_rules_and_the_vms_own_host() {
    let mut vm = instance("db", "milan-1", "aes");
    let term = json!({"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "kubernetes.io/hostname"});
    vm["spec"]["affinity"] =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    let rival = json!({"kind": "Pod", "metadata": {"name": "p", "namespace": "default", "labels": {"app": "db"}},
        "spec": {"nodeName": "milan-2"}});
    let objects = [vm.clone(), rival];
    run(&objects, "can-migrate --vm FILE milan-1 milan-2").exits(1);
    run(&objects, "can-migrate --vm FILE milan-1 genoa-1").exits(0);
    run(
        &objects[..1],
        "can-migrate --vm FILE milan-1 milan-2 --strict",
    )
    .exits(1);

    vm["spec"]["domain"]["cpu"]["model"] = json!("host-model");
    vm["status"]["nodeName"] = json!("genoa-1");
    run(&[vm], "can-migrate --vm FILE milan-1 milan-2").exits(1);
}
