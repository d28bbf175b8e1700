//! Every command gives the same answers on clusters whose VMs crowd, attract and repel one another,
//! and whose clocks differ, in whatever order the objects come.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use hostcap_compute::Fleet;
use hostcap_compute::analysis::{
    AdoptOptions, Check, CheckOptions, Checked, DiffOptions, Drain, DrainOptions, Migration,
    NextStep,
};
use hostcap_compute::class::sizing::Size;
use hostcap_compute::platform::Workloads;
use hostcap_compute::vm::{Answer, Topic};
use serde_json::{Value, json};

use super::world::{Seen, World, definitions, launcher, migratable, node, pick, placed_like, read};
use super::{class, sized, template};
use crate::support::kubevirt::{instance, vm};

const CLUSTERS: u64 = 80;
const HOSTNAME: &str = "kubernetes.io/hostname";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const CLOCKS: [u64; 2] = [2_000_000_000, 2_400_000_000];

struct Cluster {
    nodes: Vec<Value>,
    /// VMs, instances and pods.
    objects: Vec<Value>,
}

impl Cluster {
    fn random(rng: &mut Rng) -> Self {
        let names = [
            "broadwell-1",
            "broadwell-2",
            "skylake-1",
            "skylake-2",
            "icelake-1",
        ];
        let size = rng.usize(3..=5);
        let names = rng.choose_multiple(names, size);
        let mut cluster = Self {
            nodes: names.iter().map(|name| random_node(rng, name)).collect(),
            objects: Vec::new(),
        };
        for number in 0..rng.usize(3..=7) {
            let (vm, host) = (random_vm(rng, number), pick(rng, &names));
            if number == 0 || rng.u8(..5) > 0 {
                cluster.objects.extend(running(&vm, host));
            }
            cluster.objects.push(vm);
        }
        cluster
    }

    fn world(&self) -> World {
        World {
            objects: self.objects.clone(),
            ..World::of(self.nodes.clone())
        }
    }

    fn workloads(&self) -> Workloads {
        let mut known = definitions(&self.objects);
        known.has_all_instances = true;
        known.context.mark_policies_listed();
        known.into_workloads_and_pods().unwrap()
    }

    fn of_kind(&self, kind: &str, name: &str) -> Option<&Value> {
        let name = name.trim_start_matches("default/");
        (self.objects.iter()).find(|it| it["kind"] == kind && it["metadata"]["name"] == name)
    }

    /// The cluster with these objects in place of those of their kinds and names.
    fn with(&self, changed: &[Value]) -> Self {
        let key = |it: &Value| [it["kind"].clone(), it["metadata"]["name"].clone()];
        let is_kept = |it: &&Value| changed.iter().all(|new| key(new) != key(it));
        let kept = self.objects.iter().filter(is_kept);
        Self {
            nodes: self.nodes.clone(),
            objects: kept.chain(changed).cloned().collect(),
        }
    }

    /// What `check` says of one VM's start and move.
    fn answers(&self, name: &str) -> (Answer, Option<Answer>) {
        let (world, workloads) = (self.world(), self.workloads());
        let check = check(&world.fleet().with_workloads(&workloads), &workloads, &[]);
        let vm = check.vms.iter().find(|vm| vm.name == name).unwrap();
        (vm.can_start, vm.can_move)
    }
}

fn random_node(rng: &mut Rng, name: &str) -> Value {
    let mut node = node(name);
    let labels = &mut node["metadata"]["labels"];
    labels["zone"] = json!(pick(rng, &["a", "b"]));
    labels["cpu-feature.node.kubevirt.io/invtsc"] = json!("true");
    labels["cpu-timer.node.kubevirt.io/tsc-frequency"] = json!(pick(rng, &CLOCKS).to_string());
    labels["cpu-timer.node.kubevirt.io/tsc-scalable"] = json!(rng.bool().to_string());
    node["status"]["allocatable"]["memory"] = json!(pick(rng, &["14Gi", "20Gi", "64Gi"]));
    node
}

