//! The request to stop.

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::error::Error;

/// Says when to finish the work in hand and return. Clones share the request.
#[derive(Clone, Debug, Default)]
pub struct Shutdown(watch::Sender<bool>);

impl Shutdown {
    /// Requested by the first SIGTERM or SIGINT. The future ends at the second, which means
    /// "stop now"; signals are noticed only while it is polled.
    pub fn on_signals() -> Result<(Self, impl Future<Output = ()>), Error> {
        let mut terminate = signal(SignalKind::terminate()).map_err(Error::Signals)?;
        let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::Signals)?;
        let shutdown = Self::default();
        Ok((shutdown.clone(), async move {
            for _ in 0..2 {
                tokio::select! {
                    _ = terminate.recv() => {}
                    _ = interrupt.recv() => {}
                }
                shutdown.request();
            }
        }))
    }

    fn request(&self) {
        self.0.send_replace(true);
    }

    /// Whether the first signal has come.
    pub fn is_requested(&self) -> bool {
        *self.0.borrow()
    }

    /// Cancel-safe.
    pub(crate) async fn requested(&self) {
        // This cannot fail: `self` holds a sender.
        let _ = self.0.subscribe().wait_for(|requested| *requested).await;
    }

    /// The work's result, or `None` if the request came first and the work was dropped.
    pub async fn unless_requested<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.requested() => None,
            result = work => Some(result),
        }
    }
}
