use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use super::{FROZEN, available, class, condition};
use crate::support::qemu::Qemu;
use crate::support::{Run, exact, hostcap, names, read_json, repository};

fn evaluate(classes: &str, nodes: &[&str]) -> Run {
    let file = tempfile::NamedTempFile::with_suffix(".yaml").unwrap();
    fs::write(&file, classes).unwrap();
    let start = [
        "class",
        file.path().to_str().unwrap(),
        "-o",
        "json",
        "--nodes",
    ];
    hostcap(start.iter().chain(nodes))
}

fn discovery() -> String {
    exact(class("any", json!({"cpu": {"type": "Discovery"}}))).to_string()
}

#[test]
fn the_text_leads_with_the_conclusion() {
    let run = hostcap([
        "class",
        "fixtures/classes.yaml",
        "--nodes",
        "fixtures/fleet",
    ])
    .exits(0);
    assert!(
        run.stdout.starts_with("5 classes, 5 ready\n"),
        "{}",
        run.stdout
    );
    assert!(run.stdout.contains("genoa-1, milan-1, milan-2\n"));
    assert_eq!(run.stderr, "");
}

#[test]
fn its_own_output_is_a_frozen_class() {
    let [old, new] = [
        "fixtures/fleet/broadwell-1.json",
        "fixtures/fleet/icelake-1.json",
    ];
    let first = evaluate(&discovery(), &[old, new]).exits(0);
    let frozen = &first.json()["items"][0];
    let features = |file| names(&read_json(repository().join(file))["guest"]["features"]);
    let enabled = names(&frozen["status"]["cpuFeatures"]["enabled"]);
    assert_eq!(enabled, &features(old) & &features(new));
    assert!(frozen["metadata"]["annotations"][FROZEN].is_string());

    let later = &evaluate(&first.stdout, &[new]).exits(0).json()["items"][0]["status"];
    assert_eq!(later["cpuModel"], frozen["status"]["cpuModel"]);
    assert_eq!(available(later), "icelake-1");
    assert!(condition(later, "Drifted").starts_with("True FeaturesGained"));
}

#[test]
fn a_bad_selector_is_named_and_spares_the_other_classes() {
    let selector = json!({"matchExpressions": [{"key": "zone", "operator": "Near"}]});
    let bad = class(
        "bad",
        json!({"cpu": {"type": "Host"}, "nodeSelector": selector}),
    );
    let run = evaluate(
        &format!("---\n{bad}\n---\n{}", discovery()),
        &["fixtures/fleet"],
    )
    .exits(1);
    assert!(
        run.stderr.contains("class bad: spec.nodeSelector"),
        "{}",
        run.stderr
    );
    let items = &run.json()["items"];
    assert_eq!(items[0]["status"]["phase"], "Ready");
    assert!(condition(&items[1]["status"], "Ready").contains("\"Near\" is not an operator"));
}

#[test]
fn unreadable_input_gives_no_answer() {
    let whole = discovery();
    let pod = r#"{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}"#;
    let twice = format!("---\n{whole}\n---\n{whole}");
    evaluate(&twice, &["fixtures/fleet"]).fails_with("twice");
    for text in ["", &whole[..whole.len() / 2], pod] {
        evaluate(text, &["fixtures/fleet"]).fails_with(".yaml");
    }
    hostcap(["class", "fixtures/classes.yaml"]).fails_with("--nodes");
    hostcap(["class", "--cluster"]).fails_with("kubeconfig");
}

#[test]
#[ignore = "needs QEMU"]
fn qemu_expands_a_discovered_model_to_the_enabled_features() {
    let catalog = hostcap_compute::cpu::catalog::Catalog::builtin();
    let mut qemu = Qemu::start(&["-machine", "none", "-accel", "tcg"]).unwrap();
    let comparable = |features: BTreeSet<String>| -> BTreeSet<String> {
        let is_compared =
            |name: &&String| *name != "invtsc" && !catalog.accelerator_features().contains(name);
        features.iter().filter(is_compared).cloned().collect()
    };
    for pool in [
        &["broadwell-1", "sapphirerapids-1"][..],
        &["skylake-1", "icelake-1"],
        &["rome-1", "genoa-1"],
        &["milan-1", "cascadelake-1"],
    ] {
        let files: Vec<_> = pool
            .iter()
            .map(|n| format!("fixtures/fleet/{n}.json"))
            .collect();
        let files: Vec<_> = files.iter().map(String::as_str).collect();
        let status = &evaluate(&discovery(), &files).exits(0).json()["items"][0]["status"];
        let model = &status["cpuModel"];
        let flags = |list: &str, on: bool| {
            let listed = names(&model[list]).into_iter();
            listed.map(move |name| (catalog.qemu_name(&name).to_owned(), Value::from(on)))
        };
        let props: serde_json::Map<_, _> = flags("require", true)
            .chain(flags("disable", false))
            .collect();
        let request = json!({"type": "static", "model": {"name": model["name"], "props": props}});
        let expansion = qemu.call("query-cpu-model-expansion", request);
        let given = (expansion["model"]["props"].as_object().unwrap().iter())
            .filter(|(_, on)| **on == true)
            .filter_map(|(name, _)| Some(catalog.feature(name)?.name.clone()));
        let enabled = names(&status["cpuFeatures"]["enabled"]);
        assert_eq!(comparable(given.collect()), comparable(enabled), "{pool:?}");
    }
}
