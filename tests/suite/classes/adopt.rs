use serde_json::{Value, json};

use super::world::{World, migratable, node};
use super::{File, class, items, list, sized, text, whole_cores};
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
            r#"typed unknown null restart=false clear=false"#,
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
        page.starts_with("6 of 8 VMs can have a class, 1 blocked, 1 unknown\n"),
        "{page}"
    );
    assert!(page.contains("u1.small is missing"), "{page}");
}

fn model_class(name: &str, model: &str) -> Value {
    class(name, json!({"cpu": {"type": "Model", "model": model}}))
}

#[test]
fn a_running_vm_changes_its_vendor_only_if_asked() {
    let nodes = File::of(list(
        ["broadwell-1", "broadwell-2", "milan-1", "milan-2"].map(node),
    ));
    let own = vm("a", None, migratable(sized(2, "4Gi")));
    let vms = File::of(list([instance(&own, "broadwell-1"), own]));
    let adopt = |classes: &[Value], more: &[&str]| {
        let classes = File::of(list(classes.to_vec()));
        let arguments = [
            "adopt",
            vms.path(),
            "-ojson",
            "--class",
            classes.path(),
            "--nodes",
            nodes.path(),
        ];
        hostcap([&arguments, more].concat()).exits(0).json()["vms"][0].take()
    };
    // Milan keeps more of Broadwell's features than this Intel model does.
    let classes = [
        model_class("amd", "EPYC-Milan"),
        model_class("intel", "Haswell-noTSX"),
    ];
    let asked = ["--allow-vendor-change"];
    assert_eq!(adopt(&classes, &[])["class"], "intel");
    assert_eq!(adopt(&classes, &asked)["class"], "intel");
    let blocked = adopt(&classes[..1], &[]);
    assert_eq!(
        [&blocked["state"], &blocked["cause"]["topic"]],
        ["blocked", "vendor"]
    );
    let moved = adopt(&classes[..1], &asked);
    assert_eq!(
        [&moved["class"], &moved["warnings"][0]["topic"]],
        ["amd", "vendor"]
    );
}

#[test]
fn the_vendor_that_a_vm_runs_on_is_no_new_one() {
    let warnings = |model: &str, class: Value| {
        let with_model = |model| {
            let mut own = migratable(sized(2, "4Gi"));
            own["domain"]["cpu"]["model"] = json!(model);
            vm("a", None, own)
        };
        let running = instance(&with_model("EPYC-Milan"), "milan-1");
        let vms = File::of(list([running, with_model(model), class]));
        let plan = hostcap(["adopt", vms.path(), "-ojson", FLEET[1]])
            .exits(0)
            .json();
        assert_eq!(plan["vms"][0]["state"], "movable", "{plan}");
        plan["vms"][0]["warnings"].to_string()
    };
    let returning = warnings("Haswell-noTSX", model_class("amd", "EPYC-Milan"));
    assert!(!returning.contains("a restart may put"), "{returning}");
    let widening = warnings("EPYC-Milan", class("any", json!({"cpu": {"type": "Host"}})));
    assert!(
        widening.contains("a restart may put the VM on Intel"),
        "{widening}"
    );
}

#[test]
fn the_demo_has_a_vm_to_adopt() {
    let plan = hostcap([
        "adopt",
        "fixtures/demo/kubevirt.yaml",
        "-ojson",
        FLEET[0],
        FLEET[1],
    ]);
    assert_eq!(plan.exits(0).json()["vms"][0]["class"], "intel");
}

