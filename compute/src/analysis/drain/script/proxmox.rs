//! The shell lines that move, stop and start a guest of Proxmox, through HA if that keeps it.

use super::{PlannedMove, WrongTool, quoted};
use crate::vm::Vm;

/// Prints the VMs and containers that still run on a node, and fails if there is one or if they
/// cannot be listed.
pub(super) const IS_EMPTY: &str =
    r#"left=$(qm list && pct list) && ! echo "$left" | grep -w running"#;

/// HA takes up a request within about half a minute, and says nothing if it drops one.
const IDLE_POLLS: u32 = 24;

pub(super) fn migrate(planned: &PlannedMove, id: &str) -> Result<String, WrongTool> {
    let (vm, target) = (planned.definition, planned.address);
    if vm.demands.supervision.is_none() {
        if planned.restart {
            return quoted(vm, &["pct", "migrate", id, target, "--restart"]);
        }
        let connections = planned
            .keeps_connections
            .then_some("--with-conntrack-state");
        let start = ["qm", "migrate", id, target, "--online"];
        return quoted(
            vm,
            &[&start, &vm.migrate_flags[..], connections.as_slice()].concat(),
        );
    }
    // `relocate` would also stop the VMs that HA takes along. HA restarts a container either way.
    let arrival = wait(vm, id, target)?;
    let request = quoted(vm, &["ha-manager", "migrate", &service(vm, id), target])?;
    Ok(match (planned.along_with, planned.returns) {
        (Some(_), _) => arrival,
        (None, false) => format!("{request} &&\n  {arrival}"),
        // HA has chosen a target by itself, which may not be the one whose room the plan counts on.
        (None, true) => {
            let (left, there) = (
                status(vm, id, planned.source, "")?,
                status(vm, id, target, "started)")?,
            );
            let departure = poll(vm, id, &format!("! {left}"))?;
            format!("{departure} &&\n  {{ {there} || {request}; }} &&\n  {arrival}")
        }
    })
}

/// Waits until HA runs a guest on a node, and fails once HA has stopped trying.
pub(super) fn wait(vm: &Vm, id: &str, node: &str) -> Result<String, WrongTool> {
    poll(vm, id, &status(vm, id, node, "started)")?)
}

fn poll(vm: &Vm, id: &str, condition: &str) -> Result<String, WrongTool> {
    let moving = quoted(
        vm,
        &[&format!(
            "^service {} .*, (migrate|relocate)",
            service(vm, id)
        )],
    )?;
    Ok(format!(
        "(n=0; until {condition}; do\n    \
         ha-manager status | grep -Eq {moving} || [ $((n += 1)) -le {IDLE_POLLS} ] ||\n      \
         {{ echo 'HA has not moved {id}; see its log' >&2; exit 1; }}\n    sleep 5; done)"
    ))
}

/// A test of whether HA has a guest on a node, in a state that starts with `state`.
fn status(vm: &Vm, id: &str, node: &str, state: &str) -> Result<String, WrongTool> {
    let line = quoted(
        vm,
        &[&format!("service {} ({node}, {state}", service(vm, id))],
    )?;
    Ok(format!("ha-manager status | grep -Fq {line}"))
}

fn service(vm: &Vm, id: &str) -> String {
    format!(
        "{}:{id}",
        if vm.demands.guest.is_container {
            "ct"
        } else {
            "vm"
        }
    )
}

pub(super) fn maintenance(node: &str, is_on: bool) -> String {
    let quoted = |text: &str| shlex::try_quote(text).unwrap_or_default().into_owned();
    let (verb, wait) = if is_on {
        ("enable", "until")
    } else {
        ("disable", "while")
    };
    let (state, node) = (quoted(&format!("lrm {node} (maintenance")), quoted(node));
    format!(
        "ha-manager crm-command node-maintenance {verb} {node} &&\n  \
         {wait} ha-manager status | grep -Fq {state}; do sleep 5; done"
    )
}

pub(super) fn power(vm: &Vm, id: &str, is_on: bool) -> Result<String, WrongTool> {
    let tool = if vm.demands.guest.is_container {
        "pct"
    } else {
        "qm"
    };
    let line = quoted(vm, &[tool, if is_on { "start" } else { "shutdown" }, id])?;
    if is_on || vm.demands.supervision.is_none() {
        return Ok(line);
    }
    // For a guest under HA, the command only asks for the stop.
    Ok(format!(
        "{line} &&\n  while {tool} status {id} | grep -qw running; do sleep 5; done"
    ))
}
