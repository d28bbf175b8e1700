//! `check`, `can-migrate`, `adopt`, the webhook and class membership never contradict one another.

use std::collections::BTreeMap;

use fastrand::Rng;
use hostcap_compute::Fleet;
use hostcap_compute::analysis::NextStep;
use hostcap_compute::analysis::{CheckOptions, Migration};
use hostcap_compute::class::VirtualMachineClass;
use hostcap_compute::class::status::{Membership, NodeIndex};
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::host::Host;
use hostcap_compute::judge::Judged;
use hostcap_compute::vm::{Answer, Topic, Vm};
use serde_json::{Value, json};

use super::world::{CAPTURES, Seen, World, launcher, migratable, node, node_of, pick, placed_like};
use super::{class, sized, template};
use crate::support::instances::host_model_selector;
use crate::support::kubevirt::{instance, instancetype, vm};

const GPU: &str = "example.com/gpu";
const FLEETS: u64 = 60;

fn on_hosts(hosts: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": hosts}]})
}

#[test]
fn a_class_whose_nodes_lack_hugepages_or_a_gpu_takes_no_vm_that_needs_them() {
    let mut rich = node("icelake-1");
    rich["status"]["allocatable"][GPU] = json!("1");
    rich["status"]["allocatable"]["hugepages-1Gi"] = json!("16Gi");
    let mut plain = node("milan-1");
    plain["status"]["allocatable"]["hugepages-1Gi"] = json!("0");
    let world = World::of([rich, plain]);
    let classes = ["EPYC-Milan", "Icelake-Server-noTSX"].map(|model| {
        world.class(&class(
            model,
            json!({"cpu": {"type": "Model", "model": model}}),
        ))
    });
    let (mut paged, mut with_gpu) = (sized(2, "4Gi"), sized(2, "4Gi"));
    paged["domain"]["memory"]["hugepages"] = json!({"pageSize": "1Gi"});
    with_gpu["domain"]["devices"]["gpus"] = json!([{"name": "a", "deviceName": GPU}]);
    for (template, lack) in [(paged, "1Gi hugepages"), (with_gpu, GPU)] {
        let vm = vm("a", None, template);
        let plan = world.adopt(&vm, &classes[..1]);
        assert_eq!(plan.state, NextStep::Blocked);
        assert!(plan.cause.unwrap().message.contains(lack));
        let admitted = world.admit(&vm, None, Some(&classes[0])).unwrap();
        assert!(admitted.warnings.contains("cannot start") && admitted.warnings.contains(lack));
        assert_eq!(world.check(&admitted.manifest).0, Answer::No);
        assert_eq!(
            world.adopt(&vm, &classes).class.as_deref(),
            Some(classes[1].name())
        );
    }
}

/// The webhook's and `check`'s answers when an instance on Ice Lake is given Broadwell hosts.
fn moved_to_broadwell(
    model: &str,
    pod_selector: Value,
) -> (Result<String, String>, Option<Answer>) {
    let mut world = World::of(["broadwell-1", "broadwell-2", "icelake-1", "icelake-2"].map(node));
    let mut own = migratable(sized(2, "4Gi"));
    own["domain"]["cpu"]["model"] = json!(model);
    let old = vm("a", None, own);
    let running = instance(&old, "icelake-1");
    world.objects = vec![launcher(&running, pod_selector), running.clone()];
    let mut new = old.clone();
    new["spec"]["template"]["spec"]["nodeSelector"] =
        json!({"kubernetes.io/hostname": "broadwell-2"});
    let admitted = world.admit(&new, Some(&old), None);
    (
        admitted
            .map(|admitted| admitted.warnings)
            .map_err(|refusal| refusal.0),
        world.check(&placed_like(&running, &new)).1,
    )
}

#[test]
fn a_host_model_instance_may_return_to_the_kind_of_host_that_it_began_on() {
    let began_on = |host| moved_to_broadwell("host-model", host_model_selector(&node(host)));
    assert_eq!(
        began_on("broadwell-1"),
        (Ok(String::new()), Some(Answer::Yes))
    );
    let (admitted, moves) = began_on("icelake-2");
    assert!(admitted.unwrap_err().contains("no migration target"));
    assert_eq!(moves, Some(Answer::No));
}

