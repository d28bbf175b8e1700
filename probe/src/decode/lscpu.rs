//! `lscpu`, as text or JSON.

use std::collections::BTreeSet;
use std::sync::Arc;

use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::cpu::{Arch, Cpu, Vendor};
use hostcap_compute::host::{Host, NumaNode, Source, Topology};
use serde::Deserialize;

use super::cpuinfo::{number_of, physical_bits, set_flags, single_spaced};
use super::{arch_named, kernel_flags, vendor_named};
use crate::input::stream::is_blank_or_comment;

/// The kernel's own limit.
const MAX_CPUS: u32 = 8192;

const TRANSLATED: &str = "it seems to be lscpu's output in another language; run `LC_ALL=C lscpu`";
const CUT_FLAGS: &str = "the output of lscpu is truncated: it ends inside its flags, or a terminal \
    cut their line; save all of it with `LC_ALL=C lscpu > FILE`";
/// The lines from which an x86 host is read.
const NEEDED_LINES: [&str; 5] = ["Architecture", "Vendor ID", "CPU family", "Model", "Flags"];

#[derive(Deserialize)]
pub(super) struct Json {
    lscpu: Vec<JsonField>,
}

#[derive(Deserialize)]
struct JsonField {
    field: String,
    data: Option<String>,
    #[serde(default)]
    children: Vec<JsonField>,
}

/// Names and values in order. A CPU with unlike cores repeats some names.
#[derive(Default)]
struct Fields(Vec<(String, String)>);

pub(super) fn from_json(json: &Json, catalog: &Catalog) -> Result<Host, String> {
    fn flatten(nested: &[JsonField], fields: &mut Fields) {
        for field in nested {
            let name = field.field.trim_end_matches(':').to_owned();
            fields
                .0
                .push((name, field.data.clone().unwrap_or_default()));
            flatten(&field.children, fields);
        }
    }
    let mut fields = Fields::default();
    flatten(&json.lscpu, &mut fields);
    fields.host(catalog)
}

pub(crate) fn parse(text: &str, catalog: &Catalog) -> Result<Host, String> {
    let mut fields = Fields::default();
    let mut value_column = usize::MAX;
    for (number, line) in (1..).zip(text.lines()) {
        let indent = line.len() - line.trim_start().len();
        // On a terminal, lscpu wraps a long value at its last column, even within a word.
        if indent >= value_column
            && let Some((_, value)) = fields.0.last_mut()
        {
            value.push_str(line.get(value_column..).unwrap_or(line));
            value.push('\n');
        } else if is_blank_or_comment(line) {
        } else if let Some((name, value)) = line.split_once(':') {
            let value = value.trim_start();
            if fields.0.is_empty() {
                value_column = line.len() - value.len();
            }
            fields
                .0
                .push((name.trim().to_owned(), format!("{value}\n")));
        } else {
            return Err(format!(
                "line {number}: it is truncated or is not a line of lscpu"
            ));
        }
    }
    fields.check_flags_end(text)?;
    for (_, value) in &mut fields.0 {
        *value = unwrapped(value, catalog);
    }
    fields.host(catalog)
}

/// Why a text that has lines of lscpu, but not its first, cannot be read; `None` for any other text.
pub(super) fn lookalike(start: &str) -> Option<String> {
    let has = |name: &str| {
        start.lines().any(|line| {
            line.trim_start()
                .strip_prefix(name)
                .is_some_and(|rest| rest.starts_with(':'))
        })
    };
    let first = start.lines().next()?.trim_end();
    if ["x86_64", "aarch64", "s390x", "ppc64le"]
        .iter()
        .any(|arch| first.ends_with(&format!("  {arch}")))
        && !has("arch")
    {
        return Some(TRANSLATED.to_owned());
    }
    (has("Flags") || has("Model name")).then(|| lacks_lines(has))
}

fn lacks_lines(has: impl Fn(&str) -> bool) -> String {
    let missing: Vec<_> = NEEDED_LINES.into_iter().filter(|name| !has(name)).collect();
    let fault = match missing[..] {
        [] => "it does not start with Architecture".to_owned(),
        _ => format!("it has no line for {}", missing.join(", ")),
    };
    format!(
        "the output of lscpu is filtered, truncated or too old: {fault}; give all of `LC_ALL=C lscpu`"
    )
}

/// Joins the lines of a wrapped value. A line that is shorter than the longest has lost the space
/// at its end, and two known words that make no third stay apart.
fn unwrapped(value: &str, catalog: &Catalog) -> String {
    let width = value.lines().map(str::len).max().unwrap_or(0);
    let lines: Vec<_> = value.lines().collect();
    let mut joined = String::new();
    for (at, line) in lines.iter().enumerate() {
        joined.push_str(line);
        let last = line.rsplit(' ').next().unwrap_or_default();
        let next = lines.get(at + 1).and_then(|next| next.split(' ').next());
        let next = next.unwrap_or_default();
        let is_known = |word: &str| catalog.feature(word).is_some();
        let are_two_words = is_known(last) && is_known(next) && !is_known(&format!("{last}{next}"));
        if line.len() < width || are_two_words {
            joined.push(' ');
        }
    }
    joined.trim().to_owned()
}

