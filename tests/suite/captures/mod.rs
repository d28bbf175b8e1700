//! Every kind of INPUT, through the binary.

mod corpus;
mod directories;
mod flags;

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Run, command, repository};

fn probe(input: impl AsRef<OsStr>) -> Value {
    let run = Run::of(command().arg("probe").arg(input).args(["-o", "json"]));
    run.exits(0).json()
}

fn sample(name: &str) -> String {
    fs::read_to_string(repository().join("fixtures/captures").join(name)).unwrap()
}

fn directory_of(files: &[(&str, &str)]) -> TempDir {
    let dir = TempDir::new().unwrap();
    for (name, content) in files {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    dir
}

fn baseline(dir: impl AsRef<Path>, arguments: &[&str]) -> Run {
    let mut command = command();
    command.current_dir(&dir).args(["baseline", "-o", "json"]);
    Run::of(command.args(arguments))
}

/// The hosts of all pools, in order.
#[track_caller]
fn hosts_of(run: Run) -> Vec<String> {
    let result = run.exits(0).json();
    let pools = result["pools"].as_array().unwrap().iter();
    let mut hosts: Vec<_> = pools
        .flat_map(|pool| crate::support::names(&pool["hosts"]))
        .collect();
    hosts.sort();
    hosts
}
