//! Proxmox VE's VM configuration files, and the `cpu-models.conf` that they refer to.

use std::collections::BTreeMap;

use super::definitions::Problem;
use super::demands::{Device, Encryption, Hugepages};
use super::{Demands, Kind, Workload};
use crate::analysis::{Reason, Topic};
use crate::baseline::GENERIC_MODEL;
use crate::feature::Level;
use crate::host::Arch;

/// What Proxmox gives a VM that names no CPU type.
const DEFAULT_MODEL: &str = "kvm64";
pub(super) const MIB: u64 = 1 << 20;

/// Custom models by name.
pub(super) type Models = BTreeMap<String, CpuOption>;

/// A VM's `cpu` option, or a custom model.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct CpuOption {
    model: Option<String>,
    flags: Vec<(String, bool)>,
    width: Option<Width>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Width {
    Bits(u8),
    OfHost,
}

/// A VM whose CPU may refer to a custom model that has yet to be read.
#[derive(Debug)]
pub(super) struct Unresolved {
    pub(super) workload: Workload,
    pub(super) cpu: CpuOption,
}

/// The parts of `a,b=c`; one without a key gets `default_key`.
fn properties<'t>(text: &'t str, default_key: &'t str) -> impl Iterator<Item = (&'t str, &'t str)> {
    let parts = text
        .split(',')
        .map(str::trim)
        .filter(|part| !part.is_empty());
    parts.map(move |part| part.split_once('=').unwrap_or((default_key, part)))
}

fn property<'t>(text: &'t str, default_key: &'t str, key: &str) -> Option<&'t str> {
    properties(text, default_key)
        .find(|(name, _)| *name == key)
        .map(|(_, value)| value)
}

impl CpuOption {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut option = Self::default();
        properties(text, "cputype").try_for_each(|(key, value)| option.set(key, value))?;
        Ok(option)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let is_name = |name: &str| {
            !name.is_empty()
                && name
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        match key {
            "cputype" | "reported-model" if !is_name(value) => {
                return Err(format!("{value:?} is not the name of a CPU type"));
            }
            "cputype" | "reported-model" => self.model = Some(value.to_owned()),
            "flags" => {
                for flag in value.split(';').map(str::trim) {
                    match flag.split_at_checked(1) {
                        Some((sign @ ("+" | "-"), name)) if is_name(name) => {
                            self.flags.push((name.to_owned(), sign == "+"))
                        }
                        _ => return Err(format!("{flag:?} is not a flag such as +aes or -mpx")),
                    }
                }
            }
            "phys-bits" if value == "host" => self.width = Some(Width::OfHost),
            "phys-bits" => {
                let bits = value.parse().ok().filter(|bits| (8..=64).contains(bits));
                self.width =
                    Some(Width::Bits(bits.ok_or_else(|| {
                        format!("phys-bits is {value:?}, not 8 to 64 or host")
                    })?));
            }
            "guest-phys-bits" | "hidden" | "hv-vendor-id" | "level" => {}
            _ => return Err(format!("{key:?} is not an option of a CPU type")),
        }
        Ok(())
    }

    fn apply(&self, demands: &mut Demands) {
        for (name, on) in &self.flags {
            match name.as_str() {
                "nested-virt" => {
                    demands.nesting = *on;
                    if !on {
                        ["vmx", "svm"]
                            .into_iter()
                            .for_each(|name| demands.set_feature(name, false));
                    }
                }
                // These are KVM's own, not the CPU's.
                _ if ["hv-", "hv_", "kvm"]
                    .iter()
                    .any(|prefix| name.starts_with(prefix)) => {}
                _ => demands.set_feature(name, *on),
            }
        }
        match self.width {
            Some(Width::Bits(bits)) => {
                (demands.cpu.physical_address_bits, demands.host_width_limit) = (Some(bits), None)
            }
            Some(Width::OfHost) => {
                (demands.cpu.physical_address_bits, demands.host_width_limit) =
                    (None, Some(u8::MAX))
            }
            None => {}
        }
    }
}

impl Unresolved {
    /// Later wins: the built-in model, then the custom model, then the VM's own flags.
    pub(super) fn resolve(self, models: &Models) -> Result<Workload, String> {
        let Self { mut workload, cpu } = self;
        let demands = &mut workload.demands;
        let custom = cpu.model.as_deref().and_then(|name| name.strip_prefix("custom-")).map(|name| {
            models.get(name).ok_or_else(|| {
                format!("its CPU type custom-{name} is not defined; give /etc/pve/virtual-guest/cpu-models.conf as well")
            })
        });
        let custom = custom.transpose()?;
        let default = if demands.cpu.arch == Arch::Aarch64 {
            "host"
        } else {
            DEFAULT_MODEL
        };
        set_model(
            custom.unwrap_or(&cpu).model.as_deref().unwrap_or(default),
            demands,
        );
        custom
            .into_iter()
            .chain([&cpu])
            .for_each(|option| option.apply(demands));
        if demands.cpu.require.contains("invtsc") {
            demands.pin(
                Topic::Tsc,
                "it has invtsc, and Proxmox cannot fix the TSC frequency",
            );
        }
        Ok(workload)
    }
}

