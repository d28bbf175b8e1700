//! hostcap's values and rules: plain data and pure functions, with no I/O, clock or client.
//!
//! ```text
//! Host ──labels──▶ Node ──class──▶ VirtualMachineClass status
//!   └──baseline──▶ Pool ──export──▶ libvirt, QEMU, KubeVirt, Proxmox, Nova
//! ```

#![forbid(unsafe_code)]

pub mod analysis;
pub mod baseline;
pub mod catalog;
pub mod class;
pub mod evaluate;
pub mod export;
pub mod feature;
pub mod host;
pub mod labels;
pub mod node;
pub mod prose;
pub mod quantity;
pub mod selector;
pub mod sizing;
pub mod vm;
pub mod workload;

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
