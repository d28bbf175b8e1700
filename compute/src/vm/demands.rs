//! What a VM asks of a host, in terms that no format owns. The judge takes each part apart.

use super::{
    Attachments, Device, Equipment, Finding, GuestDemands, Placement, Platform, Prevents, Remedy,
    Resources, Supervision, Topic, Unshown, Verdict,
};
use crate::cpu::{Arch, Component, Release};
use crate::k8s::Shared;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Demands {
    pub(crate) guest: Shared<GuestDemands>,
    pub(crate) vcpus: Option<u32>,
    /// What it takes of its host.
    pub(crate) requests: Resources,
    pub(crate) equipment: Equipment,
    pub(crate) attachments: Attachments,
    pub(crate) placement: Placement,
    pub(crate) supervision: Option<Box<Supervision>>,
    pub(crate) unshown: Unshown,
    /// Why it cannot be live-migrated, whatever the hosts.
    pub(crate) migration_blockers: Vec<Finding>,
    /// One of those comes from its status alone.
    pub(crate) has_reported_blocker: bool,
    /// What the definition itself adds to every verdict.
    pub(crate) remarks: Verdict,
    /// What the definition adds to the verdict on every migration.
    pub(crate) migration_remarks: Verdict,
}

impl Demands {
    pub(crate) fn on(platform: &'static Platform) -> Self {
        let mut demands = Self::default();
        demands.guest.platform = platform;
        demands
    }

    /// Whether nothing in the definition keeps the VM from a live migration.
    pub(crate) fn can_migrate(&self) -> bool {
        self.migration_blockers.is_empty()
    }

    /// On x86, interrupts reach more than 255 vCPUs only through an IOMMU in extended interrupt mode.
    pub(crate) fn needs_extended_interrupts(&self) -> bool {
        matches!(self.guest.cpu.arch, Arch::X86_64 | Arch::Unknown) && self.vcpus > Some(255)
    }

    /// Asks for a libvirt that adds such an IOMMU by itself.
    pub(crate) fn need_automatic_iommu(&mut self) {
        let setting = "each vCPU over 255 that has no <iommu> with eim='on'";
        (self.guest.stack).need_release(setting, Component::Libvirt, Release::new(10, 10));
    }

    /// Records why the VM cannot be live-migrated.
    pub(crate) fn block_migration(
        &mut self,
        topic: Topic,
        why: impl Into<String>,
        remedy: impl Into<Remedy>,
    ) {
        self.prevent(Prevents::LiveMove, Finding::new(topic, why, remedy));
    }

    /// Records why the VM cannot be live-migrated, and what else that prevents.
    pub(crate) fn prevent(&mut self, prevents: Prevents, finding: Finding) {
        let finding = Finding {
            prevents,
            ..finding.binding()
        };
        if !self.migration_blockers.contains(&finding) {
            self.migration_blockers.push(finding);
        }
    }

    /// Records why the platform refuses the definition on any host.
    pub(crate) fn refuse(&mut self, why: impl Into<String>, remedy: impl Into<Remedy>) {
        self.remarks
            .block(Finding::new(Topic::Definition, why, remedy));
    }

    /// Records something that the definition asks for and hostcap does not understand.
    pub(crate) fn add_unknown(&mut self, why: impl Into<String>, remedy: impl Into<Remedy>) {
        self.remarks
            .add_unknown(Finding::new(Topic::Definition, why, remedy));
    }

    /// Whether [`locate`](Self::locate) would change anything.
    pub(crate) fn lacks_places(&self) -> bool {
        let remarks = [&self.remarks, &self.migration_remarks].into_iter();
        (remarks.flat_map(|it| it.obstacles().chain(&it.warnings))).any(lacks_place)
    }

    /// Gives a place to each finding about the definition that has none yet.
    pub(crate) fn locate(&mut self, place: impl Fn() -> Option<String>) {
        let lists = [&mut self.remarks, &mut self.migration_remarks]
            .map(|it| [&mut it.blockers, &mut it.undecided, &mut it.warnings]);
        let findings = lists.into_iter().flatten().flatten();
        for finding in findings.filter(|finding| lacks_place(finding)) {
            finding.places.extend(place());
        }
    }

    pub(crate) fn add_device(&mut self, device: Device) {
        *self.equipment.devices.entry(device).or_default() += 1;
    }
}

fn lacks_place(finding: &Finding) -> bool {
    finding.topic == Topic::Definition && finding.places.is_empty()
}
