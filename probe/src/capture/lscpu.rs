//! `lscpu`, as text or JSON.

use std::collections::BTreeSet;
use std::sync::Arc;

use hostcap_compute::catalog::Catalog;
use hostcap_compute::host::{Arch, Cpu, Host, NumaNode, Source, Topology, Vendor};
use serde::Deserialize;

use super::cpuinfo::{number_of, physical_bits, set_flags, single_spaced};
use super::stream::{excerpt, is_noise};

/// The kernel's own limit.
const MAX_CPUS: u32 = 8192;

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

pub(super) fn parse(text: &str, catalog: &Catalog) -> Result<Host, String> {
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
        } else if is_noise(line) {
        } else if let Some((name, value)) = line.split_once(':') {
            let value = value.trim_start();
            if fields.0.is_empty() {
                value_column = line.len() - value.len();
            }
            fields
                .0
                .push((name.trim().to_owned(), format!("{value}\n")));
        } else {
            let found = excerpt(line.as_bytes());
            return Err(format!(
                "line {number}: {found} is truncated or is not a line of lscpu"
            ));
        }
    }
    if !text.ends_with('\n') && fields.0.last().is_some_and(|(name, _)| name == "Flags") {
        return Err("the output of lscpu is truncated: its line of flags has no end".into());
    }
    for (_, value) in &mut fields.0 {
        *value = unwrapped(value, catalog);
    }
    fields.host(catalog)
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

    fn host(&self, catalog: &Catalog) -> Result<Host, String> {
        if self.all("Architecture").count() > 1 {
            return Err("it holds lscpu's output twice; give each host a file of its own".into());
        }
        let arch = self.get("Architecture").map(Arch::from);
        let arch = arch.ok_or("lscpu names no architecture; run it with LC_ALL=C")?;
        let is_x86 = arch == Arch::X86_64;
        let x86_number = |name| self.number(name).filter(|_| is_x86);
        let mut cpu = Cpu {
            vendor: self.get("Vendor ID").map(Vendor::from),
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
                return Err("the output of lscpu is truncated or too old: it has no flags".into());
            }
            None => {}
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
        let sockets = (self.number("Socket(s)")).filter(|_| self.all("Socket(s)").count() == 1);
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
