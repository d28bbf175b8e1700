//! What the tests share.

pub(crate) mod cluster;
pub(crate) mod cluster_40;
pub(crate) mod installed;
pub(crate) mod instances;
pub(crate) mod kubevirt;
pub(crate) mod process;
pub(crate) mod qemu;
pub(crate) mod relay;
pub(crate) mod sshd;
pub(crate) mod wait;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

pub(crate) const FLEET: &str = "fixtures/fleet";

/// The binary, run from the repository's root. It has no cluster until a test gives it one.
pub(crate) fn command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hostcap"));
    command
        .current_dir(repository())
        .env("KUBECONFIG", "/nonexistent/kubeconfig");
    command
        .env_remove("KUBERNETES_SERVICE_HOST")
        .env_remove("HOSTCAP_ASSUME")
        .env_remove("HOSTCAP_CPU_MAP");
    command
}

pub(crate) fn hostcap<S: AsRef<OsStr>>(arguments: impl IntoIterator<Item = S>) -> Run {
    Run::of(command().args(arguments))
}

/// What a finished program left.
#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Run {
    pub(crate) fn of(command: &mut Command) -> Self {
        let output = command
            .output()
            .unwrap_or_else(|e| panic!("cannot run {command:?}: {e}"));
        Self {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|e| panic!("{e}: {self:#?}"))
    }

    /// An error that names its cause, and no partial answer.
    #[track_caller]
    pub(crate) fn fails_with(self, cause: &str) {
        let run = self.exits(2);
        assert!(
            run.stderr.contains(cause),
            "no {cause:?} in: {}",
            run.stderr
        );
        assert_eq!(run.stdout, "");
    }
}

pub(crate) fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// A path in the corpus of other people's files.
pub(crate) fn corpus(path: &str) -> PathBuf {
    let root = std::env::var_os("HOSTCAP_CORPUS").expect("HOSTCAP_CORPUS names the corpus");
    Path::new(&root).join(path)
}

/// A folder that `scripts/fetch-stack` has unpacked.
pub(crate) fn stack(name: &str) -> PathBuf {
    let home = || Path::new(&std::env::var_os("HOME").unwrap()).join(".cache");
    let cache = std::env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
    let folder = cache.join("hostcap/stacks").join(name);
    assert!(folder.is_dir(), "run scripts/fetch-stack {name}");
    folder
}

pub(crate) fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// The report of a host of the fixture fleet.
pub(crate) fn report_of(host: &str) -> Value {
    read_json(repository().join(format!("{FLEET}/{host}.json")))
}

/// The labels that the agent would give a host of the fixture fleet.
pub(crate) fn labels_of(host: &str) -> Value {
    let run = hostcap(["probe", &format!("{FLEET}/{host}.json"), "-o", "json"]);
    run.exits(0).json()["labels"].take()
}

/// A Kubernetes List.
pub(crate) fn list(items: impl IntoIterator<Item = Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(items)})
}

/// A v1alpha3 VirtualMachineClass.
pub(crate) fn class(name: &str, spec: Value) -> Value {
    json!({
        "apiVersion": "virtualization.deckhouse.io/v1alpha3",
        "kind": "VirtualMachineClass",
        "metadata": {"name": name},
        "spec": spec,
    })
}

#[track_caller]
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// A JSON list of strings; an omitted list is empty.
pub(crate) fn names(list: &Value) -> BTreeSet<String> {
    let items = list.as_array().into_iter().flatten();
    items
        .map(|name| name.as_str().unwrap().to_owned())
        .collect()
}

/// The class with the profile `exact`, so that a discovery keeps hazards and may span vendors.
pub(crate) fn exact(mut class: Value) -> Value {
    class["metadata"]["annotations"]["hostcap.io/profile"] = "exact".into();
    class
}
