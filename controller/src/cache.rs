//! This replica's view of the cluster.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use hostcap_compute::class::VirtualMachineClass;
use hostcap_compute::class::status::{Membership, NodeChange, NodeIndex};
use hostcap_compute::platform::kubevirt::default_class;
use tokio::sync::watch;
use tokio::time::Instant;

/// Every class and every node. It never shows part of a list. Clones share it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Cache {
    contents: Arc<RwLock<CacheContents>>,
    /// Signalled by each change to the Nodes. It holds whether their watch works.
    node_changes: watch::Sender<bool>,
}

type NodeNames = Arc<Vec<Arc<str>>>;

#[derive(Debug, Default)]
pub(crate) struct CacheContents {
    pub(crate) nodes: NodeIndex,
    pub(crate) classes: BTreeMap<String, CachedClass>,
    /// Each distinct `availableNodes` once, since most classes list the same nodes.
    available_nodes: HashSet<NodeNames>,
    /// The last complete list of the nodes, which are listed after the classes.
    pub(crate) node_list: Option<ListTimes>,
    pub(crate) is_listing_nodes: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ListTimes {
    pub(crate) began: Instant,
    pub(crate) ended: Instant,
}

#[derive(Debug)]
pub(crate) struct CachedClass {
    /// Without its status's `availableNodes`.
    class: Arc<VirtualMachineClass>,
    available_nodes: NodeNames,
    membership: Membership,
    /// When its spec and annotations were first seen as they are.
    pub(crate) edited: Instant,
}

impl CachedClass {
    pub(crate) fn name(&self) -> &str {
        self.class.name()
    }

    fn whole(&self) -> VirtualMachineClass {
        let mut class = VirtualMachineClass::clone(&self.class);
        if let Some(status) = &mut class.status {
            status.available_nodes = self.available_nodes.to_vec();
        }
        class
    }
}

impl Cache {
    /// Whether the first lists have arrived. Until then, absence from the cache means nothing.
    pub(crate) fn is_complete(&self) -> bool {
        self.read().node_list.is_some()
    }

    pub(crate) fn class(&self, name: &str) -> Option<VirtualMachineClass> {
        self.read().classes.get(name).map(CachedClass::whole)
    }

    /// `None` unless exactly one class is the default.
    pub(crate) fn default_class_name(&self) -> Option<String> {
        let view = self.read();
        let class = default_class(view.classes.values().map(|cached| &*cached.class));
        class.ok().map(|class| class.name().to_owned())
    }

    /// Updates wait while `read` runs, so it must not call the cache again.
    pub(crate) fn with_nodes<T>(&self, read: impl FnOnce(&NodeIndex) -> T) -> T {
        read(&self.read().nodes)
    }

    /// Wakes at each change to the Nodes but a heartbeat, and holds whether their watch works.
    pub(crate) fn node_changes(&self) -> watch::Receiver<bool> {
        self.node_changes.subscribe()
    }

    pub(crate) fn announce_node_change(&self) {
        self.node_changes.send_modify(|_| {});
    }

