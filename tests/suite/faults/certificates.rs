//! Certificates rotate under load, judged by a real API server that calls the webhook.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use serde_json::{Value, json};

use super::decode_base64;
use crate::support::cluster::{CLASSES, CRD, CRDS, Cluster};
use crate::support::installed::{is_ready, metric};
use crate::support::process::{Process, free_address, tool};
use crate::support::wait::eventually;
use crate::support::{Run, class};

const SECRETS: &str = "/api/v1/namespaces/default/secrets";
const VALIDATING: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
const EXPIRY: &str = "hostcap_certificate_expiry_timestamp_seconds";

struct Replica {
    process: Process,
    webhooks: SocketAddr,
    health: SocketAddr,
}

impl Replica {
    fn start(cluster: &Cluster, flags: &str) -> Self {
        let (webhooks, health) = (free_address(), free_address());
        let flags = flags.replace("WEBHOOKS", &webhooks.to_string());
        let flags = format!("controller --webhook-listen {webhooks} --listen {health} {flags}");
        Self {
            process: cluster.spawn(flags.split(' ')),
            webhooks,
            health,
        }
    }

    fn expiry(&self) -> Option<u64> {
        metric(self.health, EXPIRY).map(|seconds| seconds.to_string().parse().unwrap())
    }

    /// A new handshake, since the API server keeps its connections.
    #[track_caller]
    fn assert_trusted(&self, cluster: &Cluster, bundle: &Value) {
        let mut curl = tool("curl");
        curl.args(["--silent", "--show-error", "--noproxy", "*", "--cacert"]);
        curl.arg(cluster.save(&decode_base64(bundle)));
        Run::of(curl.arg(format!("https://{}/", self.webhooks))).exits(0);
    }
}

fn register(cluster: &Cluster, name: &str, replicas: &[&Replica]) {
    let webhooks = replicas.iter().enumerate().map(|(number, replica)| {
        json!({
            "name": format!("replica-{number}.hostcap.io"),
            "clientConfig": {"url": format!("https://{}/validate-class", replica.webhooks)},
            "rules": [{
                "apiGroups": ["virtualization.deckhouse.io"], "apiVersions": ["v1alpha3"],
                "resources": ["virtualmachineclasses"], "operations": ["CREATE"],
            }],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        })
    });
    let configuration = json!({"metadata": {"name": name}, "webhooks": Vec::from_iter(webhooks)});
    cluster.create(VALIDATING, &configuration);
}

fn injected(cluster: &Cluster, name: &str) -> Value {
    cluster.get(VALIDATING, name)["webhooks"][0]["clientConfig"]["caBundle"].take()
}

fn conversion_bundle(cluster: &Cluster) -> Value {
    cluster.get(CRDS, CRD)["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"].take()
}

fn admits(cluster: &Cluster, name: &str) -> Run {
    cluster.try_apply(class(name, json!({"cpu": {"type": "Host"}})))
}

#[test]
#[ignore = "needs a cluster"]
fn certificates_rotate_without_a_gap_and_spare_what_is_not_ours() {
    let cluster = Cluster::start();
    std::thread::scope(|scope| {
        scope.spawn(|| a_folder_is_followed(&cluster));
        own_certificates_rotate(&cluster);
    });
    what_is_not_ours_is_left_alone(&cluster);
}

fn own_certificates_rotate(cluster: &Cluster) {
    let flags = "--tls-secret tls --tls-name 127.0.0.1 --validating-webhook own --leader-elect \
                 --manage-crd --conversion-url https://WEBHOOKS --log-format json";
    let mut first = Replica::start(cluster, &format!("{flags} --tls-lifetime 24s"));
    eventually("the first replica is ready", || is_ready(first.health));
    let flags = flags.replace("WEBHOOKS", &first.webhooks.to_string());
    let second = Replica::start(cluster, &format!("{flags} --tls-lifetime 24s"));
    register(cluster, "own", &[&first, &second]);
    eventually("both replicas are trusted", || {
        is_ready(second.health) && admits(cluster, "before").code == Some(0)
    });

    let mut served = BTreeSet::new();
    eventually("both replicas serve a second certificate", || {
        for replica in [&first, &second] {
            replica.assert_trusted(cluster, &injected(cluster, "own"));
            replica.assert_trusted(cluster, &conversion_bundle(cluster));
            served.insert((replica.webhooks, replica.expiry().unwrap()));
        }
        served.len() >= 4
    });
    admits(cluster, "after").exits(0);

    let stored = || cluster.get(SECRETS, "tls")["data"]["ca.crt"].take();
    let before = decode_base64(&stored());
    cluster.delete(SECRETS, "tls");
    eventually("the Secret is back", || stored().is_string());
    let newest = before.rsplit("BEGIN CERTIFICATE").next().unwrap();
    assert!(decode_base64(&stored()).contains(newest));

    first.process.signal("TERM");
    assert_eq!(first.process.wait(), Some(0));
    for line in first.process.log().lines() {
        let line: Value = serde_json::from_str(line).unwrap();
        assert!(line["message"].is_string() && line["level"].is_string());
    }
    cluster.delete(VALIDATING, "own");
}

