//! One file: its format, its hosts and their names.

use std::io::Read;
use std::path::Path;

use hostcap_compute::host::{FailedRead, Host};
use hostcap_compute::platform::is_proxmox_rules_file;

use super::pieces::{A_HOST, A_VM, Other};
use super::visit::Visit;
use super::{Found, Subject, VmForm};
use crate::decode::format::{Capture, Format, Suspicion, UNRECOGNISED, VmSettings};
use crate::decode::{cpuid, cpuinfo, described_node, lscpu, merge, pdsh};
use crate::input::stream::Stream;
use crate::input::{Error, has_extension, is_stdin, place_of};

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

/// What a file holds, before its hosts are named after it.
#[derive(Default)]
pub(super) struct Parsed {
    pub(super) hosts: Vec<Host>,
    pub(super) failed_reads: Vec<FailedRead>,
    /// The faults that each cost one piece.
    pub(super) faults: Vec<(Suspicion, String)>,
    /// The hosts' names are those that pdsh reached them by, and outrank the file's.
    has_pdsh_names: bool,
    /// It holds something that is no host.
    pub(super) has_others: bool,
    /// Some of that went into the VMs or the classes.
    pub(super) has_taken: bool,
    pub(super) has_list: bool,
    /// Items without a kind were taken for Nodes, which the end of their list must confirm.
    pub(super) has_presumed_nodes: bool,
}

