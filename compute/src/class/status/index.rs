//! A cluster's nodes, stored compactly and updated one event at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::node_set::NodeSet;
use crate::class::{ClassStatus, VirtualMachineClass};
use crate::cpu::{Arch, HypervisorCaps};
use crate::fleet::{Fleet, runs_virt_handler};
use crate::host::Host;
use crate::k8s::node::{Node, Obstacle};
use crate::k8s::{Interner, Toleration};

/// Its nodes should be [interned](Node::intern), so that like ones are judged once.
#[derive(Debug, Default)]
pub struct NodeIndex {
    entries: BTreeMap<Arc<str>, Entry>,
    virt_handlers: usize,
    stale: usize,
}

/// A node, with the answers that every class asks of it.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) name: Arc<str>,
    pub(super) node: Arc<Node>,
    /// KubeVirt labels no CPU features there.
    pub(super) is_arm64: bool,
    /// For a VM that tolerates nothing.
    obstacle: Option<Obstacle>,
    has_virt_handler: bool,
    takes_part_alone: bool,
}

/// What one event did to the index. Ask [`Membership::is_affected_by`](super::Membership) whether
/// it matters to a class.
#[derive(Debug)]
pub struct NodeChange {
    /// `None` where the node is absent or takes no part.
    pub(super) before: Option<Entry>,
    pub(super) after: Option<Entry>,
    /// The first virt-handler came or the last one left, which changes who takes part.
    pub(super) affects_all: bool,
    pub(super) cpu_changed: bool,
}

impl Entry {
    fn of(node: Arc<Node>) -> Self {
        Self {
            name: (*node.name).into(),
            is_arm64: node.arch() == Arch::Aarch64,
            obstacle: node.obstacle(&[]),
            has_virt_handler: node.has_virt_handler(),
            takes_part_alone: node.takes_part(false),
            node,
        }
    }

    pub(super) fn cpu(&self) -> Option<&HypervisorCaps> {
        self.node.guest().map(Arc::as_ref)
    }

    /// Equal for nodes that share their CPU labels, since those are interned.
    pub(super) fn cpu_address(&self) -> Option<usize> {
        self.node.guest().map(|guest| Arc::as_ptr(guest).addr())
    }

    pub(super) fn obstacle(&self, tolerations: &[Toleration]) -> Option<Obstacle> {
        match self.obstacle {
            Some(Obstacle::Cordoned | Obstacle::Tainted) => self.node.obstacle(tolerations),
            whatever_is_tolerated => whatever_is_tolerated,
        }
    }

    pub(super) fn takes_part(&self, cluster_has_virt_handler: bool) -> bool {
        if cluster_has_virt_handler {
            self.has_virt_handler
        } else {
            self.takes_part_alone
        }
    }
}

impl NodeIndex {
    /// The number of nodes, whether they take part or not.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there is no node.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The node of this name.
    pub fn get(&self, name: &str) -> Option<&Arc<Node>> {
        self.entries.get(name).map(|entry| &entry.node)
    }

