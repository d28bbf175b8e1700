//! A yes needs its evidence: of disks, networks and the VM's own host, or else the user's word.

use super::*;
use crate::support::{labels_of, list};

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn migratable(more: Value) -> Value {
    let mut spec = json!({
        "evictionStrategy": "LiveMigrate",
        "domain": {"cpu": {"model": "Westmere"}, "devices": {"autoattachPodInterface": false}},
    });
    merge(&mut spec, more);
    spec
}

fn vm(more: Value) -> Value {
    object(
        "VirtualMachine",
        "vm",
        json!({"template": {"spec": migratable(more)}}),
    )
}

fn instance(name: &str, node: &str, more: Value) -> Value {
    let mut instance = object("VirtualMachineInstance", name, migratable(more));
    instance["status"] = json!({"phase": "Running", "nodeName": node});
    instance
}

fn node(name: &str, like: &str, ready: &str) -> Value {
    let mut labels = labels_of(like);
    labels["kubernetes.io/hostname"] = name.into();
    json!({
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {
            "allocatable": {"cpu": "8", "memory": "32Gi"},
            "conditions": [{"type": "Ready", "status": ready}],
        },
    })
}

fn cluster(nodes: &[(&str, &str)], objects: &[Value]) -> Folder {
    let nodes = list(
        nodes
            .iter()
            .map(|(name, ready)| node(name, "icelake-1", ready)),
    );
    let objects = list(objects.iter().cloned());
    Folder::with(&[
        ("nodes.json", &nodes.to_string()),
        ("vms.json", &objects.to_string()),
    ])
}

const TWO: [(&str, &str); 2] = [("a", "True"), ("b", "True")];
const CHECK: &str = "check vms.json --nodes nodes.json -o json";