fn random_pod_term(rng: &mut Rng) -> Value {
    json!({
        "labelSelector": {"matchLabels": {"app": pick(rng, &["db", "web"])}},
        "topologyKey": pick(rng, &[HOSTNAME, HOSTNAME, "zone"]),
    })
}

fn random_vm(rng: &mut Rng, number: usize) -> Value {
    let mut spec = migratable(sized(1, pick(rng, &["2Gi", "4Gi", "8Gi"])));
    spec["evictionStrategy"] = json!("LiveMigrate");
    spec["domain"]["cpu"]["model"] = json!("Westmere");
    if rng.u8(..4) == 0 {
        spec["domain"]["cpu"]["features"] = json!([{"name": "invtsc", "policy": "require"}]);
    }
    let mut term = random_pod_term(rng);
    match rng.u8(..8) {
        0 | 1 => spec["affinity"] = json!({"podAntiAffinity": {REQUIRED: [term]}}),
        2 => spec["affinity"] = json!({"podAffinity": {REQUIRED: [term]}}),
        3 => {
            (term["maxSkew"], term["whenUnsatisfiable"]) = (json!(1), json!("DoNotSchedule"));
            spec["topologySpreadConstraints"] = json!([term]);
        }
        _ => {}
    }
    let mut vm = vm(&format!("vm{number}"), None, spec);
    vm["spec"]["template"]["metadata"] =
        json!({"labels": {"app": pick(rng, &["db", "web", "none"])}});
    vm
}

/// The instance and the launcher pod of a VM on a host.
fn running(vm: &Value, host: &str) -> [Value; 2] {
    let (mut instance, labels) = (
        instance(vm, host),
        &vm["spec"]["template"]["metadata"]["labels"],
    );
    instance["metadata"]["labels"] = labels.clone();
    if !template(vm)["domain"]["cpu"]["features"].is_null() {
        instance["status"]["topologyHints"] = json!({"tscFrequency": CLOCKS[0]});
    }
    let mut pod = launcher(&instance, json!({}));
    pod["metadata"]["labels"]["app"] = labels["app"].clone();
    for field in ["affinity", "topologySpreadConstraints"] {
        pod["spec"][field] = template(vm)[field].clone();
    }
    let memory = &template(vm)["domain"]["memory"]["guest"];
    pod["spec"]["containers"][0]["resources"] = json!({"requests": {"memory": memory}});
    [instance, pod]
}

fn check<'a>(fleet: &Fleet<'a>, workloads: &'a Workloads, drained: &[&str]) -> Check<'a> {
    let mut options = CheckOptions::default();
    options.drain = drained.iter().map(ToString::to_string).collect();
    fleet.check(&workloads.vms, &options).unwrap()
}

fn drain<'a>(fleet: &Fleet<'a>, workloads: &'a Workloads, host: &str) -> Drain<'a> {
    let mut options = DrainOptions::default();
    options.hosts = vec![host.to_owned()];
    fleet.drain(&workloads.vms, &options).unwrap()
}

fn targets<'a>(vm: &Checked<'a>) -> BTreeSet<&'a str> {
    let moves = vm.moves.iter().filter(|_| vm.host.is_some());
    moves.flat_map(|it| it.to.iter()).collect()
}

