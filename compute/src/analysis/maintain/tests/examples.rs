//! Each reason to stop, and what a stop leaves behind.

use super::carry_out;
use super::world::World;

fn run(world: &mut World) -> String {
    let saved = world.plan.clone().unwrap();
    world.run(&saved, Vec::new()).unwrap_or_default()
}

fn only(hosts: &[&str]) -> Vec<String> {
    hosts.iter().map(|it| (*it).to_owned()).collect()
}

#[track_caller]
fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "no {words:?} in: {text}");
}

#[test]
fn a_failed_move_is_tried_on_another_target_and_at_most_three_times() {
    for (bad_targets, failures) in [(vec![1], 0..2), (vec![2], 0..2), (vec![1, 2], 3..4)] {
        let mut world = World::of(true, &[2, 2, 2], &[(0, 1, 2)]);
        world.save_plan(|it| it.hosts = only(&["h0"]));
        world.bad_targets = bad_targets.clone();
        let cause = run(&mut world);
        let failed = world
            .lines()
            .iter()
            .filter(|it| it.starts_with("FAILED"))
            .count();
        assert!(failures.contains(&failed), "{:#?}", world.lines());
        assert_eq!(
            cause.contains("3 tries") && cause.contains("the link broke"),
            failed == 3
        );
        assert_eq!(world.was_maintained("h0"), failed < 3);
        assert!(!bad_targets.contains(&world.vms[0].host) && world.hosts[0].cordon.is_none());
    }
}

#[test]
fn a_vm_that_a_move_has_ended_stops_the_run_once() {
    let mut world = World::of(true, &[2, 2], &[(0, 1, 2)]);
    world.save_plan(|it| it.hosts = only(&["h0"]));
    (world.bad_targets, world.crashes) = (vec![1], true);
    assert_says(&run(&mut world), "v0 does not run after the move");
    assert!(!world.was_maintained("h0"));
    assert_eq!(run(&mut world), "");
}

#[test]
fn a_shutdown_that_was_not_in_the_plan_is_not_made_although_the_flag_allowed_any() {
    let mut world = World::of(true, &[2, 2], &[(0, 1, 2), (0, 1, 2)]);
    world.save_plan(|it| (it.hosts, it.shut_down_stuck) = (only(&["h0"]), true));
    world.vms[1].is_pinned = true;
    assert_says(
        &run(&mut world),
        "v1 cannot leave h0 within what the plan approves",
    );
    assert_eq!((world.vms[0].host, world.vms[1].stops), (0, 0));

    // A VM that the admin has named may be shut down, even if the plan moved it.
    world.vms[1].is_pinned = false;
    world.save_plan(|it| (it.hosts, it.shut_down) = (only(&["h0"]), only(&["v1"])));
    world.vms[1].is_pinned = true;
    assert!(carry_out(&mut world).is_empty());
    assert_eq!(world.vms[1].stops, 1);
}

#[test]
fn a_denied_cordon_stops_the_run_at_once() {
    let mut world = World::of(true, &[2, 2], &[(0, 1, 2)]);
    world.save_plan(|it| it.hosts = only(&["h0"]));
    world.denies_cordons = true;
    assert_eq!(run(&mut world), "forbidden");
    assert_eq!(world.vms[0].host, 0);
    world.denies_cordons = false;
    assert_eq!(run(&mut world), "");
    assert!(world.was_maintained("h0"));
}

#[test]
fn a_lost_quorum_stops_the_run_before_the_wave() {
    let mut world = World::of(true, &[2, 2, 2], &[(0, 1, 2)]);
    world.hosts.iter_mut().for_each(|it| it.votes = true);
    assert!(world.save_plan(|it| it.hosts = only(&["h0"])));
    world.hosts[2].outage = Some((0, u64::MAX));
    assert_says(&run(&mut world), "the quorum of etcd needs 2 of 3");
    assert!(world.vms[0].host == 0 && world.hosts[0].cordon.is_none());
}

#[test]
fn a_poorer_host_stops_the_run_only_if_the_next_wave_needs_what_it_lost() {
    for (generation, stops) in [(1, false), (2, true)] {
        let mut world = World::of(false, &[2, 2], &[(1, generation, 2)]);
        assert!(world.save_plan(|_| {}));
        world.hosts[0].returns_poorer = true;
        let cause = run(&mut world);
        assert_eq!(
            cause.contains("h0 came back without pclmuldq"),
            stops,
            "{cause}"
        );
        assert_eq!(world.was_maintained("h1"), !stops);
    }
}

#[test]
fn a_vm_is_not_shut_down_if_it_needs_what_an_earlier_host_has_lost() {
    let mut world = World::of(false, &[2, 2], &[(1, 2, 2)]);
    world.vms[0].is_pinned = true;
    assert!(world.save_plan(|it| it.shut_down_stuck = true));
    world.hosts[0].returns_poorer = true;
    assert_says(&run(&mut world), "it might not start again");
    assert_eq!(world.vms[0].stops, 0);
}

#[test]
fn an_interruption_undoes_its_own_cordons_and_starts_what_was_stopped_in_vain() {
    let mut world = World::of(true, &[2, 2, 2], &[(0, 1, 2)]);
    world.vms[0].is_pinned = true;
    world.hosts[1].cordon = Some(false);
    let two = 2.try_into().unwrap();
    world.save_plan(|it| {
        (it.hosts, it.at_once, it.shut_down_stuck) = (only(&["h0", "h1"]), two, true)
    });
    world.interrupts_at = Some("Beginning the shutdown");
    assert_says(&run(&mut world), "interrupted");
    assert_eq!((world.vms[0].stops, world.vms[0].is_off), (1, false));
    assert_eq!(
        (world.hosts[0].cordon, world.hosts[1].cordon),
        (None, Some(false))
    );
    assert!(carry_out(&mut world).is_empty());
    assert_eq!(world.hosts[1].cordon, Some(false));
}

