//! Each platform's own rules, the stacks that hosts run, and the files that VMs come in.

mod collected;
mod damaged;
mod evidence;
mod failures;
mod files;
mod libvirt;
mod libvirt_disks;
mod mixed;
mod nova;
mod nova_moves;
mod proxmox;
mod proxmox_ha;
mod proxmox_maintain;
mod proxmox_moves;
mod proxmox_nodes;
mod rare_plans;
mod rare_verdicts;
mod reads;
mod referees;
mod refusals;
mod remedies;
mod stacks;
mod surroundings;

use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Run, command, report_of};

/// A host of the fixture fleet under another name, with a JSON merge patch on its report.
fn host(name: &str, like: &str, patch: Value) -> Value {
    let mut report = report_of(like);
    merge(&mut report, json!({"name": name, "labels": null}));
    merge(&mut report, patch);
    report
}

fn merge(target: &mut Value, patch: Value) {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => {
            for (key, value) in patch {
                if value.is_null() {
                    target.remove(&key);
                } else {
                    merge(target.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (target, patch) => *target = patch,
    }
}

/// Two like hosts, `a` and `b`.
fn pair(like: &str, patch: Value) -> [Value; 2] {
    ["a", "b"].map(|name| host(name, like, patch.clone()))
}

fn domain(body: &str) -> String {
    format!("<domain type='kvm'><name>vm</name>{body}</domain>")
}

/// A scratch folder in which hostcap runs.
struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        files
            .iter()
            .for_each(|(path, text)| folder.write(path, text));
        folder
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, path: &str, text: impl ToString) {
        let path = self.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text.to_string()).unwrap();
    }

    fn with_hosts(self, hosts: &[Value]) -> Self {
        for host in hosts {
            self.write(
                &format!("hosts/{}.json", host["name"].as_str().unwrap()),
                host,
            );
        }
        self
    }

    /// Runs a command line whose words are separated by spaces.
    fn run(&self, line: &str) -> Run {
        Run::of(
            command()
                .current_dir(self.path())
                .args(line.split_whitespace()),
        )
    }

    /// What `check` says of each VM.
    #[track_caller]
    fn check(&self, arguments: &str) -> Vec<Checked> {
        let run = self.run(&format!("check {arguments} -o json"));
        assert_ne!(run.code, Some(2), "{}", run.stderr);
        let vms = run.json()["vms"].take();
        vms.as_array()
            .unwrap()
            .iter()
            .cloned()
            .map(Checked)
            .collect()
    }
}

/// Checks one VM, which runs on host `a`.
#[track_caller]
fn check(files: &[(&str, &str)], hosts: &[Value], flags: &str) -> Checked {
    let names: Vec<_> = files.iter().map(|(name, _)| *name).collect();
    let folder = Folder::with(files).with_hosts(hosts);
    folder
        .check(&format!("{} --nodes hosts --on a {flags}", names.join(" ")))
        .remove(0)
}

/// One VM of `check`'s JSON.
#[derive(Debug)]
struct Checked(Value);

impl Checked {
    /// `yes`, or the answer and its findings, as in `no: the host lacks features: avx2`.
    fn start_on(&self, host: &str) -> String {
        verdict(&self.0["startsOn"], &self.0["refused"], host)
    }

    fn move_to(&self, host: &str) -> String {
        verdict(&self.0["moves"][0]["to"], &self.0["blocked"], host)
    }

    /// The findings of one of its lists, such as `warnings`.
    fn list(&self, name: &str) -> String {
        findings(&self.0[name]).join("; ")
    }
}

fn verdict(accepting: &Value, refusing: &Value, host: &str) -> String {
    let holds = |list: &Value| list.as_array().unwrap().contains(&json!(host));
    if holds(accepting) {
        return "yes".to_owned();
    }
    let judged = refusing
        .as_array()
        .unwrap()
        .iter()
        .find(|judged| holds(&judged["hosts"]))
        .unwrap();
    let findings = [
        findings(&judged["blockers"]),
        findings(&judged["undecided"]),
    ]
    .concat();
    format!(
        "{}: {}",
        judged["answer"].as_str().unwrap(),
        findings.join("; ")
    )
}

fn findings(list: &Value) -> Vec<String> {
    let finding = |finding: &Value| {
        assert_ne!(finding["remedy"].as_str().unwrap(), "");
        let features = finding["features"].as_array().into_iter().flatten();
        let features: Vec<_> = features.map(|name| name.as_str().unwrap()).collect();
        let message = finding["message"].as_str().unwrap();
        if features.is_empty() {
            message.to_owned()
        } else {
            format!("{message}: {}", features.join(" "))
        }
    };
    list.as_array().unwrap().iter().map(finding).collect()
}

/// `expected` is an answer, and after a colon some words that the findings must have.
#[track_caller]
fn assert_verdict(found: &str, expected: &str, about: &str) {
    let (answer, words) = expected.split_once(": ").unwrap_or((expected, ""));
    assert!(
        found.starts_with(answer) && found.contains(words),
        "{about}\n  expected {expected}\n  found {found}"
    );
}

/// Checks many VMs in one run. Each row has a definition, and the verdicts on its start on host
/// `a` and on its move from there to `b`. An empty verdict is not compared.
#[track_caller]
fn assert_rows(rows: &[(impl AsRef<str>, &str, &str)], hosts: &[Value], flags: &str) {
    let folder = Folder::with(&[]).with_hosts(hosts);
    for (number, (text, ..)) in (100..).zip(rows) {
        let text = text.as_ref();
        if text.starts_with('<') {
            folder.write(
                &format!("vms/{number}.xml"),
                domain(text).replace(">vm<", &format!(">{number}<")),
            );
        } else {
            let (vm, model) = text.split_once("\n\n").unwrap_or((text, ""));
            folder.write(
                &format!("vms/{number}.conf"),
                vm.replace("custom-own", &format!("custom-m{number}"))
                    .replace("-VMID-", &format!("-{number}-")),
            );
            folder.write(
                &format!("vms/models-{number}.conf"),
                format!("cpu-model: m{number}\n{model}\n"),
            );
        }
    }
    let vms = folder.check(&format!("vms --nodes hosts --on a {flags}"));
    assert_eq!(vms.len(), rows.len());
    for (vm, (text, start, moving)) in vms.iter().zip(rows) {
        assert_verdict(&vm.start_on("a"), start, text.as_ref());
        if !moving.is_empty() {
            assert_verdict(&vm.move_to("b"), moving, text.as_ref());
        }
    }
}
