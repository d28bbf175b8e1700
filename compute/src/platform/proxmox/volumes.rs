//! The volumes of a Proxmox guest. A move looks at every one that the file refers to, also in a
//! snapshot or a pending change.

use std::collections::BTreeMap;

use super::config::{Section, is_on, property};
use super::settings::stem;
use crate::k8s::Quantity;
use crate::vm::{
    Answer, Attachment, Demands, Device, FileRole, Finding, IfHostFails, IfLocal, Occasion,
    Prevents, Topic, Verdict, Volume,
};

/// The settings whose value is a volume.
const DRIVES: [&str; 11] = [
    "cdrom", "efidisk", "ide", "mp", "rootfs", "sata", "scsi", "tpmstate", "unused", "virtio",
    "vmstate",
];

/// All that a guest's file says of each of its volumes.
#[derive(Clone, Debug, Default)]
pub(super) struct Volumes(BTreeMap<String, Drive>);

#[derive(Clone, Debug)]
struct Drive {
    /// The first setting that has it.
    key: String,
    place: Place,
    is_medium: bool,
    is_declared_shared: bool,
    replicates: bool,
    bytes: Option<u64>,
    snapshot: Option<String>,
}

/// Where a file refers to a volume. The first is the one that counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Place {
    Attached,
    Unused,
    Pending,
    Snapshot,
}

/// The guest that the volumes belong to.
#[derive(Clone, Copy)]
pub(super) struct Owner<'o> {
    pub(super) id: Option<&'o str>,
    /// `None` if nothing says whether it has a replication job.
    pub(super) is_replicated: Option<bool>,
    pub(super) has_replicas: bool,
}

pub(super) fn is_drive(key: &str) -> bool {
    DRIVES.contains(&stem(key))
}

impl Volumes {
    pub(super) fn of(
        current: &Section,
        pending: Option<&Section>,
        snapshots: &[(&str, Section)],
    ) -> Self {
        let mut volumes = Self::default();
        volumes.add(current, Place::Attached, None);
        pending.inspect(|pending| volumes.add(pending, Place::Pending, None));
        for (name, snapshot) in snapshots {
            volumes.add(snapshot, Place::Snapshot, Some(name));
        }
        volumes
    }

    fn add(&mut self, section: &Section, place: Place, snapshot: Option<&str>) {
        for (key, (_, value)) in section.iter().filter(|(key, _)| is_drive(key)) {
            let of = |name| property(value, "file", name);
            let Some(volume) = of("file").or(of("volume")).filter(|it| *it != "none") else {
                continue;
            };
            let drive = self.0.entry(volume.to_owned()).or_insert_with(|| Drive {
                key: (*key).to_owned(),
                place: if place == Place::Attached && stem(key) == "unused" {
                    Place::Unused
                } else {
                    place
                },
                is_medium: true,
                is_declared_shared: false,
                replicates: false,
                bytes: None,
                snapshot: None,
            });
            drive.is_medium &= *key == "cdrom" || of("media") == Some("cdrom");
            drive.is_declared_shared |= of("shared").is_some_and(is_on);
            drive.replicates |= of("replicate").is_none_or(is_on);
            drive.bytes = drive.bytes.or(of("size").and_then(bytes_of));
            drive.snapshot = drive.snapshot.take().or(snapshot.map(str::to_owned));
        }
    }

    /// Whether a move needs `--with-local-disks` if a storage is local.
    pub(super) fn has_attached_disk(&self) -> bool {
        (self.0.iter()).any(|(volume, it)| it.is_attached_disk() && !volume.starts_with('/'))
    }

    pub(super) fn apply(&self, owner: Owner, demands: &mut Demands) {
        for (volume, drive) in &self.0 {
            if volume == "cdrom" || volume.starts_with('/') {
                drive.apply_path(volume, demands);
            } else if let Some((storage, name)) = volume.split_once(':') {
                drive.apply_volume(storage, name, owner, demands);
            }
        }
    }
}

impl Drive {
    fn is_attached_disk(&self) -> bool {
        self.place == Place::Attached
            && !self.is_medium
            && !["tpmstate", "vmstate"].contains(&stem(&self.key))
    }

