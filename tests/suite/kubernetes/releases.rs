//! Where KubeVirt's releases, OpenShift and Harvester differ, and what is printed for each.

use serde_json::json;

use super::{World, mounts, node, quota};

#[test]
fn dedicated_cpus_select_the_label_of_the_release() {
    let world = World::new().spec(json!({"domain": {"cpu": {"dedicatedCpuPlacement": true}}}));
    let world = world.labelled("b", json!({"cpumanager": "true"}));
    world.drains("no", "kubevirt.io/cpumanager");
    world.clone().release("v1.7.4").drains("yes", "");
    world.drains_with("--stack harvester-1.8", "yes", "");
    world.without("KubeVirt").drains("unknown", "from 1.8 on");
}

#[test]
fn nodes_need_no_machine_types_before_1_5_1() {
    let none = json!({"machine-type.node.kubevirt.io/q35": null});
    let world = World::new().labelled("a", none.clone()).labelled("b", none);
    let world = world.edit(
        "web",
        json!({"status": {"machine": {"type": "pc-q35-rhel9.4.0"}}}),
    );
    world.clone().release("v1.5.0").drains("yes", "");
    world.release("v1.5.1").drains("unknown", "machine type");
}

#[test]
fn virtiofs_pins_a_vm_on_1_4() {
    let world = World::new()
        .spec(json!({"domain": {"devices": {"filesystems": [{"name": "share"}]}}}))
        .stopped();
    let pins = |version| {
        world.clone().release(version).checked("")["notMigratable"]
            .to_string()
            .contains("VirtIOFS")
    };
    assert_eq!(["v1.4.1", "v1.5.0"].map(pins), [true, false]);
}

#[test]
fn the_pods_size_follows_the_release() {
    let fits = |version: &str, bytes: u64| {
        let world = World::new()
            .spec(json!({"volumes": [{"name": "d", "containerDisk": {}}]}))
            .stopped();
        let world = world
            .release(version)
            .offering("b", json!({"memory": bytes.to_string()}));
        world.checked("")["startsOn"] == json!(["a", "b"])
    };
    // Before 1.9 the gate ImageVolume is off, so a container disk has a container of 1M.
    for (version, overhead, helpers) in [
        ("v1.4.0", 242, 36),
        ("v1.4.1", 247, 36),
        ("v1.5.3", 252, 36),
        ("v1.8.0", 268, 36),
        ("v1.9.0", 268, 35),
    ] {
        let bytes = ((8192 + overhead) << 20) + helpers * 1_000_000;
        assert_eq!(
            [fits(version, bytes), fits(version, bytes - 1)],
            [true, false],
            "{version}"
        );
    }
}

fn with_amd_node(world: World) -> World {
    let vendor = json!({"cpu-vendor.node.kubevirt.io/Intel": null, "cpu-vendor.node.kubevirt.io/AMD": "true"});
    world.with(node("c")).labelled("c", vendor)
}

#[test]
fn the_scheduler_may_cross_vendors_where_the_target_pod_selects_none() {
    let warns = |version| {
        with_amd_node(World::new())
            .release(version)
            .checked("")
            .to_string()
            .contains("the scheduler may choose c")
    };
    assert_eq!(
        ["v1.6.3", "v1.6.4", "v1.7.0", "v1.7.1"].map(warns),
        [true, false, true, false]
    );
}

#[test]
fn a_migration_names_no_target_where_the_release_cannot() {
    let script = |world: &World, flags: &str| {
        world.run(format!("drain a --nodes FILE -o kubevirt {flags}").trim())
    };
    assert!(
        script(&World::new().release("v1.6.0"), "")
            .exits(0)
            .stdout
            .contains("addedNodeSelector")
    );
    let old = World::new().release("v1.5.3");
    for run in [
        script(&old, ""),
        script(&World::new(), "--any-target"),
        script(&World::new(), "--stack openshift-4.19"),
    ] {
        let text = run.exits(0).stdout;
        assert!(
            text.contains("vmiName: web") && !text.contains("addedNodeSelector"),
            "{text}"
        );
        assert!(text.contains("The scheduler chooses"), "{text}");
    }
    old.drains("yes", "KubeVirt 1.5 cannot name its target");
    old.drains_with("--strict --assume cluster", "unknown", "");

    let astray = script(&with_amd_node(old), "").exits(1).stdout;
    assert!(
        astray.contains("may choose c") && !astray.contains("vmiName"),
        "{astray}"
    );
}

