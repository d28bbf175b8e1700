//! From the watches to the cache and the queue.

use std::convert::Infallible;

use hostcap_compute::platform::ObjectKind;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Controller;
use super::queue::Watch;
use crate::cache::{CacheContents, CompactClass, ListTimes};
use crate::client::Error;
use crate::crd;
use crate::read::{self, Change, Store};
use crate::runtime::metrics::count_error;
use crate::runtime::{ErrorLog, Gate};

/// Keeps the cache current, and opens `complete` once it has been filled.
pub(crate) async fn keep_cache(controller: &Controller, complete: &Gate) -> Infallible {
    if !controller.settings.keeps_classes {
        return nodes(controller, complete).await;
    }
    let classes_listed = Notify::new();
    let nodes = async {
        // In this order, the first list of nodes is new enough to freeze any listed class.
        classes_listed.notified().await;
        nodes(controller, complete).await
    };
    tokio::select! {
        never = classes(controller, &classes_listed) => never,
        never = nodes => never,
    }
}

/// Writes pause from a failure until the watch is back.
struct WatchHealth<'a> {
    controller: &'a Controller,
    watch: Watch,
    errors: ErrorLog,
}

impl WatchHealth<'_> {
    fn failed(&mut self, error: &Error) {
        self.set_current(false);
        match error.code() {
            // An expired watch is routine.
            Some(410) => return,
            Some(404) if self.watch == Watch::Classes => {
                self.errors.report(Error::MissingCrd(crd::NAME.to_owned()));
            }
            _ => self.errors.report(error),
        }
        count_error(&self.controller.metrics.errors, error);
    }

    fn set_current(&self, is_current: bool) {
        self.controller.queue.set_current(self.watch, is_current);
        if self.watch == Watch::Nodes {
            self.controller.cache.set_nodes_current(is_current);
        }
    }

    fn watching(&mut self) {
        self.set_current(true);
        self.errors.recovered();
    }
}

async fn nodes(controller: &Controller, complete: &Gate) -> Infallible {
    let Controller { cache, queue, .. } = controller;
    let mut health = WatchHealth {
        controller,
        watch: Watch::Nodes,
        errors: ErrorLog::new("cannot follow the Nodes"),
    };
    let mut began = Instant::now();
    let announce = |view: &CacheContents| {
        let (nodes, stale) = (view.nodes.len(), view.nodes.stale_count());
        controller.metrics.set_nodes(nodes, stale);
        cache.announce_node_change();
    };
    let react = |change: Change<'_, _>| match change {
        Change::Listing => {
            began = Instant::now();
            cache.set_nodes_current(false);
            cache.write().is_listing_nodes = true;
        }
        Change::Listed => {
            let (mut view, ended) = (cache.write(), Instant::now());
            view.nodes
                .replace(controller.nodes.objects().readable.into_values());
            view.is_listing_nodes = false;
            if view.node_list.replace(ListTimes { began, ended }).is_none() {
                let (nodes, classes) = (view.nodes.len(), view.classes.len());
                tracing::info!(nodes, classes, "the caches are complete");
            }
            queue.add(view.names());
            health.set_current(true);
            announce(&view);
            complete.open();
        }
        Change::Object { key, new, .. } => {
            let mut view = cache.write();
            let change = match new {
                Some(node) => view.nodes.apply(node),
                None => view.nodes.remove(&key),
            };
            if let Some(change) = change {
                queue.add_for_node(view.affected_by(&change));
                announce(&view);
            }
        }
        Change::Failed(error) => health.failed(error),
        Change::Watching => health.watching(),
    };
    controller.nodes.keep(&controller.client, react).await
}

async fn classes(controller: &Controller, listed: &Notify) -> Infallible {
    let queue = &controller.queue;
    let mut health = WatchHealth {
        controller,
        watch: Watch::Classes,
        errors: ErrorLog::new("cannot follow the classes"),
    };
    let store = Store::new(ObjectKind::Class, |_, json, interner| {
        Ok(CompactClass::new(read::decode(json)?, interner))
    });
    let react = |change: Change<'_, _>| match change {
        Change::Listing => {}
        Change::Listed => {
            let all = store.objects().readable;
            change_classes(controller, |view| {
                queue.add(view.names().chain(all.keys().map(|name| &**name)));
                view.classes.retain(|name, _| all.contains_key(&**name));
                all.into_values().for_each(|class| view.put_class(class));
            });
            health.set_current(true);
            listed.notify_one();
        }
        Change::Object { key, new, .. } => change_classes(controller, |view| {
            queue.add([&*key]);
            match new {
                Some(class) => view.put_class(class),
                None => drop(view.classes.remove(&*key)),
            }
        }),
        Change::Failed(error) => health.failed(error),
        Change::Watching => health.watching(),
    };
    store.keep(&controller.client, react).await
}

fn change_classes(controller: &Controller, change: impl FnOnce(&mut CacheContents)) {
    let mut view = controller.cache.write();
    let defaults: Vec<_> = view.defaults().map(str::to_owned).collect();
    let ready = view.ready_versions();
    change(&mut view);
    if view.ready_versions() != ready {
        controller.cache.announce_class_change();
    }
    if !view.defaults().eq(&defaults) {
        controller.queue.add(view.defaults());
    }
    let any = view.terminating().next().is_some();
    controller
        .has_terminating_class
        .send_if_modified(|was| std::mem::replace(was, any) != any);
}
