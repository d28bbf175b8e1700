//! One module for each command: its flags, its wiring and its text output.

pub(crate) mod adopt;
pub(crate) mod agent;
pub(crate) mod baseline;
pub(crate) mod can_migrate;
pub(crate) mod capacity;
pub(crate) mod check;
pub(crate) mod class;
pub(crate) mod collect;
pub(crate) mod completions;
pub(crate) mod controller;
pub(crate) mod crd;
pub(crate) mod demo;
pub(crate) mod diff;
pub(crate) mod drain;
pub(crate) mod explain;
pub(crate) mod fit;
pub(crate) mod maintain;
pub(crate) mod man;
pub(crate) mod models;
pub(crate) mod plan;
pub(crate) mod probe;
pub(crate) mod render;
pub(crate) mod report;
pub(crate) mod schema;
pub(crate) mod storage;
