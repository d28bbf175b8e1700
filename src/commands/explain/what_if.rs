//! A fleet with hosts added and removed.

use anyhow::{Context, Result};
use hostcap_compute::Fleet;
use hostcap_compute::analysis::{
    ClassChange, DiffOptions, HarmedVm, PoolChange, RoomChange, Uptake,
};
use hostcap_compute::host::Host;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Serialize, JsonSchema)]
pub(super) struct WhatIf<'a> {
    pub(super) added: Vec<&'a str>,
    pub(super) removed: Vec<&'a str>,
    pub(super) pools: Vec<PoolChange>,
    pub(super) classes: Vec<ClassChange>,
    /// The VMs that no host is known to take any more, where VMs are given.
    pub(super) harmed: Vec<HarmedVm<'a>>,
    /// For each added host, where VMs are given.
    pub(super) uptake: Vec<Uptake<'a>>,
    /// Where VMs are given, and some of them run.
    pub(super) room: Option<RoomChange<'a>>,
}

/// The added hosts as they would join what stays of the fleet.
pub(super) fn newcomers(fleet: &Fleet, added: Vec<Host>, removed: &[String]) -> Result<Vec<Host>> {
    let is_other_node = |name: &str| fleet.left_out().iter().any(|host| host.name == name);
    for name in removed.iter().filter(|name| !is_other_node(name)) {
        fleet.host(name).context("--remove")?;
    }
    let mut joined: Vec<Host> = Vec::new();
    for host in added {
        let is_taken = |name: &str| {
            let stays = (fleet.host(name).is_ok() || is_other_node(name))
                && !removed.iter().any(|gone| gone == name);
            stays || joined.iter().any(|other| other.name == name)
        };
        joined.push(fleet.newcomer(host, is_taken));
    }
    Ok(joined)
}

impl<'a> WhatIf<'a> {
    pub(super) fn of(
        [before, after]: [&Fleet<'a>; 2],
        added: &'a [Host],
        removed: &'a [String],
        options: &DiffOptions<'a>,
    ) -> Self {
        let sorted = |mut names: Vec<&'a str>| {
            names.sort_unstable();
            names.dedup();
            names
        };
        let mut diff = before.diff(after, options);
        diff.vms.retain(|vm| vm.broken || vm.unknown);
        Self {
            added: sorted(added.iter().map(|host| host.name.as_str()).collect()),
            removed: sorted(removed.iter().map(String::as_str).collect()),
            pools: diff.pools,
            classes: diff.classes,
            harmed: diff.vms,
            room: (options
                .vms
                .iter()
                .any(|vm| vm.host.is_some() && !vm.stopped))
            .then(|| before.room_change(options.vms, added, removed)),
            uptake: if options.vms.is_empty() {
                Vec::new()
            } else {
                before.uptake(after, options.vms)
            },
        }
    }
}
