//! The webhooks' certificate: where it comes from, who must trust it, and its rotation.

mod ca_bundle;
mod secret;
mod x509;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use axum_server::tls_rustls::RustlsConfig;
use kube::Api;
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::sleep;

pub use self::ca_bundle::CaBundleTargets;
use self::secret::SecretStore;
use self::x509::{Bundle, Pair};
use crate::client::{Backoff, Client, Retries};
use crate::error::Error;
use crate::runtime::Metrics;

const POLL: Duration = Duration::from_secs(5);

/// Where the webhooks' certificate comes from.
#[derive(Clone, Debug)]
pub enum CertificateSource {
    /// Made by the controller and kept in a Secret.
    Secret {
        /// The Secret's name.
        name: String,
        /// The DNS names and IP addresses that the certificate is for.
        valid_for: BTreeSet<String>,
        /// How long each certificate is valid.
        lifetime: Duration,
    },
    /// `tls.crt`, `tls.key` and perhaps `ca.crt`, which something else keeps fresh.
    Folder(PathBuf),
}

enum Store {
    Secret(Box<SecretStore>),
    Folder(PathBuf),
}

/// The certificate being served, and the state of its rotation.
pub(crate) struct Certificates {
    client: Client,
    store: Store,
    targets: CaBundleTargets,
    poll: Duration,
    /// For a listener, which then follows every rotation.
    pub(crate) config: RustlsConfig,
    served: Pair,
    bundle: Bundle,
    /// Since when every target has had `bundle`.
    trusted_since: Option<Instant>,
    expiry: Gauge,
}

impl Certificates {
    pub(crate) async fn load(
        client: &Client,
        namespace: &str,
        source: &CertificateSource,
        targets: &CaBundleTargets,
    ) -> Result<Self, Error> {
        let (mut store, poll) = match source.clone() {
            CertificateSource::Folder(folder) => (Store::Folder(folder), POLL),
            CertificateSource::Secret {
                name,
                valid_for,
                lifetime,
            } => {
                let store = SecretStore {
                    secrets: Api::namespaced(client.kube(), namespace),
                    name,
                    names: valid_for,
                    lifetime,
                    last: None,
                };
                // A rotation takes a few rounds, and must fit in a third of the lifetime.
                (Store::Secret(Box::new(store)), POLL.min(lifetime / 40))
            }
        };
        let (served, bundle) = store.sync(None).await?;
        let config = RustlsConfig::from_pem(served.certificate.clone(), served.key.clone()).await;
        Ok(Self {
            client: client.clone(),
            config: config.map_err(|cause| store.unusable(cause))?,
            store,
            targets: targets.clone(),
            poll,
            served,
            bundle,
            trusted_since: None,
            expiry: Gauge::default(),
        })
    }

    /// The authorities to trust, in PEM, if they are known.
    pub(crate) fn bundle(&self) -> Option<Vec<u8>> {
        Some(self.bundle.to_pem()).filter(|pem| !pem.is_empty())
    }

    /// Calls `trusted` whenever the API server is found to trust the certificate.
    pub(crate) async fn keep_fresh(mut self, metrics: &Metrics, trusted: impl Fn()) -> Infallible {
        let help = "When the webhooks' certificate expires";
        self.expiry = metrics.add("certificate_expiry_timestamp_seconds", help);
        self.record_expiry();
        let backoff = Backoff::new(self.poll / 25, self.poll);
        let mut retries = Retries::new("cannot keep the certificates up to date", backoff);
        loop {
            let pause = match self.round().await.inspect(|_| trusted()) {
                // What does not exist calls no webhook. An installer may be about to create it.
                Ok(missing) if !missing.is_empty() => {
                    let missing = missing.join(", ");
                    retries.errors.report(format!("not found: {missing}"));
                    retries.backoff.pause()
                }
                round => retries.pause(round.map(drop), self.poll),
            };
            sleep(pause).await;
        }
    }

    /// One pass of the rotation. Returns the names of the targets that do not exist.
    async fn round(&mut self) -> Result<Vec<String>, Error> {
        // The targets are read before the certificates and written under their resourceVersion,
        // so a slow replica cannot put back an older bundle.
        let mut targets = self.targets.read(&self.client).await?;
        let missing = std::mem::take(&mut targets.missing);
        let trusted = self.is_trusted().then_some(&self.bundle);
        let (pair, bundle) = self.store.sync(trusted).await?;
        if bundle != self.bundle {
            (self.bundle, self.trusted_since) = (bundle, None);
        }
        let update = |held| self.store.update_bundle(held, &self.bundle);
        self.trusted_since = if targets.update_bundles(&self.client, update).await? {
            self.trusted_since.or_else(|| Some(Instant::now()))
        } else {
            None
        };
        // A Secret names a pair only once it is trusted; a folder changes without notice.
        if pair != self.served && (matches!(self.store, Store::Secret(_)) || self.is_trusted()) {
            let (certificate, key) = (pair.certificate.clone(), pair.key.clone());
            let reloaded = self.config.reload_from_pem(certificate, key).await;
            reloaded.map_err(|cause| self.store.unusable(cause))?;
            self.served = pair;
            self.record_expiry();
            tracing::info!("serving a new certificate");
        }
        Ok(missing)
    }

    /// Whether the API servers have had time to learn of the bundle, which they do through a watch.
    fn is_trusted(&self) -> bool {
        self.trusted_since
            .is_some_and(|since| since.elapsed() >= self.poll)
    }

    fn record_expiry(&self) {
        let expiry = self.served.expiry();
        let seconds = expiry.and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok());
        let seconds = seconds.and_then(|since| since.as_secs().try_into().ok());
        self.expiry.set(seconds.unwrap_or(0));
    }
}

impl Store {
    async fn sync(&mut self, trusted: Option<&Bundle>) -> Result<(Pair, Bundle), Error> {
        match self {
            Self::Secret(secret) => secret.sync(trusted).await,
            Self::Folder(folder) => read_folder(folder),
        }
    }

    /// What a target should have instead of `held`, if anything.
    fn update_bundle(&self, mut held: Bundle, ours: &Bundle) -> Option<Bundle> {
        match self {
            Self::Secret(_) => (held != *ours).then(|| ours.clone()),
            // Each replica's folder changes at its own time, so none may remove another's authority.
            Self::Folder(_) => (!held.contains(ours)).then(|| {
                held.extend(ours, SystemTime::now());
                held
            }),
        }
    }

    fn unusable(&self, cause: std::io::Error) -> Error {
        let place = match self {
            Self::Secret(secret) => format!("the Secret {}", secret.name),
            Self::Folder(folder) => folder.display().to_string(),
        };
        Error::Certificate(format!("tls.crt and tls.key in {place}"), cause)
    }
}

fn read_folder(folder: &Path) -> Result<(Pair, Bundle), Error> {
    let read = |file| {
        let path = folder.join(file);
        std::fs::read(&path).map_err(|cause| Error::Certificate(path.display().to_string(), cause))
    };
    let pair = Pair {
        certificate: read("tls.crt")?,
        key: read("tls.key")?,
    };
    let bundle = match read("ca.crt") {
        Err(Error::Certificate(_, cause)) if cause.kind() == ErrorKind::NotFound => Vec::new(),
        other => other?,
    };
    Ok((pair, Bundle::parse(&bundle)))
}
