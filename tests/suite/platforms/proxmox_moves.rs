//! Proxmox's rules for volumes, networks, replication and containers.

use std::process::Command;

use serde_json::{Value, json};

use super::proxmox_nodes::Nodes;
use super::{Folder, assert_verdict};
use crate::support::{Run, command, corpus, read_json};

/// Each row is a VM on node `a`, from VMID 100 on, with the verdicts on its moves to `b` and `c`.
#[track_caller]
fn assert_moves(nodes: &Nodes, rows: &[(&str, &str, &str)]) {
    for (id, (settings, ..)) in (100..).zip(rows) {
        nodes.vm("a", id, settings);
    }
    let checked = nodes.check();
    for (id, (settings, to_b, to_c)) in (100..).zip(rows) {
        assert_verdict(&checked(id).move_to("b"), to_b, settings);
        assert_verdict(&checked(id).move_to("c"), to_c, settings);
    }
}

#[test]
fn a_volume_needs_its_storage_and_a_local_one_must_be_one_that_proxmox_copies() {
    let nodes = Nodes::new();
    nodes.storage_states("c", &[("ceph", "inactive", 0), ("thin", "active", 10)]);
    assert_moves(
        &nodes,
        &[
            (
                "scsi0: ceph:vm-ID-disk-0,size=900G",
                "yes",
                "no: not active",
            ),
            ("scsi0: ceph:vm-7-disk-0", "yes", "no"),
            (
                "scsi0: thin:vm-ID-disk-0,size=32G",
                "yes",
                "unknown: less free space",
            ),
            (
                "scsi0: thin:vm-ID-disk-0",
                "unknown: room for a copy",
                "unknown",
            ),
            (
                "scsi0: thin:vm-7-disk-0,size=1G",
                "no: not named for this VMID",
                "no",
            ),
            ("scsi0: thin:vm-ID-database-0,size=1G", "yes", "yes"),
            (
                "scsi0: tank:base-7-disk-0/vm-ID-disk-0,size=1G",
                "no: linked clone",
                "no",
            ),
            (
                "scsi0: isos:7/vm-ID-disk-0.raw",
                "no: content type images",
                "no",
            ),
            ("scsi0: gone:vm-ID-disk-0", "no: lacks storage gone", "no"),
            ("ide2: thin:vm-ID-cloudinit,media=cdrom", "yes", "yes"),
            (
                "ide2: local:iso/web-cloudinit.iso,media=cdrom",
                "no: CD image",
                "no",
            ),
            ("ide2: isos:iso/a.iso,media=cdrom", "yes", "yes"),
            (
                "[old]\nide2: local:iso/a.iso,media=cdrom",
                "no: ide2 of the snapshot `old`",
                "no",
            ),
            (
                "[old]\nide2: cdrom,media=cdrom",
                "no: a drive of its node",
                "no",
            ),
            (
                "[old]\nvmstate: gone:vm-ID-state-old",
                "no: lacks storage gone",
                "no",
            ),
            (
                "[PENDING]\nide2: local:iso/a.iso,media=cdrom",
                "no: the pending ide2",
                "no",
            ),
            (
                "scsi0: thin:vm-ID-disk-0,size=1G\n[old]\nscsi0: thin:vm-ID-disk-0",
                "no: snapshot on local",
                "no",
            ),
            ("lock: snapshot", "no: locked", "no"),
        ],
    );
}

#[test]
fn a_replicated_vm_goes_only_to_its_replica() {
    let nodes = Nodes::new();
    let job = |id| format!("local: {id}-0\n\ttarget b\n\tsource a\n\tcomment hunter2\n\n");
    nodes.shared("replication.cfg", &[100, 101, 102].map(job).concat());
    let snapshot = "scsi0: tank:vm-ID-disk-0,size=1G\n[old]\nscsi0: tank:vm-ID-disk-0";
    assert_moves(
        &nodes,
        &[
            (
                "scsi0: tank:vm-ID-disk-0,size=900G",
                "yes",
                "no: replicated",
            ),
            (snapshot, "yes", "no: replicated"),
            (
                "scsi0: thin:vm-ID-disk-0,size=1G",
                "unknown: cannot replicate",
                "no",
            ),
            (
                snapshot,
                "no: only to a node that it is replicated to",
                "no",
            ),
        ],
    );
}

