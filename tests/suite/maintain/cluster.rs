//! `maintain` on a real API server with kube-scheduler and real evictions. A stand-in plays KubeVirt.

use std::fs;
use std::process::Command;
use std::time::Instant;

use rayon::prelude::*;
use serde_json::{Value, json};

use super::kubevirt::{Delay, Flavour, Ledger, Mishap, StandIn, collection_of};
use crate::support::cluster::{CLASSES, NODES};
use crate::support::instances::{instance, launcher, node_labels};
use crate::support::process::Process;
use crate::support::wait::eventually;
use crate::support::{Run, class, cluster_40, kubevirt, text};

/// Saves `plan.json`, and returns the plan.
fn plan(stand_in: &StandIn, flags: &str) -> Value {
    let line = format!("drain --cluster --save plan.json -o json {flags}");
    Run::of(&mut stand_in.command(&line)).exits(0).json()
}

fn maintain(stand_in: &StandIn, flags: &str) -> Command {
    let mut command = stand_in.command(&format!("maintain --yes --settle 0 {flags}"));
    command.args(["--run", &stand_in.reboot_command()]);
    command
}

/// The KubeVirt object, with these limits on migrations in the cluster and from one node.
fn configure(stand_in: &StandIn, mut object: Value, [in_all, from_one]: [usize; 2]) {
    object["metadata"]["namespace"] = json!("default");
    object["spec"]["configuration"]["migrations"] = json!({"parallelMigrationsPerCluster": in_all, "parallelOutboundMigrationsPerNode": from_one});
    let collection = collection_of(&object);
    stand_in.cluster().create(&collection, &object);
    object["status"]["phase"] = json!("Deployed");
    kubevirt::set_status(
        stand_in.cluster(),
        &collection,
        "kubevirt",
        object["status"].take(),
    );
}

#[track_caller]
fn await_words(run: &mut Process, words: &str) {
    eventually(words, || !run.is_running() || run.log().contains(words));
    assert_says(&run.log(), words);
}

/// Waits until hostcap has read the fleet this many times more, and still runs.
#[track_caller]
fn let_it_read(stand_in: &StandIn, run: &mut Process, times: usize) {
    let reads = stand_in.world().ledger.reads + times;
    eventually("it has read again", || {
        !run.is_running() || stand_in.world().ledger.reads >= reads
    });
    assert!(run.is_running());
}

/// Waits for as long as the window gets further, or until hostcap has ended.
#[track_caller]
fn follow(stand_in: &StandIn, run: &mut Process, hosts: usize) {
    let done = || stand_in.world().ledger.maintained.len();
    while run.is_running() && done() < hosts {
        let before = done();
        eventually("a further host is maintained", || {
            !run.is_running() || done() > before
        });
    }
}

fn sorted(names: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    let mut names = Vec::from_iter(names.into_iter().map(|it| it.to_string()));
    names.sort();
    names
}

/// The targets that a VM's migrations asked for, each with how it ended.
fn tries<'l>(ledger: &'l Ledger, vm: &str) -> Vec<(&'l str, &'l str)> {
    let own = ledger.migrations.iter().filter(|(name, ..)| name == vm);
    own.map(|(_, to, outcome)| (&**to, *outcome)).collect()
}

#[track_caller]
fn assert_tried_another_target(ledger: &Ledger, vm: &str, first_outcome: &str) {
    let tries = tries(ledger, vm);
    assert_eq!([tries[0].1, tries[1].1], [first_outcome, "Succeeded"]);
    assert_ne!(tries[0].0, tries[1].0);
}

#[track_caller]
fn assert_says(output: &str, words: &str) {
    let flowing = Vec::from_iter(output.split_whitespace()).join(" ");
    assert!(flowing.contains(words), "no {words:?} in: {output}");
}

fn load_cluster_40(stand_in: &StandIn) {
    let cluster = stand_in.cluster();
    cluster_40::create_nodes_and_namespaces(cluster);
    let (instances, pods) = (cluster_40::objects("instances"), cluster_40::launchers());
    let mut objects = cluster_40::objects("vms");
    objects.extend(cluster_40::objects("instancetypes"));
    objects
        .par_iter()
        .for_each(|(name, object)| match instances.get(name) {
            Some(instance) => stand_in.add_guest(object, instance, &pods[name]),
            None => drop(cluster.create(&collection_of(object), object)),
        });
}

