//! An answer with every finding behind it.

use std::collections::BTreeSet;
use std::fmt::Display;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Action, Remedy};
use crate::cpu::FeatureSet;
use crate::fleet::Assumed;
use crate::text::{count, some_of};

/// Whether a VM can start or move. The answers are ordered from best to worst.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    /// Everything that was compared holds.
    #[default]
    Yes,
    /// The VM needs something of which the evidence does not say whether the host has it.
    Unknown,
    /// The VM needs something that the host is known to lack.
    No,
}

impl Answer {
    /// The answer as JSON spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Yes => "yes",
            Self::Unknown => "unknown",
            Self::No => "no",
        }
    }
}

/// What a finding is about. Scripts may rely on these.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub enum Topic {
    /// The instruction set.
    Architecture,
    /// The maker of the CPU.
    Vendor,
    /// The named CPU model, or the very part for passthrough.
    Model,
    /// CPUID flags.
    Features,
    /// Features that live in model-specific registers.
    MsrBits,
    /// Where XSAVE stores the CPU's state.
    XsaveLayout,
    /// The number of physical address bits.
    AddressWidth,
    /// The frequency of the time-stamp counter.
    Tsc,
    /// QEMU's machine type.
    MachineType,
    /// The hosts' kernel versions.
    Kernel,
    /// What is known of a host.
    Evidence,
    /// Memory in hugepages.
    Hugepages,
    /// SEV, TDX and secure execution.
    Encryption,
    /// Devices that are passed through.
    Devices,
    /// Selectors, affinity and other rules of a scheduler.
    Placement,
    /// Required pod affinity, anti-affinity and topology spread.
    PodAffinity,
    /// A cordon, a taint or the like, which keeps only new VMs away.
    NodeState,
    /// The VM's own definition.
    Definition,
    /// CPU, memory and the like, of which a host has a limited amount.
    Capacity,
    /// A CPU that runs, but serves its guest badly.
    GuestCpu,
    /// A feature that can break migration, now or after an update.
    Hazard,
    /// A scheduler that may choose a host on which the guest cannot run.
    Scheduler,
    /// What a drain's eviction does to the VM.
    Eviction,
    /// The storages that hold the VM's disks.
    Storage,
    /// The bridges and other networks that the VM is attached to.
    Network,
    /// A rule of the cluster's own manager, such as Proxmox's HA and its replication.
    ClusterRule,
    /// Kubernetes' admission of the VM's pod: quotas, LimitRanges, pod security and priority classes.
    Admission,
    /// The scheduler deletes pods of a lower priority to make room for the VM.
    Preemption,
}

impl Topic {
    /// Whether it is about the architecture or the vendor, beside which nothing else of a CPU counts.
    pub fn is_make_of_cpu(self) -> bool {
        matches!(self, Self::Architecture | Self::Vendor)
    }

    /// Whether it is about the instructions that a guest's CPU has.
    pub(crate) fn is_instruction_set(self) -> bool {
        self.is_make_of_cpu() || matches!(self, Self::Model | Self::Features | Self::MsrBits)
    }
}

/// The topic as JSON spells it.
impl Display for Topic {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// One thing that the judge found, with what to do about it.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[non_exhaustive]
pub struct Finding {
    /// What it is about.
    pub topic: Topic,
    /// The cause.
    pub message: String,
    /// The features that the message speaks of.
    #[serde(default, skip_serializing_if = "FeatureSet::is_empty")]
    pub features: FeatureSet,
    /// The disks, networks or other things that the message speaks of.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub names: BTreeSet<String>,
    /// Where the setting that it speaks of is written, as in `100.conf, line 4`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub places: BTreeSet<String>,
    /// What to do about it, in the words of the VM's platform.
    pub remedy: Remedy,
    /// It keeps the VM from a live move to any host.
    #[serde(skip)]
    pub(crate) binds_vm: bool,
    /// For one that binds its VM: all that it prevents.
    #[serde(skip)]
    pub(crate) prevents: Prevents,
    /// The host's evidence does not say whether it has what the VM needs.
    #[serde(skip)]
    pub(crate) wants_host_evidence: bool,
    /// For a gap in a start: it leaves a restart on another host unknown, unless this is assumed.
    #[serde(skip)]
    pub(crate) doubts_unless: Option<Assumed>,
}

/// The ways off its host that a finding closes to a VM. Each includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Prevents {
    #[default]
    LiveMove,
    ColdMove,
    Shutdown,
}

