//! What moves with a VM's pod: attachment pods, state claims, reservations, volumes and networks.

use serde_json::{Value, json};

use super::{World, claim, local_to, mounts, object, quota};
use crate::support::instances::pod;

fn with_all(world: World, objects: impl IntoIterator<Item = Value>) -> World {
    objects.into_iter().fold(world, World::with)
}

fn hotplugged() -> World {
    let volumes = json!([{"name": "data", "dataVolume": {"name": "data", "hotpluggable": true}}]);
    let metadata = json!({"labels": {"kubevirt.io": "hotplug-disk"}, "ownerReferences": [{"kind": "Pod", "name": "virt-launcher-web"}]});
    let world = with_all(
        World::new().spec(json!({"volumes": volumes})),
        claim("data", "ReadWriteMany", json!({})),
    );
    world
        .with(object("Pod", "hp", pod("hp", "a", "2M")))
        .edit("hp", json!({"metadata": metadata}))
}

#[test]
fn hotplugged_volumes_need_a_second_pod_on_a_node_that_has_its_own_name() {
    hotplugged()
        .offering("b", json!({"pods": "1"}))
        .drains("no", "two pod slots");
    hotplugged()
        .labelled("b", json!({"kubernetes.io/hostname": "b.example"}))
        .drains("no", "its own name");
    hotplugged()
        .with(quota(json!({"pods": "3"}), json!({"pods": "2"})))
        .drains("no", "too little of pods");
}

#[test]
fn an_attachment_pod_leaves_with_its_vm() {
    let tight = hotplugged()
        .offering("a", json!({"pods": "2"}))
        .offering("b", json!({"pods": "2"}));
    let plan = tight.run("drain --all --nodes FILE -o json").exits(0);
    assert!(!plan.stdout.contains("without a VM go"), "{}", plan.stdout);
}

fn with_state(mode: &str) -> World {
    let world = World::new().spec(json!({"domain": {"devices": {"tpm": {"persistent": true}}}}));
    with_all(world, claim("state", mode, local_to("a")))
        .labelled("state", json!({"persistent-state-for": "web"}))
}

fn storage_class(rest: Value) -> Value {
    let default = json!({"metadata": {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}});
    let mut class = object("StorageClass", "local", default);
    super::merge(&mut class, rest);
    class
}

#[test]
fn a_state_claim_binds_every_start_and_a_move_only_if_it_is_shared() {
    with_state("ReadWriteMany").drains("no", "node affinity");
    let own = with_state("ReadWriteOnce").with(storage_class(json!({})));
    own.drains("yes", "");
    assert_eq!(own.stopped().checked("")["startsOn"], json!(["a"]));

    let efi = json!({"domain": {"firmware": {"bootloader": {"efi": {"persistent": true, "secureBoot": false}}}}});
    let older = with_all(
        World::new().spec(efi),
        claim("persistent-state-for-web", "ReadWriteOnce", local_to("a")),
    );
    assert_eq!(older.stopped().checked("")["startsOn"], json!(["a"]));
}

#[test]
fn a_new_state_claim_needs_a_class_and_room_in_the_quota() {
    let own = with_state("ReadWriteOnce");
    own.drains("unknown", "StorageClass");
    own.drains_with("--assume storage", "yes", "");
    let topology =
        json!({"matchLabelExpressions": [{"key": "kubernetes.io/hostname", "values": ["a"]}]});
    own.clone()
        .with(storage_class(json!({"allowedTopologies": [topology]})))
        .drains("no", "node affinity");
    let own = own.with(storage_class(json!({})));
    for entry in [
        "persistentvolumeclaims",
        "local.storageclass.storage.k8s.io/requests.storage",
    ] {
        own.clone()
            .with(quota(json!({entry: "1"}), json!({entry: "1"})))
            .drains("no", entry);
    }
    let large =
        json!({"spec": {"limits": [{"type": "PersistentVolumeClaim", "min": {"storage": "1Gi"}}]}});
    own.with(object("LimitRange", "claims", large))
        .drains("unknown", "may refuse the new claim");
}

