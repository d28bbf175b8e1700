//! What a change of hosts does to each pool's model.

use std::collections::{BTreeMap, HashSet};

use schemars::JsonSchema;
use serde::Serialize;

use crate::baseline::{Options, Pool, pool_key, split};
use crate::cpu::catalog::Catalog;
use crate::cpu::{Arch, FeatureSet, Level, Vendor};
use crate::fleet::{Fleet, Group, groups};
use crate::host::Host;
use crate::judge::{Judge, VmId};
use crate::vm::{Demands, Finding, GuestCpu, Kind, Topic, Verdict, Vm};

/// What a change of hosts does to one pool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolChange {
    /// The pool's vendor and architecture, as in `Intel x86_64`.
    #[serde(skip)]
    pub title: String,
    /// The architecture of the pool's hosts.
    pub arch: Arch,
    /// The maker of the hosts' CPUs; `None` if it is unknown.
    pub vendor: Option<Vendor>,
    /// `None` where the pool does not exist.
    pub before: Option<PoolState>,
    /// `None` where the change leaves the pool no host.
    pub after: Option<PoolState>,
    /// What guests no longer get, because a host is known to lack it.
    pub lost: FeatureSet,
    /// What guests no longer get only because a host's evidence cannot show it.
    pub unconfirmed: FeatureSet,
    /// What guests get now and did not before.
    pub gained: FeatureSet,
    /// Whether a guest with the earlier model, address width and machine type runs on every host
    /// of the pool afterwards.
    pub old_model_fits: bool,
    /// The same as a verdict, which tells no from unknown.
    pub old_model: Verdict,
}

/// A pool's model and limits on one side of a change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolState {
    /// How many hosts the pool has.
    pub hosts: usize,
    /// The pool's base CPU model; `None` where no named model can be used.
    pub model: Option<String>,
    /// The x86-64 level of what guests get; `None` if that reaches no level.
    pub level: Option<Level>,
    /// The narrowest address width; `None` unless known for every host.
    pub physical_address_bits: Option<u8>,
    /// The newest versioned machine type that every host and the stack have, if one is known.
    pub machine_type: Option<String>,
}

impl PoolChange {
    /// Whether the pool keeps its model, features, limits and number of hosts.
    pub fn is_none(&self) -> bool {
        self.before == self.after
            && self.lost.is_empty()
            && self.unconfirmed.is_empty()
            && self.gained.is_empty()
    }
}

impl PoolState {
    fn of(pool: &Pool) -> Self {
        Self {
            hosts: pool.hosts.len(),
            model: pool.model.clone(),
            level: pool.level,
            physical_address_bits: pool.physical_address_bits,
            machine_type: pool.machine_type.clone(),
        }
    }
}

/// Every pool of either fleet, sorted by architecture and vendor.
/// Each side has its own catalog.
pub(crate) fn pool_changes(
    [old_catalog, catalog]: [&Catalog; 2],
    before: &[&Host],
    after: &[&Host],
    options: &Options,
) -> Vec<PoolChange> {
    // A side on which the pool does not exist has no hosts.
    let mut sides = BTreeMap::<_, [Vec<&Host>; 2]>::new();
    for (side, hosts) in [before, after].into_iter().enumerate() {
        for members in split(hosts.iter().copied()).pools {
            let key = pool_key(members[0]);
            sides.entry(key).or_default()[side] = members;
        }
    }
    let change = |[old_hosts, new_hosts]: [Vec<&Host>; 2]| {
        let pool = |catalog, hosts: &[&Host]| {
            (!hosts.is_empty()).then(|| Pool::of(catalog, hosts, options))
        };
        let (old, new) = rayon::join(
            || pool(old_catalog, &old_hosts),
            || pool(catalog, &new_hosts),
        );
        let either = old.as_ref().or(new.as_ref())?;
        let beyond = |a: &Option<Pool>, b: &Option<Pool>| {
            Some(&a.as_ref()?.features - &b.as_ref()?.features)
        };
        let verdict = match &old {
            Some(old) => earlier_cpu_verdict(catalog, old, [&old_hosts, &new_hosts]),
            None => Verdict::default(),
        };
        let missing = beyond(&old, &new).unwrap_or_default();
        let unconfirmed = new.as_ref().map_or_else(FeatureSet::new, |new| {
            let offers = groups(new_hosts.iter().copied());
            let offers = offers.iter().filter_map(Group::offer);
            let possible: Vec<_> = offers
                .map(|offer| offer.possible(catalog) | offer.features)
                .collect();
            (FeatureSet::intersection(&possible).unwrap_or_default() - &new.common) & &missing
        });
        Some(PoolChange {
            title: either.title(),
            arch: either.arch.clone(),
            vendor: either.vendor.clone(),
            before: old.as_ref().map(PoolState::of),
            after: new.as_ref().map(PoolState::of),
            lost: missing - &unconfirmed,
            unconfirmed,
            gained: beyond(&new, &old).unwrap_or_default(),
            old_model_fits: verdict.is_yes(),
            old_model: verdict,
        })
    };
    sides.into_values().filter_map(change).collect()
}

/// Whether a guest with the CPU of the `old` pool runs on every host after the change. What was in
/// doubt before is no effect of the change, and is left out.
fn earlier_cpu_verdict(catalog: &Catalog, old: &Pool, sides: [&[&Host]; 2]) -> Verdict {
    let mut demands = Demands::default();
    demands.guest.cpu = GuestCpu::of_pool(old);
    let vm = Vm::new("", Kind::Described, demands);
    let [before, after] = sides.map(|hosts| {
        let fleet = Fleet::of_chosen(catalog, hosts.iter().copied());
        let (judge, mut all) = (Judge::new(&fleet, [&vm]), Verdict::default());
        for (_, verdict) in judge.starts(VmId::FIRST).refusals(&judge.hosts.targets) {
            all.merge(&verdict);
        }
        all
    });
    let known: HashSet<_> = before.obstacles().collect();
    let mut verdict = Verdict::default();
    if sides[1].is_empty() {
        verdict.block(Finding::new(
            Topic::Vendor,
            "the pool has no host left",
            "keep a host of this vendor",
        ));
    }
    let is_new = |finding: &Finding| !known.contains(finding);
    for finding in after.blockers.into_iter().filter(is_new) {
        verdict.block(finding);
    }
    for finding in after.undecided.into_iter().filter(is_new) {
        verdict.add_unknown(finding);
    }
    verdict
}
