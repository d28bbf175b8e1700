//! From classes stored as v1alpha2 to an uninstalled controller.

use serde_json::{Value, json};

use super::proxy::{Fate, Proxy};
use super::service::Service;
use super::{OLD_CLASSES, create_class};
use crate::support::cluster::{CLASSES, CRD, CRDS, Cluster};
use crate::support::installed::{Container, Installed, http_get, is_ready, metric};
use crate::support::process::{Process, free_address, tool};
use crate::support::wait::{eventually, eventually_eq};
use crate::support::{Run, class, command};

const COUNT: usize = 12;

fn spec(fractions: Value) -> Value {
    json!({
        "cpu": {"type": "Features", "features": ["avx", "sse4.2"]},
        "nodeSelector": {"matchLabels": {"rack": ""}},
        "tolerations": [{"key": "a", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 7}],
        "sizingPolicies": [{
            "cores": {"min": 1, "max": 8, "step": 1},
            "defaultCoreFraction": fractions[0],
            "coreFractions": fractions,
            "dedicatedCores": [false],
            "memory": {"min": "0.5Gi", "max": "8Gi", "step": "512Mi"},
        }],
    })
}

#[track_caller]
fn assert_whole(cluster: &Cluster, collection: &str, fractions: Value) {
    let specs = cluster.list(collection).into_iter();
    let specs: Vec<_> = specs.map(|mut class| class["spec"].take()).collect();
    assert_eq!(specs, vec![spec(fractions); COUNT]);
}

/// How many classes etcd itself holds as v1alpha2.
fn stored_as_old(cluster: &Cluster) -> usize {
    let prefix = "/registry/virtualization.deckhouse.io/virtualmachineclasses/";
    let get = ["get", "--prefix", "--print-value-only", prefix];
    let endpoint = ["--endpoints", &cluster.etcd_endpoint()];
    let stored = Run::of(tool("etcdctl").args(endpoint).args(get)).exits(0);
    let classes = serde_json::Deserializer::from_str(&stored.stdout).into_iter::<Value>();
    let old = "virtualization.deckhouse.io/v1alpha2";
    (classes.filter(|class| class.as_ref().unwrap()["apiVersion"] == old)).count()
}

fn controller(cluster: &Installed, service: &Service, storage: &str) -> Container {
    let webhooks = free_address();
    service.add(webhooks);
    let storage_flag = format!("--storage-version={storage}");
    let flags = [&storage_flag, "--lease-duration=2s", "--shutdown-delay=0"];
    let replica = cluster.replica(&format!("{storage}-writer"), webhooks);
    replica.with(&flags)
}

fn storage(cluster: &Cluster, action: &str) -> Run {
    cluster.hostcap(format!("storage -o json {action}").split(' '))
}

