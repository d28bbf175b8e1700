//! The copies of instancetypes and preferences that KubeVirt keeps in ControllerRevisions.

use serde::{Deserialize, Deserializer};

use super::instancetype::{Instancetype, InstancetypeSpec};
use super::preference::{Preference, PreferenceSpec};
use crate::k8s::ObjectName;
use crate::platform::ObjectKind;
use crate::text::document::{Document, Part};

/// A ControllerRevision.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Revision {
    pub(super) metadata: ObjectName,
    #[serde(default, deserialize_with = "revision_data")]
    pub(super) data: Option<RevisionData>,
}

/// The copy of an instancetype or a preference in a ControllerRevision.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct RevisionData {
    /// The name of the original.
    pub(super) name: String,
    pub(super) instancetype: Option<Box<InstancetypeSpec>>,
    pub(super) preference: Option<Box<PreferenceSpec>>,
}

/// Other controllers keep any JSON in their revisions, so what does not read is passed over.
fn revision_data<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<RevisionData>, D::Error> {
    let document = Document::deserialize(deserializer)?;
    Ok(RevisionData::of(document.root()))
}

impl RevisionData {
    fn of(object: Part<'_>) -> Option<Self> {
        let (metadata, instancetype, preference) = match ObjectKind::of_object(object).ok()?? {
            ObjectKind::ClusterInstancetype | ObjectKind::Instancetype => {
                let Instancetype { metadata, spec } = Deserialize::deserialize(object).ok()?;
                (metadata, Some(spec), None)
            }
            ObjectKind::ClusterPreference | ObjectKind::Preference => {
                let Preference { metadata, spec } = Deserialize::deserialize(object).ok()?;
                (metadata, None, Some(spec))
            }
            _ => return None,
        };
        Some(Self {
            name: metadata.name,
            instancetype,
            preference,
        })
    }
}
