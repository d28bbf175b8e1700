//! Makes like hosts share their large parts.

use std::sync::{Mutex, PoisonError};

use hostcap_compute::host::Host;
use hostcap_compute::k8s::Interner;
use hostcap_compute::k8s::node::Node;

/// The one interner of all threads that read hosts.
#[derive(Default)]
pub(crate) struct LockedInterner(Mutex<Interner>);

impl LockedInterner {
    pub(crate) fn host_of(&self, mut node: Node) -> Host {
        self.with(|interner| node.intern(interner));
        let mut host = node.into_host();
        self.with(|interner| {
            interner.share(&mut host.cpu);
            interner.share(&mut host.stack);
        });
        host
    }

    pub(crate) fn intern(&self, mut host: Host) -> Host {
        self.with(|interner| {
            interner.share(&mut host.cpu);
            interner.share(&mut host.stack);
            (host.guest.iter_mut().chain(&mut host.emulated)).for_each(|it| interner.share(it));
            (host.networks.iter_mut()).for_each(|it| interner.share(it));
            (host.machine_types.iter_mut()).for_each(|it| interner.share(it));
        });
        host
    }

    fn with(&self, work: impl FnOnce(&mut Interner)) {
        work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner));
    }
}