#[test]
fn a_host_that_was_handed_over_keeps_its_cordon_and_its_command_is_not_repeated_unasked() {
    let mut world = World::of(true, &[2, 2], &[(0, 1, 2)]);
    world.save_plan(|it| it.hosts = only(&["h0"]));
    world.interrupts_at = Some("running the command");
    run(&mut world);
    assert_eq!(world.hosts[0].cordon, Some(true));
    let handed_over = world
        .lines()
        .iter()
        .position(|it| it.contains("running the command"));
    world.record.truncate(handed_over.unwrap() + 1);
    assert_says(&run(&mut world), "--repeat h0");
    assert_eq!(world.hosts[0].cordon, Some(true));
    assert!(carry_out(&mut world).is_empty());
}

#[test]
fn a_stuck_vm_restarts_on_another_host_before_its_own_goes_down() {
    for has_nodes in [true, false] {
        let mut world = World::of(has_nodes, &[2, 1, 2], &[(0, 2, 2)]);
        world.vms[0].is_pinned = true;
        assert!(world.save_plan(|it| (it.hosts, it.restart) = (only(&["h0"]), only(&["v0"]))));
        assert!(carry_out(&mut world).is_empty());
        let lines = world.lines();
        let place = |words| lines.iter().position(|it| it.contains(words)).unwrap();
        assert!(
            place("tarted v0") < place("running the command"),
            "{lines:#?}"
        );
        assert_eq!((world.vms[0].host, world.vms[0].stops), (2, 1));
    }
}

#[test]
fn a_host_that_does_not_come_back_stops_the_run_at_the_timeout() {
    let mut world = World::of(true, &[2, 2], &[(0, 1, 2)]);
    world.save_plan(|it| it.hosts = only(&["h0"]));
    world.interrupts_at = Some("has been maintained");
    run(&mut world);
    world.hosts[0].outage = Some((0, u64::MAX));
    assert_says(&run(&mut world), "(--timeout): h0 is not back");
    assert_eq!(world.hosts[0].cordon, Some(true));
}

#[test]
fn the_time_left_follows_the_pace_of_the_waves_so_far() {
    let mut world = World::of(true, &[2, 2, 2], &[]);
    world.save_plan(|_| {});
    let saved = world.plan.clone().unwrap();
    let plan = saved.approved().unwrap();
    assert_eq!(world.progress().status(&plan).seconds_left, 3 * 15 * 60);
    world.interrupts_at = Some("Wave 1 is done");
    run(&mut world);
    let first_wave = world.record.last().unwrap().at.since(world.record[0].at);
    assert_eq!(
        world.progress().status(&plan).seconds_left,
        2 * first_wave.as_secs()
    );
}

#[test]
fn a_guest_that_shuts_down_only_after_the_run_has_given_up_is_started_again() {
    for (has_nodes, restarts) in [(true, true), (true, false), (false, true), (false, false)] {
        let mut world = World::of(has_nodes, &[2, 2], &[(0, 1, 2)]);
        (world.vms[0].is_pinned, world.guests_are_slow) = (true, true);
        world.save_plan(|it| {
            (it.hosts, it.restart_stuck, it.shut_down_stuck) = (only(&["h0"]), restarts, !restarts)
        });
        assert_says(&run(&mut world), "it timed out");
        (world.vms[0].is_off, world.guests_are_slow) = (true, false);
        let cause = run(&mut world);
        // A restart that has ended on the VM's own host was its one downtime.
        assert!(
            cause.is_empty() || restarts && cause.contains("has had all the downtime"),
            "{cause}"
        );
        assert!(!world.vms[0].is_off);
    }
}

#[test]
fn a_move_that_never_ends_stops_the_run_and_a_vm_that_then_dies_unseen_is_reported() {
    let mut world = World::of(false, &[2, 2], &[(0, 1, 2)]);
    world.save_plan(|it| it.hosts = only(&["h0"]));
    world.moves_hang = true;
    assert_says(
        &run(&mut world),
        "(--timeout): still under way: the move of v0",
    );
    world.forget_jobs();
    world.vms[0].is_off = true;
    assert_says(&run(&mut world), "v0 does not run after the move");
}

#[test]
fn a_vm_is_not_shut_down_on_a_node_that_keeps_the_admins_cordon_if_no_other_takes_it() {
    let mut world = World::of(true, &[2, 1], &[(0, 2, 2)]);
    assert!(world.save_plan(|it| (it.hosts, it.shut_down_stuck) = (only(&["h0"]), true)));
    world.hosts[0].cordon = Some(false);
    assert_says(&run(&mut world), "the node was cordoned before its wave");
    world.hosts[0].cordon = None;
    assert!(carry_out(&mut world).is_empty());
}

#[test]
fn a_host_that_stays_away_keeps_no_vm_of_another_host_down() {
    for has_nodes in [true, false] {
        let mut world = World::of(has_nodes, &[2, 1, 1], &[(0, 2, 2)]);
        let two = 2.try_into().unwrap();
        assert!(world.save_plan(
            |it| (it.hosts, it.at_once, it.shut_down_stuck) = (only(&["h0", "h1"]), two, true)
        ));
        world.interrupts_at = Some("has been maintained");
        run(&mut world);
        world.hosts[1].outage = Some((0, u64::MAX));
        assert_says(&run(&mut world), "h1 is not back");
        assert!(!world.vms[0].is_off && world.hosts[0].cordon.is_none());
    }
}
