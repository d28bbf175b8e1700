//! A host's report, for a person.

use std::collections::BTreeSet;

use hostcap_compute::cpu::catalog::is_obsolete;
use hostcap_compute::cpu::{HypervisorCaps, Level};
use hostcap_compute::host::{
    ArmKvm, Facility, Fact, Host, Hugepages, Link, LinkKind, Note, NoteKind, ProxmoxStorage,
    SevKinds, Source, TransparentHugepages,
};
use hostcap_compute::text::{count, some_of};

use super::advice;
use crate::output::Page;

/// A section's fields. Those with nothing to say are left out, and so is an empty section.
type Fields = Vec<(&'static str, Option<String>)>;

pub(super) fn write(page: &mut Page, host: &Host) {
    page.wrapped("", headline(host));
    section(page, "CPU", cpu(host));
    section(page, "Guests", guests(host));
    section(page, "Memory", memory(host));
    section(page, "System", system(host));
    section(page, "Devices", devices(host));
    section(page, "Networks", networks(host));
    section(page, "Storage", storage(host));
    for (kind, title) in [
        (NoteKind::Failed, "Could not be read"),
        (NoteKind::Disagreement, "Sources disagree"),
        (NoteKind::Missing, "Not shown"),
    ] {
        let notes = host.notes.iter().filter(|note| note.kind == kind);
        list(page, title, notes.map(|n| (&*n.message, n.fix.as_deref())));
    }
    let obstacles = advice::obstacles(host);
    let items = obstacles.iter().map(|o| (&*o.problem, Some(&*o.fix)));
    list(page, "What keeps this host from running VMs well", items);
    if obstacles.is_empty() {
        page.gap();
        page.line("Nothing that was read keeps this host from running VMs well.");
    }
}

pub(crate) fn with_fix(note: &Note) -> String {
    match &note.fix {
        Some(fix) => format!("{}; {fix}", note.message),
        None => note.message.clone(),
    }
}

fn headline(host: &Host) -> String {
    let name = &host.name;
    if let Some(arm) = &host.arm_kvm {
        return format!(
            "{name}: guests get the host's own CPU, with {}",
            arm.describe_sve()
        );
    }
    let Some(offer) = host.offer() else {
        return format!("{name}: what a guest can get is unknown");
    };
    let features = count(offer.features.len(), "CPU feature");
    let level = Level::of(offer.features).map_or(String::new(), |level| format!(" ({level})"));
    match offer.models {
        Some(models) if offer.features.is_empty() && models.is_empty() => {
            format!("{name}: guests get the host's own CPU; the hypervisor lists no features")
        }
        Some(models) => {
            let models = count(models.len(), "named model");
            format!("{name}: a guest can get {features}{level} and {models}")
        }
        None => format!(
            "{name}: has {features}{level}; KVM was not asked which of them a guest can get"
        ),
    }
}

fn section(page: &mut Page, title: &str, fields: Fields) {
    let mut fields = (fields.into_iter())
        .filter_map(|(label, value)| Some((label, value?)))
        .peekable();
    if fields.peek().is_some() {
        page.gap();
        page.line(title);
    }
    fields.for_each(|(label, value)| page.field(label, value));
}

fn list<'a>(page: &mut Page, title: &str, items: impl Iterator<Item = (&'a str, Option<&'a str>)>) {
    for (at, (text, fix)) in items.enumerate() {
        if at == 0 {
            page.gap();
            page.line(title);
        }
        page.bullet(text);
        if let Some(fix) = fix {
            page.wrapped("    fix: ", fix);
        }
    }
}

