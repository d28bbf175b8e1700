//! Any input may hold hosts, VMs and classes, and every command spells its flags the same way.

use std::fs::File;
use std::process::Command;

use super::*;
use crate::support::{class, kubevirt, labels_of, list};

/// Each command that reads a fleet, with `{}` for its input, and what its JSON must hold.
const COMMANDS: [(&str, &str); 14] = [
    ("check {}", "default/web"),
    ("check --nodes {}", "default/web"),
    ("check --vms {}", "default/web"),
    ("drain a --nodes {} --assume cluster", "default/web"),
    ("can-migrate a b --nodes {} --name web", "default/web"),
    ("diff {} --lose avx512f", "default/web"),
    ("explain {} --add model:Icelake-Server", "plain"),
    ("baseline {} --vms", "levelling"),
    ("plan {}", "Icelake"),
    ("class {}", "Ready"),
    ("class --class {}", "Ready"),
    ("fit {} --cores 1 --memory 1Gi", "\"nodes\""),
    ("adopt {}", "\"movable\": 1"),
    ("render {}", "hostcap.io/applied"),
];

/// Two Nodes, a VM that runs on the first, and a class.
fn objects() -> [Vec<Value>; 3] {
    let node = |name| {
        let mut labels = labels_of("icelake-1");
        labels["kubevirt.io/schedulable"] = "true".into();
        json!({
            "apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels},
            "status": {
                "allocatable": {"cpu": "8", "memory": "32Gi"},
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        })
    };
    let domain = json!({"cpu": {"model": "Icelake-Server-noTSX"}, "memory": {"guest": "1Gi"}});
    let vm = kubevirt::vm(
        "web",
        None,
        json!({"domain": domain, "evictionStrategy": "LiveMigrate"}),
    );
    [
        vec![node("a"), node("b")],
        vec![kubevirt::instance(&vm, "a"), vm],
        vec![class("plain", json!({"cpu": {"type": "Discovery"}}))],
    ]
}

fn cluster() -> Folder {
    let (folder, objects) = (Folder::with(&[]), objects());
    folder.write("one.json", list(objects.concat()));
    let documents: Vec<_> = (objects.iter().flatten())
        .map(|object| serde_saphyr::to_string(object).unwrap())
        .collect();
    folder.write("one.yaml", documents.join("---\n"));
    for (name, items) in ["nodes", "vms", "class"].into_iter().zip(objects) {
        folder.write(&format!("all/{name}.json"), list(items));
    }
    let mut tar = Command::new("tar");
    Run::of(
        tar.args(["czf", "all.tgz", "all"])
            .current_dir(folder.path()),
    )
    .exits(0);
    folder
}

fn names(run: Run) -> Vec<String> {
    let vms = run.json()["vms"].take();
    let vms = vms.as_array().unwrap().iter();
    vms.map(|vm| vm["name"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn each_command_takes_what_it_needs_from_a_folder_a_file_an_archive_or_standard_input() {
    let folder = cluster();
    for (line, shown) in COMMANDS {
        for input in ["all", "one.json", "one.yaml", "all.tgz", "-"] {
            let line = line.replace("{}", input) + " -o json";
            let run = Run::of(
                command()
                    .current_dir(folder.path())
                    .args(line.split(' '))
                    .stdin(File::open(folder.path().join("one.json")).unwrap()),
            );
            assert!(run.stdout.contains(shown), "{line}: {run:#?}");
        }
    }
    let check = folder.run("check all -o json").exits(0).json();
    assert_eq!(
        (&check["hosts"], &check["summary"]["ok"]),
        (&json!(2), &json!(1))
    );
    folder.run("report all --out all/report.html").exits(0);
    let page = std::fs::read_to_string(folder.path().join("all/report.html")).unwrap();
    assert!(page.contains("default/web") && page.contains("plain"));
    folder.run("check all").exits(0);
}

#[test]
fn what_is_left_is_counted() {
    let folder = cluster();
    let notes = folder.run("baseline all").exits(0).stderr;
    let counts = "VirtualMachine (1), VirtualMachineClass (1), VirtualMachineInstance (1)";
    assert!(
        notes.contains("the first is in all/class.json") && notes.contains(counts),
        "{notes}"
    );
    let notes = folder
        .run("check one.json --nodes all/nodes.json")
        .exits(0)
        .stderr;
    assert!(notes.contains("Node (2)"), "{notes}");
    assert_eq!(folder.run("check all").exits(0).stderr, "");
}

#[test]
fn a_flag_says_what_its_input_is_for() {
    let folder = cluster();
    folder.write("db.xml", domain(""));
    for line in ["check db.xml --nodes all", "check all --vms db.xml"] {
        assert_eq!(
            names(folder.run(&format!("{line} -o json"))),
            ["vm"],
            "{line}"
        );
    }
    let both = folder.run("check db.xml all -o json");
    assert_eq!(names(both), ["default/web", "vm"]);
    for (line, cause) in [
        (
            "check all --nodes all/nodes.json db.xml",
            "db.xml: it holds no host",
        ),
        (
            "adopt all --class all/vms.json",
            "holds no VirtualMachineClass",
        ),
        ("drain a --nodes all/nodes.json", "no VMs are given"),
        ("check db.xml", "no hosts are given"),
        ("adopt all/vms.json all/nodes.json", "no class is given"),
        ("baseline all --cluster", "--cluster gives the hosts"),
    ] {
        folder.run(line).fails_with(cause);
    }
}

#[test]
fn singular_and_plural_are_one_flag() {
    let folder = cluster();
    for line in [
        "check --nodes all --vms all --names web",
        "drain a --nodes all --vms all --loses hle",
        "can-migrate a b --nodes all --vms all",
        "diff --nodes all --vms all --classes all --loses hle",
        "explain --nodes all --vms all --classes all --add model:EPYC",
        "baseline --nodes all --vms all",
        "plan --nodes all",
        "report --nodes all --vms all --classes all --out /dev/null",
        "fit --nodes all --classes all --cores 1 --memory 1Gi",
        "adopt --nodes all --vms all --classes all",
        "render --nodes all --vms all --classes all",
    ] {
        let singular = ["node", "vm", "name", "lose"]
            .iter()
            .fold(line.replace("--classes", "--class"), |line, flag| {
                line.replace(&format!("--{flag}s"), &format!("--{flag}"))
            });
        let [plural, singular] = [line, &singular].map(|line| folder.run(line));
        assert_ne!(plural.code, Some(2), "{line}: {}", plural.stderr);
        assert_eq!(
            (plural.code, plural.stdout),
            (singular.code, singular.stdout),
            "{line}"
        );
    }
}

#[test]
fn a_host_name_after_nodes_gets_a_hint() {
    for line in [
        "check --cluster --nodes node-3",
        "drain --nodes all node-3",
        "baseline --node node-3",
    ] {
        (cluster().run(line)).fails_with("-l 'kubernetes.io/hostname in (node-3)'");
    }
}

#[test]
fn the_demos_own_folder_is_an_input() {
    let folder = Folder::with(&[]);
    folder.run("demo --out play").exits(0);
    let check = folder.run("check play -o json").exits(1).json();
    let apart = folder
        .run("check play/vms --nodes play/fleet -o json")
        .json();
    assert_eq!(
        (&check["hosts"], &check["vms"]),
        (&json!(12), &apart["vms"])
    );
    // Two lists of one platform's VMs are two reads, of which one is stale.
    let stale = std::fs::read_to_string("fixtures/demo/libvirt.yaml").unwrap();
    folder.write(
        "stale.yaml",
        stale.replace("state: running", "state: stopped"),
    );
    folder
        .run("check play stale.yaml")
        .fails_with("give only the newest");
    for line in ["baseline play", "class play", "report play --out r.html"] {
        folder.run(line).exits(0);
    }
}

#[test]
fn the_vms_of_a_collected_folder_count_in_every_command() {
    let folder = Folder::with(&[]).with_hosts(&pair("icelake-1", json!({})));
    let inventory = |host, vms: Value| {
        let inventory =
            json!({"apiVersion": "hostcap.io/v1", "kind": "VmInventory", "host": host, "vms": vms});
        folder.write(&format!("hosts/vms/{host}.json"), inventory);
    };
    let definition = "name: old\ncpu: Icelake-Server-noTSX\n";
    inventory(
        "a",
        json!([{"platform": "proxmox", "id": "110", "state": "stopped", "definition": definition}]),
    );
    inventory("b", json!([]));
    for line in [
        "diff hosts --lose avx512f",
        "explain hosts --add model:EPYC",
        "check hosts",
    ] {
        let [found, named] = ["", "--vms hosts/vms"]
            .map(|flag| folder.run(&format!("{line} {flag} -o json")).json());
        assert_eq!(found, named, "{line}");
        assert!(found.to_string().contains("110 (old)"), "{line}: {found}");
    }
    // The later snapshot has no VMs, so those of the earlier one count.
    folder.write("later/a.json", host("a", "broadwell-1", json!({})));
    folder.write("later/b.json", host("b", "broadwell-1", json!({})));
    assert_eq!(names(folder.run("diff hosts later -o json")), ["110 (old)"]);
}

#[test]
fn every_command_takes_the_same_names_for_a_vm() {
    let folder = Folder::with(&[(
        "nodes/a/qemu-server/101.conf",
        "name: gpu\ncpu: host\nhostpci0: 0000:01:00\n",
    )])
    .with_hosts(&pair("icelake-1", json!({})));
    for name in ["101", "gpu", "gpv"] {
        for line in [
            "check . --name",
            "diff . --lose avx2 --name",
            "can-migrate a b --nodes . --name",
            "drain a --nodes . --shut-down",
        ] {
            let run = folder.run(&format!("{line} {name} -o json"));
            match name {
                "gpv" => run.fails_with("there is no VM \"gpv\"; did you mean gpu?"),
                _ if line.starts_with("drain") => assert_eq!(run.json()["summary"]["shutDown"], 1),
                _ => assert_ne!(run.code, Some(2), "{line}: {}", run.stderr),
            }
        }
    }
}

#[test]
fn a_folder_of_one_host_may_hold_its_vms() {
    let sample = |name| std::fs::read_to_string(format!("fixtures/captures/{name}")).unwrap();
    let (vm, other) = (domain(""), domain("").replace(">vm<", ">other<"));
    let folder = Folder::with(&[
        ("site/kvm-1/cpuid", &sample("cpuid.txt")),
        ("site/kvm-1/lscpu", &sample("lscpu.txt")),
        ("site/kvm-1/vm.xml", &vm),
        ("site/kvm-2/capabilities.xml", &sample("capabilities.xml")),
        ("site/kvm-2/domains/other.xml", &other),
        (
            "joined.xml",
            &(sample("domcapabilities.xml") + &vm + &other),
        ),
    ]);
    for (input, hosts) in [("site", 2), ("joined.xml", 1)] {
        let run = folder.run(&format!("check {input} -o json"));
        assert_eq!(run.json()["hosts"], hosts);
        assert_eq!(names(run), ["other", "vm"]);
    }
    let pools = folder.run("baseline site -o json").json();
    assert_eq!(pools["pools"][0]["hosts"], json!(["kvm-1", "kvm-2"]));
}

#[test]
fn nothing_is_lost_from_a_mixed_input() {
    let [nodes, vms, _] = objects();
    let whole = list([nodes.clone(), vms.clone()].concat()).to_string();
    let yaml = |object: &Value| serde_saphyr::to_string(object).unwrap();
    let slip = |object: &Value, kind: &str| {
        let mut object = object.clone();
        object["kind"] = kind.into();
        object.to_string()
    };
    for (file, text, cause, is_a_host) in [
        ("cut.json", &whole[..whole.len() - 40], "truncated", false),
        (
            "joined.yaml",
            &(yaml(&nodes[0]) + &yaml(&vms[1])),
            "occurs twice",
            false,
        ),
        (
            "slip.json",
            &slip(&vms[1], "VirtualMachin"),
            "did you mean",
            false,
        ),
        ("empty.json", "", "the file is empty", false),
        (
            "slip.json",
            &slip(&nodes[0], "Nod"),
            "did you mean Node?",
            true,
        ),
        (
            "kvm-3.txt",
            "no capture\n",
            "it is not a hostcap report",
            true,
        ),
        (
            "kvm-3/cpuid",
            "bash: cpuid: command not found\n",
            "error message",
            true,
        ),
    ] {
        let folder = cluster();
        folder.write(&format!("all/{file}"), text);
        folder.run("check all").fails_with(cause);
        // Only a host may be skipped.
        (folder.run("check all --skip-invalid")).exits(if is_a_host { 0 } else { 2 });
    }
    // A folder of VMs may hold other files, even within a folder of hosts.
    let folder = cluster();
    folder.write("all/pve/storage.cfg", "dir: local\n");
    folder.write("all/pve/nodes/a/qemu-server/100.conf", "cpu: Westmere\n");
    assert_eq!(
        names(folder.run("check all -o json")),
        ["100", "default/web"]
    );
}
