//! QEMU's own arguments, as Proxmox's `args:` and libvirt's `<qemu:commandline>` pass them on.

use itertools::Itertools;

use super::qemu_devices::{is_emulated, json_as_properties};
use crate::cpu::catalog::Catalog;
use crate::cpu::{Arch, FeatureSet, INVTSC};
use crate::text::shortened;
use crate::vm::{Change, Clock, CpuComparison, Demands, Finding, GuestCpu, Origin, Topic};

/// Options that take no value and need nothing of a host.
const PLAIN_SWITCHES: &str = "S enable-kvm full-screen no-acpi no-fd-bootchk no-hpet no-reboot \
    no-shutdown no-user-config nodefaults nographic usb";

/// Options whose value needs nothing of a host, unless it names a file.
const PLAIN_OPTIONS: &str = "action append boot d fw_cfg k msg name overcommit rtc sandbox smbios \
    uuid vga watchdog-action";

/// Properties of `-cpu` that only change what the guest is told.
const PLAIN_CPU_PROPERTIES: [&str; 19] = [
    "check",
    "family",
    "guest-phys-bits",
    "hv-no-nonarch-coresharing",
    "hv-spinlock-attempts",
    "hv-vendor-id",
    "kvm",
    "l3-cache",
    "level",
    "min-level",
    "min-xlevel",
    "model",
    "model-id",
    "pmu",
    "stepping",
    "vendor",
    "vmware-cpuid-freq",
    "host-cache-info",
    "xlevel",
];

/// QEMU's second names for features, and the first ones.
const ALIASES: [(&str, &str); 7] = [
    ("ffxsr", "fxsr-opt"),
    ("i64", "lm"),
    ("pclmuldq", "pclmulqdq"),
    ("sse3", "pni"),
    ("sse4-1", "sse4.1"),
    ("sse4-2", "sse4.2"),
    ("xd", "nx"),
];

/// Adds what QEMU's arguments ask for to a VM's demands.
pub(crate) struct QemuArguments<'d> {
    /// Where the definition holds them, such as `` `args:` ``.
    pub(crate) setting: &'static str,
    pub(crate) demands: &'d mut Demands,
}

