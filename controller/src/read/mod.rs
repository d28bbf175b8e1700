//! Reading a cluster a page at a time, into types that keep only what they need.

mod discovery;
mod follow;
mod kind;
pub mod kubevirt;
pub(crate) mod node;
mod pages;
mod surroundings;
#[cfg(test)]
mod tests;

pub(crate) use follow::{WatchEvent, follow};
use hostcap_compute::class::VirtualMachineClass;
use hostcap_compute::node::{Node, NodeInterner};
pub(crate) use kind::Identity;
pub use kind::Kind;
use kube::core::Request;
use kube::core::params::GetParams;
use pages::Pages;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
pub(crate) use surroundings::LIVE_PODS;
pub use surroundings::add_surroundings;

use crate::client::{Client, Error};
use crate::crd;

/// Every Node, sorted by name. Like nodes share their labels.
pub async fn nodes(client: &Client) -> Result<Vec<Node>, Error> {
    let mut interner = NodeInterner::default();
    let mut nodes = collect(client, &Kind::NODES, "", |object| {
        let mut node = node::decode(object)?;
        interner.intern(&mut node);
        Ok(node)
    })
    .await?;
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
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '.';
    let found = if name.chars().all(is_name) {
        classes_where(client, &format!("metadata.name={name}")).await?
    } else {
        Vec::new()
    };
    let missing = || Error::Other(format!("the cluster has no class named {name:?}"));
    found.into_iter().next().ok_or_else(missing)
}

async fn classes_where(client: &Client, fields: &str) -> Result<Vec<VirtualMachineClass>, Error> {
    let listed = list(client, &Kind::CLASSES, fields).await;
    let mut classes: Vec<VirtualMachineClass> = listed.map_err(|e| e.or_missing_crd(crd::NAME))?;
    classes.sort_by(|a, b| a.name().cmp(b.name()));
    Ok(classes)
}

/// The objects of all namespaces that match a field selector, which may be empty.
/// The error [is not-found](Error::is_not_found) if the kind's CRD is absent, and only then.
pub async fn list<T: DeserializeOwned>(
    client: &Client,
    kind: &Kind,
    fields: &str,
) -> Result<Vec<T>, Error> {
    collect(client, kind, fields, decode).await
}

/// One object of the collection at `path`; `None` if it is absent, or its CRD is.
pub(crate) async fn get<T: DeserializeOwned>(
    client: &Client,
    path: &str,
    name: &str,
) -> Result<Option<T>, Error> {
    let request = Request::new(path).get(name, &GetParams::default());
    let request = request.map_err(kube::Error::BuildRequest)?;
    match client.kube().request(request).await.map_err(Error::from) {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

pub(crate) fn decode<T: DeserializeOwned>(object: &RawValue) -> serde_json::Result<T> {
    serde_json::from_str(object.get())
}

pub(crate) async fn collect<T>(
    client: &Client,
    kind: &Kind,
    fields: &str,
    mut decode: impl FnMut(&RawValue) -> serde_json::Result<T>,
) -> Result<Vec<T>, Error> {
    let mut objects = Vec::new();
    let mut keep = |object: &RawValue| {
        objects.push(decode(object).map_err(|cause| kind.unreadable(object, &cause))?);
        Ok(())
    };
    Pages::new(client, kind, fields).read(&mut keep).await?;
    Ok(objects)
}
