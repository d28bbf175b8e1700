use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::analysis::tests::fleet::{as_node, with_clock};
use crate::analysis::tests::set;
use crate::baseline::tests::{kvm, silicon};
use crate::cpu::HostModel;
use crate::k8s::Quantity;

fn vm(mut spec: Value) -> Vec<Vm> {
    // The default bridge would keep it from migrating.
    spec["domain"]["devices"]["autoattachPodInterface"] = false.into();
    objects(&[
        json!({"kind": "VirtualMachine", "metadata": {"name": "vm"}, "spec": {"template": {"spec": spec}}}),
    ])
}

fn instance(node: &str, spec: Value) -> Value {
    json!({"kind": "VirtualMachineInstance", "metadata": {"name": "vm", "namespace": "n"}, "spec": spec, "status": {"nodeName": node}})
}

/// A Node whose host model is `model`, and that knows the models before it.
fn node(name: &str, model: &str, changes: &str) -> Host {
    let mut host = kvm(name, model, changes);
    let require = set(&changes.replace('+', ""));
    let host_model = HostModel {
        name: model.to_owned(),
        require,
        ..HostModel::default()
    };
    Arc::make_mut(host.guest.as_mut().unwrap()).host_model = Some(host_model);
    as_node(&host, &[]).into_host()
}

#[test]
fn labels_decide_on_nodes_even_where_the_cpu_would_do() {
    let hosts = [node("a", "Haswell", ""), silicon("capture", "Haswell", "")];
    let generic = vm(json!({"domain": {"cpu": {"model": "qemu64"}}}));
    assert_eq!(
        refusal(&generic, &hosts, "a"),
        "no: the node does not match cpu-model.node.kubevirt.io/qemu64=true"
    );
    assert_eq!(
        starts(
            &vm(json!({"domain": {"cpu": {"model": "IvyBridge"}}})),
            &hosts
        ),
        "a capture"
    );
}

#[test]
fn selectors_taints_and_cordons_place_a_vm() {
    let mut nodes = ["cordoned", "elsewhere", "fit", "tainted"].map(|name| {
        as_node(
            &kvm(name, "Haswell", ""),
            &[("zone", if name == "elsewhere" { "b" } else { "a" })],
        )
    });
    nodes[0].cordoned = true;
    nodes[3].taints =
        serde_json::from_value(json!([{"key": "gpu", "effect": "NoSchedule"}])).unwrap();
    let mut hosts = nodes.map(crate::k8s::node::Node::into_host).to_vec();
    hosts.push(kvm("capture", "Haswell", ""));
    let in_zone = vm(json!({"nodeSelector": {"zone": "a"}}));
    assert_eq!(starts(&in_zone, &hosts), "fit");
    assert_eq!(
        refusal(&in_zone, &hosts, "capture"),
        "unknown: a capture cannot show whether the node matches zone=a"
    );
    assert_eq!(
        starts(
            &vm(json!({"nodeSelector": {"zone": "a"}, "tolerations": [{"operator": "Exists"}]})),
            &hosts
        ),
        "cordoned fit tainted"
    );
    // A cordon keeps a VM from starting there, but not from being there.
    assert_eq!(
        checked(&in_zone, &hosts, &["cordoned", "fit"])
            .stranded
            .unwrap()
            .on,
        ["cordoned", "fit"]
    );
}

#[test]
fn devices_and_hugepages_come_from_allocatable() {
    let with = |name, gpus: &str| {
        let mut node = as_node(&kvm(name, "EPYC", ""), &[]);
        let amounts = [("nvidia.com/a100", gpus), ("hugepages-1Gi", "8Gi")];
        node.allocatable = amounts
            .map(|(name, amount)| (name, amount.parse::<Quantity>().unwrap()))
            .into_iter()
            .collect();
        node.into_host()
    };
    let hosts = [with("one", "1"), with("two", "2")];
    let gpu = json!({"deviceName": "nvidia.com/a100"});
    assert_eq!(
        starts(
            &vm(json!({"domain": {"devices": {"gpus": [gpu, gpu]}}})),
            &hosts
        ),
        "two"
    );
    let backed =
        |size| vm(json!({"domain": {"memory": {"guest": size, "hugepages": {"pageSize": "1Gi"}}}}));
    assert_eq!(
        (
            starts(&backed("8Gi"), &hosts).as_str(),
            starts(&backed("9Gi"), &hosts).as_str()
        ),
        ("one two", "")
    );
}

