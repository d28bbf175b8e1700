//! Several sources' accounts of one host, merged into one.

mod fill;

use std::fmt::Display;

use fill::Fill;
use hostcap_compute::cpu::{Arch, Cpu, FeatureSet, HypervisorCaps, Level};
use hostcap_compute::host::{Host, Note, NoteKind, Source};
use hostcap_compute::text::some_of;

use crate::input::Error;

/// Adds what `other` knows to `host`. Where both know something, `host` wins, except that a CPU
/// feature which either knows to be absent is absent. Disagreements become notes.
pub(crate) fn overlay(host: &mut Host, other: Host) {
    let mut disagreements = identity_conflicts(host, &other);
    let (ours, theirs) = (source_names(host), source_names(&other));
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
            let blocked = |a: &HypervisorCaps, b: &HypervisorCaps| {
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
    host.notes.sort_unstable();
    host.notes.dedup();
}

/// Merges captures, each with its place, in an order that does not depend on theirs. It refuses
/// captures that cannot be of the same host.
pub(crate) fn all(name: &str, mut parts: Vec<(String, Host)>) -> Result<Host, Error> {
    parts.sort_by_key(|(place, host)| (host.sources.iter().map(rank).min(), place.clone()));
    let mut parts = parts.into_iter();
    let (mut places, mut host) = parts.next().unwrap_or_default();
    for (place, part) in parts {
        if let Some(conflict) = conflict(&host, &part) {
            let cause = format!("it conflicts with {places} about host {name}: {conflict}");
            return Err(Error::new(&place, cause));
        }
        overlay(&mut host, part);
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

/// How a note names the sources of a host.
fn source_names(host: &Host) -> String {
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
    if names.is_empty() {
        "a report".to_owned()
    } else {
        names.join(" with ")
    }
}

/// Why two captures cannot be of the same host, if so.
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

/// The features that each CPU has and that the other knows to be absent.
fn cpu_differences(a: &Cpu, b: &Cpu) -> [FeatureSet; 2] {
    if a.features.is_empty() || b.features.is_empty() {
        return Default::default();
    }
    [(a, b), (b, a)].map(|(has, lacks)| &has.features - &lacks.features - &lacks.unknown)
}

fn guest_differences(a: &HypervisorCaps, b: &HypervisorCaps) -> [FeatureSet; 2] {
    [(a, b), (b, a)].map(|(has, lacks)| &has.features - &lacks.features - &lacks.unknown)
}
