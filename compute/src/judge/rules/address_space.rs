//! Whether a guest's memory fits the physical addresses that its CPU has.

use super::cpu::CpuCheck;
use crate::cpu::Arch;
use crate::host::Host;
use crate::vm::{Change, Demands, Finding, Resource, Topic, Verdict};

/// QEMU's address width for a guest that names none.
pub(in crate::judge) const DEFAULT_ADDRESS_BITS: u8 = 40;

const GIB: u64 = 1 << 30;
/// What QEMU keeps for devices: below 4 GiB, and in the 64-bit PCI hole above the memory.
const HOLES_OF_Q35: u64 = (2 + 32) * GIB;
const HOLES_OF_I440FX: u64 = (1 + 2) * GIB;

/// The address bits that a guest's memory needs with a machine of the i440fx and of the q35 family.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(in crate::judge) struct AddressNeed(Option<[u8; 2]>);

impl AddressNeed {
    pub(in crate::judge) fn of(demands: &Demands) -> Self {
        let is_memory =
            |resource: &Resource| matches!(resource, Resource::Memory | Resource::Hugepages(_));
        let amounts = demands
            .requests
            .iter()
            .filter(|(resource, _)| is_memory(resource));
        let memory = amounts.fold(0, |sum: u64, (_, bytes)| sum.saturating_add(bytes));
        let bits =
            |holes| u8::try_from((memory.saturating_add(holes) - 1).ilog2() + 1).unwrap_or(u8::MAX);
        // KubeVirt's QEMU takes the host's width, and a small guest can live below 4 GiB.
        let matters = demands.guest.platform.runs_host_stack && memory >= 4 * GIB;
        Self(matters.then(|| [HOLES_OF_I440FX, HOLES_OF_Q35].map(bits)))
    }
}

impl CpuCheck<'_> {
    /// QEMU refuses to start a guest whose memory and PCI holes reach beyond its address width.
    pub(super) fn check_address_space(&self, host: &Host, verdict: &mut Verdict) {
        let Some(bits) = self.address_need.0.filter(|_| host.arch == Arch::X86_64) else {
            return;
        };
        let demands = self.demands;
        let machine = self
            .cpu
            .machine_type
            .as_ref()
            .or(demands.cpu.machine_type.as_ref());
        let needed = bits[usize::from(machine.is_some_and(|name| name.contains("q35")))];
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
