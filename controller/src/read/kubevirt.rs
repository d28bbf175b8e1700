//! A cluster's VMs, with everything that KubeVirt reads beside them. A kind whose CRD is absent
//! counts as empty. One that is denied is recorded, so that verdicts name the missing permission.

use futures::future::join_all;
use hostcap_compute::platform::kubevirt::{ClusterContext, ContextObject, Unread, VirtualMachine};
use hostcap_compute::platform::{Definitions, ObjectKind, Role, VmObject};
use hostcap_compute::text::document::Document;

use super::{add_surroundings, collect, decode_context, get, is_name, list};
use crate::client::{Client, Error, if_found};

/// The VMs of KubeVirt and of Deckhouse, with their instances, their context and their surroundings;
/// `None` if the cluster serves no kind of VM or instance. It is an error if the VMs are denied,
/// unless those of the `enough_namespace` may be read.
pub async fn definitions(
    client: &Client,
    enough_namespace: Option<&str>,
) -> Result<Option<Definitions>, Error> {
    match (
        all_definitions(client).await,
        enough_namespace.filter(|it| is_name(it)),
    ) {
        (Err(Error::Forbidden(_)), Some(namespace)) => {
            all_definitions(&client.within(namespace)).await
        }
        (read, _) => read,
    }
}

async fn all_definitions(client: &Client) -> Result<Option<Definitions>, Error> {
    let vms = if_found(list(client, ObjectKind::Vm).await)?;
    let deckhouse_vms = collect(client, ObjectKind::DeckhouseVm, "", |json| {
        let document = Document::of_json(json.get())?;
        VmObject::decode_as(ObjectKind::DeckhouseVm, document.root())
    });
    let deckhouse_vms = if_found(deckhouse_vms.await)?;
    let mut instances = Vec::new();
    for (kind, has_vms) in [
        (ObjectKind::Instance, vms.is_some()),
        (ObjectKind::DeckhouseInstance, deckhouse_vms.is_some()),
    ] {
        instances.push((kind, if_found(list(client, kind).await), has_vms));
    }
    if (instances.iter()).all(|(_, listed, has_vms)| !has_vms && matches!(listed, Ok(None))) {
        return Ok(None);
    }
    let mut all = Definitions::default();
    all.context = context(client).await?;
    let context = &mut all.context;
    if deckhouse_vms.is_some() {
        add_classes(client, context).await?;
        if vms.is_none() {
            add_all(client, ObjectKind::DeckhouseConfig, context).await?;
        }
    }
    for (kind, instances, has_vms) in instances {
        if has_vms && matches!(instances, Ok(None)) {
            context.mark_unread(kind, Unread::NotServed);
        }
        all.instances.extend(or_denied(instances, kind, context)?);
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
    add_all(client, ObjectKind::Config, &mut context).await?;
    Ok(context)
}

/// The KubeVirt object, and every instancetype, preference, volume and network.
pub async fn context(client: &Client) -> Result<ClusterContext, Error> {
    let mut context = configuration(client).await?;
    for kind in ObjectKind::with_role(Role::Context) {
        // Only Deckhouse's VMs need the classes, and a stored VM needs no DataSource.
        use ObjectKind::{Class, Config, DataSource};
        if !matches!(kind.upstream(), Config | Class | DataSource) {
            add_all(client, kind, &mut context).await?;
        }
    }
    Ok(context)
}

/// As [`context`], with what Deckhouse's VMs need too, since files may hold either kind.
pub async fn context_for_files(client: &Client) -> Result<ClusterContext, Error> {
    let mut context = context(client).await?;
    add_classes(client, &mut context).await?;
    if !context.has_config() && !context.is_denied(ObjectKind::Config) {
        add_all(client, ObjectKind::DeckhouseConfig, &mut context).await?;
    }
    Ok(context)
}

/// The KubeVirt object, and only the instancetype and the preference that one VM names.
pub async fn context_of(client: &Client, vm: &VirtualMachine) -> Result<ClusterContext, Error> {
    let mut context = configuration(client).await?;
    let namespace = vm.metadata.namespace.as_deref().unwrap_or("default");
    let mut references = vm.references();
    references.retain(|(_, name)| is_name(name) && is_name(namespace));
    let reads = references.iter().map(|&(kind, name)| {
        get(client, kind, (namespace, name), move |json| {
            decode_context(kind, json)
        })
    });
    let reads: Vec<_> = reads.collect();
    for (&(kind, _), found) in references.iter().zip(join_all(reads).await) {
        if let Some(object) = or_denied(found.map(|it| it.map(Some)), kind, &mut context)? {
            context.add(object);
        }
    }
    Ok(context)
}

async fn add_classes(client: &Client, context: &mut ClusterContext) -> Result<(), Error> {
    let classes = match super::classes(client).await {
        Err(Error::MissingCrd(_)) => Ok(None),
        classes => classes.map(Some),
    };
    for class in or_denied(classes, ObjectKind::Class, context)? {
        context.add(ContextObject::Class(Box::new(class)));
    }
    Ok(())
}

async fn add_all(
    client: &Client,
    kind: ObjectKind,
    context: &mut ClusterContext,
) -> Result<(), Error> {
    let listed = collect(client, kind, "", |json| decode_context(kind, json)).await;
    for object in or_denied(if_found(listed), kind, context)? {
        if !matches!(&object, ContextObject::Config(kubevirt) if !kubevirt.is_in_effect()) {
            context.add(object);
        }
    }
    Ok(())
}

/// What was read, or nothing after noting that its kind is denied.
fn or_denied<T: Default>(
    listed: Result<Option<T>, Error>,
    kind: ObjectKind,
    context: &mut ClusterContext,
) -> Result<T, Error> {
    match listed {
        Err(Error::Forbidden(_)) => {
            context.deny(kind);
            Ok(T::default())
        }
        listed => listed.map(Option::unwrap_or_default),
    }
}
