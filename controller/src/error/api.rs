//! Why a call failed, in words for the person who can fix it.

use std::sync::Arc;
use std::time::Duration;

use kube::core::Status;
use kube::runtime::watcher;

/// Why a call to the API server failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The named kubeconfig does not exist, and the process is not in a pod.
    #[error(
        "no kubeconfig: {0} does not exist, and this is not a pod; set KUBECONFIG to the cluster's file"
    )]
    NoKubeconfig(String),
    /// The kubeconfig exists but cannot be used.
    #[error("cannot use the kubeconfig: {0}")]
    BadKubeconfig(String),
    /// The pod's service account cannot be used.
    #[error("no kubeconfig, and cannot use this pod's service account: {0}")]
    NoServiceAccount(String),
    /// No connection could be made to this URL, for this cause.
    #[error("cannot reach the API server at {0}: {1}")]
    Unreachable(Arc<str>, String),
    /// The connection to this URL broke before the answer was complete, for this cause.
    #[error("lost the connection to the API server at {0}: {1}")]
    Disconnected(Arc<str>, String),
    /// The answer did not begin or go on in time.
    #[error("the API server at {0} did not answer in time")]
    TimedOut(Arc<str>),
    /// The server answered 429 until the call ran out of time, and asked us to wait this long.
    #[error("the API server at {0} is overloaded (429 Too Many Requests)")]
    Throttled(Arc<str>, Duration),
    /// The server answered 401.
    #[error("unauthorized: the API server at {0} does not accept these credentials")]
    Unauthorized(Arc<str>),
    /// The server answered 403.
    #[error("forbidden: {}", .0.message)]
    Forbidden(Box<Status>),
    /// The named CRD is not installed.
    #[error("the CRD {0} is not installed; install it with `hostcap crd | kubectl apply -f -`")]
    MissingCrd(String),
    /// The named collection belongs to a CRD that is not installed.
    #[error("the cluster does not serve {0}")]
    NotServed(&'static str),
    /// The server answered 404 for a collection that it has, so some of its objects went unseen.
    #[error("the API server answered 404 in the midst of reading {0}")]
    CutShort(&'static str),
    /// A write was held back because this replica does not hold the Lease.
    #[error("this replica is not the leader")]
    NotLeader,
    /// The server answered with any other error status.
    #[error("the API server answered {}: {}", .0.code, .0.message)]
    Api(Box<Status>),
    /// Any other failure, such as an answer that cannot be read.
    #[error("{0}")]
    Other(String),
}

impl Error {
    /// The HTTP status, if the server answered.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Api(status) | Self::Forbidden(status) => Some(status.code),
            Self::Unauthorized { .. } => Some(401),
            Self::MissingCrd(_) | Self::NotServed(_) => Some(404),
            Self::Throttled { .. } => Some(429),
            _ => None,
        }
    }

    /// Whether the object, or its whole kind, does not exist.
    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// The object changed since it was read, or exists already.
    pub(crate) fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Whether the same call may succeed later with nobody's help.
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::Disconnected { .. } | Self::TimedOut { .. } => true,
            Self::CutShort(_) => true,
            _ => matches!(self.code(), Some(409 | 410 | 429 | 500..)),
        }
    }

    /// Reads a 404 from a list or a watch of the custom resource `crd` as its CRD being absent.
    pub(crate) fn or_missing_crd(self, crd: &str) -> Self {
        if self.is_not_found() {
            Self::MissingCrd(crd.to_owned())
        } else {
            self
        }
    }

    pub(crate) fn retry_after(&self) -> Duration {
        match self {
            Self::Throttled(_, retry_after) => *retry_after,
            Self::Api(status) => {
                let seconds = status.details.as_ref().map(|d| d.retry_after_seconds);
                Duration::from_secs(seconds.unwrap_or(0).into())
            }
            _ => Duration::ZERO,
        }
    }

    /// One of a few words, to label a metric.
    pub(crate) fn reason(&self) -> &'static str {
        match (self, self.code()) {
            (Self::Unreachable { .. } | Self::Disconnected { .. }, _) => "unreachable",
            (Self::TimedOut { .. }, _) => "timeout",
            (Self::NotLeader, _) => "not_leader",
            (_, Some(401 | 403)) => "denied",
            (Self::CutShort(_), _) | (_, Some(404)) => "not_found",
            (_, Some(409)) => "conflict",
            (_, Some(429)) => "throttled",
            (_, Some(500..)) => "server",
            _ => "other",
        }
    }

    /// Recovers a transport error, which kube boxes once, or several times if it ended a body.
    fn unboxed(boxed: axum::BoxError) -> Self {
        match boxed.downcast::<axum::Error>() {
            Ok(body) => Self::unboxed(body.into_inner()),
            Err(other) => match other.downcast::<Self>() {
                Ok(ours) => *ours,
                Err(other) => Self::Other(root_cause(&*other)),
            },
        }
    }

    fn answered(status: Box<Status>) -> Self {
        match status.code {
            403 => Self::Forbidden(status),
            _ => Self::Api(status),
        }
    }
}

/// `None` for an object, or a whole kind, that the cluster does not have.
pub(crate) fn if_found<T>(answer: Result<T, impl Into<Error>>) -> Result<Option<T>, Error> {
    match answer.map_err(Into::into) {
        Err(error) if error.is_not_found() => Ok(None),
        answer => answer.map(Some),
    }
}

/// An error that may have come from a call to the API server.
pub(crate) trait AsClientError: std::fmt::Display {
    fn as_client_error(&self) -> Option<&Error>;
}

impl AsClientError for Error {
    fn as_client_error(&self) -> Option<&Error> {
        Some(self)
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::answered(status),
            kube::Error::Service(boxed) => Self::unboxed(boxed),
            kube::Error::ReadEvents(cause) => match cause.downcast::<kube::Error>() {
                Ok(inner) => inner.into(),
                Err(other) => Self::Other(root_cause(&other)),
            },
            kube::Error::SerdeError(cause) => {
                Self::Other(format!("cannot read the API server's answer: {cause}"))
            }
            other => Self::Other(other.to_string()),
        }
    }
}

impl From<watcher::Error> for Error {
    fn from(error: watcher::Error) -> Self {
        match error {
            watcher::Error::InitialListFailed(cause)
            | watcher::Error::WatchStartFailed(cause)
            | watcher::Error::WatchFailed(cause) => cause.into(),
            watcher::Error::WatchError(status) => Self::answered(status),
            other @ watcher::Error::NoResourceVersion => Self::Other(other.to_string()),
        }
    }
}

pub(crate) fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}

/// The innermost error. Those around it say only which library passed it on.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}
