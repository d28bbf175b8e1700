//! The picture of hosts: a tile for each, with its VMs, its free memory and whether it can be drained.

use std::collections::HashMap;

use hostcap_compute::Fleet;
use hostcap_compute::analysis::Check;
use hostcap_compute::fleet::{distinct_names, groups};
use hostcap_compute::vm::{Answer, Vm};

use super::state_of;

/// With more hosts, each group starts folded.
const MOST_HOSTS_UNFOLDED: usize = 300;

pub(super) struct Picture<'a> {
    /// Each group of like hosts under its distinct name, the poorest CPU of a vendor first.
    pub(super) groups: Vec<(String, Vec<Tile<'a>>)>,
    pub(super) is_unfolded: bool,
}

pub(super) struct Tile<'a> {
    pub(super) name: &'a str,
    pub(super) drainable: Answer,
    pub(super) has_targets: Answer,
    pub(super) evicts_by_migration: Answer,
    /// The memory for VMs, and what is free of it, in bytes.
    memory: Option<(u64, u64)>,
    /// The state of each VM that runs here, the worst first.
    pub(super) vms: Vec<Answer>,
}

impl<'a> Picture<'a> {
    pub(super) fn of(fleet: &Fleet<'a>, vms: &'a [Vm], check: &Check<'a>) -> Self {
        let tiles = fleet.drainable(vms).into_iter().map(|room| Tile {
            name: room.host,
            drainable: room.drainable,
            has_targets: room.has_targets,
            evicts_by_migration: room.evicts_by_migration,
            memory: room.memory_bytes.zip(room.free_memory_bytes),
            vms: Vec::new(),
        });
        let mut tiles: HashMap<_, _> = tiles.map(|tile| (tile.name, tile)).collect();
        for (checked, _) in check.vms.iter().zip(vms).filter(|(_, vm)| !vm.stopped) {
            if let Some(tile) = checked.host.and_then(|host| tiles.get_mut(host)) {
                tile.vms.push(state_of(checked.outcome));
            }
        }
        (tiles.values_mut()).for_each(|tile| tile.vms.sort_by(|a, b| b.cmp(a)));
        let alike = groups(fleet.hosts());
        let of_groups = alike.iter().map(|group| {
            let own = group.names().filter_map(|name| tiles.remove(name));
            own.collect()
        });
        Self {
            groups: distinct_names(&alike).into_iter().zip(of_groups).collect(),
            is_unfolded: fleet.hosts().len() <= MOST_HOSTS_UNFOLDED,
        }
    }

    /// In the order of the page.
    pub(super) fn tiles(&self) -> impl Iterator<Item = &Tile<'a>> {
        self.groups.iter().flat_map(|(_, tiles)| tiles)
    }
}

/// How many of the hosts can be drained.
pub(super) fn drainable<'t, 'a: 't>(tiles: impl IntoIterator<Item = &'t Tile<'a>>) -> usize {
    let tiles = tiles.into_iter();
    tiles.filter(|tile| tile.drainable == Answer::Yes).count()
}

impl Tile<'_> {
    pub(super) fn used_percent(&self) -> Option<u64> {
        let (total, free) = self.memory?;
        let hundredth = (total / 100).max(1);
        Some((total.saturating_sub(free) / hundredth).min(100))
    }

    pub(super) fn room(&self) -> String {
        match self.memory {
            Some((_, free)) => format!("{} GiB free", free >> 30),
            None => "room unknown".to_owned(),
        }
    }
}
