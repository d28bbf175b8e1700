//! The shell lines that move, stop and start a guest of Proxmox, through HA if that keeps it.

use super::{POWER_SECONDS, PlannedMove, Shutdown, WAS_STOPPED, WrongTool, await_power, quoted};
use crate::host::ProxmoxNode;
use crate::vm::Vm;

/// Prints the VMs and containers that still run on a node, and fails if there is one or if they
/// cannot be listed.
pub(super) const IS_EMPTY: &str =
    r#"left=$(qm list && pct list) && ! echo "$left" | grep -E '(^| )running( |$)'"#;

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

/// A VM that does not start on the target goes back. `pvesh` may succeed although its task failed.
pub(super) fn cold_move(shutdown: &Shutdown, id: &str) -> Result<String, WrongTool> {
    let (vm, [source, target]) = (shutdown.definition, shutdown.addresses);
    if vm.demands.supervision.is_some() {
        let request = quoted(vm, &["ha-manager", "relocate", &service(vm, id), target])?;
        return Ok(format!("{request} &&\n  {}", wait(vm, id, target)?));
    }
    let there = |verb, path: &str, options: &[&str]| {
        let path = format!("/nodes/{target}/qemu/{id}/{path}");
        quoted(vm, &[&["pvesh", verb, &path], options].concat())
    };
    Ok(format!(
        "{stop} &&\n  \
         if ! {{ {send} && {start} &&\n    \
         {state} | grep -q '\"status\": *\"running\"'; }}; then\n    \
         {take_back}\n    \
         {restart}\n    \
         echo '{WAS_STOPPED}' >&2; false\n  \
         fi",
        stop = power(vm, id, false)?,
        send = quoted(vm, &["qm", "migrate", id, target])?,
        start = there("create", "status/start", &[])?,
        state = there("get", "status/current", &["--output-format", "json"])?,
        take_back = there("create", "migrate", &["--target", source])?,
        restart = power(vm, id, true)?,
    ))
}

/// Ceph may still be recovering from the wave before, which no file shows.
pub(super) fn last_look(node: &ProxmoxNode) -> String {
    let ceph = node.quorum.as_ref().and_then(|it| it.ceph.as_ref());
    if ceph.is_none_or(|it| it.has_osds != Some(true)) {
        return IS_EMPTY.to_owned();
    }
    format!("{IS_EMPTY} &&\n  ceph osd ok-to-stop $(ls /var/lib/ceph/osd | sed 's/.*-//')")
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
    let line = match is_on {
        true => quoted(vm, &[tool, "start", id])?,
        false => quoted(
            vm,
            &[
                tool,
                "shutdown",
                id,
                "--timeout",
                &POWER_SECONDS.to_string(),
            ],
        )?,
    };
    if vm.demands.supervision.is_none() {
        return Ok(line);
    }
    // For a guest under HA, the command only asks. HA may start it on another node.
    let test = match is_on {
        true => format!(
            "ha-manager status | grep -q '^service {} (.*, started)'",
            service(vm, id)
        ),
        false => format!("{tool} status {id} | grep -qw stopped"),
    };
    Ok(format!("{line} &&\n  {}", await_power(&test)))
}
