//! `collect`, against an sshd of our own on loopback.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::collect_vms::Root;
use super::{notes, probe, text_of, write_script};
use crate::support::{Run, command, hostcap, names, read_json};

/// Each alias logs in with a key of its own, whose forced command sets the scene.
pub(super) struct Server {
    scratch: tempfile::TempDir,
    sshd: Child,
    /// Accepts connections, and never speaks.
    _silent: TcpListener,
}

impl Server {
    pub(super) fn start() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let at = scratch.path().display().to_string();
        let new_key = |name: &str| {
            let mut keygen = Command::new("ssh-keygen");
            Run::of(keygen.args(["-qt", "ed25519", "-N", "", "-f", &format!("{at}/{name}")]))
                .exits(0);
            fs::read_to_string(format!("{at}/{name}.pub")).unwrap()
        };
        let listen = || TcpListener::bind("127.0.0.1:0").unwrap();
        let (silent, port) = (listen(), listen().local_addr().unwrap().port());
        let mut client = format!(
            "Host silent\nPort {}\n",
            silent.local_addr().unwrap().port()
        );
        let mut authorized = String::new();
        link_tools(&scratch.path().join("few"), &[]);
        link_tools(&scratch.path().join("snake"), &["python3"]);
        fs::create_dir(scratch.path().join("home")).unwrap();
        let run = format!("cd {at}/home; HOME=$PWD TMPDIR=$PWD");
        write_accounts(scratch.path());
        for (alias, forced) in [
            ("sudoer", format!("{at}/as-nobody {at}/sudoers-yes")),
            ("ordinary", format!("{at}/as-nobody {at}/sudoers-no")),
            (
                "full",
                format!("printf 'Welcome'; {run} $SSH_ORIGINAL_COMMAND"),
            ),
            ("python", format!("{run} PATH={at}/snake /bin/sh")),
            ("bare", format!("{run} PATH={at}/few /bin/sh")),
            ("appliance", "echo 'no shell here'".to_owned()),
        ] {
            authorized += &format!("command=\"{forced}\" {}", new_key(alias));
            client += &format!("Host {alias}\nIdentityFile {at}/{alias}\n");
        }
        let host_key = new_key("host");
        client += &format!(
            "Host stranger\nIdentityFile {at}/host\nHost *\nHostName 127.0.0.1\nPort {port}\n\
             IdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {at}/known\n"
        );
        let server = format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {at}/host\nAuthorizedKeysFile {at}/authorized\n\
             PidFile none\nStrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
        );
        let known = format!("[127.0.0.1]:{port} {host_key}");
        for (name, text) in [
            ("client", client),
            ("server", server),
            ("authorized", authorized),
            ("known", known),
        ] {
            fs::write(scratch.path().join(name), text).unwrap();
        }
        // As root, sshd wants this directory, which only its service would otherwise create.
        let _ = fs::create_dir("/run/sshd");
        let mut sshd = Command::new("/usr/sbin/sshd");
        sshd.args([
            "-D",
            "-E",
            &format!("{at}/log"),
            "-f",
            &format!("{at}/server"),
        ]);
        let sshd = sshd
            .stdin(Stdio::null())
            .spawn()
            .expect("sshd is installed");
        let server = Self {
            scratch,
            sshd,
            _silent: silent,
        };
        let start = Instant::now();
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            let log = || fs::read_to_string(server.path("log")).unwrap_or_default();
            assert!(start.elapsed() < Duration::from_secs(60), "{}", log());
            std::thread::sleep(Duration::from_millis(20));
        }
        server
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub(super) fn collect(&self, arguments: &[&str]) -> Run {
        let mut collect = command();
        collect.args(["collect", "-F"]).arg(self.path("client"));
        // Under a root of its own, no test reaches a libvirt that this machine may run.
        let root = Root::new();
        if !arguments.contains(&"--root") {
            collect.args(["--root", root.text()]);
        }
        Run::of(collect.arg("--out").arg(self.path("out")).args(arguments))
    }

    pub(super) fn report(&self, alias: &str) -> Value {
        read_json(self.path(&format!("out/{alias}.json")))
    }

    fn list(&self, directory: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(directory)).unwrap();
        let mut names: Vec<_> = entries
            .map(|e| e.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.sshd.kill();
        let _ = self.sshd.wait();
    }
}

