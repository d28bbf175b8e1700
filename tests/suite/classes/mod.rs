//! The class API: the CRD, admission, sizing, and putting classes on VMs.

mod admission;
mod adopt;
mod agreement;
mod corpus;
mod crd;
mod crowded;
mod fit;
mod levelling;
mod render;
mod scheduling;
mod updates;
mod vms;
mod world;

use std::io::Write;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::cluster::{CLASSES, Cluster};
use crate::support::installed::Installed;
use crate::support::process::Process;
use crate::support::wait::eventually;
use crate::support::{Run, class, kubevirt, labels_of, list};

const DEFAULT: &str = "virtualmachineclass.virtualization.deckhouse.io/is-default-class";
const FRACTION: &str = "hostcap.io/core-fraction";

fn sized_class(name: &str, policies: &Value) -> Value {
    class(
        name,
        json!({"cpu": {"type": "Host"}, "sizingPolicies": policies}),
    )
}

/// A VM's template.
fn sized(cores: u32, memory: &str) -> Value {
    json!({"domain": {"cpu": {"cores": cores}, "memory": {"guest": memory}, "devices": {}}})
}

fn template(vm: &Value) -> &Value {
    &vm["spec"]["template"]["spec"]
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("{value} is no string"))
}

/// A file that is deleted on drop.
struct File(NamedTempFile);

impl File {
    fn of(content: impl ToString) -> Self {
        let mut file = NamedTempFile::new().unwrap();
        file.write_all(content.to_string().as_bytes()).unwrap();
        Self(file)
    }

    fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }
}

/// Sizing policies that allow any size, and give each VM a request of whole cores.
fn whole_cores() -> Value {
    json!([{"cores": {"min": 1, "max": 1024}, "defaultCoreFraction": "100%"}])
}

#[track_caller]
fn refused(run: Run, cause: &str) {
    let run = run.exits(1);
    assert!(run.stderr.contains(cause), "no {cause:?}: {}", run.stderr);
}

/// The chart with its controller running, KubeVirt's stand-ins, and a node for each of these hosts
/// of the fixture fleet, labelled as virt-handler would.
fn start(cluster: Cluster, values: &[&str], hosts: &[&str]) -> (Installed, Process) {
    let cluster = Installed::on(cluster, &[&["controller.settle=0s"], values].concat());
    kubevirt::install(&cluster);
    for host in hosts {
        let mut labels = labels_of(host);
        labels["kubevirt.io/schedulable"] = json!("true");
        labels["kubernetes.io/arch"] = json!("amd64");
        labels["kubernetes.io/hostname"] = json!(host);
        cluster.create_node(host, labels);
    }
    let controller = cluster.controller().start();
    // The API server learns the CA bundle a moment after the controller has written it.
    let probe = cluster.save(
        &list([
            sized_class("probe", &json!([])),
            kubevirt::vm("probe", Some("none"), json!({})),
        ])
        .to_string(),
    );
    eventually("the webhooks answer", || {
        let mut kubectl = cluster.tool("kubectl");
        let run = Run::of(
            kubectl
                .args(["create", "--dry-run=server", "-f"])
                .arg(&probe),
        );
        run.stdout.contains("created") && run.stderr.contains("there is no class")
    });
    (cluster, controller)
}

/// Applies the classes, and waits until they are ready.
fn add_classes(cluster: &Cluster, classes: &[Value]) {
    cluster.apply(list(classes.to_vec()));
    for class in classes {
        let name = text(&class["metadata"]["name"]);
        let is_ready = || cluster.get(CLASSES, name)["status"]["phase"] == "Ready";
        eventually(&format!("class {name} is ready"), is_ready);
    }
}
