//! The search for the best division of one vendor's CPU types into pools.

use std::cmp::Reverse;

use itertools::Itertools;
use rayon::prelude::*;

use crate::cpu::FeatureSet;

/// Up to this many types, every division is considered.
pub(super) const EXACT_TYPES: usize = 12;

/// Hosts that stay together, and the features that they can give.
#[derive(Clone, Debug)]
pub(super) struct CpuType {
    pub(super) features: FeatureSet,
    pub(super) hosts: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Division {
    /// The sum, over hosts, of the number of features that the host's pool gives.
    pub(super) score: usize,
    /// Indexes of types.
    pub(super) pools: Vec<Vec<usize>>,
}

/// The best division into 1, 2, … pools of at least `min_hosts`, as far as any exists.
pub(super) fn divisions(types: &[CpuType], max_pools: usize, min_hosts: usize) -> Vec<Division> {
    let min_hosts = min_hosts.max(1);
    if types.len() <= EXACT_TYPES {
        return exact(types, max_pools, min_hosts);
    }
    let search = Heuristic { types, min_hosts };
    let clusters = search.cluster();
    let merged = clusters.iter().map(|it| merge(types, it)).collect_vec();
    let expand = |pool: &Vec<usize>| pool.iter().flat_map(|at| &clusters[*at]).copied().collect();
    let coarse = exact(&merged, max_pools, min_hosts).into_par_iter();
    let mut found: Vec<_> = coarse
        .map(|d| search.improve(d.pools.iter().map(expand).collect()))
        .collect();
    // Splitting the previous division sometimes does better, and goes on past twelve pools.
    for pools in 1..max_pools.min(types.len()) {
        let Some(split) = found.get(pools - 1).and_then(|it| search.split(it)) else {
            continue;
        };
        match found.get_mut(pools) {
            Some(best) if best.score >= split.score => {}
            Some(best) => *best = split,
            None => found.push(split),
        }
    }
    found
}

fn merge(types: &[CpuType], members: &[usize]) -> CpuType {
    let members = || members.iter().map(|at| &types[*at]);
    CpuType {
        features: FeatureSet::intersection(members().map(|t| &t.features)).unwrap_or_default(),
        hosts: members().map(|t| t.hosts).sum(),
    }
}

impl CpuType {
    pub(super) fn score(&self) -> usize {
        self.features.len() * self.hosts
    }

    fn joined(&self, other: &Self) -> Self {
        Self {
            features: &self.features & &other.features,
            hosts: self.hosts + other.hosts,
        }
    }
}

/// Dynamic programming over the subsets of types, each written as a bit mask.
fn exact(types: &[CpuType], max_pools: usize, min_hosts: usize) -> Vec<Division> {
    let all = (1_usize << types.len()) - 1;
    let mut subsets = vec![merge(types, &[])];
    for set in 1..=all {
        let (lowest, rest) = (&types[set.trailing_zeros() as usize], set & (set - 1));
        subsets.push(if rest == 0 {
            lowest.clone()
        } else {
            subsets[rest].joined(lowest)
        });
    }
    let alone = |pool: &CpuType| (pool.hosts >= min_hosts).then(|| pool.score());
    let scores: Vec<_> = subsets.iter().map(alone).collect();

    // `best[k][set]`: the score of `set` in k + 1 pools, and the pool of its lowest type.
    let mut best: Vec<Vec<_>> = vec![
        (scores.iter().zip(0..))
            .map(|(score, set)| Some(((*score)?, set)))
            .collect(),
    ];
    while let Some(fewer) = best
        .last()
        .filter(|_| best.len() < max_pools.min(types.len()))
    {
        let divide = |set: usize| {
            let others = set & set.wrapping_sub(1);
            let rests =
                std::iter::successors(Some(others), |rest| Some(rest.checked_sub(1)? & others));
            rests
                .filter_map(|rest| Some((scores[set ^ rest]? + fewer[rest]?.0, set ^ rest)))
                .max()
        };
        // Past the first pool, which holds type 0, only sets without that type are asked for.
        let needed = |set: usize| set == all || set & 1 == 0;
        let layer = (0..all + 1).into_par_iter().with_min_len(256);
        best.push(layer.map(|set| needed(set).then(|| divide(set))?).collect());
    }
    let trace = |last: usize| {
        let (mut left, mut pools) = (all, Vec::new());
        for layer in best[..=last].iter().rev() {
            let pool = layer[left]?.1;
            pools.push((0..types.len()).filter(|at| pool >> at & 1 == 1).collect());
            left ^= pool;
        }
        Some(Division {
            score: best[last][all]?.0,
            pools,
        })
    };
    (0..best.len()).map_while(trace).collect()
}

/// Merges the most alike types until twelve remain, divides those exactly, and then moves
/// single types between pools for as long as that gains.
struct Heuristic<'t> {
    types: &'t [CpuType],
    min_hosts: usize,
}

