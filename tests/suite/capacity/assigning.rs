//! Room in the commands that assign VMs to classes, pools and hosts.

use serde_json::{Value, json};

use super::{HOSTNAME, node, owner, run, vm};
use crate::support::class;

fn class_of(name: &str, hosts: &[&str]) -> Value {
    let selector =
        json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": hosts}]});
    class(
        name,
        json!({"cpu": {"type": "Model", "model": "Nehalem"}, "nodeSelector": selector}),
    )
}

#[test]
fn adopt_passes_over_a_class_that_is_full() {
    let vms = ["x", "y", "z"].map(|name| vm(name, "a", 2, "aes"));
    let nodes = [node("a", 6, &[]), node("b", 2, &[]), node("c", 2, &[])];
    let classes = [class_of("first", &["b"]), class_of("second", &["c"])];
    let objects = [&vms[..], &vms.each_ref().map(owner), &nodes, &classes].concat();
    let plan = run(&objects, "adopt FILE -o json").json();
    assert_eq!(
        [0, 1, 2].map(|at| plan["vms"][at]["class"].clone()),
        [json!("first"), json!("second"), json!(null)]
    );
    assert_eq!(plan["vms"][2]["cause"]["topic"], "capacity");
}

#[test]
fn fit_counts_the_vms_in_its_files() {
    let fits = |units| {
        let objects = [
            node("a", 4, &[]),
            vm("web", "a", units, "aes"),
            class_of("any", &["a"]),
        ];
        run(&objects, "fit FILE --cores 1 --memory 16Gi -o json").json()["answer"].take()
    };
    assert_eq!([fits(2), fits(3)], ["yes", "no"]);
}

#[test]
fn plan_says_whether_a_pool_holds_its_own_vms_after_a_failure() {
    let room = |units| {
        let objects = [
            node("a", 4, &[]),
            node("b", 4, &[]),
            vm("web", "a", 2, "aes"),
            vm("db", "b", units, "aes"),
        ];
        run(&objects, "plan FILE -o json").json()["pools"][0]["room"].take()
    };
    assert_eq!(
        [room(2), room(3)],
        ["yes", "no"].map(|it| json!({"vms": 2, "keepsReserve": it}))
    );
}

#[test]
fn explain_says_what_a_host_more_or_less_does_to_the_room() {
    let mut objects = vec![
        node("a", 4, &[]),
        node("b", 4, &[]),
        vm("web", "a", 3, "aes"),
        vm("db", "b", 2, "aes"),
    ];
    let file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
    std::fs::write(&file, node("c", 4, &[]).to_string()).unwrap();
    let room = |objects: &[Value], flags: &str| {
        run(objects, &format!("explain FILE -o json {flags}")).json()["whatIf"]["room"].take()
    };
    assert_eq!(
        room(&objects, &format!("--add {}", file.path().display())),
        json!({"reserveBefore": "no", "reserveAfter": "yes", "becomeDrainable": ["a", "b"], "stranded": []})
    );
    assert_eq!(
        room(&objects, "--remove b")["stranded"][0]["vms"],
        json!(["default/db"])
    );
    objects.push(node("c", 4, &[]));
    let retired = room(&objects, "--remove b");
    assert_eq!(
        json!([
            retired["reserveBefore"],
            retired["reserveAfter"],
            retired["stranded"]
        ]),
        json!(["yes", "no", []])
    );
}

#[test]
#[ignore = "needs the corpus and Python"]
fn corpus_cases_about_room_end_as_they_should() {
    let cases = crate::support::corpus("../cases");
    let mut runner = std::process::Command::new("python3");
    runner
        .arg(cases.join("run"))
        .arg(env!("CARGO_BIN_EXE_hostcap"))
        .arg(cases.join("capacity"));
    crate::support::Run::of(&mut runner).exits(0);
}
