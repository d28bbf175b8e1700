//! What a class asks for. These doc comments are the CRD's descriptions.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CoreFraction, InvalidClass, Percent};
use crate::k8s::{Quantity, Selector, SelectorKind, Toleration};

/// The CPU, the placement and the allowed sizes of the class's VMs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClassSpec {
    /// The virtual CPU. It cannot be changed.
    pub cpu: CpuSpec,
    /// The nodes that the VMs may run on. Empty means any.
    #[serde(default, skip_serializing_if = "Selector::is_empty")]
    pub node_selector: Selector,
    /// Added to each VM's own tolerations.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// The allowed sizes, by ranges of cores that do not overlap. Empty allows any size.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub sizing_policies: Vec<SizingPolicy>,
}

/// The virtual CPU. It cannot be changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self == oldSelf", "message": "cpu cannot be changed; create another class"},
    {"rule": "has(self.model) == (self.type == 'Model')", "fieldPath": ".model", "message": "it is required for type Model, and not allowed otherwise"},
    {"rule": "has(self.features) == (self.type == 'Features')", "fieldPath": ".features", "message": "it is required for type Features, and not allowed otherwise"},
    {"rule": "!has(self.discovery) || self.type == 'Discovery'", "fieldPath": ".discovery", "message": "it is allowed only for type Discovery"},
]))]
pub struct CpuSpec {
    /// Host is host-model, and HostPassthrough is host-passthrough. Discovery takes what a pool of
    /// nodes has in common, Model names a model, and Features lists features.
    pub r#type: CpuType,
    /// For type Model: libvirt's name of the model.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub model: Option<String>,
    /// For type Features: what a node must offer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1))]
    pub features: Vec<String>,
    /// For type Discovery.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub discovery: Option<Discovery>,
}

/// Host is host-model, and HostPassthrough is host-passthrough. Discovery takes what a pool of
/// nodes has in common, Model names a model, and Features lists features.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum CpuType {
    /// KubeVirt's `host-model`.
    Host,
    /// KubeVirt's `host-passthrough`.
    HostPassthrough,
    /// What a pool of nodes has in common.
    Discovery,
    /// A named model.
    Model,
    /// A list of features.
    Features,
}

/// For type Discovery.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Discovery {
    /// The nodes whose features are intersected. Empty means all. It does not limit placement.
    #[serde(default, skip_serializing_if = "Selector::is_empty")]
    pub node_selector: Selector,
}

/// The sizes allowed for one range of cores.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SizingPolicy {
    /// The numbers of cores that the policy covers, both ends included.
    pub cores: CoreRange,
    /// The allowed shares of each core. Empty allows any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub core_fractions: Vec<Percent>,
    /// The fraction of a VM that states none. Unset means Auto, or 100% if fractions are listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_core_fraction: Option<CoreFraction>,
    /// The allowed values of a VM's dedicatedCpuPlacement. Empty allows both.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dedicated_cores: Vec<bool>,
    /// The allowed memory. A bound or step of zero is the same as none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<MemoryPolicy>,
}

/// The numbers of cores that the policy covers, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.max > self.min", "message": "max must be greater than min"},
    {"rule": "!has(self.step) || self.max > self.step", "message": "max must be greater than step"},
]))]
pub struct CoreRange {
    /// The fewest cores.
    #[schemars(range(min = 1))]
    pub min: u32,
    /// The most cores.
    #[schemars(range(max = 1024))]
    pub max: u32,
    /// Steps count from min, and max is always allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub step: Option<u32>,
}

/// The allowed memory. A bound or step of zero is the same as none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemoryPolicy {
    /// The least memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<Quantity>,
    /// The most memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<Quantity>,
    /// Steps count from min. They apply to the total if max is set, and per core if perCore.max is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<Quantity>,
    /// Bounds on the memory divided by the number of cores.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_core: Option<PerCoreMemory>,
}

/// Bounds on the memory divided by the number of cores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PerCoreMemory {
    /// The least memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<Quantity>,
    /// The most memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<Quantity>,
}

impl ClassSpec {
    /// Any size, on any node.
    pub fn new(cpu: CpuSpec) -> Self {
        Self {
            cpu,
            node_selector: Selector::default(),
            tolerations: Vec::new(),
            sizing_policies: Vec::new(),
        }
    }

    pub(super) fn check(&self) -> Result<(), InvalidClass> {
        self.cpu.check()?;
        (self.node_selector.validate(SelectorKind::Node))
            .map_err(|cause| InvalidClass::new("spec.nodeSelector", cause))
    }
}

impl CpuSpec {
    /// With no model, features or discovery selector.
    pub fn of_type(r#type: CpuType) -> Self {
        Self {
            r#type,
            model: None,
            features: Vec::new(),
            discovery: None,
        }
    }

    /// The nodes that a discovery looks at; `None` is all of them.
    pub(crate) fn discovery_selector(&self) -> Option<&Selector> {
        self.discovery.as_ref().map(|d| &d.node_selector)
    }

    fn check(&self) -> Result<(), InvalidClass> {
        let has_model = self.model.as_ref().is_some_and(|model| !model.is_empty());
        for (field, owner, present) in [
            ("model", CpuType::Model, has_model),
            ("features", CpuType::Features, !self.features.is_empty()),
            ("discovery", CpuType::Discovery, self.discovery.is_some()),
        ] {
            let cause = match (present, self.r#type == owner) {
                (true, false) => "it is allowed only",
                (false, true) if owner != CpuType::Discovery => "it is required",
                _ => continue,
            };
            let cause = format!("{cause} for type {owner}");
            return Err(InvalidClass::new(format!("spec.cpu.{field}"), cause));
        }
        (self.discovery_selector())
            .map_or(Ok(()), |selector| selector.validate(SelectorKind::Label))
            .map_err(|cause| InvalidClass::new("spec.cpu.discovery.nodeSelector", cause))
    }
}

impl CpuType {
    /// Whether the guest's CPU is that of whichever node it starts on.
    pub(crate) fn follows_host(self) -> bool {
        matches!(self, Self::Host | Self::HostPassthrough)
    }
}

impl fmt::Display for CpuType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
