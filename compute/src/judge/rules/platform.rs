//! Whether a host's stack accepts a definition's machine type and encryption, and whether the
//! platform lets a guest move between two hosts.

use super::cpu::CpuCheck;
use crate::cpu::catalog::{Catalog, Name, Support, qemu_of_machine};
use crate::cpu::{self, Arch, Component, Release, versioned_machine_types};
use crate::host::{Fact, Host};
use crate::vm::{Change, Encryption, Finding, GuestCpu, GuestDemands, Remedy, Topic, Verdict};

pub(in crate::judge) fn unchecked_machine_type(demands: &GuestDemands) -> Finding {
    let what = "whether the hosts have the VM's machine type: its own or theirs are not known";
    Finding::new(Topic::MachineType, what, demands.platform.gather_evidence)
}

/// Checks each kind of memory encryption that the guest asks for.
pub(in crate::judge) fn check_encryption(
    demands: &GuestDemands,
    host: &Host,
    verdict: &mut Verdict,
) {
    for encryption in &demands.encryption {
        let (name, fact) = encryption.on(host);
        let remedy = match fact.known() {
            Some(true) => continue,
            Some(false) => format!(
                "turn on {name} in the host's firmware and kernel; `hostcap probe` there says what is missing"
            ),
            None => demands.platform.gather_evidence.to_owned(),
        };
        verdict.need(Topic::Encryption, fact.known(), name, remedy);
    }
}

/// A container runs its programs on the host's own CPU, which also runs those of its 32-bit kin.
pub(in crate::judge) fn check_container(
    demands: &GuestDemands,
    host: &Host,
    verdict: &mut Verdict,
) {
    let arch = &demands.cpu.arch;
    let is_other = ![arch, &host.arch].contains(&&Arch::Unknown) && *arch != host.arch;
    let remedy = "use a node of the container's architecture";
    verdict.need(
        Topic::Architecture,
        Some(!is_other),
        format_args!("a CPU for {arch}"),
        remedy,
    );
}

/// Checks the platform's own conditions on a migration of a guest that runs with `cpu`.
pub(in crate::judge) fn check_move(demands: &GuestDemands, cpu: &GuestCpu, verdict: &mut Verdict) {
    if let Some((oldest, finding)) = &demands.stack.migrates_from_machine {
        match cpu.machine_type.as_deref().and_then(qemu_of_machine) {
            Some(version) if version >= *oldest => {}
            Some(_) => verdict.block(finding.clone().binding()),
            None => verdict.add_unknown(finding.clone()),
        }
    }
}

impl CpuCheck<'_> {
    /// The host's own list decides, else its release of QEMU, else that of the catalog's stack.
    pub(in crate::judge) fn check_machine_type(
        &self,
        name: &str,
        host: &Host,
        verdict: &mut Verdict,
    ) {
        if self.demands.stack.brings_machine_types && host.machine_types.is_none() {
            return;
        }
        let by_release =
            || Some(Component::Qemu.support(qemu_of(self.catalog, host)?, Name::Machine(name)));
        let own = host
            .machine_types
            .as_ref()
            .and_then(|_| host.own_support(Component::Qemu, Name::Machine(name)));
        let (holds, remedy) = match own.or_else(by_release) {
            Some(Support::Known) => return,
            Some(Support::Missing(gap)) => {
                let was_removed = gap
                    .lifetime
                    .and_then(|life| life.removed)
                    .zip(own_qemu(host).or(gap.release));
                let setting = self.demands.remedy(Change::MachineType);
                if was_removed.is_some_and(|(removed, release)| removed <= release) {
                    (Some(false), setting)
                } else {
                    (
                        Some(false),
                        Remedy::from("update the host's QEMU").or(setting),
                    )
                }
            }
            Some(Support::Unsure(_)) | None => (None, self.demands.platform.gather_evidence.into()),
        };
        verdict.need(
            Topic::MachineType,
            holds,
            format_args!("machine type {name}"),
            remedy,
        );
    }
}

/// Whether a list or a release of QEMU says which machine types the hosts have.
pub(in crate::judge) fn shows_machine_types(catalog: &Catalog, host: &Host) -> bool {
    host.machine_types.is_some() || qemu_of(catalog, host).is_some()
}

/// The catalog has the machine types of x86 alone.
fn qemu_of(catalog: &Catalog, host: &Host) -> Option<Release> {
    let asked = catalog.stack().release(Component::Qemu);
    own_qemu(host).or(asked.filter(|_| host.arch == Arch::X86_64))
}

/// The release of QEMU that x86 hosts name or that their machine types show.
pub(in crate::judge) fn own_qemu(host: &Host) -> Option<Release> {
    let release = host.releases().release(Component::Qemu);
    release.filter(|_| host.arch == Arch::X86_64)
}

/// The hosts' newest versioned machine type whose name begins with `family`.
pub(in crate::judge) fn newest_machine_type(host: &Host, family: &str) -> Option<String> {
    let Some(types) = host.machine_types.as_deref() else {
        // Each release of QEMU adds a machine type of its own number to each family.
        let mut families = ["pc-q35-", "pc-i440fx-"].into_iter();
        let family = families.find(|name| name.starts_with(family))?;
        return Some(format!("{family}{}", own_qemu(host)?));
    };
    let mut names = versioned_machine_types(types, &host.arch);
    names.retain(|name| name.starts_with(family));
    cpu::newest_machine_type(&names)
}

/// The versioned type that a guest asking for `name` gets on these hosts.
pub(in crate::judge) fn resolve_machine_type(host: &Host, name: &str) -> Option<String> {
    let types = host.machine_types.iter().flat_map(|types| types.iter());
    let canonical = types
        .filter(|t| t.name == name)
        .find_map(|t| t.canonical.clone());
    // Labels do not say what an alias stands for, but it is always the newest of its family.
    canonical.or_else(|| match name {
        "q35" => newest_machine_type(host, "pc-q35-"),
        "pc" => newest_machine_type(host, "pc-i440fx-"),
        "virt" | "s390-ccw-virtio" => newest_machine_type(host, &format!("{name}-")),
        versioned => Some(versioned.to_owned()),
    })
}

impl Encryption {
    fn on(self, host: &Host) -> (&'static str, Fact) {
        match self {
            Self::Sev => ("SEV", host.sev.sev),
            Self::SevEs => ("SEV-ES", host.sev.es),
            Self::SevSnp => ("SEV-SNP", host.sev.snp),
            Self::Tdx => ("TDX", host.tdx),
            Self::SecureExecution => ("secure execution", host.secure_execution),
        }
    }
}
