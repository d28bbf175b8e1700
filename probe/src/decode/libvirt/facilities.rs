//! What capabilities and domain capabilities say that a host has for domains, beyond a CPU.

use std::collections::BTreeSet;

use hostcap_compute::host::{Facility, LibvirtHost};

use super::xml::{self, Value as _};

fn names<'n>(texts: impl Iterator<Item = &'n str>) -> BTreeSet<String> {
    texts.map(|it| it.trim().to_owned()).collect()
}

pub(super) fn of_capabilities(root: &xml::Capabilities) -> LibvirtHost {
    let emulators = root
        .guest
        .iter()
        .flat_map(|it| &it.arch)
        .filter_map(|it| it.emulator.text());
    let drivers = root.host.secmodel.iter().filter_map(|it| it.model.text());
    let facilities = [
        (Facility::Emulator, names(emulators)),
        (Facility::SecurityModel, names(drivers)),
    ];
    LibvirtHost {
        identity: root
            .host
            .uuid
            .text()
            .map(|uuid| crc32fast::hash(uuid.as_bytes())),
        // libvirt always lists both, so an empty list was cut out of the file.
        facilities: facilities
            .into_iter()
            .filter(|(_, names)| !names.is_empty())
            .collect(),
        ..LibvirtHost::default()
    }
}

pub(super) fn of_domain_capabilities(root: &xml::DomainCapabilities) -> LibvirtHost {
    let values = |it: &xml::Enum| names(it.value.iter().map(String::as_str));
    let listed = |device: &Option<xml::Support>, name| {
        let device = device.as_ref()?;
        let found = device.enums.iter().find(|it| it.name.text() == Some(name));
        found
            .map(values)
            .or((device.supported.text() == Some("no")).then(BTreeSet::new))
    };
    let devices = &root.devices;
    let facilities = [
        (
            Facility::Emulator,
            root.path.text().map(|it| [it.to_owned()].into()),
        ),
        (Facility::Firmware, root.os.loader.as_ref().map(values)),
        (Facility::Graphics, listed(&devices.graphics, "type")),
        (Facility::Video, listed(&devices.video, "modelType")),
        (Facility::Channel, listed(&devices.channel, "type")),
        (Facility::TpmBackend, listed(&devices.tpm, "backendModel")),
    ];
    LibvirtHost {
        facilities: facilities
            .into_iter()
            .filter_map(|(kind, names)| Some((kind, names?)))
            .collect(),
        ..LibvirtHost::default()
    }
}
