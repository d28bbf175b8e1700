//! A follower whose watch lags takes over.

use serde_json::json;

use super::create_class;
use super::invariants::MODEL;
use super::proxy::Fate;
use super::stage::Stage;
use crate::support::class;
use crate::support::cluster::{CLASSES, NODES};
use crate::support::wait::{eventually, eventually_eq};

#[test]
#[ignore = "needs a cluster and Helm"]
fn a_new_leader_does_not_bring_back_a_node_that_is_gone() {
    let (mut stage, ()) = Stage::start(|cluster, _| {
        for name in ["gone", "stays"] {
            cluster.create_node(
                name,
                json!({format!("{MODEL}Nehalem"): "true", "rack": "a"}),
            );
        }
    });
    eventually("all are ready", || {
        stage.is_ready() && stage.leader().is_some()
    });
    let cpu = json!({"type": "Model", "model": "Nehalem"});
    let spec = json!({"cpu": cpu, "nodeSelector": {"matchLabels": {"rack": "a"}}});
    for name in ["kept", "stripped"] {
        create_class(&stage.cluster, CLASSES, &class(name, spec.clone()));
    }
    let cluster = &stage.cluster;
    let listed = |name| cluster.get(CLASSES, name)["status"]["availableNodes"].take();
    eventually_eq(|| listed("kept"), json!(["gone", "stays"]));

    let (leader, _) = stage.leader().unwrap();
    let lagging = &stage.replicas[1 - leader].pod.proxy;
    lagging.set(
        |_, path| match path.contains("/nodes") && path.contains("watch=true") {
            true => Fate::Stall,
            false => Fate::Pass,
        },
    );
    lagging.cut();
    eventually("its watch stalls", || !lagging.record().injected.is_empty());
    cluster.delete(NODES, "gone");
    eventually_eq(|| listed("kept"), json!(["stays"]));
    let kept = cluster.get(CLASSES, "kept");

    let process = &mut stage.replicas[leader].pod.process;
    process.signal("TERM");
    process.wait();
    cluster.patch(CLASSES, "stripped/status", json!({"status": null}));
    eventually("the new leader writes", || !listed("stripped").is_null());
    assert_eq!(listed("stripped"), json!(["stays"]));
    assert_eq!(cluster.get(CLASSES, "kept"), kept);
}
