//! Files and annotations that the release wrote, opened by today's binary.

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::STORED;
use crate::support::{FLEET, class, hostcap, names, read_json, repository};

const FROZEN: &str = "hostcap.io/frozen";

fn stored(name: &str) -> Value {
    read_json(repository().join(STORED).join(name))
}

fn saved(value: &Value) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, value.to_string()).unwrap();
    file
}

/// `read` holds all of `stored`, and perhaps more fields.
#[track_caller]
fn assert_keeps(stored: &Value, read: &Value, place: &str) {
    match stored {
        Value::Object(fields) => {
            for (name, value) in fields {
                assert_keeps(value, &read[name], &format!("{place}.{name}"));
            }
        }
        Value::Array(items) => {
            assert_eq!(read.as_array().map(Vec::len), Some(items.len()), "{place}");
            for (at, item) in items.iter().enumerate() {
                assert_keeps(item, &read[at], &format!("{place}[{at}]"));
            }
        }
        value => assert_eq!(value, read, "{place}"),
    }
}

#[test]
fn a_host_report_loses_nothing() {
    let path = format!("{STORED}/report.json");
    let read = hostcap(["probe", &path, "-ojson"]).exits(0).json();
    let mut report = stored("report.json");
    // Labels are derived from the report, and have a test of their own.
    report.as_object_mut().unwrap().remove("labels");
    assert_keeps(&report, &read, "report");
}

fn frozen_record(class: &Value) -> Value {
    serde_json::from_str(class["metadata"]["annotations"][FROZEN].as_str().unwrap()).unwrap()
}

#[test]
fn a_frozen_class_keeps_its_cpu_on_hosts_that_would_give_it_a_richer_one() {
    let classes = stored("classes.json");
    let path = format!("{STORED}/classes.json");
    let (amd, intel) = (
        format!("{FLEET}/genoa-1.json"),
        format!("{FLEET}/sapphirerapids-1.json"),
    );
    let read = hostcap(["class", &path, "-ojson", "--nodes", &amd, &intel]).json();
    for (at, before) in classes["items"].as_array().unwrap().iter().enumerate() {
        let (after, record) = (&read["items"][at], frozen_record(before));
        assert_eq!(after["spec"], before["spec"]);
        assert_eq!(frozen_record(after), record);
        let status = &after["status"];
        assert_eq!(status["cpuFeatures"]["enabled"], record["features"]);
        assert_eq!(status["cpuModel"]["name"], record["cpuModel"]["name"]);
        for list in ["require", "disable"] {
            let mut given = names(&status["cpuModel"][list]);
            // The status requires invtsc only while every node can keep its frequency.
            given.remove("invtsc");
            assert_eq!(given, names(&record["cpuModel"][list]), "{list}");
        }
    }
}

#[test]
fn a_class_that_was_frozen_with_its_hazards_stays_ready() {
    let before = stored("classes.json")["items"][0].take();
    assert!(before["metadata"]["annotations"]["hostcap.io/profile"].is_null());
    let file = saved(&before);
    let path = file.path().to_str().unwrap();
    let read = hostcap(["class", path, "-ojson", "--nodes", FLEET]).exits(0);
    let after = read.json()["items"][0].take();
    assert_eq!(frozen_record(&after), frozen_record(&before));
    assert_eq!(after["status"]["phase"], "Ready");
    assert!(names(&after["status"]["cpuFeatures"]["enabled"]).contains("invtsc"));
}

#[test]
fn all_that_a_class_applied_to_a_vm_can_be_taken_back() {
    let plain = saved(&class("plain", json!({"cpu": {"type": "Host"}})));
    let moved_to_plain = |name: &str| {
        let mut vm = stored(name);
        vm["metadata"]["labels"]["hostcap.io/class"] = json!("plain");
        let vm = saved(&vm);
        let [vm, class] = [&vm, &plain].map(|file| file.path().to_str().unwrap());
        hostcap(["render", vm, "--class", class, "-ojson"])
            .exits(0)
            .json()
    };
    assert_eq!(
        moved_to_plain("vm-with-class.json"),
        moved_to_plain("vm-before-class.json")
    );
}

#[test]
fn a_vm_that_stays_in_its_class_keeps_its_spec() {
    let [vm, class] = ["vm-with-class", "placed-class"].map(|name| format!("{STORED}/{name}.json"));
    let rendered = hostcap(["render", &vm, "--class", &class, "-ojson"]).exits(0);
    assert_eq!(
        rendered.json()["spec"],
        stored("vm-with-class.json")["spec"]
    );
}

#[test]
fn a_saved_plan_and_its_record_lose_nothing() {
    let read = hostcap([
        "maintain",
        &format!("{STORED}/plan.json"),
        "--status",
        "-ojson",
    ])
    .exits(0)
    .json();
    let name = format!(
        "hostcap-plan-{}.record",
        stored("plan.json")["id"].as_str().unwrap()
    );
    let record = std::fs::read_to_string(repository().join(STORED).join(name)).unwrap();
    let events = record
        .lines()
        .skip(1)
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert_keeps(&events.collect(), &read["record"], "record");
    assert_eq!(
        read["waves"],
        stored("plan.json")["drain"]["summary"]["waves"]
    );
}
