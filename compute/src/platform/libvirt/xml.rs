//! The parts of a domain that bear on where it can run.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::text::xml::{Cpu, elements};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Domain {
    #[serde(rename = "@type")]
    pub(super) hypervisor: Option<String>,
    pub(super) name: String,
    pub(super) uuid: Option<String>,
    pub(super) seclabel: Vec<Part>,
    pub(super) metadata: Metadata,
    pub(super) memory: Option<Memory>,
    pub(super) memory_backing: MemoryBacking,
    pub(super) vcpu: Option<Vcpu>,
    pub(super) cputune: CpuTune,
    pub(super) numatune: NumaTune,
    pub(super) os: Os,
    pub(super) features: Features,
    pub(super) cpu: Cpu,
    pub(super) clock: Timers,
    pub(super) devices: Devices,
    pub(super) launch_security: Option<LaunchSecurity>,
    /// `qemu:commandline`.
    pub(super) commandline: Vec<CommandLine>,
}

elements! {
    pub(super) Metadata { ; libosinfo: Vec<OsInfo> }
    pub(super) OsInfo { ; os: Vec<OsId> }
    pub(super) OsId { id: "@id" }
    pub(super) Memory { unit: "@unit", amount: "$text" }
    pub(super) MemoryBacking { ; hugepages: Option<Pages> }
    pub(super) Pages { ; page: Vec<Page> }
    pub(super) Page { size: "@size", unit: "@unit", nodeset: "@nodeset" }
    pub(super) Vcpu { cpuset: "@cpuset", count: "$text" }
    pub(super) CpuTune { ; vcpupin: Vec<Pin>, emulatorpin: Vec<Pin>, iothreadpin: Vec<Pin> }
    pub(super) Pin { cpuset: "@cpuset" }
    pub(super) NumaTune { ; memory: Option<NodeBinding>, memnode: Vec<NodeBinding> }
    pub(super) NodeBinding { cell: "@cellid", mode: "@mode", nodeset: "@nodeset" }
    pub(super) Os { ; r#type: OsType, kernel: Option<String>, initrd: Option<String>, loader: Option<Firmware>, nvram: Option<Firmware> }
    pub(super) Firmware { path: "$text", template: "@template" }
    pub(super) OsType { arch: "@arch", machine: "@machine" }
    pub(super) Features { ; hyperv: Option<Hyperv> }
    pub(super) Hyperv {
        mode: "@mode";
        relaxed: Switch, vapic: Switch, spinlocks: Switch, vpindex: Switch, runtime: Switch, synic: Switch,
        stimer: Switch, reset: Switch, frequencies: Switch, reenlightenment: Switch, tlbflush: Switch,
        ipi: Switch, evmcs: Switch, avic: Switch, emsr_bitmap: Switch, xmm_input: Switch
    }
    pub(super) Switch { state: "@state"; direct: Option<Box<Switch>>, extended: Option<Box<Switch>> }
    pub(super) Timers { ; timer: Vec<Timer> }
    pub(super) Timer { name: "@name", present: "@present", frequency: "@frequency" }
    pub(super) Devices {
        emulator: "emulator"; channel: Vec<Device>, hostdev: Vec<Device>, interface: Vec<Device>, disk: Vec<Device>, filesystem: Vec<Device>,
        shmem: Vec<Device>, input: Vec<Device>, tpm: Vec<Device>, memory: Vec<Device>, serial: Vec<Device>,
        parallel: Vec<Device>, smartcard: Vec<Device>, video: Vec<Device>, graphics: Vec<Device>,
        console: Vec<Device>, crypto: Vec<Device>, iommu: Vec<Device>
    }
    pub(super) Device {
        kind: "@type", name: "@name", mode: "@mode", managed: "@managed", role: "@role", model_name: "@model",
        device: "@device", listen_address: "@listen", autoport: "@autoport", port: "@port", tls_port: "@tlsPort",
        websocket: "@websocket";
        source: Vec<Part>, target: Vec<Part>, driver: Vec<Part>, backend: Vec<Part>, model: Vec<Part>,
        teaming: Vec<Part>, gl: Vec<Part>, transient: Vec<IgnoredAny>, auth: Vec<Part>,
        readonly: Vec<IgnoredAny>, shareable: Vec<IgnoredAny>, listen: Vec<Listen>, mtu: Vec<Part>, vlan: Vec<Part>,
        filterref: Vec<Part>, encryption: Vec<Part>, mirror: Vec<IgnoredAny>, script: Vec<Part>, log: Vec<Part>,
        mac: Vec<Mac>, port_forward as "portForward": Vec<Listen>, backing as "backingStore": Vec<Device>
    }
    pub(super) Part {
        kind: "@type", dev: "@dev", bus: "@bus", model: "@model", enable: "@enable", accel3d: "@accel3d",
        eim: "@eim", file: "@file", dir: "@dir", pool: "@pool", volume: "@volume", name: "@name",
        bridge: "@bridge", network: "@network", path: "@path", socket: "@socket", managed: "@managed",
        uuid: "@uuid", usage: "@usage", secret_uuid: "@secret", size: "@size", id: "@id", filter: "@filter",
        startup_policy: "@startupPolicy", mode: "@mode", portgroup: "@portgroup", protocol: "@protocol",
        bound_to: "@host";
        secret: Vec<Part>, tag: Vec<Part>, auth: Vec<Part>, encryption: Vec<Part>, host: Vec<Part>, config: Vec<Part>,
        address: Vec<PciAddress>, acceleration: Vec<Part>, data_store as "dataStore": Vec<Device>
    }
    pub(super) Mac { address: "@address" }
    pub(super) Listen { address: "@address", network: "@network" }
    pub(super) PciAddress { domain: "@domain", bus: "@bus", slot: "@slot", function: "@function" }
    pub(super) LaunchSecurity { kind: "@type"; policy: Option<String> }
    pub(super) CommandLine { ; arg: Vec<Argument> }
    pub(super) Argument { value: "@value" }
}

impl Switch {
    pub(super) fn is_on(&self) -> bool {
        self.state.as_deref() == Some("on")
    }
}

/// The meaning of an attribute that takes one of some words; `None` if it is absent.
pub(super) fn choice<T: Copy>(
    what: &str,
    value: &Option<String>,
    words: &[(&str, T)],
) -> Result<Option<T>, String> {
    let meaning = |value: &String| {
        let found = words.iter().find(|(word, _)| word == value);
        found.map(|(_, meaning)| *meaning).ok_or_else(|| {
            let words: Vec<_> = words.iter().map(|(word, _)| *word).collect();
            format!("{what} is {value:?}, not one of {}", words.join(", "))
        })
    };
    value.as_ref().map(meaning).transpose()
}

/// A decimal or hexadecimal number; `None` if it is absent.
pub(super) fn number<T: TryFrom<u64>>(
    what: &str,
    text: &Option<String>,
) -> Result<Option<T>, String> {
    let parse = |text: &str| {
        let parsed = match text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => text.parse(),
        };
        let number = parsed.ok().and_then(|number| T::try_from(number).ok());
        number.ok_or_else(|| format!("{what} is {text:?}, not a whole number in range"))
    };
    text.as_deref().map(str::trim).map(parse).transpose()
}

/// Without a unit libvirt means KiB; `G` and `GiB` are binary, and `GB` is decimal.
pub(super) fn bytes(
    what: &str,
    amount: &Option<String>,
    unit: &Option<String>,
) -> Result<u64, String> {
    let unit = unit.as_deref().unwrap_or("KiB");
    let lower = unit.to_ascii_lowercase();
    let scale = match lower.split_at_checked(1) {
        Some(("b", "" | "yte" | "ytes")) => Some(1),
        Some((prefix, rest @ ("" | "ib" | "b"))) => {
            let power = "kmgtpe"
                .find(prefix)
                .and_then(|at| u32::try_from(at + 1).ok());
            power.map(|power| if rest == "b" { 1000_u64 } else { 1024 }.pow(power))
        }
        _ => None,
    };
    let scale = scale.ok_or_else(|| format!("{unit:?} is not a unit of memory"))?;
    let amount: u64 = number(what, amount)?.ok_or_else(|| format!("{what} has no amount"))?;
    amount
        .checked_mul(scale)
        .ok_or_else(|| format!("{amount} {unit} is too much memory"))
}
