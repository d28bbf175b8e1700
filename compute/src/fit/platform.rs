//! Whether a host's stack accepts a definition's machine type and encryption, and whether the
//! platform lets a guest move between two hosts.

use super::CpuCheck;
use crate::cpu::catalog::{Catalog, Name, Support, qemu_of_machine};
use crate::cpu::{self, Arch, Component, Release, versioned_machine_types};
use crate::fleet::Group;
use crate::host::{Fact, Host};
use crate::vm::{Change, Demands, Encryption, Finding, GuestCpu, Remedy, Topic, Verdict};

pub(super) const MACHINE_TYPE_UNCHECKED: &str =
    "the machine type: the guest's or the hosts' are not known";

/// Checks each kind of memory encryption that the guest asks for.
pub(super) fn check_encryption(demands: &Demands, host: &Host, verdict: &mut Verdict) {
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

/// Checks the platform's own conditions on a migration of a guest that runs with `cpu`.
pub(super) fn check_move(
    demands: &Demands,
    cpu: &GuestCpu,
    [from, to]: [&Group; 2],
    verdict: &mut Verdict,
) {
    if let Some((oldest, finding)) = &demands.stack.migrates_from_machine {
        match cpu.machine_type.as_deref().and_then(qemu_of_machine) {
            Some(version) if version >= *oldest => {}
            Some(_) => verdict.block(finding.clone().binding()),
            None => verdict.add_unknown(finding.clone()),
        }
    }
    let cluster = |hosts: &Group<'_>| {
        let nodes = &hosts.first().proxmox.as_ref()?.cluster_nodes;
        (!nodes.is_empty()).then(|| nodes.clone())
    };
    if demands.platform.components.contains(&Component::Proxmox)
        && let (Some(ours), Some(theirs)) = (cluster(from), cluster(to))
        && !ours.iter().any(|node| theirs.contains(node))
    {
        verdict.block(Finding::new(
            Topic::Placement,
            "the host is in another Proxmox cluster",
            "use a node of the VM's own cluster, or `qm remote-migrate`",
        ));
    }
}

impl CpuCheck<'_> {
    /// The host's own list decides, else its release of QEMU, else that of the catalog's stack.
    pub(super) fn check_machine_type(&self, name: &str, hosts: &Group, verdict: &mut Verdict) {
        let by_release =
            || Some(Component::Qemu.support(qemu_of(self.catalog, hosts)?, Name::Machine(name)));
        let own = hosts.first().machine_types.as_ref().and_then(|_| {
            hosts
                .first()
                .own_support(Component::Qemu, Name::Machine(name))
        });
        let (holds, remedy) = match own.or_else(by_release) {
            Some(Support::Known) => return,
            Some(Support::Missing(gap)) => {
                let was_removed = gap
                    .lifetime
                    .and_then(|life| life.removed)
                    .zip(own_qemu(hosts).or(gap.release));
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
pub(super) fn shows_machine_types(catalog: &Catalog, hosts: &Group) -> bool {
    hosts.first().machine_types.is_some() || qemu_of(catalog, hosts).is_some()
}

/// The catalog has the machine types of x86 alone.
fn qemu_of(catalog: &Catalog, hosts: &Group) -> Option<Release> {
    let asked = catalog.stack().release(Component::Qemu);
    own_qemu(hosts).or(asked.filter(|_| hosts.first().arch == Arch::X86_64))
}

/// The release of QEMU that x86 hosts name or that their machine types show.
pub(super) fn own_qemu(hosts: &Group) -> Option<Release> {
    let host = hosts.first();
    let release = host.releases().release(Component::Qemu);
    release.filter(|_| host.arch == Arch::X86_64)
}

/// The hosts' newest versioned machine type whose name begins with `family`.
pub(super) fn newest_machine_type(hosts: &Group, family: &str) -> Option<String> {
    let Some(types) = hosts.first().machine_types.as_deref() else {
        // Each release of QEMU adds a machine type of its own number to each family.
        let mut families = ["pc-q35-", "pc-i440fx-"].into_iter();
        let family = families.find(|name| name.starts_with(family))?;
        return Some(format!("{family}{}", own_qemu(hosts)?));
    };
    let mut names = versioned_machine_types(types, &hosts.first().arch);
    names.retain(|name| name.starts_with(family));
    cpu::newest_machine_type(&names)
}

/// The versioned type that a guest asking for `name` gets on these hosts.
pub(super) fn resolve_machine_type(hosts: &Group, name: &str) -> Option<String> {
    let types = hosts
        .first()
        .machine_types
        .iter()
        .flat_map(|types| types.iter());
    let canonical = types
        .filter(|t| t.name == name)
        .find_map(|t| t.canonical.clone());
    // Labels do not say what an alias stands for, but it is always the newest of its family.
    canonical.or_else(|| match name {
        "q35" => newest_machine_type(hosts, "pc-q35-"),
        "pc" => newest_machine_type(hosts, "pc-i440fx-"),
        "virt" | "s390-ccw-virtio" => newest_machine_type(hosts, &format!("{name}-")),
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
