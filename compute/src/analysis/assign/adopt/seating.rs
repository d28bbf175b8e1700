//! Whether the nodes of a class have room for the running VMs that it takes from other nodes.

use std::sync::Arc;

use foldhash::HashMap;

use crate::judge::{HostSet, Judge, Ledger, PodState, VmId};
use crate::vm::Demands;

/// How many nodes with room are compared for a VM.
const NODES_COMPARED: usize = 8;

/// What a running VM needs once it restarts with its class.
pub(super) struct Seat {
    vm: VmId,
    hosts: HostSet,
    demands: Arc<Demands>,
}

/// The cluster as VMs restart with their classes, one after the other.
pub(super) struct Seating<'l> {
    ledger: Ledger<'l>,
    /// For each size class of VM, the nodes that were found too full and have gained no room since.
    too_full: HashMap<usize, HostSet>,
}

impl Seat {
    /// `None` if the VM does not run, or can stay where and as large as it is.
    pub(super) fn of(
        judge: &Judge,
        vm: VmId,
        hosts: &HostSet,
        demands: &Arc<Demands>,
    ) -> Option<Self> {
        let stays =
            hosts.contains(judge.host_of(vm)?) && judge.vm(vm).demands.requests == demands.requests;
        (!stays && !hosts.is_empty()).then(|| Self {
            vm,
            hosts: hosts.clone(),
            demands: demands.clone(),
        })
    }

    pub(super) fn vm(&self) -> VmId {
        self.vm
    }
}

impl<'l> Seating<'l> {
    pub(super) fn new(judge: &Judge<'l>) -> Self {
        Self {
            ledger: judge.ledger_for_restarts(),
            too_full: HashMap::default(),
        }
    }

    /// Restarts a VM on its own node or on an empty one, and says whether any had room.
    pub(super) fn take(&mut self, Seat { vm, hosts, demands }: &Seat) -> bool {
        let (vm, ledger) = (*vm, &mut self.ledger);
        let (was, size) = (ledger.position(vm), ledger.room.size_of(vm));
        ledger.reposition(vm, PodState::Absent.on(was.host));
        ledger.room.resize(vm, demands);
        let (room, class) = (&ledger.room, ledger.room.size_class(vm));
        let too_full = self.too_full.entry(class).or_default();
        let others = (hosts - too_full).without(was.host);
        let roomy = others.iter().filter(|&host| {
            too_full.set(host, room.is_full_for(class, host));
            room.fits(vm, host)
        });
        let own = Some(was.host).filter(|it| hosts.contains(*it) && room.fits(vm, *it));
        let found = own.or_else(|| {
            roomy
                .take(NODES_COMPARED)
                .min_by_key(|host| room.fullness_with(vm, *host))
        });
        match found {
            Some(_) => self
                .too_full
                .values_mut()
                .for_each(|it| it.set(was.host, false)),
            None => ledger.room.restore_size(vm, size),
        }
        ledger.reposition(vm, found.map_or(was, |host| PodState::Migrated.on(host)));
        found.is_some()
    }
}
