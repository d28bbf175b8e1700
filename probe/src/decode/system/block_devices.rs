//! The IDs by which two hosts can tell that they have the same block device.

use std::collections::{BTreeMap, BTreeSet};

use super::files::Files;

const BLOCK: &str = "sys/block";
/// Longer than any real stack of devices, so that a capture with a circle ends.
const MOST_LAYERS: usize = 6;

/// By each path that the kernel and LVM give a device.
pub(super) fn read(files: &dyn Files) -> BTreeMap<String, String> {
    let (mut ids, mut paths) = (BTreeMap::new(), BTreeMap::new());
    let mut mapped = Vec::new();
    for name in files.list(BLOCK).unwrap_or_default() {
        let text = |file: &str| {
            Some(
                files
                    .read(&format!("{BLOCK}/{name}/{file}"))
                    .ok()?
                    .trim()
                    .to_owned(),
            )
        };
        if name.starts_with("dm-") {
            mapped.extend(
                text("dm/uuid")
                    .zip(text("dm/name"))
                    .map(|(uuid, alias)| (name.clone(), uuid, alias)),
            );
        } else if let Some(id) = text("wwid")
            .or_else(|| text("device/wwid"))
            .filter(|it| is_worldwide(it))
        {
            let entries = files.list(&format!("{BLOCK}/{name}")).unwrap_or_default();
            for partition in entries.into_iter().filter(|it| it.starts_with(&name)) {
                let number = partition[name.len()..].trim_start_matches('p').to_owned();
                ids.insert(partition, format!("{id}-part{number}"));
            }
            ids.insert(name, id);
        }
    }
    for _ in 0..MOST_LAYERS {
        let before = mapped.len();
        mapped.retain(|(name, uuid, alias)| {
            let Some(id) = mapped_id(files, name, uuid, &ids) else {
                return true;
            };
            paths.insert(format!("/dev/mapper/{alias}"), id.clone());
            paths.extend(
                volume_path(alias)
                    .filter(|_| uuid.starts_with("LVM-"))
                    .map(|path| (path, id.clone())),
            );
            ids.insert(name.clone(), id);
            false
        });
        if mapped.len() == before {
            break;
        }
    }
    paths.extend(
        ids.into_iter()
            .map(|(name, id)| (format!("/dev/{name}"), id)),
    );
    paths
}

/// Other kinds, such as `t10.`, are made of a model and a serial number that need not be unique.
fn is_worldwide(id: &str) -> bool {
    id.split_once('.').is_some_and(|(kind, digits)| {
        ["naa", "eui", "uuid"].contains(&kind)
            && digits.contains(|c: char| c.is_ascii_hexdigit() && c != '0')
    })
}

/// Hosts that were cloned from one image have equal LVM UUIDs, so a volume also needs the IDs of the
/// disks under it.
fn mapped_id(
    files: &dyn Files,
    name: &str,
    uuid: &str,
    ids: &BTreeMap<String, String>,
) -> Option<String> {
    if let Some(wwid) = uuid.strip_prefix("mpath-") {
        let spelled = match wwid.split_at_checked(1)? {
            ("3", digits) => format!("naa.{digits}"),
            ("2", digits) => format!("eui.{digits}"),
            _ => wwid.to_owned(),
        };
        return Some(spelled).filter(|it| is_worldwide(it));
    }
    let slaves = files.list(&format!("{BLOCK}/{name}/slaves")).ok()?;
    let disk = |slave| ids.get(slave)?.rsplit(" on ").next();
    let disks: BTreeSet<_> = slaves.iter().map(disk).collect::<Option<_>>()?;
    let disks =
        Some(Vec::from_iter(disks).join(",")).filter(|it| !it.is_empty() && !uuid.is_empty())?;
    match uuid.split_once('-') {
        Some((part, _)) if part.starts_with("part") => Some(format!("{disks}-{part}")),
        _ => Some(format!("{uuid} on {disks}")),
    }
}

/// LVM joins a group's and a volume's name with a dash, and doubles the dashes within them.
fn volume_path(alias: &str) -> Option<String> {
    let marked = alias.replace("--", "\0");
    let (group, volume) = marked
        .split_once('-')
        .filter(|(_, volume)| !volume.contains('-'))?;
    Some(format!("/dev/{group}/{volume}").replace('\0', "-"))
}
