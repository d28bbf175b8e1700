//! Whether the cluster has a kind at all.

use hostcap_compute::platform::ObjectKind;
use serde::Deserialize;

use super::get_json;
use crate::client::Client;

#[derive(Deserialize)]
struct Discovery {
    resources: Vec<Resource>,
}

#[derive(Deserialize)]
struct Resource {
    name: String,
}

/// Whether the API server's discovery document shows that the kind's CRD is not installed.
/// Kubernetes' own kinds are never absent.
pub(super) async fn is_absent(client: &Client, kind: ObjectKind) -> bool {
    let mut parts = kind.path().rsplitn(3, '/');
    let (Some(plural), Some(version), Some(group)) = (parts.next(), parts.next(), parts.next())
    else {
        return false;
    };
    // Kubernetes' own groups have no dot, or end in `k8s.io`.
    if !group.contains('.') || group.ends_with(".k8s.io") {
        return false;
    }
    match get_json(client, group, version).await {
        Ok(Some(json)) => serde_json::from_str::<Discovery>(json.get())
            .is_ok_and(|found| found.resources.iter().all(|it| it.name != plural)),
        Ok(None) => true,
        Err(_) => false,
    }
}
