//! The devices, NICs and snippets of a Proxmox VM.

use super::config::{properties, property};
use super::settings::stem;
use crate::host::MappingKind;
use crate::platform::qemu_arguments::pci_address;
use crate::vm::{
    Attachment, Demands, Device, Finding, IfHostFails, IfLocal, Mtu, Nic, Occasion, Prevents,
    Topic, Volume,
};

/// Reads a setting if it is a device or a snippet, and returns whether it is one.
pub(super) fn read(key: &str, value: &str, demands: &mut Demands) -> bool {
    let of = |name| property(value, "host", name);
    let mapped = |kind, name: &str| Device::Mapped {
        kind,
        name: name.to_owned(),
    };
    match (stem(key), of("mapping")) {
        ("hostpci", mapping) => {
            let addresses = of("host").into_iter().flat_map(|list| list.split(';'));
            let address = |address| Device::Pci {
                address: pci_address(address),
                managed: true,
            };
            match of("mdev") {
                Some(kind) => demands.add_device(Device::Mediated(Some(kind.to_owned()))),
                None => addresses
                    .map(address)
                    .for_each(|device| demands.add_device(device)),
            }
            match mapping {
                // The mapping says whether the device migrates, and only the nodes show that.
                Some(name) => demands.add_device(mapped(MappingKind::Pci, name)),
                None => pin("a host device", key, Prevents::ColdMove, demands),
            }
        }
        ("usb" | "serial", _)
            if of("host")
                .is_some_and(|host| host == "socket" || host.eq_ignore_ascii_case("spice")) => {}
        ("usb" | "serial" | "parallel", mapping) => {
            let unseen = || Device::Unseen(format!("the device of {key}"));
            demands.add_device(mapping.map_or_else(unseen, |name| mapped(MappingKind::Usb, name)));
            let prevents = mapping.map_or(Prevents::ColdMove, |_| Prevents::LiveMove);
            pin("a host device", key, prevents, demands);
        }
        ("virtiofs", _) => {
            let directory = property(value, "dirid", "dirid").unwrap_or_default();
            demands.add_device(mapped(MappingKind::Directory, directory));
            pin("a local resource", key, Prevents::LiveMove, demands);
        }
        ("hookscript", _) => add_snippet(value, true, demands),
        ("cicustom", _) => {
            properties(value, "").for_each(|(_, it)| add_snippet(it, false, demands))
        }
        ("ivshmem", _) => pin("a local resource", key, Prevents::ColdMove, demands),
        _ => return false,
    }
    true
}

/// Reads `vga:`.
pub(super) fn read_display(value: &str, demands: &mut Demands) {
    if property(value, "type", "type") == Some("virtio-gl") {
        demands.add_device(Device::Unseen("a GPU for VirGL".to_owned()));
        demands.block_migration(
            Topic::Devices,
            "it has a VirGL display",
            "choose another type in `vga:`",
        );
    }
}

/// The NIC of a `net0:` line, if it has a bridge. Proxmox holds only some models to their MTU.
pub(super) fn nic_of(value: &str, has_mtu: bool) -> Option<Nic> {
    let of = |name| property(value, "model", name);
    // An MTU of 1 stands for that of the bridge.
    let mtu = of("mtu")
        .and_then(|it| it.parse().ok())
        .filter(|it| has_mtu && *it > 1);
    Some(Nic {
        link: of("bridge")?.to_owned(),
        mtu: mtu.map_or(Mtu::OfSource, Mtu::Enforced),
        vlan: of("tag").and_then(|it| it.parse().ok()),
        is_trunk: of("trunks").is_some(),
        ..Nic::default()
    })
}

/// A MAC address follows `macaddr=`, a container's `hwaddr=`, or the name of any model.
pub(super) fn mac_of(nic: &str) -> Option<String> {
    let is_mac = |value: &&str| value.split(':').map(str::len).eq([2; 6]);
    let mut values = properties(nic, "model").map(|(_, value)| value);
    values.find(is_mac).map(str::to_ascii_lowercase)
}

/// A hook script is run for an incoming guest too. Cloud-init's files are read only at a cold start.
pub(super) fn add_snippet(volume: &str, is_run: bool, demands: &mut Demands) {
    if let Some((storage, name)) = volume.split_once(':') {
        let name = name.trim_start_matches("snippets/").to_owned();
        demands.attachments.add(Attachment::Volume(Volume {
            storage: storage.to_owned(),
            content: None,
            needed_for: if is_run {
                Occasion::Both
            } else {
                Occasion::Start
            },
            if_local: IfLocal::Snippet { name, is_run },
            // Each node's own file is looked for.
            if_host_fails: IfHostFails::Replaced,
        }));
    }
}

/// Proxmox moves a stopped VM only with the devices that have a mapping.
fn pin(what: &str, key: &str, prevents: Prevents, demands: &mut Demands) {
    let why = format!("it has {what} ({key}), which ties it to its node");
    let remedy = format!("remove `{key}:`, or shut the VM down for the maintenance");
    demands.prevent(prevents, Finding::new(Topic::Devices, why, remedy));
}
