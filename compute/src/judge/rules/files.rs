//! Whether a target reaches the files and block devices that a VM opens by their paths.

use std::borrow::Cow;

use super::passage::Passage;
use crate::host::{Facility, File, Host, Mount, Storage, folder_of, folders_of};
use crate::vm::{FileRole, Finding, HostFile, Topic, Verdict};

/// What a host's evidence says of one of a VM's files. It is worded once for all hosts that agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::judge) enum Reach {
    Reached,
    /// The move makes a copy there.
    Copied,
    Unshown,
    Missing,
    PoolMissing,
    /// The path leads to another device or another file.
    Other,
    /// The source has it on a shared file system, which the host has not mounted there.
    Unmounted,
    /// The source has it on a disk of its own, and nothing shows that a copy can be made.
    Local,
    /// A copy would overwrite a file of the host.
    Taken,
    /// libvirt makes the file for a copy only in a pool.
    OutsidePools,
    /// The host cannot write to the shared file system of a disk.
    ReadOnly,
    /// The host lacks an image below a disk that is copied.
    MissingBelowCopy,
}

/// One of a VM's files on one host.
pub(in crate::judge) struct Located<'l> {
    host: &'l Host,
    storage: &'l Storage,
    file: &'l HostFile,
    real: Cow<'l, str>,
}

impl<'l> Located<'l> {
    pub(in crate::judge) fn on(host: &'l Host, file: &'l HostFile) -> Result<Self, Reach> {
        let storage = host.storage.as_deref().ok_or(Reach::Unshown)?;
        let real = match &file.pool {
            None => storage.real_path(&file.path),
            Some(pool) => {
                let pools = host.libvirt.as_ref().and_then(|it| it.pools.as_ref());
                let folder = pools.ok_or(Reach::Unshown)?.get(pool);
                let folder = Some(folder.ok_or(Reach::PoolMissing)?).filter(|it| !it.is_empty());
                let path = format!("{}/{}", folder.ok_or(Reach::Unshown)?, file.path);
                storage.real_path(&path).into_owned().into()
            }
        };
        Ok(Self {
            host,
            storage,
            file,
            real,
        })
    }

    /// Whether it is a file that was found on the host's own disk.
    pub(in crate::judge) fn is_local(&self) -> bool {
        self.found().is_some() && !self.is_shared() && !self.is_device()
    }

    pub(in crate::judge) fn bytes(&self) -> Option<u64> {
        Some(self.found().filter(|_| !self.is_device())?.bytes)
    }

    pub(in crate::judge) fn mount(&self) -> Option<&'l Mount> {
        Some(self.storage.mount_of(&self.real)?.0)
    }

    fn found(&self) -> Option<&File> {
        self.storage.files.get(&*self.real)
    }

    fn exists(&self) -> Option<bool> {
        self.storage.has(&self.real)
    }

    pub(in crate::judge) fn is_device(&self) -> bool {
        self.real.starts_with("/dev/")
    }

    pub(in crate::judge) fn is_shared(&self) -> bool {
        self.is_mounted() || self.is_declared_shared()
    }

    fn is_mounted(&self) -> bool {
        self.mount().is_some_and(Mount::is_shared)
    }

    fn is_declared_shared(&self) -> bool {
        let declared = self.host.libvirt.as_ref().map(|it| &it.shared_folders);
        declared
            .is_some_and(|all| !all.is_empty() && folders_of(&self.real).any(|it| all.contains(it)))
    }

    /// The bytes of its path on a server, or of the ID of its device.
    fn identity(&self) -> Option<impl Iterator<Item = u8>> {
        let (whole, rest) = match self.is_device() {
            true => (self.storage.block_devices.get(&*self.real)?, ""),
            false => {
                let (mount, rest) = self.storage.mount_of(&self.real)?;
                (mount.source.as_ref()?, rest)
            }
        };
        Some(whole.bytes().chain(rest.bytes()))
    }

    /// libvirt looks the pool up by the folder as it is written, and follows no link.
    fn is_in_pool(&self) -> Option<bool> {
        let steps = |path: &'l str| path.split('/').filter(|it| !it.is_empty());
        let own = steps(folder_of(&self.file.path));
        let mut pools = self.host.libvirt.as_ref()?.pools.as_ref()?.values();
        Some(
            self.file.pool.is_some() || pools.any(|it| !it.is_empty() && steps(it).eq(own.clone())),
        )
    }
}

