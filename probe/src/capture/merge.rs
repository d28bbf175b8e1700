//! Several sources' accounts of one host, merged into one.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use hostcap_compute::feature::{FeatureSet, Level};
use hostcap_compute::host::{
    Arch, Cpu, Devices, Fact, Guest, Host, Kernel, Ksm, Kvm, Note, NoteKind, Sev, SevKinds, Source,
    Topology,
};
use hostcap_compute::prose::some_of;

use super::Error;

/// Adds what `other` knows to `host`. Where both know something, `host` wins, except that a CPU
/// feature which either knows to be absent is absent. Disagreements become notes.
pub(crate) fn overlay(host: &mut Host, other: Host) {
    let mut disagreements = identity_conflicts(host, &other);
    let (ours, theirs) = (name_of(host), name_of(&other));
    let mut compare = |what: &str, differences: [FeatureSet; 2]| {
        let sides = [(&ours, &theirs), (&theirs, &ours)];
        for ((has, lacks), features) in sides.into_iter().zip(differences) {
            if !features.is_empty() {
                disagreements.push(format!(
                    "{has} shows {what} that {lacks} does not: {features}"
                ));
            }
        }
    };
    compare("CPU features", cpu_differences(&host.cpu, &other.cpu));
    if let (Some(a), Some(b)) = (&host.guest, &other.guest) {
        compare("guest features", guest_differences(a, b));
        if !a.models.is_empty() && !b.models.is_empty() {
            let blocked = |a: &Guest, b: &Guest| {
                let models = a.models.iter();
                models
                    .filter(|m| b.unusable_models.contains_key(*m))
                    .collect()
            };
            compare("usable models", [blocked(a, b), blocked(b, a)]);
        }
    }
    host.fill(other);
    host.notes
        .extend(disagreements.into_iter().map(|message| Note {
            kind: NoteKind::Disagreement,
            message,
            fix: None,
        }));
    host.notes.sort();
    host.notes.dedup();
}

/// As [`overlay`], but refuses accounts that cannot both be of the same host.
pub(crate) fn merge(host: &mut Host, other: Host) -> Result<(), String> {
    if let Some(conflict) = conflict(host, &other) {
        return Err(conflict);
    }
    overlay(host, other);
    Ok(())
}

/// Merges captures, each with its place, in an order that does not depend on theirs.
pub(super) fn all(name: &str, mut parts: Vec<(String, Host)>) -> Result<Host, Error> {
    parts.sort_by_key(|(place, host)| (host.sources.iter().map(rank).min(), place.clone()));
    let mut parts = parts.into_iter();
    let (mut places, mut host) = parts.next().unwrap_or_default();
    for (place, part) in parts {
        merge(&mut host, part).map_err(|conflict| {
            Error::new(
                &place,
                format!("it conflicts with {places} about host {name}: {conflict}"),
            )
        })?;
        places = format!("{places}, {place}");
    }
    host.name = name.to_owned();
    Ok(host)
}

/// The order in which sources are believed.
fn rank(source: &Source) -> u8 {
    match source {
        Source::LibvirtDomainCapabilities => 0,
        Source::Kvm => 1,
        Source::NodeLabels => 2,
        Source::Cpuid => 3,
        Source::Sysfs | Source::Cpuinfo => 4,
        Source::Lscpu => 5,
        Source::LibvirtCapabilities | Source::LibvirtCpu => 6,
    }
}

fn name_of(host: &Host) -> String {
    let names = host.sources.iter().filter_map(|source| match source {
        Source::Cpuid => Some("CPUID"),
        Source::Cpuinfo | Source::Lscpu => Some("the kernel"),
        Source::Kvm => Some("KVM"),
        Source::NodeLabels => Some("the Node"),
        Source::LibvirtCapabilities | Source::LibvirtDomainCapabilities | Source::LibvirtCpu => {
            Some("libvirt")
        }
        Source::Sysfs => None,
    });
    let mut names: Vec<_> = names.collect();
    names.dedup();
    match names.is_empty() {
        true => "a report".to_owned(),
        false => names.join(" with "),
    }
}

fn conflict(a: &Host, b: &Host) -> Option<String> {
    if let Some(conflict) = identity_conflicts(a, b).into_iter().next() {
        return Some(conflict);
    }
    if a.node
        .as_ref()
        .zip(b.node.as_ref())
        .is_some_and(|(a, b)| a != b)
    {
        return Some("the two Nodes differ".into());
    }
    // Unlike sources see one CPU a little differently, but not each with features of its own,
    // or at another x86-64 level.
    let are_alike = a.sources == b.sources || !a.sources.is_disjoint(&b.sources);
    let have_signatures = a.cpu.stepping.is_some() && b.cpu.stepping.is_some();
    let [ours, theirs] = cpu_differences(&a.cpu, &b.cpu);
    let mut differing = FeatureSet::new();
    let are_far_apart = (!ours.is_empty() && !theirs.is_empty())
        || Level::of(&a.cpu.features) != Level::of(&b.cpu.features);
    if are_alike || (!have_signatures && are_far_apart) {
        differing = ours | &theirs;
    }
    if let Some((a, b)) = a.guest.as_ref().zip(b.guest.as_ref()).filter(|_| are_alike) {
        differing |= &FeatureSet::union(&guest_differences(a, b));
        differing.extend(a.models.symmetric_difference(&b.models));
    }
    let names: Vec<_> = differing.iter().collect();
    (!names.is_empty()).then(|| format!("only one of them has {}", some_of(&names, 5)))
}

