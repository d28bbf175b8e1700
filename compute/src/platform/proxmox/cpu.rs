//! The CPU that Proxmox makes of a VM's type, its flags, its custom model and its operating system.

use std::ops::RangeInclusive;

use super::config::{is_on, properties};
use super::models::Models;
use super::settings::{Settings, set_machine};
use crate::baseline::GENERIC_MODEL;
use crate::cpu::catalog::qemu_of_machine;
use crate::cpu::{Arch, Component, FeatureSet, INVTSC, Release};
use crate::platform::qemu_arguments::QemuArguments;
use crate::platform::restart::has_other_model_or_features;
use crate::text::fault::quoted;
use crate::vm::{Demands, Finding, Topic};

/// What Proxmox gives a VM that names no CPU type, and a custom model whose base it does not list.
const DEFAULT_MODEL: &str = "kvm64";

/// Each built-in type, and what it adds to the one before. The first builds on `qemu64`.
const LEVELS: [(&str, &str); 4] = [
    ("x86-64-v2", "popcnt pni sse4.1 sse4.2 ssse3"),
    ("x86-64-v2-AES", "aes"),
    ("x86-64-v3", "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave"),
    ("x86-64-v4", "avx512f avx512bw avx512cd avx512dq avx512vl"),
];

/// The only flags that a VM's own `flags=` may have.
const VM_FLAGS: [&str; 13] = [
    "aes",
    "amd-no-ssb",
    "amd-ssbd",
    "hv-evmcs",
    "hv-tlbflush",
    "ibpb",
    "md-clear",
    "nested-virt",
    "pcid",
    "pdpe1gb",
    "spec-ctrl",
    "ssbd",
    "virt-ssbd",
];

/// The last release of series 8 lacks `nested-virt`, `guest-phys-bits` and `level`.
const NEWER_OPTIONS_SINCE: Release = Release::new(9, 0);

/// A VM's `cpu` option, or a custom model.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct CpuOption {
    model: Option<String>,
    flags: Vec<(String, bool)>,
    width: Option<Width>,
    /// The options that series 8 does not have.
    newer_options: Vec<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Width {
    Bits(u8),
    OfHost,
}

impl CpuOption {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut option = Self::default();
        for (key, value) in properties(text, "cputype") {
            if key == "reported-model" {
                return Err(
                    "reported-model belongs in a custom model, not in a VM's cpu".to_owned(),
                );
            }
            option.set(key, value)?;
        }
        Ok(option)
    }

    /// The name of the custom model that it refers to.
    pub(super) fn custom_name(&self) -> Option<&str> {
        self.model.as_deref()?.strip_prefix("custom-")
    }

    pub(super) fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let is_name = |name: &str| {
            !name.is_empty()
                && name
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let is_within =
            |range: RangeInclusive<u32>| value.parse().is_ok_and(|n| range.contains(&n));
        let is_off = |value: &str| ["0", "off", "no", "false"].contains(&&*value.to_lowercase());
        let is_vendor_id =
            (1..=12).contains(&value.len()) && value.bytes().all(|it| it.is_ascii_alphanumeric());
        let refuse = |allowed: &str| Err(format!("{key} is {}, not {allowed}", quoted(value)));
        match key {
            "cputype" | "reported-model" if !is_name(value) => {
                return Err(format!("{} is not the name of a CPU type", quoted(value)));
            }
            "cputype" | "reported-model" => self.model = Some(value.to_owned()),
            "flags" => {
                for flag in value.split(';').map(str::trim) {
                    match flag.split_at_checked(1) {
                        Some((sign @ ("+" | "-"), name)) if is_name(name) => {
                            self.flags.push((name.to_owned(), sign == "+"))
                        }
                        _ => {
                            return Err(format!(
                                "{} is not a flag such as +aes or -mpx",
                                quoted(flag)
                            ));
                        }
                    }
                }
            }
            "phys-bits" if value == "host" => self.width = Some(Width::OfHost),
            "phys-bits" => {
                let bits = value.parse().ok().filter(|bits| (8..=64).contains(bits));
                self.width = Some(Width::Bits(bits.ok_or_else(|| {
                    format!("phys-bits is {}, not 8 to 64 or host", quoted(value))
                })?));
            }
            "guest-phys-bits" if is_within(32..=64) => self.newer_options.push("guest-phys-bits"),
            "level" if is_within(0..=u32::MAX) => self.newer_options.push("level"),
            "hidden" if is_on(value) || is_off(value) => {}
            "hv-vendor-id" if is_vendor_id => {}
            "guest-phys-bits" => return refuse("32 to 64"),
            "level" => return refuse("a whole number"),
            "hidden" => return refuse("0 or 1"),
            "hv-vendor-id" => return refuse("1 to 12 letters or digits"),
            _ => return Err(format!("{} is not an option of a CPU type", quoted(key))),
        }
        Ok(())
    }

    fn apply(&self, setting: &'static str, demands: &mut Demands) {
        for (name, on) in &self.flags {
            if name == "nested-virt" {
                demands.guest.nesting = *on;
                if !on {
                    ["vmx", "svm"]
                        .into_iter()
                        .for_each(|name| demands.guest.set_feature(name, false));
                }
                demands.guest.stack.need_release(
                    "nested-virt",
                    Component::Proxmox,
                    NEWER_OPTIONS_SINCE,
                );
            } else {
                QemuArguments { setting, demands }
                    .set_cpu_property(name, if *on { "on" } else { "off" });
            }
        }
        for option in &self.newer_options {
            demands
                .guest
                .stack
                .need_release(option, Component::Proxmox, NEWER_OPTIONS_SINCE);
        }
        (
            demands.guest.cpu.physical_address_bits,
            demands.guest.host_width_limit,
        ) = match self.width {
            Some(Width::Bits(bits)) => (Some(bits), None),
            Some(Width::OfHost) => (None, Some(u8::MAX)),
            None => return,
        };
    }

    fn refuse_other_flags(&self, demands: &mut Demands) {
        for (name, _) in self
            .flags
            .iter()
            .filter(|(name, _)| !VM_FLAGS.contains(&name.as_str()))
        {
            demands.remarks.block(Finding::new(
                Topic::Definition,
                format!(
                    "Proxmox allows the flag {name} only in a custom model, not in a VM's own flags"
                ),
                "move the flag to a model in cpu-models.conf, and set `cpu: custom-NAME`",
            ));
        }
    }
}

