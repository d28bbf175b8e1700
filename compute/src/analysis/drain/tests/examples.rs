//! One rule at a time.

use std::sync::Arc;

use serde_json::{Value, from_value, json};

use super::world::{GIB, GROWS_POOLS, Guest, Inputs, Machine, Rule, RuleKind, World, pod};
use crate::analysis::{Drain, DrainOptions, ScriptOptions, Tool};
use crate::baseline::tests::kvm;
use crate::host::{Host, Hugepages, NumaNode};
use crate::vm::{Answer, Kind, Resource, Topic, Vm};

fn machine(memory: u64, is_drained: bool) -> Machine {
    Machine {
        generation: 2,
        size: [memory, 0, 99],
        zone: 0,
        is_drained,
        other_memory: 0,
        shuns: None,
        votes: false,
    }
}

fn guest(host: usize, memory: u64) -> Guest {
    Guest {
        host,
        memory,
        generation: Some(0),
        ..Guest::default()
    }
}

fn world(hosts: impl IntoIterator<Item = Machine>, vms: impl IntoIterator<Item = Guest>) -> World {
    World {
        hosts: Vec::from_iter(hosts),
        vms: Vec::from_iter(vms),
        at_once: 1,
        ..World::default()
    }
}

/// As in `v000>h01 v001>h02; v000>h00`, with a semicolon between waves.
fn moves(drain: &Drain) -> String {
    let waves = drain.waves.iter().map(|wave| {
        let moves: Vec<_> = wave
            .moves
            .iter()
            .map(|it| format!("{}>{}", it.vm, it.to))
            .collect();
        moves.join(" ")
    });
    waves.collect::<Vec<_>>().join("; ")
}

/// Hosts that are no Nodes, of which the first is drained.
fn captures(hosts: Vec<Host>, vms: Vec<Vm>) -> Inputs {
    let options = DrainOptions {
        hosts: vec![hosts[0].name.clone()],
        ..DrainOptions::default()
    };
    Inputs {
        hosts,
        vms,
        pods: Vec::new(),
        options,
    }
}

fn capture(name: &str, memory: u64, available: Option<u64>) -> Host {
    let mut record = kvm(name, "Nehalem", "");
    (record.memory_bytes, record.available_memory_bytes) =
        (Some(memory * GIB), available.map(|gib| gib * GIB));
    record
}

fn vm(name: &str, host: &str, memory: u64) -> Vm {
    Vm::builder(name)
        .memory_bytes(memory * GIB)
        .running_on(host)
        .build()
}

#[test]
fn a_vm_moves_aside_a_step_before_the_one_that_needs_its_room() {
    let inputs = world(
        [machine(8, true), machine(8, false), machine(4, false)],
        [guest(0, 6), guest(1, 3)],
    )
    .inputs();
    let drain = inputs.drain();
    assert_eq!(moves(&drain), "v001>h02 v000>h01");
    assert_eq!(
        Vec::from_iter(drain.waves[0].moves.iter().map(|it| (it.step, it.aside))),
        [(1, true), (2, false)]
    );
}

#[test]
fn a_rolling_maintenance_moves_only_the_first_waves_vms_twice() {
    let vms = (0..200).map(|at| guest(at % 20, 2));
    let inputs = World {
        at_once: 2,
        ..world(vec![machine(32, true); 20], vms)
    }
    .inputs();
    let summary = inputs.drain().summary;
    assert_eq!(
        (summary.waves, summary.moves, summary.blocked),
        (10, 220, 0)
    );
}

#[test]
fn waves_shrink_to_what_the_other_hosts_can_hold() {
    let vms = (0..80).map(|at| guest(at % 20, 2));
    let world = World {
        at_once: 20,
        ..world(vec![machine(16, true); 20], vms)
    };
    let inputs = world.inputs();
    world.replay(&inputs.drain());
    assert_eq!((inputs.drain().ok, inputs.drain().waves.len()), (true, 2));
}

