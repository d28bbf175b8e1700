//! One file: its format, its hosts and their names.

use std::io::Read;
use std::path::Path;

use hostcap_compute::host::{FailedRead, Host};

use super::{Found, Reader, in_parallel};
use crate::decode::format::Format;
use crate::decode::object::{self, Object};
use crate::decode::{cpuid, cpuinfo, described_node, libvirt, lscpu, merge, pdsh};
use crate::input::stream::{Piece, Stream, Syntax};
use crate::input::{Error, is_stdin, place_of};

/// Stripped from a file's name, as often as they occur, to name its host.
const EXTENSIONS: [&str; 18] = [
    "capabilities",
    "caps",
    "cpuid",
    "cpuinfo",
    "domcapabilities",
    "domcaps",
    "gz",
    "json",
    "log",
    "lscpu",
    "out",
    "tar",
    "tgz",
    "txt",
    "xml",
    "yaml",
    "yml",
    "zip",
];

/// What concatenated XML elements describe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Elements {
    EachAHost,
    /// One host, provided that they are of different kinds.
    OneHost,
}

/// What a file holds, before its hosts are named after it.
#[derive(Default)]
struct Parsed {
    hosts: Vec<Host>,
    /// The faults that each cost one host.
    causes: Vec<String>,
    /// The hosts' names are those that pdsh reached them by, and outrank the file's.
    has_pdsh_names: bool,
    has_vm_inventory: bool,
    failed_reads: Vec<FailedRead>,
}

impl Reader<'_> {
    /// Reads the hosts of one file, whose bytes are `content`.
    pub(super) fn file(&self, path: &Path, content: impl Read, elements: Elements) -> Found {
        let stream = Stream::new(content, self.progress);
        // After a fault in the file itself, what was read before it may be only a part.
        let mut parsed = match stream.and_then(|stream| self.parse(stream)) {
            Ok(parsed) => parsed,
            Err(cause) => return Error::at(path, cause).into(),
        };
        let is_collected = parsed.has_vm_inventory || !parsed.failed_reads.is_empty();
        if parsed.hosts.is_empty() && parsed.causes.is_empty() && !is_collected {
            return Error::at(path, "it holds no host").into();
        }
        if elements == Elements::OneHost
            && let Err(error) = parsed.merge_parts_of_one_host(&place_of(path))
        {
            return error.into();
        }
        let own_name = parsed.name_hosts(stem_of(path));
        let mut found = Found::of(path, parsed.hosts);
        found.invalid = parsed
            .causes
            .iter()
            .map(|cause| Error::at(path, cause))
            .collect();
        (found.own_name, found.failed_reads) = (own_name, parsed.failed_reads);
        found
    }

    fn parse(&self, stream: Stream<impl Read>) -> Result<Parsed, String> {
        let one = |host: Host| vec![self.interner.intern(host.into())];
        let hosts = match Format::of(stream.start())? {
            Format::Cpuid => one(cpuid::parse(&stream.into_text()?, self.catalog)?),
            Format::Cpuinfo => one(cpuinfo::parse(&stream.into_text()?, self.catalog)?),
            Format::Lscpu => one(lscpu::parse(&stream.into_text()?, self.catalog)?),
            Format::DescribedNodes => {
                let nodes = described_node::parse(&stream.into_text()?)?.into_iter();
                nodes.map(|node| self.interner.host_of(node)).collect()
            }
            Format::Pdsh => return self.parse_pdsh(&stream.into_text()?),
            Format::Pieces(syntax) => return self.parse_pieces(stream, syntax),
        };
        Ok(Parsed {
            hosts,
            ..Parsed::default()
        })
    }

    fn parse_pieces(&self, stream: Stream<impl Read>, syntax: Syntax) -> Result<Parsed, String> {
        let expander = libvirt::Expander::new(self.catalog);
        let mut parsed = Parsed::default();
        stream.split_reading_ahead(syntax, |pieces| {
            for object in in_parallel(pieces, |piece| self.parse_piece(piece, &expander)) {
                match object {
                    Ok(Object::Host(host)) => parsed.hosts.push(*host),
                    Ok(Object::List(listed)) => parsed.hosts.extend(listed?),
                    Ok(Object::VmInventory) => parsed.has_vm_inventory = true,
                    Ok(Object::FailedRead(failed)) => parsed.failed_reads.push(failed),
                    Err(cause) => parsed.causes.push(cause),
                }
            }
            Ok(())
        })?;
        Ok(parsed)
    }

    fn parse_piece(&self, piece: &Piece, expander: &libvirt::Expander) -> Result<Object, String> {
        if piece.syntax == Syntax::Xml {
            let record = libvirt::parse_piece(piece, expander)?;
            return Ok(Object::Host(self.interner.intern(record).into()));
        }
        object::parse(piece, self.catalog, &self.interner)
    }

    fn parse_pdsh(&self, text: &str) -> Result<Parsed, String> {
        let outputs = pdsh::split(text)?;
        let failure = |(name, cause)| format!("host {name}: its command failed: {cause}");
        let mut parsed = Parsed {
            causes: outputs.failures.iter().map(failure).collect(),
            has_pdsh_names: true,
            ..Parsed::default()
        };
        let answered = outputs.by_host.iter();
        for (name, output) in answered.filter(|(name, _)| !outputs.failures.contains_key(*name)) {
            match self.parse_output_of(name, output) {
                Ok(host) => parsed.hosts.push(host),
                Err(cause) => parsed
                    .causes
                    .push(format!("the output of host {name}: {cause}")),
            }
        }
        Ok(parsed)
    }

    /// Reads what one host printed under pdsh.
    fn parse_output_of(&self, name: &str, output: &str) -> Result<Host, String> {
        let stream = Stream::new(output.as_bytes(), &|_| {})?;
        if Format::of(stream.start())? == Format::Pdsh {
            return Err("its lines start with a second name; run pdsh only once".to_owned());
        }
        let mut parsed = self.parse(stream)?;
        if let Some(cause) = parsed.causes.pop() {
            return Err(cause);
        }
        parsed
            .merge_parts_of_one_host(name)
            .map_err(|error| error.to_string())?;
        let [mut record] = <[Host; 1]>::try_from(parsed.hosts)
            .map_err(|hosts| format!("it holds {} hosts, where one is needed", hosts.len()))?;
        if record.node.is_none() {
            record.name = name.to_owned();
        }
        Ok(record)
    }
}

