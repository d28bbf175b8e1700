//! Our reading of domains against real libvirt. Its guests are emulated, so no KVM is needed.

use std::collections::BTreeSet;
use std::process::Command;

use super::*;
use crate::support::qemu::embedded_libvirt;

/// Models with libvirt's older comparison, and models that go by QEMU's blockers.
const MODELS: [&str; 8] = [
    "Nehalem",
    "SandyBridge",
    "Haswell-noTSX",
    "Skylake-Client",
    "Opteron_G3",
    "Nehalem-v1",
    "SandyBridge-v1",
    "Haswell-v2",
];
/// The emulator has some of these and lacks others, and the models differ in them.
const FEATURES: [&str; 10] = [
    "aes",
    "avx2",
    "popcnt",
    "pcid",
    "x2apic",
    "tsc-deadline",
    "invpcid",
    "hle",
    "avx512f",
    "misalignsse",
];
const POLICIES: [&str; 5] = ["force", "require", "optional", "disable", "forbid"];

/// A libvirt of the test's own, and the host that its emulator amounts to.
struct Referee {
    folder: Folder,
    uri: String,
}

impl Referee {
    fn start() -> Self {
        let folder = Folder::with(&[]);
        let uri = embedded_libvirt(&folder.path().join("libvirt"));
        let referee = Self { folder, uri };
        let capabilities = referee
            .virsh("domcapabilities --virttype qemu --arch x86_64")
            .exits(0)
            .stdout;
        referee.folder.write(
            "a.xml",
            capabilities.replace("<domain>qemu<", "<domain>kvm<"),
        );
        referee
    }

    fn virsh(&self, script: &str) -> Run {
        let mut virsh = Command::new("virsh");
        Run::of(
            virsh
                .current_dir(self.folder.path())
                .args(["-q", "-c", &self.uri, script]),
        )
    }

    /// Whether hostcap says that each `<cpu>` starts. It must not answer unknown.
    fn ours(&self, cpus: &[String]) -> Vec<bool> {
        let domains: String = (1000..)
            .zip(cpus)
            .map(|(at, cpu)| domain(cpu).replace(">vm<", &format!(">{at}<")))
            .collect();
        self.folder.write("domains.xml", domains);
        let starts = |vm: &Checked| {
            assert_ne!(vm.0["canStart"], "unknown", "{vm:?}");
            vm.0["canStart"] == "yes"
        };
        self.folder
            .check("domains.xml --nodes a.xml")
            .iter()
            .map(starts)
            .collect()
    }

    /// Runs a command on each text in one session, and returns what each printed.
    fn each(&self, texts: &[String], command: impl Fn(&str) -> String) -> Vec<String> {
        let mut script = String::new();
        for (at, text) in texts.iter().enumerate() {
            self.folder.write(&format!("{at}.xml"), text);
            script += &format!("{}; echo %%; ", command(&format!("{at}.xml")));
        }
        let printed = self.virsh(&script).stdout;
        let answers: Vec<_> = printed
            .split("%%")
            .take(texts.len())
            .map(str::to_owned)
            .collect();
        assert_eq!(answers.len(), texts.len(), "{printed}");
        answers
    }
}

fn cpu(attributes: &str, model: &str, features: &[(&str, &str)]) -> String {
    let feature =
        |(policy, name): &(&str, &str)| format!("<feature policy='{policy}' name='{name}'/>");
    let features: String = features.iter().map(feature).collect();
    format!(
        "<cpu mode='custom' {attributes}><model fallback='forbid'>{model}</model>{features}</cpu>"
    )
}

/// `virsh hypervisor-cpu-compare` calls the function that a start with `check='partial'` calls.
#[test]
#[ignore = "needs libvirt and QEMU"]
fn every_match_and_policy_gets_libvirts_own_answer() {
    let referee = Referee::start();
    let mut random = fastrand::Rng::with_seed(15);
    let (mut cpus, mut kinds) = (Vec::new(), Vec::new());
    for matching in ["minimum", "exact", "strict"] {
        for policy in POLICIES {
            for model in MODELS.repeat(5) {
                // That function leaves `forbid` and `strict` out for a versioned model, and skips a
                // usable model whose features are all disabled. The next test has a start with
                // `forbid`; hostcap applies `strict` as it is documented.
                if model.contains("-v") && (policy == "forbid" || matching == "strict") {
                    continue;
                }
                let mut names = FEATURES;
                random.shuffle(&mut names);
                let mut features: Vec<_> = names[..random.usize(1..=FEATURES.len())]
                    .iter()
                    .map(|name| (policy, *name))
                    .collect();
                if policy == "require" || policy == "forbid" {
                    features.truncate(2);
                }
                features.push(("require", "sse2"));
                cpus.push(cpu(&format!("match='{matching}'"), model, &features));
                kinds.push((matching, policy));
            }
        }
    }
    for matching in ["minimum", "exact"] {
        cpus.push(cpu(
            &format!("match='{matching}'"),
            "Nehalem",
            &[("require", "aes")],
        ));
        kinds.push((matching, "require"));
    }
    // A strict match can succeed only if the CPU names all that the host has.
    let offered = referee.folder.run("probe a.xml -o json").exits(0).json();
    let offered = crate::support::names(&offered["guest"]["features"]);
    for policy in ["force", "require", "optional", "disable"] {
        let mut features: Vec<_> = offered
            .iter()
            .filter(|name| *name != "sse2")
            .map(|name| (policy, name.as_str()))
            .collect();
        features.push(("require", "sse2"));
        cpus.push(cpu("match='strict'", "Nehalem", &features));
        kinds.push(("strict", policy));
    }

    let theirs = referee.each(&cpus, |file| {
        format!("hypervisor-cpu-compare {file} --virttype qemu --arch x86_64")
    });
    let mut seen = BTreeSet::new();
    for (((cpu, kind), ours), theirs) in cpus.iter().zip(kinds).zip(referee.ours(&cpus)).zip(theirs)
    {
        assert!(theirs.contains("CPU"), "libvirt gave no answer on {cpu}");
        assert_eq!(ours, !theirs.contains("incompatible"), "{cpu}\n{theirs}");
        seen.insert((kind, ours));
    }
    // Each pair has both answers, except that no strict match with forbidden features succeeds.
    assert_eq!(
        seen.len(),
        3 * POLICIES.len() * 2 - 1,
        "{seen:?} of {} CPUs",
        cpus.len()
    );
}

