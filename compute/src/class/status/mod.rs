//! A class's status, from the class and the cluster's nodes.
//!
//! ```text
//! class ──▶ Membership ──┐                 ┌──▶ status
//!                        ├──▶ evaluate ────┤
//! Nodes ──▶ NodeIndex ───┘                 └──▶ frozen record
//! ```
//!
//! ```
//! use hostcap_compute::cpu::catalog::Catalog;
//! use hostcap_compute::class::{ClassSpec, CpuSpec, CpuType, VirtualMachineClass};
//! use hostcap_compute::class::status::{NodeIndex, status_of};
//! use hostcap_compute::k8s::node::keys::CPU_FEATURE;
//! use hostcap_compute::k8s::node::Node;
//!
//! let node = |name, features: &[&str]| {
//!     Node::new(name, features.iter().map(|f| (CPU_FEATURE.key(f), "true")).collect())
//! };
//! let nodes = NodeIndex::from_iter([node("old", &["aes"]), node("new", &["aes", "avx2"])]);
//! let class = VirtualMachineClass::new("any", ClassSpec::new(CpuSpec::of_type(CpuType::Discovery)));
//! let status = status_of(&class, &nodes, Catalog::builtin(), "2026-01-01T00:00:00Z");
//! assert_eq!(status.cpu_features.enabled.to_string(), "aes");
//! ```

mod conditions;
mod discovery;
mod frozen;
mod index;
mod membership;
mod migration;
mod model;
mod node_set;
#[cfg(test)]
mod tests;
mod transition;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use frozen::pinned;
use frozen::{Frozen, Stored};
pub use index::{NodeChange, NodeIndex};
pub use membership::{Membership, MembershipVerdict};
use node_set::NodeSet;
pub use transition::{Transition, transitions};

use crate::class::{
    ClassSpec, ClassStatus, Condition, ConditionReason, ConditionStatus, ConditionType,
    CpuFeatures, CpuType, Phase, VirtualMachineClass,
};
use crate::cpu::FeatureSet;
use crate::cpu::catalog::Catalog;
use crate::k8s::Quantity;

/// The most that `availableNodes` may take as JSON. With 256 KiB of annotations, this keeps a
/// class under etcd's default limit of 1.5 MiB.
pub const NAME_BUDGET: usize = 1 << 20;
/// Two quotes and a comma.
const NAME_PUNCTUATION: usize = 3;
const LONGEST_NODE_NAME: usize = 253;

impl ClassStatus {
    /// Whether `available_nodes` is so full that it may hold only the first names.
    pub(crate) fn is_cut(&self) -> bool {
        let names = self.available_nodes.iter().map(|name| name.len());
        let with_one_more = names.chain([LONGEST_NODE_NAME]);
        with_one_more.map(|it| it + NAME_PUNCTUATION).sum::<usize>() > NAME_BUDGET
    }
}

/// What an evaluation depends on besides the class and the nodes.
#[derive(Clone, Copy, Debug)]
pub struct EvalContext<'a> {
    /// The CPU models and features.
    pub catalog: &'a Catalog,
    /// RFC 3339, for conditions that change.
    pub now: &'a str,
    /// Which result of a discovery may be frozen.
    pub settled: Settled<'a>,
    /// How long a result must hold to count as settled, for the message of a class that waits.
    pub settle_time: Duration,
    /// The VMs of a terminating class, sorted. `None` leaves `InUse` as it is.
    pub users: Option<&'a [String]>,
    /// How many bytes the names in `availableNodes` may take.
    pub name_budget: usize,
    /// Why the frozen record cannot be stored. The status then shows only what is stored already.
    pub record_refusal: Option<&'a str>,
    /// The names of all classes that are marked as the default.
    pub default_classes: &'a [&'a str],
}

/// Which result of a discovery has held for long enough to be frozen.
#[derive(Clone, Copy, Debug)]
pub enum Settled<'a> {
    /// Whatever is found.
    Any,
    /// Only these features.
    Only(&'a FeatureSet),
    /// No result yet.
    None,
}

