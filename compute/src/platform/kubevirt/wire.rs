//! The parts of `kubevirt.io/v1` objects that hostcap reads. They are never written back.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::InstanceSpec;
use super::devices::Named;
use super::fields::stated;
use super::spec::Machine;
use crate::class::ConditionStatus;
use crate::k8s::{ClaimSpec, Labels, Metadata, ObjectName, null_as_empty};

/// Label: the class of a VM.
pub const CLASS_LABEL: &str = "hostcap.io/class";

/// KubeVirt's VirtualMachine.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct VirtualMachine {
    #[serde(default, rename = "apiVersion")]
    pub(super) dialect: Dialect,
    /// Its name, labels and annotations.
    pub metadata: Metadata,
    pub(super) spec: VirtualMachineSpec,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub(super) status: VirtualMachineStatus,
}

/// Whose build of KubeVirt an object belongs to, by its API group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Option<String>")]
pub(super) enum Dialect {
    #[default]
    KubeVirt,
    Deckhouse,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct VirtualMachineSpec {
    pub(super) template: Template,
    pub(super) instancetype: Option<Matcher>,
    pub(super) preference: Option<Matcher>,
    pub(crate) running: Option<bool>,
    pub(super) run_strategy: Option<String>,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub(super) data_volume_templates: Box<[DataVolumeTemplate]>,
}

/// The instance that a VM or a replica set makes.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Template {
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) metadata: TemplateMetadata,
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) spec: InstanceSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct TemplateMetadata {
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) labels: Labels,
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) annotations: BTreeMap<String, String>,
}

