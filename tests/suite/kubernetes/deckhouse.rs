//! Deckhouse's own VMs, its spelling of labels, and what is printed for it.

use serde_json::{Value, json};

use super::{World, claim, local_to, mounts, object};
use crate::support::class;
use crate::support::kubevirt::as_in_deckhouse;

const INTEL: &str = "cpu-vendor.node.kubevirt.io/Intel";

/// The usual cluster as Deckhouse stores it, with only the instance of `web`.
fn deckhouse() -> World {
    World {
        objects: World::new()
            .without("KubeVirt")
            .objects
            .iter()
            .map(as_in_deckhouse)
            .collect(),
    }
}

fn own(kind: &str, rest: Value) -> Value {
    let mut vm = object(kind, "web", rest);
    vm["apiVersion"] = "virtualization.deckhouse.io/v1alpha2".into();
    vm
}

fn reporting(phase: &str, migratable: &str, reason: &str) -> Value {
    let conditions = json!([{"type": "Migratable", "status": migratable, "reason": reason}]);
    own(
        "VirtualMachine",
        json!({"spec": {}, "status": {"phase": phase, "nodeName": "a", "conditions": conditions}}),
    )
}

/// The cluster with a class of these sizing policies, and with no VM.
fn empty(policies: Value) -> World {
    let world = deckhouse()
        .without("InternalVirtualizationVirtualMachineInstance")
        .without("Pod");
    world.with(class(
        "generic",
        json!({"cpu": {"type": "Model", "model": "Nehalem"}, "sizingPolicies": policies}),
    ))
}

fn sized(cores: u32) -> Value {
    json!({"virtualMachineClassName": "generic", "cpu": {"cores": cores}, "memory": {"size": "8Gi"}})
}

#[test]
fn an_instance_requests_the_fraction_in_its_annotation() {
    let at = |percent: &str| {
        let annotations = json!({"internal.virtualization.deckhouse.io/cpu-resources-requests-fraction": percent});
        let world = deckhouse().spec(json!({"domain": {"cpu": {"cores": 30}}}));
        world
            .edit("web", json!({"metadata": {"annotations": annotations}}))
            .checked("")["canMove"]
            .take()
    };
    assert_eq!([at("100"), at("50")], ["no", "yes"]);
}

#[test]
fn the_vms_own_condition_says_whether_local_disks_move() {
    let conditions = json!([
        {"type": "LiveMigratable", "status": "False", "reason": "DisksNotLiveMigratable"},
        {"type": "StorageLiveMigratable", "status": "True"},
    ]);
    let world = deckhouse()
        .spec(json!({"volumes": mounts(&["root"])}))
        .edit("web", json!({"status": {"conditions": conditions}}));
    let world = claim("root", "ReadWriteOnce", local_to("a"))
        .into_iter()
        .fold(world, World::with);
    world.drains_with(
        "--assume storage",
        "unknown",
        "only its VirtualMachine says",
    );
    world
        .clone()
        .with(reporting(
            "Running",
            "False",
            "VirtualMachineDisksNotMigratable",
        ))
        .drains("no", "DisksNotLiveMigratable");
    let copying = world.with(reporting(
        "Running",
        "True",
        "VirtualMachineDisksShouldBeMigrating",
    ));
    copying.drains("unknown", "copies of its local disks");
    copying.drains_with("--assume storage", "yes", "");
}

#[test]
fn only_a_vm_in_the_phase_running_migrates() {
    for (phase, answer) in [
        ("Running", "yes"),
        ("Pause", "no"),
        ("Degraded", "no"),
        ("Migrating", "unknown"),
        ("Stopping", "unknown"),
    ] {
        deckhouse()
            .with(reporting(phase, "True", ""))
            .drains(answer, "");
    }
}

#[test]
fn selectors_are_written_in_kubevirts_spelling() {
    for (key, answer, nodes) in [
        (INTEL, "yes", json!(["a", "b"])),
        (
            "cpu-vendor.node.virtualization.deckhouse.io/Intel",
            "no",
            Value::Null,
        ),
    ] {
        deckhouse()
            .spec(json!({"nodeSelector": {key: "true"}}))
            .drains(answer, "");
        let term = json!({"matchExpressions": [{"key": key, "operator": "Exists"}]});
        let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
        deckhouse()
            .spec(json!({"affinity": affinity}))
            .drains(answer, "");

        let spec = json!({"cpu": {"type": "Model", "model": "Nehalem"}, "nodeSelector": {"matchLabels": {key: "true"}}});
        let evaluated = deckhouse()
            .with(class("intel", spec))
            .run("class FILE --nodes FILE -o json");
        let found = |it: &Value| it["status"]["availableNodes"].clone();
        let json = evaluated.json();
        assert_eq!(
            found(json["items"].get(0).unwrap_or(&json)),
            nodes,
            "{json}"
        );
    }
}

#[test]
fn an_exported_class_suits_deckhouse() {
    let run = deckhouse()
        .run("plan FILE --min-hosts 1 -o vmclass")
        .exits(0);
    assert!(
        run.stdout.contains(INTEL) && !run.stdout.contains("Auto"),
        "{}",
        run.stdout
    );
    assert!(
        run.stderr
            .contains("cpu-vendor.node.virtualization.deckhouse.io/Intel=true"),
        "{}",
        run.stderr
    );
    deckhouse()
        .run("baseline FILE -o kubevirt-config")
        .fails_with("-o vmclass");
}

