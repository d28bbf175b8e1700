//! The shell lines that move, stop and start a libvirt domain, through Nova if that owns it.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{PlannedMove, Shutdown, WAS_STOPPED, WrongTool, await_power, nova, quoted};
use crate::vm::{FileRole, Manager, Unstoppable, Vm};

/// What a host's name must not bring into a URI, where `/`, `?` and `@` mean something else.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// Prints the domains that still run, and fails if there is one or if libvirt does not answer. For
/// anyone but root, a bare `virsh` would list the user's own session, which is empty.
pub(super) const IS_EMPTY: &str = r#"left=$(virsh --connect "${LIBVIRT_DEFAULT_URI:-qemu:///system}" list --name) && ! echo "$left" | grep ."#;

pub(super) const NOTES: [&str; 2] = [
    "libvirt refuses to move a domain that has a snapshot; `virsh list --with-snapshot` lists those.",
    "A move drops a domain's autostart, so the lines around each move carry that over.",
];

/// `uri` has `{host}` for the target's name.
pub(super) fn migrate(planned: &PlannedMove, id: &str, uri: &str) -> Result<String, WrongTool> {
    let (vm, target) = (planned.definition, planned.address);
    if let Some(server) = nova_server(vm)? {
        return nova::migrate(vm, server, target);
    }
    let uri = uri_of(target, uri);
    // Without the list, libvirt would also copy each shared disk onto itself.
    let disks = planned.copied_disks.join(",");
    let copy = ["--copy-storage-all", "--migrate-disks", &disks];
    let copy = if disks.is_empty() { &[][..] } else { &copy };
    let rest = quoted(vm, &[copy, &["--domain", id, "--desturi", &uri]].concat())?;
    let (id, uri) = (quoted(vm, &[id])?, quoted(vm, &[&uri])?);
    let (refresh, guards) = (
        pool_refresh(vm, !disks.is_empty(), &uri),
        overwrite_guards(planned, &uri)?,
    );
    // With --persistent, the target would keep a definition that nobody asked for.
    if vm.unstoppable == Some(Unstoppable::TransientDomain) {
        return Ok(format!("{refresh}{guards}virsh migrate --live {rest}"));
    }
    let (autostart, keep) = (
        read_autostart(&id),
        set_autostart(&format!("virsh --connect {uri}"), &id),
    );
    Ok(format!(
        "{refresh}{autostart}\n{guards}virsh migrate --live --persistent --undefinesource {rest} &&\n  {keep}"
    ))
}

/// The definition comes back only from a target that says that the domain is off, since two copies
/// on one disk would destroy it.
pub(super) fn cold_move(shutdown: &Shutdown, id: &str, uri: &str) -> Result<String, WrongTool> {
    let (vm, uri) = (shutdown.definition, uri_of(shutdown.addresses[1], uri));
    let (stop, start) = (power(vm, id, false)?, power(vm, id, true)?);
    let (id, uri) = (quoted(vm, &[id])?, quoted(vm, &[&uri])?);
    let (there, refresh) = (
        format!("virsh --connect {uri}"),
        pool_refresh(vm, false, &uri),
    );
    let send = format!("migrate --offline --persistent --undefinesource --domain {id} --desturi");
    let [keep_here, keep_there] = ["virsh", &there].map(|virsh| set_autostart(virsh, &id));
    Ok(format!(
        "{refresh}{autostart}\n{stop} &&\n  \
         if virsh {send} {uri} && {there} start --domain {id}; then\n    \
         {keep_there}\n  \
         else\n    \
         [ \"$(LC_ALL=C {there} domstate --domain {id})\" = 'shut off' ] &&\n      \
         {there} {send} \"${{LIBVIRT_DEFAULT_URI:-qemu:///system}}\"\n    \
         {start} && {keep_here}\n    \
         echo '{WAS_STOPPED}' >&2; false\n  \
         fi",
        autostart = read_autostart(&id),
    ))
}

fn uri_of(host: &str, uri: &str) -> String {
    uri.replace("{host}", &utf8_percent_encode(host, RESERVED).to_string())
}

fn read_autostart(id: &str) -> String {
    format!("autostart=$(LC_ALL=C virsh dominfo --domain {id} | sed -n 's/^Autostart: *//p')")
}

fn set_autostart(virsh: &str, id: &str) -> String {
    format!("if [ \"$autostart\" = enable ]; then {virsh} autostart --domain {id}; fi")
}

/// The target goes by the volumes that its pools saw last. It would not find a new one on shared
/// storage, and would not make the file for a copy where one has been deleted since.
fn pool_refresh(vm: &Vm, copies_disks: bool, uri: &str) -> String {
    let files = &vm.live_demands().attachments.files;
    if !copies_disks && files.iter().all(|it| it.pool.is_none()) {
        return String::new();
    }
    format!(
        "for pool in $(virsh --connect {uri} pool-list --uuid --type dir,fs,netfs,logical); do\n  \
         virsh --quiet --connect {uri} pool-refresh \"$pool\"\n\
         done\n"
    )
}

/// A copy overwrites without a word, and the target may have got such a file since it was read.
fn overwrite_guards(planned: &PlannedMove, uri: &str) -> Result<String, WrongTool> {
    let vm = planned.definition;
    let mut guards = String::new();
    for file in &vm.live_demands().attachments.files {
        if matches!(&file.role, FileRole::Disk(name) if planned.copied_disks.contains(&&**name)) {
            let pool = file.pool.iter().flat_map(|it| ["--pool", it]);
            let volume = quoted(vm, &Vec::from_iter(pool.chain(["--vol", &file.path])))?;
            guards += &format!("! virsh --connect {uri} vol-path {volume} 2>/dev/null &&\n  ");
        }
    }
    if !guards.is_empty() {
        guards.insert_str(
            0,
            "# If this prints a path, the target has that file already, and the domain stays.\n",
        );
    }
    Ok(guards)
}

pub(super) fn power(vm: &Vm, id: &str, is_on: bool) -> Result<String, WrongTool> {
    if let Some(server) = nova_server(vm)? {
        return nova::power(vm, server, is_on);
    }
    let id = quoted(vm, &[id])?;
    if is_on {
        return Ok(format!("virsh start --domain {id}"));
    }
    // A domain's XML does not show that it is transient, and `shutdown` returns before it is down.
    Ok(format!(
        "virsh list --persistent --name | grep -Fxq -e {id} &&\n  \
         virsh shutdown --domain {id} &&\n  \
         {}",
        await_power(&format!(
            "[ \"$(LC_ALL=C virsh domstate --domain {id})\" = 'shut off' ]"
        ))
    ))
}

/// The ID of Nova's server, or `None` for a domain that `virsh` may act on.
fn nova_server(vm: &Vm) -> Result<Option<&str>, WrongTool> {
    match &vm.manager {
        None => Ok(None),
        Some(Manager::Nova { server: Some(id) }) if !id.starts_with('-') => Ok(Some(id)),
        Some(manager) => Err(WrongTool::of(
            vm,
            format!(
                "belongs to {manager}, which would lose track of it if virsh moved or stopped it; leave -o out, and make the plan's moves there"
            ),
        )),
    }
}
