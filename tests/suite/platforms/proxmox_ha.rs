//! What Proxmox's HA manager makes of a move, and the lines that ask it for one.

use std::process::Command;

use serde_json::json;

use super::assert_verdict;
use super::proxmox_nodes::Nodes;
use crate::support::Run;

/// Nodes whose guests are all under HA. Each is a VMID with its node and its HA settings.
fn under_ha(guests: &[(u32, &str, &str)], rules: &str) -> Nodes {
    let nodes = Nodes::new();
    let resources = guests
        .iter()
        .map(|(id, _, more)| format!("vm: {id}\n\t{more}\n\n"));
    nodes
        .shared("ha/resources.cfg", &String::from_iter(resources))
        .shared("ha/rules.cfg", rules);
    for (id, node, _) in guests {
        nodes.vm(node, *id, "memory: 4096");
    }
    nodes
}

#[test]
fn node_rules_and_groups_close_nodes() {
    let rules = "node-affinity: licensed\n\tnodes a,b\n\tresources vm:100\n\tstrict 1\n\n\
        node-affinity: rack\n\tnodes a:2,b:2,c:1\n\tresources vm:101,vm:102\n\n\
        node-affinity: off\n\tdisable 1\n\tnodes a\n\tresources vm:103\n\tstrict 1\n\n\
        future-affinity: new\n\tresources vm:107\n";
    let settings = [
        "",
        "",
        "failback 0",
        "",
        "group two",
        "group soft",
        "group two\n\tstate ignored",
        "",
    ];
    let nodes = under_ha(
        &Vec::from_iter((100..).zip(settings).map(|(id, it)| (id, "a", it))),
        rules,
    );
    nodes.shared(
        "ha/groups.cfg",
        "group: two\n\tnodes a,b\n\trestricted 1\n\ngroup: soft\n\tnodes a\n\tnofailback 1\n",
    );
    let checked = nodes.check();
    let to_c = [
        "no: restricted to",
        "no: would move it on",
        "yes",
        "yes",
        "no: HA group two",
        "yes",
        "yes",
    ];
    for (id, expected) in (100..).zip(to_c) {
        assert_verdict(&checked(id).move_to("c"), expected, &id.to_string());
        assert_eq!(checked(id).move_to("b"), "yes", "{id}");
    }
    assert_verdict(
        &checked(107).move_to("b"),
        "unknown: does not understand",
        "a new kind of rule",
    );
}

#[test]
fn the_managers_state_counts() {
    let nodes = under_ha(&[(100, "a", ""), (101, "a", ""), (102, "a", "")], "");
    nodes.vm("a", 103, "");
    let service = |state| json!({"node": "a", "state": state});
    let mut status = json!({
        "node_status": {"a": "online", "b": "maintenance", "c": "online"},
        "service_status": {"vm:100": service("started"), "vm:101": service("error"), "vm:102": service("migrate")},
    });
    let checked = nodes
        .shared("ha/manager_status", &status.to_string())
        .check();
    assert_verdict(
        &checked(100).move_to("b"),
        "no: in maintenance",
        "a guest of HA",
    );
    assert_eq!(
        [checked(100).move_to("c"), checked(103).move_to("b")],
        ["yes"; 2]
    );
    assert_verdict(
        &checked(101).move_to("c"),
        "no: state error",
        "a failed guest",
    );
    assert_verdict(
        &checked(102).move_to("c"),
        "unknown: state migrate",
        "a guest on its way",
    );
    nodes.shared("datacenter.cfg", "crs: ha=dynamic,ha-auto-rebalance=1\n");
    assert!(
        nodes.check()(100)
            .list("warnings")
            .contains("even out the load")
    );
    status["disarm"] = json!({"mode": "freeze"});
    let checked = nodes
        .shared("ha/manager_status", &status.to_string())
        .check();
    assert_verdict(
        &checked(100).move_to("c"),
        "unknown: disarmed",
        "a disarmed manager",
    );
    let plan = nodes.drain("a --shut-down 100").exits(1).stdout;
    assert!(plan.contains("if it were shut down"), "{plan}");
    let checked = nodes
        .shared("ha/manager_status", "")
        .shared("ha/rules.cfg", "nodes a")
        .check();
    assert_verdict(
        &checked(103).move_to("c"),
        "unknown: line 1 of ha/rules.cfg",
        "a damaged file",
    );
}