/// A VM's reference to its instancetype or its preference.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Matcher {
    pub(super) name: Option<String>,
    pub(super) kind: Option<String>,
    pub(super) revision_name: Option<String>,
    pub(super) infer_from_volume: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct DataVolumeTemplate {
    #[serde(deserialize_with = "null_as_empty")]
    metadata: Named,
    #[serde(deserialize_with = "null_as_empty")]
    spec: DataVolumeSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DataVolumeSpec {
    /// It can refer only to a DataSource.
    source_ref: Option<ObjectName>,
    pvc: Option<ClaimSpec>,
    storage: Option<ClaimSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct VirtualMachineStatus {
    pub(super) instancetype_ref: Option<Snapshot>,
    pub(super) preference_ref: Option<Snapshot>,
    printable_status: Option<String>,
    #[serde(deserialize_with = "null_as_empty")]
    conditions: Conditions,
}

/// The ControllerRevision in which KubeVirt keeps an instancetype or a preference as the VM first
/// saw it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Snapshot {
    pub(super) name: Option<String>,
    pub(super) controller_revision_ref: Option<Named>,
}

/// What hostcap reads of the conditions of KubeVirt's and Deckhouse's VMs and instances.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Vec<Condition>")]
pub(super) struct Conditions {
    /// The platform's own word, with its reason against a migration.
    pub(super) migratable: Option<Result<(), String>>,
    pub(super) needs_restart: bool,
    needs_recovery: bool,
    /// Deckhouse says of its own VM that a migration copies the local disks.
    pub(super) copies_disks: bool,
    /// KubeVirt says of an instance that only its disks would need a copy.
    pub(super) could_copy_disks: bool,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
    status: ConditionStatus,
    reason: Option<String>,
}

/// KubeVirt's VirtualMachineInstance.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct VirtualMachineInstance {
    #[serde(default, rename = "apiVersion")]
    pub(super) dialect: Dialect,
    /// Its name, labels and annotations.
    pub metadata: Metadata,
    /// Once it has started, this holds all that its instancetype, preference and defaults gave it.
    pub spec: InstanceSpec,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub(super) status: InstanceStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct InstanceStatus {
    phase: Option<String>,
    node_name: Option<String>,
    evacuation_node_name: Option<String>,
    machine: Option<Machine>,
    topology_hints: Option<TopologyHints>,
    #[serde(deserialize_with = "null_as_empty")]
    pub(super) conditions: Conditions,
    /// Present once a migration has been tried.
    pub(super) migration_state: Option<MigrationState>,
    #[serde(deserialize_with = "null_as_empty")]
    volume_status: Box<[VolumeStatus]>,
    #[serde(deserialize_with = "null_as_empty")]
    migrated_volumes: Box<[MigratedVolume]>,
    #[serde(rename = "guestOSInfo", deserialize_with = "null_as_empty")]
    guest_os: GuestOs,
    changed_block_tracking: Option<Box<BlockTracking>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct BlockTracking {
    backup_status: Option<BackupStatus>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct BackupStatus {
    backup_name: Option<String>,
    completed: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct MigrationState {
    pub(super) target_node: Option<String>,
    completed: Option<bool>,
    failed: Option<bool>,
    end_timestamp: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct TopologyHints {
    tsc_frequency: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeStatus {
    name: String,
    persistent_volume_claim_info: Option<ClaimSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MigratedVolume {
    volume_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct GuestOs {
    id: Option<String>,
    version_id: Option<String>,
}

impl VirtualMachine {
    /// `spec.template.spec`.
    pub fn template(&self) -> &InstanceSpec {
        &self.spec.template.spec
    }

    /// Whether its size, and perhaps its model and node selector, are outside the template.
    pub(crate) fn has_instancetype(&self) -> bool {
        self.spec.instancetype.is_some()
    }

    /// The class that its label names.
    pub fn class_name(&self) -> Option<&str> {
        self.metadata.label(CLASS_LABEL)
    }

    /// Whether it is told not to run.
    pub(crate) fn is_halted(&self) -> bool {
        self.spec.running == Some(false) || self.spec.run_strategy.as_deref() == Some("Halted")
    }

    /// Whether it is told not to run, or reported not to.
    pub(super) fn is_stopped(&self) -> bool {
        self.is_halted() || self.status.printable_status.as_deref() == Some("Stopped")
    }

    /// Whether KubeVirt reports an instance of it on a node. Without a status, whether it is told to
    /// keep one.
    pub(super) fn is_reported_running(&self) -> bool {
        let is_told_to_run =
            self.spec.running == Some(true) || self.spec.run_strategy.as_deref() == Some("Always");
        self.has_running_status() || (is_told_to_run && self.status.printable_status.is_none())
    }

    pub(super) fn has_running_status(&self) -> bool {
        let status = self.status.printable_status.as_deref();
        matches!(status, Some("Running" | "Paused" | "Migrating"))
    }

    /// Whether KubeVirt reports that it waits for a claim which does not exist.
    pub(super) fn reports_missing_claim(&self) -> bool {
        let status = self.status.printable_status.as_deref();
        matches!(status, Some("ErrorPvcNotFound" | "ErrorDataVolumeNotFound"))
    }

    pub(super) fn makes_claim(&self, claim: &str) -> bool {
        self.spec
            .data_volume_templates
            .iter()
            .any(|it| it.metadata.name == claim)
    }

    /// Whether KubeVirt says that a change has not reached the running instance.
    pub(super) fn needs_restart(&self) -> bool {
        self.status.conditions.needs_restart
    }

    pub(super) fn needs_recovery(&self) -> bool {
        self.status.conditions.needs_recovery
    }

    /// The namespace and the name of each DataSource that it clones a disk from.
    pub(super) fn data_sources(&self) -> impl Iterator<Item = (Option<&str>, &str)> {
        let templates = self.spec.data_volume_templates.iter();
        templates.filter_map(|template| {
            let source = template.spec.source_ref.as_ref()?;
            let namespace = stated(&source.namespace).or(self.metadata.namespace.as_deref());
            Some((namespace, source.name.as_str()))
        })
    }

    /// Whether a claim that the VM makes itself will be ReadWriteMany, if its template says.
    pub(super) fn makes_shared_claim(&self, claim: &str) -> Option<bool> {
        let mut templates = self.spec.data_volume_templates.iter();
        let spec = &templates.find(|it| it.metadata.name == claim)?.spec;
        spec.pvc
            .as_ref()
            .or(spec.storage.as_ref())?
            .access_modes
            .is_shared
    }
}

impl VirtualMachineInstance {
    /// The same instance with the node selector, affinity and tolerations of `other`.
    #[must_use]
    pub fn placed_like(&self, other: &InstanceSpec) -> Self {
        let mut placed = self.clone();
        placed.spec.node_selector = other.node_selector.clone();
        placed.spec.affinity = other.affinity.clone();
        placed.spec.tolerations = other.tolerations.clone();
        placed
    }

    /// The node that it is on, unless it has not been placed or has ended.
    pub fn node_name(&self) -> Option<&str> {
        stated(&self.status.node_name).filter(|_| !self.has_ended())
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_deref(), Some("Succeeded" | "Failed"))
    }

    /// Whether it may be on a node. Only its phase can say that it is not.
    pub(super) fn may_run(&self) -> bool {
        !self.has_ended() && !matches!(self.status.phase.as_deref(), Some("Pending" | "Scheduling"))
    }

    /// KubeVirt reports no condition without a phase, which kubectl prints after the node's name.
    pub(crate) fn is_cut_short(&self) -> bool {
        let status = &self.status;
        status.phase.is_none()
            && status.node_name.is_some()
            && status.conditions.migratable.is_some()
    }

    /// The target of a migration that has begun and not ended.
    pub(super) fn migrating_to(&self) -> Option<&str> {
        let state = self.status.migration_state.as_ref()?;
        let has_ended =
            [state.completed, state.failed].contains(&Some(true)) || state.end_timestamp.is_some();
        stated(&state.target_node).filter(|to| !has_ended && Some(*to) != self.node_name())
    }

    /// Whether an eviction has marked it to leave the node that it is still on.
    pub(super) fn is_being_evacuated(&self) -> bool {
        stated(&self.status.evacuation_node_name).is_some_and(|node| Some(node) == self.node_name())
    }

    /// Whether KubeVirt has admitted it, and so filled in its defaults.
    pub(super) fn is_admitted(&self) -> bool {
        self.status.phase.is_some() || self.status.node_name.is_some()
    }

    /// As the running domain reports it, or else as the spec asks.
    pub(crate) fn machine_type(&self) -> Option<&str> {
        let reported = self.status.machine.as_ref().and_then(Machine::name);
        reported.or_else(|| self.spec.machine_type())
    }

    /// The TSC frequency in Hz that KubeVirt fixed for it.
    pub(crate) fn tsc_frequency(&self) -> Option<u64> {
        let hints = self.status.topology_hints.as_ref()?;
        hints.tsc_frequency.filter(|&hertz| hertz > 0)
    }

    /// KubeVirt's reason, if it says that the instance cannot be live-migrated.
    pub(crate) fn not_migratable(&self) -> Option<&str> {
        Some(self.status.conditions.migratable.as_ref()?.as_ref().err()?)
    }

    /// Whether a volume can follow the guest: it is shared, or is itself being migrated.
    pub(super) fn volume_can_move(&self, volume: &str) -> Option<bool> {
        let mut moved = self.status.migrated_volumes.iter();
        if moved.any(|it| it.volume_name == volume) {
            return Some(true);
        }
        let reported = self
            .status
            .volume_status
            .iter()
            .find(|it| it.name == volume)?;
        reported.is_shared()
    }

    /// Whether the claim with its TPM and its EFI variables is ReadWriteMany, if its status says.
    pub(super) fn shares_state(&self) -> Option<bool> {
        let mut volumes = self.status.volume_status.iter();
        volumes
            .find(|it| it.name.starts_with("persistent-state-for-"))?
            .is_shared()
    }

    pub(super) fn is_being_backed_up(&self) -> bool {
        let backup =
            (self.status.changed_block_tracking.as_ref()).and_then(|it| it.backup_status.as_ref());
        backup.is_some_and(|it| stated(&it.backup_name).is_some() && it.completed != Some(true))
    }

    /// The system that the guest agent reports, as in `rhel 9.4`.
    pub(super) fn reported_system(&self) -> Option<String> {
        let GuestOs { id, version_id } = &self.status.guest_os;
        Some(format!("{} {}", stated(id)?, stated(version_id)?))
    }
}

impl VolumeStatus {
    fn is_shared(&self) -> Option<bool> {
        self.persistent_volume_claim_info
            .as_ref()?
            .access_modes
            .is_shared
    }
}

impl From<Option<String>> for Dialect {
    fn from(api_version: Option<String>) -> Self {
        if api_version.is_some_and(|version| version.contains("deckhouse.io/")) {
            Self::Deckhouse
        } else {
            Self::KubeVirt
        }
    }
}

impl From<Vec<Condition>> for Conditions {
    fn from(all: Vec<Condition>) -> Self {
        use ConditionStatus::{False, True};
        let mut read = Self::default();
        for condition in all {
            match (condition.r#type.as_str(), condition.status) {
                ("LiveMigratable" | "Migratable", True) => {
                    read.migratable = Some(Ok(()));
                    read.copies_disks =
                        condition.reason.as_deref() == Some("VirtualMachineDisksShouldBeMigrating");
                }
                ("ManualRecoveryRequired", True) => read.needs_recovery = true,
                ("StorageLiveMigratable", True) => read.could_copy_disks = true,
                ("LiveMigratable" | "Migratable", False) => {
                    let reason = stated(&condition.reason).unwrap_or("NotMigratable");
                    read.migratable = Some(Err(reason.to_owned()));
                }
                ("RestartRequired" | "AwaitingRestartToApplyConfiguration", True) => {
                    read.needs_restart = true;
                }
                _ => {}
            }
        }
        read
    }
}