/// The parts that are known, separated by commas.
fn joined(parts: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

fn unless_empty(text: String) -> Option<String> {
    (!text.is_empty()).then_some(text)
}

fn answer(fact: Fact) -> Option<String> {
    match fact {
        Fact::Present => Some("yes".to_owned()),
        Fact::Absent => Some("no".to_owned()),
        Fact::Denied => Some("not allowed to ask".to_owned()),
        Fact::Unknown => None,
    }
}

fn counted(number: Option<u32>, noun: &str) -> Option<String> {
    number.map(|number| count(number as usize, noun))
}

fn size(bytes: u64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter();
    let (shift, unit) =
        (units.into_iter().find(|(shift, _)| bytes >> shift > 0)).unwrap_or((0, "B"));
    let number = format!("{:.1}", bytes as f64 / (1_u64 << shift) as f64);
    format!("{} {unit}", number.trim_end_matches(".0"))
}

fn cpu(host: &Host) -> Fields {
    let (cpu, topology) = (&host.cpu, &host.topology);
    let features = (!cpu.features.is_empty()).then(|| cpu.features.len().to_string());
    let unknown = (!cpu.unknown.is_empty())
        .then(|| format!("and the capture cannot show {} others", cpu.unknown.len()));
    let vendor = host.vendor().map(|vendor| vendor.to_string());
    let features = features.and_then(|known| joined([Some(known), unknown]));
    let kind = [
        Some(host.arch.to_string()),
        vendor,
        cpu.family.map(|family| format!("family {family}")),
        cpu.model.map(|model| format!("model {model}")),
        cpu.stepping.map(|stepping| format!("stepping {stepping}")),
        cpu.microcode
            .map(|version| format!("microcode {version:#x}")),
    ];
    let layout = [
        counted(topology.online_cpus, "CPU"),
        counted(topology.sockets, "socket"),
        counted(topology.cores, "core"),
        counted(topology.threads_per_core, "thread").map(|threads| threads + " per core"),
    ];
    vec![
        ("name", cpu.brand.clone()),
        ("kind", joined(kind)),
        ("topology", joined(layout)),
        ("features", features),
    ]
}

fn guests(host: &Host) -> Fields {
    let mut fields = vec![("KVM", answer(host.kvm.device))];
    fields.extend(host.guest.iter().flat_map(|guest| guest_cpu(guest)));
    fields.extend(host.arm_kvm.iter().flat_map(|arm| arm_guest(arm)));
    let tsc = host.tsc.map(|tsc| {
        let scaling = if tsc.scalable {
            "scalable"
        } else {
            "not scalable"
        };
        format!("{} MHz, {scaling}", tsc.frequency_hz as f64 / 1e6)
    });
    let machines = host.machine_types.as_ref().map(|types| {
        let aliases = types.iter().filter_map(|machine| {
            let canonical = machine.canonical.as_ref()?;
            Some(Some(format!("{} is {canonical}", machine.name)))
        });
        let all = [Some(format!("{} in all", types.len()))].into_iter();
        joined(all.chain(aliases.take(3))).unwrap_or_default()
    });
    let arm_bits = host.arm_kvm.as_ref().map(|arm| arm.physical_address_bits);
    let bits = arm_bits.or(host.physical_address_bits());
    fields.extend([
        ("address width", bits.map(|bits| format!("{bits} bits"))),
        ("TSC", tsc),
        ("machine types", machines),
        ("nesting", answer(host.kvm.nested)),
        ("encryption", encryption(host)),
    ]);
    fields.extend(sev(host));
    fields
}

fn arm_guest(arm: &ArmKvm) -> Fields {
    let gics = arm.gic_versions.iter().map(|it| Some(format!("v{it}")));
    let midr = arm.registers.get("MIDR_EL1").map(ToString::to_string);
    let megahertz = arm.timer_frequency_hz as f64 / 1e6;
    vec![
        ("MIDR_EL1", midr),
        ("GIC", joined(gics)),
        ("timer", Some(format!("{megahertz} MHz"))),
    ]
}

fn guest_cpu(guest: &HypervisorCaps) -> Fields {
    let listed = |names: Vec<&str>| match names[..] {
        [] => "none".to_owned(),
        _ => names.join(" "),
    };
    // Each versioned name mostly repeats a plain one.
    let is_plain = |name: &&str| !is_obsolete(name) && !name.contains("-v");
    let usable = guest.models.iter().map(String::as_str);
    let plain: Vec<_> = usable.clone().filter(is_plain).collect();
    let models = match guest.models.len() - plain.len() {
        more if more == 0 || plain.is_empty() => listed(usable.collect()),
        more => format!("{}, and {more} versioned or obsolete", listed(plain)),
    };
    let blocked = guest.unusable_models.iter();
    let nearest = blocked
        .filter(|(name, blockers)| is_plain(&name.as_str()) && !blockers.is_empty())
        .min_by_key(|(_, blockers)| blockers.len())
        .map(|(name, blockers)| format!("{name} lacks only {}", some_of(blockers.iter(), 6)));
    let host_model = guest.host_model.as_ref().map(|model| {
        let (added, removed) = (count(model.require.len(), "feature"), model.disable.len());
        format!("{}, with {added} added and {removed} removed", model.name)
    });
    let hyperv = guest.hyperv.as_ref();
    let hyperv = hyperv.map(|names| listed(names.iter().map(String::as_str).collect()));
    vec![
        ("features", Some(listed(guest.features.iter().collect()))),
        ("models", Some(models)),
        ("next model", nearest),
        ("host model", host_model),
        ("Hyper-V", hyperv),
    ]
}

fn encryption(host: &Host) -> Option<String> {
    let kinds = [
        ("SEV", host.sev.sev),
        ("SEV-ES", host.sev.es),
        ("SEV-SNP", host.sev.snp),
        ("TDX", host.tdx),
        ("secure execution", host.secure_execution),
    ];
    let is_ruled_out = kinds.iter().all(|(_, fact)| *fact == Fact::Absent);
    let present = kinds.map(|(name, fact)| fact.is_present().then(|| name.to_owned()));
    joined(present).or_else(|| is_ruled_out.then(|| "none".to_owned()))
}

fn sev(host: &Host) -> Fields {
    let sev = &host.sev;
    if !sev.cpu.sev.is_present() && !sev.sev.is_present() {
        return Vec::new();
    }
    let layer = |kinds: SevKinds| {
        let kinds = [("SEV", kinds.sev), ("ES", kinds.es), ("SNP", kinds.snp)];
        joined(kinds.map(|(name, fact)| Some(format!("{name} {}", answer(fact)?))))
    };
    let limits = [
        counted(sev.max_guests, "SEV guest"),
        counted(sev.max_es_guests, "ES guest"),
        sev.cbit_position.map(|bit| format!("C-bit {bit}")),
    ];
    vec![
        ("SEV in CPU", layer(sev.cpu)),
        ("SEV in kernel", layer(sev.kernel)),
        ("SEV device", answer(sev.device)),
        ("SEV limits", joined(limits)),
    ]
}

fn pools(pools: &[Hugepages]) -> Option<String> {
    let pool = |pool: &Hugepages| {
        let total = pool.total.filter(|&total| total > 0)?;
        let mut text = format!("{total} x {}", size(pool.size_bytes));
        text.extend(pool.free.map(|free| format!(" ({free} free)")));
        Some(text)
    };
    joined(pools.iter().map(pool))
}

fn memory(host: &Host) -> Fields {
    let is_empty = !host.hugepages.is_empty() && host.hugepages.iter().all(|p| p.total == Some(0));
    let reserved = pools(&host.hugepages).or_else(|| is_empty.then(|| "none reserved".to_owned()));
    let transparent = host.kernel.transparent_hugepages.map(|mode| {
        let mode = match mode {
            TransparentHugepages::Always => "always",
            TransparentHugepages::Madvise => "on request",
            TransparentHugepages::Never => "never",
        };
        format!("transparent ones {mode}")
    });
    let ksm = match (host.ksm.available, host.ksm.running) {
        (Fact::Present, Fact::Present) => Some("running".to_owned()),
        (Fact::Present, Fact::Absent) => Some("available, not running".to_owned()),
        (available, _) => answer(available),
    };
    let saved = host.ksm.saved_bytes.filter(|&bytes| bytes > 0);
    let saved = saved.map(|bytes| format!("saves {}", size(bytes)));
    let mut fields = vec![
        ("total", host.memory_bytes.map(size)),
        ("available", host.available_memory_bytes.map(size)),
        (
            "ZFS cache",
            host.zfs_cache_bytes
                .map(|it| format!("may grow by {}", size(it))),
        ),
        ("hugepages", joined([reserved, transparent])),
        ("KSM", joined([ksm, saved])),
    ];
    for (at, node) in host.numa.iter().enumerate() {
        let cpus = format!("node {}: {}", node.id, count(node.cpus.len(), "CPU"));
        let parts = [
            Some(cpus),
            node.memory_bytes.map(size),
            pools(&node.hugepages),
        ];
        fields.push((if at == 0 { "NUMA" } else { "" }, joined(parts)));
    }
    fields
}

fn system(host: &Host) -> Fields {
    let states = &host.kernel.vulnerabilities;
    let mitigated = states.values().filter(|state| state.contains("Mitigation"));
    let (mitigated, known) = (mitigated.count(), states.len());
    let open = advice::open_vulnerabilities(host).count();
    let vulnerabilities =
        (known > 0).then(|| format!("{open} open and {mitigated} mitigated, of {known} known"));
    let sources: BTreeSet<_> = host.sources.iter().map(|&s| source_name(s)).collect();
    vec![
        ("kernel", host.kernel.release.clone()),
        ("stack", unless_empty(host.stack.releases.to_string())),
        ("CPU flaws", vulnerabilities),
        ("is a VM", answer(host.kvm.virtualized)),
        ("realtime", answer(host.kernel.realtime)),
        ("CPU manager", answer(host.cpu_manager)),
        ("read from", unless_empty(some_of(sources, usize::MAX))),
    ]
}

fn source_name(source: Source) -> &'static str {
    match source {
        Source::Cpuid => "CPUID",
        Source::Cpuinfo => "/proc",
        Source::Lscpu => "lscpu",
        Source::Sysfs => "/sys",
        Source::Kvm => "KVM",
        Source::LibvirtCapabilities | Source::LibvirtDomainCapabilities | Source::LibvirtCpu => {
            "libvirt"
        }
        Source::NodeLabels => "node labels",
    }
}

