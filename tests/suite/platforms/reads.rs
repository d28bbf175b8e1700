//! Collected folders whose files do not show one state of the fleet.

use super::*;

const NOON: &str = "2020-05-04T12:00:00Z";
const DRAIN: &str = "drain a --nodes hosts --assume storage,networks,cluster";

fn node(name: &str, cluster: &[&str]) -> Value {
    let proxmox = json!({"name": name, "clusterNodes": cluster});
    host(
        name,
        "skylake-1",
        json!({"readAt": NOON, "proxmox": proxmox}),
    )
}

fn vm(id: &str) -> Value {
    json!({"platform": "proxmox", "id": id, "state": "running", "definition": "cpu: Westmere\n",
           "runningCpu": "Westmere,enforce", "runningMachine": "pc-q35-9.2+pve1"})
}

impl Folder {
    /// A cluster of `a`, which runs VM 100, and `b`.
    fn cluster() -> Self {
        let folder = Self::with(&[]).with_hosts(&["a", "b"].map(|name| node(name, &["a", "b"])));
        folder.inventory("a", json!({"vms": [vm("100")]}));
        folder.inventory("b", json!({}));
        folder
    }

    fn inventory(&self, host: &str, patch: Value) {
        let mut inventory = json!({"apiVersion": "hostcap.io/v1", "kind": "VmInventory",
                                   "host": host, "readAt": NOON, "vms": []});
        merge(&mut inventory, patch);
        self.write(&format!("hosts/vms/{host}.json"), inventory);
    }

    fn mark_as_failed(&self, host: &str, at: &str) {
        let mark = json!({"apiVersion": "hostcap.io/v1", "kind": "FailedRead", "host": host,
                          "failedAt": at, "cause": "Connection refused"});
        self.write(&format!("hosts/failed/{host}.json"), mark);
    }

    /// Neither a drain nor a check is a yes, and both say why.
    #[track_caller]
    fn assert_in_doubt(&self, cause: &str) {
        for line in [
            DRAIN,
            "check hosts --drain a --assume cluster",
            "check hosts",
        ] {
            let result = self.run(&format!("{line} -o json")).exits(1).stdout;
            assert!(result.contains(cause), "{line}: {result}");
        }
        assert_eq!(
            self.run(&format!("{DRAIN} -o json")).json()["answer"],
            "unknown"
        );
        let summary = self.report_summary("--assume cluster");
        assert!(summary.contains("could not be judged"), "{summary}");
    }

    /// The part of the HTML report that stands above the hosts.
    fn report_summary(&self, flags: &str) -> String {
        let line = format!("report hosts --out r.html --skip-invalid {flags}");
        self.run(line.trim()).exits(0);
        let page = std::fs::read_to_string(self.path().join("r.html")).unwrap();
        let (_, body) = page.split_once("<main>").unwrap();
        body.split_once("</section>").unwrap().0.to_owned()
    }

    #[track_caller]
    fn assert_move_to_b_is_unknown(&self, cause: &str) {
        assert_verdict(
            &self.check("hosts")[0].move_to("b"),
            &format!("unknown: {cause}"),
            cause,
        );
    }
}

#[test]
fn a_whole_folder_is_a_yes_that_states_its_age() {
    let folder = Folder::cluster();
    for line in [DRAIN, "check hosts", "baseline hosts", "explain hosts"] {
        let text = folder.run(line).exits(0).stdout;
        assert!(
            text.lines().next().unwrap().ends_with(" days ago."),
            "{text}"
        );
    }
    let script = folder.run(&format!("{DRAIN} -o proxmox")).exits(0);
    assert!(script.stderr.contains("days ago"), "{script:?}");
    folder.run("report hosts --out r.html").exits(0);
    let page = std::fs::read_to_string(folder.path().join("r.html")).unwrap();
    assert!(page.contains(" days ago"));
}

