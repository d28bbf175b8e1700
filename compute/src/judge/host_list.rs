//! Hosts as results list them.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use super::HostSet;
use crate::fleet::Fleet;
use crate::text::first_of;
use crate::vm::Verdict;

/// Some of a fleet's hosts, sorted by name. It takes one bit for each host of the fleet.
#[derive(Clone, Default, JsonSchema)]
#[schemars(with = "Vec<String>")]
pub struct HostList<'a> {
    all: Arc<[&'a str]>,
    chosen: HostSet,
}

/// Hosts that share a verdict.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, JsonSchema)]
pub struct Judged<'a> {
    /// Their names, sorted.
    pub hosts: HostList<'a>,
    /// The verdict of each of them.
    #[serde(flatten)]
    pub verdict: Verdict,
}

impl<'a> HostList<'a> {
    /// All hosts of a fleet, numbered as its [`Judge`](super::Judge) numbers them.
    pub(crate) fn of(fleet: &Fleet<'a>) -> Self {
        Self {
            all: fleet.hosts().map(|host| &*host.name).collect(),
            chosen: HostSet::all_of(fleet.hosts().len()),
        }
    }

    /// Those of these hosts that are in a set.
    pub(crate) fn only(&self, hosts: &HostSet) -> Self {
        Self {
            all: self.all.clone(),
            chosen: &self.chosen & hosts,
        }
    }

    /// Names the hosts of each verdict, and puts the best verdict first.
    pub(crate) fn judged(&self, verdicts: Vec<(HostSet, Verdict)>) -> Vec<Judged<'a>> {
        let named = verdicts.into_iter().map(|(hosts, verdict)| Judged {
            hosts: self.only(&hosts),
            verdict,
        });
        let mut judged: Vec<_> = named.collect();
        judged.sort_by_key(|judged| (judged.verdict.answer, judged.hosts.chosen.first()));
        judged
    }

    /// Adds the hosts of another list from the same result.
    pub fn add(&mut self, other: &Self) {
        self.all.clone_from(&other.all);
        self.chosen |= &other.chosen;
    }

    /// The names, sorted.
    pub fn iter(&self) -> impl Iterator<Item = &'a str> {
        self.places().map(|host| self.all[host])
    }

    /// The place of each host among [the fleet's](Fleet::hosts).
    pub fn places(&self) -> impl Iterator<Item = usize> {
        self.chosen.iter().map(usize::from)
    }

    /// The names, sorted.
    pub fn to_vec(&self) -> Vec<&'a str> {
        self.iter().collect()
    }

    /// At most `limit` of the names, as in `a, b and 38 more`.
    pub fn some(&self, limit: usize) -> String {
        first_of(self.iter().take(limit), self.len())
    }

    /// Whether a host is in the list.
    pub fn contains(&self, name: &str) -> bool {
        let found = self.all.binary_search(&name);
        found.is_ok_and(|host| self.chosen.contains(host.into()))
    }

    /// The number of hosts.
    pub fn len(&self) -> usize {
        self.chosen.len()
    }

    /// Whether there is no host.
    pub fn is_empty(&self) -> bool {
        self.chosen.is_empty()
    }
}

impl PartialEq for HostList<'_> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.all, &other.all) && self.chosen == other.chosen
            || self.iter().eq(other.iter())
    }
}

impl Eq for HostList<'_> {}

impl Hash for HostList<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.len().hash(state);
        self.iter().take(8).for_each(|name| name.hash(state));
    }
}

impl fmt::Debug for HostList<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl Serialize for HostList<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}