#[test]
fn a_hook_script_must_run_on_the_target() {
    let nodes = Nodes::new();
    nodes
        .program("a", "var/lib/vz/snippets/pin.sh", "")
        .program("b", "var/lib/vz/snippets/pin.sh", "");
    nodes.program("a", "var/lib/vz/snippets/mode.sh", "").on(
        "b",
        "var/lib/vz/snippets/mode.sh",
        "",
    );
    nodes.on("a", "var/lib/vz/snippets/user.yaml", "");
    assert_moves(
        &nodes,
        &[
            (
                "hookscript: local:snippets/pin.sh",
                "yes",
                "no: lacks its hook script",
            ),
            ("hookscript: local:snippets/mode.sh", "no: cannot run", "no"),
            ("cicustom: user=local:snippets/user.yaml", "yes", "yes"),
        ],
    );
    assert_verdict(
        &nodes.check()(102).start_on("b"),
        "no: snippets",
        "a cold start",
    );
}

#[test]
fn a_nic_needs_its_bridge_with_its_mtu_and_its_vlans() {
    let nodes = Nodes::new();
    nodes
        .bridge("a", "big", 9000)
        .bridge("b", "big", 9000)
        .bridge("c", "big", 1500);
    nodes
        .bridge("a", "vnet1", 1500)
        .bridge("b", "vnet1", 1500)
        .bridge("c", "vnet1", 1500);
    nodes.bridge("a", "few", 1500).bridge("b", "few", 1400).on(
        "c",
        "sys/class/net/few/mtu",
        "1500\n",
    );
    nodes.on("c", "sys/class/net/tagged/mtu", "1500\n").on(
        "c",
        "sys/class/net/ovs-system/mtu",
        "1500\n",
    );
    nodes.on("c", "sys/class/net/few/device/.keep", "");
    nodes
        .bridge("a", "tagged", 1500)
        .bridge("b", "tagged", 1500);
    nodes.on("a", "sys/class/net/tagged/bridge/vlan_filtering", "1\n");
    let sdn = json!({"vnets": {"ids": {"vnet1": {"zone": "z"}}}, "zones": {"ids": {"z": {"nodes": {"a": 1, "b": 1}}}}});
    nodes.shared("sdn/.running-config", &sdn.to_string());
    for (id, told) in [(200, ",host_mtu=9000"), (201, ",host_mtu=1500"), (202, "")] {
        nodes.vm_with(
            "a",
            id,
            "net0: virtio=BC:24:11:00:00:01,bridge=big",
            &format!("-device virtio-net-pci,id=net0{told}"),
        );
    }
    assert_moves(
        &nodes,
        &[
            (
                "net0: e1000=BC:24:11:00:00:01,bridge=vmbr0,tag=5",
                "yes",
                "yes",
            ),
            (
                "net0: e1000=BC:24:11:00:00:01,bridge=few",
                "unknown: MTU of 1400",
                "no: lacks the bridge",
            ),
            (
                "net0: e1000=BC:24:11:00:00:01,bridge=vnet1",
                "yes",
                "no: outside the zone",
            ),
            (
                "net0: e1000=BC:24:11:00:00:01,bridge=tagged,trunks=5;6",
                "no: does not filter",
                "yes",
            ),
        ],
    );
    let checked = nodes.check();
    assert_verdict(
        &checked(200).move_to("c"),
        "no: MTU of 9000",
        "a guest that was told",
    );
    assert_eq!(
        [
            checked(200).move_to("b"),
            checked(201).move_to("c"),
            checked(202).move_to("c")
        ],
        ["yes"; 3]
    );
    assert!(checked(202).list("warnings").contains("9000 bytes"));
}

#[test]
fn the_target_must_know_the_revision_of_the_machine_type() {
    let nodes = Nodes::new();
    nodes.on(
        "b",
        "var/lib/dpkg/status",
        "Package: qemu-server\nVersion: 8.3.9\n",
    );
    nodes.vm_with("a", 100, "", "-machine type=pc-i440fx-9.2+pve1");
    let checked = nodes.check();
    assert_verdict(&checked(100).move_to("b"), "no: +pve1", "an older package");
    assert_eq!(checked(100).move_to("c"), "yes");
}