#[test]
fn an_exported_class_leaves_the_request_and_another_says_that_it_does_not() {
    let mut own = migratable(sized(2, "4Gi"));
    own["domain"]["cpu"]["model"] = json!("EPYC-Milan");
    let own = vm("a", None, own);
    let vms = File::of(list([instance(&own, "milan-1"), own]));
    let adopt = |class: &File, format| {
        hostcap([
            "adopt",
            vms.path(),
            format,
            "--class",
            class.path(),
            FLEET[1],
        ])
        .exits(0)
    };
    let mut stating = model_class("milan", "EPYC-Milan");
    stating["spec"]["sizingPolicies"] = whole_cores();
    let stating = File::of(stating);
    let plan = adopt(&stating, "-ojson").json();
    assert_eq!(
        plan["vms"][0]["cpuRequest"],
        json!({"from": "200m", "to": "2"})
    );
    assert_eq!(
        plan["vms"][0]["restartReasons"],
        json!(["the CPU request changes"])
    );
    assert_eq!(plan["summary"]["changesRequest"], 1);
    assert!(
        adopt(&stating, "-otext")
            .stdout
            .contains("from 0.2 to 2 CPUs")
    );

    let exported = hostcap(["baseline", "fixtures/fleet", "--vendor=AMD", "-ovmclass"]).exits(0);
    let plan = adopt(&File::of(exported.stdout), "-ojson").json()["vms"][0].take();
    assert_eq!(
        [&plan["state"], &plan["cpuRequest"]],
        [&json!("movable"), &Value::Null]
    );
    assert!(
        text(&plan["restartReasons"][0]).contains("changes from EPYC-Milan to EPYC-Rome"),
        "{plan}"
    );
}

#[test]
fn a_class_that_keeps_a_mitigation_beats_one_that_keeps_more_features() {
    let mut own = migratable(sized(1, "1Gi"));
    own["domain"]["cpu"]["model"] = json!("Broadwell-noTSX-IBRS");
    let vms = File::of(vm("a", None, own));
    let classes = File::of(list([
        model_class("richer", "Broadwell-noTSX"),
        model_class("defended", "IvyBridge-IBRS"),
    ]));
    let run = hostcap([
        "adopt",
        vms.path(),
        "-ojson",
        "--class",
        classes.path(),
        FLEET[1],
    ]);
    assert_eq!(run.exits(0).json()["vms"][0]["class"], "defended");
}

#[test]
fn a_guest_loses_only_what_it_has() {
    let world = World::of(["broadwell-1", "skylake-1"].map(node));
    let class = [world.class(&model_class("c", "Westmere"))];
    let loses = |host: &str| {
        let optional = json!({"name": "avx512f", "policy": "optional"});
        let mut own = migratable(sized(1, "1Gi"));
        own["domain"]["cpu"] = json!({"model": "Broadwell-noTSX", "features": [optional]});
        let own = vm("a", None, own);
        let world = World {
            objects: vec![instance(&own, host)],
            hosts: world.hosts.clone(),
        };
        world.adopt(&own, &class).loses.unwrap()
    };
    assert!(loses("skylake-1").contains("avx512f"));
    let on_broadwell = loses("broadwell-1");
    assert!(on_broadwell.contains("avx2") && !on_broadwell.contains("avx512f"));
    assert!(!on_broadwell.contains("x2apic"), "every guest gets it");
}

#[test]
fn many_vms_are_counted_by_cause_and_listed_on_request() {
    let vms = (0..300).map(|at| {
        vm(
            &format!("vm-{at}"),
            None,
            sized(2, if at < 40 { "1Pi" } else { "2Gi" }),
        )
    });
    let vms = File::of(list(vms));
    let adopt = |more: &[&str]| {
        hostcap([&["adopt", vms.path()], &FLEET[..], more].concat())
            .exits(0)
            .stdout
    };
    let page = adopt(&[]);
    assert!(
        page.starts_with("260 of 300 VMs can have a class, 40 blocked\n"),
        "{page}"
    );
    assert!(
        page.lines().count() < 30 && page.contains("40 VMs  class ") && page.contains("Remedy: "),
        "{page}"
    );
    assert!(
        page.lines()
            .last()
            .unwrap()
            .starts_with("  kubectl label vm vm-100 "),
        "{page}"
    );
    assert_eq!(
        adopt(&["--all"])
            .lines()
            .filter(|line| line.starts_with("  default/vm-"))
            .count(),
        300
    );
}
