//! What the settings of a Proxmox VM ask of a node.

use std::collections::BTreeMap;

use super::config::{Section, is_on, properties, property};
use super::cpu::CpuOption;
use super::volumes::{Volumes, is_drive};
use super::{PROXMOX, container, devices};
use crate::baseline::GuestSystem;
use crate::cpu::catalog::qemu_of_machine;
use crate::cpu::{Arch, Release};
use crate::platform::problem::{Problem, place};
use crate::platform::qemu_arguments::{machine_type, number_span};
use crate::text::fault::quoted;
use crate::vm::{
    Attachment, BoundTo, Demands, Encryption, Finding, Mtu, Nic, Prevents, Resource, Topic,
};

pub(super) const MIB: u64 = 1 << 20;

/// The first machine version with which QEMU migrates the VNC clipboard.
const MIGRATES_CLIPBOARD_SINCE: Release = Release::new(10, 1);

/// Settings that need nothing of a node, each without the number that may follow it.
const PLAIN_SETTINGS: &str = "acpi agent allow-ksm audio autostart balloon boot bootdisk cipassword citype \
    ciupgrade ciuser cpulimit cpuunits description digest freeze hotplug ipconfig keephugepages \
    keyboard localtime migrate_downtime migrate_speed name nameserver onboot parent protection reboot \
    rng scsihw searchdomain shares smbios snapstate snaptime spice_enhancements sshkeys \
    startdate startup tablet tags tdf template vmgenid vmstatestorage watchdog";

/// Settings that are judged only once all files are read.
const LATE_SETTINGS: [&str; 5] = ["args", "cpu", "hugepages", "kvm", "vcpus"];

/// The settings of a VM that bear on where it can run.
#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) demands: Demands,
    pub(super) volumes: Volumes,
    /// By their settings, as in `net0`.
    pub(super) nics: BTreeMap<String, Nic>,
    pub(super) cpu: CpuOption,
    pub(super) cores: u32,
    pub(super) sockets: u32,
    /// How many of the vCPUs are plugged in.
    pub(super) plugged_vcpus: Option<u32>,
    pub(super) memory_mib: u64,
    /// In MiB; 0 for any size.
    pub(super) hugepage_mib: Option<u64>,
    pub(super) numa: bool,
    /// For each `numa0:` line, whether it names nodes of the host.
    pub(super) numa_lines: Vec<bool>,
    /// The release of QEMU that the VM was created with.
    pub(super) created_with: Option<Release>,
    pub(super) kvm: bool,
    pub(super) os_type: String,
    pub(super) has_ovmf: bool,
    pub(super) has_vnc_clipboard: bool,
    /// QEMU's own arguments.
    pub(super) arguments: Vec<String>,
    /// The `-cpu` that a running or hibernated VM has, whatever its other settings say.
    pub(super) running_cpu: Option<String>,
    /// The same for the machine type.
    pub(super) running_machine: Option<String>,
    /// The same for the MTU of each virtio NIC, which is 0 if the guest was told none.
    pub(super) running_mtus: BTreeMap<String, u32>,
    /// The file, if the user gave it. The lines of a collected one are not those on its node.
    pub(super) file: Option<String>,
    /// The lines of its [`LATE_SETTINGS`].
    pub(super) lines: BTreeMap<&'static str, usize>,
}

impl Default for Settings {
    fn default() -> Self {
        let mut demands = Demands::on(&PROXMOX);
        demands.guest.cpu.arch = Arch::X86_64;
        Self {
            demands,
            cpu: CpuOption::default(),
            cores: 1,
            sockets: 1,
            plugged_vcpus: None,
            memory_mib: 512,
            hugepage_mib: None,
            numa: false,
            kvm: true,
            os_type: String::new(),
            has_ovmf: false,
            has_vnc_clipboard: false,
            arguments: Vec::new(),
            running_cpu: None,
            running_machine: None,
            running_mtus: BTreeMap::new(),
            volumes: Volumes::default(),
            nics: BTreeMap::new(),
            numa_lines: Vec::new(),
            created_with: None,
            file: None,
            lines: BTreeMap::new(),
        }
    }
}

impl Settings {
    pub(super) fn of(
        section: &Section,
        volumes: Volumes,
        file: Option<&str>,
    ) -> Result<Self, Problem> {
        let with_line = |key| Some((key, section.get(key)?.0));
        let mut settings = Self {
            volumes,
            file: file.map(str::to_owned),
            lines: LATE_SETTINGS.into_iter().filter_map(with_line).collect(),
            ..Self::default()
        };
        if section.contains_key("rootfs") {
            return container::read(section, &mut settings).map(|()| settings);
        }
        for (key, (number, value)) in section {
            settings
                .read(key, value)
                .map_err(|cause| Problem::at_line(*number, cause))?;
            (settings.demands).locate(|| file.map(|file| place(file, *number)));
        }
        // Only a saved state resumes with the CPU that it had.
        if !section.contains_key("vmstate") {
            (settings.running_cpu, settings.running_machine) = (None, None);
            settings.running_mtus.clear();
        }
        Ok(settings)
    }

