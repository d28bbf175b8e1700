//! Recognises what a file holds, by its first line, its keys or its root element. It also says what
//! a text that cannot be read seems to be.

use std::path::Path;

use hostcap_compute::class;
use hostcap_compute::platform::{Definitions, ObjectKind, is_proxmox_rules_file};
use hostcap_compute::text::xml;
use serde::de::IgnoredAny;

use super::outline::{self, Entry};
use super::{lscpu, pdsh};
use crate::input::has_extension;
use crate::input::manifest::Head;
use crate::input::stream::{Piece, Syntax, first_line, has_block_below, is_noise};

pub(crate) const UNRECOGNISED: &str = "it is not a hostcap report, a Kubernetes object, libvirt XML, \
    a VM's .conf file, /proc/cpuinfo, or the output of `cpuid -r` or `LC_ALL=C lscpu`";

/// The outermost keys of the JSON and YAML that describe a host, and have no `kind`.
const HOST_KEYS: [&str; 3] = ["schemaVersion", "lscpu", "kvmAnswers"];

/// How much of a text its format is told by.
const START_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Capture(Capture),
    /// JSON, YAML or XML, which is cut into pieces that parse on their own.
    Pieces(Syntax),
    /// A file of a Proxmox guest or cluster, or `nova.conf`.
    VmSettings,
    Unknown,
}

/// A host's description in plain text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Capture {
    Cpuid,
    Cpuinfo,
    Lscpu,
    /// `kubectl describe node`.
    DescribedNodes,
    /// Any format from several hosts, with the host's name before each line.
    Pdsh,
}

/// Whether a file can have the format [`Format::VmSettings`], which many other texts resemble.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum VmSettings {
    Excluded,
    /// Its lines must show it.
    Possible,
    /// It has that format unless it has another.
    Presumed,
    /// Its name is that of a file with a Proxmox cluster's rules.
    Certain,
}

impl VmSettings {
    /// For a file that lies in a folder.
    pub(crate) fn by_name(path: &Path) -> Self {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        match stem.parse::<u32>() {
            _ if is_proxmox_rules_file(path) => Self::Certain,
            _ if !has_extension(path, &["conf"]) => Self::Excluded,
            Ok(_vmid) => Self::Presumed,
            Err(_) => Self::Possible,
        }
    }
}

/// What a root element describes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Element {
    Host,
    Domain,
    /// That of a host, or that of a guest. [`is_guest_cpu`] tells which.
    Cpu,
}

/// What a text that cannot be read may have held.
#[derive(Clone, Copy)]
pub(crate) struct Suspicion {
    pub(crate) hosts: bool,
    pub(crate) vms: bool,
    pub(crate) classes: bool,
    /// Anything may have stood in the part that is missing.
    pub(crate) is_cut: bool,
}

/// The starts of lines by which a wrong text is known, with `|` between them, each with what to do.
const LOOKALIKES: [(&str, &str); 15] = [
    (
        "NAME  ",
        "it seems to be kubectl's table; run `kubectl get nodes -o json` or `kubectl get vm,vmi -o yaml`",
    ),
    (
        "error: |Error from server|The connection to the server|Unable to connect|ssh: |bash: |-bash: |sh: |sudo: ",
        "it seems to be a command's error message; run the command again, and save its output",
    ),
    (
        "CPU model: ",
        "it seems to be `virsh nodeinfo`, which lists no features; run `virsh domcapabilities --virttype kvm`",
    ),
    (
        "flags\t|flags :|flags  |model name|cpu family|fpu ",
        "it seems to be a part of /proc/cpuinfo; give all of it, with `cat /proc/cpuinfo`",
    ),
    (
        "CPU NODE SOCKET|CPU SOCKET|0,0,0,",
        "it seems to be lscpu's table of CPUs; run `LC_ALL=C lscpu` without -e or -p",
    ),
    (
        "Getting SMBIOS|SMBIOS |Handle 0x",
        "it seems to be dmidecode's output, which lacks most features; run `hostcap probe -o json` or `LC_ALL=C lscpu`",
    ),
    (
        "Available CPUs:|x86 486",
        "it seems to be QEMU's list of models, which says nothing of the host; run `virsh domcapabilities --virttype kvm`",
    ),
    (
        "proxmox-ve: |pve-manager/",
        "it seems to be `pveversion`, which says nothing of the CPU; run `hostcap collect HOST --out DIR`",
    ),
    (
        "VMID NAME|/usr/bin/kvm ",
        "it seems to be `qm list` or `qm showcmd`; give the folder /etc/pve, or `qm config VMID`",
    ),
    (
        "Id  |Id:  ",
        "it seems to be `virsh list` or `virsh dominfo`; give `virsh dumpxml NAME` of each domain",
    ),
    (
        "Name:  ",
        "it seems to be `kubectl describe` of no Node; give `kubectl get vm,vmi -o yaml`",
    ),
    (
        ".encoding =|config.version =|virtualHW.version =",
        "it seems to be a VMware VM, and hostcap judges only those of KubeVirt, libvirt and Proxmox",
    ),
    (
        "----------------",
        "it seems to be folded by dshbak or clubak; give pdsh's own output, with a host's name on each line",
    ),
    (
        "<!DOCTYPE html|<!doctype html|<html",
        "it is a web page; download the raw file",
    ),
    (
        "Coreinfo |machdep.cpu.|CPU Packages: ",
        "it seems to describe a Windows, macOS or ESXi machine; boot Linux there, and run `hostcap probe -o json`",
    ),
];

