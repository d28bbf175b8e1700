//! What keeps an instance from migrating, and what an eviction then does.

use super::*;
use crate::platform::ObjectKind;
use crate::vm::{Answer, EvictionEffect, Topic};

/// KubeVirt's reasons against a migration.
fn reasons(objects: &[Value]) -> String {
    let vm = read(objects);
    let pins = vm.live_demands().migration_blockers.iter();
    Vec::from_iter(pins.filter_map(|pin| pin.message.split(':').next())).join(" ")
}

fn bound(binding: Value) -> Value {
    json!({"domain": {"devices": {"interfaces": [with(json!({"name": "default"}), binding)]}}})
}

#[test]
fn only_some_bindings_of_the_pod_network_migrate() {
    let blocked = "InterfaceNotLiveMigratable";
    let bare = object("VirtualMachine", "vm", json!({"template": {}}));
    assert_eq!(reasons(std::slice::from_ref(&bare)), blocked);
    assert_eq!(
        reasons(&[
            bare.clone(),
            config(json!({"network": {"defaultNetworkInterface": "masquerade"}}))
        ]),
        ""
    );
    let allowed =
        json!({"annotations": {"kubevirt.io/allow-pod-bridge-network-live-migration": ""}});
    assert_eq!(
        reasons(&[with(
            bare,
            json!({"spec": {"template": {"metadata": allowed}}})
        )]),
        ""
    );
    assert_eq!(reasons(&[vm(bound(json!({"passtBinding": {}})))]), "");
    let secondary = json!({"networks": [{"name": "default", "multus": {"networkName": "lan"}}]});
    assert_eq!(
        reasons(&[vm(with(bound(json!({"bridge": {}})), secondary))]),
        ""
    );
    let plugged = vm(bound(json!({"binding": {"name": "p"}})));
    let plugin = |plugin: Value| config(json!({"network": {"binding": {"p": plugin}}}));
    assert_eq!(reasons(&[plugged.clone(), plugin(json!({}))]), blocked);
    assert_eq!(
        reasons(&[plugged.clone(), plugin(json!({"migration": {}}))]),
        ""
    );
    assert_eq!(
        read(&[plugged]).demands.migration_remarks.answer,
        Answer::Unknown
    );
}

#[test]
fn a_disk_migrates_if_anything_shows_that_it_is_shared() {
    let blocked = "DisksNotLiveMigratable";
    let disk = json!({"volumes": [{"name": "root", "dataVolume": {"name": "disk"}}]});
    for (mode, expected) in [("ReadWriteOnce", blocked), ("ReadWriteMany", "")] {
        let modes = json!({"accessModes": [mode]});
        assert_eq!(
            reasons(&[
                vm(disk.clone()),
                object("PersistentVolumeClaim", "disk", modes.clone())
            ]),
            expected
        );
        let templates = json!([{"metadata": {"name": "disk"}, "spec": {"storage": modes}}]);
        assert_eq!(
            reasons(&[with(
                vm(disk.clone()),
                json!({"spec": {"dataVolumeTemplates": templates}})
            )]),
            expected
        );
        let status = json!({"status": {"volumeStatus": [{"name": "root", "persistentVolumeClaimInfo": modes}]}});
        let running = with(instance("a", disk.clone()), status);
        assert_eq!(reasons(std::slice::from_ref(&running)), expected);
        assert_eq!(
            reasons(&[with(
                running,
                json!({"status": {"migratedVolumes": [{"volumeName": "root"}]}})
            )]),
            ""
        );
    }
    let host_disk =
        |shared: bool| vm(json!({"volumes": [{"name": "root", "hostDisk": {"shared": shared}}]}));
    assert_eq!(
        [false, true].map(|shared| reasons(&[host_disk(shared)])),
        [blocked, ""]
    );
    let mut all = definitions(&[vm(disk)]);
    let doubt = |all: &Definitions| {
        let verdict = all.context.vm(&all.vms[0]).demands.unshown.on_move(&[]);
        verdict.undecided[0].with_remedy()
    };
    assert_has(&doubt(&all), "ReadWriteMany");
    all.context.deny(ObjectKind::Claim);
    assert_has(&doubt(&all), "grant get and list on persistentvolumeclaims");
}

