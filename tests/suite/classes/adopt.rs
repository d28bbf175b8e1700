use serde_json::{Value, json};

use super::{File, items, list, sized, text};
use crate::support::kubevirt::{instance, vm};
use crate::support::{hostcap, names};

const FLEET: [&str; 2] = ["--class=fixtures/classes.yaml", "--nodes=fixtures/fleet"];

fn run(command: &str, objects: &Value, format: &str) -> crate::support::Run {
    let file = File::of(objects);
    hostcap(
        [command, file.path(), "-o", format]
            .into_iter()
            .chain(FLEET),
    )
    .exits(0)
}

#[test]
fn each_vm_gets_its_next_step() {
    let rendered = |name| run("render", &vm(name, Some("milan"), sized(2, "4Gi")), "json").json();
    let with_model = |name, model| {
        vm(
            name,
            None,
            json!({"domain": {"cpu": {"model": model}, "memory": {"guest": "2Gi"}}}),
        )
    };
    let (moved, waiting) = (rendered("moved"), rendered("waiting"));
    let plain = vm("plain", None, sized(2, "4Gi"));
    let mut typed = vm("typed", None, json!({}));
    typed["spec"]["instancetype"] = json!({"name": "u1.small"});
    let objects = list([
        instance(&moved, "milan-1"),
        moved,
        instance(&vm("waiting", None, sized(2, "4Gi")), "genoa-1"),
        waiting,
        instance(&plain, "skylake-1"),
        plain,
        with_model("named", "EPYC-Milan"),
        with_model("older", "Haswell-noTSX"),
        vm("labelled", Some("milan"), sized(2, "4Gi")),
        vm("orphan", Some("gone"), sized(2, "4Gi")),
        typed,
    ]);
    let plan = run("adopt", &objects, "json").json();
    let vms = items(&plan["vms"]);
    let summary = |vm: &Value| {
        let (name, state) = (text(&vm["name"]), text(&vm["state"]));
        format!(
            "{name} {state} {} restart={} clear={}",
            vm["class"], vm["needsRestart"], vm["clearCpu"]
        )
    };
    assert_eq!(
        vms.iter().map(summary).collect::<Vec<_>>(),
        [
            r#"labelled outdated "milan" restart=false clear=false"#,
            r#"moved moved "milan" restart=false clear=false"#,
            r#"named movable "milan" restart=false clear=false"#,
            r#"older movable "intel" restart=false clear=true"#,
            r#"orphan blocked "gone" restart=false clear=false"#,
            r#"plain movable "intel" restart=true clear=false"#,
            r#"typed blocked null restart=false clear=false"#,
            r#"waiting restart "milan" restart=true clear=false"#,
        ]
    );
    let loses = |at: usize| names(&vms[at]["loses"]);
    assert!(loses(1).is_empty() && loses(2).is_empty());
    // The class intel is held to Broadwell, and milan has none of Genoa's AVX-512.
    assert!(loses(5).contains("avx512f") && !loses(5).contains("avx2"));
    assert!(loses(7).contains("avx512f") && !loses(7).contains("sha-ni"));

    let page = run("adopt", &objects, "text").stdout;
    assert!(
        page.starts_with("Moved onto a class: 1 of 8 VMs\n"),
        "{page}"
    );
    assert!(page.contains("uses an instancetype"), "{page}");
}
