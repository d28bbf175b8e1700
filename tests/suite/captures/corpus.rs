//! Real machines' files, against the answers of libvirt, KubeVirt and lscpu.

use std::fs;
use std::process::Command;

use serde_json::{Map, Value};
use tempfile::TempDir;

use super::probe;
use crate::support::{Run, corpus, names, read_json};

#[test]
#[ignore = "needs the corpus"]
fn every_cpu_decodes_to_libvirts_features_from_both_files() {
    let expected = read_json(corpus("cpus/expected.json"));
    let hosts = expected["hosts"].as_object().unwrap();
    assert!(hosts.len() >= 17);
    for (name, expected) in hosts {
        let reports = ["cpuid", "xml"].map(|kind| probe(corpus(&format!("cpus/{name}.{kind}"))));
        for report in &reports {
            assert_eq!(
                names(&report["cpu"]["features"]),
                names(&expected["features"]),
                "{name}"
            );
            assert_eq!(report["cpu"]["vendor"], expected["vendor"], "{name}");
            assert_eq!(
                (&report["name"], &report["guest"]),
                (&name.as_str().into(), &Value::Null)
            );
        }
        for part in ["family", "model", "stepping"] {
            assert_eq!(reports[0]["cpu"][part], reports[1]["cpu"][part], "{name}");
        }
    }
}

#[test]
#[ignore = "needs the corpus"]
fn kubevirts_files_give_kubevirts_labels() {
    let cases = fs::read_dir(corpus("kubevirt")).unwrap();
    let cases = cases.map(|entry| entry.unwrap().path());
    let cases: Vec<_> = cases.filter(|path| path.is_dir()).collect();
    assert!(cases.len() >= 8);
    for case in cases {
        let mut labels: Map<_, _> = probe(&case)["labels"].as_object().unwrap().clone();
        labels.retain(|key, _| key.starts_with("kubevirt.io/") || key.contains(".kubevirt.io/"));
        let expected = read_json(case.join("expected-labels.json"));
        assert_eq!(Value::Object(labels), expected, "{}", case.display());
    }
}

#[test]
#[ignore = "needs the corpus and tar"]
fn every_capture_gives_its_expected_values() {
    let expected = read_json(corpus("captures/expected.json"));
    let captures = expected.as_object().unwrap();
    assert!(captures.len() >= 19);
    for (file, expected) in captures {
        let path = corpus("captures").join(file);
        let report = if file.ends_with(".tar.gz") {
            let dir = TempDir::new().unwrap();
            Run::of(Command::new("tar").arg("xzf").arg(path).current_dir(&dir)).exits(0);
            probe(dir.path())
        } else {
            probe(path)
        };
        for (key, expected) in expected.as_object().unwrap() {
            let found = match key.as_str() {
                "arch" => report["arch"].clone(),
                "vendor" => report["cpu"]["vendor"].clone(),
                "onlineCpus" => report["topology"]["onlineCpus"].clone(),
                "numaNodes" => report["numa"].as_array().unwrap().len().into(),
                "usableModels" => report["guest"]["models"].clone(),
                "virtType" if report["guest"].is_null() => "qemu".into(),
                "virtType" => "kvm".into(),
                _ => panic!("{file} expects {key}, which this test does not know"),
            };
            assert_eq!(&found, expected, "{key} of {file}");
        }
    }
}