#[test]
fn a_host_model_vm_keeps_the_cpu_that_it_began_with() {
    // It can come back to its old host only because it does not take the newer host's CPU.
    let hosts = [
        Machine {
            generation: 0,
            ..machine(8, true)
        },
        machine(8, true),
    ];
    let inputs = world(
        hosts,
        [
            Guest {
                generation: None,
                ..guest(0, 4)
            },
            Guest {
                is_pinned: true,
                ..guest(1, 1)
            },
        ],
    )
    .inputs();
    assert_eq!(moves(&inputs.drain()), "v000>h01; v000>h00");
}

#[test]
fn a_vm_that_no_returning_host_takes_is_blocked_with_that_cause() {
    let vm = Guest {
        generation: Some(2),
        ..guest(0, 4)
    };
    let inputs = World {
        returns_poorer: true,
        ..world(vec![machine(8, true); 3], [vm])
    }
    .inputs();
    let drain = inputs.drain();
    let cause = &drain.blocked[0].cause;
    assert_eq!(
        (drain.answer, cause.features.to_string().as_str()),
        (Answer::No, "pclmuldq")
    );
    assert!(
        cause.message.starts_with("after its maintenance"),
        "{cause}"
    );
}

#[test]
fn a_large_fleet_without_room_has_a_proof_and_one_with_odd_holes_has_none() {
    let hosts = |memory| (0..30).map(move |at| machine(memory, at == 0));
    let full = world(
        hosts(9),
        (0..30).flat_map(|at| [guest(at, 4), guest(at, 5)]),
    )
    .inputs();
    assert_eq!(
        (full.drain().answer, full.drain().blocked[0].cause.topic),
        (Answer::No, Topic::Capacity)
    );
    // Each host has 3 GiB free, which is enough in all, and no VM is that small.
    let odd = world(hosts(11), (0..60).map(|at| guest(at / 2, 4))).inputs();
    assert_eq!(odd.drain().answer, Answer::Unknown);
}

#[test]
fn replicas_that_fill_every_host_are_proven_stuck() {
    let rule = Some(Rule {
        kind: RuleKind::Avoid,
        app: 0,
        by_zone: false,
    });
    let inputs = world(
        (0..30).map(|at| machine(8, at == 0)),
        (0..30).map(|at| Guest {
            rule,
            ..guest(at, 1)
        }),
    )
    .inputs();
    let drain = inputs.drain();
    assert_eq!(
        (drain.answer, drain.blocked[0].cause.topic),
        (Answer::No, Topic::PodAffinity)
    );
    assert_eq!(drain.blocked[0].refused[0].count, 29);
}

#[test]
fn a_named_vm_is_shut_down_only_if_it_has_to_be_and_gives_way_to_the_others() {
    for (room, off) in [(12, vec![]), (8, vec!["v000"])] {
        let mut inputs = world(
            [machine(12, true), machine(room, false)],
            [guest(0, 7), guest(0, 5)],
        )
        .inputs();
        inputs.options.shut_down = vec!["v000".to_owned()];
        let drain = inputs.drain();
        assert!(drain.ok);
        assert_eq!(
            Vec::from_iter(drain.waves[0].shut_down.iter().map(|it| it.vm)),
            off
        );
    }
}

#[test]
fn a_vm_that_could_not_start_again_gets_the_room_before_one_that_could() {
    let changed = Guest {
        next_generation: Some(2),
        ..guest(0, 4)
    };
    let old = |is_drained, memory| Machine {
        generation: 0,
        ..machine(memory, is_drained)
    };
    let world = World {
        shuts_down_stuck: true,
        ..world([old(true, 12), old(false, 6)], [guest(0, 6), changed])
    };
    let inputs = world.inputs();
    let drain = inputs.drain();
    assert_eq!((drain.ok, &*moves(&drain)), (true, "v001>h01"));
}

