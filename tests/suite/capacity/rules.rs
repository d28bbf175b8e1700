//! What a restart needs beside room, and what `capacity` says of its answer.

use serde_json::{Value, json};

use super::{HOSTNAME, capacity, grouped, node, owner, run, vm};
use crate::support::class;
use crate::support::instances::pod;

fn object(kind: &str, name: &str, mut rest: Value) -> Value {
    (rest["apiVersion"], rest["kind"]) = ("v1".into(), kind.into());
    rest["metadata"] = json!({"name": name, "namespace": "default"});
    rest
}

/// `web` on `a`, with an empty `b`.
fn pair(web: Value, more: &[Value]) -> Vec<Value> {
    [&[node("a", 4, &[]), node("b", 4, &[]), web], more].concat()
}

fn web() -> Value {
    vm("web", "a", 1, "aes")
}

#[track_caller]
fn assert_answer(objects: &[Value], flags: &str, answer: &str, words: &str) {
    let result = capacity(objects, flags);
    assert_eq!(result["answer"], answer, "{result:#}");
    assert!(
        result.to_string().contains(words),
        "no {words:?} in {result:#}"
    );
}

#[test]
fn a_disk_must_be_shown_to_outlive_its_node() {
    let mounting = |source: Value| {
        let mut vm = web();
        vm["status"]["conditions"] = json!([{"type": "LiveMigratable", "status": "False", "reason": "DisksNotLiveMigratable"}]);
        vm["spec"]["volumes"] = json!([source]);
        vm
    };
    let claimed = mounting(json!({"name": "root", "persistentVolumeClaim": {"claimName": "root"}}));
    let claim = object(
        "PersistentVolumeClaim",
        "root",
        json!({"spec": {"accessModes": ["ReadWriteOnce"], "volumeName": "pv"}}),
    );
    let volume = |spec: Value| {
        pair(
            claimed.clone(),
            &[
                claim.clone(),
                object("PersistentVolume", "pv", json!({"spec": spec})),
            ],
        )
    };
    let unseen = pair(claimed.clone(), std::slice::from_ref(&claim));
    assert_answer(&unseen, "", "unknown", "no bound PersistentVolume");
    assert_answer(&unseen, "--assume storage", "yes", "");
    assert_answer(&volume(json!({})), "", "yes", "");
    let terms =
        json!([{"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": ["a"]}]}]);
    assert_answer(
        &volume(json!({"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}})),
        "--assume storage",
        "no",
        "a volume's node affinity",
    );
    let on_host = mounting(json!({"name": "root", "hostDisk": {"path": "/d.img", "type": "Disk"}}));
    assert_answer(
        &pair(on_host, &[]),
        "--assume storage",
        "no",
        "hostDisk lies on its own node",
    );
}

#[test]
fn a_quota_must_hold_the_new_pod_in_place_of_the_old() {
    let quota = |hard: &str| {
        let hard = json!({"requests.memory": hard});
        object(
            "ResourceQuota",
            "team",
            json!({"spec": {"hard": hard}, "status": {"hard": hard, "used": {"requests.memory": "8460Mi"}}}),
        )
    };
    assert_answer(&pair(web(), &[quota("9Gi")]), "", "yes", "");
    assert_answer(
        &pair(web(), &[quota("8Gi")]),
        "",
        "no",
        "ResourceQuota default/team",
    );
    let grown = owner(&vm("web", "a", 2, "aes"));
    assert_answer(
        &pair(web(), &[quota("9Gi"), grown]),
        "",
        "no",
        "ResourceQuota default/team",
    );
    let more = &capacity(&pair(web(), &[quota("26Gi")]), "--like web")["more"];
    assert_eq!([&more["now"], &more["withReserve"]], [2, 2]);
    assert_eq!(
        more["limitedBy"],
        "requests.memory of the ResourceQuota default/team"
    );
}

#[test]
fn a_vm_restarts_with_its_definitions_size() {
    assert_answer(
        &[
            node("a", 4, &[]),
            node("b", 1, &[]),
            web(),
            owner(&vm("web", "a", 2, "aes")),
        ],
        "",
        "no",
        "memory",
    );
}

#[test]
fn the_vms_of_a_node_that_is_down_already_need_room_too() {
    let mut dead = node("c", 4, &[]);
    dead["status"]["conditions"][0]["status"] = "Unknown".into();
    assert_answer(
        &pair(web(), &[dead.clone(), vm("old", "c", 3, "aes")]),
        "",
        "yes",
        "",
    );
    assert_answer(
        &pair(web(), &[dead, vm("old", "c", 4, "aes")]),
        "",
        "no",
        "",
    );
}

#[test]
fn the_only_control_plane_node_takes_its_vms_down() {
    let mut objects = pair(web(), &[]);
    objects[1]["metadata"]["labels"]["node-role.kubernetes.io/control-plane"] = "".into();
    assert_answer(&objects, "", "yes", "");
    objects[2]["status"]["nodeName"] = "b".into();
    assert_answer(&objects, "", "no", "without which no VM starts");
}

#[test]
fn other_pods_of_a_failed_node_can_take_a_vms_room_first() {
    let order = |memory: &str| {
        capacity(
            &pair(web(), &[object("Pod", "db", pod("db", "a", memory))]),
            "",
        )["inAnyOrder"]
            .take()
    };
    assert_eq!([order("1Gi"), order("27.9Gi")], ["yes", "unknown"]);
}

#[test]
fn what_nothing_restarts_is_listed() {
    let listed = |more: &[Value]| capacity(&pair(web(), more), "")["notRestarted"].to_string();
    assert!(listed(&[]).contains("without a VirtualMachine"));
    assert_eq!(listed(&[owner(&web())]), "[]");
    for strategy in ["Manual", "Once"] {
        let mut owner = owner(&web());
        owner["spec"]["runStrategy"] = strategy.into();
        assert!(listed(&[owner]).contains(strategy));
    }
}

#[test]
fn every_host_needs_the_label_that_it_fails_by() {
    let mut objects = pair(web(), &[node("c", 4, &[])]);
    run(&objects, "capacity FILE --by rack").fails_with("no host has the label rack");
    objects[0]["metadata"]["labels"]["example.com/rack"] = "1".into();
    objects[1]["metadata"]["labels"]["example.com/rack"] = "2".into();
    assert_answer(
        &objects,
        "--by rack",
        "unknown",
        "has no label example.com/rack",
    );
}

#[test]
fn like_hosts_are_tried_once_and_roomy_ones_not_at_all() {
    let fleet = |units| {
        (0..60).flat_map(move |at| {
            [
                node(&format!("n{at}"), 4, &[]),
                vm(&format!("v{at}"), &format!("n{at}"), units, "aes"),
            ]
        })
    };
    let summary = |units| capacity(&Vec::from_iter(fleet(units)), "--failures 3")["summary"].take();
    let (roomy, full) = (summary(2), summary(3));
    assert_eq!(
        [&roomy["failures"], &roomy["no"], &roomy["tried"]],
        [34_220, 0, 0]
    );
    assert_eq!([&full["no"], &full["tried"]], [34_220, 1]);
}

#[test]
fn the_largest_vm_fits_and_one_mebibyte_more_does_not() {
    let objects = pair(web(), &[vm("db", "b", 2, "aes")]);
    let largest = capacity(&objects, "")["largestVm"].take();
    assert_eq!(largest["cpu"], "16");
    let mebibytes: u64 = largest["memory"]
        .as_str()
        .unwrap()
        .trim_end_matches("Mi")
        .parse()
        .unwrap();
    let now = |mebibytes: u64| {
        capacity(&objects, &format!("--cores 16 --memory {mebibytes}Mi"))["more"]["now"].take()
    };
    assert_eq!([now(mebibytes), now(mebibytes + 1)], [1, 0]);
}

#[test]
fn a_class_or_a_file_gives_the_shape() {
    let only_b = class(
        "only-b",
        json!({"cpu": {"type": "Model", "model": "Nehalem"}, "nodeSelector": {"matchLabels": {HOSTNAME: "b"}}}),
    );
    let objects = pair(web(), &[owner(&web()), only_b]);
    let more = |flags: &str| capacity(&objects, flags)["more"].take();
    assert_eq!(
        [
            &more("--like web")["now"],
            &more("--like web --class only-b")["now"]
        ],
        [7, 4]
    );
    let sized = more("--cores 1 --memory 8Gi --class only-b");
    assert_eq!(
        json!([sized["now"], sized["withReserve"], sized["limitedBy"]]),
        json!([4, 0, "memory"])
    );
    let file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
    std::fs::write(
        &file,
        grouped(web(), "one", "podAntiAffinity", HOSTNAME).to_string(),
    )
    .unwrap();
    assert_eq!(more(&format!("--like {}", file.path().display()))["now"], 2);
    run(&objects, "capacity FILE --like wep").fails_with("did you mean web");
}

#[test]
fn each_cure_works_once_it_is_applied() {
    // The one other node with AVX is taken by a VM that runs anywhere.
    let mut objects = vec![
        node("a", 2, &["avx"]),
        node("b", 2, &["avx"]),
        node("c", 4, &[]),
        node("d", 4, &[]),
        vm("fussy", "a", 2, "avx"),
        vm("plain", "b", 2, "aes"),
    ];
    let cure = capacity(&objects, "")["cure"].take();
    assert_eq!(
        [&cure["kind"], &cure["answer"], &cure["moves"][0]["vm"]],
        ["moves", "yes", "default/plain"]
    );
    objects[5]["status"]["nodeName"] = cure["moves"][0]["to"].clone();
    assert_answer(&objects, "", "yes", "");

    let mut objects = vec![
        node("a", 2, &["avx"]),
        node("b", 2, &[]),
        vm("fussy", "a", 2, "avx"),
    ];
    assert_eq!(
        capacity(&objects, "")["cure"]["models"],
        json!({"Nehalem": ["default/fussy"]})
    );
    objects[2]["spec"]["domain"]["cpu"]["features"] = json!([]);
    assert_answer(&objects, "", "yes", "");

    let mut objects = pair(vm("web", "a", 3, "aes"), &[vm("db", "b", 2, "aes")]);
    let cure = capacity(&objects, "")["cure"].take();
    assert_eq!(
        [&cure["kind"], &cure["like"], &cure["answer"]],
        ["host", "a", "yes"]
    );
    assert!(
        run(&objects, "capacity FILE")
            .stdout
            .contains("add one more host like a")
    );
    objects.push(node("c", 4, &[]));
    assert_answer(&objects, "", "yes", "");
}

#[test]
fn the_gauges_are_printed_with_the_usual_exit_status() {
    let objects = pair(
        vm("we\"b", "a", 3, "aes"),
        &[node("c", 1, &[]), vm("db", "b", 2, "aes")],
    );
    let page = run(
        &objects,
        "capacity FILE --cores 1 --memory 8Gi -o prometheus",
    )
    .exits(1)
    .stdout;
    for line in [
        "reserve_kept 0",
        "node_failure_survived{node=\"a\"} 0",
        "node_failure_survived{node=\"c\"} 1",
        "more_vms{reserve=\"none\"} 4",
    ] {
        assert!(page.contains(&format!("\nhostcap_{line}\n")), "{page}");
    }
    let page = run(&objects, "check FILE -o prometheus").exits(0).stdout;
    assert!(
        page.contains(r#"hostcap_vm_migration_targets{namespace="default",name="we\"b"} 1"#),
        "{page}"
    );
    run(&objects, "check FILE -o prometheus --name db").fails_with("all VMs");
}

#[test]
fn more_vcpus_than_cpus_are_only_a_warning_in_kubevirt() {
    let with_cores = |cores: u32| {
        let mut vm = web();
        vm["spec"]["domain"]["cpu"]["cores"] = cores.into();
        vm["spec"]["domain"]["resources"] = json!({"requests": {"cpu": "1"}});
        pair(vm, &[])
    };
    let result = capacity(&with_cores(1), "--cores 17 --memory 1Gi");
    assert!(result["more"]["now"].as_u64() > Some(0));
    assert!(
        result["largestVm"]["cpu"].to_string().contains("16"),
        "{result}"
    );
    let checked = |cores| {
        run(&with_cores(cores), "check FILE -o json")
            .exits(0)
            .stdout
    };
    assert!(!checked(16).contains("fewer CPUs") && checked(17).contains("fewer CPUs than its 17"));
    assert!(!checked(255).contains("libvirt 10.10") && checked(256).contains("libvirt 10.10"));
}

#[test]
fn a_new_vm_that_cannot_start_names_the_clusters_default_model() {
    let settings = json!({
        "apiVersion": "kubevirt.io/v1", "kind": "KubeVirt", "metadata": {"name": "kubevirt"},
        "spec": {"configuration": {"cpuModel": "EPYC-Rome"}},
    });
    let more = capacity(&pair(web(), &[settings]), "--cores 1 --memory 1Gi")["more"].take();
    let words = "gets the cluster's default CPU model EPYC-Rome. On a, for example, the host lacks";
    assert!(more["cause"].to_string().contains(words), "{more}");
}

#[test]
fn the_text_of_a_no_counts_the_unknown_failures_too() {
    let mut claimed = vm("db", "b", 1, "aes");
    claimed["status"]["conditions"] = json!([]);
    claimed["spec"]["volumes"] =
        json!([{"name": "root", "persistentVolumeClaim": {"claimName": "root"}}]);
    let objects = [
        node("a", 8, &[]),
        node("b", 2, &[]),
        vm("web", "a", 4, "aes"),
        claimed,
    ];
    let text = run(&objects, "capacity FILE --cores 1 --memory 1Gi")
        .exits(1)
        .stdout;
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    for words in [
        "in 1 of 2 possible failures, and the answer is unknown for 1 more.",
        "0: even today's VMs do not all start again",
        "This lets more VMs start again - add one more host like a",
        "rules No VM is then known to stay down, but the answer is still unknown for 1 possible failure.",
    ] {
        assert!(text.contains(words), "no {words:?} in {text}");
    }
}
