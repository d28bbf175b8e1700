//! When `hostcap collect` read a host, or failed to.

use std::fmt;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::VmInventory;

/// A moment by the clock of the machine that ran `hostcap collect`, as in `2026-05-04T12:00:00Z`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct ReadTime(#[schemars(with = "String")] Timestamp);

/// The mark of a host that could not be read. Earlier files of that host are out of date.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FailedRead {
    #[serde(deserialize_with = "super::inventory::known_version")]
    api_version: String,
    /// Always [`Self::KIND`].
    #[serde(default)]
    kind: String,
    /// The name that the host's report has, or would have.
    pub host: String,
    /// When the read failed.
    pub failed_at: ReadTime,
    /// Why it failed.
    pub cause: String,
}

impl ReadTime {
    /// The time that has passed since `earlier`; zero if that is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::try_from(self.0.duration_since(earlier.0)).unwrap_or_default()
    }
}

/// Keeps whole seconds.
impl From<SystemTime> for ReadTime {
    fn from(time: SystemTime) -> Self {
        let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH);
        let seconds = i64::try_from(since_epoch.unwrap_or_default().as_secs());
        Self(Timestamp::from_second(seconds.unwrap_or_default()).unwrap_or_default())
    }
}

impl fmt::Display for ReadTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FailedRead {
    /// The `kind` of a stored mark. Its `apiVersion` is that of a [`VmInventory`].
    pub const KIND: &str = "FailedRead";

    /// The mark of a read that failed at this time.
    pub fn new(host: impl Into<String>, failed_at: ReadTime, cause: impl Into<String>) -> Self {
        Self {
            api_version: VmInventory::API_VERSION.to_owned(),
            kind: Self::KIND.to_owned(),
            host: host.into(),
            failed_at,
            cause: cause.into(),
        }
    }

    /// Whether a read of the host at this time makes up for the failure, as it does when a newer
    /// folder is copied over an older one.
    pub fn is_mended_by(&self, read_at: Option<ReadTime>) -> bool {
        read_at > Some(self.failed_at)
    }
}

impl fmt::Display for FailedRead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (host, at, cause) = (&self.host, self.failed_at, &self.cause);
        write!(f, "{host} could not be read at {at} ({cause})")
    }
}