impl Format {
    /// `content` is the start of a text, past any comments and prompts.
    pub(crate) fn of(content: &[u8], settings: VmSettings) -> Result<Self, String> {
        if settings == VmSettings::Certain
            || (content.is_empty() && settings == VmSettings::Presumed)
        {
            return Ok(Self::VmSettings);
        }
        let syntax = Syntax::of(content)?;
        let start = String::from_utf8_lossy(&content[..content.len().min(START_BYTES)]);
        let line = first_line(content);
        let is_like = |starts: &str| starts.split('|').any(|it| line.starts_with(it));
        let refusal = LOOKALIKES.iter().find(|(starts, _)| is_like(starts));
        let may_be_settings = || {
            let is_object_key =
                |entry: Entry| ["kind", "apiVersion"].contains(&entry.key) || is_host_key(&entry);
            settings != VmSettings::Excluded
                && refusal.is_none()
                && (!line.starts_with(['<', '{', '[']) || is_ini_section(&line))
                && !outline::entries(&String::from_utf8_lossy(content)).any(is_object_key)
        };
        let plain = Capture::of(&start);
        if plain.is_none() && syntax.is_none() && refusal.is_none() && has_block_below(&start) {
            return Err("other text stands above the fenced or quoted part; remove it, or put # before each of its lines".to_owned());
        }
        if plain.is_none() && may_be_settings() && Definitions::has_vm_settings(&start) {
            return Ok(Self::VmSettings);
        }
        if pdsh::is_pdsh(&start) {
            return Ok(Self::Capture(Capture::Pdsh));
        }
        match (plain, refusal) {
            (Some(capture), _) => Ok(Self::Capture(capture)),
            (_, Some((_, refusal))) => Err((*refusal).to_owned()),
            _ if settings == VmSettings::Presumed && may_be_settings() => Ok(Self::VmSettings),
            _ => lookalike(&start, syntax)
                .map_or(Ok(syntax.map_or(Self::Unknown, Self::Pieces)), Err),
        }
    }
}

impl Capture {
    /// Those that are told by the key on their first line.
    fn of(start: &str) -> Option<Self> {
        let line = first_line(start.as_bytes());
        let key = line.split_once(':')?.0.trim();
        let is_cpu_heading = key
            .strip_prefix("CPU")
            .is_some_and(|number| number.trim().bytes().all(|b| b.is_ascii_digit()));
        let has_line = |key| start.lines().any(|line| line.starts_with(key));
        match key {
            _ if is_cpu_heading || key.starts_with("0x") => Some(Self::Cpuid),
            "processor" | "Processor" | "vendor_id" => Some(Self::Cpuinfo),
            "Architecture" => Some(Self::Lscpu),
            "Name" if has_line("Labels:") && !has_line("API Version:") => {
                Some(Self::DescribedNodes)
            }
            _ => None,
        }
    }
}

