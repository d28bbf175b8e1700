//! What any long-running process needs: shutdown, readiness, health, metrics and quiet error logs.

mod duration;
mod error_log;
mod health;
mod leadership;
pub(crate) mod metrics;
mod readiness;
mod shutdown;

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

pub use self::duration::parse_duration;
pub(crate) use self::duration::whole_seconds;
pub(crate) use self::error_log::ErrorLog;
pub use self::health::Process;
pub(crate) use self::leadership::Leadership;
pub use self::metrics::Metrics;
pub use self::readiness::{Gate, Readiness};
pub use self::shutdown::Shutdown;

/// Locks a mutex even if a thread panicked while holding it.
pub(crate) fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits until `take` gives an item. Instead it may give the time at which to ask again, and it
/// is also asked after each change.
pub(crate) async fn next_due<T>(
    changed: &Notify,
    take: impl Fn() -> Result<T, Option<Instant>>,
) -> T {
    loop {
        match take() {
            Ok(item) => return item,
            Err(Some(time)) => drop(timeout_at(time, changed.notified()).await),
            Err(None) => changed.notified().await,
        }
    }
}
