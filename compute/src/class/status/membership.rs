//! Which nodes belong to a class, and which events can change that.

use std::fmt;

use super::NodeIndex;
use super::frozen::{Frozen, Stored};
use super::index::{Entry, NodeChange};
use super::node_set::{NAMED, NodeSet, features_of, has_model};
use crate::class::{ClassSpec, CpuType, InvalidClass, VirtualMachineClass};
use crate::cpu::{FeatureSet, HypervisorCaps, INVTSC};
use crate::k8s::node::{Node, Obstacle};
use crate::k8s::{Quantity, Requirement, Selector, Toleration};
use crate::text::some_of;

/// What a class demands of a node.
#[derive(Clone, Debug)]
pub struct Membership(Result<Demands, InvalidClass>);

#[derive(Clone, Debug)]
struct Demands {
    selector: Selector,
    model: Option<String>,
    features: FeatureSet,
    tolerations: Vec<Toleration>,
    /// For `Discovery` alone.
    pool: Option<Selector>,
    /// A `Features` class is asked to choose its model again, and waits for any node to choose from.
    awaits_node: bool,
}

/// Whether a node is available to a class, or the first reason why not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MembershipVerdict {
    /// The node is available.
    In,
    /// No node belongs to a class that cannot be read.
    InvalidClass(InvalidClass),
    /// It is no virtualization host.
    TakesNoPart,
    /// It fails these parts of `spec.nodeSelector`.
    Selector(Vec<Requirement>),
    /// Its CPU falls short of the class's.
    Lacks {
        /// The class's model, if the node lacks it.
        model: Option<String>,
        /// The class's features that the node lacks.
        features: FeatureSet,
    },
}

/// All that a status takes from one node, besides its name and CPU.
#[derive(Default, PartialEq)]
struct Part {
    /// Its CPU and memory, and what keeps VMs off it.
    as_member: Option<(Quantity, Quantity, Option<Obstacle>)>,
    /// Whether the class selects it, and whether its labels are stale.
    in_pool: Option<(bool, bool)>,
    is_awaited: bool,
}

impl Membership {
    /// By the class's spec and what it has frozen so far. A discovery that is still open demands
    /// no feature; [`evaluate`](super::evaluate) gives the membership that would follow from it.
    pub fn of(class: &VirtualMachineClass) -> Self {
        match Stored::of(class) {
            Ok((spec, stored)) => Self::new(class, spec, stored.frozen()),
            Err(problem) => Self(Err(problem)),
        }
    }

