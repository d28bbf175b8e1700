//! Whole windows in a simulated fleet, with failing moves, new VMs, poorer hosts and kills.

mod examples;
mod world;

use world::{Troubles, World};

use super::{Event, HostStage};

/// Runs a plan to its end as an operator would: again after each death, and after mending each stop.
/// Returns the causes of the stops.
fn carry_out(world: &mut World) -> Vec<String> {
    let (saved, mut stops) = (world.plan.clone().unwrap(), Vec::new());
    for _ in 0..5_000 {
        let progress = world.progress();
        if progress.is_finished() {
            world.assert_whole();
            return stops;
        }
        let word = |host: &String| match (progress.stage(host), world.was_maintained(host)) {
            (HostStage::WithCommand, true) => Some(Event::Maintained { host: host.clone() }),
            (HostStage::WithCommand, false) => Some(Event::Repeated { host: host.clone() }),
            _ => None,
        };
        let words = progress.hosts.keys().filter_map(word).collect();
        if let Some(cause) = world.run(&saved, words) {
            assert!(stops.len() < 12, "{stops:#?}");
            world.mend();
            stops.push(cause);
        }
    }
    panic!("the window does not end: {:#?}", world.record);
}

#[test]
fn no_vm_is_lost_and_each_host_is_maintained_once_whatever_goes_wrong() {
    let (mut windows, mut stops, mut all) = (0, Vec::new(), Vec::new());
    for seed in 0..80 {
        let mut world = World::seeded(seed);
        if world.save_plan(|_| {}) {
            println!("seed {seed}");
            world.troubles = Troubles::ALL;
            stops.extend(carry_out(&mut world));
            all.extend(world.record.into_iter().map(|entry| entry.event));
            windows += 1;
        }
    }
    let count = |is_it: fn(&Event) -> bool| all.iter().filter(|it| is_it(it)).count();
    let counts = [
        ("windows", windows),
        ("runs", count(|it| matches!(it, Event::Began { .. }))),
        (
            "failed jobs",
            count(|it| matches!(it, Event::Failed { .. })),
        ),
        (
            "lost launches",
            count(|it| matches!(it, Event::Dropped { .. })),
        ),
        (
            "new plans",
            count(|it| matches!(it, Event::Replanned { .. })),
        ),
        (
            "repeated commands",
            count(|it| matches!(it, Event::Repeated { .. })),
        ),
        (
            "poorer hosts",
            count(|it| matches!(it, Event::Back { lost, .. } if !lost.is_empty())),
        ),
        ("stops", stops.len()),
    ];
    println!("{counts:?}");
    assert!(counts.iter().all(|(_, number)| *number >= 10), "{counts:?}");
}

#[test]
fn a_kill_at_each_single_step_changes_nothing_of_the_result() {
    for has_nodes in [true, false] {
        let start = || {
            let mut world = World::of(has_nodes, &[2, 2], &[(0, 1, 2), (1, 1, 2)]);
            world.vms[0].is_pinned = true;
            assert!(world.save_plan(|it| it.shut_down_stuck = true));
            world
        };
        let mut undisturbed = start();
        carry_out(&mut undisturbed);
        assert!(undisturbed.effects > 50);
        for step in 0..undisturbed.effects {
            let mut world = start();
            world.fuse = Some(step);
            assert_eq!(carry_out(&mut world), Vec::<String>::new(), "step {step}");
            assert_eq!(world.vms[0].stops, 1, "step {step}");
        }
    }
}

#[test]
fn an_undisturbed_window_makes_exactly_the_approved_moves() {
    for seed in 0..40 {
        // A scheduler may start a VM elsewhere than the plan counts it.
        let mut world = World::seeded(seed);
        if world.has_nodes && world.vms.iter().any(|vm| vm.is_pinned) || !world.save_plan(|_| {}) {
            continue;
        }
        assert_eq!(carry_out(&mut world), Vec::<String>::new(), "seed {seed}");
        let saved = world.plan.clone().unwrap();
        let drain = saved.approved().unwrap().drain;
        let waves = drain.waves.iter().map(|it| &it.moves);
        let approved = waves
            .chain(drain.rebalance.as_ref().map(|it| &it.moves))
            .flatten();
        let mut approved = Vec::from_iter(
            approved.map(|it| format!("Moved {} from {} to {}", it.vm, it.from, it.to)),
        );
        let mut made = world.lines();
        made.retain(|line| line.starts_with("Moved"));
        approved.sort();
        made.sort();
        assert_eq!(made, approved, "seed {seed}");
    }
}
