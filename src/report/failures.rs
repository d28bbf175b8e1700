//! What a failed host would do to the VMs, and how much room is left.

use hostcap_compute::Fleet;
use hostcap_compute::analysis::{Capacity, CapacityError, CapacityOptions, Cause, NewVms, Shape};
use hostcap_compute::k8s::Quantity;
use hostcap_compute::platform::kubevirt::ClusterContext;
use hostcap_compute::vm::{Answer, Vm};

/// The size of the VMs in which the headroom is counted.
pub(super) const CORES: u32 = 4;
pub(super) const GIBIBYTES: u64 = 16;

/// The answer to each failure of one host.
pub(super) fn survey<'a>(
    fleet: &Fleet<'a>,
    vms: &'a [Vm],
    cluster: Option<&ClusterContext>,
) -> Result<Capacity<'a>, CapacityError> {
    let mut options = CapacityOptions::default();
    options.seeks_cure = false;
    options.new_vms = cluster.map(|context| NewVms {
        context,
        class: None,
    });
    options.shape = Some(Shape::Size {
        cores: CORES,
        memory: Quantity::from_bytes(GIBIBYTES << 30),
    });
    fleet.capacity(vms, &options)
}

/// The hosts whose failure has this answer.
pub(super) fn hosts<'a>(capacity: &Capacity<'a>, answer: Answer) -> Vec<&'a str> {
    let hosts = capacity.of_domains.iter().filter(|(_, own)| *own == answer);
    let mut hosts = Vec::from_iter(hosts.map(|(host, _)| *host));
    hosts.sort_unstable();
    hosts
}

/// Why VMs stay down, or may, in the failures that have this answer.
pub(super) fn causes<'a>(capacity: &Capacity<'a>, answer: Answer) -> Vec<Cause<'a>> {
    let failures = capacity.failures.iter().filter(|it| it.answer == answer);
    let down = failures.flat_map(|it| &it.down);
    Cause::gather(down.map(|it| (it.vm, &it.cause)))
}
