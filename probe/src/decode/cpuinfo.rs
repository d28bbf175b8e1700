//! `/proc/cpuinfo`.

use std::collections::BTreeSet;
use std::sync::Arc;

use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::cpu::{Arch, Cpu, Vendor};
use hostcap_compute::host::{Host, Source, Topology};

use super::{kernel_flags, vendor_named};
use crate::input::stream::is_blank_or_comment;

const CUT_FLAGS: &str = "the cpuinfo is truncated: its flags end early, as where a terminal cut their \
    line; save all of it with `cat /proc/cpuinfo > FILE`";

/// The lines about one processor, or those before the first.
#[derive(Default)]
struct Block<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Block<'a> {
    fn get(&self, key: &str) -> Option<&'a str> {
        let found = self.0.iter().find(|(name, _)| *name == key);
        found.map(|(_, value)| *value)
    }
}

/// As [`parse`], for a text that may have come through a terminal and not from the kernel's file.
pub(crate) fn parse_pasted(text: &str, catalog: &Catalog) -> Result<Host, String> {
    let host = parse(text, catalog)?;
    let is_64_bit = host.arch == Arch::X86_64
        && (host.cpu.features.contains("lm")
            || (text.contains("address sizes") && !text.contains("32 bits virtual")));
    let lines = text.lines().filter_map(|line| line.split_once(':'));
    let lines = lines.filter(|(key, _)| ["flags", "features", "Features"].contains(&key.trim()));
    let mut lists = Vec::from_iter(lines.map(|(_, flags)| flags.trim()));
    lists.dedup();
    for flags in lists {
        kernel_flags::check_pasted(flags, is_64_bit.then_some(&*host.cpu), catalog, CUT_FLAGS)?;
    }
    Ok(host)
}

pub(super) fn parse(text: &str, catalog: &Catalog) -> Result<Host, String> {
    let blocks = blocks_of(text)?;
    let processors = &blocks[1..];
    let get = |key| blocks.iter().find_map(|block| block.get(key));
    let number = |key| get(key).and_then(number_of);
    let is_arm = get("CPU implementer").is_some();
    let (arch, flags_key) = match get("vendor_id") {
        Some("IBM/S390") => (Arch::S390x, Some("features")),
        Some(_) => (Arch::X86_64, Some("flags")),
        None if is_arm && get("CPU architecture") == Some("7") => {
            ("armv7l".into(), Some("Features"))
        }
        None if is_arm => (Arch::Aarch64, Some("Features")),
        None if get("cpu").is_some_and(|cpu| cpu.starts_with("POWER")) => (Arch::Ppc64le, None),
        None if get("isa").is_some_and(|isa| isa.starts_with("rv64")) => ("riscv64".into(), None),
        None if get("flags").is_some() => (Arch::X86_64, Some("flags")),
        None => return Err("the cpuinfo is truncated or names no CPU that hostcap knows".into()),
    };
    let mut cpu = Cpu {
        vendor: get("vendor_id")
            .map(vendor_named)
            .transpose()?
            .or_else(|| number("CPU implementer").map(arm_vendor)),
        brand: get("model name").or(get("cpu")).map(single_spaced),
        family: number("cpu family"),
        model: number("CPU part").or(number("model")),
        stepping: number("stepping").or(number("CPU revision")),
        microcode: number("microcode").map(u64::from),
        physical_address_bits: get("address sizes").and_then(physical_bits),
        ..Cpu::default()
    };
    if let Some(key) = flags_key {
        if arch == Arch::X86_64 {
            check_complete(processors)?;
        }
        let mut lists: Vec<_> = blocks.iter().filter_map(|block| block.get(key)).collect();
        lists.dedup();
        let lists = lists.iter().map(|list| list.split_whitespace().collect());
        let common = lists.reduce(|common: BTreeSet<_>, list| &common & &list);
        let common = common.ok_or_else(|| format!("the cpuinfo is truncated: it has no {key}"))?;
        set_flags(&mut cpu, &arch, common.into_iter(), catalog);
    }
    let mut host = Host {
        sources: [Source::Cpuinfo].into(),
        topology: topology_of(processors),
        ..Host::default()
    };
    host.topology.online_cpus = number("# processors").or(host.topology.online_cpus);
    if arch == Arch::X86_64 {
        host.kvm.virtualized = cpu.features.contains("hypervisor").into();
    }
    (host.arch, host.cpu) = (arch, Arc::new(cpu));
    Ok(host)
}

