//! The agent's passes against a scripted API server.

use std::sync::Arc;

use hostcap_compute::cpu::{Arch, HypervisorCaps};
use hostcap_compute::host::labels::LabelOptions;
use hostcap_compute::host::labels::reconcile::Findings;
use hostcap_compute::host::{Fact, Host};
use serde_json::{Map, Value, json};

use super::{Agent, Error, Options};
use crate::client::fake::{FakeServer, Reply, Sent, list};

const AES: &str = "cpu-feature.node.kubevirt.io/aes";

fn findings() -> Findings {
    let mut host = Host::named("n");
    host.arch = Arch::X86_64;
    host.kvm.device = Fact::Present;
    let mut guest = HypervisorCaps::default();
    guest.features.extend(["aes"]);
    host.guest = Some(Arc::new(guest));
    Findings::new(&host, &LabelOptions::default())
}

/// A server with one Node, which the agent alone applies to, and these launcher pods.
fn cluster(pods: Vec<Value>) -> impl FnMut(&Sent) -> Reply + Send {
    let mut node = json!({"metadata": {"name": "n", "uid": "u", "resourceVersion": "1"}});
    move |request| {
        if request.path.ends_with("/pods") {
            return Ok(list(pods.clone()));
        }
        if request.method == "PATCH" {
            let mut metadata = request.body["metadata"].clone();
            let owned = |map: &str| -> Map<_, _> {
                let keys = metadata[map].as_object().into_iter().flat_map(Map::keys);
                keys.map(|key| (format!("f:{key}"), json!({}))).collect()
            };
            let fields =
                json!({"f:labels": owned("labels"), "f:annotations": owned("annotations")});
            metadata["managedFields"] = json!([
                {"manager": "hostcap-agent", "operation": "Apply", "fieldsV1": {"f:metadata": fields}},
            ]);
            node["metadata"] = metadata;
        }
        Ok(node.clone())
    }
}

fn agent(server: &FakeServer, options: Options) -> Agent {
    Agent::new(server.client(), "n", options)
}

fn writes(server: &FakeServer) -> Vec<Sent> {
    let mut requests = server.take_requests();
    requests.retain(|request| request.method != "GET");
    requests
}

#[tokio::test]
async fn a_node_is_labelled_by_one_guarded_apply_and_then_left_alone() {
    let server = FakeServer::new(cluster(vec![]));
    let agent = agent(&server, Options::default());
    assert!(agent.label(&findings()).await.unwrap().wrote);
    let [apply] = writes(&server).try_into().unwrap();
    assert!(apply.query.contains("fieldManager=hostcap-agent"));
    let metadata = &apply.body["metadata"];
    assert_eq!(metadata["labels"][AES], "true");
    assert_eq!([&metadata["uid"], &metadata["resourceVersion"]], ["u", "1"]);
    assert!(!agent.label(&findings()).await.unwrap().wrote);
    assert!(writes(&server).is_empty());
}

#[tokio::test]
async fn a_dry_run_names_its_changes_and_writes_nothing() {
    let server = FakeServer::new(cluster(vec![]));
    let options = Options {
        dry_run: true,
        ..Options::default()
    };
    let pass = agent(&server, options).label(&findings()).await.unwrap();
    assert!(pass.changes.iter().any(|change| change.label == AES));
    assert!(writes(&server).is_empty());
}

#[tokio::test]
async fn a_conflict_starts_the_pass_again_from_a_new_read() {
    let (mut cluster, mut conflicts) = (cluster(vec![]), 0..1);
    let server = FakeServer::new(move |request| {
        if request.method == "PATCH" && conflicts.next().is_some() {
            return Err((409, "the object has been modified"));
        }
        cluster(request)
    });
    let agent = agent(&server, Options::default());
    assert!(agent.label(&findings()).await.unwrap().wrote);
    let methods = server.take_requests().into_iter().map(|sent| sent.method);
    assert_eq!(Vec::from_iter(methods), ["GET", "PATCH", "GET", "PATCH"]);
}

#[tokio::test]
async fn a_cleanup_spares_labels_that_a_vm_needs_or_may_need() {
    let pod = json!({
        "metadata": {"name": "launcher", "namespace": "prod"},
        "spec": {"nodeName": "n", "nodeSelector": {AES: "true"}, "containers": []},
    });
    for may_list_pods in [true, false] {
        let mut cluster = cluster(vec![pod.clone()]);
        let server = FakeServer::new(move |request| {
            if request.path.ends_with("/pods") && !may_list_pods {
                return Err((403, "no pods for you"));
            }
            cluster(request)
        });
        let careful = agent(&server, Options::default());
        careful.label(&findings()).await.unwrap();
        writes(&server);
        match careful.clean_up().await.unwrap_err() {
            Error::InUse(needed) if may_list_pods => assert!(needed.pods.contains("prod/launcher")),
            error => assert!(matches!(error, Error::VmsUnknown(_)) && !may_list_pods),
        }
        assert!(writes(&server).is_empty());

        let force = Options {
            force: true,
            ..Options::default()
        };
        agent(&server, force).clean_up().await.unwrap();
        let [apply] = writes(&server).try_into().unwrap();
        assert!(apply.body["metadata"]["labels"].is_null());
    }
}

#[tokio::test]
async fn a_missing_node_is_named_and_never_created() {
    let server = FakeServer::new(|_| Err((404, "not found")));
    let error = agent(&server, Options::default()).label(&findings()).await;
    assert!(matches!(error, Err(Error::MissingNode(name)) if name == "n"));
    assert!(writes(&server).is_empty());
}
