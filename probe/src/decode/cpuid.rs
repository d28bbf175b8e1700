//! CPUID registers, and the text that `cpuid -r` prints.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hostcap_compute::cpu::catalog::{Catalog, Word};
use hostcap_compute::cpu::{Arch, Cpu, Vendor, XsaveComponent};
use hostcap_compute::host::{Host, Source};
use raw_cpuid::{CpuId, CpuIdReader, CpuIdResult};

use super::cpuinfo::single_spaced;
use super::system::sev_of_cpuid;
use super::unknown;
use crate::input::stream::is_blank_or_comment;

const EXTENDED: u32 = 0x8000_0000;
const STRUCTURED_FEATURES: u32 = 7;
const XSAVE: u32 = 0xd;
const MEMORY_ENCRYPTION: u32 = 0x8000_001f;

/// One CPU's answers by leaf and subleaf, each as EAX, EBX, ECX and EDX.
#[derive(Default)]
struct Table(BTreeMap<(u32, u32), [u32; 4]>);

impl Table {
    /// Zeros for what the table lacks, as a CPU answers for a leaf that it does not use.
    fn get(&self, leaf: u32, subleaf: u32) -> [u32; 4] {
        self.0.get(&(leaf, subleaf)).copied().unwrap_or_default()
    }

    fn has(&self, leaf: u32, subleaf: u32) -> bool {
        self.0.contains_key(&(leaf, subleaf))
    }
}

/// Decodes one CPU. CPUID cannot show the features of model-specific registers.
pub(crate) fn decode(catalog: &Catalog, read: impl Fn(u32, u32) -> [u32; 4] + Clone) -> Cpu {
    decode_recorded(catalog, read, |_, _| true)
}

/// As [`decode`], but a leaf that the CPU has and the recording lacks is unknown.
fn decode_recorded(
    catalog: &Catalog,
    read: impl Fn(u32, u32) -> [u32; 4] + Clone,
    is_recorded: impl Fn(u32, u32) -> bool,
) -> Cpu {
    let (last_basic, last_extended) = (read(0, 0)[0], read(EXTENDED, 0)[0]);
    // Past its last leaf, an Intel CPU repeats another leaf's answer.
    let exists = |leaf, subleaf| match leaf {
        EXTENDED.. => leaf <= last_extended,
        _ if leaf > last_basic => false,
        STRUCTURED_FEATURES => subleaf == 0 || subleaf <= read(leaf, 0)[0],
        _ => true,
    };
    let (features, unseen) = catalog.decode(|word| match word {
        Word::Msr(_) => None,
        Word::Cpuid(leaf, subleaf, _) if !exists(leaf, subleaf) => Some(0),
        Word::Cpuid(leaf, subleaf, register) => {
            is_recorded(leaf, subleaf).then(|| read(leaf, subleaf)[register as usize].into())
        }
    });
    let (family, model, stepping) = signature(read(1, 0)[0]);
    let sizes = decoder(read.clone()).get_processor_capacity_feature_info();
    Cpu {
        vendor: text_of(&read(0, 0), [1, 3, 2]).as_deref().map(Vendor::from),
        brand: exists(EXTENDED + 4, 0)
            .then(|| text_of(&[2, 3, 4].map(|n| read(EXTENDED + n, 0)).concat(), 0..12))
            .flatten(),
        family: Some(family),
        model: Some(model),
        stepping: Some(stepping),
        physical_address_bits: sizes
            .map(|sizes| sizes.physical_address_bits())
            .filter(|&bits| bits > 0),
        xsave_layout: if features.contains("xsave") && exists(XSAVE, 0) {
            xsave_layout(&read)
        } else {
            Vec::new()
        },
        unknown: unknown::narrowed(catalog, &features, unseen),
        features,
        ..Cpu::default()
    }
}

/// raw-cpuid's view of the registers that `read` gives.
pub(crate) fn decoder(read: impl Fn(u32, u32) -> [u32; 4] + Clone) -> CpuId<impl CpuIdReader> {
    CpuId::with_cpuid_reader(move |leaf, subleaf| {
        let [eax, ebx, ecx, edx] = read(leaf, subleaf);
        CpuIdResult { eax, ebx, ecx, edx }
    })
}

/// Leaves in `cpu` what `other`, another core of the same host, has too.
pub(crate) fn narrow(cpu: &mut Cpu, other: &Cpu) {
    let possible = (&cpu.features | &cpu.unknown) & &(&other.features | &other.unknown);
    cpu.features &= &other.features;
    cpu.unknown = possible - &cpu.features;
    let widths = [cpu.physical_address_bits, other.physical_address_bits];
    cpu.physical_address_bits = widths.into_iter().flatten().min();
}

/// The text in some registers. raw-cpuid would take a file's bytes for UTF-8 unchecked.
fn text_of(registers: &[u32], order: impl IntoIterator<Item = usize>) -> Option<String> {
    let bytes = order.into_iter().flat_map(|at| registers[at].to_le_bytes());
    let bytes: Vec<_> = bytes.take_while(|&byte| byte != 0).collect();
    Some(single_spaced(&String::from_utf8_lossy(&bytes))).filter(|text| !text.is_empty())
}

/// Family, model and stepping, as the kernel and libvirt compute them for every vendor.
fn signature(eax: u32) -> (u32, u32, u32) {
    let (family, model) = (eax >> 8 & 0xf, eax >> 4 & 0xf);
    let extended_family = if family == 0xf { eax >> 20 & 0xff } else { 0 };
    let extended_model = if family >= 6 { eax >> 16 & 0xf } else { 0 };
    (
        family + extended_family,
        extended_model << 4 | model,
        eax & 0xf,
    )
}

