//! Whether a running VM has another CPU than its definition would give it.

use std::sync::Arc;

use crate::cpu::Component;
use crate::cpu::catalog::{Catalog, Name, qemu_of_machine};
use crate::vm::{Demands, Vm};

impl Vm {
    /// Records what the VM runs with, and whether only a restart would apply its definition.
    /// The platform may have given it an `unasked` enlightenment.
    pub(super) fn run_with(&mut self, live: Demands, unasked: Option<&str>) {
        self.restart_pending = differs(&self.demands, &live, unasked);
        self.live = (*self.demands != live).then(|| Arc::new(live));
    }
}

/// A running CPU names much that its definition leaves to the host, so only contradictions count.
fn differs(defined: &Demands, live: &Demands, unasked: Option<&str>) -> bool {
    let (ours, theirs) = (&defined.guest.cpu, &live.guest.cpu);
    let versioned = |demands: &Demands| {
        demands
            .guest
            .cpu
            .machine_type
            .clone()
            .filter(|name| qemu_of_machine(name).is_some())
    };
    let has_other_machine = versioned(defined)
        .zip(versioned(live))
        .is_some_and(|(a, b)| a != b);
    let hyperv = |demands: &Demands| {
        let flags = demands.guest.stack.paravirtual.iter();
        flags
            .filter(|flag| flag.starts_with("hv-") && Some(flag.as_str()) != unasked)
            .cloned()
            .collect::<Vec<_>>()
    };
    has_other_machine
        || ours.physical_address_bits != theirs.physical_address_bits
        || ours.clock != theirs.clock
        || hyperv(defined) != hyperv(live)
        || has_other_model_or_features(defined, live)
}

pub(super) fn has_other_model_or_features(defined: &Demands, live: &Demands) -> bool {
    let (ours, theirs) = (&defined.guest.cpu, &live.guest.cpu);
    let is_named = defined.guest.host_cpu.is_none();
    let has_fallen_back = theirs.model.is_some()
        && theirs.model.as_deref() == defined.guest.stack.comparison.fallback_model
        && ours.model.as_deref().is_some_and(is_never_listed);
    ours.passthrough != theirs.passthrough
        || (is_named && ours.model != theirs.model && !has_fallen_back)
        || (!has_fallen_back && has_other_features(defined, live))
}

fn is_never_listed(model: &str) -> bool {
    Component::Proxmox.lifetime(Name::Model(model)).is_none()
}

fn has_other_features(defined: &Demands, live: &Demands) -> bool {
    let catalog = Catalog::builtin();
    let (ours, theirs) = (&defined.guest.cpu, &live.guest.cpu);
    let running = theirs.features(catalog);
    let enforced = defined.guest.stack.comparison.enforced.as_ref();
    let insisted = enforced.map_or(ours.require.clone(), |enforced| enforced & &ours.require);
    let unwanted = &ours.disable - &defined.guest.optional;
    if !insisted.is_subset(&running) || !(unwanted & &running).is_empty() {
        return true;
    }
    if defined.guest.host_cpu.is_some() {
        return false;
    }
    // QEMU and KVM add these by themselves, and libvirt then writes them into the live XML.
    let mut expected =
        ours.features(catalog) | &defined.guest.optional | catalog.accelerator_features();
    expected.extend(["cmp_legacy", "ht"]);
    expected.extend(defined.guest.nesting.then_some("vmx"));
    let model = ours.model.as_deref().and_then(|name| catalog.model(name));
    expected |= &model.map(|model| model.removed.clone()).unwrap_or_default();
    let added = running - &expected;
    added.iter().any(|name| !name.starts_with("vmx-"))
}
