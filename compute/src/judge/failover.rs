//! A start on another host after the VM's own has failed. Unlike a move it copies nothing, and
//! unlike other starts it must find the very disks that the VM had.

use super::rules::files::{Located, Reach, reach};
use super::rules::passage::Passage;
use super::rules::peers;
use super::rules::volumes::is_local;
use super::ruling::Ruling;
use super::{HostId, HostSet, Judge, Outlook, VmId};
use crate::fleet::Assumed;
use crate::host::Host;
use crate::vm::{
    Answer, Attachment, FileRole, Finding, HostFile, IfHostFails, Occasion, Platform, Topic,
    Verdict, Volume,
};

impl Judge<'_> {
    /// Where a VM could start again once `home` has failed, if the hosts had room.
    pub(crate) fn recovers(&self, vm: VmId, home: HostId) -> Outlook<'_> {
        let (alone, mut ruling) = (self.recovers_alone(vm, home), self.ruling());
        if self.vm(vm).demands.supervision.is_none() {
            return alone;
        }
        self.rule_on_companions(vm, &mut ruling, |other| self.recovers_alone(other, home));
        alone.with(ruling.into())
    }

    /// The hosts among which a VM's manager chooses, where it prefers some of those that are `up`.
    pub(crate) fn preferred_for(&self, vm: VmId, up: &HostSet) -> Option<HostSet> {
        let priorities = &self.vm(vm).demands.supervision.as_ref()?.priorities;
        let priority = |id| priorities.get(self.hosts.host(id).name_in_cluster());
        let highest = up.iter().filter_map(priority).max()?;
        Some(up.filter(|id| priority(id) == Some(highest)))
    }

    fn recovers_alone(&self, vm: VmId, home: HostId) -> Outlook<'_> {
        let (definition, from, mut own) = (self.vm(vm), self.hosts.host(home), self.ruling());
        let attachments = &definition.demands.attachments;
        for part in &attachments.parts {
            match part {
                Attachment::Limit(limit) if limit.holds_for == Occasion::Failover => {
                    self.rule_on_limit(limit, &mut own);
                }
                Attachment::Volume(volume) => {
                    own.add(&self.hosts.targets, |_, it| *it = loss_of(volume, from));
                }
                _ => {}
            }
        }
        for file in &attachments.files {
            self.rule_on_same_file(file, from, &mut own);
        }
        if !definition.demands.guest.platform.uses_libvirt
            && !definition.demands.guest.runs_in_pod()
        {
            let is_cut_off = |id| peers::is_cut_off(from, self.hosts.host(id));
            own.add(&self.hosts.targets.filter(is_cut_off), |_, it| {
                it.block(peers::cut_off())
            });
        }
        if attachments.keeps_state_on_host && !self.assumed.contains(&Assumed::Storage) {
            let why = "nothing shows that the state of its emulated TPM is kept anywhere but on its own host";
            let remedy = "share /var/lib/libvirt/swtpm between the hosts, and vouch for that with --assume storage";
            own.add(&self.hosts.targets, |_, it| {
                it.add_unknown(Finding::new(Topic::Storage, why, remedy))
            });
        }
        // A claim that lets its VM migrate is shared, whatever its volume.
        let has_shared_claims = definition.live_demands().can_migrate();
        let starts = self.starts_alone(vm, &definition.demands, own);
        starts.with(self.flaws.clone()).doubting(|gap| {
            gap.doubts_unless
                .is_some_and(|it| !self.assumed.contains(&it))
                && !(has_shared_claims && gap.topic == Topic::Placement)
        })
    }

    /// Another host may have a file of its own under the same path.
    fn rule_on_same_file(&self, file: &HostFile, from: &Host, ruling: &mut Ruling) {
        let (hosts, source) = (&self.hosts, Located::on(from, file));
        let is_data = matches!(
            file.role,
            FileRole::Disk(_) | FileRole::ManagedDisk | FileRole::Same
        );
        if is_data && source.as_ref().is_ok_and(Located::is_local) {
            let remedy = "put it on a file system that other hosts mount";
            let lost = Finding::new(Topic::Storage, "a disk lies on its own host alone", remedy);
            return ruling.add(&hosts.targets, |_, it| {
                it.block(lost.about(&file.path).binding())
            });
        }
        let reach = |id| match reach(file, Some(&source), hosts.host(id)) {
            Reach::Copied | Reach::Local if is_data => Reach::Unshown,
            found => found,
        };
        for (reach, alike) in hosts.targets.divide_by(reach) {
            ruling.add(&alike, |id, verdict| {
                let passage = Passage {
                    from: Some(from),
                    to: hosts.host(id),
                    platform: &Platform::QEMU,
                    assumed: &self.assumed,
                };
                passage.word_reach(file, reach, verdict);
            });
        }
    }
}

fn loss_of(volume: &Volume, from: &Host) -> Verdict {
    let storage = &volume.storage;
    let (answer, why, remedy) = match volume.if_host_fails {
        _ if volume.needed_for == Occasion::Move || !is_local(from, storage) => {
            return Verdict::default();
        }
        IfHostFails::Replaced => return Verdict::default(),
        IfHostFails::Lost => (
            Answer::No,
            "a disk lies on a local storage of its own host",
            match from.proxmox_storage(storage).flatten() {
                Some(it) if it.plugin == "zfspool" => {
                    "move the disk to shared storage, or replicate it with `pvesr create-local-job`"
                }
                _ => "move the disk to shared storage",
            },
        ),
        IfHostFails::Unknown => (
            Answer::Unknown,
            "nothing shows that another host has a copy of its volume on a local storage",
            "move the volume to shared storage, eject it if it is a CD, or give an enabled job in replication.cfg",
        ),
    };
    Verdict::of(
        answer,
        Finding::new(Topic::Storage, why, remedy)
            .about(storage)
            .binding(),
    )
}