impl Element {
    /// The error says what another element seems to be.
    pub(crate) fn of(root: &str) -> Result<Self, String> {
        let seems = match root {
            "capabilities" | "domainCapabilities" => return Ok(Self::Host),
            "domain" => return Ok(Self::Domain),
            "cpu" => return Ok(Self::Cpu),
            "domstatus" => "libvirt's private state of a running domain",
            "domainsnapshot" | "domaincheckpoint" => "a snapshot of a domain",
            "Envelope" => "an OVF package, which names no CPU model",
            _ => "not libvirt's <capabilities>, <domainCapabilities>, <cpu> or <domain>",
        };
        Err(format!(
            "<{root}> is {seems}; run `virsh domcapabilities --virttype kvm` or `virsh dumpxml NAME`"
        ))
    }
}

/// A host's `<cpu>` has an `<arch>`, and a guest's has none.
pub(crate) fn is_guest_cpu(xml: &str) -> bool {
    quick_xml::de::from_str(xml).is_ok_and(|cpu: xml::Cpu| cpu.arch.is_none())
}

/// kubectl starts an object with its version and kind. If hostcap reads that kind, they spare
/// parsing the object twice.
pub(crate) fn head_of(piece: &Piece) -> Result<Head, String> {
    let is_plain = |entry: &Entry| {
        let is_word = |c: char| c.is_ascii_alphanumeric() || "./-".contains(c);
        entry.is_outermost && entry.value.chars().all(is_word)
    };
    let mut first = outline::entries(piece.text()?).take_while(is_plain);
    match [(); 2].map(|()| first.next().map(|entry| (entry.key, entry.value))) {
        [Some(("apiVersion", version)), Some(("kind", kind))]
        | [Some(("kind", kind)), Some(("apiVersion", version))]
            if ObjectKind::of(version, kind).is_some() =>
        {
            Ok(Head {
                api_version: Some(version.to_owned()),
                kind: Some(kind.to_owned()),
                ..Head::default()
            })
        }
        _ => piece.peek(),
    }
}

impl Suspicion {
    pub(crate) const NONE: Self = Self {
        hosts: false,
        vms: false,
        classes: false,
        is_cut: false,
    };
    pub(crate) const HOSTS: Self = Self {
        hosts: true,
        ..Self::NONE
    };
    pub(crate) const VMS: Self = Self {
        vms: true,
        ..Self::NONE
    };
    pub(crate) const CUT: Self = Self {
        is_cut: true,
        ..Self::NONE
    };

    fn of_xml(mut text: &str) -> Self {
        while let Ok(xml::Part::Other(length)) = xml::first_part(text.as_bytes()) {
            text = text[length..].trim_start();
        }
        match Element::of(&String::from_utf8_lossy(xml::root_name(text.as_bytes()))) {
            Ok(Element::Host) => Self::HOSTS,
            Ok(Element::Domain) => Self::VMS,
            Err(_) if text.contains('>') => Self::NONE,
            _ => Self::CUT,
        }
    }

    pub(crate) fn of(text: &[u8]) -> Self {
        let text = &*String::from_utf8_lossy(text);
        if text.trim_start().starts_with('<') {
            return Self::of_xml(text.trim_start());
        }
        let entries: Vec<_> = outline::entries(text).collect();
        let outermost = || entries.iter().filter(|entry| entry.is_outermost);
        let has = |key| outermost().any(|entry| entry.key == key);
        if entries.iter().any(is_host_key) && !has("apiVersion") && !has("kind") {
            return Self::HOSTS;
        }
        let values = |key| {
            let entries = entries.iter().filter(move |entry| entry.key == key);
            entries.filter_map(|entry| entry.value.split(' ').next())
        };
        let mut groups = values("apiVersion").filter_map(|version| version.split('/').next());
        let is_read = |it: &Entry| {
            it.key == "kind"
                && ObjectKind::of("", it.value).is_some_and(|it| it != ObjectKind::Node)
        };
        let mut json = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
        Self {
            hosts: values("kind").any(|kind| kind == ObjectKind::Node.name()),
            vms: values("kind").any(ObjectKind::bears_on_vms)
                || groups.any(|group| group.ends_with("kubevirt.io"))
                || (outermost().any(is_read) && !is_template(text)),
            classes: values("kind").any(|kind| kind == class::KIND)
                || (!has("kind") && values("apiVersion").any(|it| it.starts_with(class::GROUP))),
            is_cut: json.find_map(Result::err).is_some_and(|it| it.is_eof())
                || (has("apiVersion") && (entries.len() == 1 || has("items"))),
        }
    }
}