#[test]
fn a_passthrough_instance_is_not_sent_to_an_older_host() {
    let (admitted, moves) = moved_to_broadwell("host-passthrough", json!({}));
    let refusal = admitted.unwrap_err();
    assert!(
        refusal.contains("on broadwell-2, the host lacks features"),
        "{refusal}"
    );
    assert_eq!(moves, Some(Answer::No));
}

#[test]
fn an_unknown_start_is_neither_blocked_nor_movable() {
    let mut unverified = node("milan-1");
    unverified["metadata"]["annotations"] = json!({"node-labeller.kubevirt.io/skip-node": "true"});
    let world = World::of([unverified]);
    let class = world.class(&class(
        "a",
        json!({"cpu": {"type": "Model", "model": "EPYC"}}),
    ));
    let vm = vm("a", None, sized(1, "1Gi"));
    assert_eq!(
        world.adopt(&vm, std::slice::from_ref(&class)).state,
        NextStep::Unknown
    );
    let warnings = world.admit(&vm, None, Some(&class)).unwrap().warnings;
    assert!(
        warnings.contains("unknown whether the VM can start") && !warnings.contains("cannot start")
    );
}

fn random_captures(rng: &mut Rng) -> Vec<Host> {
    let size = rng.usize(2..=5);
    let chosen = rng.choose_multiple(CAPTURES.iter(), size);
    let patched = |host: &Host| {
        let lost = pick(rng, &["", "", "", "pku", "aes", "xsaves", "vmx", "svm"]);
        host.without(&lost.split_whitespace().collect(), Catalog::builtin())
    };
    chosen.into_iter().map(patched).collect()
}

fn random_vm(rng: &mut Rng, hosts: &[&str]) -> Value {
    let memory = pick(rng, &["2Gi", "2Gi", "4Gi", "300Gi"]);
    let mut spec = migratable(sized(pick(rng, &[1, 2, 8]), memory));
    let models = [
        "host-passthrough",
        "Nehalem",
        "Haswell-noTSX",
        "Skylake-Server-noTSX-IBRS",
        "EPYC",
    ];
    if rng.bool() {
        spec["domain"]["cpu"]["model"] = json!(pick(rng, &models));
    }
    let feature = json!({
        "name": pick(rng, &["aes", "pku", "avx512f", "sha-ni", "invtsc", "vmx"]),
        "policy": pick(rng, &["require", "optional", "disable", "forbid", "force"]),
    });
    match rng.u8(..12) {
        0..4 => spec["domain"]["cpu"]["features"] = json!([feature]),
        4 => {
            spec["domain"]["memory"]["hugepages"] = json!({"pageSize": pick(rng, &["1Gi", "2Mi"])})
        }
        5 => spec["domain"]["devices"]["gpus"] = json!([{"name": "a", "deviceName": GPU}]),
        6 => spec["nodeSelector"] = json!({"zone": "a"}),
        7 => spec["nodeSelector"] = json!({"kubernetes.io/hostname": pick(rng, hosts)}),
        8 => {
            spec["domain"]["features"] =
                json!({"hyperv": {pick(rng, &["evmcs", "reenlightenment"]): {}}})
        }
        _ => {}
    }
    vm("a", None, spec)
}

fn random_class(rng: &mut Rng, hosts: &[&str]) -> Value {
    let some = |rng: &mut Rng| {
        let size = rng.usize(1..=hosts.len());
        on_hosts(&rng.choose_multiple(hosts.iter().copied(), size))
    };
    let cpu = match rng.u8(..6) {
        0 => json!({"type": pick(rng, &["Host", "HostPassthrough"])}),
        1 | 2 => {
            json!({"type": "Model", "model": pick(rng, &["Westmere", "Broadwell-noTSX", "EPYC-Milan"])})
        }
        3 => json!({"type": "Features", "features": [pick(rng, &["aes", "pku", "avx512f"])]}),
        _ => json!({"type": "Discovery", "discovery": {"nodeSelector": some(rng)}}),
    };
    let selector = if rng.bool() { some(rng) } else { json!({}) };
    // Only this profile freezes a pool of several vendors.
    crate::support::exact(class("c", json!({"cpu": cpu, "nodeSelector": selector})))
}