    pub(crate) fn set_nodes_current(&self, is_current: bool) {
        let replace = |was: &mut bool| std::mem::replace(was, is_current) != is_current;
        self.node_changes.send_if_modified(replace);
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, CacheContents> {
        self.contents.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn write(&self) -> RwLockWriteGuard<'_, CacheContents> {
        self.contents
            .write()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

impl CacheContents {
    /// Makes `class` ready to be stored, sharing what it can with what is stored already.
    pub(crate) fn prepare(&mut self, mut class: VirtualMachineClass) -> CachedClass {
        let membership = Membership::of(&class);
        let listed = class
            .status
            .as_mut()
            .map(|s| std::mem::take(&mut s.available_nodes));
        let available_nodes = self.share(listed.unwrap_or_default());
        let unedited = self.classes.get(class.name()).filter(|old| {
            let (old, new) = (&old.class.metadata, &class.metadata);
            old.uid == new.uid
                && old.generation == new.generation
                && old.annotations == new.annotations
        });
        CachedClass {
            membership,
            available_nodes,
            edited: unedited.map_or_else(Instant::now, |old| old.edited),
            class: unedited
                .filter(|old| *old.class == class)
                .map_or_else(|| Arc::new(class), |old| old.class.clone()),
        }
    }

    fn share(&mut self, mut names: Vec<Arc<str>>) -> NodeNames {
        if let Some(known) = self.available_nodes.get(&names) {
            return known.clone();
        }
        self.available_nodes
            .retain(|known| Arc::strong_count(known) > 1);
        self.nodes.share_names(&mut names);
        let names = Arc::new(names);
        self.available_nodes.insert(names.clone());
        names
    }

    pub(crate) fn affected_by<'a>(
        &'a self,
        change: &'a NodeChange,
    ) -> impl Iterator<Item = &'a str> {
        let classes = self.classes.values();
        classes
            .filter(|c| !c.class.is_terminating() && c.membership.is_affected_by(change))
            .map(|cached| cached.class.name())
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.classes.keys().map(String::as_str)
    }

    /// The names of the classes that are marked as the default, sorted.
    pub(crate) fn defaults(&self) -> impl Iterator<Item = &str> {
        let classes = self.classes.values().map(|cached| &cached.class);
        classes.filter(|c| c.is_default()).map(|c| c.name())
    }

    pub(crate) fn terminating(&self) -> impl Iterator<Item = &str> {
        let classes = self.classes.values().map(|cached| &cached.class);
        classes.filter(|c| c.is_terminating()).map(|c| c.name())
    }
}

/// What the watches would do, for unit tests.
#[cfg(test)]
impl Cache {
    pub(crate) fn put_class(&self, class: serde_json::Value) {
        let mut contents = self.write();
        let cached = contents.prepare(serde_json::from_value(class).unwrap());
        let name = cached.class.name().to_owned();
        contents.classes.insert(name, cached);
    }

    pub(crate) fn put_nodes(&self, nodes: impl IntoIterator<Item = serde_json::Value>) {
        let decode = serde_json::from_value::<hostcap_compute::node::Node>;
        let (mut contents, now) = (self.write(), Instant::now());
        contents.nodes = nodes.into_iter().map(|n| decode(n).unwrap()).collect();
        contents.node_list = Some(ListTimes {
            began: now,
            ended: now,
        });
    }

    pub(crate) fn age_node_list(&self, age: std::time::Duration) {
        self.write().node_list.as_mut().unwrap().ended -= age;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn listing(name: &str, nodes: &[&str]) -> Value {
        json!({
            "apiVersion": "virtualization.deckhouse.io/v1alpha3",
            "kind": "VirtualMachineClass",
            "metadata": {"name": name},
            "spec": {"cpu": {"type": "Host"}},
            "status": {"phase": "Ready", "availableNodes": nodes},
        })
    }

    #[test]
    fn classes_that_share_their_nodes_come_back_whole_and_change_apart() {
        let cache = Cache::default();
        let whole = |class| serde_json::from_value::<VirtualMachineClass>(class).ok();
        cache.put_class(listing("a", &["n1", "n2"]));
        cache.put_class(listing("b", &["n1", "n2"]));
        assert_eq!(cache.read().available_nodes.len(), 1);

        cache.put_class(listing("a", &["n2"]));
        assert_eq!(cache.class("a"), whole(listing("a", &["n2"])));
        assert_eq!(cache.class("b"), whole(listing("b", &["n1", "n2"])));
        let status = cache.class("b").unwrap().status.unwrap();
        assert_eq!(status.available_nodes.len(), 2);
    }

    #[test]
    fn lists_that_no_class_has_any_more_are_dropped() {
        let cache = Cache::default();
        for number in 0..10 {
            cache.put_class(listing("a", &[&format!("n{number}")]));
        }
        assert_eq!(cache.read().available_nodes.len(), 2);
    }
}