impl Fields {
    fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let named = self.0.iter().filter(move |(found, _)| found == name);
        named.map(|(_, value)| value.as_str())
    }

    fn get<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.all(name).find(|value| !["", "-"].contains(value))
    }

    fn number(&self, name: &str) -> Option<u32> {
        self.get(name).and_then(number_of)
    }

    /// Refuses a text that ends inside its flags. Before util-linux 2.37 the flags come last, after
    /// the caches and NUMA nodes; since then those follow the flags.
    fn check_flags_end(&self, text: &str) -> Result<(), String> {
        let Some(((name, flags), earlier)) = self.0.split_last() else {
            return Ok(());
        };
        let has_caches = earlier
            .iter()
            .any(|(name, _)| name.ends_with(" cache") || name.starts_with("NUMA"));
        // grep keeps whole lines, and leaves out those that nobody asks for.
        let is_filtered = self.get("Byte Order").is_none() && flags.lines().count() == 1;
        if name == "Flags" && (!text.ends_with('\n') || !(has_caches || is_filtered)) {
            return Err(CUT_FLAGS.into());
        }
        Ok(())
    }

    /// Whether the flags or the vendor stand under a name that is not English.
    fn is_translated(&self) -> bool {
        let has_value = |starts: &[&str]| {
            self.0.iter().any(|(name, value)| {
                !name.starts_with("BIOS") && starts.iter().any(|start| value.starts_with(start))
            })
        };
        (self.get("Flags").is_none() && has_value(&["fpu ", "fp ", "esan3 "]))
            || (self.get("Vendor ID").is_none() && has_value(&["GenuineIntel", "AuthenticAMD"]))
    }

    fn host(&self, catalog: &Catalog) -> Result<Host, String> {
        if self.all("Architecture").count() > 1 {
            return Err("it holds lscpu's output twice; give each host a file of its own".into());
        }
        if self.is_translated() {
            return Err(TRANSLATED.into());
        }
        let arch = self.get("Architecture").map(arch_named).transpose()?;
        let arch = arch.ok_or("lscpu names no architecture; run it with LC_ALL=C")?;
        let is_x86 = arch == Arch::X86_64;
        let x86_number = |name| self.number(name).filter(|_| is_x86);
        let mut cpu = Cpu {
            // On other architectures, lscpu may give the firmware's free text.
            vendor: match self.get("Vendor ID") {
                Some(name) if is_x86 => Some(vendor_named(name)?),
                name => name.map(Vendor::from),
            },
            brand: self.get("Model name").map(single_spaced),
            family: x86_number("CPU family"),
            model: x86_number("Model"),
            stepping: x86_number("Stepping"),
            physical_address_bits: self.get("Address sizes").and_then(physical_bits),
            ..Cpu::default()
        };
        let lists = self
            .all("Flags")
            .map(|list| list.split_whitespace().collect());
        match lists.reduce(|common: BTreeSet<_>, list| &common & &list) {
            Some(flags) => set_flags(&mut cpu, &arch, flags.into_iter(), catalog),
            None if is_x86 => {
                return Err(lacks_lines(|name| self.get(name).is_some()));
            }
            None => {}
        }
        for flags in self.all("Flags") {
            kernel_flags::check_pasted(flags, is_x86.then_some(&cpu), catalog, CUT_FLAGS)?;
        }
        let mut host = Host {
            arch,
            sources: [Source::Lscpu].into(),
            topology: self.topology(),
            numa: self.numa(),
            ..Host::default()
        };
        if is_x86 {
            host.kvm.virtualized = cpu.features.contains("hypervisor").into();
        }
        host.cpu = Arc::new(cpu);
        Ok(host)
    }

    fn topology(&self) -> Topology {
        let online = self.get("On-line CPU(s) list").and_then(cpu_list);
        let online = online.and_then(|cpus| u32::try_from(cpus.len()).ok());
        // With unlike cores, or on s390, these do not multiply to the whole machine.
        let sockets = self
            .number("Socket(s)")
            .filter(|_| self.all("Socket(s)").count() == 1);
        let per_socket = self.number("Core(s) per socket");
        Topology {
            online_cpus: online.or(self.number("CPU(s)")),
            sockets,
            cores: sockets.zip(per_socket).and_then(|(a, b)| a.checked_mul(b)),
            threads_per_core: self.all("Thread(s) per core").filter_map(number_of).max(),
        }
    }

    fn numa(&self) -> Vec<NumaNode> {
        let node = |(name, cpus): &(String, String)| {
            let id = name.strip_prefix("NUMA node")?.strip_suffix(" CPU(s)")?;
            Some(NumaNode {
                id: id.parse().ok()?,
                cpus: cpu_list(cpus)?,
                ..NumaNode::default()
            })
        };
        self.0.iter().filter_map(node).take(1024).collect()
    }
}

/// Reads the kernel's list form, as in `0-3,8`.
pub(crate) fn cpu_list(text: &str) -> Option<Vec<u32>> {
    let mut cpus = Vec::new();
    for range in text.split(',').map(str::trim).filter(|r| !r.is_empty()) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
        if last >= MAX_CPUS || cpus.len() >= MAX_CPUS as usize {
            return None;
        }
        cpus.extend(first..=last);
    }
    Some(cpus)
}
