//! The planner against the rules and the exhaustive search of [`World`].

use std::cell::Cell;
use std::ops::Range;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;
use proptest::{bool, option};

use super::world::{Guest, Machine, Rule, RuleKind, World, number};
use crate::analysis::CheckOptions;
use crate::vm::Answer;

fn machine() -> impl Strategy<Value = Machine> {
    let size = (
        8..17_u64,
        select(vec![0, 4, 4, 8]),
        select(vec![3, 5, 20, 20]),
    );
    let other_pod = (0..3_u64, option::weighted(0.1, 0..3_usize));
    (
        select(vec![0, 1, 2, 2, 2]),
        size,
        0..3_usize,
        bool::weighted(0.6),
        other_pod,
    )
        .prop_map(
            |(generation, size, zone, is_drained, (other_memory, shuns))| Machine {
                generation,
                size: size.into(),
                zone,
                is_drained,
                other_memory,
                shuns,
                votes: false,
            },
        )
}

fn guest() -> impl Strategy<Value = Guest> {
    let kind = select(vec![
        RuleKind::Avoid,
        RuleKind::Avoid,
        RuleKind::Seek,
        RuleKind::Spread,
    ]);
    let rule = (kind, 0..3_usize, any::<bool>()).prop_map(|(kind, app, by_zone)| Rule {
        kind,
        app,
        by_zone,
    });
    let size = (1..8_u64, select(vec![0, 0, 0, 0, 0, 2, 4]));
    let cpu = option::weighted(0.8, select(vec![0, 0, 0, 1, 2]));
    let state = (bool::weighted(0.05), bool::weighted(0.05));
    (
        0..1000_usize,
        cpu,
        size,
        0..3_usize,
        option::weighted(0.2, rule),
        state,
    )
        .prop_map(
            |(host, generation, (memory, hugepages), app, rule, (is_pinned, is_stopped))| Guest {
                host,
                generation,
                next_generation: None,
                memory,
                hugepages,
                app,
                rule,
                is_pinned,
                is_stopped,
            },
        )
}

/// Each VM is on a host that can run it and has room for it, but rules between pods may be broken.
fn world(hosts: Range<usize>, vms: Range<usize>) -> impl Strategy<Value = World> {
    (
        vec(machine(), hosts),
        vec(guest(), vms),
        1..4_usize,
        bool::weighted(0.2),
    )
        .prop_map(|(hosts, guests, at_once, returns_poorer)| {
            let mut free: Vec<_> = hosts
                .iter()
                .map(|host| [host.size[0] - host.other_memory, host.size[1]])
                .collect();
            let seat = |mut vm: Guest| {
                let fits = |at: &usize| {
                    free[*at][0] >= vm.memory
                        && free[*at][1] >= vm.hugepages
                        && vm.generation <= Some(hosts[*at].generation)
                };
                vm.host = (0..hosts.len())
                    .map(|step| (vm.host + step) % hosts.len())
                    .find(fits)?;
                free[vm.host] = [
                    free[vm.host][0] - vm.memory,
                    free[vm.host][1] - vm.hugepages,
                ];
                Some(vm)
            };
            let vms = guests.into_iter().filter_map(seat).collect();
            World {
                hosts,
                vms,
                at_once,
                returns_poorer,
                ..World::default()
            }
        })
}

/// A world in which plans can do more than move VMs, and some hosts vote.
fn world_with_options() -> impl Strategy<Value = World> {
    let changes = vec((option::weighted(0.3, 0..3_usize), bool::weighted(0.2)), 6);
    let flags = [0.5, 0.6, 0.2, 0.3].map(bool::weighted);
    (
        world(2..5, 2..6),
        flags,
        changes,
        vec(bool::weighted(0.3), 4),
    )
        .prop_map(|(mut world, flags, changes, votes)| {
            [
                world.shuts_down_stuck,
                world.is_scheduled,
                world.grows_pools,
                world.evicts_pods,
            ] = flags;
            for (vm, (next_generation, is_pinned)) in world.vms.iter_mut().zip(changes) {
                (vm.next_generation, vm.is_pinned) = (next_generation, is_pinned);
            }
            for (host, votes) in world.hosts.iter_mut().zip(votes) {
                host.votes = votes;
            }
            world
        })
}