fn can_migrate_and_the_watch_agree_with_check(cluster: &Cluster, seen: &mut Seen) {
    let (world, workloads) = (cluster.world(), cluster.workloads());
    let fleet = world.fleet().with_workloads(&workloads);
    // The watch reads only instances and pods.
    let known = definitions(&cluster.objects);
    let watched = known.context.running_vms(&known.instances, &known.pods);
    let counts = fleet.migration_targets(&watched).vms;
    let counts = BTreeMap::from_iter(watched.iter().map(|vm| &*vm.name).zip(counts));
    for (vm, checked) in workloads.vms.iter().zip(check(&fleet, &workloads, &[]).vms) {
        let Some(host) = checked.host else { continue };
        let migration = Migration::from(fleet.host(host).unwrap()).beside(&workloads.vms);
        let asked = fleet.can_migrate(vm, &migration);
        let takers = asked.targets.iter().filter(|it| it.verdict.is_yes());
        let takers = BTreeSet::from_iter(takers.flat_map(|it| it.hosts.iter()));
        assert_eq!(
            (Some(asked.answer), &takers),
            (checked.can_move, &targets(&checked))
        );
        let count = &counts[checked.name];
        assert_eq!((count.answer(), count.known), (asked.answer, takers.len()));
        let blockers = asked.targets.iter().flat_map(|it| &it.verdict.blockers);
        blockers.for_each(|it| seen.add(("no move", it.topic)));
    }
    for room in fleet.drainable(&watched) {
        let drainable = check(&fleet, &workloads, &[room.host]).drainable;
        assert_eq!(Some(room.drainable), drainable, "{}", room.host);
        seen.add(("drainable", room.drainable));
    }
}

/// Carries each plan out, and asks `check` before every move.
fn drain_agrees_with_check(cluster: &Cluster, seen: &mut Seen) {
    let (world, workloads) = (cluster.world(), cluster.workloads());
    let fleet = world.fleet().with_workloads(&workloads);
    for host in fleet.hosts() {
        let plan = drain(&fleet, &workloads, &host.name);
        let drainable = check(&fleet, &workloads, &[&host.name]).drainable.unwrap();
        // A plan may move other VMs aside, which an eviction does not.
        let moves_aside = plan.waves[0].moves.iter().any(|it| it.aside);
        assert!(drainable != Answer::Yes || plan.ok, "{}", host.name);
        assert!(
            drainable != Answer::No || !plan.ok || moves_aside,
            "{}",
            host.name
        );
        plan.blocked
            .iter()
            .for_each(|it| seen.add(("blocked", it.cause.topic)));
        let mut now = cluster.with(&[]);
        for step in &plan.waves[0].moves {
            let workloads = now.workloads();
            let fleet = world.fleet().with_workloads(&workloads);
            let checked = check(&fleet, &workloads, &[]).vms;
            let vm = checked.iter().find(|it| it.name == step.vm).unwrap();
            assert!(targets(vm).contains(step.to), "{} to {}", step.vm, step.to);
            let vm = cluster.of_kind("VirtualMachine", step.vm).unwrap();
            let free = fleet.drainable(&workloads.vms);
            let free = free
                .iter()
                .find(|it| it.host == step.to)
                .unwrap()
                .free_memory_bytes;
            assert!(
                free.unwrap() >= gibibytes(vm) << 30,
                "{} to {}",
                step.vm,
                step.to
            );
            now = now.with(&running(vm, step.to));
            seen.add("planned move");
        }
    }
}

fn gibibytes(vm: &Value) -> u64 {
    let memory = template(vm)["domain"]["memory"]["guest"].as_str().unwrap();
    memory.trim_end_matches("Gi").parse().unwrap()
}

