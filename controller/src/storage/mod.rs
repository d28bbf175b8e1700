//! Version agreement and storage migration.

mod agreement;
mod migrate;
pub(crate) mod version_report;

use hostcap_compute::class::{GROUP, KIND, PLURAL};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, ListParams, ObjectMeta};

pub use self::agreement::{ClusterResource, Condition, Status};
pub use self::migrate::{Migration, Outcome, migrate};
pub use self::version_report::Report;
use crate::client::{Client, Error};
use crate::crd;

/// Reads which versions the CRD stores and the running replicas handle.
pub async fn status(client: &Client) -> Result<Status, Error> {
    Status::read(client, &read_crd(client).await?).await
}

pub(crate) async fn read_crd(client: &Client) -> Result<CustomResourceDefinition, Error> {
    let found = Api::all(client.kube()).get(crd::NAME).await;
    found.map_err(|error| Error::from(error).or_missing_crd(crd::NAME))
}

fn storage_version(crd: &CustomResourceDefinition) -> &str {
    let storage = crd.spec.versions.iter().find(|version| version.storage);
    storage.map_or("", |version| &version.name)
}

pub(crate) fn stored_versions(crd: &CustomResourceDefinition) -> Vec<String> {
    let stored = crd.status.as_ref().and_then(|s| s.stored_versions.clone());
    let mut stored = stored.unwrap_or_default();
    stored.sort_unstable();
    stored
}

pub(crate) fn has_conversion_webhook(crd: &CustomResourceDefinition) -> bool {
    matches!(&crd.spec.conversion, Some(conversion) if conversion.webhook.is_some())
}

/// The classes in the storage version, which needs the least conversion.
pub(crate) fn stored_classes(
    client: &Client,
    crd: &CustomResourceDefinition,
) -> Api<DynamicObject> {
    let kind = GroupVersionKind::gvk(GROUP, storage_version(crd), KIND);
    let resource = ApiResource::from_gvk_with_plural(&kind, PLURAL);
    Api::all_with(client.kube(), &resource)
}

/// Every class's metadata, by name.
pub(crate) async fn class_metadata(api: &Api<DynamicObject>) -> Result<Vec<ObjectMeta>, Error> {
    let mut params = ListParams::default().limit(500);
    let mut classes = Vec::new();
    loop {
        let page = api.list_metadata(&params).await?;
        classes.extend(page.items.into_iter().map(|class| class.metadata));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(classes);
        }
    }
}