/// Runs a test that says which of some outcomes it met, and requires enough of each.
fn for_worlds<const N: usize>(
    cases: u32,
    worlds: impl Strategy<Value = World>,
    least: [u32; N],
    test: impl Fn(&World) -> [bool; N],
) {
    let met = Cell::new([0; N]);
    let counted = |world: World| {
        let (so_far, now) = (met.get(), test(&world));
        met.set(std::array::from_fn(|at| so_far[at] + u32::from(now[at])));
        Ok(())
    };
    TestRunner::new(crate::seeded(cases))
        .run(&worlds, counted)
        .unwrap();
    assert!(
        met.get()
            .iter()
            .zip(least)
            .all(|(met, least)| *met >= least),
        "{met:?}"
    );
}

#[test]
fn small_fleets_agree_with_exhaustive_search() {
    for_worlds(600, world(2..5, 2..8), [100, 100, 10], |world| {
        let inputs = world.inputs();
        let drain = inputs.drain();
        world.replay(&drain);
        assert_eq!(
            drain.answer,
            if world.has_plan() {
                Answer::Yes
            } else {
                Answer::No
            }
        );
        let moves_aside = drain
            .waves
            .iter()
            .flat_map(|wave| &wave.moves)
            .any(|planned| planned.aside);
        [drain.ok, !drain.ok, drain.ok && moves_aside]
    });
}

#[test]
fn whatever_the_options_allow_a_yes_replays_and_a_no_has_no_plan() {
    for_worlds(1500, world_with_options(), [300, 200, 10, 3, 50], |world| {
        let inputs = world.inputs();
        let drain = inputs.drain();
        // A plan must hold even if the evicted pods come back.
        let cautious = World {
            evicts_pods: false,
            ..world.clone()
        };
        cautious.replay(&drain);
        let is_no = drain.answer == Answer::No;
        assert!(!(is_no && world.has_plan()), "{drain:#?}");
        let mut restarts = drain.waves.iter().flat_map(|wave| &wave.shut_down);
        [
            drain.ok,
            is_no,
            is_no && world.shuts_down_stuck && !drain.blocked.is_empty(),
            drain.ok && restarts.any(|it| it.restarts_on != it.host),
            drain.waves.iter().any(|wave| wave.costs_quorum()),
        ]
    });
}

#[test]
fn a_plan_is_found_wherever_growing_the_pools_makes_one() {
    for_worlds(400, world(2..5, 2..7), [5], |fixed| {
        let world = World {
            grows_pools: true,
            ..fixed.clone()
        };
        let inputs = world.inputs();
        let drain = inputs.drain();
        world.replay(&drain);
        assert_eq!(drain.ok, world.has_plan());
        [drain.ok && !fixed.has_plan()]
    });
}

#[test]
fn a_check_and_the_gauge_cost_a_quorum_where_a_wave_would() {
    for_worlds(200, world_with_options(), [20], |world| {
        let inputs = world.inputs();
        let options = CheckOptions {
            drain: inputs.options.hosts.clone(),
            ..CheckOptions::default()
        };
        let check = inputs.fleet().check(&inputs.vms, &options).unwrap();
        let is_lost = check.quorums.iter().any(|it| it.is_obstacle());
        assert_eq!(is_lost, !world.keeps_quorum(world.drained()));
        assert!(!(is_lost && check.ok));
        for room in inputs.fleet().drainable(&inputs.vms) {
            let holds = world.keeps_quorum(1 << number(room.host));
            assert_eq!(room.keeps_quorums == Answer::Yes, holds);
            assert!(holds || room.drainable == Answer::No);
        }
        [is_lost]
    });
}

#[test]
fn every_plan_replays_on_an_independent_ledger() {
    for_worlds(60, world(14..40, 35..80), [1, 20, 20], |world| {
        let inputs = world.inputs();
        let drain = inputs.drain();
        world.replay(&drain);
        let moves = || drain.waves.iter().flat_map(|wave| &wave.moves);
        [
            drain.ok,
            moves().any(|planned| planned.aside),
            moves().any(|planned| planned.step > 1),
        ]
    });
}

#[test]
fn a_plan_does_not_depend_on_the_order_of_hosts_and_pods() {
    for_worlds(10, world(14..20, 35..40), [5], |world| {
        let (inputs, mut reversed) = (world.inputs(), world.inputs());
        reversed.hosts.reverse();
        reversed.pods.reverse();
        reversed.options.hosts.reverse();
        assert_eq!(inputs.drain(), reversed.drain());
        [inputs.drain().summary.moves > 10]
    });
}

