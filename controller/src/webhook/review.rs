//! Reading a review and answering it. Even an unreadable request gets a well-formed refusal.

use axum::Json;
use axum::body::Body;
use hostcap_compute::platform::kubevirt::Refusal;
use hostcap_compute::text::shortened;
use kube::core::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The API server takes objects of up to 3 MiB, and the review of an update holds two.
const MAX_MEBIBYTES: usize = 7;
/// The API server cuts warnings to this length if they are long in all.
const LONGEST_WARNING: usize = 256;
const LONGEST_REFUSAL: usize = 4096;

pub(super) type Answer = Json<AdmissionReview<DynamicObject>>;

/// A create or an update.
pub(super) struct Change {
    pub(super) namespace: Option<String>,
    pub(super) new: Value,
    pub(super) old: Option<Value>,
}

#[derive(Default)]
pub(super) struct Admitted {
    pub(super) patch: json_patch::Patch,
    pub(super) warnings: Vec<String>,
}

pub(super) async fn answer<F: Future<Output = Result<Admitted, Refusal>>>(
    body: Body,
    kind: &str,
    judge: impl FnOnce(Change) -> F,
) -> Answer {
    let review = read::<AdmissionReview<DynamicObject>>(body, MAX_MEBIBYTES).await;
    let request = review.and_then(|review| {
        TryInto::<AdmissionRequest<_>>::try_into(review).map_err(|error| error.to_string())
    });
    let request = match request {
        Ok(request) => request,
        Err(cause) => {
            let cause = shortened(cause, LONGEST_REFUSAL);
            return Json(AdmissionResponse::invalid(cause).into_review());
        }
    };
    let mut response = AdmissionResponse::from(&request);
    let json = |object: Option<DynamicObject>| serde_json::to_value(object?).ok();
    let verdict = match json(request.object) {
        _ if request.kind.kind != kind => Err(Refusal(format!("this path admits only a {kind}"))),
        Some(new) => {
            let change = Change {
                namespace: request.namespace,
                new,
                old: json(request.old_object),
            };
            judge(change).await
        }
        // A deletion.
        None => Ok(Admitted::default()),
    };
    let response = match verdict {
        Ok(Admitted { patch, warnings }) => {
            let warnings = warnings.into_iter().map(|w| shortened(w, LONGEST_WARNING));
            // The API server drops a warning that holds a control character.
            let warnings = warnings.map(|warning| warning.replace(char::is_control, " "));
            response.warnings = Some(warnings.collect());
            if patch.is_empty() {
                response
            } else {
                let patched = response.clone().with_patch(patch);
                patched.unwrap_or_else(|e| response.deny(e))
            }
        }
        Err(Refusal(why)) => response.deny(shortened(why, LONGEST_REFUSAL)),
    };
    Json(response.into_review())
}

/// A JSON body of limited size.
pub(super) async fn read<T: DeserializeOwned>(body: Body, mebibytes: usize) -> Result<T, String> {
    let bytes = axum::body::to_bytes(body, mebibytes << 20).await;
    let bytes = bytes.map_err(|error| {
        format!("cannot read the request, which may be at most {mebibytes} MiB: {error}")
    })?;
    serde_json::from_slice(&bytes).map_err(|error| format!("the request is no review: {error}"))
}
