//! `virsh domcapabilities`.

use std::sync::Arc;

use hostcap_compute::feature::FeatureSet;
use hostcap_compute::host::{Arch, Cpu, Guest, Host, HostModel, Note, NoteKind, Sev, Source};

use super::definition::{Definition, Expander, Side};
use super::element::Element;

pub(super) fn host_of(root: &Element, expander: &Expander) -> Result<Host, String> {
    let modes = || root.children("cpu").flat_map(|cpu| cpu.children("mode"));
    let mode = modes().find(|mode| mode.has("name", "host-model"));
    let definition = mode.map(Definition::of).transpose()?.unwrap_or_default();
    let arch = expander.arch_of(root, &definition)?;
    let expansion = expander.expand(&definition, &arch, Side::Guest);
    let is_ibm = arch == Arch::S390x;
    let mut guest = Guest {
        vendor: definition.vendor.or_else(|| is_ibm.then(|| "IBM".into())),
        features: expansion.features,
        unknown: expansion.unknown,
        host_model: definition.model.map(|name| HostModel {
            name,
            require: definition.require,
            disable: definition.disable,
        }),
        physical_address_bits: (mode.and_then(|mode| mode.find("maxphysaddr")?.number("limit")))
            // Without an answer from QEMU, libvirt writes 64; x86 addresses have at most 52 bits.
            .filter(|&bits| arch != Arch::X86_64 || bits <= 52),
        ..Guest::default()
    };
    modes().for_each(|mode| add_models(mode, &mut guest));

    let mut host = Host {
        arch,
        sources: [Source::LibvirtDomainCapabilities].into(),
        sev: sev_of(root),
        tdx: is_supported(root, "features/tdx").into(),
        secure_execution: is_supported(root, "features/s390-pv").into(),
        notes: expansion.note.into_iter().collect(),
        ..Host::default()
    };
    // libvirt always names the domain, but KubeVirt takes shortened files, and so do we.
    let domain = root.text_at("domain");
    if domain == Some("kvm") {
        host.kvm.device = true.into();
    }
    if let Some(domain) = domain.filter(|domain| *domain != "kvm") {
        host.emulated = Some(Arc::new(guest));
        host.notes.push(Note {
            kind: NoteKind::Missing,
            message: format!("the domain capabilities describe {domain}, not KVM"),
            fix: Some("enable KVM, then run `virsh domcapabilities --virttype kvm`".into()),
        });
    } else {
        host.cpu = Arc::new(Cpu {
            vendor: guest.vendor.clone(),
            ..Cpu::default()
        });
        host.guest = Some(Arc::new(guest));
    }
    Ok(host)
}

fn add_models(mode: &Element, guest: &mut Guest) {
    for model in mode.children("model") {
        let Some(name) = model.text().map(str::to_owned) else {
            continue;
        };
        match model.attribute("usable").as_deref() {
            None | Some("") => {}
            Some("yes") => {
                guest.models.insert(name);
            }
            Some("no") => {
                guest.unusable_models.insert(name, FeatureSet::new());
            }
            Some(_) => {
                guest.undecided_models.insert(name);
            }
        }
    }
    for blockers in mode.children("blockers") {
        let model = blockers.attribute("model").unwrap_or_default();
        if let Some(blocking) = guest.unusable_models.get_mut(&*model) {
            blocking.extend(
                blockers
                    .children("feature")
                    .filter_map(|f| f.attribute("name")),
            );
        }
    }
}

fn is_supported(root: &Element, path: &str) -> bool {
    (root.find(path)).is_some_and(|feature| feature.has("supported", "yes"))
}

/// By KubeVirt's rules, under which each kind needs the one before.
fn sev_of(root: &Element) -> Sev {
    let max_es_guests = root.number_at("features/sev/maxESGuests");
    let sev = is_supported(root, "features/sev");
    let es = sev && max_es_guests.is_some_and(|guests: u32| guests > 0);
    let kinds = root.find("features/launchSecurity").into_iter();
    let kinds = kinds.filter(|kinds| kinds.has("supported", "yes"));
    let mut kinds =
        (kinds.flat_map(|kinds| kinds.children("enum"))).flat_map(|e| e.children("value"));
    Sev {
        sev: sev.into(),
        es: es.into(),
        snp: (es && kinds.any(|kind| kind.text() == Some("sev-snp"))).into(),
        max_guests: root.number_at("features/sev/maxGuests"),
        max_es_guests,
        cbit_position: root.number_at("features/sev/cbitpos"),
        reduced_address_bits: root.number_at("features/sev/reducedPhysBits"),
        ..Sev::default()
    }
}
