use super::*;

#[test]
fn can_migrate_has_a_direction() {
    let (old, new) = (
        format!("{FLEET}/rome-1.json"),
        format!("{FLEET}/milan-1.json"),
    );
    let text = run(format!("can-migrate {old} {new}")).exits(0).stdout;
    assert!(
        text.starts_with("Yes: ") && text.contains("virtio devices"),
        "{text}"
    );
    let back = run(format!("can-migrate {new} {old} -o json"))
        .exits(1)
        .json();
    assert!(words(&back["targets"][0]["blockers"][0]["features"]).contains("vaes"));
    run(format!("can-migrate {new} {old} --started-on {old}")).exits(0);
    run(format!("can-migrate {old} {new} {FLEET}/skylake-1.json")).exits(1);
    assert_eq!(
        run(format!("can-migrate {old} {new} --strict -o json"))
            .exits(1)
            .json()["answer"],
        "unknown"
    );
    run(format!("can-migrate {old}")).fails_with("at least one target");
}

#[test]
fn a_feature_newer_than_the_catalog_can_be_dropped_whichever_input_has_it() {
    let scratch = tempfile::tempdir().unwrap();
    let mut report = report_of("rome-1");
    let features = report["guest"]["features"].as_array_mut().unwrap();
    features.push("newer".into());
    let new = save(scratch.path(), "new.json", report);
    let (new, old) = (new.display(), format!("{FLEET}/rome-1.json"));
    run(format!("can-migrate {new} {old}")).exits(1);
    for line in [
        format!("can-migrate {new} {old}"),
        format!("diff {old} {new}"),
        format!("explain {old} --add {new}"),
    ] {
        run(format!("{line} --drop newer")).exits(0);
        run(format!("{line} --drop newest")).fails_with("nor any host knows");
    }
}

#[test]
fn can_migrate_judges_a_vm_a_profile_or_all_pairs() {
    let among = |rest: &str| run(format!("can-migrate {rest} --nodes {FLEET} -o json"));
    among("genoa-1").exits(1);
    among("genoa-1 milan-1 --vm fixtures/vms/db.xml").exits(0);
    among("genoa-1 rome-1 --vm fixtures/vms/db.xml").exits(1);
    among("genoa-1 --vm fixtures/vms").fails_with("--vm takes one VM");
    among("broadwell-1 cascadelake-1 --drop gds-no").exits(1);
    among("broadwell-1 cascadelake-1 --drop gds-no --profile safe").exits(0);

    let matrix = among("--matrix").exits(0).json();
    let groups = matrix["groups"].as_array().unwrap();
    let at = |host: &str| {
        groups
            .iter()
            .position(|group| group["hosts"][0] == host)
            .unwrap()
    };
    let answer = |matrix: &Value, from, to| matrix["verdicts"][at(from)][at(to)]["answer"].clone();
    assert_eq!(
        [
            answer(&matrix, "milan-1", "genoa-1"),
            answer(&matrix, "genoa-1", "milan-1")
        ],
        ["yes", "no"]
    );
    let of_vm = among("--matrix --vm fixtures/vms/db.xml").exits(0).json();
    assert_eq!(
        [
            answer(&of_vm, "genoa-1", "milan-1"),
            answer(&of_vm, "rome-1", "milan-1")
        ],
        ["yes", "no"]
    );
}

#[test]
fn check_reads_every_format_and_finds_the_stranded() {
    let line = format!("check fixtures/vms --nodes {FLEET} --fail-on cannot-start -o json");
    let check = |rest: &str| run(format!("{line}{rest}"));
    let vms = &check("").exits(0).json()["vms"];
    assert_eq!(
        words(&named(vms, "db")["startsOn"]),
        "genoa-1 milan-1 milan-2"
    );
    assert_eq!(
        words(&named(vms, "100 (mail)")["startsOn"]),
        "cascadelake-1 icelake-1 icelake-2 sapphirerapids-1 skylake-1"
    );
    check(" --drain milan-1,milan-2").exits(0);
    let drained = check(" --drain sapphirerapids-1").exits(1).json();
    let stranded = drained["vms"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|vm| !vm["stranded"].is_null());
    assert_eq!(
        stranded.map(|vm| &vm["name"]).collect::<Vec<_>>(),
        ["shop/analytics"]
    );
    check(" --drain nowhere").fails_with("no virtualization host \"nowhere\"");
    run(format!(
        "check fixtures/vms/db.xml --nodes {FLEET}/rome-1.json"
    ))
    .exits(1);
    run(format!("check fixtures/vms/100.conf --nodes {FLEET}"))
        .fails_with("100.conf, line 3: its CPU type custom-office");
    run(format!("check fixtures/classes.yaml --nodes {FLEET}")).fails_with("holds no KubeVirt VM");
}

#[test]
fn a_mistyped_kind_is_not_passed_over_in_silence() {
    let scratch = tempfile::tempdir().unwrap();
    let mistyped = save(scratch.path(), "vm.yaml", "kind: VM\nmetadata: {name: a}\n");
    let run = run(format!(
        "check {} fixtures/vms/db.xml --nodes {FLEET}",
        mistyped.display()
    ))
    .exits(0);
    assert!(run.stderr.contains("ignored 1 object") && run.stderr.contains("vm.yaml, line 1"));
}

#[test]
fn only_a_matrix_is_refused_for_too_many_distinct_cpus() {
    let scratch = tempfile::tempdir().unwrap();
    let cpu = |number| {
        format!(
            "<cpu><arch>x86_64</arch><model>EPYC</model><vendor>AMD</vendor><feature name='f{number}'/></cpu>"
        )
    };
    let hosts = save(
        scratch.path(),
        "hosts.xml",
        (0..501).map(cpu).collect::<String>(),
    );
    run(format!("can-migrate --matrix {}", hosts.display())).fails_with("501 distinct CPUs");
    let checked = run(format!("check fixtures/vms --nodes {}", hosts.display())).exits(1);
    assert!(checked.stdout.contains("in this fleet of 501 hosts"));
}

#[test]
fn diff_says_what_an_update_breaks() {
    let scratch = tempfile::tempdir().unwrap();
    let mut updated = report_of("skylake-1");
    updated["guest"]["features"]
        .as_array_mut()
        .unwrap()
        .retain(|feature| feature != "md-clear");
    updated["kernel"]["release"] = "6.14.0".into();
    let (old, new) = (
        format!("{FLEET}/skylake-1.json"),
        save(scratch.path(), "after.json", updated),
    );
    let new = new.display();
    let drift = run(format!(
        "diff {old} {new} --class fixtures/classes.yaml --vm fixtures/vms -o json"
    ))
    .exits(1)
    .json();
    assert_eq!(words(&drift["changes"][0]["lost"]["features"]), "md-clear");
    assert!(words(&drift["changes"][0]["updates"]).ends_with("→ 6.14.0"));
    assert_eq!(named(&drift["classes"], "intel")["phaseAfter"], "Pending");
    assert_eq!(
        (&drift["vms"][0]["name"], &drift["vms"][0]["broken"]),
        (&"100 (mail)".into(), &true.into())
    );
    assert!(
        run(format!("diff {new} {old}"))
            .exits(0)
            .stdout
            .starts_with("Nothing was lost")
    );
    assert_eq!(
        run(format!("diff {FLEET} {FLEET} -o json")).exits(0).json()["unchanged"],
        12
    );
    assert_eq!(
        run(format!("diff {FLEET} {old} -o json")).exits(1).json()["removed"]
            .as_array()
            .unwrap()
            .len(),
        11
    );
}
