//! Every command counts the pods and the settings around a KubeVirt VM, wherever they are given.

use serde_json::{Value, json};

use super::{Folder, assert_verdict, merge};
use crate::support::instances::{instance, launcher, node_labels, pod};
use crate::support::{class, list};

const HOSTNAME: &str = "kubernetes.io/hostname";

fn node(name: &str, patch: Value) -> Value {
    let resources = json!({"cpu": "16", "memory": "64Gi", "pods": "110"});
    let mut node = json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": node_labels(name, &["aes"])},
        "status": {"allocatable": resources, "conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"architecture": "amd64"}},
    });
    merge(&mut node, patch);
    node
}

fn affinity(kind: &str, app: &str) -> Value {
    let term = json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": HOSTNAME});
    json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

/// The VirtualMachine `web` of the app `web`, and then its instance and its pod on node `a`.
fn web(spec: Value) -> [Value; 3] {
    let mut running = instance("web", "a", "aes");
    merge(
        &mut running,
        json!({"metadata": {"uid": "1", "labels": {"app": "web"}}, "spec": spec}),
    );
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": running["spec"]});
    let vm = json!({
        "apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine", "metadata": {"name": "web", "namespace": "default"},
        "spec": {"runStrategy": "Always", "template": template},
    });
    let mut own_pod = launcher(&running);
    merge(
        &mut own_pod,
        json!({"metadata": {"labels": {"app": "web"}}, "spec": spec}),
    );
    [vm, running, as_pod(own_pod)]
}

fn rival(on: &str, memory: &str) -> Value {
    let mut rival = pod(&format!("db-{on}"), on, memory);
    merge(
        &mut rival,
        json!({"metadata": {"namespace": "default", "labels": {"app": "db"}}}),
    );
    as_pod(rival)
}

fn as_pod(mut pod: Value) -> Value {
    merge(
        &mut pod,
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "default"}}),
    );
    pod
}

/// A folder with the nodes `a` and `b` and `beside` in `site.json`, `vms.json` and `class.json`.
fn site(beside: &[Value], vms: &[Value]) -> Folder {
    let (folder, nodes) = (
        Folder::with(&[]),
        ["a", "b"].map(|name| node(name, json!({}))),
    );
    folder.write("site.json", list(nodes.iter().chain(beside).cloned()));
    folder.write("vms.json", list(vms.to_vec()));
    folder.write(
        "class.json",
        class(
            "any",
            json!({"cpu": {"type": "Features", "features": ["aes"]}}),
        ),
    );
    folder
}

#[test]
fn pods_beside_the_hosts_count_once() {
    let drain = "drain a --nodes site.json --vms vms.json";
    site(&[], &web(json!({}))).run(drain).exits(0);
    site(&[rival("b", "64Gi")], &web(json!({})))
        .run(drain)
        .exits(1);
    let half = [rival("b", "40Gi")];
    site(&half, &[&half[..], &web(json!({}))].concat())
        .run(drain)
        .exits(0);
    let fit = "fit class.json --nodes site.json --cores 1 --memory 32Gi";
    site(&half, &[]).run(fit).exits(0);
    site(&[rival("a", "40Gi"), rival("b", "40Gi")], &[])
        .run(fit)
        .exits(1);
}

#[test]
fn settings_beside_the_hosts_count_unless_the_vms_bring_others() {
    let settings = |selector: Value| {
        json!({"apiVersion": "kubevirt.io/v1", "kind": "KubeVirt", "metadata": {"name": "kubevirt"},
               "spec": {"configuration": {"developerConfiguration": {"nodeSelectors": selector}}}})
    };
    let ([vm, ..], nowhere) = (web(json!({})), [settings(json!({"pool": "none"}))]);
    let start =
        |vms: &[Value]| site(&nowhere, vms).check("vms.json --nodes site.json")[0].start_on("a");
    assert_verdict(
        &start(std::slice::from_ref(&vm)),
        "no: pool",
        "the site's settings",
    );
    assert_eq!(start(&[vm, settings(json!({}))]), "yes");
}

