//! The objects of one kind, kept current by a watch in the slim form that the judge reads.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use hostcap_compute::platform::kubevirt::ObjectInterner;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::{Notify, watch};

use super::metrics::VmMetrics;
use crate::client::{Client, Error};
use crate::read::{self, Identity, Kind, WatchEvent, follow};
use crate::runtime::{ErrorLog, lock};

/// What is known of a kind. Absent, denied and unknown are different facts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Access {
    /// The first list is on its way, or the watch is broken.
    #[default]
    Interrupted,
    Current,
    /// The kind's CRD is not installed, so there are no such objects.
    Absent,
    /// The controller may not list or watch the kind.
    Denied,
}

/// The objects by `NAMESPACE/NAME`. It never holds part of a list.
#[derive(Debug)]
pub(super) struct Objects<T> {
    pub(super) access: Access,
    pub(super) readable: BTreeMap<Arc<str>, Arc<T>>,
    pub(super) unreadable: BTreeSet<Arc<str>>,
}

/// An object of which a store keeps only what the judge reads.
pub(super) trait Slim: DeserializeOwned + PartialEq {
    /// Shares what it has in common with like objects.
    fn intern(&mut self, _: &mut ObjectInterner) {}
}

pub(super) struct Store<T> {
    pub(super) kind: Kind,
    /// A field selector, which may be empty.
    fields: &'static str,
    objects: Mutex<Objects<T>>,
    interner: Mutex<ObjectInterner>,
}

impl<T> Default for Objects<T> {
    fn default() -> Self {
        Self {
            access: Access::default(),
            readable: BTreeMap::new(),
            unreadable: BTreeSet::new(),
        }
    }
}

impl<T> Clone for Objects<T> {
    fn clone(&self) -> Self {
        Self {
            access: self.access.clone(),
            readable: self.readable.clone(),
            unreadable: self.unreadable.clone(),
        }
    }
}

impl<T: PartialEq> Objects<T> {
    /// Stores an object, or `None` for an unreadable one. Returns whether that changed anything.
    fn insert(&mut self, key: Arc<str>, object: Option<Arc<T>>) -> bool {
        if let Some(object) = object {
            self.unreadable.remove(&key);
            self.readable.insert(key, object.clone()) != Some(object)
        } else {
            self.readable.remove(&key);
            self.unreadable.insert(key)
        }
    }

    fn remove(&mut self, key: &str) -> bool {
        self.readable.remove(key).is_some() | self.unreadable.remove(key)
    }
}

impl<T: Slim> Store<T> {
    pub(super) fn new(kind: Kind, fields: &'static str) -> Self {
        Self {
            kind,
            fields,
            objects: Mutex::default(),
            interner: Mutex::default(),
        }
    }

    pub(super) fn access(&self) -> Access {
        lock(&self.objects).access.clone()
    }

    /// A copy that shares the objects.
    pub(super) fn snapshot(&self) -> Objects<T> {
        lock(&self.objects).clone()
    }

    /// Follows the kind, and signals `changed` for anything but a heartbeat.
    pub(super) async fn keep(
        &self,
        client: &Client,
        metrics: &VmMetrics,
        changed: &watch::Sender<()>,
    ) -> Infallible {
        let mut errors = ErrorLog::new("cannot follow what the VM watch needs");
        let mut staged = Objects::default();
        let handle = |event: WatchEvent<'_>| {
            match event {
                // A missing CRD and an expired watch are routine.
                WatchEvent::Failed(error) if !matches!(error.code(), Some(404 | 410)) => {
                    errors.report(format_args!("{}: {error}", self.kind.path));
                    metrics.watch_failed(error);
                }
                WatchEvent::Watching => errors.recovered(),
                _ => {}
            }
            if self.apply(&event, &mut staged) {
                changed.send_replace(());
            }
        };
        follow(client, &self.kind, self.fields, &Notify::new(), handle).await
    }

    /// Returns whether the judge would see a difference.
    pub(super) fn apply(&self, event: &WatchEvent<'_>, staged: &mut Objects<T>) -> bool {
        let objects = &mut *lock(&self.objects);
        let access = match *event {
            WatchEvent::ListBegun => {
                *staged = Objects::default();
                return false;
            }
            WatchEvent::Listed(json) => {
                let (key, object) = self.decode(json, objects);
                staged.insert(key, object);
                return false;
            }
            WatchEvent::Applied(json) => {
                let (key, object) = self.decode(json, objects);
                return objects.insert(key, object);
            }
            WatchEvent::Deleted(json) => return objects.remove(&key(json)),
            // The list counts once its watch runs: RBAC may allow one and not the other.
            WatchEvent::ListDone => {
                let access = objects.access.clone();
                *objects = Objects {
                    access,
                    ..std::mem::take(staged)
                };
                return false;
            }
            WatchEvent::Watching => Access::Current,
            WatchEvent::Failed(Error::Forbidden(_)) => Access::Denied,
            WatchEvent::Failed(error) if error.is_not_found() => Access::Absent,
            WatchEvent::Failed(_) => Access::Interrupted,
        };
        if matches!(access, Access::Absent | Access::Denied) {
            objects.readable.clear();
            objects.unreadable.clear();
        }
        std::mem::replace(&mut objects.access, access.clone()) != access
    }

    /// An unchanged object is shared with its old copy, so a second list costs little memory.
    fn decode(&self, json: &RawValue, old: &Objects<T>) -> (Arc<str>, Option<Arc<T>>) {
        let key = key(json);
        let decoded = read::decode(json).map(|mut object: T| {
            object.intern(&mut lock(&self.interner));
            object
        });
        match (decoded, old.readable.get_key_value(&key)) {
            (Ok(new), Some((key, old))) if **old == new => (key.clone(), Some(old.clone())),
            (Ok(new), _) => (key, Some(Arc::new(new))),
            (Err(cause), _) => {
                if !old.unreadable.contains(&key) {
                    let problem = self.kind.unreadable(json, &cause);
                    tracing::warn!("{problem}; what depends on it counts as unknown");
                }
                (key, None)
            }
        }
    }
}

fn key(json: &RawValue) -> Arc<str> {
    Identity::of(json).unwrap_or_default().key().into()
}
