//! Which of two accounts wins, field by field.

use std::collections::BTreeMap;
use std::sync::Arc;

use hostcap_compute::cpu::{Arch, Cpu, HypervisorCaps};
use hostcap_compute::host::{
    Devices, Fact, Host, Kernel, Ksm, Kvm, LibvirtHost, Sev, SevKinds, Topology,
};

/// Takes from another value what this one does not know.
pub(super) trait Fill {
    fn fill(&mut self, other: Self);
}

impl<T> Fill for Option<T> {
    fn fill(&mut self, other: Self) {
        *self = self.take().or(other);
    }
}

impl<T> Fill for Vec<T> {
    fn fill(&mut self, other: Self) {
        if self.is_empty() {
            *self = other;
        }
    }
}

impl<K: Ord, V> Fill for BTreeMap<K, V> {
    fn fill(&mut self, mut other: Self) {
        other.append(self);
        *self = other;
    }
}

impl Fill for Fact {
    fn fill(&mut self, other: Self) {
        if self.known().is_none() && other != Self::Unknown {
            *self = other;
        }
    }
}

macro_rules! fill_fields {
    ($ours:ident, $theirs:ident: $($field:ident),*) => {
        $($ours.$field.fill($theirs.$field);)*
    };
}

macro_rules! fill_by_field {
    ($($part:ty: $($field:ident),*;)*) => {$(
        impl Fill for $part {
            fn fill(&mut self, other: Self) {
                // Naming every field makes a new one a compile error here.
                let Self { $($field),* } = other;
                $(self.$field.fill($field);)*
            }
        }
    )*};
}

fill_by_field! {
    Topology: online_cpus, sockets, cores, threads_per_core;
    Kernel: release, boot_id, realtime, transparent_hugepages, vulnerabilities;
    Kvm: device, nested, virtualized;
    Sev: sev, es, snp, max_guests, max_es_guests, cbit_position, reduced_address_bits, cpu,
        kernel, device, pdh, cert_chain;
    SevKinds: sev, es, snp;
    Ksm: available, running, saved_bytes;
    Devices: iommu, vfio, mediated_types;
}

impl Fill for Cpu {
    fn fill(&mut self, other: Self) {
        if self.features.is_empty() {
            (self.features, self.unknown) = (other.features, other.unknown);
        } else if !other.features.is_empty() {
            let possible = (&self.features | &self.unknown) & &(&other.features | &other.unknown);
            self.features = (&self.features | &other.features) & &possible;
            self.unknown = possible - &self.features;
        }
        fill_fields!(self, other: vendor, brand, family, model, stepping, microcode);
        fill_fields!(self, other: xsave_layout);
        // Memory encryption makes the kernel's width lower than CPUID's, and libvirt holds to that.
        let widths = [self.physical_address_bits, other.physical_address_bits];
        self.physical_address_bits = widths.into_iter().flatten().min();
    }
}

impl Fill for HypervisorCaps {
    fn fill(&mut self, other: Self) {
        self.features |= &(&self.unknown & &other.features);
        self.unknown &= &other.unknown;
        for (model, ours) in &mut self.unusable_models {
            if let Some(blockers) = other.unusable_models.get(model)
                && ours.is_empty()
            {
                ours.clone_from(blockers);
            }
        }
        if self.models.is_empty()
            && self.undecided_models.is_empty()
            && self.unusable_models.is_empty()
        {
            self.models = other.models;
            self.undecided_models = other.undecided_models;
            self.unusable_models = other.unusable_models;
        }
        fill_fields!(self, other: vendor, host_model, physical_address_bits, hyperv);
    }
}

impl Fill for LibvirtHost {
    fn fill(&mut self, other: Self) {
        for (kind, names) in other.facilities {
            self.facilities.entry(kind).or_default().extend(names);
        }
        self.shared_folders.extend(other.shared_folders);
        fill_fields!(self, other: identity, pools, qemu_patch);
    }
}

impl Fill for Host {
    fn fill(&mut self, other: Self) {
        if self.name.is_empty() {
            self.name = other.name;
        }
        if self.arch == Arch::Unknown {
            self.arch = other.arch;
        }
        self.sources.extend(other.sources);
        self.notes.extend(other.notes);
        Arc::make_mut(&mut self.cpu).fill(Arc::unwrap_or_clone(other.cpu));
        match (&mut self.guest, other.guest) {
            (Some(ours), Some(theirs)) => Arc::make_mut(ours).fill(Arc::unwrap_or_clone(theirs)),
            (ours, theirs) => ours.fill(theirs),
        }
        match (&mut self.devices, other.devices) {
            (Some(ours), Some(theirs)) => ours.as_mut().fill(*theirs),
            (ours, theirs) => ours.fill(theirs),
        }
        fill_fields!(self, other: emulated, tsc, machine_types, topology, numa, memory_bytes);
        fill_fields!(self, other: hugepages, kernel, kvm, sev, tdx, secure_execution, ksm, node);
        fill_fields!(self, other: cpu_manager, available_memory_bytes, numa_free_memory);
        fill_fields!(self, other: nvidia_vgpu_types, proxmox, arm_kvm);
        fill_fields!(self, other: zfs_cache_bytes, networks, storage, addresses, server_macs);
        match (&mut self.libvirt, other.libvirt) {
            (Some(ours), Some(theirs)) => Arc::make_mut(ours).fill(Arc::unwrap_or_clone(theirs)),
            (ours, theirs) => ours.fill(theirs),
        }
        if !other.stack.is_empty() {
            Arc::make_mut(&mut self.stack).fill_from(Arc::unwrap_or_clone(other.stack));
        }
        self.hypothetical |= other.hypothetical;
        // A merged host is as old as its oldest part.
        self.read_at = self.read_at.into_iter().chain(other.read_at).min();
    }
}
