//! Which VMs the inputs put on which host, and when they were seen there.

use std::collections::BTreeMap;

use crate::host::{FailedRead, ReadTime};

/// What the readers of VMs saw, for comparison with the hosts and with itself.
#[derive(Debug, Default)]
pub(crate) struct Census {
    /// The hosts whose VMs were collected, by name.
    pub(crate) collected: BTreeMap<String, CollectedHost>,
    /// The hosts that each VM was seen on.
    pub(crate) sightings: BTreeMap<VmIdentity, Vec<Sighting>>,
    pub(crate) failed_reads: Vec<FailedRead>,
    /// The file of a Proxmox container was given by hand.
    pub(crate) has_container_files: bool,
}

/// What a host's inventory says beside its VMs.
#[derive(Debug)]
pub(crate) struct CollectedHost {
    pub(crate) read_at: Option<ReadTime>,
    /// It has Proxmox VMs, and `hostcap collect` wrote it rather than a person.
    pub(crate) is_of_proxmox: bool,
    /// It shows its Proxmox cluster's containers, HA, replication and SDN.
    pub(crate) has_proxmox_rules: bool,
    /// The node of each VM of its Proxmox cluster, by VMID.
    pub(crate) proxmox_cluster_vms: BTreeMap<String, String>,
    /// Why VMs, or facts about them, may be missing.
    pub(crate) failures: Vec<String>,
}

/// What no two VMs share.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum VmIdentity {
    /// It is unique only within one Proxmox cluster.
    Vmid(String),
    /// The UUID of a libvirt domain that runs. A stopped one may be defined on many hosts.
    RunningDomain(String),
    /// The namespace and name of a KubeVirt instance.
    Instance(String),
}

/// A VM on a host.
#[derive(Debug)]
pub(crate) struct Sighting {
    pub(crate) vm: String,
    pub(crate) host: String,
}

impl Census {
    pub(crate) fn add_sighting(&mut self, identity: VmIdentity, vm: &str, host: &str) {
        let sightings = self.sightings.entry(identity).or_default();
        if sightings.iter().all(|seen| seen.host != host) {
            let (vm, host) = (vm.to_owned(), host.to_owned());
            sightings.push(Sighting { vm, host });
        }
    }
}
