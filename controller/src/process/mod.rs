//! What a long-running process needs: leadership, health, metrics, certificates and shutdown.

mod health;
mod leadership;
mod metrics;
mod readiness;
mod shutdown;

use std::net::SocketAddr;
use std::time::Duration;

use k8s_openapi::jiff::SignedDuration;

pub use self::health::serve_health;
pub use self::leadership::Leadership;
pub use self::metrics::{AgentMetrics, ClassSample, ControllerMetrics, Metrics, ReconcileTimer};
pub use self::readiness::{Gate, Readiness};
pub use self::shutdown::Shutdown;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, std::io::Error),
    #[error("cannot handle signals: {0}")]
    Signals(std::io::Error),
    #[error("expected a duration such as 500ms, 60s, 5m or 24h")]
    Duration,
    #[error(transparent)]
    Cluster(#[from] crate::client::Error),
}

/// Reads `500ms`, `60s`, `1h30m` or `0`, up to a century.
pub fn parse_duration(text: &str) -> Result<Duration, Error> {
    const CENTURY: Duration = Duration::from_hours(100 * 365 * 24);
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let signed = text.parse::<SignedDuration>().ok();
    let duration = signed.and_then(|signed| Duration::try_from(signed).ok());
    duration.filter(|d| *d <= CENTURY).ok_or(Error::Duration)
}
