//! The requests that change a class. Each fails with a conflict if the class has changed since.

use axum::http::header::{ACCEPT, HeaderValue};
use hostcap_compute::class::{ClassStatus, FINALIZER, FROZEN_ANNOTATION, VirtualMachineClass};
use hostcap_compute::k8s::Metadata;
use hostcap_compute::platform::ObjectKind;
use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation};
use kube::api::{Patch, PatchParams};
use kube::core::Request;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::client::{CONTROLLER_NAME, Client, Error};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Written {
    Changed,
    /// The server had nothing to change, so no watch event follows.
    Unchanged,
}

impl Written {
    fn of(before: &VirtualMachineClass, after: &Metadata) -> Self {
        if after.resource_version == before.metadata.resource_version {
            Self::Unchanged
        } else {
            Self::Changed
        }
    }
}

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
}

pub(super) async fn add_finalizer(
    client: &Client,
    class: &VirtualMachineClass,
) -> Result<Written, Error> {
    let patch = finalizer_patch(class, Some(FINALIZER));
    let stored = patch_metadata(client, class, patch, false).await?;
    Ok(Written::of(class, &stored))
}

/// Stores a frozen record, with the finalizer. It is an error if the class does not then hold it.
pub(super) async fn store_record(
    client: &Client,
    class: &VirtualMachineClass,
    record: &str,
    dry_run: bool,
) -> Result<Written, Error> {
    let mut patch = finalizer_patch(class, Some(FINALIZER));
    patch["annotations"] = json!({FROZEN_ANNOTATION: record});
    let stored = patch_metadata(client, class, patch, dry_run).await?;
    if stored.annotation(FROZEN_ANNOTATION) != Some(record) {
        let cause = "a mutating admission policy or webhook removes or changes it";
        return Err(Error::Other(cause.to_owned()));
    }
    Ok(Written::of(class, &stored))
}

pub(super) async fn remove_finalizer(
    client: &Client,
    class: &VirtualMachineClass,
) -> Result<(), Error> {
    patch_metadata(client, class, finalizer_patch(class, None), false).await?;
    Ok(())
}

/// The metadata that keeps the finalizers of others, and has `ours` after them.
fn finalizer_patch(class: &VirtualMachineClass, ours: Option<&str>) -> Value {
    let all = class.metadata.finalizers.iter().map(String::as_str);
    let finalizers: Vec<_> = all.filter(|name| *name != FINALIZER).chain(ours).collect();
    json!({"resourceVersion": class.metadata.resource_version, "finalizers": finalizers})
}

async fn patch_metadata(
    client: &Client,
    class: &VirtualMachineClass,
    metadata: Value,
    dry_run: bool,
) -> Result<Metadata, Error> {
    let patch = Patch::Merge(json!({"metadata": metadata}));
    let classes = Request::new(ObjectKind::Class.path());
    let request = classes.patch(class.name(), &params(dry_run), &patch);
    send(client, request.map_err(kube::Error::BuildRequest)?).await
}

/// Replaces the whole status, whoever wrote it.
pub(super) async fn replace_status(
    client: &Client,
    class: &VirtualMachineClass,
    status: &ClassStatus,
) -> Result<Written, Error> {
    let version = &class.metadata.resource_version;
    let patch = Patch::<()>::Json(json_patch::Patch(vec![
        add(["metadata", "resourceVersion"], version)?,
        add(["status"], status)?,
    ]));
    let classes = Request::new(ObjectKind::Class.path());
    let request = classes.patch_subresource("status", class.name(), &params(false), &patch);
    // The patch takes several times the memory of its text, so it does not wait for the answer.
    drop(patch);
    let stored = send(client, request.map_err(kube::Error::BuildRequest)?).await?;
    Ok(Written::of(class, &stored))
}

fn add<const N: usize>(path: [&str; N], value: impl Serialize) -> kube::Result<PatchOperation> {
    Ok(PatchOperation::Add(AddOperation {
        path: PointerBuf::from_tokens(path),
        value: serde_json::to_value(value).map_err(kube::Error::SerdeError)?,
    }))
}

fn params(dry_run: bool) -> PatchParams {
    PatchParams {
        dry_run,
        field_manager: Some(CONTROLLER_NAME.to_owned()),
        ..PatchParams::default()
    }
}

/// Returns the metadata of the class as it is stored afterwards.
async fn send(
    client: &Client,
    mut request: axum::http::Request<Vec<u8>>,
) -> Result<Metadata, Error> {
    // The watch brings the whole object.
    const METADATA_ONLY: &str =
        "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
    let accept = HeaderValue::from_static(METADATA_ONLY);
    request.headers_mut().insert(ACCEPT, accept);
    let stored: Object = client.kube().request(request).await?;
    Ok(stored.metadata)
}

/// The API server, etcd and the gRPC between them each have a limit, and their own way to say so.
pub(super) fn is_too_large(error: &Error) -> bool {
    let message = error.to_string();
    error.code() == Some(413)
        || message.contains("request is too large")
        || message.contains("larger than max")
}