#[test]
fn a_pod_that_may_be_gone_in_time_leaves_no_proof() {
    let hosts = (0..2).map(|at| machine(8, at == 0));
    for (spec, is_terminating, answer) in [
        (json!({}), false, Answer::No),
        (json!({}), true, Answer::Unknown),
        (json!({"priority": -10}), false, Answer::Unknown),
    ] {
        let mut inputs = world(hosts.clone(), [guest(0, 4)]).inputs();
        inputs.pods.push(pod("h01", None, 6, spec));
        inputs.pods[2].is_terminating = is_terminating;
        assert_eq!(inputs.drain().answer, answer);
    }
}

#[test]
fn proxmox_makes_hugepages_out_of_free_memory_but_not_out_of_another_pool() {
    for (available, idle_pages, answer) in [
        (9, 0, Answer::Yes),
        (7, 0, Answer::Unknown),
        (2, 4096, Answer::Unknown),
    ] {
        let mut hosts = vec![capture("a", 16, Some(8)), capture("b", 16, Some(available))];
        hosts[1].hugepages = Vec::from([(2 << 20, idle_pages), (GIB, 0)].map(
            |(size_bytes, pages)| Hugepages {
                size_bytes,
                total: Some(pages),
                free: Some(pages),
            },
        ));
        let mut vm = Vm::builder("x")
            .hugepages(GIB, 8 * GIB)
            .running_on("a")
            .build();
        vm.demands_mut().guest.platform = &GROWS_POOLS;
        assert_eq!(captures(hosts, vec![vm]).drain().answer, answer);
    }
}

#[test]
fn the_cause_is_that_of_a_host_which_its_remedy_would_open() {
    // The one host with room lacks a feature more than the two full ones.
    let old = |generation, memory| Machine {
        generation,
        ..machine(memory, false)
    };
    let full = |host| Guest {
        is_pinned: true,
        ..guest(host, 8)
    };
    let vm = Guest {
        generation: Some(2),
        ..guest(0, 4)
    };
    let hosts = [machine(8, true), old(1, 8), old(1, 8), old(0, 8)];
    let inputs = world(hosts, [vm, full(1), full(2)]).inputs();
    assert_eq!(inputs.drain().blocked[0].cause.features.len(), 2);
}

#[test]
fn a_cordoned_host_takes_vms_once_it_is_back() {
    let mut inputs = world([machine(8, true), machine(8, true)], [guest(1, 4)]).inputs();
    Arc::make_mut(inputs.hosts[0].node.as_mut().unwrap()).cordoned = true;
    inputs.vms[0].demands_mut().guest.scheduler = crate::vm::Scheduler::Kubernetes;
    assert_eq!(moves(&inputs.drain()), "; v000>h00");
}

#[test]
fn measured_free_memory_bounds_a_host_and_its_lack_is_said() {
    let plan = |available| {
        captures(
            vec![capture("a", 16, Some(8)), capture("b", 16, available)],
            vec![vm("x", "a", 8)],
        )
    };
    let is_said = |inputs: &Inputs| {
        inputs
            .drain()
            .not_checked
            .iter()
            .any(|gap| gap.message.contains("free memory"))
    };
    for (available, is_ok) in [(Some(7), false), (Some(8), true), (None, true)] {
        assert_eq!(
            (plan(available).drain().ok, is_said(&plan(available))),
            (is_ok, available.is_none())
        );
    }
    let mut overcommitted = plan(Some(7));
    overcommitted.vms.push(vm("y", "b", 16));
    for (percent, is_ok) in [(149, false), (150, true)] {
        overcommitted.options.memory_percent = percent;
        assert_eq!(overcommitted.drain().ok, is_ok);
    }
}

