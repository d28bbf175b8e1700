//! What Proxmox VE's files say about a node: its release, its QEMU, its mappings and its storages.

use std::collections::BTreeMap;
use std::sync::Arc;

use hostcap_compute::cpu::{Arch, MachineType, Release};
use hostcap_compute::host::{
    Host, MappingKind, NoteKind, ProxmoxNode, ProxmoxStorage, ResourceMapping,
};
use hostcap_compute::text::sections::Section;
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
        node.qemu_server = files
            .read("var/lib/dpkg/status")
            .ok()
            .and_then(|it| qemu_server(&it));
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

/// The version of the package in dpkg's list, as in `Version: 9.0.18~1`.
fn qemu_server(packages: &str) -> Option<[u16; 3]> {
    let lines = packages
        .lines()
        .skip_while(|line| *line != "Package: qemu-server");
    let version = lines
        .take_while(|line| !line.is_empty())
        .find_map(|line| line.strip_prefix("Version: "))?;
    let mut numbers = version
        .split(|c: char| !c.is_ascii_digit())
        .map(|it| it.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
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
        for section in Section::all_of(&configuration(tree, &format!("mapping/{file}.cfg"))?) {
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
    let sections = Section::all_of(&text);
    let storage = |section: &Section| {
        let (plugin, name) = section.heading.split_once(':')?;
        let mut storage = ProxmoxStorage::default();
        storage.name = name.trim().to_owned();
        storage.plugin = plugin.to_owned();
        storage.shared = section.is_on("shared") || SHARED_PLUGINS.contains(&plugin);
        let is_here = |nodes: &str| nodes.split([',', ';', ' ']).any(|name| name == node);
        storage.enabled = !section.is_on("disable") && section.values("nodes").all(is_here);
        storage.content = section
            .list("content")
            .map(|it| it.map(str::to_owned).collect());
        let value = |key| section.values(key).last();
        // A volume group on iSCSI names a LUN of another storage as its base.
        let base = value("base").and_then(|it| {
            let name = it.split(':').next();
            (sections.iter()).find(|it| it.kind_and_name().map(|(_, name)| name) == name)
        });
        let of_base = |key| base.unwrap_or(section).values(key).last();
        let server = of_base("server").or(of_base("portal"));
        storage.server = server
            .filter(|_| storage.shared && value("server2").is_none())
            // A user's name and password may come first.
            .and_then(|it| it.rsplit('@').next())
            .map(str::to_owned);
        storage.path = value("path").filter(|_| storage.shared).map(str::to_owned);
        storage.pool = match plugin {
            "zfspool" => value("pool")
                .and_then(|it| it.split('/').next())
                .map(|it| format!("zfs:{it}")),
            "lvm" => value("vgname").map(|it| format!("lvm:{it}")),
            "lvmthin" => value("vgname")
                .zip(value("thinpool"))
                .map(|(group, pool)| format!("lvm:{group}/{pool}")),
            _ => None,
        };
        Some(storage)
    };
    let mut all: Vec<_> = sections.iter().filter_map(storage).collect();
    // Proxmox always has `local`, whether or not the file lists it.
    if !all.iter().any(|storage| storage.name == "local") {
        all.extend(Section::all_of("dir: local").iter().filter_map(storage));
    }
    all.sort_by(|a, b| a.name.cmp(&b.name));
    Some(all)
}

/// One value of `key=value,key=value`.
pub(crate) fn property<'a>(properties: &'a str, key: &str) -> Option<&'a str> {
    properties
        .split(',')
        .find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
}
