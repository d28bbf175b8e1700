//! Deckhouse Virtualization: its own objects, and where its fork and its controller depart from
//! KubeVirt. [`keys::selected`](crate::k8s::node::keys::selected) has its spelling of labels.

mod class;
mod vm;

use serde::Deserialize;
pub(crate) use vm::{DeckhousePool, DeckhouseVm};

use super::VirtualMachineInstance;
use super::fields::stated;
use super::launch::Launch;
use super::migratable::block_as_reported;
use super::wire::{Conditions, Dialect};
use crate::cpu::{Distribution, KubeVirtRelease};
use crate::k8s::{ObjectName, Quantity, null_as_empty};
use crate::vm::{Demands, Finding, Topic};

/// The model under the features of its classes, and that of guests which started under its release
/// 1.0. The fork selects neither.
const BASE_MODELS: [&str; 2] = ["qemu64", "kvm64"];
/// The percentage of its cores that an instance requests.
const FRACTION_ANNOTATION: &str =
    "internal.virtualization.deckhouse.io/cpu-resources-requests-fraction";

/// Deserializes from one of Deckhouse's own VirtualMachines, of which it keeps only the status.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct DeckhouseState {
    pub(super) metadata: ObjectName,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub(super) status: DeckhouseStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct DeckhouseStatus {
    phase: Option<String>,
    node_name: Option<String>,
    #[serde(deserialize_with = "null_as_empty")]
    conditions: Conditions,
}

/// The fork that it has had since its release 1.4.
pub(super) fn usual_release() -> KubeVirtRelease {
    KubeVirtRelease::observed(Distribution::Deckhouse, Some("1.6.2"))
}

impl DeckhouseStatus {
    /// Records what Deckhouse's own word on a VM means for a migration.
    fn add_to(&self, demands: &mut Demands) {
        if let (Some(Err(reason)), true) = (&self.conditions.migratable, demands.can_migrate()) {
            block_as_reported(demands, reason, &[]);
        }
        let is_placed = stated(&self.node_name).is_some();
        let phase = self
            .phase
            .as_deref()
            .filter(|it| !["Running", "Stopped"].contains(it));
        if let Some(phase) = phase {
            let why = format!(
                "Deckhouse migrates only a VM in the phase Running, and its phase is {phase}"
            );
            let finding = |remedy| Finding::new(Topic::Definition, why, remedy).binding();
            let remarks = &mut demands.migration_remarks;
            if ["Pause", "Degraded"].contains(&phase) {
                remarks.block(finding("see the VM's conditions for why it is not running"));
            } else if is_placed {
                remarks.add_unknown(finding("wait until the VM has left that phase"));
            }
        }
        if self.conditions.copies_disks {
            let doubt = "other nodes have room for copies of its local disks";
            demands.unshown.add_storage(
                doubt,
                "their storage classes",
                "see the free space of those classes on the nodes",
            );
        }
    }
}

impl<'c> Launch<'c> {
    pub(super) fn has_deckhouse_base(&self) -> bool {
        self.dialect == Dialect::Deckhouse
            && self
                .spec
                .named_model()
                .is_some_and(|it| BASE_MODELS.contains(&it))
    }

    pub(super) fn request_by_core_fraction(&self) -> Option<Quantity> {
        let percent: u32 = self
            .annotations
            .get(FRACTION_ANNOTATION)?
            .trim_end_matches('%')
            .parse()
            .ok()?;
        Some(Quantity::from_millis(
            i128::from(self.spec.cores()) * i128::from(percent) * 10,
        ))
    }

    /// The instance says that its disks pin it, whether or not the edition copies them.
    pub(super) fn deckhouse_copies_disks_of(&self, instance: &VirtualMachineInstance) -> bool {
        let is_pinned_by_disks = instance.not_migratable() == Some("DisksNotLiveMigratable");
        let own_word = self
            .deckhouse_status()
            .and_then(|it| it.conditions.migratable.as_ref());
        self.dialect == Dialect::Deckhouse
            && is_pinned_by_disks
            && own_word.map_or(instance.status.conditions.could_copy_disks, Result::is_ok)
    }

    pub(super) fn add_deckhouse_state(&self, demands: &mut Demands) {
        let status = self.deckhouse_status();
        status.inspect(|it| it.add_to(demands));
        if self.copies_local_disks && status.is_none_or(|it| it.conditions.migratable.is_none()) {
            demands.migration_remarks.add_unknown(Finding::new(
                Topic::Storage,
                "it has local disks, and only its VirtualMachine says whether this edition of Deckhouse copies them",
                "also give the output of `kubectl get virtualmachines.virtualization.deckhouse.io -A -o yaml`",
            ));
        }
    }

    fn deckhouse_status(&self) -> Option<&'c DeckhouseStatus> {
        let status = self.context.deckhouse_states.get(self.namespace, self.name);
        status.filter(|_| self.dialect == Dialect::Deckhouse)
    }
}