/// `source` is the file on the host where the running VM was found, and `None` for a start.
pub(in crate::judge) fn reach(
    file: &HostFile,
    source: Option<&Result<Located, Reach>>,
    host: &Host,
) -> Reach {
    let is_program = matches!(file.role, FileRole::Program(_));
    if let FileRole::Program(kind) = file.role
        && host.has_facility(kind, &file.path) == Some(true)
    {
        return Reach::Reached;
    }
    let is_declared = file.role == FileRole::DeclaredShared;
    let found = match (Located::on(host, file), source) {
        // No assumption may lift this, since the printed line would copy over whatever is there.
        (Err(Reach::Unshown), Some(Ok(from)))
            if matches!(file.role, FileRole::Disk(_)) && from.is_local() =>
        {
            Reach::Local
        }
        (Err(reach), _) => reach,
        (Ok(to), Some(Ok(from))) if !is_program => compare(&file.role, from, &to),
        (Ok(to), _) => match to.exists() {
            Some(false) if file.role != FileRole::ManagedDisk => Reach::Missing,
            Some(true) if is_program || source.is_none() => Reach::Reached,
            _ if source.is_none() && to.is_mounted() => Reach::Reached,
            _ => Reach::Unshown,
        },
    };
    // The owner's word stands where the host's disks were read, and do not speak against it.
    match found {
        Reach::Unshown | Reach::Local if is_declared && host.storage.is_some() => Reach::Reached,
        found => found,
    }
}

fn compare(role: &FileRole, from: &Located, to: &Located) -> Reach {
    let is_same = from.identity().zip(to.identity()).map(|(a, b)| a.eq(b));
    let is_copied = |disk| Located::on(from.host, disk).is_ok_and(|it| it.is_local());
    // A mount shows what is below it. A declared folder shows nothing unless the file was found.
    let is_seen = |it: &Located| it.is_mounted() || it.found().is_some();
    let is_read_only = |it: &Located| it.mount().is_some_and(|mount| mount.read_only);
    let may_write = !matches!(role, FileRole::Image | FileRole::Backing(_));
    match (role, to.exists()) {
        _ if may_write && is_read_only(to) && !is_read_only(from) => Reach::ReadOnly,
        (FileRole::ManagedDisk, _) if is_same == Some(true) => Reach::Reached,
        (FileRole::ManagedDisk, _) if from.is_mounted() => Reach::Unshown,
        (FileRole::ManagedDisk, _) => Reach::Copied,
        // A source that lacks the path itself shows that the reads did not see what the guest does.
        _ if from.exists() == Some(false) && *role == FileRole::DeclaredShared => Reach::Unshown,
        (FileRole::Disk(_), exists) if from.is_local() => match (exists, to.is_in_pool()) {
            _ if from.host.name == to.host.name => Reach::Copied,
            (Some(false), Some(true)) if !to.is_shared() => Reach::Copied,
            (Some(false), Some(false)) => Reach::OutsidePools,
            (Some(true), _) => Reach::Taken,
            _ => Reach::Local,
        },
        // The disk may be a local one, in a folder that the account could not read.
        (FileRole::Disk(_), Some(false))
            if from.exists().is_none() && !from.is_shared() && !from.is_device() =>
        {
            Reach::Local
        }
        (FileRole::Backing(disk), Some(false)) if is_copied(disk) => Reach::MissingBelowCopy,
        (_, Some(false)) => Reach::Missing,
        _ if is_same == Some(true) || from.host.name == to.host.name => Reach::Reached,
        (FileRole::OutputFolder, exists) => exists.map_or(Reach::Unshown, |_| Reach::Reached),
        _ if from.is_device() => is_same.map_or(Reach::Unshown, |_| Reach::Other),
        (FileRole::Image, _) => match from.found().zip(to.found()) {
            Some((a, b)) if a.bytes == b.bytes => Reach::Reached,
            Some(_) => Reach::Other,
            None => Reach::Unshown,
        },
        // Two mounts may name one server in two ways.
        _ if from.is_mounted() && to.is_mounted() => Reach::Unshown,
        _ if from.is_shared() && to.is_shared() => match from.found().zip(to.found()) {
            Some((a, b)) if a.inode != b.inode => Reach::Other,
            _ if is_seen(from) && is_seen(to) => Reach::Reached,
            _ => Reach::Unshown,
        },
        _ if from.is_shared() => Reach::Unmounted,
        _ => Reach::Local,
    }
}

