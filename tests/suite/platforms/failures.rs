//! What a node that fails or goes down costs on Proxmox.

use serde_json::Value;

use super::proxmox_nodes::Nodes;

fn capacity(nodes: &Nodes, flags: &str) -> Value {
    nodes
        .collect("fleet")
        .0
        .run(format!("capacity fleet -o json {flags}").trim())
        .json()
}

#[track_caller]
fn assert_answer(nodes: &Nodes, answer: &str, words: &str) {
    let result = capacity(nodes, "");
    assert_eq!(result["answer"], answer, "{result:#}");
    assert!(
        result.to_string().contains(words),
        "no {words:?} in {result:#}"
    );
}

fn under_ha(rules: &str) -> Nodes {
    let nodes = Nodes::new();
    nodes
        .shared("ha/resources.cfg", "vm: 100\n\nvm: 101\n")
        .shared("ha/rules.cfg", rules);
    nodes
}

#[test]
fn a_local_disk_is_lost_unless_it_is_replicated() {
    for (settings, answer, words) in [
        (
            "scsi0: ceph:vm-ID-disk-0,size=8G",
            "yes",
            "not listed among HA's resources",
        ),
        (
            "scsi0: thin:vm-ID-disk-0,size=8G",
            "no",
            "local storage of its own host",
        ),
        ("unused0: thin:vm-ID-disk-0", "yes", ""),
        ("ide2: thin:vm-ID-cloudinit,media=cdrom", "yes", ""),
        (
            "ide2: local:iso/debian.iso,media=cdrom",
            "unknown",
            "has a copy",
        ),
    ] {
        assert_answer(Nodes::new().vm("a", 100, settings), answer, words);
    }
    let nodes = Nodes::new();
    nodes.vm("a", 100, "memory: 8192\nscsi0: tank:vm-ID-disk-0,size=8G");
    assert_answer(
        nodes.shared("replication.cfg", "local: 100-0\n\ttarget b\n"),
        "yes",
        "",
    );
    assert_answer(nodes.vm("b", 101, "memory: 60000"), "no", "memory");
}

#[test]
fn ha_is_advised_only_if_it_could_recover_the_guest_and_replication_only_on_zfs() {
    for (storage, advises_ha, advises_replication) in [
        ("ceph", true, false),
        ("thin", false, false),
        ("tank", false, true),
    ] {
        let nodes = Nodes::new();
        nodes.vm("a", 100, &format!("scsi0: {storage}:vm-ID-disk-0,size=8G"));
        let result = capacity(&nodes, "").to_string();
        assert_eq!(result.contains("ha-manager add"), advises_ha, "{storage}");
        assert_eq!(
            result.contains("pvesr create"),
            advises_replication,
            "{storage}"
        );
    }
}

