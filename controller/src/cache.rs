//! This replica's view of the cluster.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use hostcap_compute::class::status::{Membership, NodeChange, NodeIndex};
use hostcap_compute::class::{ClassCapacity, Phase, VirtualMachineClass};
use hostcap_compute::k8s::Interner;
use hostcap_compute::platform::kubevirt::default_class;
use tokio::sync::watch;
use tokio::time::Instant;

/// Every class and every node. It never shows part of a list. Clones share it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Cache {
    contents: Arc<RwLock<CacheContents>>,
    /// Signalled by each change to the Nodes. It holds whether their watch works.
    node_changes: watch::Sender<bool>,
    /// Signalled when a class becomes ready, or a ready one changes its CPU or its spec.
    class_changes: watch::Sender<()>,
    capacities: watch::Sender<Capacities>,
}

/// What the VM watch has found for each class, by its name.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Capacities(
    /// `None` until it has had time to judge the cluster.
    pub(crate) Option<BTreeMap<String, ClassCapacity>>,
);

/// Without a VM watch no class has a capacity.
impl Default for Capacities {
    fn default() -> Self {
        Self(Some(BTreeMap::new()))
    }
}

#[derive(Debug, Default)]
pub(crate) struct CacheContents {
    pub(crate) nodes: NodeIndex,
    pub(crate) classes: BTreeMap<String, CachedClass>,
    /// The last complete list of the nodes, which are listed after the classes. Without one,
    /// absence from the cache means nothing.
    pub(crate) node_list: Option<ListTimes>,
    pub(crate) is_listing_nodes: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ListTimes {
    pub(crate) began: Instant,
    pub(crate) ended: Instant,
}

/// A class that shares its `availableNodes`, since most classes list the same nodes.
#[derive(Debug, PartialEq)]
pub(crate) struct CompactClass {
    /// Without its status's `availableNodes`.
    class: VirtualMachineClass,
    available_nodes: Arc<[Arc<str>]>,
}

#[derive(Debug)]
pub(crate) struct CachedClass {
    compact: Arc<CompactClass>,
    membership: Membership,
    /// When its spec and annotations were first seen as they are.
    pub(crate) edited: Instant,
}

impl CompactClass {
    pub(crate) fn new(mut class: VirtualMachineClass, interner: &mut Interner) -> Self {
        let status = class.status.as_mut();
        let mut names = status.map_or_else(Vec::new, |it| std::mem::take(&mut it.available_nodes));
        names.iter_mut().for_each(|name| interner.share(name));
        let mut available_nodes = names.into();
        interner.share(&mut available_nodes);
        Self {
            class,
            available_nodes,
        }
    }

    fn whole(&self) -> VirtualMachineClass {
        let mut class = self.class.clone();
        if let Some(status) = &mut class.status {
            status.available_nodes = self.available_nodes.to_vec();
        }
        class
    }
}

impl Cache {
    pub(crate) fn class(&self, name: &str) -> Option<VirtualMachineClass> {
        self.read().classes.get(name).map(|it| it.compact.whole())
    }

    pub(crate) fn ready_classes(&self) -> Vec<VirtualMachineClass> {
        self.read().ready_classes().cloned().collect()
    }

    pub(crate) fn class_changes(&self) -> watch::Receiver<()> {
        self.class_changes.subscribe()
    }

    pub(crate) fn announce_class_change(&self) {
        self.class_changes.send_replace(());
    }

    pub(crate) fn capacities(&self) -> watch::Receiver<Capacities> {
        self.capacities.subscribe()
    }

    pub(crate) fn set_capacities(&self, found: Option<BTreeMap<String, ClassCapacity>>) {
        let found = Capacities(found);
        self.capacities
            .send_if_modified(|known| std::mem::replace(known, found.clone()) != found);
    }

    /// `None` unless exactly one class is the default.
    pub(crate) fn default_class_name(&self) -> Option<String> {
        let view = self.read();
        let class = default_class(view.all_classes());
        class.ok().map(|class| class.name().to_owned())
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
    /// Stores a class, in place of any of its name.
    pub(crate) fn put_class(&mut self, compact: Arc<CompactClass>) {
        let name = compact.class.name().to_owned();
        let unedited = self.classes.get(&name).filter(|old| {
            let (old, new) = (&old.compact.class.metadata, &compact.class.metadata);
            old.uid == new.uid
                && old.generation == new.generation
                && old.annotations == new.annotations
        });
        let cached = CachedClass {
            membership: Membership::of(&compact.class),
            edited: unedited.map_or_else(Instant::now, |old| old.edited),
            compact,
        };
        self.classes.insert(name, cached);
    }

    fn all_classes(&self) -> impl Iterator<Item = &VirtualMachineClass> {
        self.classes.values().map(|cached| &cached.compact.class)
    }

    fn ready_classes(&self) -> impl Iterator<Item = &VirtualMachineClass> {
        self.all_classes().filter(|it| {
            it.status
                .as_ref()
                .is_some_and(|it| it.phase == Phase::Ready)
        })
    }

    /// Differs whenever the VM watch would see other classes.
    pub(crate) fn ready_versions(&self) -> Vec<(Option<String>, Instant)> {
        let edited = |class: &VirtualMachineClass| {
            Some((
                class.metadata.uid.clone(),
                self.classes.get(class.name())?.edited,
            ))
        };
        self.ready_classes().filter_map(edited).collect()
    }

    pub(crate) fn affected_by<'a>(
        &'a self,
        change: &'a NodeChange,
    ) -> impl Iterator<Item = &'a str> {
        let classes = self.classes.values();
        classes
            .filter(|c| !c.compact.class.is_terminating() && c.membership.is_affected_by(change))
            .map(|cached| cached.compact.class.name())
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.classes.keys().map(String::as_str)
    }

    /// The names of the classes that are marked as the default, sorted.
    pub(crate) fn defaults(&self) -> impl Iterator<Item = &str> {
        self.all_classes()
            .filter(|c| c.is_default())
            .map(|c| c.name())
    }

    pub(crate) fn terminating(&self) -> impl Iterator<Item = &str> {
        self.all_classes()
            .filter(|c| c.is_terminating())
            .map(|c| c.name())
    }
}

/// What the watches would do, for unit tests.
#[cfg(test)]
impl Cache {
    pub(crate) fn put_class(&self, class: serde_json::Value) {
        let class = serde_json::from_value(class).unwrap();
        let compact = CompactClass::new(class, &mut Interner::default());
        self.write().put_class(compact.into());
    }

    pub(crate) fn put_nodes(&self, nodes: impl IntoIterator<Item = serde_json::Value>) {
        let decode = serde_json::from_value::<hostcap_compute::k8s::node::Node>;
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
    fn classes_that_share_their_nodes_come_back_whole() {
        let mut interner = Interner::default();
        let whole: [VirtualMachineClass; 3] = [
            listing("a", &["n1", "n2"]),
            listing("b", &["n1", "n2"]),
            listing("c", &["n2"]),
        ]
        .map(|class| serde_json::from_value(class).unwrap());
        let [a, b, c] = whole.clone().map(|it| CompactClass::new(it, &mut interner));
        assert!(Arc::ptr_eq(&a.available_nodes, &b.available_nodes));
        assert!(Arc::ptr_eq(&a.available_nodes[1], &c.available_nodes[0]));
        assert_eq!([a, b, c].map(|compact| compact.whole()), whole);
    }
}