/// The user state components beyond x87 and SSE, whose places are fixed.
fn xsave_layout(read: impl Fn(u32, u32) -> [u32; 4]) -> Vec<XsaveComponent> {
    let [low, _, _, high] = read(XSAVE, 0);
    let supported = u64::from(high) << 32 | u64::from(low);
    let component = |index| {
        let [size, offset, ..] = read(XSAVE, index);
        (size > 0).then_some(XsaveComponent {
            index,
            offset,
            size,
        })
    };
    let indexes = (2..64).filter(|index| supported >> index & 1 == 1);
    indexes.filter_map(component).collect()
}

/// Reads `cpuid -r`, of one CPU or of all. The host has the features that every CPU has.
pub(crate) fn parse(text: &str, catalog: &Catalog) -> Result<Host, String> {
    let (tables, numbered) = tables_of(text)?;
    let mut cpus = tables.iter().map(|table| {
        check_complete(table)?;
        let read = |leaf, subleaf| table.get(leaf, subleaf);
        let is_recorded = |leaf, subleaf| table.has(leaf, subleaf);
        Ok::<_, String>(decode_recorded(catalog, read, is_recorded))
    });
    let mut cpu = cpus.next().ok_or("it holds no CPUID registers")??;
    for other in cpus {
        narrow(&mut cpu, &other?);
    }
    let mut host = Host {
        arch: Arch::X86_64,
        sources: [Source::Cpuid].into(),
        ..Host::default()
    };
    if let Some(table) = tables.first()
        && (table.has(MEMORY_ENCRYPTION, 0) || table.get(EXTENDED, 0)[0] < MEMORY_ENCRYPTION)
    {
        host.sev = sev_of_cpuid(|leaf, subleaf| table.get(leaf, subleaf));
    }
    host.kvm.virtualized = cpu.features.contains("hypervisor").into();
    host.topology.online_cpus = u32::try_from(numbered).ok().filter(|&count| count > 1);
    host.cpu = Arc::new(cpu);
    Ok(host)
}

/// Each CPU's table, and how many of the CPUs have a number.
fn tables_of(text: &str) -> Result<(Vec<Table>, usize), String> {
    let mut tables = Vec::new();
    let mut headings = BTreeSet::new();
    for (number, line) in (1..).zip(text.lines()) {
        let line = line.trim();
        if let Some((key, registers)) = answer_of(line) {
            if tables.is_empty() {
                tables.push(Table::default());
            }
            let before = tables.last_mut().and_then(|t| t.0.insert(key, registers));
            if key == (0, 0) && before.is_some() {
                return Err(format!("line {number}: a second dump starts; {ONE_HOST}"));
            }
        } else if let Some(cpu) = line.strip_prefix("CPU").and_then(|l| l.strip_suffix(':')) {
            if !headings.insert(cpu.trim()) {
                return Err(format!("line {number}: {line:?} occurs twice; {ONE_HOST}"));
            }
            tables.push(Table::default());
        } else if line.starts_with("vendor_id") {
            return Err("this is cpuid's decoded output; run `cpuid -r` for the registers".into());
        } else if !is_blank_or_comment(line) {
            return Err(format!(
                "line {number}: it is truncated or is not a line of `cpuid -r`"
            ));
        }
    }
    Ok((tables, headings.iter().filter(|n| !n.is_empty()).count()))
}

const ONE_HOST: &str = "give each host a file of its own";

/// Reads `0x00000007 0x00: eax=0x00000002 ebx=0x… ecx=0x… edx=0x…`.
fn answer_of(line: &str) -> Option<((u32, u32), [u32; 4])> {
    let hex = |word: &str| {
        let digits = word.strip_prefix("0x").or(word.strip_prefix("0X"))?;
        u32::from_str_radix(digits, 16).ok()
    };
    let (key, answer) = line.split_once(':')?;
    let mut key = key.split_whitespace().map(hex);
    let (leaf, subleaf) = (key.next()??, key.next().unwrap_or(Some(0))?);
    let mut words = answer.split_whitespace();
    let mut registers = [0; 4];
    for (register, name) in registers.iter_mut().zip(["eax", "ebx", "ecx", "edx"]) {
        let (found, value) = words.next()?.split_once('=')?;
        // With fewer than eight digits, the line was cut short.
        let is_whole = found.eq_ignore_ascii_case(name) && value.len() == "0x00000000".len();
        *register = hex(value).filter(|_| is_whole)?;
    }
    words
        .next()
        .is_none()
        .then_some(((leaf, subleaf), registers))
}

/// Refuses a dump that was cut at a line's end. Leaves come in order, so it lacks its last ones.
fn check_complete(table: &Table) -> Result<(), String> {
    let last_extended = table.get(EXTENDED, 0)[0];
    let mut needed = [0, 1, EXTENDED, EXTENDED + 1].into_iter();
    let missing = needed.find(|&leaf| !table.has(leaf, 0));
    // The last leaf that has features; some dumps leave out empty ones after it.
    let last = last_extended.min(EXTENDED + 0x21);
    let reaches_last = table.0.range((last, 0)..).next().is_some();
    match missing.or((!reaches_last).then_some(last)) {
        Some(leaf) => Err(format!("the dump is truncated: it lacks leaf {leaf:#010x}")),
        None => Ok(()),
    }
}