#[test]
fn hugepages_are_counted_on_the_numa_node_that_a_vm_is_bound_to() {
    let pool = |total, free| {
        vec![Hugepages {
            size_bytes: GIB,
            total: Some(total),
            free: Some(free),
        }]
    };
    let host = |name, free: [u64; 2]| {
        let mut record = capture(name, 64, Some(8));
        record.hugepages = pool(16, free[0] + free[1]);
        record.numa = Vec::from_iter((0..).zip(free).map(|(id, free)| NumaNode {
            id,
            hugepages: pool(8, free),
            ..NumaNode::default()
        }));
        record
    };
    let mut bound = Vm::builder("x")
        .hugepages(GIB, 6 * GIB)
        .running_on("a")
        .build();
    bound.demands_mut().requests.add(
        Resource::NumaHugepages {
            nodes: vec![1],
            page_bytes: GIB,
        },
        6 * GIB,
    );
    let mut inputs = captures(vec![host("a", [8, 2]), host("b", [8, 5])], vec![bound]);
    assert!(
        inputs.drain().blocked[0]
            .cause
            .message
            .contains("6Gi of 1Gi hugepages on NUMA node 1")
    );
    inputs.hosts.push(host("c", [0, 6]));
    assert_eq!(moves(&inputs.drain()), "x>c");
}

#[test]
fn a_vm_that_may_be_on_a_drained_host_keeps_the_answer_from_yes() {
    let hosts = || vec![capture("a", 16, Some(8)), capture("b", 16, Some(8))];
    let mut inputs = captures(hosts(), vec![Vm::builder("x").build()]);
    assert_eq!(
        (inputs.drain().answer, inputs.drain().blocked[0].host),
        (Answer::Unknown, None)
    );
    inputs.options.on = Some("a".to_owned());
    assert_eq!(moves(&inputs.drain()), "x>b");

    let mut inputs = world([machine(8, true), machine(8, false)], [guest(1, 1)]).inputs();
    let launcher = json!({"metadata": {"namespace": "n", "annotations": {"kubevirt.io/domain": "y"}}, "spec": {"nodeName": "h00"}});
    inputs.pods.push(from_value(launcher).unwrap());
    assert_eq!(
        (inputs.drain().answer, inputs.drain().blocked[0].vm),
        (Answer::Unknown, "n/y")
    );
}

/// The answer for a VM with this pod spec on the drained `h00`, beside a pod of app 1 on `h01`.
fn answer_with(spec: Value, namespace: Option<Value>) -> Answer {
    let mut inputs = world([machine(8, true), machine(8, false)], [guest(0, 1)]).inputs();
    inputs.vms[0].pod = Some(Arc::new(pod("", Some(1), 0, spec).profile));
    inputs.pods.push(pod("h01", Some(1), 0, json!({})));
    let mut policies = crate::k8s::Policies::default();
    policies.namespaces.extend(namespace.map(|labels| {
        let metadata = json!({"metadata": {"name": "default", "labels": labels}});
        ("default".to_owned(), from_value(metadata).unwrap())
    }));
    inputs
        .fleet()
        .with_policies(&policies)
        .drain(&inputs.vms, &inputs.options)
        .unwrap()
        .answer
}

#[test]
fn an_anti_affinity_term_selects_pods_as_kubernetes_does() {
    use Answer::{No, Unknown, Yes};
    let by_name = json!({"matchLabels": {"kubernetes.io/metadata.name": "default"}});
    let by_team = json!({"labelSelector": {}, "namespaceSelector": {"matchLabels": {"team": "a"}}});
    let app = json!({"matchExpressions": [{"key": "app", "operator": "Exists"}]});
    for (mut term, namespace, answer) in [
        (json!({"labelSelector": app}), None, No),
        (json!({}), None, Yes),
        (
            json!({"labelSelector": app, "namespaces": ["other"]}),
            None,
            Yes,
        ),
        (
            json!({"labelSelector": app, "namespaces": ["other"], "namespaceSelector": {}}),
            None,
            No,
        ),
        (
            json!({"labelSelector": app, "namespaceSelector": by_name}),
            None,
            No,
        ),
        (
            json!({"labelSelector": app, "matchLabelKeys": ["app"]}),
            None,
            No,
        ),
        (
            json!({"labelSelector": app, "mismatchLabelKeys": ["app"]}),
            None,
            Yes,
        ),
        (
            json!({"labelSelector": app, "topologyKey": "absent"}),
            None,
            Yes,
        ),
        (by_team.clone(), None, Unknown),
        (by_team.clone(), Some(json!({"team": "a"})), No),
        (by_team, Some(json!({"team": "b"})), Yes),
    ] {
        if term["topologyKey"].is_null() {
            term["topologyKey"] = json!("kubernetes.io/hostname");
        }
        let spec = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
        assert_eq!(answer_with(spec, namespace), answer, "{term}");
    }
}

