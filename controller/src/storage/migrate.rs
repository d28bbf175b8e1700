//! Rewrites every stored class in the storage version.
//!
//! It keeps no progress. The API server skips a write that would store the same bytes, so a second
//! run costs little, and `storedVersions` is trimmed only after one whole pass.

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Api, DynamicObject, ObjectMeta, Patch, PatchParams, PostParams};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Status, class_metadata, stored_classes};
use crate::client::{Client, Error, retry};
use crate::crd;

/// How long API servers get to notice a changed CRD; Kubernetes allows a new CRD the same.
const PROPAGATION: Duration = Duration::from_secs(5);

/// The result of [`migrate`].
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Migration {
    /// What was done.
    pub outcome: Outcome,
    /// The version that classes are migrated to.
    pub storage_version: String,
    /// The CRD's `storedVersions` afterwards.
    pub stored_versions: Vec<String>,
    /// The classes that were visited, or would be.
    pub classes: Vec<String>,
    /// How many of them the API server had to store again.
    pub rewritten: usize,
    /// Why the migration was refused.
    pub obstacles: Vec<String>,
}

/// How a migration ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub enum Outcome {
    /// Every class was in the storage version already.
    NotNeeded,
    /// An obstacle stopped it, and `storedVersions` is unchanged.
    Refused,
    /// It could run, and nothing was written.
    DryRun,
    /// Every class is now in the storage version.
    Migrated,
}

/// Rewrites every class in the storage version, then trims the CRD's `storedVersions`.
pub async fn migrate(client: &Client, dry_run: bool) -> Result<Migration, Error> {
    let before = super::read_crd(client).await?;
    let status = Status::read(client, &before).await?;
    let needed = status.needs_migration();
    let mut migration = Migration {
        outcome: Outcome::Refused,
        storage_version: status.storage_version,
        stored_versions: status.stored_versions,
        classes: Vec::new(),
        rewritten: 0,
        obstacles: status.obstacles,
    };
    if !migration.obstacles.is_empty() {
        return Ok(migration);
    }
    if !needed {
        migration.outcome = Outcome::NotNeeded;
        return Ok(migration);
    }
    if !dry_run {
        tokio::time::sleep(PROPAGATION.saturating_sub(unchanged_for(&before))).await;
    }
    let api = stored_classes(client, &before);
    for class in retry(async || class_metadata(&api).await).await? {
        if !dry_run && retry(async || rewrite(&api, &class).await).await? {
            migration.rewritten += 1;
        }
        migration.classes.extend(class.name);
    }
    if dry_run {
        migration.outcome = Outcome::DryRun;
        return Ok(migration);
    }
    migration.obstacles = retry(async || trim(client, &before).await).await?;
    if migration.obstacles.is_empty() {
        migration.outcome = Outcome::Migrated;
        migration.stored_versions = vec![migration.storage_version.clone()];
    }
    Ok(migration)
}

fn unchanged_for(crd: &CustomResourceDefinition) -> Duration {
    let writes = crd.metadata.managed_fields.iter().flatten();
    let last = writes.filter_map(|write| write.time.as_ref()).max();
    let age = last.and_then(|last| Timestamp::now().duration_since(last.0).try_into().ok());
    age.unwrap_or_default()
}

/// Returns whether the class was stored again since it was listed.
async fn rewrite(api: &Api<DynamicObject>, class: &ObjectMeta) -> Result<bool, Error> {
    // An empty patch can lose no field and no concurrent edit. On the status it also passes by
    // class admission, which may refuse an old class that it would not admit today.
    let name = class.name.as_deref().unwrap_or_default();
    let (params, patch) = (PatchParams::default(), Patch::Merge(serde_json::json!({})));
    let patched = api.patch_status(name, &params, &patch).await;
    match patched.map_err(Error::from) {
        Ok(stored) => Ok(stored.metadata.resource_version != class.resource_version),
        // A 404 for the whole resource must not pass for a deleted class.
        Err(Error::Api(status)) if status.code == 404 && names(&status, name) => Ok(false),
        Err(error) => Err(error),
    }
}

fn names(status: &kube::core::Status, class: &str) -> bool {
    matches!(&status.details, Some(details) if details.name == class)
}

/// Returns the obstacles that arose during the pass, if any; then nothing is trimmed.
async fn trim(client: &Client, before: &CustomResourceDefinition) -> Result<Vec<String>, Error> {
    let mut crd = super::read_crd(client).await?;
    let edition =
        |crd: &CustomResourceDefinition| (crd.metadata.uid.clone(), crd.metadata.generation);
    if edition(&crd) != edition(before) {
        let obstacle = "the CRD changed during the migration; run it again";
        return Ok(vec![obstacle.to_owned()]);
    }
    let status = Status::read(client, &crd).await?;
    if status.obstacles.is_empty() {
        crd.status.get_or_insert_default().stored_versions = Some(vec![status.storage_version]);
        let crds = Api::<CustomResourceDefinition>::all(client.kube());
        crds.replace_status(crd::NAME, &PostParams::default(), &crd)
            .await?;
    }
    Ok(status.obstacles)
}
