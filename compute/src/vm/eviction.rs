//! What a drain of a Kubernetes node does to a VM that runs there.

use schemars::JsonSchema;
use serde::Serialize;

use super::{Answer, Finding, Topic, Vm};

/// What a platform does with a running VM when its host is drained.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Eviction {
    /// The VM is migrated, and the drain waits for as long as that fails.
    #[default]
    Migrate,
    /// A VM that is not migratable is shut down. Any other is migrated, even with nowhere to go.
    MigrateOrShutDown,
    /// The VM is shut down, as under KubeVirt's default strategy.
    ShutDown,
    /// The drain waits until another controller has dealt with the VM.
    External,
}

/// How an eviction ends, other than by a migration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum EvictionEffect {
    /// The guest is powered off.
    ShutsDown,
    /// The drain never ends.
    Hangs,
    /// The drain ends only if a host whose verdict is unknown takes the VM.
    MayHang,
    /// The drain waits for another controller.
    External,
    /// The VM moves once the scheduler has deleted pods of a lower priority.
    Preempts,
}

/// An eviction that does not end in a migration, with its cause and remedy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Evicted {
    /// How it ends.
    pub effect: EvictionEffect,
    /// Why, and what to do.
    #[serde(flatten)]
    pub finding: Finding,
}

impl EvictionEffect {
    /// Whether a drain that has this effect on one of its VMs goes well.
    pub(crate) fn answer(self) -> Answer {
        match self {
            Self::ShutsDown | Self::Hangs => Answer::No,
            Self::MayHang | Self::External | Self::Preempts => Answer::Unknown,
        }
    }
}

impl Vm {
    /// What `kubectl drain` does to the VM, given whether a remaining host takes it. It is `None`
    /// if the VM migrates, is stopped or does not run in a pod.
    pub fn when_evicted(&self, can_leave: Answer) -> Option<Evicted> {
        self.pod_eviction()?
            .outcome(!self.live_demands().can_migrate(), can_leave)
    }

    /// `None` for a VM that no eviction reaches.
    pub(crate) fn pod_eviction(&self) -> Option<Eviction> {
        let runs_in_pod = self.demands.guest.runs_in_pod();
        (runs_in_pod && !self.stopped).then_some(self.eviction)
    }
}

impl Eviction {
    /// KubeVirt asks whether the VM is migratable, and never whether it has a target.
    pub(crate) fn outcome(self, is_pinned: bool, can_leave: Answer) -> Option<Evicted> {
        let stop = "stop it with `virtctl stop` before the drain";
        let find_target = "give it a target, or stop it with `virtctl stop` before the drain";
        let (effect, why, remedy) = match (self, is_pinned, can_leave) {
            (Self::ShutDown, false, Answer::Yes) => (
                EvictionEffect::ShutsDown,
                "an eviction shuts it down, as its evictionStrategy is None, which is also the default",
                "move it with `virtctl migrate` before the drain; from its next start, `evictionStrategy: LiveMigrate` in the VM or the KubeVirt object does that",
            ),
            (Self::ShutDown, ..) => (
                EvictionEffect::ShutsDown,
                "an eviction shuts it down, as its evictionStrategy is None, which is also the default",
                stop,
            ),
            (Self::MigrateOrShutDown, true, _) => (
                EvictionEffect::ShutsDown,
                "an eviction shuts it down, as it is not migratable and its evictionStrategy is LiveMigrateIfPossible",
                stop,
            ),
            (Self::External, ..) => (
                EvictionEffect::External,
                "its eviction waits for another controller, as its evictionStrategy is External",
                "make sure that its controller runs, or move it with `virtctl migrate`",
            ),
            (Self::Migrate, true, _) => (
                EvictionEffect::Hangs,
                "its eviction hangs the drain, as it is not migratable and its evictionStrategy is LiveMigrate",
                stop,
            ),
            (_, false, Answer::No) => (
                EvictionEffect::Hangs,
                "its eviction hangs the drain, as KubeVirt keeps trying a migration that has no target",
                find_target,
            ),
            (_, false, Answer::Unknown) => (
                EvictionEffect::MayHang,
                "its eviction may hang the drain, as no target is known to take it",
                find_target,
            ),
            (_, false, Answer::Yes) => return None,
        };
        Some(Evicted {
            effect,
            finding: Finding::new(Topic::Eviction, why, remedy),
        })
    }
}
