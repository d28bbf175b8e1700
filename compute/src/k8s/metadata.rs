//! Object metadata, as every Kubernetes object has it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The part of an object's metadata that hostcap uses. Times are RFC 3339 text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    /// Unique among the objects of its kind in its namespace; empty if the manifest gives none.
    #[serde(default)]
    pub name: String,
    /// `None` for a cluster-wide object, and where the manifest leaves it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Set by the API server. It tells the object from an earlier one of the same name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// The API server's opaque mark of this version of the object. It changes with every write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_version: Option<String>,
    /// A number that the API server raises whenever the spec changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<i64>,
    /// When the API server first stored the object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creation_timestamp: Option<String>,
    /// Set once the object is being deleted, while it waits for finalizers or a grace period.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<String>,
    /// The keys and values that selectors match.
    #[serde(default, deserialize_with = "null_as_empty")]
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Keys and values that tools keep on the object, and that no selector sees.
    #[serde(default, deserialize_with = "null_as_empty")]
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// The names of the clean-ups that must finish before a deleted object goes.
    #[serde(default, deserialize_with = "null_as_empty")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub finalizers: Vec<String>,
    /// The kinds of the objects that own it. They are read, and never written.
    #[serde(default, rename = "ownerReferences", deserialize_with = "kinds")]
    #[serde(skip_serializing)]
    #[schemars(skip)]
    pub owner_kinds: Vec<String>,
}

fn kinds<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    struct Reference {
        #[serde(default)]
        kind: String,
    }

    let references: Vec<Reference> = null_as_empty(deserializer)?;
    Ok(references.into_iter().map(|owner| owner.kind).collect())
}

impl Metadata {
    /// As in `namespace/name`.
    pub fn qualified_name(&self) -> String {
        match &self.namespace {
            Some(namespace) => format!("{namespace}/{}", self.name),
            None => self.name.clone(),
        }
    }

    /// The value of the annotation with exactly this key, if the object has it.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    /// The value of the label with exactly this key, if the object has it.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }
}

/// Kubernetes reads `null` as an absent field, and a YAML key without a value is `null`.
pub(crate) fn null_as_empty<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