fn set_model(name: &str, demands: &mut Demands) {
    let (stem, names_aes) = name
        .strip_suffix("-AES")
        .map_or((name, false), |stem| (stem, true));
    let level = stem
        .starts_with("x86-64-")
        .then(|| stem.parse::<Level>().ok())
        .flatten();
    if let Some(level) = level {
        demands.cpu.model = Some(GENERIC_MODEL.to_owned());
        demands.cpu.require |= level.features();
        if names_aes || level > Level::V2 {
            demands.set_feature("aes", true);
        }
    } else if matches!(name, "host" | "max") {
        demands.follows_host = true;
        demands.cpu.passthrough = true;
        demands.host_width_limit = Some(u8::MAX);
    } else {
        demands.cpu.model = Some(name.to_owned());
        if name == DEFAULT_MODEL {
            demands.cpu.require.extend(["lahf_lm", "sep"]);
        } else if name.starts_with("Opteron") {
            demands.set_feature("rdtscp", false);
        }
    }
}

/// The lines that say something, with their numbers.
fn statements(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..)
        .zip(text.lines())
        .filter(|(_, line)| !line.trim_start().starts_with('#'))
}

pub(super) fn is_models_file(text: &str) -> bool {
    statements(text).any(|(_, line)| line.starts_with("cpu-model:"))
}

/// Proxmox drops a line that it cannot read, and so runs another CPU than was meant. That is an
/// error here.
pub(super) fn read_models(text: &str, models: &mut Models) -> Result<(), Problem> {
    let mut sections: Vec<(usize, &str, CpuOption)> = Vec::new();
    let mut keys = None;
    for (number, line) in statements(text) {
        let problem = |cause: String| Problem::at_line(number, cause);
        if line.trim().is_empty() {
            keys = None;
        } else if let Some(name) = line.strip_prefix("cpu-model:") {
            if keys.replace(Vec::new()).is_some() {
                return Err(problem(
                    "an empty line must come before each cpu-model".to_owned(),
                ));
            }
            sections.push((number, name.trim(), CpuOption::default()));
        } else if let (Some(keys), Some((.., model)), true) = (
            &mut keys,
            sections.last_mut(),
            line.starts_with([' ', '\t']),
        ) {
            let (key, value) = line
                .trim()
                .split_once([' ', '\t'])
                .unwrap_or((line.trim(), ""));
            if keys.contains(&key) {
                return Err(problem(format!("{key} is given twice")));
            }
            keys.push(key);
            model.set(key, value.trim()).map_err(problem)?;
        } else {
            return Err(problem(
                "expected `cpu-model: NAME`, or an indented option right under it".to_owned(),
            ));
        }
    }
    for (number, name, model) in sections {
        if models.get(name).is_some_and(|known| *known != model) {
            return Err(Problem::at_line(
                number,
                format!("model {name} is defined twice, and differently"),
            ));
        }
        models.insert(name.to_owned(), model);
    }
    Ok(())
}

/// Reads the VM's present settings; those of snapshots and pending changes follow in brackets.
pub(super) fn read_vm(path: &str, text: &str) -> Result<Unresolved, Problem> {
    let mut settings = BTreeMap::new();
    let lines = statements(text)
        .map(|(number, line)| (number, line.trim()))
        .filter(|(_, line)| !line.is_empty());
    for (number, line) in lines.take_while(|(_, line)| !line.starts_with('[')) {
        let is_key = |key: &str| {
            key.chars()
                .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c))
        };
        let Some((key, value)) = line.split_once(':').filter(|(key, _)| is_key(key)) else {
            return Err(Problem::at_line(
                number,
                "expected `key: value`, as in a Proxmox VM configuration",
            ));
        };
        if settings.insert(key, (number, value.trim())).is_some() {
            return Err(Problem::at_line(number, format!("{key} is given twice")));
        }
    }
    if let Some((number, _)) = settings.get("rootfs") {
        return Err(Problem::at_line(*number, "this is a container, not a VM"));
    }
    if !["boot", "cores", "cpu", "memory", "ostype", "smbios1"]
        .iter()
        .any(|key| settings.contains_key(key))
    {
        return Err(Problem::at_line(
            1,
            "it holds no manifest, no libvirt XML and no setting of a Proxmox VM",
        ));
    }
    let mut vm = Settings::default();
    for (key, (number, value)) in &settings {
        vm.read(key, value)
            .map_err(|cause| Problem::at_line(*number, cause))?;
    }
    let mut folders = path.rsplit('/');
    let file = folders.next().unwrap_or(path);
    let id = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
    let name = settings
        .get("name")
        .map_or_else(|| id.to_owned(), |(_, name)| format!("{id} ({name})"));
    let mut unresolved = vm.finish(name, Kind::ProxmoxVm);
    // The cluster's file system keeps a VM under nodes/NODE/qemu-server/.
    if let [Some("qemu-server"), Some(node), Some("nodes")] = [(); 3].map(|()| folders.next()) {
        unresolved.workload.host = Some(node.to_owned());
    }
    Ok(unresolved)
}