impl Finding {
    pub(crate) fn new(topic: Topic, message: impl Into<String>, remedy: impl Into<Remedy>) -> Self {
        Self {
            topic,
            message: message.into(),
            features: FeatureSet::new(),
            names: BTreeSet::new(),
            places: BTreeSet::new(),
            remedy: remedy.into(),
            binds_vm: false,
            prevents: Prevents::LiveMove,
            wants_host_evidence: false,
            doubts_unless: None,
        }
    }

    pub(crate) fn unknown_whether_host_has(
        topic: Topic,
        what: impl Display,
        remedy: impl Into<Remedy>,
    ) -> Self {
        Self {
            wants_host_evidence: true,
            ..Self::new(
                topic,
                format!("unknown whether the host has {what}"),
                remedy,
            )
        }
    }

    pub(crate) fn naming(self, features: FeatureSet) -> Self {
        Self { features, ..self }
    }

    pub(crate) fn about(mut self, name: impl Into<String>) -> Self {
        self.names.insert(name.into());
        self
    }

    /// Marks a finding that keeps its VM from a live move to any host.
    pub(crate) fn binding(self) -> Self {
        Self {
            binds_vm: true,
            ..self
        }
    }

    /// All that two findings must share to be told as one, with the features and names of both.
    pub(crate) fn kind(&self) -> Vec<(Topic, &str, &Remedy)> {
        let (first, others) = self.remedy.parts();
        let others = others.iter().flat_map(Self::kind);
        [(self.topic, &*self.message, first)]
            .into_iter()
            .chain(others)
            .collect()
    }

    /// Takes on the features, the names and the places of a like finding.
    pub fn absorb(&mut self, other: &Self) {
        self.features |= &other.features;
        self.names.extend(other.names.iter().cloned());
        self.places.extend(other.places.iter().cloned());
        if let Action::FirstOf(_, ours) = &mut self.remedy.0 {
            let pairs = ours.iter_mut().zip(other.remedy.parts().1);
            pairs.for_each(|(ours, theirs)| ours.absorb(theirs));
        }
    }

    /// The message with its remedy, for a warning or a refusal of one line.
    pub fn with_remedy(&self) -> String {
        format!("{} ({})", self.naming_up_to(3), self.remedy)
    }

    /// The message, followed by at most so many of its features and names, and by its first place.
    pub fn naming_up_to(&self, limit: usize) -> String {
        let names = self.names.iter().map(String::as_str);
        let text = match some_of(self.features.iter().chain(names), limit) {
            named if named.is_empty() => self.message.clone(),
            named => format!("{}: {named}", self.message),
        };
        match (self.places.first(), self.places.len().saturating_sub(1)) {
            (None, _) => text,
            (Some(place), 0) => format!("{text} ({place})"),
            (Some(place), more) => format!("{text} ({place}, and {})", count(more, "other place")),
        }
    }
}

/// The message, followed by its features and names.
impl Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.naming_up_to(usize::MAX))
    }
}

/// The answer for one VM and one host, with every finding behind it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    /// The worst that the findings make it.
    pub answer: Answer,
    /// Each of these makes the answer no.
    pub blockers: Vec<Finding>,
    /// Each of these keeps the answer from being yes.
    pub undecided: Vec<Finding>,
    /// Risks that do not stop the VM.
    pub warnings: Vec<Finding>,
    /// What the evidence gave no way to compare, and the answer does not cover.
    pub not_checked: Vec<Finding>,
}

impl Verdict {
    /// Whether nothing blocks the VM and nothing is undecided.
    pub fn is_yes(&self) -> bool {
        self.answer == Answer::Yes
    }

    /// Why the answer is not yes.
    pub fn obstacles(&self) -> impl Iterator<Item = &Finding> {
        self.blockers.iter().chain(&self.undecided)
    }

