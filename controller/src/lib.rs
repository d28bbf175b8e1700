//! The parts of hostcap that talk to Kubernetes. The rules that they apply are in `hostcap-compute`.
//!
//! A module imports only from the rows above it.
//!
//! | Modules | Job |
//! |---|---|
//! | `error` | Why an API call or a process failed |
//! | [`runtime`] | Shutdown, readiness, metrics and the leader's deadline |
//! | [`client`], [`crd`] | The connection to the API server; the class CRD |
//! | `owned` | The Leases and the Secret that hostcap makes for itself |
//! | [`read`], `election`, `events` | Lists and watches; leader election; Kubernetes Events |
//! | [`tls`], [`storage`], `cache` | Certificates; storage versions; the cached Nodes and classes |
//! | [`agent`], [`classes`], [`vms`], `webhook` | Node labels; class statuses; the VM watch; admission and conversion |
//! | [`maintain`] | The cordons, migrations and evictions of `hostcap maintain` |
//! | [`replica`] | One controller process, which wires the rest together |

#![forbid(unsafe_code)]
#![warn(missing_docs)]

pub mod agent;
mod cache;
pub mod classes;
pub mod client;
pub mod crd;
mod election;
mod error;
mod events;
pub mod maintain;
mod owned;
pub mod read;
pub mod replica;
pub mod runtime;
pub mod storage;
pub mod tls;
pub mod vms;
mod webhook;

pub use error::Error;