fn stored_versions(cluster: &Cluster) -> Value {
    cluster.get(CRDS, CRD)["status"]["storedVersions"].take()
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn old_classes_stay_whole_through_a_killed_migration_and_an_uninstall() {
    let cluster = Installed::start(&["controller.serveV1alpha2=true"]);
    let service = Service::start(cluster.webhooks);
    storage(&cluster, "status").fails_with("is not installed");
    let (percents, numbers) = (json!(["5%", "100%"]), json!([5, 100]));

    // The first replica cannot list the Nodes yet, so it converts while it is not ready.
    let mut container = controller(&cluster, &service, "v1alpha2");
    let (proxy, health) = (Proxy::start(&cluster), container.health);
    container.kubeconfig = proxy.kubeconfig(&cluster, &container.kubeconfig);
    proxy.hold_nodes();
    let mut old = container.spawn();
    eventually("only the caches are missing", || {
        http_get(health, "/readyz").ends_with("waiting for caches\n")
    });
    for number in 0..COUNT {
        let mut class = class(&format!("class-{number:02}"), spec(numbers.clone()));
        class["apiVersion"] = "virtualization.deckhouse.io/v1alpha2".into();
        class["metadata"]["finalizers"] = json!(["example.com/theirs"]);
        create_class(&cluster, OLD_CLASSES, &class);
    }
    assert_whole(&cluster, CLASSES, percents.clone());
    assert!(!is_ready(health) && http_get(health, "/healthz").ends_with("ok\n"));
    assert!(cluster.list(CLASSES).iter().all(|c| c["status"].is_null()));
    let conversions = r#"hostcap_webhook_requests_total{path="/convert",code="200"}"#;
    assert!(metric(health, conversions) > Some(0.0));
    proxy.heal();
    proxy.cut();
    eventually("the replica is ready", || is_ready(health));
    eventually("every class has a status and both finalizers", || {
        cluster.list(CLASSES).iter().all(|class| {
            class["status"].is_object() && class["metadata"]["finalizers"][1].is_string()
        })
    });
    assert_eq!(stored_as_old(&cluster), COUNT);
    assert_whole(&cluster, CLASSES, percents.clone());

    // A rolling upgrade: for a while, two replicas want different versions.
    let mut new = controller(&cluster, &service, "v1alpha3").start();
    let condition = |run: Run| run.json()["conditions"][0]["status"].take();
    eventually_eq(|| condition(storage(&cluster, "status")), "False");
    let status = cluster.hostcap(["storage", "status"]).exits(1).stdout;
    assert!(status.starts_with("Not every replica encodes v1alpha3"));
    assert!(
        status.contains("AllEncodingVersionsEqual=False"),
        "{status}"
    );
    let refused = storage(&cluster, "migrate").exits(1).json();
    assert!(refused["obstacles"].to_string().contains("v1alpha2-writer"));

    // A killed replica cannot withdraw its report, which expires.
    old.signal("KILL");
    old.wait();
    eventually_eq(|| condition(storage(&cluster, "status")), "True");
    let status = storage(&cluster, "status").exits(0).json();
    assert_eq!(status["commonEncodingVersion"], "v1alpha3");
    let decodable = &status["replicas"][0]["decodableVersions"];
    assert_eq!(*decodable, json!(["v1alpha2", "v1alpha3"]));
    assert!(status["cluster"].to_string().contains("core.nodes"));

    let planned = storage(&cluster, "migrate --dry-run").exits(0).json();
    assert_eq!(planned["classes"].as_array().unwrap().len(), COUNT);
    assert_eq!(stored_as_old(&cluster), COUNT);

    kill_a_migration_after(&cluster, 5);
    assert_eq!(stored_as_old(&cluster), COUNT - 5);
    assert_eq!(stored_versions(&cluster), json!(["v1alpha2", "v1alpha3"]));
    assert_whole(&cluster, CLASSES, percents.clone());
    let plain = cluster.hostcap(["controller", "--manage-crd"]);
    plain.fails_with("may still be stored as v1alpha2");

    let resumed = storage(&cluster, "migrate").exits(0).json();
    assert_eq!(resumed["rewritten"], COUNT - 5);
    assert_eq!(stored_as_old(&cluster), 0);
    assert_eq!(stored_versions(&cluster), json!(["v1alpha3"]));
    assert_whole(&cluster, CLASSES, percents.clone());
    assert_whole(&cluster, OLD_CLASSES, numbers);
    let again = storage(&cluster, "migrate").exits(0).json();
    assert_eq!(again["outcome"], "NotNeeded");

    let ours = "get leases,secrets -A -o name -l app.kubernetes.io/managed-by=hostcap";
    let ours = || cluster.kubectl(ours.split(' ')).exits(0).stdout;
    assert!(ours().contains("secret/hostcap-tls") && ours().contains("/hostcap-controller"));
    let cleanup = "controller --cleanup --namespace hostcap --tls-secret hostcap-tls";
    let mut cleanup = cluster.spawn(cleanup.split(' '));
    new.signal("TERM");
    assert_eq!((new.wait(), cleanup.wait()), (Some(0), Some(0)));
    assert_uninstalled(&cluster);
    assert_eq!(ours(), "");
    assert_whole(&cluster, CLASSES, percents.clone());
    // Its managed fields still name the version that is gone.
    eventually("a migrated class can be applied", || {
        let applied = cluster.try_apply(class("class-00", spec(percents.clone())));
        applied.code == Some(0)
    });
}

fn kill_a_migration_after(cluster: &Cluster, mut writes: usize) {
    let proxy = Proxy::start(cluster);
    proxy.set(move |method, _| match writes {
        _ if method == "GET" => Fate::Pass,
        0 => Fate::Hang,
        _ => {
            writes -= 1;
            Fate::Pass
        }
    });
    let kubeconfig = proxy.kubeconfig(cluster, &cluster.kubeconfig());
    let migrate = ["storage", "migrate"];
    let mut process = Process::spawn(command().args(migrate).env("KUBECONFIG", kubeconfig));
    eventually_eq(|| proxy.record().injected, [Fate::Hang]);
    process.signal("KILL");
    assert_eq!(process.wait(), None);
}

fn assert_uninstalled(cluster: &Cluster) {
    let crd = cluster.get(CRDS, CRD);
    assert_eq!(crd["spec"]["conversion"], json!({"strategy": "None"}));
    for class in cluster.list(CLASSES) {
        let finalizers = &class["metadata"]["finalizers"];
        assert_eq!(*finalizers, json!(["example.com/theirs"]));
    }
}
