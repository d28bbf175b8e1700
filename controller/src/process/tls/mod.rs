//! The webhooks' certificate: where it comes from, who must trust it, and its rotation.

mod secret;
mod trust;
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

use self::secret::SecretStore;
pub use self::trust::Trusting;
use self::x509::{Bundle, Pair};
use super::{Error, Metrics, Trouble};
use crate::client::{Backoff, Client};

const POLL: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub enum CertificateSource {
    /// Made by the controller and kept in a Secret.
    Secret {
        name: String,
        /// DNS names and IP addresses.
        valid_for: BTreeSet<String>,
        lifetime: Duration,
    },
    /// `tls.crt`, `tls.key` and perhaps `ca.crt`, which something else keeps fresh.
    Folder(PathBuf),
}

enum Store {
    Secret(Box<SecretStore>),
    Folder(PathBuf),
}

pub(super) struct Certificates {
    client: Client,
    store: Store,
    trusting: Trusting,
    poll: Duration,
    config: RustlsConfig,
    served: Pair,
    bundle: Bundle,
    /// Since when every holder has had `bundle`.
    trusted_since: Option<Instant>,
    expiry: Gauge,
}

impl Certificates {
    pub(super) async fn load(
        client: &Client,
        namespace: &str,
        source: &CertificateSource,
        trusting: &Trusting,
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
            trusting: trusting.clone(),
            poll,
            served,
            bundle,
            trusted_since: None,
            expiry: Gauge::default(),
        })
    }

    /// Follows every rotation.
    pub(super) fn config(&self) -> RustlsConfig {
        self.config.clone()
    }

    /// The authorities to trust, in PEM, if they are known.
    pub(super) fn bundle(&self) -> Option<Vec<u8>> {
        Some(self.bundle.to_pem()).filter(|pem| !pem.is_empty())
    }

    /// Calls `trusted` whenever the API server is found to trust the certificate.
    pub(super) async fn keep_fresh(mut self, metrics: &Metrics, trusted: impl Fn()) -> Infallible {
        self.expiry = metrics.add(
            "certificate_expiry_timestamp_seconds",
            "When the webhooks' certificate expires",
            Gauge::default(),
        );
        self.record_expiry();
        let mut trouble = Trouble::new("cannot keep the certificates up to date");
        let mut backoff = Backoff::new(self.poll / 25, self.poll);
        loop {
            let pause = match self.round().await {
                Ok(missing) if missing.is_empty() => {
                    trusted();
                    trouble.over();
                    backoff.reset();
                    self.poll
                }
                // What does not exist calls no webhook. An installer may be about to create it.
                Ok(missing) => {
                    trusted();
                    trouble.report(format!("not found: {}", missing.join(", ")));
                    backoff.pause()
                }
                // Another replica was quicker.
                Err(Error::Cluster(error)) if error.is_conflict() => backoff.pause(),
                Err(error) => {
                    trouble.report(&error);
                    backoff.after(&error)
                }
            };
            sleep(pause).await;
        }
    }

    /// Returns the holders that do not exist.
    async fn round(&mut self) -> Result<Vec<String>, Error> {
        // The holders are read before the certificates and written under their resourceVersion,
        // so a slow replica cannot put back an older bundle.
        let mut holders = self.trusting.read(&self.client).await?;
        let missing = std::mem::take(&mut holders.missing);
        let trusted = self.is_trusted().then_some(&self.bundle);
        let (pair, bundle) = self.store.sync(trusted).await?;
        if bundle != self.bundle {
            (self.bundle, self.trusted_since) = (bundle, None);
        }
        let mend = |held| self.store.mend(held, &self.bundle);
        self.trusted_since = match holders.mend(&self.client, mend).await? {
            true => self.trusted_since.or_else(|| Some(Instant::now())),
            false => None,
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

    /// API servers learn of a bundle through a watch, which takes a moment.
    fn is_trusted(&self) -> bool {
        (self.trusted_since).is_some_and(|since| since.elapsed() >= self.poll)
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

    /// What a holder should have instead of `held`, if anything.
    fn mend(&self, mut held: Bundle, ours: &Bundle) -> Option<Bundle> {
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
