//! What a reader could not see of a cluster, although a drain depends on it.

use super::Assumed;

/// Something that may be on a host, or that belongs to the whole cluster, and that was not read.
/// It keeps a drain from being a yes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gap {
    /// What was not seen, such as `the VMs of pve2`. Results list it where they list VMs.
    pub subject: String,
    /// The host whose drain it concerns; `None` for that of any host.
    pub host: Option<String>,
    /// Why it was not seen.
    pub cause: String,
    /// How to see it.
    pub remedy: String,
    /// The assumption that fills the gap, if the user can vouch for it.
    pub filled_by: Option<Assumed>,
}
