//! `collect` with VMs: real libvirt with running domains, and a generated Proxmox tree with a real
//! QEMU process. Every guest runs under TCG.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::collect::Server;
use super::{text_of, write_script};
use crate::support::process::Process;
use crate::support::qemu::embedded_libvirt;
use crate::support::wait::eventually;
use crate::support::{Run, command, hostcap, names, read_json};

/// Stands for every password, key and note, none of which may reach the folder.
const SECRET: &str = "hunter2";

const PROXMOX_FILES: [(&str, &str); 13] = [
    (
        "usr/share/perl5/PVE/pvecfg.pm",
        "sub version_text { return '1.2/x'; }\nsub version {\n    return '9.0.6';\n}\n",
    ),
    (
        "usr/share/kvm/cpu-models-x86_64.json",
        r#"{"EPYC": "AuthenticAMD", "qemu64": "default"}"#,
    ),
    ("usr/share/kvm/recognized-CPUID-flags-x86_64", "aes\nfpu\n"),
    (
        "usr/share/kvm/machine-versions-x86_64.json",
        r#"[{"id": "pc-q35-9.2", "type": "q35", "version": "9.2"}]"#,
    ),
    (
        "etc/pve/.members",
        r#"{"nodename": "pve1", "nodelist": {"pve1": {"online": 1}, "pve2": {"online": 1}}}"#,
    ),
    (
        "etc/pve/storage.cfg",
        "lvmthin: fast\n\tnodes pve2\n\nrbd: ceph\n\tpassword hunter2\n\nlvm: san\n\tshared 1\n\tdisable\n",
    ),
    (
        "etc/pve/mapping/pci.cfg",
        "gpu\n\tmap id=10de:2236,node=pve1,path=0000:01:00.4\n\tmap id=10de:2236,node=pve2,path=0000:02:00.4\n\
         \tmdev 1\n\tlive-migration-capable 1\n\nnic\n\tmap id=8086:1572,node=pve10,path=0000:03:00.0\n",
    ),
    (
        "etc/pve/virtual-guest/cpu-models.conf",
        "# hunter2\ncpu-model: fleet\n\treported-model qemu64\n\tflags +aes;+pni\n",
    ),
    (
        "etc/pve/nodes/pve1/qemu-server/100.conf",
        "#root's password is hunter2\ncipassword: hunter2\ncpu: custom-fleet\nmachine: q35\nmemory: 32\nname: web\nsshkeys: hunter2\n",
    ),
    (
        "etc/pve/nodes/pve1/qemu-server/101.conf",
        "cpu: qemu64\nmemory: 32\n\n[old]\nvmstate: local:state\n",
    ),
    (
        "etc/pve/nodes/pve1/qemu-server/102.conf",
        "lock: suspended\nmemory: 32\nrunningcpu: qemu64\nvmstate: local:state\n",
    ),
    (
        "etc/pve/nodes/pve1/qemu-server/9000.conf",
        "memory: 32\ntemplate: 1\n",
    ),
    ("etc/pve/nodes/pve2/qemu-server/200.conf", "memory: 32\n"),
];

/// A host's file system: this machine's kernel and QEMU, and nothing else of it.
pub(super) struct Root(tempfile::TempDir);

impl Root {
    pub(super) fn new() -> Self {
        let root = Self(tempfile::tempdir().unwrap());
        set_mode(root.0.path(), 0o755);
        for path in ["proc", "sys", "dev", "var", "usr/bin/qemu-system-x86_64"] {
            symlink(Path::new("/").join(path), root.place(path)).unwrap();
        }
        root
    }

    fn with_proxmox() -> Self {
        let root = Self::new();
        for (path, content) in PROXMOX_FILES {
            fs::write(root.place(path), content).unwrap();
        }
        symlink("nodes/pve1", root.place("etc/pve/local")).unwrap();
        root
    }

