//! Reading a cluster a page at a time, into types that keep only what they need.

mod discovery;
mod follow;
mod identity;
pub mod kubevirt;
pub(crate) mod node;
mod pages;
mod store;
mod surroundings;
#[cfg(test)]
mod tests;

#[cfg(test)]
pub(crate) use follow::WatchEvent;
use hostcap_compute::class::VirtualMachineClass;
use hostcap_compute::k8s::Interner;
use hostcap_compute::k8s::node::Node;
use hostcap_compute::platform::ObjectKind;
use hostcap_compute::platform::kubevirt::ContextObject;
use hostcap_compute::text::document::{Decode, Document};
use hostcap_compute::text::fault::Fault;
pub(crate) use identity::Identity;
use kube::core::Request;
use kube::core::params::GetParams;
use serde_json::value::RawValue;
pub(crate) use store::{Access, Change, Objects, Store};
pub use surroundings::add_surroundings;

use crate::client::{Client, Error, if_found};
use crate::crd;

const LIST_ATTEMPTS: u32 = 3;

/// Every Node, sorted by name. Like nodes share their labels.
pub async fn nodes(client: &Client) -> Result<Vec<Node>, Error> {
    let mut interner = Interner::default();
    let decode = |json: &RawValue| node::decode(json, &mut interner);
    let mut nodes = collect(client, ObjectKind::Node, "", decode).await?;
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(nodes)
}

/// Every class, sorted by name.
pub async fn classes(client: &Client) -> Result<Vec<VirtualMachineClass>, Error> {
    classes_where(client, "").await
}

/// The class of this name. It is an error if there is none.
pub async fn class(client: &Client, name: &str) -> Result<VirtualMachineClass, Error> {
    // A list tells a missing CRD from a missing class, and a get does not.
    let found = if is_name(name) {
        classes_where(client, &format!("metadata.name={name}")).await?
    } else {
        Vec::new()
    };
    let missing = || Error::Other(format!("the cluster has no class named {name:?}"));
    found.into_iter().next().ok_or_else(missing)
}

async fn classes_where(client: &Client, fields: &str) -> Result<Vec<VirtualMachineClass>, Error> {
    let mut listed = collect(client, ObjectKind::Class, fields, decode).await;
    if listed.as_ref().is_err_and(Error::is_not_found) {
        listed = collect(client, ObjectKind::OlderClass, fields, decode).await;
    }
    let mut classes: Vec<VirtualMachineClass> = listed.map_err(|e| e.or_missing_crd(crd::NAME))?;
    classes.sort_by(|a, b| a.name().cmp(b.name()));
    Ok(classes)
}

/// The objects of all namespaces, but for pods that have ended.
/// The error [is not-found](Error::is_not_found) if the kind's CRD is absent, and only then.
pub async fn list<T: Decode + Send>(client: &Client, kind: ObjectKind) -> Result<Vec<T>, Error> {
    collect(client, kind, "", decode).await
}

/// One object; `None` if it is absent, or its CRD is. A cluster-wide kind ignores the namespace.
pub(crate) async fn get<T>(
    client: &Client,
    kind: ObjectKind,
    (namespace, name): (&str, &str),
    decode: impl FnOnce(&RawValue) -> Result<T, Fault>,
) -> Result<Option<T>, Error> {
    let found = get_json(client, &path_in(kind, Some(namespace)), name).await?;
    let decoded = found.map(|json| decode(&json).map_err(|cause| unreadable(kind, &json, &cause)));
    decoded.transpose()
}

/// A kind's collection in one namespace, or in all. A cluster-wide kind ignores the namespace.
fn path_in(kind: ObjectKind, namespace: Option<&str>) -> String {
    match kind.path().rsplit_once('/').zip(namespace) {
        Some(((group, plural), namespace)) if kind.is_namespaced() => {
            format!("{group}/namespaces/{namespace}/{plural}")
        }
        _ => kind.path().to_owned(),
    }
}

async fn get_json(client: &Client, path: &str, name: &str) -> Result<Option<Box<RawValue>>, Error> {
    let request = Request::new(path).get(name, &GetParams::default());
    let request = request.map_err(kube::Error::BuildRequest)?;
    if_found(client.kube().request(request).await)
}

/// As [`list`], for the objects that match a field selector, which may be empty.
pub(crate) async fn collect<T: Send>(
    client: &Client,
    kind: ObjectKind,
    fields: &str,
    mut decode: impl FnMut(&RawValue) -> Result<T, Fault> + Send,
) -> Result<Vec<T>, Error> {
    let mut attempts = 1..;
    loop {
        let mut objects = Vec::new();
        let mut keep = |object: &RawValue| {
            objects.push(decode(object).map_err(|cause| unreadable(kind, object, &cause))?);
            Ok(())
        };
        match pages::read(client, kind, fields, &mut keep).await {
            // The version that the list began at has been compacted away.
            Err(error) if error.code() == Some(410) && attempts.next() < Some(LIST_ATTEMPTS) => {}
            listed => return listed.map(|_| objects),
        }
    }
}

pub(crate) fn decode<T: Decode>(object: &RawValue) -> Result<T, Fault> {
    T::decode(Document::of_json(object.get())?.root())
}

pub(crate) fn decode_context(kind: ObjectKind, object: &RawValue) -> Result<ContextObject, Fault> {
    ContextObject::decode_as(kind, Document::of_json(object.get())?.root())
}

/// Whether an object can have this name. Any other text must not become part of a URL.
pub(crate) fn is_name(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '.';
    text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(is_allowed)
}

fn unreadable(kind: ObjectKind, object: &RawValue, cause: &dyn std::fmt::Display) -> Error {
    let name = Identity::of(object).unwrap_or_default().key();
    Error::Other(format!("cannot read {} {name}: {cause}", kind.name()))
}

/// The field selector of a list or a watch that names none. Only the pods count that hold room on
/// a node, or wait for one as a migration's target does.
fn default_fields(kind: ObjectKind) -> Option<String> {
    (kind == ObjectKind::Pod).then(|| "status.phase!=Succeeded,status.phase!=Failed".to_owned())
}
