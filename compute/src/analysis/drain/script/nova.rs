//! The shell lines that move, stop and start a server of Nova's, and wait for the result.

use super::{WrongTool, quoted};
use crate::vm::Vm;

/// The client's own `--wait` also succeeds after a rollback, and never ends for a paused server.
pub(super) fn migrate(vm: &Vm, server: &str, target: &str) -> Result<String, WrongTool> {
    let (host, server) = (quoted(vm, &[target])?, quoted(vm, &[server])?);
    let (wait, place) = (wait(&server), field("OS-EXT-SRV-ATTR:host", &server));
    let (runs, otherwise) = (has_status("ACTIVE|PAUSED", &server), complain(&server));
    // From this version of the API, the scheduler checks a named host. From 2.34, a refusal is silent.
    Ok(format!(
        "openstack --os-compute-api-version 2.30 server migrate --live-migration --host {host} {server} &&\n  \
         {wait} &&\n  \
         [ \"$({place})\" = {host} ] &&\n  \
         {runs} ||\n  \
         {otherwise}"
    ))
}

/// The client only asks for a stop or a start.
pub(super) fn power(vm: &Vm, server: &str, is_on: bool) -> Result<String, WrongTool> {
    let server = quoted(vm, &[server])?;
    let (verb, status) = match is_on {
        true => ("start", "ACTIVE"),
        false => ("stop", "SHUTOFF"),
    };
    let (wait, is_done) = (wait(&server), has_status(status, &server));
    Ok(format!(
        "openstack server {verb} {server} &&\n  {wait} &&\n  {is_done} ||\n  {}",
        complain(&server)
    ))
}

fn field(name: &str, server: &str) -> String {
    format!("openstack server show -f value -c {name} {server}")
}

/// Nova sets the task before it answers a request, and clears it at the end, whatever the result.
fn wait(server: &str) -> String {
    let task = field("OS-EXT-STS:task_state", server);
    format!("while task=$({task}) && [ \"${{task:-None}}\" != None ]; do sleep 2; done")
}

fn has_status(pattern: &str, server: &str) -> String {
    format!("{} | grep -Eqx '{pattern}'", field("status", server))
}

fn complain(server: &str) -> String {
    format!("{{ echo FAILED: see openstack server event list {server} >&2; false; }}")
}
