//! libvirt's domain XML. That of a running domain holds the CPU that it started with.

mod devices;
mod document;
pub(crate) mod export;
mod memory;
pub(super) mod neighbours;
pub(crate) mod nova_export;
mod nova_instance;
mod owner;
mod rules;
mod sources;
mod vcpus;
mod xml;

use document::Found;
use xml::{Domain, Hyperv, LaunchSecurity, Switch, choice, number};

pub(crate) use rules::LIBVIRT;

use super::libvirt_cpu::{Check, LibvirtCpu, Match, Mode};
use super::problem::{Problem, line_at};
use super::qemu_arguments::QemuArguments;
use crate::baseline::GuestSystem;
use crate::cpu::{Arch, Component, INVTSC, Release};
use crate::text::xml::{AddressWidth, Cpu, Part, TRUNCATED, Value as _, first_part};
use crate::vm::{Clock, Demands, Encryption, FeaturePolicy, Finding, Kind, Manager, Topic, Vm};

const MODES: [(&str, Mode); 4] = [
    ("custom", Mode::Custom),
    ("host-model", Mode::HostModel),
    ("host-passthrough", Mode::Passthrough),
    ("maximum", Mode::Passthrough),
];
const MATCHES: [(&str, Match); 3] = [
    ("minimum", Match::Minimum),
    ("exact", Match::Exact),
    ("strict", Match::Strict),
];
const CHECKS: [(&str, Check); 3] = [
    ("none", Check::None),
    ("partial", Check::Partial),
    ("full", Check::Full),
];
const POLICIES: [(&str, FeaturePolicy); 5] = [
    ("force", FeaturePolicy::Force),
    ("require", FeaturePolicy::Require),
    ("optional", FeaturePolicy::Optional),
    ("disable", FeaturePolicy::Disable),
    ("forbid", FeaturePolicy::Forbid),
];

/// Reads one `<domain>` or several in a row. A bare `<cpu>` stands for a domain with that CPU.
/// `host_runs_nova` makes a weaker sign enough to take a domain for Nova's.
pub(crate) fn read(text: &str, host_runs_nova: bool) -> Result<Vec<Vm>, Problem> {
    let domains = read_at(text, host_runs_nova, &|_| None)?;
    Ok(domains.into_iter().map(|(vm, _)| vm).collect())
}

/// As [`read`], with each domain's first line. `place_of` names a line for the findings about it.
pub(crate) fn read_at(
    text: &str,
    host_runs_nova: bool,
    place_of: &dyn Fn(usize) -> Option<String>,
) -> Result<Vec<(Vm, usize)>, Problem> {
    let mut vms = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let problem = |cause| Problem::at_byte(text, text.len() - rest.len(), cause);
        let length = match first_part(rest.as_bytes()).map_err(|it| problem(it.to_owned()))? {
            Part::Unfinished => return Err(problem(TRUNCATED.to_owned())),
            Part::Other(length) => length,
            Part::Element(length) => {
                let (xml, start) = (&rest[..length], text.len() - rest.len());
                let problem = |(at, cause)| Problem::at_byte(text, start + at, cause);
                let found = document::domain(xml).map_err(problem)?;
                let place_at = |at| place_of(line_at(text, start + at));
                let vm = vm_of(xml, &found, owner::of(xml, host_runs_nova), &place_at);
                vms.push((vm.map_err(problem)?, line_at(text, start)));
                length
            }
        };
        rest = rest[length..].trim_start();
    }
    if vms.is_empty() {
        return Err(Problem::at_line(1, "expected a <domain> element"));
    }
    Ok(vms)
}

/// For a domain whose XML was given by hand. One without a UUID has not been defined yet.
pub(crate) fn note_unseen_snapshots(vm: &mut Vm) {
    let what = "whether it has snapshots, which its XML does not show and which stop a move";
    let gap = Finding::new(
        Topic::Storage,
        what,
        "see `virsh snapshot-list`, or use `hostcap collect`",
    );
    if vm.uuid.is_some() {
        vm.demands_mut().migration_remarks.add_not_checked(gap);
    }
}