impl Parsed {
    /// Merges two unnamed captures of different kinds, such as libvirt's two capabilities.
    fn merge_parts_of_one_host(&mut self, place: &str) -> Result<(), Error> {
        if let [a, b] = &self.hosts[..]
            && a.name.is_empty()
            && b.name.is_empty()
            && a.sources != b.sources
        {
            let parts = self.hosts.drain(..).map(|host| (place.to_owned(), host));
            let mut merged = merge::all(place, parts.collect())?;
            merged.name.clear();
            self.hosts.push(merged);
        }
        Ok(())
    }

    /// Names hosts after their file, and returns the name that a single host had before.
    fn name_hosts(&mut self, stem: Option<String>) -> Option<String> {
        let file_name = stem.as_deref().unwrap_or("stdin");
        if let ([record], []) = (&mut self.hosts[..], &self.causes[..]) {
            let own_name = Some(record.name.clone()).filter(|name| !name.is_empty());
            let keeps_name = record.node.is_some() || self.has_pdsh_names;
            if !keeps_name && (stem.is_some() || own_name.is_none()) {
                record.name = file_name.to_owned();
            }
            return own_name;
        }
        let width = self.hosts.len().to_string().len();
        for (number, record) in (1..).zip(&mut self.hosts) {
            if record.name.is_empty() {
                record.name = format!("{file_name}#{number:0width$}");
            }
        }
        None
    }
}

/// A file's name less its known extensions; `None` for standard input and a shell's `<(…)`.
pub(super) fn stem_of(path: &Path) -> Option<String> {
    let pipes = ["/dev/stdin", "/dev/fd", "/proc/self/fd"];
    if is_stdin(path) || pipes.iter().any(|pipe| path.starts_with(pipe)) {
        return None;
    }
    let name = path.file_name()?.to_string_lossy();
    let mut stem = &*name;
    while let Some((before, extension)) = stem.rsplit_once('.')
        && !before.is_empty()
        && EXTENSIONS.iter().any(|e| e.eq_ignore_ascii_case(extension))
    {
        stem = before;
    }
    Some(stem.to_owned())
}
