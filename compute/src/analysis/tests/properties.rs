//! What holds for every fleet.

use proptest::prelude::*;

use super::fleet::{fleet, host, options};
use super::{can_migrate, catalog};
use crate::analysis::*;
use crate::baseline::{Options, Pool, split};
use crate::cpu::FeatureSet;
use crate::fleet::{Fleet, groups};
use crate::host::Host;
use crate::vm::{GuestCpu, Vm};

const THREE_POOLS: Request = Request {
    max_pools: 3,
    min_hosts: 1,
    name: "plan",
};

/// Every result for the fleet, as JSON.
fn results(hosts: &[Host], options: &Options) -> String {
    let of_pool = |hosts: &Vec<&Host>| {
        let groups = groups(hosts.iter().copied());
        let pool = Pool::of(catalog(), hosts, options);
        serde_json::to_string(&(pool, blame(catalog(), &groups, options), patches(&groups)))
            .unwrap()
    };
    let pools: Vec<_> = split(hosts).pools.iter().map(of_pool).collect();
    let matrix = Fleet::new(hosts).matrix_of(&Vm::like_its_host(options), &groups(hosts));
    let plan = plan(catalog(), &split(hosts).pools, options, THREE_POOLS).unwrap();
    serde_json::to_string(&(pools, matrix, plan)).unwrap()
}

fn assert_runs_on(pool: &Pool, hosts: &[Host]) {
    for host in hosts.iter().filter(|host| pool.hosts.contains(&host.name)) {
        let offer = host.offer().unwrap();
        assert!(pool.features.is_subset(offer.features) && pool.require.is_subset(offer.features));
        let model = catalog().model(pool.model.as_ref().unwrap()).unwrap();
        assert!((catalog().demands(model) - &pool.disable).is_subset(offer.features));
    }
}

proptest! {
    #![proptest_config(crate::seeded(48))]

    #[test]
    fn no_result_enables_a_feature_that_a_host_lacks(hosts in fleet(), options in options()) {
        for members in split(&hosts).pools {
            assert_runs_on(&Pool::of(catalog(), &members, &options), &hosts);
        }
        for planned in plan(catalog(), &split(&hosts).pools, &options, THREE_POOLS).unwrap().pools {
            assert_runs_on(&planned.pool, &hosts);
        }
    }

    #[test]
    fn host_order_and_thread_count_are_irrelevant(
        (hosts, shuffled) in fleet().prop_flat_map(|hosts| (Just(hosts.clone()), Just(hosts).prop_shuffle())),
        options in options(),
    ) {
        let on = |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        prop_assert_eq!(on(1).install(|| results(&hosts, &options)), on(3).install(|| results(&shuffled, &options)));
    }

    #[test]
    fn adding_a_host_never_grows_common(hosts in fleet(), added in host(), options in options()) {
        for mut members in split(&hosts).pools {
            let before = Pool::of(catalog(), &members, &options);
            members.push(&added);
            prop_assert!(Pool::of(catalog(), &members, &options).common.is_subset(&before.common));
        }
    }

    #[test]
    fn removing_the_blamed_hosts_gains_what_was_promised(hosts in fleet(), options in options()) {
        for members in split(&hosts).pools {
            let whole = Pool::of(catalog(), &members, &options);
            let mut explained = FeatureSet::new();
            for entry in blame(catalog(), &groups(members.iter().copied()), &options) {
                let mut kept = members.clone();
                kept.retain(|host| !entry.hosts.contains(&host.name.as_str()));
                let rest = Pool::of(catalog(), &kept, &options);
                prop_assert_eq!(&(&rest.features - &whole.features), &entry.features);
                prop_assert_eq!(entry.level.or(whole.level), rest.level);
                prop_assert_eq!(entry.model.as_ref().or(whole.model.as_ref()), rest.model.as_ref());
                explained |= &entry.features;
            }
            for host in &members {
                let lost = Pool::of(catalog(), &[host], &options).features - &whole.features;
                prop_assert!(lost.is_subset(&explained), "nobody is blamed for some of {}", lost);
            }
        }
    }

    #[test]
    fn a_pools_model_migrates_within_the_pool(hosts in fleet(), options in options()) {
        let families = split(&hosts).pools;
        let whole = families.iter().map(|members| Pool::of(catalog(), members, &options));
        let planned = plan(catalog(), &families, &options, THREE_POOLS).unwrap().pools;
        for pool in whole.chain(planned.into_iter().map(|planned| planned.pool)) {
            let cpu = GuestCpu::of_pool(&pool);
            let groups = groups(hosts.iter().filter(|host| pool.hosts.contains(&host.name)));
            for (from, to) in groups.iter().flat_map(|from| groups.iter().map(move |to| (from, to))) {
                let verdict = can_migrate(&cpu, from.first(), to.first());
                prop_assert!(verdict.is_yes(), "{:?}", verdict);
            }
        }
    }

    #[test]
    fn a_groups_answer_is_the_worst_of_its_hosts(hosts in fleet(), options in options()) {
        let groups = groups(&hosts);
        let (fleet, vm) = (Fleet::new(&hosts), Vm::like_its_host(&options));
        let matrix = fleet.matrix_of(&vm, &groups);
        for (from, row) in groups.iter().zip(&matrix.verdicts) {
            let source = from.hosts().last().unwrap();
            let cpu = GuestCpu::of_host(catalog(), source, &options);
            for (to, verdict) in groups.iter().zip(row) {
                for target in to.hosts() {
                    let single = fleet.can_migrate(&vm, &Migration::from(source).to([*target]));
                    let single = &single.targets[0].verdict;
                    prop_assert!(single.answer <= verdict.answer, "{single:?}");
                    prop_assert!(!single.is_yes() || cpu.require.is_subset(target.offer().unwrap().features));
                }
            }
        }
    }
}