#[test]
fn a_spread_constraint_counts_domains_as_kubernetes_does() {
    use Answer::{No, Yes};
    // Each node has one pod of the app, so a second one makes a skew of 1.
    for (more, answer) in [
        (json!({}), Yes),
        (json!({"minDomains": 3}), No),
        (
            json!({"minDomains": 3, "whenUnsatisfiable": "ScheduleAnyway"}),
            Yes,
        ),
        (
            json!({"minDomains": 2, "nodeAffinityPolicy": "Ignore"}),
            Yes,
        ),
        // The migration's own selector leaves one domain.
        (json!({"minDomains": 2}), No),
        // So does the cordon.
        (
            json!({"minDomains": 2, "nodeAffinityPolicy": "Ignore", "nodeTaintsPolicy": "Honor"}),
            No,
        ),
        (json!({"topologyKey": "absent"}), No),
    ] {
        let mut constraint = json!({"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "1"}}});
        constraint
            .as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        assert_eq!(
            answer_with(json!({"topologySpreadConstraints": [constraint]}), None),
            answer,
            "{more}"
        );
    }
}

#[test]
fn names_stay_text_in_what_to_apply() {
    let (name, host) = ("a b'; echo #\n$(id)", "b/?x=1\necho");
    let mut inputs = captures(
        vec![capture("a", 16, Some(8)), capture(host, 16, Some(8))],
        vec![vm(name, "a", 1)],
    );
    let script = inputs
        .drain()
        .script(
            Tool::Libvirt {
                uri: "qemu+ssh://{host}/system",
            },
            ScriptOptions::default(),
        )
        .unwrap();
    // A `virsh` of the shell's own prints its arguments, and says that the domain has autostart.
    let virsh =
        r#"virsh() { printf '%s|' "$@" >&2; [ "$1" != dominfo ] || echo 'Autostart: enable'; }"#;
    let mut shell = std::process::Command::new("sh");
    shell.env_remove("LIBVIRT_DEFAULT_URI");
    let run = shell.args(["-c", &format!("{virsh}\n{script}")]).output();
    let uri = "qemu+ssh://b%2F%3Fx%3D1%0Aecho/system";
    assert_eq!(
        String::from_utf8(run.unwrap().stderr).unwrap(),
        format!(
            "dominfo|--domain|{name}|migrate|--live|--persistent|--undefinesource|--domain|{name}|\
             --desturi|{uri}|--connect|{uri}|autostart|--domain|{name}|\
             --connect|qemu:///system|list|--name|"
        )
    );

    let object: Value = serde_saphyr::from_str(
        &inputs
            .drain()
            .script(Tool::KubeVirt, ScriptOptions::default())
            .unwrap(),
    )
    .unwrap();
    assert_eq!(
        object["spec"],
        json!({"vmiName": name, "addedNodeSelector": {"kubernetes.io/hostname": host}})
    );

    (inputs.vms[0].id, inputs.vms[0].kind) = (Some("100".to_owned()), Kind::ProxmoxVm);
    inputs.vms[0].migrate_flags = vec!["--with-local-disks"];
    let script = inputs
        .drain()
        .script(Tool::Proxmox, ScriptOptions::default())
        .unwrap();
    assert_eq!(
        shlex::split(&script).unwrap()[..6],
        [
            "qm",
            "migrate",
            "100",
            host,
            "--online",
            "--with-local-disks"
        ]
    );
    assert!(
        inputs
            .drain()
            .script(Tool::KubeVirt, ScriptOptions::default())
            .is_err()
    );
}