    /// Names the line of one of the [`LATE_SETTINGS`], or else the file.
    pub(super) fn place(&self, key: &str) -> Option<String> {
        let file = self.file.as_deref()?;
        Some((self.lines.get(key)).map_or_else(|| file.to_owned(), |line| place(file, *line)))
    }

    fn read(&mut self, key: &str, value: &str) -> Result<(), String> {
        let count = || {
            value
                .parse()
                .map_err(|_| format!("{key} is {}, not a number", quoted(value)))
        };
        let demands = &mut self.demands;
        match stem(key) {
            "affinity" => {
                let span = number_span(value).ok_or_else(|| {
                    format!("affinity is {}, not a list such as 0-3,8", quoted(value))
                });
                // taskset is content with any one of the CPUs.
                let [lowest, _] = span?;
                demands
                    .equipment
                    .bind("`affinity:`", BoundTo::Cpu, [lowest, lowest]);
            }
            "amd-sev" | "intel-tdx" => read_encryption(key, value, demands)?,
            "arch" => demands.guest.cpu.arch = value.into(),
            "args" => {
                self.arguments = shlex::split(value).ok_or("args has a quote that is not closed")?
            }
            "bios" => self.has_ovmf = value == "ovmf",
            "cores" => self.cores = count()?,
            "cpu" => self.cpu = CpuOption::parse(value)?,
            "hugepages" => {
                self.hugepage_mib = Some(match value {
                    "any" => 0,
                    "2" => 2,
                    "1024" => 1024,
                    _ => {
                        return Err(format!(
                            "hugepages is {}, not 2, 1024 or any",
                            quoted(value)
                        ));
                    }
                });
            }
            "kvm" => self.kvm = is_on(value),
            "lock" => read_lock(value, demands),
            "machine" => property(value, "type", "type")
                .into_iter()
                .for_each(|name| set_machine(name, demands)),
            "meta" => {
                self.created_with =
                    property(value, "", "creation-qemu").and_then(|it| it.parse().ok())
            }
            "net" => {
                let is_virtio = properties(value, "model")
                    .any(|it| it.0 == "virtio" || it == ("model", "virtio"));
                self.nics
                    .extend(devices::nic_of(value, is_virtio).map(|nic| (key.to_owned(), nic)));
            }
            "running-nets-host-mtu" => {
                let mtus = properties(value, "")
                    .filter_map(|(key, mtu)| Some((key.to_owned(), mtu.parse().ok()?)));
                self.running_mtus = mtus.collect();
            }
            "memory" => {
                let size = property(value, "current", "current").and_then(|size| size.parse().ok());
                self.memory_mib = size
                    .ok_or_else(|| format!("memory is {}, not a number of MiB", quoted(value)))?;
            }
            "numa" if key == "numa" => self.numa = is_on(value),
            "numa" => {
                self.numa_lines
                    .push(property(value, "", "hostnodes").is_some());
                if let Some([_, highest]) = property(value, "", "hostnodes").and_then(number_span) {
                    demands
                        .equipment
                        .bind("`hostnodes=`", BoundTo::NumaNode, [highest, highest]);
                }
            }
            "ostype" => self.os_type = value.to_owned(),
            "runningcpu" => self.running_cpu = Some(value.to_owned()),
            "runningmachine" => {
                self.running_machine = property(value, "type", "type").map(str::to_owned)
            }
            "smp" | "sockets" => self.sockets = count()?,
            "vcpus" => self.plugged_vcpus = Some(count()?),
            "vga" => {
                self.has_vnc_clipboard =
                    properties(value, "type").any(|pair| pair == ("clipboard", "vnc"));
                devices::read_display(value, demands);
            }
            stem if PLAIN_SETTINGS
                .split_ascii_whitespace()
                .any(|plain| plain == stem) => {}
            _ if is_drive(key) || devices::read(key, value, demands) => {}
            _ => demands.add_unknown(
                format!("it has `{key}:`, which hostcap does not understand"),
                format!("check by hand that the nodes support it, or remove `{key}:`"),
            ),
        }
        Ok(())
    }