fn diff_agrees_with_check(cluster: &Cluster, rng: &mut Rng, seen: &mut Seen) {
    let mut later = cluster.with(&[]);
    let changed = &mut later.nodes[rng.usize(..cluster.nodes.len())];
    let labels = &mut changed["metadata"]["labels"];
    match rng.u8(..3) {
        0 => labels["zone"] = json!("c"),
        1 => labels["cpu-timer.node.kubevirt.io/tsc-frequency"] = json!("1800000000"),
        _ => changed["spec"] = json!({"unschedulable": true}),
    }
    let (worlds, workloads) = ([cluster, &later].map(Cluster::world), cluster.workloads());
    let fleets = worlds
        .each_ref()
        .map(|it| it.fleet().with_workloads(&workloads));
    let mut options = DiffOptions::default();
    options.vms = &workloads.vms;
    let diff = fleets[0].diff(&fleets[1], &options);
    let [before, after] = fleets.each_ref().map(|it| check(it, &workloads, &[]).vms);
    for (before, after) in before.iter().zip(&after) {
        let starts = [before, after].map(|it| BTreeSet::from_iter(it.starts_on.iter()));
        let lost = [&starts[0] - &starts[1], &targets(before) - &targets(after)];
        let harmed = diff.vms.iter().find(|it| it.name == before.name);
        let told = harmed.map(|it| [&it.no_longer_starts_on, &it.no_longer_moves_to]);
        let told = told.map(|both| both.map(|it| BTreeSet::from_iter(it.iter())));
        assert_eq!(told.unwrap_or_default(), lost, "{}", before.name);
        let reasons = harmed.iter().flat_map(|it| &*it.reasons);
        reasons.for_each(|it| seen.add(("harmed", it.topic)));
    }
}

fn fit_agrees_with_check_and_the_watch(cluster: &Cluster, rng: &mut Rng, seen: &mut Seen) {
    let size = pick(rng, &[4, 10, 30]);
    let asked = vm("asked", None, sized(1, &format!("{size}Gi")));
    let (world, workloads) = (cluster.world(), cluster.workloads());
    let model = pick(rng, &["Westmere", "Skylake-Server-noTSX-IBRS"]);
    let class = world.class(&class(
        "c",
        json!({"cpu": {"type": "Model", "model": model}}),
    ));
    let Ok(admitted) = world.admit(&asked, None, Some(&class)) else {
        return;
    };
    let with_it = cluster.with(&[admitted.manifest]).workloads();
    let checked = check(&world.fleet().with_workloads(&with_it), &with_it, &[]).vms;
    let checked = checked
        .iter()
        .find(|it| it.name == "default/asked")
        .unwrap();
    let fleet = world.fleet().with_workloads(&workloads);
    let watched = fleet.drainable(&workloads.vms);
    let wanted = Size {
        cores: 1,
        memory: Some(read(&json!(format!("{size}Gi")))),
        core_fraction: None,
        dedicated_cores: None,
    };
    for room in fleet
        .room(&definitions([]).context, &class, wanted, &[])
        .unwrap()
    {
        let free = watched
            .iter()
            .find(|it| it.host == room.name)
            .unwrap()
            .free_memory_bytes;
        // All sizes are whole gibibytes, and KubeVirt's overhead is less than one.
        let fits = checked.starts_on.contains(&room.name) && free.unwrap() > size << 30;
        assert_eq!(room.fits, fits, "{size}Gi on {room:?}");
        seen.add(("fits", fits));
    }
}

