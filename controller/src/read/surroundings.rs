//! What belongs to the whole cluster and can refuse a VM's pod or stand in a drain's way, such as
//! pods, quotas and disruption budgets. A kind that cannot be read is recorded as a gap.

use hostcap_compute::platform::kubevirt::{ClusterContext, Unread};
use hostcap_compute::platform::{Definitions, ObjectKind, Role};

use super::{collect, decode_context, get, list};
use crate::client::{Client, Error};

/// Adds the cluster's own objects of these kinds, in place of any of the same names.
pub async fn add_surroundings(client: &Client, all: &mut Definitions) {
    let (mut pods, context) = (Vec::new(), &mut all.context);
    for kind in ObjectKind::with_role(Role::Surroundings) {
        let decode = |json: &_| decode_context(kind, json);
        let listed = match (kind, client.only_namespace()) {
            (ObjectKind::Pod, _) => {
                pods = or_gap(list(client, kind).await, kind, context);
                continue;
            }
            (ObjectKind::Namespace, Some(name)) => get(client, kind, ("", name), decode)
                .await
                .map(Vec::from_iter),
            _ => collect(client, kind, "", decode).await,
        };
        for object in or_gap(listed, kind, context) {
            context.add(object);
        }
    }
    match client.only_namespace() {
        Some(namespace) => context.mark_only_namespace(namespace),
        None => context.mark_policies_listed(),
    }
    all.add_pods(pods);
}

/// The listed objects, or none after noting why they could not be read.
fn or_gap<T>(
    listed: Result<Vec<T>, Error>,
    kind: ObjectKind,
    context: &mut ClusterContext,
) -> Vec<T> {
    match listed {
        Ok(objects) => return objects,
        Err(error) if error.is_not_found() => {}
        Err(Error::Forbidden(_)) => context.deny(kind),
        Err(error) => context.mark_unread(kind, Unread::Failed(error.to_string())),
    }
    Vec::new()
}