    pub(super) fn new(
        class: &VirtualMachineClass,
        spec: &ClassSpec,
        frozen: Option<&Frozen>,
    ) -> Self {
        let listed = || spec.cpu.features.iter().collect();
        let mut features = frozen.map_or_else(listed, |frozen| frozen.features.clone());
        features.remove(INVTSC);
        let frozen_model = frozen.and_then(|frozen| Some(&frozen.cpu_model.as_ref()?.name));
        Self(Ok(Demands {
            selector: spec.node_selector.clone(),
            model: spec.cpu.model.as_ref().or(frozen_model).cloned(),
            features,
            tolerations: spec.tolerations.clone(),
            pool: (spec.cpu.r#type == CpuType::Discovery)
                .then(|| spec.cpu.discovery_selector().cloned().unwrap_or_default()),
            awaits_node: spec.cpu.r#type == CpuType::Features
                && frozen.is_some_and(|frozen| frozen.is_superseded(class)),
        }))
    }

    /// Why the class cannot be evaluated, if it cannot.
    pub fn problem(&self) -> Option<&InvalidClass> {
        self.0.as_ref().err()
    }

    /// The available nodes, sorted by name, for the host types too.
    pub fn nodes<'a>(&self, index: &'a NodeIndex) -> Vec<&'a Node> {
        let members = self.members(index);
        members.entries().map(|entry| &*entry.node).collect()
    }

    /// `node` need not be in `index`, which says only whether the cluster runs virt-handler.
    pub fn verdict(&self, node: &Node, index: &NodeIndex) -> MembershipVerdict {
        let demands = match &self.0 {
            Ok(demands) => demands,
            Err(problem) => return MembershipVerdict::InvalidClass(problem.clone()),
        };
        if !node.takes_part(index.has_virt_handler()) {
            MembershipVerdict::TakesNoPart
        } else if demands.admits(node) {
            MembershipVerdict::In
        } else if !demands.selector.matches_node(&node.labels) {
            MembershipVerdict::Selector(self.unmet_selectors(node))
        } else {
            let cpu = cpu_of(node);
            MembershipVerdict::Lacks {
                model: (demands.model.clone()).filter(|model| !has_model(cpu, model)),
                features: &demands.features - features_of(cpu).unwrap_or(&FeatureSet::new()),
            }
        }
    }

    /// The parts of the class's node selector that the node fails.
    pub(crate) fn unmet_selectors(&self, node: &Node) -> Vec<Requirement> {
        let requirements = self.0.iter().flat_map(|it| it.selector.requirements());
        requirements
            .filter(|it| !it.matches_node(&node.labels))
            .collect()
    }

    /// Whether the node meets the class's demands, if it takes part.
    pub(crate) fn admits(&self, node: &Node) -> bool {
        self.0.as_ref().is_ok_and(|demands| demands.admits(node))
    }

    /// `false` promises that the change leaves the class's status as it is.
    pub fn is_affected_by(&self, change: &NodeChange) -> bool {
        let Ok(demands) = &self.0 else {
            return false;
        };
        let part = |side: &Option<Entry>| {
            side.as_ref()
                .map_or_else(Part::default, |it| demands.part_of(it))
        };
        let before = part(&change.before);
        change.affects_all
            || (change.cpu_changed && before != Part::default())
            || before != part(&change.after)
    }

    pub(super) fn members<'a>(&self, index: &'a NodeIndex) -> NodeSet<'a> {
        let Ok(demands) = &self.0 else {
            return NodeSet::default();
        };
        let selected = index.participants().matching(&demands.selector);
        selected.with_cpu(|cpu| demands.admits_cpu(cpu))
    }

    /// The nodes that a discovery looks at.
    pub(super) fn pool<'a>(&self, index: &'a NodeIndex) -> NodeSet<'a> {
        let Some(pool) = self.0.as_ref().ok().and_then(|it| it.pool.as_ref()) else {
            return NodeSet::default();
        };
        index.participants().that(|it| !it.is_arm64).matching(pool)
    }
}

impl Demands {
    fn admits(&self, node: &Node) -> bool {
        self.admits_cpu(cpu_of(node)) && self.selector.matches_node(&node.labels)
    }

    fn admits_cpu(&self, cpu: Option<&HypervisorCaps>) -> bool {
        self.admits_features(cpu) && (self.model.as_ref()).is_none_or(|model| has_model(cpu, model))
    }

    fn admits_features(&self, cpu: Option<&HypervisorCaps>) -> bool {
        match cpu {
            Some(guest) => self.features.is_subset(&guest.features),
            None => self.features.is_empty(),
        }
    }

    fn part_of(&self, entry: &Entry) -> Part {
        let (node, size) = (&entry.node, &entry.node.allocatable);
        let is_selected = self.selector.matches_node(&node.labels);
        let is_pooled =
            !entry.is_arm64 && (self.pool.as_ref()).is_some_and(|p| p.matches_node(&node.labels));
        Part {
            as_member: (is_selected && self.admits_cpu(cpu_of(node)))
                .then(|| (size.cpu, size.memory, entry.obstacle(&self.tolerations))),
            in_pool: is_pooled.then(|| (is_selected, node.has_stale_labels())),
            is_awaited: self.awaits_node && is_selected && self.admits_features(cpu_of(node)),
        }
    }
}

fn cpu_of(node: &Node) -> Option<&HypervisorCaps> {
    node.guest().map(|guest| &**guest)
}

/// Completes a sentence that starts with the node's name.
impl fmt::Display for MembershipVerdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::In => f.write_str("is available"),
            Self::InvalidClass(problem) => write!(f, "cannot be judged: {problem}"),
            Self::TakesNoPart => f.write_str("is not a virtualization host"),
            Self::Selector(failed) => {
                let failed = failed.iter().map(ToString::to_string);
                write!(f, "does not match {}", some_of(failed, NAMED))
            }
            Self::Lacks { model, features } => {
                let model = model.iter().map(|model| format!("model {model}"));
                let lacking = model.chain(features.iter().map(str::to_owned));
                write!(f, "lacks {}", some_of(lacking, NAMED))
            }
        }
    }
}
