use super::*;

#[test]
fn planned_classes_get_exactly_their_pools() {
    let scratch = tempfile::tempdir().unwrap();
    for options in [
        "--max-pools 4",
        "--max-pools 9",
        "-l kubernetes.io/hostname!=icelake-2",
    ] {
        let plan = run(format!("plan {FLEET} {options} -o json"))
            .exits(0)
            .json();
        let classes = save(
            scratch.path(),
            "classes.yaml",
            run(format!("plan {FLEET} {options} -o vmclass"))
                .exits(0)
                .stdout,
        );
        let classes = run(format!(
            "class {} --nodes {FLEET} -o json",
            classes.display()
        ))
        .exits(0)
        .json();
        for class in classes["items"].as_array().unwrap() {
            let pool = named(&plan["pools"], class["metadata"]["name"].as_str().unwrap());
            assert_eq!(
                class["status"]["availableNodes"], pool["hosts"],
                "{options}"
            );
            assert_eq!(
                class["status"]["cpuModel"]["name"], pool["model"],
                "{options}"
            );
        }
    }
}

#[test]
fn the_limits_are_met_or_refused() {
    let plan = run(format!("plan {FLEET} --max-pools 6 --min-hosts 5 -o json"))
        .exits(1)
        .json();
    assert_eq!(words(&plan["unplaced"]), "genoa-1 milan-1 milan-2 rome-1");
    assert_eq!(plan["pools"].as_array().unwrap().len(), 1);
    run(format!("plan {FLEET} --max-pools 1")).fails_with("need at least 2 pools");
    run(format!("plan {FLEET} --pool best")).fails_with("only plan-amd, plan-intel-1");
    let one = run(format!("plan {FLEET} --pool plan-amd -o qemu"))
        .exits(0)
        .stdout;
    assert_eq!(
        one,
        run(format!("baseline {FLEET} --vendor AMD -o qemu")).stdout
    );
}

#[test]
fn every_format_names_each_pools_hosts_in_a_comment() {
    let scratch = tempfile::tempdir().unwrap();
    let mut odd = report_of("rome-1");
    odd["name"] = "a--->\nevil: '1".into();
    let odd = save(scratch.path(), "odd.json", odd);
    for format in ["libvirt", "qemu", "kubevirt", "vmclass", "proxmox", "nova"] {
        let line = format!(
            "plan {} {FLEET}/skylake-1.json --pool-label example.com/pool -o {format}",
            odd.display()
        );
        let text = run(line).exits(0).stdout;
        assert!(text.contains(" plan-intel: skylake-1"), "{text}");
        for line in text.lines().filter(|line| line.contains("evil")) {
            let in_xml = line
                .strip_prefix("<!-- ")
                .and_then(|line| line.strip_suffix(" -->"));
            assert!(
                in_xml.map_or(line.starts_with("# "), |comment| !comment.contains("--")),
                "{text}"
            );
        }
    }
    let labelled = run(format!(
        "plan {FLEET} --pool-label example.com/pool -o vmclass"
    ))
    .stdout;
    assert!(labelled.contains("# kubectl label nodes --overwrite -- genoa-1 milan-1 milan-2 rome-1 example.com/pool=plan-amd\n"));
}
