//! The VirtualMachineClass API. Either version is read; v1alpha3 is written.

mod admission;
mod convert;
mod fraction;
pub mod sizing;
mod spec;
pub mod status;
mod status_fields;

use std::borrow::Cow;

pub use admission::Admission;
pub use convert::convert;
pub use fraction::{CoreFraction, InvalidFraction, Percent};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
pub use spec::{
    ClassSpec, CoreRange, CpuSpec, CpuType, Discovery, MemoryPolicy, PerCoreMemory, SizingPolicy,
};
pub use status_fields::{
    ClassCapacity, ClassStatus, Condition, ConditionReason, ConditionStatus, ConditionType,
    CpuFeatures, CpuModel, LargestVm, Phase,
};

use crate::k8s;
use crate::text::document::from_value;

/// The API group of classes.
pub const GROUP: &str = "virtualization.deckhouse.io";
/// The kind of a class.
pub const KIND: &str = "VirtualMachineClass";
/// The resource name of classes.
pub const PLURAL: &str = "virtualmachineclasses";
/// The finalizer that keeps a class while VMs use it.
pub const FINALIZER: &str = "virtualization.deckhouse.io/vm-cleanup";

/// Annotation: `true` on the class of VMs that name none.
pub const DEFAULT_ANNOTATION: &str =
    "virtualmachineclass.virtualization.deckhouse.io/is-default-class";
/// Annotation: `exact` keeps in a discovery what can break migration. The default is `safe`.
pub(crate) const PROFILE_ANNOTATION: &str = "hostcap.io/profile";
/// Annotation: a new value makes the controller discover again.
pub(crate) const REDISCOVER_ANNOTATION: &str = "hostcap.io/rediscover";
/// Annotation: the frozen CPU, which outlives a lost status.
pub const FROZEN_ANNOTATION: &str = "hostcap.io/frozen";

/// The two versions differ only in how they spell core fractions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Version {
    /// Writes a fraction as `50`.
    V1alpha2,
    /// Writes a fraction as `"50%"`.
    #[default]
    V1alpha3,
}

impl Version {
    /// Both versions, the older first.
    pub const ALL: [Self; 2] = [Self::V1alpha2, Self::V1alpha3];

    /// As in `v1alpha3`.
    pub fn name(self) -> &'static str {
        match self {
            Self::V1alpha2 => "v1alpha2",
            Self::V1alpha3 => "v1alpha3",
        }
    }

    /// The group and the version, as in `apiVersion`.
    pub fn api_version(self) -> String {
        format!("{GROUP}/{}", self.name())
    }

    /// The version that an `apiVersion` names, if it is one of a class.
    pub fn of_api_version(api_version: &str) -> Option<Self> {
        (Self::ALL.into_iter()).find(|version| version.api_version() == api_version)
    }
}

/// A class is read even when its spec is not, so that one odd object breaks no list or watch and
/// can be told what is wrong with it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "WireClass")]
pub struct VirtualMachineClass {
    /// Its name, annotations and the like.
    pub metadata: k8s::Metadata,
    spec: Result<ClassSpec, UnreadableSpec>,
    /// `None` until a controller has written one.
    pub status: Option<ClassStatus>,
    unknown_fields: Vec<String>,
}

/// Why a class's spec cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct InvalidClass {
    place: String,
    cause: String,
}

impl InvalidClass {
    pub(crate) fn new(place: impl Into<String>, cause: impl ToString) -> Self {
        Self {
            place: place.into(),
            cause: cause.to_string(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
struct UnreadableSpec {
    as_written: Value,
    problem: InvalidClass,
}

impl VirtualMachineClass {
    /// A class with no annotations and no status.
    pub fn new(name: impl Into<String>, spec: ClassSpec) -> Self {
        Self {
            metadata: k8s::Metadata {
                name: name.into(),
                ..k8s::Metadata::default()
            },
            spec: Ok(spec),
            status: None,
            unknown_fields: Vec::new(),
        }
    }

    /// The class's name.
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    /// The spec, if it is readable, its `cpu` is consistent and its selectors are valid.
    pub fn spec(&self) -> Result<&ClassSpec, InvalidClass> {
        let spec = self.readable_spec()?;
        spec.check().map(|()| spec)
    }

    /// The spec as it was read, valid or not.
    pub fn readable_spec(&self) -> Result<&ClassSpec, InvalidClass> {
        self.spec.as_ref().map_err(|spec| spec.problem.clone())
    }

    /// The fields of the spec that were skipped: misspelt, or of a later API.
    pub fn unknown_fields(&self) -> &[String] {
        &self.unknown_fields
    }

    /// Whether it is marked as the class of VMs that name none.
    pub fn is_default(&self) -> bool {
        self.metadata.annotation(DEFAULT_ANNOTATION) == Some("true")
    }

    /// Whether it is being deleted.
    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }
}

#[derive(Deserialize)]
struct WireClass {
    metadata: k8s::Metadata,
    #[serde(default)]
    spec: Value,
    status: Option<ClassStatus>,
}

impl From<WireClass> for VirtualMachineClass {
    fn from(mut wire: WireClass) -> Self {
        drop_nulls(&mut wire.spec);
        let spec = from_value(&wire.spec).map_err(|fault| {
            let fault = fault.in_field("spec");
            match wire.spec {
                Value::Null => InvalidClass::new(fault.path(), "it is missing"),
                _ => InvalidClass::new(fault.path(), fault.cause()),
            }
        });
        let mut unknown_fields = Vec::new();
        if let Ok(Ok(understood)) = spec.as_ref().map(serde_json::to_value::<&ClassSpec>) {
            find_skipped("spec", &wire.spec, &understood, &mut unknown_fields);
        }
        Self {
            unknown_fields,
            metadata: wire.metadata,
            spec: spec.map_err(|problem| UnreadableSpec {
                as_written: wire.spec,
                problem,
            }),
            status: wire.status,
        }
    }
}

/// As the API server does.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn find_skipped(place: &str, written: &Value, understood: &Value, skipped: &mut Vec<String>) {
    match written {
        Value::Object(fields) => fields.iter().for_each(|(name, field)| {
            let place = format!("{place}.{name}");
            find_skipped(&place, field, &understood[name], skipped);
        }),
        Value::Array(items) => items.iter().enumerate().for_each(|(at, item)| {
            find_skipped(&format!("{place}[{at}]"), item, &understood[at], skipped);
        }),
        Value::Null => {}
        _ if understood.is_null() => skipped.push(place.to_owned()),
        _ => {}
    }
}

/// The spec may be one that hostcap could not read, so the CRD alone describes a valid one.
impl JsonSchema for VirtualMachineClass {
    fn schema_name() -> Cow<'static, str> {
        KIND.into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "object",
            "required": ["apiVersion", "kind", "metadata", "spec"],
            "properties": {
                "apiVersion": {"const": Version::V1alpha3.api_version()},
                "kind": {"const": KIND},
                "metadata": generator.subschema_for::<k8s::Metadata>(),
                "spec": {"description": "The spec as it was given. `hostcap crd` has its schema."},
                "status": generator.subschema_for::<ClassStatus>(),
            },
        })
    }
}

