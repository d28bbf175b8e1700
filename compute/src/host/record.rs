//! A host with every fact that hostcap records about it.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ArmKvm, Host, MediatedType, ProxmoxNode, ReadTime};
use crate::cpu::HostStack;

/// A [`Host`] and the facts beside it. Programs build `Host` by struct literal, so it cannot gain a
/// field; new facts go here. A host report stores all of it as one flat object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct HostRecord {
    /// The CPU, memory, kernel and devices.
    #[serde(flatten)]
    pub host: Host,
    /// When `hostcap collect` read the host; `None` for any other capture.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_at: Option<ReadTime>,
    /// The memory that new VMs could take when the host was read: the kernel's `MemAvailable`.
    /// Free hugepages are not part of it; [`Host::hugepages`] and [`Host::numa`] have those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub available_memory_bytes: Option<u64>,
    /// The unused memory of each NUMA node, sorted by node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub numa_free_memory: Vec<NumaFreeMemory>,
    /// The vGPU types of NVIDIA's own interface, which are no mediated types of the kernel's. Each
    /// is named as Proxmox names it, `nvidia-557`. `None` if they were not looked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nvidia_vgpu_types: Option<Vec<MediatedType>>,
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
}

/// The kernel's `MemFree` of one NUMA node. Caches that the kernel could drop are not part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NumaFreeMemory {
    /// The NUMA node's ID.
    pub node: u32,
    /// The unused memory.
    pub bytes: u64,
}

impl HostRecord {
    /// Takes from another record of the same host each fact, beside the [`Host`], that this one
    /// lacks.
    pub fn fill_facts_from(&mut self, other: Self) {
        // Naming every field makes a new one a compile error here.
        let Self {
            host: _,
            read_at,
            available_memory_bytes,
            numa_free_memory,
            nvidia_vgpu_types,
            proxmox,
            stack,
            hypothetical,
            arm_kvm,
        } = other;
        // A merged record is as old as its oldest part.
        self.read_at = self.read_at.into_iter().chain(read_at).min();
        self.available_memory_bytes = self.available_memory_bytes.or(available_memory_bytes);
        if self.numa_free_memory.is_empty() {
            self.numa_free_memory = numa_free_memory;
        }
        self.nvidia_vgpu_types = self.nvidia_vgpu_types.take().or(nvidia_vgpu_types);
        self.proxmox = self.proxmox.take().or(proxmox);
        if !stack.is_empty() {
            Arc::make_mut(&mut self.stack).fill_from(Arc::unwrap_or_clone(stack));
        }
        self.hypothetical |= hypothetical;
        self.arm_kvm = self.arm_kvm.take().or(arm_kvm);
    }

    /// Whether the two give a guest the same CPU and stack, by the facts beside their `Host`s. The
    /// judge compares one host for all that do.
    pub(crate) fn offers_same_as(&self, other: &Self) -> bool {
        // Naming every field makes whoever adds one decide whether it belongs here.
        let Self {
            host: _,
            read_at: _,
            // The judge reads these of each host.
            available_memory_bytes: _,
            numa_free_memory: _,
            nvidia_vgpu_types: _,
            proxmox,
            stack,
            hypothetical,
            arm_kvm,
        } = self;
        let clusters =
            [proxmox, &other.proxmox].map(|node| node.as_ref().map(|node| &node.cluster_nodes));
        clusters[0] == clusters[1]
            && *stack == other.stack
            && *hypothetical == other.hypothetical
            && *arm_kvm == other.arm_kvm
    }
}

impl From<Host> for HostRecord {
    fn from(host: Host) -> Self {
        Self {
            host,
            ..Self::default()
        }
    }
}

impl Deref for HostRecord {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

impl DerefMut for HostRecord {
    fn deref_mut(&mut self) -> &mut Host {
        &mut self.host
    }
}
