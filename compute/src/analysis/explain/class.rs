//! Why each node is in a class or out of it, and what a change of hosts does to the class.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

use crate::class::status::{EvalContext, Evaluation, MembershipVerdict, NodeIndex, evaluate};
use crate::class::{
    ClassStatus, Condition, ConditionType, FROZEN_ANNOTATION, Phase, VirtualMachineClass,
};
use crate::cpu::catalog::Catalog;
use crate::cpu::{FeatureSet, INVTSC};
use crate::k8s::Labels;
use crate::k8s::node::{Node, keys};

/// A class's status as hostcap works it out, with why each node is in the class or out of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClassAccount {
    /// The class's `metadata.name`.
    pub name: String,
    /// The phase that follows from the nodes that were read.
    pub phase: Phase,
    /// The CPU model that the class has pinned, else the one that its spec names, if any.
    pub model: Option<String>,
    /// What the guest gets, for types Discovery and Features.
    pub features: FeatureSet,
    /// The messages of the conditions that are not as they should be.
    pub problems: Vec<String>,
    /// The available nodes first.
    pub nodes: Vec<NodeMembership>,
    /// The phase in the class's own status, if it has one.
    pub stored_phase: Option<Phase>,
    /// Where that status lists other nodes than we would.
    pub differences: Vec<Difference>,
}

/// Nodes that are in a class, or out of it for the same reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeMembership {
    /// The nodes' names, sorted.
    pub hosts: Vec<String>,
    /// The class has them.
    pub available: bool,
    /// They are out only because their evidence cannot show what the class needs.
    pub unknown: bool,
    /// Completes a sentence that starts with a node's name.
    pub reason: String,
    /// The class's CPU model, if they are out for lack of it.
    pub lacks_model: Option<String>,
    /// The class's features that they lack; empty if they are in, or out for another reason.
    pub lacks_features: FeatureSet,
}

/// Nodes on which the stored status and hostcap disagree for the same reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Difference {
    /// The nodes' names, sorted.
    pub hosts: Vec<String>,
    /// Whether the stored status lists them.
    pub listed: bool,
    /// hostcap's verdict and the likely cause. Completes a sentence that starts with a node's name.
    pub why: String,
}

/// What becomes of a class, with its CPU frozen on the hosts before, on the hosts after.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClassChange {
    /// The class's `metadata.name`.
    pub name: String,
    /// The phase that follows from the hosts before the change.
    pub phase_before: Phase,
    /// The phase that follows from the hosts after it.
    pub phase_after: Phase,
    /// How many nodes are available to the class before the change.
    pub nodes_before: usize,
    /// How many are available after it.
    pub nodes_after: usize,
    /// The names of the nodes that become available, sorted.
    pub gained: Vec<String>,
    /// The nodes that are no longer available, grouped by reason.
    pub lost: Vec<NodeMembership>,
    /// New hosts that the class does not take.
    pub refused: Vec<NodeMembership>,
    /// The problems that it did not have before.
    pub problems: Vec<String>,
}

impl ClassAccount {
    /// Evaluates the class on `nodes`, and compares the result with its stored status.
    pub fn of(class: &VirtualMachineClass, nodes: &NodeIndex, context: &EvalContext) -> Self {
        let evaluation = evaluate(class, nodes, context);
        let status = &evaluation.status;
        let named = || class.readable_spec().ok()?.cpu.model.clone();
        let pinned = status.cpu_model.as_ref().map(|model| model.name.clone());
        let names = nodes.nodes().map(|node| node.name.as_str());
        Self {
            name: class.name().to_owned(),
            phase: status.phase,
            model: pinned.or_else(named),
            features: status.cpu_features.enabled.clone(),
            problems: problems(status).map(worded).collect(),
            nodes: memberships(&evaluation, nodes, names),
            stored_phase: class.status.as_ref().map(|stored| stored.phase),
            differences: differences(class, &evaluation, nodes),
        }
    }
}

