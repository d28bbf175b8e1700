//! Why a cluster did not show a kind of object.

use crate::platform::ObjectKind;

/// Why a cluster did not show all objects of a kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unread {
    /// The permission is missing.
    Denied,
    /// The kind's CRD is gone, although the cluster has VMs that need it.
    NotServed,
    /// The list failed, or an object in it cannot be decoded. The text gives the cause.
    Failed(String),
}

impl Unread {
    /// The cause and the remedy.
    pub(super) fn words(&self, kind: ObjectKind) -> (String, String) {
        let resource = kind.resource();
        match self {
            Self::Denied => (
                format!("the permission to read {resource} is missing"),
                format!("grant get and list on {resource}"),
            ),
            Self::NotServed => (
                format!("the cluster has VMs, but does not serve {resource}"),
                "repair the installation of KubeVirt, which lacks that CRD".to_owned(),
            ),
            Self::Failed(cause) => (
                format!("{resource} could not be read: {cause}"),
                format!("ask again once `kubectl get {resource} -A` works"),
            ),
        }
    }
}