#[test]
fn guests_that_stay_apart_never_meet() {
    let rule =
        |guests| format!("resource-affinity: apart\n\taffinity negative\n\tresources {guests}\n");
    let nodes = under_ha(
        &[(100, "a", ""), (101, "b", ""), (102, "c", "")],
        &rule("vm:100,vm:101"),
    );
    assert_verdict(
        &nodes.check()(100).move_to("b"),
        "no: keeps it apart",
        "its rival's node",
    );
    assert_eq!(
        nodes.drain("a -o json").exits(0).json()["waves"][0]["moves"][0]["to"],
        "c"
    );
    nodes
        .shared("ha/rules.cfg", &rule("vm:100,vm:101,vm:102"))
        .drain("a")
        .exits(1);
}

#[test]
fn guests_that_belong_together_move_as_one() {
    let rule = "resource-affinity: pair\n\taffinity positive\n\tresources vm:100,vm:101\n";
    let nodes = under_ha(&[(100, "a", ""), (101, "a", "")], rule);
    let plan = nodes
        .available_gib("b", 6)
        .drain("a -o json")
        .exits(0)
        .json();
    let moves = plan["waves"][0]["moves"].as_array().unwrap();
    assert!(
        moves.len() == 2 && moves.iter().all(|it| it["to"] == "c"),
        "{plan}"
    );
    assert_eq!(
        nodes
            .drain("a -o proxmox")
            .stdout
            .matches("ha-manager migrate")
            .count(),
        1
    );
    nodes.available_gib("c", 6).drain("a").exits(1);
    nodes
        .bridge("a", "dmz", 1500)
        .vm("a", 101, "net0: e1000=BC:24:11:00:00:01,bridge=dmz");
    assert_verdict(
        &nodes.check()(100).move_to("c"),
        "no: HA takes 101 along",
        "a companion's bridge",
    );
}

/// Runs a script against a stand-in for HA, which shows a move only after two looks, and makes it
/// only if `obeys`. Maintenance sends the guest to node `c`, and its end brings it back.
fn run_against_ha(nodes: &Nodes, script: &str, obeys: bool) -> (Run, String) {
    let manager = format!(
        r#"case "$*" in
        status) cat lrm; if [ -s looks ]; then sed -i 1d looks; echo 'service vm:100 (a, migrate)'; else echo "service vm:100 ($(cat node), started)"; fi; exit ;;
        migrate*) if {obeys}; then echo $3 >node; seq 2 >looks; fi ;;
        *enable*) echo 'lrm a (maintenance mode, watchdog active)' >lrm; if grep -q a node; then : >held; echo c >node; seq 2 >looks; fi ;;
        *disable*) : >lrm; if [ -e held ]; then echo a >node; fi ;;
        esac; echo "$*" >>log"#
    );
    nodes
        .program("shell", "ha-manager", &manager)
        .program("shell", "sleep", "")
        .program("shell", "pct", "");
    nodes.program(
        "shell",
        "qm",
        r#"echo "qm $*" >>log; if [ -s looks ] || grep -q a node; then echo 100 running; fi"#,
    );
    nodes
        .on("shell", "node", "a\n")
        .on("shell", "lrm", "")
        .on("shell", "log", "");
    let folder = nodes.0.path().join("shell");
    let path = format!("{}:/usr/bin:/bin", folder.display());
    let run = Run::of(
        Command::new("/bin/sh")
            .args(["-ec", script])
            .env("PATH", path)
            .current_dir(&folder),
    );
    (run, std::fs::read_to_string(folder.join("log")).unwrap())
}

#[test]
fn the_lines_wait_for_ha_and_fail_if_it_drops_the_request() {
    let nodes = under_ha(&[(100, "a", "")], "");
    let script = nodes
        .available_gib("c", 1)
        .drain("a -o proxmox")
        .exits(0)
        .stdout;
    let (run, log) = run_against_ha(&nodes, &script, true);
    assert!(
        run.exits(0).stdout.is_empty() && log.starts_with("migrate vm:100 b\n"),
        "{log}"
    );
    let (run, log) = run_against_ha(&nodes, &script, false);
    assert!(
        run.exits(1).stderr.contains("HA has not moved 100") && !log.contains("qm list"),
        "{log}"
    );
}

