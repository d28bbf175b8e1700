//! The controller as a process: its errors, certificates and storage, and its life under faults.

mod certificates;
mod chaos;
mod churn;
mod errors;
mod handover;
mod history;
mod invariants;
mod proxy;
mod service;
mod stage;
mod staleness;
mod storage;
mod vms;

use serde_json::Value;

use crate::support::cluster::Cluster;
use crate::support::wait::eventually_eq;

const OLD_CLASSES: &str = "/apis/virtualization.deckhouse.io/v1alpha2/virtualmachineclasses";

/// The API server takes a moment to learn of a new CA bundle.
#[track_caller]
fn create_class(cluster: &Cluster, collection: &str, class: &Value) {
    let refusal = || cluster.try_send("POST", collection, class).err();
    eventually_eq(|| refusal().map(|error| error.to_string()), None);
}

fn decode_base64(text: &Value) -> String {
    let bytes: Option<k8s_openapi::ByteString> = serde_json::from_value(text.clone()).unwrap();
    String::from_utf8(bytes.unwrap_or_default().0).unwrap()
}
