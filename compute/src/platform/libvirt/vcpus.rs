//! A domain's vCPUs: how many they are, and which of the host's CPUs they are bound to.

use super::xml::{Domain, number};
use crate::platform::qemu_arguments::number_span;
use crate::vm::{BoundTo, Demands};

pub(super) fn read(domain: &Domain, demands: &mut Demands) -> Result<(), String> {
    let (topology, tune) = (&domain.cpu.topology, &domain.cputune);
    for count in [&topology.dies, &topology.cores, &topology.threads] {
        demands.guest.has_threaded_sockets |=
            number::<u32>("a count of <topology>", count)? > Some(1);
    }
    if let Some(vcpu) = &domain.vcpu {
        demands.vcpus = number("<vcpu>", &vcpu.count)?;
    }
    check_topology(domain, demands)?;
    check_interrupts(domain, demands);
    let pins = tune
        .vcpupin
        .iter()
        .chain(&tune.emulatorpin)
        .chain(&tune.iothreadpin);
    let sets = pins.map(|pin| ("<cputune>", &pin.cpuset));
    for (setting, set) in sets.chain(
        domain
            .vcpu
            .iter()
            .map(|vcpu| ("the cpuset of <vcpu>", &vcpu.cpuset)),
    ) {
        if let Some(set) = set {
            let span = number_span(set)
                .ok_or_else(|| format!("{set:?} is not a list of CPUs, such as 0-3,8"))?;
            demands.equipment.bind(setting, BoundTo::Cpu, span);
        }
    }
    Ok(())
}

fn check_topology(domain: &Domain, demands: &mut Demands) -> Result<(), String> {
    let topology = &domain.cpu.topology;
    let counts = [
        &topology.sockets,
        &topology.dies,
        &topology.clusters,
        &topology.cores,
        &topology.threads,
    ];
    let mut size: u32 = 1;
    for count in counts {
        size = size.saturating_mul(number("a count of <topology>", count)?.unwrap_or(1));
    }
    if let Some(vcpus) = demands
        .vcpus
        .filter(|vcpus| topology.sockets.is_some() && *vcpus != size)
    {
        demands.refuse(
            format!("libvirt refuses a <topology> of {size} vCPUs where <vcpu> has {vcpus}"),
            format!("set `<vcpu>{size}</vcpu>`, or change <topology>"),
        );
    }
    Ok(())
}

fn check_interrupts(domain: &Domain, demands: &mut Demands) {
    if !demands.needs_extended_interrupts() {
        return;
    }
    let mut drivers = domain.devices.iommu.iter().flat_map(|iommu| &iommu.driver);
    if !domain
        .os
        .r#type
        .machine
        .as_ref()
        .is_some_and(|name| name.contains("q35"))
    {
        demands.refuse(
            "libvirt allows more than 255 vCPUs only on q35",
            "lower <vcpu>, or define the domain anew with `machine='q35'`",
        );
    } else if !drivers.any(|driver| driver.eim.as_deref() == Some("on")) {
        demands.need_automatic_iommu();
    }
}