/// A class's status, with what a controller has to store for it.
#[derive(Clone, Debug)]
pub struct Evaluation {
    /// The status to write.
    pub status: ClassStatus,
    /// The rule that chose the available nodes, including what this evaluation froze.
    pub membership: Membership,
    /// Counted for the host types too, and before any cut to the size limit.
    pub available: usize,
    /// A new value of the frozen annotation. It must be stored before the status.
    pub record: Option<String>,
    /// Whether that record comes from the nodes, and does not just restore what the status shows.
    pub is_record_new: bool,
    /// What a discovery found, if it is not yet in the annotation.
    pub candidate: Option<FeatureSet>,
}

impl<'a> EvalContext<'a> {
    /// With no time to settle.
    pub fn new(catalog: &'a Catalog, now: &'a str) -> Self {
        Self {
            catalog,
            now,
            settled: Settled::Any,
            settle_time: Duration::ZERO,
            users: None,
            name_budget: NAME_BUDGET,
            record_refusal: None,
            default_classes: &[],
        }
    }
}

/// The status that the controller would write. `now` is an RFC 3339 time.
pub fn status_of(
    class: &VirtualMachineClass,
    nodes: &NodeIndex,
    catalog: &Catalog,
    now: &str,
) -> ClassStatus {
    evaluate(class, nodes, &EvalContext::new(catalog, now)).status
}