pub(super) fn set_flags<'a>(
    cpu: &mut Cpu,
    arch: &Arch,
    flags: impl Iterator<Item = &'a str>,
    catalog: &Catalog,
) {
    if *arch == Arch::X86_64 {
        (cpu.features, cpu.unknown) =
            kernel_flags::decode(catalog, cpu.vendor.as_ref(), cpu.family, flags);
    } else {
        cpu.features = flags.map(str::to_ascii_lowercase).collect();
    }
}

fn blocks_of(text: &str) -> Result<Vec<Block<'_>>, String> {
    let mut blocks = vec![Block::default()];
    let mut seen = BTreeSet::new();
    for (number, line) in (1..).zip(text.lines()) {
        // On s390, this key only looks like a comment.
        if is_blank_or_comment(line) && !line.starts_with("# processors") {
            continue;
        }
        let Some((key, value)) = line.split_once(':') else {
            return Err(format!(
                "line {number}: it is truncated or is not a line of /proc/cpuinfo"
            ));
        };
        let (key, value) = (key.trim(), value.trim());
        if key == "processor" {
            if !seen.insert(value) {
                return Err(format!(
                    "line {number}: processor {value} occurs twice; give each host a file of its own"
                ));
            }
            blocks.push(Block::default());
        }
        if let Some(block) = blocks.last_mut() {
            block.0.push((key, value));
        }
    }
    Ok(blocks)
}

/// The kernel prints more lines after each processor's flags, so flags that end a file were cut.
fn check_complete(processors: &[Block]) -> Result<(), String> {
    for processor in processors {
        let ends_with_flags = processor.0.last().is_some_and(|(key, _)| *key == "flags");
        let is_cut = ends_with_flags && processor.get("cpuid level").is_some();
        if is_cut || processor.get("flags").is_none() {
            let number = processor.get("processor").unwrap_or_default();
            return Err(format!(
                "the cpuinfo is truncated: the flags of processor {number} are not all there"
            ));
        }
    }
    Ok(())
}

fn topology_of(processors: &[Block]) -> Topology {
    let places: Option<Vec<_>> = processors
        .iter()
        .map(|block| block.get("physical id").zip(block.get("core id")))
        .collect();
    Topology {
        online_cpus: u32::try_from(processors.len()).ok().filter(|&n| n > 0),
        ..topology_of_places(places.unwrap_or_default())
    }
}

/// Counts sockets, cores and threads, given the socket and the core of each CPU.
pub(super) fn topology_of_places<S: Ord, C: Ord>(mut places: Vec<(S, C)>) -> Topology {
    places.sort_unstable();
    let count = |n: usize| u32::try_from(n).ok().filter(|&n| n > 0);
    let cores = || places.chunk_by(|a, b| a == b);
    Topology {
        online_cpus: count(places.len()),
        sockets: count(places.chunk_by(|a, b| a.0 == b.0).count()),
        cores: count(cores().count()),
        threads_per_core: cores().map(<[_]>::len).max().and_then(count),
    }
}

/// Reads a number in decimal, or in hexadecimal after `0x`.
pub(super) fn number_of(text: &str) -> Option<u32> {
    match text.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// Reads `46 bits physical, 48 bits virtual`.
pub(super) fn physical_bits(sizes: &str) -> Option<u8> {
    sizes.split_once(" bits physical")?.0.parse().ok()
}

pub(super) fn single_spaced(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// libvirt's name for an implementer code of Arm's main ID register.
fn arm_vendor(implementer: u32) -> Vendor {
    Vendor::from(match implementer {
        0x41 => "ARM",
        0x42 => "Broadcom",
        0x43 => "Cavium",
        0x46 => "Fujitsu",
        0x48 => "HiSilicon",
        0x4e => "Nvidia",
        0x50 => "APM",
        0x51 => "Qualcomm",
        0x56 => "Marvell",
        0x61 => "Apple",
        0x70 => "Phytium",
        0xc0 => "Ampere",
        other => return Vendor::Other(format!("{other:#04x}")),
    })
}
