mod kubevirt;
mod libvirt;
mod proxmox;
mod robustness;

use serde_json::Value;

use crate::analysis::{CheckOptions, Checked, Move};
use crate::fleet::Fleet;
use crate::host::{Host, Hugepages};
use crate::platform::{Definitions, InvalidDefinition};
use crate::vm::Vm;

fn read(files: &[(&str, &str)]) -> Result<Vec<Vm>, InvalidDefinition> {
    let mut definitions = Definitions::default();
    for (path, text) in files {
        definitions.add_text(path, text)?;
    }
    definitions.into_workloads()
}

fn objects(objects: &[Value]) -> Vec<Vm> {
    let mut definitions = Definitions::default();
    for object in objects {
        definitions
            .add_manifest("test", serde_json::from_value(object.clone()).unwrap())
            .unwrap();
    }
    definitions.into_workloads().unwrap()
}

fn checked<'a>(vms: &'a [Vm], hosts: &'a [Host], drained: &[&str]) -> Checked<'a> {
    let options = CheckOptions {
        drain: drained.iter().map(ToString::to_string).collect(),
        ..CheckOptions::default()
    };
    Fleet::new(hosts)
        .check(vms, &options)
        .unwrap()
        .vms
        .remove(0)
}

fn starts(vms: &[Vm], hosts: &[Host]) -> String {
    checked(vms, hosts, &[])
        .starts_on
        .iter()
        .collect::<Vec<_>>()
        .join(" ")
}

/// As in `a > b c; b > c`.
fn moves(vms: &[Vm], hosts: &[Host]) -> String {
    let route = |route: &Move| {
        format!(
            "{} > {}",
            route.from.join(" "),
            route.to.iter().collect::<Vec<_>>().join(" ")
        )
    };
    checked(vms, hosts, &[])
        .moves
        .iter()
        .map(route)
        .collect::<Vec<_>>()
        .join("; ")
}

/// Why the VM does not start on the host.
fn refusal(vms: &[Vm], hosts: &[Host], host: &str) -> String {
    let checked = checked(vms, hosts, &[]);
    let verdict = &checked
        .refused
        .iter()
        .find(|judged| judged.hosts.contains(host))
        .unwrap()
        .verdict;
    let reasons: Vec<_> = verdict.obstacles().map(ToString::to_string).collect();
    format!("{}: {}", verdict.answer.as_str(), reasons.join("; "))
}

fn pins(vms: &[Vm]) -> Vec<&str> {
    vms[0]
        .demands
        .migration_blockers
        .iter()
        .map(|pin| pin.message.as_str())
        .collect()
}

fn with_gib_pages(mut host: Host, total: u64) -> Host {
    host.hugepages = vec![Hugepages {
        size_bytes: 1 << 30,
        total: Some(total),
        free: Some(0),
    }];
    host
}
