//! The objects of one kind, kept current by a list and a watch, in the form that their user needs.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use hostcap_compute::k8s::Interner;
use hostcap_compute::platform::ObjectKind;
use hostcap_compute::text::fault::Fault;
use serde_json::value::RawValue;
use tokio::sync::Notify;

use super::follow::{WatchEvent, follow};
use super::{Identity, unreadable};
use crate::client::{Client, Error};
use crate::runtime::lock;

/// What is known of a kind. Absent, denied and unknown are different facts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Access {
    /// The first list is on its way, or the watch is broken.
    #[default]
    Interrupted,
    Current,
    /// The kind's CRD is not installed, so there are no such objects.
    Absent,
    /// The controller may not list or watch the kind.
    Denied,
}

/// The objects by `NAME` or `NAMESPACE/NAME`. It never holds part of a list.
#[derive(Debug)]
pub(crate) struct Objects<T> {
    pub(crate) readable: BTreeMap<Arc<str>, Arc<T>>,
    pub(crate) unreadable: BTreeSet<Arc<str>>,
}

/// What has happened to a store.
pub(crate) enum Change<'a, T> {
    /// A list is on its way, and no watch runs meanwhile.
    Listing,
    /// A whole list has replaced the objects.
    Listed,
    /// One object differs. `None` stands for one that is absent or cannot be decoded.
    Object {
        key: Arc<str>,
        old: Option<Arc<T>>,
        new: Option<Arc<T>>,
    },
    /// Changes may go unseen until `Listed` or `Watching`.
    Failed(&'a Error),
    /// Changes are seen again.
    Watching,
}

/// Keeps only what matters of an object, so that a heartbeat is no change.
pub(crate) type Decoder<T> = fn(ObjectKind, &RawValue, &mut Interner) -> Result<T, Fault>;

pub(crate) struct Store<T> {
    pub(crate) kind: ObjectKind,
    decode: Decoder<T>,
    state: Mutex<State<T>>,
    /// `notify_waiters` asks for a new list, unless one is on its way.
    pub(crate) relist: Notify,
}

struct State<T> {
    access: Access,
    objects: Objects<T>,
    /// The list that is arriving.
    staged: Objects<T>,
    interner: Interner,
}

impl<T> Default for Objects<T> {
    fn default() -> Self {
        Self {
            readable: BTreeMap::new(),
            unreadable: BTreeSet::new(),
        }
    }
}

impl<T> Objects<T> {
    /// Stores an object, or `None` for an unreadable one.
    fn insert(&mut self, key: Arc<str>, object: Option<Arc<T>>) {
        match object {
            Some(object) => drop(self.readable.insert(key, object)),
            None => drop(self.unreadable.insert(key)),
        }
    }

    /// Takes an object out, and returns it in the form in which it was inserted.
    fn remove(&mut self, key: &str) -> Option<Option<Arc<T>>> {
        let unreadable = self.unreadable.remove(key).then_some(None);
        self.readable.remove(key).map(Some).or(unreadable)
    }
}

impl<T: PartialEq + Send + Sync> Store<T> {
    pub(crate) fn new(kind: ObjectKind, decode: Decoder<T>) -> Self {
        let state = State {
            access: Access::default(),
            objects: Objects::default(),
            staged: Objects::default(),
            interner: Interner::default(),
        };
        Self {
            kind,
            decode,
            state: Mutex::new(state),
            relist: Notify::new(),
        }
    }

    pub(crate) fn access(&self) -> Access {
        lock(&self.state).access
    }

    /// A copy that shares the objects.
    pub(crate) fn objects(&self) -> Objects<T> {
        let objects = &lock(&self.state).objects;
        Objects {
            readable: objects.readable.clone(),
            unreadable: objects.unreadable.clone(),
        }
    }

    /// Follows the kind for ever.
    pub(crate) async fn keep(
        &self,
        client: &Client,
        mut react: impl FnMut(Change<'_, T>) + Send,
    ) -> Infallible {
        let mut handle = |event: WatchEvent<'_>| self.apply(event).into_iter().for_each(&mut react);
        follow(client, self.kind, &self.relist, &mut handle).await
    }

    /// Returns `None` where there is nothing to tell.
    pub(crate) fn apply<'e>(&self, event: WatchEvent<'e>) -> Option<Change<'e, T>> {
        let state = &mut *lock(&self.state);
        match event {
            WatchEvent::ListBegun => {
                state.staged = Objects::default();
                Some(Change::Listing)
            }
            WatchEvent::Listed(json) => {
                let (key, object) = self.decode(json, state);
                state.staged.insert(key, object);
                None
            }
            // The access stays until the watch runs: RBAC may allow one and not the other.
            WatchEvent::ListDone => {
                state.objects = std::mem::take(&mut state.staged);
                Some(Change::Listed)
            }
            WatchEvent::Applied(json) => {
                let (key, new) = self.decode(json, state);
                let old = state.objects.remove(&key);
                state.objects.insert(key.clone(), new.clone());
                let has_changed = old.as_ref() != Some(&new);
                let old = old.flatten();
                has_changed.then_some(Change::Object { key, old, new })
            }
            WatchEvent::Deleted(json) => {
                let (key, new) = (key(json), None);
                let old = state.objects.remove(&key)?;
                Some(Change::Object { key, old, new })
            }
            WatchEvent::Watching => {
                state.access = Access::Current;
                Some(Change::Watching)
            }
            WatchEvent::Failed(error) => {
                state.access = match error {
                    Error::Forbidden(_) => Access::Denied,
                    _ if error.is_not_found() => Access::Absent,
                    _ => Access::Interrupted,
                };
                if state.access != Access::Interrupted {
                    state.objects = Objects::default();
                }
                Some(Change::Failed(error))
            }
        }
    }

    /// An unchanged object is shared with its old copy, so a second list costs little memory.
    fn decode(&self, json: &RawValue, state: &mut State<T>) -> (Arc<str>, Option<Arc<T>>) {
        let key = key(json);
        let decoded = (self.decode)(self.kind, json, &mut state.interner);
        match (decoded, state.objects.readable.get_key_value(&key)) {
            (Ok(new), Some((key, old))) if **old == new => (key.clone(), Some(old.clone())),
            (Ok(new), _) => (key, Some(Arc::new(new))),
            (Err(cause), _) => {
                if !state.objects.unreadable.contains(&key) {
                    tracing::warn!("{}; it is left out", unreadable(self.kind, json, &cause));
                }
                (key, None)
            }
        }
    }
}

fn key(json: &RawValue) -> Arc<str> {
    Identity::of(json).unwrap_or_default().key().into()
}