#[test]
fn a_report_says_what_holds_a_drain_up_and_what_was_assumed() {
    let folder = Folder::cluster();
    let held = folder.report_summary("");
    assert!(
        held.contains("A drain of 2 hosts is not known to be safe"),
        "{held}"
    );
    assert!(!held.contains("assumes"), "{held}");
    let vouched = folder.report_summary("--assume cluster");
    assert!(
        vouched.contains("assumes that no rule of the cluster"),
        "{vouched}"
    );
    assert!(!vouched.contains("not known to be safe"), "{vouched}");
}

#[test]
fn proxmoxs_own_rules_need_an_assumption_unless_files_are_given_by_hand() {
    let folder = Folder::cluster();
    let line = "drain a --nodes hosts --assume storage,networks -o json";
    let plan = folder.run(line).exits(1).json();
    assert!(
        plan["blocked"][0]
            .to_string()
            .contains("containers, HA rules")
    );
    assert!(plan["blocked"][0]["unjudged"] == true && plan["summary"]["blocked"] == 0);
    folder.write("nodes/a/qemu-server/100.conf", "cpu: Westmere\n");
    let plan = folder.run(&format!("{line} --vms nodes")).json();
    assert_eq!(plan["blocked"], json!([]));
    assert!(
        plan["notChecked"]
            .to_string()
            .contains("containers: none was given")
    );
}

#[test]
fn earlier_files_of_a_host_that_failed_are_not_current() {
    let folder = Folder::cluster();
    folder.mark_as_failed("b", "2020-05-04T12:01:00Z");
    folder.assert_in_doubt("b could not be read at 2020-05-04T12:01:00Z (Connection refused)");
    folder.assert_move_to_b_is_unknown("b could not be read");
    folder.run("can-migrate a b --nodes hosts").exits(1);
    folder.mark_as_failed("b", "2020-05-04T11:59:00Z");
    folder.run(DRAIN).exits(0);
}

#[test]
fn deleting_the_mark_of_a_host_that_is_gone_mends_the_folder() {
    let folder = Folder::cluster();
    folder.mark_as_failed("gone", NOON);
    folder.run(DRAIN).exits(1);
    std::fs::remove_file(folder.path().join("hosts/failed/gone.json")).unwrap();
    for line in [DRAIN, "check hosts", "baseline hosts"] {
        folder.run(line).exits(0);
    }
}

#[test]
fn a_host_that_never_answered_is_not_invisible() {
    let folder = Folder::cluster();
    folder.mark_as_failed("c", NOON);
    folder.assert_in_doubt("c could not be read");
    folder
        .run("baseline hosts")
        .fails_with("c could not be read");
    folder.run("baseline hosts --skip-invalid").exits(0);
}

#[test]
fn a_node_that_is_missing_or_has_left() {
    let all = ["a", "b", "c"];
    let folder = Folder::cluster().with_hosts(&[node("a", &all), node("b", &all)]);
    folder.assert_in_doubt("c is in the Proxmox cluster of a");
    let folder = Folder::cluster().with_hosts(&[node("c", &all)]);
    folder.inventory("c", json!({}));
    folder.assert_in_doubt("a does not list c");
}

#[test]
fn one_machine_under_two_names() {
    let mut twin = node("a", &["a", "b"]);
    twin["name"] = json!("a.lan");
    Folder::cluster()
        .with_hosts(&[twin])
        .assert_in_doubt("several names: a, a.lan");
    let booted = pair("skylake-1", json!({"kernel": {"bootId": "1"}}));
    let folder = Folder::cluster().with_hosts(&booted);
    folder.assert_move_to_b_is_unknown("several names");
}

#[test]
fn a_vm_on_two_hosts_of_one_cluster() {
    let folder = Folder::cluster();
    folder.inventory("b", json!({"vms": [vm("100")]}));
    folder.assert_in_doubt("100 was seen on several hosts (a, b)");
    folder.assert_move_to_b_is_unknown("several hosts");

    let folder = Folder::cluster().with_hosts(&[node("c", &["c"])]);
    folder.inventory("c", json!({"vms": [vm("100")]}));
    folder.run(DRAIN).exits(0);
}