type Answers = BTreeMap<String, Answer>;

fn by_host<'j>(yes: impl Iterator<Item = &'j str>, others: &[Judged]) -> Answers {
    let others = others.iter().flat_map(|judged| {
        judged
            .hosts
            .iter()
            .map(|host| (host, judged.verdict.answer))
    });
    let all = yes.map(|host| (host, Answer::Yes)).chain(others);
    all.map(|(host, answer)| (host.to_owned(), answer))
        .collect()
}

/// Each host's answer to a start and, for an instance, each other host's to a move.
fn check<'a>(fleet: &Fleet<'a>, vms: &'a [Vm]) -> [Answers; 2] {
    let check = fleet.check(vms, &CheckOptions::default()).unwrap();
    let vm = &check.vms[0];
    let mut moves = Answers::new();
    if let Some((host, blocked)) = vm.host.zip(vm.blocked.as_ref()) {
        moves = by_host(vm.moves[0].to.iter(), blocked);
        moves.remove(host);
        let migration = Migration::from(fleet.host(host).unwrap());
        let targets = fleet.can_migrate(&vms[0], &migration).targets;
        assert_eq!(
            by_host([].into_iter(), &targets),
            moves,
            "can-migrate and check"
        );
    }
    [by_host(vm.starts_on.iter(), &vm.refused), moves]
}

fn captures_agree_with_nodes(captures: &[Host], world: &World, object: &Value) {
    let vms = world.vm(object);
    let of_captures = check(&Fleet::new(captures), &vms);
    for (of_captures, of_nodes) in of_captures.iter().zip(check(&world.fleet(), &vms)) {
        for (host, answer) in of_captures {
            let pair = [*answer, of_nodes[host]];
            assert!(
                pair[0] == pair[1] || pair.contains(&Answer::Unknown),
                "{host}: {pair:?} for {object}"
            );
        }
    }
}

fn members_take_a_plain_vm(world: &World, class: &VirtualMachineClass) {
    let index: NodeIndex = world.hosts.iter().collect();
    let members = Membership::of(class).nodes(&index);
    let Ok(admitted) = world.admit(&vm("plain", None, sized(1, "1Gi")), None, Some(class)) else {
        return;
    };
    let vms = world.vm(&admitted.manifest);
    for (host, answer) in &check(&world.fleet(), &vms)[0] {
        let is_member = members.iter().any(|node| node.name == *host);
        assert_eq!(
            *answer == Answer::Yes,
            is_member,
            "{host} in {}",
            json!(class)
        );
    }
}

fn the_webhook_and_adopt_agree_with_check(
    world: &World,
    own: &Value,
    class: &VirtualMachineClass,
    seen: &mut Seen,
) {
    let plan = world.adopt(own, std::slice::from_ref(class));
    let case = format!("{own}\n{}\n{plan:?}", json!(class.spec().unwrap()));
    seen.add(plan.state);
    let mut new = own.clone();
    if world.admit(own, None, Some(class)).is_err() {
        assert!(plan.clear_cpu || plan.state != NextStep::Movable, "{case}");
        let cpu = &mut new["spec"]["template"]["spec"]["domain"]["cpu"];
        cpu.as_object_mut()
            .into_iter()
            .for_each(|cpu| cpu.retain(|field, _| field == "cores"));
    }
    let Ok(created) = world.admit(&new, None, Some(class)) else {
        return assert_eq!(plan.state, NextStep::Blocked, "{case}");
    };
    let (starts, _) = world.check(&created.manifest);
    let says = |words| created.warnings.contains(words);
    assert_eq!(says("cannot start"), starts == Answer::No, "{case}");
    assert_eq!(
        says("unknown whether the VM can start"),
        starts == Answer::Unknown,
        "{case}"
    );

    let updated = world.admit(&new, Some(own), Some(class));
    let running = world
        .objects
        .iter()
        .find(|o| o["kind"] == "VirtualMachineInstance");
    if let Some(running) =
        running.filter(|i| placed_like(i, &created.manifest) != placed_like(i, own))
    {
        let (_, moves) = world.check(&placed_like(running, &created.manifest));
        let webhook = World::move_answer(&updated);
        seen.add(("moves", webhook));
        assert_eq!(Some(webhook), moves, "{case}");
    }
    let changes_vendor = plan
        .cause
        .as_ref()
        .is_some_and(|cause| cause.message.contains("the VM runs on"));
    let expected = match starts {
        Answer::Yes if updated.is_ok() && !changes_vendor => NextStep::Movable,
        Answer::Unknown => NextStep::Unknown,
        _ => NextStep::Blocked,
    };
    assert_eq!(plan.state, expected, "{case}");
    assert!(!changes_vendor || plan.cause.unwrap().topic == Topic::Vendor);
}

