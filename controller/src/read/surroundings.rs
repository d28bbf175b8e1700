//! What belongs to the whole cluster and can stand in a drain's way: pods, Namespaces, quotas,
//! disruption budgets and migrations. A kind that cannot be read is recorded as a gap.

use hostcap_compute::platform::Definitions;
use hostcap_compute::platform::ObjectKind;
use hostcap_compute::platform::kubevirt::{ClusterContext, ContextObject, Unread};
use serde::de::DeserializeOwned;

use super::{Kind, list};
use crate::client::{Client, Error};

/// The pods that hold room on a node, or wait for one as a migration's target does.
pub(crate) const LIVE_PODS: &str = "status.phase!=Succeeded,status.phase!=Failed";

/// Adds the cluster's own objects of these kinds. They replace pods and Namespaces of the same name.
pub async fn add_surroundings(client: &Client, all: &mut Definitions) {
    let mut reader = Reader {
        client,
        context: &mut all.context,
    };
    let pods = reader.list(Kind::PODS, LIVE_PODS, ObjectKind::Pod).await;
    let namespaces = reader.list(Kind::NAMESPACES, "", ObjectKind::Namespace);
    let namespaces = namespaces.await;
    for kind in Kind::MIGRATIONS {
        let wrap = ContextObject::Migration;
        reader.add(kind, ObjectKind::Migration, wrap).await;
    }
    (reader.add(Kind::QUOTAS, ObjectKind::Quota, ContextObject::Quota)).await;
    (reader.add(Kind::BUDGETS, ObjectKind::Budget, ContextObject::Budget)).await;
    (reader.add(Kind::REPLICAS, ObjectKind::Replica, ContextObject::Replica)).await;
    all.context.mark_policies_listed();
    all.add_pods_and_namespaces(pods, namespaces);
}

struct Reader<'r> {
    client: &'r Client,
    context: &'r mut ClusterContext,
}

impl Reader<'_> {
    /// The listed objects, or none after noting why they could not be read.
    async fn list<T: DeserializeOwned>(
        &mut self,
        collection: Kind,
        fields: &str,
        kind: ObjectKind,
    ) -> Vec<T> {
        match list(self.client, &collection, fields).await {
            Ok(objects) => return objects,
            Err(error) if error.is_not_found() => {}
            Err(Error::Forbidden(_)) => self.context.deny(kind),
            Err(error) => (self.context).mark_unread(kind, Unread::Failed(error.to_string())),
        }
        Vec::new()
    }

    async fn add<T: DeserializeOwned>(
        &mut self,
        collection: Kind,
        kind: ObjectKind,
        wrap: fn(T) -> ContextObject,
    ) {
        for object in self.list(collection, "", kind).await {
            self.context.add(wrap(object));
        }
    }
}