#[test]
fn a_domain_that_runs_on_two_hosts() {
    let folder = Folder::with(&[]).with_hosts(&pair("skylake-1", json!({})));
    let xml = domain("<uuid>1</uuid><cpu><model>Westmere</model></cpu>");
    let vms = |state| json!({"vms": [{"platform": "libvirt", "id": "vm", "state": state, "definition": xml}]});
    folder.inventory("a", vms("running"));
    folder.inventory("b", vms("running"));
    folder.assert_in_doubt("vm was seen on several hosts");
    folder.inventory("b", vms("stopped"));
    assert!(!folder.run(DRAIN).stdout.contains("several hosts"));
}

#[test]
fn a_vm_that_no_host_has_or_that_is_under_way() {
    let folder = Folder::cluster();
    folder.inventory("b", json!({"proxmoxClusterVms": {"100": "a", "101": "a"}}));
    folder.assert_in_doubt("b saw VM 101 on a");
    let mut leaving = vm("101");
    leaving["definition"] = json!("cpu: Westmere\nlock: migrate\n");
    folder.inventory("b", json!({"vms": [leaving]}));
    assert!(
        folder
            .run(DRAIN)
            .exits(1)
            .stdout
            .contains("migrating from b")
    );
}

#[test]
fn reads_that_lie_far_apart() {
    let folder = Folder::cluster();
    folder.inventory("b", json!({"readAt": "2020-05-04T11:45:00Z"}));
    folder.run(DRAIN).exits(0);
    folder.inventory("b", json!({"readAt": "2020-05-04T11:44:00Z"}));
    folder.assert_in_doubt("a was read 16 minutes after b");
    folder.assert_move_to_b_is_unknown("16 minutes");
    folder.inventory("b", json!({"readAt": null}));
    folder.assert_in_doubt("an unknown time after b");
    folder.inventory("a", json!({"readAt": null, "vms": [vm("100")]}));
    folder.run(DRAIN).exits(0);
}

#[test]
fn one_hosts_vms_count_once() {
    let folder = Folder::cluster();
    assert_eq!(folder.check("hosts hosts/vms/a.json").len(), 1);
    let other =
        json!({"apiVersion": "hostcap.io/v1", "kind": "VmInventory", "host": "a", "vms": []});
    folder.write("old.json", other);
    folder
        .run("check hosts old.json")
        .fails_with("another read of the VMs of a");
}

#[test]
fn neither_a_diff_nor_a_baseline_passes_over_a_node_that_was_not_read() {
    let folder = Folder::cluster();
    let lines = [
        "diff hosts hosts",
        "baseline hosts",
        "baseline hosts -o proxmox",
    ];
    for line in lines {
        folder.run(line).exits(0);
    }
    let folder = folder.with_hosts(&["a", "b"].map(|name| node(name, &["a", "b", "unread"])));
    for line in lines {
        let run = folder.run(line).exits(1);
        assert!((run.stdout + &run.stderr).contains("unread"), "{line}");
    }
    let diff = folder.run("diff hosts hosts -o json").json();
    assert!(diff["ok"] == false && diff["unjudged"][0]["vms"] == json!(["unread"]));
    folder.run("baseline hosts --skip-invalid").exits(0);
}

#[test]
fn no_drain_is_a_yes_while_a_vm_runs_on_a_host_of_another_name() {
    let folder = Folder::cluster();
    folder.write("nodes/a/qemu-server/100.conf", "cpu: Westmere\n");
    let line = "check nodes --nodes hosts --drain a --assume storage,networks,cluster --fail-on cannot-start -o json";
    assert_eq!(folder.run(line).exits(0).json()["drainable"], "yes");
    folder.write("nodes/alias/qemu-server/101.conf", "cpu: Westmere\n");
    assert_eq!(folder.run(line).exits(1).json()["drainable"], "unknown");
}