fn targets(plan: &Value) -> Vec<&str> {
    let moves = plan["waves"][0]["moves"].as_array().unwrap().iter();
    let mut targets = Vec::from_iter(moves.map(|it| it["to"].as_str().unwrap()));
    targets.sort_unstable();
    targets
}

#[test]
fn copied_disks_share_the_room_of_their_target() {
    let nodes = Nodes::new();
    nodes.available_gib("c", 10);
    for id in [100, 101] {
        nodes.vm("a", id, "scsi0: thin:vm-ID-disk-0,size=60G");
    }
    assert_eq!(
        targets(&nodes.drain("a -o json").exits(0).json()),
        ["b", "c"]
    );
    nodes.vm("a", 102, "scsi0: thin:vm-ID-disk-0,size=60G");
    assert_eq!(
        nodes.drain("a -o json").exits(1).json()["summary"]["blocked"],
        1
    );
}

#[test]
fn what_zfs_would_give_back_is_room() {
    let nodes = Nodes::new();
    nodes
        .available_gib("b", 4)
        .available_gib("c", 4)
        .vm("a", 100, "memory: 16384");
    nodes.drain("a").exits(1);
    nodes.on(
        "c",
        "proc/spl/kstat/zfs/arcstats",
        &format!("c_min 4 {}\nsize 4 {}\n", 2_u64 << 30, 30_u64 << 30),
    );
    assert_eq!(targets(&nodes.drain("a -o json").exits(0).json()), ["c"]);
}

#[test]
fn a_container_takes_room_and_leaves_by_a_restart() {
    let nodes = Nodes::new();
    nodes
        .available_gib("b", 4)
        .container("a", 200, "memory: 16384\nnet0: name=eth0,bridge=vmbr0");
    let plan = nodes.drain("a -o json").exits(0).json();
    assert_eq!(
        (targets(&plan), &plan["summary"]["restarts"]),
        (vec!["c"], &json!(1))
    );
    assert!(nodes.drain("a").stdout.contains("a restart, with downtime"));
    assert!(
        nodes
            .drain("a -o proxmox")
            .stdout
            .contains("\npct migrate 200 c --restart\n")
    );
    nodes
        .container("a", 201, "mp0: /srv/data,mp=/data")
        .container("a", 202, "mp0: /srv/data,mp=/data,shared=1");
    nodes.on("a", "srv/data/.keep", "").container(
        "a",
        203,
        "lxc.mount.entry: /dev/dri dev/dri none bind",
    );
    let checked = nodes.check();
    assert_verdict(
        &checked(201).move_to("c"),
        "no: a folder or a device of its node",
        "a bind mount",
    );
    assert_eq!(checked(202).move_to("c"), "yes");
    assert_verdict(&checked(203).move_to("c"), "unknown", "a raw mount");
}

#[test]
fn a_container_whose_state_is_not_known_counts_as_running() {
    let nodes = Nodes::new();
    nodes
        .container("a", 200, "")
        .program("a", "usr/sbin/pct", "echo 200 stopped");
    assert_eq!(nodes.drain("a -o json").json()["summary"]["moves"], 0);
    nodes.program("a", "usr/sbin/pct", "exit 1");
    assert_eq!(nodes.drain("a -o json").json()["summary"]["moves"], 1);
}

#[test]
fn no_secret_of_a_container_or_of_the_clusters_rules_is_stored() {
    let nodes = Nodes::new();
    let secrets = "#hunter2\ndescription: hunter2\nenv: KEY=hunter2\nentrypoint: run hunter2\nlxc.environment: KEY=hunter2\n\
        lxc.mount.entry: //nas/a a cifs password=hunter2\n[old]\ndescription: hunter2";
    nodes.container("a", 200, secrets);
    nodes.shared(
        "datacenter.cfg",
        "http_proxy: http://me:hunter2@proxy\ncrs: ha=static\n",
    );
    nodes.shared("ha/resources.cfg", "ct: 200\n\tcomment hunter2\n#hunter2\n");
    let sdn = json!({"controllers": {"ids": {"c": {"token": "hunter2"}}}, "zones": {"ids": {"z": {"key": "hunter2"}}}});
    nodes.shared("sdn/.running-config", &sdn.to_string());
    nodes.on(
        "a",
        "proc/mounts",
        "/dev/sda1 / ext4 rw 0 0\n//nas/vm /mnt/vm cifs rw,password=hunter2 0 0\n",
    );
    nodes.collect("fleet");
    let stored = ["fleet/a.json", "fleet/vms/a.json"]
        .map(|it| read_json(nodes.0.path().join(it)).to_string())
        .concat();
    assert!(
        !stored.contains("hunter2") && stored.contains("ha=static") && stored.contains("//nas/vm"),
        "{stored}"
    );
}

