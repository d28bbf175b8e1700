//! `collect`, against an sshd of our own on loopback.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::collect_vms::Root;
use super::{notes, probe, text_of, write_script};
use crate::support::process::Process;
use crate::support::{Run, command, hostcap, names, read_json, sshd};

pub(super) struct Server {
    scratch: tempfile::TempDir,
    _sshd: Process,
    /// Accepts connections, and never speaks.
    _silent: TcpListener,
}

impl Server {
    pub(super) fn start() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let at = scratch.path().display().to_string();
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = format!(
            "Host silent\nPort {}\n",
            silent.local_addr().unwrap().port()
        );
        link_tools(&scratch.path().join("few"), &[]);
        link_tools(&scratch.path().join("snake"), &["python3"]);
        fs::create_dir(scratch.path().join("home")).unwrap();
        let run = format!("cd {at}/home; HOME=$PWD TMPDIR=$PWD");
        write_accounts(scratch.path());
        let logins = [
            ("sudoer", format!("{at}/as-nobody {at}/sudoers-yes")),
            ("ordinary", format!("{at}/as-nobody {at}/sudoers-no")),
            (
                "full",
                format!("printf 'Welcome'; {run} $SSH_ORIGINAL_COMMAND"),
            ),
            ("python", format!("{run} PATH={at}/snake /bin/sh")),
            ("bare", format!("{run} PATH={at}/few /bin/sh")),
            ("appliance", "echo 'no shell here'".to_owned()),
        ];
        Self {
            _sshd: sshd::start(scratch.path(), &logins, client),
            scratch,
            _silent: silent,
        }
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