#[test]
fn one_mediated_gpu_migrates_under_its_gate() {
    let permitted = json!({"permittedHostDevices": {"mediatedDevices": [{"resourceName": "a/vgpu"}], "pciHostDevices": [{"resourceName": "a/gpu"}]}});
    let migrates = |names: &[&str], enabled: &[&str]| {
        let gpus = Vec::from_iter(names.iter().map(|name| json!({"deviceName": name})));
        reasons(&[
            vm(json!({"domain": {"devices": {"gpus": gpus}}})),
            config(with(permitted.clone(), gates(enabled))),
        ])
        .is_empty()
    };
    assert!(migrates(&["a/vgpu"], &["VGPULiveMigration"]));
    assert!(!migrates(&["a/vgpu"], &[]));
    assert!(!migrates(&["a/gpu"], &["VGPULiveMigration"]));
    assert!(!migrates(&["a/vgpu", "a/vgpu"], &["VGPULiveMigration"]));
}

#[test]
fn kubevirts_own_yes_wins() {
    let running = instance("a", bound(json!({"bridge": {}})));
    let condition =
        json!({"status": {"conditions": [{"type": "LiveMigratable", "status": "True"}]}});
    assert_eq!(
        reasons(std::slice::from_ref(&running)),
        "InterfaceNotLiveMigratable"
    );
    assert_eq!(reasons(&[with(running, condition)]), "");
}

#[test]
fn an_eviction_migrates_shuts_down_or_hangs() {
    use EvictionEffect::{External, Hangs, ShutsDown};
    let hosts = [node("a", "EPYC", &[]), node("b", "EPYC", &[])];
    let effect = |objects: &[Value], drain: &[&str]| {
        check(&read(objects), &hosts, drain)
            .eviction
            .map(|evicted| evicted.effect)
    };
    // For a VM that can move, one that is not migratable, and one with no target.
    for (strategy, expected) in [
        ("None", [Some(ShutsDown); 3]),
        ("LiveMigrate", [None, Some(Hangs), Some(Hangs)]),
        (
            "LiveMigrateIfPossible",
            [None, Some(ShutsDown), Some(Hangs)],
        ),
        ("External", [Some(External); 3]),
    ] {
        let own = json!({"evictionStrategy": strategy});
        let free = [instance("a", own.clone())];
        let pinned = [instance(
            "a",
            with(own.clone(), bound(json!({"bridge": {}}))),
        )];
        assert_eq!(
            [
                effect(&free, &["a"]),
                effect(&pinned, &["a"]),
                effect(&free, &["a", "b"])
            ],
            expected,
            "{strategy}"
        );
        assert_eq!(effect(&pinned, &["b"]), None);
        assert_eq!(
            effect(&[instance("a", json!({})), config(own)], &["a"]),
            expected[0]
        );
    }
    assert_eq!(effect(&[instance("a", json!({}))], &["a"]), Some(ShutsDown));
    assert_eq!(
        effect(
            &[with(
                vm(json!({})),
                json!({"spec": {"runStrategy": "Halted"}})
            )],
            &["a"]
        ),
        None
    );
}

fn moved() -> Value {
    with(
        instance("a", json!({})),
        json!({"status": {"migrationState": {"completed": true}}}),
    )
}

fn launcher(feature: &str) -> Value {
    let selector = json!({"cpu-model-migration.node.kubevirt.io/EPYC": "true", format!("cpu-feature.node.kubevirt.io/{feature}"): "true"});
    let pod = object(
        "Pod",
        "launcher",
        json!({"nodeName": "a", "nodeSelector": selector}),
    );
    with(
        pod,
        json!({"metadata": {"annotations": {"kubevirt.io/domain": "vm"}}}),
    )
}

