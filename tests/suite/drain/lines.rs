//! What the printed lines do to a VM, and to what its owner knows of it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::instances::instance;
use crate::support::process::Process;
use crate::support::wait::eventually;
use crate::support::{FLEET, Run, hostcap, list};

const UUID: &str = "00000000-0000-4000-8000-000000000001";
/// A device that keeps a domain from migrating.
const PIN: &str = "<devices><shmem name='ring'/></devices>";

fn drain(objects: &[Value], flags: &str) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, list(objects.iter().cloned()).to_string()).unwrap();
    let vms = file.path().display();
    let hosts = format!("{FLEET}/milan-1.json {FLEET}/milan-2.json");
    hostcap(format!("drain milan-1 {flags} --vms {vms} --nodes {hosts}").split(' '))
}

/// What `collect` stores of these domains on milan-1: each name, body, and whether it is defined.
fn collected(domains: &[(&str, &str, bool)]) -> [Value; 2] {
    let vms = domains.iter().zip(1..).map(|((name, body, is_defined), number)| {
        let uuid = format!("{}{number}", &UUID[..UUID.len() - 1]);
        let xml = format!(
            "<domain type='kvm'><name>{name}</name><uuid>{uuid}</uuid><cpu><model>EPYC</model></cpu>{body}</domain>"
        );
        json!({"platform": "libvirt", "id": name, "state": "running", "liveDefinition": xml, "hasSnapshots": false,
               "definition": is_defined.then_some(&xml)})
    });
    [("milan-1", vms.collect()), ("milan-2", Vec::new())].map(|(host, vms)| {
        json!({"apiVersion": "hostcap.io/v1", "kind": "VmInventory", "host": host, "vms": vms})
    })
}

#[test]
fn a_managed_domain_moves_and_stops_only_through_its_manager() {
    let acts = |script: &str| script.contains("--domain");
    let mark = "<metadata><nova:instance xmlns:nova='http://openstack.org/xmlns/libvirt/nova/1.1'/></metadata>";
    for (name, body) in [("db", mark), ("instance-00000001", "")] {
        let script = drain(
            &collected(&[(name, body, true)]),
            "--assume storage,cluster -o libvirt",
        )
        .exits(0)
        .stdout;
        assert!(
            script.contains(&format!("--host milan-2 {UUID} &&")) && !acts(&script),
            "{script}"
        );
        let pinned = collected(&[(name, &format!("{body}{PIN}"), true)]);
        let script = drain(&pinned, "--shut-down-stuck -o libvirt")
            .exits(0)
            .stdout;
        assert!(
            script.contains(&format!("openstack server stop {UUID}")) && !acts(&script),
            "{script}"
        );
    }
    let mark = "<metadata><ovirt-vm:vm xmlns:ovirt-vm='http://ovirt.org/vm/1.0'/></metadata>";
    drain(&collected(&[("db", mark, false)]), "-o libvirt").fails_with("db belongs to oVirt");
}

#[test]
fn a_vm_that_nothing_would_start_again_is_not_shut_down() {
    let mut bare = instance("db", "milan-1", "aes");
    bare["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": "milan-1"});
    let owner = |api_version, spec| json!({"apiVersion": api_version, "kind": "VirtualMachine", "metadata": bare["metadata"], "spec": spec});
    let once = owner(
        "kubevirt.io/v1",
        json!({"runStrategy": "Once", "template": {"spec": bare["spec"]}}),
    );
    let always_on = owner(
        "virtualization.deckhouse.io/v1alpha2",
        json!({"runPolicy": "AlwaysOn"}),
    );
    for (objects, why) in [
        (collected(&[("db", PIN, false)]).to_vec(), "transient"),
        (vec![bare.clone()], "without a VirtualMachine"),
        (vec![bare.clone(), once], "Once"),
        (vec![bare.clone(), always_on], "AlwaysOn"),
    ] {
        let plan = drain(&objects, "--shut-down-stuck -o json").exits(1).json();
        assert_eq!(plan["summary"]["shutDown"], 0);
        assert!(
            plan["blocked"][0]["message"]
                .as_str()
                .unwrap()
                .contains(why),
            "{plan}"
        );
    }
    bare["metadata"]["ownerReferences"] = json!([{"kind": "VirtualMachine", "name": "db"}]);
    let script = drain(&[bare], "--shut-down db -o kubevirt").exits(0).stdout;
    assert!(script.contains("virtctl stop db"), "{script}");
}

