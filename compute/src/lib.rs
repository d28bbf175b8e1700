//! hostcap's values and rules: plain data and pure functions, with no I/O, clock or client.
//!
//! [`Fleet`] is the way in. Give it hosts, and ask for their common CPU model, whether VMs can start
//! and move, how to drain hosts, or what an update breaks. The crate `hostcap-probe` reads hosts from
//! a live machine or from files.
//!
//! ```
//! use std::sync::Arc;
//!
//! use hostcap_compute::Fleet;
//! use hostcap_compute::analysis::{CheckOptions, Migration};
//! use hostcap_compute::cpu::{Arch, Cpu, Vendor, catalog::Catalog};
//! use hostcap_compute::host::Host;
//! use hostcap_compute::vm::{Answer, Vm};
//!
//! let catalog = Catalog::builtin();
//! let host = |name: &str, model: &str| Host {
//!     arch: Arch::X86_64,
//!     cpu: Arc::new(Cpu {
//!         vendor: Some(Vendor::Intel),
//!         features: catalog.demands(catalog.model(model).unwrap()),
//!         ..Cpu::default()
//!     }),
//!     ..Host::named(name)
//! };
//! let hosts = [host("old", "Haswell-noTSX"), host("new", "Icelake-Server")];
//! let fleet = Fleet::new(&hosts);
//!
//! // A VM that takes its host's CPU cannot leave the newer host, and the verdict says why.
//! let stuck = Vm::builder("db").running_on("new").build();
//! let moves = fleet.can_migrate(&stuck, &Migration::from(fleet.host("new")?));
//! assert_eq!(moves.answer, Answer::No);
//! assert!(moves.targets[0].verdict.blockers[0].features.contains("avx512f"));
//!
//! // With a model that both hosts have, it can.
//! let vms = [Vm::builder("db").model("Haswell-noTSX").running_on("new").build()];
//! let check = fleet.check(&vms, &CheckOptions::default())?;
//! assert!(check.vms[0].moves[0].to.contains("old"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Only the names in `docs/library.md` are stable. All other public items serve the `hostcap` command,
//! and may change in any release.
//!
//! Each module uses only those before it: [`text`], [`cpu`], [`k8s`], [`host`], [`fleet`], [`baseline`],
//! [`vm`], [`judge`], [`class`], [`platform`] and [`analysis`].

#![forbid(unsafe_code)]
#![warn(missing_docs)]

pub mod analysis;
pub mod baseline;
pub mod class;
pub mod cpu;
pub mod fleet;
pub mod host;
pub mod judge;
pub mod k8s;
pub mod platform;
pub mod text;
pub mod vm;

pub use fleet::Fleet;

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