    /// The worst obstacles that have to be mended one by one. Those that no other host would help
    /// come first, and then the most basic. A cause that another's remedy ends is left out.
    pub fn obstacles_to_mend(&self) -> Vec<Finding> {
        let mut worst = Vec::from_iter(match self.answer {
            Answer::No => &self.blockers,
            _ => &self.undecided,
        });
        worst.sort_by_key(|finding| (!finding.binds_vm, finding.topic));
        // Beside another architecture or vendor, no change of the CPU helps.
        if worst.iter().any(|finding| finding.topic.is_make_of_cpu()) {
            worst.retain(|finding| finding.binds_vm || finding.topic.is_make_of_cpu());
        }
        let mut kept = Vec::<Finding>::new();
        for finding in worst {
            if let Some(known) = kept.iter_mut().find(|it| it.remedy.covers(&finding.remedy)) {
                if known.message == finding.message {
                    known.absorb(finding);
                }
                continue;
            }
            match kept
                .iter_mut()
                .find(|known| finding.remedy.covers(&known.remedy))
            {
                Some(known) => known.remedy = finding.remedy.clone(),
                None => kept.push(finding.clone()),
            }
        }
        kept
    }

    /// The obstacle to name if only one is named. Its remedy tells of any others to mend.
    pub fn main_obstacle(&self) -> Option<Finding> {
        let mut others = self.obstacles_to_mend();
        let mut first = (!others.is_empty()).then(|| others.remove(0))?;
        if !others.is_empty() {
            first.remedy = Remedy(Action::FirstOf(Box::new(first.remedy), others));
        }
        Some(first)
    }

    /// A verdict of one finding, which is a warning if the answer is yes.
    pub(crate) fn of(answer: Answer, finding: Finding) -> Self {
        let mut verdict = Self::default();
        match answer {
            Answer::Yes => verdict.warn(finding),
            Answer::Unknown => verdict.add_unknown(finding),
            Answer::No => verdict.block(finding),
        }
        verdict
    }

    /// With `true`, the verdict for one who accepts no gap in the evidence.
    pub(crate) fn strict_if(mut self, is_strict: bool) -> Self {
        if is_strict {
            std::mem::take(&mut self.not_checked)
                .into_iter()
                .for_each(|gap| self.add_unknown(gap));
        }
        self
    }

    /// With one remedy for all its blockers.
    pub(crate) fn with_remedy(&self, remedy: &Remedy) -> Self {
        let mut verdict = self.clone();
        for blocker in &mut verdict.blockers {
            blocker.remedy = remedy.clone();
        }
        verdict
    }

    pub(crate) fn obstacles_only(&self) -> Self {
        Self {
            answer: self.answer,
            blockers: self.blockers.clone(),
            undecided: self.undecided.clone(),
            ..Self::default()
        }
    }

    pub(crate) fn block(&mut self, finding: Finding) {
        self.answer = Answer::No;
        self.blockers.push(finding);
    }

    pub(crate) fn add_unknown(&mut self, finding: Finding) {
        self.answer = self.answer.max(Answer::Unknown);
        self.undecided.push(finding);
    }

    pub(crate) fn warn(&mut self, finding: Finding) {
        self.warnings.push(finding);
    }

    pub(crate) fn add_not_checked(&mut self, finding: Finding) {
        self.not_checked.push(finding);
    }

    /// Records that the host lacks `what`, or with `None` that nothing shows whether it has it.
    pub(crate) fn need(
        &mut self,
        topic: Topic,
        holds: Option<bool>,
        what: impl Display,
        remedy: impl Into<Remedy>,
    ) {
        match holds {
            Some(true) => {}
            Some(false) => self.block(Finding::new(
                topic,
                format!("the host lacks {what}"),
                remedy,
            )),
            None => self.add_unknown(Finding::unknown_whether_host_has(topic, what, remedy)),
        }
    }

    /// Takes on the findings of `other`, and the worse of the two answers.
    pub(crate) fn merge(&mut self, other: &Self) {
        self.merge_obstacles(other);
        add_new(&mut self.warnings, &other.warnings);
        add_new(&mut self.not_checked, &other.not_checked);
    }

    /// As [`merge`](Self::merge), without the warnings and the gaps.
    pub(crate) fn merge_obstacles(&mut self, other: &Self) {
        self.answer = self.answer.max(other.answer);
        add_new(&mut self.blockers, &other.blockers);
        add_new(&mut self.undecided, &other.undecided);
    }
}

fn add_new(known: &mut Vec<Finding>, more: &[Finding]) {
    for finding in more {
        if !known.contains(finding) {
            known.push(finding.clone());
        }
    }
}