impl Heuristic<'_> {
    fn cluster(&self) -> Vec<Vec<usize>> {
        let mut clusters: Vec<_> = (self.types.iter().zip(0..))
            .map(|(t, at)| Some((t.clone(), vec![at])))
            .collect();
        let nearest = |clusters: &[Option<(CpuType, Vec<usize>)>], at: usize| {
            let ours = &clusters[at].as_ref()?.0;
            let others = clusters.iter().enumerate().filter(|it| it.0 != at);
            let loss =
                |theirs: &CpuType| ours.score() + theirs.score() - ours.joined(theirs).score();
            others
                .filter_map(|(other, cluster)| Some((loss(&cluster.as_ref()?.0), at, other)))
                .min()
        };
        let mut pairs: Vec<_> = (0..clusters.len())
            .into_par_iter()
            .map(|at| nearest(&clusters, at))
            .collect();
        for _ in EXACT_TYPES..self.types.len() {
            let Some((_, kept, gone)) = pairs.iter().flatten().min().copied() else {
                break;
            };
            if let (Some((cpu, members)), Some(into)) = (clusters[gone].take(), &mut clusters[kept])
            {
                into.0 = into.0.joined(&cpu);
                into.1.extend(members);
            }
            for (at, pair) in pairs.iter_mut().enumerate() {
                if pair.is_some_and(|(_, a, b)| [a, b].iter().any(|end| [kept, gone].contains(end)))
                {
                    *pair = nearest(&clusters, at);
                }
            }
        }
        let left = clusters.into_iter().flatten();
        left.map(|(_, members)| members).collect()
    }

    fn improve(&self, mut pools: Vec<Vec<usize>>) -> Division {
        while let Some((from, at, to)) = self.best_move(&pools) {
            let moved = pools[from].remove(at);
            pools[to].push(moved);
        }
        let score = pools.iter().map(|it| merge(self.types, it).score()).sum();
        Division { score, pools }
    }

    fn best_move(&self, pools: &[Vec<usize>]) -> Option<(usize, usize, usize)> {
        let whole: Vec<_> = pools.iter().map(|pool| merge(self.types, pool)).collect();
        let mut best = None;
        for (from, pool) in pools.iter().enumerate() {
            for (at, rest) in self.without_each(pool).iter().enumerate() {
                let targets =
                    (0..pools.len()).filter(|to| *to != from && rest.hosts >= self.min_hosts);
                for to in targets {
                    let after = rest.score() + whole[to].joined(&self.types[pool[at]]).score();
                    let gain = after.saturating_sub(whole[from].score() + whole[to].score());
                    best = best.max((gain > 0).then_some((gain, Reverse((from, at, to)))));
                }
            }
        }
        best.map(|(_, Reverse(step))| step)
    }

    /// The pool as it would be without each of its types.
    fn without_each(&self, pool: &[usize]) -> Vec<CpuType> {
        let nobody = CpuType {
            features: FeatureSet::union(pool.iter().map(|at| &self.types[*at].features)),
            hosts: 0,
        };
        let running = |so_far: &mut CpuType, at: &usize| {
            Some(std::mem::replace(so_far, so_far.joined(&self.types[*at])))
        };
        let after: Vec<_> = pool.iter().rev().scan(nobody.clone(), running).collect();
        let before = pool.iter().scan(nobody, running);
        before
            .zip(after.iter().rev())
            .map(|(a, b)| a.joined(b))
            .collect()
    }

    /// The best division that parts one pool into the types with a feature and those without.
    fn split(&self, division: &Division) -> Option<Division> {
        let best_cut = |(at, pool): (usize, &Vec<usize>)| {
            let whole = merge(self.types, pool);
            let any = FeatureSet::union(pool.iter().map(|t| &self.types[*t].features));
            let cut = |name: &str| {
                let feature = FeatureSet::from_iter([name]);
                let halves: (Vec<_>, Vec<_>) = pool
                    .iter()
                    .partition(|t| feature.is_subset(&self.types[**t].features));
                let (with, without) = (merge(self.types, &halves.0), merge(self.types, &halves.1));
                let gain = with.score() + without.score() - whole.score();
                (with.hosts.min(without.hosts) >= self.min_hosts).then_some((gain, at, halves))
            };
            (any - &whole.features).iter().filter_map(cut).max()
        };
        let cuts = division.pools.par_iter().enumerate().filter_map(best_cut);
        let (_, at, (with, without)) = cuts.max()?;
        let mut pools = division.pools.clone();
        pools[at] = with;
        pools.push(without);
        Some(self.improve(pools))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn types(number: std::ops::Range<usize>) -> impl Strategy<Value = Vec<CpuType>> {
        let names = [
            "abm", "aes", "avx", "avx2", "erms", "fma", "gfni", "pku", "sha-ni", "vaes",
        ];
        let one = (
            prop::sample::subsequence(names.to_vec(), 2..=10),
            1..9_usize,
        );
        let cpu = |(names, hosts)| CpuType {
            features: FeatureSet::from_iter(names),
            hosts,
        };
        prop::collection::vec(one.prop_map(cpu), number)
    }

    /// The best score for each number of pools, by trying every division.
    fn brute_force(
        types: &[CpuType],
        min_hosts: usize,
        pools: &mut Vec<Vec<usize>>,
        best: &mut Vec<usize>,
    ) {
        let next = pools.iter().map(Vec::len).sum();
        if next == types.len() {
            if pools
                .iter()
                .all(|pool| merge(types, pool).hosts >= min_hosts)
            {
                best.resize(best.len().max(pools.len()), 0);
                let score = pools.iter().map(|pool| merge(types, pool).score()).sum();
                best[pools.len() - 1] = best[pools.len() - 1].max(score);
            }
            return;
        }
        for at in 0..pools.len() {
            pools[at].push(next);
            brute_force(types, min_hosts, pools, best);
            pools[at].pop();
        }
        pools.push(vec![next]);
        brute_force(types, min_hosts, pools, best);
        pools.pop();
    }

    fn assert_valid(types: &[CpuType], min_hosts: usize, found: &[Division]) {
        for (division, number) in found.iter().zip(1..) {
            let mut members = division.pools.concat();
            members.sort_unstable();
            assert!(members.into_iter().eq(0..types.len()));
            assert_eq!(division.pools.len(), number);
            let pools = || division.pools.iter().map(|pool| merge(types, pool));
            assert!(pools().all(|pool| pool.hosts >= min_hosts));
            assert_eq!(
                pools().map(|pool| pool.score()).sum::<usize>(),
                division.score
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(48))]
        #[test]
        fn the_search_equals_brute_force(types in types(1..9), min_hosts in 1..12_usize) {
            let mut best = Vec::new();
            brute_force(&types, min_hosts, &mut Vec::new(), &mut best);
            let found = divisions(&types, 8, min_hosts);
            assert_valid(&types, min_hosts, &found);
            prop_assert_eq!(found.iter().map(|d| d.score).collect::<Vec<_>>(), best);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(3))]
        #[test]
        fn twelve_types_in_two_pools_equal_brute_force(types in types(12..13)) {
            let score = |mask: usize| {
                let (a, b): (Vec<_>, Vec<_>) = (0..12).partition(|at| mask >> at & 1 == 1);
                merge(&types, &a).score() + merge(&types, &b).score()
            };
            prop_assert_eq!(Some(divisions(&types, 2, 1)[1].score), (1..4095).map(score).max());
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(12))]
        #[test]
        fn the_heuristic_comes_close_to_the_best(types in types(13..15), min_hosts in 1..9_usize) {
            let found = divisions(&types, 3, min_hosts);
            assert_valid(&types, min_hosts, &found);
            let best = exact(&types, 3, min_hosts);
            prop_assert_eq!(found.len(), best.len());
            for (found, best) in found.iter().zip(best) {
                prop_assert!(found.score <= best.score && found.score * 100 >= best.score * 95);
            }
        }

        #[test]
        fn the_heuristic_goes_past_twelve_pools(types in types(30..40)) {
            let found = divisions(&types, 14, 1);
            assert_valid(&types, 1, &found);
            prop_assert_eq!(found.len(), 14);
        }
    }
}
