//! Hosts as they were found, and how those of one name become one.

use std::path::Path;

use hostcap_compute::host::{FailedRead, Host};

use super::Records;
use crate::decode::merge;
use crate::input::{Error, place_of};

/// Hosts before those of one name merge.
#[derive(Default)]
pub(super) struct Found {
    pub(super) hosts: Vec<Host>,
    /// Each input, with the number of `hosts` that it and those before it gave.
    places: Vec<(usize, String)>,
    pub(super) invalid: Vec<Error>,
    pub(super) failed_reads: Vec<FailedRead>,
    /// For a single report or Node, the name that it gives itself.
    pub(super) own_name: Option<String>,
    /// The files that show nothing of what they are. Their folder decides whether they are hosts.
    pub(super) strangers: Vec<Error>,
    /// Whether a VM, a class or another object was found.
    pub(super) has_others: bool,
}

impl Found {
    pub(super) fn of(path: &Path, hosts: Vec<Host>) -> Self {
        Self {
            places: vec![(hosts.len(), place_of(path))],
            hosts,
            ..Self::default()
        }
    }

    /// Whether a host was found, be it readable or not.
    pub(super) fn is_of_hosts(&self) -> bool {
        !(self.hosts.is_empty() && self.invalid.is_empty() && self.failed_reads.is_empty())
    }

    /// Merges the hosts of each name. Where they conflict, the host is invalid.
    pub(super) fn merged(self) -> Records {
        let (mut hosts, places, mut invalid) = (self.hosts, self.places, self.invalid);
        let place = |at: usize| &places[places.partition_point(|(end, _)| *end <= at)].1;
        let mut order: Vec<_> = (0..hosts.len()).collect();
        order.sort_by_key(|&at| &hosts[at].name);
        let repeats: Vec<_> = order
            .chunk_by(|&a, &b| hosts[a].name == hosts[b].name)
            .filter(|group| group.len() > 1)
            .collect();
        let mut gone = vec![false; hosts.len()];
        for group in repeats {
            let name = hosts[group[0]].name.clone();
            let parts = group.iter().map(|&at| {
                gone[at] = true;
                (place(at).clone(), std::mem::take(&mut hosts[at]))
            });
            match merge::all(&name, parts.collect()) {
                Ok(host) => (hosts[group[0]], gone[group[0]]) = (host, false),
                Err(error) => invalid.push(error),
            }
        }
        let mut gone = gone.into_iter();
        hosts.retain(|_| gone.next() == Some(false));
        // Hosts are large, and this sort moves each only once.
        hosts.sort_by_cached_key(|host| host.name.clone());
        let mut failed_reads = self.failed_reads;
        failed_reads.retain(|failed| {
            let at = hosts.binary_search_by_key(&&failed.host, |host| &host.name);
            !failed.is_mended_by(at.ok().and_then(|at| hosts[at].read_at))
        });
        Records {
            hosts,
            invalid,
            failed_reads,
        }
    }
}

impl From<Error> for Found {
    fn from(error: Error) -> Self {
        Self {
            invalid: vec![error],
            ..Self::default()
        }
    }
}

impl FromIterator<Self> for Found {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let mut parts = parts.into_iter();
        let mut all = parts.next().unwrap_or_default();
        for part in parts {
            let before = all.hosts.len();
            let places = part.places.into_iter();
            all.places
                .extend(places.map(|(end, place)| (before + end, place)));
            all.hosts.extend(part.hosts);
            all.invalid.extend(part.invalid);
            all.failed_reads.extend(part.failed_reads);
            all.strangers.extend(part.strangers);
            all.has_others |= part.has_others;
        }
        all
    }
}
