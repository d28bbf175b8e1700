//! Dividing a fleet into the pools that keep the most capability.

mod search;
mod selector;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use rayon::prelude::*;
use schemars::JsonSchema;
use search::{CpuType, Division, EXACT_TYPES};
use serde::Serialize;

use crate::baseline::{Options, Pool, PoolError, PoolRequest};
use crate::cpu::Level;
use crate::cpu::catalog::Catalog;
use crate::fleet::{Fleet, Group, groups, names_in};
use crate::host::Host;
use crate::k8s::Selector;
use crate::platform::export::pool_names;
use crate::vm::{Answer, Vm};

const OBJECTIVE: &str = "give guests as many CPU features as possible, counted over all hosts; \
    like hosts stay together, and fewer pools win a tie";

/// The limits of a plan, and how to name its pools.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request<'a> {
    /// The most pools allowed, over all architectures and vendors.
    pub max_pools: usize,
    /// The fewest hosts that a pool may have.
    pub min_hosts: usize,
    /// What the pools' names begin with.
    pub name: &'a str,
}

/// One pool of a plan, with a name and a node selector for its class.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct PlannedPool {
    /// Unique in the plan, as in `prefix-intel` or `prefix-amd-2`.
    pub name: String,
    /// Its hosts and the CPU that they can share.
    #[serde(flatten)]
    pub pool: Pool,
    /// With the pool's features, it leaves a class exactly the pool's hosts.
    pub selector: Selector,
    /// Present where VMs are given, and some run on its hosts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub room: Option<PoolRoom>,
}

/// How the VMs on a pool's hosts fare once they are kept to the pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolRoom {
    /// How many run there.
    pub vms: usize,
    /// Whether they can all start again within the pool after any one of its hosts fails.
    pub keeps_reserve: Answer,
}

impl PlannedPool {
    /// Fills in [`room`](Self::room).
    pub fn judge_room<'a>(&mut self, fleet: &Fleet<'a>, vms: &'a [Vm]) {
        let is_inside = |name: &str| {
            self.pool
                .hosts
                .binary_search_by(|it| it.as_str().cmp(name))
                .is_ok()
        };
        let running = vms
            .iter()
            .filter(|vm| vm.runs_on(None).is_some_and(is_inside))
            .count();
        self.room = (running > 0).then(|| PoolRoom {
            vms: running,
            keeps_reserve: fleet
                .clone()
                .retain(|host| is_inside(&host.name))
                .keeps_reserve(vms),
        });
    }
}

/// A division of a fleet into pools, and what each further pool gains.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Plan<'a> {
    /// What the score measures and how ties are broken, in words.
    pub objective: &'static str,
    /// No better plan exists. Otherwise a heuristic found this one.
    pub exact: bool,
    /// How many kinds of host were placed; hosts of a kind give their guests the same features.
    pub cpu_types: usize,
    /// The objective's value.
    pub score: usize,
    /// The score if every host gave all that it can.
    pub ideal_score: usize,
    /// The pools of the best plan found within the limits.
    pub pools: Vec<PlannedPool>,
    /// The best plan for each number of pools, up to one past the limit.
    pub steps: Vec<Step>,
    /// Hosts of an architecture and vendor that has too few for a pool.
    pub unplaced: Vec<&'a str>,
}

/// The best plan found for one number of pools.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    /// How many pools it has, over all architectures and vendors.
    pub pools: usize,
    /// The number of features that each host's pool gives its guests, summed over hosts.
    pub score: usize,
    /// Over the step before.
    pub gain: usize,
    /// The pools that the step before did not have.
    pub new_pools: Vec<PoolSummary>,
}

/// A pool in outline, with counts in place of lists.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct PoolSummary {
    /// The pool's base CPU model; `None` where no named model can be used.
    pub model: Option<String>,
    /// The x86-64 level of what guests get; `None` if that reaches no level.
    pub level: Option<Level>,
    /// How many hosts it has.
    pub hosts: usize,
    /// How many CPU features its guests get.
    pub features: usize,
}

