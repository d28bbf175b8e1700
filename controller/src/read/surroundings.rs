//! What belongs to the whole cluster and can stand in a drain's way: pods, Namespaces, quotas,
//! disruption budgets and migrations. A kind that cannot be read is recorded as a gap.

use hostcap_compute::platform::kubevirt::{ClusterContext, Unread};
use hostcap_compute::platform::{Definitions, ObjectKind, Role};

use super::{collect, decode_context, list};
use crate::client::{Client, Error};

/// Adds the cluster's own objects of these kinds. They replace pods and Namespaces of the same name.
pub async fn add_surroundings(client: &Client, all: &mut Definitions) {
    let (mut pods, mut namespaces, context) = (Vec::new(), Vec::new(), &mut all.context);
    for kind in ObjectKind::with_role(Role::Surroundings) {
        match kind {
            ObjectKind::Pod => pods = or_gap(list(client, kind).await, kind, context),
            ObjectKind::Namespace => namespaces = or_gap(list(client, kind).await, kind, context),
            _ => {
                let listed = collect(client, kind, "", |json| decode_context(kind, json)).await;
                for object in or_gap(listed, kind, context) {
                    context.add(object);
                }
            }
        }
    }
    context.mark_policies_listed();
    all.add_pods_and_namespaces(pods, namespaces);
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
