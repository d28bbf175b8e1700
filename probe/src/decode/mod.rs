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

const CHANGED_BY_COPYING: &str =
    "as where copying has changed the text; redirect the command to a file";

/// An unknown architecture gets no model, so a mangled name must not pass for one.
fn arch_named(name: &str) -> Result<hostcap_compute::cpu::Arch, String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    name.chars().find(|c| !is_plain(*c)).map_or_else(
        || Ok(name.into()),
        |c| {
            Err(format!(
                "the architecture holds {c:?}, {CHANGED_BY_COPYING}"
            ))
        },
    )
}