#[test]
fn a_disk_or_a_network_that_nothing_shows_leaves_a_move_unknown_until_it_is_assumed() {
    let devices = |xml: &str| ("vm.xml", domain(&format!("<devices>{xml}</devices>")));
    let disk = |source: &str| devices(&format!("<disk>{source}<target dev='vda'/></disk>"));
    let nic = |source: &str| devices(&format!("<interface><source {source}/></interface>"));
    let proxmox = |line: &str| ("1.conf", format!("cores: 1\n{line}"));
    let objects = |objects: &[Value]| ("vm.json", list(objects.iter().cloned()).to_string());
    let volume = |source: Value| objects(&[vm(json!({"volumes": [source]}))]);
    let multus = vm(json!({"networks": [{"name": "n", "multus": {"networkName": "lan"}}]}));
    let attachment = |config: &str| {
        object(
            "NetworkAttachmentDefinition",
            "lan",
            json!({"config": config}),
        )
    };
    let claim = json!({"claimName": "root"});
    for ((file, text), name, kind) in [
        (
            disk("<source file='/img/a.qcow2'/>"),
            "/img/a.qcow2",
            "storage",
        ),
        (disk("<source dev='/dev/vg/a'/>"), "/dev/vg/a", "storage"),
        (disk("<source pool='p' volume='v'/>"), "p/v", "storage"),
        (
            disk("<auth><secret usage='ceph'/></auth><source protocol='rbd' name='p/v'/>"),
            "ceph",
            "storage",
        ),
        (
            ("vm.xml", domain("<os><kernel>/boot/k</kernel></os>")),
            "/boot/k",
            "storage",
        ),
        (
            disk(
                "<source protocol='rbd'/><backingStore><source protocol='rbd'/><backingStore><source file='/base'/><backingStore/></backingStore></backingStore>",
            ),
            "/base",
            "storage",
        ),
        (
            disk("<source protocol='nbd'><host transport='unix' socket='/run/a'/></source>"),
            "/run/a",
            "storage",
        ),
        (
            disk("<source protocol='nbd'><host name='localhost'/></source>"),
            "localhost",
            "storage",
        ),
        (
            disk("<source protocol='rbd'><config file='/etc/c'/></source>"),
            "/etc/c",
            "storage",
        ),
        (
            disk(
                "<source protocol='rbd'><encryption format='luks'><secret uuid='1a2b'/></encryption></source>",
            ),
            "1a2b",
            "storage",
        ),
        (
            devices("<tpm><backend type='emulator'><encryption secret='3c4d'/></backend></tpm>"),
            "3c4d",
            "storage",
        ),
        (
            devices("<interface><target dev='tap7' managed='no'/></interface>"),
            "tap7",
            "networks",
        ),
        (
            devices("<interface><script path='/etc/up'/></interface>"),
            "/etc/up",
            "networks",
        ),
        (nic("bridge='br7'"), "br7", "networks"),
        (nic("network='lan' bridge='virbr1'"), "lan", "networks"),
        (nic("dev='eth3'"), "eth3", "networks"),
        (proxmox("scsi0: ceph:vm-1-disk-0"), "ceph", "storage"),
        (proxmox("scsi0: /dev/sdx,shared=1"), "/dev/sdx", "storage"),
        (
            proxmox("hookscript: local:snippets/h.sh"),
            "local:snippets/h.sh",
            "storage",
        ),
        (
            proxmox("net0: virtio=02:00:00:00:00:01,bridge=vmbr7"),
            "vmbr7",
            "networks",
        ),
        (
            volume(json!({"persistentVolumeClaim": claim})),
            "root",
            "storage",
        ),
        (
            volume(json!({"ephemeral": {"persistentVolumeClaim": claim}})),
            "root",
            "storage",
        ),
        (
            volume(json!({"hostDisk": {"path": "/d", "shared": true}})),
            "/d",
            "storage",
        ),
        (objects(std::slice::from_ref(&multus)), "lan", "networks"),
        (
            objects(&[
                multus.clone(),
                attachment(r#"{"plugins": [{"bridge": "br9"}]}"#),
            ]),
            "br9",
            "networks",
        ),
    ] {
        let folder = Folder::with(&[(file, &text)]).with_hosts(&pair("milan-1", json!({})));
        let ask = |flags: &str| {
            folder
                .check(&format!("{file} --nodes hosts --on a {flags}"))
                .remove(0)
        };
        let other = if kind == "storage" {
            "networks"
        } else {
            "storage"
        };
        let doubted = ask(&format!("--assume {other},cluster"));
        let quoted = json!(name).to_string();
        assert_eq!(
            (&doubted.0["canStart"], &doubted.0["canMove"]),
            (&json!("yes"), &json!("unknown")),
            "{text}"
        );
        assert!(
            doubted.0["blocked"].to_string().contains(&quoted),
            "{doubted:?}"
        );
        assert!(
            doubted.0["notChecked"]
                .to_string()
                .contains("nothing shows"),
            "{doubted:?}"
        );
        let assumed = ask(&format!("--assume {kind}"));
        assert_eq!(assumed.move_to("b"), "yes", "{text}");
        assert!(
            !assumed.0.to_string().contains("nothing shows"),
            "{assumed:?}"
        );
    }
}

#[test]
fn evidence_settles_a_disk_or_a_network_and_no_assumption_overrides_it() {
    let on_claim = vm(json!({"volumes": [{"persistentVolumeClaim": {"claimName": "root"}}]}));
    let ephemeral = json!({"ephemeral": {"persistentVolumeClaim": {"claimName": "root"}}});
    let on_image = vm(json!({"volumes": [ephemeral]}));
    let claim = |mode| {
        object(
            "PersistentVolumeClaim",
            "root",
            json!({"accessModes": [mode]}),
        )
    };
    let multus = vm(json!({"networks": [{"name": "n", "multus": {"networkName": "lan"}}]}));
    let overlay = json!({"config": r#"{"type": "ovn-k8s-cni-overlay"}"#});
    for (objects, flags, answer) in [
        ([on_claim.clone(), claim("ReadWriteMany")], "", "yes"),
        ([on_claim, claim("ReadWriteOnce")], "--assume storage", "no"),
        ([on_image.clone(), claim("ReadOnlyMany")], "", "yes"),
        ([on_image, claim("ReadWriteOnce")], "", "unknown"),
        (
            [
                multus,
                object("NetworkAttachmentDefinition", "lan", overlay),
            ],
            "",
            "yes",
        ),
    ] {
        let check = cluster(&TWO, &objects)
            .run(&format!("{CHECK} --on a {flags}"))
            .json();
        assert_eq!(check["vms"][0]["canMove"], answer, "{objects:?}");
    }
}

#[test]
fn a_domain_does_not_move_during_a_block_job() {
    for (job, answer) in [
        ("", "yes"),
        (
            "<mirror job='copy'><source file='/b'/></mirror>",
            "no: block job",
        ),
    ] {
        let disk = format!(
            "<disk><source protocol='rbd'><host name='mon'/></source>{job}<backingStore/></disk>"
        );
        let folder = Folder::with(&[("vm.xml", &domain(&format!("<devices>{disk}</devices>")))])
            .with_hosts(&pair("milan-1", json!({})));
        let checked = folder.check("vm.xml --nodes hosts --on a").remove(0);
        assert_verdict(&checked.move_to("b"), answer, job);
    }
}

#[test]
fn every_answer_that_rests_on_an_assumption_says_so() {
    let folder = cluster(&TWO, &[instance("vm", "a", json!({}))]);
    for line in [
        "check vms.json --nodes nodes.json",
        "drain a --vms vms.json --nodes nodes.json",
        "can-migrate a b --vm vms.json --nodes nodes.json",
    ] {
        let assuming = |more: &str| {
            let mut command = command();
            command
                .current_dir(folder.path())
                .env("HOSTCAP_ASSUME", "networks,storage");
            Run::of(command.args(line.split(' ')).args(more.split_whitespace())).exits(0)
        };
        assert_eq!(
            assuming("-o json").json()["assumed"],
            json!(["storage", "networks"]),
            "{line}"
        );
        let text = Vec::from_iter(assuming("").stdout.split_whitespace()).join(" ");
        assert!(
            text.contains("assumes that the hosts reach the same disks, and that"),
            "{text}"
        );
        assert_eq!(assuming("--assume= -o json").json()["assumed"], json!([]));
    }
    folder
        .run(&format!("{CHECK} --assume disks"))
        .fails_with("storage, networks and cluster");
}

#[test]
fn a_running_vm_needs_its_own_host_and_another() {
    let running = [instance("vm", "a", json!({}))];
    let outcome = |nodes: &[_], objects: &[Value], flags: &str| {
        let check = cluster(nodes, objects)
            .run(&format!("{CHECK} {flags}"))
            .json();
        check["vms"][0]["outcome"].as_str().unwrap().to_owned()
    };
    assert_eq!(outcome(&TWO, &running, ""), "ok");
    assert_eq!(outcome(&TWO[..1], &running, ""), "cannotMove");
    assert_eq!(outcome(&TWO[1..], &running, ""), "unknown");
    assert_eq!(outcome(&TWO, &running, "-l kubernetes.io/hostname=b"), "ok");
    // A definition that is not known to run is asked only whether it starts on the one host.
    assert_eq!(outcome(&TWO[..1], &[vm(json!({}))], ""), "ok");
    assert_eq!(outcome(&TWO[..1], &[vm(json!({}))], "--on a"), "cannotMove");
}

#[test]
fn a_vm_whose_host_is_not_known_is_fine_only_if_it_moves_from_every_host() {
    let hosts = [("a", "skylake-1"), ("b", "skylake-1"), ("new", "icelake-1")];
    let hosts = hosts.map(|(name, like)| host(name, like, json!({})));
    let folder =
        Folder::with(&[("vm.xml", &domain("<cpu mode='host-model'/>"))]).with_hosts(&hosts);
    let check = folder
        .run("check vm.xml --nodes hosts -o json")
        .exits(1)
        .json();
    assert_eq!(check["vms"][0]["outcome"], "unknown");
    assert!(
        check["problems"][0]["message"]
            .to_string()
            .contains("if that is new")
    );
    folder
        .run("check vm.xml --nodes hosts -l kubernetes.io/hostname!=new")
        .exits(0);
}

#[test]
fn nothing_leaves_a_dead_node() {
    let nodes = [("a", "Unknown"), ("b", "True"), ("empty", "Unknown")];
    let folder = cluster(&nodes, &[instance("vm", "a", json!({}))]);
    let drain = |host: &str| {
        let line = format!("drain {host} --vms vms.json --nodes nodes.json -o json");
        folder.run(&line).exits(1).json()
    };
    assert_eq!(drain("a")["answer"], "no");
    assert!(
        drain("a")["blocked"]
            .to_string()
            .contains("start again on b")
    );
    assert_eq!(drain("empty")["answer"], "unknown");
    assert_eq!(folder.run(CHECK).exits(1).json()["vms"][0]["canMove"], "no");
}

#[test]
fn fail_on_names_the_least_outcome_that_exits_1_and_ok_agrees() {
    let claim = json!({"volumes": [{"persistentVolumeClaim": {"claimName": "root"}}]});
    let selecting = |host: &str| json!({"nodeSelector": {"kubernetes.io/hostname": host}});
    for (more, exits) in [
        (json!({}), [0, 0, 0, 0]),
        (claim, [1, 1, 0, 0]),
        (selecting("a"), [1, 1, 1, 0]),
        (selecting("gone"), [1, 1, 1, 1]),
    ] {
        let folder = cluster(&TWO, &[instance("vm", "a", more)]);
        let flags = [
            "",
            "--fail-on unknown",
            "--fail-on cannot-move",
            "--fail-on cannot-start",
        ];
        for (flag, exit) in flags.into_iter().zip(exits) {
            for brief in ["", "--summary"] {
                let run = folder.run(&format!("{CHECK} {flag} {brief}")).exits(exit);
                assert_eq!(run.json()["ok"], exit == 0);
            }
        }
    }
}

#[test]
fn a_drain_that_would_shut_a_vm_down_fails_whatever_else_is_asked() {
    let fine = instance("fine", "b", json!({}));
    for (strategy, answer) in [
        ("LiveMigrate", "yes"),
        ("None", "no"),
        ("External", "unknown"),
    ] {
        let evicted = instance("evicted", "a", json!({"evictionStrategy": strategy}));
        let folder = cluster(&TWO, &[evicted, fine.clone()]);
        for flags in ["", "--fail-on cannot-start", "--name fine"] {
            let run = folder.run(&format!("{CHECK} --drain a {flags}"));
            assert_eq!(
                run.exits(i32::from(answer != "yes")).json()["drainable"],
                answer
            );
        }
    }
}

#[test]
fn the_first_cause_is_the_one_that_binds_the_vm_and_the_remedy_counts_the_others() {
    let hosts = [
        host("a", "icelake-1", json!({})),
        host("b", "skylake-1", json!({})),
    ];
    let xml = domain("<cpu mode='host-model'/><devices><shmem name='s'/></devices>");
    let folder = Folder::with(&[("vm.xml", &xml)]).with_hosts(&hosts);
    for (line, list) in [
        ("check vm.xml --nodes hosts --on a -o json", "problems"),
        (
            "drain a --vms vm.xml --nodes hosts --on a -o json",
            "blocked",
        ),
    ] {
        let cause = folder.run(line).exits(1).json()[list][0].take();
        assert_eq!(cause["topic"], "devices");
        let remedy = cause["remedy"].to_string();
        assert!(
            remedy.contains("must be mended") && remedy.contains("hostcap baseline"),
            "{remedy}"
        );
    }
}

#[test]
fn a_vm_whose_definition_is_already_mended_is_told_only_to_restart() {
    let pinned = instance(
        "vm",
        "a",
        json!({"nodeSelector": {"kubernetes.io/hostname": "a"}}),
    );
    let remedy = |objects: &[Value]| {
        cluster(&TWO, objects).run(CHECK).json()["problems"][0]["remedy"].to_string()
    };
    assert!(remedy(std::slice::from_ref(&pinned)).contains("remove kubernetes.io/hostname from"));
    assert!(remedy(&[pinned, vm(json!({}))]).contains("virtctl restart"));
}

#[test]
fn a_disk_that_nothing_shows_does_not_hide_what_an_update_breaks() {
    let claim = json!({"persistentVolumeClaim": {"claimName": "root"}});
    let running = instance("vm", "a", json!({"volumes": [claim]}));
    let folder = cluster(&TWO, &[running]);
    folder.write("after.json", list([node("a", "icelake-1", "True")]));
    let diff = folder
        .run("diff nodes.json after.json --vm vms.json -o json")
        .exits(1)
        .json();
    assert_eq!(diff["vms"][0]["broken"], true);
}
