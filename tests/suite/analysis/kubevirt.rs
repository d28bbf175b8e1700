//! KubeVirt's VMs through the binary: from a real API server, and under a drain.

use serde_json::{Value, json};

use super::run;
use crate::support::cluster::Cluster;
use crate::support::{FLEET, Run, kubevirt, labels_of, list};

const MODEL: &str = "Icelake-Server-noTSX";

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": "default"}, "spec": spec})
}

#[test]
#[ignore = "needs kube-apiserver, etcd and kubectl"]
fn a_clusters_vms_are_read_with_their_context_or_name_the_missing_permission() {
    let cluster = Cluster::start();
    kubevirt::install(&cluster);
    for name in ["broadwell-1", "icelake-1", "icelake-2"] {
        let mut labels = labels_of(name);
        labels["kubevirt.io/schedulable"] = "true".into();
        cluster.create_node(name, labels);
    }
    let size = json!({"cpu": {"guest": 2}, "memory": {"guest": "2Gi"}});
    let instancetype = object(
        "instancetype.kubevirt.io/v1beta1",
        "VirtualMachineClusterInstancetype",
        "small",
        size,
    );
    let configuration = json!({"configuration": {"cpuModel": MODEL, "network": {"defaultNetworkInterface": "masquerade"}}});
    let mut vm = kubevirt::vm("db", None, json!({"domain": {"devices": {}}}));
    vm["spec"]["instancetype"] = json!({"name": "small"});
    cluster.apply(list([
        instancetype,
        object("kubevirt.io/v1", "KubeVirt", "kubevirt", configuration),
        vm,
    ]));
    let check = ["check", "--cluster", "-o", "json"];
    let starts_on = || cluster.hostcap(check).exits(0).json()["vms"][0]["startsOn"].take();

    // KubeVirt ignores its own object until the operator has given it a phase.
    assert_eq!(
        starts_on(),
        json!(["broadwell-1", "icelake-1", "icelake-2"])
    );
    kubevirt::mark_as_deployed(&cluster);
    assert_eq!(starts_on(), json!(["icelake-1", "icelake-2"]));

    // Deckhouse's and Multus's kinds are absent, and so are not denied although the role lacks them.
    let needed = [
        "nodes",
        "virtualmachines",
        "virtualmachineinstances",
        "kubevirts",
        "virtualmachineclusterinstancetypes",
    ];
    let with = |name, resources| {
        Run::of(
            cluster
                .command()
                .env("KUBECONFIG", cluster.reader(name, resources))
                .args(check),
        )
    };
    assert_eq!(with("enough", &needed).exits(0).json()["summary"]["ok"], 1);
    let denied = with("too-little", &needed[..4]).exits(1).json();
    assert_eq!(denied["summary"]["unknown"], 1);
    assert_eq!(
        denied["vms"][0]["refused"][0]["undecided"][0]["remedy"],
        "grant get and list on virtualmachineclusterinstancetypes.instancetype.kubevirt.io"
    );
    with("nodes-only", &needed[..1]).fails_with("virtualmachines");
}

#[test]
fn a_drain_says_which_vms_it_shuts_down_or_hangs_on() {
    let running =
        |name: &str, spec: Value| kubevirt::instance(&kubevirt::vm(name, None, spec), "milan-1");
    let pinned = json!({"evictionStrategy": "LiveMigrate", "domain": {"features": {"hypervPassthrough": {}}}});
    let file = tempfile::NamedTempFile::with_suffix(".json").unwrap();
    let vms = list([running("plain", json!({})), running("pinned", pinned)]);
    std::fs::write(&file, vms.to_string()).unwrap();
    let check = format!(
        "check {} --nodes {FLEET} --drain milan-1",
        file.path().display()
    );
    let text = run(&check).exits(1).stdout;
    assert!(
        text.contains("`kubectl drain` would shut down default/plain."),
        "{text}"
    );
    assert!(
        text.contains("`kubectl drain` would hang on default/pinned."),
        "{text}"
    );
    let json = run(format!("{check} -o json")).exits(1).json();
    assert_eq!(json["vms"][0]["eviction"]["effect"], "hangs");
    assert_eq!(json["vms"][1]["eviction"]["effect"], "shutsDown");
}
