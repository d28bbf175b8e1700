//! `/healthz`, `/readyz` and `/metrics`.

use std::net::SocketAddr;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use tokio::net::TcpListener;

use super::{Metrics, Readiness, Shutdown};
use crate::error::Error;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// What the parts of a long-running process share. Clones share it too.
#[derive(Clone)]
pub struct Process {
    /// Says when to stop.
    pub shutdown: Shutdown,
    /// What `/readyz` waits for.
    pub readiness: Readiness,
    /// What `/metrics` shows.
    pub metrics: Metrics,
}

impl Process {
    /// Binds `address`, and answers in the background for as long as the runtime lives.
    pub async fn serve_health(&self, address: SocketAddr) -> Result<(), Error> {
        let (shutdown, readiness) = (self.shutdown.clone(), self.readiness.clone());
        let metrics = self.metrics.clone();
        let failed = |cause| Error::Listen(address, cause);
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        let bound = listener.local_addr().map_err(failed)?;
        let ready = async move || match &readiness.waiting_for()[..] {
            _ if shutdown.is_requested() => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n".into()),
            [] => (StatusCode::OK, "ok\n".into()),
            gates => (
                StatusCode::SERVICE_UNAVAILABLE,
                format!("waiting for {}\n", gates.join(", ")),
            ),
        };
        let scrape = async move || ([(header::CONTENT_TYPE, OPEN_METRICS)], metrics.encode());
        let routes = Router::new()
            // A restart cures no fault of the API server, so only a stuck loop fails this.
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(scrape));
        tokio::spawn(axum::serve(listener, routes).into_future());
        tracing::info!(address = %bound, "serving health and metrics");
        Ok(())
    }
}