/// Works out the status of a class on these nodes, and what it freezes.
pub fn evaluate(
    class: &VirtualMachineClass,
    nodes: &NodeIndex,
    context: &EvalContext<'_>,
) -> Evaluation {
    let (mut evaluation, mut findings) = match Stored::of(class) {
        _ if class.is_terminating() => return terminating(class, nodes, context),
        Ok((spec, stored)) => live(class, spec, stored, nodes, context),
        Err(problem) => pending(class, ConditionReason::InvalidSpec, problem),
    };
    findings.extend(conditions::default_conflict(class, context.default_classes));
    let conditions = conditions::stamp(findings, class, context.now);
    let stored = class.status.iter().flat_map(|status| &status.conditions);
    let foreign = stored.filter(|c| matches!(c.r#type, ConditionType::Other(_)));
    evaluation.status.conditions = conditions.chain(foreign.cloned()).collect();
    evaluation.status.observed_generation = class.metadata.generation;
    evaluation
}

fn live(
    class: &VirtualMachineClass,
    spec: &ClassSpec,
    stored: Stored,
    nodes: &NodeIndex,
    context: &EvalContext<'_>,
) -> (Evaluation, Vec<Condition>) {
    let catalog = context.catalog;
    let unfrozen = Membership::new(class, spec, None);
    let pool = unfrozen.pool(nodes);
    let mut search = discovery::search(class, spec, stored.frozen(), &pool, context);
    let mut frozen = search.found.as_ref().or(stored.frozen()).cloned();
    let mut membership = Membership::new(class, spec, frozen.as_ref());
    let mut available = membership.members(nodes);
    if spec.cpu.r#type == CpuType::Features && available.is_empty() && search.found.is_some() {
        // There is nothing to choose a model from, so an earlier choice stands.
        frozen = stored.frozen().cloned();
        membership = Membership::new(class, spec, frozen.as_ref());
    } else if let Some(frozen) = frozen.as_mut().filter(|frozen| frozen.model_pending) {
        model::choose(frozen, spec.cpu.r#type, &available, &pool, catalog);
        membership = Membership::new(class, spec, Some(frozen));
    }

    let record = frozen.as_ref().filter(|frozen| !stored.records(frozen));
    let is_record_new = record.is_some() && record != stored.frozen();
    let record = record.cloned().map(Frozen::into_text);
    if let Some(cause) = context.record_refusal.filter(|_| record.is_some()) {
        let reason = ConditionReason::FrozenRecordRefused;
        let why = conditions::record_refused(cause);
        frozen = stored.frozen().filter(|kept| !kept.model_pending).cloned();
        if frozen.is_none() {
            let (mut evaluation, findings) = pending(class, reason, why);
            (evaluation.record, evaluation.is_record_new) = (record, is_record_new);
            evaluation.candidate = search.candidate;
            return (evaluation, findings);
        }
        // VMs may depend on the earlier CPU, so the class stays usable.
        membership = Membership::new(class, spec, frozen.as_ref());
        available = membership.members(nodes);
        let why = format!("The earlier result stays for now. {why}");
        search.finding = ConditionType::Discovered.yes(reason, why);
    }

    let enabled = match (spec.cpu.r#type, &frozen) {
        (_, Some(frozen)) => frozen.features.clone(),
        (CpuType::Features, None) => spec.cpu.features.iter().collect(),
        _ => FeatureSet::new(),
    };
    let not_enabled_common = match spec.cpu.r#type {
        CpuType::Discovery | CpuType::Features => available.common() - &enabled,
        _ => FeatureSet::new(),
    };
    let available_nodes = match spec.cpu.r#type.follows_host() {
        true => Vec::new(),
        false => names_within(&available, context.name_budget),
    };
    let caveats = frozen
        .as_ref()
        .map(|frozen| model::caveats(frozen, spec.cpu.r#type, catalog));
    let ready = conditions::ready(
        spec,
        &enabled,
        caveats.unwrap_or_default(),
        &available,
        available_nodes.len(),
    );
    let status = ClassStatus {
        phase: match ready.status {
            ConditionStatus::True => Phase::Ready,
            _ => Phase::Pending,
        },
        cpu_model: frozen.as_ref().and_then(|frozen| frozen.cpu_model.clone()),
        cpu_features: CpuFeatures {
            enabled,
            not_enabled_common,
        },
        available_nodes,
        max_allocatable_resources: max_allocatable(&available),
        ..ClassStatus::default()
    };
    let mut drift = discovery::drift(class, spec, frozen.as_ref(), &pool, catalog);
    if let Some(frozen) = &frozen
        && drift.status != ConditionStatus::True
    {
        drift = model::ill_formed_drift(frozen, spec.cpu.r#type, &available, &pool, catalog)
            .unwrap_or(drift);
    }
    let findings = vec![
        ready,
        search.finding,
        conditions::schedulable(spec, &available),
        migration::safety(spec, &status, &available, catalog),
        drift,
    ];
    let evaluation = Evaluation {
        status,
        membership,
        available: available.len(),
        record,
        is_record_new,
        candidate: search.candidate,
    };
    (evaluation, findings)
}

/// A class without nodes. Its frozen CPU stays in the status, which may be the only good copy.
fn pending(
    class: &VirtualMachineClass,
    reason: ConditionReason,
    problem: impl ToString,
) -> (Evaluation, Vec<Condition>) {
    let mut status = ClassStatus::default();
    if let Some(stored) = &class.status {
        status.cpu_model.clone_from(&stored.cpu_model);
        status.cpu_features.enabled = stored.cpu_features.enabled.clone();
    }
    let finding = ConditionType::Ready.no(reason, problem);
    (Evaluation::freezing_nothing(class, status), vec![finding])
}

fn terminating(
    class: &VirtualMachineClass,
    nodes: &NodeIndex,
    context: &EvalContext<'_>,
) -> Evaluation {
    let mut status = class.status.clone().unwrap_or_default();
    status.phase = Phase::Terminating;
    status.observed_generation = class.metadata.generation;
    if let Some(users) = context.users {
        (status.conditions).retain(|condition| condition.r#type != ConditionType::InUse);
        let in_use = conditions::stamp(conditions::in_use(users), class, context.now);
        status.conditions.extend(in_use);
    }
    let mut evaluation = Evaluation::freezing_nothing(class, status);
    evaluation.available = evaluation.membership.members(nodes).len();
    evaluation
}

impl Evaluation {
    fn freezing_nothing(class: &VirtualMachineClass, status: ClassStatus) -> Self {
        Self {
            status,
            membership: Membership::of(class),
            available: 0,
            record: None,
            is_record_new: false,
            candidate: None,
        }
    }
}

fn names_within(available: &NodeSet<'_>, mut budget: usize) -> Vec<Arc<str>> {
    let spend = |name: &Arc<str>| {
        budget = budget.checked_sub(name.len() + NAME_PUNCTUATION)?;
        Some(name.clone())
    };
    available.names().map_while(spend).collect()
}

fn max_allocatable(available: &NodeSet<'_>) -> BTreeMap<String, Quantity> {
    let names = ["cpu", "memory"].map(str::to_owned).into_iter();
    let most = names.zip(available.largest().into_iter().flatten());
    most.filter(|(_, most)| most.nanos() > 0).collect()
}
