//! One default model for a cluster, in place of classes.

use serde_json::{Value, json};

use super::world::{migratable, node};
use super::{File, items, list, sized, text};
use crate::support::kubevirt::{instance, vm};
use crate::support::{hostcap, names};

#[test]
fn the_patch_names_a_model_that_every_host_is_labelled_with() {
    let patch = |more: &[&str]| {
        hostcap([&["baseline", "fixtures/fleet", "-okubevirt-config"], more].concat())
    };
    let run = patch(&["--vendor=Intel"]).exits(0);
    let patch_text: Value = serde_saphyr::from_str(&run.stdout).unwrap();
    let model = "Broadwell-noTSX-IBRS";
    assert_eq!(
        patch_text,
        json!({"spec": {"configuration": {"cpuModel": model}}})
    );
    for host in ["broadwell-1", "skylake-1", "sapphirerapids-1"] {
        assert_eq!(
            node(host)["metadata"]["labels"][format!("cpu-model.node.kubevirt.io/{model}")],
            "true"
        );
    }
    assert!(run.stderr.contains("cold restart"), "{}", run.stderr);
    patch(&[]).fails_with("--vendor");
}

#[test]
fn models_are_ranked_with_their_costs_and_a_rollout_is_counted() {
    const PRESENT: &str = "Skylake-Server-noTSX-IBRS";
    let nodes = File::of(list(
        ["broadwell-1", "skylake-1", "skylake-2", "icelake-1"].map(node),
    ));
    let plain = |name| vm(name, None, migratable(sized(2, "2Gi")));
    let running = |name, model: &str| {
        let mut running = instance(&plain(name), "skylake-1");
        running["spec"]["domain"]["cpu"]["model"] = json!(model);
        running
    };
    let mut confined = plain("confined");
    confined["spec"]["template"]["spec"]["nodeSelector"] =
        json!({"kubernetes.io/hostname": "skylake-2"});
    let vms = File::of(list([
        json!({
            "apiVersion": "kubevirt.io/v1", "kind": "KubeVirt", "metadata": {"name": "kubevirt"},
            "spec": {"configuration": {"cpuModel": PRESENT}},
        }),
        plain("done"),
        running("done", PRESENT),
        plain("waiting"),
        running("waiting", "host-model"),
        confined,
        vm(
            "own",
            None,
            json!({"domain": {"cpu": {"model": "Nehalem"}}}),
        ),
    ]));
    let run = |format| hostcap(["baseline", nodes.path(), "--vms", vms.path(), format]).exits(0);
    let levelling = run("-ojson").json()["levelling"].take();
    assert_eq!([&levelling["vms"], &levelling["following"]], [4, 3]);
    let row = |c: &Value| {
        let generation = text(&c["model"]).split('-').next().unwrap();
        format!(
            "{generation} present={} nodes={} restarts={} cannotStart={}",
            c["present"], c["nodes"], c["restarts"], c["cannotStart"]
        )
    };
    let candidates = items(&levelling["candidates"]);
    let rows: Vec<_> = candidates.iter().map(row).collect();
    assert_eq!(
        rows[0],
        "Broadwell present=false nodes=4 restarts=2 cannotStart=0"
    );
    assert!(
        rows.contains(&"Skylake present=true nodes=3 restarts=1 cannotStart=0".to_owned()),
        "{rows:?}"
    );
    assert_eq!(
        rows.last().unwrap(),
        "Icelake present=false nodes=1 restarts=2 cannotStart=1"
    );
    assert!(names(&candidates[0]["loses"]).contains("avx512f"));
    assert_eq!(
        levelling["rollout"],
        json!({"model": PRESENT, "done": 1, "stopped": 1, "pending": {"host-model": ["default/waiting"]}})
    );
    let page = run("-otext").stdout;
    assert!(
        page.contains(&format!("Rollout of {PRESENT}: 1 of 2 running VMs")),
        "{page}"
    );
}

/// The ranking for one VM that runs as `model` on the first of these hosts.
fn ranking(hosts: &[&str], present: &str, model: &str) -> Vec<Value> {
    let nodes = File::of(list(hosts.iter().map(|host| node(host))));
    let defined = vm("a", None, migratable(sized(2, "2Gi")));
    let mut running = instance(&defined, hosts[0]);
    running["spec"]["domain"]["cpu"]["model"] = json!(model);
    let kubevirt = json!({
        "apiVersion": "kubevirt.io/v1", "kind": "KubeVirt", "metadata": {"name": "kubevirt"},
        "spec": {"configuration": {"cpuModel": present}},
    });
    let vms = File::of(list([kubevirt, defined, running]));
    let run = hostcap(["baseline", nodes.path(), "--vms", vms.path(), "-ojson"]).exits(0);
    items(&run.json()["levelling"]["candidates"]).to_vec()
}

#[test]
fn covering_more_nodes_never_outweighs_a_mitigation() {
    const SKYLAKE: &str = "Skylake-Server-noTSX-IBRS";
    const CASCADELAKE: &str = "Cascadelake-Server-noTSX";
    let hosts = ["cascadelake-1", "broadwell-1", "milan-1"];
    for (present, model, best) in [
        (SKYLAKE, SKYLAKE, "Broadwell-noTSX-IBRS"),
        (CASCADELAKE, CASCADELAKE, "Cascadelake-Server"),
        (CASCADELAKE, "host-model", "Cascadelake-Server"),
        (SKYLAKE, "host-model", "Broadwell-noTSX-IBRS"),
        ("Broadwell-noTSX", SKYLAKE, "Broadwell-noTSX-IBRS"),
        ("host-model", "host-model", "host-model"),
    ] {
        let ranked = ranking(&hosts, present, model);
        let first = text(&ranked[0]["model"]);
        assert!(first.starts_with(best), "{present}, {model}: {first}");
        let widest = ranked
            .iter()
            .find(|c| c["model"] == "Broadwell-noTSX")
            .unwrap();
        assert_eq!([&widest["nodes"], &widest["vmsLosingMitigations"]], [3, 1]);
        assert!(names(&widest["losesMitigations"]).contains("spec-ctrl"));
    }
}

#[test]
fn a_model_without_spectre_flags_is_not_first_even_if_no_guest_has_them() {
    let ranked = ranking(&["broadwell-1", "milan-1"], "Westmere", "Westmere");
    assert_eq!(ranked[0]["vmsLosingMitigations"], 0);
    assert_eq!(ranked[0]["nodes"], 1);
}

#[test]
fn the_patch_names_the_mitigations_that_only_a_class_keeps() {
    let export = |format| hostcap(["baseline", "fixtures/fleet/icelake-1.json", format]).exits(0);
    let warnings = export("-okubevirt-config").stderr;
    assert!(warnings.contains("md-clear"), "{warnings}");
    let class = export("-ovmclass").stdout;
    assert!(class.contains("- md-clear") && !class.contains("sizingPolicies"));
}
