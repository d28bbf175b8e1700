//! A host's mount table, and what each shared file system is to every host.

use std::collections::BTreeMap;

use hostcap_compute::host::{Mount, Storage};

use super::block_devices;
use super::files::Files;
use super::proxmox::property;

/// In a container, only the first has the host's own mounts.
const TABLES: [&str; 3] = ["proc/1/mountinfo", "proc/self/mountinfo", "proc/mounts"];

/// No VM's disk lies in these, and a node with many containers has thousands of mounts there.
const SYSTEM_FOLDERS: [&str; 9] = [
    "/dev",
    "/proc",
    "/run/containerd",
    "/run/credentials",
    "/run/netns",
    "/snap",
    "/sys",
    "/var/lib/docker",
    "/var/lib/kubelet",
];

/// One line of a mount table.
struct Line<'t> {
    /// The folder of the file system that is mounted, which a bind mount makes another than its top.
    root: &'t str,
    point: &'t str,
    r#type: &'t str,
    device: &'t str,
    options: &'t str,
    /// The options of this mount alone, where the table has them apart.
    flags: &'t str,
}

pub(crate) fn read(files: &dyn Files) -> Option<Storage> {
    let table = TABLES.iter().find_map(|path| files.read(path).ok())?;
    let block_devices = block_devices::read(files);
    let mut mounts = BTreeMap::new();
    for line in table.lines() {
        let line = Line::of(line)?;
        let point = unescaped(line.point);
        let is_in = |folder: &&str| {
            point
                .strip_prefix(folder)
                .is_some_and(|it| it.is_empty() || it.starts_with('/'))
        };
        let is_of_container = ["nsfs", "overlay"].contains(&line.r#type) && point != "/";
        if !is_of_container && !SYSTEM_FOLDERS.iter().any(is_in) {
            let mut mount = Mount {
                r#type: line.r#type.to_owned(),
                ..Mount::default()
            };
            mount.source = line.source(&block_devices).filter(|_| mount.is_shared());
            let address = property(line.options, "addr").filter(|_| mount.is_shared());
            mount.address = address.and_then(|it| it.parse().ok());
            let is_read_only = |options: &&str| options.split(',').any(|it| it == "ro");
            mount.read_only =
                mount.is_shared() && [line.flags, line.options].iter().any(is_read_only);
            // A later mount on the same folder hides an earlier one.
            mounts.insert(point, mount);
        }
    }
    mounts.contains_key("/").then(|| Storage {
        mounts,
        block_devices,
        ..Storage::default()
    })
}

impl<'t> Line<'t> {
    fn of(line: &'t str) -> Option<Self> {
        let words = |text: &'t str| Vec::from_iter(text.split(' '));
        match line
            .split_once(" - ")
            .map(|(own, rest)| (words(own), words(rest)))
        {
            Some((own, rest)) => match (&own[..], &rest[..]) {
                (&[_, _, _, root, point, flags, ..], &[r#type, device, options, ..]) => {
                    Some(Self {
                        root,
                        point,
                        r#type,
                        device,
                        options,
                        flags,
                    })
                }
                _ => None,
            },
            None => match words(line)[..] {
                [device, point, r#type, options, ..] => Some(Self {
                    root: "/",
                    point,
                    r#type,
                    device,
                    options,
                    flags: options,
                }),
                _ => None,
            },
        }
    }

    /// The server and the path there, so that a path below the mount can be appended.
    fn source(&self, block_devices: &BTreeMap<String, String>) -> Option<String> {
        let device = unescaped(self.device);
        let top = match self.r#type {
            "gfs2" | "ocfs2" => block_devices.get(&device)?.clone(),
            "ceph" if !device.contains('=') => {
                let name = |option: &'t str| {
                    option
                        .strip_prefix("mds_namespace=")
                        .or(option.strip_prefix("fs="))
                };
                self.options
                    .split(',')
                    .find_map(name)
                    .map_or(device.clone(), |name| format!("{name} on {device}"))
            }
            // A user's name may come first.
            _ if device.contains('/') || device.contains(':') => {
                device.rsplit('@').next()?.to_owned()
            }
            _ => return None,
        };
        // Each host is its own localhost.
        let server = top.trim_start_matches(['/', '[']);
        let is_own = ["localhost", "127.", "::1"]
            .iter()
            .any(|it| server.starts_with(it));
        let whole = format!(
            "{}{}",
            top.trim_end_matches('/'),
            unescaped(self.root).trim_end_matches('/')
        );
        (!is_own).then_some(whole)
    }
}

/// The kernel writes these four characters in octal.
fn unescaped(word: &str) -> String {
    let pairs = [
        ("\\040", " "),
        ("\\011", "\t"),
        ("\\012", "\n"),
        ("\\134", "\\"),
    ];
    pairs.iter().fold(word.to_owned(), |text, (code, plain)| {
        text.replace(code, plain)
    })
}
