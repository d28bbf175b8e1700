//! Turns the text of one format into a host. Nothing here opens a file or runs a program.

pub(crate) mod cpuid;
pub(crate) mod cpuinfo;
pub(crate) mod described_node;
pub(crate) mod format;
pub(crate) mod interner;
mod kernel_flags;
pub(crate) mod kvm;
pub(crate) mod libvirt;
pub(crate) mod lscpu;
pub(crate) mod merge;
pub(crate) mod object;
pub(crate) mod outline;
pub(crate) mod pdsh;
pub(crate) mod stack;
pub(crate) mod system;
mod unknown;

use hostcap_compute::cpu::{Arch, Vendor};
use hostcap_compute::host::{Note, NoteKind};

pub(crate) fn note(kind: NoteKind, message: impl Into<String>, fix: Option<&str>) -> Note {
    Note {
        kind,
        message: message.into(),
        fix: fix.map(str::to_owned),
    }
}

/// Sorts notes, and keeps each once.
pub(crate) fn sort_notes(notes: &mut Vec<Note>) {
    notes.sort_unstable();
    notes.dedup();
}

/// Refuses a name that a web page or a chat has changed, as in `x86\_64`. It would pass for that of
/// another architecture, vendor or flag. `signs` are those that it may have beside letters and digits.
fn plain<'t>(what: &str, text: &'t str, signs: &str) -> Result<&'t str, String> {
    let odd = (text.chars()).find(|c| !c.is_ascii_alphanumeric() && !signs.contains(*c));
    odd.map_or(Ok(text), |c| {
        Err(format!("there is {c:?} in {what}, as where copying has changed the text; redirect the command to a file"))
    })
}

fn arch_named(name: &str) -> Result<Arch, String> {
    plain("the architecture", name, "_-").map(Arch::from)
}

fn vendor_named(name: &str) -> Result<Vendor, String> {
    plain("the CPU's vendor", name, " /_-").map(Vendor::from)
}
