//! One controller process, from start-up to its last write.

use std::convert::Infallible;
use std::future::pending;
use std::net::SocketAddr;
use std::time::Duration;

use hostcap_compute::catalog::Catalog;
use hostcap_compute::class::Version;
use kube::Api;
use tokio::time::{sleep, timeout};

use super::election::Election;
use super::https::Https;
use super::tls::Certificates;
use super::{
    CertificateSource, ControllerMetrics, Error, Leadership, ManagedCrd, Metrics, Readiness,
    Shutdown, Trusting,
};
use crate::classes::{Cache, Controller, Settings};
use crate::client::{Client, persist};
use crate::storage::report::Reporter;
use crate::{crd, storage, webhook};

/// For each of the last steps: the writes in hand, the Lease and the version report.
const FAREWELL: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Replica {
    pub catalog: &'static Catalog,
    /// Of the Leases and the Secret.
    pub namespace: String,
    /// For people. It need not be unique.
    pub name: String,
    pub settle: Duration,
    /// Run even where Deckhouse owns the CRD.
    pub force: bool,
    /// The Lease to win before writing; `None` turns election off.
    pub lease: Option<String>,
    pub lease_duration: Duration,
    pub webhooks: Option<Webhooks>,
    pub crd: Option<ManagedCrd>,
}

#[derive(Clone, Debug)]
pub struct Webhooks {
    pub address: SocketAddr,
    pub certificates: CertificateSource,
    pub trusting: Trusting,
    /// How long to go on answering after a shutdown is requested, while callers are rerouted.
    pub linger: Duration,
}

impl Replica {
    /// Fails only at start-up; after that, everything is retried until `shutdown`.
    pub async fn run(
        &self,
        client: &Client,
        readiness: &Readiness,
        metrics: &Metrics,
        shutdown: &Shutdown,
    ) -> Result<(), Error> {
        let (cache, caches) = (Cache::default(), readiness.gate("caches"));
        let trust = (self.webhooks.is_some()).then(|| readiness.gate("certificates"));
        let start = self.start(client, cache.clone(), metrics);
        let Some(started) = shutdown.unless_requested(start).await else {
            return Ok(());
        };
        let (https, certificates) = started?.unzip();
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
        };
        let counters = ControllerMetrics::new(metrics);
        let controller = Controller::new(client.clone(), cache, settings, counters);
        let lead = self.lead(client, &controller, metrics, shutdown);
        tokio::select! {
            _ = async { tokio::join!(serve, lead, rotate) } => Ok(()),
            never = controller.keep_cache(caches) => match never {},
        }
    }

    /// Conversion is served before the CRD names it, and before any cache is filled through it.
    async fn start(
        &self,
        client: &Client,
        cache: Cache,
        metrics: &Metrics,
    ) -> Result<Option<(Https, Certificates)>, Error> {
        match persist(async || storage::read_crd(client).await).await {
            Err(error) if error.is_not_found() && self.crd.is_some() => {}
            Ok(installed) if crd::is_deckhouses(&installed) && !self.force => {
                return Err(Error::OwnedByDeckhouse);
            }
            checked => drop(checked?),
        }
        let mut serving = None;
        if let Some(webhooks) = &self.webhooks {
            let (source, trusting) = (&webhooks.certificates, &webhooks.trusting);
            let load = async || Certificates::load(client, &self.namespace, source, trusting).await;
            let certificates = persist(load).await?;
            let admission = webhook::admission(cache, client.clone(), self.catalog);
            let routes = webhook::conversion().merge(admission);
            let https = Https::start(webhooks.address, certificates.config(), routes, metrics)?;
            serving = Some((https, certificates));
        }
        if let Some(crd) = &self.crd {
            let bundle = serving.as_ref().and_then(|(_, tls)| tls.bundle());
            persist(async || crd.install(client, bundle.clone()).await).await?;
        }
        Ok(serving)
    }

    /// Keeps the statuses while it leads.
    async fn lead(
        &self,
        client: &Client,
        controller: &Controller,
        metrics: &Metrics,
        shutdown: &Shutdown,
    ) {
        // A restarted pod keeps its name, and must not mistake its predecessor's claim for its own.
        let identity = format!("{}_{:08x}", self.name, fastrand::u32(..));
        let leases = Api::namespaced(client.kube(), &self.namespace);
        let elect = |name| Election::new(leases.clone(), name, &identity, self.lease_duration);
        let mut election = self.lease.as_deref().map(elect);
        let leadership = (election.as_ref()).map_or_else(Leadership::always, Election::leadership);
        let leading = leadership.clone();
        metrics.add_reading("leader", "1 while this replica may write", move || {
            u8::from(leading.is_leader()).into()
        });
        let encoding = (self.crd.as_ref()).map_or_else(Version::default, |crd| crd.storage);
        let reporter = Reporter::new(leases, &identity, encoding, self.lease_duration * 4);
        tracing::info!(identity, version = env!("CARGO_PKG_VERSION"), "started");

        let campaign = async {
            match &mut election {
                Some(election) => election.run().await,
                None => pending::<Infallible>().await,
            }
        };
        let overdue = async {
            shutdown.requested().await;
            sleep(FAREWELL).await;
        };
        tokio::select! {
            () = controller.keep_statuses(&leadership, shutdown) => {}
            () = overdue => {}
            never = campaign => match never {},
            never = reporter.run(&leadership) => match never {},
        }

        if let Some(election) = &election {
            last_call("cannot release the lease", election.release()).await;
        }
        last_call("cannot withdraw the version report", reporter.withdraw()).await;
    }
}

/// What fails here expires by itself.
async fn last_call(what: &str, call: impl Future<Output = Result<(), crate::client::Error>>) {
    match timeout(FAREWELL, call).await {
        Ok(Ok(())) => {}
        Ok(Err(cause)) => tracing::warn!(%cause, "{what}"),
        Err(cause) => tracing::warn!(%cause, "{what}"),
    }
}