#[test]
fn kubevirts_reasons_against_migration_are_named() {
    for (spec, reason) in [
        (
            json!({"domain": {"devices": {"hostDevices": [{"deviceName": "a/b"}]}}}),
            "HostDeviceNotLiveMigratable",
        ),
        (
            json!({"domain": {"launchSecurity": {"snp": {}}}}),
            "SEVNotLiveMigratable",
        ),
        (
            json!({"domain": {"launchSecurity": {"tdx": {}}}}),
            "TDXNotLiveMigratable",
        ),
        (
            json!({"architecture": "s390x", "domain": {"launchSecurity": {}}}),
            "SecureExecutionNotLiveMigratable",
        ),
        (
            json!({"domain": {"features": {"hypervPassthrough": {"enabled": true}}}}),
            "HypervPassthroughNotLiveMigratable",
        ),
        (
            json!({"domain": {"features": {"hyperv": {"reenlightenment": {}}}}}),
            "NoTSCFrequencyNotLiveMigratable",
        ),
    ] {
        let vms = objects(&[instance("a", spec)]);
        assert!(
            matches!(pins(&vms)[..], [only] if only.starts_with(reason)),
            "{reason}: {:?}",
            pins(&vms)
        );
    }
    let mut reported = instance("a", json!({}));
    reported["status"]["conditions"] =
        json!([{"type": "LiveMigratable", "status": "False", "reason": "DisksNotLiveMigratable"}]);
    let (vms, hosts) = (
        objects(&[reported]),
        [node("a", "EPYC", ""), node("b", "EPYC", "")],
    );
    assert!(
        checked(&vms, &hosts, &["a"]).stranded.is_some()
            && checked(&vms, &hosts, &["b"]).stranded.is_none()
    );
}

#[test]
fn host_model_cannot_leave_a_node_without_a_host_model() {
    let hosts = ["a", "b"].map(|name| as_node(&kvm(name, "EPYC", ""), &[]).into_host());
    let vms = objects(&[instance("a", json!({}))]);
    let blocked = checked(&vms, &hosts, &[]).blocked.unwrap();
    assert!(
        blocked[0].verdict.blockers[0]
            .message
            .starts_with("CPUModeLiveMigratable")
    );
}

#[test]
fn the_clusters_lowest_frequency_can_keep_a_vm_from_its_only_nodes() {
    let at = |name, model, hz| {
        as_node(&with_clock(kvm(name, model, "+invtsc"), hz, false), &[]).into_host()
    };
    let windows = vm(
        json!({"domain": {"cpu": {"model": "Skylake-Server"}, "features": {"hyperv": {"reenlightenment": {}}}}}),
    );
    let hosts = [
        at("a", "Skylake-Server", 2_400_000_000),
        at("b", "Skylake-Server", 2_400_002_000),
        at("slow", "Nehalem", 2_000_000_000),
    ];
    assert_eq!(moves(&windows, &hosts[..2]), "a b > a b");
    assert!(
        refusal(&windows, &hosts, "a")
            .ends_with("KubeVirt takes the cluster's lowest TSC frequency, that of slow")
    );
    let unmeasured = [node("a", "Skylake-Server", "")];
    let checked = checked(&windows, &unmeasured, &[]);
    assert!(
        checked.starts_on.contains("a")
            && checked.not_migratable[0]
                .message
                .starts_with("NoTSCFrequency")
    );
}

