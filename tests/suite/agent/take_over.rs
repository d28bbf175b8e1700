use super::*;
use crate::support::Run;
use crate::support::wait::eventually;

const FAKED: &str = "cpu-feature.node.kubevirt.io/amx-tile";
const SKIP_NODE: &str = "node-labeller.kubevirt.io/skip-node";
const VMS: &str = "/api/v1/namespaces/default/pods";

fn with_libvirt(cluster: &Cluster) -> Capture {
    let mut capture = Capture::of_icelake(cluster);
    capture.edit(|report| {
        report["sources"] = json!(["libvirtCapabilities", "libvirtDomainCapabilities"])
    });
    capture
}

fn run_vm(cluster: &Cluster, name: &str, node: &str, mut spec: Value) {
    spec["nodeName"] = node.into();
    spec["containers"] = json!([{"name": "compute", "image": "launcher"}]);
    let metadata = json!({"name": name, "labels": {"kubevirt.io": "virt-launcher"}});
    cluster.create(
        VMS,
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}),
    );
}

fn stop_vm(cluster: &Cluster, name: &str) {
    cluster.patch(
        VMS,
        &format!("{name}/status"),
        json!({"status": {"phase": "Succeeded"}}),
    );
}

/// The API server takes a moment to load an upgraded admission policy.
fn wait_for_the_policy(cluster: &Installed, node: &str) {
    let mut annotate = cluster.tool("kubectl");
    annotate.env("KUBECONFIG", cluster.live_agent(node).kubeconfig);
    annotate.args([
        "annotate",
        "--dry-run=server",
        "node",
        node,
        &format!("{SKIP_NODE}=true"),
    ]);
    eventually("the agent may take over", || {
        Run::of(&mut annotate).code == Some(0)
    });
}

pub(super) fn replaces_the_labeller_unless_a_vm_objects(cluster: &Installed) {
    let handlers = json!({SCHEDULABLE: "true", AVX2: "true", FAKED: "true", "kubevirt.io/ksm-enabled": "false"});
    cluster.create_node("taken", handlers.clone());
    wait_for_the_policy(cluster, "taken");
    let mut without_libvirt = Capture::of_icelake(cluster);
    without_libvirt.edit(|report| report["sources"] = json!(["kvm"]));
    cluster
        .agent("taken", &without_libvirt.path)
        .run()
        .fails_with("--take-over needs libvirt");

    run_vm(
        cluster,
        "could-come",
        "elsewhere",
        json!({"nodeSelector": {FAKED: "true"}}),
    );
    run_vm(
        cluster,
        "could-not",
        "elsewhere",
        json!({"nodeSelector": {FAKED: "true", "zone": "west"}}),
    );
    let agent = cluster
        .agent("taken", with_libvirt(cluster).path)
        .with(&["--once"]);
    agent
        .run()
        .fails_with(&format!("{FAKED}, needed by default/could-come;"));
    assert_eq!(json!(labels(cluster, "taken")), handlers);

    stop_vm(cluster, "could-come");
    agent.run().exits(0);
    let taken = labels(cluster, "taken");
    assert!(taken.contains_key(AVX512F) && !taken.contains_key(FAKED));
    assert_eq!(taken["kubevirt.io/ksm-enabled"], "false");
    assert!(annotations(cluster, "taken").contains_key(SKIP_NODE));

    let term = json!({"matchExpressions": [{"key": AVX512F, "operator": "Exists"}]});
    let required =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    run_vm(
        cluster,
        "by-affinity",
        "taken",
        json!({"affinity": {"nodeAffinity": required}}),
    );
    let cleanup = ["agent", "--node-name=taken", "--cleanup"];
    cluster.hostcap(cleanup).fails_with("default/by-affinity");
    assert_eq!(labels(cluster, "taken"), taken);
    cluster.hostcap(cleanup.iter().chain(&["--force"])).exits(0);
    let left = json!({SCHEDULABLE: "true", AVX2: "true", "kubevirt.io/ksm-enabled": "false"});
    assert_eq!(json!(labels(cluster, "taken")), left);
    assert_eq!(annotations(cluster, "taken"), BTreeMap::new());

    set_labels(cluster, "taken", json!({FAKED: "true"}));
    run_vm(
        cluster,
        "overruled",
        "taken",
        json!({"nodeSelector": {FAKED: "true"}}),
    );
    agent.with(&["--force"]).run().exits(0);
    assert_eq!(labels(cluster, "taken"), taken);
}

pub(super) fn keeps_a_lost_label_only_for_its_own_vms(cluster: &Installed) {
    let mut capture = with_libvirt(cluster);
    cluster.add_node("changed", json!({SCHEDULABLE: "true"}), &capture.path);
    run_vm(
        cluster,
        "local",
        "changed",
        json!({"nodeSelector": {AVX512F: "true"}}),
    );
    run_vm(
        cluster,
        "remote",
        "elsewhere",
        json!({"nodeSelector": {AVX512F: "true"}}),
    );
    capture.reboot_without("avx512f");
    let agent = cluster.agent("changed", &capture.path).with(&["--once"]);
    assert!(
        agent
            .run()
            .exits(0)
            .stderr
            .contains("kept while default/local runs")
    );
    assert!(labels(cluster, "changed").contains_key(AVX512F));
    stop_vm(cluster, "local");
    agent.run().exits(0);
    let taken = labels(cluster, "changed");
    assert!(!taken.contains_key(AVX512F));

    // Without --take-over, the node goes back to virt-handler with no gap in its labels.
    cluster.upgrade(&["controller.enabled=false"]).exits(0);
    cluster
        .agent("changed", &capture.path)
        .with(&["--once"])
        .run()
        .exits(0);
    assert_eq!(labels(cluster, "changed"), taken);
    assert!(!annotations(cluster, "changed").contains_key(SKIP_NODE));
}
