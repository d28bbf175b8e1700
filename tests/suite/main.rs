//! Tests of the real binary. Those that need more than Rust are ignored, with what they need as
//! the reason; `.ci/run` installs it and runs them.

#![allow(clippy::unwrap_used)]

mod agent;
mod analysis;
mod baseline;
mod capacity;
mod captures;
mod classes;
mod controller;
mod deploy;
mod doubtful_input;
mod drain;
mod faults;
mod kubernetes;
mod layers;
mod live;
mod maintain;
mod pastes;
mod plain_words;
mod platforms;
mod released;
mod report;
mod schemas;
mod support;
mod written_files;
