//! The devices of a domain that need something of its host, or that keep it from migrating.

use super::nova_instance::is_chosen_by_nova;
use super::xml::{self, Devices, Part, PciAddress, number};
use crate::platform::qemu_devices::is_on_any_host;
use crate::vm::{Attachment, Demands, Device, Finding, Topic};

pub(super) fn read(
    devices: &Devices,
    is_of_nova: bool,
    demands: &mut Demands,
) -> Result<(), String> {
    let of_kind = |device: &&xml::Device, kind| device.kind.as_deref() == Some(kind);
    let interfaces = devices
        .interface
        .iter()
        .filter(|device| of_kind(device, "hostdev"));
    // Nova unplugs an SR-IOV port for the move, and gives a console the target's address.
    for device in devices
        .hostdev
        .iter()
        .filter(|device| !(is_of_nova && is_chosen_by_nova(device)))
        .chain(interfaces.filter(|_| !is_of_nova))
    {
        read_host_device(device, demands)?;
    }
    if !is_of_nova {
        devices
            .graphics
            .iter()
            .for_each(|console| read_listeners(console, demands));
    }
    if devices
        .interface
        .iter()
        .any(|device| !is_of_nova && of_kind(&device, "vdpa"))
    {
        need_unseen("the vDPA device of an <interface>", demands);
        doubt_migration(
            "a vDPA <interface>, which migrates only if its driver can",
            demands,
        );
    }
    devices
        .disk
        .iter()
        .for_each(|disk| read_disk(disk, demands));
    for share in devices.filesystem.iter().filter(|_| !is_of_nova) {
        if has(&share.driver, |driver| &driver.kind, "virtiofs") {
            doubt_migration(
                "a virtiofs <filesystem>, which migrates only with a virtiofsd that supports it",
                demands,
            );
        } else {
            doubt_migration(
                "a 9p <filesystem>, which blocks migration while the guest has it mounted",
                demands,
            );
        }
    }
    for shmem in devices
        .shmem
        .iter()
        .filter(|shmem| shmem.role.as_deref() != Some("master"))
    {
        let name = shmem.name.as_deref().unwrap_or_default();
        let why = format!("its shmem device {name} is not the master");
        demands.block_migration(
            Topic::Devices,
            why,
            "set role='master' in <shmem>, or detach the device before the move",
        );
    }
    for module in &devices.memory {
        match module.model_name.as_deref() {
            Some("sgx-epc") => {
                demands.guest.set_feature("sgx", true);
                pin("SGX enclave memory", demands);
            }
            Some(model @ ("nvdimm" | "virtio-pmem")) => {
                need_unseen(&format!("the backing of the {model} module"), demands)
            }
            _ => {}
        }
    }
    read_peripherals(devices, demands);
    Ok(())
}

/// libvirt keeps a console's address in a move, and the target cannot bind one of the source's.
fn read_listeners(console: &xml::Device, demands: &mut Demands) {
    let on_network = console.listen.iter().any(|it| it.network.is_some());
    let mut addresses = (console.listen.iter().map(|it| &it.address))
        .chain([&console.listen_address])
        .flatten();
    if let Some(address) = addresses.find(|it| !on_network && !is_on_any_host(it)) {
        demands
            .attachments
            .add(Attachment::Listener(address.clone()));
    }
}

fn read_host_device(device: &xml::Device, demands: &mut Demands) -> Result<(), String> {
    let kind = device.kind.as_deref().unwrap_or("unnamed");
    let address = device
        .source
        .iter()
        .flat_map(|source| &source.address)
        .next();
    demands.add_device(match (kind, address) {
        ("pci" | "hostdev", Some(address)) => Device::Pci {
            address: written(address)?,
            managed: device.managed.as_deref() == Some("yes"),
        },
        ("mdev", _) => Device::Mediated(None),
        _ => Device::Unseen(format!("the {kind} host device")),
    });
    // libvirt lets a guest with a USB device move, and QEMU unplugs a failover NIC first.
    if kind == "usb" || has(&device.teaming, |teaming| &teaming.kind, "transient") {
        return Ok(());
    }
    if device.driver.iter().any(|driver| {
        driver
            .model
            .as_deref()
            .is_some_and(|model| model.contains("_vfio"))
    }) {
        doubt_migration(
            "a host device with a VFIO variant driver, which may or may not migrate",
            demands,
        );
    } else {
        demands.block_migration(
            Topic::Devices,
            "it has a host device",
            "run `virsh detach-device` before the move",
        );
    }
    Ok(())
}

