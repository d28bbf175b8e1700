//! The file of a saved plan, and the record beside it.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::drain;
use crate::support::{FLEET, Run, hostcap, read_json};

struct Saved {
    folder: TempDir,
    /// What `drain -o json` printed.
    printed: Value,
}

impl Saved {
    fn new(platform: &str, flags: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let printed = drain(
            platform,
            &format!(
                "{flags} -o json --save {}/plan.json",
                folder.path().display()
            ),
        )
        .json();
        Self { folder, printed }
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("plan.json")
    }

    fn status(&self) -> Run {
        hostcap(["maintain", self.path().to_str().unwrap(), "--status"])
    }
}

#[test]
fn a_saved_plan_holds_the_printed_one_with_its_options_and_its_downtime() {
    for platform in ["kubevirt", "proxmox", "libvirt"] {
        let mut saved = Saved::new(
            platform,
            "--all --at-once 2 --shut-down-stuck --rebalance --assume storage --stack debian-13",
        );
        let plan = read_json(saved.path());
        saved
            .printed
            .as_object_mut()
            .unwrap()
            .remove("neverChecked");
        assert_eq!(plan["drain"], saved.printed);
        assert_eq!(
            [&plan["options"]["assumed"], &plan["options"]["stack"]],
            [&json!(["storage"]), &json!(["debian-13"])]
        );
        assert_eq!(
            saved.printed["summary"]["shutDown"],
            plan["downtime"].as_array().unwrap().len()
        );
        assert!(saved.status().exits(1).stdout.contains("has not begun"));
        assert_eq!(fs::read_dir(&saved.folder).unwrap().count(), 1);
    }
}

#[test]
fn the_report_shows_the_very_plan_that_was_saved() {
    let saved = Saved::new("proxmox", "icelake-1 --host-time 7h --rebalance");
    let mut plan = read_json(saved.path());
    plan["drain"]["waves"][0]["moves"][0]["to"] = json!("<a target of the saved plan>");
    fs::write(saved.path(), plan.to_string()).unwrap();
    let (plan, page) = (saved.path(), saved.folder.path().join("page.html"));
    let line = format!(
        "report {FLEET} --vms fixtures/demo/proxmox.yaml --plan {} --out {}",
        plan.display(),
        page.display()
    );
    hostcap(line.split(' ')).exits(0);
    let page = fs::read_to_string(page).unwrap();
    for words in [
        "a target of the saved plan",
        "7 h for each host",
        "It was not planned again",
        "At the end, ",
    ] {
        assert!(page.contains(words), "{words}");
    }
    assert!(!page.contains("<a target"));
}

#[test]
fn a_plan_as_an_editor_saves_it_opens_and_a_broken_one_names_its_fault() {
    let saved = Saved::new("libvirt", "--all");
    let (text, plan) = (
        fs::read_to_string(saved.path()).unwrap(),
        read_json(saved.path()),
    );
    fs::write(
        saved.path(),
        format!("\u{feff}{}", text.replace('\n', "\r\n")),
    )
    .unwrap();
    saved.status().exits(1);
    for (pointer, value, cause) in [
        (
            "/apiVersion",
            json!("hostcap.io/v2"),
            "needs another hostcap",
        ),
        ("/kind", json!("Pod"), "it is no saved plan"),
        ("/id", json!("../x"), "lower-case letters and digits"),
        ("/options/strict", json!("maybe"), "strict"),
        ("/drain/waves/0/hosts", json!([]), "wave 1: it has no host"),
        (
            "/drain/waves/0/hosts",
            json!(["other"]),
            "other is not among reach.hosts",
        ),
        (
            "/drain/waves/1/hosts",
            plan["drain"]["waves"][0]["hosts"].clone(),
            "is in the plan twice",
        ),
    ] {
        let mut plan = plan.clone();
        *plan.pointer_mut(pointer).unwrap() = value;
        fs::write(saved.path(), plan.to_string()).unwrap();
        saved.status().fails_with(cause);
    }
    fs::write(saved.path(), &text[..text.len() / 2]).unwrap();
    saved.status().fails_with("plan.json");
}

#[test]
fn a_record_that_a_death_has_torn_opens_and_a_damaged_one_does_not() {
    let saved = Saved::new("libvirt", "icelake-1");
    let id = read_json(saved.path())["id"].take();
    let record = saved
        .folder
        .path()
        .join(format!("hostcap-plan-{}.record", id.as_str().unwrap()));
    let header = json!({"apiVersion": "hostcap.io/v1", "kind": "MaintenanceRecord", "plan": id, "waves": [["icelake-1"]]});
    let began = json!({"at": "2026-05-04T12:00:00Z", "event": "began", "run": "a1"});
    fs::write(&record, format!("{header}\n{began}\n{{\"at\":")).unwrap();
    assert!(
        saved
            .status()
            .exits(1)
            .stdout
            .contains("2026-05-04T12:00:00Z  Started")
    );
    fs::write(&record, format!("{header}\n{{\"at\":\n{began}\n")).unwrap();
    saved.status().fails_with(".record, line 2");
    // The record counts waves, so another list of them would skip a host.
    fs::write(
        &record,
        format!("{header}\n").replace("icelake-1", "icelake-2"),
    )
    .unwrap();
    saved
        .status()
        .fails_with("the plan's waves have been changed");
}