/// Writes `as-nobody SUDOERS`, which runs the client's command as the account nobody. It does so in
/// a mount namespace of its own, where that file stands for the machine's sudoers.
fn write_accounts(directory: &Path) {
    fs::write(
        directory.join("sudoers-yes"),
        "nobody ALL=(root) NOPASSWD: ALL\n",
    )
    .unwrap();
    fs::write(directory.join("sudoers-no"), "nobody ALL=(root) ALL\n").unwrap();
    write_script(
        &directory.join("as-nobody"),
        r#"inside='mount -t tmpfs none /run && install -m 440 "$0" /run/sudoers &&
            mount --bind /run/sudoers /etc/sudoers && cd / &&
            exec setpriv --reuid=65534 --regid=65534 --clear-groups sh -c "$1"'
        [ "$(id -u)" = 0 ] || as_root='sudo -n'
        exec $as_root unshare --mount sh -c "$inside" "$1" "$SSH_ORIGINAL_COMMAND""#,
    );
}

/// A `PATH` with only what the script needs, and `extra`.
fn link_tools(directory: &Path, extra: &[&str]) {
    fs::create_dir(directory).unwrap();
    for tool in ["cat", "getconf", "grep", "readlink", "uname"]
        .iter()
        .chain(extra)
    {
        let mut places = ["/usr/bin", "/bin"]
            .into_iter()
            .map(|dir| Path::new(dir).join(tool));
        let found = places.find(|path| path.exists()).expect(tool);
        std::os::unix::fs::symlink(found, directory.join(tool)).unwrap();
    }
}

#[test]
#[ignore = "needs sshd, ssh and python3"]
fn captures_what_a_local_probe_reads_and_names_every_host_that_fails() {
    let server = Server::start();
    let run = server
        .collect(&["full", "bare", "full", "-o", "json"])
        .exits(0);
    assert_eq!(run.json()["hosts"][0]["evidence"], "silicon");
    assert_eq!(server.list("out"), ["bare.json", "full.json"]);
    assert_eq!(server.list("home"), [""; 0]);
    let (local, remote) = (probe(&[]), server.report("bare"));
    for part in ["arch", "topology", "kernel", "devices", "tdx", "cpuManager"] {
        assert_eq!(remote[part], local[part], "{part}");
    }
    for place in [
        "/ksm/available",
        "/sev/kernel",
        "/sev/device",
        "/numa/0/cpus",
        "/hugepages/0/total",
    ] {
        assert_eq!(remote.pointer(place), local.pointer(place), "{place}");
    }
    assert!(names(&remote["cpu"]["features"]).is_subset(&names(&local["cpu"]["features"])));
    let baseline = hostcap(["baseline", text_of(&server.path("out")), "-o", "json"]).exits(0);
    assert_eq!(
        baseline.json()["pools"][0]["hosts"],
        serde_json::json!(["bare", "full"])
    );

    let run = server
        .collect(&["python", "stranger", "appliance"])
        .exits(2);
    for cause in [
        "2 of 3 hosts",
        "stranger: ",
        "Permission denied",
        "appliance: the script did not run",
    ] {
        assert!(run.stderr.contains(cause), "{cause}: {}", run.stderr);
    }
    assert_eq!(
        server.list("out"),
        ["bare.json", "failed", "full.json", "python.json"]
    );
    server
        .collect(&["silent", "--timeout", "0.2"])
        .fails_with("silent: no answer within 200ms");
}

#[test]
#[ignore = "needs /dev/kvm, sshd, ssh, perl and python3"]
fn needs_kvm_to_get_its_answer_through_perl_or_python() {
    let server = Server::start();
    let run = server.collect(&["full", "python", "bare"]).exits(0);
    assert!(
        run.stderr.contains("bare: KVM was not asked"),
        "{}",
        run.stderr
    );
    assert!(server.report("bare")["guest"].is_null());
    let local = probe(&[]);
    for alias in ["full", "python"] {
        let remote = server.report(alias);
        assert_eq!(notes(&remote, "failed"), [""; 0]);
        for part in [
            "features",
            "models",
            "unusableModels",
            "hostModel",
            "hyperv",
        ] {
            assert_eq!(
                remote["guest"][part], local["guest"][part],
                "{alias} {part}"
            );
        }
        // Only collect asks the installed QEMU for its machine types.
        let mut labels = remote["labels"].as_object().unwrap().clone();
        labels.retain(|key, _| !key.starts_with("machine-type."));
        assert_eq!(Value::from(labels), local["labels"]);
    }
}

#[test]
fn a_name_that_is_not_plain_text_is_refused_before_ssh_runs() {
    let scratch = tempfile::tempdir().unwrap();
    let out = scratch.path().join("out");
    let collect = |hosts: &[&str]| {
        let mut collect = command();
        collect
            .env("PATH", scratch.path())
            .args(["collect", "--out"])
            .arg(&out);
        Run::of(collect.arg("--").args(hosts))
    };
    for name in ["-V", "a b", "a;b", "../a"] {
        collect(&[name]).fails_with("it must be [USER@]HOST");
    }
    collect(&["ann@a", "root@a"]).fails_with("same file");
    assert!(!out.exists());
    collect(&["a"]).fails_with("a: cannot run ssh");
}
