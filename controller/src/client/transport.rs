//! What happens to every request: time-outs, retries and the leader's fence.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{Method, Request, Response, StatusCode, Uri, header, request::Parts};
use futures::{StreamExt, stream};
use kube::client::Body;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::error::{causes, root_cause};
use super::{Backoff, Error};
use crate::process::Leadership;

/// For an answer to begin, retries included, and then for each part of it.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// How often a read is tried when the server fails or the connection drops.
const READ_ATTEMPTS: u32 = 4;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub(super) struct Transport {
    inner: kube::Client,
    server: Arc<str>,
    leadership: Leadership,
}

impl Transport {
    pub(super) fn new(inner: kube::Client, server: &str) -> Self {
        Self {
            inner,
            server: server.into(),
            leadership: Leadership::always(),
        }
    }

    pub(super) fn fenced(&self, leadership: Leadership) -> Self {
        Self {
            leadership,
            ..self.clone()
        }
    }

    pub(super) fn into_client(self) -> kube::Client {
        let namespace = self.inner.default_namespace().to_owned();
        let service = tower::service_fn(move |request| self.clone().call(request));
        kube::Client::new(service, namespace)
    }

    async fn call(self, request: Request<Body>) -> Result<Response<axum::body::Body>, Error> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let deadline = Instant::now() + CALL_TIMEOUT;
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
        let mut failures = 0;
        let response = loop {
            let outcome = self.attempt(head.clone(), body.clone().into(), deadline);
            let outcome = outcome.await;
            let pause = match &outcome {
                // The server did nothing with a throttled request, so even a write can be repeated.
                Err(error @ Error::Throttled { .. }) => backoff.after(error),
                _ if head.method != Method::GET || failures + 1 == READ_ATTEMPTS => break outcome?,
                Ok(response) if response.status().is_server_error() => {
                    failures += 1;
                    retry_after(response) + backoff.pause()
                }
                Err(Error::Disconnected { .. }) => {
                    failures += 1;
                    backoff.pause()
                }
                _ => break outcome?,
            };
            if Instant::now() + pause >= deadline {
                break outcome?;
            }
            sleep(pause).await;
        };
        let patience = watch_duration(&head.uri).saturating_add(CALL_TIMEOUT);
        Ok(response.map(|body| self.guard(body, patience)))
    }

    async fn attempt(
        &self,
        mut head: Parts,
        body: Body,
        mut deadline: Instant,
    ) -> Result<Response<Body>, Error> {
        if head.method != Method::GET {
            deadline = deadline.min(self.leadership.write_deadline().ok_or(Error::NotLeader)?);
            // Without this the server would go on with a write that we have given up.
            let left = deadline.saturating_duration_since(Instant::now());
            head.uri = with_timeout(&head.uri, left)?;
        }
        let sent = self.inner.send(Request::from_parts(head, body));
        let server = || self.server.to_string();
        let response = match timeout_at(deadline, sent).await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => return Err(self.broken(&error)),
            Err(_) => return Err(Error::TimedOut { server: server() }),
        };
        match response.status() {
            StatusCode::UNAUTHORIZED => Err(Error::Unauthorized { server: server() }),
            StatusCode::TOO_MANY_REQUESTS => Err(Error::Throttled {
                server: server(),
                retry_after: retry_after(&response),
            }),
            _ => Ok(response),
        }
    }

    /// Ends a body with an error once it has been silent for `patience`.
    fn guard(self, body: Body, patience: Duration) -> axum::body::Body {
        let chunks = axum::body::Body::new(body).into_data_stream();
        let guarded = stream::try_unfold((chunks, self), move |(mut chunks, this)| async move {
            match timeout(patience, chunks.next()).await {
                Ok(Some(Ok(chunk))) => Ok(Some((chunk, (chunks, this)))),
                Ok(Some(Err(error))) => Err(this.broken(&error)),
                Ok(None) => Ok(None),
                Err(_) => Err(Error::TimedOut {
                    server: this.server.to_string(),
                }),
            }
        });
        axum::body::Body::from_stream(guarded)
    }

    fn broken(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        let (server, cause) = (self.server.to_string(), root_cause(error));
        if causes(error).any(|cause| cause.is::<kube::client::AuthError>()) {
            return Error::BadKubeconfig(format!("cannot get credentials: {cause}"));
        }
        let connecting = causes(error)
            .filter_map(|cause| cause.downcast_ref::<hyper_util::client::legacy::Error>())
            .any(|cause| cause.is_connect());
        match connecting {
            true => Error::Unreachable { server, cause },
            false => Error::Disconnected { server, cause },
        }
    }
}

fn retry_after(response: &Response<Body>) -> Duration {
    let value = response.headers().get(header::RETRY_AFTER);
    let seconds = value.and_then(|value| value.to_str().ok()?.parse().ok());
    Duration::from_secs(seconds.unwrap_or(0)).min(LONGEST_RETRY_AFTER)
}

/// How long the server was asked to keep a watch open; it may say nothing meanwhile.
fn watch_duration(uri: &Uri) -> Duration {
    let mut pairs = uri.query().unwrap_or_default().split('&');
    let seconds = pairs.find_map(|pair| pair.strip_prefix("timeoutSeconds=")?.parse().ok());
    Duration::from_secs(seconds.unwrap_or(0))
}

fn with_timeout(uri: &Uri, limit: Duration) -> Result<Uri, Error> {
    let (path, query) = (uri.path(), uri.query().unwrap_or_default());
    // The server reads zero as no limit.
    let millis = limit.as_millis().max(1);
    let uri = format!("{path}?timeout={millis}ms&{query}").parse();
    uri.map_err(|cause| Error::Other(format!("cannot request {path}: {cause}")))
}