fn the_webhook_and_adopt_agree_with_check(cluster: &Cluster, rng: &mut Rng, seen: &mut Seen) {
    let (world, known) = (cluster.world(), definitions(&cluster.objects));
    let selector = json!({"matchLabels": {"zone": pick(rng, &["a", "b"])}});
    let spec = json!({"cpu": {"type": "Model", "model": "Westmere"}, "nodeSelector": selector});
    let classes = [world.class(&class("c", spec))];
    let plans = (world.fleet()).adopt(&known.kubevirt_vms(), &classes, &AdoptOptions::default());
    for plan in plans.vms {
        let name = format!("default/{}", plan.name);
        let old = cluster.of_kind("VirtualMachine", &name).unwrap();
        let Ok(created) = world.admit(old, None, Some(&classes[0])) else {
            assert!(
                plan.clear_cpu || plan.state == NextStep::Blocked,
                "{plan:?}"
            );
            continue;
        };
        let mut changed = cluster.with(std::slice::from_ref(&created.manifest));
        let (starts, _) = changed.answers(&name);
        let is_own = |it: &Value| {
            it["metadata"]["name"]
                .as_str()
                .unwrap()
                .contains(&plan.name)
        };
        changed
            .objects
            .retain(|it| it["kind"] == "VirtualMachine" || !is_own(it));
        let (restarts, _) = changed.answers(&name);
        let is_admitted = world.admit(old, Some(old), Some(&classes[0])).is_ok();
        // Only a stopped VM is held to its topology spread, and only `adopt` holds a running one to its affinity.
        match plan.state {
            NextStep::Movable => assert!(is_admitted && starts == Answer::Yes, "{plan:?}"),
            // `check` asks about empty nodes.
            _ if plan
                .cause
                .as_ref()
                .is_some_and(|it| it.message.contains("no room left")) => {}
            _ => assert!(
                !is_admitted || starts != Answer::Yes || restarts != Answer::Yes,
                "{plan:?}"
            ),
        }
        plan.cause
            .iter()
            .for_each(|it| seen.add(("not adopted", it.topic)));

        let Some(instance) = cluster.of_kind("VirtualMachineInstance", &name) else {
            continue;
        };
        let mut shy = old.clone();
        shy["spec"]["template"]["spec"]["affinity"] =
            json!({"podAntiAffinity": {REQUIRED: [random_pod_term(rng)]}});
        for (new, class) in [(&created.manifest, Some(&classes[0])), (&shy, None)] {
            if placed_like(instance, new) == placed_like(instance, old) {
                continue;
            }
            let webhook = World::move_answer(&world.admit(new, Some(old), class));
            let (_, moves) = cluster.with(&[placed_like(instance, new)]).answers(&name);
            assert_eq!(Some(webhook), moves, "{new}");
            seen.add(("webhook", class.is_some(), webhook));
        }
    }
}

/// All that the commands print of a cluster.
fn all_results(cluster: &Cluster) -> Value {
    let (world, workloads) = (cluster.world(), cluster.workloads());
    let (fleet, known) = (
        world.fleet().with_workloads(&workloads),
        definitions(&cluster.objects),
    );
    let classes = [world.class(&class(
        "c",
        json!({"cpu": {"type": "Model", "model": "Westmere"}}),
    ))];
    let of_host = |name: &str| {
        json!([
            check(&fleet, &workloads, &[name]),
            drain(&fleet, &workloads, name)
        ])
    };
    json!([
        Vec::from_iter(fleet.hosts().map(|host| of_host(&host.name))),
        fleet.drainable(&workloads.vms),
        fleet.adopt(&known.kubevirt_vms(), &classes, &AdoptOptions::default()),
    ])
}

#[test]
fn all_commands_agree_over_pod_affinity_clocks_room_and_order() {
    let mut seen = Seen::default();
    for seed in 0..CLUSTERS {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let mut cluster = Cluster::random(rng);
        let results = all_results(&cluster);
        rng.shuffle(&mut cluster.nodes);
        rng.shuffle(&mut cluster.objects);
        assert_eq!(all_results(&cluster), results);

        can_migrate_and_the_watch_agree_with_check(&cluster, &mut seen);
        drain_agrees_with_check(&cluster, &mut seen);
        diff_agrees_with_check(&cluster, rng, &mut seen);
        fit_agrees_with_check_and_the_watch(&cluster, rng, &mut seen);
        the_webhook_and_adopt_agree_with_check(&cluster, rng, &mut seen);
    }
    for topic in [Topic::PodAffinity, Topic::Tsc] {
        for what in ["no move", "blocked", "harmed", "not adopted"] {
            seen.expect((what, topic));
        }
    }
    seen.expect(("blocked", Topic::Capacity));
    seen.expect("planned move");
    for (answer, holds) in [(Answer::Yes, true), (Answer::No, false)] {
        seen.expect(("drainable", answer));
        seen.expect(("fits", holds));
        seen.expect(("webhook", true, answer));
        seen.expect(("webhook", false, answer));
    }
}
