//! The files about a Proxmox cluster's HA, replication and SDN, cut down to what hostcap reads.
//! Their other parts hold free text, and the tokens of SDN's plugins.

use hostcap_compute::host::{NoteKind, VmInventory};
use serde_json::{Map, Value};

use crate::decode::note;
use crate::decode::system::Tree;

/// The parts of the two JSON files that stay. `*` is any key.
const KEPT_JSON: [&str; 7] = [
    "disarm/mode",
    "node_request/*/maintenance",
    "node_status/*",
    "service_status/*/node",
    "service_status/*/state",
    "vnets/ids/*/zone",
    "zones/ids/*/nodes/*",
];

pub(super) fn add(tree: &Tree, inventory: &mut VmInventory) {
    for name in VmInventory::PROXMOX_RULES {
        let Ok(text) = tree.or_none(tree.text(&format!("etc/pve/{name}")), "etc/pve") else {
            continue;
        };
        match kept_of(name, &text) {
            Some(kept) => drop(inventory.proxmox_rules.insert(name.to_owned(), kept)),
            None => {
                let message = format!("cannot read /etc/pve/{name}: it is not JSON");
                inventory.notes.push(note(
                    NoteKind::Failed,
                    message,
                    Some("collect the host again"),
                ));
            }
        }
    }
}

fn kept_of(name: &str, text: &str) -> Option<String> {
    if !name.ends_with(".cfg") && !text.is_empty() {
        let paths = KEPT_JSON.map(|path| Vec::from_iter(path.split('/')));
        let paths = Vec::from_iter(paths.iter().map(Vec::as_slice));
        return Some(kept_json(serde_json::from_str(text).ok()?, &paths).to_string());
    }
    let stays = |line: &&str| match line.split_whitespace().next().unwrap_or_default() {
        _ if name == "datacenter.cfg" => line.starts_with("crs:"),
        word => word != "comment" && !word.starts_with('#'),
    };
    Some(
        text.lines()
            .filter(stays)
            .flat_map(|line| [line, "\n"])
            .collect(),
    )
}

fn kept_json(value: Value, paths: &[&[&str]]) -> Value {
    let Value::Object(object) = value else {
        return value;
    };
    let kept = object.into_iter().filter_map(|(key, value)| {
        let below = paths.iter().filter_map(|path| path.split_first());
        let below = Vec::from_iter(
            below
                .filter(|(first, _)| ["*", &key].contains(first))
                .map(|(_, rest)| rest),
        );
        (!below.is_empty()).then(|| (key, kept_json(value, &below)))
    });
    Map::from_iter(kept).into()
}