fn is_host_key(entry: &Entry) -> bool {
    entry.is_outermost && HOST_KEYS.contains(&entry.key)
}

/// Whether a line or a value starts with an action of Helm's.
fn is_template(text: &str) -> bool {
    let mut parts = text.lines().flat_map(|line| line.splitn(2, ": "));
    parts.any(|part| part.trim_start_matches([' ', '-']).starts_with("{{"))
}

fn is_ini_section(line: &str) -> bool {
    let parts = line.strip_prefix('[').and_then(|it| it.split_once(']'));
    parts.is_some_and(|(name, rest)| name.starts_with(char::is_alphabetic) && is_noise(rest))
}

/// As [`LOOKALIKES`], for the mistakes that the start of a line does not show.
fn lookalike(start: &str, syntax: Option<Syntax>) -> Option<String> {
    let line = first_line(start.as_bytes());
    if is_ini_section(&line) {
        return Some("it seems to be an INI file, such as Ansible's inventory; `hostcap collect HOST...` captures hosts by name".into());
    }
    if matches!(syntax, Some(Syntax::Json | Syntax::Xml)) {
        return None;
    }
    if line.split(" | ").any(|field| field.starts_with("rc=")) {
        return Some("it seems to be Ansible's output; give each host's text a file of its own, or run `hostcap collect`".into());
    }
    let rest = start
        .split_once('\n')
        .map_or("", |(_, rest)| rest.trim_start());
    if syntax.is_none() && (Capture::of(rest).is_some() || rest.starts_with(['<', '{'])) {
        return Some("a line stands above the capture; remove it, or put # before it".into());
    }
    // The keys of Kubernetes and of hostcap start in lower case, and their values may quote lscpu.
    if syntax.is_some() && !line.starts_with(char::is_uppercase) {
        return None;
    }
    lscpu::lookalike(start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_in_a_value_does_not_change_what_a_file_is() {
        for text in [
            "<domain><description>{\"schemaVersion\": 1}\nrootfs: a</description>",
            "<!-- from <notes> --><domain>",
            r#"{"kind": "VirtualMachine", "metadata": {"schemaVersion": "\"}"}}"#,
            "kind: VirtualMachine\nmetadata:\n  schemaVersion: 1\n",
        ] {
            let suspicion = Suspicion::of(text.as_bytes());
            assert!(suspicion.vms && !suspicion.hosts, "{text}");
        }
        assert!(is_guest_cpu("<cpu><!-- no <arch> --></cpu>"));
        for settings in [
            "description: \"schemaVersion\" rootfs: processor vendor_id\ncores: 1\n",
            "description: a, kind: b\ncores: 1\n",
        ] {
            let format = Format::of(settings.as_bytes(), VmSettings::Possible);
            assert_eq!(format, Ok(Format::VmSettings), "{settings}");
        }
        let report = r#"{"notes": [{"kind": "VmInventory", "apiVersion": 1}], "schemaVersion": 1}"#;
        let suspicion = Suspicion::of(report.as_bytes());
        assert!(suspicion.hosts && !suspicion.vms);
    }

    #[test]
    fn a_file_that_is_cut_before_it_shows_a_vm_is_not_passed_over() {
        let may_hide_vms = |text: &str| {
            let suspicion = Suspicion::of(text.as_bytes());
            suspicion.vms || suspicion.is_cut
        };
        for text in [
            "<doma",
            r#"{"apiVersion": "hostcap.io/v1", "ki"#,
            "apiVersion: kubev",
            "apiVersion: v1\nitems:\n- apiVersion: v1\n  kind: Pod\n",
        ] {
            assert!(may_hide_vms(text), "{text}");
        }
        for text in [
            "",
            "apiVersion: v2\nname: chart\n",
            "kind: Pod\nname: {{ .Name }}\n",
        ] {
            assert!(!may_hide_vms(text), "{text}");
        }
    }
}
