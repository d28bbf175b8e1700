//! The live probe, its recordings, and `collect`.

#[cfg(target_os = "linux")]
mod collect;
#[cfg(target_os = "linux")]
mod collect_snapshot;
mod collect_vms;
mod generated;
#[cfg(target_os = "linux")]
mod libvirt;
mod output;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod referee;
mod replay;
mod tree;

use std::path::Path;

use serde_json::Value;

use crate::support::hostcap;

fn probe(arguments: &[&str]) -> Value {
    let arguments = [&["probe", "-o", "json"], arguments].concat();
    hostcap(arguments).exits(0).json()
}

fn text_of(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn with_file<T>(content: &Value, run: impl FnOnce(&str) -> T) -> T {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), content.to_string()).unwrap();
    run(text_of(file.path()))
}

/// The messages of a report's notes of one kind.
fn notes(report: &Value, kind: &str) -> Vec<String> {
    let notes = report["notes"].as_array().unwrap().iter();
    let notes = notes.filter(|note| note["kind"] == kind);
    notes
        .map(|note| note["message"].as_str().unwrap().to_owned())
        .collect()
}

#[cfg(unix)]
fn write_script(path: &Path, body: &str) {
    use std::os::unix::fs::PermissionsExt;

    std::fs::write(path, format!("#!/bin/sh\n{body}\n")).unwrap();
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
}