    /// Every node, whether it takes part or not, sorted by name.
    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.entries.values().map(|entry| &entry.node)
    }

    /// The nodes that count as virtualization hosts, sorted by name.
    pub fn taking_part(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.entries_taking_part().map(|entry| &entry.node)
    }

    /// Whether any node has KubeVirt's virt-handler.
    pub fn has_virt_handler(&self) -> bool {
        self.virt_handlers > 0
    }

    /// How many nodes have labels that predate their boot.
    pub fn stale_count(&self) -> usize {
        self.stale
    }

    /// Adds or replaces a node. `None` means that nothing that hostcap reads has changed.
    pub fn apply(&mut self, node: Arc<Node>) -> Option<NodeChange> {
        if self.get(&node.name) == Some(&node) {
            return None;
        }
        let after = Entry::of(node);
        let before = self.entries.insert(after.name.clone(), after.clone());
        Some(self.account(before, Some(after)))
    }

    /// Takes a node out. `None` means that it was not there.
    pub fn remove(&mut self, name: &str) -> Option<NodeChange> {
        let before = self.entries.remove(name)?;
        Some(self.account(Some(before), None))
    }

    /// Replaces all nodes.
    pub fn replace(&mut self, nodes: impl IntoIterator<Item = Arc<Node>>) {
        let entries = nodes.into_iter().map(Entry::of);
        self.entries = entries.map(|entry| (entry.name.clone(), entry)).collect();
        let entries = || self.entries.values();
        self.virt_handlers = entries().filter(|entry| entry.has_virt_handler).count();
        self.stale = entries().filter(|e| e.node.has_stale_labels()).count();
    }

    pub(super) fn participants(&self) -> NodeSet<'_> {
        self.entries_taking_part().collect()
    }

    fn entries_taking_part(&self) -> impl Iterator<Item = &Entry> {
        self.entries
            .values()
            .filter(|entry| entry.takes_part(self.has_virt_handler()))
    }

    fn account(&mut self, before: Option<Entry>, after: Option<Entry>) -> NodeChange {
        let had_virt_handler = self.has_virt_handler();
        if let Some(entry) = &before {
            self.virt_handlers -= usize::from(entry.has_virt_handler);
            self.stale -= usize::from(entry.node.has_stale_labels());
        }
        if let Some(entry) = &after {
            self.virt_handlers += usize::from(entry.has_virt_handler);
            self.stale += usize::from(entry.node.has_stale_labels());
        }
        let cpus = [&before, &after].map(|entry| {
            let node = &entry.as_ref()?.node;
            let doubts = (node.unverified, node.has_stale_labels());
            Some((node.guest(), node.machine_types(), node.arch(), doubts))
        });
        NodeChange {
            cpu_changed: cpus[0] != cpus[1],
            affects_all: had_virt_handler != self.has_virt_handler(),
            before: before.filter(|entry| entry.takes_part(had_virt_handler)),
            after: after.filter(|entry| entry.takes_part(had_virt_handler)),
        }
    }
}

impl FromIterator<Node> for NodeIndex {
    fn from_iter<I: IntoIterator<Item = Node>>(nodes: I) -> Self {
        let (mut index, mut interner) = (Self::default(), Interner::default());
        index.replace(nodes.into_iter().map(|mut node| {
            node.intern(&mut interner);
            Arc::new(node)
        }));
        index
    }
}

impl FromIterator<Arc<Node>> for NodeIndex {
    fn from_iter<I: IntoIterator<Item = Arc<Node>>>(nodes: I) -> Self {
        nodes.into_iter().map(Arc::unwrap_or_clone).collect()
    }
}

/// The Nodes that the hosts were read from, or that they would be once the agent labelled them.
impl<'a> FromIterator<&'a Host> for NodeIndex {
    fn from_iter<I: IntoIterator<Item = &'a Host>>(hosts: I) -> Self {
        let hosts: Vec<&Host> = hosts.into_iter().collect();
        let has_virt_handler = runs_virt_handler(hosts.iter().copied());
        // A capture beside KubeVirt's Nodes would otherwise take no part.
        let node_of = |host: &Host| {
            if has_virt_handler && host.node.is_none() {
                Arc::new(Node::joining(host, true))
            } else {
                Node::of_host(host)
            }
        };
        hosts.into_iter().map(node_of).collect()
    }
}

impl Fleet<'_> {
    /// The fleet's Nodes as the controller would index them, with those that take no part.
    pub fn node_index(&self) -> NodeIndex {
        // Without a virt-handler among them, the others would seem to take part.
        let shows_cause = runs_virt_handler(self.hosts()) == self.has_virt_handler();
        let others = self.left_out().iter().copied().filter(|_| shows_cause);
        self.hosts().chain(others).collect()
    }

    /// The status that the controller would write for a class. `now` is an RFC 3339 time.
    pub fn class_status(&self, class: &VirtualMachineClass, now: &str) -> ClassStatus {
        super::status_of(class, &self.node_index(), self.catalog(), now)
    }
}