    /// A path under the root, whose parent exists.
    fn place(&self, path: &str) -> PathBuf {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub(super) fn text(&self) -> &str {
        text_of(self.0.path())
    }

    /// Starts VM 100 as Proxmox does, with a custom model that has gained a flag since.
    fn start_vm(&self) -> Process {
        let pid_file = self.place("run/qemu-server/100.pid");
        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.args([
            "-accel",
            "tcg",
            "-S",
            "-nodefaults",
            "-display",
            "none",
            "-m",
            "32",
        ]);
        qemu.args([
            "-name",
            SECRET,
            "-cpu",
            "qemu64,+aes",
            "-machine",
            "hpet=off,type=q35",
            "-pidfile",
        ]);
        let qemu = Process::spawn(qemu.arg(&pid_file));
        eventually("QEMU writes its PID", || {
            fs::metadata(&pid_file).is_ok_and(|file| file.len() > 0)
        });
        // VM 101 has stopped, and another process has its number now.
        fs::write(self.place("run/qemu-server/101.pid"), qemu.id().to_string()).unwrap();
        qemu
    }
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

fn states(inventory: &Value) -> Vec<String> {
    let vms = inventory["vms"].as_array().unwrap().iter();
    vms.map(|vm| format!("{} {}", vm["id"], vm["state"]).replace('"', ""))
        .collect()
}

#[track_caller]
fn assert_no_secret_in(folder: &Path) {
    Run::of(Command::new("grep").args(["-r", SECRET]).arg(folder)).exits(1);
}

#[test]
#[ignore = "needs sshd, ssh and QEMU"]
fn a_proxmox_node_comes_with_its_vms_and_the_cpu_that_each_runs_with() {
    let (server, root) = (Server::start(), Root::with_proxmox());
    let _qemu = root.start_vm();
    let run = server.collect(&["full", "--root", root.text()]).exits(0);
    assert!(
        run.stdout.contains("Proxmox VE 9.0") && run.stdout.contains("4 (1 running)"),
        "{run:?}"
    );
    assert!(
        run.stderr.contains("the Proxmox cluster also has pve2;"),
        "{run:?}"
    );
    assert_no_secret_in(&server.path("out"));

    let report = server.report("full");
    let q35 = report["machineTypes"]
        .as_array()
        .unwrap()
        .iter()
        .find(|m| m["name"] == "q35")
        .unwrap();
    assert_eq!(
        q35["canonical"],
        format!("pc-q35-{}", report["stack"]["qemu"].as_str().unwrap())
    );
    assert!(names(&report["stack"]["qemuModels"]).contains("EPYC-Rome-v2"));
    assert!(names(&report["stack"]["qemuFlags"]).contains("avx512f"));
    assert_eq!(report["stack"]["proxmoxModels"], json!(["EPYC", "qemu64"]));
    assert!(report["availableMemoryBytes"].as_u64() < report["memoryBytes"].as_u64());
    assert_eq!(
        report["proxmox"],
        json!({
            "name": "pve1",
            "clusterNodes": ["pve1", "pve2"],
            "mappings": [
                {"kind": "pci", "name": "gpu", "paths": ["0000:01:00.4"], "mediated": true, "liveMigrationCapable": true},
                {"kind": "pci", "name": "nic", "paths": [], "mediated": false, "liveMigrationCapable": false},
            ],
            "storages": [
                {"name": "ceph", "plugin": "rbd", "shared": true, "enabled": true},
                {"name": "fast", "plugin": "lvmthin", "shared": false, "enabled": false},
                {"name": "local", "plugin": "dir", "shared": false, "enabled": true},
                {"name": "san", "plugin": "lvm", "shared": true, "enabled": false},
            ],
        })
    );

    let inventory = server.report("vms/full");
    assert_eq!(
        states(&inventory),
        [
            "100 running",
            "101 stopped",
            "102 hibernated",
            "9000 template"
        ]
    );
    let web = &inventory["vms"][0];
    assert_eq!(
        (&web["runningCpu"], &web["runningMachine"]),
        (&json!("qemu64,+aes"), &q35["canonical"])
    );
    assert_eq!(
        web["definition"],
        "cpu: custom-fleet\nmachine: q35\nmemory: 32\nname: web\n"
    );
    assert!(
        inventory["proxmoxCpuModels"]
            .as_str()
            .unwrap()
            .starts_with("cpu-model: fleet")
    );
    let baseline = hostcap(["baseline", text_of(&server.path("out"))]).exits(1);
    assert!(
        baseline
            .stdout
            .contains("the Proxmox cluster also has pve2")
    );

    server
        .collect(&["full", "--root", root.text(), "--no-vms"])
        .exits(0);
    assert!(!server.path("out/vms").exists());
}

#[test]
fn a_live_probe_and_a_copied_tree_read_proxmoxs_own_lists() {
    let root = Root::with_proxmox();
    let live = super::probe(&["--root", root.text()]);
    for link in ["proc", "sys", "dev", "var"] {
        fs::remove_file(root.place(link)).unwrap();
    }
    fs::write(root.place("proc/cpuinfo"), "processor : 0\nflags : lm\n").unwrap();
    for report in [live, super::probe(&[root.text()])] {
        assert_eq!(report["proxmox"]["name"], "pve1");
        assert_eq!(
            (&report["stack"]["proxmox"], &report["stack"]["qemu"]),
            (&json!("9.0"), &json!("9.2"))
        );
        if report["arch"] == "x86_64" {
            assert_eq!(
                report["machineTypes"][2],
                json!({"name": "q35", "canonical": "pc-q35-9.2"})
            );
        }
    }
}

#[test]
#[ignore = "needs sshd, ssh, sudo, unshare and QEMU, and root or sudo without a password"]
fn sudo_reads_what_an_ordinary_account_cannot() {
    let (server, root) = (Server::start(), Root::with_proxmox());
    let _qemu = root.start_vm();
    for file in [
        "etc/pve/storage.cfg",
        "etc/pve/nodes/pve1/qemu-server/100.conf",
    ] {
        set_mode(&root.place(file), 0o600);
    }
    let run = server.collect(&["sudoer", "--root", root.text()]).exits(0);
    assert!(
        run.stderr.contains("100.conf: permission denied") && run.stdout.contains("not all read"),
        "{run:?}"
    );
    assert_eq!(
        states(&server.report("vms/sudoer"))[..2],
        ["100 unknown", "101 stopped"]
    );
    let node = server.report("sudoer")["proxmox"].take();
    assert!(node["storages"].is_null() && node["mappings"].is_array());

    server
        .collect(&["sudoer", "--root", root.text(), "--sudo"])
        .exits(0);
    let inventory = server.report("vms/sudoer");
    assert_eq!(
        (&*states(&inventory)[0], &inventory["notes"]),
        ("100 running", &json!([]))
    );
    assert!(server.report("sudoer")["proxmox"]["storages"].is_array());

    let refused = server.collect(&["ordinary", "--root", root.text(), "--sudo"]);
    refused.fails_with("sudo: a password is required");
}

/// A libvirt of the test's own, whose domains end with it.
struct Libvirt {
    uri: String,
    state: tempfile::TempDir,
}

impl Libvirt {
    fn start() -> Self {
        let state = tempfile::tempdir().unwrap();
        let uri = embedded_libvirt(state.path());
        Self { uri, state }
    }

    fn virsh(&self, commands: &str) -> Run {
        Run::of(Command::new("virsh").args(["--connect", &self.uri, commands]))
    }

    /// Writes a domain's XML, and returns the file's path.
    fn domain(&self, name: &str, number: u8, model: &str) -> String {
        let file = self.state.path().join(format!("{name}-{model}.xml"));
        let xml = format!(
            "<domain type='qemu'><name>{name}</name><uuid>00000000-0000-4000-8000-00000000000{number}</uuid>\
             <description>{SECRET}</description><memory unit='MiB'>32</memory>\
             <sysinfo type='fwcfg'><entry name='opt/key'>{SECRET}</entry></sysinfo>\
             <os><type arch='x86_64' machine='q35'>hvm</type></os><cpu><model>{model}</model></cpu>\
             <devices><graphics type='vnc' passwd='{SECRET}'><listen type='none'/></graphics>\
             <video><model type='none'/></video><controller type='usb' model='none'/>\
             <memballoon model='none'/></devices></domain>"
        );
        fs::write(&file, xml).unwrap();
        text_of(&file).to_owned()
    }
}

impl Drop for Libvirt {
    fn drop(&mut self) {
        self.virsh("destroy db; destroy passing; destroy asleep");
    }
}

#[test]
#[ignore = "needs sshd, ssh, libvirt and QEMU"]
fn libvirts_domains_come_with_their_state_and_live_cpu() {
    let (server, root, libvirt) = (Server::start(), Root::new(), Libvirt::start());
    let commands = [
        format!(
            "define {}; start db --paused",
            libvirt.domain("db", 1, "Nehalem")
        ),
        // The next start of db gets another CPU than the one that it runs with.
        format!("define {}", libvirt.domain("db", 1, "Westmere")),
        format!("define {}", libvirt.domain("off", 2, "qemu64")),
        format!("create --paused {}", libvirt.domain("passing", 3, "qemu64")),
        format!(
            "define {}; start asleep --paused; managedsave asleep",
            libvirt.domain("asleep", 4, "Nehalem")
        ),
    ];
    let run = libvirt.virsh(&commands.join("; ")).exits(0);
    assert!(!run.stderr.contains("error: "), "{run:?}");
    let nova = format!(
        "[DEFAULT]\ntransport_url = rabbit://a:{SECRET}@mq\n[libvirt]\ncpu_mode = custom\ncpu_models=Nehalem\n"
    );
    fs::write(root.place("etc/nova/nova.conf"), nova).unwrap();
    fs::write(
        root.place("usr/lib/python3/dist-packages/nova-26.2.2.egg-info"),
        "",
    )
    .unwrap();

    let arguments = [
        "full",
        "--root",
        root.text(),
        "--libvirt",
        &libvirt.uri,
        "--timeout",
        "240",
    ];
    server.collect(&arguments).exits(0);
    assert_no_secret_in(&server.path("out"));
    let stack = server.report("full")["stack"].take();
    assert!(
        stack["libvirt"].is_string() && stack["qemu"].is_string() && stack["nova"] == "26.2",
        "{stack}"
    );
    let inventory = server.report("vms/full");
    assert_eq!(inventory["notes"], json!([]));
    assert_eq!(
        inventory["novaConf"],
        "[DEFAULT]\n[libvirt]\ncpu_mode = custom\ncpu_models=Nehalem\n"
    );
    assert_eq!(
        states(&inventory),
        [
            "asleep hibernated",
            "db running",
            "off stopped",
            "passing running"
        ]
    );
    let has = |at: usize, field: &str, text: &str| {
        inventory["vms"][at][field]
            .as_str()
            .map(|xml| xml.contains(text))
    };
    assert_eq!(
        [
            has(1, "liveDefinition", ">Nehalem<"),
            has(1, "definition", ">Westmere<")
        ],
        [Some(true); 2]
    );
    assert_eq!(has(0, "liveDefinition", ">Nehalem<"), Some(true));
    assert_eq!(
        [has(2, "liveDefinition", ""), has(3, "definition", "")],
        [None; 2]
    );
}

#[test]
fn a_local_run_needs_no_ssh_and_a_hung_libvirt_costs_only_its_vms() {
    let root = Root::new();
    write_script(&root.place("bin/virsh"), "exec sleep 600");
    write_script(&root.place("bin/ssh"), "exit 255");
    let out = root.place("out");
    let mut collect = command();
    collect.env("PATH", format!("{}/bin:/usr/bin:/bin", root.text()));
    collect.args([
        "collect",
        "--local",
        "--root",
        root.text(),
        "--libvirt",
        "test:///default",
    ]);
    let run = Run::of(
        collect
            .args(["--timeout", "20", "-o", "json", "--out"])
            .arg(&out),
    )
    .exits(0);
    assert!(
        run.stderr
            .contains("cannot list libvirt's domains: no answer within 5 s"),
        "{run:?}"
    );
    let summary = run.json()["hosts"][0].take();
    assert_eq!(summary["vms"]["partial"], true);
    let (report, local) = (
        read_json(summary["file"].as_str().unwrap()),
        super::probe(&[]),
    );
    assert_eq!(
        (&report["name"], &report["topology"]),
        (&local["name"], &local["topology"])
    );
}
