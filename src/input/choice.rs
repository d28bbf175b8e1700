//! The flags that choose among VMs.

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
    namespace: Option<String>,

    /// Only the VMs whose labels match, as in `app=db`; -l chooses among hosts
    #[arg(long, value_name = "SELECTOR")]
    vm_selector: Option<Selector>,
}

impl VmChoice {
    pub(crate) fn is_given(&self) -> bool {
        !self.name.is_empty() || self.namespace.is_some() || self.vm_selector.is_some()
    }

    /// Keeps the chosen VMs.
    pub(crate) fn retain(&self, vms: &mut Vec<Vm>) -> Result<()> {
        let mut chosen = self.among(vms)?.into_iter();
        vms.retain(|_| chosen.next() == Some(true));
        Ok(())
    }

    /// For each VM, whether it is chosen. A choice of none is an error, as it would pass any check.
    pub(crate) fn among(&self, vms: &[Vm]) -> Result<Vec<bool>> {
        let mut chosen = vec![self.name.is_empty(); vms.len()];
        for name in &self.name {
            let places = Vm::named(vms, name).context("--name")?;
            places.into_iter().for_each(|at| chosen[at] = true);
        }
        for (is_chosen, vm) in chosen.iter_mut().zip(vms) {
            *is_chosen &= self.includes(vm);
        }
        ensure!(
            vms.is_empty() || chosen.contains(&true),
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
            let mut chosen = self.among(&read)?.into_iter();
            vms.retain(|_| chosen.next() == Some(true));
        }
        Ok(())
    }

    fn includes(&self, vm: &Vm) -> bool {
        self.namespace
            .as_deref()
            .is_none_or(|namespace| vm.namespace() == Some(namespace))
            && self
                .vm_selector
                .as_ref()
                .is_none_or(|selector| selector.matches(&vm.labels))
    }
}
