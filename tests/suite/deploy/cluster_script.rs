use serde_json::json;

use crate::support::Run;
use crate::support::cluster::{Cluster, NODES, tool};

#[test]
#[ignore = "needs kube-apiserver"]
fn a_cluster_enforces_rbac_and_keeps_its_data_over_a_restart() {
    let cluster = Cluster::start();
    cluster.create_node("a", json!({}));
    let zone = json!({"metadata": {"labels": {"zone": "east"}}});
    cluster.patch(NODES, "a", zone);
    let cpus = json!({"status": {"allocatable": {"cpu": "3"}}});
    cluster.patch(NODES, "a/status", cpus);

    cluster.apply(
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "guest"}}),
    );
    let guest = cluster.kubeconfig_for("default", "guest", None);
    let mut get_nodes = tool("kubectl");
    get_nodes
        .env("KUBECONFIG", guest)
        .args(["get", "--raw", NODES]);
    assert!(
        Run::of(&mut get_nodes)
            .exits(1)
            .stderr
            .contains("Forbidden")
    );

    cluster.stop_apiserver();
    cluster.kubectl(["get", "--raw", "/readyz"]).exits(1);
    cluster.start_apiserver();
    let node = cluster.get(NODES, "a");
    assert_eq!(node["metadata"]["labels"]["zone"], "east");
    assert_eq!(node["status"]["allocatable"]["cpu"], "3");
    cluster.delete(NODES, "a");
    assert!(cluster.get(NODES, "a").is_null());
}
