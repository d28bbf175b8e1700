//! `virsh domcapabilities`.

use std::sync::Arc;

use hostcap_compute::cpu::{Arch, Cpu, FeatureSet, HostModel, HypervisorCaps};
use hostcap_compute::host::{Host, Note, NoteKind, Sev, Source};

use super::definition::{Definition, Expander, Side};
use super::xml::{self, Value as _};

pub(super) fn host_of(root: &xml::DomainCapabilities, expander: &Expander) -> Result<Host, String> {
    let modes = || root.cpu.mode.iter();
    let mode = modes().find(|mode| mode.name.text() == Some("host-model"));
    let definition = mode.map(Definition::of).transpose()?.unwrap_or_default();
    let arch = expander.arch_of(root.arch.text(), &definition)?;
    let expansion = expander.expand(&definition, &arch, Side::Guest);
    let is_ibm = arch == Arch::S390x;
    let mut guest = HypervisorCaps {
        vendor: definition.vendor.or_else(|| is_ibm.then(|| "IBM".into())),
        features: expansion.features,
        unknown: expansion.unknown,
        host_model: definition.model.map(|name| HostModel {
            name,
            require: definition.require,
            disable: definition.disable,
        }),
        physical_address_bits: mode
            .and_then(|mode| mode.maxphysaddr.as_ref()?.limit.parsed())
            // Without an answer from QEMU, libvirt writes 64; x86 addresses have at most 52 bits.
            .filter(|&bits| arch != Arch::X86_64 || bits <= 52),
        ..HypervisorCaps::default()
    };
    modes().for_each(|mode| add_models(mode, &mut guest));

    let mut host = Host {
        arch,
        sources: [Source::LibvirtDomainCapabilities].into(),
        sev: sev_of(&root.features),
        tdx: root.features.tdx.supported.is_yes().into(),
        secure_execution: root.features.secure_execution.supported.is_yes().into(),
        libvirt: Some(Arc::new(super::facilities::of_domain_capabilities(root))),
        notes: expansion.note.into_iter().collect(),
        ..Host::default()
    };
    // libvirt always names the domain, but KubeVirt takes shortened files, and so do we.
    let domain = root.domain.text();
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

fn add_models(mode: &xml::Cpu, guest: &mut HypervisorCaps) {
    for model in &mode.model {
        let Some(name) = model.name.parsed() else {
            continue;
        };
        match model.usable.text() {
            None => {}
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
    for blockers in &mode.blockers {
        let model = blockers.model.text().unwrap_or_default();
        if let Some(blocking) = guest.unusable_models.get_mut(model) {
            blocking.extend(blockers.feature.iter().filter_map(|it| it.name.text()));
        }
    }
}

/// The kinds of SEV by KubeVirt's rules, under which each kind needs the one before.
fn sev_of(features: &xml::Features) -> Sev {
    let xml::Features {
        sev,
        launch_security,
        ..
    } = features;
    let es = sev.supported.is_yes() && sev.max_es_guests.parsed() > Some(0_u32);
    let mut kinds = launch_security.enums.iter().flat_map(|kinds| &kinds.value);
    let snp = launch_security.supported.is_yes() && kinds.any(|kind| kind.trim() == "sev-snp");
    Sev {
        sev: sev.supported.is_yes().into(),
        es: es.into(),
        snp: (es && snp).into(),
        max_guests: sev.max_guests.parsed(),
        max_es_guests: sev.max_es_guests.parsed(),
        cbit_position: sev.cbit_position.parsed(),
        reduced_address_bits: sev.reduced_address_bits.parsed(),
        ..Sev::default()
    }
}
