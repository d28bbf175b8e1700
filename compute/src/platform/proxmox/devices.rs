//! The devices and volumes of a Proxmox VM.

use super::config::{is_on, property};
use super::settings::stem;
use crate::host::MappingKind;
use crate::platform::qemu_arguments::pci_address;
use crate::vm::{Demands, Device, Finding, Topic, Unshown, Verdict, Volume};

/// The settings whose value is a volume.
const DRIVES: [&str; 9] = [
    "cdrom", "efidisk", "ide", "sata", "scsi", "tpmstate", "unused", "virtio", "vmstate",
];

/// The storages that Proxmox's installer creates on each node's own disk.
const INSTALLERS_STORAGES: [&str; 4] = ["local", "local-btrfs", "local-lvm", "local-zfs"];

/// Reads a setting if it is a device or a volume, and returns whether it is one.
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
                None => pin("a host device", key, demands),
            }
        }
        ("usb" | "serial", _)
            if of("host")
                .is_some_and(|host| host == "socket" || host.eq_ignore_ascii_case("spice")) => {}
        ("usb" | "serial" | "parallel", mapping) => {
            let unseen = || Device::Unseen(format!("the device of {key}"));
            demands.add_device(mapping.map_or_else(unseen, |name| mapped(MappingKind::Usb, name)));
            pin("a host device", key, demands);
        }
        ("virtiofs", _) => {
            let directory = property(value, "dirid", "dirid").unwrap_or_default();
            demands.add_device(mapped(MappingKind::Directory, directory));
            pin("a local resource", key, demands);
        }
        ("net", _) => {
            if let Some(bridge) = of("bridge") {
                let look = "compare `ip link show NAME` on the nodes";
                demands
                    .unshown
                    .add_network("other nodes have its bridges", bridge, look);
            }
        }
        ("hookscript", _) => {
            if let Some((storage, _)) = value.split_once(':') {
                let look = "compare `pvesm list STORAGE --content snippets` on the nodes";
                let unshown = add_volume(storage, Verdict::default(), demands);
                unshown.add_storage("other nodes have its hook script", value, look);
            }
        }
        ("ivshmem", _) => pin("a local resource", key, demands),
        (stem, _) if DRIVES.contains(&stem) => read_drive(key, value, demands),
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

/// Reads a setting of a snapshot. A running VM cannot take a snapshot's local disks along.
pub(super) fn read_snapshot_volume(key: &str, value: &str, demands: &mut Demands) {
    let Some((storage, _)) = volume_of(value)
        .split_once(':')
        .filter(|_| is_attached_disk(key, value))
    else {
        return;
    };
    let mut if_local = Verdict::default();
    if_local.add_unknown(Finding::new(
        Topic::Storage,
        format!("it has a snapshot on local storage {storage}, so it migrates live only to a node that it is replicated to"),
        "delete the snapshots, replicate the VM to the target, or move the VM while it is stopped",
    ));
    add_volume(storage, if_local, demands);
}

/// Whether a setting is a disk that a migration copies if it lies on local storage.
pub(super) fn is_attached_disk(key: &str, value: &str) -> bool {
    ["efidisk", "ide", "sata", "scsi", "virtio"].contains(&stem(key))
        && !is_image(key, value)
        && !volume_of(value).starts_with('/')
}

fn read_drive(key: &str, value: &str, demands: &mut Demands) {
    let volume = volume_of(value);
    if volume == "cdrom" || volume.starts_with('/') {
        if property(value, "file", "shared").is_some_and(is_on) {
            let look = "compare `lsblk -so NAME,WWN PATH` on the nodes";
            demands
                .unshown
                .add_storage("other nodes reach its block devices", volume, look);
        } else {
            demands.add_device(Device::Unseen(format!("the drive of {key}")));
            pin("a drive of its node", key, demands);
        }
        return;
    }
    let Some((storage, name)) = volume.split_once(':') else {
        return;
    };
    let mut if_local = Verdict::default();
    let finding = |message: String, remedy: String| Finding::new(Topic::Storage, message, remedy);
    if is_image(key, value) && !name.contains("cloudinit") {
        if_local.block(finding(
            format!("{key} holds a CD image of local storage {storage}"),
            format!("eject it with `qm set VMID --{key} none,media=cdrom`"),
        ));
    } else if name.contains("base-") && name.contains("vm-") {
        if_local.block(finding(
            format!("{key} is a linked clone on local storage {storage}"),
            format!("run `qm disk move VMID {key}` to another storage, which makes it a full copy"),
        ));
    } else if is_attached_disk(key, value) {
        if_local.warn(finding(
            format!("its disks on local storage {storage} are copied in a move"),
            "pass --with-local-disks to `qm migrate`, or move the disks to shared storage"
                .to_owned(),
        ));
    }
    let unshown = add_volume(storage, if_local, demands);
    if is_attached_disk(key, value) {
        let doubt = "the host has room for a copy of its disks on local storages";
        unshown.add_storage(
            doubt,
            storage,
            "compare their sizes with `pvesm status` there",
        );
    }
}

/// Returns the place for what nothing shows of a target, if the storage is local.
fn add_volume<'d>(storage: &str, if_local: Verdict, demands: &'d mut Demands) -> &'d mut Unshown {
    let volumes = &mut demands.equipment.volumes;
    let known = volumes.iter().position(|volume| volume.storage == storage);
    let at = known.unwrap_or_else(|| {
        volumes.push(Volume {
            storage: storage.to_owned(),
            remedy_if_missing: "enable the storage on the node, or name another with `qm migrate --targetstorage`",
            if_local: Verdict::default(),
            unshown_if_local: Unshown::default(),
            seems_local: INSTALLERS_STORAGES.contains(&storage),
        });
        volumes.len() - 1
    });
    volumes[at].if_local.merge(&if_local);
    &mut volumes[at].unshown_if_local
}

fn volume_of(value: &str) -> &str {
    let file = property(value, "file", "file");
    file.or(property(value, "file", "volume"))
        .unwrap_or_default()
}

fn is_image(key: &str, value: &str) -> bool {
    key == "cdrom" || property(value, "file", "media") == Some("cdrom")
}

fn pin(what: &str, key: &str, demands: &mut Demands) {
    let remedy = format!("remove `{key}:`, or shut the VM down for the maintenance");
    demands.block_migration(Topic::Devices, format!("it has {what}, {key}"), remedy);
}
