//! A list and the watch that continues it, kept up for ever.
//!
//! kube's `watcher` cannot take its place. It yields nothing when a broken watch resumes, so a
//! caller that must not write while its watch is down would have to list everything again after
//! each dropped connection. It also lists again only for a 410 inside the stream, and retries for
//! ever a version that a restored etcd refuses as too new.
//!
//! A dead connection looks like a quiet one. Each watch is therefore asked to end within seconds,
//! and one that neither ends nor brings an event has failed.

use std::convert::Infallible;
use std::ops::RangeInclusive;
use std::time::Duration;

use futures::AsyncBufReadExt;
use hostcap_compute::platform::ObjectKind;
use kube::core::params::WatchParams;
use kube::core::{Request, Status};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::{Identity, default_fields, pages};
use crate::client::{Backoff, Client, Error};

/// A watch that ends sooner than this does not count as a success.
const SHORTEST_GOOD_WATCH: Duration = Duration::from_secs(1);
/// For how many seconds the server is asked to keep a watch open.
const WATCH_SECONDS: RangeInclusive<u32> = 7..=10;
/// The same after a failure, to learn soon whether watches work again.
const TRIAL_SECONDS: u32 = 2;
/// How late the end of a watch may come.
const SLACK: Duration = Duration::from_secs(5);
/// A new watch counts as working at once if the server was heard this lately. With a trial and its
/// slack, a silence passes for quiet for 18 s at most.
const TRUST: Duration = Duration::from_secs(11);

pub(crate) enum WatchEvent<'a> {
    /// What an earlier, unfinished list gave is void.
    ListBegun,
    Listed(&'a RawValue),
    ListDone,
    Applied(&'a RawValue),
    Deleted(&'a RawValue),
    /// Changes may go unseen until `ListDone` or `Watching`.
    Failed(&'a Error),
    /// Changes are seen again.
    Watching,
}

#[derive(Deserialize)]
struct Line<'a> {
    r#type: LineType,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum LineType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

type Handler<'h> = dyn FnMut(WatchEvent<'_>) + Send + 'h;

/// Lists again whenever the watch cannot be resumed, or `relist.notify_waiters()` is called.
pub(super) async fn follow(
    client: &Client,
    kind: ObjectKind,
    relist: &Notify,
    handle: &mut Handler<'_>,
) -> Infallible {
    let mut backoff = Backoff::default();
    loop {
        handle(WatchEvent::ListBegun);
        let mut each = |object: &RawValue| {
            handle(WatchEvent::Listed(object));
            Ok(())
        };
        let failure = match pages::read(client, kind, "", &mut each).await {
            Err(error) => error,
            Ok(version) => {
                // Only a request from now on counts, and several count as one.
                let requested = relist.notified();
                handle(WatchEvent::ListDone);
                let mut watch = Watch {
                    client,
                    kind,
                    version,
                    heard: Instant::now(),
                };
                tokio::select! {
                    () = requested => continue,
                    error = watch.resume(&mut backoff, handle) => error,
                }
            }
        };
        handle(WatchEvent::Failed(&failure));
        sleep(backoff.after(&failure)).await;
    }
}

/// Where a list has been followed to.
struct Watch<'a> {
    client: &'a Client,
    kind: ObjectKind,
    version: String,
    /// When a list, an event or the orderly end of a watch last showed that changes arrive.
    heard: Instant,
}

impl Watch<'_> {
    /// Watches again and again, until only a new list can help.
    async fn resume(&mut self, backoff: &mut Backoff, handle: &mut Handler<'_>) -> Error {
        let mut seconds = fastrand::u32(WATCH_SECONDS);
        loop {
            let began = Instant::now();
            let outcome = self.watch(seconds, handle).await;
            if began.elapsed() > SHORTEST_GOOD_WATCH {
                backoff.reset();
            }
            seconds = TRIAL_SECONDS;
            match outcome {
                Ok(true) => seconds = fastrand::u32(WATCH_SECONDS),
                Ok(false) => {
                    let pause = backoff.pause();
                    if self.heard.elapsed() + pause > TRUST {
                        handle(WatchEvent::Failed(&self.client.timed_out()));
                    }
                    sleep(pause).await;
                }
                // Only a list tells whether the kind is gone.
                Err(error) if error.is_not_found() => return Error::CutShort(self.kind.path()),
                // 410 says that the version is too old, and 504 that it is too new.
                Err(error) if !error.is_transient() || matches!(error.code(), Some(410 | 504)) => {
                    return error;
                }
                Err(error) => {
                    handle(WatchEvent::Failed(&error));
                    sleep(backoff.after(&error)).await;
                }
            }
        }
    }

    /// Returns whether the watch lasted and then ended in order.
    async fn watch(&mut self, seconds: u32, handle: &mut Handler<'_>) -> Result<bool, Error> {
        let (client, began) = (self.client, Instant::now());
        let mut params = WatchParams::default().timeout(seconds);
        params.field_selector = default_fields(self.kind);
        let request = Request::new(self.kind.path()).watch(&params, &self.version);
        let request = request.map_err(kube::Error::BuildRequest)?;
        let mut is_trusted = self.heard.elapsed() <= TRUST;
        let patience = Duration::from_secs(seconds.into()) + SLACK;
        let kube = client.kube();
        let answer = timeout(patience, kube.request_stream(request)).await;
        let mut answer = std::pin::pin!(answer.map_err(|_| client.timed_out())??);
        if is_trusted {
            handle(WatchEvent::Watching);
        }
        let mut text = Vec::new();
        loop {
            text.clear();
            let left = patience.saturating_sub(began.max(self.heard).elapsed());
            let read = timeout(left, answer.read_until(b'\n', &mut text)).await;
            let read = read.map_err(|_| client.timed_out())?;
            read.map_err(kube::Error::ReadEvents)?;
            // A line that was cut off comes again with the next watch.
            let has_ended = !text.ends_with(b"\n");
            if !has_ended {
                self.hand_over(&text, handle)?;
            } else if !text.is_empty() || began.elapsed() <= SHORTEST_GOOD_WATCH {
                return Ok(false);
            }
            self.heard = Instant::now();
            if !std::mem::replace(&mut is_trusted, true) {
                handle(WatchEvent::Watching);
            }
            if has_ended {
                return Ok(true);
            }
        }
    }

    fn hand_over(&mut self, text: &[u8], handle: &mut Handler<'_>) -> Result<(), Error> {
        let line: Line<'_> = serde_json::from_slice(text).map_err(kube::Error::SerdeError)?;
        match line.r#type {
            LineType::Added | LineType::Modified => handle(WatchEvent::Applied(line.object)),
            LineType::Deleted => handle(WatchEvent::Deleted(line.object)),
            LineType::Bookmark => {}
            LineType::Error => {
                let status: Status =
                    serde_json::from_str(line.object.get()).map_err(kube::Error::SerdeError)?;
                return Err(kube::Error::Api(status.boxed()).into());
            }
        }
        let identity = Identity::of(line.object).map_err(kube::Error::SerdeError)?;
        self.version = identity.resource_version;
        Ok(())
    }
}
