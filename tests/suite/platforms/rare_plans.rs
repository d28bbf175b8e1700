//! Drain plans and their printed lines, in the cases that few fleets have.

use serde_json::{Value, json};

use super::proxmox_nodes::Nodes;
use super::{Folder, assert_verdict, check, domain, host, merge, pair};
use crate::support::{Run, labels_of, list};

const ZONE: &str = "topology.kubernetes.io/zone";
const HOSTNAME: &str = "kubernetes.io/hostname";

fn patched(mut object: Value, patch: Value) -> Value {
    merge(&mut object, patch);
    object
}

/// An Ice Lake with 32 GiB.
fn node(name: &str, zone: &str) -> Value {
    let own = json!({HOSTNAME: name, ZONE: zone, "kubernetes.io/arch": "amd64", "kubevirt.io/schedulable": "true"});
    let labels = patched(labels_of("icelake-1"), own);
    json!({
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {
            "allocatable": {"cpu": "8", "memory": "32Gi", "pods": "110"},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    })
}

fn instance(name: &str, node: &str, spec: Value) -> Value {
    let domain = json!({"cpu": {"model": "Westmere"}, "memory": {"guest": "4Gi"}, "devices": {"autoattachPodInterface": false}});
    json!({
        "kind": "VirtualMachineInstance",
        "metadata": {"name": name, "namespace": "shop"},
        "spec": patched(json!({"evictionStrategy": "LiveMigrate", "domain": domain}), spec),
        "status": {"phase": "Running", "nodeName": node},
    })
}

fn web_pod(node: &str) -> Value {
    json!({
        "kind": "Pod",
        "metadata": {"name": format!("web-{node}"), "namespace": "shop", "labels": {"app": "web"}},
        "spec": {"nodeName": node, "containers": [{"name": "web"}]},
        "status": {"phase": "Running"},
    })
}

struct Cluster(Folder);

impl Cluster {
    fn of(nodes: &[Value], objects: &[Value]) -> Self {
        let folder = Folder::with(&[]);
        folder.write("nodes.json", list(nodes.to_vec()));
        folder.write("vms.json", list(objects.to_vec()));
        Self(folder)
    }

    fn drain(&self, arguments: &str) -> Run {
        self.0.run(&format!(
            "drain {arguments} --vms vms.json --nodes nodes.json"
        ))
    }
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    parts.iter().fold(text, |rest, part| {
        let Some((_, rest)) = rest.split_once(part) else {
            panic!("no {part:?} at its place in:\n{text}");
        };
        rest
    });
}

#[test]
fn a_proxmox_guest_is_stopped_before_the_maintenance_and_started_after_it() {
    let nodes = Nodes::new();
    nodes
        .vm("a", 100, "hostpci0: 0000:01:00.0")
        .vm("a", 101, "hostpci0: 0000:02:00.0")
        .container("a", 102, "mp0: /srv,mp=/srv")
        .shared("ha/resources.cfg", "vm: 101\n");
    let run = nodes.drain("a --shut-down-stuck --assume storage,networks,cluster -o proxmox");
    assert_in_order(
        &run.exits(0).stdout,
        &[
            "\nqm shutdown 100 --timeout 600\n",
            // HA only takes the request, so the line waits.
            "\nqm shutdown 101 --timeout 600 &&\n  (n=0; until qm status 101 | grep -qw stopped;",
            "\npct shutdown 102 --timeout 600\n",
            "Now maintain a",
            "\nqm start 100\n",
            "\nqm start 101 &&\n",
            "\npct start 102\n",
        ],
    );
}

#[test]
fn a_short_name_of_two_vms_shuts_neither_down() {
    let nodes = Nodes::new();
    nodes.vm("a", 100, "name: mail").vm("a", 101, "name: mail");
    nodes
        .drain("a --shut-down mail")
        .fails_with("any of 100 (mail)");
    nodes.drain("a --shut-down 101").exits(0);
}

#[test]
fn connections_are_handed_over_only_behind_a_firewall_and_between_nodes_that_can() {
    for (source, target, firewall, is_handed_over) in [
        ("9.1.0", "9.1.0", 1, true),
        ("9.1.0", "9.1.0", 0, false),
        ("8.4.10", "9.1.0", 1, false),
        ("9.1.0", "8.4.10", 1, false),
    ] {
        let nodes = Nodes::new();
        for (node, version) in [("a", source), ("b", target), ("c", target)] {
            let status = format!("Package: qemu-server\nVersion: {version}\n");
            nodes.on(node, "var/lib/dpkg/status", &status);
        }
        let nic = format!("net0: virtio=BC:24:11:00:00:01,bridge=vmbr0,firewall={firewall}");
        nodes.vm_with("a", 100, &nic, "-machine type=pc-i440fx-8.1+pve0");
        let script = nodes.drain("a -o proxmox").exits(0).stdout;
        let end = if is_handed_over {
            " --with-conntrack-state\n"
        } else {
            "\n"
        };
        assert_in_order(&script, &["qm migrate 100 ", &format!(" --online{end}")]);
    }
}

#[test]
fn a_guest_without_a_vmid_gets_no_line() {
    Folder::with(&[("mail.conf", "cores: 1\nmemory: 512\n")])
        .with_hosts(&pair("milan-1", json!({})))
        .run("drain a --vms mail.conf --nodes hosts --on a --assume storage,networks,cluster -o proxmox")
        .fails_with("has no known VMID");
}

/// Two VMs on `a` with one device each, and what `b` has for them.
fn drain_with_devices(device: &str, paths: &[&str], free_instances: Option<u32>) -> Value {
    let mapping = json!({"kind": "pci", "name": "gpu", "paths": paths, "liveMigrationCapable": true, "mediated": free_instances.is_some()});
    let report = json!({
        "proxmox": {"clusterNodes": ["a", "b"], "mappings": [mapping]},
        "devices": {"mediatedTypes": []},
        "nvidiaVgpuTypes": [{"id": "nvidia-660", "availableInstances": free_instances}],
    });
    let vm = format!("cores: 1\nmemory: 512\nhostpci0: {device}\n");
    Folder::with(&[("vms/100.conf", &vm), ("vms/101.conf", &vm)])
        .with_hosts(&pair("milan-1", report))
        .run("drain a --vms vms --nodes hosts --on a --assume cluster -o json")
        .json()
}

#[test]
fn a_plan_gives_each_mapped_device_and_each_mediated_instance_to_one_vm() {
    let (one, two) = (&["0000:01:00.0"][..], &["0000:01:00.0", "0000:02:00.0"][..]);
    let (whole, part) = ("mapping=gpu", "mapping=gpu,mdev=nvidia-660");
    for (device, paths, free, lacking) in [
        (whole, two, None, None),
        (whole, one, None, Some("a device of mapping gpu")),
        (part, one, Some(2), None),
        (
            part,
            two,
            Some(1),
            Some("a mediated device of type nvidia-660"),
        ),
    ] {
        let plan = drain_with_devices(device, paths, free);
        let moves = if lacking.is_some() { 1 } else { 2 };
        assert_eq!(plan["summary"]["moves"], moves, "{plan:#}");
        assert_eq!(plan["ok"], lacking.is_none(), "{plan:#}");
        if let Some(what) = lacking {
            assert_in_order(&plan["blocked"].to_string(), &["no room left for ", what]);
        }
    }
}

#[test]
fn a_move_under_ha_is_unknown_while_a_companion_is_elsewhere_or_not_given() {
    for (companion, expected) in [
        (Some("a"), "yes"),
        (Some("b"), "unknown: HA takes guests along"),
        (None, "unknown: HA takes guests along"),
    ] {
        let nodes = Nodes::new();
        let rule = "resource-affinity: pair\n\taffinity positive\n\tresources vm:100,vm:101\n";
        nodes
            .shared("ha/resources.cfg", "vm: 100\n\nvm: 101\n")
            .shared("ha/rules.cfg", rule)
            .vm("a", 100, "");
        if let Some(node) = companion {
            nodes.vm(node, 101, "");
        }
        assert_verdict(
            &nodes.check()(100).move_to("c"),
            expected,
            &format!("{companion:?}"),
        );
    }
}

#[test]
fn a_guest_whose_preferred_nodes_are_all_in_maintenance_may_go_elsewhere_unless_its_rule_is_strict()
{
    for (strict, expected) in [(0, "yes"), (1, "no")] {
        let nodes = Nodes::new();
        let status = json!({
            "node_status": {"a": "online", "b": "maintenance", "c": "online"},
            "service_status": {"vm:100": {"node": "a", "state": "started"}},
        });
        let rule =
            format!("node-affinity: home\n\tnodes b\n\tresources vm:100\n\tstrict {strict}\n");
        nodes
            .shared("ha/resources.cfg", "vm: 100\n")
            .shared("ha/rules.cfg", &rule)
            .shared("ha/manager_status", &status.to_string());
        let vm = nodes.vm("a", 100, "").check()(100);
        assert_verdict(&vm.move_to("c"), expected, &rule);
        assert_verdict(&vm.move_to("b"), "no", &rule);
    }
}

#[test]
fn a_vm_that_has_outgrown_its_host_is_not_shut_down() {
    for (pending, code) in [(8 << 10, 0), (40 << 10, 1)] {
        let nodes = Nodes::new();
        let settings =
            format!("memory: 4096\nhostpci0: 0000:01:00.0\n\n[PENDING]\nmemory: {pending}");
        nodes
            .vm("a", 100, &settings)
            .vm("a", 101, "memory: 32768\nhostpci0: 0000:02:00.0");
        let run = nodes.drain("a --shut-down-stuck --assume storage,networks,cluster -o json");
        let blocked = run.exits(code).json()["blocked"].to_string();
        assert_eq!(
            blocked.contains("no room left for the size"),
            code == 1,
            "{blocked}"
        );
    }
}

#[test]
fn no_domain_moves_between_hosts_with_one_uuid() {
    let hosts = [("a", 7), ("b", 7), ("c", 8)].map(|(name, identity)| {
        host(
            name,
            "milan-1",
            json!({"libvirt": {"identity": identity, "facilities": {}}}),
        )
    });
    let vm = check(&[("vm.xml", &domain(""))], &hosts, "");
    assert_verdict(&vm.move_to("b"), "no: UUID", "a clone");
    assert_eq!(vm.move_to("c"), "yes");
}

#[test]
fn a_node_that_returns_as_a_capture_gets_its_cpu_and_keeps_its_own_labels_and_size() {
    // The empty `a` goes first, and has to take the VM once it is back.
    for (like, memory, answer) in [
        ("icelake-1", "4Gi", true),
        ("broadwell-1", "4Gi", false),
        ("icelake-1", "40Gi", false),
    ] {
        let domain =
            json!({"cpu": {"features": [{"name": "avx512f"}]}, "memory": {"guest": memory}});
        let vm = instance(
            "db",
            "b",
            json!({"nodeSelector": {ZONE: "x"}, "domain": domain}),
        );
        let large = patched(
            node("b", "x"),
            json!({"status": {"allocatable": {"memory": "64Gi"}}}),
        );
        let cluster = Cluster::of(&[node("a", "x"), large], &[vm]);
        for name in ["a", "b"] {
            cluster
                .0
                .write(&format!("after/{name}.json"), host(name, like, json!({})));
        }
        let plan = cluster.drain("--all --returns-as after -o json").json();
        assert_eq!(plan["ok"], answer, "{like} {memory}: {plan:#}");
    }
}

#[test]
fn a_proof_does_not_hold_while_a_drained_node_may_be_mended() {
    let dead = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    let cluster = Cluster::of(
        &[node("a", "x"), patched(node("b", "x"), dead)],
        &[instance("db", "a", json!({}))],
    );
    assert_eq!(cluster.drain("a -o json").json()["answer"], "no");
    let pinned = instance("db", "a", json!({"nodeSelector": {HOSTNAME: "a"}}));
    cluster.0.write("vms.json", list([pinned]));
    assert_eq!(cluster.drain("--all -o json").json()["answer"], "unknown");
}

#[test]
fn a_pod_on_a_node_that_was_not_given_is_a_gap_only_for_rules_wider_than_a_node() {
    let avoids = |app, key| {
        let term = json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key});
        json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
    };
    for (of_vm, of_pod, is_gap) in [
        (avoids("web", ZONE), json!({}), true),
        (avoids("web", HOSTNAME), json!({}), false),
        (avoids("mail", ZONE), json!({}), false),
        (json!({}), avoids("db", ZONE), true),
        (json!({}), avoids("db", HOSTNAME), false),
    ] {
        let about = format!("{of_vm} {of_pod}");
        let vm = patched(
            instance("db", "a", of_vm),
            json!({"metadata": {"labels": {"app": "db"}}}),
        );
        let pod = patched(web_pod("absent"), json!({"spec": of_pod}));
        let plan = Cluster::of(&[node("a", "x"), node("b", "x")], &[vm, pod])
            .drain("a -o json")
            .json();
        let gaps = plan["notChecked"].to_string();
        assert_eq!(
            gaps.contains("1 pod on Nodes that were not given"),
            is_gap,
            "{about}: {gaps}"
        );
    }
}

