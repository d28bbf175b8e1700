//! A loopback proxy between the program under test and the test's API server, which can fail.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use axum::body::{Body, to_bytes};
use axum::http::{Method, Request, Response, header};
use futures::{StreamExt, stream};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::support::cluster::Cluster;
use crate::support::relay;
use crate::support::wait::block_on;

/// Lists come in pages this small, so that a fault can fall between two.
const PAGE: &str = "limit=4";

/// What happens to one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fate {
    Pass,
    /// Answered with this status, and not forwarded.
    Refuse(u16),
    /// The connection closes, and the server never sees the request.
    DropRequest,
    /// The server acts, and the connection closes half-way through its answer.
    DropAnswer,
    /// No answer ever comes.
    Hang,
    /// The answer begins, and nothing more comes: a watch that lags.
    Stall,
}

type Rule = Box<dyn FnMut(&Method, &str) -> Fate + Send>;

pub(super) struct Proxy {
    address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    upstream: kube::Client,
    rule: Mutex<Rule>,
    record: Mutex<Record>,
    cuts: watch::Sender<()>,
    freezes: watch::Sender<()>,
}

/// What went through.
#[derive(Clone, Debug, Default)]
pub(super) struct Record {
    /// The fates other than passing.
    pub(super) injected: Vec<Fate>,
    /// Watches that the server ended with 410 Gone.
    pub(super) expired_watches: usize,
    pub(super) node_events: usize,
    /// The resourceVersions that writes to classes produced.
    pub(super) class_writes: Vec<u64>,
}

impl Proxy {
    pub(super) fn start(cluster: &Cluster) -> Self {
        let upstream = relay::upstream(cluster);
        block_on(async move {
            let shared = Arc::new(Shared {
                upstream,
                rule: Mutex::new(Box::new(|_, _| Fate::Pass)),
                record: Mutex::default(),
                cuts: watch::Sender::new(()),
                freezes: watch::Sender::new(()),
            });
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let address = listener.local_addr().unwrap();
            tokio::spawn(accept(listener, shared.clone()));
            Self { address, shared }
        })
    }

    /// A kubeconfig with the token of `direct`, that leads here.
    pub(super) fn kubeconfig(&self, cluster: &Cluster, direct: &Path) -> PathBuf {
        relay::kubeconfig_through(self.address, cluster, direct)
    }

    /// Decides the fate of each request from now on, by its method and its path with the query.
    pub(super) fn set(&self, rule: impl FnMut(&Method, &str) -> Fate + Send + 'static) {
        *self.shared.rule.lock().unwrap() = Box::new(rule);
    }

    /// Leaves every new request about Nodes unanswered.
    pub(super) fn hold_nodes(&self) {
        self.set(|_, path| match path.contains("/nodes") {
            true => Fate::Hang,
            false => Fate::Pass,
        });
    }

    pub(super) fn heal(&self) {
        self.set(|_, _| Fate::Pass);
    }

    /// Closes every open connection, watches included.
    pub(super) fn cut(&self) {
        self.shared.cuts.send_replace(());
    }

    /// Leaves every open connection open, and passes nothing more over it.
    pub(super) fn freeze(&self) {
        self.shared.freezes.send_replace(());
    }

    pub(super) fn record(&self) -> Record {
        self.shared.record.lock().unwrap().clone()
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    while let Ok((stream, _)) = listener.accept().await {
        let (shared, mut cuts) = (shared.clone(), shared.cuts.subscribe());
        let mut freezes = shared.freezes.subscribe();
        stream.set_nodelay(true).unwrap();
        tokio::spawn(async move {
            let service = hyper::service::service_fn(|request| handle(shared.clone(), request));
            let connection = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
            let mut connection = std::pin::pin!(connection);
            tokio::select! {
                _ = &mut connection => {}
                _ = freezes.changed() => std::future::pending().await,
                _ = cuts.changed() => {}
            }
        });
    }
}

async fn handle(shared: Arc<Shared>, request: Request<Incoming>) -> io::Result<Response<Body>> {
    let (mut head, body) = request.into_parts();
    let body = to_bytes(Body::new(body), usize::MAX).await;
    let body = body.map_err(io::Error::other)?;
    let target = head.uri.to_string();
    let fate = shared.rule.lock().unwrap()(&head.method, &target);
    if fate != Fate::Pass {
        shared.record.lock().unwrap().injected.push(fate);
    }
    match fate {
        Fate::Refuse(code) => return Ok(refusal(code)),
        Fate::DropRequest => return Err(io::ErrorKind::ConnectionReset.into()),
        Fate::Hang => return std::future::pending().await,
        Fate::Stall => {
            let silence = stream::pending::<io::Result<Vec<u8>>>();
            return Ok(Response::new(Body::from_stream(silence)));
        }
        Fate::Pass | Fate::DropAnswer => {}
    }

    let paged = |pair| match pair {
        _ if target.contains("labelSelector") => pair,
        _ if str::starts_with(pair, "limit=") => PAGE,
        _ => pair,
    };
    if let Some((path, query)) = target.split_once('?') {
        let query: Vec<_> = query.split('&').map(paged).collect();
        head.uri = format!("{path}?{}", query.join("&")).parse().unwrap();
    }
    head.headers.remove(header::HOST);
    let writes_class = head.method != Method::GET && target.contains("/virtualmachineclasses/");
    let sent = String::from_utf8_lossy(&body).into_owned();
    let answer = shared.upstream.send(Request::from_parts(head, body.into()));
    let (head, body) = answer.await.map_err(io::Error::other)?.into_parts();

    if target.contains("watch=true") && fate == Fate::Pass {
        let events = Body::new(body).into_data_stream().inspect(move |chunk| {
            let text = String::from_utf8_lossy(chunk.as_deref().unwrap_or_default());
            let mut record = shared.record.lock().unwrap();
            record.expired_watches += text.matches(r#""code":410"#).count();
            record.node_events += text.matches(r#""kind":"Node""#).count();
        });
        return Ok(Response::from_parts(head, Body::from_stream(events)));
    }
    let body = match target.contains("watch=true") {
        true => Default::default(),
        false => body.collect_bytes().await.map_err(io::Error::other)?,
    };
    if writes_class && head.status.is_success() {
        let class: Value = serde_json::from_slice(&body).unwrap();
        let version = class["metadata"]["resourceVersion"].as_str().unwrap();
        // A write that changes nothing, or ends a deletion, answers with the version that it named.
        if !sent.contains(&format!("\"{version}\"")) {
            (shared.record.lock().unwrap().class_writes).push(version.parse().unwrap());
        }
    }
    if fate == Fate::Pass {
        return Ok(Response::from_parts(head, body.into()));
    }
    let half = stream::iter([Ok(body.slice(..body.len() / 2))]);
    let reset = stream::once(async {
        // Lets the first half be flushed.
        tokio::task::yield_now().await;
        Err(io::Error::from(io::ErrorKind::ConnectionReset))
    });
    let body = Body::from_stream(half.chain(reset));
    Ok(Response::from_parts(head, body))
}

fn refusal(code: u16) -> Response<Body> {
    let mut answer = Response::builder().status(code);
    let reason = match code {
        409 => "Conflict",
        429 => {
            answer = answer.header(header::RETRY_AFTER, "1");
            "TooManyRequests"
        }
        _ => "InternalError",
    };
    let status = relay::failure(code, reason, "injected by the test");
    answer.body(status.to_string().into()).unwrap()
}