fn identity_conflicts(a: &Host, b: &Host) -> Vec<String> {
    fn differ<T: PartialEq + Display>(what: &str, a: Option<T>, b: Option<T>) -> Option<String> {
        let (a, b) = a.zip(b).filter(|(a, b)| a != b)?;
        Some(format!(
            "the {what} is {a} in one source and {b} in another"
        ))
    }
    let arch = |host: &Host| Some(host.arch.clone()).filter(|arch| *arch != Arch::Unknown);
    // Sources name the vendors of other architectures each in their own way.
    let is_x86 = [a, b].iter().any(|host| host.arch == Arch::X86_64);
    let conflicts = [
        differ("architecture", arch(a), arch(b)),
        differ("CPU vendor", a.vendor(), b.vendor()).filter(|_| is_x86),
        differ("CPU family", a.cpu.family, b.cpu.family),
        differ("CPU model", a.cpu.model, b.cpu.model),
        differ("CPU stepping", a.cpu.stepping, b.cpu.stepping),
    ];
    conflicts.into_iter().flatten().collect()
}

/// What each has that the other knows to be absent.
fn cpu_differences(a: &Cpu, b: &Cpu) -> [FeatureSet; 2] {
    if a.features.is_empty() || b.features.is_empty() {
        return Default::default();
    }
    [(a, b), (b, a)].map(|(has, lacks)| &has.features - &lacks.features - &lacks.unknown)
}

fn guest_differences(a: &Guest, b: &Guest) -> [FeatureSet; 2] {
    [(a, b), (b, a)].map(|(has, lacks)| &has.features - &lacks.features - &lacks.unknown)
}

/// Takes from another value what this one does not know.
trait Fill {
    fn fill(&mut self, other: Self);
}

impl<T> Fill for Option<T> {
    fn fill(&mut self, other: Self) {
        *self = self.take().or(other);
    }
}

impl<T> Fill for Vec<T> {
    fn fill(&mut self, other: Self) {
        if self.is_empty() {
            *self = other;
        }
    }
}

impl<K: Ord, V> Fill for BTreeMap<K, V> {
    fn fill(&mut self, mut other: Self) {
        other.append(self);
        *self = other;
    }
}

impl Fill for Fact {
    fn fill(&mut self, other: Self) {
        if self.known().is_none() && other != Self::Unknown {
            *self = other;
        }
    }
}

macro_rules! fill_fields {
    ($ours:ident, $theirs:ident: $($field:ident),*) => {
        $($ours.$field.fill($theirs.$field);)*
    };
}

macro_rules! fill_by_field {
    ($($part:ty: $($field:ident),*;)*) => {$(
        impl Fill for $part {
            fn fill(&mut self, other: Self) {
                // Naming every field makes a new one a compile error here.
                let Self { $($field),* } = other;
                $(self.$field.fill($field);)*
            }
        }
    )*};
}

fill_by_field! {
    Topology: online_cpus, sockets, cores, threads_per_core;
    Kernel: release, boot_id, realtime, transparent_hugepages, vulnerabilities;
    Kvm: device, nested, virtualized;
    Sev: sev, es, snp, max_guests, max_es_guests, cbit_position, reduced_address_bits, cpu,
        kernel, device, pdh, cert_chain;
    SevKinds: sev, es, snp;
    Ksm: available, running, saved_bytes;
    Devices: iommu, vfio, mediated_types;
}

impl Fill for Cpu {
    fn fill(&mut self, other: Self) {
        if self.features.is_empty() {
            (self.features, self.unknown) = (other.features, other.unknown);
        } else if !other.features.is_empty() {
            let possible = (&self.features | &self.unknown) & &(&other.features | &other.unknown);
            self.features = (&self.features | &other.features) & &possible;
            self.unknown = possible - &self.features;
        }
        fill_fields!(self, other: vendor, brand, family, model, stepping, microcode);
        fill_fields!(self, other: physical_address_bits, xsave_layout);
    }
}

impl Fill for Guest {
    fn fill(&mut self, other: Self) {
        self.features |= &(&self.unknown & &other.features);
        self.unknown &= &other.unknown;
        for (model, blockers) in other.unusable_models {
            if let Some(ours) = self.unusable_models.get_mut(&model)
                && ours.is_empty()
            {
                *ours = blockers;
            }
        }
        fill_fields!(self, other: vendor, host_model, physical_address_bits, hyperv);
    }
}

impl Fill for Host {
    fn fill(&mut self, other: Self) {
        if self.name.is_empty() {
            self.name = other.name;
        }
        if self.arch == Arch::Unknown {
            self.arch = other.arch;
        }
        self.sources.extend(other.sources);
        self.notes.extend(other.notes);
        Arc::make_mut(&mut self.cpu).fill(Arc::unwrap_or_clone(other.cpu));
        match (&mut self.guest, other.guest) {
            (Some(ours), Some(theirs)) => Arc::make_mut(ours).fill(Arc::unwrap_or_clone(theirs)),
            (ours, theirs) => ours.fill(theirs),
        }
        match (&mut self.devices, other.devices) {
            (Some(ours), Some(theirs)) => ours.as_mut().fill(*theirs),
            (ours, theirs) => ours.fill(theirs),
        }
        fill_fields!(self, other: emulated, tsc, machine_types, topology, numa, memory_bytes);
        fill_fields!(self, other: hugepages, kernel, kvm, sev, tdx, secure_execution, ksm, node);
        fill_fields!(self, other: cpu_manager);
    }
}
