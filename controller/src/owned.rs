//! The Leases and the Secret that the controller makes for itself.

use std::fmt::Debug;

use kube::api::{Api, DeleteParams, ObjectMeta, PostParams};
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::client::{Error, if_found};

const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

pub(crate) fn owned_metadata(name: &str) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.to_owned()),
        labels: Some([(MANAGED_BY.to_owned(), "hostcap".to_owned())].into()),
        ..ObjectMeta::default()
    }
}

pub(crate) fn is_ours(metadata: &ObjectMeta) -> bool {
    let manager = metadata.labels.as_ref().and_then(|l| l.get(MANAGED_BY));
    manager.is_some_and(|manager| manager == "hostcap")
}

pub(crate) async fn delete_if_present<K>(api: &Api<K>, name: &str) -> Result<(), Error>
where
    K: Clone + Debug + DeserializeOwned,
{
    if_found(api.delete(name, &DeleteParams::default()).await).map(drop)
}

/// Replaces the version of the object that it names, or creates it if it names none.
pub(crate) async fn save<K>(api: &Api<K>, object: &K) -> Result<(), Error>
where
    K: Resource + Clone + Debug + Serialize + DeserializeOwned,
{
    let params = PostParams::default();
    match object.resource_version() {
        Some(_) => api.replace(&object.name_any(), &params, object).await?,
        None => api.create(&params, object).await?,
    };
    Ok(())
}
