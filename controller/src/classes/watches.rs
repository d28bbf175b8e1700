//! From the watches to the cache and the queue.

use std::collections::BTreeMap;
use std::convert::Infallible;

use hostcap_compute::class::VirtualMachineClass;
use hostcap_compute::class::status::{NodeChange, NodeIndex};
use serde_json::value::RawValue;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Controller;
use super::queue::Watch;
use crate::cache::{CachedClass, ListTimes};
use crate::client::Error;
use crate::crd;
use crate::read::{self, Identity, Kind, WatchEvent, follow};
use crate::runtime::{ErrorLog, Gate};

pub(super) async fn run(controller: &Controller, complete: &Gate) -> Infallible {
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
        self.controller.metrics.reconcile_failed(error);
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
    let decode = |object: &RawValue| or_warn(&Kind::NODES, object, read::node::decode);
    let mut began = Instant::now();
    let handle = |event: WatchEvent<'_>| match event {
        WatchEvent::ListBegun => {
            began = Instant::now();
            // No watch runs during a list.
            cache.set_nodes_current(false);
            let mut view = cache.write();
            view.is_listing_nodes = true;
            view.nodes.begin_list();
        }
        WatchEvent::Listed(object) => {
            if let Some(node) = decode(object) {
                cache.write().nodes.stage(node);
            }
        }
        WatchEvent::ListDone => {
            let (mut view, ended) = (cache.write(), Instant::now());
            view.nodes.finish_list();
            view.is_listing_nodes = false;
            if view.node_list.replace(ListTimes { began, ended }).is_none() {
                let (nodes, classes) = (view.nodes.len(), view.classes.len());
                tracing::info!(nodes, classes, "the caches are complete");
            }
            controller
                .metrics
                .set_nodes(view.nodes.len(), view.nodes.stale_count());
            queue.add(view.names());
            health.set_current(true);
            cache.announce_node_change();
            complete.open();
        }
        WatchEvent::Applied(object) => match decode(object) {
            Some(node) => change_nodes(controller, |index| index.apply(node)),
            None => change_nodes(controller, |index| index.remove(&key(object))),
        },
        WatchEvent::Deleted(object) => change_nodes(controller, |index| index.remove(&key(object))),
        WatchEvent::Failed(error) => health.failed(error),
        WatchEvent::Watching => health.watching(),
    };
    follow(
        &controller.client,
        &Kind::NODES,
        "",
        &controller.relist_nodes,
        handle,
    )
    .await
}

fn change_nodes(
    controller: &Controller,
    change: impl FnOnce(&mut NodeIndex) -> Option<NodeChange>,
) {
    let mut view = controller.cache.write();
    if let Some(change) = change(&mut view.nodes) {
        controller.queue.add_for_node(view.affected_by(&change));
        controller.cache.announce_node_change();
        controller
            .metrics
            .set_nodes(view.nodes.len(), view.nodes.stale_count());
    }
}

async fn classes(controller: &Controller, listed: &Notify) -> Infallible {
    let Controller { cache, queue, .. } = controller;
    let mut health = WatchHealth {
        controller,
        watch: Watch::Classes,
        errors: ErrorLog::new("cannot follow the classes"),
    };
    let prepare = |object: &RawValue| {
        let class: VirtualMachineClass = or_warn(&Kind::CLASSES, object, read::decode)?;
        Some(cache.write().prepare(class))
    };
    let mut staged = BTreeMap::new();
    let handle = |event: WatchEvent<'_>| match event {
        WatchEvent::ListBegun => staged.clear(),
        WatchEvent::Listed(object) => {
            staged.extend(prepare(object).map(|new| (new.name().to_owned(), new)));
        }
        WatchEvent::ListDone => {
            change_classes(controller, |classes| {
                queue.add(classes.keys().chain(staged.keys()).map(String::as_str));
                *classes = std::mem::take(&mut staged);
            });
            health.set_current(true);
            listed.notify_one();
        }
        WatchEvent::Applied(object) => set_class(controller, key(object), prepare(object)),
        WatchEvent::Deleted(object) => set_class(controller, key(object), None),
        WatchEvent::Failed(error) => health.failed(error),
        WatchEvent::Watching => health.watching(),
    };
    follow(
        &controller.client,
        &Kind::CLASSES,
        "",
        &Notify::new(),
        handle,
    )
    .await
}

fn set_class(controller: &Controller, name: String, class: Option<CachedClass>) {
    change_classes(controller, |classes| {
        controller.queue.add([name.as_str()]);
        match class {
            Some(class) => classes.insert(name, class),
            None => classes.remove(&name),
        };
    });
}

fn change_classes(
    controller: &Controller,
    change: impl FnOnce(&mut BTreeMap<String, CachedClass>),
) {
    let mut view = controller.cache.write();
    let defaults: Vec<_> = view.defaults().map(str::to_owned).collect();
    change(&mut view.classes);
    if !view.defaults().eq(&defaults) {
        controller.queue.add(view.defaults());
    }
    let any = view.terminating().next().is_some();
    controller
        .has_terminating_class
        .send_if_modified(|was| std::mem::replace(was, any) != any);
}

/// An unreadable object counts as absent, and disturbs no other.
fn or_warn<T>(
    kind: &Kind,
    object: &RawValue,
    decode: impl FnOnce(&RawValue) -> serde_json::Result<T>,
) -> Option<T> {
    let warn = |cause| tracing::warn!("{}; it is ignored", kind.unreadable(object, &cause));
    decode(object).map_err(warn).ok()
}

fn key(object: &RawValue) -> String {
    Identity::of(object).unwrap_or_default().key()
}