fn devices(host: &Host) -> Fields {
    let Some(devices) = &host.devices else {
        return Vec::new();
    };
    let vfio = devices.vfio.iter().flatten();
    let vfio = vfio.map(|device| format!("{} ({})", device.address, device.id));
    let types = [&devices.mediated_types, &host.nvidia_vgpu_types];
    let types = types.into_iter().flatten().flatten();
    let types: BTreeSet<_> = types.map(|t| t.name.as_ref().unwrap_or(&t.id)).collect();
    vec![
        ("IOMMU", answer(devices.iommu)),
        ("VFIO", unless_empty(some_of(vfio, 12))),
        ("mediated", unless_empty(some_of(types, 12))),
    ]
}

/// One field for each text, under one label.
fn labelled(
    label: &'static str,
    texts: impl Iterator<Item = Option<String>>,
) -> impl Iterator<Item = (&'static str, Option<String>)> {
    std::iter::once(label)
        .chain(std::iter::repeat(""))
        .zip(texts)
}

fn networks(host: &Host) -> Fields {
    let links = || host.networks.iter().flat_map(|links| links.iter());
    let bridge = |(name, link): (&String, &Link)| {
        let range = |[first, last]: &[u16; 2]| {
            if first == last {
                first.to_string()
            } else {
                format!("{first}-{last}")
            }
        };
        let vlans = link
            .vlans
            .as_ref()
            .map(|all| format!("VLANs {}", some_of(all.iter().map(range), 8)));
        joined([
            Some(name.clone()),
            (link.kind == LinkKind::OpenVswitch).then(|| "Open vSwitch".to_owned()),
            link.mtu.map(|mtu| format!("MTU {mtu}")),
            vlans.or_else(|| link.filters_vlans.then(|| "VLAN-aware".to_owned())),
            unless_empty(some_of(&link.uplinks, 4)).map(|ports| format!("over {ports}")),
        ])
    };
    let others = links().filter(|(_, link)| !link.is_bridge());
    let others = others.map(|(name, link)| {
        link.mtu
            .map_or(name.clone(), |mtu| format!("{name} (MTU {mtu})"))
    });
    let of_libvirt = host
        .libvirt
        .as_ref()
        .and_then(|it| it.facilities.get(&Facility::Network));
    let mut fields = Fields::from_iter(labelled(
        "bridges",
        links().filter(|(_, link)| link.is_bridge()).map(bridge),
    ));
    fields.push(("other links", unless_empty(some_of(others, 12))));
    fields.push((
        "of libvirt",
        of_libvirt.and_then(|names| unless_empty(some_of(names, 12))),
    ));
    fields
}

