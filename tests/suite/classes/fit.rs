use serde_json::json;

use super::world::node;
use super::{File, class, items, sized_class};
use crate::support::{Run, hostcap};

fn fit(flags: &str) -> Run {
    hostcap(format!("fit fixtures/classes.yaml {flags}").split(' '))
}

#[test]
fn a_refusal_says_why_and_what_is_near() {
    assert_eq!(
        fit("--name intel --cores 5 --memory 3Gi --core-fraction 50")
            .exits(1)
            .stdout,
        "5 cores (50% of each requested), 3Gi does not fit class intel
  Because       no policy covers 5 cores, only 1-4, 6-32
  Nearest       4 cores (50% of each requested), 3Gi
                6 cores (100% of each requested), 6Gi
"
    );
}

#[test]
fn only_the_nodes_of_the_class_have_room() {
    let on_fleet = |size| {
        fit(&format!(
            "--name milan {size} -o json --nodes fixtures/fleet"
        ))
    };
    let small = on_fleet("--cores 2 --memory 4Gi").exits(0).json();
    let names: Vec<_> = items(&small["nodes"]).iter().map(|n| &n["name"]).collect();
    assert_eq!(names, ["genoa-1", "milan-1", "milan-2"]);
    assert!(small["cpuRequest"].is_null() && small["coreFraction"] == "Auto");
    let whole = on_fleet("--cores 2 --memory 4Gi --core-fraction 100%");
    assert_eq!(whole.exits(0).json()["cpuRequest"], "2");
    let huge = on_fleet("--cores 2 --memory 1Pi").exits(1).json();
    assert_eq!(huge["violations"][0]["rule"], "noNode");
    assert_eq!(huge["nodes"][0]["obstacle"], "too little memory");
}

#[test]
fn deckhouse_requests_whole_cores_where_no_fraction_is_stated() {
    let theirs = node("milan-1").to_string();
    let theirs = theirs.replace(".node.kubevirt.io/", ".node.virtualization.deckhouse.io/");
    let nodes = File::of(theirs);
    let flags = "--name milan --cores 2 --memory 4Gi -o json --nodes";
    let answer = fit(&format!("{flags} {}", nodes.path())).json();
    assert_eq!(
        [&answer["coreFraction"], &answer["cpuRequest"]],
        ["100%", "2"]
    );
}

#[test]
fn bad_input_is_named() {
    fit("--cores 1 --memory 1Gi").fails_with("choose one with --name: avx512, host");
    fit("--name host --cores 0 --memory 1Gi").fails_with("--cores");
    fit("--name host --cores 1 --memory 1GB").fails_with("suffix");
    fit("--name host --cores 1 --memory 512m").fails_with("less than a byte");
    fit("--name host --cores 1 --memory 1Gi --core-fraction 0.5").fails_with("\"0.5\" is not");

    let with = |class| hostcap(["fit", File::of(class).path(), "--cores=1", "--memory=1Gi"]);
    with(sized_class("a", &json!([{"cores": {"min": 1}}])))
        .fails_with("spec.sizingPolicies[0].cores: the object has no max");
    let misspelt = json!({"cpu": {"type": "Host"}, "sizingPolicy": [{"cores": {"min": 2}}]});
    let warning = with(class("a", misspelt)).exits(0).stderr;
    assert!(
        warning.contains("unknown spec.sizingPolicy[0]"),
        "{warning}"
    );
}

#[test]
fn a_node_needs_room_for_the_overhead_and_an_unknown_one_is_no_yes() {
    let on = |node, memory| {
        let node = File::of(node);
        fit(&format!(
            "--name milan --cores 1 --memory {memory} -o json --nodes {}",
            node.path()
        ))
    };
    let mut node = node("milan-1");
    node["status"]["allocatable"]["memory"] = json!("8Gi");
    on(node.clone(), "7Gi").exits(0);
    let full = on(node.clone(), "8Gi").exits(1).json();
    assert_eq!(full["nodes"][0]["obstacle"], "too little memory");
    assert!(
        full["nodes"][0]["remedy"]
            .to_string()
            .contains("when it is empty")
    );
    node["metadata"]["annotations"] = json!({"node-labeller.kubevirt.io/skip-node": "true"});
    let unknown = on(node, "1Gi").exits(1).json();
    assert_eq!(
        [&unknown["answer"], &unknown["violations"][0]["rule"]],
        ["unknown", "unknownNode"]
    );
}

#[test]
fn more_vcpus_than_a_node_has_cpus_fit_with_a_warning() {
    let mut node = node("milan-1");
    node["status"]["allocatable"]["cpu"] = json!("15550m");
    let node = File::of(node);
    let on_node = |cores| {
        fit(&format!(
            "--name milan --cores {cores} --memory 1Gi --nodes {}",
            node.path()
        ))
    };
    assert!(on_node(16).exits(0).stdout.contains("milan-1  15.5 "));
    let text = on_node(17).exits(0).stdout;
    assert!(text.contains("fewer CPUs than its 17 vCPUs"), "{text}");
}

#[test]
fn a_size_that_the_class_refuses_shows_no_room() {
    let text = fit("--name intel --cores 5 --memory 3Gi --nodes fixtures/fleet")
        .exits(1)
        .stdout;
    assert!(text.contains("Nearest") && !text.contains("Room"), "{text}");
}
