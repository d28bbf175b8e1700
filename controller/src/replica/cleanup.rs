//! What an uninstall must undo, once the controllers have gone. No class is deleted.

use std::time::{Duration, Instant};

use hostcap_compute::class::FINALIZER;
use hostcap_compute::text::some_of;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::ResourceExt;
use kube::api::{Api, DynamicObject, Patch, PatchParams};
use serde_json::json;

use super::install;
use crate::client::{self, Client, if_found, retry};
use crate::error::Error;
use crate::owned::{delete_if_present, is_ours};
use crate::storage::version_report::{delete_expired_reports, live_reports};
use crate::{crd, storage};

/// What [`clean_up`] removes.
#[derive(Clone, Debug)]
pub struct Cleanup {
    /// The namespace of the Leases and the Secret.
    pub namespace: String,
    /// The name of the election's Lease.
    pub lease: String,
    /// The name of the certificates' Secret. One that hostcap did not make is kept.
    pub secret: Option<String>,
    /// How long to wait for running controllers to stop.
    pub patience: Duration,
}

/// Waits for the controllers to stop, then removes the classes' finalizers, the CRD's conversion
/// webhook, the Leases and the Secret.
pub async fn clean_up(client: &Client, cleanup: &Cleanup) -> Result<(), Error> {
    let leases = Api::namespaced(client.kube(), &cleanup.namespace);
    wait_for_replicas(&leases, cleanup.patience).await?;

    let crds = Api::<CustomResourceDefinition>::all(client.kube());
    let read_crd = async || Ok::<_, Error>(crds.get_opt(crd::NAME).await?);
    let found = retry(read_crd).await?;
    if let Some(crd) = found.filter(|crd| !crd::is_owned_by_deckhouse(crd)) {
        let unhooked = retry(async || remove_conversion(&crds).await).await;
        let classes = storage::stored_classes(client, &crd);
        let released = retry(async || release_finalizers(&classes).await).await;
        // Where both fail, the first explains the second.
        unhooked.and(released.map_err(Error::from))?;
    }

    tracing::info!("deleting the Leases and the Secret");
    retry::<(), Error>(async || {
        delete_expired_reports(&leases).await?;
        delete_if_present(&leases, &cleanup.lease).await?;
        let Some(name) = &cleanup.secret else {
            return Ok(());
        };
        let secrets = Api::<Secret>::namespaced(client.kube(), &cleanup.namespace);
        match secrets.get_metadata_opt(name).await? {
            Some(secret) if is_ours(&secret.metadata) => {
                Ok(delete_if_present(&secrets, name).await?)
            }
            _ => Ok(()),
        }
    })
    .await?;
    tracing::info!("cleaned up; the classes and the nodes' labels stay");
    Ok(())
}

async fn wait_for_replicas(leases: &Api<Lease>, patience: Duration) -> Result<(), Error> {
    let started = Instant::now();
    let mut reported = String::new();
    loop {
        let running = retry(async || live_reports(leases).await).await?;
        if running.is_empty() {
            return Ok(());
        }
        let names = some_of(running.iter().map(|report| &report.id), 5);
        if started.elapsed() >= patience {
            return Err(Error::StillRunning(names));
        }
        if names != reported {
            let seconds = patience.saturating_sub(started.elapsed()).as_secs();
            tracing::info!("waiting up to {seconds}s for these controllers to stop: {names}");
            reported = names;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// A CRD that names a webhook which is gone would stall garbage collection for the whole cluster.
async fn remove_conversion(crds: &Api<CustomResourceDefinition>) -> Result<(), Error> {
    let found = crds.get(crd::NAME).await?;
    let managed = found.annotations().contains_key(install::WRITTEN_BY);
    if managed && storage::has_conversion_webhook(&found) {
        // Its own schema stays, which a later release may have written.
        let mut wanted = found.clone();
        let plain = crd::definition(None).spec;
        let kept = |name: &str| plain.versions.iter().any(|version| version.name == name);
        wanted.spec.versions.retain(|version| kept(&version.name));
        wanted.spec.conversion = None;
        install::update(crds, found, wanted).await?;
        tracing::info!("took the conversion webhook out of the CRD");
    }
    Ok(())
}

async fn release_finalizers(classes: &Api<DynamicObject>) -> Result<(), client::Error> {
    let listed = storage::class_metadata(classes).await?;
    let total = listed.len();
    for (number, class) in (1..).zip(listed) {
        let mut finalizers = class.finalizers.unwrap_or_default();
        if finalizers.extract_if(.., |name| name == FINALIZER).count() == 0 {
            continue;
        }
        // A merge patch replaces the list, so it must not race with another finalizer's owner.
        let metadata = json!({"resourceVersion": class.resource_version, "finalizers": finalizers});
        let name = class.name.unwrap_or_default();
        let patch = Patch::Merge(json!({"metadata": metadata}));
        if_found(classes.patch(&name, &PatchParams::default(), &patch).await)?;
        tracing::info!(class = name, "released the finalizer ({number} of {total})");
    }
    Ok(())
}
