//! The published schemas, against the types and against real output.

use std::process::Command;

use crate::support::{Run, hostcap, read_json, repository};

/// Forms of output beyond the released ones.
const NEWER: [&str; 14] = [
    "maintain tests/suite/released/stored/plan.json --status",
    "drain --all --restart-stuck --rebalance --vms=fixtures/demo/proxmox.yaml --nodes=fixtures/fleet",
    "capacity fixtures/demo/kubevirt.yaml --nodes=fixtures/fleet --cores=2 --memory=4Gi",
    "capacity fixtures/demo/proxmox.yaml --nodes=fixtures/fleet --failures=9",
    "explain fixtures/fleet --remove=rome-1 --vm=fixtures/demo/kubevirt.yaml",
    "check fixtures/demo/kubevirt.yaml --nodes=fixtures/fleet --drain=sapphirerapids-1",
    "check fixtures/demo/proxmox.yaml --nodes=fixtures/fleet --summary",
    "drain --all --vms=fixtures/demo/libvirt.yaml --nodes=fixtures/fleet",
    "drain --all --shut-down-stuck --vms=fixtures/demo/kubevirt.yaml --nodes=fixtures/fleet",
    "baseline fixtures/fleet --vms=fixtures/vms/kubevirt.yaml",
    "diff fixtures/fleet --lose=avx2 --vm=fixtures/demo/kubevirt.yaml",
    "explain fixtures/fleet --add=model:EPYC-Turin --vm=fixtures/demo/kubevirt.yaml",
    "models",
    "models EPYC-Turin --stack=debian-12",
];

const VALIDATE: &str = "import json, sys, jsonschema
for schema, output in zip(sys.argv[1::2], sys.argv[2::2]):
    print(output, file=sys.stderr)
    jsonschema.validate(json.load(open(output)), json.load(open(schema)))";

#[test]
fn the_published_schemas_are_what_the_types_generate() {
    let refusal = hostcap(["schema", "none"]).exits(2).stderr;
    let (_, commands) = refusal.split_once("[possible values: ").unwrap();
    for command in commands.split(']').next().unwrap().split(", ") {
        let file = format!("docs/schemas/{command}.json");
        assert!(
            hostcap(["schema", command]).exits(0).json() == read_json(repository().join(&file)),
            "{file} has drifted; run `cargo run -- schema {command} > {file}`"
        );
    }
}

#[test]
#[ignore = "needs Python's jsonschema"]
fn real_output_meets_its_schema() {
    let dir = tempfile::tempdir().unwrap();
    let validate = |outputs: Vec<(&str, String)>| {
        let mut python = Command::new("/usr/bin/python3");
        python.args(["-c", VALIDATE]);
        for (number, (command, json)) in outputs.into_iter().enumerate() {
            let file = dir.path().join(format!("{number}-{command}.json"));
            std::fs::write(&file, json).unwrap();
            python.arg(repository().join(format!("docs/schemas/{command}.json")));
            python.arg(file);
        }
        Run::of(&mut python)
    };
    let released = include_str!("released/stored/fields.txt").lines();
    let lines = released.filter_map(|line| line.strip_prefix("hostcap "));
    let outputs = lines.chain(NEWER).map(|line| {
        let json = hostcap(line.split(' ').chain(["-ojson"])).json();
        (line.split(' ').next().unwrap(), json.to_string())
    });
    validate(outputs.collect()).exits(0);
    validate(vec![("check", r#"{"ok": "yes"}"#.to_owned())]).exits(1);
}