impl Visit<'_> {
    /// Reads one file, whose bytes are `content`.
    pub(super) fn file(self, path: &Path, content: impl Read) -> Found {
        let unreadable =
            |suspicion, cause| self.unreadable(path, suspicion, Error::at(path, cause));
        let stream = match Stream::new(content, self.reader.progress) {
            Ok(stream) => stream,
            Err(cause) => return unreadable(Suspicion::CUT, cause),
        };
        let (start, mut parsed) = (stream.start().to_vec(), Parsed::default());
        let settings = self.vm_settings(path);
        let format = Format::of(&start, settings);
        let is_lookalike = format.is_err();
        if let Err(cause) = format.and_then(|it| self.parse(path, it, stream, &mut parsed)) {
            let mut suspicion = Suspicion::of(&start);
            suspicion.hosts |= is_lookalike || !parsed.hosts.is_empty();
            suspicion.vms |= parsed.has_taken
                || (settings == VmSettings::Presumed && !self.is_named)
                || settings == VmSettings::Certain;
            // A command that failed leaves an empty file, but YAML may well hold only comments. A
            // bundle has one wherever a command of its script printed nothing.
            suspicion.is_cut |= parsed.has_list
                || (start.is_empty()
                    && self.bundle.is_none()
                    && has_extension(path, &["json", "xml"]));
            // What was read before the fault may be only a part of the hosts.
            return unreadable(suspicion, cause);
        }
        if self.wanted.is_one_host
            && let Err(error) = parsed.merge_parts_of_one_host(&place_of(path))
        {
            return error.into();
        }
        let own_name = parsed.name_hosts(stem_of(path));
        let mut found = Found::of(path, parsed.hosts);
        (found.own_name, found.failed_reads) = (own_name, parsed.failed_reads);
        found.has_others = parsed.has_others;
        let faults = parsed.faults.into_iter().map(|(mut suspicion, cause)| {
            // A piece of unknown kind may be like those around it.
            if !suspicion.hosts {
                suspicion.vms |= parsed.has_taken;
                suspicion.is_cut |= parsed.has_list;
            }
            unreadable(suspicion, cause)
        });
        let found: Found = [found].into_iter().chain(faults).collect();
        // An empty list may be of Nodes that a selector missed.
        if self.wanted.subject == Subject::Hosts
            && parsed.has_list
            && !found.has_others
            && !found.is_of_hosts()
        {
            self.skip(path);
        }
        found
    }

    fn vm_settings(self, path: &Path) -> VmSettings {
        match self.wanted.subject {
            _ if !self.is_named || is_proxmox_rules_file(path) => VmSettings::by_name(path),
            Subject::Vms if self.wanted.vms == Some(VmForm::Any) => VmSettings::Presumed,
            _ => VmSettings::Possible,
        }
    }

    /// The error is a fault of the whole file.
    fn parse(
        self,
        path: &Path,
        format: Format,
        stream: Stream<impl Read>,
        parsed: &mut Parsed,
    ) -> Result<(), String> {
        let file = place_of(path);
        let other = match format {
            Format::Unknown => return Err(UNRECOGNISED.to_owned()),
            Format::Pieces(syntax) => return self.pieces(&file, (stream, syntax), parsed),
            Format::VmSettings if self.wanted.vms == Some(VmForm::Any) => {
                let text = stream
                    .into_text()
                    .inspect_err(|_| parsed.has_taken = true)?;
                let file = path_with_node(path).unwrap_or(file);
                return self.add(Other::Text(text).into(), &file, 1, parsed);
            }
            Format::VmSettings => A_VM,
            Format::Capture(capture) if self.wanted.hosts => {
                let read = (stream.into_text()).and_then(|it| self.capture(capture, &it, parsed));
                (parsed.faults).extend(read.err().map(|cause| (Suspicion::HOSTS, cause)));
                return Ok(());
            }
            Format::Capture(_) => A_HOST,
        };
        self.add(Other::Ignored(other.to_owned()).into(), &file, 1, parsed)
    }

    fn capture(self, capture: Capture, text: &str, parsed: &mut Parsed) -> Result<(), String> {
        let (catalog, interner) = (self.reader.catalog, &self.reader.interner);
        parsed.hosts = match capture {
            Capture::Cpuid => vec![interner.intern(cpuid::parse(text, catalog)?)],
            Capture::Cpuinfo => vec![interner.intern(cpuinfo::parse_pasted(text, catalog)?)],
            Capture::Lscpu => vec![interner.intern(lscpu::parse(text, catalog)?)],
            Capture::DescribedNodes => {
                let nodes = described_node::parse(text)?.into_iter();
                nodes.map(|node| interner.host_of(node)).collect()
            }
            Capture::Pdsh => return self.pdsh(text, parsed),
        };
        Ok(())
    }

    fn pdsh(self, text: &str, parsed: &mut Parsed) -> Result<(), String> {
        let outputs = pdsh::split(text)?;
        parsed.has_pdsh_names = true;
        let failure = |(name, cause)| format!("host {name}: its command failed: {cause}");
        let mut causes: Vec<_> = outputs.failures.iter().map(failure).collect();
        let answered = outputs.by_host.iter();
        for (name, output) in answered.filter(|(name, _)| !outputs.failures.contains_key(*name)) {
            match self.only_hosts().output_of(name, output) {
                Ok(host) => parsed.hosts.push(host),
                Err(cause) => causes.push(format!("the output of host {name}: {cause}")),
            }
        }
        (parsed.faults).extend(causes.into_iter().map(|cause| (Suspicion::HOSTS, cause)));
        Ok(())
    }

    /// Reads what one host printed under pdsh.
    fn output_of(self, name: &str, output: &str) -> Result<Host, String> {
        let stream = Stream::new(output.as_bytes(), &|_| {})?;
        let format = Format::of(stream.start(), VmSettings::Excluded)?;
        if format == Format::Capture(Capture::Pdsh) {
            return Err("its lines start with a second name; run pdsh only once".to_owned());
        }
        let mut parsed = Parsed::default();
        self.parse(name.as_ref(), format, stream, &mut parsed)?;
        if let Some((_, cause)) = parsed.faults.pop() {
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
        if let ([record], []) = (&mut self.hosts[..], &self.faults[..]) {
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

/// The real path of a Proxmox file, if only that names its node: `/etc/pve/qemu-server` is a link.
fn path_with_node(path: &Path) -> Option<String> {
    let names_node = |path: &Path| {
        let mut folders = path.ancestors().skip(1).map(Path::file_name);
        matches!(
            [(); 3].map(|()| folders.next().flatten()?.to_str()),
            [Some("qemu-server" | "lxc"), _, Some("nodes")]
        )
    };
    let real = path.canonicalize().ok()?;
    (names_node(&real) && !names_node(path)).then(|| real.display().to_string())
}
