//! The controller as a process: its errors, certificates and storage, and its life under faults.

mod certificates;
mod chaos;
mod churn;
mod errors;
mod history;
mod invariants;
mod proxy;
mod service;
mod stage;
mod storage;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::cluster::{Cluster, eventually_eq};

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const CRD: &str = "virtualmachineclasses.virtualization.deckhouse.io";
const OLD_CLASSES: &str = "/apis/virtualization.deckhouse.io/v1alpha2/virtualmachineclasses";

fn class(name: &str, spec: Value) -> Value {
    json!({
        "apiVersion": "virtualization.deckhouse.io/v1alpha3",
        "kind": "VirtualMachineClass",
        "metadata": {"name": name},
        "spec": spec,
    })
}

/// The API server takes a moment to learn of a new CA bundle.
#[track_caller]
fn create_class(cluster: &Cluster, collection: &str, class: &Value) {
    let refusal = || cluster.try_send("POST", collection, class).err();
    eventually_eq(|| refusal().map(|error| error.to_string()), None);
}

/// The whole answer of a health listener, or nothing if there is none.
fn http_get(address: SocketAddr, path: &str) -> String {
    let mut answer = String::new();
    let _ = TcpStream::connect(address).and_then(|mut stream| {
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut answer)
    });
    answer
}

fn is_ready(address: SocketAddr) -> bool {
    http_get(address, "/readyz").starts_with("HTTP/1.0 200")
}

fn metric(address: SocketAddr, series: &str) -> Option<f64> {
    let page = http_get(address, "/metrics");
    let mut lines = page.lines();
    lines.find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

fn decode_base64(text: &Value) -> String {
    let bytes: Option<k8s_openapi::ByteString> = serde_json::from_value(text.clone()).unwrap();
    String::from_utf8(bytes.unwrap_or_default().0).unwrap()
}

/// A kubeconfig for plain HTTP on loopback.
fn kubeconfig(server: SocketAddr, token: &str) -> String {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": {"server": format!("http://{server}")}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "users": [{"name": "test", "user": {"token": token}}],
    })
    .to_string()
}
