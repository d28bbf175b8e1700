//! What Proxmox VE's files say about a node: its release, its QEMU, its mappings and its storages.

use std::collections::BTreeMap;
use std::sync::Arc;

use hostcap_compute::cpu::{Arch, MachineType, Release};
use hostcap_compute::host::{
    Host, MappingKind, NoteKind, ProxmoxNode, ProxmoxStorage, ResourceMapping,
};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::files::{Files, Gap, Tree};
use super::proxmox_quorum::{self, Members};
use crate::decode::stack;

/// The Perl module from which `pveversion` takes the release.
pub(crate) const VERSION_MODULE: &str = "usr/share/perl5/PVE/pvecfg.pm";
/// A link to this node's own folder of the cluster's configuration.
pub(crate) const LOCAL_NODE: &str = "etc/pve/local";

/// The plugins whose storages are shared without saying so, from pve-storage's `Plugin.pm`.
const SHARED_PLUGINS: [&str; 10] = [
    "cephfs",
    "cifs",
    "drbd",
    "glusterfs",
    "iscsi",
    "iscsidirect",
    "nfs",
    "pbs",
    "rbd",
    "zfs",
];

/// Adds what the files show, if the host is a Proxmox node. No label rests on these facts, so a
/// failed read leaves only its fact unknown, and does not make the report partial.
pub(super) fn read(files: &dyn Files, host: &mut Host) {
    let tree = Tree::new(files);
    let release = tree.parse(VERSION_MODULE, release_of_module);
    if release == Err(Gap::Missing) && files.link(LOCAL_NODE).is_err() {
        return;
    }
    Arc::make_mut(&mut host.stack).releases.proxmox = release.ok();
    if host.arch == Arch::X86_64 {
        read_qemu_lists(&tree, host);
    }
    host.proxmox = node_name(files).map(|name| {
        let mut node = ProxmoxNode::default();
        if let Ok(members) = tree.parse("etc/pve/.members", json::<Members>) {
            node.quorum = proxmox_quorum::read(&tree, &members);
            node.cluster_nodes = members.nodelist.into_keys().collect();
        }
        if node.cluster_nodes.is_empty() {
            node.cluster_nodes.push(name.clone());
        }
        node.mappings = mappings(&tree, &name);
        node.storages = storages(&tree, &name);
        node.name = name;
        Box::new(node)
    });
    for mut note in tree.into_notes() {
        note.kind = NoteKind::Missing;
        host.notes.push(note);
    }
}

pub(crate) fn node_name(files: &dyn Files) -> Option<String> {
    Some(
        files
            .link(LOCAL_NODE)
            .ok()?
            .file_name()?
            .to_str()?
            .to_owned(),
    )
}

/// Reads `sub version { return '8.4.1'; }`.
fn release_of_module(module: &str) -> Option<Release> {
    let mut functions = module.split("sub version").skip(1);
    stack::release_in(
        functions
            .find(|rest| rest.trim_start().starts_with('{'))?
            .split('}')
            .next()?,
    )
}

/// Reads the lists that Proxmox's QEMU package makes from its own binary.
fn read_qemu_lists(tree: &Tree, host: &mut Host) {
    #[derive(Deserialize)]
    struct Machine {
        id: String,
        version: Release,
    }

    let stack = Arc::make_mut(&mut host.stack);
    stack.qemu_flags = tree
        .parse(
            "usr/share/kvm/recognized-CPUID-flags-x86_64",
            stack::flag_list,
        )
        .ok();
    let models = tree.parse(
        "usr/share/kvm/cpu-models-x86_64.json",
        json::<BTreeMap<String, IgnoredAny>>,
    );
    stack.proxmox_models = models.ok().map(|models| models.into_keys().collect());

    let machines = tree.parse(
        "usr/share/kvm/machine-versions-x86_64.json",
        json::<Vec<Machine>>,
    );
    let machines = machines.unwrap_or_default();
    stack.releases.qemu = machines.iter().map(|machine| machine.version).max();
    let Some(newest) = stack.releases.qemu else {
        return;
    };
    let aliases = [("pc", "i440fx"), ("q35", "q35")].map(|(name, chipset)| MachineType {
        name: name.to_owned(),
        canonical: Some(format!("pc-{chipset}-{newest}")),
    });
    let versioned = machines.into_iter().map(|machine| MachineType {
        name: machine.id,
        canonical: None,
    });
    let mut types: Vec<_> = versioned.chain(aliases).collect();
    types.sort_unstable();
    host.machine_types = Some(types.into());
}

