//! Why a call to the API server failed ([`api::Error`]), and why a process did ([`Error`]).

pub(crate) mod api;

use std::net::SocketAddr;

use self::api::AsClientError;

/// Why a process could not start, or a cleanup could not finish.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A listener could not bind its address.
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, std::io::Error),
    /// Deckhouse's own controller writes the class statuses in this cluster.
    #[error(
        "the CRD is labelled heritage=deckhouse, so Deckhouse's controller writes the statuses \
         and the two would overwrite each other; use the read-only commands, or --force"
    )]
    OwnedByDeckhouse,
    /// The signal handlers could not be installed.
    #[error("cannot handle signals: {0}")]
    Signals(std::io::Error),
    /// The text is not a duration.
    #[error("expected a duration such as 500ms, 60s, 5m or 24h")]
    Duration,
    /// The named certificate or key cannot be read or loaded.
    #[error("cannot use {0}: {1}")]
    Certificate(String, std::io::Error),
    /// A certificate could not be generated.
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    /// The named Secret exists, and hostcap did not make it.
    #[error(
        "the Secret {0} was not made by hostcap; name another, or mount this one and use --tls-dir"
    )]
    ForeignSecret(String),
    /// The CRD would lose the named versions, in which classes may still be stored.
    #[error(
        "classes may still be stored as {0}, which needs the conversion webhook; keep it until \
         `hostcap storage migrate` has run"
    )]
    StillStored(String),
    /// The named replicas still run, so a cleanup would not last.
    #[error("controllers are still running, and would put the finalizers back: {0}")]
    StillRunning(String),
    /// The named class could not be applied.
    #[error("cannot apply the class {0}: {1}")]
    ClassRefused(String, api::Error),
    /// A call to the API server failed.
    #[error(transparent)]
    Cluster(#[from] api::Error),
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        Self::Cluster(error.into())
    }
}

impl AsClientError for Error {
    fn as_client_error(&self) -> Option<&api::Error> {
        match self {
            Self::Cluster(error) => Some(error),
            _ => None,
        }
    }
}