#[test]
fn a_guest_that_ha_would_bring_back_leaves_by_maintenance_mode() {
    let nodes = under_ha(
        &[(100, "a", "")],
        "node-affinity: home\n\tnodes a:2,b:1,c:1\n\tresources vm:100\n",
    );
    assert_verdict(
        &nodes.check()(100).move_to("b"),
        "no: would move it on",
        "a plain move",
    );
    nodes.0.run("check fleet --drain a").exits(0);
    let plan = nodes
        .available_gib("c", 30)
        .drain("a -o json")
        .exits(0)
        .json();
    assert_eq!(plan["waves"][0]["moves"][0]["returns"], true);
    let (run, log) = run_against_ha(&nodes, &nodes.drain("a -o proxmox").stdout, true);
    assert_eq!(
        run.code,
        Some(0),
        "{log}{}",
        nodes.drain("a -o proxmox").stdout
    );
    let calls = [
        "crm-command node-maintenance enable a",
        "migrate vm:100 b",
        "qm list",
        "crm-command node-maintenance disable a",
    ];
    assert_eq!(Vec::from_iter(log.lines()), calls);
    // HA chooses by itself, so each node that it may choose must take the guest.
    nodes.bridge("a", "dmz", 1500).bridge("b", "dmz", 1500).vm(
        "a",
        100,
        "net0: e1000=BC:24:11:00:00:01,bridge=dmz",
    );
    assert!(nodes.drain("a").exits(1).stdout.contains("may choose c"));
}

#[test]
fn a_copy_of_etc_pve_gives_the_rules_too() {
    let nodes = under_ha(
        &[(100, "a", "")],
        "node-affinity: two\n\tnodes a,b\n\tresources vm:100\n\tstrict 1\n",
    );
    let checked = nodes
        .collect("hosts --no-vms")
        .0
        .check("a/etc/pve --nodes hosts")
        .remove(0);
    assert_verdict(&checked.move_to("c"), "no: HA rule two", "a rule in a file");
    nodes.shared(
        "ha/rules.cfg",
        "node-affinity: two\n\tnodes a:x\n\tresources vm:100\n",
    );
    nodes
        .0
        .run("check a/etc/pve --nodes hosts")
        .fails_with("rules.cfg, line 1");
}

#[test]
fn a_container_does_not_stop_the_vms_that_it_takes_along() {
    let nodes = under_ha(
        &[(101, "a", "")],
        "resource-affinity: pair\n\taffinity positive\n\tresources ct:100,vm:101\n",
    );
    nodes
        .container("a", 100, "")
        .shared("ha/resources.cfg", "ct: 100\n\nvm: 101\n");
    let script = nodes.drain("a -o proxmox").exits(0).stdout;
    assert!(
        script.contains("ha-manager migrate ct:100") && !script.contains("ha-manager relocate"),
        "{script}"
    );
}

#[test]
fn every_node_that_ha_may_choose_needs_room() {
    let nodes = under_ha(
        &[(100, "a", "")],
        "node-affinity: home\n\tnodes a:2,b:1,c:1\n\tresources vm:100\n",
    );
    let script = nodes
        .available_gib("c", 1)
        .drain("a -o proxmox")
        .exits(1)
        .stdout;
    assert!(
        script.contains("may choose c, which has no room"),
        "{script}"
    );
    assert!(!script.contains("\nha-manager crm-command"), "{script}");
}

#[test]
fn a_node_that_was_in_maintenance_stays_so() {
    let nodes = under_ha(&[(100, "b", "")], "");
    nodes
        .shared(
            "ha/manager_status",
            r#"{"node_status": {"a": "maintenance"}}"#,
        )
        .vm("a", 101, "");
    let script = nodes.drain("a -o proxmox").exits(0).stdout;
    assert!(
        script.contains("qm migrate 101") && !script.contains("node-maintenance"),
        "{script}"
    );
}

#[test]
fn nothing_is_proven_of_a_guest_whose_companion_may_be_shut_down() {
    let nodes = under_ha(
        &[(100, "a", ""), (101, "a", "")],
        "resource-affinity: pair\n\taffinity positive\n\tresources vm:100,vm:101\n",
    );
    nodes.vm("a", 101, "ivshmem: size=1");
    assert_eq!(nodes.drain("a -o json").json()["answer"], "no");
    assert_eq!(
        nodes.drain("a --shut-down 101 -o json").json()["answer"],
        "unknown"
    );
}

#[test]
fn rules_that_were_not_read_are_named() {
    let nodes = under_ha(&[(100, "a", "")], "");
    let by_hand = "a/etc/pve/local/qemu-server/100.conf --nodes hosts";
    let gaps = |flags| nodes.0.check(&format!("{by_hand} {flags}"))[0].list("notChecked");
    nodes.collect("hosts --no-vms");
    assert!(gaps("").contains("HA rules, replication jobs: none was given"));
    assert!(!gaps("--assume cluster").contains("HA rules"));
    let checked = nodes.shared("ha/manager_status", "{").check();
    assert_verdict(
        &checked(100).move_to("b"),
        "unknown: ha/manager_status was not read",
        "a damaged file",
    );
}
