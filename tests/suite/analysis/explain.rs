use super::*;
use crate::support::names;

#[test]
fn blame_is_ranked_and_its_promises_are_kept() {
    let explained = run(format!("explain {FLEET} -o json")).exits(0).json();
    let blame = explained["blame"].as_array().unwrap();
    let first = blame
        .iter()
        .find(|entry| entry["vendor"] == "Intel")
        .unwrap();
    assert_eq!(
        (words(&first["hosts"]).as_str(), &first["level"]),
        ("broadwell-1 broadwell-2", &"v4".into())
    );
    assert_eq!(words(&explained["patches"][0]["hosts"]), "skylake-2");

    let rest = "kubernetes.io/hostname notin (broadwell-1,broadwell-2)";
    let after = hostcap([
        "baseline", FLEET, "--vendor", "Intel", "-l", rest, "-o", "json",
    ])
    .exits(0)
    .json();
    let gained =
        &names(&after["pools"][0]["features"]) - &names(&explained["pools"][1]["features"]);
    assert_eq!(gained, names(&first["features"]));

    let text = run(format!("explain {FLEET}")).exits(0).stdout;
    assert!(
        text.contains("Without these 2 of 8 hosts the pool gains AVX-512"),
        "{text}"
    );
    assert!(
        text.contains("Needs a patch: skylake-2 lacks md-clear"),
        "{text}"
    );
}

#[test]
fn a_class_names_what_each_node_lacks() {
    let explained = run(format!(
        "explain {FLEET} --class fixtures/classes.yaml -o json"
    ))
    .exits(0)
    .json();
    let nodes = named(&explained["classes"], "avx512")["nodes"]
        .as_array()
        .unwrap();
    let skylakes = nodes
        .iter()
        .find(|nodes| words(&nodes["hosts"]) == "skylake-1 skylake-2")
        .unwrap();
    assert_eq!(words(&skylakes["lacksFeatures"]), "avx512vnni");
    run(format!("explain {FLEET} --class generic")).fails_with("needs --cluster");
}

#[test]
fn buying_and_retiring_hosts_shows_in_the_model_and_the_classes() {
    let what_if = |change: &str| {
        run(format!(
            "explain {FLEET} --class fixtures/classes.yaml {change} -o json"
        ))
        .exits(0)
        .json()["whatIf"]
            .take()
    };
    let retired = what_if("--remove broadwell-1,broadwell-2,genoa-1,milan-1,milan-2");
    assert_eq!(retired["pools"][1]["after"]["level"], "v4");
    assert_eq!(named(&retired["classes"], "milan")["phaseAfter"], "Pending");
    let bought = what_if(&format!("--add {FLEET}/rome-1.json"));
    assert_eq!(
        words(&named(&bought["classes"], "host")["gained"]),
        "rome-1-new"
    );
    assert_eq!(
        named(&bought["classes"], "milan")["refused"][0]["lacksModel"],
        "EPYC-Milan"
    );
    run(format!("explain {FLEET} --remove rome1")).fails_with("did you mean rome-1?");
}

#[test]
fn no_result_depends_on_the_thread_count() {
    for line in [
        "explain",
        "plan --max-pools 5",
        "can-migrate --matrix",
        "check fixtures/vms --fail-on cannot-start --nodes",
    ] {
        let on = |threads| {
            let mut command = crate::support::command();
            command.args(line.split(' ')).args([FLEET, "-o", "json"]);
            Run::of(command.env("RAYON_NUM_THREADS", threads))
                .exits(0)
                .stdout
        };
        assert_eq!(on("1"), on("5"), "{line}");
    }
}
