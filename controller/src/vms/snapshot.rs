//! Everything that the VM watch follows, and a copy of it for one pass.

use std::convert::Infallible;
use std::sync::Arc;

use futures::future::{BoxFuture, select_all};
use hostcap_compute::k8s::{DisruptionBudget, LonghornReplica, Namespace, Pod, ResourceQuota};
use hostcap_compute::node::Node;
use hostcap_compute::platform::ObjectKind;
use hostcap_compute::platform::kubevirt::{
    ClusterContext, ContextObject, KubeVirt, Migration, NetworkAttachment, ObjectInterner,
    PackedInstance, PersistentVolume, Unread, VolumeClaim,
};
use tokio::sync::watch;

use super::metrics::VmMetrics;
use super::store::{Access, Objects, Slim, Store};
use crate::cache::Cache;
use crate::client::Client;
use crate::read::{Kind, LIVE_PODS};

pub(super) struct Stores {
    /// KubeVirt's, then Deckhouse's.
    pub(super) instances: [Store<PackedInstance>; 2],
    pub(super) configs: [Store<Box<KubeVirt>>; 2],
    pub(super) migrations: [Store<Migration>; 2],
    pub(super) pods: Store<Pod>,
    pub(super) quotas: Store<ResourceQuota>,
    pub(super) budgets: Store<DisruptionBudget>,
    pub(super) replicas: Store<LonghornReplica>,
    pub(super) namespaces: Store<Namespace>,
    pub(super) claims: Store<VolumeClaim>,
    pub(super) volumes: Store<PersistentVolume>,
    pub(super) networks: Store<NetworkAttachment>,
    /// Signalled by a change to anything but a pod or a quota, whose usage changes with the pods.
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
impl Slim for Migration {}
impl Slim for ResourceQuota {}
impl Slim for DisruptionBudget {}
impl Slim for LonghornReplica {}
impl Slim for Namespace {}
impl Slim for VolumeClaim {}
impl Slim for PersistentVolume {}
impl Slim for NetworkAttachment {}

/// How well the stores show the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sight {
    Current,
    /// A watch is down, and may be back in a moment.
    Interrupted,
    /// The cluster serves no instances, or some may not be read.
    Blind,
}

impl Stores {
    pub(super) fn new() -> Self {
        Self {
            instances: [Kind::KUBEVIRT_VMIS, Kind::DECKHOUSE_VMIS].map(|kind| Store::new(kind, "")),
            configs: [Kind::KUBEVIRTS, Kind::DECKHOUSE_KUBEVIRTS].map(|kind| Store::new(kind, "")),
            migrations: Kind::MIGRATIONS.map(|kind| Store::new(kind, "")),
            pods: Store::new(Kind::PODS, LIVE_PODS),
            quotas: Store::new(Kind::QUOTAS, ""),
            budgets: Store::new(Kind::BUDGETS, ""),
            replicas: Store::new(Kind::REPLICAS, ""),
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
            let watches: [BoxFuture<'_, Infallible>; 12] = [
                Box::pin(self.configs[0].keep(client, metrics, changed)),
                Box::pin(self.configs[1].keep(client, metrics, changed)),
                Box::pin(self.migrations[0].keep(client, metrics, changed)),
                Box::pin(self.migrations[1].keep(client, metrics, changed)),
                Box::pin(self.pods.keep(client, metrics, &self.pods_changed)),
                Box::pin(self.quotas.keep(client, metrics, &self.pods_changed)),
                Box::pin(self.budgets.keep(client, metrics, changed)),
                Box::pin(self.replicas.keep(client, metrics, changed)),
                Box::pin(self.namespaces.keep(client, metrics, changed)),
                Box::pin(self.claims.keep(client, metrics, changed)),
                Box::pin(self.volumes.keep(client, metrics, changed)),
                Box::pin(self.networks.keep(client, metrics, changed)),
            ];
            select_all(watches).await.0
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

    pub(super) fn sight(&self) -> Sight {
        let instances = self.instances.each_ref().map(Store::access);
        if instances.contains(&Access::Denied) || instances == [Access::Absent, Access::Absent] {
            return Sight::Blind;
        }
        let others = [
            self.pods.access(),
            self.quotas.access(),
            self.budgets.access(),
            self.replicas.access(),
            self.namespaces.access(),
            self.claims.access(),
            self.volumes.access(),
            self.networks.access(),
        ];
        let mut all = (instances.into_iter().chain(others))
            .chain(self.configs.iter().map(Store::access))
            .chain(self.migrations.iter().map(Store::access));
        if all.any(|access| access == Access::Interrupted) {
            Sight::Interrupted
        } else {
            Sight::Current
        }
    }

    /// `None` unless the stores are [current](Sight::Current).
    pub(super) fn snapshot(&self, cache: &Cache) -> Option<Snapshot> {
        use {ContextObject as Object, ObjectKind as Kind};
        if self.sight() != Sight::Current {
            return None;
        }
        let mut snapshot = Snapshot::default();
        let context = &mut snapshot.context;
        snapshot.pods = copy(context, &self.pods, Kind::Pod);
        snapshot.namespaces = copy(context, &self.namespaces, Kind::Namespace);
        for (instances, config) in self.instances.iter().zip(&self.configs) {
            if instances.access() == Access::Current {
                let objects = copy(context, instances, Kind::Instance);
                snapshot.instances.push((instances.kind, objects));
                add(context, config, Kind::Config, Object::Config);
            }
        }
        for migrations in &self.migrations {
            add(context, migrations, Kind::Migration, Object::Migration);
        }
        add(context, &self.quotas, Kind::Quota, Object::Quota);
        add(context, &self.budgets, Kind::Budget, Object::Budget);
        add(context, &self.replicas, Kind::Replica, Object::Replica);
        add(context, &self.claims, Kind::Claim, Object::Claim);
        add(context, &self.volumes, Kind::Volume, Object::Volume);
        add(context, &self.networks, Kind::Network, Object::Network);
        context.mark_policies_listed();
        snapshot.nodes = cache.with_nodes(|index| index.nodes().cloned().collect());
        Some(snapshot)
    }
}

/// A store's objects. The context learns if they are not all of their kind.
fn copy<T: Slim>(context: &mut ClusterContext, store: &Store<T>, kind: ObjectKind) -> Objects<T> {
    let objects = store.snapshot();
    if objects.access == Access::Denied {
        context.deny(kind);
    } else if let Some(key) = objects.unreadable.first() {
        context.mark_unread(kind, Unread::Failed(format!("{key} cannot be decoded")));
    }
    objects
}

/// Puts a store's objects into the context.
fn add<T: Slim + Clone>(
    context: &mut ClusterContext,
    store: &Store<T>,
    kind: ObjectKind,
    wrap: fn(T) -> ContextObject,
) {
    for object in copy(context, store, kind).readable.into_values() {
        context.add(wrap(Arc::unwrap_or_clone(object)));
    }
}
