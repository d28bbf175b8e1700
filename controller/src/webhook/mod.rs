//! The conversion and admission webhooks, as routes for a TLS server.

mod convert;

use axum::Router;
use axum::routing::post;

use crate::crd::CONVERT_PATH;

/// `/convert`. It needs no cache, since filling one may itself need conversion.
pub fn conversion() -> Router {
    Router::new().route(CONVERT_PATH, post(convert::handle))
}
