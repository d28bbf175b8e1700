//! Kubernetes' own small languages: quantities, labels, selectors, taints, pods, quotas,
//! disruption budgets and object metadata.

mod affinity;
mod budget;
mod inter_pod;
mod interner;
mod label_set;
mod label_syntax;
mod launchers;
mod longhorn;
mod metadata;
pub mod node;
mod pod;
mod policies;
mod quantity;
mod quota;
mod resources;
mod selector;
mod taint;

pub(crate) use affinity::NodeSelectorTerm;
pub use budget::DisruptionBudget;
pub(crate) use budget::Keeper;
pub(crate) use inter_pod::{PodProfile, PodTerm, PodTerms, SpreadConstraint};
pub use interner::Interner;
pub(crate) use interner::Shared;
pub use label_set::Labels;
pub(crate) use label_set::{LabelMeaning, LazyMeaning};
pub use label_syntax::{InvalidLabel, check_key, check_value};
pub(crate) use launchers::Launchers;
pub use longhorn::LonghornReplica;
pub use metadata::Metadata;
pub(crate) use metadata::null_as_empty;
pub(crate) use pod::CephRole;
pub use pod::{Namespace, Pod};
pub(crate) use policies::ObjectName;
pub use policies::Policies;
pub use quantity::{InvalidQuantity, Quantity};
pub(crate) use quota::QuotaDoubt;
pub use quota::ResourceQuota;
pub(crate) use resources::{Resource, Resources};
pub use selector::{InvalidSelector, Operator, Requirement, Selector, SelectorKind};
pub use taint::{Effect, Taint, Toleration, TolerationOperator};