impl ClassChange {
    /// Evaluates the class on `before`, then on `after` with what the first evaluation froze.
    pub fn of(
        class: &VirtualMachineClass,
        before: &NodeIndex,
        after: &NodeIndex,
        context: &EvalContext,
    ) -> Self {
        let old = evaluate(class, before, context);
        let mut frozen = class.clone();
        frozen.status = Some(old.status.clone());
        let record = Some(FROZEN_ANNOTATION.to_owned()).zip(old.record.clone());
        frozen.metadata.annotations.extend(record);
        let new = evaluate(&frozen, after, context);
        let (had, has) = (members(&old, before), members(&new, after));
        let names = after.nodes().map(|node| node.name.as_str());
        let refused = names.filter(|name| before.get(name).is_none() && !has.contains(name));
        let is_the_same = |then: &Condition, now: &Condition| {
            (&then.r#type, &then.reason) == (&now.r#type, &now.reason)
                && (now.r#type != ConditionType::Drifted || then.message == now.message)
        };
        Self {
            name: class.name().to_owned(),
            phase_before: old.status.phase,
            phase_after: new.status.phase,
            nodes_before: had.len(),
            nodes_after: has.len(),
            gained: has.difference(&had).map(|it| it.to_string()).collect(),
            lost: memberships(&new, after, had.difference(&has).copied()),
            refused: memberships(&new, after, refused),
            problems: (problems(&new.status))
                .filter(|now| !problems(&old.status).any(|then| is_the_same(then, now)))
                .map(worded)
                .collect(),
        }
    }

    /// It loses a node, or is no longer ready.
    pub fn is_harmed(&self) -> bool {
        !self.lost.is_empty()
            || (self.phase_before == Phase::Ready && self.phase_after != Phase::Ready)
    }
}

fn members<'a>(evaluation: &Evaluation, nodes: &'a NodeIndex) -> BTreeSet<&'a str> {
    let members = evaluation.membership.nodes(nodes).into_iter();
    members.map(|node| node.name.as_str()).collect()
}

fn problems(status: &ClassStatus) -> impl Iterator<Item = &Condition> {
    status.conditions.iter().filter(|it| it.is_problem())
}

fn worded(condition: &Condition) -> String {
    format!(
        "{}={}: {}",
        condition.r#type, condition.status, condition.message
    )
}

fn memberships<'n>(
    evaluation: &Evaluation,
    nodes: &NodeIndex,
    names: impl Iterator<Item = &'n str>,
) -> Vec<NodeMembership> {
    // There are few distinct verdicts, and comparing them is cheaper than wording each.
    let mut gathered: Vec<(Standing, Vec<String>)> = Vec::new();
    for name in names {
        let standing = nodes
            .get(name)
            .map_or(Standing::Gone, |node| Standing::of(evaluation, node, nodes));
        match gathered.iter_mut().find(|(known, _)| *known == standing) {
            Some((_, hosts)) => hosts.push(name.to_owned()),
            None => gathered.push((standing, vec![name.to_owned()])),
        }
    }
    let memberships = gathered.into_iter().map(|(it, hosts)| it.of_hosts(hosts));
    memberships.sorted_by_key(|it| !it.available).collect()
}

/// Where a node stands with a class.
#[derive(PartialEq)]
enum Standing {
    Judged(MembershipVerdict),
    /// A capture without a hypervisor's evidence, whose silicon does not rule the class's CPU out.
    Unknown,
    Gone,
}

impl Standing {
    fn of(evaluation: &Evaluation, node: &Node, nodes: &NodeIndex) -> Self {
        let verdict = evaluation.membership.verdict(node, nodes);
        let cpu = match (&verdict, &node.silicon_alone) {
            (MembershipVerdict::In | MembershipVerdict::InvalidClass(_), _) | (_, None) => {
                return Self::Judged(verdict);
            }
            (_, Some(cpu)) => cpu,
        };
        let mut failed = evaluation.membership.unmet_selectors(node);
        // Such a capture has no CPU labels, so only its vendor can be held against it.
        let vendor = cpu
            .vendor
            .as_ref()
            .map(|it| keys::CPU_VENDOR.key(it.as_str()));
        let labels = vendor.map(|key| Labels::from_iter([(key, "true")]));
        failed.retain(|requirement| {
            let is_in = |family: keys::Prefix| family.strip(&requirement.key).is_some();
            match is_in(keys::CPU_VENDOR) {
                true => labels.as_ref().is_some_and(|it| !requirement.matches(it)),
                false => !is_in(keys::CPU_FEATURE) && !is_in(keys::CPU_MODEL),
            }
        });
        if !failed.is_empty() {
            return Self::Judged(MembershipVerdict::Selector(failed));
        }
        let lacking = cpu.offer().map(|offer| {
            let mut wanted = evaluation.status.cpu_features.enabled.clone();
            wanted.remove(INVTSC);
            wanted - offer.features - &offer.possible(Catalog::builtin())
        });
        match lacking.filter(|features| !features.is_empty()) {
            Some(features) => Self::Judged(MembershipVerdict::Lacks {
                model: None,
                features,
            }),
            None => Self::Unknown,
        }
    }