/// `place_at` names an offset within the domain. An error comes with its offset.
fn vm_of(
    xml: &str,
    found: &Found,
    manager: Option<Manager>,
    place_at: &dyn Fn(usize) -> Option<String>,
) -> Result<Vm, (usize, String)> {
    let domain = &found.domain;
    let name = Some(domain.name.trim()).filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| (0, "the domain has no <name>".to_owned()))?;
    let mut demands = Demands::on(&LIBVIRT);
    if let Some(other) = domain.hypervisor.as_ref().filter(|name| *name != "kvm") {
        demands.add_unknown(
            format!("its domain type is {other}, and only KVM guests can be judged"),
            "set `<domain type='kvm'>`",
        );
    }
    demands.locate(|| place_at(0));
    for (element, at) in &found.unknown_elements {
        demands.add_unknown(
            format!("it has {element}, which hostcap does not understand"),
            "check by hand that the hosts support it, or remove the element",
        );
        demands.locate(|| place_at(*at));
    }
    demands.guest.cpu.arch = match domain.os.r#type.arch.as_deref() {
        Some("i686") => Arch::X86_64,
        arch => arch.map(Arch::from).unwrap_or_default(),
    };
    demands.guest.cpu.machine_type = domain.os.r#type.machine.clone();
    let is_of_nova = matches!(manager, Some(Manager::Nova { .. }));
    // Each fault and each finding names the line of the element that was being read.
    let mut read = |element, reader: &dyn Fn(&mut Demands) -> Result<(), String>| {
        let at = || document::offset_of_child(xml, element);
        let outcome = reader(&mut demands).map_err(|cause| (at(), cause));
        demands.locate(|| place_at(at()));
        outcome
    };
    read("cpu", &|it| read_cpu(&domain.cpu, it))?;
    read("vcpu", &|it| vcpus::read(domain, it))?;
    read("clock", &|it| read_clock(domain, it))?;
    read("features", &|it| {
        (domain.features.hyperv.iter()).for_each(|hyperv| read_hyperv(hyperv, it));
        Ok(())
    })?;
    read("memory", &|it| memory::read(domain, it))?;
    read("devices", &|it| {
        devices::read(&domain.devices, is_of_nova, it)?;
        sources::read(domain, is_of_nova, it);
        if is_of_nova {
            nova_instance::leave_to_nova(domain, it);
        }
        Ok(())
    })?;
    read("launchSecurity", &|it| {
        (domain.launch_security.iter()).try_for_each(|security| read_encryption(security, it))
    })?;
    read("commandline", &|it| {
        read_command_line(domain, it);
        Ok(())
    })?;
    let mut systems = domain.metadata.libosinfo.iter().flat_map(|info| &info.os);
    demands.guest.guest_system = systems.find_map(|os| GuestSystem::named(os.id.as_deref()?));
    let is_unmigratable =
        domain.cpu.migratable.as_deref() == Some("off") && demands.guest.cpu.passthrough;
    let may_have_invtsc = (is_unmigratable && !demands.guest.cpu.disable.contains(INVTSC))
        || (demands.guest.stack.comparison.is_given_to_qemu
            && demands.guest.optional.contains(INVTSC));
    demands
        .guest
        .optional
        .extend(may_have_invtsc.then_some(INVTSC));
    demands.pin_unless_tsc_is_fixed(may_have_invtsc);
    let mut vm = Vm::new(name, Kind::LibvirtDomain, demands);
    vm.uuid = domain
        .uuid
        .as_ref()
        .map(|uuid| uuid.trim().to_ascii_lowercase());
    (vm.disks, vm.macs) = (sources::disks(domain), sources::macs(domain));
    (vm.id, vm.manager) = (Some(name.to_owned()), manager);
    Ok(vm)
}

fn read_cpu(cpu: &Cpu, demands: &mut Demands) -> Result<(), String> {
    if cpu.model.len() > 1 {
        return Err("<model> occurs twice".to_owned());
    }
    let mut element = LibvirtCpu {
        mode: choice("the mode of <cpu>", &cpu.mode, &MODES)?.unwrap_or_default(),
        matching: choice("the match of <cpu>", &cpu.matching, &MATCHES)?.unwrap_or_default(),
        check: choice("the check of <cpu>", &cpu.check, &CHECKS)?,
        model: cpu.model.first().and_then(|model| model.name.text()),
        features: Vec::new(),
    };
    for feature in &cpu.feature {
        let name = feature.name.as_deref().ok_or("a <feature> has no name")?;
        if element.features.iter().any(|(earlier, _)| *earlier == name) {
            let message = format!("libvirt refuses a <cpu> that names {name} twice");
            demands.refuse(message, "remove one of the two");
        }
        let policy = choice("the policy of a <feature>", &feature.policy, &POLICIES)?;
        element
            .features
            .push((name, policy.unwrap_or(FeaturePolicy::Require)));
    }
    element.apply(demands);
    if element.mode == Mode::Custom && element.check != Some(Check::None) {
        demands.guest.cpu.vendor = cpu.vendor.as_ref().map(|vendor| vendor.trim().into());
    }
    let names_hypervisor = element
        .features
        .iter()
        .any(|(name, _)| *name == "hypervisor");
    let is_x86 = matches!(demands.guest.cpu.arch, Arch::X86_64 | Arch::Unknown);
    if element.check == Some(Check::Full)
        && demands.guest.host_cpu.is_none()
        && is_x86
        && !names_hypervisor
    {
        demands.remarks.warn(Finding::new(
            Topic::Definition,
            "check='full' also refuses each feature that QEMU adds and <cpu> does not name, such as hypervisor",
            "set check='partial', or copy <cpu> from `virsh dumpxml` of the running domain",
        ));
    }
    cpu.maxphysaddr
        .iter()
        .try_for_each(|width| read_address_width(width, demands))
}

