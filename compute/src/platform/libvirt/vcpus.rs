//! A domain's vCPUs: how many they are, and which of the host's CPUs they are bound to.

use super::xml::{Domain, number};
use crate::cpu::{Arch, Component, Release};
use crate::platform::qemu_arguments::number_span;
use crate::vm::{BoundTo, Demands};

/// The most vCPUs that x86 interrupts reach without an IOMMU in extended interrupt mode.
const MOST_WITHOUT_EIM: u32 = 255;
/// The first libvirt that adds such an IOMMU by itself.
const ADDS_IOMMU_SINCE: Release = Release::new(10, 10);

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
    let is_x86 = matches!(demands.guest.cpu.arch, Arch::X86_64 | Arch::Unknown);
    if !is_x86 || demands.vcpus <= Some(MOST_WITHOUT_EIM) {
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
            format!("libvirt allows more than {MOST_WITHOUT_EIM} vCPUs only on q35"),
            "lower <vcpu>, or define the domain anew with `machine='q35'`",
        );
    } else if !drivers.any(|driver| driver.eim.as_deref() == Some("on")) {
        let setting = "each vCPU over 255 that has no <iommu> with eim='on'";
        demands
            .guest
            .stack
            .need_release(setting, Component::Libvirt, ADDS_IOMMU_SINCE);
    }
}