/// Why no plan can be given.
#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    /// The hosts cannot be split into pools at all.
    #[error(transparent)]
    Pools(#[from] PoolError),
    /// The hosts need more pools than are allowed. It holds the fewest that they need.
    #[error("these hosts need at least {0} pools, since no pool can mix architectures or vendors")]
    TooFewPools(usize),
}

impl<'a> Fleet<'a> {
    /// Divides the requested pools further, within `limits`, so that guests keep the most features.
    pub fn plan(&self, request: &PoolRequest, limits: Request) -> Result<Plan<'a>, PlanError> {
        let families = self.pools(request)?.split.pools;
        plan(self.catalog(), &families, &request.options, limits)
    }
}

/// The hosts of one architecture and vendor.
struct Family<'a> {
    types: Vec<CpuType>,
    /// The hosts of each type.
    members: Vec<Vec<Group<'a>>>,
    /// Into 1, 2, … pools.
    divisions: Vec<Division>,
}

impl<'a> Family<'a> {
    fn new(catalog: &Catalog, hosts: &[&'a Host], options: &Options, request: Request) -> Self {
        let mut by_features = BTreeMap::<_, Vec<_>>::new();
        // Like hosts with unlike stacks give their guests different features.
        let alike = groups(hosts.iter().copied());
        let parts = alike.iter().flat_map(|it| it.split_by(|host| &host.stack));
        for group in parts.sorted_by_key(|part| &part.first().name) {
            let features = group.gives_as_pool(catalog, options);
            by_features.entry(features).or_default().push(group);
        }
        let (types, members): (Vec<_>, Vec<_>) = (by_features.into_iter())
            .map(|(features, groups)| {
                let hosts = groups.iter().map(|group| group.hosts().len()).sum();
                (CpuType { features, hosts }, groups)
            })
            .unzip();
        let divisions = search::divisions(&types, request.max_pools, request.min_hosts);
        Self {
            types,
            members,
            divisions,
        }
    }

    fn groups_of(&self, types: &[usize]) -> impl Iterator<Item = &Group<'a>> {
        types.iter().flat_map(|at| &self.members[*at])
    }

    fn outline(&self, catalog: &Catalog, types: &[usize], options: &Options) -> PoolSummary {
        let hosts: Vec<_> = self.groups_of(types).map(Group::first).collect();
        let pool = Pool::of(catalog, &hosts, options);
        PoolSummary {
            level: pool.level,
            hosts: types.iter().map(|at| self.types[*at].hosts).sum(),
            features: pool.features.len(),
            model: pool.model,
        }
    }
}

