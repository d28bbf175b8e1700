//! One controller process, from start-up to its last write.

mod apply;
mod class_rule;
mod cleanup;
mod https;
mod install;

use std::convert::Infallible;
use std::future::pending;
use std::net::SocketAddr;
use std::time::Duration;

use hostcap_compute::cpu::catalog::Catalog;
use kube::Api;
use tokio::time::{sleep, timeout};

pub use self::apply::{ClassManifest, apply_classes};
use self::class_rule::ClassRule;
pub use self::cleanup::{Cleanup, clean_up};
use self::https::Https;
pub use self::install::ManagedCrd;
use crate::cache::Cache;
use crate::classes::{Controller, Settings, keep_cache};
use crate::client::{self, Client, retry};
use crate::election::Election;
use crate::error::Error;
use crate::runtime::{Leadership, Metrics, Process};
use crate::storage::version_report::Reporter;
use crate::tls::{CaBundleTargets, CertificateSource, Certificates};
use crate::vms::{VmWatch, Watcher};
use crate::{crd, storage, webhook};

/// The time allowed for each step of a shutdown: the writes in hand, the Lease and the version
/// report.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// How long the first lists wait for the outcome of the first attempt to take the Lease.
const FIRST_CLAIM_TIMEOUT: Duration = Duration::from_secs(2);

/// The settings of one controller process.
#[derive(Clone)]
pub struct Replica {
    /// The CPU models and features that it knows.
    pub catalog: &'static Catalog,
    /// The namespace of the Leases and the Secret.
    pub namespace: String,
    /// This replica's name in Leases and Events. It need not be unique.
    pub name: String,
    /// How long a discovery's result must hold before it is frozen.
    pub settle: Duration,
    /// Run even where Deckhouse owns the CRD.
    pub force: bool,
    /// The Lease to win before writing; `None` turns election off.
    pub lease: Option<String>,
    /// How long a silent leader keeps the Lease.
    pub lease_duration: Duration,
    /// The webhooks to serve, if any.
    pub webhooks: Option<Webhooks>,
    /// How to install the CRD; `None` expects it to be there.
    pub crd: Option<ManagedCrd>,
    /// The VM watch, if any. A replica that watches VMs and serves no webhook also runs where the
    /// class CRD is missing or Deckhouse's, without classes.
    pub vm_watch: Option<VmWatch>,
}

/// How a replica serves the admission and conversion webhooks.
#[derive(Clone, Debug)]
pub struct Webhooks {
    /// Where to listen.
    pub address: SocketAddr,
    /// Where the certificate comes from.
    pub certificates: CertificateSource,
    /// The objects that get the CA bundle.
    pub trusting: CaBundleTargets,
    /// How long to go on answering after a shutdown is requested, while callers are rerouted.
    pub linger: Duration,
}

impl Replica {
    /// Runs the controller. It fails only at start-up; after that, everything is retried until
    /// the shutdown.
    pub async fn run(&self, client: &Client, process: &Process) -> Result<(), Error> {
        let (shutdown, metrics) = (&process.shutdown, &process.metrics);
        let (cache, caches) = (Cache::default(), process.readiness.gate("caches"));
        let trust = (self.webhooks.is_some()).then(|| process.readiness.gate("certificates"));
        let class_rule = self.webhooks.as_ref().map(|webhooks| ClassRule {
            client,
            configurations: &webhooks.trusting.validating_webhooks,
        });
        let start = async {
            let checked = self.check_crd(client).await;
            if let (Some(rule), Ok(()) | Err(Error::OwnedByDeckhouse)) = (&class_rule, &checked) {
                rule.set_at_start().await;
            }
            match checked {
                Ok(()) => Ok((true, self.start(client, cache.clone(), metrics).await?)),
                Err(
                    cause
                    @ (Error::OwnedByDeckhouse | Error::Cluster(client::Error::MissingCrd(_))),
                ) if self.vm_watch.is_some() && self.webhooks.is_none() => {
                    tracing::info!(%cause, "watching only VMs, and leaving classes alone");
                    Ok((false, None))
                }
                Err(error) => Err(error),
            }
        };
        let Some(started) = shutdown.unless_requested(start).await else {
            return Ok(());
        };
        let (keeps_classes, serving) = started?;
        let (https, certificates) = serving.unzip();
        let rotate = async {
            // A replica that is going must not put back a Secret that an uninstall has deleted.
            if let Some((certificates, gate)) = certificates.zip(trust) {
                let rotation = certificates.keep_fresh(metrics, || gate.open());
                shutdown.unless_requested(rotation).await;
            }
        };
        let serve = async {
            shutdown.requested().await;
            tracing::info!("stopping");
            if let Some((https, webhooks)) = https.zip(self.webhooks.as_ref()) {
                sleep(webhooks.linger).await;
                https.drain().await;
            }
        };
        let settings = Settings {
            catalog: self.catalog,
            settle: self.settle,
            instance: self.name.clone(),
            keeps_classes,
        };
        let watcher = self.vm_watch.as_ref().map(|watch| {
            let (client, cache) = (client.clone(), cache.clone());
            Watcher::new(watch, client, cache, self.catalog, &self.name, metrics)
        });
        let controller = Controller::new(client.clone(), cache, settings, metrics);
        let leadership = if self.lease.is_some() {
            Leadership::contested()
        } else {
            Leadership::always()
        };
        let lead = self.lead(client, &controller, &leadership, process);
        let fill_cache = async {
            // A leader needs a list from its own term, so one that wins at once lists only once.
            let _ = timeout(FIRST_CLAIM_TIMEOUT, leadership.decided()).await;
            keep_cache(&controller, &caches).await
        };
        let watch_vms = if_present(watcher.as_ref().map(|it| it.run(&leadership)));
        let keep_class_rule = if_present(class_rule.as_ref().map(ClassRule::keep));
        tokio::select! {
            never = keep_class_rule => match never {},
            never = watch_vms => match never {},
            _ = async { tokio::join!(serve, lead, rotate) } => Ok(()),
            never = fill_cache => match never {},
        }
    }

