//! Whether a guest's memory fits the physical addresses that its CPU has.

use super::CpuCheck;
use crate::cpu::Arch;
use crate::host::Host;
use crate::vm::{Change, Finding, Resource, Topic, Verdict};

/// QEMU's address width for a guest that names none.
pub(super) const DEFAULT_ADDRESS_BITS: u8 = 40;

const GIB: u64 = 1 << 30;
/// What QEMU keeps for devices: below 4 GiB, and in the 64-bit PCI hole above the memory.
const HOLES_OF_Q35: u64 = (2 + 32) * GIB;
const HOLES_OF_I440FX: u64 = (1 + 2) * GIB;

impl CpuCheck<'_> {
    /// QEMU refuses to start a guest whose memory and PCI holes reach beyond its address width.
    pub(super) fn check_address_space(&self, host: &Host, verdict: &mut Verdict) {
        let (demands, platform) = (self.demands, self.demands.platform);
        let is_memory =
            |resource: &Resource| matches!(resource, Resource::Memory | Resource::Hugepages(_));
        let amounts = demands
            .requests
            .iter()
            .filter(|(resource, _)| is_memory(resource));
        let memory = amounts.fold(0, |sum: u64, (_, bytes)| sum.saturating_add(bytes));
        // KubeVirt's QEMU takes the host's width, and a small guest can live below 4 GiB.
        if host.arch != Arch::X86_64 || !platform.runs_host_stack || memory < 4 * GIB {
            return;
        }
        let is_q35 = self
            .cpu
            .machine_type
            .as_ref()
            .or(demands.cpu.machine_type.as_ref())
            .is_some_and(|name| name.contains("q35"));
        let top = memory.saturating_add(if is_q35 {
            HOLES_OF_Q35
        } else {
            HOLES_OF_I440FX
        });
        let needed = u8::try_from((top - 1).ilog2() + 1).unwrap_or(u8::MAX);
        let finding = |has: String| {
            let message =
                format!("the VM's memory needs {needed} physical address bits, and {has}");
            let [wider, smaller] =
                [Change::AddressBits(needed), Change::SmallerSize].map(|it| demands.remedy(it));
            Finding::new(Topic::AddressWidth, message, wider.or(smaller))
        };
        match self.cpu.physical_address_bits.or(demands.host_width_limit) {
            Some(bits) if bits < needed => verdict.block(finding(format!("its CPU has {bits}"))),
            None if needed > DEFAULT_ADDRESS_BITS => verdict.add_unknown(finding(format!(
                "QEMU gives it {DEFAULT_ADDRESS_BITS} unless its build takes the host's"
            ))),
            _ => {}
        }
    }
}