    fn of_hosts(self, hosts: Vec<String>) -> NodeMembership {
        let (lacks_model, lacks_features) = match &self {
            Self::Judged(MembershipVerdict::Lacks { model, features }) => {
                (model.clone(), features.clone())
            }
            _ => Default::default(),
        };
        NodeMembership {
            hosts,
            available: self == Self::Judged(MembershipVerdict::In),
            unknown: self == Self::Unknown,
            reason: match self {
                Self::Judged(verdict) => verdict.to_string(),
                Self::Unknown => "is not known to offer the class's CPU, as its hypervisor was not asked; capture it with `hostcap probe -o json`".to_owned(),
                Self::Gone => "is gone".to_owned(),
            },
            lacks_model,
            lacks_features,
        }
    }
}

fn differences(
    class: &VirtualMachineClass,
    evaluation: &Evaluation,
    nodes: &NodeIndex,
) -> Vec<Difference> {
    let Some(stored) = &class.status else {
        return Vec::new();
    };
    let follows_host = class
        .readable_spec()
        .is_ok_and(|spec| spec.cpu.r#type.follows_host());
    // We leave the list out for the host types, and Deckhouse fills it.
    if follows_host && stored.available_nodes.is_empty() {
        return Vec::new();
    }
    let listed: BTreeSet<&str> = stored.available_nodes.iter().map(|name| &**name).collect();
    let mut ours = members(evaluation, nodes);
    // A list that was cut says nothing of the names after its last.
    if stored.is_cut() {
        ours.retain(|name| Some(name) <= listed.last());
    }
    let is_deckhouse = nodes.nodes().any(|node| node.has_deckhouse_labels());
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for name in listed.symmetric_difference(&ours) {
        let why = match nodes.get(name) {
            None => "is not among the nodes that were read".to_owned(),
            Some(node) => {
                let verdict = evaluation.membership.verdict(node, nodes);
                let cause = cause(class, stored, node, &verdict, is_deckhouse);
                format!("{verdict}: {cause}")
            }
        };
        by_cause
            .entry((listed.contains(name), why))
            .or_default()
            .push((*name).to_owned());
    }
    by_cause
        .into_iter()
        .map(|((listed, why), hosts)| Difference { hosts, listed, why })
        .collect()
}

/// Why the stored status may say the opposite of `verdict`.
fn cause(
    class: &VirtualMachineClass,
    stored: &ClassStatus,
    node: &Node,
    verdict: &MembershipVerdict,
    is_deckhouse: bool,
) -> &'static str {
    let spec = class.readable_spec().ok();
    let mut requirements = spec
        .iter()
        .flat_map(|spec| spec.node_selector.requirements());
    let tests_for_empty = requirements
        .any(|r| r.values.iter().any(String::is_empty) && node.labels.get(&r.key).is_none());
    let lacks_invtsc = stored.cpu_features.enabled.contains(INVTSC)
        && node.guest().is_some_and(|it| !it.features.contains(INVTSC));
    let is_model_ours =
        stored.cpu_model.is_none() && spec.is_some_and(|spec| spec.cpu.model.is_none());
    let generations = stored.observed_generation.zip(class.metadata.generation);
    match verdict {
        _ if generations.is_some_and(|(seen, now)| seen < now) => {
            "the status describes an earlier spec"
        }
        _ if stored.phase == Phase::Terminating => {
            "the status of a terminating class is no longer updated"
        }
        MembershipVerdict::In | MembershipVerdict::Selector(_) if tests_for_empty => {
            "Deckhouse takes a missing label for an empty one, and Kubernetes does not"
        }
        MembershipVerdict::In if lacks_invtsc => {
            "Deckhouse demands invtsc of a node, although VMs ask for it as optional"
        }
        MembershipVerdict::In if is_deckhouse && !node.has_deckhouse_labels() => {
            "Deckhouse ignores labels in KubeVirt's spelling"
        }
        MembershipVerdict::TakesNoPart => {
            "Deckhouse goes by virt-handler's pod, and hostcap by the label that it writes"
        }
        MembershipVerdict::Lacks { features, .. } if features.is_empty() && is_model_ours => {
            "hostcap would pin that model, and the status has none"
        }
        MembershipVerdict::InvalidClass(_) => {
            "the status predates the mistake, or its controller lets it pass"
        }
        _ => "the status has not caught up with the node; is its controller running?",
    }
}
