//! What a long-running process needs: leadership, health, metrics, certificates and shutdown.

mod cleanup;
mod election;
mod health;
mod https;
mod install;
mod leadership;
mod metrics;
mod objects;
mod readiness;
mod replica;
mod shutdown;
mod tls;
mod trouble;

use std::net::SocketAddr;
use std::time::Duration;

use k8s_openapi::jiff::SignedDuration;

pub use self::cleanup::{Cleanup, clean_up};
pub(crate) use self::election::whole_seconds;
pub use self::health::serve_health;
pub use self::install::ManagedCrd;
pub(crate) use self::leadership::Leadership;
pub use self::metrics::{AgentMetrics, Metrics};
pub(crate) use self::metrics::{ClassSample, ControllerMetrics};
use self::objects::is_ours;
pub(crate) use self::objects::{delete_if_present, owned_metadata};
pub use self::readiness::{Gate, Readiness};
pub use self::replica::{Replica, Webhooks};
pub use self::shutdown::Shutdown;
pub use self::tls::{CertificateSource, Trusting};
pub(crate) use self::trouble::Trouble;
use crate::client::{self, AsClientError};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, std::io::Error),
    #[error(
        "the CRD is labelled heritage=deckhouse, so Deckhouse's controller writes the statuses \
         and the two would overwrite each other; use the read-only commands, or --force"
    )]
    OwnedByDeckhouse,
    #[error("cannot handle signals: {0}")]
    Signals(std::io::Error),
    #[error("expected a duration such as 500ms, 60s, 5m or 24h")]
    Duration,
    #[error("cannot use {0}: {1}")]
    Certificate(String, std::io::Error),
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error(
        "the Secret {0} was not made by hostcap; name another, or mount this one and use --tls-dir"
    )]
    ForeignSecret(String),
    #[error(
        "classes may still be stored as {0}, which needs the conversion webhook; keep it until \
         `hostcap storage migrate` has run"
    )]
    StillStored(String),
    #[error("controllers are still running, and would put the finalizers back: {0}")]
    StillRunning(String),
    #[error(transparent)]
    Cluster(#[from] client::Error),
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        Self::Cluster(error.into())
    }
}

impl AsClientError for Error {
    fn as_client_error(&self) -> Option<&client::Error> {
        match self {
            Self::Cluster(error) => Some(error),
            _ => None,
        }
    }
}

/// Reads `500ms`, `60s`, `1h30m` or a number of seconds, up to a century.
pub fn parse_duration(text: &str) -> Result<Duration, Error> {
    const CENTURY: Duration = Duration::from_hours(100 * 365 * 24);
    let seconds = || SignedDuration::try_from_secs_f64(text.parse().ok()?).ok();
    let signed = text.parse::<SignedDuration>().ok().or_else(seconds);
    let duration = signed.and_then(|signed| Duration::try_from(signed).ok());
    duration.filter(|d| *d <= CENTURY).ok_or(Error::Duration)
}