impl Settings {
    /// All that the VM asks of a node. `None` if it needs a custom model that `models` lacks.
    pub(super) fn resolve(&self, models: &Models) -> Option<Demands> {
        let mut demands = self.demands.clone();
        if demands.guest.is_container {
            return Some(demands);
        }
        self.apply_size(&mut demands);
        self.apply_nics(&mut demands);
        self.pin_windows_machine(&mut demands);
        self.cpu.refuse_other_flags(&mut demands);
        if self.running_cpu.is_none() {
            self.apply_cpu(models, &mut demands)?;
        }
        demands.locate(|| self.place("cpu"));
        let setting = "`args:`";
        QemuArguments {
            setting,
            demands: &mut demands,
        }
        .read(&self.arguments);
        demands.locate(|| self.place("args"));
        if let Some(value) = &self.running_cpu {
            // A migration hands on the string of a custom model or of `nested-virt`, and builds any other again.
            let is_handed_on = demands.guest.stack.comparison.is_given_to_qemu
                || self.cpu.custom_name().is_some()
                || self.cpu.flags.iter().any(|(name, _)| name == "nested-virt");
            let setting = "the CPU that it runs with";
            QemuArguments {
                setting,
                demands: &mut demands,
            }
            .replace_cpu(value);
            demands.guest.stack.comparison.is_given_to_qemu = is_handed_on;
            demands.guest.type_name = self.name_of_running_cpu(models, &demands);
        }
        if let Some(name) = &self.running_machine {
            set_machine(name, &mut demands);
        }
        self.apply_clipboard(&mut demands);
        demands.pin_unless_tsc_is_fixed(demands.guest.optional.contains(INVTSC));
        Some(demands)
    }