#[test]
fn diff_judges_the_vms_under_the_new_release() {
    let reserving = json!({"spec": {
        "volumes": mounts(&["lun"]),
        "domain": {"devices": {"disks": [{"name": "lun", "lun": {"reservation": true}}]}},
    }});
    let helper = json!({"devices.kubevirt.io/kvm": "9", "devices.kubevirt.io/tun": "9", "devices.kubevirt.io/vhost-net": "9", "devices.kubevirt.io/pr-helper": "9"});
    let world = World::new()
        .with_vm("peer", "b")
        .without("Pod")
        .release("v1.8.4");
    let world = world
        .edit("web", reserving.clone())
        .edit("peer", reserving)
        .offering("a", helper.clone())
        .offering("b", helper);
    assert_eq!(
        world.run("diff FILE --stack openshift-4.22 -o json").json()["vms"],
        json!([])
    );
    assert_eq!(
        world.run("diff FILE --stack openshift-4.23 -o json").json()["vms"][1]["noLongerMovesTo"],
        json!(["b"])
    );

    let older = world.run("diff FILE --stack kubevirt-1.4").exits(0).stdout;
    assert!(older.contains("already newer a, b"), "{older}");

    // The upgrade itself writes the newer label.
    let pinned = World::new()
        .release("v1.7.4")
        .spec(json!({"domain": {"cpu": {"dedicatedCpuPlacement": true}}}));
    let pinned = pinned.labelled("b", json!({"cpumanager": "true"}));
    pinned.run("diff FILE --stack kubevirt-1.8").exits(0);
    let tight = World::new()
        .release("v1.5.3")
        .stopped()
        .offering("b", json!({"memory": "8480Mi"}));
    assert_eq!(
        tight
            .run("diff FILE --stack harvester-1.7 -o json")
            .exits(1)
            .json()["vms"][0]["noLongerStartsOn"],
        json!(["b"])
    );
}

#[test]
fn an_upgrade_from_an_unknown_release_is_unknown() {
    for world in [
        World::new().without("KubeVirt"),
        World::new().release("v0.0.0"),
    ] {
        let said = world.run("diff FILE --stack kubevirt-1.6").exits(1).stdout;
        assert!(said.contains("nothing shows its present release"), "{said}");
        assert!(said.contains("kubectl get kubevirt"), "{said}");
        world.run("diff FILE --stack qemu-9.1").exits(0);
    }
}

fn harvester() -> World {
    World::new().edit(
        "kubevirt",
        json!({"metadata": {"namespace": "harvester-system"}}),
    )
}

#[test]
fn harvesters_own_ways_to_stop_a_vm_are_warned_of() {
    let strategy = |name: &str| {
        World::new().labelled(
            "web",
            json!({"harvesterhci.io/maintain-mode-strategy": name}),
        )
    };
    let warns =
        |world: World, words: &str| world.run("check FILE --drain a").stdout.contains(words);
    assert!(warns(
        strategy("ShutdownAndRestartAfterEnable"),
        "maintenance mode"
    ));
    assert!(!warns(strategy("Migrate"), "maintenance mode"));
    let selecting = World::new().spec(json!({"nodeSelector": {"kubernetes.io/arch": "amd64"}}));
    assert!(!warns(selecting.clone(), "upgrade"));
    assert!(warns(
        selecting.labelled("a", json!({"harvesterhci.io/managed": "true"})),
        "upgrade of Harvester"
    ));
}

#[test]
fn harvester_raises_its_quota_and_overcommits_a_manifest() {
    let full = |world: World| {
        let rancher = json!({"resourcequota.management.cattle.io/default-resource-quota": "true"});
        world
            .with(quota(
                json!({"limits.cpu": "2"}),
                json!({"limits.cpu": "2"}),
            ))
            .labelled("team", rancher)
    };
    full(harvester()).drains("yes", "");
    full(World::new()).drains("no", "limits.cpu");

    let large = |world: World| {
        world
            .spec(json!({"domain": {"resources": {"limits": {"cpu": "32", "memory": "90Gi"}}}}))
            .stopped()
    };
    assert_eq!(large(harvester()).checked("")["canStart"], "yes");
    assert_eq!(large(World::new()).checked("")["canStart"], "no");
}

#[test]
fn the_default_model_is_set_where_it_stays() {
    let patch = |world: World| {
        world
            .stopped()
            .run("baseline FILE --vms FILE -o kubevirt-config")
            .exits(0)
            .stdout
    };
    let hyperconverged = json!({"metadata": {"namespace": "hco", "labels": {"app.kubernetes.io/managed-by": "hco-operator"}}});
    let text = patch(World::new().edit("kubevirt", hyperconverged));
    assert!(
        text.contains(
            "patch hyperconvergeds.v1beta1.hco.kubevirt.io kubevirt-hyperconverged -n hco "
        ),
        "{text}"
    );
    assert!(text.contains("spec:\n  defaultCPUModel: Nehalem"), "{text}");
    assert!(patch(harvester()).contains("patch kubevirt kubevirt -n harvester-system "));
    let by_nodes = World::new().labelled("a", json!({"node.openshift.io/os_id": "rhcos"}));
    assert!(
        by_nodes
            .run("baseline FILE -o kubevirt-config")
            .stdout
            .contains("-n openshift-cnv ")
    );
}
