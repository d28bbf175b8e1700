//! What its sources say of one host.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ArmKvm, Devices, Fact, Hugepages, Kernel, Ksm, Kvm, LibvirtHost, Link, MediatedType,
    NumaFreeMemory, NumaNode, ProxmoxNode, ReadTime, Sev, Storage, Topology,
};
use crate::cpu::{Arch, Cpu, Evidence, HostStack, HypervisorCaps, MachineType, Offer, Tsc, Vendor};
use crate::k8s::node::Node;

/// One host. Its large parts are shared, since fleets have few distinct CPUs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Host {
    /// The name of its Node, its hostname, or a name that its capture gives it.
    pub name: String,
    /// The CPU's architecture, as `uname -m` spells it.
    pub arch: Arch,
    /// Every kind of source that its facts were read from.
    pub sources: BTreeSet<Source>,
    /// Silicon evidence.
    pub cpu: Arc<Cpu>,
    /// Hypervisor evidence.
    pub guest: Option<Arc<HypervisorCaps>>,
    /// What libvirt offers without KVM. It enters no baseline and is never published.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub emulated: Option<Arc<HypervisorCaps>>,
    /// The time-stamp counter; `None` where its frequency is unknown.
    pub tsc: Option<Tsc>,
    /// Sorted by name. Only libvirt knows these.
    pub machine_types: Option<Arc<[MachineType]>>,
    /// How many sockets, cores and threads it has.
    pub topology: Topology,
    /// Its NUMA nodes; empty where the sources do not show them.
    pub numa: Vec<NumaNode>,
    /// All the memory that the kernel manages, hugepages included; `None` if it is unknown.
    pub memory_bytes: Option<u64>,
    /// One pool for each page size, over all NUMA nodes. From a Node, the allocatable pages.
    pub hugepages: Vec<Hugepages>,
    /// The running kernel, and those of its settings that matter to guests.
    pub kernel: Kernel,
    /// Whether it has KVM, lets guests nest, and is itself a VM.
    pub kvm: Kvm,
    /// AMD memory encryption: which kinds a guest can get, and their limits.
    pub sev: Sev,
    /// A guest can get Intel's Trust Domain Extensions.
    pub tdx: Fact,
    /// s390 secure execution.
    pub secure_execution: Fact,
    /// Whether the kernel merges identical memory pages, and what that saves.
    pub ksm: Ksm,
    /// The kubelet gives pods CPUs of their own: its CPU manager policy is `static`.
    pub cpu_manager: Fact,
    /// What can be passed through to a guest; `None` where the sources show none of it.
    pub devices: Option<Box<Devices>>,
    /// What could not be read, and where sources disagree.
    pub notes: Vec<Note>,
    /// When `hostcap collect` read the host; `None` for any other capture.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_at: Option<ReadTime>,
    /// The memory that new VMs could take when the host was read: the kernel's `MemAvailable`.
    /// Free hugepages are not part of it; `hugepages` and `numa` have those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub available_memory_bytes: Option<u64>,
    /// What ZFS's cache would give back on demand, beyond `available_memory_bytes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zfs_cache_bytes: Option<u64>,
    /// The unused memory of each NUMA node, sorted by node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub numa_free_memory: Vec<NumaFreeMemory>,
    /// The vGPU types of NVIDIA's own interface, which are no mediated types of the kernel's. Each
    /// is named as Proxmox names it, `nvidia-557`. `None` if they were not looked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nvidia_vgpu_types: Option<Vec<MediatedType>>,
    /// The links that a NIC can be attached to, by name; `None` if they were not read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub networks: Option<Arc<BTreeMap<String, Link>>>,
    /// What backs its paths; `None` if that was not read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<Arc<Storage>>,
    /// Its own IP addresses, without loopback and IPv6's link-local ones; `None` if they were not read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub addresses: Option<BTreeSet<IpAddr>>,
    /// The MAC address at which it reaches each server of its mounts and Proxmox storages, for
    /// those in its ARP table.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub server_macs: BTreeMap<IpAddr, String>,
    /// What its libvirt has for domains; `None` if it has no libvirt, or if that was not read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub libvirt: Option<Arc<LibvirtHost>>,
    /// The host's place in Proxmox VE; `None` if it has none, or if that was not read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxmox: Option<Box<ProxmoxNode>>,
    /// The host's releases of QEMU, libvirt, Proxmox and Nova, and their own lists of names.
    #[serde(skip_serializing_if = "HostStack::is_empty")]
    pub stack: Arc<HostStack>,
    /// No such machine was examined: the host is made up from a CPU model of the catalog.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub hypothetical: bool,
    /// What KVM gives a guest on arm64; `None` elsewhere, or if KVM was not asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arm_kvm: Option<Arc<ArmKvm>>,
    /// The Node that this host was read from.
    #[serde(skip)]
    pub node: Option<Arc<Node>>,
}

