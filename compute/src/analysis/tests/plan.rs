use std::collections::BTreeMap;

use proptest::prelude::*;

use super::catalog;
use super::fleet::{as_node, fleet};
use crate::analysis::*;
use crate::baseline::tests::kvm;
use crate::baseline::{Options, Pool, split};
use crate::class::VirtualMachineClass;
use crate::class::status::{NodeIndex, status_of};
use crate::host::Host;
use crate::platform::export::{Subject, Target};

fn planned(hosts: &[Host], max_pools: usize, min_hosts: usize) -> Result<Plan<'_>, PlanError> {
    let request = Request {
        max_pools,
        min_hosts,
        name: "plan",
    };
    plan(catalog(), &split(hosts).pools, &Options::default(), request)
}

fn value(hosts: &[&Host]) -> usize {
    Pool::of(catalog(), hosts, &Options::default())
        .features
        .len()
        * hosts.len()
}

/// The best score over every assignment of CPU types to three pools, from real baselines.
fn brute_force(hosts: &[Host], min_hosts: usize) -> Option<usize> {
    let mut types = BTreeMap::<_, Vec<_>>::new();
    for host in hosts {
        let alone = Pool::of(catalog(), &[host], &Options::default());
        types
            .entry((alone.vendor, alone.features))
            .or_default()
            .push(host);
    }
    let types: Vec<_> = types.into_values().collect();
    let of_subset = |subset: usize| {
        let members = (0..types.len()).filter(|at| subset >> at & 1 == 1);
        let members: Vec<_> = members.flat_map(|at| types[at].clone()).collect();
        let is_valid = members.len() >= min_hosts
            && members
                .iter()
                .all(|host| host.vendor() == members[0].vendor());
        if subset == 0 {
            Some(0)
        } else {
            is_valid.then(|| value(&members))
        }
    };
    let all = (1 << types.len()) - 1;
    let values: Vec<_> = (0..=all).map(of_subset).collect();
    let pairs = (0..=all).flat_map(|a| (0..=all).filter(move |b| a & b == 0).map(move |b| (a, b)));
    pairs
        .filter_map(|(a, b)| Some(values[a]? + values[b]? + values[all ^ a ^ b]?))
        .max()
}

proptest! {
    #![proptest_config(crate::seeded(32))]

    #[test]
    fn a_plan_equals_brute_force_over_real_baselines(hosts in fleet(), min_hosts in 1..5_usize) {
        let plan = planned(&hosts, 3, min_hosts).unwrap();
        prop_assert!(plan.exact && plan.pools.len() <= 3);
        prop_assert_eq!(plan.unplaced.is_empty().then_some(plan.score), brute_force(&hosts, min_hosts));
        let pools = || plan.pools.iter().map(|planned| &planned.pool);
        prop_assert_eq!(pools().map(|pool| pool.features.len() * pool.hosts.len()).sum::<usize>(), plan.score);
        prop_assert_eq!(pools().map(|pool| pool.hosts.len()).sum::<usize>() + plan.unplaced.len(), hosts.len());
        prop_assert!(pools().all(|pool| pool.hosts.len() >= min_hosts));
    }

    #[test]
    fn each_planned_class_gets_exactly_its_pool(hosts in fleet(), max_pools in 2..6_usize) {
        let with_kvm = hosts.iter().filter(|host| host.guest.is_some());
        let hosts: Vec<_> = with_kvm.map(|host| as_node(host, &[]).into_host()).collect();
        let nodes = NodeIndex::from_iter(&hosts);
        for PlannedPool { name, pool, selector, .. } in planned(&hosts, max_pools, 1).unwrap().pools {
            let subject = Subject { pool: &pool, name: &name, selector: Some(&selector) };
            let text = Target::Vmclass.export(catalog(), subject).unwrap().text;
            let class: VirtualMachineClass = serde_saphyr::from_str(&text).unwrap();
            let available = status_of(&class, &nodes, catalog(), "").available_nodes;
            prop_assert_eq!(available.iter().map(|name| name.to_string()).collect::<Vec<_>>(), pool.hosts);
        }
    }
}

#[test]
fn a_pool_that_gains_nothing_is_not_made() {
    let hosts = [
        kvm("a", "Haswell", ""),
        kvm("b", "Haswell-noTSX", ""),
        kvm("c", "Skylake-Server", ""),
    ];
    let plan = planned(&hosts, 5, 1).unwrap();
    assert_eq!(
        (plan.pools.len(), plan.steps.len(), plan.score),
        (2, 2, plan.ideal_score)
    );
    let one = planned(&hosts, 1, 1).unwrap();
    assert_eq!(one.steps[1].gain, plan.score - one.score);
}

#[test]
fn vendors_are_never_mixed_to_meet_the_limits() {
    let hosts = [
        kvm("a", "Haswell", ""),
        kvm("b", "Haswell", ""),
        kvm("c", "EPYC", ""),
    ];
    assert!(matches!(
        planned(&hosts, 1, 1),
        Err(PlanError::TooFewPools(2))
    ));
    assert_eq!(planned(&hosts, 1, 2).unwrap().unplaced, ["c"]);
}

#[test]
fn past_twelve_types_the_plan_says_that_it_is_a_heuristic() {
    let extras =
        "adx avx512f clwb gfni la57 pku rdpid rdseed sha-ni smap umip vaes xsavec".split(' ');
    let hosts: Vec<_> = extras
        .map(|extra| kvm(extra, "Haswell", &format!("+{extra}")))
        .collect();
    assert!(planned(&hosts[..12], 3, 1).unwrap().exact);
    assert!(!planned(&hosts, 3, 1).unwrap().exact);
    assert_eq!(planned(&hosts, usize::MAX, 1).unwrap().pools.len(), 13);
}

#[test]
fn the_limits_of_a_pool_come_from_its_own_hosts() {
    let at = |name, model, hz| super::fleet::with_clock(kvm(name, model, ""), hz, true);
    let hosts = [
        at("slow", "Nehalem", 1_000_000_000),
        at("fast", "Icelake-Server", 3_000_000_000),
    ];
    let plan = planned(&hosts, 2, 1).unwrap();
    assert_eq!(plan.pools[1].pool.tsc_frequency_hz, Some(3_000_000_000));
}