#[test]
fn vms_that_reserve_one_lun_keep_apart_and_move_only_from_1_9() {
    let reserving = json!({"spec": {
        "volumes": mounts(&["lun"]),
        "domain": {"devices": {"disks": [{"name": "lun", "lun": {"reservation": true}}]}},
    }});
    let world = World::new()
        .with_vm("peer", "b")
        .without("Pod")
        .edit("web", reserving.clone());
    let world = with_all(world, claim("lun", "ReadWriteMany", json!({})));
    let helper = json!({"devices.kubevirt.io/kvm": "9", "devices.kubevirt.io/tun": "9", "devices.kubevirt.io/vhost-net": "9", "devices.kubevirt.io/pr-helper": "9"});
    let world = world.offering("a", helper.clone()).offering("b", helper);
    world.drains("yes", "");
    world
        .clone()
        .edit("peer", reserving)
        .drains("no", "pr.kubevirt.io/uid-lun");
    let manifest = world.release("v1.8.4").stopped().checked("");
    assert!(
        manifest["notMigratable"]
            .to_string()
            .contains("PersistentReservation"),
        "{manifest}"
    );
}

#[test]
fn a_node_attaches_only_so_many_volumes_of_a_driver() {
    let limited = |count: u32| {
        let drivers =
            json!({"spec": {"drivers": [{"name": "csi", "allocatable": {"count": count}}]}});
        let claims = ["one", "two", "logs", "db"]
            .map(|it| claim(it, "ReadWriteMany", json!({"csi": {"driver": "csi"}})));
        let world = World::new().spec(json!({"volumes": mounts(&["one", "two"])}));
        with_all(world, claims.concat()).with(object("CSINode", "b", drivers))
    };
    limited(2).drains("yes", "");
    assert_eq!(limited(1).checked("")["startsOn"], json!(["a"]));
    let busy = |count| {
        let others = ["x", "y"].map(|it| object("Pod", it, pod(it, "b", "1Gi")));
        let logs = json!({"spec": {"volumes": mounts(&["logs"])}});
        let world = with_all(limited(count), others)
            .edit("x", logs.clone())
            .edit("y", logs);
        world
            .with_vm("vm", "b")
            .edit("vm", json!({"spec": {"volumes": mounts(&["db"])}}))
    };
    busy(4).drains("yes", "");
    let full = busy(3).run("check FILE --drain a");
    assert!(full.exits(1).stdout.contains("csi can attach"));
}

#[test]
fn a_network_that_is_not_among_the_definitions_is_named_whatever_is_assumed() {
    let networks = json!({"networks": [{"name": "default", "pod": {}}, {"name": "lan", "multus": {"networkName": "vlan-20"}}]});
    let world = World::new().spec(networks).with(object(
        "NetworkAttachmentDefinition",
        "vlan-30",
        json!({}),
    ));
    world.drains("unknown", "vlan-20");
    world.drains_with("--assume networks", "yes", "no pod can be made without it");
}

#[test]
fn a_vm_that_reports_a_missing_claim_does_not_start() {
    let world = World::new()
        .spec(json!({"volumes": mounts(&["root"])}))
        .stopped();
    assert_eq!(world.checked("")["canStart"], "yes");
    let waiting = world.edit(
        "web",
        json!({"status": {"printableStatus": "ErrorPvcNotFound"}}),
    );
    assert_eq!(waiting.checked("")["canStart"], "no");
}

#[test]
fn a_migration_waits_for_a_backup() {
    World::new()
        .spec(json!({"utilityVolumes": [{"name": "backup"}]}))
        .drains("unknown", "backup");
    let backup = |completed: bool| {
        let status = json!({"changedBlockTracking": {"backupStatus": {"backupName": "b", "completed": completed}}});
        World::new().edit("web", json!({"status": status}))
    };
    backup(false).drains("unknown", "backup");
    backup(true).drains("yes", "");
}
