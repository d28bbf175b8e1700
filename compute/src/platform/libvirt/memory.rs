//! What a domain takes of its host's memory and hugepages, and on which NUMA nodes.

use super::xml::{Domain, NodeBinding, Page, bytes, number};
use crate::platform::qemu_arguments::{number_ranges, number_span};
use crate::vm::{BoundTo, Demands, Resource};

/// No host has more NUMA nodes than this.
const MOST_NODES: u32 = 1024;

pub(super) fn read(domain: &Domain, demands: &mut Demands) -> Result<(), String> {
    let tune = &domain.numatune;
    for set in tune
        .memory
        .iter()
        .chain(&tune.memnode)
        .filter_map(|binding| binding.nodeset.as_ref())
    {
        // libvirt refuses a set with any node that the host lacks.
        let [_, highest] = number_span(set).ok_or_else(|| not_a_node_set(set))?;
        demands
            .equipment
            .bind("<numatune>", BoundTo::NumaNode, [highest, highest]);
    }
    for (cell, amount) in cells(domain)? {
        let resource = match &domain.memory_backing.hugepages {
            None => Resource::Memory,
            Some(pages) if pages.page.is_empty() => Resource::Hugepages(None),
            Some(pages) => match page_of(&pages.page, cell)? {
                Some(page) => Resource::Hugepages(Some(bytes(
                    "the size of a <page>",
                    &page.size,
                    &page.unit,
                )?)),
                None => Resource::Memory,
            },
        };
        if let (Resource::Hugepages(Some(page_bytes)), Some(nodes)) =
            (&resource, strict_nodes(domain, cell))
        {
            let page_bytes = *page_bytes;
            demands
                .requests
                .add(Resource::NumaHugepages { nodes, page_bytes }, amount);
        }
        // A domain that states no size still needs hugepages of its kind.
        let least = u64::from(resource != Resource::Memory);
        demands.requests.add(resource, amount.max(least));
    }
    Ok(())
}

/// The number and the bytes of each of the guest's NUMA cells. A guest without any has one.
fn cells(domain: &Domain) -> Result<Vec<(u32, u64)>, String> {
    let memory = domain.memory.as_ref();
    let total = memory
        .map(|memory| bytes("<memory>", &memory.amount, &memory.unit))
        .transpose()?;
    let mut cells = Vec::new();
    for (at, cell) in (0..).zip(&domain.cpu.numa.cell) {
        let id = number("the id of a <cell>", &cell.id)?.unwrap_or(at);
        cells.push((
            id,
            bytes("the memory of a <cell>", &cell.memory, &cell.unit)?,
        ));
    }
    // Memory modules make the total larger than the cells' sum.
    let in_cells = cells
        .iter()
        .fold(0, |sum: u64, (_, amount)| sum.saturating_add(*amount));
    let rest = total.unwrap_or(0).saturating_sub(in_cells);
    match cells.first_mut() {
        Some((_, first)) => *first += rest,
        None => cells.push((0, rest)),
    }
    Ok(cells)
}

/// A `<page>` that names the cell wins over one that names none.
fn page_of(pages: &[Page], cell: u32) -> Result<Option<&Page>, String> {
    for page in pages {
        if let Some(set) = &page.nodeset {
            let ranges = number_ranges(set).ok_or_else(|| not_a_node_set(set))?;
            if holds(set, &ranges, cell) {
                return Ok(Some(page));
            }
        }
    }
    Ok(pages.iter().find(|page| page.nodeset.is_none()))
}

/// The host's NUMA nodes that a cell's memory must come from, if it is held to some.
fn strict_nodes(domain: &Domain, cell: u32) -> Option<Vec<u32>> {
    let tune = &domain.numatune;
    let is_of_cell =
        |binding: &&NodeBinding| binding.cell.as_ref().and_then(|id| id.parse().ok()) == Some(cell);
    let binding = tune
        .memnode
        .iter()
        .find(is_of_cell)
        .or(tune.memory.as_ref())?;
    let is_strict = matches!(
        binding.mode.as_deref(),
        None | Some("strict" | "restrictive")
    );
    let set = binding.nodeset.as_ref().filter(|_| is_strict)?;
    let ranges = number_ranges(set)?;
    Some(
        (0..MOST_NODES)
            .filter(|node| holds(set, &ranges, *node))
            .collect(),
    )
}

/// Whether a number is in the `ranges` of a `set`, and not among those that `^` leaves out.
fn holds(set: &str, ranges: &[[u32; 2]], number: u32) -> bool {
    let mut left_out = set
        .split(',')
        .filter_map(|part| part.trim().strip_prefix('^')?.parse::<u32>().ok());
    ranges
        .iter()
        .any(|[first, last]| (*first..=*last).contains(&number))
        && !left_out.any(|out| out == number)
}

fn not_a_node_set(set: &str) -> String {
    format!("{set:?} is not a list of NUMA nodes, such as 0-1,3")
}
