//! The room that a move needs for the disks that it copies.

use super::files::Located;
use super::passage::Passage;
use super::volumes::is_local;
use crate::host::{Host, folder_of};
use crate::vm::{Attachments, FileRole, Finding, Topic, Verdict};

/// Where a copy of a disk goes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::judge) enum DiskSpace {
    Storage(String),
    Folder(String),
}

impl DiskSpace {
    pub(in crate::judge) fn name(&self) -> &str {
        let (Self::Storage(name) | Self::Folder(name)) = self;
        name
    }

    pub(in crate::judge) fn free_on(&self, host: &Host) -> Option<u64> {
        match self {
            Self::Storage(name) => host.proxmox_storage(name)??.free_bytes,
            Self::Folder(path) => {
                let storage = host.storage.as_ref()?;
                storage.mount_of(&storage.real_path(path))?.0.free_bytes
            }
        }
    }

    /// Whether two are one file system of a host.
    pub(in crate::judge) fn is_one_with(&self, other: &Self, host: &Host) -> bool {
        let mount = |space: &Self| match (space, &host.storage) {
            (Self::Folder(path), Some(storage)) => storage
                .mount_of(&storage.real_path(path))
                .map(|(it, _)| std::ptr::from_ref(it)),
            _ => None,
        };
        let pool = |space: &Self| match space {
            Self::Storage(name) => host.proxmox_storage(name)??.pool.as_ref(),
            Self::Folder(_) => None,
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
        let located = Located::on(from, file).ok();
        let (space, bytes) = match (&file.role, located.as_ref().and_then(Located::local)) {
            (FileRole::Disk(_), Some((folder, bytes))) => {
                (DiskSpace::Folder(folder.to_owned()), bytes)
            }
            // Each instance has a folder of its own, which the target does not have yet.
            (FileRole::ManagedDisk, Some((folder, bytes))) => {
                (DiskSpace::Folder(folder_of(folder).to_owned()), bytes)
            }
            _ => continue,
        };
        match copies.iter_mut().find(|(known, _)| *known == space) {
            Some((_, sum)) => *sum = sum.map(|sum| sum.saturating_add(bytes)),
            None => copies.push((space, Some(bytes))),
        }
    }
    copies
}

/// The disks that the command for a move has to name, such as `vda`.
pub(crate) fn disks_to_copy<'a>(attachments: &'a Attachments, from: &Host) -> Vec<&'a str> {
    let disks = attachments
        .files
        .iter()
        .filter_map(|file| match &file.role {
            FileRole::Disk(name)
                if Located::on(from, file).is_ok_and(|it| it.local().is_some()) =>
            {
                Some(&**name)
            }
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
