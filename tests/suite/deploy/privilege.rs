//! What the chart's service accounts may not do.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::cluster::{CRDS, NODES, client_for, merge_patch};
use crate::support::installed::{Container, Installed, NAMESPACE};
use crate::support::process::tool;
use crate::support::{Run, names};

/// `agent` is that of Node `a`.
pub(super) fn an_agent_changes_only_our_labels_on_its_own_node(
    cluster: &Installed,
    agent: &Container,
) {
    const AVX2: &str = "cpu-feature.node.kubevirt.io/avx2";
    let label = |key: &str, value: Value| json!({"metadata": {"labels": {key: value}}});
    let annotate = |key: &str| json!({"metadata": {"annotations": {key: "true"}}});
    let client = client_for(&agent.kubeconfig);
    let refuses = |node: &str, patch: Value, cause: &str| {
        let error = merge_patch(&client, NODES, node, patch.clone()).expect_err(&patch.to_string());
        assert!(error.to_string().contains(cause), "{patch}: {error}");
    };
    cluster.create_node("b", json!({}));
    cluster.patch(NODES, "a", label("zone", "east".into()));
    let ours = label("hostcap.io/note", "x".into());
    merge_patch(&client, NODES, "a", ours.clone()).unwrap();

    refuses("b", ours.clone(), "only the Node that its pod runs on");
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "b", "uid": "1"});
    for patch in [
        json!({"spec": {"taints": [{"key": "x", "effect": "NoExecute"}]}}),
        json!({"spec": {"unschedulable": true}}),
        json!({"metadata": {"finalizers": ["hostcap.io/hold"]}}),
        json!({"metadata": {"ownerReferences": [owner]}}),
    ] {
        refuses("a", patch, "only labels and annotations");
    }
    for (key, value) in [
        ("zone", "west".into()),
        ("zone", Value::Null),
        ("node-role.kubernetes.io/control-plane", "".into()),
        ("kubevirt.io/schedulable", "true".into()),
        ("not.hostcap.io/kvm", "true".into()),
        ("cpu-feature.node.kubevirt.io", "true".into()),
    ] {
        refuses(
            "a",
            label(key, value),
            &format!("may not change the label {key}"),
        );
    }
    refuses(
        "a",
        annotate("kubevirt.io/heartbeat"),
        "may not change the annotation",
    );
    refuses(
        "a",
        annotate("node-labeller.kubevirt.io/skip-node"),
        "may not change the annotation",
    );
    refuses("a", annotate("hostcap.io/taken-over"), "may not take over");
    refuses(
        "a/status",
        json!({"status": {"allocatable": {"cpu": "1"}}}),
        "cannot patch",
    );

    // Once virt-handler runs, KubeVirt's labels are foreign too.
    cluster.patch(NODES, "a", label("kubevirt.io/schedulable", "true".into()));
    refuses("a", label(AVX2, Value::Null), "may not change the label");

    let of_no_pod = client_for(&cluster.kubeconfig_for(NAMESPACE, "hostcap-agent", None));
    let error = merge_patch(&of_no_pod, NODES, "a", ours).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("only the Node that its pod runs on")
    );
}

pub(super) fn the_controller_creates_no_other_crd(controller: &Container) {
    let ours =
        std::fs::read_to_string(crate::support::repository().join("deploy/crd.yaml")).unwrap();
    let other = tempfile::NamedTempFile::new().unwrap();
    let crd: Value =
        serde_saphyr::from_str(&ours.replace("virtualization.deckhouse.io", "example.test"))
            .unwrap();
    std::fs::write(&other, crd.to_string()).unwrap();
    let mut create = tool("kubectl");
    create.env("KUBECONFIG", &controller.kubeconfig);
    create.args(["create", "--raw", CRDS, "-f"]);
    let refusal = Run::of(create.arg(other.path())).exits(1).stderr;
    assert!(
        refusal.contains("may create only the CRD of VirtualMachineClass"),
        "{refusal}"
    );
}

/// What the chart's roles grant that no request has used so far, as `account verb resource`.
pub(super) fn unused_grants(cluster: &Installed) -> BTreeSet<String> {
    let mut grants = BTreeSet::new();
    let objects = super::chart::render("log.format=json");
    for role in objects.iter().filter(|object| object["rules"].is_array()) {
        let account = role["metadata"]["name"].as_str().unwrap();
        for rule in role["rules"].as_array().unwrap() {
            for resource in names(&rule["resources"]) {
                let verbs = names(&rule["verbs"]).into_iter();
                grants.extend(verbs.map(|verb| format!("{account} {verb} {resource}")));
            }
        }
    }
    for request in cluster.requests() {
        let text = |pointer| {
            request
                .pointer(pointer)
                .and_then(Value::as_str)
                .unwrap_or_default()
        };
        let account = text("/user/username").trim_start_matches("system:serviceaccount:hostcap:");
        let resource = format!(
            "{}/{}",
            text("/objectRef/resource"),
            text("/objectRef/subresource")
        );
        grants.remove(&format!(
            "{account} {} {}",
            text("/verb"),
            resource.trim_end_matches('/')
        ));
    }
    grants
}