#[test]
fn no_two_answers_contradict_each_other() {
    let mut seen = Seen::default();
    for seed in 0..FLEETS {
        let rng = &mut Rng::with_seed(seed);
        let captures = random_captures(rng);
        let hosts: Vec<_> = captures.iter().map(|host| host.name.as_str()).collect();
        // What no capture shows: an admin's labels, a device plugin, and a labeller that is off.
        let nodes: Vec<_> = captures.iter().map(node_of).collect();
        let varied = nodes.iter().cloned().map(|mut node| {
            node["metadata"]["labels"]["zone"] = json!(pick(rng, &["a", "b"]));
            node["status"]["allocatable"][GPU] = json!(pick(rng, &["0", "1"]));
            if rng.u8(..4) == 0 {
                node["metadata"]["annotations"] =
                    json!({"node-labeller.kubevirt.io/skip-node": "true"});
            }
            node
        });
        let mut world = World::of(varied.collect::<Vec<_>>());
        let classes = [(); 2].map(|()| world.class(&random_class(rng, &hosts)));
        for class in &classes {
            members_take_a_plain_vm(&World::of(nodes.clone()), class);
        }
        for _ in 0..4 {
            let mut own = random_vm(rng, &hosts);
            world.objects.clear();
            captures_agree_with_nodes(&captures, &world, &own);
            let vms = world.vm(&own);
            let [starts, _] = check(&world.fleet(), &vms);
            let possible: Vec<_> = starts
                .iter()
                .filter(|(_, answer)| **answer == Answer::Yes)
                .collect();
            if !possible.is_empty() && rng.u8(..4) > 0 {
                let mut running = instance(&own, pick(rng, &possible).0);
                if template(&own)["domain"]["cpu"]["model"].is_null() {
                    running["spec"]["domain"]["cpu"]["model"] = json!("host-model");
                }
                world.objects = vec![running.clone()];
                captures_agree_with_nodes(&captures, &world, &running);
            }
            if rng.u8(..3) == 0 && template(&own)["domain"]["memory"]["hugepages"].is_null() {
                let domain = &mut own["spec"]["template"]["spec"]["domain"];
                let memory = domain.as_object_mut().unwrap().remove("memory").unwrap();
                let cores = domain["cpu"]
                    .as_object_mut()
                    .unwrap()
                    .remove("cores")
                    .unwrap();
                let cores = u32::try_from(cores.as_u64().unwrap()).unwrap();
                world.objects.push(instancetype(
                    "sized",
                    cores,
                    memory["guest"].as_str().unwrap(),
                ));
                own["spec"]["instancetype"] = json!({"name": "sized"});
            }
            for class in &classes {
                the_webhook_and_adopt_agree_with_check(&world, &own, class, &mut seen);
            }
        }
    }
    for state in [NextStep::Movable, NextStep::Blocked, NextStep::Unknown] {
        seen.expect(state);
    }
    for answer in [Answer::Yes, Answer::No, Answer::Unknown] {
        seen.expect(("moves", answer));
    }
}