fn moved_to_new() -> Vec<Vm> {
    let selector = json!({"cpu-model-migration.node.kubevirt.io/Haswell": "true", "cpu-feature.node.kubevirt.io/ss": "true"});
    let metadata = json!({"name": "virt-launcher-vm", "namespace": "n", "annotations": {"kubevirt.io/domain": "vm"}});
    objects(&[
        instance("new", json!({})),
        json!({"kind": "Pod", "metadata": metadata, "spec": {"nodeName": "new", "nodeSelector": selector}}),
    ])
}

#[test]
fn a_vm_that_has_moved_is_judged_by_the_cpu_in_its_pod() {
    let hosts = [
        node("new", "Skylake-Server", "+ss"),
        node("old", "Haswell", "+ss"),
    ];
    assert_eq!(
        moves(&objects(&[instance("new", json!({}))]), &hosts),
        "new > "
    );
    assert_eq!(moves(&moved_to_new(), &hosts), "new > old");
}

#[test]
fn a_label_that_disappears_shows_the_vms_that_select_it() {
    let before = [
        node("new", "Skylake-Server", "+ss"),
        node("old", "Haswell", "+ss"),
    ];
    let after = [
        node("new", "Skylake-Server", ""),
        node("old", "Haswell", ""),
    ];
    let vms = moved_to_new();
    let [harmed] = &Fleet::new(&before).harmed_vms(&Fleet::new(&after), [&vms, &vms], None)[..]
    else {
        panic!("one VM")
    };
    assert_eq!(
        (
            harmed.broken,
            &Vec::from_iter(harmed.no_longer_moves_to.iter()),
            &harmed.reasons[0].features
        ),
        (true, &vec!["old"], &set("ss"))
    );
    assert_eq!(
        Fleet::new(&before).harmed_vms(&Fleet::new(&before), [&vms, &vms], None),
        []
    );
}

#[test]
fn a_vm_and_its_instance_are_one_vm_that_starts_as_defined_and_moves_as_it_runs() {
    let cpu = |model| json!({"domain": {"cpu": {"model": model}}});
    let with = |next| {
        let vm = json!({"kind": "VirtualMachine", "metadata": {"name": "vm", "namespace": "n"}, "spec": {"template": {"spec": cpu(next)}}});
        objects(&[vm, instance("a", cpu("EPYC")), json!({"kind": "Service"})])
    };
    let hosts = [
        node("a", "EPYC", ""),
        node("b", "EPYC", ""),
        node("c", "EPYC-Rome", ""),
    ];
    let (same, changed) = (with("EPYC"), with("EPYC-Rome"));
    assert_eq!((same.len(), same[0].restart_pending), (1, false));
    assert_eq!((changed.len(), changed[0].restart_pending), (1, true));
    assert_eq!(starts(&changed, &hosts), "c");
    assert_eq!(moves(&changed, &hosts), "a > b c");
}

#[test]
fn a_vm_whose_definition_is_elsewhere_gets_no_yes() {
    let vms = objects(&[
        json!({"kind": "VirtualMachine", "metadata": {"name": "vm"}, "spec": {"instancetype": {"name": "u1"}, "template": {}}}),
    ]);
    assert!(
        refusal(&vms, &[node("a", "EPYC", "")], "a")
            .starts_with("unknown: its instancetype u1 is missing")
    );
}

#[test]
fn no_drain_strands_an_instance_that_has_ended() {
    let hosts = [node("a", "EPYC", "")];
    for (phase, is_stranded) in [("Running", true), ("Succeeded", false), ("Failed", false)] {
        let mut instance = instance("a", json!({}));
        instance["status"]["phase"] = json!(phase);
        let vms = objects(&[instance]);
        let stranded = checked(&vms, &hosts, &["a"]).stranded;
        assert_eq!(stranded.is_some(), is_stranded, "{phase}");
    }
}
