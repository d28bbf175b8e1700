//! One term of leadership: takes classes off the agenda, a few at a time.

use std::collections::{BTreeSet, HashMap};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::Instant;

use super::Controller;
use super::events::{self, Outbox};
use super::reconcile::{Progress, Reconciler};
use crate::client::Client;
use crate::process::{Shutdown, Trouble};

/// Enough that a slow class holds up no other.
const AT_ONCE: usize = 4;

/// Only the leader reports on classes, since only it evaluates them.
struct Reported<'a> {
    controller: &'a Controller,
    classes: BTreeSet<String>,
}

impl Drop for Reported<'_> {
    fn drop(&mut self) {
        (self.classes.iter()).for_each(|name| self.controller.metrics.remove_class(name));
    }
}

pub(super) async fn run(controller: &Controller, client: &Client, shutdown: &Shutdown) {
    let reconciler = Reconciler {
        controller,
        client,
        leading_since: Instant::now(),
        outbox: Outbox::new(&controller.settings.instance),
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
    let mut trouble = Trouble::new("cannot record events");
    let mut is_stopping = false;
    controller.agenda.add(controller.cache.read().names());
    loop {
        if sending.is_empty() {
            let event = reconciler.outbox.take(busy.is_empty());
            sending.extend(event.map(|event| events::send(client, event)));
        }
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
            Some(sent) = sending.next() => match sent {
                Ok(()) => trouble.over(),
                Err(error) => trouble.report(error),
            },
            name = controller.agenda.next(&busy), if !is_stopping && busy.len() < AT_ONCE => {
                busy.insert(name.clone());
                reported.classes.insert(name.clone());
                let progress = idle.remove(&name);
                running.push(reconcile(name, progress));
            }
            else => return,
        }
    }
}
