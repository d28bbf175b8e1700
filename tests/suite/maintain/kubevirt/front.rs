//! The address that hostcap talks to. It plays virt-api, and passes all else on to the API server.

use std::net::SocketAddr;
use std::sync::{Mutex, Weak};
use std::time::Instant;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use serde_json::Value;
use tokio::net::TcpListener;

use super::World;
use crate::support::cluster::Cluster;
use crate::support::relay;
use crate::support::wait::block_on;

const JOBS: [&str; 2] = [
    "virtualmachineinstancemigrations",
    "virtualmachineoperations",
];

/// The code and the message of a refusal.
pub(super) type Answer = Result<(), (StatusCode, String)>;

#[derive(Clone)]
struct Front {
    upstream: kube::Client,
    /// The server outlives its test, and must not keep the cluster up.
    world: Weak<Mutex<World>>,
}

pub(super) fn serve(cluster: &Cluster, world: Weak<Mutex<World>>) -> SocketAddr {
    let upstream = relay::upstream(cluster);
    let router = axum::Router::new()
        .fallback(handle)
        .with_state(Front { upstream, world });
    block_on(async move {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
        tokio::spawn(axum::serve(listener, router).into_future());
        address
    })
}

/// A task of its own finishes a request whose sender has been killed.
async fn handle(State(front): State<Front>, request: Request) -> Response {
    tokio::spawn(front.answer(request)).await.unwrap()
}

impl Front {
    async fn answer(self, request: Request) -> Response {
        let (began, (mut head, body)) = (Instant::now(), request.into_parts());
        let body = to_bytes(body, usize::MAX).await.unwrap();
        let (method, uri) = (head.method.clone(), head.uri.clone());
        let parts = Vec::from_iter(uri.path().split('/').skip(1));
        let route = (method.as_str(), &parts[..]);
        let own = match route {
            ("POST", ["reboot", host]) => {
                let host = (*host).to_owned();
                Some(self.with(move |world| world.reboot(host)).await)
            }
            (
                "PUT",
                [
                    "apis",
                    "subresources.kubevirt.io",
                    "v1",
                    "namespaces",
                    namespace,
                    "virtualmachines",
                    name,
                    verb @ ("start" | "stop"),
                ],
            ) => {
                let (vm, is_on) = (format!("{namespace}/{name}"), *verb == "start");
                Some(self.with(move |world| world.power(&vm, is_on)).await)
            }
            ("POST", [.., kind]) if JOBS.contains(kind) => {
                let (path, object) = (
                    uri.path().to_owned(),
                    serde_json::from_slice(&body).unwrap(),
                );
                Some(self.with(move |world| world.admit(&path, &object)).await)
            }
            _ => None,
        };
        match own {
            Some(Ok(())) => return StatusCode::ACCEPTED.into_response(),
            Some(Err((code, message))) => {
                let status: Value = relay::failure(code.as_u16(), "", &message);
                return (code, axum::Json(status)).into_response();
            }
            None => {}
        }

        head.headers.remove(header::HOST);
        let answer = self
            .upstream
            .send(Request::from_parts(head, body.into()))
            .await
            .unwrap();
        let code = answer.status();
        match route {
            ("GET", ["api", "v1", "pods"]) if !uri.to_string().contains("continue=") => {
                self.with(move |world| {
                    (world.last_read, world.ledger.reads) = (began, world.ledger.reads + 1)
                })
                .await;
            }
            (
                "POST",
                [
                    "api",
                    "v1",
                    "namespaces",
                    namespace,
                    "pods",
                    name,
                    "eviction",
                ],
            ) => {
                let (namespace, name) = ((*namespace).to_owned(), (*name).to_owned());
                self.with(move |world| world.note_eviction(&namespace, &name, code))
                    .await;
            }
            ("DELETE", [.., kind, name]) if JOBS.contains(kind) => {
                let name = (*name).to_owned();
                self.with(move |world| world.withdraw(&name)).await;
            }
            ("GET", [.., kind, _]) if JOBS.contains(kind) => {
                self.with(move |world| world.last_poll = began).await;
            }
            _ => {}
        }
        answer.map(Body::new)
    }

    /// The world's calls wait for this very runtime, so they need another thread.
    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut World) -> T + Send + 'static,
    ) -> T {
        let world = self.world.upgrade().unwrap();
        let done = tokio::task::spawn_blocking(move || work(&mut world.lock().unwrap()));
        done.await.unwrap()
    }
}
