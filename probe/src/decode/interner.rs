//! Makes like hosts share their large parts.

use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashSet;
use hostcap_compute::cpu::{Cpu, HostStack, HypervisorCaps, MachineType};
use hostcap_compute::host::Host;
use hostcap_compute::node::{Node, NodeInterner};

#[derive(Default)]
pub(crate) struct Interner {
    nodes: Mutex<NodeInterner>,
    cpus: Pool<Cpu>,
    guests: Pool<HypervisorCaps>,
    machine_types: Pool<[MachineType]>,
    stacks: Pool<HostStack>,
}

type Pool<T> = Mutex<HashSet<Arc<T>>>;

impl Interner {
    pub(crate) fn host_of(&self, mut node: Node) -> Host {
        lock(&self.nodes).intern(&mut node);
        let mut host = node.into_host();
        share(&self.cpus, &mut host.cpu);
        share(&self.stacks, &mut host.stack);
        host
    }

    pub(crate) fn intern(&self, mut host: Host) -> Host {
        share(&self.stacks, &mut host.stack);
        share(&self.cpus, &mut host.cpu);
        for guest in host.guest.iter_mut().chain(&mut host.emulated) {
            share(&self.guests, guest);
        }
        if let Some(types) = &mut host.machine_types {
            share(&self.machine_types, types);
        }
        host
    }
}

fn share<T: Eq + Hash + ?Sized>(pool: &Pool<T>, value: &mut Arc<T>) {
    let mut pool = lock(pool);
    match pool.get(value) {
        Some(shared) => *value = shared.clone(),
        None => {
            pool.insert(value.clone());
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
