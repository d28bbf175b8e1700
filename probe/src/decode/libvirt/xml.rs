//! The parts of libvirt's capabilities and domain capabilities that hostcap reads.

use hostcap_compute::text::xml::elements;
pub(super) use hostcap_compute::text::xml::{Cpu, Feature, Value};
use serde::Deserialize;
use serde::de::IgnoredAny;

/// The end of a host's `<cpu>`, from its first feature on.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FeatureList {
    pub(super) feature: Vec<Feature>,
    #[serde(default, rename = "pages")]
    _pages: Vec<IgnoredAny>,
}

elements! {
    /// The root of `virsh capabilities`.
    pub(super) Capabilities { ; host: Host, guest: Vec<Guest> }
    pub(super) Host { uuid: "uuid"; cpu: Option<Cpu>, iommu: Option<Iommu>, topology: Topology, secmodel: Vec<SecurityModel> }
    pub(super) SecurityModel { model: "model" }
    pub(super) Iommu { support: "@support" }
    pub(super) Topology { ; cells: Cells }
    pub(super) Cells { ; cell: Vec<Cell> }
    /// A NUMA node.
    pub(super) Cell { id: "@id"; memory: Amount, pages: Vec<Amount>, cpus: CellCpus }
    /// A cell's memory, or its number of pages of one size.
    pub(super) Amount { unit: "@unit", size: "@size", count: "$text" }
    pub(super) CellCpus { ; cpu: Vec<CellCpu> }
    pub(super) CellCpu { id: "@id", socket: "@socket_id", siblings: "@siblings" }
    pub(super) Guest { ; arch: Vec<GuestArch> }
    pub(super) GuestArch { emulator: "emulator"; machine: Vec<Machine> }
    pub(super) Machine { name: "$text", canonical: "@canonical" }

    /// The root of `virsh domcapabilities`.
    pub(super) DomainCapabilities { domain: "domain", machine: "machine", arch: "arch", path: "path"; cpu: Modes, features: Features, os: Os, devices: Devices }
    pub(super) Os { ; loader: Option<Enum> }
    pub(super) Devices { ; graphics: Option<Support>, video: Option<Support>, channel: Option<Support>, tpm: Option<Support> }
    pub(super) Modes { ; mode: Vec<Cpu> }
    pub(super) Features {
        ; sev: Sev, tdx: Support, secure_execution as "s390-pv": Support, launch_security as "launchSecurity": Support
    }
    pub(super) Support { supported: "@supported"; enums as "enum": Vec<Enum> }
    pub(super) Enum { name: "@name"; value: Vec<String> }
    pub(super) Sev {
        supported: "@supported", max_guests: "maxGuests", max_es_guests: "maxESGuests", cbit_position: "cbitpos",
        reduced_address_bits: "reducedPhysBits"
    }
}
