//! Reads many hosts so that they show one state of the fleet, although VMs move meanwhile.
//!
//! A VM that moves between the reads of two hosts is on both or on neither. So every host is then
//! asked again which VMs it has, and is read anew if they changed, until a round finds no change.
//! Only then are the paths of all VMs known, so that call also looks for them.

use std::collections::BTreeSet;

use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::host::NoteKind;
use hostcap_compute::platform::paths_in;
use rayon::prelude::*;

use super::{Collected, Destination, Error, Options, Question, Roll, Transcript, ask, host};
use crate::decode::note;

const MOST_ROUNDS: usize = 3;

/// Collects these hosts on the threads of the current rayon pool; `None` stands for this machine.
/// `on_read` is called after each host's first read.
pub fn collect_fleet(
    destinations: &[Option<&Destination>],
    options: &Options,
    catalog: &Catalog,
    on_read: impl Fn() + Sync,
) -> Vec<Result<Collected, Error>> {
    let read = |destination: Option<&Destination>| Collected::read(destination, options, catalog);
    let read_all = |destinations: &[Option<&Destination>]| {
        let hosts = destinations.par_iter().copied().with_max_len(1);
        Vec::from_par_iter(hosts.map(read).inspect(|_| on_read()))
    };
    let mut results = read_all(destinations);
    let others = if options.all_nodes {
        other_nodes(destinations, &results)
    } else {
        Vec::new()
    };
    let others = Vec::from_iter(others.iter().map(Some));
    results.extend(read_all(&others));
    let destinations = [destinations, &others].concat();
    for round in 1..=MOST_ROUNDS {
        let inventories = results
            .par_iter()
            .filter_map(|it| it.as_ref().ok()?.vms.as_ref());
        let of_all =
            BTreeSet::from_par_iter(inventories.flat_map_iter(|it| paths_in(it).for_all_hosts));
        let hosts = destinations.par_iter().copied().with_max_len(1);
        let changed = hosts.zip(&mut results).map(|(destination, result)| {
            let Some(collected) = result.as_mut().ok().filter(|it| it.vms.is_some()) else {
                return false;
            };
            if holds_still(collected, destination, &of_all, options) {
                collected.stamp();
                return false;
            }
            if round < MOST_ROUNDS {
                *result = read(destination);
            } else if let Some(inventory) = &mut collected.vms {
                // The earlier read stays, so a VM that has just left is still on one host.
                let message = "its list of VMs did not hold still while the hosts were read";
                let fix = "collect again once no VM is migrating";
                (inventory.notes).push(note(NoteKind::Failed, message, Some(fix)));
            }
            true
        });
        if changed.filter(|has_changed| *has_changed).count() == 0 {
            break;
        }
    }
    results
}

/// Whether a host has the VMs that it had. If so, it also gets what lies under the VMs' paths.
fn holds_still(
    collected: &mut Collected,
    destination: Option<&Destination>,
    of_all: &BTreeSet<String>,
    options: &Options,
) -> bool {
    let own = collected
        .vms
        .as_ref()
        .map(|it| paths_in(it).for_own_host)
        .unwrap_or_default();
    let is_plain = |path: &&String| {
        path.starts_with('/') && !path.contains(char::is_control) && !path.contains("/../")
    };
    let paths = of_all
        .union(&own)
        .filter(is_plain)
        .map(|path| path.trim_end_matches('/'));
    let lines = String::from_iter(paths.flat_map(|path| [path, "\n"]));
    let Ok((output, mark)) = ask(destination, Question::RollCall(&lines), options) else {
        return false;
    };
    let transcript = Transcript::parse(&output, &mark).ok();
    let transcript = transcript.filter(|it| Roll::of(it) == collected.roll);
    transcript
        .inspect(|it| host::add_paths(it, &mut collected.host))
        .is_some()
}

/// The nodes that the clusters of some hosts have, and that none of those hosts is.
fn other_nodes(
    destinations: &[Option<&Destination>],
    results: &[Result<Collected, Error>],
) -> Vec<Destination> {
    let names = results.iter().map(|it| {
        it.as_ref()
            .map_or_else(|error| &*error.name, |it| it.host.name_in_cluster())
    });
    let mut known = BTreeSet::from_iter(names);
    let mut others = Vec::new();
    for (like, collected) in destinations.iter().zip(results) {
        for (name, address) in collected
            .iter()
            .flat_map(|it| &it.members)
            .filter(|(name, _)| known.insert(name))
        {
            others.extend(Destination::of_member(name, address.as_deref(), *like));
        }
    }
    others
}