    /// The setting that has it, and how to take it out of there.
    fn reference(&self, removal: String) -> (String, String) {
        match (&self.snapshot, self.place) {
            (Some(name), Place::Snapshot) => (
                format!("{} of the snapshot `{name}`", self.key),
                format!("delete the snapshot `{name}` if you can spare it"),
            ),
            (Some(name), _) => (
                self.key.clone(),
                format!("delete the snapshot `{name}` if you can spare it, and {removal}"),
            ),
            (None, Place::Pending) => (
                format!("the pending {}", self.key),
                "revert that change".to_owned(),
            ),
            (None, _) => (self.key.clone(), removal),
        }
    }

    fn apply_path(&self, path: &str, demands: &mut Demands) {
        let (key, is_attached) = (&self.key, self.place == Place::Attached);
        if demands.guest.is_container && self.place == Place::Snapshot {
            return;
        }
        if self.is_declared_shared && path != "cdrom" {
            if is_attached {
                demands.attachments.add_file(path, FileRole::DeclaredShared);
            }
            return;
        }
        if is_attached {
            demands.add_device(Device::Unseen(format!("the drive of {key}")));
        }
        let (setting, remedy) = self.reference(format!("remove `{key}:`"));
        let what = if demands.guest.is_container {
            "a folder or a device"
        } else {
            "a drive"
        };
        let remedy = format!("{remedy}, or shut the VM down for the maintenance");
        let why = format!("{setting} is {what} of its node, which cannot move with it");
        demands.prevent(
            Prevents::ColdMove,
            Finding::new(Topic::Devices, why, remedy),
        );
    }

    fn apply_volume(&self, storage: &str, name: &str, owner: Owner, demands: &mut Demands) {
        let is_container = demands.guest.is_container;
        let content = match name.split_once('/') {
            Some(("iso", _)) => "iso",
            _ if is_container => "rootdir",
            _ => "images",
        };
        let on = |plugin| self.if_local(storage, name, owner, plugin, is_container);
        let verdicts = Vec::from([Some("zfspool"), Some("btrfs"), None].map(|it| (it, on(it))));
        demands.attachments.add(Attachment::Volume(Volume {
            storage: storage.to_owned(),
            content: Some(content),
            needed_for: if self.place == Place::Attached {
                Occasion::Both
            } else {
                Occasion::Move
            },
            if_local: IfLocal::Copied(verdicts),
            if_host_fails: self.if_host_fails(name, owner),
        }));
        // A running VM goes only to a replica, which has the volume already.
        let is_there = owner.has_replicas && self.replicates && !is_container;
        if !self.is_medium && !is_there && (self.bytes.is_some() || self.is_attached_disk()) {
            let sum = demands
                .attachments
                .copies
                .entry(storage.to_owned())
                .or_insert(Some(0));
            *sum = sum
                .zip(self.bytes)
                .map(|(sum, bytes)| sum.saturating_add(bytes));
        }
    }

    fn if_host_fails(&self, name: &str, owner: Owner) -> IfHostFails {
        match (self.is_medium, self.replicates) {
            (true, _) if is_cloud_init(name) => IfHostFails::Replaced,
            (true, _) => IfHostFails::Unknown,
            (_, true) if owner.has_replicas => IfHostFails::Replaced,
            (_, true) if owner.is_replicated != Some(false) => IfHostFails::Unknown,
            _ => IfHostFails::Lost,
        }
    }