#[test]
fn a_moved_host_model_instance_needs_its_pod() {
    let hosts = [node("a", "EPYC", &[]), node("b", "EPYC", &[])];
    let can_move = |objects: &[Value]| check(&read(objects), &hosts, &[]).can_move;
    assert_eq!(can_move(&[moved()]), Some(Answer::Unknown));
    assert_eq!(can_move(&[moved(), launcher("avx")]), Some(Answer::Yes));
    assert_eq!(
        can_move(&[with(
            moved(),
            json!({"spec": {"domain": {"cpu": {"model": "EPYC"}}}})
        )]),
        Some(Answer::Yes)
    );
}

#[test]
fn a_selector_that_its_own_node_lacks_is_named_as_stale() {
    let vm = read(&[moved(), launcher("clzero")]);
    let why = |own: &str| {
        let hosts = [
            as_node(&capture("a", "EPYC", own), &[]).into_host(),
            node("b", "EPYC", &[]),
        ];
        summary(&check(&vm, &hosts, &["a"]).stranded.unwrap().refused[0].verdict)
    };
    assert_has(
        &why(""),
        "stale selector, which its own node does not match either: cpu-feature.node.kubevirt.io/clzero",
    );
    assert!(!why("+clzero").contains("stale"));
}

#[test]
fn a_required_feature_blinds_the_scheduler_to_the_host_model() {
    let hosts = [
        node("new", "Skylake-Server", &[]),
        node("old", "Haswell", &[]),
    ];
    let warns = |own: Value| {
        let vm = read(&[instance("new", own)]);
        let checked = check(&vm, &hosts, &[]);
        assert_eq!(checked.can_move, Some(Answer::No));
        checked
            .warnings
            .iter()
            .any(|warning| warning.topic == Topic::Scheduler)
    };
    assert!(warns(
        json!({"domain": {"cpu": {"features": [{"name": "avx"}]}}})
    ));
    assert!(warns(
        json!({"domain": {"cpu": {"model": "host-passthrough"}}})
    ));
}

#[test]
fn an_unfinished_migration_narrows_the_targets_and_never_widens_them() {
    let hosts = [("a", "ssd"), ("b", "ssd"), ("c", "ssd"), ("d", "hdd")]
        .map(|(name, disk)| node(name, "EPYC", &[("disk", disk)]));
    let targets = |added: Value, phase: &str| {
        let migration = object(
            "VirtualMachineInstanceMigration",
            "m",
            json!({"vmiName": "vm", "addedNodeSelector": added}),
        );
        let vm = read(&[
            instance("a", json!({"nodeSelector": {"disk": "ssd"}})),
            with(migration, json!({"status": {"phase": phase}})),
        ]);
        Vec::from_iter(check(&vm, &hosts, &[]).moves[0].to.iter()).join(" ")
    };
    assert_eq!(
        targets(json!({"kubernetes.io/hostname": "c"}), "Pending"),
        "c"
    );
    assert_eq!(
        targets(json!({"kubernetes.io/hostname": "c"}), "Succeeded"),
        "b c"
    );
    assert_eq!(targets(json!({"disk": "hdd"}), "Pending"), "b c");
}

#[test]
fn arm64_nodes_take_each_others_guests_with_their_cpus_unchecked() {
    let arm = |name: &str| {
        crate::k8s::node::Node::new(
            name,
            [
                ("kubernetes.io/arch", "arm64"),
                ("kubevirt.io/schedulable", "true"),
            ]
            .into_iter()
            .collect(),
        )
        .into_host()
    };
    let hosts = [
        arm("a"),
        arm("b"),
        node("x86", "EPYC", &[("kubevirt.io/schedulable", "true")]),
    ];
    let vm = read(&[instance("a", json!({"architecture": "arm64"}))]);
    let checked = check(&vm, &hosts, &[]);
    assert_eq!(
        (checked.can_move, messages(&checked.warnings)),
        (Some(Answer::Yes), String::new())
    );
    assert_has(&messages(&checked.not_checked), "the very same CPU");
}
