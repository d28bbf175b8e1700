//! A cluster's VMs, with everything that KubeVirt reads beside them. A kind whose CRD is absent
//! counts as empty. One that is denied is recorded, so that verdicts name the missing permission.

use futures::future::try_join_all;
use hostcap_compute::platform::ObjectKind;
use hostcap_compute::platform::kubevirt::{
    ClusterContext, ContextObject, KubeVirt, Unread, VirtualMachine,
};
use hostcap_compute::platform::{Definitions, VmObject};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::{Kind, add_surroundings, collect, decode, get, list};
use crate::client::{Client, Error};

/// A kind of the context: where it is served, and how one object is read.
struct Source {
    kind: ObjectKind,
    collection: Kind,
    is_namespaced: bool,
    decode: fn(&RawValue) -> serde_json::Result<ContextObject>,
}

const SOURCES: [Source; 8] = [
    Source {
        kind: ObjectKind::ClusterInstancetype,
        collection: Kind::CLUSTER_INSTANCETYPES,
        is_namespaced: false,
        decode: |json| decode(json).map(ContextObject::ClusterInstancetype),
    },
    Source {
        kind: ObjectKind::Instancetype,
        collection: Kind::INSTANCETYPES,
        is_namespaced: true,
        decode: |json| decode(json).map(ContextObject::Instancetype),
    },
    Source {
        kind: ObjectKind::ClusterPreference,
        collection: Kind::CLUSTER_PREFERENCES,
        is_namespaced: false,
        decode: |json| decode(json).map(ContextObject::ClusterPreference),
    },
    Source {
        kind: ObjectKind::Preference,
        collection: Kind::PREFERENCES,
        is_namespaced: true,
        decode: |json| decode(json).map(ContextObject::Preference),
    },
    Source {
        kind: ObjectKind::Revision,
        collection: Kind::REVISIONS,
        is_namespaced: true,
        decode: |json| decode(json).map(ContextObject::Revision),
    },
    Source {
        kind: ObjectKind::Claim,
        collection: Kind::CLAIMS,
        is_namespaced: true,
        decode: |json| decode(json).map(ContextObject::Claim),
    },
    Source {
        kind: ObjectKind::Volume,
        collection: Kind::VOLUMES,
        is_namespaced: false,
        decode: |json| decode(json).map(ContextObject::Volume),
    },
    Source {
        kind: ObjectKind::Network,
        collection: Kind::NETWORKS,
        is_namespaced: true,
        decode: |json| decode(json).map(ContextObject::Network),
    },
];

/// The VMs of KubeVirt and of Deckhouse, with their instances, their context and their surroundings;
/// `None` if the cluster serves no kind of VM or instance. It is an error if the VMs are denied.
pub async fn definitions(client: &Client) -> Result<Option<Definitions>, Error> {
    let vms = list_if_served(client, &Kind::KUBEVIRT_VMS).await?;
    let deckhouse_vms = list_if_served::<VmObject>(client, &Kind::DECKHOUSE_VMS).await?;
    let instances = [
        (
            list_if_served(client, &Kind::KUBEVIRT_VMIS).await,
            vms.is_some(),
        ),
        (
            list_if_served(client, &Kind::DECKHOUSE_VMIS).await,
            deckhouse_vms.is_some(),
        ),
    ];
    if (instances.iter()).all(|(listed, has_vms)| !has_vms && matches!(listed, Ok(None))) {
        return Ok(None);
    }
    let mut all = Definitions::default();
    all.context = context(client).await?;
    let context = &mut all.context;
    if deckhouse_vms.is_some() {
        let classes = list_if_served(client, &Kind::CLASSES).await;
        for class in or_denied(classes, ObjectKind::Class, context)? {
            context.add(ContextObject::Class(class));
        }
        if vms.is_none() {
            add_config(client, &Kind::DECKHOUSE_KUBEVIRTS, context).await?;
        }
    }
    for (instances, has_vms) in instances {
        if has_vms && matches!(instances, Ok(None)) {
            context.mark_unread(ObjectKind::Instance, Unread::NotServed);
        }
        all.instances
            .extend(or_denied(instances, ObjectKind::Instance, context)?);
    }
    all.has_all_instances = !context.is_denied(ObjectKind::Instance);
    // The pods come last, so that a VM which has moved meanwhile shows as a pod without its instance.
    add_surroundings(client, &mut all).await;
    all.vms = vms.unwrap_or_default();
    for vm in deckhouse_vms.into_iter().flatten() {
        let added = all.add_manifest("the cluster", vm);
        added.map_err(|cause| Error::Other(cause.to_string()))?;
    }
    Ok(Some(all))
}