fn json<T: serde::de::DeserializeOwned>(text: &str) -> Option<T> {
    serde_json::from_str(text).ok()
}

/// The text of a file that Proxmox creates when it is first needed.
fn configuration(tree: &Tree, name: &str) -> Option<String> {
    tree.or_none(tree.text(&format!("etc/pve/{name}")), "etc/pve")
        .ok()
}

fn mappings(tree: &Tree, node: &str) -> Option<Vec<ResourceMapping>> {
    let files = [
        ("pci", MappingKind::Pci),
        ("usb", MappingKind::Usb),
        ("directory", MappingKind::Directory),
    ];
    let mut all = Vec::new();
    for (file, kind) in files {
        for section in sections(&configuration(tree, &format!("mapping/{file}.cfg"))?) {
            let mut mapping = ResourceMapping::default();
            mapping.kind = kind;
            mapping.name = section.heading.to_owned();
            mapping.mediated = section.is_on("mdev");
            mapping.live_migration_capable = section.is_on("live-migration-capable");
            let here = section
                .values("map")
                .filter(|map| property(map, "node") == Some(node));
            let paths =
                here.filter_map(|map| property(map, "path").or_else(|| property(map, "id")));
            mapping.paths = paths.map(str::to_owned).collect();
            all.push(mapping);
        }
    }
    Some(all)
}

fn storages(tree: &Tree, node: &str) -> Option<Vec<ProxmoxStorage>> {
    let text = configuration(tree, "storage.cfg")?;
    let storage = |section: &Section| {
        let (plugin, name) = section.heading.split_once(':')?;
        let mut storage = ProxmoxStorage::default();
        storage.name = name.trim().to_owned();
        storage.plugin = plugin.to_owned();
        storage.shared = section.is_on("shared") || SHARED_PLUGINS.contains(&plugin);
        let is_here = |nodes: &str| nodes.split([',', ';', ' ']).any(|name| name == node);
        storage.enabled = !section.is_on("disable") && section.values("nodes").all(is_here);
        Some(storage)
    };
    let mut all: Vec<_> = sections(&text).iter().filter_map(storage).collect();
    // Proxmox always has `local`, whether or not the file lists it.
    if !all.iter().any(|storage| storage.name == "local") {
        all.extend(sections("dir: local").iter().filter_map(storage));
    }
    all.sort_by(|a, b| a.name.cmp(&b.name));
    Some(all)
}

/// A heading at the left margin, and the indented lines of `key value` under it.
struct Section<'a> {
    heading: &'a str,
    settings: Vec<(&'a str, &'a str)>,
}

impl<'a> Section<'a> {
    fn values(&self, key: &str) -> impl Iterator<Item = &'a str> {
        let settings = self.settings.iter().filter(move |(found, _)| *found == key);
        settings.map(|(_, value)| *value)
    }

    /// A switch may stand without a value, as `disable` does.
    fn is_on(&self, key: &str) -> bool {
        self.values(key)
            .any(|value| matches!(value, "" | "1" | "on" | "yes" | "true"))
    }
}

fn sections(text: &str) -> Vec<Section<'_>> {
    let mut sections: Vec<Section> = Vec::new();
    for line in text.lines() {
        let content = line.trim();
        if content.is_empty() || content.starts_with('#') {
            continue;
        }
        match sections.last_mut() {
            Some(section) if line.starts_with(char::is_whitespace) => {
                let (key, value) = content
                    .split_once(char::is_whitespace)
                    .unwrap_or((content, ""));
                section.settings.push((key, value.trim()));
            }
            _ => sections.push(Section {
                heading: content,
                settings: Vec::new(),
            }),
        }
    }
    sections
}

/// One value of `key=value,key=value`.
fn property<'a>(properties: &'a str, key: &str) -> Option<&'a str> {
    properties
        .split(',')
        .find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
}