#[test]
#[ignore = "needs a cluster and the corpus"]
fn corpus_cluster_40_is_maintained_through_a_failed_migration_and_a_kill() {
    // KubeVirt's defaults would need a read of the whole fleet for every four moves.
    const LIMITS: [usize; 2] = [48, 26];
    let (began, stand_in) = (Instant::now(), StandIn::start(Flavour::KubeVirt));
    load_cluster_40(&stand_in);
    configure(
        &stand_in,
        cluster_40::objects("kubevirt")["kubevirt/kubevirt"].clone(),
        LIMITS,
    );
    stand_in.add_replicas("queue", &["spr-03", "spr-04", "icx-05", "clx-01"]);
    let plan = plan(
        &stand_in,
        "--all --at-once 2 --shut-down-stuck --assume storage",
    );
    let waves = plan["waves"].as_array().unwrap();
    let failing = text(&waves[1]["moves"][0]["vm"]);
    stand_in
        .world()
        .mishaps
        .insert(failing.to_owned(), Mishap::BreaksOff);
    let loaded = began.elapsed();

    let mut run = Process::spawn(&mut maintain(&stand_in, "plan.json"));
    follow(&stand_in, &mut run, 6);
    stand_in.world().delay = Some(Delay::EndOfMigrations);
    eventually("migrations are under way", || {
        !run.is_running() || stand_in.world().unfinished_migrations() >= 5
    });
    assert!(run.is_running());
    run.signal("KILL");
    assert_eq!(run.wait(), None);
    assert_says(&run.log(), "the connection broke");

    let mut run = Process::spawn(&mut maintain(&stand_in, "plan.json"));
    await_words(&mut run, "Waiting: still under way");
    stand_in.world().delay = None;
    follow(&stand_in, &mut run, 40);
    assert_eq!(run.wait(), Some(0));

    let ledger = stand_in.audit();
    assert_eq!(
        sorted(&ledger.maintained),
        sorted(cluster_40::nodes().keys())
    );
    for (wave, hosts) in waves.iter().zip(ledger.maintained.chunks(2)) {
        assert_eq!(wave["hosts"], json!(sorted(hosts)));
    }
    assert_eq!(stand_in.cordoned(), [""; 0]);
    assert!(ledger.most_at_once[0] <= LIMITS[0] && ledger.most_at_once[1] <= LIMITS[1]);
    assert_tried_another_target(&ledger, failing, "Failed");
    let shutdowns = waves
        .iter()
        .filter_map(|it| it["shutDown"].as_array())
        .flatten();
    let mut approved = Vec::from_iter(shutdowns.map(|it| text(&it["vm"])));
    for vm in &ledger.stopped {
        let at = approved.iter().position(|it| it == vm);
        approved.remove(at.unwrap_or_else(|| panic!("{vm} was stopped without approval")));
    }
    assert_eq!(sorted(&ledger.started), sorted(&ledger.stopped));
    assert!(ledger.stopped.len() >= 6 && ledger.evicted.len() >= 4);
    let moves = ledger
        .migrations
        .iter()
        .filter(|it| it.2 == "Succeeded")
        .count();
    assert_eq!(moves + 1, ledger.migrations.len());
    let status = Run::of(&mut stand_in.command("maintain plan.json --status -o json"));
    assert_eq!(status.exits(0).json()["movesDone"], moves);
    println!(
        "{moves} moves, at most {:?} at once, {} stops, {} evictions, {} reads; {loaded:.0?} to load, {:.0?} in all",
        ledger.most_at_once,
        ledger.stopped.len(),
        ledger.evicted.len(),
        ledger.reads,
        began.elapsed()
    );
}

/// Two empty nodes. Each story adds a host of its own.
fn small_cluster(flavour: Flavour) -> StandIn {
    let stand_in = StandIn::start(flavour);
    for name in ["spare-1", "spare-2"] {
        add_host(&stand_in, name);
    }
    stand_in
}

fn add_host(stand_in: &StandIn, name: &str) {
    stand_in.add_node(name, &node_labels(name, &[]));
}