    /// Adds all but the CPU to the demands.
    pub(super) fn apply_size(&self, demands: &mut Demands) {
        demands.guest.guest_system = GuestSystem::named(&self.os_type);
        demands.vcpus = Some(self.cores.saturating_mul(self.sockets));
        demands.guest.has_threaded_sockets = self.cores > 1;
        if !self.kvm {
            demands.add_unknown(
                "it turns KVM off, and only KVM guests can be judged",
                "remove `kvm: 0`",
            );
            demands.locate(|| self.place("kvm"));
        }
        let pages = self
            .hugepage_mib
            .map(|size| (size > 0).then(|| size.saturating_mul(MIB)));
        let resource = pages.map_or(Resource::Memory, Resource::Hugepages);
        demands
            .requests
            .add(resource, self.memory_mib.saturating_mul(MIB));
        if self.plugged_vcpus > demands.vcpus {
            demands.refuse(
                "QEMU refuses more `vcpus:` than `cores:` times `sockets:`",
                "lower `vcpus:`, or remove it",
            );
            demands.locate(|| self.place("vcpus"));
        }
        if pages.is_some() && !self.numa {
            demands.refuse("Proxmox refuses hugepages without numa", "set `numa: 1`");
        }
        if pages.is_some() && self.numa_lines.contains(&false) {
            demands.refuse(
                "Proxmox refuses hugepages with a `numaN:` line that lacks hostnodes",
                "add `hostnodes=` and `policy=` to each such line",
            );
        }
        if pages.is_some() && self.numa && self.numa_lines.is_empty() && self.sockets > 1 {
            let last = self.sockets - 1;
            demands
                .equipment
                .bind("`sockets:` with hugepages", BoundTo::NumaNode, [last, last]);
        }
        if self
            .hugepage_mib
            .is_some_and(|size| size > 0 && !self.memory_mib.is_multiple_of(size))
        {
            demands.refuse(
                "Proxmox refuses memory that is no multiple of the size of its hugepages",
                "change `memory:` or `hugepages:`",
            );
        }
        demands.locate(|| self.place("hugepages"));
    }

    pub(super) fn apply_nics(&self, demands: &mut Demands) {
        for (key, nic) in &self.nics {
            let told = self.running_mtus.get(key).filter(|mtu| **mtu > 0);
            let mtu = told.map_or(nic.mtu, |mtu| Mtu::Enforced(*mtu));
            demands
                .attachments
                .add(Attachment::Nic(Nic { mtu, ..nic.clone() }));
        }
    }

    /// Proxmox pins Windows without a machine version, since a newer one changes its devices.
    pub(super) fn pin_windows_machine(&self, demands: &mut Demands) {
        let family = match demands.guest.cpu.machine_type.as_deref() {
            _ if !self.os_type.starts_with('w') || demands.guest.cpu.arch != Arch::X86_64 => return,
            None | Some("pc") => "pc-i440fx",
            Some("q35") => "pc-q35",
            Some(_) => return,
        };
        let version = self.created_with.filter(|it| *it >= Release::new(9, 1));
        demands.guest.cpu.machine_type = Some(format!(
            "{family}-{}",
            version.unwrap_or(Release::new(5, 1))
        ));
    }

    /// The machine type must be final by now, as the clipboard's rule depends on it.
    pub(super) fn apply_clipboard(&self, demands: &mut Demands) {
        if !self.has_vnc_clipboard {
            return;
        }
        let finding = Finding::new(
            Topic::Devices,
            format!(
                "it has clipboard=vnc, which migrates only from machine version {MIGRATES_CLIPBOARD_SINCE} on"
            ),
            "take `clipboard=vnc` out of `vga:`, or raise the version in `machine:`",
        );
        match demands
            .guest
            .cpu
            .machine_type
            .as_deref()
            .and_then(qemu_of_machine)
        {
            Some(version) if version < MIGRATES_CLIPBOARD_SINCE => {
                demands.migration_blockers.push(finding.binding())
            }
            _ => {
                demands.guest.stack.migrates_from_machine =
                    Some((MIGRATES_CLIPBOARD_SINCE, finding))
            }
        }
    }
}

pub(super) fn read_lock(lock: &str, demands: &mut Demands) {
    if lock != "suspended" {
        let tool = if demands.guest.is_container {
            "pct"
        } else {
            "qm"
        };
        let finding = Finding::new(
            Topic::Definition,
            format!("it is locked for a {lock}, and Proxmox neither moves nor stops a locked VM"),
            format!("wait for that task to end, or run `{tool} unlock` if it has failed"),
        );
        demands.prevent(Prevents::Shutdown, finding);
    }
}

/// Reads a name such as `pc-q35-9.2+pve1`.
pub(super) fn set_machine(name: &str, demands: &mut Demands) {
    let revision = name
        .split_once("+pve")
        .and_then(|(_, it)| it.trim_end_matches(".pxe").parse().ok());
    demands.guest.stack.machine_revision = revision.unwrap_or(0);
    demands.guest.cpu.machine_type = Some(machine_type(name).to_owned());
}

/// A key without its number: `scsi` for `scsi0`.
pub(super) fn stem(key: &str) -> &str {
    key.trim_end_matches(|c: char| c.is_ascii_digit())
}

fn read_encryption(key: &str, value: &str, demands: &mut Demands) -> Result<(), String> {
    demands
        .guest
        .encryption
        .extend(match (key, property(value, "type", "type")) {
            ("intel-tdx", _) => &[Encryption::Tdx][..],
            (_, Some("std")) => &[Encryption::Sev],
            (_, Some("es")) => &[Encryption::Sev, Encryption::SevEs],
            (_, Some("snp")) => &[Encryption::SevSnp],
            _ => return Err(format!("amd-sev is {}, not std, es or snp", quoted(value))),
        });
    demands.block_migration(
        Topic::Encryption,
        "its memory is encrypted",
        "shut the VM down for the maintenance",
    );
    Ok(())
}
