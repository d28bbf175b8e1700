//! A planned restart on another host. It needs all that a start after a failure needs, and Proxmox
//! must also agree to move the stopped VM.

use super::{HostId, Judge, Outlook, VmId};
use crate::fleet::Assumed;
use crate::vm::{Attachment, Device, Finding, Kind, Prevents, Topic};

impl Judge<'_> {
    /// Where a VM that [nothing blocks](Self::cold_move_blocker) could restart, if the hosts had room.
    pub(crate) fn moves_cold(&self, vm: VmId, home: HostId) -> Outlook<'_> {
        let (hosts, demands, mut ruling) = (&self.hosts, self.vm(vm).live_demands(), self.ruling());
        // A warning that binds the VM says that its next start may fail.
        let warnings = self
            .vm(vm)
            .demands
            .remarks
            .warnings
            .iter()
            .filter(|it| it.binds_vm);
        for doubt in warnings.chain(self.vm(vm).doubts_of_supervisor()) {
            ruling.add(&hosts.targets, |_, it| it.add_unknown(doubt.clone()));
        }
        // Unlike a start, a move also looks at the unused volumes and at those of snapshots.
        let parts = demands.attachments.parts.iter();
        let volumes = parts.filter(|it| matches!(it, Attachment::Volume(_)));
        let of_volumes = volumes.map(|it| self.ruling_on_part(it, demands, Some(home)));
        of_volumes.fold(self.recovers(vm, home).with(ruling.into()), Outlook::with)
    }

    /// Why a VM cannot be stopped and started on another host, whichever that is. The finding binds
    /// the VM if its platform is known to refuse.
    pub(crate) fn cold_move_blocker(&self, vm: VmId) -> Option<Finding> {
        let vm = self.vm(vm);
        let (demands, is_domain) = (&vm.demands, vm.kind == Kind::LibvirtDomain);
        let supervision = demands.supervision.as_ref();
        let mut blockers = demands.migration_blockers.iter();
        let mut devices = demands.equipment.devices.keys();
        let refusal = vm.blocker_of(Prevents::ColdMove);
        let why = if let Some(refusal) = refusal {
            refusal.message.clone()
        } else if demands.guest.is_container {
            "each move of a container is a restart already".to_owned()
        } else if supervision.is_some_and(|it| it.preference.is_some() || !it.together.is_empty()) {
            "a rule of HA chooses its node, or takes other guests along".to_owned()
        } else if let Some(manager) = vm.manager.as_ref().filter(|_| is_domain) {
            format!("it belongs to {manager}")
        } else if is_domain && blockers.any(|it| it.topic == Topic::Storage) {
            "its snapshots or its disks tie it to its host".to_owned()
        } else if vm.kind.is_of_proxmox() && devices.any(|it| matches!(it, Device::Pci { .. })) {
            "it names a PCI device by its address, and not by a mapping".to_owned()
        } else if demands.attachments.has_firmware_variables
            && !self.assumed.contains(&Assumed::Storage)
        {
            "nothing shows that other hosts have its UEFI variables".to_owned()
        } else {
            return None;
        };
        let why = format!("it does not move, and cannot restart on another host: {why}");
        let remedy = "let it be off for its wave with --shut-down";
        Some(Finding {
            binds_vm: refusal.is_some(),
            ..Finding::new(Topic::Definition, why, remedy)
        })
    }
}