#[test]
fn a_spread_constraint_counts_the_pods_and_nodes_that_the_scheduler_counts() {
    // Each of `a` and `b` has a web pod, and `c` has none but takes no VM.
    let ending = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
    for (constraint, pod_of_b, is_ok) in [
        (json!({}), json!({}), false),
        (json!({}), ending, true),
        (json!({"nodeTaintsPolicy": "Honor"}), json!({}), true),
        (
            json!({"labelSelector": {"matchLabels": null}}),
            json!({}),
            true,
        ),
    ] {
        let usual = json!({"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": "web"}}});
        let spec = json!({"topologySpreadConstraints": [patched(usual, constraint)]});
        let vm = patched(
            instance("db", "a", spec.clone()),
            json!({"metadata": {"labels": {"app": "web"}}}),
        );
        let taint = json!({"spec": {"taints": [{"key": "reserved", "effect": "NoSchedule"}]}});
        let nodes = [
            node("a", "x"),
            node("b", "y"),
            patched(node("c", "z"), taint),
        ];
        let objects = [vm, web_pod("a"), patched(web_pod("b"), pod_of_b)];
        let plan = Cluster::of(&nodes, &objects).drain("a -o json").json();
        assert_eq!(plan["ok"], is_ok, "{spec}: {plan:#}");
        let no_arch = json!({"metadata": {"labels": {"kubernetes.io/arch": null}}});
        let nodes = nodes.map(|node| patched(node, no_arch.clone()));
        let plan = Cluster::of(&nodes, &objects).drain("a -o json").json();
        assert_eq!(
            plan["ok"], is_ok,
            "without the arch label, {spec}: {plan:#}"
        );
    }
}