fn read_disk(disk: &xml::Device, demands: &mut Demands) {
    let name = disk
        .target
        .iter()
        .find_map(|target| target.dev.as_deref())
        .unwrap_or("a disk");
    if !disk.transient.is_empty() {
        let why = format!("its disk {name} is transient");
        demands.block_migration(
            Topic::Devices,
            why,
            "remove <transient/>, or shut the domain down for the maintenance",
        );
    }
    if !disk.mirror.is_empty() {
        let why = format!("a block job is copying or committing its disk {name}");
        let remedy = "finish or abort the job with `virsh blockjob`";
        demands.block_migration(Topic::Storage, why, remedy);
    }
    if has(&disk.target, |target| &target.bus, "nvme") {
        pin(&format!("an emulated NVMe disk, {name}"), demands);
    }
    if let Some(kind @ ("nvme" | "vhostuser" | "vhostvdpa")) = disk.kind.as_deref() {
        need_unseen(&format!("the {kind} source of {name}"), demands);
        doubt_migration(
            &format!("a {kind} disk, {name}, whose source is a part of its host"),
            demands,
        );
    }
}

fn read_peripherals(devices: &Devices, demands: &mut Demands) {
    let any = |devices: &[xml::Device], kind| {
        devices
            .iter()
            .any(|device| device.kind.as_deref() == Some(kind))
    };
    let has_host_tpm = devices
        .tpm
        .iter()
        .any(|tpm| has(&tpm.backend, |backend| &backend.kind, "passthrough"));
    let has_host_card = devices
        .smartcard
        .iter()
        .any(|card| card.mode.as_deref() == Some("host"));
    let has_gl = devices
        .graphics
        .iter()
        .any(|graphics| has(&graphics.gl, |gl| &gl.enable, "yes"));
    let unseen = [
        (
            any(&devices.input, "passthrough") || any(&devices.input, "evdev"),
            "the input device that is passed through",
        ),
        (
            any(&devices.serial, "dev") || any(&devices.parallel, "dev"),
            "the serial or parallel port that is passed through",
        ),
        (has_host_tpm, "the TPM that is passed through"),
        (has_host_card, "the smartcard reader"),
        (
            has_gl || any(&devices.graphics, "egl-headless"),
            "a GPU for OpenGL",
        ),
    ];
    for (_, device) in unseen.into_iter().filter(|(is_asked, _)| *is_asked) {
        need_unseen(device, demands);
    }
    let mut video_models = devices.video.iter().flat_map(|video| &video.model);
    let unmigratable = [
        (
            any(&devices.input, "passthrough"),
            "a passed-through <input>",
        ),
        (has_host_tpm, "a passed-through <tpm>"),
        (
            video_models.any(|model| has(&model.acceleration, |part| &part.accel3d, "yes")),
            "3D acceleration in <video>",
        ),
        (!devices.crypto.is_empty(), "a <crypto> device"),
    ];
    for (_, device) in unmigratable.into_iter().filter(|(is_asked, _)| *is_asked) {
        pin(device, demands);
    }
}

/// Whether an attribute of any of these elements has this value.
fn has(parts: &[Part], attribute: fn(&Part) -> &Option<String>, value: &str) -> bool {
    parts
        .iter()
        .any(|part| attribute(part).as_deref() == Some(value))
}

fn need_unseen(description: &str, demands: &mut Demands) {
    demands.add_device(Device::Unseen(description.to_owned()));
}

fn pin(device: &str, demands: &mut Demands) {
    let remedy = "remove it from the domain, or shut the domain down for the maintenance";
    demands.block_migration(Topic::Devices, format!("it has {device}"), remedy);
}

fn doubt_migration(device: &str, demands: &mut Demands) {
    let remedy = "try `virsh migrate` once, or detach the device before the move";
    let finding = Finding::new(Topic::Devices, format!("it has {device}"), remedy);
    if !demands.migration_remarks.undecided.contains(&finding) {
        demands.migration_remarks.add_unknown(finding);
    }
}

/// As in `0000:3b:00.1`.
fn written(address: &PciAddress) -> Result<String, String> {
    let parts = [
        &address.domain,
        &address.bus,
        &address.slot,
        &address.function,
    ];
    let [domain, bus, slot, function] = parts.map(|part| {
        number::<u32>("a part of a PCI <address>", part).map(Option::unwrap_or_default)
    });
    Ok(format!(
        "{:04x}:{:02x}:{:02x}.{:x}",
        domain?, bus?, slot?, function?
    ))
}