impl QemuArguments<'_> {
    /// Reads arguments that follow the platform's own, and so win over them.
    pub(crate) fn read(&mut self, arguments: &[String]) {
        let mut words = arguments.iter().map(String::as_str).peekable();
        let mut cpu = None;
        while let Some(word) = words.next() {
            let Some(option) = word.strip_prefix("--").or(word.strip_prefix('-')) else {
                self.add_unknown("a word that is no option");
                continue;
            };
            if is_among(PLAIN_SWITCHES, option) {
                continue;
            }
            let value = words
                .next_if(|next| !next.starts_with('-'))
                .unwrap_or_default();
            let from_json = json_as_properties(value);
            let text = from_json.as_deref().unwrap_or(value);
            let first = text.split([',', '=']).next().unwrap_or_default();
            let is_understood = match option {
                "cpu" if !value.is_empty() => {
                    cpu = Some(value);
                    true
                }
                "device" => {
                    self.read_device(text);
                    true
                }
                "machine" | "M" => {
                    self.read_machine(text);
                    true
                }
                "accel" => first == "kvm",
                "global" => is_emulated(first) && !first.ends_with("file"),
                // These tune a device that the platform gives the VM, which is judged already.
                "set" => {
                    ["device.hostpci", "device.hostdev"]
                        .iter()
                        .any(|it| first.starts_with(it))
                        || (first.starts_with("device.") && !first.ends_with("file"))
                }
                _ if is_among(PLAIN_OPTIONS, option) => self.read_files(option, text),
                _ => self.read_backend(option, text),
            };
            // Only the option is named, as its value may hold a secret.
            if !is_understood {
                self.add_unknown(word);
            }
        }
        if let Some(value) = cpu {
            self.replace_cpu(value);
            self.demands.guest.origins.cpu = Origin::QemuArguments;
        }
    }

    /// Gives the guest the CPU of a `-cpu` value. QEMU reads only the last one that it is given.
    pub(crate) fn replace_cpu(&mut self, value: &str) {
        let guest = &mut self.demands.guest;
        guest.cpu = GuestCpu {
            arch: guest.cpu.arch.clone(),
            machine_type: guest.cpu.machine_type.take(),
            ..GuestCpu::default()
        };
        (guest.type_name, guest.host_cpu, guest.host_width_limit) = (None, None, None);
        (guest.optional, guest.nesting) = (FeatureSet::new(), false);
        guest.stack.paravirtual.clear();
        guest.stack.comparison = CpuComparison {
            enforced: Some(FeatureSet::new()),
            is_given_to_qemu: true,
            ..CpuComparison::default()
        };
        let mut parts = value
            .split(',')
            .map(str::trim)
            .filter(|part| !part.is_empty());
        match parts.next().unwrap_or_default() {
            "host" | "max" => guest.pass_host_through(),
            model => guest.cpu.model = Some(model.to_owned()),
        }
        // QEMU applies `+flag` after every `flag=…`, and `-flag` last.
        for part in parts.sorted_by_key(|part| (part.starts_with('-'), part.starts_with('+'))) {
            match (part.split_at_checked(1), part.split_once('=')) {
                (Some(("+", name)), _) => self.set_cpu_property(name, "on"),
                (Some(("-", name)), _) => self.set_cpu_property(name, "off"),
                (_, Some((name, value))) => self.set_cpu_property(name, value),
                _ => self.set_cpu_property(part, "on"),
            }
        }
    }

    /// Sets one property of the CPU. Most are features, which are `on` or `off`.
    pub(crate) fn set_cpu_property(&mut self, name: &str, value: &str) {
        let dashed = name.replace('_', "-");
        let demands = &mut *self.demands;
        let is_on = match value {
            "on" | "true" | "yes" | "y" => Some(true),
            "off" | "false" | "no" | "n" => Some(false),
            _ => None,
        };
        match (dashed.as_str(), is_on, value.parse::<u8>()) {
            (name, ..)
                if PLAIN_CPU_PROPERTIES.contains(&name) || name.starts_with("hv-version-id") => {}
            ("enforce", Some(on), _) => {
                demands.guest.stack.comparison.enforced = (!on).then(FeatureSet::new)
            }
            ("migratable", Some(true), _) => {}
            ("migratable", Some(false), _) => demands.guest.optional.insert(INVTSC),
            ("host-phys-bits", Some(on), _) => {
                let limit = &mut demands.guest.host_width_limit;
                *limit = on.then(|| limit.unwrap_or(u8::MAX));
            }
            ("host-phys-bits-limit", _, Ok(bits)) => demands.guest.host_width_limit = Some(bits),
            ("phys-bits", _, Ok(bits)) => {
                demands.guest.cpu.physical_address_bits = Some(bits);
                demands.guest.host_width_limit = None;
            }
            ("tsc-frequency" | "tsc-freq", ..) => match value.parse() {
                Ok(hz) => demands.guest.cpu.clock = Clock::FixedHz(hz),
                Err(_) => self.add_unknown(&format!("a CPU with {name}={value}")),
            },
            ("hv-spinlocks", ..) => demands.set_paravirtual(&dashed, true),
            ("hv-passthrough", Some(true), _) => demands.block_migration(
                Topic::Features,
                "it takes its host's Hyper-V features",
                "name each enlightenment in place of hv-passthrough",
            ),
            (flag, Some(on), _) if flag.starts_with("hv-") || flag.starts_with("kvm") => {
                demands.set_paravirtual(flag, on)
            }
            ("lmce" | "full-width-write", Some(false), _) => {}
            ("lmce" | "full-width-write", ..) | (_, None, _) => {
                self.add_unknown(&format!("the CPU property {name}"))
            }
            (_, Some(on), _) => self.set_feature(name, &dashed, on),
        }
    }

    fn set_feature(&mut self, name: &str, dashed: &str, on: bool) {
        let alias = ALIASES.iter().find(|(alias, _)| *alias == dashed);
        let feature = alias.map_or(dashed, |(_, first)| first);
        let proper = Catalog::builtin().qemu_name(feature);
        let is_x86 = matches!(self.demands.guest.cpu.arch, Arch::X86_64 | Arch::Unknown);
        if is_x86 && proper.replace('_', "-") != feature {
            let message = format!("QEMU has no feature {name}");
            let finding = Finding::new(Topic::Definition, message, format!("spell it {proper}"));
            self.demands.remarks.block(finding);
        }
        self.demands
            .guest
            .set_feature(if is_x86 { feature } else { name }, on);
    }

    fn read_machine(&mut self, value: &str) {
        for (key, value) in properties(value) {
            match key {
                "" | "type" => {
                    self.demands.guest.cpu.machine_type = Some(machine_type(value).to_owned())
                }
                "accel" if value == "kvm" => {}
                "hpet" | "i8042" | "kernel-irqchip" | "kernel_irqchip" | "mem-merge" | "smm"
                | "usb" | "vmport" => {}
                _ => self.add_unknown(&format!("-machine {key}")),
            }
        }
    }

    pub(super) fn add_unknown(&mut self, what: &str) {
        let (setting, what) = (self.setting, shortened(what.to_owned(), 60));
        self.demands.add_unknown(
            format!("{setting} has {what}, which hostcap does not understand"),
            format!("check by hand that the hosts support it, or take it out of {setting}"),
        );
    }
}