#[test]
fn a_vm_of_deckhouse_is_moved_and_stopped_by_deckhouse_alone() {
    let of_deckhouse = |name, spec| {
        let kind = json!({"apiVersion": "internal.virtualization.deckhouse.io/v1", "kind": "InternalVirtualizationVirtualMachineInstance"});
        let vm = json!({
            "apiVersion": "virtualization.deckhouse.io/v1alpha2",
            "kind": "VirtualMachine",
            "metadata": {"name": name, "namespace": "shop"},
            "spec": {"virtualMachineClassName": "old", "runPolicy": "Manual", "cpu": {"cores": 1}, "memory": {"size": "4Gi"}},
            "status": {"phase": "Running", "nodeName": "a"},
        });
        [vm, patched(instance(name, "a", spec), kind)]
    };
    let class = crate::support::class(
        "old",
        json!({"cpu": {"type": "Model", "model": "Westmere"}}),
    );
    let objects = [
        &of_deckhouse("db", json!({}))[..],
        &of_deckhouse("pinned", json!({"nodeSelector": {HOSTNAME: "a"}})),
        &[class],
    ];
    let enabled =
        json!({"metadata": {"labels": {"virtualization.deckhouse.io/kvm-enabled": "true"}}});
    let nodes = ["a", "b"].map(|name| patched(node(name, "x"), enabled.clone()));
    let cluster = Cluster::of(&nodes, &objects.concat());
    let drain = |format| {
        cluster.drain(&format!(
            "a --shut-down-stuck --assume storage,networks,cluster -o {format}"
        ))
    };
    assert_in_order(
        &drain("deckhouse").exits(0).stdout,
        &[
            "=Completed$",
            "apiVersion: virtualization.deckhouse.io/v1alpha2\nkind: VirtualMachineOperation\n",
            "  namespace: shop\n",
            "spec:\n  virtualMachineName: db\n  type: Migrate\n  migrate:\n    nodeSelector:\n      kubernetes.io/hostname: b\n",
            "d8 v stop pinned -n shop\n",
            "kubectl drain a ",
            "d8 v start pinned -n shop\n",
        ],
    );
    drain("kubevirt").fails_with("use -o deckhouse");
}

