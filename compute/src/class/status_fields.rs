//! What the controller found. These doc comments are the CRD's descriptions.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use crate::cpu::FeatureSet;
use crate::k8s::{Quantity, null_as_empty};

/// What the cluster's nodes make of the class.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("required" = ["phase"]))]
pub struct ClassStatus {
    /// Ready once the class can be put on VMs.
    #[serde(default, deserialize_with = "odd_as_empty")]
    pub phase: Phase,
    /// For types Discovery and Features: the guest's CPU as a named model and its differences.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_model: Option<CpuModel>,
    /// For types Discovery and Features.
    #[serde(default, deserialize_with = "null_as_empty")]
    #[serde(skip_serializing_if = "CpuFeatures::is_empty")]
    pub cpu_features: CpuFeatures,
    /// The nodes that support the CPU and match the selector. Omitted for the host types.
    #[serde(default, deserialize_with = "null_as_empty")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub available_nodes: Vec<Arc<str>>,
    /// The most allocatable cpu and memory of any of those nodes, each on its own.
    #[serde(default, deserialize_with = "odd_as_empty")]
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub max_allocatable_resources: BTreeMap<String, Quantity>,
    /// The room that the class's nodes have now. It is there only while the VM watch runs.
    #[serde(default, deserialize_with = "odd_as_empty")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity: Option<ClassCapacity>,
    /// What is in order and what is not.
    #[serde(default, deserialize_with = "odd_as_empty")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

/// The room that the class's nodes have now. It is there only while the VM watch runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClassCapacity {
    /// The largest VM that one node has room for. Omitted if there is room for none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub largest_vm: Option<LargestVm>,
    /// Whether the VMs on the class's nodes can start again after any one node fails. Omitted if that is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub survives_node_failure: Option<bool>,
}

/// The largest VM that one node has room for. Omitted if there is room for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LargestVm {
    /// Its cores.
    pub cpu: Quantity,
    /// Its guest's memory.
    pub memory: Quantity,
}

/// Whether a class can be used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    /// It has no CPU or no node yet.
    #[default]
    Pending,
    /// The class has a CPU and, unless it follows the host, a node.
    Ready,
    /// It is being deleted.
    Terminating,
}

/// For types Discovery and Features: the guest's CPU as a named model and its differences.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct CpuModel {
    /// As the nodes' cpu-model labels spell it.
    pub name: String,
    /// What the guest gets beyond the model.
    #[serde(default, skip_serializing_if = "FeatureSet::is_empty")]
    pub require: FeatureSet,
    /// What the model has and the guest does not get.
    #[serde(default, skip_serializing_if = "FeatureSet::is_empty")]
    pub disable: FeatureSet,
    /// The mitigations that only one vendor's nodes have. The guest gets them on those nodes.
    #[serde(default, skip_serializing_if = "FeatureSet::is_empty")]
    pub optional: FeatureSet,
}

/// For types Discovery and Features.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CpuFeatures {
    /// What the guest gets.
    #[serde(default, skip_serializing_if = "FeatureSet::is_empty")]
    pub enabled: FeatureSet,
    /// What all available nodes offer beyond that.
    #[serde(default, skip_serializing_if = "FeatureSet::is_empty")]
    pub not_enabled_common: FeatureSet,
}

/// A standard Kubernetes condition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("required" = ["lastTransitionTime", "message", "reason", "status", "type"]))]
pub struct Condition {
    /// What the condition is about.
    #[schemars(with = "String", length(max = 316))]
    pub r#type: ConditionType,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// The cause in one word.
    #[schemars(with = "String", length(min = 1, max = 1024))]
    pub reason: ConditionReason,
    /// The cause for people. It is empty where all is in order.
    #[serde(default)]
    #[schemars(length(max = 32768))]
    pub message: String,
    /// When the status or the reason last changed.
    #[serde(default)]
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: String,
    /// The generation of the spec that the condition describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

/// What a condition is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ConditionType {
    /// The class has a CPU and, unless it follows the host, a node.
    Ready,
    /// A discovery has frozen its result.
    Discovered,
    /// Some node of the class takes new VMs now.
    Schedulable,
    /// No hazard is known to migrations between the class's nodes.
    MigrationSafe,
    /// A new discovery would give another result.
    Drifted,
    /// VMs keep the class from being deleted.
    InUse,
    /// Several classes are the default. Each of them has this condition until only one is.
    DefaultConflict,
    /// Another controller's.
    #[serde(untagged)]
    Other(String),
}

