//! Everything that the VM watch follows, and a copy of it for one pass.

use std::convert::Infallible;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::select_all;
use hostcap_compute::class::VirtualMachineClass;
use hostcap_compute::k8s::Pod;
use hostcap_compute::k8s::node::Node;
use hostcap_compute::platform::ObjectKind;
use hostcap_compute::platform::kubevirt::{ClusterContext, ContextObject, PackedInstance, Unread};
use tokio::sync::watch;

use super::metrics::VmMetrics;
use crate::cache::Cache;
use crate::client::Client;
use crate::read::{self, Access, Change, Objects, Store};
use crate::runtime::{ErrorLog, metrics::count_error};

/// The kinds of the context that bear on an instance, which holds its instancetype already.
const CONTEXT: [ObjectKind; 16] = [
    ObjectKind::Config,
    ObjectKind::DeckhouseConfig,
    ObjectKind::Migration,
    ObjectKind::DeckhouseMigration,
    ObjectKind::DeckhouseVm,
    ObjectKind::Namespace,
    ObjectKind::Quota,
    ObjectKind::LimitRange,
    ObjectKind::PriorityClass,
    ObjectKind::StorageClass,
    ObjectKind::CsiNode,
    ObjectKind::Budget,
    ObjectKind::Replica,
    ObjectKind::Claim,
    ObjectKind::Volume,
    ObjectKind::Network,
];

pub(super) struct Stores {
    /// KubeVirt's, then Deckhouse's.
    pub(super) instances: [Store<PackedInstance>; 2],
    pub(super) pods: Store<Pod>,
    pub(super) context: [Store<ContextObject>; CONTEXT.len()],
    /// Signalled by a change to anything but a pod or a quota, whose usage changes with the pods.
    pub(super) changed: watch::Sender<()>,
    pub(super) pods_changed: watch::Sender<()>,
}

/// The cluster at one moment. It shares its objects with the stores.
#[derive(Default)]
pub(super) struct Snapshot {
    pub(super) nodes: Vec<Arc<Node>>,
    pub(super) instances: Vec<(ObjectKind, Objects<PackedInstance>)>,
    pub(super) pods: Objects<Pod>,
    pub(super) context: ClusterContext,
    /// Those that are ready.
    pub(super) classes: Vec<VirtualMachineClass>,
}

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
            instances: [ObjectKind::Instance, ObjectKind::DeckhouseInstance].map(|kind| {
                Store::new(kind, |_, json, interner| {
                    Ok(PackedInstance::new(read::decode(json)?, interner))
                })
            }),
            pods: Store::new(ObjectKind::Pod, |_, json, interner| {
                let mut pod: Pod = read::decode(json)?;
                pod.intern(interner);
                Ok(pod)
            }),
            context: CONTEXT
                .map(|kind| Store::new(kind, |kind, json, _| read::decode_context(kind, json))),
            changed: watch::Sender::new(()),
            pods_changed: watch::Sender::new(()),
        }
    }

    /// Follows the instances, and all the rest once the cluster serves instances at all.
    pub(super) async fn keep(&self, client: &Client, metrics: &VmMetrics) -> Infallible {
        let others = async {
            let serves_instances = |(): &()| self.instance_access().contains(&Access::Current);
            // This cannot fail: `self` holds the sender.
            drop(self.changed.subscribe().wait_for(serves_instances).await);
            let context = self.context.iter();
            let context = context.map(|store| self.follow(store, client, metrics).boxed());
            let pods = self.follow(&self.pods, client, metrics).boxed();
            select_all(context.chain([pods])).await.0
        };
        tokio::select! {
            never = self.follow(&self.instances[0], client, metrics) => never,
            never = self.follow(&self.instances[1], client, metrics) => never,
            never = others => never,
        }
    }

    /// Signals each change that the judge would see.
    async fn follow<T: PartialEq + Send + Sync>(
        &self,
        store: &Store<T>,
        client: &Client,
        metrics: &VmMetrics,
    ) -> Infallible {
        let changed = match store.kind {
            ObjectKind::Pod | ObjectKind::Quota => &self.pods_changed,
            _ => &self.changed,
        };
        let mut errors = ErrorLog::new("cannot follow what the VM watch needs");
        let mut access = store.access();
        let react = |change: Change<'_, T>| {
            match change {
                // A missing CRD and an expired watch are routine.
                Change::Failed(error) if !matches!(error.code(), Some(404 | 410)) => {
                    errors.report(format_args!("{}: {error}", store.kind.path()));
                    count_error(&metrics.errors, error);
                }
                Change::Watching => errors.recovered(),
                _ => {}
            }
            let before = std::mem::replace(&mut access, store.access());
            if before != access || matches!(change, Change::Object { .. }) {
                changed.send_replace(());
            }
        };
        store.keep(client, react).await
    }

    fn instance_access(&self) -> [Access; 2] {
        self.instances.each_ref().map(Store::access)
    }

    pub(super) fn sight(&self) -> Sight {
        let instances = self.instance_access();
        if instances.contains(&Access::Denied) || instances == [Access::Absent, Access::Absent] {
            return Sight::Blind;
        }
        let mut all = (instances.into_iter())
            .chain([self.pods.access()])
            .chain(self.context.iter().map(Store::access));
        if all.any(|access| access == Access::Interrupted) {
            Sight::Interrupted
        } else {
            Sight::Current
        }
    }

    /// `None` unless the stores are [current](Sight::Current).
    pub(super) fn snapshot(&self, cache: &Cache) -> Option<Snapshot> {
        if self.sight() != Sight::Current {
            return None;
        }
        let mut snapshot = Snapshot::default();
        let context = &mut snapshot.context;
        snapshot.pods = copy(context, &self.pods);
        for store in &self.instances {
            snapshot.instances.push((store.kind, copy(context, store)));
        }
        let [kubevirt, deckhouse] = self.instance_access();
        // A configuration counts only where its own build of KubeVirt serves instances.
        let counts = |store: &&Store<_>| match store.kind {
            ObjectKind::Config => kubevirt == Access::Current,
            ObjectKind::DeckhouseConfig => deckhouse == Access::Current,
            _ => true,
        };
        for store in self.context.iter().filter(counts) {
            for object in copy(context, store).readable.into_values() {
                context.add(Arc::unwrap_or_clone(object));
            }
        }
        context.mark_policies_listed();
        snapshot.nodes = cache.read().nodes.nodes().cloned().collect();
        snapshot.classes = cache.ready_classes();
        Some(snapshot)
    }
}

/// A store's objects. The context learns if they are not all of their kind.
fn copy<T: PartialEq + Send + Sync>(context: &mut ClusterContext, store: &Store<T>) -> Objects<T> {
    let objects = store.objects();
    if store.access() == Access::Denied {
        context.deny(store.kind);
    } else if let Some(key) = objects.unreadable.first() {
        let cause = format!("{key} cannot be decoded");
        context.mark_unread(store.kind, Unread::Failed(cause));
    }
    objects
}