impl Serialize for VirtualMachineClass {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(Some(4 + usize::from(self.status.is_some())))?;
        object.serialize_entry("apiVersion", &Version::V1alpha3.api_version())?;
        object.serialize_entry("kind", KIND)?;
        object.serialize_entry("metadata", &self.metadata)?;
        match &self.spec {
            Ok(spec) => object.serialize_entry("spec", spec)?,
            Err(spec) => object.serialize_entry("spec", &spec.as_written)?,
        }
        if let Some(status) = &self.status {
            object.serialize_entry("status", status)?;
        }
        object.end()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn class(spec: Value) -> VirtualMachineClass {
        serde_json::from_value(json!({"metadata": {"name": "a"}, "spec": spec})).unwrap()
    }

    #[test]
    fn both_versions_read_alike() {
        let with = |fractions, default| {
            class(json!({"cpu": {"type": "Host"}, "sizingPolicies": [{
                "cores": {"min": 1, "max": 4},
                "coreFractions": fractions,
                "defaultCoreFraction": default,
            }]}))
        };
        let old = with(json!([5, 100]), json!(5));
        assert!(old.spec().is_ok());
        assert_eq!(old, with(json!(["5%", "100%"]), json!("5%")));
    }

    #[test]
    fn an_odd_class_is_read_and_says_what_is_wrong() {
        let host = json!({"type": "Host"});
        let policy = json!({"cores": {"min": 1, "max": 2}, "memory": {"min": "1GB"}});
        let near = json!({"matchExpressions": [{"key": "a", "operator": "Near"}]});
        for (spec, place) in [
            (json!(null), "spec: it is missing"),
            (json!({}), "spec: the object has no cpu"),
            (
                json!({"cpu": host, "tolerations": "all"}),
                "spec.tolerations: the value must be a list",
            ),
            (json!({"cpu": {"type": "Best"}}), "spec.cpu.type: "),
            (json!({"cpu": {"type": "Model"}}), "spec.cpu.model: "),
            (
                json!({"cpu": host, "nodeSelector": near}),
                "spec.nodeSelector: matchExpressions[0]",
            ),
            (
                json!({"cpu": host, "sizingPolicies": [policy]}),
                "spec.sizingPolicies[0].memory.min: ",
            ),
        ] {
            let class = class(spec.clone());
            let problem = class.spec().unwrap_err().to_string();
            assert!(problem.starts_with(place), "{problem}");
            assert_eq!(serde_json::to_value(&class).unwrap()["spec"], spec);
        }
    }

    #[test]
    fn a_misspelt_field_is_noticed() {
        let class = class(json!({
            "cpu": {"type": "Host"},
            "nodeSelector": {"matchLabels": null, "matchExpressions": [], "zone": "a"},
            "tolerations": null,
        }));
        assert_eq!(class.unknown_fields(), ["spec.nodeSelector.zone"]);
    }

    #[test]
    fn an_odd_status_keeps_its_features() {
        let status: ClassStatus = serde_json::from_value(json!({
            "phase": "",
            "cpuFeatures": {"enabled": ["avx"]},
            "maxAllocatableResources": {"cpu": "1e1.5"},
            "conditions": [{"type": "Theirs", "status": "True", "reason": "Because"}],
        }))
        .unwrap();
        assert_eq!(status.phase, Phase::Pending);
        assert!(status.cpu_features.enabled.contains("avx"));
        assert_eq!(status.conditions[0].reason.to_string(), "Because");
    }
}
