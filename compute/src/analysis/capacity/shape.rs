//! A VM that does not exist yet, and the largest one that a host has room for.

use super::failover::Failover;
use crate::class::sizing::Size;
use crate::class::{LargestVm, VirtualMachineClass};
use crate::fleet::Fleet;
use crate::judge::{VmId, cpus_for_vms};
use crate::k8s::{Quantity, Resource};
use crate::platform::kubevirt::{ClusterContext, Refusal};
use crate::vm::{Attachment, Demands, FileRole, Kind, NodeRule, Occasion, Vm};

const MIB: u64 = 1 << 20;
/// No VM with less memory counts as one that fits.
const LEAST_MEMORY: u64 = 128 * MIB;

/// The VM to count more of.
#[derive(Clone, Copy, Debug)]
pub enum Shape<'s> {
    /// One with all that this VM asks for, and with disks of its own.
    Like(&'s Vm),
    /// One that asks for nothing but its size.
    Size {
        /// Its vCPUs.
        cores: u32,
        /// Its guest's memory.
        memory: Quantity,
    },
}

/// What a new VM is made with.
#[derive(Clone, Copy, Debug)]
pub struct NewVms<'n> {
    /// KubeVirt's settings, for a fleet of Nodes.
    pub context: &'n ClusterContext,
    /// The class that gives a VM of a size its CPU and its nodes. It must have its status.
    pub class: Option<&'n VirtualMachineClass>,
}

impl Fleet<'_> {
    pub(super) fn shaped_vm(
        &self,
        vms: &[Vm],
        shape: Shape,
        new: Option<NewVms>,
    ) -> Result<Vm, Refusal> {
        let (cores, memory) = match shape {
            Shape::Like(vm) => return Ok(another(vm)),
            Shape::Size { cores, memory } => (cores, memory),
        };
        let context = ClusterContext::default();
        let new = new.unwrap_or(NewVms {
            context: &context,
            class: None,
        });
        let (mut vm, size) = self.vm_of_size(vms, new, cores, memory)?;
        let specs = new.class.and_then(|it| it.spec().ok());
        for violation in specs
            .iter()
            .flat_map(|it| size.violations(&it.sizing_policies))
        {
            let why = format!(
                "the sizing policies of its class refuse it: {}",
                violation.message
            );
            vm.demands_mut()
                .refuse(why, "give it a size that `hostcap fit` finds");
        }
        Ok(vm)
    }

    pub(super) fn smallest_vm(&self, vms: &[Vm], new: NewVms) -> Result<Vm, Refusal> {
        Ok(self
            .vm_of_size(vms, new, 1, Quantity::from_bytes(LEAST_MEMORY))?
            .0)
    }

    /// It is of the platform that the fleet's VMs have.
    fn vm_of_size(
        &self,
        vms: &[Vm],
        new: NewVms,
        cores: u32,
        memory: Quantity,
    ) -> Result<(Vm, Size), Refusal> {
        let size = Size {
            cores,
            memory: Some(memory),
            core_fraction: None,
            dedicated_cores: None,
        };
        let sample = vms
            .iter()
            .find(|vm| !vm.stopped)
            .or(vms.first())
            .map(|vm| &vm.demands.guest);
        let has_nodes = || self.hosts().any(|host| host.node.is_some());
        if new.class.is_some() || sample.map_or_else(has_nodes, |it| it.runs_in_pod()) {
            let spec = new.class.and_then(|it| it.spec().ok());
            let size = self.defaulted_size(size, spec.map_or(&[], |it| &it.sizing_policies));
            return Ok((self.sized_vm(new.context, new.class, size)?, size));
        }
        let mut demands = Demands::on(sample.map(|it| it.platform).unwrap_or_default());
        demands.guest.follow_host();
        demands.vcpus = Some(cores);
        demands.requests.add(Resource::Memory, memory.bytes());
        Ok((Vm::new("", Kind::Described, demands), size))
    }
}

/// A VM like this one that does not run, without what ties the original to its own disks.
fn another(vm: &Vm) -> Vm {
    let mut other = Vm {
        host: None,
        stopped: true,
        live: None,
        ..vm.clone()
    };
    other
        .start_draws
        .iter_mut()
        .for_each(|it| it.growth = it.needed);
    let demands = other.demands_mut();
    demands.supervision = None;
    demands.attachments.files.retain(|it| {
        !matches!(
            it.role,
            FileRole::Disk(_) | FileRole::ManagedDisk | FileRole::Backing(_)
        )
    });
    demands
        .attachments
        .parts
        .retain(|it| !matches!(it, Attachment::Limit(limit) if limit.holds_for == Occasion::Both));
    demands
        .placement
        .start
        .retain(|it| !matches!(it, NodeRule::VolumeAffinity(_)));
    other
}

impl Failover<'_> {
    /// On the host with the most free memory among those that take the `smallest` VM now.
    pub(super) fn largest_vm(
        &self,
        fleet: &Fleet,
        vms: &[Vm],
        smallest: VmId,
        new: NewVms,
    ) -> Option<LargestVm> {
        let (ledger, closed) = (&self.ledger, self.ledger.closed_hosts(smallest));
        let hosts = self.judge.starts(smallest).takers() & &self.sized;
        let free = |host, resource| ledger.room.amounts(host, resource).map(|(_, free)| free);
        let open = hosts
            .iter()
            .filter(|host| ledger.admits(smallest, &closed, *host) && !self.lost.contains(host));
        let host =
            open.max_by_key(|host| [Resource::Memory, Resource::Cpu].map(|it| free(*host, it)))?;
        let fits = |cores: u64, mebibytes: u64| {
            let (cores, memory) = (
                u32::try_from(cores).unwrap_or(u32::MAX),
                Quantity::from_bytes(mebibytes * MIB),
            );
            fleet
                .vm_of_size(vms, new, cores, memory)
                .is_ok_and(|(vm, _)| {
                    let has = |it: Resource| {
                        free(host, it.clone())
                            .is_none_or(|free| vm.demands.requests.get(&it) <= free)
                    };
                    has(Resource::Cpu) && has(Resource::Memory)
                })
        };
        let cpus = cpus_for_vms(self.scope.hosts[host])?;
        let cores = greatest(1, cpus, |cores| fits(cores, LEAST_MEMORY / MIB));
        let mebibytes = greatest(
            LEAST_MEMORY / MIB,
            free(host, Resource::Memory)? / MIB,
            |it| fits(cores, it),
        );
        Some(LargestVm {
            cpu: Quantity::from_millis(cores * 1000),
            memory: Quantity::from_bytes(mebibytes * MIB),
        })
    }
}

/// The greatest number up to `most` that holds. `least` is known to.
fn greatest(mut least: u64, mut most: u64, holds: impl Fn(u64) -> bool) -> u64 {
    while least < most {
        let middle = least + (most - least).div_ceil(2);
        if holds(middle) {
            least = middle
        } else {
            most = middle - 1
        }
    }
    least
}