/// A VM whose name begins with `stuck` cannot migrate.
fn add_vm(stand_in: &StandIn, flavour: Flavour, name: &str, host: &str) {
    let mut instance = instance(name, host, "ssse3");
    if name.starts_with("stuck") {
        instance["status"]["conditions"] = json!([{"type": "LiveMigratable", "status": "False", "reason": "InterfaceNotLiveMigratable"}]);
    }
    let mut vm = kubevirt::vm(name, None, instance["spec"].clone());
    if flavour == Flavour::Deckhouse {
        vm["apiVersion"] = json!("virtualization.deckhouse.io/v1alpha2");
        vm["spec"] = json!({"virtualMachineClassName": "generic", "cpu": {"cores": 1}, "memory": {"size": "8Gi"}});
    }
    instance["metadata"]["uid"] = json!(name);
    let mut pod = launcher(&instance);
    instance["metadata"]["uid"].take();
    (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
    pod["metadata"]["namespace"] = json!("default");
    stand_in.add_guest(&vm, &instance, &pod);
}

fn add_host_with(stand_in: &StandIn, flavour: Flavour, host: &str, vms: &[&str]) {
    add_host(stand_in, host);
    for vm in vms {
        add_vm(stand_in, flavour, vm, host);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_small_kubevirt_cluster_meets_every_obstacle() {
    let stand_in = small_cluster(Flavour::KubeVirt);
    let object = json!({"apiVersion": "kubevirt.io/v1", "kind": "KubeVirt", "metadata": {"name": "kubevirt"}});
    configure(&stand_in, object, [3, 2]);
    limits_hold_and_an_admins_cordon_stays(&stand_in);
    an_interrupted_run_undoes_its_work_and_excludes_others(&stand_in);
    pods_leave_only_with_consent_and_within_their_budget(&stand_in);
    a_pending_migration_is_withdrawn_and_a_vm_restarts_elsewhere(&stand_in);
    a_new_stuck_vm_stops_the_run_before_its_wave(&stand_in);
}

fn limits_hold_and_an_admins_cordon_stays(stand_in: &StandIn) {
    add_host_with(stand_in, Flavour::KubeVirt, "a", &["a1", "a2", "a3"]);
    add_host_with(stand_in, Flavour::KubeVirt, "b", &["b1", "b2"]);
    let cordon = |is_on: bool| {
        stand_in
            .cluster()
            .patch(NODES, "b", json!({"spec": {"unschedulable": is_on}}))
    };
    cordon(true);
    plan(stand_in, "a b --at-once 2");
    stand_in.world().delay = Some(Delay::EndOfMigrations);
    let mut run = Process::spawn(&mut maintain(stand_in, "plan.json --reboots"));
    await_words(&mut run, "Waiting: still under way");
    stand_in.world().delay = None;
    assert_eq!(run.wait(), Some(0));
    let ledger = stand_in.audit();
    assert_eq!(ledger.most_at_once, [3, 2]);
    assert_eq!(sorted(ledger.maintained), ["a", "b"]);
    assert_eq!(stand_in.cordoned(), ["b"]);
    cordon(false);
}

fn an_interrupted_run_undoes_its_work_and_excludes_others(stand_in: &StandIn) {
    add_host_with(stand_in, Flavour::KubeVirt, "c", &["stuck-c"]);
    plan(stand_in, "c --shut-down stuck-c");
    stand_in.world().delay = Some(Delay::EndOfStoppedVmsPods);
    let mut run = Process::spawn(&mut maintain(stand_in, "plan.json"));
    await_words(&mut run, "Shut down default/stuck-c on c");
    assert_eq!(stand_in.cordoned(), ["c"]);

    Run::of(&mut maintain(stand_in, "plan.json")).fails_with("another run of this plan is at work");
    let scratch = stand_in.cluster().scratch();
    fs::create_dir(scratch.join("other")).unwrap();
    fs::copy(scratch.join("plan.json"), scratch.join("other/plan.json")).unwrap();
    let run_copy =
        || Run::of(&mut maintain(stand_in, "other/plan.json")).fails_with("a copy of this plan");
    run_copy();

    run.signal("INT");
    await_words(&mut run, "Stopped: the operator interrupted it");
    stand_in.world().delay = Some(Delay::Starts);
    await_words(&mut run, "its volumes need a recovery");
    stand_in.world().delay = None;
    assert_eq!(run.wait(), Some(1));
    for words in [
        "Started default/stuck-c",
        "The window has stopped",
        "no host has a cordon",
    ] {
        assert_says(&run.log(), words);
    }
    assert_eq!(stand_in.cordoned(), [""; 0]);
    assert_eq!(stand_in.world().ledger.maintained, [""; 0]);
    let host = stand_in.world().node_of("default/stuck-c").unwrap();
    // Only the first file's record says how far the window is.
    run_copy();

    Run::of(&mut maintain(stand_in, "plan.json")).exits(0);
    let ledger = stand_in.audit();
    assert_eq!(ledger.maintained, ["c"]);
    assert_eq!(ledger.stopped.len(), if host == "c" { 2 } else { 1 });
}

fn pods_leave_only_with_consent_and_within_their_budget(stand_in: &StandIn) {
    add_host_with(stand_in, Flavour::KubeVirt, "d", &["d1"]);
    stand_in.add_pod("bare", "d", |pod| {
        drop(pod["metadata"]["ownerReferences"].take())
    });
    stand_in.add_pod("cache", "d", |pod| {
        pod["spec"]["volumes"] = json!([{"name": "data", "emptyDir": {}}])
    });
    stand_in.add_pod("daemon", "d", |pod| {
        pod["metadata"]["ownerReferences"][0]["kind"] = json!("DaemonSet")
    });
    stand_in.add_replicas("queue", &["d", "d"]);
    plan(stand_in, "d");
    for (flag, remedy) in [
        ("--force", "default/cache (add --delete-emptydir-data"),
        ("--delete-emptydir-data", "default/bare (add --force"),
    ] {
        let run = Run::of(&mut maintain(stand_in, &format!("plan.json {flag}"))).exits(1);
        assert_says(&run.stdout, remedy);
        let ledger = stand_in.audit();
        assert!(ledger.evicted.is_empty() && ledger.migrations.is_empty());
    }

    stand_in.world().delay = Some(Delay::NewReplicas);
    let mut run = Process::spawn(&mut maintain(
        stand_in,
        "plan.json --force --delete-emptydir-data",
    ));
    await_words(&mut run, "allows no eviction");
    let_it_read(stand_in, &mut run, 2);
    let ledger = stand_in.world().ledger.clone();
    assert_eq!(
        ledger.evicted,
        ["default/bare", "default/cache", "default/queue-a"]
    );
    assert_eq!((ledger.refused_evictions, ledger.maintained.len()), (1, 0));
    stand_in.world().delay = None;
    assert_eq!(run.wait(), Some(0));
    let ledger = stand_in.audit();
    assert_eq!(ledger.evicted[3..], ["default/queue-b"]);
    assert_eq!(ledger.maintained, ["d"]);
}

fn a_pending_migration_is_withdrawn_and_a_vm_restarts_elsewhere(stand_in: &StandIn) {
    add_host_with(stand_in, Flavour::KubeVirt, "e", &["e1", "stuck-e"]);
    plan(stand_in, "e --restart stuck-e");
    stand_in
        .world()
        .mishaps
        .insert("default/e1".to_owned(), Mishap::StaysPending);
    let run = Run::of(&mut maintain(stand_in, "plan.json --timeout 20s")).exits(0);
    assert_says(&run.stderr, "it did not begin in time");
    assert!(
        run.stderr.find("Started default/stuck-e").unwrap()
            < run.stderr.find("e is empty").unwrap()
    );
    let ledger = stand_in.audit();
    assert_tried_another_target(&ledger, "default/e1", "withdrawn");
    assert_eq!([ledger.stopped, ledger.started], [["default/stuck-e"]; 2]);
    assert_ne!(stand_in.world().node_of("default/stuck-e").unwrap(), "e");
}

fn a_new_stuck_vm_stops_the_run_before_its_wave(stand_in: &StandIn) {
    add_host_with(stand_in, Flavour::KubeVirt, "f", &["f1"]);
    plan(stand_in, "f --shut-down-stuck");
    add_vm(stand_in, Flavour::KubeVirt, "stuck-new", "f");
    let run = Run::of(&mut maintain(stand_in, "plan.json")).exits(1);
    assert_says(
        &run.stdout,
        "default/stuck-new cannot leave f within what the plan approves",
    );
    let ledger = stand_in.audit();
    assert!(
        ledger.migrations.is_empty() && ledger.stopped.is_empty() && ledger.maintained.is_empty()
    );
    assert_eq!(stand_in.cordoned(), [""; 0]);
}

#[test]
#[ignore = "needs a cluster"]
fn deckhouse_migrates_stops_and_starts_through_operations() {
    let stand_in = small_cluster(Flavour::Deckhouse);
    let generic = class(
        "generic",
        json!({"cpu": {"type": "Model", "model": "Nehalem"}}),
    );
    stand_in.cluster().create(CLASSES, &generic);
    let vms = [
        "web",
        "failing",
        "unscheduled",
        "stuck-off",
        "stuck-restarted",
    ];
    add_host_with(&stand_in, Flavour::Deckhouse, "a", &vms);
    stand_in.world().mishaps.extend([
        ("default/failing".to_owned(), Mishap::BreaksOff),
        ("default/unscheduled".to_owned(), Mishap::StaysUnscheduled),
    ]);
    plan(
        &stand_in,
        "a --shut-down stuck-off --restart stuck-restarted",
    );
    let mut run = Process::spawn(&mut maintain(&stand_in, "plan.json --timeout 20s"));
    assert_eq!(run.wait(), Some(0));
    assert_says(&run.log(), "the connection broke");

    let ledger = stand_in.audit();
    assert_eq!(tries(&ledger, "default/web").len(), 1);
    assert_tried_another_target(&ledger, "default/failing", "Failed");
    assert_tried_another_target(&ledger, "default/unscheduled", "withdrawn");
    assert_eq!(
        [ledger.stopped, ledger.started],
        [["default/stuck-restarted", "default/stuck-off"]; 2]
    );
    assert_eq!(ledger.maintained, ["a"]);
    assert_eq!(stand_in.cordoned(), [""; 0]);
}
