//! `virsh capabilities`, and the `<cpu>` element of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use hostcap_compute::host::{Cpu, Devices, Host, Hugepages, MachineType, NumaNode, Source, Tsc};

use super::definition::{Definition, Expander, Side};
use super::element::Element;
use crate::capture::cpuinfo::topology_of_places;

pub(super) fn host_of(root: &Element, expander: &Expander) -> Result<Host, String> {
    let cpu = root
        .find("host/cpu")
        .ok_or("<capabilities> has no <host><cpu>")?;
    let mut host = host_of_cpu(cpu, Source::LibvirtCapabilities, expander)?;
    let cells = root.find("host/topology/cells");
    let cells: Vec<_> = cells.iter().flat_map(|c| c.children("cell")).collect();
    host.numa = cells.iter().filter_map(|cell| numa_node(cell)).collect();
    host.numa.sort_by_key(|node| node.id);

    let cpus = || cells.iter().flat_map(|cell| cpus_of(cell));
    let places: Option<Vec<_>> = cpus().map(place_of).collect();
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

    host.machine_types = machine_types(root);
    host.devices = root.find("host/iommu").map(|iommu| {
        Box::new(Devices {
            iommu: iommu.has("support", "yes").into(),
            ..Devices::default()
        })
    });
    Ok(host)
}

/// A `<cpu>` on its own could have come from anywhere, so it counts as silicon evidence even when
/// it is written as a guest's.
pub(super) fn host_of_cpu(
    element: &Element,
    source: Source,
    expander: &Expander,
) -> Result<Host, String> {
    let definition = Definition::of(element)?;
    let arch = expander.arch_of(element, &definition)?;
    let expansion = expander.expand(&definition, &arch, Side::Host);
    let signature = |name| element.find("signature")?.number(name);
    let counter = element.children("counter").find(|c| c.has("name", "tsc"));
    let cpu = Cpu {
        vendor: definition.vendor,
        brand: definition.model,
        family: signature("family"),
        model: signature("model"),
        stepping: signature("stepping"),
        microcode: element.find("microcode").and_then(|m| m.number("version")),
        features: expansion.features,
        unknown: expansion.unknown,
        physical_address_bits: element.find("maxphysaddr").and_then(|m| m.number("bits")),
        ..Cpu::default()
    };
    Ok(Host {
        arch,
        sources: [source].into(),
        cpu: Arc::new(cpu),
        tsc: counter.and_then(|counter| {
            Some(Tsc {
                frequency_hz: counter.number("frequency")?,
                scalable: counter.has("scaling", "yes"),
            })
        }),
        notes: expansion.note.into_iter().collect(),
        ..Host::default()
    })
}

fn cpus_of<'a>(cell: &'a Element<'a>) -> impl Iterator<Item = &'a Element<'a>> {
    cell.children("cpus").flat_map(|cpus| cpus.children("cpu"))
}

/// The socket, and the core by its threads: core IDs repeat within a socket on some machines.
fn place_of(cpu: &Element) -> Option<(u32, String)> {
    Some((cpu.number("socket_id")?, cpu.attribute("siblings")?.into()))
}

fn numa_node(cell: &Element) -> Option<NumaNode> {
    let pool = |pages: &Element| {
        let size = bytes(pages, pages.number("size")?)?;
        Some((size, pages.text()?.parse().ok()?))
    };
    let pools: BTreeMap<u64, u64> = cell.children("pages").filter_map(pool).collect();
    let mut cpus: Vec<_> = cpus_of(cell).filter_map(|cpu| cpu.number("id")).collect();
    cpus.sort_unstable();
    Some(NumaNode {
        id: cell.number("id")?,
        cpus,
        memory_bytes: (cell.find("memory")).and_then(|m| bytes(m, m.text()?.parse().ok()?)),
        // The smallest size is that of ordinary pages.
        hugepages: pools.into_iter().skip(1).map(hugepages).collect(),
    })
}

/// libvirt writes these amounts in KiB only.
fn bytes(element: &Element, amount: u64) -> Option<u64> {
    let is_kib = element.attribute("unit").is_none_or(|unit| unit == "KiB");
    amount.checked_mul(1024).filter(|_| is_kib)
}

fn hugepages((size_bytes, total): (u64, u64)) -> Hugepages {
    Hugepages {
        size_bytes,
        total: Some(total),
        free: None,
    }
}

/// Those of every guest architecture, as KubeVirt takes them.
fn machine_types(root: &Element) -> Option<Arc<[MachineType]>> {
    let arches = root.children("guest").flat_map(|g| g.children("arch"));
    let mut types: Vec<_> = (arches.flat_map(|arch| arch.children("machine")))
        .filter_map(|machine| {
            Some(MachineType {
                name: machine.text()?.to_owned(),
                canonical: machine.attribute("canonical").map(Into::into),
            })
        })
        .collect();
    types.sort();
    types.dedup_by(|a, b| a.name == b.name);
    (!types.is_empty()).then(|| types.into())
}