/// Whether a condition holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    /// It holds.
    True,
    /// It does not hold.
    False,
    /// The evidence does not say.
    Unknown,
}

/// The cause of a condition's status, in one word.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ConditionReason {
    /// The features are frozen.
    DiscoverySucceeded,
    /// The pool is empty, shares no feature, or has an unknown profile.
    DiscoveryFailed,
    /// The class is not of type Discovery.
    DiscoverySkip,
    /// The class is ready.
    SuitableNodesFound,
    /// A discovery has no result yet.
    NoCpuFeaturesEnabled,
    /// No node has the CPU and matches the selector.
    NoSuitableNodesFound,
    /// VMs still use the class.
    VirtualMachineClassInUse,
    /// The spec or the frozen record cannot be used.
    InvalidSpec,
    /// A node of the pool has no labels, or stale ones.
    WaitingForNodes,
    /// The result has not held for long enough to be frozen.
    Settling,
    /// The old result holds while a new one is awaited.
    RediscoveryPending,
    /// Some node takes new VMs.
    SchedulableNodesFound,
    /// Every node is cordoned, tainted or not ready.
    NoSchedulableNodes,
    /// Nothing is known to stop a migration.
    NoKnownHazard,
    /// The nodes have CPUs of several vendors.
    MixedVendors,
    /// The nodes share no model.
    NoCommonModel,
    /// A guest could not move between some of the nodes.
    UnlikeHosts,
    /// A node's labels may not describe its host.
    UnverifiedLabels,
    /// The CPU has features that can break migration.
    HazardousFeatures,
    /// Too little is known of a node's CPU.
    UnknownCpus,
    /// The class has no CPU yet.
    NotFrozen,
    /// A new discovery would give the same result.
    PoolUnchanged,
    /// The pool has no node any more.
    PoolEmpty,
    /// A node of the pool lacks a frozen feature.
    FeaturesLost,
    /// A node of the pool lacks the frozen model.
    ModelLost,
    /// The profile would leave out something that is frozen.
    ProfileChanged,
    /// The pool now shares more features.
    FeaturesGained,
    /// A new choice of model would give a better-formed CPU.
    IllFormedCpu,
    /// The API server does not keep the frozen annotation.
    FrozenRecordRefused,
    /// Another class is the default too.
    SeveralDefaultClasses,
    /// Another controller's.
    #[serde(untagged)]
    Other(String),
}

impl ClassStatus {
    /// The condition of this type, if there is one.
    pub fn condition(&self, r#type: &ConditionType) -> Option<&Condition> {
        self.conditions.iter().find(|c| c.r#type == *r#type)
    }
}

impl Condition {
    /// `false` for what is in order, and for what only follows from another condition.
    pub fn is_problem(&self) -> bool {
        match self.reason {
            ConditionReason::DiscoverySkip
            | ConditionReason::NotFrozen
            | ConditionReason::NoCpuFeaturesEnabled => false,
            ConditionReason::NoSuitableNodesFound => self.r#type != ConditionType::MigrationSafe,
            _ => !self.message.is_empty(),
        }
    }
}

impl CpuFeatures {
    /// Whether both lists are empty.
    pub fn is_empty(&self) -> bool {
        self.enabled.is_empty() && self.not_enabled_common.is_empty()
    }
}

macro_rules! display_as_on_the_wire {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}

display_as_on_the_wire!(Phase, ConditionType, ConditionStatus, ConditionReason);

/// For fields that the controller computes anew on every pass, so that nothing is lost.
fn odd_as_empty<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned + Default,
{
    let value = serde_json::Value::deserialize(deserializer)?;
    Ok(T::deserialize(value).unwrap_or_default())
}
