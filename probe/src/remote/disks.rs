//! What the script found of a host's paths, and of Proxmox's storages.

use std::collections::BTreeMap;

use hostcap_compute::host::{File, ProxmoxNode, Storage};
use hostcap_compute::text::sections::Section;

use super::transcript::Transcript;
use crate::decode::system::Files;

/// Adds the lines of `paths.sh`.
pub(super) fn add_paths(storage: &mut Storage, lines: &str) {
    let mut top = "";
    for line in lines.lines() {
        let fields = Vec::from_iter(line.split('\t'));
        let within = |path: &str| path.strip_prefix(top).unwrap_or(path).to_owned();
        let numbers = |a: &str, b: &str| a.parse::<u64>().ok().zip(b.parse::<u64>().ok());
        match fields[..] {
            ["top", path] => top = path,
            ["real", path, real] if path != real && !path.is_empty() => {
                drop(storage.links.insert(path.to_owned(), real.to_owned()))
            }
            ["missing", real] => drop(storage.missing.insert(real.to_owned())),
            ["listed", real] => drop(storage.listed.insert(real.to_owned())),
            ["file", path, bytes, inode] => {
                storage.files.extend(
                    numbers(bytes, inode)
                        .map(|(bytes, inode)| (within(path), File { bytes, inode })),
                );
            }
            ["free", folder, blocks, size] => {
                let (folder, bytes) = (
                    within(folder),
                    numbers(blocks, size).and_then(|(a, b)| a.checked_mul(b)),
                );
                let point = storage
                    .mount_of(&folder)
                    .map(|(_, rest)| &folder[..folder.len() - rest.len()]);
                let mount = point
                    .and_then(|it| storage.mounts.get_mut(if it.is_empty() { "/" } else { it }));
                mount
                    .into_iter()
                    .filter(|it| !it.is_shared())
                    .for_each(|it| it.free_bytes = bytes);
            }
            _ => {}
        }
    }
    // The mount shows that all hosts reach these, and they would be repeated in each report.
    let (mut files, mut listed) = (
        std::mem::take(&mut storage.files),
        std::mem::take(&mut storage.listed),
    );
    let is_local = |path: &String| {
        !storage
            .mount_of(path)
            .is_some_and(|(mount, _)| mount.is_shared())
    };
    files.retain(|path, _| is_local(path));
    listed.retain(is_local);
    (storage.files, storage.listed) = (files, listed);
}

/// Adds each storage's state, free space and snippets.
pub(super) fn add_storage_states(transcript: &Transcript, node: &mut ProxmoxNode) {
    let status = transcript.output("proxmox-storages").unwrap_or_default();
    let settings = transcript.read("etc/pve/storage.cfg").unwrap_or_default();
    let sections = Section::all_of(&settings);
    for storage in node.storages.iter_mut().flatten() {
        let mut rows = status
            .lines()
            .map(|line| Vec::from_iter(line.split_whitespace()));
        match rows
            .find(|row| row.first() == Some(&&*storage.name))
            .as_deref()
        {
            Some([_, _, "active", _, _, kibibytes, ..]) => {
                storage.active = Some(true);
                storage.free_bytes = kibibytes
                    .parse::<u64>()
                    .ok()
                    .and_then(|it| it.checked_mul(1024));
            }
            Some([_, _, "inactive", ..]) => storage.active = Some(false),
            _ => {
                storage.unanswered =
                    storage.enabled && transcript.answer("proxmox-storages").is_some()
            }
        }
        let section = sections.iter().find(|it| {
            it.kind_and_name()
                .is_some_and(|(_, name)| name == storage.name)
        });
        let value = |key| section.and_then(|it| it.values(key).last());
        let folder = value("path").or((storage.name == "local").then_some("/var/lib/vz"));
        if !value("content-dirs").is_some_and(|it| it.contains("snippets")) {
            storage.snippets = folder
                .and_then(|it| transcript.output(&format!("snippets-{it}")))
                .map(snippets);
        }
    }
}

/// Each line is `x` for a file that can be run or else `-`, a space and the file's name.
fn snippets(lines: &str) -> BTreeMap<String, bool> {
    let files = lines.lines().filter_map(|line| line.split_once(' '));
    files
        .map(|(mode, name)| (name.to_owned(), mode == "x"))
        .collect()
}
