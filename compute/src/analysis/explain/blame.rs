//! Which hosts cost a pool which features.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use itertools::Itertools;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;

use crate::baseline::{Options, Pool};
use crate::cpu::catalog::Catalog;
use crate::cpu::{Arch, FeatureSet, Hazard, Level, Vendor, is_mitigation, is_patchable_on};
use crate::fleet::{Group, names_in};
use crate::text::{count, some_of};

/// Groups of like hosts whose removal gains their pool something.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Blame<'a> {
    /// The architecture of the pool.
    pub arch: Arch,
    /// The vendor of the pool.
    pub vendor: Option<Vendor>,
    /// The size of the pool with these hosts in it.
    pub pool_size: usize,
    /// The hosts to remove, sorted.
    pub hosts: Vec<&'a str>,
    /// The CPUs of those hosts.
    pub cpus: Vec<String>,
    /// All that guests gain.
    pub features: FeatureSet,
    /// Those of `features` that none of the hosts is known to lack: their evidence cannot show them.
    pub unproven: FeatureSet,
    /// The level that the pool reaches, where it rises.
    pub level: Option<Level>,
    /// The pool's model, where it changes.
    pub model: Option<String>,
}

/// Hosts that an update would probably give flags that their pool now goes without.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Patch<'a> {
    /// The hosts to update, sorted.
    pub hosts: Vec<&'a str>,
    /// The flags that they lack.
    pub features: FeatureSet,
}

/// For the groups of one pool: each set of them that is all that stands between the pool and a
/// feature or a level. They are ranked by the features gained, times the hosts that remain
/// for each one removed.
pub fn blame<'a>(catalog: &Catalog, groups: &[Group<'a>], options: &Options) -> Vec<Blame<'a>> {
    let mut blame = gains_without(catalog, groups, options, suspects(catalog, groups, options));
    blame.sort_by(|a, b| {
        // The two ratios, multiplied out.
        let rank = |ours: &Blame, theirs: &Blame| {
            let gain = ours.features.len() * (ours.pool_size - ours.hosts.len());
            (Reverse(gain * theirs.hosts.len()), ours.hosts.len())
        };
        (rank(a, b), &a.hosts).cmp(&(rank(b, a), &b.hosts))
    });
    blame
}

/// For the groups of one pool: what retiring the oldest hosts gains, then the next oldest too, and
/// so on. Each rung gains more than mitigation flags, and the newest hosts always stay.
pub fn ladder<'a>(catalog: &Catalog, groups: &[Group<'a>], options: &Options) -> Vec<Blame<'a>> {
    // Mitigation flags follow a host's patches, and say little of its age.
    let instructions =
        |features: &FeatureSet| features.iter().filter(|name| !is_mitigation(name)).count();
    let given = groups.iter().map(|it| it.gives(catalog, options));
    let ages = given
        .map(|it| (Level::of(&it), instructions(&it)))
        .collect_vec();
    let generations: BTreeSet<_> = ages.iter().collect();
    let older_than = |age: &&_| (0..groups.len()).filter(|at| ages[*at] < **age).collect();
    let rungs = generations.iter().skip(1).map(older_than).collect();
    let mut rungs = gains_without(catalog, groups, options, rungs);
    rungs.sort_by_key(|rung| rung.hosts.len());
    let mut gained = 0;
    rungs.retain(|rung| std::mem::replace(&mut gained, instructions(&rung.features)) < gained);
    rungs
}

/// For each set of groups, by their sorted indexes: what the pool gains without it, if anything.
fn gains_without<'a>(
    catalog: &Catalog,
    groups: &[Group<'a>],
    options: &Options,
    sets: BTreeSet<Vec<usize>>,
) -> Vec<Blame<'a>> {
    let pool_without = |removed: &[usize]| {
        let kept = (0..groups.len()).filter(|at| removed.binary_search(at).is_err());
        let hosts: Vec<_> = kept.map(|at| groups[at].first()).collect();
        Pool::of(catalog, &hosts, options)
    };
    let whole = pool_without(&[]);
    let pool_size = groups.iter().map(|group| group.hosts().len()).sum();
    let entry = |removed: Vec<usize>| {
        let rest = pool_without(&removed);
        let features = &rest.features - &whole.features;
        let removed = || removed.iter().map(|at| &groups[*at]);
        let possible: Vec<_> = removed()
            .filter_map(Group::offer)
            .map(|o| o.features | o.unknown)
            .collect();
        (!features.is_empty()).then(|| Blame {
            arch: whole.arch.clone(),
            vendor: whole.vendor.clone(),
            pool_size,
            hosts: names_in(removed()),
            cpus: removed().map(Group::cpu).sorted().dedup().collect(),
            unproven: (FeatureSet::intersection(&possible).unwrap_or_default() - &whole.common)
                & &features,
            features,
            level: rest.level.filter(|level| Some(*level) > whole.level),
            model: rest
                .model
                .filter(|model| Some(model) != whole.model.as_ref()),
        })
    };
    sets.into_par_iter().filter_map(entry).collect()
}