/// Where facts about a host came from.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    /// The x86 CPUID instruction, run on the host or read from a dump.
    Cpuid,
    /// The kernel's `/proc/cpuinfo`.
    Cpuinfo,
    /// The output of `lscpu`.
    Lscpu,
    /// The kernel's files under `/sys`.
    Sysfs,
    /// KVM's own answers, through `/dev/kvm`.
    Kvm,
    /// What `virsh capabilities` prints: the host's CPU, NUMA nodes and machine types.
    LibvirtCapabilities,
    /// What `virsh domcapabilities` prints: what a guest can get.
    LibvirtDomainCapabilities,
    /// A libvirt `<cpu>` element on its own.
    LibvirtCpu,
    /// The labels of a Kubernetes Node.
    NodeLabels,
}

/// Something that a reader of the report should know.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Note {
    /// Whether a read failed, a source is silent, or sources disagree.
    pub kind: NoteKind,
    /// What happened, in words for a person.
    pub message: String,
    /// What to do about it, where a remedy is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

/// Why a report has a note.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub enum NoteKind {
    /// A read failed, so the report is partial.
    Failed,
    /// The sources at hand cannot show something.
    Missing,
    /// Two sources disagree.
    Disagreement,
}

impl Host {
    /// A host of which nothing but the name is known.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    /// The name that its cluster has for it. It may have been reached by another.
    pub fn name_in_cluster(&self) -> &str {
        let node = self.proxmox.as_ref().filter(|node| !node.name.is_empty());
        let is_address = self.name.starts_with(|c: char| c.is_ascii_digit());
        let short = self.name.split('.').next().filter(|_| !is_address);
        node.map_or(short.unwrap_or(&self.name), |node| &node.name)
    }

    /// Whether a read failed, so that what the host seems to lack may only be unread.
    pub fn is_partial(&self) -> bool {
        self.notes.iter().any(|note| note.kind == NoteKind::Failed)
    }

    /// Whether it is known that guests can only be emulated.
    pub(crate) fn lacks_kvm(&self) -> bool {
        self.guest.is_none() && (self.emulated.is_some() || self.kvm.device == Fact::Absent)
    }

    /// The major and the minor version of its kernel.
    pub(crate) fn kernel_series(&self) -> Option<(u32, u32)> {
        self.kernel
            .release
            .as_deref()
            .and_then(super::kernel_series)
    }

    /// The CPU's vendor: the hypervisor's word for it, else the silicon's.
    pub fn vendor(&self) -> Option<&Vendor> {
        let guest = self.guest.as_ref().and_then(|guest| guest.vendor.as_ref());
        guest.or(self.cpu.vendor.as_ref())
    }

    /// The physical address width that a guest can have.
    pub fn physical_address_bits(&self) -> Option<u8> {
        let guest = self.guest.as_ref().and_then(|g| g.physical_address_bits);
        guest.or(self.cpu.physical_address_bits)
    }

    /// The best evidence of what a guest can get: the hypervisor's, else the silicon's.
    pub fn offer(&self) -> Option<Offer<'_>> {
        // An x86 guest that lists only models says nothing of features; it does not lack them all.
        let is_silent = |guest: &HypervisorCaps| {
            self.arch == Arch::X86_64 && guest.features.is_empty() && guest.unknown.is_empty()
        };
        if let Some(guest) = self.guest.as_ref().filter(|guest| !is_silent(guest)) {
            return Some(Offer {
                evidence: Evidence::Hypervisor,
                features: &guest.features,
                unknown: &guest.unknown,
                models: Some(&guest.models),
            });
        }
        self.cpu.offer()
    }
}
