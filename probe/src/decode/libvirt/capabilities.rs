//! `virsh capabilities`, and the `<cpu>` element of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use hostcap_compute::cpu::{Cpu, MachineType, Tsc};
use hostcap_compute::host::{Devices, Host, Hugepages, NumaNode, Source};

use super::definition::{Definition, Expander, Side};
use super::xml::{self, Value as _};
use crate::decode::cpuinfo::topology_of_places;

pub(super) fn host_of(root: xml::Capabilities, expander: &Expander) -> Result<Host, String> {
    let facilities = super::facilities::of_capabilities(&root);
    let cpu = root.host.cpu.ok_or("<capabilities> has no <host><cpu>")?;
    let mut host = host_of_cpu(
        &cpu,
        Definition::of(&cpu)?,
        Source::LibvirtCapabilities,
        expander,
    )?;
    let cells = &root.host.topology.cells.cell;
    host.numa = cells.iter().filter_map(numa_node).collect();
    host.numa.sort_by_key(|node| node.id);

    let cpus = || cells.iter().flat_map(|cell| &cell.cpus.cpu);
    // A core is known by its threads, since core IDs repeat within a socket on some machines.
    let places: Option<Vec<_>> = cpus()
        .map(|cpu| cpu.socket.parsed::<u32>().zip(cpu.siblings.text()))
        .collect();
    host.topology = topology_of_places(places.unwrap_or_default());
    host.topology.online_cpus = u32::try_from(cpus().count()).ok().filter(|&n| n > 0);

    let memory = host.numa.iter().map(|node| node.memory_bytes);
    host.memory_bytes = memory.reduce(|a, b| a?.checked_add(b?)).flatten();
    let mut pools = BTreeMap::new();
    for pool in host.numa.iter().flat_map(|node| &node.hugepages) {
        let total = pools.entry(pool.size_bytes).or_insert(0_u64);
        *total = total.saturating_add(pool.total.unwrap_or(0));
    }
    host.hugepages = pools.into_iter().map(hugepages).collect();

    host.libvirt = Some(Arc::new(facilities));
    host.machine_types = machine_types(root.guest);
    host.devices = root.host.iommu.map(|iommu| {
        Box::new(Devices {
            iommu: iommu.support.is_yes().into(),
            ..Devices::default()
        })
    });
    Ok(host)
}

/// A `<cpu>` on its own could have come from anywhere, so it counts as silicon evidence even when
/// it is written as a guest's.
pub(super) fn host_of_cpu(
    element: &xml::Cpu,
    definition: Definition,
    source: Source,
    expander: &Expander,
) -> Result<Host, String> {
    let arch = expander.arch_of(element.arch.text(), &definition)?;
    let expansion = expander.expand(&definition, &arch, Side::Host);
    let counter = element
        .counter
        .iter()
        .find(|counter| counter.name.text() == Some("tsc"));
    let cpu = Cpu {
        vendor: definition.vendor,
        brand: definition.model,
        family: element.signature.family.parsed(),
        model: element.signature.model.parsed(),
        stepping: element.signature.stepping.parsed(),
        microcode: element.microcode.version.parsed(),
        features: expansion.features,
        unknown: expansion.unknown,
        physical_address_bits: element.maxphysaddr.as_ref().and_then(|it| it.bits.parsed()),
        ..Cpu::default()
    };
    Ok(Host {
        arch,
        sources: [source].into(),
        cpu: Arc::new(cpu),
        tsc: counter.and_then(|counter| {
            Some(Tsc {
                frequency_hz: counter.frequency.parsed()?,
                scalable: counter.scaling.is_yes(),
            })
        }),
        notes: expansion.note.into_iter().collect(),
        ..Host::default()
    })
}

fn numa_node(cell: &xml::Cell) -> Option<NumaNode> {
    let pool =
        |pages: &xml::Amount| Some((bytes(pages, pages.size.parsed()?)?, pages.count.parsed()?));
    let pools: BTreeMap<u64, u64> = cell.pages.iter().filter_map(pool).collect();
    let mut cpus: Vec<_> = cell
        .cpus
        .cpu
        .iter()
        .filter_map(|cpu| cpu.id.parsed())
        .collect();
    cpus.sort_unstable();
    Some(NumaNode {
        id: cell.id.parsed()?,
        cpus,
        memory_bytes: cell
            .memory
            .count
            .parsed()
            .and_then(|count| bytes(&cell.memory, count)),
        // The smallest size is that of ordinary pages.
        hugepages: pools.into_iter().skip(1).map(hugepages).collect(),
    })
}

/// A number of the element's unit in bytes. libvirt writes these in KiB only.
fn bytes(element: &xml::Amount, number: u64) -> Option<u64> {
    let is_kib = element.unit.text().is_none_or(|unit| unit == "KiB");
    number.checked_mul(1024).filter(|_| is_kib)
}

fn hugepages((size_bytes, total): (u64, u64)) -> Hugepages {
    Hugepages {
        size_bytes,
        total: Some(total),
        free: None,
    }
}

/// The machine types of every guest architecture, as KubeVirt takes them.
fn machine_types(guests: Vec<xml::Guest>) -> Option<Arc<[MachineType]>> {
    let arches = guests.into_iter().flat_map(|guest| guest.arch);
    let mut types: Vec<_> = arches
        .flat_map(|arch| arch.machine)
        .filter_map(|machine| {
            Some(MachineType {
                name: machine.name.text()?.to_owned(),
                canonical: machine.canonical,
            })
        })
        .collect();
    types.sort_unstable();
    types.dedup_by(|a, b| a.name == b.name);
    (!types.is_empty()).then(|| types.into())
}
