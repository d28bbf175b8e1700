//! Pauses between attempts.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::{AsClientError, Error};
use crate::runtime::ErrorLog;

/// Doubling pauses, each jittered so that many clients do not return at once.
/// It also serves a watcher, through `WatchStreamExt::backoff`.
#[derive(Clone, Debug)]
pub(crate) struct Backoff {
    first: Duration,
    longest: Duration,
    ceiling: Duration,
}

impl Default for Backoff {
    fn default() -> Self {
        Self::new(Duration::from_millis(200), Duration::from_secs(10))
    }
}

impl Backoff {
    pub(crate) fn new(first: Duration, longest: Duration) -> Self {
        Self {
            first,
            longest,
            ceiling: first,
        }
    }

    /// Between half of the current ceiling and all of it.
    pub(crate) fn pause(&mut self) -> Duration {
        let pause = self.ceiling.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.ceiling = self.ceiling.saturating_mul(2).min(self.longest);
        pause
    }

    /// The next pause, on top of any that the server asked for.
    pub(crate) fn after(&mut self, error: &impl AsClientError) -> Duration {
        let asked = error.as_client_error().map(Error::retry_after);
        asked.unwrap_or_default().saturating_add(self.pause())
    }

    /// Call after a success.
    pub(crate) fn reset(&mut self) {
        self.ceiling = self.first;
    }
}

impl Iterator for Backoff {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        Some(self.pause())
    }
}

impl kube::runtime::utils::Backoff for Backoff {
    fn reset(&mut self) {
        Self::reset(self);
    }
}

/// The log and the pauses of work that is done again and again.
pub(crate) struct Retries {
    pub(crate) errors: ErrorLog,
    pub(crate) backoff: Backoff,
}

impl Retries {
    pub(crate) fn new(what: &'static str, backoff: Backoff) -> Self {
        let errors = ErrorLog::new(what);
        Self { errors, backoff }
    }

    pub(crate) fn succeeded(&mut self) {
        self.errors.recovered();
        self.backoff.reset();
    }

    /// The pause before the next round, which is `period` after a success. A conflict is not
    /// logged, since it only says that another writer was quicker.
    pub(crate) fn pause(
        &mut self,
        round: Result<(), impl AsClientError>,
        period: Duration,
    ) -> Duration {
        let Err(error) = round else {
            self.succeeded();
            return period;
        };
        if !error.as_client_error().is_some_and(Error::is_conflict) {
            self.errors.report(&error);
        }
        self.backoff.after(&error)
    }
}

/// Repeats one-off work through a passing failure, for up to a minute. Nothing is waited for at an
/// address where no server listens.
pub(crate) async fn retry<T, E: AsClientError>(
    mut work: impl AsyncFnMut() -> Result<T, E>,
) -> Result<T, E> {
    let passing =
        |error: &Error| error.is_transient() && !matches!(error, Error::Unreachable { .. });
    let deadline = Instant::now() + Duration::from_secs(60);
    let mut backoff = Backoff::default();
    loop {
        match work().await {
            Err(error) if error.as_client_error().is_some_and(passing) => {
                let next = Instant::now() + backoff.after(&error);
                if next > deadline {
                    return Err(error);
                }
                sleep_until(next).await;
            }
            outcome => return outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_to_the_limit_and_are_jittered() {
        let second = Duration::from_secs(1);
        let mut backoff = Backoff::new(second, 8 * second);
        for ceiling in [1, 2, 4, 8, 8] {
            assert!((ceiling * second / 2..=ceiling * second).contains(&backoff.pause()));
        }
        assert_ne!(backoff.pause(), backoff.pause());
        backoff.reset();
        assert!(backoff.pause() <= second);
    }
}
