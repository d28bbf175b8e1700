//! Everything that the VM watch follows, and a copy of it for one pass.

use std::convert::Infallible;
use std::sync::Arc;

use hostcap_compute::k8s::{Namespace, Pod};
use hostcap_compute::node::Node;
use hostcap_compute::platform::kubevirt::{
    ClusterContext, ContextKind, ContextObject, KubeVirt, NetworkAttachment, ObjectInterner,
    PackedInstance, PersistentVolume, VolumeClaim,
};
use tokio::sync::watch;

use super::metrics::VmMetrics;
use super::store::{Access, Objects, Slim, Store};
use crate::cache::Cache;
use crate::client::Client;
use crate::read::Kind;

/// Only these pods take room on a node.
const PLACED_PODS: &str = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";

pub(super) struct Stores {
    /// KubeVirt's, then Deckhouse's.
    pub(super) instances: [Store<PackedInstance>; 2],
    pub(super) configs: [Store<Box<KubeVirt>>; 2],
    pub(super) pods: Store<Pod>,
    pub(super) namespaces: Store<Namespace>,
    pub(super) claims: Store<VolumeClaim>,
    pub(super) volumes: Store<PersistentVolume>,
    pub(super) networks: Store<NetworkAttachment>,
    /// Signalled by a change to anything but a pod.
    pub(super) changed: watch::Sender<()>,
    pub(super) pods_changed: watch::Sender<()>,
}

/// The cluster at one moment. It shares its objects with the stores.
#[derive(Default)]
pub(super) struct Snapshot {
    pub(super) nodes: Vec<Arc<Node>>,
    pub(super) instances: Vec<(Kind, Objects<PackedInstance>)>,
    pub(super) pods: Objects<Pod>,
    pub(super) namespaces: Objects<Namespace>,
    pub(super) context: ClusterContext,
}

impl Slim for PackedInstance {
    fn intern(&mut self, interner: &mut ObjectInterner) {
        interner.intern_instance(self);
    }
}

impl Slim for Pod {
    fn intern(&mut self, interner: &mut ObjectInterner) {
        interner.intern_pod(self);
    }
}

impl Slim for Box<KubeVirt> {}
impl Slim for Namespace {}
impl Slim for VolumeClaim {}
impl Slim for PersistentVolume {}
impl Slim for NetworkAttachment {}

impl Stores {
    pub(super) fn new() -> Self {
        Self {
            instances: [Kind::KUBEVIRT_VMIS, Kind::DECKHOUSE_VMIS].map(|kind| Store::new(kind, "")),
            configs: [Kind::KUBEVIRTS, Kind::DECKHOUSE_KUBEVIRTS].map(|kind| Store::new(kind, "")),
            pods: Store::new(Kind::PODS, PLACED_PODS),
            namespaces: Store::new(Kind::NAMESPACES, ""),
            claims: Store::new(Kind::CLAIMS, ""),
            volumes: Store::new(Kind::VOLUMES, ""),
            networks: Store::new(Kind::NETWORKS, ""),
            changed: watch::Sender::new(()),
            pods_changed: watch::Sender::new(()),
        }
    }

    /// Follows the instances, and all the rest once the cluster serves instances at all.
    pub(super) async fn keep(&self, client: &Client, metrics: &VmMetrics) -> Infallible {
        let changed = &self.changed;
        let others = async {
            // This cannot fail: `self` holds the sender.
            drop(
                changed
                    .subscribe()
                    .wait_for(|()| self.has_instances())
                    .await,
            );
            tokio::select! {
                never = self.configs[0].keep(client, metrics, changed) => never,
                never = self.configs[1].keep(client, metrics, changed) => never,
                never = self.pods.keep(client, metrics, &self.pods_changed) => never,
                never = self.namespaces.keep(client, metrics, changed) => never,
                never = self.claims.keep(client, metrics, changed) => never,
                never = self.volumes.keep(client, metrics, changed) => never,
                never = self.networks.keep(client, metrics, changed) => never,
            }
        };
        tokio::select! {
            never = self.instances[0].keep(client, metrics, changed) => never,
            never = self.instances[1].keep(client, metrics, changed) => never,
            never = others => never,
        }
    }

    fn has_instances(&self) -> bool {
        self.instances
            .iter()
            .any(|store| store.access() == Access::Current)
    }

    /// Whether the controller may read no kind of instance that the cluster might have. RBAC
    /// answers before discovery does, so a denial of one kind beside a readable other is no sign
    /// of hidden VMs.
    pub(super) fn are_instances_denied(&self) -> bool {
        let access = self.instances.each_ref().map(Store::access);
        access.contains(&Access::Denied) && !access.contains(&Access::Current)
    }

    /// `None` while a watch is down, or if the VMs cannot be seen.
    pub(super) fn snapshot(&self, cache: &Cache) -> Option<Snapshot> {
        let is_interrupted = |store: &Store<_>| store.access() == Access::Interrupted;
        if self.are_instances_denied() || self.instances.iter().any(is_interrupted) {
            return None;
        }
        let mut snapshot = Snapshot::default();
        if self.has_instances() {
            (snapshot.pods, snapshot.namespaces) =
                (self.pods.snapshot()?, self.namespaces.snapshot()?);
            let context = &mut snapshot.context;
            for (instances, config) in self.instances.iter().zip(&self.configs) {
                if instances.access() == Access::Current {
                    snapshot
                        .instances
                        .push((instances.kind, instances.snapshot()?));
                    add(context, config, ContextKind::Config, ContextObject::Config)?;
                }
            }
            add(
                context,
                &self.claims,
                ContextKind::Claim,
                ContextObject::Claim,
            )?;
            add(
                context,
                &self.volumes,
                ContextKind::Volume,
                ContextObject::Volume,
            )?;
            add(
                context,
                &self.networks,
                ContextKind::Network,
                ContextObject::Network,
            )?;
        }
        snapshot.nodes = cache.with_nodes(|index| index.nodes().cloned().collect());
        Some(snapshot)
    }
}

/// Puts a store's objects into the context; `None` while its watch is down.
fn add<T: Slim + Clone>(
    context: &mut ClusterContext,
    store: &Store<T>,
    kind: ContextKind,
    wrap: fn(T) -> ContextObject,
) -> Option<()> {
    let objects = store.snapshot()?;
    // A VM that needs an object which is then missing is unknown, not merely unchecked.
    if !objects.is_whole() {
        context.deny(kind);
    }
    for object in objects.readable.into_values() {
        context.add(wrap(Arc::unwrap_or_clone(object)));
    }
    Some(())
}