#[test]
fn a_vm_that_runs_somewhere_is_not_known_to_leave() {
    let [mut vm, ..] = web(affinity("podAntiAffinity", "db"));
    let check = "check vms.json --nodes site.json";
    site(&[], std::slice::from_ref(&vm))
        .run(&format!("{check} --drain a"))
        .exits(0);
    site(&[rival("b", "1Gi")], std::slice::from_ref(&vm))
        .run(check)
        .exits(1);
    vm["status"] = json!({"printableStatus": "Running", "created": true, "ready": true});
    site(&[], &[vm]).run(&format!("{check} --drain a")).exits(1);
}

#[test]
fn adopt_and_render_ask_whether_the_vm_starts_beside_the_other_pods() {
    let inputs = "vms.json --nodes site.json --class class.json";
    let state = |beside: &[Value], spec| {
        site(beside, &web(spec))
            .run(&format!("adopt {inputs} -o json"))
            .json()["vms"][0]["state"]
            .take()
    };
    assert_eq!(state(&[], affinity("podAntiAffinity", "web")), "movable");
    assert_eq!(state(&[], affinity("podAffinity", "web")), "movable");
    assert_eq!(
        state(&[rival("a", "1Gi")], affinity("podAffinity", "db")),
        "movable"
    );
    assert_eq!(
        state(&[rival("c", "1Gi")], affinity("podAffinity", "db")),
        "blocked"
    );
    let [vm, ..] = web(affinity("podAntiAffinity", "db"));
    let rendered =
        site(&[rival("a", "1Gi"), rival("b", "1Gi")], &[vm]).run(&format!("render {inputs}"));
    assert!(
        rendered.stderr.contains("the VM cannot start"),
        "{rendered:?}"
    );
}

#[test]
fn a_dead_node_breaks_its_vms_and_so_can_a_new_one() {
    let folder = site(&[], &web(json!({})));
    let dead = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    folder.write("later.json", list([node("a", dead), node("b", json!({}))]));
    assert_eq!(
        folder
            .run("diff site.json later.json --vms vms.json -o json")
            .json()["vms"][0]["broken"],
        true
    );

    let clock = |name, hertz: &str| {
        let timer = |key| format!("cpu-timer.node.kubevirt.io/tsc-{key}");
        let labels = json!({timer("frequency"): hertz, timer("scalable"): "false", "cpu-feature.node.kubevirt.io/invtsc": "true"});
        node(name, json!({"metadata": {"labels": labels}}))
    };
    let [vm, ..] = web(
        json!({"nodeSelector": {HOSTNAME: "a"}, "domain": {"cpu": {"features": [{"name": "aes"}, {"name": "invtsc", "policy": "require"}]}}}),
    );
    folder.write("vms.json", vm);
    folder.write("site.json", clock("a", "3000000000"));
    folder.write("new.json", clock("c", "2000000000"));
    let explained = folder
        .run("explain site.json --add new.json --vms vms.json -o json")
        .json();
    assert_eq!(
        explained["whatIf"]["harmed"][0]["name"], "default/web",
        "{}",
        explained["whatIf"]["uptake"]
    );
}

#[test]
fn a_remedy_names_what_is_really_in_the_way() {
    let spread = json!({"maxSkew": 9, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": "web"}}});
    let folder = site(&[], &web(json!({"topologySpreadConstraints": [spread]})));
    assert_verdict(
        &folder.check("vms.json --nodes site.json")[0].move_to("b"),
        "no: lacks the label zone",
        "a key",
    );
    let mut objects = web(json!({}));
    objects[1]["status"]["conditions"] =
        json!([{"type": "LiveMigratable", "status": "False", "reason": "NewNotLiveMigratable"}]);
    let text = site(&[], &objects)
        .run("check vms.json --nodes site.json")
        .exits(1)
        .stdout;
    assert!(
        text.contains("kubectl describe") && !text.contains("no longer has"),
        "{text}"
    );
}
