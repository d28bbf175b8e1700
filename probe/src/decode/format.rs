//! Recognises the format of a host's capture, and says what any other text seems to be.

use super::{lscpu, pdsh};
use crate::input::stream::{Syntax, first_line};

pub(super) const UNRECOGNISED: &str = "it is not a hostcap report, a Node list, libvirt XML, \
    /proc/cpuinfo, or the output of `cpuid -r` or `LC_ALL=C lscpu`";
pub(super) const A_VM: &str = "it seems to define a VM, where a host is needed; \
    `hostcap check` reads VMs, and `hostcap probe -o json` describes a host";

/// How much of a text its format is told by.
const START_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Cpuid,
    Cpuinfo,
    Lscpu,
    /// `kubectl describe node`.
    DescribedNodes,
    /// Any of the others from several hosts, with the host's name before each line.
    Pdsh,
    /// JSON, YAML or XML, which is cut into pieces that parse on their own.
    Pieces(Syntax),
}

/// The starts of lines by which a text that is no capture is known, each with what to do.
const LOOKALIKES: [(&[&str], &str); 12] = [
    (
        &["NAME  "],
        "it seems to be kubectl's table; run `kubectl get nodes -o json`",
    ),
    (
        &[
            "error: ",
            "Error from server",
            "The connection to the server",
            "Unable to connect",
            "ssh: ",
            "bash: ",
            "-bash: ",
            "sh: ",
            "sudo: ",
        ],
        "it seems to be a command's error message; run the command again, and save its output",
    ),
    (
        &["CPU model: "],
        "it seems to be `virsh nodeinfo`, which lists no features; run `virsh domcapabilities --virttype kvm`",
    ),
    (
        &[
            "flags\t",
            "flags :",
            "flags  ",
            "model name",
            "cpu family",
            "fpu ",
        ],
        "it seems to be a part of /proc/cpuinfo; give all of it, with `cat /proc/cpuinfo`",
    ),
    (
        &["CPU NODE SOCKET", "CPU SOCKET", "0,0,0,"],
        "it seems to be lscpu's table of CPUs; run `LC_ALL=C lscpu` without -e or -p",
    ),
    (
        &["Getting SMBIOS", "SMBIOS ", "Handle 0x"],
        "it seems to be dmidecode's output, which lacks most features; run `hostcap probe -o json` or `LC_ALL=C lscpu`",
    ),
    (
        &["Available CPUs:", "x86 486"],
        "it seems to be QEMU's list of models, which says nothing of the host; run `virsh domcapabilities --virttype kvm`",
    ),
    (
        &["proxmox-ve: ", "pve-manager/"],
        "it seems to be `pveversion`, which says nothing of the CPU; run `hostcap collect HOST --out DIR`",
    ),
    (
        &[
            "agent: ",
            "args: ",
            "balloon: ",
            "bios: ",
            "boot: ",
            "bootdisk: ",
            "cores: ",
            "cpu-model: ",
        ],
        A_VM,
    ),
    (
        &["----------------"],
        "it seems to be folded by dshbak or clubak; give pdsh's own output, with a host's name on each line",
    ),
    (
        &["<!DOCTYPE html", "<!doctype html", "<html"],
        "it is a web page; download the raw file",
    ),
    (
        &["Coreinfo ", "machdep.cpu.", "CPU Packages: "],
        "it seems to describe a Windows, macOS or ESXi machine; boot Linux there, and run `hostcap probe -o json`",
    ),
];

impl Format {
    /// `content` is the start of a text, past any comments and prompts.
    pub(crate) fn of(content: &[u8]) -> Result<Self, String> {
        let syntax = Syntax::of(content)?;
        let start = String::from_utf8_lossy(&content[..content.len().min(START_BYTES)]);
        if pdsh::is_pdsh(&start) {
            return Ok(Self::Pdsh);
        }
        if let Some(format) = Self::of_plain_text(&start) {
            return Ok(format);
        }
        match (lookalike(&start, syntax), syntax) {
            (Some(refusal), _) => Err(refusal),
            (None, Some(syntax)) => Ok(Self::Pieces(syntax)),
            (None, None) => Err(UNRECOGNISED.to_owned()),
        }
    }

    /// The formats that are told by the key on their first line.
    fn of_plain_text(start: &str) -> Option<Self> {
        let line = first_line(start.as_bytes());
        let key = line.split_once(':')?.0.trim();
        let is_cpu_heading = key
            .strip_prefix("CPU")
            .is_some_and(|number| number.trim().bytes().all(|b| b.is_ascii_digit()));
        match key {
            _ if is_cpu_heading || key.starts_with("0x") => Some(Self::Cpuid),
            "processor" | "Processor" | "vendor_id" => Some(Self::Cpuinfo),
            "Architecture" => Some(Self::Lscpu),
            "Name" if start.contains("Labels:") => Some(Self::DescribedNodes),
            _ => None,
        }
    }
}

/// What the text seems to be and which command gives the right one, if it is a known mistake.
fn lookalike(start: &str, syntax: Option<Syntax>) -> Option<String> {
    let line = first_line(start.as_bytes());
    let mut known = LOOKALIKES.iter();
    if let Some((_, refusal)) = known.find(|(starts, _)| starts.iter().any(|s| line.starts_with(s)))
    {
        return Some((*refusal).to_owned());
    }
    let section = line
        .strip_prefix('[')
        .and_then(|rest| rest.trim_end().strip_suffix(']'));
    if section.is_some_and(|name| name.starts_with(char::is_alphabetic)) {
        return Some("it seems to be an INI file, such as Ansible's inventory; `hostcap collect HOST...` captures hosts by name".into());
    }
    if matches!(syntax, Some(Syntax::Json | Syntax::Xml)) {
        return None;
    }
    if line.contains(" | rc=") {
        return Some("it seems to be Ansible's output; give each host's text a file of its own, or run `hostcap collect`".into());
    }
    let rest = start
        .split_once('\n')
        .map_or("", |(_, rest)| rest.trim_start());
    if syntax.is_none() && (Format::of_plain_text(rest).is_some() || rest.starts_with(['<', '{'])) {
        return Some("a line stands above the capture; remove it, or put # before it".into());
    }
    // The keys of Kubernetes and of hostcap start in lower case, and their values may quote lscpu.
    if syntax.is_some() && !line.starts_with(char::is_uppercase) {
        return None;
    }
    lscpu::lookalike(start)
}