#[test]
fn a_returning_node_is_replaced_by_a_node_but_keeps_machine_types_that_a_capture_lacks() {
    let vm = instance(
        "db",
        "b",
        json!({"nodeSelector": {ZONE: "x"}, "domain": {"machine": {"type": "q35"}}}),
    );
    let cluster = Cluster::of(&[node("a", "x"), node("b", "x")], &[vm]);
    let capture = |name| host(name, "icelake-1", json!({"machineTypes": null}));
    for (after, is_ok) in [
        (["a", "b"].map(capture), true),
        ([node("a", "x"), node("b", "x")], true),
        ([node("a", "y"), node("b", "y")], false),
    ] {
        cluster.0.write("after/a.json", &after[0]);
        cluster.0.write("after/b.json", &after[1]);
        let plan = cluster.drain("--all --returns-as after -o json").json();
        assert_eq!(plan["ok"], is_ok, "{plan:#}");
    }
}

#[test]
fn a_host_is_drainable_if_only_one_packing_fits_its_vms() {
    // Only 16 + 6 + 6 and 10 + 10 + 4 + 4 fit into twice 29 GiB, and no greedy order finds that.
    for (available, code) in [(29, 0), (27, 1)] {
        let nodes = Nodes::new();
        for (id, gib) in (100..).zip([16, 10, 10, 6, 6, 4, 4]) {
            nodes.vm("a", id, &format!("memory: {}", gib << 10));
        }
        nodes
            .available_gib("b", available)
            .available_gib("c", available)
            .collect("fleet");
        nodes.0.run("check fleet --drain a").exits(code);
    }
}