#[test]
fn the_last_line_passes_only_for_a_host_that_is_seen_to_be_empty() {
    // A user's own session has no domains, whatever the host runs.
    let session = r#"virsh() { [ "$2" != qemu:///system ] || echo db; }"#;
    for (platform, stand_ins, is_empty) in [
        ("libvirt", "virsh() { echo; }", true),
        ("libvirt", session, false),
        ("libvirt", "virsh() { false; }", false),
        ("proxmox", "qm() { echo 100 stopped; }; pct() { :; }", true),
        (
            "proxmox",
            "qm() { echo 100 long-running stopped; }; pct() { :; }",
            true,
        ),
        ("proxmox", "qm() { :; }; pct() { echo 7 running; }", false),
        ("proxmox", "qm() { false; }; pct() { :; }", false),
    ] {
        let script = super::drain(platform, &format!("icelake-1 -o {platform}")).stdout;
        let line = script.lines().rfind(|line| !line.starts_with('#')).unwrap();
        let mut shell = Command::new("sh");
        shell.env_remove("LIBVIRT_DEFAULT_URI");
        let run = Run::of(shell.args(["-c", &format!("{stand_ins}\n{line}")]));
        assert_eq!(run.code == Some(0), is_empty, "{stand_ins}: {run:?}");
    }
}

#[test]
fn a_vm_that_may_be_on_any_host_holds_up_every_wave() {
    let mut unplaced = instance("db", "milan-1", "aes");
    let script = drain(&[unplaced.clone()], "-o kubevirt").exits(0).stdout;
    assert!(!script.contains("Do not go on"), "{script}");
    unplaced["status"] = json!({"phase": "Running"});
    let script = drain(&[unplaced], "-o kubevirt").exits(1).stdout;
    let (before, _) = script.split_once("kubectl drain").unwrap();
    assert!(before.contains("Do not go on"), "{script}");
}

/// A session daemon of libvirt that keeps all its state in a folder, and runs guests under TCG.
struct Daemon {
    home: PathBuf,
    _process: Process,
}

impl Daemon {
    fn start(folder: &TempDir, name: &str, number: u8) -> Self {
        use std::os::unix::fs::{MetadataExt, chown};
        use std::os::unix::process::CommandExt;

        let home = folder.path().join(name);
        let settings = home.join(".config/libvirt");
        fs::create_dir_all(&settings).unwrap();
        let host = format!("host_uuid = \"5b0c7d1e-0000-4000-8000-00000000000{number}\"\n");
        fs::write(settings.join("libvirtd.conf"), host).unwrap();
        let qemu = "stdio_handler = \"file\"\nmigration_address = \"127.0.0.2\"\nmigration_host = \"127.0.0.2\"\n";
        fs::write(settings.join("qemu.conf"), qemu).unwrap();
        let mut daemon = Command::new("/usr/sbin/libvirtd");
        daemon
            .env_clear()
            .env("HOME", &home)
            .env("PATH", "/usr/bin:/bin");
        // As root, the daemon would be the machine's own.
        if fs::metadata(&home).unwrap().uid() == 0 {
            const NOBODY: u32 = 65534;
            for path in settings.ancestors().take(4) {
                chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
            }
            daemon.uid(NOBODY).gid(NOBODY);
        }
        let started = Self {
            _process: Process::spawn(&mut daemon),
            home,
        };
        eventually("libvirt answers", || {
            started.shell("virsh list").code == Some(0)
        });
        started
    }

    fn uri(home: &str) -> String {
        format!("qemu+unix:///session?socket={home}/.cache/libvirt/libvirt-sock")
    }

