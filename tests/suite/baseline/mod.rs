//! `baseline`, its exports and `demo`.

mod catalog;
mod command_line;
mod guide;
mod models;
mod referees;
mod silicon;
mod stacks;

use serde_json::Value;

use crate::support::{FLEET, hostcap};

/// The only pool of `baseline` with these arguments.
fn pool(arguments: &[&str]) -> Value {
    let mut result = hostcap([&["baseline", "-o", "json"], arguments].concat())
        .exits(0)
        .json();
    assert_eq!(result["pools"].as_array().unwrap().len(), 1);
    result["pools"][0].take()
}

fn export(format: &str, arguments: &[&str]) -> String {
    let run = hostcap([&["baseline", "-o", format], arguments].concat()).exits(0);
    run.stdout.trim_end().to_owned()
}