#[test]
fn a_pod_that_only_may_be_in_a_sought_namespace_draws_no_vm() {
    for (selector, answer) in [
        (json!({}), "yes"),
        (json!({"matchLabels": {"team": "shop"}}), "unknown"),
    ] {
        let term = json!({"labelSelector": {"matchLabels": {"app": "web"}}, "namespaceSelector": selector, "topologyKey": HOSTNAME});
        let spec = json!({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
        let objects = [instance("db", "a", spec), web_pod("b")];
        let plan = Cluster::of(&[node("a", "x"), node("b", "x")], &objects)
            .drain("a -o json")
            .json();
        assert_eq!(plan["answer"], answer, "{plan:#}");
    }
}

#[test]
fn a_line_break_in_a_name_does_not_end_a_comment() {
    let xml = domain("<cpu mode='host-passthrough'/>").replace(">vm<", ">db&#10;second line<");
    let hosts = [
        host("a", "milan-1", json!({})),
        host("b", "icelake-1", json!({})),
    ];
    let folder = Folder::with(&[("vm.xml", &xml)]).with_hosts(&hosts);
    let script = folder
        .run("drain a --vms vm.xml --nodes hosts --on a -o libvirt")
        .exits(1)
        .stdout;
    assert_in_order(&script, &["# BLOCKED: db\\nsecond line: "]);
    assert!(!script.contains("\nsecond line"), "{script}");
}

#[test]
fn a_pod_without_a_node_holds_no_drain_up() {
    let budget = json!({
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "web", "namespace": "shop"},
        "spec": {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "web"}}},
        "status": {"disruptionsAllowed": 0, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1},
    });
    let waiting = json!({"spec": {"nodeName": null}, "status": {"phase": "Pending"}});
    for (patch, is_ok) in [(json!({}), false), (waiting, true)] {
        let objects = [
            instance("db", "a", json!({})),
            budget.clone(),
            patched(web_pod("a"), patch),
        ];
        let plan = Cluster::of(&[node("a", "x"), node("b", "x")], &objects)
            .drain("a -o json")
            .json();
        assert_eq!(plan["ok"], is_ok, "{plan:#}");
    }
}

#[test]
fn a_vm_on_a_node_that_was_not_given_has_no_bearing_on_a_drain() {
    let objects = [
        instance("db", "a", json!({})),
        instance("mail", "absent", json!({})),
    ];
    let run = Cluster::of(&[node("a", "x"), node("b", "x")], &objects).drain("a -o json");
    assert_eq!(run.exits(0).json()["summary"]["moves"], 1);
}

#[test]
fn a_vm_whose_next_start_differs_and_is_in_doubt_is_not_shut_down() {
    for (pending, shut_down) in [("", 1), ("\n[PENDING]\ncpu: qemu64", 0)] {
        let nodes = Nodes::new();
        nodes.vm("a", 100, &format!("usb0: host=1-2\n{pending}"));
        let plan = nodes.drain("a --shut-down-stuck -o json").json();
        assert_eq!(plan["summary"]["shutDown"], shut_down, "{plan:#}");
    }
}

#[test]
fn a_target_needs_room_for_a_disk_that_only_a_companion_has() {
    for (free_gib, is_ok) in [(100, true), (4, false)] {
        let nodes = Nodes::new();
        let rule = "resource-affinity: pair\n\taffinity positive\n\tresources vm:100,vm:101\n";
        nodes
            .shared("ha/resources.cfg", "vm: 100\n\nvm: 101\n")
            .shared("ha/rules.cfg", rule);
        nodes
            .vm("a", 100, "")
            .vm("a", 101, "scsi0: thin:vm-ID-disk-0,size=8G");
        for node in ["b", "c"] {
            nodes.storage_states(node, &[("thin", "active", free_gib)]);
        }
        let plan = nodes.drain("a -o json").json();
        assert_eq!(plan["ok"], is_ok, "{plan:#}");
    }
}