/// The options of a VM that bear on where it can run.
pub(super) struct Settings {
    pub(super) demands: Demands,
    pub(super) cpu: CpuOption,
    pub(super) memory_mib: u64,
    /// In MiB; 0 for any size.
    pub(super) hugepage_mib: Option<u64>,
    pub(super) numa: bool,
    pub(super) kvm: bool,
}

impl Default for Settings {
    fn default() -> Self {
        let mut demands = Demands::default();
        demands.cpu.arch = Arch::X86_64;
        Self {
            demands,
            cpu: CpuOption::default(),
            memory_mib: 512,
            hugepage_mib: None,
            numa: false,
            kvm: true,
        }
    }
}

impl Settings {
    fn read(&mut self, key: &str, value: &str) -> Result<(), String> {
        let is_on = matches!(
            value.to_ascii_lowercase().as_str(),
            "1" | "on" | "yes" | "true"
        );
        let demands = &mut self.demands;
        match key.trim_end_matches(|c: char| c.is_ascii_digit()) {
            "arch" => demands.cpu.arch = value.into(),
            "args" if value.contains("-cpu") => {
                demands.doubt("its args set -cpu, which is not read")
            }
            "cpu" => self.cpu = CpuOption::parse(value)?,
            "kvm" => self.kvm = is_on,
            "numa" if key == "numa" => self.numa = is_on,
            "memory" => {
                let size = property(value, "current", "current").and_then(|size| size.parse().ok());
                self.memory_mib =
                    size.ok_or_else(|| format!("memory is {value:?}, not a number of MiB"))?;
            }
            "hugepages" => {
                self.hugepage_mib = Some(match value {
                    "any" => 0,
                    "2" => 2,
                    "1024" => 1024,
                    _ => return Err(format!("hugepages is {value:?}, not 2, 1024 or any")),
                });
            }
            "machine" => {
                let name = property(value, "type", "type").and_then(|name| name.split('+').next());
                demands.cpu.machine_type = name.map(str::to_owned);
            }
            "amd-sev" | "intel-tdx" => {
                demands
                    .encryption
                    .extend(match (key, property(value, "type", "type")) {
                        ("intel-tdx", _) => &[Encryption::Tdx][..],
                        (_, Some("std")) => &[Encryption::Sev],
                        (_, Some("es")) => &[Encryption::Sev, Encryption::SevEs],
                        (_, Some("snp")) => &[Encryption::SevSnp],
                        _ => return Err(format!("amd-sev is {value:?}, not std, es or snp")),
                    });
                demands.pin(Topic::Encryption, "its memory is encrypted");
            }
            "hostpci" => {
                pci_devices(value).for_each(|device| demands.add_device(device));
                demands.pin(Topic::Devices, format!("it has a host device, {key}"));
            }
            "usb" | "serial" | "parallel"
                if !matches!(property(value, "host", "host"), Some("spice" | "socket")) =>
            {
                demands.add_device(Device::Unseen(format!("the device of {key}")));
                demands.pin(Topic::Devices, format!("it has a host device, {key}"));
            }
            "ivshmem" | "virtiofs" => {
                demands.pin(Topic::Devices, format!("it has a local resource, {key}"))
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn finish(self, name: String, kind: Kind) -> Unresolved {
        let Self {
            mut demands, cpu, ..
        } = self;
        if !self.kvm {
            demands.doubt("it turns KVM off, and only KVM guests can be judged");
        }
        if let Some(size) = self.hugepage_mib {
            demands.hugepages.push(Hugepages {
                page_bytes: (size > 0).then(|| size.saturating_mul(MIB)),
                bytes: Some(self.memory_mib.saturating_mul(MIB)),
            });
            if !self.numa {
                demands.remarks.block(Reason::new(
                    Topic::Definition,
                    "Proxmox refuses hugepages without numa",
                ));
            }
        }
        Unresolved {
            workload: Workload::new(name, kind, demands),
            cpu,
        }
    }
}

fn pci_devices(value: &str) -> impl Iterator<Item = Device> {
    let of = |key| property(value, "host", key);
    let at = |address: &str| Device::Pci {
        address: match address.matches(':').count() {
            1 => format!("0000:{}", address.to_ascii_lowercase()),
            _ => address.to_ascii_lowercase(),
        },
        managed: true,
    };
    match (of("mdev"), of("mapping")) {
        (Some(kind), _) => vec![Device::Mediated(Some(kind.to_owned()))],
        (None, Some(name)) => vec![Device::Unseen(format!("a device of mapping {name}"))],
        (None, None) => of("host")
            .iter()
            .flat_map(|list| list.split(';'))
            .map(at)
            .collect(),
    }
    .into_iter()
}
