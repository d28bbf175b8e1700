//! The agent against a real API server, with the chart's account, arguments and admission policy.

mod keeping;
mod once;
mod take_over;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::cluster::{Cluster, NODES};
use crate::support::installed::Installed;
use crate::support::{hostcap, read_json, repository};

const AVX2: &str = "cpu-feature.node.kubevirt.io/avx2";
const AVX512F: &str = "cpu-feature.node.kubevirt.io/avx512f";
const SCHEDULABLE: &str = "kubevirt.io/schedulable";
const BOOT_ID: &str = "hostcap.io/boot-id";

#[test]
#[ignore = "needs kube-apiserver and Helm"]
fn the_agent_keeps_a_nodes_labels_true() {
    let cluster = Installed::start(&["controller.enabled=false"]);
    once::labels_this_machine(&cluster);
    once::writes_once_and_removes_only_its_own(&cluster);
    once::refuses_a_missing_node(&cluster);
    once::survives_partial_probes_and_invalid_labels(&cluster);
    once::leaves_kubevirts_labels_to_virt_handler(&cluster);
    keeping::restores_edits_and_follows_the_host(&cluster);

    let values = [
        "controller.enabled=false",
        "agent.takeOver=true",
        "agent.libvirtDir=/libvirt",
    ];
    cluster.upgrade(&values).exits(0);
    take_over::replaces_the_labeller_unless_a_vm_objects(&cluster);
    take_over::keeps_a_lost_label_only_for_its_own_vms(&cluster);
}

#[test]
fn bad_arguments_are_refused_before_anything_is_read() {
    let agent = |arguments: &[&str]| hostcap(["agent", "--node-name=a"].iter().chain(arguments));
    agent(&["--interval=0"]).fails_with("at least 100ms");
    agent(&["--cleanup", "--take-over"]).fails_with("cannot be used with");
    agent(&["--from=a.json", "--root=/host"]).fails_with("cannot be used with");
    agent(&["--from=-"]).fails_with("add --once");
    agent(&["--from=missing.json"]).fails_with("missing.json");
    agent(&["--from=fixtures/fleet/rome-1.json"]).fails_with("no kubeconfig");
}

/// A host's report in a file, which a test edits as the host would change.
struct Capture {
    path: PathBuf,
    report: Value,
}

impl Capture {
    fn of_icelake(cluster: &Cluster) -> Self {
        let report = read_json(repository().join("fixtures/fleet/icelake-1.json"));
        let mut capture = Self {
            path: cluster.save(""),
            report,
        };
        capture.edit(|report| report["kernel"]["bootId"] = "boot-1".into());
        capture
    }

    fn edit(&mut self, change: impl FnOnce(&mut Value)) {
        change(&mut self.report);
        replace_file(&self.path, &self.report.to_string());
    }

    fn reboot_without(&mut self, feature: &str) {
        self.edit(|report| {
            let features = report["guest"]["features"].as_array_mut().unwrap();
            features.retain(|name| name != feature);
            report["kernel"]["bootId"] = "boot-2".into();
        });
    }
}

/// In one step, since an agent may be reading it.
fn replace_file(path: &Path, text: &str) {
    let draft = path.with_extension("draft");
    std::fs::write(&draft, text).unwrap();
    std::fs::rename(draft, path).unwrap();
}

fn entries(cluster: &Cluster, node: &str, field: &str) -> BTreeMap<String, String> {
    let entries = cluster.get(NODES, node)["metadata"][field].take();
    serde_json::from_value::<Option<_>>(entries)
        .unwrap()
        .unwrap_or_default()
}

fn labels(cluster: &Cluster, node: &str) -> BTreeMap<String, String> {
    entries(cluster, node, "labels")
}

fn annotations(cluster: &Cluster, node: &str) -> BTreeMap<String, String> {
    entries(cluster, node, "annotations")
}

fn set_labels(cluster: &Cluster, node: &str, labels: Value) {
    cluster.patch(NODES, node, json!({"metadata": {"labels": labels}}));
}

/// The writes to a Node that agents have attempted.
fn writes(cluster: &Cluster, node: &str) -> usize {
    let is_write = |request: &Value| {
        request["user"]["username"] == "system:serviceaccount:hostcap:hostcap-agent"
            && request["objectRef"]["name"] == node
            && request["verb"] == "patch"
    };
    cluster.requests().into_iter().filter(is_write).count()
}
