//! The webhooks' listener.

use std::net::{SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum_server::Handle;
use axum_server::tls_rustls::RustlsConfig;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tokio::task::JoinHandle;

use crate::error::Error;
use crate::runtime::Metrics;

/// An API server waits this long for a webhook unless told otherwise.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Https {
    handle: Handle<SocketAddr>,
    server: JoinHandle<std::io::Result<()>>,
}

impl Https {
    pub(super) fn start(
        address: SocketAddr,
        tls: RustlsConfig,
        routes: Router,
        metrics: &Metrics,
    ) -> Result<Self, Error> {
        let failed = |cause| Error::Listen(address, cause);
        let listener = TcpListener::bind(address).map_err(failed)?;
        listener.set_nonblocking(true).map_err(failed)?;
        let bound = listener.local_addr().map_err(failed)?;
        let handle = Handle::new();
        let server = axum_server::from_tcp_rustls(listener, tls).map_err(failed)?;
        let service = measured(routes, metrics).into_make_service();
        let server = tokio::spawn(server.handle(handle.clone()).serve(service));
        tracing::info!(address = %bound, "serving webhooks");
        Ok(Self { handle, server })
    }

    /// Stops accepting, and answers the requests in hand.
    pub(super) async fn drain(self) {
        self.handle.graceful_shutdown(Some(DRAIN_TIMEOUT));
        if let Ok(Err(cause)) = self.server.await {
            tracing::warn!(%cause, "the webhook listener failed");
        }
    }
}

fn measured(routes: Router, metrics: &Metrics) -> Router {
    let requests: Family<[(&str, String); 2], Counter> =
        metrics.add("webhook_requests", "Webhook calls");
    let help = "Time to answer a webhook call";
    let duration = metrics.add_durations("webhook_duration_seconds", help, 0.000_25);
    // A route layer sees only the paths that we serve, which bounds the label.
    routes.route_layer(from_fn(move |request: Request, next: Next| {
        let (requests, duration) = (requests.clone(), duration.clone());
        async move {
            let (path, started) = (request.uri().path().to_owned(), Instant::now());
            let response = next.run(request).await;
            duration.observe(started.elapsed().as_secs_f64());
            let code = response.status().as_str().to_owned();
            requests
                .get_or_create(&[("path", path), ("code", code)])
                .inc();
            response
        }
    }))
}
