//! One term of leadership: takes classes off the agenda, a few at a time.

use std::collections::{BTreeSet, HashMap};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::Instant;

use super::Controller;
use super::reconcile::{Progress, Reconciler};
use crate::client::Client;
use crate::process::Shutdown;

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
    controller.agenda.add(controller.cache.read().names());
    loop {
        tokio::select! {
            biased;
            () = shutdown.requested() => break,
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
            name = controller.agenda.next(&busy), if busy.len() < AT_ONCE => {
                busy.insert(name.clone());
                reported.classes.insert(name.clone());
                let progress = idle.remove(&name);
                running.push(reconcile(name, progress));
            }
        }
    }
    while running.next().await.is_some() {}
}
