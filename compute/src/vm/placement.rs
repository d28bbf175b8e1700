//! The rules by which a scheduler chooses a VM's hosts.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use regex_lite::Regex;

use super::Finding;
use crate::cpu::Arch;
use crate::k8s::node::Node;
use crate::k8s::node::keys::{self, Prefix};
use crate::k8s::{NodeSelectorTerm, Toleration};

/// What chooses the host of a start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Scheduler {
    #[default]
    Admin,
    /// The VM runs in a pod, which a node's readiness, cordon and taints keep away.
    Kubernetes,
    /// It knows nothing of CPUs, so it may start the VM where that cannot run.
    BlindToCpus,
}

/// Where a VM's owner wants it. It is empty for a VM that an admin places by hand.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Placement {
    pub(crate) tolerations: Vec<Toleration>,
    /// What the host of a start must meet.
    pub(crate) start: Vec<NodeRule>,
    /// What the target of a migration must meet.
    pub(crate) target: Vec<NodeRule>,
}

/// The labels of its own that a platform selects for a guest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct LabelRules {
    pub(crate) start: Vec<NodeRule>,
    pub(crate) target: Vec<NodeRule>,
    /// For each label that the source has in the first family, a target needs that of the second.
    pub(crate) copied_from_source: Vec<(Prefix, Prefix)>,
    /// The models that the cluster's labeller is told to treat as obsolete, in place of its own list.
    pub(crate) obsolete_models: Vec<String>,
    /// Warnings for a guest that runs on a node which meets their rule.
    pub(crate) source_warnings: Vec<(NodeRule, Finding)>,
}

/// One condition on a node. Labels are looked up in KubeVirt's and in Deckhouse's spelling.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum NodeRule {
    /// `kubevirt.io/schedulable`. A node that virt-handler has never marked is not held to it.
    Schedulable,
    Arch(Arch),
    /// One of KubeVirt's labels must be `true`, such as a model's or a feature's.
    Label(Prefix, String),
    /// One of KubeVirt's labels must be absent.
    NoLabel(Prefix, String),
    /// A key and a value of the VM's `nodeSelector`.
    Selector(String, String),
    /// A label that admission makes the VM's pod select, or may.
    Imposed {
        key: String,
        value: String,
        by: Imposer,
    },
    /// The kubelet pins CPUs, by the label of any release of KubeVirt.
    CpuManager,
    /// The pod that attaches hotplugged volumes finds its node by the label `kubernetes.io/hostname`.
    HostnameIsName,
    /// Any one term of a required node affinity.
    Affinity(Arc<[NodeSelectorTerm]>),
    /// Any one term of the node affinity of a volume that the VM uses.
    VolumeAffinity(Arc<[NodeSelectorTerm]>),
    /// Any one term of an affinity that the present pod has, and nothing shows why.
    PodsAffinity(Arc<[NodeSelectorTerm]>),
    /// The host's name must match the setting that the text names.
    Name(&'static str, HostPattern),
}

/// What adds to the node selector of a VM's pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Imposer {
    Namespace,
    /// The Namespace asks for it, and nothing shows that the plugin which adds it is on.
    IdleNamespace,
    /// KubeVirt selects it from 1.8 on, and the release is not known.
    NewerRelease,
    /// The present pod has it, and nothing shows why.
    Unknown,
}

/// An unanchored regular expression over host names.
#[derive(Clone, Debug)]
pub(crate) struct HostPattern(pub(crate) Regex);

impl NodeRule {
    /// The label families that follow from a host's CPU, and so are equal among like hosts.
    pub(crate) const CPU_FAMILIES: [Prefix; 5] = [
        keys::CPU_FEATURE,
        keys::CPU_MODEL,
        keys::CPU_MODEL_MIGRATION,
        keys::CPU_VENDOR,
        keys::MACHINE_TYPE,
    ];

    pub(crate) fn follows_cpu(&self) -> bool {
        matches!(self, Self::Label(family, _) | Self::NoLabel(family, _) if Self::CPU_FAMILIES.contains(family))
    }

    /// Whether it is one of the [`LabelRules`], and not of a [`Placement`].
    pub(crate) fn is_of_platform(&self) -> bool {
        matches!(
            self,
            Self::Schedulable
                | Self::Arch(_)
                | Self::Label(..)
                | Self::NoLabel(..)
                | Self::CpuManager
        )
    }

    pub(crate) fn is_met_by(&self, node: &Node) -> bool {
        let labels = &node.labels;
        match self {
            Self::Schedulable => !node.is_marked_unschedulable(),
            Self::Arch(arch) => node.arch() == *arch,
            Self::Label(prefix, name) => prefix.get(labels, name) == Some("true"),
            Self::NoLabel(prefix, name) => prefix.get(labels, name).is_none(),
            Self::Selector(key, value) => keys::selected(labels, key) == Some(value),
            Self::Imposed { key, value, .. } => labels.get(key) == Some(value),
            Self::CpuManager => keys::cpu_manager(labels) == Some("true"),
            Self::HostnameIsName => labels.get(keys::HOSTNAME) == Some(&node.name),
            Self::Affinity(terms) | Self::VolumeAffinity(terms) | Self::PodsAffinity(terms) => {
                terms.iter().any(|term| term.matches(&node.name, labels))
            }
            Self::Name(_, pattern) => pattern.0.is_match(&node.name),
        }
    }

    /// As `is_met_by`, but a KubeVirt that does not label machine types does not select on them.
    pub(crate) fn admits(&self, node: &Node) -> bool {
        self.is_met_by(node)
            || matches!(self, Self::Label(keys::MACHINE_TYPE, _)) && node.machine_types().is_none()
    }
}

impl fmt::Display for NodeRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Schedulable => write!(f, "{}=true", keys::KUBEVIRT.key("schedulable")),
            Self::Arch(arch) => write!(f, "{}={}", keys::ARCH, arch.kubernetes_name()),
            Self::Label(prefix, name) => write!(f, "{}=true", prefix.key(name)),
            Self::NoLabel(prefix, name) => write!(f, "!{}", prefix.key(name)),
            Self::Selector(key, value) => write!(f, "{key}={value}"),
            Self::Imposed { key, value, by } => write!(
                f,
                "{key}={value}, which {}",
                match by {
                    Imposer::Namespace => "its Namespace adds to every pod",
                    Imposer::IdleNamespace =>
                        "its Namespace adds to every pod if the admission plugin PodNodeSelector is on",
                    Imposer::NewerRelease => "KubeVirt selects from 1.8 on",
                    Imposer::Unknown => "its present pod selects, so that its next one may too",
                }
            ),
            Self::CpuManager => write!(f, "{}=true", keys::CPU_MANAGER),
            Self::HostnameIsName => write!(
                f,
                "its own name as {}, by which the pod for hotplugged volumes selects it",
                keys::HOSTNAME
            ),
            Self::Affinity(terms) => {
                let terms: Vec<_> = terms.iter().map(ToString::to_string).collect();
                f.write_str(&terms.join(" or "))
            }
            Self::VolumeAffinity(terms) => {
                write!(
                    f,
                    "a volume's node affinity, {}",
                    Self::Affinity(terms.clone())
                )
            }
            Self::PodsAffinity(terms) => {
                let terms = Self::Affinity(terms.clone());
                write!(
                    f,
                    "{terms}, which its present pod requires, so that its next one may too"
                )
            }
            Self::Name(setting, pattern) => write!(f, "{setting} ({})", pattern.0),
        }
    }
}

impl PartialEq for HostPattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Eq for HostPattern {}

impl Hash for HostPattern {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_str().hash(state);
    }
}