    /// Runs lines as on the daemon's host.
    fn shell(&self, lines: &str) -> Run {
        let mut shell = Command::new("sh");
        shell.env(
            "LIBVIRT_DEFAULT_URI",
            Self::uri(self.home.to_str().unwrap()),
        );
        shell.env("LIBVIRT_AUTOSTART", "0");
        Run::of(shell.args(["-c", lines]))
    }

    fn domains(&self, filter: &str) -> String {
        let names = self
            .shell(&format!("virsh list --name {filter} | sort"))
            .stdout;
        Vec::from_iter(names.split_whitespace()).join(" ")
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.shell("for name in $(virsh list --name); do virsh destroy $name; done");
    }
}

#[test]
#[ignore = "needs libvirt and QEMU"]
fn real_libvirt_keeps_autostart_and_transient_domains_through_the_lines() {
    let folder = tempfile::tempdir().unwrap();
    let source = Daemon::start(&folder, "milan-1", 1);
    let target = Daemon::start(&folder, "milan-2", 2);
    let start = |verb: &str, name: &str| {
        let xml = format!(
            "<domain type='qemu'><name>{name}</name><memory unit='MiB'>16</memory>\
             <os><type arch='x86_64' machine='pc'>hvm</type></os><devices>\
             <controller type='usb' model='none'/><memballoon model='none'/></devices></domain>"
        );
        source
            .shell(&format!("echo \"{xml}\" | virsh {verb} /dev/stdin"))
            .exits(0);
    };
    start("define", "boots");
    start("define", "plain");
    start("create --paused", "passing");
    source
        .shell("virsh 'autostart boots; start --paused boots; start --paused plain'")
        .exits(0);
    let uri = Daemon::uri(&format!("{}/{{host}}", folder.path().display()));
    let domains = collected(&[
        ("boots", "", true),
        ("passing", "", false),
        ("plain", "", true),
    ]);
    let script = drain(&domains, &format!("-o libvirt --uri {uri}"))
        .exits(0)
        .stdout;
    let run = source.shell(&script).exits(0);
    assert_eq!(target.domains(""), "boots passing plain", "{run:?}");
    assert_eq!(target.domains("--autostart"), "boots");
    assert_eq!(target.domains("--transient"), "passing");
    assert_eq!(source.domains("--all"), "");

    // These guests have no system that would answer a shutdown. The second target cannot start one.
    let stand_in = |refusal| {
        format!(
            "virsh() {{ case \"$*\" in shutdown*) shift; command virsh destroy \"$@\" ;; {refusal} *) command virsh \"$@\" ;; esac; }}"
        )
    };
    start("define", "pinned");
    source
        .shell("virsh 'autostart pinned; start --paused pinned'")
        .exits(0);
    let script = drain(
        &collected(&[("pinned", PIN, true)]),
        &format!("--restart-stuck -o libvirt --uri {uri}"),
    )
    .exits(0)
    .stdout;
    let run = source
        .shell(&format!(
            "{}\n{script}",
            stand_in("--connect*\\ start\\ *) false ;;")
        ))
        .exits(1);
    assert_eq!(
        [source.domains("--autostart"), source.domains("")],
        ["pinned"; 2],
        "{run:?}"
    );
    assert_eq!(target.domains("--all"), "boots passing plain");
    let run = source
        .shell(&format!("{}\n{script}", stand_in("")))
        .exits(0);
    assert_eq!(target.domains("--autostart"), "boots pinned", "{run:?}");
    assert_eq!(
        [target.domains("--inactive"), source.domains("--all")],
        [""; 2]
    );

    // The plan takes this domain for a defined one, so only the line's own test can save it.
    let wrong = collected(&[("passing", PIN, true)]);
    let script = drain(&wrong, "--shut-down-stuck -o libvirt")
        .exits(0)
        .stdout;
    let run = target
        .shell(script.split("# Now maintain").next().unwrap())
        .exits(1);
    assert!(run.stdout.lines().any(|line| line == "passing"), "{run:?}");
    assert!(!run.stdout.contains("shutdown"), "{run:?}");
}