#[test]
fn a_new_vm_must_have_a_size_that_deckhouse_admits() {
    let starts = |policies: Value, vm: Value| {
        let world = empty(policies).offering("a", json!({"cpu": "300"}));
        world.with(own("VirtualMachine", vm)).checked("")["canStart"].take()
    };
    for (cores, answer) in [
        (16, "yes"),
        (17, "no"),
        (18, "yes"),
        (34, "no"),
        (68, "no"),
        (248, "yes"),
        (256, "no"),
    ] {
        assert_eq!(
            starts(json!([]), json!({"spec": sized(cores)})),
            answer,
            "{cores}"
        );
    }
    let small = json!([{"cores": {"min": 1, "max": 8}}]);
    assert_eq!(starts(small.clone(), json!({"spec": sized(12)})), "no");
    assert_eq!(
        starts(
            small,
            json!({"metadata": {"uid": "stored"}, "spec": sized(12)})
        ),
        "yes"
    );
}

#[test]
fn a_vm_without_a_fraction_gets_that_of_its_policy() {
    let starts = |policy: Value| {
        empty(json!([policy]))
            .with(own("VirtualMachine", json!({"spec": sized(32)})))
            .checked("")["canStart"]
            .take()
    };
    let cores = json!({"min": 1, "max": 64});
    assert_eq!(starts(json!({"cores": cores})), "no");
    assert_eq!(
        starts(json!({"cores": cores, "defaultCoreFraction": "25%"})),
        "yes"
    );
}

#[test]
fn a_pool_is_judged_by_its_template() {
    let pool = own(
        "VirtualMachinePool",
        json!({"spec": {"virtualMachineTemplate": {"spec": sized(4)}}}),
    );
    let checked = empty(json!([])).with(pool).checked("");
    assert_eq!(
        (&checked["kind"], &checked["canStart"]),
        (&json!("VirtualMachinePool"), &json!("yes"))
    );
}

#[test]
fn a_legacy_guest_needs_the_machine_type_pc_and_no_base_model_is_selected() {
    let mut spec = sized(4);
    spec["osType"] = "Legacy".into();
    let world = empty(json!([])).labelled(
        "b",
        json!({"machine-type.node.virtualization.deckhouse.io/pc": "true"}),
    );
    assert_eq!(
        world
            .with(own("VirtualMachine", json!({"spec": spec})))
            .checked("")["startsOn"],
        json!(["b"])
    );
    for base in ["qemu64", "kvm64"] {
        let checked = deckhouse()
            .spec(json!({"domain": {"cpu": {"model": base}}}))
            .checked("");
        assert!(!checked.to_string().contains("cpu-model.node"), "{checked}");
    }
}

#[test]
fn an_operation_names_its_target_only_where_that_is_allowed() {
    let script = |flags: &str| {
        deckhouse()
            .run(format!("drain a --nodes FILE -o deckhouse {flags}").trim())
            .exits(0)
            .stdout
    };
    let named = script("");
    assert!(
        named.contains("nodeSelector") && named.contains("paid edition"),
        "{named}"
    );
    for flags in ["--any-target", "--stack deckhouse-1.4"] {
        assert!(
            !script(flags).contains("nodeSelector") && script(flags).contains("type: Migrate"),
            "{flags}"
        );
    }
    assert!(
        deckhouse()
            .run("drain a --nodes FILE")
            .stdout
            .contains("-o deckhouse")
    );
}

#[test]
fn a_running_vm_restarts_only_where_its_class_now_selects() {
    let selecting = |pool: &str| {
        let cpu = json!({"type": "Model", "model": "Nehalem"});
        let class = class(
            "generic",
            json!({"cpu": cpu, "nodeSelector": {"matchLabels": {"pool": pool}}}),
        );
        let world = deckhouse()
            .labelled("a", json!({"pool": "old"}))
            .with(class);
        world
            .with(own("VirtualMachine", json!({"spec": sized(1)})))
            .checked("")["startsOn"]
            .take()
    };
    assert_eq!(
        [selecting("old"), selecting("new")],
        [json!(["a"]), json!([])]
    );
}

#[test]
fn a_vms_priority_class_must_exist() {
    let mut spec = sized(1);
    spec["priorityClassName"] = "gone".into();
    let world = empty(json!([])).with(own("VirtualMachine", json!({"spec": spec})));
    assert_eq!(world.checked("")["canStart"], "yes");
    let listed = world.with(object("PriorityClass", "system-node-critical", json!({})));
    assert_eq!(listed.checked("")["canStart"], "no");
}

#[test]
fn a_class_is_printed_in_a_version_that_the_release_serves() {
    for (release, version) in [("1.1", "v1alpha2"), ("1.2", "v1alpha3")] {
        let run = deckhouse().run(&format!(
            "baseline FILE -o vmclass --stack deckhouse-{release}"
        ));
        assert!(
            run.stdout.contains(&format!("deckhouse.io/{version}")),
            "{}",
            run.stdout
        );
    }
}

#[test]
fn the_reports_rollout_counts_a_vm_under_its_class() {
    let waiting = json!([{"type": "AwaitingRestartToApplyConfiguration", "status": "True"}]);
    for (conditions, row) in [(json!([]), "1 of 1"), (waiting, "0 of 1")] {
        let status = json!({"phase": "Running", "nodeName": "a", "conditions": conditions});
        let world = deckhouse()
            .with(class(
                "generic",
                json!({"cpu": {"type": "Model", "model": "Nehalem"}}),
            ))
            .with(own(
                "VirtualMachine",
                json!({"spec": sized(1), "status": status}),
            ));
        let page = tempfile::NamedTempFile::new().unwrap();
        world
            .run(&format!("report FILE --out {}", page.path().display()))
            .exits(0);
        let page = std::fs::read_to_string(page.path()).unwrap();
        crate::report::assert_says(&page, "rollout", &[&format!("class generic {row}")]);
    }
}
