//! What backs the paths and block devices of a host, so that two hosts can be shown to reach the
//! same disk.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The file systems that libvirt takes for shared, by their types in the mount table.
const SHARED_FILE_SYSTEMS: [&str; 14] = [
    "acfs",
    "afs",
    "beegfs",
    "ceph",
    "cifs",
    "fuse.glusterfs",
    "fuse.quobyte",
    "gfs2",
    "gpfs",
    "nfs",
    "nfs4",
    "ocfs2",
    "smb3",
    "smbfs",
];

/// A host's file systems and disks, and the paths that were looked at there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Storage {
    /// By the path that each is mounted on. The kernel's own file systems are left out.
    pub mounts: BTreeMap<String, Mount>,
    /// The worldwide ID of each block device that has one, by each of its paths.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub block_devices: BTreeMap<String, String>,
    /// The paths that were looked at and lead elsewhere, each with its real path.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub links: BTreeMap<String, String>,
    /// The files and folders that were found, by their real paths. Those of a shared mount are left out.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, File>,
    /// The real paths that were looked for and not found.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub missing: BTreeSet<String>,
    /// The folders of which `files` has every entry.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub listed: BTreeSet<String>,
}

/// A mounted file system.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Mount {
    /// Its type, as in `ext4` or `nfs4`.
    pub r#type: String,
    /// What a shared one is to every host, as in `filer:/export/vm`. `None` if nothing says that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The address at which an NFS or CIFS mount reaches its server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// It is a shared one that the host cannot write to.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub read_only: bool,
    /// What was free on a local one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub free_bytes: Option<u64>,
}

/// A file that was found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct File {
    /// Its length.
    pub bytes: u64,
    /// Its number in that file system.
    pub inode: u64,
}

impl Mount {
    /// Whether several hosts can have it mounted at once.
    pub fn is_shared(&self) -> bool {
        SHARED_FILE_SYSTEMS.contains(&&*self.r#type)
    }

    /// Whether its source begins with the one machine that it is mounted from.
    pub(crate) fn names_its_server(&self) -> bool {
        ["cifs", "fuse.glusterfs", "nfs", "nfs4", "smb3", "smbfs"].contains(&&*self.r#type)
    }
}

impl Storage {
    /// A path with the links resolved that are known on its way.
    pub fn real_path<'p>(&self, path: &'p str) -> Cow<'p, str> {
        match innermost(&self.links, path) {
            Some((real, rest)) => format!("{real}{rest}").into(),
            None => path.into(),
        }
    }

    /// The mount that holds a real path, with the rest of the path below it.
    pub fn mount_of<'p>(&self, real: &'p str) -> Option<(&Mount, &'p str)> {
        innermost(&self.mounts, real).or_else(|| Some((self.mounts.get("/")?, real)))
    }

    /// Whether a real path exists; `None` if that was not looked at.
    pub(crate) fn has(&self, real: &str) -> Option<bool> {
        if self.files.contains_key(real) || self.block_devices.contains_key(real) {
            return Some(true);
        }
        let is_missing = folders_of(real).any(|it| self.missing.contains(it));
        (is_missing || self.listed.contains(folder_of(real))).then_some(false)
    }
}

/// The folder that holds a path.
pub fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// A path, and then each folder above it but the root.
pub(crate) fn folders_of(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |it| Some(folder_of(it))).take_while(|it| !it.is_empty())
}

fn innermost<'m, 'p, T>(map: &'m BTreeMap<String, T>, path: &'p str) -> Option<(&'m T, &'p str)> {
    folders_of(path).find_map(|folder| Some((map.get(folder)?, &path[folder.len()..])))
}
