//! What happens to every request: time-outs, retries and the leader's fence.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{Method, Request, Response, StatusCode, Uri, header, request::Parts};
use futures::{StreamExt, stream};
use kube::client::Body;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Backoff, Error};
use crate::error::api::{causes, root_cause};
use crate::runtime::Leadership;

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
        // A disruption budget refuses with a 429 too. Its message counts, and other pods can leave meanwhile.
        let is_eviction = head.method == Method::POST && head.uri.path().ends_with("/eviction");
        let sent = self.inner.send(Request::from_parts(head, body));
        let response = match timeout_at(deadline, sent).await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => return Err(self.broken(&error)),
            Err(_) => return Err(self.timed_out()),
        };
        match response.status() {
            StatusCode::UNAUTHORIZED => Err(Error::Unauthorized(self.server.clone())),
            StatusCode::TOO_MANY_REQUESTS if !is_eviction => Err(Error::Throttled(
                self.server.clone(),
                retry_after(&response),
            )),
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
                Err(_) => Err(this.timed_out()),
            }
        });
        axum::body::Body::from_stream(guarded)
    }

    pub(super) fn timed_out(&self) -> Error {
        Error::TimedOut(self.server.clone())
    }

    fn broken(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        let (server, cause) = (self.server.clone(), root_cause(error));
        if causes(error).any(|cause| cause.is::<kube::client::AuthError>()) {
            return Error::BadKubeconfig(format!("cannot get credentials: {cause}"));
        }
        let connecting = causes(error)
            .filter_map(|cause| cause.downcast_ref::<hyper_util::client::legacy::Error>())
            .any(|cause| cause.is_connect());
        if connecting {
            Error::Unreachable(server, cause)
        } else {
            Error::Disconnected(server, cause)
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

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::sync::Mutex;

    use super::*;

    type Sent = Arc<Mutex<Vec<String>>>;

    /// A transport to a server that gives this status, or never answers.
    fn transport(status: Option<u16>, leadership: &Leadership) -> (Transport, Sent) {
        let sent = Sent::default();
        let log = sent.clone();
        let server = tower::service_fn(move |request: Request<Body>| {
            log.lock().unwrap().push(request.uri().to_string());
            async move {
                let Some(status) = status else {
                    return std::future::pending().await;
                };
                let answer = Response::builder().status(status);
                let answer = answer.header(header::RETRY_AFTER, 1);
                Ok::<_, Infallible>(answer.body(Body::empty()).unwrap())
            }
        });
        let transport = Transport::new(kube::Client::new(server, "default"), "server");
        (transport.fenced(leadership.clone()), sent)
    }

    async fn call(transport: &Transport, method: Method) -> Result<StatusCode, Error> {
        let request = Request::builder().method(method).uri("/a?b=c");
        let answer = transport.clone().call(request.body(Body::empty()).unwrap());
        Ok(answer.await?.status())
    }

    fn leading_for(millis: u64) -> Leadership {
        let leadership = Leadership::contested();
        leadership.hold_until(Some(Instant::now() + Duration::from_millis(millis)));
        leadership
    }

    /// Otherwise a dropped watch would be listed again instead of resumed.
    #[tokio::test]
    async fn an_answer_that_breaks_off_is_a_passing_failure() {
        let server = tower::service_fn(async |_| {
            let reset = std::io::Error::from(std::io::ErrorKind::ConnectionReset);
            let body = axum::body::Body::from_stream(stream::iter([Ok("{"), Err(reset)]));
            Ok::<_, Infallible>(Response::new(body))
        });
        let client = Transport::new(kube::Client::new(server, "default"), "server").into_client();
        let whole = client.request_text(Request::default()).await.unwrap_err();
        let streamed = client.request_stream(Request::default()).await.unwrap();
        let streamed = futures::io::copy_buf(streamed, &mut futures::io::sink()).await;
        for error in [whole, kube::Error::ReadEvents(streamed.unwrap_err())] {
            assert!(matches!(error.into(), Error::Disconnected { .. }));
        }
    }

    #[tokio::test]
    async fn a_follower_reads_but_sends_no_write() {
        let (transport, sent) = transport(Some(200), &Leadership::contested());
        assert_eq!(call(&transport, Method::GET).await.unwrap(), 200);
        let write = call(&transport, Method::PATCH).await;
        assert!(matches!(write, Err(Error::NotLeader)));
        assert_eq!(*sent.lock().unwrap(), ["/a?b=c"]);
    }

    #[tokio::test]
    async fn a_throttled_write_is_not_repeated_after_the_lease() {
        let (transport, sent) = transport(Some(429), &leading_for(900));
        let write = call(&transport, Method::PUT).await;
        assert!(matches!(write, Err(Error::NotLeader)));
        assert!(sent.lock().unwrap().len() <= 1);
    }

    #[tokio::test]
    async fn a_write_that_hangs_ends_with_the_lease() {
        let leadership = leading_for(900);
        let (transport, _) = transport(None, &leadership);
        let write = call(&transport, Method::PUT).await;
        assert!(matches!(
            write,
            Err(Error::TimedOut { .. } | Error::NotLeader)
        ));
        assert!(!leadership.is_leader());
    }

    #[tokio::test]
    async fn a_write_tells_the_server_its_limit_and_is_not_repeated_after_a_failure() {
        let (transport, sent) = transport(Some(500), &Leadership::always());
        assert_eq!(call(&transport, Method::POST).await.unwrap(), 500);
        let sent = sent.lock().unwrap();
        assert_eq!(sent.len(), 1);
        assert!(sent[0].starts_with("/a?timeout=") && sent[0].ends_with("ms&b=c"));
    }
}