#[test]
fn a_check_lists_the_moves_and_strands_the_vms_that_the_rules_say() {
    for_worlds(300, world(2..5, 2..8), [40, 40, 20], |world| {
        let inputs = world.inputs();
        let options = CheckOptions {
            drain: inputs.options.hosts.clone(),
            ..CheckOptions::default()
        };
        let check = inputs.fleet().check(&inputs.vms, &options).unwrap();
        let strands = check
            .vms
            .iter()
            .filter_map(|vm| Some(vm.stranded.as_ref()?.answer))
            .max();
        assert_eq!(
            strands,
            (!world.can_evict(world.drained())).then_some(Answer::No)
        );
        // A check's moves leave free room out.
        let mut roomy = world.clone();
        roomy
            .vms
            .iter_mut()
            .for_each(|vm| (vm.memory, vm.hugepages) = (0, 0));
        roomy.hosts.iter_mut().for_each(|host| host.size[2] = 99);
        for (at, vm) in check
            .vms
            .iter()
            .enumerate()
            .filter(|(at, _)| !world.vms[*at].is_stopped)
        {
            let Guest {
                memory, hugepages, ..
            } = world.vms[at];
            let is_large_enough = |to: &usize| {
                world.hosts[*to].size[0] >= memory && world.hosts[*to].size[1] >= hugepages
            };
            let allowed = (0..world.hosts.len())
                .filter(is_large_enough)
                .filter(|to| roomy.allows(&roomy.start(), at, *to));
            let listed: Vec<_> = vm.moves[0].to.iter().map(number).collect();
            assert_eq!(listed, allowed.collect::<Vec<_>>(), "{}", vm.name);
            assert_eq!(listed.len(), vm.moves[0].to.len());
        }
        [
            strands.is_none(),
            strands.is_some(),
            check.vms.iter().any(|vm| !vm.kept_off.is_empty()),
        ]
    });
}

#[test]
fn a_host_is_drainable_or_not_only_where_exhaustive_search_agrees() {
    for_worlds(300, world(2..6, 2..10), [100, 100], |world| {
        let inputs = world.inputs();
        let rooms = inputs.fleet().drainable(&inputs.vms);
        for room in rooms
            .iter()
            .filter(|room| room.drainable != Answer::Unknown)
        {
            assert_eq!(
                room.drainable == Answer::Yes,
                world.can_evict(1 << number(room.host)),
                "{}",
                room.host
            );
        }
        [Answer::Yes, Answer::No].map(|answer| rooms.iter().any(|room| room.drainable == answer))
    });
}

/// The search hides a wrong proof on a small fleet, so this asks the proofs alone.
#[test]
fn no_proof_holds_where_a_plan_exists() {
    use crate::analysis::drain::{DrainScope, Simulation};
    let worlds = prop_oneof![world(2..5, 2..8), world_with_options()];
    for_worlds(1200, worlds, [30], |world| {
        let world = World {
            returns_poorer: false,
            ..world.clone()
        };
        let inputs = world.inputs();
        let fleet = inputs.fleet();
        let drained = inputs.options.hosts.iter().map(String::as_str).collect();
        let scope = DrainScope::new(&fleet, &inputs.vms, &drained, None);
        let mut simulation = Simulation::new(&fleet, &scope, &[], 100);
        let pinned = (0..world.vms.len()).filter(|vm| world.vms[*vm].is_pinned);
        let mut downtimes = crate::analysis::simulation::Downtimes::default();
        downtimes.shutdowns.named = pinned.map(Into::into).collect();
        downtimes.shutdowns.any = world.shuts_down_stuck;
        simulation.prepare_for_waves(&fleet, downtimes);
        let homes = scope.vms.iter_enumerated().filter_map(|(vm, (_, host))| {
            Some((vm, [host.filter(|it| scope.drained.contains(*it))?]))
        });
        let homes: Vec<_> = homes.collect();
        let homes = Vec::from_iter(homes.iter().map(|(vm, host)| (*vm, &host[..])));
        let is_proven = !simulation.prove(&homes).is_empty();
        assert!(!(is_proven && world.has_plan()));
        [is_proven]
    });
}
