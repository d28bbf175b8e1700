//! An sshd of our own on loopback.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use super::Run;
use super::process::{Process, free_address};
use super::wait::eventually;

/// Starts it, and writes the file `client` for `ssh -F` into the folder. Each alias logs in with a key
/// of its own, whose forced command sets the scene. The alias `stranger` is refused.
pub(crate) fn start(folder: &Path, logins: &[(&str, String)], mut client: String) -> Process {
    let (at, port) = (folder.display(), free_address().port());
    let new_key = |name: &str| {
        let mut keygen = Command::new("ssh-keygen");
        Run::of(keygen.args([
            "-qt",
            "ed25519",
            "-N",
            "",
            "-f",
            &format!("{at}/{name}.key"),
        ]))
        .exits(0);
        fs::read_to_string(format!("{at}/{name}.key.pub")).unwrap()
    };
    let mut authorized = String::new();
    for (alias, forced) in logins {
        authorized += &format!("command=\"{forced}\" {}", new_key(alias));
        client += &format!("Host {alias}\nIdentityFile {at}/{alias}.key\n");
    }
    let known = format!("[127.0.0.1]:{port} {}", new_key("host"));
    client += &format!(
        "Host stranger\nIdentityFile {at}/host.key\nHost *\nHostName 127.0.0.1\nPort {port}\n\
         IdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {at}/known\nKexAlgorithms curve25519-sha256\n"
    );
    let server = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey {at}/host.key\nAuthorizedKeysFile {at}/authorized\n\
         PidFile none\nStrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
    );
    for (name, text) in [
        ("client", client),
        ("server", server),
        ("authorized", authorized),
        ("known", known),
    ] {
        fs::write(folder.join(name), text).unwrap();
    }
    // As root, sshd wants this directory, which only its service would otherwise create.
    let _ = fs::create_dir("/run/sshd");
    let mut sshd = Command::new("/usr/sbin/sshd");
    let sshd = Process::spawn(sshd.args([
        "-D",
        "-E",
        &format!("{at}/log"),
        "-f",
        &format!("{at}/server"),
    ]));
    eventually("sshd listens", || {
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    sshd
}
