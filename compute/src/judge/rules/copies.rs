//! The room that a move needs for the disks that it copies.

use super::files::Located;
use super::passage::Passage;
use super::volumes::is_local;
use crate::host::{Host, Mount, folder_of};
use crate::vm::{Attachments, FileRole, Finding, HostFile, Topic, Verdict};

/// Where a copy of a disk goes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::judge) enum DiskSpace {
    Storage(String),
    /// As a domain names it, since it may be a link that leads elsewhere on each host.
    Folder(String),
    /// A libvirt pool, for which each host may have another folder.
    Pool(String),
}

impl DiskSpace {
    pub(in crate::judge) fn name(&self) -> &str {
        let (Self::Storage(name) | Self::Folder(name) | Self::Pool(name)) = self;
        name
    }

    pub(in crate::judge) fn free_on(&self, host: &Host) -> Option<u64> {
        match self {
            Self::Storage(name) => host.proxmox_storage(name)??.free_bytes,
            _ => self.mount_on(host)?.free_bytes,
        }
    }

    fn mount_on<'h>(&self, host: &'h Host) -> Option<&'h Mount> {
        let folder = match self {
            Self::Storage(_) => return None,
            Self::Folder(path) => path,
            Self::Pool(name) => {
                (host.libvirt.as_ref()?.pools.as_ref()?.get(name)).filter(|it| !it.is_empty())?
            }
        };
        let storage = host.storage.as_ref()?;
        Some(storage.mount_of(&storage.real_path(folder))?.0)
    }

    /// Whether two are one file system of a host.
    pub(in crate::judge) fn is_one_with(&self, other: &Self, host: &Host) -> bool {
        let mount = |space: &Self| space.mount_on(host).map(std::ptr::from_ref);
        let pool = |space: &Self| match space {
            Self::Storage(name) => host.proxmox_storage(name)??.pool.as_ref(),
            Self::Folder(_) | Self::Pool(_) => None,
        };
        self == other
            || pool(self).is_some_and(|it| pool(other) == Some(it))
            || mount(self).is_some_and(|it| mount(other) == Some(it))
    }
}

/// What a move copies of a VM that was found on `from`. A size is `None` if it is not known.
pub(in crate::judge) fn copies_of(
    attachments: &Attachments,
    from: &Host,
) -> Vec<(DiskSpace, Option<u64>)> {
    let volumes = attachments
        .copies
        .iter()
        .filter(|(name, _)| is_local(from, name));
    let mut copies =
        Vec::from_iter(volumes.map(|(name, bytes)| (DiskSpace::Storage(name.clone()), *bytes)));
    for file in &attachments.files {
        let disk = match &file.role {
            FileRole::Disk(_) | FileRole::ManagedDisk => file,
            FileRole::Backing(disk) => disk,
            _ => continue,
        };
        if !is_on_own_disk(disk, from) {
            continue;
        }
        let folder = folder_of(&disk.path);
        let space = match (&disk.pool, &disk.role) {
            (Some(pool), _) => DiskSpace::Pool(pool.clone()),
            // Each instance has a folder of its own, which the target does not have yet.
            (None, FileRole::ManagedDisk) => DiskSpace::Folder(folder_of(folder).to_owned()),
            (None, _) => DiskSpace::Folder(folder.to_owned()),
        };
        let bytes = Located::on(from, file).ok().and_then(|it| it.bytes());
        match copies.iter_mut().find(|(known, _)| *known == space) {
            Some((_, sum)) => *sum = sum.zip(bytes).map(|(a, b)| a.saturating_add(b)),
            None => copies.push((space, bytes)),
        }
    }
    copies
}

/// All that such a move copies of its disks; `None` if a size is not known.
pub(crate) fn bytes_to_copy(attachments: &Attachments, from: &Host) -> Option<u64> {
    let mut copies = copies_of(attachments, from).into_iter();
    copies.try_fold(0, |sum: u64, (_, bytes)| Some(sum.saturating_add(bytes?)))
}

fn is_on_own_disk(file: &HostFile, host: &Host) -> bool {
    Located::on(host, file).is_ok_and(|it| it.is_local())
}

/// The disks that the command for a move has to name, such as `vda`.
pub(crate) fn disks_to_copy<'a>(attachments: &'a Attachments, from: &Host) -> Vec<&'a str> {
    let disks = attachments
        .files
        .iter()
        .filter_map(|file| match &file.role {
            FileRole::Disk(name) if is_on_own_disk(file, from) => Some(&**name),
            _ => None,
        });
    disks.collect()
}

impl Passage<'_> {
    /// A thin storage takes a copy of any size, and stops all of its VMs once it is full. The copy
    /// may also take less than the disk's size, so too little room is no certain no.
    pub(in crate::judge) fn word_room(
        self,
        space: &DiskSpace,
        has_room: Option<bool>,
        verdict: &mut Verdict,
    ) {
        match has_room {
            Some(true) => {}
            Some(false) => verdict.add_unknown(
                Finding::new(
                    Topic::Storage,
                    "the host has less free space than its local disks may take",
                    "free space there, or move the disks to shared storage",
                )
                .about(space.name()),
            ),
            None => self.doubt_storage(
                "the host has room for a copy of its local disks",
                space.name(),
                verdict,
            ),
        }
    }
}
