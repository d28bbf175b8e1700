//! One term of leadership: takes classes off the queue, a few at a time.

use std::collections::{BTreeSet, HashMap};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::Instant;

use super::Controller;
use super::reconcile::{Progress, Reconciler};
use crate::client::Client;
use crate::events::Recorder;
use crate::runtime::Shutdown;

/// Several classes are reconciled at once, so that a slow one holds up no other.
const CONCURRENT_RECONCILES: usize = 4;

/// The classes that have metrics. Only the leader evaluates classes, so they go when its term ends.
struct Reported<'a> {
    controller: &'a Controller,
    classes: BTreeSet<String>,
}

impl Drop for Reported<'_> {
    fn drop(&mut self) {
        for name in &self.classes {
            self.controller.metrics.remove_class(name);
        }
    }
}

pub(super) async fn run(controller: &Controller, client: &Client, shutdown: &Shutdown) {
    let reconciler = Reconciler {
        controller,
        client,
        leading_since: Instant::now(),
        events: Recorder::new(&controller.settings.instance),
    };
    let reconcile = async |name: String, progress: Option<Progress>| {
        let progress = reconciler.run(&name, progress).await;
        (name, progress)
    };
    let mut reported = Reported {
        controller,
        classes: BTreeSet::new(),
    };
    let mut idle = HashMap::<String, Progress>::new();
    let mut busy = BTreeSet::<String>::new();
    let mut running = FuturesUnordered::new();
    let mut sending = FuturesUnordered::new();
    let mut is_stopping = false;
    controller.queue.add(controller.cache.read().names());
    loop {
        // Statuses go first, since a status that waits is wrong and an Event is only late.
        let events = &reconciler.events;
        let may_send =
            !is_stopping && sending.is_empty() && (busy.is_empty() || events.is_backed_up());
        tokio::select! {
            biased;
            () = shutdown.requested(), if !is_stopping => is_stopping = true,
            Some((name, progress)) = running.next() => {
                busy.remove(&name);
                match progress {
                    Some(progress) => drop(idle.insert(name, progress)),
                    None => {
                        controller.metrics.remove_class(&name);
                        reported.classes.remove(&name);
                    }
                }
            }
            Some(()) = sending.next() => {}
            name = controller.queue.next(&busy), if !is_stopping && busy.len() < CONCURRENT_RECONCILES => {
                busy.insert(name.clone());
                reported.classes.insert(name.clone());
                let progress = idle.remove(&name);
                running.push(reconcile(name, progress));
            }
            event = events.next(), if may_send => sending.push(events.send(client, event)),
            else => return events.flush(client).await,
        }
    }
}