#[test]
#[ignore = "needs libvirt and QEMU"]
fn each_check_starts_what_libvirt_starts() {
    let referee = Referee::start();
    let cpus = [
        cpu("check='none'", "Skylake-Server", &[("require", "gfni")]),
        cpu("check='none'", "Nehalem", &[("forbid", "aes")]),
        cpu("check='none'", "Nehalem", &[("disable", "sse4_2")]),
        cpu(
            "check='none' match='strict'",
            "Nehalem",
            &[("require", "aes")],
        ),
        cpu("check='partial'", "Skylake-Server", &[]),
        cpu(
            "check='partial'",
            "Nehalem",
            &[("force", "avx512f"), ("optional", "hle")],
        ),
        cpu("check='partial'", "Nehalem-v1", &[("forbid", "aes")]),
        cpu(
            "check='full'",
            "Nehalem",
            &[
                ("require", "hypervisor"),
                ("optional", "avx512f"),
                ("disable", "vme"),
            ],
        ),
        cpu(
            "check='full'",
            "Nehalem",
            &[
                ("require", "hypervisor"),
                ("force", "avx512f"),
                ("disable", "vme"),
            ],
        ),
    ];
    let emulated = |cpu: &String| {
        let body = format!(
            "<memory unit='M'>16</memory><os><type arch='x86_64' machine='pc'>hvm</type></os>{cpu}"
        );
        domain(&body).replace("'kvm'", "'qemu'")
    };
    let domains: Vec<_> = cpus.iter().map(emulated).collect();
    let theirs = referee.each(&domains, |file| {
        format!("create --paused {file}; domstate vm; destroy vm")
    });
    let theirs: Vec<_> = theirs
        .iter()
        .map(|printed| printed.contains("paused"))
        .collect();
    assert_eq!(referee.ours(&cpus), theirs);
    assert_eq!(theirs.iter().filter(|starts| **starts).count(), 6);
}

#[test]
#[ignore = "needs scripts/fetch-stack libvirt-11.3-source"]
fn all_of_libvirts_test_domains_are_read() {
    let data = crate::support::stack("libvirt-11.3-source").join("tests/qemuxmlconfdata");
    let mut refused = Vec::new();
    let files: Vec<_> = std::fs::read_dir(&data)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    let (mut definitions, mut read) = (hostcap_compute::platform::Definitions::default(), 0);
    for file in files
        .iter()
        .filter(|file| file.extension().is_some_and(|extension| extension == "xml"))
    {
        let name = file.file_name().unwrap().to_str().unwrap();
        match definitions.add_text(name, &std::fs::read_to_string(file).unwrap()) {
            Ok(()) => read += 1,
            Err(error) => refused.push((name.to_owned(), error.to_string())),
        }
    }
    // libvirt keeps an `.err` file beside each domain that it refuses itself.
    let is_invalid = |name: &str| {
        let stem = format!("{}.", name.trim_end_matches(".xml"));
        let is_its_error = |file: &str| file.starts_with(&stem) && file.ends_with(".err");
        files
            .iter()
            .any(|file| is_its_error(file.file_name().unwrap().to_str().unwrap()))
    };
    refused.retain(|(name, _)| !is_invalid(name));
    assert_eq!(refused, []);
    assert!(read > 2000, "only {read} were read");
    let vms = definitions.into_workloads().unwrap();
    let hosts: Vec<hostcap_compute::host::Host> = pair("icelake-1", json!({}))
        .map(|host| serde_json::from_value(host).unwrap())
        .into();
    let check = hostcap_compute::Fleet::new(&hosts)
        .check(&vms, &Default::default())
        .unwrap();
    assert_eq!(check.summary.vms, read);
}
