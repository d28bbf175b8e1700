//! One file: its format, its hosts and their names.

use std::io::Read;
use std::path::Path;

use hostcap_compute::host::Host;

use super::object::{self, Object};
use super::stream::{self, Format, Piece, Stream};
use super::{Error, Found, Reader, cpuid, cpuinfo, in_parallel, libvirt, lscpu, merge};

/// Stripped from a file's name, as often as they occur, to name its host.
const EXTENSIONS: [&str; 14] = [
    "capabilities",
    "caps",
    "cpuid",
    "cpuinfo",
    "domcapabilities",
    "domcaps",
    "json",
    "log",
    "lscpu",
    "out",
    "txt",
    "xml",
    "yaml",
    "yml",
];

/// What concatenated XML elements describe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Elements {
    EachAHost,
    /// One host, provided that they are of different kinds.
    OneHost,
}

impl Reader<'_> {
    pub(super) fn file(&self, path: &Path, elements: Elements) -> Found {
        match stream::open(path) {
            Ok(content) => self.content(path, content, elements),
            Err(cause) => Error::at(path, cause).into(),
        }
    }

    pub(super) fn content(&self, path: &Path, content: impl Read, elements: Elements) -> Found {
        let mut hosts = Vec::new();
        let mut causes = Vec::new();
        if let Err(cause) = self.parse(content, &mut hosts, &mut causes) {
            // What was read before the fault may be only a part of the file.
            return Error::at(path, cause).into();
        }
        if hosts.is_empty() && causes.is_empty() {
            return Error::at(path, "it holds no host").into();
        }
        let stem = stem_of(path);
        let name = stem.as_deref().unwrap_or("stdin");
        if elements == Elements::OneHost && are_parts_of_one_host(&hosts) {
            let parts = hosts.drain(..).map(|host| (stream::place_of(path), host));
            match merge::all(name, parts.collect()) {
                Ok(host) => hosts.push(host),
                Err(error) => return error.into(),
            }
        }
        let is_alone = hosts.len() + causes.len() == 1;
        let width = hosts.len().to_string().len();
        for (number, host) in (1..).zip(&mut hosts) {
            let is_named = !host.name.is_empty();
            if is_alone && host.node.is_none() && (stem.is_some() || !is_named) {
                host.name = name.to_owned();
            } else if !is_named {
                host.name = format!("{name}#{number:0width$}");
            }
        }
        Found {
            invalid: causes.iter().map(|c| Error::at(path, c)).collect(),
            ..Found::of(path, hosts)
        }
    }

    /// A fault in one host goes to `causes`; a fault in the file is the error.
    fn parse(
        &self,
        content: impl Read,
        hosts: &mut Vec<Host>,
        causes: &mut Vec<String>,
    ) -> Result<(), String> {
        let mut stream = Stream::new(content, self.progress)?;
        let parse_text = match stream.format()? {
            Format::Cpuid => cpuid::parse,
            Format::Cpuinfo => cpuinfo::parse,
            Format::Lscpu => lscpu::parse,
            Format::Pieces(syntax) => {
                let expander = libvirt::Expander::new(self.catalog);
                return stream.split_reading_ahead(syntax, |pieces| {
                    for object in in_parallel(pieces, |piece| self.piece(piece, &expander)) {
                        match object {
                            Ok(Object::Host(host)) => hosts.push(*host),
                            Ok(Object::List(listed)) => hosts.extend(listed?),
                            Err(cause) => causes.push(cause),
                        }
                    }
                    Ok(())
                });
            }
        };
        let host = parse_text(&stream.into_text()?, self.catalog)?;
        hosts.push(self.interner.intern(host));
        Ok(())
    }

    fn piece(&self, piece: &Piece, expander: &libvirt::Expander) -> Result<Object, String> {
        if piece.syntax == stream::Syntax::Xml {
            let host = libvirt::parse_piece(piece, expander)?;
            return Ok(Object::Host(self.interner.intern(host).into()));
        }
        object::parse(piece, self.catalog, &self.interner)
    }
}

fn are_parts_of_one_host(hosts: &[Host]) -> bool {
    matches!(hosts, [a, b] if a.name.is_empty() && b.name.is_empty() && a.sources != b.sources)
}

/// `None` for standard input and a shell's `<(…)`, whose names say nothing.
fn stem_of(path: &Path) -> Option<String> {
    let pipes = ["/dev/stdin", "/dev/fd", "/proc/self/fd"];
    if stream::is_stdin(path) || pipes.iter().any(|pipe| path.starts_with(pipe)) {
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