#[test]
fn ha_restarts_a_guest_only_on_the_nodes_that_it_prefers() {
    let preferring = |nodes: &str| {
        let all = under_ha(&format!(
            "node-affinity: near\n\tnodes {nodes}\n\tresources vm:100\n"
        ));
        all.vm("a", 100, "memory: 32768")
            .vm("b", 102, "memory: 49152")
            .available_gib("b", 12);
        all
    };
    assert_answer(&preferring("a:2,b:1"), "no", "HA restarts it only on b");
    assert_answer(&preferring("a:2,c:1"), "yes", r#""inAnyOrder":"yes""#);
    assert_answer(&preferring("a:2,b:1,c:1"), "yes", r#""inAnyOrder":"no""#);
}

#[test]
fn guests_of_ha_restart_together_or_apart() {
    let ruled = |affinity: &str| {
        under_ha(&format!(
            "resource-affinity: pair\n\taffinity {affinity}\n\tresources vm:100,vm:101\n"
        ))
    };
    let together = ruled("positive");
    together
        .vm("a", 100, "memory: 20480")
        .vm("a", 101, "memory: 20480")
        .vm("b", 102, "memory: 30720");
    assert_answer(&together, "yes", "");
    assert_answer(together.vm("c", 103, "memory: 30720"), "no", "100");
    let apart = ruled("negative");
    assert_answer(
        apart
            .vm("a", 100, "memory: 8192")
            .vm("b", 101, "memory: 8192"),
        "yes",
        "",
    );
    assert_answer(apart.vm("c", 102, "memory: 60000"), "no", "100");
}

#[test]
fn two_failed_nodes_of_three_cost_the_quorum() {
    let result = capacity(Nodes::new().vm("a", 100, ""), "--failures 2");
    assert_eq!(result["summary"]["no"], 3);
    assert_eq!(result["failures"][0]["quorums"][0]["kind"], "proxmox");
}

#[test]
fn memory_is_overcommitted_only_on_request() {
    let nodes = Nodes::new();
    nodes
        .vm("a", 100, "memory: 49152")
        .vm("b", 101, "memory: 49152")
        .vm("c", 102, "memory: 49152");
    assert_eq!(
        ["", "--overcommit 150"].map(|it| capacity(&nodes, it)["answer"].take()),
        ["no", "yes"]
    );
}

const SERVES: &str = "the failed host, or a guest on that host, serves its disks";
const UNTOLD: &str = "may be the server of its disks";

const ARP: &str = "IP address  HW type  Flags  HW address  Mask  Device
10.0.0.8  0x1  0x0  00:00:00:00:00:00  *  vmbr0
10.0.0.9  0x1  0x2  bc:24:11:00:00:09  *  vmbr0
10.0.0.90  0x1  0x2  bc:24:11:00:00:90  *  vmbr0
";

/// The nodes have 10.0.0.N and fd00::N, and the neighbours 10.0.0.9 and 10.0.0.90. A guest on `b` has
/// a disk on the storage `ceph`.
fn with_storage(settings: &str, mount: &str) -> Nodes {
    let nodes = Nodes::new();
    nodes
        .shared(
            "storage.cfg",
            &format!("{settings}\n\tcontent images,rootdir\n"),
        )
        .vm("b", 100, "scsi0: ceph:100/vm-ID-disk-0.raw,size=8G");
    for (node, n) in [("a", 1), ("b", 2), ("c", 3)] {
        let routes = format!(
            "Main:\n  +-- 0.0.0.0/0 3 0 5\n  |-- 10.0.0.9\n  /32 link UNICAST\n  |-- 10.0.0.{n}\n  /32 link UNICAST\n  /32 host LOCAL\n"
        );
        nodes
            .on(
                node,
                "proc/mounts",
                &format!("/dev/sda1 / ext4 rw 0 0\n{mount}"),
            )
            .on(node, "proc/1/net/fib_trie", &routes)
            .on(node, "proc/1/net/arp", ARP)
            .on(
                node,
                "proc/1/net/if_inet6",
                &format!("fd{n:030} 02 40 00 80 vmbr0\n"),
            );
    }
    nodes
}

#[test]
fn a_node_that_serves_a_mount_takes_all_its_guests_down() {
    let nfs = "nfs: ceph\n\tserver filer";
    let folder = "dir: ceph\n\tpath /srv/vms\n\tshared 1";
    for (settings, mount, answer, words) in [
        (nfs, "a.example.com:/x /mnt/pve/ceph nfs4 rw", "no", SERVES),
        (nfs, "10.0.0.1:/x /mnt/pve/ceph nfs4 rw", "no", SERVES),
        (
            nfs,
            "filer:/x /mnt/pve/ceph nfs4 rw,addr=fd00::3",
            "no",
            SERVES,
        ),
        (
            nfs,
            "filer:/x /mnt/pve/ceph nfs4 addr=127.0.1.1",
            "no",
            SERVES,
        ),
        (
            nfs,
            "filer:/x /mnt/pve/ceph nfs4 clientaddr=10.0.0.2,addr=10.0.0.9",
            "yes",
            "",
        ),
        (nfs, "filer:/x /mnt/pve/ceph nfs4 rw", "unknown", UNTOLD),
        (folder, "//filer/x /srv cifs rw,addr=10.0.0.1", "no", SERVES),
    ] {
        assert_answer(&with_storage(settings, mount), answer, words);
    }
}

#[test]
fn a_node_that_is_a_storages_server_takes_all_its_guests_down() {
    let group = "iscsi: san\n\tportal 10.0.0.1\n\nlvm: ceph\n\tbase san:0.0.1.scsi-1\n\tshared 1";
    for (settings, answer, words) in [
        ("iscsi: ceph\n\tportal [fd00::1]:3260", "no", SERVES),
        ("zfs: ceph\n\tportal 10.0.0.3:3260", "no", SERVES),
        (group, "no", SERVES),
        ("zfs: ceph\n\tportal san.example.com", "unknown", UNTOLD),
        ("iscsi: ceph", "unknown", UNTOLD),
        ("lvm: ceph\n\tshared 1", "yes", "shared block devices"),
        ("rbd: ceph\n\tmonhost 10.0.0.1 10.0.0.2 10.0.0.3", "yes", ""),
    ] {
        assert_answer(&with_storage(settings, ""), answer, words);
    }
}

#[test]
fn a_server_is_another_machine_only_if_every_node_shows_its_addresses() {
    let settings = "cifs: ceph\n\tserver me:hunter2@10.0.0.9\n\tpassword hunter2";
    let nodes = with_storage(settings, "");
    assert_eq!(capacity(&nodes, "")["answer"], "yes");
    let report = std::fs::read_to_string(nodes.0.path().join("fleet/b.json")).unwrap();
    assert!(report.contains("10.0.0.9") && !report.contains("hunter2"));
    assert!(!report.contains("10.0.0.90"), "another neighbour is named");
    assert_answer(nodes.on("c", "proc/1/net/fib_trie", ""), "unknown", UNTOLD);
    assert_eq!(capacity(&nodes, "--assume storage")["answer"], "yes");
}

const FILERS_NIC: &str = "net0: virtio=BC:24:11:00:00:09,bridge=vmbr0";

#[test]
fn a_guest_that_serves_disks_is_found_by_its_mac_address() {
    let nodes = with_storage(
        "lvmthin: thin\n\tcontent images\n\nrbd: brick\n\tcontent images\n\nnfs: ceph\n\tserver 10.0.0.9",
        "",
    );
    let on = |disk| format!("{FILERS_NIC}\n{disk}");
    nodes.vm("a", 101, &on("scsi0: brick:vm-ID-disk-0,size=8G"));
    assert_answer(&nodes, "unknown", "gone until that guest has restarted");
    assert_eq!(capacity(&nodes, "--assume storage")["answer"], "unknown");
    nodes.drain("a").exits(0);

    nodes.vm("a", 101, &on("scsi0: thin:vm-ID-disk-0,size=8G"));
    let result = capacity(&nodes, "--assume storage");
    assert_eq!(result["answer"], "no");
    assert!(result.to_string().contains(SERVES), "{result:#}");
}

#[test]
fn a_server_that_no_arp_table_has_may_be_a_guest() {
    for server in ["10.0.0.8", "10.1.0.9", "fd00::9"] {
        let nodes = with_storage(&format!("nfs: ceph\n\tserver {server}"), "");
        assert_answer(&nodes, "unknown", "a guest of these hosts may be");
        nodes.vm("a", 101, "vga: virtio-gl");
        let said = nodes.drain("a --shut-down 101 -o proxmox").exits(1).stdout;
        assert!(
            said.contains("may serve other VMs") && !said.contains("qm shutdown"),
            "{said}"
        );
        nodes.drain("a --shut-down 101 --assume storage").exits(0);
        nodes.vm("a", 101, "");
        assert_eq!(capacity(&nodes, "--assume storage")["answer"], "yes");
    }
}

#[test]
fn a_node_that_serves_disks_is_not_drained() {
    let nodes = with_storage("nfs: ceph\n\tserver 10.0.0.1", "");
    for flags in ["a", "a --assume storage,cluster"] {
        let said = nodes.drain(flags).exits(1).stdout;
        assert!(
            said.contains("Draining a may cost running VMs their disks"),
            "{said}"
        );
        assert!(said.contains("Do not take a down"), "{said}");
    }
    let script = nodes.drain("a -o proxmox").exits(1).stdout;
    assert!(
        script.contains("do not take a down.\nfalse\n") && !script.contains("Now maintain"),
        "{script}"
    );
    nodes.drain("b").exits(0);
    let pending = "scsi0: ceph:100/vm-ID-disk-0.raw,size=8G\n[PENDING]\ndelete: scsi0";
    nodes.vm("b", 100, pending).drain("a").exits(1);
    let run = |command| nodes.0.run(command);
    run("check fleet --drain a").exits(1);
    run("check fleet --drain b").exits(0);
    run("check fleet --drain a -l kubernetes.io/hostname!=b").exits(1);
}

#[test]
fn a_plan_stops_no_guest_that_serves_disks() {
    let nodes = with_storage("nfs: ceph\n\tserver 10.0.0.9", "");
    let stuck = "vga: virtio-gl";
    nodes
        .vm("a", 101, stuck)
        .drain("a --shut-down-stuck")
        .exits(0);
    nodes.vm("a", 101, &format!("{stuck}\n{FILERS_NIC}"));
    for flag in ["--shut-down-stuck", "--restart 101"] {
        let plan = nodes.drain(&format!("a {flag} -o json")).exits(1).json();
        assert_eq!(plan["summary"]["shutDown"], 0);
        assert!(plan["blocked"].to_string().contains("serves the disks"));
    }
    let nic = "net0: name=eth0,bridge=vmbr0,hwaddr=BC:24:11:00:00:09";
    nodes.vm("a", 101, "").container("c", 102, nic);
    let said = nodes.drain("c -o proxmox").exits(1).stdout;
    assert!(
        said.contains("its move is a restart, and it serves"),
        "{said}"
    );
    assert!(!said.contains("pct migrate"), "{said}");
    nodes.container("c", 103, "");
    let checked = nodes.check();
    assert_eq!(
        [102, 103].map(|it| checked(it).0["outcome"].clone()),
        ["unknown", "ok"]
    );
}

#[test]
fn a_drain_doubts_a_server_that_may_be_a_host() {
    let nodes = with_storage("nfs: ceph\n\tserver filer", "");
    let said = nodes.drain("b").exits(1).stdout;
    assert!(said.contains("the host may be the server"), "{said}");
    nodes.drain("b --assume storage").exits(0);
    assert_eq!(
        nodes.container("a", 102, "").check()(102).0["outcome"],
        "unknown"
    );
    nodes.on("a", "proc/1/net/fib_trie", "").drain("b").exits(1);
    nodes.on("b", "proc/1/net/fib_trie", "");
    let plan = nodes.on("c", "proc/1/net/fib_trie", "").drain("b -o json");
    let gaps = plan.exits(0).json()["notChecked"].to_string();
    assert!(
        gaps.contains("a host that goes down serves disks"),
        "{gaps}"
    );
}

#[test]
fn a_fixed_tcp_port_leaves_a_start_on_another_node_unknown() {
    let nodes = Nodes::new();
    nodes.vm("a", 100, "args: -vnc 0.0.0.0:77");
    assert_answer(&nodes, "unknown", "its TCP ports are free");
    nodes.drain("a --restart 100").exits(1);
    assert_eq!(capacity(&nodes, "--assume networks")["answer"], "yes");
    nodes.drain("a --assume networks").exits(0);
    for arguments in [
        "-vnc 10.0.0.1:77",
        "-nic user,hostfwd=tcp:10.0.0.1:2222-:22",
    ] {
        nodes.vm("a", 100, &format!("args: {arguments}"));
        nodes.drain("a --assume networks").exits(1);
    }
    nodes.vm("a", 100, "args: -vnc none").drain("a").exits(0);
}

#[test]
fn a_node_that_is_offline_takes_no_guest() {
    let nodes = Nodes::new();
    nodes
        .vm("a", 100, "memory: 16384")
        .vm("b", 101, "memory: 60000");
    nodes.shared(
        ".members",
        r#"{"nodelist": {"a": {"online": 1}, "b": {"online": 1}, "c": {"online": 0}}}"#,
    );
    let result = capacity(&nodes, "");
    assert_eq!(
        result["failures"][0]["down"][0]["cause"]["topic"], "capacity",
        "{result:#}"
    );
}

#[test]
fn ha_may_miss_a_replica_and_leaves_a_stopped_guest_off() {
    let nodes = under_ha("");
    nodes
        .vm("a", 100, "scsi0: tank:vm-ID-disk-0,size=8G")
        .shared("replication.cfg", "local: 100-0\n\ttarget b\n");
    assert_answer(&nodes, "yes", r#""inAnyOrder":"no""#);
    assert_answer(
        nodes.shared("ha/resources.cfg", "vm: 100\n\tstate stopped\n"),
        "yes",
        "error, stopped or disabled",
    );
}

#[test]
fn a_retired_nodes_vote_is_not_counted_on() {
    let nodes = Nodes::new();
    let result = nodes
        .vm("a", 100, "")
        .collect("fleet")
        .0
        .run("explain fleet --remove c -o json")
        .json();
    let room = &result["whatIf"]["room"];
    assert_eq!(
        [&room["reserveBefore"], &room["reserveAfter"]],
        ["yes", "unknown"]
    );
}
