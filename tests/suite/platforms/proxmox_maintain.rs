//! `maintain` through a real sshd, on generated Proxmox nodes with stand-ins for their commands.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use super::proxmox_nodes::Nodes;
use crate::support::process::Process;
use crate::support::wait::eventually;
use crate::support::{Run, command, repository, sshd};

/// Notes that a node was maintained, and whether it had guests.
const MAINTAIN: &str = "NODES=$PWD NODE=$HOSTCAP_HOST bin/stand-in maintain";

struct Site {
    nodes: Nodes,
    _sshd: Process,
}

impl Site {
    /// The guests under HA are given with their nodes.
    fn new(under_ha: &[(u32, &str)], rules: &str) -> Self {
        let nodes = Nodes::new();
        let (folder, script) = (
            nodes.0.path().display(),
            repository().join("tests/suite/platforms/proxmox_stand_in.py"),
        );
        nodes.program(
            "bin",
            "stand-in",
            &format!("exec python3 -S {} \"$@\"", script.display()),
        );
        for tool in ["qm", "pct", "pvesh", "ha-manager"] {
            nodes.program(
                "bin",
                tool,
                &format!("exec {folder}/bin/stand-in {tool} \"$@\""),
            );
        }
        nodes.program(
            "bin",
            "sleep",
            "case $1 in 0*) exec /bin/sleep \"$1\" ;; *) exec /bin/sleep 0.5 ;; esac",
        );
        let services = under_ha.iter().map(|(id, node)| {
            (
                format!("vm:{id}"),
                json!({"node": node, "state": "started"}),
            )
        });
        let status = json!({
            "node_status": {"a": "online", "b": "online", "c": "online"},
            "service_status": serde_json::Map::from_iter(services),
        });
        let resources = String::from_iter(under_ha.iter().map(|(id, _)| format!("vm: {id}\n\n")));
        nodes
            .shared("ha/resources.cfg", &resources)
            .shared("ha/rules.cfg", rules)
            .shared("ha/manager_status", &status.to_string());
        for (id, node) in under_ha {
            nodes.vm(node, *id, "memory: 4096");
        }
        let logins = ["a", "b", "c"].map(|node| {
            let path = format!("{folder}/bin:/usr/local/bin:/usr/bin:/bin");
            (
                node,
                format!("NODES={folder} NODE={node} PATH={path} $SSH_ORIGINAL_COMMAND"),
            )
        });
        Self {
            _sshd: sshd::start(nodes.0.path(), &logins, String::new()),
            nodes,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.nodes.0.path().join(name)
    }

    fn save_plan(&self, flags: &str) {
        for node in ["a", "b", "c"] {
            let root = self.path(node);
            self.nodes
                .0
                .run(&format!(
                    "collect {node} -F client --root {} --out fleet",
                    root.display()
                ))
                .exits(0);
        }
        self.nodes
            .0
            .run(&format!("drain {flags} --nodes fleet --save plan.json"))
            .exits(0);
    }

    fn maintain(&self, flags: &[&str]) -> Command {
        let mut maintain = command();
        maintain.current_dir(self.nodes.0.path());
        maintain
            .args([
                "maintain",
                "plan.json",
                "-F",
                "client",
                "--settle",
                "0",
                "--timeout",
                "2m",
            ])
            .args(flags);
        maintain
    }

    /// The noted lines that have these words. Nothing may have done harm.
    #[track_caller]
    fn calls(&self, words: &str) -> Vec<String> {
        let calls = fs::read_to_string(self.path("calls")).unwrap_or_default();
        assert!(!calls.contains("HARM"), "{calls}");
        calls
            .lines()
            .filter(|it| it.contains(words))
            .map(str::to_owned)
            .collect()
    }

    /// Each guest that runs, with its node.
    fn running(&self) -> Vec<String> {
        let vms = self
            .nodes
            .collect("after")
            .0
            .run("check after -o json")
            .json()["vms"]
            .take();
        let running = vms
            .as_array()
            .unwrap()
            .iter()
            .filter(|vm| vm["stopped"] != true);
        running
            .map(|vm| format!("{} {}", vm["name"], vm["host"]).replace('"', ""))
            .collect()
    }
}

#[test]
#[ignore = "needs sshd, ssh and Python"]
fn a_window_with_ha_a_container_downtime_a_failed_move_and_a_kill_loses_no_guest() {
    let site = Site::new(
        &[(101, "a"), (102, "b"), (103, "c")],
        "node-affinity: home\n\tnodes b\n\tresources vm:102\n",
    );
    site.nodes
        .vm("a", 100, "memory: 4096")
        .vm("c", 103, "memory: 4096\nivshmem: size=32");
    site.nodes
        .vm("b", 104, "memory: 4096\nvga: std,clipboard=vnc")
        .container("c", 200, "memory: 512");
    site.save_plan("--all --shut-down 103 --restart 104");
    for file in ["refuse-migrate", "hold"] {
        fs::write(site.path(file), "").unwrap();
    }
    let flags = ["--yes", "--run", MAINTAIN];
    let mut first = Process::spawn(&mut site.maintain(&flags));
    eventually("a migration is under way", || site.path("held").exists());
    Run::of(&mut site.maintain(&flags)).fails_with("another run of this plan is at work");
    assert_eq!(
        Run::of(&mut site.maintain(&["--status", "-o", "json"]))
            .exits(1)
            .json()["isRunning"],
        true
    );
    first.signal("KILL");
    first.wait();
    let status = Run::of(&mut site.maintain(&["--status"])).exits(1).stdout;
    assert!(
        status.contains("The last run died") && status.contains("under way"),
        "{status}"
    );

    // A copy has no record, so it would start from the beginning.
    fs::create_dir(site.path("copy")).unwrap();
    for file in ["plan.json", "client"] {
        fs::copy(site.path(file), site.path("copy").join(file)).unwrap();
    }
    Run::of(site.maintain(&flags).current_dir(site.path("copy")))
        .fails_with("a copy of this plan has been begun");
    site.nodes
        .0
        .run("drain a --nodes fleet --save plan.json")
        .fails_with("is being carried out");

    let mut second = Process::spawn(&mut site.maintain(&flags));
    second.wait_for_log("Waiting: still under way");
    fs::remove_file(site.path("hold")).unwrap();
    assert_eq!(second.wait(), Some(0));

    let mut maintained = site.calls(" maintain");
    maintained.sort();
    assert_eq!(maintained, ["a maintain", "b maintain", "c maintain"]);
    let running = site.running();
    assert!(
        running.len() == 6
            && running.contains(&"102 b".into())
            && running.contains(&"103 c".into()),
        "{running:?}"
    );
    assert_eq!(
        [
            site.calls("enable").len(),
            site.calls("disable").len(),
            site.calls("shutdown 103").len()
        ],
        [3, 3, 1]
    );
    let record = Run::of(&mut site.maintain(&["--status"])).exits(0).stdout;
    for words in [
        "migrate aborted",
        "Moved 100 from a to ",
        "Restarted 104 from b on ",
        "Restarted 200 from c on ",
        "Started 103 on c",
    ] {
        assert!(record.contains(words), "no {words:?} in {record}");
    }
    let calls = site.calls("");
    Run::of(&mut site.maintain(&flags)).exits(0);
    assert_eq!(site.calls(""), calls);
}

#[test]
#[ignore = "needs sshd, ssh and Python"]
fn a_command_that_failed_is_repeated_only_on_request_and_an_admins_own_mark_stays() {
    let site = Site::new(&[(101, "a")], "");
    let status = fs::read_to_string(site.path("a/etc/pve/ha/manager_status")).unwrap();
    site.nodes.shared(
        "ha/manager_status",
        &status.replace(r#""c":"online""#, r#""c":"maintenance""#),
    );
    site.save_plan("a,c");
    let answer = |text: &str, flags: &[&str]| {
        fs::write(site.path("answer"), text).unwrap();
        Run::of(
            site.maintain(flags)
                .stdin(fs::File::open(site.path("answer")).unwrap()),
        )
    };
    answer("", &[]).fails_with("add --yes");
    assert!(
        answer("n\n", &[])
            .exits(1)
            .stderr
            .contains("Wave 1 of 2: c")
    );
    assert_eq!(site.calls(""), Vec::<String>::new());

    // Without a command the operator maintains a host, and an Enter does not say that it is done.
    let run = answer("y\n\n", &[]).exits(1);
    assert!(run.stdout.contains("--done c"), "{run:?}");
    let failing = format!("{MAINTAIN}; exit 3");
    let run = answer("", &["-y", "--done", "c", "--run", &failing]).exits(1);
    assert!(run.stdout.contains("hostcap keeps VMs off a"), "{run:?}");
    let run = answer("", &["-y", "--run", MAINTAIN]).exits(1);
    assert!(
        run.stdout.contains("--repeat a") && site.calls(" maintain") == ["a maintain"],
        "{run:?}"
    );
    answer("", &["-y", "--repeat", "b"])
        .fails_with("b is not a host whose maintenance is unfinished");
    answer("a\n", &["-y", "--repeat", "a"]).exits(0);
    assert_eq!(
        site.calls("node-maintenance")
            .iter()
            .map(|it| it.split_once("maintenance ").unwrap().1)
            .collect::<Vec<_>>(),
        ["enable a", "disable a"]
    );
}

#[test]
#[ignore = "needs sshd, ssh and Python"]
fn a_vm_that_does_not_start_on_its_target_runs_at_home_again_and_is_not_stopped_twice() {
    let site = Site::new(&[], "");
    site.nodes
        .vm("a", 104, "memory: 4096\nvga: std,clipboard=vnc");
    site.save_plan("a --restart-stuck");
    fs::write(site.path("refuse-start"), "").unwrap();
    let run = Run::of(&mut site.maintain(&["-y", "--run", MAINTAIN])).exits(1);
    assert!(run.stdout.contains("104 cannot leave a"), "{run:?}");
    assert_eq!(
        (
            site.running(),
            site.calls("shutdown").len(),
            site.calls(" maintain").len()
        ),
        (vec!["104 a".to_owned()], 1, 0)
    );
}

#[test]
#[ignore = "needs sshd, ssh and Python"]
fn a_host_is_back_only_after_its_reboot_if_the_operator_says_that_it_reboots() {
    let site = Site::new(&[], "");
    site.nodes
        .on("a", "proc/sys/kernel/random/boot_id", "before\n")
        .vm("a", 100, "memory: 4096");
    site.save_plan("a");
    let mut run = Process::spawn(&mut site.maintain(&["-y", "--run", "true", "--reboots"]));
    run.wait_for_log("a has not rebooted yet");
    run.signal("INT");
    assert_eq!(run.wait(), Some(1));
    assert!(run.log().contains("not back yet  a"), "{}", run.log());
    site.nodes
        .on("a", "proc/sys/kernel/random/boot_id", "after\n");
    let run = Run::of(&mut site.maintain(&["-y", "--run", "false", "--reboots"])).exits(0);
    assert!(run.stderr.contains("a is back, after a reboot"), "{run:?}");
}

#[test]
#[ignore = "needs sshd, ssh and Python"]
fn a_node_that_has_come_to_serve_disks_is_not_maintained() {
    let site = Site::new(&[], "");
    site.nodes.vm("b", 100, "scsi0: ceph:vm-ID-disk-0,size=8G");
    site.save_plan("a");
    site.nodes
        .shared("storage.cfg", "nfs: ceph\n\tserver a\n\tcontent images\n");
    let run = Run::of(&mut site.maintain(&["--yes", "--run", MAINTAIN])).exits(1);
    let said = run.stdout + &run.stderr;
    assert!(said.contains("a: the host serves the disks"), "{said}");
    assert_eq!(site.calls("maintain"), [""; 0]);
}
