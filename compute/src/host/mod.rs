//! What is known about one host.
//!
//! Every source fills in the parts that it can see. `None` and [`Fact::Unknown`] mean that
//! nothing was learned, never that something is absent.

mod amenities;
mod arm;
mod facts;
mod hypothetical;
mod inventory;
pub mod labels;
mod libvirt;
mod network;
mod platform;
mod proxmox;
mod read;
mod report;
mod storage;
mod support;

pub(crate) use amenities::AmenityKind;
pub use arm::{ArmKvm, RegisterValue};
pub use facts::{Host, Note, NoteKind, Source};
pub use inventory::{CollectedVm, Login, VmInventory, VmPlatform, VmState};
pub use libvirt::{Facility, LibvirtHost};
pub use network::{Link, LinkKind};
pub use platform::kernel_series;
pub(crate) use platform::leaks_pkru;
pub use platform::{
    Devices, Fact, Hugepages, Kernel, Ksm, Kvm, MediatedType, NumaFreeMemory, NumaNode, PciDevice,
    Sev, SevKinds, Topology, TransparentHugepages,
};
pub use proxmox::{
    MappingKind, ProxmoxCeph, ProxmoxNode, ProxmoxQuorum, ProxmoxStorage, ResourceMapping,
};
pub use read::{FailedRead, ReadTime};
pub use report::{HostReport, SCHEMA_VERSION};
pub(crate) use storage::folders_of;
pub use storage::{File, Mount, Storage, folder_of};