#[test]
fn probe_diff_and_explain_name_networks_and_storage() {
    let nodes = Nodes::new();
    for node in ["a", "b", "c"] {
        nodes
            .bridge(node, "big", 9000)
            .bridge(node, "dmz", 1500)
            .bridge(node, "vmbr0v5", 1500);
    }
    nodes.collect("old");
    for name in ["dmz", "vmbr0v5"] {
        std::fs::remove_dir_all(nodes.0.path().join("b/sys/class/net").join(name)).unwrap();
    }
    nodes
        .bridge("b", "big", 1500)
        .storage_states("b", &[("ceph", "inactive", 0)])
        .collect("new");
    let text = nodes.0.run("probe new/b.json").stdout;
    assert!(
        text.contains("big, MTU 1500, over eno1")
            && text.contains("ceph (rbd), shared, not active"),
        "{text}"
    );
    let diff = nodes.0.run("diff old new -o json").exits(1).json();
    assert_eq!(
        diff["changes"][0]["lost"]["others"],
        json!([
            "MTU of bridge big (9000 → 1500)",
            "bridge dmz",
            "rbd storage ceph"
        ])
    );
    let lacking = [
        "MTU 9000 on bridge big, which has 1500",
        "bridge dmz",
        "rbd storage ceph",
    ];
    assert_eq!(
        nodes.0.run("explain new -o json").json()["lacks"],
        json!([{"hosts": ["b"], "lacking": lacking}])
    );
    let upgrade = nodes.0.run("diff old --stack pve-9").exits(1).stdout;
    assert!(
        upgrade.contains("glusterfs storage brick") && upgrade.contains("pve8to9"),
        "{upgrade}"
    );
}

#[test]
fn a_diff_says_what_it_did_not_check() {
    let text = Run::of(command().args(["diff", "fixtures/fleet", "fixtures/fleet"]))
        .exits(0)
        .stdout;
    assert!(
        text.contains("whether hosts lost bridges") && text.contains("to VMs: none was given"),
        "{text}"
    );
}

#[test]
#[ignore = "needs the corpus"]
fn every_move_of_the_corpus_gets_the_answer_of_proxmoxs_own_code() {
    let mut compared = 0;
    let clusters = std::fs::read_dir(corpus("proxmox-clusters"))
        .unwrap()
        .map(|it| it.unwrap().path());
    for cluster in clusters.filter(|it| it.is_dir()) {
        let (expected, folder) = (read_json(cluster.join("expected.json")), Folder::with(&[]));
        Run::of(
            Command::new("tar")
                .arg("xzf")
                .arg(cluster.join("nodes.tar.gz"))
                .current_dir(folder.path()),
        )
        .exits(0);
        for node in expected["nodes"].as_object().unwrap().keys() {
            let path = format!("{}/{node}/usr/bin:/usr/bin:/bin", folder.path().display());
            let arguments = ["collect", "--local", "--root", node, "--out", "fleet"];
            Run::of(
                command()
                    .current_dir(folder.path())
                    .env("PATH", path)
                    .args(arguments),
            )
            .exits(0);
        }
        for vm in folder.check("fleet") {
            let id = vm.0["name"].as_str().unwrap().split(' ').next().unwrap();
            for (target, right) in expected["vms"][id]["to"].as_object().into_iter().flatten() {
                let answer = if right["moves"] == true { "yes" } else { "no" };
                assert_verdict(
                    &vm.move_to(target),
                    answer,
                    &format!("{}: {id} to {target}", cluster.display()),
                );
                compared += 1;
            }
        }
    }
    assert!(compared >= 350, "{compared}");
}

