//! What a VM uses of its host beside the CPU and devices: storages, files and networks. The judge
//! rules on each of them once, however many VMs have it.

use std::collections::{BTreeMap, BTreeSet};

use super::{Finding, Verdict};
use crate::host::Facility;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Attachments {
    pub(crate) parts: Vec<Attachment>,
    /// Hardly any two VMs share one of these.
    pub(crate) files: Vec<HostFile>,
    /// The bytes that a move copies to each storage, if that is local. `None` for a size that the
    /// definition does not give.
    pub(crate) copies: BTreeMap<String, Option<u64>>,
    /// It has an emulated TPM, whose state a move takes along and a failure does not.
    pub(crate) keeps_state_on_host: bool,
    /// It has a file of UEFI variables, which only a live move takes along.
    pub(crate) has_firmware_variables: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Attachment {
    Volume(Volume),
    Nic(Nic),
    Facility(Facility, String),
    Limit(HostLimit),
    /// An address of its host that its console is bound to.
    Listener(String),
    /// The server of a network disk, or `None` for a disk that has several.
    Server(Option<String>),
}

/// A disk, an image or a script on a storage that hosts know by name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Volume {
    pub(crate) storage: String,
    /// The type of content that the storage must allow.
    pub(crate) content: Option<&'static str>,
    pub(crate) needed_for: Occasion,
    /// What a move does with it, if each host has its own content there.
    pub(crate) if_local: IfLocal,
    pub(crate) if_host_fails: IfHostFails,
}

/// What becomes of a volume on a storage of its host alone, when that host fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum IfHostFails {
    Lost,
    /// Other hosts have a replica of it, or make it anew at a start.
    Replaced,
    /// Other hosts may have a replica or a copy of it.
    Unknown,
}

/// When something is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Occasion {
    Start,
    Move,
    Both,
    /// Only for a start after the VM's host has failed.
    Failover,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum IfLocal {
    /// The move takes it along. The verdict is what that adds on each plugin, or with `None` on
    /// any other. The first is for a plugin that is not known, too.
    Copied(Vec<(Option<&'static str>, Verdict)>),
    /// Each host needs its own file of this name.
    Snippet { name: String, is_run: bool },
}

/// A NIC on a link of its host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Nic {
    pub(crate) link: String,
    /// Any link will do, as for a macvtap. Otherwise it must be a bridge.
    pub(crate) is_direct: bool,
    pub(crate) mtu: Mtu,
    /// The VLAN that the bridge puts it in.
    pub(crate) vlan: Option<u16>,
    /// It is a trunk, which needs a bridge that filters VLANs.
    pub(crate) is_trunk: bool,
    /// For a link that the cluster defines: the nodes that have it, or with `None` inside all.
    pub(crate) defined_on: Option<Option<BTreeSet<String>>>,
    /// The cluster has made that link on those nodes.
    pub(crate) is_applied: bool,
}

/// The packets that a guest sends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Mtu {
    /// They may be as large as its present link allows.
    #[default]
    OfSource,
    /// The guest was told this size.
    Told(u32),
    /// The platform also refuses a link that is smaller than this.
    Enforced(u32),
}

/// A path of its host that a VM opens.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct HostFile {
    /// The pool whose folder the path starts from.
    pub(crate) pool: Option<String>,
    pub(crate) path: String,
    pub(crate) role: FileRole,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FileRole {
    /// A writable disk, which a move can copy under the name of its target, such as `vda`.
    Disk(String),
    /// A disk that the VM's manager copies by itself.
    ManagedDisk,
    /// The target needs these very bytes: a shared disk or a folder.
    Same,
    /// An image below this writable disk. A copy of that disk takes in its content.
    Backing(Box<HostFile>),
    /// A folder in which each host makes a file of its own, such as a console's log.
    OutputFolder,
    /// A read-only image or a kernel, of which the target may have its own copy.
    Image,
    BlockDevice,
    /// A block device that its owner has declared to be the same on all hosts.
    DeclaredShared,
    /// An emulator or a firmware, of which the target has its own.
    Program(Facility),
}

/// Hosts that a rule of the cluster closes to a VM, by the names that the cluster has for them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct HostLimit {
    pub(crate) hosts: BTreeSet<String>,
    /// It closes all hosts but these.
    pub(crate) allows_only: bool,
    pub(crate) holds_for: Occasion,
    pub(crate) finding: Finding,
}

impl Attachments {
    pub(crate) fn add(&mut self, part: Attachment) {
        if !self.parts.contains(&part) {
            self.parts.push(part);
        }
    }

    pub(crate) fn add_facility(&mut self, kind: Facility, name: &str) {
        self.add(Attachment::Facility(kind, name.to_owned()));
    }

    pub(crate) fn add_file(&mut self, path: &str, role: FileRole) {
        let (pool, path) = (None, path.to_owned());
        self.files.push(HostFile { pool, path, role });
    }
}

impl Occasion {
    pub(crate) fn includes(self, is_move: bool) -> bool {
        self == Self::Both || self == if is_move { Self::Move } else { Self::Start }
    }
}
