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

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
    use std::os::unix::process::CommandExt;
    use std::process::Command;
    use std::time::Duration;

    use hostcap_compute::host::Mount;
    use tempfile::TempDir;

    use super::*;
    use crate::live::subprocess;

    /// A host's tree below another root, in which each file holds its own path.
    fn tree(files: &[&str], links: &[(&str, &str)]) -> TempDir {
        let root = tempfile::tempdir().unwrap();
        fs::set_permissions(&root, fs::Permissions::from_mode(0o755)).unwrap();
        for file in files {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, file).unwrap();
        }
        for (link, target) in links {
            symlink(target, root.path().join(link)).unwrap();
        }
        root
    }

    fn look_for(root: &TempDir, paths: &[&str]) -> Storage {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", include_str!("paths.sh")])
            .current_dir(root);
        // No folder is closed to root.
        if root.path().metadata().unwrap().uid() == 0 {
            const NOBODY: u32 = 65534;
            shell.uid(NOBODY).gid(NOBODY);
        }
        let lines = subprocess::run(
            &mut shell,
            &(paths.join("\n") + "\n"),
            Duration::from_secs(60),
        );
        let mut storage = Storage::default();
        for (point, kind) in [("/", "ext4"), ("/nfs", "nfs4")] {
            let mount = Mount {
                r#type: kind.to_owned(),
                ..Mount::default()
            };
            storage.mounts.insert(point.to_owned(), mount);
        }
        add_paths(&mut storage, &lines.map_err(|it| it.to_string()).unwrap());
        storage
    }

    #[test]
    fn a_file_is_found_through_links_and_under_any_name() {
        let name = "my vms/-a *'b\\.img";
        let root = tree(&[name], &[("vms", "my vms"), ("disk", name)]);
        let storage = look_for(&root, &["/vms/-a *'b\\.img", "/disk"]);
        let real = format!("/{name}");
        assert_eq!(Vec::from_iter(storage.links.values()), [&real, &real]);
        let inode = root.path().join(name).metadata().unwrap().ino();
        let bytes = name.len() as u64;
        assert_eq!(storage.files, [(real, File { bytes, inode })].into());
        assert!(storage.mounts["/"].free_bytes.is_some());
    }

    #[test]
    fn a_missing_path_is_named_by_where_it_would_be() {
        let root = tree(&["real/a"], &[("link", "real")]);
        let storage = look_for(&root, &["/link/b", "/no/such/c"]);
        assert_eq!(Vec::from_iter(&storage.missing), ["/no/such/c", "/real/b"]);
        assert!(storage.files.is_empty());
    }

    #[test]
    fn what_cannot_be_seen_is_neither_found_nor_missing() {
        let links = [("out", "/etc"), ("dangling", "gone"), ("loop", "loop")];
        let root = tree(&["closed/a"], &links);
        let set_mode = |mode| {
            fs::set_permissions(root.path().join("closed"), fs::Permissions::from_mode(mode))
        };
        set_mode(0o000).unwrap();
        let paths = [
            "/closed/a",
            "/closed/b",
            "/closed/",
            "/out/passwd",
            "/out/b",
            "/dangling",
            "/loop",
        ];
        let storage = look_for(&root, &paths);
        set_mode(0o755).unwrap();
        assert!(
            storage.files.is_empty() && storage.missing.is_empty() && storage.listed.is_empty(),
            "{storage:?}"
        );
    }

    #[test]
    fn a_pool_is_listed_whole_and_its_links_are_followed() {
        let files = ["pool/a", "pool/.b", "pool/..c", "nfs/d"];
        let root = tree(&files, &[("pool/d", "../nfs/d"), ("pool/e", "gone")]);
        let storage = look_for(&root, &["/pool/", "/nfs/"]);
        assert_eq!(Vec::from_iter(&storage.listed), ["/pool"]);
        let found = [
            "/pool",
            "/pool/..c",
            "/pool/.b",
            "/pool/a",
            "/pool/d",
            "/pool/e",
        ];
        assert_eq!(Vec::from_iter(storage.files.keys()), found);
        assert_eq!(storage.real_path("/pool/d"), "/nfs/d");
        assert_eq!(storage.mounts["/nfs"].free_bytes, None);
    }
}
