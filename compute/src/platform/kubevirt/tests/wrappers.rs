//! Pools, replica sets, templates and Deckhouse's VMs.

use super::*;
use crate::vm::{Eviction, Kind};

fn with_model(model: &str) -> Value {
    json!({"template": {"spec": spec(json!({"domain": {"cpu": {"model": model}}}))}})
}

#[test]
fn pools_and_replica_sets_are_judged_by_their_templates() {
    let pool = object(
        "VirtualMachinePool",
        "web",
        json!({"virtualMachineTemplate": {"spec": with_model("EPYC")}}),
    );
    let set = object(
        "VirtualMachineInstanceReplicaSet",
        "web",
        with_model("EPYC"),
    );
    for (wrapper, kind, member) in [
        (pool, Kind::VirtualMachinePool, "web-0"),
        (set, Kind::VirtualMachineInstanceReplicaSet, "webx7k2p"),
    ] {
        let alone = read(std::slice::from_ref(&wrapper));
        assert_eq!(
            (&*alone.name, alone.kind, alone.stopped),
            ("n/web", kind, false)
        );
        assert_eq!(alone.demands.guest.cpu.model.as_deref(), Some("EPYC"));
        // Where its members are given, a drain counts those.
        let member = with(
            instance("a", json!({})),
            json!({"metadata": {"name": member}}),
        );
        assert!(definitions(&[wrapper, member]).into_workloads().unwrap()[0].stopped);
    }
}

#[test]
fn a_templates_parameters_take_their_defaults() {
    let template = |parameters: Value| {
        let cpu = json!({"domain": {"cpu": {"model": "${MODEL}", "cores": "${{CORES}}"}}});
        let inner = with(vm(cpu), json!({"metadata": {"name": "${NAME}"}}));
        json!({"kind": "Template", "metadata": {"name": "t"}, "objects": [{"kind": "Secret"}, inner], "parameters": parameters})
    };
    let model = json!({"name": "MODEL", "value": "EPYC"});
    let vm = read(&[template(
        json!([model, {"name": "CORES", "value": "4"}, {"name": "NAME"}]),
    )]);
    assert_eq!(
        (&*vm.name, vm.kind, vm.stopped),
        ("t", Kind::Template, true)
    );
    assert_eq!(
        (vm.demands.guest.cpu.model.as_deref(), vm.demands.vcpus),
        (Some("EPYC"), Some(4))
    );
    assert!(vm.demands.remarks.is_yes());
    assert_eq!(
        summary(&read(&[template(json!([model]))]).demands.remarks),
        "unknown: its template gives no value for CORES"
    );
}

fn deckhouse_vm(changes: Value) -> Value {
    let spec = json!({"virtualMachineClassName": "c", "cpu": {"cores": 4, "coreFraction": "50%"}, "memory": {"size": "1Gi"}});
    with(
        object("VirtualMachine", "vm", with(spec, changes)),
        json!({"apiVersion": "virtualization.deckhouse.io/v1alpha2"}),
    )
}

#[test]
fn a_deckhouse_vm_takes_its_cpu_and_its_nodes_from_its_class() {
    let hosts = [
        node("amd", "EPYC", &[("zone", "a")]),
        node("intel", "Haswell", &[("zone", "b")]),
        node("old", "Nehalem", &[("zone", "b")]),
    ];
    let on = |class: Value| {
        starts(
            &[
                deckhouse_vm(json!({})),
                object("VirtualMachineClass", "c", class),
            ],
            &hosts,
        )
    };
    assert_eq!(
        on(json!({"cpu": {"type": "Model", "model": "EPYC"}})),
        "amd"
    );
    // The base model is one that KubeVirt labels no node with, and it has AMD's svm.
    assert_eq!(
        on(json!({"cpu": {"type": "Features", "features": ["avx2"]}})),
        "amd intel"
    );
    let zone = json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": ["b"]}]});
    assert_eq!(
        on(json!({"cpu": {"type": "Host"}, "nodeSelector": zone})),
        "intel old"
    );
    assert_eq!(on(json!({"cpu": {"type": "Discovery"}})), "");
    assert_eq!(
        summary(&read(&[deckhouse_vm(json!({}))]).demands.remarks),
        "unknown: its class c is missing"
    );
}

#[test]
fn a_deckhouse_vm_migrates_and_windows_fixes_its_tsc() {
    let class = object("VirtualMachineClass", "c", json!({"cpu": {"type": "Host"}}));
    let running = with(
        deckhouse_vm(json!({"osType": "Windows"})),
        json!({"status": {"phase": "Running", "nodeName": "a"}}),
    );
    let vm = read(&[running.clone(), class.clone()]);
    assert_eq!(
        (vm.host.as_deref(), vm.eviction),
        (Some("a"), Eviction::Migrate)
    );
    assert!(vm.demands.guest.takes_lowest_tsc && vm.demands.can_migrate());
    assert_eq!(vm.demands.requests.get(&crate::vm::Resource::Cpu), 2005);
    let internal = json!({"apiVersion": "internal.virtualization.deckhouse.io/v1", "kind": "InternalVirtualizationVirtualMachineInstance"});
    let joined = read(&[running, class, with(instance("b", json!({})), internal)]);
    assert_eq!(
        (joined.host.as_deref(), joined.eviction),
        (Some("b"), Eviction::Migrate)
    );
}
