//! The flags that choose among VMs.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, ensure};
use hostcap_compute::k8s::Selector;
use hostcap_compute::platform::Definitions;
use hostcap_compute::text::count;
use hostcap_compute::vm::Vm;

// A doc comment here would become the command's help.
#[derive(clap::Args)]
pub(crate) struct VmChoice {
    /// Only the VMs of these names, with or without the namespace; on Proxmox also the VMID
    #[arg(long, alias = "names", value_name = "NAME", value_delimiter = ',')]
    name: Vec<String>,

    /// Only the VMs of this namespace
    #[arg(short, long, value_name = "NAME")]
    pub(crate) namespace: Option<String>,

    /// Only the VMs whose labels match, as in `app=db`; -l chooses among hosts
    #[arg(long, value_name = "SELECTOR")]
    vm_selector: Option<Selector>,
}

impl VmChoice {
    pub(crate) fn is_given(&self) -> bool {
        !self.name.is_empty() || self.namespace.is_some() || self.vm_selector.is_some()
    }

    /// The places of the chosen VMs. A choice of none is an error, as it would pass any check.
    pub(crate) fn among(&self, vms: &[Vm]) -> Result<BTreeSet<usize>> {
        let mut chosen = BTreeSet::from_iter((0..vms.len()).filter(|_| self.name.is_empty()));
        for name in &self.name {
            chosen.extend(Vm::named(vms, name).context("--name")?);
        }
        chosen.retain(|at| self.includes(&vms[*at]));
        ensure!(
            vms.is_empty() || !chosen.is_empty(),
            "the choice matches none of {}",
            count(vms.len(), "VM")
        );
        Ok(chosen)
    }

    /// Keeps the chosen ones of KubeVirt's VirtualMachines. A namespace may have none.
    pub(crate) fn narrow(&self, definitions: &mut Definitions) -> Result<()> {
        let Definitions { vms, context, .. } = definitions;
        if self.name.is_empty() && self.vm_selector.is_none() {
            vms.retain(|vm| self.namespace.is_none() || vm.metadata.namespace == self.namespace);
        } else {
            let read: Vec<_> = vms.iter().map(|vm| context.vm(vm)).collect();
            let (chosen, mut places) = (self.among(&read)?, 0..);
            vms.retain(|_| places.next().is_some_and(|at| chosen.contains(&at)));
        }
        Ok(())
    }

    fn includes(&self, vm: &Vm) -> bool {
        let (namespace, selector) = (self.namespace.as_deref(), self.vm_selector.as_ref());
        namespace.is_none_or(|namespace| vm.namespace() == Some(namespace))
            && selector.is_none_or(|selector| selector.matches(&vm.labels))
    }
}