impl Demands {
    /// Turns one of QEMU's paravirtual flags, such as `hv-evmcs`, on or off.
    pub(crate) fn set_paravirtual(&mut self, flag: &str, on: bool) {
        if on {
            self.guest.stack.paravirtual.insert(flag.to_owned());
        } else {
            self.guest.stack.paravirtual.remove(flag);
        }
    }

    /// QEMU migrates a guest that relies on its TSC's frequency only if that frequency is fixed.
    /// `may_have_invtsc` is for a guest that takes it from its host.
    pub(crate) fn pin_unless_tsc_is_fixed(&mut self, may_have_invtsc: bool) {
        let feature = if may_have_invtsc || self.guest.cpu.require.contains(INVTSC) {
            INVTSC
        } else if self.guest.stack.paravirtual.contains("hv-reenlightenment") {
            "Hyper-V re-enlightenment"
        } else {
            return;
        };
        if self.guest.cpu.clock == Clock::Free {
            let why = format!("it has {feature}, and no fixed TSC frequency");
            self.block_migration(Topic::Tsc, why, self.guest.remedy(Change::FreeTsc));
        }
    }
}

fn is_among(words: &str, word: &str) -> bool {
    words.split_ascii_whitespace().any(|it| it == word)
}

/// The parts of `a,b=c`. One without a key has the empty key.
pub(super) fn properties(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let parts = text.split(',').filter(|part| !part.is_empty());
    parts.map(|part| part.split_once('=').unwrap_or(("", part)))
}

/// A PCI address with its domain, as sysfs writes it.
pub(crate) fn pci_address(text: &str) -> String {
    match text.matches(':').count() {
        1 => format!("0000:{}", text.to_ascii_lowercase()),
        _ => text.to_ascii_lowercase(),
    }
}

/// QEMU's name for a machine type, without the `+pve1` and `.pxe` that Proxmox adds.
pub(crate) fn machine_type(text: &str) -> &str {
    let name = text.split('+').next().unwrap_or(text);
    name.strip_suffix(".pxe").unwrap_or(name)
}

/// The numbers of a list such as `0-3,^2,8`, as ranges. `^` marks those that it leaves out, which
/// are not among them. `None` if the text is no such list.
pub(crate) fn number_ranges(text: &str) -> Option<Vec<[u32; 2]>> {
    let parts = text
        .split([',', ';'])
        .map(str::trim)
        .filter(|part| !part.starts_with('^'));
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some([first.trim().parse().ok()?, last.trim().parse().ok()?])
    };
    parts.map(range).collect()
}

/// The lowest and the highest number of such a list.
pub(crate) fn number_span(text: &str) -> Option<[u32; 2]> {
    let numbers = number_ranges(text)?.into_iter().flatten();
    numbers.minmax().into_option().map(<[u32; 2]>::from)
}