fn self_signed(folder: &Path, days: &str) {
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
                   -addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.crt -days";
    fs::create_dir(folder).unwrap();
    let mut openssl = tool("openssl");
    openssl.current_dir(folder).args(request.split(' '));
    Run::of(openssl.arg(days)).exits(0);
    fs::copy(folder.join("tls.crt"), folder.join("ca.crt")).unwrap();
}

/// Swapped through a link, as the kubelet does it.
fn a_folder_is_followed(cluster: &Cluster) {
    let path = |name: &str| cluster.scratch().join(name);
    let mount = |days: &str| {
        self_signed(&path(days), days);
        std::os::unix::fs::symlink(path(days), path("link")).unwrap();
        fs::rename(path("link"), path("mounted")).unwrap();
    };
    mount("1");
    eventually("the CRD is there", || {
        conversion_bundle(cluster).is_string()
    });
    let folder = path("mounted").display().to_string();
    let flags = format!("--tls-dir {folder} --validating-webhook folder --leader-elect");
    let replica = Replica::start(cluster, &flags);
    let unused = json!({"metadata": {"name": "folder"}, "webhooks": [{
        "name": "unused.hostcap.io",
        "clientConfig": {"url": format!("https://{}/validate-class", replica.webhooks)},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }]});
    cluster.create(VALIDATING, &unused);
    eventually("the bundle is injected", || {
        injected(cluster, "folder").is_string()
    });
    let first = replica.expiry().unwrap();
    mount("9");
    eventually("the new certificate is served", || {
        replica.assert_trusted(cluster, &injected(cluster, "folder"));
        replica.expiry().unwrap() >= first + 8 * 86_400
    });
    replica.assert_trusted(cluster, &injected(cluster, "folder"));
}

fn what_is_not_ours_is_left_alone(cluster: &Cluster) {
    cluster.create(SECRETS, &json!({"metadata": {"name": "theirs"}}));
    let flags = "controller --webhook-listen 127.0.0.1:0 --tls-name 127.0.0.1 --tls-secret theirs";
    (cluster.hostcap(flags.split(' '))).fails_with("the Secret theirs was not made by hostcap");

    let heritage = json!({"metadata": {"labels": {"heritage": "deckhouse"}}});
    let crd = cluster.patch(CRDS, CRD, heritage);
    let flags = "--tls-secret other --tls-name 127.0.0.1 --manage-crd --lease-duration 1s \
                 --conversion-url https://WEBHOOKS";
    let mut refused = Replica::start(cluster, flags);
    assert_eq!(refused.process.wait(), Some(2));
    assert!(refused.process.log().contains("--force"));
    assert_eq!(cluster.get(SECRETS, "other"), Value::Null);

    let mut forced = Replica::start(cluster, &format!("{flags} --force"));
    eventually("the forced replica is ready", || is_ready(forced.health));
    eventually("a class has the finalizer", || {
        cluster.get(CLASSES, "after")["metadata"]["finalizers"].is_array()
    });
    forced.process.signal("TERM");
    assert_eq!(forced.process.wait(), Some(0));
    cluster.kubectl(["delete", "leases", "--all"]).exits(0);
    cluster.hostcap(["controller", "--cleanup"]).exits(0);
    assert_eq!(cluster.get(CRDS, CRD), crd);
    assert!(cluster.get(CLASSES, "after")["metadata"]["finalizers"].is_array());
}
