//! Describes a VM without a platform's definition of it.

use super::{Clock, Demands, Kind, Resource, Vm};
use crate::baseline::{GuestSystem, Options};

/// Builds a [`Vm`] that is judged by the rules of plain QEMU.
///
/// ```
/// use hostcap_compute::vm::Vm;
///
/// let vm = Vm::builder("db").model("EPYC-Rome").feature("xsaves", false).vcpus(8).build();
/// assert_eq!(vm.name, "db");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct VmBuilder {
    name: String,
    host: Option<String>,
    demands: Demands,
}

impl Vm {
    /// Starts with a VM that takes its first host's CPU, as libvirt's `host-model` does.
    pub fn builder(name: impl Into<String>) -> VmBuilder {
        let mut demands = Demands::default();
        demands.guest.follow_host();
        VmBuilder {
            name: name.into(),
            host: None,
            demands,
        }
    }

    /// A VM that stands for any on its first host. It takes what `options` leave of that host's
    /// CPU, and the host's address width and newest machine type.
    pub fn like_its_host(options: &Options) -> Self {
        let mut demands = Demands::default();
        demands.guest.host_cpu = Some(options.clone());
        demands.guest.host_width_limit = Some(u8::MAX);
        demands.guest.is_generic_vm = true;
        if options.keep.contains(crate::cpu::INVTSC) {
            demands.guest.cpu.clock = Clock::OfFirstHost;
        }
        Self::new("", Kind::Described, demands)
    }
}

impl VmBuilder {
    /// Gives it a named CPU model in place of its host's.
    pub fn model(mut self, name: impl Into<String>) -> Self {
        self.demands.guest.cpu.model = Some(name.into());
        self.demands.guest.host_cpu = None;
        self
    }

    /// Gives it its host's CPU as it is.
    pub fn passthrough(mut self) -> Self {
        self.demands.guest.cpu.model = None;
        self.demands.guest.pass_host_through();
        self
    }

    /// Turns a CPU feature on or off.
    pub fn feature(mut self, name: &str, on: bool) -> Self {
        self.demands.guest.set_feature(name, on);
        self
    }

    /// Pins the physical address width.
    pub fn address_bits(mut self, bits: u8) -> Self {
        self.demands.guest.cpu.physical_address_bits = Some(bits);
        self.demands.guest.host_width_limit = None;
        self
    }

    /// Pins the TSC frequency.
    pub fn tsc_frequency_hz(mut self, hz: u64) -> Self {
        self.demands.guest.cpu.clock = Clock::FixedHz(hz);
        self
    }

    /// Sets the machine type, as in `q35` or `pc-q35-9.2`.
    pub fn machine_type(mut self, name: impl Into<String>) -> Self {
        self.demands.guest.cpu.machine_type = Some(name.into());
        self
    }

    /// Sets the number of vCPUs.
    pub fn vcpus(mut self, number: u32) -> Self {
        self.demands.vcpus = Some(number);
        self
    }

    /// Sets the guest's ordinary memory.
    pub fn memory_bytes(mut self, bytes: u64) -> Self {
        self.demands.requests.add(Resource::Memory, bytes);
        self
    }

    /// Gives it this many bytes in hugepages of one size.
    pub fn hugepages(mut self, page_bytes: u64, bytes: u64) -> Self {
        self.demands
            .requests
            .add(Resource::Hugepages(Some(page_bytes)), bytes);
        self
    }

    /// Names the guest's operating system, which may need a level of CPU.
    pub fn guest_system(mut self, system: GuestSystem) -> Self {
        self.demands.guest.guest_system = Some(system);
        self
    }

    /// Says where it runs.
    pub fn running_on(mut self, host: impl Into<String>) -> Self {
        self.host = Some(host.into());
        self
    }

    /// The VM as described so far.
    pub fn build(self) -> Vm {
        Vm {
            host: self.host,
            ..Vm::new(self.name, Kind::Described, self.demands)
        }
    }
}
