//! Quorums on the command line, from a collected folder to the printed lines.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Run, command, report_of};

/// A folder as `collect` writes it, of a cluster without VMs.
fn cluster(nodes: &[&str], quorum: &Value) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("vms")).unwrap();
    for name in nodes {
        let mut report = report_of("milan-1");
        report["name"] = json!(name);
        report["proxmox"] = json!({"name": name, "clusterNodes": nodes, "quorum": quorum});
        let vm = json!({"platform": "proxmox", "id": format!("10{}", &name[3..]), "state": "stopped", "definition": "cpu: EPYC\n"});
        let vms = json!({"apiVersion": "hostcap.io/v1", "kind": "VmInventory", "host": name, "vms": [vm]});
        for (place, content) in [("", report), ("vms/", vms)] {
            let file = folder.path().join(format!("{place}{name}.json"));
            fs::write(file, content.to_string()).unwrap();
        }
    }
    folder
}

fn run(folder: &Path, line: &str) -> Run {
    Run::of(command().current_dir(folder).args(line.split(' ')))
}

/// The folder shows no containers or HA rules. Vouching for those overrides no vote.
fn vouched(folder: &Path, line: &str) -> Run {
    run(folder, &format!("{line} --assume cluster"))
}

#[test]
fn waves_shrink_to_keep_the_votes_and_a_check_refuses_the_same_hosts() {
    let folder = cluster(&["pve1", "pve2", "pve3", "pve4", "pve5"], &json!({}));
    let plan = vouched(folder.path(), "drain --all --at-once 5 --nodes . -o json");
    let waves = plan.exits(0).json()["waves"].take();
    let size = |wave: &Value| wave["hosts"].as_array().unwrap().len();
    assert_eq!(
        Vec::from_iter(waves.as_array().unwrap().iter().map(size)),
        [2, 2, 1]
    );
    vouched(folder.path(), "check . --drain pve1,pve2").exits(0);
    let text = vouched(folder.path(), "check . --drain pve1,pve2,pve3")
        .exits(1)
        .stdout;
    assert!(text.contains("costs the quorum of Proxmox"), "{text}");
}

#[test]
fn two_nodes_without_a_qdevice_are_told_the_cure_and_not_to_go_on() {
    let folder = cluster(&["pve1", "pve2"], &json!({}));
    let plan = vouched(folder.path(), "drain pve1 --nodes . -o json")
        .exits(1)
        .json();
    assert_eq!(plan["answer"], "no");
    let script = vouched(folder.path(), "drain pve1 --nodes . -o proxmox")
        .exits(1)
        .stdout;
    assert!(script.contains("pvecm qdevice setup"), "{script}");
    assert!(!script.contains("Now maintain"), "{script}");

    let folder = cluster(&["pve1", "pve2"], &json!({"deviceVotes": 1}));
    let text = vouched(folder.path(), "drain pve1 --nodes .")
        .exits(0)
        .stdout;
    assert!(text.contains("rests on its QDevice"), "{text}");
}

#[test]
fn a_collected_folder_without_the_votes_is_unknown_unless_the_user_vouches() {
    let folder = cluster(&["pve1", "pve2", "pve3"], &Value::Null);
    let plan = run(folder.path(), "drain pve1 --nodes . -o json");
    assert_eq!(
        plan.exits(1).json()["waves"][0]["quorums"][0]["effect"],
        "unknown"
    );
    run(folder.path(), "drain pve1 --nodes . --assume cluster").exits(0);
}

#[test]
fn collect_reads_the_votes_the_offline_nodes_and_ceph() {
    let root = tempfile::tempdir().unwrap();
    let members = r#"{"nodelist": {"a": {"online": 1, "ip": "192.0.2.1"}, "b": {"online": 0}}}"#;
    let corosync = "nodelist {\n node {\n name: a\n quorum_votes: 2\n }\n}\ntotem {\n}\n";
    for (path, text) in [
        ("etc/pve/.members", members),
        ("etc/pve/corosync.conf", corosync),
        ("etc/pve/ceph.conf", "[global]\n\tmon_host = 192.0.2.1\n"),
        ("etc/pve/nodes/a/qemu-server/.keep", ""),
        ("var/lib/ceph/osd/ceph-0/whoami", "0"),
    ] {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    for (target, link) in [
        ("nodes/a", "etc/pve/local"),
        ("/proc", "proc"),
        ("/sys", "sys"),
    ] {
        std::os::unix::fs::symlink(target, root.path().join(link)).unwrap();
    }
    let collected = || {
        let out = tempfile::tempdir().unwrap();
        let line = format!("collect --local --root {} --out .", root.path().display());
        let run = run(out.path(), &line);
        let mut files = fs::read_dir(&out).unwrap().map(|it| it.unwrap().path());
        let report = files.find_map(|path| {
            let report: Value = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
            report.get("proxmox").cloned()
        });
        report.unwrap_or_else(|| panic!("{run:?}"))["quorum"].take()
    };
    let quorum = collected();
    assert_eq!(
        (&quorum["votes"], &quorum["offline"]),
        (&json!({"a": 2}), &json!(["b"]))
    );
    let ceph = &quorum["ceph"];
    assert_eq!(
        (&ceph["monitors"], &ceph["hasOsds"]),
        (&json!(["a"]), &json!(true))
    );
    fs::remove_file(root.path().join("etc/pve/corosync.conf")).unwrap();
    assert_eq!(collected(), Value::Null);
}
