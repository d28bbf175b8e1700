//! The connection to the API server.
//!
//! Every call through it has a time-out, waits out a 429, and fails with an [`Error`] that names
//! the cause.

mod backoff;
#[cfg(test)]
pub(crate) mod fake;
mod transport;

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use axum::http::header::{HeaderValue, USER_AGENT};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Config, client::ClientBuilder};

pub(crate) use self::backoff::{Backoff, Retries, retry};
use self::transport::Transport;
pub use crate::error::api::Error;
pub(crate) use crate::error::api::{AsClientError, if_found};
use crate::runtime::Leadership;

/// The controller's name as a field manager and in Events.
pub(crate) const CONTROLLER_NAME: &str = "hostcap-controller";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection to one cluster. Clones share it.
#[derive(Clone)]
pub struct Client {
    transport: Transport,
    kube: kube::Client,
    /// Lists of namespaced kinds keep to this namespace.
    only_namespace: Option<String>,
}

/// Connects as the kubeconfig's context says, or else as this pod's service account. The arguments
/// are kubectl's `--kubeconfig` and `--context`, and what they name must exist. Nothing is sent
/// until the first call.
pub async fn connect_to(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Client, Error> {
    let options = KubeConfigOptions {
        context: context.map(str::to_owned),
        ..KubeConfigOptions::default()
    };
    let loaded = match read_kubeconfig(kubeconfig) {
        Ok(file) => Config::from_custom_kubeconfig(file, &options).await,
        Err(cause) => Err(cause),
    };
    let config = match loaded {
        Ok(config) => config,
        // The parser's own message quotes lines, and those hold tokens and keys.
        Err(KubeconfigError::Parse(_)) => {
            let cause = "it is not well-formed; `kubectl config view` says where";
            return Err(Error::BadKubeconfig(cause.to_owned()));
        }
        Err(cause) if kubeconfig.is_some() || context.is_some() => {
            return Err(Error::BadKubeconfig(cause.to_string()));
        }
        // A kubeconfig that is there but broken must not fall through to another cluster.
        Err(KubeconfigError::ReadConfig(cause, path)) if cause.kind() == ErrorKind::NotFound => {
            in_cluster(&path.display().to_string())?
        }
        Err(KubeconfigError::FindPath) => in_cluster("~/.kube/config")?,
        Err(cause) => return Err(Error::BadKubeconfig(cause.to_string())),
    };
    Client::new(config)
}

/// The current context of this kubeconfig, or of the usual one.
pub fn current_context(kubeconfig: Option<&Path>) -> Option<String> {
    let file = read_kubeconfig(kubeconfig);
    file.ok()?.current_context
}

/// kubectl passes over the missing files in `KUBECONFIG`, and kube does not.
fn read_kubeconfig(named: Option<&Path>) -> Result<Kubeconfig, KubeconfigError> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let mut present = std::env::split_paths(&listed)
        .filter(|path| path.exists())
        .peekable();
    match named {
        Some(path) => Kubeconfig::read_from(path),
        None if present.peek().is_none() => Kubeconfig::read(),
        None => present.try_fold(Kubeconfig::default(), |all, path| {
            all.merge(Kubeconfig::read_from(path)?)
        }),
    }
}

fn in_cluster(kubeconfig: &str) -> Result<Config, Error> {
    if std::env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
        return Err(Error::NoKubeconfig(kubeconfig.to_owned()));
    }
    Config::incluster().map_err(|cause| Error::NoServiceAccount(cause.to_string()))
}

impl Client {
    /// Must be called inside a Tokio runtime.
    fn new(mut config: Config) -> Result<Self, Error> {
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        // Retries belong to the transport, which checks leadership before each.
        config.default_retry = false;
        let agent = concat!("hostcap/", env!("CARGO_PKG_VERSION"));
        config
            .headers
            .push((USER_AGENT, HeaderValue::from_static(agent)));
        let server = config.cluster_url.to_string();
        let builder = ClientBuilder::try_from(config)
            .map_err(|cause| Error::BadKubeconfig(cause.to_string()))?;
        let transport = Transport::new(builder.build(), server.trim_end_matches('/'));
        Ok(Self::over(transport))
    }

    fn over(transport: Transport) -> Self {
        let kube = transport.clone().into_client();
        Self {
            transport,
            kube,
            only_namespace: None,
        }
    }

    /// The client to build an `Api` on. Its errors convert to [`Error`] with `?`.
    pub(crate) fn kube(&self) -> kube::Client {
        self.kube.clone()
    }

    /// The same connection, for a user who may list only the objects of one namespace.
    pub(crate) fn within(&self, namespace: &str) -> Self {
        Self {
            only_namespace: Some(namespace.to_owned()),
            ..self.clone()
        }
    }

    pub(crate) fn only_namespace(&self) -> Option<&str> {
        self.only_namespace.as_deref()
    }

    /// The context's namespace, or the pod's.
    pub fn namespace(&self) -> &str {
        self.kube.default_namespace()
    }

    /// The error for an answer that its caller has stopped waiting for.
    pub(crate) fn timed_out(&self) -> Error {
        self.transport.timed_out()
    }

    /// The same connection, but a write is sent only while `leadership` holds, retries included,
    /// and is given up when it ends. Other writes fail with [`Error::NotLeader`].
    pub(crate) fn fenced(&self, leadership: Leadership) -> Self {
        Self::over(self.transport.fenced(leadership))
    }
}