    /// QEMU's command line has only a type's base and its flags, so the name is found from those.
    fn name_of_running_cpu(&self, models: &Models, running: &Demands) -> Option<String> {
        let cpu = &running.guest.cpu;
        if self.cpu.custom_name().is_some() {
            let mut stated = self.demands.clone();
            self.apply_cpu(models, &mut stated)?;
            if !has_other_model_or_features(&stated, running) {
                return stated.guest.type_name.take();
            }
        }
        let is_reached = |flags: &str| flags.split(' ').all(|flag| cpu.require.contains(flag));
        let reached = LEVELS.iter().take_while(|(_, flags)| is_reached(flags));
        let names = Vec::from_iter(reached.map(|(name, _)| *name));
        // `x86-64-v2` with the flag `+aes` is started just as `x86-64-v2-AES` is.
        let is_stated_v2 = names.len() == 2 && self.cpu.model.as_deref() == Some(names[0]);
        let name = if is_stated_v2 {
            names.first()
        } else {
            names.last()
        };
        let name = name.filter(|_| cpu.model.as_deref() == Some(GENERIC_MODEL))?;
        Some((*name).to_owned())
    }

    /// Later wins: the built-in model, Hyper-V, the custom model, then the VM's own flags.
    fn apply_cpu(&self, models: &Models, demands: &mut Demands) -> Option<()> {
        let custom = match self.cpu.custom_name() {
            Some(name) => Some(models.get(name)?),
            None => None,
        };
        let default = if demands.guest.cpu.arch == Arch::Aarch64 {
            "host"
        } else {
            DEFAULT_MODEL
        };
        match custom {
            // The built-in levels are no models, so a custom model cannot build on one.
            Some(custom) => {
                let base = custom
                    .model
                    .as_deref()
                    .filter(|name| !name.starts_with("x86-64-"));
                if let (None, Some(level)) = (base, &custom.model) {
                    demands.remarks.warn(Finding::new(
                        Topic::Model,
                        format!("Proxmox takes no {level} as a reported-model, and silently gives the guest {DEFAULT_MODEL} in its place"),
                        "set `reported-model` to a model such as qemu64, and list the flags",
                    ));
                }
                set_model(base.unwrap_or(default), demands);
                demands.guest.type_name.clone_from(&self.cpu.model);
                demands.guest.stack.comparison.fallback_model = Some(DEFAULT_MODEL);
            }
            None => set_model(self.cpu.model.as_deref().unwrap_or(default), demands),
        }
        for flag in self.enlightenments().split_ascii_whitespace() {
            demands.set_paravirtual(flag, true);
        }
        custom
            .iter()
            .for_each(|custom| custom.apply("its custom model", demands));
        self.cpu.apply("`cpu:`", demands);
        Some(())
    }

    /// From the machine type 11.0+pve2 on, Proxmox also gives Windows 11 `hv-evmcs` on Intel.
    pub(super) fn may_get_evmcs(&self, live: &Demands) -> bool {
        let version = live
            .guest
            .cpu
            .machine_type
            .as_deref()
            .and_then(qemu_of_machine);
        self.os_type == "win11"
            && (version, live.guest.stack.machine_revision) >= (Some(Release::new(11, 0)), 2)
    }

    /// The Hyper-V features that Proxmox gives a Windows guest unasked.
    fn enlightenments(&self) -> &'static str {
        match self.os_type.as_str() {
            "wvista" | "w2k8" | "win7" if self.has_ovmf => "",
            "wvista" | "w2k8" => "hv-spinlocks hv-vapic hv-time hv-reset hv-vpindex hv-runtime",
            name if name.starts_with("win") => {
                "hv-spinlocks hv-vapic hv-time hv-reset hv-vpindex hv-runtime hv-relaxed hv-synic hv-stimer hv-ipi"
            }
            _ => "",
        }
    }
}

fn set_model(name: &str, demands: &mut Demands) {
    if let Some(level) = LEVELS.iter().position(|(level, _)| *level == name) {
        demands.guest.cpu.model = Some(GENERIC_MODEL.to_owned());
        demands.guest.type_name = Some(name.to_owned());
        demands.guest.cpu.require.extend(
            LEVELS[..=level]
                .iter()
                .flat_map(|(_, flags)| flags.split(' ')),
        );
        return;
    }
    match name {
        "host" => {
            demands.guest.pass_host_through();
            // Every other type gets `enforce`.
            demands.guest.stack.comparison.enforced = Some(FeatureSet::new());
        }
        "max" => demands.guest.pass_host_through(),
        _ => demands.guest.cpu.model = Some(name.replacen("Icelake-Client", "Icelake-Server", 1)),
    }
    if name == DEFAULT_MODEL {
        demands.guest.cpu.require.extend(["lahf_lm", "sep"]);
    } else if name.starts_with("Opteron") {
        demands.guest.set_feature("rdtscp", false);
    }
}
