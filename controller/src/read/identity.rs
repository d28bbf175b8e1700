//! What tells one object, and one version of it, from another.

use serde::Deserialize;
use serde_json::value::RawValue;

/// The name and version of an object, which can be read however odd the rest of it is.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Identity {
    name: String,
    namespace: Option<String>,
    pub(crate) resource_version: String,
}

impl Identity {
    pub(crate) fn of(object: &RawValue) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Identity,
        }
        serde_json::from_str(object.get()).map(|object: Object| object.metadata)
    }

    /// `NAME` or `NAMESPACE/NAME`.
    pub(crate) fn key(&self) -> String {
        match &self.namespace {
            Some(namespace) => format!("{namespace}/{}", self.name),
            None => self.name.clone(),
        }
    }
}