fn storage(host: &Host) -> Fields {
    let named = |storage: &ProxmoxStorage| {
        joined([
            Some(format!("{} ({})", storage.name, storage.plugin)),
            Some(if storage.shared { "shared" } else { "local" }.to_owned()),
            (storage.active == Some(false)).then(|| "not active".to_owned()),
            storage
                .free_bytes
                .map(|bytes| format!("{} free", size(bytes))),
            storage
                .content
                .as_ref()
                .map(|types| format!("for {}", some_of(types, 8))),
        ])
    };
    let storages = host
        .proxmox
        .iter()
        .flat_map(|node| node.storages.iter().flatten());
    let mounts = host
        .storage
        .iter()
        .flat_map(|it| &it.mounts)
        .filter(|(_, it)| it.is_shared());
    let mounts = mounts.map(|(path, it)| {
        Some(format!(
            "{path} is {} ({})",
            it.source.as_deref().unwrap_or("shared"),
            it.r#type
        ))
    });
    let pools = host
        .libvirt
        .iter()
        .flat_map(|it| it.pools.iter().flatten())
        .map(|(name, _)| name);
    let ids = BTreeSet::from_iter(host.storage.iter().flat_map(|it| it.block_devices.values()));
    let mut fields = Fields::from_iter(
        labelled("of Proxmox", storages.filter(|it| it.enabled).map(named))
            .chain(labelled("shared", mounts)),
    );
    let has_none = fields.is_empty() && host.storage.is_some();
    fields.extend([
        ("shared", has_none.then(|| "no file system".to_owned())),
        ("libvirt pools", unless_empty(some_of(pools, 12))),
        (
            "block devices",
            (!ids.is_empty()).then(|| format!("{} with a worldwide ID", ids.len())),
        ),
    ]);
    fields
}
