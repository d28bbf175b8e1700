//! Who controls a VM: the manager that must move it, and whether it can be stopped and started.

use std::fmt;

use super::{Finding, Kind, Prevents, Topic, Vm};
use crate::host::Host;

/// A program above the VM's platform. It loses track of a VM that is moved behind its back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Manager {
    /// `server` is the ID by which `openstack` knows the VM.
    Nova {
        server: Option<String>,
    },
    OVirt,
    OpenNebula,
    CloudStack,
    KubeVirt,
    Deckhouse,
}

/// Why a plan may not stop a VM and start it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unstoppable {
    /// A libvirt domain that has no stored definition.
    TransientDomain,
    /// A KubeVirt instance that no VirtualMachine owns.
    BareInstance,
    /// KubeVirt's `runStrategy: Once`.
    RunsOnce,
    /// A running domain has a disk that its stored definition lacks.
    UnsavedDisk,
    /// A VirtualMachine that only its finalizers keep.
    BeingDeleted,
    /// KubeVirt's condition `ManualRecoveryRequired`.
    NeedsRecovery,
    /// Deckhouse's `runPolicy: AlwaysOn`.
    AlwaysOn,
}

impl fmt::Display for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Nova { .. } => "OpenStack's Nova",
            Self::OVirt => "oVirt",
            Self::OpenNebula => "OpenNebula",
            Self::CloudStack => "CloudStack",
            Self::KubeVirt => "KubeVirt",
            Self::Deckhouse => "Deckhouse",
        })
    }
}

impl Unstoppable {
    fn finding(self) -> Finding {
        let (why, remedy) = match self {
            Self::TransientDomain => (
                "it is a transient domain, which libvirt forgets when it stops",
                "stop it through the program that started it, or give it a definition with `virsh dumpxml --inactive --security-info NAME | virsh define /dev/stdin`",
            ),
            Self::BareInstance => (
                "it is an instance without a VirtualMachine, so nothing could start it again",
                "give its VirtualMachine too if it has one; otherwise save its manifest, delete it, and create it again afterwards",
            ),
            Self::RunsOnce => (
                "its runStrategy is Once, which a stop and a start would replace",
                "let it finish, or set `runStrategy: Manual`",
            ),
            Self::UnsavedDisk => (
                "it has a disk that its stored definition lacks, so it would start without that disk",
                "use `virsh edit` to give the definition the disks that `virsh domblklist` shows",
            ),
            Self::BeingDeleted => (
                "its VirtualMachine is being deleted, so nothing could start it again",
                "wait until it is gone, and ask again",
            ),
            Self::NeedsRecovery => (
                "a migration of its volumes has failed, and KubeVirt refuses its next start",
                "set the VM's volumes back to the original ones, which ends ManualRecoveryRequired",
            ),
            Self::AlwaysOn => (
                "Deckhouse refuses to stop it, as its runPolicy is AlwaysOn",
                "set `runPolicy: AlwaysOnUnlessStoppedManually`",
            ),
        };
        let why = format!("it does not move, and cannot be shut down: {why}");
        Finding::new(Topic::Definition, why, remedy)
    }
}

impl Vm {
    /// Why a plan may not stop it and start it again. `home` is where it runs.
    pub(crate) fn refusal_to_stop(&self, home: &Host) -> Option<Finding> {
        let is_saved = (self.live_disks.iter()).all(|it| it.is_among(&self.disks, home));
        let of_platform = || self.blocker_of(Prevents::Shutdown).cloned();
        self.unstoppable
            .or((!is_saved).then_some(Unstoppable::UnsavedDisk))
            .map(Unstoppable::finding)
            .or_else(of_platform)
    }

    /// A shutdown applies the pending changes, so the next definition counts.
    pub(crate) fn blocker_of(&self, way: Prevents) -> Option<&Finding> {
        (self.demands.migration_blockers.iter()).find(|it| it.prevents >= way)
    }

    /// What may keep the manager that supervises it from following any request.
    pub(crate) fn doubts_of_supervisor(&self) -> impl Iterator<Item = &Finding> {
        let doubts = self.demands.migration_remarks.undecided.iter();
        doubts.filter(|it| self.demands.supervision.is_some() && it.topic == Topic::ClusterRule)
    }

    /// Why nothing starts it again by itself after its host has failed. `has_taker` says whether
    /// another host is known to be able to.
    pub(crate) fn lack_of_restart(&self, has_taker: bool) -> Option<Finding> {
        let (why, remedy) = match (self.unstoppable, &self.manager, self.kind) {
            (Some(Unstoppable::BareInstance), ..) => (
                "it is an instance without a VirtualMachine, so it is gone unless a replica set owns it",
                "make it a VirtualMachine, or keep its manifest",
            ),
            (Some(Unstoppable::RunsOnce), ..) => (
                "its runStrategy is Once",
                "set `runStrategy: RerunOnFailure`",
            ),
            _ if self.is_run_by_hand => (
                "its runStrategy or runPolicy is Manual",
                "set `runStrategy: RerunOnFailure`, or on Deckhouse `runPolicy: AlwaysOnUnlessStoppedManually`",
            ),
            (_, Some(Manager::Nova { .. }), _) => (
                "Nova does not restart instances",
                "run `openstack server evacuate`, or Masakari",
            ),
            (_, None, Kind::LibvirtDomain) => (
                "it is a plain libvirt domain, whose definition is on its host",
                "keep its XML elsewhere, and define and start it on another host once its own is off",
            ),
            (_, Some(_), Kind::LibvirtDomain) => (
                "only its manager knows whether it is restarted",
                "turn on high availability for it there",
            ),
            (.., kind) if kind.is_of_proxmox() && self.demands.supervision.is_none() => (
                "it is not listed among HA's resources",
                match has_taker {
                    true => "run `ha-manager add VMID`",
                    // HA would take its definition to a node that cannot start it, and leave it there.
                    false => "add it to HA only once another node is known to start it",
                },
            ),
            _ if self
                .demands
                .supervision
                .as_ref()
                .is_some_and(|it| it.is_left_off) =>
            {
                (
                    "HA has it in the state error, stopped or disabled",
                    "mend any error, and run `ha-manager set SID --state started`",
                )
            }
            _ => return None,
        };
        Some(Finding::new(Topic::ClusterRule, why, remedy))
    }
}