/// The KubeVirt object alone.
pub async fn configuration(client: &Client) -> Result<ClusterContext, Error> {
    let mut context = ClusterContext::default();
    add_config(client, &Kind::KUBEVIRTS, &mut context).await?;
    Ok(context)
}

/// The KubeVirt object, and every instancetype, preference, volume and network.
pub async fn context(client: &Client) -> Result<ClusterContext, Error> {
    let mut context = configuration(client).await?;
    for source in &SOURCES {
        let listed = collect(client, &source.collection, "", source.decode).await;
        let listed = if_served(listed);
        for object in or_denied(listed, source.kind, &mut context)? {
            context.add(object);
        }
    }
    Ok(context)
}

/// The KubeVirt object, and only the instancetype and the preference that one VM names.
pub async fn context_of(client: &Client, vm: &VirtualMachine) -> Result<ClusterContext, Error> {
    let mut context = configuration(client).await?;
    let namespace = vm.metadata.namespace.as_deref().unwrap_or("default");
    let mut reads = Vec::new();
    for (kind, name) in vm.references() {
        let source = SOURCES.iter().find(|source| source.kind == kind);
        // Any other text names no object, and must not become part of a URL.
        if let Some(source) = source.filter(|_| is_name(name) && is_name(namespace)) {
            reads.push(source.get(client, namespace, name));
        }
    }
    for (kind, found) in try_join_all(reads).await? {
        match found {
            Found::Object(object) => context.add(object),
            Found::Denied => context.deny(kind),
            Found::Nothing => {}
        }
    }
    Ok(context)
}

enum Found {
    Object(ContextObject),
    Denied,
    Nothing,
}

impl Source {
    async fn get(
        &self,
        client: &Client,
        namespace: &str,
        name: &str,
    ) -> Result<(ObjectKind, Found), Error> {
        let path = match self.collection.path.rsplit_once('/') {
            Some((group, plural)) if self.is_namespaced => {
                format!("{group}/namespaces/{namespace}/{plural}")
            }
            _ => self.collection.path.to_owned(),
        };
        let found = match get::<Box<RawValue>>(client, &path, name).await {
            Ok(Some(json)) => {
                let object = (self.decode)(&json);
                Found::Object(object.map_err(|cause| self.collection.unreadable(&json, &cause))?)
            }
            Ok(None) => Found::Nothing,
            Err(Error::Forbidden(_)) => Found::Denied,
            Err(error) => return Err(error),
        };
        Ok((self.kind, found))
    }
}

async fn add_config(
    client: &Client,
    kind: &Kind,
    context: &mut ClusterContext,
) -> Result<(), Error> {
    let listed = list_if_served::<Box<KubeVirt>>(client, kind).await;
    for kubevirt in or_denied(listed, ObjectKind::Config, context)? {
        if kubevirt.is_in_effect() {
            context.add(ContextObject::Config(kubevirt));
        }
    }
    Ok(())
}

/// The listed objects, or none after noting that their kind is denied.
fn or_denied<T>(
    listed: Result<Option<Vec<T>>, Error>,
    kind: ObjectKind,
    context: &mut ClusterContext,
) -> Result<Vec<T>, Error> {
    match listed {
        Err(Error::Forbidden(_)) => {
            context.deny(kind);
            Ok(Vec::new())
        }
        listed => listed.map(Option::unwrap_or_default),
    }
}

async fn list_if_served<T: DeserializeOwned>(
    client: &Client,
    kind: &Kind,
) -> Result<Option<Vec<T>>, Error> {
    if_served(list(client, kind, "").await)
}

/// `None` for a kind that the cluster does not have.
fn if_served<T>(listed: Result<T, Error>) -> Result<Option<T>, Error> {
    match listed {
        Err(error) if error.is_not_found() => Ok(None),
        listed => listed.map(Some),
    }
}

fn is_name(text: &str) -> bool {
    let is_allowed =
        |symbol: char| symbol.is_ascii_alphanumeric() || symbol == '-' || symbol == '.';
    text.starts_with(|first: char| first.is_ascii_alphanumeric()) && text.chars().all(is_allowed)
}
