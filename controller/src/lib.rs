//! All of hostcap that talks to Kubernetes. It decides nothing: the rules are in `hostcap-compute`.

#![forbid(unsafe_code)]

pub mod agent;
pub mod classes;
pub mod client;
pub mod crd;
pub mod process;
pub mod read;
pub mod storage;
mod webhook;