fn read_address_width(width: &AddressWidth, demands: &mut Demands) -> Result<(), String> {
    let modes = [("emulate", false), ("passthrough", true)];
    let limit = number("the limit of <maxphysaddr>", &width.limit)?;
    if choice("the mode of <maxphysaddr>", &width.mode, &modes)? == Some(true) {
        demands.guest.host_width_limit = limit.or(Some(u8::MAX));
    } else {
        demands.guest.cpu.physical_address_bits = number("the bits of <maxphysaddr>", &width.bits)?;
        demands.guest.host_width_limit = None;
    }
    let (setting, since) = match limit {
        Some(_) => ("the limit of <maxphysaddr>", Release::new(9, 3)),
        None => ("<maxphysaddr>", Release::new(8, 7)),
    };
    demands
        .guest
        .stack
        .need_release(setting, Component::Libvirt, since);
    Ok(())
}

fn read_clock(domain: &Domain, demands: &mut Demands) -> Result<(), String> {
    for timer in &domain.clock.timer {
        match timer.name.as_deref() {
            Some("tsc") => {
                let hz = number("the frequency of the tsc <timer>", &timer.frequency)?;
                demands.guest.cpu.clock =
                    hz.filter(|hz| *hz > 0).map_or(Clock::Free, Clock::FixedHz);
            }
            Some("hypervclock") => {
                demands.set_paravirtual("hv-time", timer.present.as_deref() == Some("yes"))
            }
            _ => {}
        }
    }
    Ok(())
}

fn read_hyperv(hyperv: &Hyperv, demands: &mut Demands) {
    match hyperv.mode.as_deref() {
        None | Some("custom") => {}
        Some("passthrough") => demands.block_migration(
            Topic::Features,
            "it takes its host's Hyper-V features",
            "list the features under `<hyperv mode='custom'>`",
        ),
        Some(mode) => demands.add_unknown(
            format!("it has <hyperv mode='{mode}'>, which hostcap does not understand"),
            "give `virsh dumpxml` of the running domain, or list the features under `<hyperv mode='custom'>`",
        ),
    }
    let switches = [
        ("avic", Some(&hyperv.avic)),
        ("emsr-bitmap", Some(&hyperv.emsr_bitmap)),
        ("evmcs", Some(&hyperv.evmcs)),
        ("frequencies", Some(&hyperv.frequencies)),
        ("ipi", Some(&hyperv.ipi)),
        ("reenlightenment", Some(&hyperv.reenlightenment)),
        ("relaxed", Some(&hyperv.relaxed)),
        ("reset", Some(&hyperv.reset)),
        ("runtime", Some(&hyperv.runtime)),
        ("spinlocks", Some(&hyperv.spinlocks)),
        ("stimer", Some(&hyperv.stimer)),
        ("stimer-direct", hyperv.stimer.direct.as_deref()),
        ("synic", Some(&hyperv.synic)),
        ("tlbflush", Some(&hyperv.tlbflush)),
        ("tlbflush-direct", hyperv.tlbflush.direct.as_deref()),
        ("tlbflush-ext", hyperv.tlbflush.extended.as_deref()),
        ("vapic", Some(&hyperv.vapic)),
        ("vpindex", Some(&hyperv.vpindex)),
        ("xmm-input", Some(&hyperv.xmm_input)),
    ];
    for (name, switch) in switches {
        demands.set_paravirtual(&format!("hv-{name}"), switch.is_some_and(Switch::is_on));
    }
}

fn read_encryption(security: &LaunchSecurity, demands: &mut Demands) -> Result<(), String> {
    const ENCRYPTED_STATE: u64 = 1 << 2;
    let policy: u64 = number("the <policy> of <launchSecurity>", &security.policy)?.unwrap_or(0);
    match security.kind.as_deref().unwrap_or_default() {
        "sev" if policy & ENCRYPTED_STATE != 0 => demands
            .guest
            .encryption
            .extend([Encryption::Sev, Encryption::SevEs]),
        "sev" => demands.guest.encryption.extend([Encryption::Sev]),
        "sev-snp" => demands.guest.encryption.extend([Encryption::SevSnp]),
        "tdx" => demands.guest.encryption.extend([Encryption::Tdx]),
        "s390-pv" => demands
            .guest
            .encryption
            .extend([Encryption::SecureExecution]),
        other => demands.add_unknown(
            format!("it has <launchSecurity type='{other}'>, which hostcap does not understand"),
            "look for that type in each host's `virsh domcapabilities`",
        ),
    }
    demands.block_migration(
        Topic::Encryption,
        "its memory is encrypted",
        "shut the domain down for the maintenance",
    );
    Ok(())
}

fn read_command_line(domain: &Domain, demands: &mut Demands) {
    let arguments = domain.commandline.iter().flat_map(|line| &line.arg);
    let arguments: Vec<_> = arguments
        .filter_map(|argument| argument.value.clone())
        .collect();
    let compares_own_cpu = demands
        .guest
        .stack
        .comparison
        .enforced
        .as_ref()
        .is_none_or(|set| !set.is_empty());
    let setting = "<qemu:commandline>";
    QemuArguments { setting, demands }.read(&arguments);
    if compares_own_cpu && demands.guest.stack.comparison.is_given_to_qemu {
        demands.remarks.add_not_checked(Finding::new(
            Topic::Definition,
            "its <cpu>, which libvirt still compares with the host although <qemu:commandline> replaces it",
            "set check='none' in <cpu>",
        ));
    }
}