impl Passage<'_> {
    pub(in crate::judge) fn word_reach(self, file: &HostFile, reach: Reach, verdict: &mut Verdict) {
        let pool = file
            .pool
            .as_ref()
            .map(|pool| format!("{pool}/{}", file.path));
        let name = pool.as_deref().unwrap_or(&file.path);
        let finding =
            |why: &str, remedy: &'static str| Finding::new(Topic::Storage, why, remedy).about(name);
        let share = "put it on a file system that both hosts mount";
        match (reach, &file.role) {
            (Reach::Reached, _) => {}
            (Reach::Copied, _) => verdict.warn(Finding::new(
                Topic::Storage,
                "its local disks are copied in a move",
                "use the lines that `hostcap drain -o libvirt` prints, or move the disks to shared storage",
            )),
            (Reach::Unshown, FileRole::Program(kind)) => {
                self.doubt_storage(&format!("other hosts have its {kind}"), name, verdict);
            }
            (Reach::Unshown, FileRole::BlockDevice | FileRole::DeclaredShared) => {
                self.doubt_storage("other hosts reach its block devices", name, verdict);
            }
            (Reach::Unshown, FileRole::OutputFolder) => {
                self.doubt_storage("other hosts have the folders that it writes to", name, verdict);
            }
            (Reach::Unshown, _) => self.doubt_storage("other hosts share its files", name, verdict),
            (Reach::Missing, FileRole::Program(kind)) => verdict.block(finding(
                &format!("the host lacks its {kind}"),
                "install it on the host under that path",
            )),
            (Reach::Missing, FileRole::Image) => verdict.block(finding(
                "the host lacks one of its read-only files",
                "copy the file to that path on the host, or eject the medium",
            )),
            (Reach::Missing, FileRole::OutputFolder) => verdict.block(finding(
                "the host lacks the folder of a log, a socket or the firmware's variables",
                "make the folder on the host",
            )),
            (Reach::MissingBelowCopy, _) => verdict.add_unknown(finding(
                "the host lacks a backing image of a copied disk, which it needs if the domain was started with that <backingStore> or got it from a snapshot",
                "merge the image into the disk with `virsh blockpull`, or put it on a file system that both hosts mount",
            )),
            (Reach::Missing, _) => verdict.block(finding(
                "the host lacks one of its disks or folders",
                "mount or attach the storage on the host under that path",
            )),
            (Reach::ReadOnly, _) => verdict.block(finding(
                "the host has mounted the file system of one of its disks read-only",
                "mount it writable there",
            )),
            (Reach::PoolMissing, _) => verdict.block(finding(
                "the host lacks the active storage pool of a volume",
                "define the pool on the host, and run `virsh pool-start`",
            )),
            (Reach::Other, FileRole::Image) => verdict.add_unknown(finding(
                "the host has a file of another size under the path of a read-only one",
                "make the two files equal, or eject the medium",
            )),
            (Reach::Other, _) => verdict.block(finding(
                "the guest would resume on another disk, which the host has under the same path",
                "give the VM a path that leads to one disk on all hosts, such as one in /dev/disk/by-id",
            )),
            (Reach::Unmounted, _) => verdict.add_unknown(finding(
                "the host has not mounted the shared file system of one of its files",
                "mount it on the host under the same path",
            )),
            (Reach::Local, FileRole::Disk(_)) => verdict.add_unknown(finding(
                "a disk lies on a file system of its own host, and nothing shows that a copy can be made",
                "read both hosts in one run of `hostcap collect`, or put the disk on a file system that both mount",
            )),
            (Reach::Local, _) => verdict.add_unknown(finding(
                "a file that a move does not copy lies on a file system of its own host",
                share,
            )),
            (Reach::Taken, _) => verdict.add_unknown(finding(
                "a copy of its local disk would overwrite a file that the host has under the same path",
                "delete that file if an earlier move left it, and else rename one of the two; if it is the very same file, list its folder in shared_filesystems of qemu.conf",
            )),
            (Reach::OutsidePools, _) => verdict.block(finding(
                "a local disk cannot be copied, as its folder is no active storage pool of the host",
                "make the folder a pool there with `virsh pool-create-as NAME dir --target FOLDER --build`",
            )),
        }
    }

    pub(in crate::judge) fn check_facility(
        self,
        kind: Facility,
        name: &str,
        verdict: &mut Verdict,
    ) {
        let (topic, remedy) = match kind {
            Facility::Network => (
                Topic::Network,
                "define it on the host, make the bridge or links that it names, and run `virsh net-start`",
            ),
            Facility::NetworkFilter => (
                Topic::Network,
                "define it on the host with `virsh nwfilter-define`",
            ),
            Facility::Secret => (
                Topic::Storage,
                "define it on the host with `virsh secret-define`, and set its value",
            ),
            _ => (
                Topic::Devices,
                "install a QEMU and a libvirt on the host that have it, or take it out of the domain",
            ),
        };
        // A guest that runs with what its own host does not list shows that the lists lack it.
        let is_unlisted = || {
            self.from
                .is_some_and(|from| from.has_facility(kind, name) == Some(false))
        };
        match (self.to.has_facility(kind, name), topic) {
            (Some(true), _) => {}
            (Some(false), Topic::Devices) if is_unlisted() => {}
            // libvirt makes this move without a word.
            (Some(false), _) if kind == Facility::Network && name.contains('/') => {
                let why = "a NIC would lose the VLAN and the limits of its port group, which the host lacks";
                let remedy = "add it on the host with `virsh net-update NETWORK add portgroup`";
                verdict.add_unknown(Finding::new(topic, why, remedy).about(name));
            }
            (Some(false), _) => verdict.need(
                topic,
                Some(false),
                format_args!("the {kind} {name}"),
                remedy,
            ),
            (None, Topic::Network) => {
                self.doubt_network(&format!("other hosts have its {kind}s"), name, verdict)
            }
            (None, Topic::Storage) => {
                self.doubt_storage(&format!("other hosts have its {kind}s"), name, verdict)
            }
            (None, _) => {
                let what = "whether the hosts have its device models and its security driver";
                verdict.add_not_checked(
                    Finding::new(topic, what, self.platform.gather_evidence).about(name),
                );
            }
        }
    }
}