/// Divides `families`, the pools of [`split`](crate::baseline::split), further.
pub fn plan<'a>(
    catalog: &Catalog,
    families: &[Vec<&'a Host>],
    options: &Options,
    request: Request,
) -> Result<Plan<'a>, PlanError> {
    let (large, small): (Vec<_>, Vec<_>) = families
        .iter()
        .partition(|hosts| hosts.len() >= request.min_hosts.max(1));
    let spare = request.max_pools.checked_sub(large.len());
    let spare = spare.ok_or(PlanError::TooFewPools(large.len()))?;
    // One step past the limit shows what another pool would gain.
    let each = Request {
        max_pools: spare.saturating_add(2),
        ..request
    };
    let families: Vec<_> = large
        .par_iter()
        .map(|hosts| Family::new(catalog, hosts, options, each))
        .collect();
    let mut shares = share_out(&families);
    shares.truncate(each.max_pools);
    let pools_of = |share: &Share| -> Vec<(usize, Vec<usize>)> {
        let divisions = (families.iter().zip(&share.extra).enumerate())
            .map(|(at, (family, extra))| (at, &family.divisions[*extra]));
        let sorted = |types: &Vec<usize>| types.iter().copied().sorted().collect();
        divisions
            .flat_map(|(at, division)| division.pools.iter().map(move |types| (at, sorted(types))))
            .collect()
    };
    let step = |at: usize| {
        let before = at.checked_sub(1).map(|before| &shares[before]);
        let old = before.map(pools_of).unwrap_or_default();
        let new = pools_of(&shares[at])
            .into_iter()
            .filter(|it| !old.contains(it));
        let new_pools = new
            .map(|(at, types)| (at, families[at].outline(catalog, &types, options)))
            .sorted_by_key(|(at, outline)| (*at, outline.features));
        Step {
            pools: families.len() + at,
            score: shares[at].score,
            gain: before.map_or(0, |before| shares[at].score.saturating_sub(before.score)),
            new_pools: new_pools.map(|(_, outline)| outline).collect(),
        }
    };
    let mut steps: Vec<_> = (0..shares.len()).into_par_iter().map(step).collect();
    while steps.len() > 1 && steps.last().is_some_and(|step| step.gain == 0) {
        steps.pop();
    }
    // Of equals this takes the first, and so the one with the fewest pools.
    let allowed = shares.iter().take(spare.saturating_add(1));
    let chosen = allowed.min_by_key(|share| Reverse(share.score));
    let pool = |(at, types): (usize, Vec<usize>)| {
        let hosts = families[at].groups_of(&types).flat_map(Group::hosts);
        (
            at,
            Pool::of(catalog, &hosts.copied().collect_vec(), options),
        )
    };
    let pools = chosen.map(pools_of).unwrap_or_default();
    let mut pools: Vec<_> = pools.into_par_iter().map(pool).collect();
    pools.sort_by(|(a, x), (b, y)| {
        (a, x.features.len(), &x.hosts).cmp(&(b, y.features.len(), &y.hosts))
    });
    let pools = pools.into_iter().map(|(_, pool)| pool).collect();
    let types = || families.iter().flat_map(|family| &family.types);
    Ok(Plan {
        objective: OBJECTIVE,
        exact: spare == 0 || families.iter().all(|it| it.types.len() <= EXACT_TYPES),
        cpu_types: types().count(),
        score: chosen.map_or(0, |share| share.score),
        ideal_score: types().map(CpuType::score).sum(),
        pools: named(pools, request.name, &large),
        steps,
        unplaced: names_in(&groups(small.into_iter().flatten().copied())),
    })
}

fn named(pools: Vec<Pool>, prefix: &str, families: &[&Vec<&Host>]) -> Vec<PlannedPool> {
    let hosts = families.iter().flat_map(|hosts| hosts.iter().copied());
    let names = pool_names(prefix, &pools);
    let selectors = selector::selectors(&pools, &groups(hosts));
    let planned = |(name, pool, selector)| PlannedPool {
        room: None,
        name,
        pool,
        selector,
    };
    itertools::izip!(names, pools, selectors)
        .map(planned)
        .collect()
}

/// How many pools beyond its first each family gets.
#[derive(Clone, Default)]
struct Share {
    score: usize,
    extra: Vec<usize>,
}

/// The best way to share out 0, 1, … further pools.
fn share_out(families: &[Family]) -> Vec<Share> {
    let add = |shares: Vec<Share>, family: &Family| {
        let best = |total: usize| {
            let ways = (family.divisions.iter().enumerate()).filter_map(|(extra, division)| {
                Some((shares.get(total.checked_sub(extra)?)?, extra, division))
            });
            let (rest, extra, division) =
                ways.max_by_key(|(rest, _, division)| rest.score + division.score)?;
            Some(Share {
                score: rest.score + division.score,
                extra: [&rest.extra[..], &[extra]].concat(),
            })
        };
        (0..).map_while(best).collect()
    };
    families.iter().fold(vec![Share::default()], add)
}
