//! kube-scheduler referees a plan: it must bind each target pod where the plan says.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::cluster::{Cluster, NODES};
use crate::support::instances::{pods_beside, remove_pod, target_pod};
use crate::support::wait::eventually;
use crate::support::{cluster_40, hostcap, text};

const WAVES: usize = 4;

#[test]
#[ignore = "needs a cluster and the corpus"]
fn corpus_cluster_40s_first_waves_are_bound_where_the_plan_says() {
    let folder = cluster_40::folder();
    let line = format!(
        "drain --all --at-once 2 -o json --vms {0}/vms --nodes {0}/nodes.json",
        folder.display()
    );
    let plan = hostcap(line.split(' ')).json();
    let (nodes, instances) = (cluster_40::nodes(), cluster_40::objects("instances"));
    let mut pods = cluster_40::launchers();

    let cluster = Cluster::start_with(&["--scheduler"]);
    cluster_40::create_nodes_and_namespaces(&cluster);
    for pod in pods.values() {
        cluster.create(&pods_beside(pod), pod);
    }
    let stored = |pod: &Value| cluster.get(&pods_beside(pod), text(&pod["metadata"]["name"]));
    let mut numbers = 0..;
    let mut start_move = |pods: &BTreeMap<String, Value>, vm: &str, to: &str| {
        let is_host_model = instances[vm]["spec"]["domain"]["cpu"]["model"] == "host-model";
        let first = is_host_model.then(|| &nodes[text(&instances[vm]["status"]["nodeName"])]);
        let pod = target_pod(
            &pods[vm],
            first,
            &json!({"kubernetes.io/hostname": to}),
            &format!("target-{}", numbers.next().unwrap()),
        );
        cluster.create(&pods_beside(&pod), &pod);
        pod
    };

    // The referee can say no: a VM with a GPU is sent to a node without one.
    let has_gpu = |pod: &&Value| pod["spec"]["containers"].to_string().contains("nvidia.com");
    let (vm, _) = pods.iter().find(|(_, pod)| has_gpu(pod)).unwrap();
    let refused = start_move(&pods, vm, "icx-01");
    eventually("a wrong move is refused", || {
        stored(&refused)["status"]["conditions"][0]["reason"] == "Unschedulable"
    });
    remove_pod(&cluster, &refused);

    let mut bound = 0;
    for wave in &plan["waves"].as_array().unwrap()[..WAVES] {
        let cordon = |is_on: bool| {
            for host in wave["hosts"].as_array().unwrap() {
                cluster.patch(NODES, text(host), json!({"spec": {"unschedulable": is_on}}));
            }
        };
        cordon(true);
        for step in wave["moves"]
            .as_array()
            .unwrap()
            .chunk_by(|a, b| a["step"] == b["step"])
        {
            let targets = step
                .iter()
                .map(|it| start_move(&pods, text(&it["vm"]), text(&it["to"])));
            let targets: Vec<_> = targets.collect();
            for (planned, target) in step.iter().zip(&targets) {
                eventually(&format!("{planned} is bound"), || {
                    stored(target)["spec"]["nodeName"] == planned["to"]
                });
                bound += 1;
            }
            // Only now do the sources give up their room.
            for (planned, target) in step.iter().zip(targets) {
                remove_pod(
                    &cluster,
                    &pods
                        .insert(text(&planned["vm"]).to_owned(), target)
                        .unwrap(),
                );
            }
        }
        let hosts = wave["hosts"].as_array().unwrap();
        let all = cluster.list("/api/v1/pods");
        assert!(
            all.iter()
                .all(|pod| !hosts.contains(&pod["spec"]["nodeName"]))
        );
        cordon(false);
    }
    println!("{bound} target pods were bound");
    assert!(bound > 100);
}
