//! What QEMU and libvirt print about themselves.

use std::collections::BTreeSet;
use std::sync::Arc;

use hostcap_compute::cpu::{FeatureSet, MachineType, Release};

/// The first version in a text such as `QEMU emulator version 10.0.2 (Debian 1:10.0.2+ds-2)`.
pub(crate) fn release_in(text: &str) -> Option<Release> {
    let is_part = |c: char| c.is_ascii_digit() || c == '.';
    let mut numbers = text
        .split(|c| !is_part(c))
        .map(|number| number.trim_matches('.'));
    numbers.find(|number| number.contains('.'))?.parse().ok()
}

/// The releases of QEMU and libvirt in `virsh version --daemon`. The daemon's counts, since the
/// client may be another machine's.
pub(crate) fn releases_of_virsh(text: &str) -> (Option<Release>, Option<Release>) {
    let after = |label| release_in(text.lines().find_map(|line| line.strip_prefix(label))?);
    let libvirt = after("Running against daemon:").or_else(|| after("Using library: libvirt"));
    (after("Running hypervisor: QEMU"), libvirt)
}

/// The machine types in QEMU's `-machine help`, sorted by name.
pub(crate) fn machine_types(help: &str) -> Option<Arc<[MachineType]>> {
    let (_, lines) = help.split_once("Supported machines are:\n")?;
    let machine = |line: &str| {
        let name = line
            .split_whitespace()
            .next()
            .filter(|name| *name != "none")?;
        let alias = line
            .split_once("(alias of ")
            .and_then(|(_, rest)| rest.split_once(')'));
        Some(MachineType {
            name: name.to_owned(),
            canonical: alias.map(|(canonical, _)| canonical.to_owned()),
        })
    };
    let mut types: Vec<_> = lines.lines().filter_map(machine).collect();
    types.sort_unstable();
    (!types.is_empty()).then(|| types.into())
}

/// The models in x86 QEMU's `-cpu help`. Before QEMU 9.0, each line starts with `x86`.
pub(crate) fn cpu_models(help: &str) -> Option<BTreeSet<String>> {
    let (models, _) = help.split_once("Recognized CPUID flags:")?;
    let lines = models
        .lines()
        .filter(|line| !line.starts_with("Available CPUs"));
    let names = lines.filter_map(|line| line.split_whitespace().find(|word| *word != "x86"));
    Some(names.map(str::to_owned).collect()).filter(|names: &BTreeSet<_>| !names.is_empty())
}

/// The flags in x86 QEMU's `-cpu help`.
pub(crate) fn cpu_flags(help: &str) -> Option<FeatureSet> {
    flag_list(help.split_once("Recognized CPUID flags:")?.1)
}

/// Flags separated by space. Every x86 QEMU knows `fpu`, so a text without it is no such list.
pub(crate) fn flag_list(text: &str) -> Option<FeatureSet> {
    Some(text.split_whitespace().collect()).filter(|flags: &FeatureSet| flags.contains("fpu"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_found_among_words() {
        for (text, release) in [
            ("QEMU emulator version 10.0.2 (Debian 1:9.9+ds-2)", "10.0"),
            ("QEMU emulator version 9.2.0(pve-qemu-kvm_9.2.0-5)", "9.2"),
            ("nova-26.2.2.egg-info", "26.2"),
        ] {
            assert_eq!(release_in(text).unwrap().to_string(), release);
        }
        let virsh = "Using library: libvirt 11.3.0\nRunning hypervisor: QEMU 7.2.5\nRunning against daemon: 9.0.0\n";
        assert_eq!(
            releases_of_virsh(virsh),
            (Some(Release::new(7, 2)), Some(Release::new(9, 0)))
        );
    }

    #[test]
    fn old_and_new_lists_of_models_read_alike() {
        let flags = "\nRecognized CPUID flags:\n  fpu pclmulqdq\n  sse4.1\n";
        for models in [
            "Available CPUs:\nx86 486   (alias)\nx86 EPYC-v2  AMD\n",
            "Available CPUs:\n  486\n  EPYC-v2  AMD\n",
        ] {
            let help = format!("{models}{flags}");
            assert_eq!(
                Vec::from_iter(cpu_models(&help).unwrap()),
                ["486", "EPYC-v2"]
            );
            assert_eq!(
                cpu_flags(&help).unwrap().to_string(),
                "fpu, pclmuldq, sse4.1"
            );
        }
        assert_eq!(cpu_models("Available CPUs:\n  cortex-a53\n"), None);
    }
}