    /// Fails unless this replica may keep the classes.
    async fn check_crd(&self, client: &Client) -> Result<(), Error> {
        match retry(async || storage::read_crd(client).await).await {
            Err(error) if error.is_not_found() && self.crd.is_some() => Ok(()),
            Ok(installed) if crd::is_owned_by_deckhouse(&installed) && !self.force => {
                Err(Error::OwnedByDeckhouse)
            }
            checked => Ok(checked.map(drop)?),
        }
    }

    /// Conversion is served before the CRD names it, and before any cache is filled through it.
    async fn start(
        &self,
        client: &Client,
        cache: Cache,
        metrics: &Metrics,
    ) -> Result<Option<(Https, Certificates)>, Error> {
        let mut serving = None;
        if let Some(webhooks) = &self.webhooks {
            let (source, trusting) = (&webhooks.certificates, &webhooks.trusting);
            let load = async || Certificates::load(client, &self.namespace, source, trusting).await;
            let certificates = retry(load).await?;
            let admission = webhook::admission(cache, client.clone(), self.catalog);
            let routes = webhook::conversion().merge(admission);
            let https = Https::start(
                webhooks.address,
                certificates.config.clone(),
                routes,
                metrics,
            )?;
            serving = Some((https, certificates));
        }
        if let Some(crd) = &self.crd {
            let bundle = serving.as_ref().and_then(|(_, tls)| tls.bundle());
            retry(async || crd.install(client, bundle.clone()).await).await?;
        }
        Ok(serving)
    }

    /// Keeps the statuses while it leads.
    async fn lead(
        &self,
        client: &Client,
        controller: &Controller,
        leadership: &Leadership,
        process: &Process,
    ) {
        let (shutdown, metrics) = (&process.shutdown, &process.metrics);
        // A restarted pod keeps its name, and must not mistake its predecessor's claim for its own.
        let identity = format!("{}_{:08x}", self.name, fastrand::u32(..));
        let leases = Api::namespaced(client.kube(), &self.namespace);
        let mut election = self.lease.as_deref().map(|name| {
            let (leases, leadership) = (leases.clone(), leadership.clone());
            Election::new(leases, name, &identity, self.lease_duration, leadership)
        });
        let leading = leadership.clone();
        metrics.add_reading("leader", "1 while this replica may write", move || {
            u8::from(leading.is_leader()).into()
        });
        let encoding = self.crd.as_ref().map(|crd| crd.storage).unwrap_or_default();
        let reporter = Reporter::new(leases, &identity, encoding, self.lease_duration * 4);
        tracing::info!(identity, version = env!("CARGO_PKG_VERSION"), "started");

        let campaign = if_present(election.as_mut().map(Election::run));
        let overdue = async {
            shutdown.requested().await;
            sleep(SHUTDOWN_TIMEOUT).await;
        };
        tokio::select! {
            () = controller.keep_statuses(leadership, shutdown) => {}
            () = overdue => {}
            never = campaign => match never {},
            never = reporter.run(leadership) => match never {},
        }

        if let Some(election) = &election {
            shutdown_step("cannot release the lease", election.release()).await;
        }
        shutdown_step("cannot withdraw the version report", reporter.withdraw()).await;
    }
}

/// Runs a task that never ends, or else waits for ever.
async fn if_present(task: Option<impl Future<Output = Infallible>>) -> Infallible {
    match task {
        Some(task) => task.await,
        None => pending().await,
    }
}

/// Makes one call during a shutdown. A failure is only logged, since Leases expire by themselves.
async fn shutdown_step(what: &str, call: impl Future<Output = Result<(), client::Error>>) {
    match timeout(SHUTDOWN_TIMEOUT, call).await {
        Ok(Ok(())) => {}
        Ok(Err(cause)) => tracing::warn!(%cause, "{what}"),
        Err(cause) => tracing::warn!(%cause, "{what}"),
    }
}
