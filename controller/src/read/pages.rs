//! One consistent list, holding a page at a time.

use hostcap_compute::platform::ObjectKind;
use kube::core::Request;
use kube::core::params::ListParams;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{default_fields, discovery, path_in};
use crate::client::{Client, Error};

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Position,
    /// It may be null but not missing, or any other object would pass for an empty list.
    #[serde(borrow, deserialize_with = "Option::deserialize")]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Position {
    #[serde(default)]
    resource_version: String,
    r#continue: Option<String>,
}

/// Hands over every object, and returns the list's resource version. The error
/// [is not-found](Error::is_not_found) only if the cluster does not have the kind.
pub(super) async fn read(
    client: &Client,
    kind: ObjectKind,
    fields: &str,
    each: &mut (dyn FnMut(&RawValue) -> Result<(), Error> + Send),
) -> Result<String, Error> {
    // A page then takes a megabyte or two. A labelled Node has about 30 kB.
    let mut params = ListParams::default().limit(match kind {
        ObjectKind::Class => 25,
        ObjectKind::Node => 50,
        _ => 100,
    });
    params.field_selector = match fields {
        "" => default_fields(kind),
        fields => Some(fields.to_owned()),
    };
    let mut body = Vec::new();
    loop {
        if let Err(error) = fetch(client, kind, &params, &mut body).await {
            // Neither a 404 nor a 403 tells whether a kind exists: a proxy can answer the first,
            // and the API server checks permissions before it looks for the kind.
            let is_first_page = params.continue_token.is_none();
            let may_be_absent = is_first_page && matches!(error.code(), Some(403 | 404));
            if may_be_absent && discovery::is_absent(client, kind).await {
                return Err(Error::NotServed(kind.path()));
            }
            if error.is_not_found() {
                return Err(Error::CutShort(kind.path()));
            }
            return Err(error);
        }
        let page: Page<'_> = serde_json::from_slice(&body).map_err(kube::Error::SerdeError)?;
        page.items.into_iter().flatten().try_for_each(&mut *each)?;
        params.continue_token = page.metadata.r#continue.filter(|t| !t.is_empty());
        if params.continue_token.is_none() {
            return Ok(page.metadata.resource_version);
        }
    }
}

async fn fetch(
    client: &Client,
    kind: ObjectKind,
    params: &ListParams,
    body: &mut Vec<u8>,
) -> Result<(), Error> {
    // The KubeVirt object is in a namespace of its own, and every user may list it.
    let namespace = client
        .only_namespace()
        .filter(|_| kind.upstream() != ObjectKind::Config);
    let request = Request::new(path_in(kind, namespace)).list(params);
    let request = request.map_err(kube::Error::BuildRequest)?;
    let answer = client.kube().request_stream(request).await?;
    body.clear();
    // `read_to_end` would fill the buffer's spare room with zeros again and again.
    let read = futures::io::copy_buf(answer, body).await;
    read.map_err(kube::Error::ReadEvents)?;
    Ok(())
}