/// For each feature and level that only some groups give, the indexes of the others.
fn suspects(catalog: &Catalog, groups: &[Group], options: &Options) -> BTreeSet<Vec<usize>> {
    let given: Vec<_> = groups
        .iter()
        .map(|group| group.gives_as_pool(catalog, options))
        .collect();
    let any = FeatureSet::union(&given);
    let features = any.iter().map(|name| FeatureSet::from_iter([name]));
    let wishes = features.chain(Level::ALL.map(|level| level.features().clone()));
    let lacking = |wish: FeatureSet| given.iter().positions(|it| !wish.is_subset(it)).collect();
    let is_some_but_not_all = |set: &Vec<usize>| (1..groups.len()).contains(&set.len());
    wishes.map(lacking).filter(is_some_but_not_all).collect()
}

/// For the groups of one pool: those that lack a mitigation flag which updates deliver, and that
/// either are a single host and alone in lacking it, or have an otherwise equal CPU that has it.
pub fn patches<'a>(groups: &[Group<'a>]) -> Vec<Patch<'a>> {
    let offers: Vec<_> = groups
        .iter()
        .filter_map(|g| Some((g, g.offer()?)))
        .collect();
    let any = FeatureSet::union(offers.iter().map(|(_, offer)| offer.features));
    // The updates that bring mitigations also take TSX away.
    let moved_by_updates = any.filtered(|f| {
        is_mitigation(f) || f == "arch-capabilities" || Hazard::of(f, None) == Some(Hazard::Tsx)
    });
    let cores: Vec<_> = offers
        .iter()
        .map(|(_, o)| o.features - &moved_by_updates)
        .collect();
    let patch = |at: usize| {
        let (group, offer) = offers[at];
        let others = || (0..offers.len()).filter(|other| *other != at);
        let twins = others().filter(|other| cores[*other] == cores[at]);
        let mut expected = FeatureSet::union(twins.map(|twin| offers[twin].1.features));
        if group.hosts().len() == 1 {
            expected |= &FeatureSet::intersection(others().map(|o| offers[o].1.features))?;
        }
        let missing = expected - offer.features - offer.unknown;
        let features = missing.filtered(|it| is_patchable_on(it, group.vendor(), offer.features));
        (!features.is_empty()).then(|| Patch {
            hosts: group.names().collect(),
            features,
        })
    };
    let patches = (0..offers.len()).filter_map(patch);
    patches.sorted_by(|a, b| a.hosts.cmp(&b.hosts)).collect()
}

impl Blame<'_> {
    /// As in `without these 2 of 40 hosts the pool gains AVX-512 and reaches x86-64-v4`.
    pub fn sentence(&self) -> String {
        let these = if self.hosts.len() == 1 {
            "this"
        } else {
            "these"
        };
        let mut sentence = format!(
            "without {these} {} of {} the pool gains {}",
            self.hosts.len(),
            count(self.pool_size, "host"),
            headline(&self.features)
        );
        if let Some(level) = self.level {
            let comma = if sentence.contains(", ") { "," } else { "" };
            sentence += &format!("{comma} and reaches {level}");
        }
        sentence
    }
}

impl Patch<'_> {
    /// The advice as one sentence.
    pub fn sentence(&self) -> String {
        let (lacks, its) = if self.hosts.len() == 1 {
            ("lacks", "its")
        } else {
            ("lack", "their")
        };
        format!(
            "{} {lacks} {}, so the whole pool goes without: update {its} microcode and kernel",
            some_of(&self.hosts, 4),
            self.features
        )
    }
}

/// Features under the names that people know them by, as in `AVX-512, SHA and 3 more`.
fn headline(features: &FeatureSet) -> String {
    /// The feature that earns the name, the prefix of those that it covers, and the name.
    const FAMILIES: [(&str, &str, &str); 6] = [
        ("amx-tile", "amx", "AMX"),
        ("avx512f", "avx512", "AVX-512"),
        ("avx2", "avx2", "AVX2"),
        ("sha-ni", "sha-ni", "SHA"),
        ("aes", "aes", "AES-NI"),
        ("sse4.2", "sse4.", "SSE4"),
    ];
    let families = FAMILIES
        .iter()
        .filter(|(key, ..)| features.contains(key))
        .collect_vec();
    let rest = features.filtered(|name| !families.iter().any(|it| name.starts_with(it.1)));
    let named = families.iter().map(|(.., name)| *name);
    some_of(named.chain(rest.iter()), families.len().max(3))
}