#[test]
fn given_one_node_collect_can_find_the_others() {
    let nodes = Nodes::new();
    let members = json!({"nodelist": {"a": {"ip": "127.0.0.1"}, "b": {"ip": "127.0.0.2"}, "c": {"ip": "127.0.0.3"}}});
    nodes
        .shared(".members", &members.to_string())
        .vm("c", 100, "");
    let login = r#"case "$*" in *root@a\ *) cd a ;; *root@127.0.0.2\ *) cd b ;; *root@127.0.0.3\ *) cd c ;; *) exit 255 ;; esac; exec sh"#;
    nodes.program("bin", "ssh", login);
    let path = format!("{}/bin:/usr/bin:/bin", nodes.0.path().display());
    let arguments = "collect root@a --all-nodes --root . --out fleet".split(' ');
    Run::of(
        command()
            .current_dir(nodes.0.path())
            .env("PATH", path)
            .args(arguments),
    )
    .exits(0);
    let vm = nodes.0.check("fleet").remove(0);
    assert_eq!(
        (&vm.0["host"], &vm.0["moves"][0]["to"]),
        (&json!("c"), &json!(["a", "b"]))
    );
}

#[test]
fn a_node_that_is_cut_off_or_silent_on_its_storages_takes_no_vm() {
    let nodes = Nodes::new();
    nodes.program("b", "usr/sbin/pvesm", "exit 1");
    nodes.on(
        "a",
        "etc/pve/.members",
        r#"{"nodelist": {"a": {"online": 1}, "b": {"online": 1}, "c": {"online": 0}}}"#,
    );
    assert_moves(
        &nodes,
        &[
            (
                "scsi0: ceph:vm-ID-disk-0",
                "unknown: `pvesm status` failed",
                "no: offline",
            ),
            ("", "yes", "no"),
        ],
    );
    nodes.on(
        "a",
        "etc/pve/.members",
        r#"{"cluster": {"quorate": 0}, "nodelist": {"a": {}, "b": {}, "c": {}}}"#,
    );
    assert_verdict(
        &nodes.check()(101).move_to("b"),
        "no: no quorum",
        "a node on its own",
    );
}

#[test]
fn storages_on_one_pool_share_its_room_and_a_disabled_job_keeps_no_replica() {
    let nodes = Nodes::new();
    let storages = "zfspool: tank\n\tpool rpool/a\n\nzfspool: thin\n\tpool rpool/b\n\nnfs: isos\n\tcontent snippets\n\tpath /mnt/isos\n";
    nodes
        .shared("storage.cfg", storages)
        .program("b", "mnt/isos/snippets/here.sh", "");
    nodes.shared("replication.cfg", "local: 101-0\n\ttarget b\n\tdisable 1\n\nlocal: 102-0\n\ttarget b\n\tsource c\n\nlocal: 103-0\n\ttarget a\n\tsource c\n");
    assert_moves(
        &nodes,
        &[
            (
                "scsi0: tank:vm-ID-disk-0,size=80G\nscsi1: thin:vm-ID-disk-1,size=80G",
                "unknown: less free space",
                "unknown",
            ),
            (
                "scsi0: tank:vm-ID-disk-0,size=900G",
                "unknown: less free space",
                "no",
            ),
            ("scsi0: tank:vm-ID-disk-0,size=1G", "yes", "no: replicated"),
            ("scsi0: tank:vm-ID-disk-0,size=1G", "no: replicated", "yes"),
            ("hookscript: isos:snippets/here.sh", "yes", "yes"),
            (
                "hookscript: isos:snippets/gone.sh",
                "no: lacks its hook script",
                "yes",
            ),
        ],
    );
}

#[test]
fn a_container_moves_by_its_present_mounts_and_its_raw_settings() {
    let nodes = Nodes::new();
    let rows = [
        ("mp0: /srv,mp=/srv\n[pve:pending]\ndelete: mp0", "no: mp0"),
        ("[old]\nmp0: /srv,mp=/srv", "yes"),
        ("[pve:pending]\nmp1: thin:8,mp=/new", "yes"),
        ("lxc.idmap: u 0 100000 65536", "unknown: lxc.idmap"),
        ("lxc.cap.drop:\nlxc.cgroup2.devices.allow: a", "yes"),
    ];
    for (id, (settings, _)) in (200..).zip(rows) {
        nodes.container("a", id, settings);
    }
    let checked = nodes.check();
    for (id, (settings, expected)) in (200..).zip(rows) {
        assert_verdict(&checked(id).move_to("b"), expected, settings);
    }
}

