//! Shares the demands of like VMs, of which a cluster has thousands.

use super::{Demands, Vm};
use crate::k8s::Interner;

/// Makes VMs with equal demands hold one copy of them.
#[derive(Debug, Default)]
pub struct DemandsInterner(Interner<Demands>);

impl DemandsInterner {
    /// Replaces the VM's demands with the first equal ones that were seen.
    pub fn intern(&mut self, vm: &mut Vm) {
        for demands in [&mut vm.demands].into_iter().chain(&mut vm.live) {
            self.0.share(demands);
        }
    }
}
