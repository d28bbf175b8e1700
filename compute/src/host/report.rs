//! The stored form of a host.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Host;

/// The version of the report format that this release writes.
pub const SCHEMA_VERSION: u32 = 1;

/// A host as `hostcap probe` prints it, and as users store it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostReport {
    /// The version of the format, [`SCHEMA_VERSION`] when this release writes it.
    pub schema_version: u32,
    /// All that is known of the host.
    #[serde(flatten)]
    pub host: Host,
    /// The Node labels that follow from the host. They are never read back as evidence.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}