#[test]
fn the_text_of_a_guest_says_only_what_concerns_it() {
    let nodes = Nodes::new();
    nodes
        .vm("a", 100, "scsi0: tank:base-7-disk-0/vm-ID-disk-0,size=1G")
        .on("a", "etc/pve/local/qemu-server/101.conf", "cores: 1\n")
        .container("a", 200, "")
        .collect("fleet");
    let text = |id: u32| nodes.0.run(&format!("check fleet --name {id}")).stdout;
    let [clone, stopped, container] = [100, 101, 200].map(text);
    assert!(clone.contains("not to        b, c: "), "{clone}");
    assert!(
        stopped.contains(" on a, stopped") && stopped.contains("virtio"),
        "{stopped}"
    );
    assert!(
        container.contains("one container first") && !container.contains("virtio"),
        "{container}"
    );
}

#[test]
fn a_misspelt_model_is_to_be_corrected_where_only_the_silicon_is_known() {
    let nodes = Nodes::new();
    nodes.on(
        "a",
        "etc/pve/local/qemu-server/100.conf",
        "cpu: Skylake-Sever\n",
    );
    let text = nodes.collect("fleet").0.run("check fleet").stdout;
    assert!(
        text.contains("correct the name") && !text.contains("unknown whether"),
        "{text}"
    );
}

#[test]
fn a_vm_restarts_elsewhere_only_if_proxmox_moves_it_while_it_is_stopped() {
    let plan_for = |settings: &str, flag: &str| {
        let nodes = Nodes::new();
        nodes.vm("a", 100, &format!("vga: std,clipboard=vnc\n{settings}"));
        nodes.drain(&format!("a {flag} -o json")).json()
    };
    assert_eq!(plan_for("", "--restart-stuck")["answer"], "yes");
    assert_eq!(
        plan_for("unused0: ceph:vm-ID-disk-0", "--restart 100")["answer"],
        "yes"
    );
    for (settings, cause) in [
        ("ivshmem: size=32", "a local resource (ivshmem)"),
        ("[old]\nscsi1: /dev/disk/by-id/a", "is a drive of its node"),
        (
            "[old]\nide2: local:iso/a.iso,media=cdrom",
            "holds a CD image",
        ),
        ("unused0: thin:vm-7-disk-0", "not named for this VMID"),
    ] {
        let plan = plan_for(settings, "--restart-stuck");
        assert_ne!(plan["answer"], "yes", "{settings}");
        assert!(plan["blocked"].to_string().contains(cause), "{plan:#}");
        assert_eq!(
            plan_for(settings, "--shut-down-stuck")["answer"],
            "yes",
            "{settings}"
        );
    }
    let freed = "serial0: /dev/ttyS0\n[PENDING]\ndelete: serial0";
    assert_eq!(plan_for(freed, "--restart-stuck")["answer"], "yes");
    let doubted = "[PENDING]\nscsi1: /dev/disk/by-id/a";
    assert_ne!(plan_for(doubted, "--shut-down-stuck")["answer"], "yes");
    for flag in ["--restart 100", "--shut-down 100", "--shut-down-stuck"] {
        let plan = plan_for("lock: backup", flag);
        assert_eq!(plan["answer"], "no", "{flag}");
        assert!(plan["blocked"].to_string().contains("locked for a backup"));
    }
}

#[test]
fn the_remedy_for_a_missing_content_type_keeps_the_storages_other_types() {
    let nodes = Nodes::new();
    nodes.vm("a", 100, "scsi0: isos:100/vm-ID-disk-0.raw");
    let checked = nodes.check()(100).0.to_string();
    assert!(
        checked.contains("pvesm set isos --content 'iso,images'"),
        "{checked}"
    );
}

#[test]
fn another_cpu_model_is_not_suggested_where_a_device_is_in_the_way() {
    let nodes = Nodes::new();
    nodes.vm("a", 100, "vga: virtio-gl").collect("fleet");
    let said = nodes
        .0
        .run("can-migrate a b --nodes fleet --vm fleet")
        .exits(1)
        .stdout;
    assert!(
        said.contains("Next: apply a remedy, and ask again"),
        "{said}"
    );
}
