//! What differs for a domain that Nova moves: it picks the target's CPUs and devices itself.

use super::xml::{self, Domain};
use crate::baseline::GENERIC_MODEL;
use crate::fleet::Assumed;
use crate::text::xml::{Cpu, Value as _};
use crate::vm::{
    Demands, Device, Finding, NovaCpuCheck, NovaModel, NovaRules, Resource, Resources, Topic,
};

pub(super) fn leave_to_nova(domain: &Domain, demands: &mut Demands) {
    let has_named_model = demands.guest.host_cpu.is_none() && is_named_by_nova(&domain.cpu);
    demands.guest.stack.nova = Some(NovaRules {
        model: has_named_model.then(|| NovaModel::of(&demands.guest)),
        cpu_check: NovaCpuCheck::Unread,
        may_skip_versions: false,
        is_instance: true,
    });
    demands.migration_remarks.warn(Finding::new(
        Topic::Definition,
        "Nova manages it, so it overwrites any edit of the XML and must make the move itself",
        "change the CPU in nova.conf, and move it with `openstack server migrate --live-migration`",
    ));
    release_pins(demands);
    read_devices(&domain.devices, demands);
}

/// Whether Nova finds a like device on the target, in place of the one that the XML names.
pub(super) fn is_chosen_by_nova(host_device: &xml::Device) -> bool {
    matches!(host_device.kind.as_deref(), Some("pci" | "mdev"))
}

/// libvirt writes a model where Nova gave none: with a vendor for `host-model`, and the generic one
/// for `cpu_mode = none`. Nova never writes a vendor, and its own models get `check='partial'`.
fn is_named_by_nova(cpu: &Cpu) -> bool {
    let model = cpu.model.first().and_then(|model| model.name.text());
    cpu.vendor.is_none()
        && model.is_some_and(|it| it != GENERIC_MODEL || cpu.check.as_deref() == Some("partial"))
}

fn release_pins(demands: &mut Demands) {
    if !std::mem::take(&mut demands.equipment.bindings).is_empty() {
        demands.unshown.push(Assumed::Cluster, Finding::new(
            Topic::Capacity,
            "nothing shows that other hosts have free CPUs and NUMA nodes to which Nova can pin it",
            "see `openstack resource provider usage show` for them; or vouch for it with --assume cluster",
        ));
    }
    let mut requests = Resources::default();
    let unbound = demands
        .requests
        .iter()
        .filter(|(it, _)| !matches!(it, Resource::NumaHugepages { .. }));
    unbound.for_each(|(resource, amount)| requests.add(resource.clone(), amount));
    demands.requests = requests;
}

/// Nova decides by the flavor and the ports, which the XML does not show.
fn read_devices(devices: &xml::Devices, demands: &mut Demands) {
    let any = |devices: &[xml::Device], kind| {
        let mut kinds = devices.iter().map(|device| device.kind.as_deref());
        kinds.any(|it| it == Some(kind))
    };
    if any(&devices.interface, "hostdev") || any(&devices.interface, "vdpa") {
        demands.migration_remarks.warn(Finding::new(
            Topic::Network,
            "Nova unplugs its SR-IOV and vDPA ports for the move, so they are down meanwhile",
            "bond each with an ordinary port in the guest",
        ));
    }
    if devices.hostdev.iter().any(is_chosen_by_nova) {
        let device = "a free device like the one that Nova passes through";
        demands.add_device(Device::Unseen(device.to_owned()));
    }
    let mut backends = devices.tpm.iter().flat_map(|tpm| &tpm.backend);
    let doubts = [
        (
            any(&devices.hostdev, "pci"),
            "it has a PCI device, with which Nova moves it only if that is a port or its alias is live_migratable",
            "see its ports and its flavor's pci_passthrough:alias, or stop it for the maintenance",
        ),
        (
            any(&devices.hostdev, "mdev"),
            "it has a mediated device, with which Nova moves it only if both hosts and the driver can",
            "try `openstack server migrate --live-migration` once, or stop it for the maintenance",
        ),
        (
            !devices.filesystem.is_empty(),
            "it has a <filesystem>, and Nova moves no instance that has a share",
            "detach the share through Nova, or stop it for the maintenance",
        ),
    ];
    for (_, why, remedy) in doubts.into_iter().filter(|(has_it, ..)| *has_it) {
        let finding = Finding::new(Topic::Devices, why, remedy);
        demands.migration_remarks.add_unknown(finding);
    }
    // No assumption lifts this, since Nova refuses unless the flavor says otherwise.
    if backends.any(|backend| backend.kind.as_deref() == Some("emulator")) {
        demands.migration_remarks.add_unknown(Finding::new(
            Topic::Devices,
            "it has an emulated TPM, with which Nova moves it only if its flavor has hw:tpm_secret_security=host",
            "see `openstack flavor show`, or stop it for the maintenance",
        ));
    }
}
