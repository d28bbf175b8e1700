//! The host beyond its CPU features.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The answer to a yes-or-no question about a host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Fact {
    /// A source says yes.
    Present,
    /// A source says no.
    Absent,
    /// The answer exists, but reading it needs more privilege.
    Denied,
    /// No source says.
    #[default]
    Unknown,
}

impl Fact {
    /// Whether the answer is a definite yes.
    pub fn is_present(self) -> bool {
        self == Self::Present
    }

    /// Whether both hold. One definite no decides; otherwise the first gap is the answer.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (_, Self::Absent) | (Self::Present, _) => other,
            _ => self,
        }
    }

    /// `Some` only for a definite answer.
    pub fn known(self) -> Option<bool> {
        match self {
            Self::Present => Some(true),
            Self::Absent => Some(false),
            Self::Denied | Self::Unknown => None,
        }
    }
}

impl From<bool> for Fact {
    fn from(present: bool) -> Self {
        if present { Self::Present } else { Self::Absent }
    }
}

/// How a host's CPUs are laid out. A count is `None` where the sources do not show it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Topology {
    /// The logical CPUs that are online; each hardware thread counts as one.
    pub online_cpus: Option<u32>,
    /// The number of physical CPU packages.
    pub sockets: Option<u32>,
    /// Over all sockets.
    pub cores: Option<u32>,
    /// The most that any core has.
    pub threads_per_core: Option<u32>,
}

/// A part of a host's memory, with the CPUs that are nearest to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NumaNode {
    /// The kernel's number for the node.
    pub id: u32,
    /// The kernel's numbers for its logical CPUs.
    pub cpus: Vec<u32>,
    /// All of the node's memory, used or free; `None` if it is unknown.
    pub memory_bytes: Option<u64>,
    /// The node's share of the host's hugepages, with one pool for each page size.
    pub hugepages: Vec<Hugepages>,
}

/// The pool of one page size.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Hugepages {
    /// The size of one page.
    pub size_bytes: u64,
    /// In pages.
    pub total: Option<u64>,
    /// The pages that were not in use when the host was read; `None` if that is unknown.
    pub free: Option<u64>,
}

/// The kernel that a host runs, and those of its settings that matter to guests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Kernel {
    /// As `uname -r` prints it.
    pub release: Option<String>,
    /// A random ID that changes at every boot.
    pub boot_id: Option<String>,
    /// Realtime tasks may use all CPU time.
    pub realtime: Fact,
    /// The mode in `/sys/kernel/mm/transparent_hugepage/enabled`; `None` if it is unknown.
    pub transparent_hugepages: Option<TransparentHugepages>,
    /// The kernel's own words for each vulnerability's state.
    pub vulnerabilities: BTreeMap<String, String>,
}

/// Which memory the kernel backs with hugepages by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TransparentHugepages {
    /// Wherever it can, without being asked.
    Always,
    /// Only where a program asks, as QEMU does for guest memory.
    Madvise,
    /// Nowhere, even if a program asks.
    Never,
}

/// Whether a host can run guests with hardware virtualization.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Kvm {
    /// `/dev/kvm` exists and can be used.
    pub device: Fact,
    /// Guests can run guests of their own.
    pub nested: Fact,
    /// The host is itself a VM.
    pub virtualized: Fact,
}

/// AMD memory encryption. No kind implies another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Sev {
    /// A guest can get SEV.
    pub sev: Fact,
    /// A guest can get SEV-ES, which encrypts its registers too.
    pub es: Fact,
    /// A guest can get SEV-SNP, which also protects the integrity of its memory.
    pub snp: Fact,
    /// How many guests with plain SEV can run at once.
    pub max_guests: Option<u32>,
    /// How many guests with SEV-ES or SEV-SNP can run at once.
    pub max_es_guests: Option<u32>,
    /// The bit of a page table entry that marks the page as encrypted: libvirt's `cbitpos`.
    pub cbit_position: Option<u8>,
    /// The physical address bits that encryption takes away: libvirt's `reducedPhysBits`.
    pub reduced_address_bits: Option<u8>,
    /// What the CPU can do.
    pub cpu: SevKinds,
    /// What the kernel has turned on.
    pub kernel: SevKinds,
    /// The secure processor's driver offers `/dev/sev`.
    pub device: Fact,
    /// The platform's Diffie-Hellman key, in base64. Only libvirt knows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pdh: Option<String>,
    /// The platform's certificate chain, in base64. Only libvirt knows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cert_chain: Option<String>,
}

/// One layer's view of the three kinds of SEV.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SevKinds {
    /// Plain SEV, which encrypts a guest's memory.
    pub sev: Fact,
    /// SEV-ES, which encrypts its registers too.
    pub es: Fact,
    /// SEV-SNP, which also protects the integrity of its memory.
    pub snp: Fact,
}

/// Kernel samepage merging.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Ksm {
    /// The kernel has it, whether or not it is turned on.
    pub available: Fact,
    /// The kernel is merging pages: `/sys/kernel/mm/ksm/run` is 1.
    pub running: Fact,
    /// The memory that merging saved when the host was read; `None` if that is unknown.
    pub saved_bytes: Option<u64>,
}

/// What can be passed through to a guest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Devices {
    /// An IOMMU is turned on. VFIO's unsafe no-IOMMU mode does not count.
    pub iommu: Fact,
    /// PCI devices bound to `vfio-pci`.
    pub vfio: Option<Vec<PciDevice>>,
    /// The types of mediated device, such as vGPUs, on offer; `None` where they were not read.
    pub mediated_types: Option<Vec<MediatedType>>,
}

/// A PCI device that can be passed through to a guest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PciDevice {
    /// As in `0000:3b:00.0`.
    pub address: String,
    /// Vendor and device, as in `10de:1eb8`.
    pub id: String,
    /// The number of the group that the IOMMU isolates it in; `None` if it has none or is unread.
    pub iommu_group: Option<u32>,
}

/// A type of mediated device, such as a vGPU profile, that one parent device offers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MediatedType {
    /// The PCI address of the parent device.
    pub parent: String,
    /// As in `nvidia-222`.
    pub id: String,
    /// The driver's name for the type, as in `GRID T4-1B`, if it gives one.
    pub name: Option<String>,
    /// How many more of this type the parent can create; `None` if that is unknown.
    pub available_instances: Option<u32>,
}

/// Whether this series of kernels can save PKRU state for a guest without `pku`.
pub(crate) fn leaks_pkru(series: &(u32, u32)) -> bool {
    *series < (5, 17)
}

/// The major and minor version of a kernel release.
pub fn kernel_series(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

/// The kernel's `MemFree` of one NUMA node. Caches that the kernel could drop are not part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NumaFreeMemory {
    /// The NUMA node's ID.
    pub node: u32,
    /// The unused memory.
    pub bytes: u64,
}