    /// What a move makes of the volume if it lies on a local storage of this plugin.
    fn if_local(
        &self,
        storage: &str,
        name: &str,
        owner: Owner,
        plugin: Option<&str>,
        is_container: bool,
    ) -> Verdict {
        let key = &self.key;
        let verdict = |answer, why: String, remedy: String| {
            Verdict::of(answer, Finding::new(Topic::Storage, why, remedy))
        };
        let refuse = |what: &str, removal| {
            let (setting, remedy) = self.reference(removal);
            verdict(
                Answer::No,
                format!("{setting} {what} local storage {storage}"),
                remedy,
            )
        };
        let tool = if is_container {
            "pct move-volume"
        } else {
            "qm disk move"
        };
        let move_it = || format!("run `{tool} VMID {key}` to a shared storage");
        // A pending `local-lvm:8` is only the size of a volume that the next start makes.
        if self.place == Place::Pending && name.parse::<f64>().is_ok() {
            return Verdict::default();
        }
        if self.is_medium {
            return match is_cloud_init(name) {
                true => Verdict::default(),
                false => refuse(
                    "holds a CD image of",
                    format!("eject it with `qm set VMID --{key} none,media=cdrom`"),
                ),
            };
        }
        if name
            .split('/')
            .rev()
            .skip(1)
            .any(|part| part.starts_with("base"))
        {
            return refuse(
                "is a linked clone on",
                format!("run `{tool} VMID {key}` to another storage, which makes it a full copy"),
            );
        }
        if owner.id.is_some_and(|id| owner_of(name) != Some(id)) {
            return refuse("is not named for this VMID, and lies on", move_it());
        }
        let is_zfs = plugin == Some("zfspool");
        if self.snapshot.is_some() && key != "vmstate" {
            let why = format!("it has a snapshot on local storage {storage}");
            let replica = "so it migrates live only to a node that it is replicated to";
            match (is_container, owner.is_replicated) {
                (true, _) if plugin.is_some() => {}
                (false, Some(true)) if is_zfs && self.replicates => {}
                (false, None) if is_zfs && self.replicates => {
                    let remedy = "give /etc/pve/replication.cfg too, or delete the snapshots if you can spare them";
                    return verdict(
                        Answer::Unknown,
                        format!("{why}, {replica}"),
                        remedy.to_owned(),
                    );
                }
                (false, Some(false)) if is_zfs && self.replicates => {
                    let remedy = "replicate the VM to the target, or delete the snapshots if you can spare them";
                    return verdict(Answer::No, format!("{why}, {replica}"), remedy.to_owned());
                }
                _ => {
                    return verdict(
                        Answer::No,
                        format!("{why}, which this move cannot take along"),
                        "delete the snapshots if you can spare them".to_owned(),
                    );
                }
            }
        }
        if owner.is_replicated == Some(true) && self.replicates && !is_zfs {
            let why = format!(
                "it is replicated, and {key} lies on local storage {storage}, which cannot replicate"
            );
            return verdict(
                Answer::Unknown,
                why,
                format!("add replicate=0 to `{key}:`, or {}", move_it()),
            );
        }
        if self.bytes.is_none() && !self.is_attached_disk() {
            let what = "the room for unused disks and saved states, whose sizes no file gives";
            let gap = Finding::new(
                Topic::Storage,
                what,
                "compare `pvesm list STORAGE` with the target's `pvesm status`",
            );
            return Verdict {
                not_checked: vec![gap],
                ..Verdict::default()
            };
        }
        let remedy = match is_container {
            true => "move the disks to shared storage, which shortens the downtime",
            false => "pass --with-local-disks to `qm migrate`, or move the disks to shared storage",
        };
        verdict(
            Answer::Yes,
            format!("its disks on local storage {storage} are copied in a move"),
            remedy.to_owned(),
        )
    }
}

/// Proxmox makes such a medium anew at each start.
fn is_cloud_init(name: &str) -> bool {
    let last = name.rsplit('-').next();
    owner_of(name).is_some() && last.is_some_and(|it| it.starts_with("cloudinit"))
}

/// The VMID in a name such as `vm-100-disk-0`, or in the folder of one such as `100/disk.qcow2`.
fn owner_of(name: &str) -> Option<&str> {
    let is_vmid = |it: &&str| it.parse::<u32>().is_ok();
    let folder = name.rsplit('/').nth(1).filter(is_vmid);
    folder.or_else(|| name.rsplit('/').next()?.split('-').nth(1).filter(is_vmid))
}

/// Reads a size such as `32G` or `4.5T`.
fn bytes_of(size: &str) -> Option<u64> {
    let number = size.trim_end_matches(['K', 'M', 'G', 'T']);
    let unit = if number == size {
        String::new()
    } else {
        format!("{}i", &size[number.len()..])
    };
    let quantity: Quantity = format!("{number}{unit}").parse().ok()?;
    u64::try_from(quantity.units()).ok()
}
