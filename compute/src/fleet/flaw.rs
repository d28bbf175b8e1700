//! The ways in which the files of a fleet fail to show one state of it.

use std::fmt;
use std::time::Duration;

use crate::host::FailedRead;
use crate::text::{some_of, span};

const NAMES_SHOWN: usize = 4;
const COLLECT_ALL: &str = "run `hostcap collect` again, on all hosts in one run";

/// A read that is missing or out of date, or that contradicts another. No assumption covers one.
#[derive(Debug)]
pub(crate) enum Flaw<'a> {
    FailedRead(&'a FailedRead),
    /// The host answered, but not about all of its VMs.
    UnreadVms {
        host: &'a str,
        causes: &'a [String],
    },
    /// A Proxmox node that `witness` lists, and that has no report.
    MissingNode {
        node: &'a str,
        witness: &'a str,
    },
    /// `host` lists `peer` in its Proxmox cluster, and `peer` does not list `host`.
    LeftCluster {
        host: &'a str,
        peer: &'a str,
    },
    OneMachine {
        names: Vec<&'a str>,
    },
    VmOnSeveralHosts {
        vm: &'a str,
        hosts: Vec<&'a str>,
    },
    /// `witness` saw a Proxmox VM on `host`, whose own inventory lacks it.
    LostVm {
        vmid: &'a str,
        host: &'a str,
        witness: &'a str,
    },
    /// These hosts were read long before `newest`. `None` if their files record no time.
    ReadsFarApart {
        hosts: Vec<&'a str>,
        newest: &'a str,
        lag: Option<Duration>,
    },
}

impl<'a> Flaw<'a> {
    /// The host or VM that results list it under.
    pub(crate) fn subject(&self) -> &'a str {
        match self {
            Self::MissingNode { node: name, .. }
            | Self::UnreadVms { host: name, .. }
            | Self::VmOnSeveralHosts { vm: name, .. }
            | Self::LostVm { vmid: name, .. } => name,
            _ => self.doubted_hosts().first().copied().unwrap_or_default(),
        }
    }

    /// The hosts whose files may be wrong, so that no move from or to them is known to work.
    pub(crate) fn doubted_hosts(&self) -> Vec<&'a str> {
        match self {
            Self::FailedRead(failed) => vec![&failed.host],
            Self::UnreadVms { .. } | Self::MissingNode { .. } => Vec::new(),
            Self::LeftCluster { host, .. } | Self::LostVm { host, .. } => vec![host],
            Self::OneMachine { names: hosts }
            | Self::VmOnSeveralHosts { hosts, .. }
            | Self::ReadsFarApart { hosts, .. } => hosts.clone(),
        }
    }

    /// Whether it means that some VMs were not read at all.
    pub(crate) fn hides_vms(&self) -> bool {
        matches!(
            self,
            Self::UnreadVms { .. } | Self::MissingNode { .. } | Self::LostVm { .. }
        )
    }

    /// The only host whose drain it concerns; `None` if it concerns every drain.
    pub(crate) fn only_drain_of(&self) -> Option<&'a str> {
        match self {
            Self::UnreadVms { host, .. } => Some(host),
            _ => None,
        }
    }

    pub(crate) fn remedy(&self) -> String {
        match self {
            Self::FailedRead(FailedRead { host, .. }) => format!(
                "{COLLECT_ALL}; if {host} is gone for good, delete each {host}.json in the folder"
            ),
            Self::UnreadVms { .. } => {
                "run `hostcap collect` again, with --sudo if a read was denied".to_owned()
            }
            Self::MissingNode { node, .. } => format!("{COLLECT_ALL}, with {node} among them"),
            Self::LeftCluster { host, .. } => {
                format!("{COLLECT_ALL}; if {host} has left, delete each {host}.json in the folder")
            }
            Self::OneMachine { .. } => "delete the files of all but one of these names; if they \
                are nodes of different clusters, give each cluster a folder of its own"
                .to_owned(),
            Self::VmOnSeveralHosts { .. } | Self::LostVm { .. } => {
                "once no VM is migrating, read all hosts again in one run".to_owned()
            }
            Self::ReadsFarApart { .. } => {
                format!("{COLLECT_ALL}, and delete the files of any host that is gone")
            }
        }
    }
}

impl fmt::Display for Flaw<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |names: &[&str]| some_of(names, NAMES_SHOWN);
        match self {
            Self::FailedRead(failed) => {
                write!(f, "{failed}, so its present state and VMs are not known")
            }
            Self::UnreadVms { host, causes } => write!(
                f,
                "VMs of {host}, or facts about them, may be missing: {}",
                causes.join("; ")
            ),
            Self::MissingNode { node, witness } => write!(
                f,
                "{node} is in the Proxmox cluster of {witness}, but it and its VMs were not read"
            ),
            Self::LeftCluster { host, peer } => write!(
                f,
                "{host} lists {peer} in its Proxmox cluster, but {peer} does not list {host}, so a \
                 node has left or joined between their reads"
            ),
            Self::OneMachine { names } => {
                write!(
                    f,
                    "one machine was read under several names: {}",
                    list(names)
                )
            }
            Self::VmOnSeveralHosts { vm, hosts } => write!(
                f,
                "{vm} was seen on several hosts ({}), so it is migrating or a file is out of date",
                list(hosts)
            ),
            Self::LostVm {
                vmid,
                host,
                witness,
            } => write!(
                f,
                "{witness} saw VM {vmid} on {host}, whose own read lacks it, so it moved between the reads"
            ),
            Self::ReadsFarApart { hosts, newest, lag } => {
                let lag = lag.map_or("an unknown time".to_owned(), span);
                write!(
                    f,
                    "{newest} was read {lag} after {}, and VMs may have moved in between",
                    list(hosts)
                )
            }
        }
    }
}
